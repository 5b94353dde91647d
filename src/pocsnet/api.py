"""Scheduling from Python."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import AnyStr, cast

from pocsnet.asm.assembler import Assembler
from pocsnet.asm.isa import get_isa
from pocsnet.asm.source import decode, encode
from pocsnet.cpu import load_cpu
from pocsnet.deps.graph import Memory
from pocsnet.errors import InputError
from pocsnet.model.proposer import proposer_for
from pocsnet.options import Options, Scheduler, refuse_idle_reserve
from pocsnet.pipeline import schedule_program
from pocsnet.regions.program import read_program
from pocsnet.search.jobs import Job, Schedule, schedule


def schedule_assembly(
    text: AnyStr,
    cpu: str | os.PathLike[str],
    *,
    scheduler: str = "learned",
    effort: int = 1,
    memory: str = "ordered",
    rename: bool = False,
    reserve: Sequence[str] = (),
    model: str | os.PathLike[str] = "default",
    seed: int = 0,
    functions: Sequence[str] = (),
    name: str = "<text>",
    assembler: str = "",
    include: Sequence[str | os.PathLike[str]] = (),
    define: Sequence[str] = (),
    cpp: bool = False,
    expand: bool = False,
    pipeline: bool = False,
) -> AnyStr:
    """Return the assembly `text`, rescheduled for `cpu` and checked equivalent.

    The options are those of `pocsnet schedule`. `name` is the path that the text stands for: it
    appears in messages and locates includes, and a name ending in .S turns the preprocessor on.
    Bad input raises `pocsnet.InputError`, a ValueError.
    """
    lists = {"reserve": reserve, "functions": functions, "include": include, "define": define}
    for keyword, value in lists.items():
        if value and isinstance(value, str):  # it would pass for a list of its letters
            raise InputError(f"{keyword} must be a list, as in {keyword}=[{value!r}]")
    refuse_idle_reserve(rename or pipeline, reserve)
    options = Options(  # it converts and checks the choices
        scheduler=cast(Scheduler, scheduler),
        effort=effort,
        memory=cast(Memory, memory),
        rename=rename,
        reserve=tuple(reserve),
        model=os.fspath(model),
        seed=seed,
        functions=tuple(functions),
        pipeline=pipeline,
    )
    target = load_cpu(os.fspath(cpu))
    folders = tuple(map(Path, include))
    tool = Assembler(tuple(shlex.split(assembler)), folders, tuple(define), cpp, expand)
    source = decode(text) if isinstance(text, bytes) else text
    program = read_program(source, name, get_isa(target.isa), tool)
    options.require_functions({block.function for block in program.blocks}, name)
    result = schedule_program(program, target, options).text
    return encode(result) if isinstance(text, bytes) else result


def schedule_jobs(
    jobs: Iterable[Job],
    units: Mapping[str, int] | None = None,
    *,
    issue_width: int | None = None,
    scheduler: Scheduler | str = Scheduler.LEARNED,
    effort: int = 2,
    model: str = "default",
    seed: int = 0,
) -> Schedule:
    """Start every job as early as its inputs and units allow, in an order that ends soon.

    `units` says how many there are of each unit; without it, there is one of each. At most
    `issue_width` jobs start in one cycle. The other options are those of `pocsnet schedule`.
    """
    options = Options(cast(Scheduler, scheduler), effort, model=model, seed=seed)
    return schedule(jobs, units, issue_width, options, proposer_for(options))
