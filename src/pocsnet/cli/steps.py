"""Which of a compiler's jobs have assembly to schedule, and whether pocsnet can run them all."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pocsnet.cli.compiler import Job, Plan, UnsureError, ask, expanded
from pocsnet.files import is_writable
from pocsnet.options import Options
from pocsnet.profiles import Profile

# Options that the driver acts on by itself, so that no job shows them; and 32-bit targets.
_UNSUPPORTED = tuple(
    "-MJ -gen-cdb-fragment-path -fproc-stat-report -time -fcompare-debug -wrapper "
    "-m16 -m32 -mx32".split()
)
_OTHER_LANGUAGE = "an input is not a C, C++ or assembly file"
_STREAM = re.compile(r"-|/dev/stdin|/(dev|proc/self)/fd/\d+")


class Request(NamedTuple):
    """The options of `pocsnet cc`."""

    cpu: str
    options: Options
    assembler: str
    profile: Profile | None
    report: Path | None
    threads: int

    def is_cold(self, output: Path) -> bool:
        return self.profile is not None and output.is_file() and self.profile.is_cold(output)


@dataclass
class Step:
    job: Job
    is_hand_written: bool = False  # whether the job assembles text that no compiler generated
    assembler: Job | None = None  # the job that reads its assembly
    preprocessor: Job | None = None  # the job that has written the hand-written text
    finishers: list[Job] = field(default_factory=list)  # edit its output, as for -gsplit-dwarf

    @property
    def is_scheduled(self) -> bool:
        return self.is_hand_written or self.job.writes_assembly


def steps_of(command: Sequence[str], plan: Plan, scratch: Path) -> list[Step]:
    """No steps if the command makes no machine code."""
    words = expanded(command)
    if "-###" in words:
        return []
    steps: list[Step] = []
    for job in plan.jobs:
        if steps and job.words[0].endswith("objcopy") and steps[-1].job.output in job.words:
            steps[-1].finishers.append(job)
            continue
        step = Step(job)
        if job.is_assembler and job.output != os.devnull:
            source = next((one for one in reversed(steps) if one.job.output in job.inputs), None)
            if source and not source.job.is_compiler:
                raise UnsureError(_OTHER_LANGUAGE)
            step.is_hand_written = not source or "-E" in source.job.words
            step.preprocessor = source.job if source and step.is_hand_written else None
            (source if source and not step.is_hand_written else step).assembler = job
        steps.append(step)
    is_hidden = "-wrapper" in words  # then every job starts with the wrapper's name
    if not steps or steps[-1].job.output == os.devnull:
        return []
    if not any(is_hidden or step.is_scheduled for step in steps):
        if any(job.defers_code for job in plan.jobs):
            raise UnsureError("with -flto or -emit-llvm, the compiler writes no assembly")
        if any("-S" in words and not job.is_compiler for job in plan.jobs):
            raise UnsureError(_OTHER_LANGUAGE)
        return []
    for word in words:
        if word.startswith(_UNSUPPORTED):
            raise UnsureError(f"{word} is not supported")
    outputs: set[str | None] = set()
    sources = set()
    for job in plan.jobs:
        sources |= {os.path.realpath(word) for word in job.inputs if word not in outputs}
        outputs.add(job.output)
    for step in steps:
        _require_plain_files(step.job, sources)
    if "-S" in words:  # the assembly is still read with the assembler that it is meant for
        jobs = ask(["-c" if word == "-S" else word for word in words], scratch).jobs
        for step in steps:
            step.assembler = next((job for job in jobs if job.is_assembler), None)
    return steps


def _require_plain_files(job: Job, sources: set[str]) -> None:
    """An output is renamed into place, so only the compiler knows what to do with an odd one."""
    if any(map(_STREAM.fullmatch, job.without("-o", "-MF", "-dependency-file"))):
        raise UnsureError("an input is a stream, which can be read only once")
    if job.is_assembler and any(word.startswith(("--MD", "-MD")) for word in job.words):
        raise UnsureError("the assembler writes a dependency file")
    extras = job.without("-o")[1:-1] if job.is_assembler and "-cc1as" not in job.words else ()
    for word in filter(os.path.isfile, (word.removeprefix("@") for word in extras)):
        raise UnsureError(f"the assembler also reads {word}")
    if Path(job.words[0]).is_absolute() and not shutil.which(job.words[0]):
        raise UnsureError(f"{job.words[0]} is not on this machine")
    if job.output is None or (job.output == "-" and job.is_compiler):
        return
    output = Path(job.output)
    try:
        is_plain = not output.is_symlink() and output.is_file() and is_writable(output)
    except OSError:  # its name is too long, say
        raise UnsureError(f"the output {output} cannot be reached") from None
    if job.output == "-" or job.output.endswith("/") or (os.path.lexists(output) and not is_plain):
        raise UnsureError(f"the output {output} is not a regular file that can be written")
    if not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        raise UnsureError(f"the folder of {output} cannot be written")
    if is_plain and os.path.realpath(output) in sources:
        raise UnsureError(f"the output {output} is also an input")
