"""Running a compiler's jobs in its driver's place, and scheduling the assembly between them."""

import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from pocsnet.asm.assembler import Assembler, AssemblyError, assemble
from pocsnet.asm.isa import get_isa
from pocsnet.asm.markers import with_line_markers
from pocsnet.asm.source import decode, encode, lex, read_text
from pocsnet.cli.compiler import Job, UnsureError, run
from pocsnet.cli.progress import announce_compilation, tell
from pocsnet.cli.steps import Step
from pocsnet.cpu import Cpu
from pocsnet.errors import InputError
from pocsnet.files import replacing
from pocsnet.options import Options

if TYPE_CHECKING:
    from pocsnet.asm.expansion import Expansion
    from pocsnet.regions.program import Program

# What an assembler need not do when pocsnet only reads a file with it: debug data, listings, -v.
_NOT_FOR_READING = re.compile(r"--?g.*|-debug-info-kind=.*|-a[cdghlmns]*(=.*)?|-v|.*fatal-warnings")
# With these a linker writes its output's name into another file, or may be given another name.
_NAMES_OUTPUT = re.compile(r"--?(Map|M|print-map|dependency-file|output)(=.*)?|-o.+|@.*")


@dataclass
class Wrapper:
    cpu: Cpu
    options: Options
    assembler: Assembler
    threads: int
    report: Path | None
    scratch: Path
    environment: dict[str, str]
    records: list[Any] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on files that were not fully scheduled
    # Loading the scheduler takes about as long as compiling a file, so the two overlap.
    _loader: Thread = field(
        default_factory=lambda: Thread(target=import_module, args=["pocsnet.cli.run"])
    )

    def run(self, steps: Sequence[Step]) -> int:
        """Return the compiler's exit status."""
        status, missing = 0, set[str | None]()
        self._loader.start()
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
            self._loader.join()  # an import fails noisily once the interpreter is shutting down
        if not status:
            for note in self.notes:
                tell(f"pocsnet: {note}")
            if self.report:
                from pocsnet.report.writing import write_report

                write_report(self.report, self.records)
        return status

    def _take(self, step: Step) -> None:
        """Run a job with its output in the scratch folder, and publish that once it is finished."""
        job, output = step.job, step.job.output
        is_staged = job.writes_assembly or job.is_assembler
        is_staged |= job.is_linker and not any(map(_NAMES_OUTPUT.fullmatch, job.words))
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
            self._assemble_generated(job.writing(staged))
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
        text, reader = decode(staged.read_bytes()), self._reader(step.assembler)
        if program := self._read(text, name, reader):
            staged.write_bytes(encode(self._scheduled(program)))

    def _assemble_hand_written(self, step: Step, staged: Path) -> None:
        job, (source,) = step.job, step.job.inputs
        self._run(job.writing(staged))  # for the diagnostics, which name the user's own lines
        text = read_text(Path(source))
        # The preprocessor's output starts with the user's name for the file.
        marker = self.scratch in Path(source).parents and re.match(r'# \d+ "(.*)"', text)
        name = marker[1] if marker else source
        program = self._read_hand_written(text, name, step)
        if program and (scheduled := self._scheduled(program)) != program.source.text:
            (copy := self.scratch / "scheduled.s").write_bytes(encode(scheduled))
            again = replace(job, words=(*job.without("-o")[:-1], str(copy)))
            self._assemble_generated(again.writing(staged), is_quiet=True)

    def _read_hand_written(self, text: str, name: str, step: Step) -> "Program | None":
        """Its expansion, if the compiler's own assembler makes the same object of that."""
        self._loader.join()
        from pocsnet.asm.expansion import Layout, expand_to_match

        isa, commented = get_isa(self.cpu.isa), text
        judge, reader = self._own_assembler(step.job), self._reader(step.job)
        if cpp := step.preprocessor:  # again, for the fences, which are comments
            again = replace(cpp, words=(*cpp.words, "-C")).writing(kept := self.scratch / "kept.s")
            with suppress(subprocess.CalledProcessError):
                self._run(again, capture_output=True)
                commented = read_text(kept)
        try:
            original = assemble(text, isa, judge, False)
            expansion = expand_to_match(original, commented, isa, judge, Layout(name, "", True))
        except InputError as error:
            if commented.count("pocsnet:") != text.count("pocsnet:"):
                self.notes.append(f"left unscheduled: {error}")
                return None
            self.notes.append(f"left unexpanded: {error}")
            marked = with_line_markers(lex(text, name, isa.syntax.comments))
            return self._read(marked, name, reader)
        return self._read(expansion, name, reader)

    def _read(self, code: "str | Expansion", name: str, reader: Assembler) -> "Program | None":
        self._loader.join()
        from pocsnet.regions.program import read_expansion, read_program

        isa = get_isa(self.cpu.isa)
        try:
            if isinstance(code, str):
                return read_program(code, f"{name} (assembly)", isa, reader)
            return read_expansion(code, name, isa, reader)
        except AssemblyError as error:
            self.notes.append(f"left unscheduled: {error}")
            return None

    def _scheduled(self, program: "Program") -> str:
        from pocsnet.cli.run import Run

        announce_compilation()
        scheduler = Run(self.cpu, self.options, program.assembler, False, self.report)
        result = scheduler.schedule(program, self.threads)
        self.records.append(result.record)
        return result.text

    def _reader(self, job: Job | None) -> Assembler:
        """The compiler's own assembler, unless the user has chosen another."""
        own = self._own_assembler(job) if job else self.assembler
        return replace(own, command=self.assembler.command or own.command)

    def _own_assembler(self, job: Job) -> Assembler:
        words = job.without("-o", "-split-dwarf-output", "-dwarf-debug-flags")[:-1]
        command = tuple(word for word in words if not _NOT_FOR_READING.fullmatch(word))
        folders = job.values("-I") + [word[2:] for word in words if re.match("-I.", word)]
        environment = self.environment | job.environment
        return Assembler(command, tuple(map(Path, folders)), environment=environment)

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
