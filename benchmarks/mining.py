"""Time `pocsnet dataset mine` on each PATH, from reading it to writing the data set.

    python benchmarks/mining.py PATH...

The target is 200,000 instructions a second. Times are CPU time, the assembler's included.
"""

import os
import sys
import tempfile
from pathlib import Path

from pocsnet.training.data.mining import Filter, Miner, programs_in
from pocsnet.training.data.records import write_records
from pocsnet.training.data.splitting import split_by_program


def main() -> None:
    print("| Input | Instructions | Distinct blocks | Instructions a second |\n|---|---|---|---|")
    for path in map(Path, sys.argv[1:]):
        start = sum(os.times()[:4])
        miner = Miner(Filter(), print)
        for file, program in programs_in([path]).items():
            miner.add(file, program)
        with tempfile.TemporaryDirectory() as folder:
            write_records(Path(folder, "blocks.parquet"), split_by_program(miner.records))
        rate = miner.instructions / (sum(os.times()[:4]) - start)
        print(f"| {path} | {miner.instructions:,} | {len(miner.records):,} | {rate:,.0f} |")


if __name__ == "__main__":
    main()
