"""Scheduling the assembly of a compilation as its compiler means it."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from pocsnet.asm.assembler import Assembler, assemble
from pocsnet.asm.isa import get_isa
from pocsnet.asm.markers import with_line_markers
from pocsnet.asm.source import decode, encode, lex, read_text
from pocsnet.cli.arguments import assembler_from
from pocsnet.cli.compiler import Job, Plan
from pocsnet.cli.progress import announce_compilation, tell
from pocsnet.cli.steps import Request
from pocsnet.cpu import Cpu, load_cpu
from pocsnet.errors import InputError
from pocsnet.options import Options

if TYPE_CHECKING:
    from pocsnet.asm.expansion import Expansion
    from pocsnet.regions.program import Program

# What an assembler need not do when pocsnet only reads a file with it: debug data, listings, -v.
_NOT_FOR_READING = re.compile(r"--?g.*|-debug-info-kind=.*|-a[cdghlmns]*(=.*)?|-v|.*fatal-warnings")
# As GCC's compiler and clang's are told them.
_RESERVATION = re.compile(r"(?:-ffixed-(?!point$)|-fcall-saved-|\+reserve-|\+call-saved-)(.+)")
# Another calling convention, and the wiping of only those registers that the compiler has used.
_AGAINST_RENAMING = ("-mabi=ms", "-fzero-call-used-regs=used", "-fzero-call-used-regs=leafy")


class Rescheduler:
    def __init__(self, request: Request, plan: Plan, environment: dict[str, str]) -> None:
        self.request, self.environment = request, environment
        self.cpu = _with_errata(load_cpu(request.cpu), plan)
        flags = [word for job in plan.jobs for word in job.words]
        self.options = _within_convention(request.options, flags, self.cpu)
        self.assembler = assembler_from(request.assembler)
        self.records: list[Any] = []
        self.notes: list[str] = []  # on files that were not fully scheduled
        # Loading the scheduler takes about as long as compiling a file, so the two overlap.
        self.loader = Thread(target=import_module, args=["pocsnet.cli.run"])
        self.loader.start()

    def schedule_generated(self, path: Path, name: str, assembler: Job | None) -> None:
        """Replace a compiler's assembly, which that job would read."""
        if program := self._read(decode(path.read_bytes()), name, self._reader(assembler)):
            path.write_bytes(encode(self._scheduled(program)))

    def schedule_hand_written(self, job: Job, preprocessed: Path | None) -> bytes | None:
        """What the job should assemble instead, if anything changes.

        If its input has been preprocessed, `preprocessed` is the same with line markers.
        """
        text = read_text(preprocessed or Path(job.inputs[0]))
        # The preprocessor's output starts with the user's name for the file.
        marker = preprocessed and re.match(r'# \d+ "(.*)"', text)
        name = marker[1] if marker else job.inputs[0]
        program = self._read_hand_written(text, bool(preprocessed), name, job)
        if program and (scheduled := self._scheduled(program)) != program.source.text:
            return encode(scheduled)
        return None

    def finish(self, output: str) -> None:
        """Once the compilation that writes `output` has succeeded."""
        report, profile = self.request.report, self.request.profile
        for note in self.notes:
            tell(f"pocsnet: {note}")
        if report and self.records:
            from pocsnet.report.writing import add_to_report

            given = asdict(self.request.options)
            records = [record._replace(options=given) for record in self.records]
            add_to_report(report, records, profile.checksum if profile else "", output)

    def _read_hand_written(
        self, text: str, is_preprocessed: bool, name: str, job: Job
    ) -> "Program | None":
        """Its expansion, if the compiler's own assembler makes the same object of that."""
        self.loader.join()
        from pocsnet.asm.expansion import Layout, expand_to_match
        from pocsnet.asm.expansion.fences import fenced_sources

        isa = get_isa(self.cpu.isa)
        judge, reader = self._own_assembler(job), self._reader(job)
        sources = None
        try:
            sources = fenced_sources(text, {}) if is_preprocessed else {}
            original = assemble(text, isa, judge, False)
            expansion = expand_to_match(original, text, sources, isa, judge, Layout(name, "", True))
        except InputError as error:
            if sources != {}:  # the text may have lost fences
                self.notes.append(f"left unscheduled: {error}")
                return None
            self.notes.append(f"left unexpanded: {error}")
            marked = with_line_markers(lex(text, name, isa.syntax.comments))
            return self._read(marked, name, reader)
        return self._read(expansion, name, reader)

    def _read(self, code: "str | Expansion", name: str, reader: Assembler) -> "Program | None":
        self.loader.join()
        from pocsnet.regions.program import read_expansion, read_program

        isa = get_isa(self.cpu.isa)
        try:
            if isinstance(code, str):
                return read_program(code, f"{name} (assembly)", isa, reader)
            return read_expansion(code, name, isa, reader)
        except InputError as error:
            self.notes.append(f"left unscheduled: {error}")
            return None

    def _scheduled(self, program: "Program") -> str:
        from pocsnet.cli.run import Run

        announce_compilation()
        report, profile = self.request.report, self.request.profile
        scheduler = Run(self.cpu, self.options, program.assembler, False, report, profile)
        result = scheduler.schedule(program, self.request.threads)
        self.records.append(result.record)
        return result.text

    def _reader(self, job: Job | None) -> Assembler:
        """The compiler's own assembler, unless the user has chosen another."""
        own = self._own_assembler(job) if job else self.assembler
        return replace(own, command=self.assembler.command or own.command)

    def _own_assembler(self, job: Job) -> Assembler:
        words = job.without("-o", "-split-dwarf-output", "-dwarf-debug-flags")[:-1]
        unwanted = {*filter(_NOT_FOR_READING.fullmatch, job.options)}
        command = tuple(word for word in words if word not in unwanted)
        folders = job.values("-I") + [word[2:] for word in words if re.match("-I.", word)]
        environment = self.environment | job.environment
        return Assembler(command, tuple(map(Path, folders)), environment=environment)


def _with_errata(cpu: Cpu, plan: Plan) -> Cpu:
    """The workarounds that the compiler applies hold, whichever CPU the order is chosen for."""
    errata = get_isa(cpu.isa).errata
    asked = [name for name, one in errata.items() if re.search(one.requested_by, plan.listing)]
    return replace(cpu, errata=cpu.errata.union(asked)) if asked else cpu


def _within_convention(options: Options, flags: Sequence[str], cpu: Cpu) -> Options:
    """Keep renaming to the registers that the compiler itself was free to use."""
    if not options.rename:
        return options
    fixed = tuple(found[1] for flag in flags if (found := _RESERVATION.fullmatch(flag)))
    try:
        get_isa(cpu.isa).reserved(fixed)
    except InputError as error:
        tell(f"pocsnet: renaming is off: {error}")
    else:
        if not any(flag.startswith(_AGAINST_RENAMING) for flag in flags):
            return replace(options, reserve=options.reserve + fixed)
    return replace(options, rename=False, reserve=(), pipeline=False)
