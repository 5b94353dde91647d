"""No command writes over a file that it reads."""

from collections.abc import Collection, Iterable, Mapping
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING

from pocsnet.errors import InputError

if TYPE_CHECKING:
    from pocsnet.asm.assembler import Assembler


def check_outputs(
    sources: Collection[Path],
    results: Iterable[Path | None],
    others: Mapping[str, Iterable[Path | None]],
    assembler: "Assembler | None",
    report: Path | None = None,
) -> None:
    """Only a result may replace a source, and only if it keeps the macros.

    `others` are the further files that are read, by what a message calls them. Includes are
    followed if there is an assembler to say where they lie.
    """
    if report and report.suffix.lower() not in (".json", ".html"):
        raise InputError(f"--report {report}: the name must end in .json or .html")
    outputs = [*filter(None, results)]
    inputs = {realpath("/dev/stdin" if str(path) == "-" else path) for path in sources}
    if report and realpath(report) in inputs.union(map(realpath, outputs)):
        raise InputError(f"--report {report} would overwrite the input or the output")
    kept = {realpath(path): what for what, paths in others.items() for path in paths if path}
    existing = []
    for output in filter(None, (*outputs, report)):
        if what := kept.get(realpath(output)):
            raise InputError(f"writing {output} would overwrite {what}")
        if realpath(output) not in inputs:
            existing += [output] * output.is_file()
        elif assembler and assembler.expand and output.is_file():
            raise InputError(
                f"--expand would replace {output} with a generated file, and lose its macros; "
                "give -o another name"
            )
    if existing and assembler:
        from pocsnet.asm.includes import read_by

        for output, includer in read_by(sources, existing, assembler).items():
            raise InputError(f"the result would overwrite {output}, which {includer} may include")
