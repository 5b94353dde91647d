"""Running a compiler's jobs in its driver's place, with the scheduler between them."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pocsnet.cli.compiler import Job, Plan, UnsureError, run
from pocsnet.cli.progress import tell
from pocsnet.cli.round_trip import change, is_doubtful
from pocsnet.cli.steps import Request, Step
from pocsnet.files import replacing

if TYPE_CHECKING:
    from pocsnet.cli.rescheduler import Rescheduler

# With these a linker writes its output's name into another file, or may be given another name.
_NAMING_OUTPUT = ("Map", "print-map", "dependency-file", "output")


class Wrapper:
    def __init__(
        self, request: Request, plan: Plan, scratch: Path, environment: dict[str, str]
    ) -> None:
        self.request, self.plan, self.scratch, self.environment = (
            request,
            plan,
            scratch,
            environment,
        )
        self._loaded: Rescheduler | None = None
        if not request.profile:  # with one, it is loaded only for a hot file
            self.rescheduler()

    def rescheduler(self) -> "Rescheduler":
        from pocsnet.cli.rescheduler import Rescheduler

        self._loaded = self._loaded or Rescheduler(self.request, self.plan, self.environment)
        return self._loaded

    def run(self, steps: Sequence[Step]) -> int:
        """Return the compiler's exit status."""
        status, missing = 0, set[str | None]()
        try:
            for step in steps:  # like the driver, go on to the other inputs after a failure
                is_blocked = not missing.isdisjoint(step.job.without("-o"))
                missing.add(step.job.output)
                if not (is_blocked or (status and step.job.is_linker)):
                    try:
                        self._take(step)
                        missing.remove(step.job.output)
                    except subprocess.CalledProcessError as error:
                        status = status or _status(error)
        finally:
            if self._loaded:  # an import fails noisily once the interpreter is shutting down
                self._loaded.loader.join()
        if self._loaded and not status:
            self._loaded.finish(os.path.realpath(steps[-1].job.output or ""))
        return status

    def _take(self, step: Step) -> None:
        """Run a job with its output in the scratch folder, and publish that once it is finished."""
        job, output = step.job, step.job.output
        is_staged = job.writes_assembly or job.is_assembler
        is_named = "-o" in job.words  # otherwise a linker script may choose the name
        is_staged |= job.is_linker and is_named and not any(map(_may_name_output, job.words))
        if output is None or not is_staged:
            self._run(job)
            return
        staged = self.scratch / "staged" / Path(output).name  # a library may record its own name
        staged.parent.mkdir(exist_ok=True)
        if job.writes_assembly:
            self._compile(step, staged)
        elif step.is_hand_written:
            self._assemble_hand_written(step, staged)
        elif job.is_assembler:
            # If clang needs no assembler, it has already warned of what the user wrote.
            self._assemble_generated(job.writing(staged), is_quiet=job.is_added)
        else:
            self._run(job.writing(staged))
        for finisher in step.finishers:
            words = (str(staged) if word == output else word for word in finisher.words)
            self._run(replace(finisher, words=tuple(words)))
        if output == "-":
            sys.stdout.buffer.write(staged.read_bytes())
        elif staged.exists():
            with replacing(Path(output)) as path:
                shutil.copy(staged, path)
        staged.unlink(missing_ok=True)

    def _compile(self, step: Step, staged: Path) -> None:
        job = step.job
        # Only comments mark the assembly that stands outside clang's functions.
        words = [
            word for word in job.words if word != "-fno-verbose-asm" or "-cc1" not in job.words
        ]
        self._run(replace(job, words=tuple(words)).writing(staged))
        name = [*job.values("-main-file-name"), *job.values("-dumpbase"), staged.name][0]
        if job.direct and step.assembler and is_doubtful(staged.read_bytes()):
            self._require_faithful(job.direct, step.assembler.reading(staged), name)
        if not self.request.is_cold(staged):
            self.rescheduler().schedule_generated(staged, name, step.assembler)

    def _require_faithful(self, direct: Job, assembler: Job, name: str) -> None:
        objects, output = [], self.scratch / "compared.o"
        for job in (assembler, direct):
            whole = replace(job, words=job.without("-split-dwarf-output"))
            self._assemble_generated(whole.writing(output), is_quiet=True)
            objects.append(output.read_bytes())
        if self._loaded:  # two threads should not import the same modules
            self._loaded.loader.join()
        if found := change(*objects):
            raise UnsureError(f"{name}: the way through assembly would change {found}")

    def _assemble_hand_written(self, step: Step, staged: Path) -> None:
        job, preprocessed = step.job, None
        self._run(job.writing(staged))  # for the diagnostics, which name the user's own lines
        if self.request.is_cold(staged):
            return
        if cpp := step.preprocessor:
            preprocessed = Path(job.inputs[0])
            if "-P" in cpp.words:  # line markers lead to the fences, which are comments
                again = replace(cpp, words=tuple(word for word in cpp.words if word != "-P"))
                preprocessed = self.scratch / "marked.s"
                self._run(again.writing(preprocessed), capture_output=True)
        if scheduled := self.rescheduler().schedule_hand_written(job, preprocessed):
            (copy := self.scratch / "scheduled.s").write_bytes(scheduled)
            self._assemble_generated(job.reading(copy).writing(staged), is_quiet=True)

    def _run(self, job: Job, **streams: Any) -> subprocess.CompletedProcess[bytes]:
        return run(job.words, env=self.environment | job.environment, check=True, **streams)

    def _assemble_generated(self, job: Job, is_quiet: bool = False) -> None:
        try:
            done = self._run(
                job, stdout=subprocess.DEVNULL if is_quiet else None, stderr=subprocess.PIPE
            )
        except subprocess.CalledProcessError:
            # Whether the code is wrong is for the compiler to say, from the source.
            raise UnsureError("the compiler does not accept its own assembly") from None
        sys.stderr.buffer.write(b"" if is_quiet else done.stderr)
        sys.stderr.flush()


def _status(error: subprocess.CalledProcessError) -> int:
    if error.returncode < 0:
        tell(f"pocsnet: error: {error.cmd[0]}: {signal.strsignal(-error.returncode)}")
    return 1


def _may_name_output(word: str) -> bool:
    """A linker takes any start of a long option for the option."""
    name = word.lstrip("-").partition("=")[0]
    is_long = word[:1] == "-" and any(option.startswith(name) for option in _NAMING_OUTPUT)
    return word != "-o" and (is_long or word.startswith(("-o", "@")))
