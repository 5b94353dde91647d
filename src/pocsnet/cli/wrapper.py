"""One call of a compiler as three: compile to assembly, schedule, assemble."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any

from pocsnet.asm.assembler import Assembler, AssemblyError
from pocsnet.asm.markers import with_line_markers
from pocsnet.asm.source import decode, encode, lex, read_text
from pocsnet.cli.compiler import Input, Invocation
from pocsnet.cli.progress import announce_compilation, tell
from pocsnet.cpu import Cpu
from pocsnet.files import replacing
from pocsnet.options import Options


@dataclass
class Wrapper:
    invocation: Invocation
    cpu: Cpu
    options: Options
    assembler: Assembler
    threads: int
    report: Path | None
    records: list[Any] = field(default_factory=list)
    # Loading the scheduler takes about as long as compiling a file, so the two overlap.
    _loader: Thread = field(
        default_factory=lambda: Thread(target=import_module, args=["pocsnet.cli.run"])
    )

    def run(self) -> int:
        """Return the compiler's exit status."""
        self._loader.start()
        try:
            return self._run()
        finally:
            self._loader.join()  # an import fails noisily once the interpreter is shutting down

    def _run(self) -> int:
        call = self.invocation
        status, built = 0, {}
        with tempfile.TemporaryDirectory(prefix="pocsnet-") as scratch:
            for number, source in enumerate(one for one in call.inputs if one.language):
                stem = Path(source.path).stem
                folder = Path(scratch, str(number))
                folder.mkdir()
                if call.stage:
                    output = call.output or stem + (".s" if call.stage == "-S" else ".o")
                else:
                    output = str(folder / f"{stem}.o")
                    built[source] = Input(output, "none")
                try:
                    self._build(source, output, folder / f"{stem}.s")
                except subprocess.CalledProcessError as error:
                    status = status or error.returncode  # like the compiler, go on to the others
            if not (status or call.stage):
                status = subprocess.run(self._link_command(built), check=False).returncode
        if self.report and not status:
            from pocsnet.report.writing import write_report

            write_report(self.report, self.records)
        return status if status >= 0 else 128 - status

    def _build(self, source: Input, output: str, assembly: Path) -> None:
        call = self.invocation
        command = [*call.compile_command(), *self._dependency_flags(), *source.words]
        # A dependency file's target is the object, unless -o says otherwise.
        command += ["-o", output] if call.output or call.stage != "-S" else []
        is_hand_written = source.language.startswith("assembler")
        if is_hand_written:
            # The plain call gives the diagnostics and the dependency file, and it is quick.
            subprocess.run([*command, "-c"], check=True)
        else:
            text = _compiled(command, output)
        try:
            text = self._hand_written(source) if is_hand_written else text
            scheduled = self._scheduled(text, source)
            if scheduled != text or not is_hand_written:
                self._deliver(scheduled, output, assembly, is_hand_written)
        except AssemblyError as error:
            # Whether the code is wrong is for the compiler to say, from the source.
            subprocess.run([*command, call.stage or "-c", "-w"], check=True)
            tell(f"pocsnet: left unscheduled: {error}")

    def _deliver(self, text: str, output: str, assembly: Path, is_quiet: bool) -> None:
        if output == "-":
            sys.stdout.buffer.write(encode(text))
        elif self.invocation.stage == "-S":
            with replacing(Path(output)) as scratch:
                scratch.write_bytes(encode(text))
        else:
            assembly.write_bytes(encode(text))
            command = [*self.invocation.assemble_command(), str(assembly), "-o", output]
            done = subprocess.run(command, stderr=subprocess.PIPE, check=False)
            if done.returncode:
                raise AssemblyError(f"{output}: the compiler does not accept its own assembly")
            sys.stderr.buffer.write(b"" if is_quiet else done.stderr)

    def _hand_written(self, source: Input) -> str:
        if source.language == "assembler":
            text = read_text(Path(source.path))
        else:
            command = [*self.invocation.command(("-M", "-Wp,-M")), "-E", "-w", *source.words]
            text = decode(subprocess.run(command, check=True, capture_output=True).stdout)
        return with_line_markers(lex(text, source.path, self.cpu.isa))

    def _scheduled(self, text: str, source: Input) -> str:
        self._loader.join()
        from pocsnet.cli.run import Run

        announce_compilation()
        own = tuple(self.invocation.assemble_command(("-g", "-Werror", "-Wa,-a", "-Wa,--MD")))
        assembler = replace(self.assembler, command=self.assembler.command or own)
        run = Run(self.cpu, self.options, assembler, False, self.report)
        result = run.schedule_text(text, f"{source.path} (assembly)", self.threads)
        self.records.append(result.record)
        return result.text

    def _dependency_flags(self) -> list[str]:
        """What keeps -MD's file and target named after the program, not after a scratch object."""
        call = self.invocation
        if call.stage or not call.output or not call.has("-MD", "-MMD"):
            return []
        target = Path(call.output)
        file = [] if call.has("-MF") else ["-MF", str(target.with_suffix(".d"))]
        return file + ([] if call.has("-MT", "-MQ") else ["-MQ", str(target)])

    def _link_command(self, built: dict[Input, Input]) -> list[str]:
        call = self.invocation
        items = [
            item if isinstance(item, tuple) else built.get(item, item).words for item in call.items
        ]
        if call.output:
            items.append(("-o", call.output))
        return replace(call, items=tuple(items)).command(("-M",))


def _compiled(command: list[str], output: str) -> str:
    """The compiler's assembly. All side files are named after -o, so it passes through `output`."""
    if output == "-":
        return decode(subprocess.run([*command, "-S"], check=True, stdout=subprocess.PIPE).stdout)
    path = Path(output)
    older = path.with_name(f".pocsnet-{os.getpid()}.old")
    with suppress(FileNotFoundError):
        path.rename(older)
    try:
        subprocess.run([*command, "-S"], check=True)
        return decode(path.read_bytes())
    finally:
        path.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            older.rename(path)
