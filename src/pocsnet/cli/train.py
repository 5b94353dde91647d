"""`pocsnet train`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from pocsnet.model.kinds import Features
from pocsnet.training.recipe import Architecture, Encoder, Mode, Recipe

if TYPE_CHECKING:
    from pocsnet.training.fitting import Report


def train(
    data: Annotated[list[Path], Argument(help="Data sets from `pocsnet dataset`.")],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FOLDER", help="Where the run goes.  [default: runs/DATA]"
        ),
    ] = None,
    mode: Annotated[Mode, Option(help="What the network learns from.")] = Recipe.mode,
    features: Annotated[
        Features | None,
        Option(help="What it sees.  [default: code to imitate a compiler, else timing]"),
    ] = None,
    encoder: Annotated[
        Encoder | None, Option(help="[default: transformer for code, sage for timing]")
    ] = None,
    width: Annotated[int, Option(help="Numbers for each instruction.")] = Architecture.width,
    depth: Annotated[int, Option(help="Layers of the encoder.")] = Architecture.depth,
    dropout: Annotated[float, Option(help="In each layer.")] = Architecture.dropout,
    sweeps: Annotated[int, Option(help="Of POPOCS; 0 leaves it out.")] = Architecture.sweeps,
    cpu: Annotated[
        list[str] | None,
        Option(metavar="NAME|FILE.toml", help="For unlabelled blocks; repeatable.  [default: all]"),
    ] = None,
    steps: Annotated[int, Option(help="Stop after this many steps.")] = Recipe.steps,
    minutes: Annotated[float | None, Option(help="Or after this long, if sooner.")] = None,
    batch: Annotated[int, Option(help="Instructions a step, in each process.")] = Recipe.batch,
    rate: Annotated[float, Option(help="AdamW's highest learning rate.")] = Recipe.rate,
    weight_decay: Annotated[float, Option(help="AdamW's.")] = Recipe.weight_decay,
    seed: Annotated[int, Option(help="Seeds the weights, shuffles and batches.")] = Recipe.seed,
    entropy: Annotated[
        float, Option(help="How much reinforcement rewards uncertain choices at first.")
    ] = Recipe.entropy,
    start_from: Annotated[
        Path | None, Option(metavar="FOLDER", help="Begin with the weights of this run.")
    ] = None,
    half: Annotated[bool, Option("--half", help="Store the ONNX weights in 16 bits.")] = False,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where to train.")] = "auto",
    jobs: Annotated[
        int, Option("--jobs", "-j", min=1, help="Cores for features and simulation.")
    ] = 1,
) -> None:
    """Train a scheduler. The same command continues a run that was interrupted."""
    cpus = tuple(cpu or ())
    recipe = Recipe(mode, cpus, steps, minutes, batch, rate, weight_decay, seed, entropy)
    from pocsnet.training import fitting
    from pocsnet.training.data.records import read_records
    from pocsnet.training.drills import has_teacher

    records = [record for path in data for record in read_records(path)]
    imitates_compiler = mode == Mode.SUPERVISED and not any(map(has_teacher, records))
    features = features or (Features.CODE if imitates_compiler else Features.TIMING)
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
