"""What one proposal saves, as a share of what --effort 3 saves, in simulated cycles.

    python benchmarks/learning.py cortex-a55=FOLDER sifive-u74=FOLDER --model default

Each folder holds .s files for that CPU. As in the scheduler, a proposal counts only where it beats
the input. The target for the default model is 80%, at about 10 microseconds an instruction.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from folders import read_row

from pocsnet.model.inference import load_model
from pocsnet.ordering import WINDOW
from pocsnet.search.cost import simulate
from pocsnet.search.improve import search
from pocsnet.search.listing import list_schedule
from pocsnet.search.problems import Problems, input_orders, problems_of, take, windows
from pocsnet.search.standing import Standing


def open_problems(row: str) -> Problems:
    """The blocks that are not already at their lower bound."""
    cpu, graphs = read_row(row)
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

    cells: dict[str, list[str]] = {name: [] for name in proposers}
    seconds, instructions, possible = dict.fromkeys(proposers, 0.0), 0, []
    for row in arguments.rows:
        problems = open_problems(row)
        before = simulate(problems, input_orders(problems))
        best = Standing(problems, input_orders(problems))
        best.offer(in_windows(load_model("default").propose, problems))
        search(best, 3, 0)
        possible.append(before.sum() - (best.totals / problems.passes).sum())
        instructions += len(problems.ops.table)
        for name, propose in proposers.items():
            started = time.process_time()
            orders = propose(problems)
            seconds[name] += time.process_time() - started
            saved = np.maximum(before - simulate(problems, orders), 0).sum()
            cells[name].append(f"{saved / possible[-1]:.1%}")

    print("| Proposal |", " | ".join(arguments.rows), "| CPU time an instruction |")
    print("|---" * (len(possible) + 2) + "|")
    print("| Cycles that effort 3 saves |", " | ".join(f"{x:,.0f}" for x in possible), "| |")
    for name, shares in cells.items():
        print(f"| {name} |", " | ".join(shares), f"| {seconds[name] / instructions * 1e6:.1f} µs |")


if __name__ == "__main__":
    main()
