"""`pocsnet schedule`."""

from collections.abc import Mapping
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pocsnet.cli import arguments as shared
from pocsnet.cli.outputs import check_outputs
from pocsnet.errors import InputError
from pocsnet.files import cpu_lineage
from pocsnet.options import Options, refuse_idle_reserve

if TYPE_CHECKING:
    from pocsnet.asm.assembler import Assembler

SUFFIXES = (".s", ".S", ".sx")
# Where the result of each input goes, None being standard output; and which of those are inputs.
Destinations = tuple[Mapping[Path, Path | None], set[Path]]


@click.command(short_help="Reorder a file or folder, and check the result.")
@click.argument("source", metavar="INPUT", type=shared.PATH)
@shared.cpu
@shared.output(help="A file or folder; default: standard output.")
@click.option("--in-place", is_flag=True, help="Replace the input.")
@click.option("--diff", is_flag=True, help="Print the changes as a unified diff.")
@shared.scheduling
@shared.reading
@shared.profile
@shared.report
@shared.jobs()
def schedule(
    source: Path,
    cpu: str,
    output: Path | None,
    in_place: bool,
    diff: bool,
    assembler: "Assembler",
    profile: Path | None,
    report: Path | None,
    jobs: int,
    **chosen: Any,
) -> None:
    """Reorder the instructions of INPUT, a file, a folder or - for stdin, and check the result."""
    from pocsnet.cpu import load_cpu

    options = Options(**chosen)
    refuse_idle_reserve(options.rename, options.reserve)
    target = load_cpu(cpu)
    destinations, kept = _destinations(source, output, in_place, diff)
    cpu_files = [one for one in cpu_lineage(cpu) if isinstance(one, Path)]
    others = {"the profile": [profile] if profile else [], "the CPU file": cpu_files}
    check_outputs(destinations, destinations.values(), others, assembler, report)
    heat = None
    if profile:
        from pocsnet.profiles import read_profile

        heat = read_profile(profile)

    from pocsnet.cli.run import Run

    Run(target, options, assembler, diff, report, heat).execute(destinations, kept, jobs, source)


def _destinations(source: Path, output: Path | None, in_place: bool, diff: bool) -> Destinations:
    if in_place and (output or str(source) == "-"):
        raise InputError("--in-place goes with neither -o nor standard input")
    output = source if in_place else None if str(output) == "-" else output
    if str(source) == "-" or not source.is_dir():
        if str(source) != "-":
            source.stat()  # a missing file is reported before anything slow is loaded
        if output and output.is_dir():
            raise InputError(f"{output} is a folder, but the input is one file")
        return {source: output}, set()
    if not (output or diff):
        raise InputError(f"{source} is a folder: give -o FOLDER or --in-place")
    if output and output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file, but the input is a folder")
    found = sorted(path for path in source.rglob("*") if path.suffix in SUFFIXES and path.is_file())
    if not found:
        raise InputError(f"{source} holds no .s or .S file")
    return _mirrored(found, source, output) if output else (dict.fromkeys(found), set())


def _mirrored(found: list[Path], source: Path, output: Path) -> Destinations:
    if realpath(output) == realpath(source):
        return {path: path for path in found}, set()
    destinations: dict[Path, Path] = {}
    written = set[str]()
    for path in sorted(found, key=lambda path: len(path.parts)):
        if realpath(path) in written:
            continue  # it may be an earlier run's output, and then it already holds the result
        destinations[path] = output / path.relative_to(source)
        written.add(realpath(destinations[path]))
    inputs = set(map(realpath, found))
    kept = {path for path in destinations.values() if realpath(path) in inputs}
    return dict(sorted(destinations.items())), kept
