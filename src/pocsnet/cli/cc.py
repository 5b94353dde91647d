"""`pocsnet cc`."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from pocsnet.cli import arguments as shared
from pocsnet.cli.caching import ccache_environment, is_cached
from pocsnet.cli.compiler import (
    Plan,
    UnsureError,
    ask,
    job_environment,
    through_assembly,
    with_options,
)
from pocsnet.cli.outputs import check_outputs
from pocsnet.cli.progress import tell
from pocsnet.cli.steps import Request, steps_of
from pocsnet.errors import InputError
from pocsnet.options import Options, refuse_idle_reserve
from pocsnet.profiles import read_profile


@click.command(short_help="Wrap a compiler.")
@click.argument("words", metavar="-- COMPILER ARGS...", nargs=-1, required=True)
@shared.cpu
@shared.scheduling
@shared.assembler
@shared.profile
@shared.report
@shared.jobs()
def cc(
    words: Sequence[str],
    cpu: str,
    assembler: str,
    profile: Path | None,
    report: Path | None,
    jobs: int,
    **chosen: Any,
) -> None:
    """Run a compiler, and schedule its output before it is assembled."""
    refuse_idle_reserve(chosen["rename"] or chosen["pipeline"], chosen["reserve"])
    _check_report(words, profile, report)
    options, is_built = Options(**chosen), False
    if not shutil.which(words[0]):
        raise InputError(f"cannot run {words[0]}: there is no such program")
    try:
        with tempfile.TemporaryDirectory(prefix="pocsnet-") as folder:
            scratch = Path(folder).resolve()
            if is_cached(words):
                named = [options.model, profile]
                sys.exit(_status_of(words, ccache_environment(words, cpu, named, scratch)))
            heat = read_profile(profile) if profile else None
            request = Request(cpu, options, assembler, heat, report, jobs)
            plan = ask(words, scratch)
            if profile and (objects := _direct_objects(plan)):
                # Going through assembly would cost clang time, and could change a cold object.
                if (status := _status_of(words)) or all(map(request.is_cold, objects)):
                    sys.exit(status)
                words, is_built = with_options(words, "-w"), True
            plan = through_assembly(plan, words, scratch)
            if steps := steps_of(words, plan, scratch):
                from pocsnet.cli.wrapper import Wrapper

                wrapper = Wrapper(request, plan, scratch, job_environment(words, plan, scratch))
                if not is_built:
                    is_verbose = any("-v" in job.options for job in plan.jobs)
                    sys.stderr.buffer.write(
                        os.fsencode(plan.listing if is_verbose else plan.remarks)
                    )
                    sys.stderr.flush()
                sys.exit(wrapper.run(steps))
    except UnsureError as doubt:
        if not (status := 0 if is_built else _status_of(words)):
            tell(f"pocsnet: left unscheduled: {doubt}")
        sys.exit(status)
    os.execvp(words[0], list(words))


def _check_report(words: Sequence[str], profile: Path | None, report: Path | None) -> None:
    """A file that is no report yet may be one that the sources include."""
    assembler = None
    if report and report.is_file() and b'"files"' not in report.read_bytes():
        from pocsnet.asm.assembler import Assembler

        folders = (word.removeprefix("-I") for word in words)
        assembler = Assembler(include=tuple(map(Path, filter(os.path.isdir, folders))))
    check_outputs([*map(Path, words)], (), {"the profile": [profile]}, assembler, report)


def _direct_objects(plan: Plan) -> list[Path]:
    """The outputs, if each job writes an object without an assembler."""
    outputs = [job.output for job in plan.jobs if job.writes_object]
    is_direct = len(outputs) == len(plan.jobs) and {"-", os.devnull}.isdisjoint(outputs)
    return [Path(output) for output in outputs if output] if is_direct else []


def _status_of(command: Sequence[str], environment: dict[str, str] | None = None) -> int:
    status = subprocess.run(command, close_fds=False, env=environment, check=False).returncode
    return status if status >= 0 else 128 - status
