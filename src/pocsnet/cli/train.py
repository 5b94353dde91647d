"""`pocsnet train`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pocsnet.cli import arguments as shared
from pocsnet.model.kinds import Features
from pocsnet.training.recipe import DEFAULT_CPUS, Architecture, Encoder, Mode, Recipe

if TYPE_CHECKING:
    from pocsnet.training.fitting import Report


@click.command()
@click.argument("data", metavar="DATA...", nargs=-1, required=True, type=shared.PATH)
@shared.output(metavar="FOLDER", help="Where the run goes.  [default: runs/DATA]")
@shared.choice("--mode", Mode, default=Recipe.mode, help="What the network learns from.")
@shared.choice(
    "--features", Features, help="What it sees.  [default: code to imitate a compiler, else timing]"
)
@shared.choice("--encoder", Encoder, help="[default: transformer for code, sage for timing]")
@click.option(
    "--width", type=int, help=f"Numbers for each instruction.  [default: {Architecture.width}]"
)
@click.option("--depth", type=int, help=f"Layers of the encoder.  [default: {Architecture.depth}]")
@click.option("--dropout", default=Architecture.dropout, help="In each layer.")
@click.option("--sweeps", default=Architecture.sweeps, help="Of POPOCS; 0 leaves it out.")
@click.option(
    "--cpu",
    "cpus",
    multiple=True,
    metavar="NAME|FILE.toml",
    help=f"For unlabelled blocks; repeatable.  [default: {', '.join(DEFAULT_CPUS)}]",
)
@click.option("--steps", default=Recipe.steps, help="Stop after this many steps.")
@click.option("--minutes", type=float, help="Or after this long, if sooner.")
@click.option("--batch", default=Recipe.batch, help="Instructions a step, in each process.")
@click.option("--rate", default=Recipe.rate, help="AdamW's highest learning rate.")
@click.option("--weight-decay", default=Recipe.weight_decay, help="AdamW's.")
@click.option("--seed", default=Recipe.seed, help="Seeds the weights, shuffles and batches.")
@click.option(
    "--entropy",
    default=Recipe.entropy,
    help="How much reinforcement rewards uncertain choices at first.",
)
@click.option(
    "--start-from",
    metavar="NAME|PATH",
    help="Begin with the weights and the shape of this run or model, such as `default`.",
)
@click.option("--half", is_flag=True, help="Store the ONNX weights in 16 bits.")
@click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", help="Where to train."
)
@shared.jobs(help="Cores for features and simulation.")
def train(
    data: tuple[Path, ...],
    output: Path | None,
    features: Features | None,
    encoder: Encoder | None,
    width: int | None,
    depth: int | None,
    dropout: float,
    sweeps: int,
    start_from: str | None,
    half: bool,
    device: str,
    jobs: int,
    **chosen: Any,
) -> None:
    """Train a scheduler. The same command continues a run that was interrupted.

    DATA are data sets from `pocsnet dataset`.
    """
    recipe = Recipe(**chosen)
    from pocsnet.training import fitting
    from pocsnet.training.data.records import read_records
    from pocsnet.training.problem_sets import has_teacher, outdated_labels
    from pocsnet.training.starting import read_start

    shape: dict[str, Any] = {"width": Architecture.width, "depth": Architecture.depth}
    if start_from:
        shape = dict(read_start(start_from).settings)
        features, encoder = (
            features or Features(shape["features"]),
            encoder or Encoder(shape["encoder"]),
        )
    width = shape["width"] if width is None else width
    depth = shape["depth"] if depth is None else depth
    records = [record for path in data for record in read_records(path)]
    imitates_compiler = recipe.mode == Mode.SUPERVISED and not any(map(has_teacher, records))
    features = features or (Features.CODE if imitates_compiler else Features.TIMING)
    for warning in outdated_labels(records, recipe.cpus) if features == Features.TIMING else ():
        print(warning, file=sys.stderr)
    encoder = encoder or (Encoder.TRANSFORMER if features == Features.CODE else Encoder.SAGE)
    architecture = Architecture(features, encoder, width, depth, dropout, sweeps)
    setup = fitting.Setup(output or Path("runs", data[0].stem), device, jobs, start_from, half)
    with _reporter() as report:
        fitting.train(records, architecture, recipe, setup, report)
    if os.environ.get("RANK", "0") == "0":
        print(f"trained; use it with --model {setup.folder}", file=sys.stderr)


@contextmanager
def _reporter() -> Iterator[Callable[["Report"], None]]:
    """A bar on a terminal, and a line at each validation anywhere."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, highlight=False)
    hidden = not console.is_terminal or os.environ.get("RANK", "0") != "0"
    with Progress(console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("computing features", total=None)

        def report(progress: "Report") -> None:
            bar.update(task, description="training", total=1, completed=progress.done)
            if progress.figures:
                figures = ", ".join(f"{key} {value:.4f}" for key, value in progress.figures.items())
                console.print(f"step {progress.step}: {figures}")

        yield report
