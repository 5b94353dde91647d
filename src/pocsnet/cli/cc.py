"""`pocsnet cc`."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pocsnet.cli import arguments as shared
from pocsnet.cli.compiler import Plan, UnsureError, ask, job_environment, with_options
from pocsnet.cli.progress import tell
from pocsnet.cli.steps import steps_of
from pocsnet.errors import InputError
from pocsnet.options import Options, refuse_idle_reserve

if TYPE_CHECKING:
    from pocsnet.cpu import Cpu

# As GCC's compiler and clang's are told them.
_RESERVATION = re.compile(r"(?:-ffixed-(?!point$)|-fcall-saved-|\+reserve-|\+call-saved-)(.+)")
# Another calling convention, and the wiping of only those registers that the compiler has used.
_AGAINST_RENAMING = ("-mabi=ms", "-fzero-call-used-regs=used", "-fzero-call-used-regs=leafy")


@click.command(short_help="Wrap a compiler.")
@click.argument("words", metavar="-- COMPILER ARGS...", nargs=-1, required=True)
@shared.cpu
@shared.scheduling
@shared.assembler
@shared.report
@shared.jobs()
def cc(
    words: tuple[str, ...], cpu: str, assembler: str, report: Path | None, jobs: int, **chosen: Any
) -> None:
    """Run a compiler, and schedule its output before it is assembled."""
    refuse_idle_reserve(chosen["rename"], chosen["reserve"])
    shared.check_report(report, map(Path, words))
    options, fallback = Options(**chosen), list(words)
    if not shutil.which(words[0]):
        raise InputError(f"cannot run {words[0]}: there is no such program")
    try:
        with tempfile.TemporaryDirectory(prefix="pocsnet-") as folder:
            scratch = Path(folder).resolve()
            plan = ask(words, scratch)
            if steps := steps_of(words, plan, scratch):
                from pocsnet.cli.wrapper import Wrapper
                from pocsnet.cpu import load_cpu

                environment = job_environment(words, plan, scratch)
                target = _with_errata(load_cpu(cpu), plan)
                flags = [word for job in plan.jobs for word in job.words]
                options = _within_convention(options, flags, target)
                tool = shared.assembler_from(assembler)
                wrapper = Wrapper(target, options, tool, jobs, report, scratch, environment)
                sys.stderr.buffer.write(
                    os.fsencode(plan.listing if "-v" in flags else plan.remarks)
                )
                sys.stderr.flush()
                fallback = with_options(words, "-w")  # the jobs give the warnings
                sys.exit(wrapper.run(steps))
    except UnsureError as doubt:
        status = subprocess.run(fallback, close_fds=False, check=False).returncode
        if not status:
            tell(f"pocsnet: left unscheduled: {doubt}")
        sys.exit(status if status >= 0 else 128 - status)
    os.execvp(words[0], words)


def _with_errata(cpu: "Cpu", plan: Plan) -> "Cpu":
    """The workarounds that the compiler applies hold, whichever CPU the order is chosen for."""
    from pocsnet.asm.isa import get_isa

    errata = get_isa(cpu.isa).errata
    asked = [name for name, one in errata.items() if re.search(one.requested_by, plan.listing)]
    return replace(cpu, errata=cpu.errata.union(asked)) if asked else cpu


def _within_convention(options: Options, flags: Sequence[str], cpu: "Cpu") -> Options:
    """Keep renaming to the registers that the compiler itself was free to use."""
    if not options.rename:
        return options
    from pocsnet.asm.isa import get_isa

    fixed = tuple(found[1] for flag in flags if (found := _RESERVATION.fullmatch(flag)))
    try:
        get_isa(cpu.isa).reserved(fixed)
    except InputError as error:
        tell(f"pocsnet: renaming is off: {error}")
    else:
        if not any(flag.startswith(_AGAINST_RENAMING) for flag in flags):
            return replace(options, reserve=options.reserve + fixed)
    return replace(options, rename=False, reserve=())
