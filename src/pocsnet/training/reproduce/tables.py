"""The paper's two tables in Markdown, with its figures in brackets beside ours."""

from collections.abc import Sequence

from pocsnet.training.reproduce import published
from pocsnet.training.reproduce.results import Latency, Results, Scores

VIOLATIONS_PICTURE = "violations.png"
HEAT_MAP_PICTURE = "heat-maps.png"


def report(results: Results) -> str:
    return (
        f"# POCSNet, reproduced\n\n{tables(results)}\n"
        f"## Figure 3\n\n![Violations against sweeps at test time]({VIOLATIONS_PICTURE})\n\n"
        f"## Predictions\n\n![Predicted and matched matrices]({HEAT_MAP_PICTURE})\n"
    )


def tables(results: Results) -> str:
    blocks, programs = results.blocks, results.programs
    return (
        f"{blocks['train']:,} training blocks from {programs['train']:,} programs, and "
        f"{blocks['validation']:,} validation blocks from {programs['validation']:,}; "
        f"{results.epochs} epochs, seed {results.seed}.\n"
        f"The paper had {published.TRAINING_BLOCKS:,} and {published.VALIDATION_BLOCKS:,} blocks "
        "from SPEC, compiled by GCC 4.9.4. Its figures stand in brackets.\n\n"
        f"## Table 1\n\n{_table_1(results)}\n## Table 2\n\n{_table_2(results.latency)}"
    )


def _table_1(results: Results) -> str:
    header = ["Layer", "Accuracy", "Kendall tau", "Violations", "Valid"]
    header += ["Accuracy, valid decoding", "Kendall tau, valid decoding"]
    rows = [_row("Sinkhorn", results.sinkhorn, published.SINKHORN)]
    rows += [
        _row(f"POPOCS @ {sweeps}", results.popocs[sweeps], theirs)
        for sweeps, theirs in published.POPOCS.items()
    ]
    chance = results.sinkhorn.valid.chance
    return f"{_markdown(header, rows)}\nA valid order drawn at random is right for {chance:.1%}.\n"


def _row(name: str, scores: Scores, theirs: published.Row) -> list[str]:
    ours = scores.hungarian
    return [
        name,
        f"{ours.accuracy:.1%} ({theirs.accuracy:.1%})",
        f"{ours.kendall_tau:.3f} ({theirs.kendall_tau:.3f})",
        f"{ours.violations:.3f} ({theirs.violations:.3f})",
        f"{ours.valid:.1%} ({theirs.valid:.1%})",
        f"{scores.valid.accuracy:.1%}",
        f"{scores.valid.kendall_tau:.3f}",
    ]


def _table_2(latency: Latency | None) -> str:
    if latency is None:
        return "Not measured. With llvm-mca 22 installed, the same command adds it.\n"
    rows = [
        [
            name,
            f"{latency.means[name]:.4f} ({theirs:.4f})",
            f"{latency.means[name] - latency.means['GCC']:+.4f} ± {latency.errors[name]:.4f} "
            f"({theirs - published.CYCLES['GCC']:+.4f})",
        ]
        for name, theirs in published.CYCLES.items()
    ]
    return (
        f"{_markdown(['Order', 'Cycles per iteration', 'Against GCC, ± standard error'], rows)}\n"
        f"Simulated by {latency.tool} for Haswell, 100 iterations, on the {latency.blocks:,} "
        f"({published.TIMED_BLOCKS:,}) blocks for which POPOCS @ 20 predicted a valid order.\n"
    )


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
