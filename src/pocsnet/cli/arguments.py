"""Options that several commands share."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from functools import partial, reduce, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pocsnet.deps.graph import Memory
from pocsnet.errors import InputError
from pocsnet.options import MAX_EFFORT, Options, Scheduler

if TYPE_CHECKING:
    from pocsnet.asm.assembler import Assembler

Command = Callable[..., None]

PATH = click.Path(path_type=Path, readable=False)  # whoever opens it says what is wrong with it


def choice(name: str, kind: type[StrEnum], **settings: Any) -> Callable[[Command], Command]:
    """An option that takes the value of one of these members."""
    if "default" in settings:
        settings["default"] = settings["default"].value  # or the help would show its name
    return click.option(
        name,
        type=click.Choice([member.value for member in kind]),
        callback=lambda context, option, value: value and kind(value),
        **settings,
    )


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


cpu = click.option(
    "--cpu", metavar="NAME|FILE.toml", required=True, help="The CPU; `pocsnet cpus` lists them."
)
effort = partial(
    click.option,
    "--effort",
    type=click.IntRange(0, MAX_EFFORT),
    help="How much to search; 0 only takes the proposal.",
)
memory = partial(
    choice,
    "--memory",
    Memory,
    help="Which accesses may swap. ordered: none. plain: you state that there is no volatile "
    "or atomic access. noalias: also that different pointer registers mean different objects.",
)
seed = partial(click.option, "--seed", type=click.IntRange(0), default=0, help="Seeds the search.")
jobs = partial(
    click.option, "--jobs", "-j", type=click.IntRange(1), default=1, help="Cores to use."
)
output = partial(click.option, "--output", "-o", type=PATH)
report = click.option(
    "--report", type=PATH, metavar="FILE.json|FILE.html", help="Write a report of every block."
)
profile = click.option(
    "--profile",
    type=PATH,
    metavar="FILE",
    help='Schedule only hot functions, from `perf report --stdio` or lines of "weight name".',
)
assembler = click.option(
    "--assembler",
    metavar="CMD",
    default="",
    show_default=False,
    help="Assemble with CMD, such as `as` or `gcc -c`.",
)
preprocessing = _together(
    click.option(
        "-I",
        "include",
        type=PATH,
        multiple=True,
        metavar="FOLDER",
        help="Where to look for includes.",
    ),
    click.option(
        "-D", "define", multiple=True, metavar="NAME[=VALUE]", help="Define a macro or symbol."
    ),
)
_reading = _together(
    assembler,
    preprocessing,
    click.option("--cpp", is_flag=True, help="Run the C preprocessor, whatever the file's suffix."),
    click.option(
        "--expand",
        is_flag=True,
        help="Expand macros, repeats, includes and the preprocessor, and work across them.",
    ),
)
benchmark = _together(
    click.option(
        "--bench",
        type=PATH,
        required=True,
        metavar="BENCH.c",
        help="Defines `uint64_t bench(void)`, and optionally `void bench_setup(void)`.",
    ),
    click.option("--cc", metavar="CMD", default="cc", help="Compiles and links the benchmark."),
    click.option(
        "--run",
        metavar="CMD",
        default="",
        show_default=False,
        help="A shell command that starts it elsewhere; {} stands for the executable.",
    ),
)
functions = click.option(
    "--function", "functions", multiple=True, metavar="NAME", help="Only this function; repeatable."
)
rules = _together(
    memory(default=Options.memory),
    click.option(
        "--rename",
        is_flag=True,
        help="Also reassign temporaries; other files must follow the standard ABI.",
    ),
    click.option(
        "--reserve",
        multiple=True,
        metavar="REGISTER,...",
        callback=lambda context, option, lists: tuple(",".join(lists).replace(",", " ").split()),
        help="Registers that --rename must not use.",
    ),
)
pipeline = click.option(
    "--pipeline",
    is_flag=True,
    help="Also overlap the iterations of loops; implies --rename. A loop that stores "
    "usually needs a looser --memory too.",
)
# The fields of Options, by name.
scheduling = _together(
    choice(
        "--scheduler", Scheduler, default=Options.scheduler, help="What proposes the first order."
    ),
    effort(default=Options.effort),
    rules,
    pipeline,
    functions,
    click.option(
        "--model",
        default=Options.model,
        metavar="NAME|PATH",
        help="The `learned` scheduler's network: a shipped one, or a folder from `pocsnet train`.",
    ),
    seed(),
)


def reading(command: Command) -> Command:
    """The options on how to read a file, which reach the command as one `assembler`."""

    @wraps(command)
    def gathered(
        assembler: str,
        include: tuple[Path, ...],
        define: tuple[str, ...],
        cpp: bool,
        expand: bool,
        **others: Any,
    ) -> None:
        tool = assembler_from(assembler)
        command(
            assembler=replace(tool, include=include, define=define, cpp=cpp, expand=expand),
            **others,
        )

    return _reading(gathered)


def assembler_from(command: str) -> "Assembler":
    from pocsnet.asm.assembler import Assembler

    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--assembler {command}: {error}") from None
    return Assembler(tuple(words))


def read_input(path: Path) -> tuple[str, str]:
    """The text and the name of a file, or of standard input for `-`."""
    from pocsnet.asm.source import read_text

    if str(path) == "-":
        return read_text(0), "<stdin>"
    return read_text(path), str(path)
