"""`pocsnet reproduce`: the paper's experiment."""

from pathlib import Path

import click

from pocsnet.cli import arguments as shared
from pocsnet.cli.progress import tell


@click.command()
@click.argument("paths", metavar="[PATH...]", nargs=-1, type=shared.PATH)
@shared.output(required=True, metavar="DIR", help="For data, checkpoints and the report.")
@click.option("--quick", is_flag=True, help="A tenth of the blocks and an eighth of the epochs.")
@shared.seed(type=click.IntRange(0, 2**32), help="Seeds the data and the networks.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where to train.")
def reproduce(paths: tuple[Path, ...], output: Path, quick: bool, seed: int, device: str) -> None:
    """Repeat the paper's experiment. After an interruption, the same command continues.

    Each PATH holds x86-64 binaries to mine; by default, the system's own are mined.
    """
    from pocsnet.training.reproduce import experiment

    size = experiment.QUICK if quick else experiment.FULL
    print(experiment.reproduce(list(paths), output, size, seed, device, tell))
    tell(f"the report, with its figures, is {output / 'report.md'}")
