"""One call of a compiler as three: compile to assembly, schedule, assemble."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pocsnet.asm.assembler import Assembler
from pocsnet.asm.isa import get_isa
from pocsnet.asm.markers import with_line_markers
from pocsnet.asm.program import read_program
from pocsnet.asm.source import decode, encode, lex, read_text
from pocsnet.cli.compiler import Input, Invocation
from pocsnet.cli.progress import announce_compilation, tell
from pocsnet.cpu import Cpu
from pocsnet.errors import InputError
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

    def run(self) -> int:
        """Return the compiler's exit status."""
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
        command = [*call.compile_command(), *self._dependency_flags(source), *source.words]
        is_hand_written = source.language.startswith("assembler")
        if is_hand_written:
            # The plain call gives the diagnostics and the dependency file, and it is quick.
            subprocess.run([*command, "-c", "-o", output], check=True)
            if source.path == "-":
                return
            text = self._hand_written(source)
            if call.has("-g"):
                text = with_line_markers(lex(text, source.path, self.cpu.isa))
        else:
            # The names in and of all side files follow -o, so the assembly goes there for a moment.
            pipe = subprocess.PIPE if output == "-" else None
            done = subprocess.run([*command, "-S", "-o", output], check=True, stdout=pipe)
            text = decode(done.stdout if pipe else Path(output).read_bytes())
            if not pipe and Path(output).is_file():
                Path(output).unlink()
        scheduled = self._scheduled(text, source)
        if call.stage == "-S" and output == "-":
            sys.stdout.buffer.write(encode(scheduled))
        elif call.stage == "-S":
            with replacing(Path(output)) as scratch:
                scratch.write_bytes(encode(scheduled))
        elif not is_hand_written or scheduled != text:
            assembly.write_bytes(encode(scheduled))
            quiet = ["-Wa,--no-warn"] if is_hand_written else []
            subprocess.run([*call.assemble_command(), *quiet, assembly, "-o", output], check=True)

    def _hand_written(self, source: Input) -> str:
        if source.language == "assembler":
            return read_text(Path(source.path))
        command = [
            *self.invocation.command(("-M", "-Wp,-M", "-save-temps")),
            "-E",
            "-w",
            *source.words,
        ]
        return decode(subprocess.run(command, check=True, capture_output=True).stdout)

    def _scheduled(self, text: str, source: Input) -> str:
        """`text` itself if it cannot be read: whether it is wrong is for the compiler to say."""
        from pocsnet.pipeline import schedule_program

        announce_compilation()
        own = tuple(self.invocation.assemble_command(("-g", "-Werror", "-Wa,-a", "-Wa,--MD")))
        assembler = replace(self.assembler, command=self.assembler.command or own)
        try:
            program = read_program(
                text, f"{source.path} (assembly)", get_isa(self.cpu.isa), assembler
            )
        except InputError as error:
            tell(f"pocsnet: left unscheduled: {error}")
            return text
        scheduled = schedule_program(program, self.cpu, self.options, self.threads)
        if self.report:
            from pocsnet.report.records import describe

            self.records.append(describe(scheduled))
        return scheduled.text

    def _dependency_flags(self, source: Input) -> list[str]:
        """What keeps -MD's file and target named after the program, not after a scratch object."""
        call = self.invocation
        if call.stage or not call.has("-MD", "-MMD"):
            return []
        target = Path(call.output or f"{Path(source.path).stem}.o")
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
