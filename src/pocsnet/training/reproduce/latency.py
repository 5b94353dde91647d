"""The paper's Table 2: what llvm-mca makes of three orders of each block."""

import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pocsnet.orders.metrics import violations
from pocsnet.training.examples import Block
from pocsnet.training.reproduce import published
from pocsnet.training.reproduce.results import Latency

ITERATIONS = 100
TRIPLE = "x86_64-linux-gnu"
BLOCKS_PER_CALL = 256
INT3 = b"\xcc"  # ends a block, so it stands in none and can separate them


def measure_latency(
    blocks: Sequence[Block], orders: Sequence[np.ndarray], tell: Callable[[str], None]
) -> Latency | None:
    """Time GCC's order, the predicted one and the shuffled input, where the prediction is valid."""
    names = ["llvm-mca-22", "llvm-mca", *(f"llvm-mca-{number}" for number in range(30, 10, -1))]
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        tell("llvm-mca is not installed, so Table 2 is left out")
        return None
    tell(f"simulating with {found}")
    rows = [
        [
            b"".join(block.instructions[job].code for job in order)
            for order in (block.target, predicted, range(len(predicted)))
        ]
        for block, predicted in zip(blocks, orders, strict=True)
        if not violations(predicted, block.precedes)
    ]
    codes = sorted({code for row in rows for code in row})
    cycles: dict[bytes, float] = {}
    for start in range(0, len(codes), BLOCKS_PER_CALL):
        cycles |= simulate(Path(found), codes[start : start + BLOCKS_PER_CALL])
    table = np.array([[cycles[code] for code in row] for row in rows if row[0] in cycles])
    if len(table) < 2:
        tell(f"{found} timed fewer than two blocks, so Table 2 is left out")
        return None
    errors = (table - table[:, :1]).std(axis=0, ddof=1) / np.sqrt(len(table))
    return Latency(
        Path(found).name,
        len(table),
        dict(zip(published.CYCLES, table.mean(axis=0).tolist(), strict=True)),
        dict(zip(published.CYCLES, errors.tolist(), strict=True)),
    )


def simulate(mca: Path, codes: Sequence[bytes]) -> dict[bytes, float]:
    """Cycles per iteration on Haswell. Blocks with an instruction that it lacks are left out."""
    disassembler = mca.with_name(mca.name.replace("mca", "mc"))
    listing = " ".join(map(hex, INT3.join(codes)))
    text = _run([str(disassembler), "--disassemble", f"--triple={TRIPLE}"], listing)
    regions = "".join(f"# LLVM-MCA-BEGIN\n{one}\n# LLVM-MCA-END\n" for one in text.split("int3"))
    options = [f"-mtriple={TRIPLE}", "-mcpu=haswell", f"-iterations={ITERATIONS}"]
    output = _run([str(mca), *options, "-all-views=false", "-summary-view"], regions)
    totals = re.findall(r"^Total Cycles: +(\d+)", output, re.M)
    if len(totals) == len(codes):
        return {code: int(total) / ITERATIONS for code, total in zip(codes, totals, strict=True)}
    if len(codes) == 1:
        return {}
    return simulate(mca, codes[: len(codes) // 2]) | simulate(mca, codes[len(codes) // 2 :])


def _run(command: list[str], text: str) -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True).stdout
