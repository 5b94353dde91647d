"""The paper's Figure 3, and the heat maps of its appendix."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pocsnet.files import replacing
from pocsnet.orders.metrics import violations
from pocsnet.training.examples import Block
from pocsnet.training.reproduce import published
from pocsnet.training.reproduce.results import Example, Results


def _is_right(example: Example) -> bool:
    """Right, and not merely because the input happened to be GCC's order."""
    target = example.block.target
    return bool((example.order == target).all() and (target != np.sort(target)).any())


# The paper shows only blocks that the network gets right; the last kind is our addition.
KINDS: dict[str, Callable[[Example], object]] = {
    "GCC's order, with no dependencies": lambda one: (
        _is_right(one) and not one.block.precedes.any()
    ),
    "GCC's order, with dependencies": lambda one: _is_right(one) and one.block.precedes.sum() > 2,
    "The matching breaks a dependency": lambda one: violations(one.order, one.block.precedes),
}


def choose_examples(
    blocks: Sequence[Block], plans: np.ndarray, orders: Sequence[np.ndarray]
) -> dict[str, Example]:
    """The first block of each kind, by its title."""
    examples = [Example(*parts) for parts in zip(blocks, plans, orders, strict=True)]
    firsts = {title: next(filter(fits, examples), None) for title, fits in KINDS.items()}
    return {title: one for title, one in firsts.items() if one} or {"First block": examples[0]}


def draw_violations(results: Results, path: Path) -> None:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    ours = {sweeps: scores.hungarian.violations for sweeps, scores in results.popocs.items()}
    theirs = {sweeps: row.violations for sweeps, row in published.POPOCS.items()}
    for curve, baseline, style, name in (
        (ours, results.sinkhorn.hungarian.violations, "-", "this run"),
        (theirs, published.SINKHORN.violations, "--", "paper"),
    ):
        axes.axhline(baseline, color="C1", linestyle=style, label=f"Sinkhorn, {name}")
        axes.plot(list(curve), list(curve.values()), f"C0o{style}", label=f"POPOCS, {name}")
    axes.set(xlabel="POPOCS sweeps at test time", ylabel="Violations per block", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=8, handlelength=4)
    _save(figure, path)


def draw_heat_maps(examples: dict[str, Example], path: Path) -> None:
    figure = Figure(figsize=(10, 2.5 * len(examples)), layout="constrained")
    rows = figure.subplots(len(examples), 2, squeeze=False)
    for (left, right), (title, (block, plan, order)) in zip(rows, examples.items(), strict=True):
        names = [instruction.text.replace(" ptr ", " ") for instruction in block.instructions]
        left.set_title(f"{title}\nPrediction", fontsize="medium")
        right.set_title("Matched; dots mark GCC's order", fontsize="medium")
        _heat_map(left, plan.T, names)
        _heat_map(right, np.eye(len(order))[order].T, [""] * len(names))
        right.plot(np.arange(len(order)), block.target, "o", color="C1")
        for (position, job), share in np.ndenumerate(plan):
            colour = "white" if share > 0.6 else "black"
            left.text(position, job, f"{share:.2f}", ha="center", va="center", color=colour, size=8)
    _save(figure, path)


def _heat_map(axes: Axes, matrix: np.ndarray, names: Sequence[str]) -> None:
    axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_yticks(range(len(names)), names, family="monospace", size=9, parse_math=False)
    axes.set_xticks(range(len(names)), [str(place + 1) for place in range(len(names))])
    axes.set_xlabel("Position")


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=90)
