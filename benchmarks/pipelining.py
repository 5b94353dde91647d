"""Small loops under `--pipeline --memory noalias`, beside their bounds. Cycles are simulated.

    python benchmarks/pipelining.py [CPU=FILE.s ...]

With no files, it takes GCC's scalar code for loops.c on three CPUs. That runs twice: as it is, and
without the marks of a compiler, as a hand-written file, which has more registers to spare.
"""

import argparse
import re
import subprocess
import time
from pathlib import Path
from statistics import geometric_mean

from pocsnet.asm.isa import get_isa
from pocsnet.cpu import load_cpu
from pocsnet.deps.graph import Memory
from pocsnet.options import Options
from pocsnet.pipeline import schedule_program
from pocsnet.regions.program import read_program

CPUS = ("cortex-a55", "sifive-u74", "atom")
TARGET = 1.15  # times the greater bound
COLUMNS = ["Code", "Loops", "Reordered", "Pipelined", "Bound", "Within 15%", "Growth", "Seconds"]


def row(name: str, cpu_name: str, text: str) -> str:
    """Geometric means of the cycles as a share of the input's, and of the growth of the code."""
    cpu = load_cpu(cpu_name)
    program, start = read_program(text, name, get_isa(cpu.isa)), time.process_time()
    results = schedule_program(program, cpu, Options(memory=Memory.NOALIAS, pipeline=True)).blocks
    seconds, figures, misses = time.process_time() - start, [], []
    for number, one in results.items():
        if (loop := one.pipelining) and (bound := max(loop.resource_bound, loop.recurrence_bound)):
            block, plain = program.blocks[number], one.fallback if one.code else one
            cycles = (figure / one.before for figure in (plain.after, one.after, bound))
            figures.append((*cycles, loop.statements / len(block.steps) or 1))
            misses += [f"{block.function} {one.after / bound:.2f}"] * (one.after > TARGET * bound)
    *shares, growth = map(geometric_mean, zip(*figures, strict=True))
    within = f"{len(figures) - len(misses)}" + f" (not {', '.join(misses)})" * bool(misses)
    cells = [name, len(figures), *(f"{one:.0%}" for one in shares), within, f"{growth:.1f}"]
    return f"| {' | '.join(map(str, cells))} | {seconds:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="CPU=FILE")
    rows = [one.split("=", 1) for one in parser.parse_args().rows]
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    for cpu, path in rows:
        print(row(f"{Path(path).name}, {cpu}", cpu, Path(path).read_text()), flush=True)
    for cpu in () if rows else CPUS:
        command = [f"{load_cpu(cpu).isa}-linux-gnu-gcc", "-O2", "-fno-tree-vectorize", "-S", "-o-"]
        text = subprocess.check_output([*command, Path(__file__).with_name("loops.c")], text=True)
        print(row(f"{cpu}, unmarked", cpu, re.sub(r"\t\.(ident|file)\s.*\n", "", text)))
        print(row(f"{cpu}, marked", cpu, text), flush=True)


if __name__ == "__main__":
    main()
