"""`pocsnet cc`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from pocsnet.cli import arguments as shared
from pocsnet.cli.progress import tell
from pocsnet.errors import InputError
from pocsnet.options import Options, refuse_idle_reserve

_NOT_REGISTERS = ("point", "form")  # as in -ffixed-point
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
    from pocsnet.cli.compiler import parse

    refuse_idle_reserve(chosen["rename"], chosen["reserve"])
    try:
        invocation = parse(list(words))
    except ValueError as error:
        raise InputError(f"a response file is malformed: {error}") from None
    if not invocation.makes_machine_code or invocation.obstacle:
        if invocation.makes_machine_code:
            tell(f"pocsnet: left unscheduled: {invocation.obstacle}")
        try:
            os.execvp(words[0], words)
        except OSError as error:
            raise InputError(f"cannot run {words[0]}: {error.strerror}") from None

    from pocsnet.cli.wrapper import Wrapper
    from pocsnet.cpu import load_cpu

    fixed = [*invocation.values("-ffixed-"), *invocation.values("-fcall-saved-")]
    chosen["reserve"] += tuple(name for name in fixed if name not in _NOT_REGISTERS)
    chosen["rename"] &= not invocation.has(*_AGAINST_RENAMING)
    shared.check_report(report, [])
    tool = shared.assembler_from(assembler, map(Path, invocation.values("-I")))
    sys.exit(Wrapper(invocation, load_cpu(cpu), Options(**chosen), tool, jobs, report).run())
