"""`pocsnet reproduce`: the paper's experiment."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from pocsnet.cli.progress import tell


def reproduce(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="For data, checkpoints and the report.")
    ],
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[PATH...]", help="x86-64 binaries to mine; by default the system's own."),
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="A tenth of the blocks and an eighth of the epochs.")
    ] = False,
    seed: Annotated[int, Option(min=0, max=2**32, help="Seeds the data and the networks.")] = 0,
    device: Annotated[Literal["cpu", "cuda"], Option(help="Where to train.")] = "cpu",
) -> None:
    """Repeat the paper's experiment. After an interruption, the same command continues."""
    from pocsnet.training.reproduce import experiment

    size = experiment.QUICK if quick else experiment.FULL
    print(experiment.reproduce(paths or [], output, size, seed, device, tell))
    tell(f"the report, with its figures, is {output / 'report.md'}")
