"""Building one executable that holds the runner and several copies of the benchmark and its code.

Where code lies changes its speed by more than most schedules do, so each copy has another layout.
They share a process so that they can take turns within microseconds, and so that `--run` has only
one file to carry.
"""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from pocsnet.asm import elf
from pocsnet.asm.assembler import symbol_definitions
from pocsnet.asm.isa import ISA_NAMES, get_isa
from pocsnet.asm.source import PREPROCESSED_SUFFIXES, decode, encode
from pocsnet.errors import InputError

HANG_SECONDS = 10  # for one call of the benchmark
PAGE = 4096
# From one layout to the next, code moves on by four cache lines and a quarter, and data by five.
CODE_STEP, DATA_STEP = 272, 320

_LINKED = re.compile(r"-l.+|[^-].*\.(c|o|a|so)")  # words of --cc that are inputs to the link
_COMPLAINT = re.compile(r"error|undefined|multiple definition|relocation|cannot find", re.I)
# Only clang knows these directives, which give hints to the linker and emit no code.
_CLANG_ONLY = re.compile(r"^[ \t]*\.addrsig(_sym[ \t].*)?$", re.M)


@dataclass(frozen=True)
class Benchmark:
    """What the user says about how to build and start the benchmark."""

    source: Path
    cc: str = "cc"
    run: str = ""  # a shell command, in which {} stands for the executable
    include: tuple[Path, ...] = ()
    define: tuple[str, ...] = ()
    cpp: bool = False  # preprocess the assembly whatever its suffix

    def __post_init__(self) -> None:
        if self.run and "{}" not in self.run:
            raise InputError(f"--run {self.run}: write {{}} where the executable belongs")


class Copy(NamedTuple):
    code: elf.Object
    layout: int


def symbol_in(copy: int, name: str) -> str:
    return f"{name}_pocsnet{copy}"


