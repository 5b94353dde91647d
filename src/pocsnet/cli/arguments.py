"""Options that several commands share."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from pocsnet.asm.graph import Memory
from pocsnet.errors import InputError
from pocsnet.options import MAX_EFFORT, Options, Scheduler

if TYPE_CHECKING:
    from pocsnet.asm.assembler import Assembler

CpuOption = Annotated[
    str, Option("--cpu", metavar="NAME|FILE.toml", help="The CPU; `pocsnet cpus` lists them.")
]
SchedulerOption = Annotated[Scheduler, Option(help="Who proposes the order.")]
EffortOption = Annotated[
    int, Option(min=0, max=MAX_EFFORT, help="How much to search; 0 is one proposal.")
]
MemoryOption = Annotated[
    Memory,
    Option(
        help="Which accesses may swap. ordered: none. plain: you state that there is no volatile "
        "or atomic access. noalias: also that different pointer registers mean different objects."
    ),
]
RenameOption = Annotated[
    bool,
    Option("--rename", help="Also reassign temporaries; other files must follow the standard ABI."),
]
ReserveOption = Annotated[
    list[str] | None, Option(metavar="REGISTER,...", help="Registers that --rename must not use.")
]
ModelOption = Annotated[str, Option(metavar="NAME|PATH", help="The network of `learned`.")]
SeedOption = Annotated[int, Option(min=0, help="Seeds the search.")]
JobsOption = Annotated[int, Option("--jobs", "-j", min=1, help="Cores to use.")]
FunctionOption = Annotated[
    list[str] | None, Option("--function", metavar="NAME", help="Only this function; repeatable.")
]
ReportOption = Annotated[
    Path | None, Option(metavar="FILE.json|FILE.html", help="Write a report of every block.")
]
AssemblerOption = Annotated[
    str,
    Option(metavar="CMD", show_default=False, help="Assemble with CMD, such as `as` or `gcc -c`."),
]
IncludeOption = Annotated[
    list[Path] | None, Option("-I", metavar="FOLDER", help="Where to look for includes.")
]
DefineOption = Annotated[
    list[str] | None, Option("-D", metavar="NAME[=VALUE]", help="Define a macro or symbol.")
]


def assembler_from(
    command: str, include: list[Path] | None, define: list[str] | None
) -> "Assembler":
    from pocsnet.asm.assembler import Assembler

    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--assembler {command}: {error}") from None
    return Assembler(tuple(words), tuple(include or ()), tuple(define or ()))


def options_from(given: Mapping[str, Any]) -> Options:
    """The options of scheduling, from a command's parameters by name."""
    reserve, functions = registers_from(given["reserve"]), tuple(given["function"] or ())
    values = {**given, "reserve": reserve, "functions": functions}
    return Options(**{one.name: values[one.name] for one in fields(Options)})


def registers_from(reserve: list[str] | None) -> tuple[str, ...]:
    return tuple(name for names in reserve or () for name in names.replace(",", " ").split())


def read_input(path: Path) -> tuple[str, str]:
    """The text and the name of a file, or of standard input for `-`."""
    from pocsnet.asm.source import read_text

    if str(path) == "-":
        return read_text(0), "<stdin>"
    return read_text(path), str(path)


def check_report(report: Path | None, others: Iterable[Path | None]) -> None:
    if report and report.suffix.lower() not in (".json", ".html"):
        raise InputError(f"--report {report}: the name must end in .json or .html")
    if report and report.resolve() in {path.resolve() for path in others if path}:
        raise InputError(f"--report {report} would overwrite the input or the output")
