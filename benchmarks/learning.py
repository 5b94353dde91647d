"""What one proposal saves, as a share of what --effort 3 saves, in simulated cycles.

    python benchmarks/learning.py cortex-a55=FOLDER sifive-u74=FOLDER --model default

Each folder holds .s files for that CPU. As in the scheduler, a proposal counts only where it beats
the input. The target for the default model is 80%, at about 10 microseconds an instruction.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from pocsnet.asm.cohesion import block_graph
from pocsnet.asm.graph import Memory
from pocsnet.asm.isa import get_isa
from pocsnet.asm.program import read_program
from pocsnet.asm.source import read_text
from pocsnet.cpu import load_cpu
from pocsnet.model.inference import load_model
from pocsnet.ordering import WINDOW
from pocsnet.search.cost import simulate
from pocsnet.search.improve import search
from pocsnet.search.listing import list_schedule
from pocsnet.search.problems import Problems, input_orders, problems_of, take, windows
from pocsnet.search.standing import Standing


def open_problems(cpu_name: str, folder: Path) -> Problems:
    """The blocks that are not already at their lower bound."""
    cpu, graphs = load_cpu(cpu_name), []
    for path in sorted(folder.rglob("*.s")):
        program = read_program(read_text(path), str(path), get_isa(cpu.isa))
        for number in range(len(program.blocks)):
            graphs.append(block_graph(program, number, Memory.ORDERED, cpu.fusions, cpu.errata)[0])
    problems = problems_of(graphs, cpu)
    return take(problems, np.flatnonzero(Standing(problems, input_orders(problems)).open))


def in_windows(propose: Callable[[Problems], np.ndarray], problems: Problems) -> np.ndarray:
    pieces, shift = windows(problems, WINDOW)
    return propose(pieces) + shift


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", metavar="CPU=FOLDER")
    parser.add_argument("--model", action="append", help="repeatable; default: default")
    arguments = parser.parse_args()
    models = {name: load_model(name) for name in arguments.model or ["default"]}
    proposers = {"list scheduler": list_schedule}
    for name, model in models.items():
        proposers[name] = partial(in_windows, model.propose)
        if model.sweeps:
            unprojected = partial(model.propose, project=False)
            proposers[f"{name}, POPOCS skipped"] = partial(in_windows, unprojected)

    for row in arguments.rows:
        cpu, _, folder = row.partition("=")
        problems = open_problems(cpu, Path(folder))
        before = simulate(problems, input_orders(problems))
        best = Standing(problems, input_orders(problems))
        best.offer(in_windows(load_model("default").propose, problems))
        search(best, 3, 0)
        possible = before.sum() - (best.totals / problems.passes).sum()
        print(f"{row}: {len(before)} blocks; effort 3 saves {possible:.0f} cycles")
        for name, propose in proposers.items():
            started = time.process_time()
            orders = propose(problems)
            cost = (time.process_time() - started) / len(problems.ops.table) * 1e6
            saved = np.maximum(before - simulate(problems, orders), 0).sum()
            print(f"  {name:44} {saved / possible:6.1%} {cost:5.1f} us of CPU an instruction")


if __name__ == "__main__":
    main()
