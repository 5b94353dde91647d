"""`pocsnet cc`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from pocsnet.asm.graph import Memory
from pocsnet.cli import arguments as shared
from pocsnet.cli.progress import tell
from pocsnet.errors import InputError
from pocsnet.options import Scheduler

_NOT_REGISTERS = ("point", "form")  # as in -ffixed-point
# Another calling convention, and the wiping of only those registers that the compiler has used.
_AGAINST_RENAMING = ("-mabi=ms", "-fzero-call-used-regs=used", "-fzero-call-used-regs=leafy")


def cc(
    command: Annotated[list[str], typer.Argument(metavar="-- COMPILER ARGS...")],
    cpu: shared.CpuOption,
    scheduler: shared.SchedulerOption = Scheduler.LEARNED,
    effort: shared.EffortOption = 1,
    memory: shared.MemoryOption = Memory.ORDERED,
    rename: shared.RenameOption = False,
    reserve: shared.ReserveOption = None,
    function: shared.FunctionOption = None,
    model: shared.ModelOption = "default",
    assembler: shared.AssemblerOption = "",
    report: shared.ReportOption = None,
    jobs: shared.JobsOption = 1,
    seed: shared.SeedOption = 0,
) -> None:
    """Run a compiler, and schedule its output before it is assembled."""
    from pocsnet.cli.compiler import parse

    try:
        invocation = parse(command)
    except ValueError as error:
        raise InputError(f"a response file is malformed: {error}") from None
    if not invocation.makes_machine_code or invocation.obstacle:
        if invocation.makes_machine_code:
            tell(f"pocsnet: left unscheduled: {invocation.obstacle}")
        try:
            os.execvp(command[0], command)
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from None

    from pocsnet.cli.wrapper import Wrapper
    from pocsnet.cpu import load_cpu

    fixed = [*invocation.values("-ffixed-"), *invocation.values("-fcall-saved-")]
    reserve = [*(reserve or ()), *(name for name in fixed if name not in _NOT_REGISTERS)]
    rename = rename and not invocation.has(*_AGAINST_RENAMING)
    options = shared.options_from(locals())
    shared.check_report(report, [])
    tool = shared.assembler_from(assembler, [Path(one) for one in invocation.values("-I")], None)
    raise typer.Exit(Wrapper(invocation, load_cpu(cpu), options, tool, jobs, report).run())