class Linker:
    """Compiles the benchmark, and links it with versions of the code. Files go into `folder`."""

    def __init__(self, benchmark: Benchmark, folder: Path) -> None:
        self.benchmark, self.folder = benchmark, folder
        try:
            compiler, *words = shlex.split(benchmark.cc)
        except ValueError:
            raise InputError(f"--cc {benchmark.cc!r} is not a command") from None
        self._inputs = [word for word in words if _LINKED.fullmatch(word)]
        self._command = [compiler, *(word for word in words if word not in self._inputs)]
        source = benchmark.source
        source.stat()
        level = [] if any(word.startswith("-O") for word in words) else ["-O2"]
        self._bench = self._compile(source.absolute(), f"{source} does not compile", *level)
        self.isa = get_isa(self._bench.machine)
        if "bench" not in self._bench.global_names(defined=True):
            raise InputError(f"{source} does not define `uint64_t bench(void)`")

    def assemble(self, text: str, name: str) -> elf.Object:
        """`name` is the path of the user's file, of which `text` is a version."""
        preprocess = self.benchmark.cpp or name.endswith(PREPROCESSED_SUFFIXES)
        source = self.folder / ("code.S" if preprocess else "code.s")
        source.write_bytes(encode(_CLANG_ONLY.sub("", text.removeprefix("\ufeff"))))
        failure = f"{name} does not assemble for {self.isa.name} with {self._command[0]}"
        options = [f"-I{Path(name).parent}", "-g0"]
        if source.suffix == ".s":  # without the preprocessor, -D defines a symbol
            options += [f"-Wa,-defsym,{one}" for one in symbol_definitions(self.benchmark.define)]
        try:
            return self._compile(source, failure, *options)
        except InputError as error:
            raise InputError(str(error).replace(str(source), name)) from None

    def link(self, copies: Sequence[Copy], marks: Collection[str] = ()) -> Path:
        """Each copy's global symbols, and its local `marks`, get the names of `symbol_in`."""
        objects, paddings = [], {}
        for number, (code, layout) in enumerate(copies):
            if layout not in paddings:
                paddings[layout] = self._padding(layout)
            own = {*marks, *self._bench.global_names(defined=True), *code.global_names(True)}
            names = {name: symbol_in(number, name) for name in own}
            for part, one in enumerate((paddings[layout], code, self._bench)):
                objects.append(self.folder / f"copy{number}-{part}.o")
                objects[-1].write_bytes(one.with_names(names))
        (self.folder / "pocsnet-copies.h").write_text(self._header(len(copies)))
        runner, executable = self.folder / "runner.c", self.folder / "pocsnet-runner"
        runner.write_bytes((files(__package__) / "runner.c").read_bytes())
        words = ["-O2", "-w", runner, *objects, *self._inputs, "-lm", "-o", executable]
        # Without debug data, which would make up most of what `--run` has to copy.
        self._call([*words, "-Wl,-z,noexecstack,-S"], f"{self.benchmark.source} does not link")
        return executable

    def _padding(self, layout: int) -> elf.Object:
        """Two copies with one layout lie alike within their pages, their data included."""
        data = 64 + layout * DATA_STEP % PAGE
        sizes = {".text": 16 + layout * CODE_STEP % PAGE}
        sizes |= dict.fromkeys((".section .rodata", ".data", ".bss"), data)
        lines = (f"{section}\n.balign {PAGE}\n.skip {size}\n" for section, size in sizes.items())
        (source := self.folder / "padding.s").write_text("".join(lines))
        return self._compile(source, f"--cc {self.benchmark.cc} cannot assemble")

    def _header(self, count: int) -> str:
        has_setup = "bench_setup" in self._bench.global_names(defined=True)
        lines = [f"#define PROGRAM_COUNTER {self.isa.patching.program_counter}"]
        lines.append(f"#define HANG_SECONDS {HANG_SECONDS}")
        rows = []
        for copy in range(count):
            bench, setup = symbol_in(copy, "bench"), symbol_in(copy, "bench_setup")
            lines += [f'word {bench}(void) __asm__("{bench}");']
            lines += [f'void {setup}(void) __asm__("{setup}");']
            rows.append(f"{{{bench}, {setup if has_setup else 0}}}")
        return "\n".join([*lines, f"static const Copy copies[] = {{{', '.join(rows)}}};\n"])

    def _compile(self, source: Path, failure: str, *options: str) -> elf.Object:
        (output := self.folder / "compiled.o").unlink(missing_ok=True)
        words = [*options, *(f"-I{path}" for path in self.benchmark.include)]
        words += [f"-D{definition}" for definition in self.benchmark.define]
        self._call([*words, "-fno-lto", "-fno-common", "-c", source, "-o", output], failure)
        data = output.read_bytes() if output.exists() else b""
        if not data.startswith(elf.MAGIC) or elf.read_object(data).machine not in ISA_NAMES:
            raise InputError(
                f"--cc {self.benchmark.cc} wrote no ELF object for one of {', '.join(ISA_NAMES)}"
            )
        return elf.read_object(data)

    def _call(self, words: Sequence[object], failure: str) -> None:
        try:
            process = subprocess.Popen(
                [*self._command, *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its own children can be stopped with it
                env=os.environ | {"TMPDIR": str(self.folder)},
            )
        except OSError as error:
            raise InputError(
                f"cannot run the C compiler {self._command[0]}: {error.strerror}; see --cc"
            ) from None
        try:
            lines = decode(process.communicate()[0]).strip().splitlines()
        finally:
            if process.returncode is None:
                kill_session(process)
        if process.returncode:
            cause = [*filter(_COMPLAINT.search, lines), *lines, f"status {process.returncode}"][0]
            cause = re.sub(rf"_pocsnet\d+|{re.escape(str(self.folder))}/copy\S*o: ?", "", cause)
            raise InputError(f"{failure}: {cause[:500]}")


def kill_session(process: "subprocess.Popen[bytes]") -> None:
    """Stop a process that leads a session, with all that it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
