"""Running a real assembler: the clang inside the ziglang wheel, or the user's own."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from pocsnet.asm import elf
from pocsnet.asm.isa.target import Target
from pocsnet.asm.source import decode, encode
from pocsnet.errors import InputError

# What any input may take, whatever its macros or .fill directives expand to.
MAX_SECONDS = 10
MAX_SECONDS_PER_MEGABYTE = 2
MAX_MEMORY = 4 * 2**30
MAX_OBJECT_BYTES = 2**30
MAX_NESTING = 100  # of includes, and of macros within macros, as in the GNU assembler

# Spellings that only the GNU assembler takes, as in `Syntax.respellings`.
_RESPELLINGS = [
    ("", r'(__patchable_function_entries,"aw)o(",[@%]progbits),[^,\n]*', r"\1\2"),
    ("", r"\n[ \t]*+\.(?:end)?func(?![^\s;])[^;\n]*", "\n"),  # only for STABS debug data
    ("", r"\.tls_common[ \t]++([\w.$]+)[^;\n]*", r".type \1,@tls_object"),
    # GCC opens a section again with other flags: for split debug data, and to retain a part.
    ("", r"(\.section[ \t]++\.debug_str\.dwo),[^;\n]*", r"\1"),
    ("", r'(\.section[ \t]++[\w.]++,"\w*)R', r"\1"),
]
_FOREIGN = re.compile(r'("(?:[^"\\\n]|\\.)*")|[^\x00-\xa0]')
_PREPROCESS = ("-E", "-w", "-nostdinc", "-x", "assembler-with-cpp", "-idirafter")
_ONE_TIME = {"SOURCE_DATE_EPOCH": str(int(time.time()))}  # so that runs agree on __TIME__
_PROBE = "pocsnet-probe"
PROBE = f"{_PROBE}.sx"
_ERROR = re.compile(r"^(.*?)(?::\d+)?: (?:fatal )?error: (.*)", re.I | re.M)


@dataclass(frozen=True)
class Assembler:
    """How to assemble the user's files."""

    command: tuple[str, ...] = ()  # gets `-o OBJECT SOURCE` added; empty for the bundled one
    include: tuple[Path, ...] = ()
    define: tuple[str, ...] = ()  # NAME or NAME=VALUE
    cpp: bool = False  # preprocess a file whatever its suffix
    expand: bool = False  # work on the file's expansion
    environment: Mapping[str, str] | None = None  # of the command, if it is not pocsnet's own
    homes: tuple[Path, ...] = ()  # the source's folder, then that of a file that it was made from

    @property
    def folders(self) -> tuple[Path, ...]:
        """Where includes are looked for. A build may well run in the source's folder."""
        return (*self.include, *self.homes)

    @property
    def header_folders(self) -> tuple[Path, ...]:
        """Those of the preprocessor, which the environment adds to."""
        listed = (os.getenv(name) for name in ("CPATH", "C_INCLUDE_PATH"))
        added = (Path(one) for text in listed if text for one in text.split(os.pathsep))
        return (*self.include, *added, *self.homes)

    def for_file(self, name: str | Path) -> "Assembler":
        return replace(self, homes=(Path(name).parent, *self.homes))


class AssemblyError(InputError):
    """The assembler refused the text, at these statements if it named any."""

    def __init__(self, message: str, statements: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.statements = statements


def bundled_headers() -> Path:
    """The headers that come with a compiler, such as cet.h."""
    return Path(str(files("ziglang")), "lib", "include")


def gnu_assembler(isa: Target, assembler: Assembler) -> Assembler | None:
    """The same settings for an installed GNU as, unless they already name an assembler."""
    names = [f"{isa.name}-linux-gnu-as", *["as"] * (platform.machine() == isa.name)]
    found = None if assembler.command else next(filter(shutil.which, names), None)
    return replace(assembler, command=(found, *isa.syntax.gnu_options)) if found else None


def symbol_definitions(define: Sequence[str]) -> list[str]:
    """What `-D` means for a file that is not preprocessed, as NAME=VALUE."""
    return [definition if "=" in definition else f"{definition}=1" for definition in define]


def preprocessed(text: str, isa: Target, assembler: Assembler, *options: str) -> str:
    """The output of the C preprocessor. Its line markers call the main file `PROBE`."""
    command = [_zig(), "clang", f"--target={isa.name}-linux-gnu", *options, *_PREPROCESS]
    command += [str(bundled_headers()), *_options(assembler.header_folders)]
    command += [word for home in assembler.homes[:1] for word in ("-iquote", str(home))]
    command += [f"-D{definition}" for definition in assembler.define]
    # Clang would move a folder that is also a system folder to the end.
    environment = _ONE_TIME | os.environ | {"C_INCLUDE_PATH": ""}
    with tempfile.TemporaryDirectory(prefix="pocsnet-") as scratch:
        source, output = Path(scratch, PROBE), Path(scratch, "output")
        source.write_bytes(encode(f'#line 1 "{PROBE}"\n{text}'))
        _run([*command, "-o", str(output), str(source)], _seconds(text), environment)
        return decode(output.read_bytes())


def assemble(text: str, isa: Target, assembler: Assembler, preprocess: bool) -> elf.Object:
    """An error gives the indices of the lines that are to blame."""
    triple, seconds = f"{isa.name}-linux-gnu", _seconds(text)
    command = list(assembler.command)
    if not command:
        features = [f"+{name}" for name in isa.syntax.features.split()]
        command = [_zig(), "-cc1as", "-triple", triple, "-filetype", "obj", "-massembler-no-warn"]
        command += ["-msave-temp-labels", "-mllvm", f"-asm-macro-max-nesting-depth={MAX_NESTING}"]
        command += [word for feature in features for word in ("-target-feature", feature)]
    with tempfile.TemporaryDirectory(prefix="pocsnet-") as scratch:
        source, output = Path(scratch, f"{_PROBE}.s"), Path(scratch, f"{_PROBE}.o")
        if preprocess:
            text = preprocessed(text, isa, assembler)
        else:
            for definition in symbol_definitions(assembler.define):
                command += ["--defsym", definition]
        source.write_bytes(encode(text if assembler.command else _respelled(text, isa)))
        _run(
            [*command, *_options(assembler.folders), "-o", str(output), str(source)],
            seconds,
            assembler.environment,
        )
        data = output.read_bytes() if output.exists() else b""
    if not data.startswith(elf.MAGIC) or (result := elf.read_object(data)).machine != isa.name:
        raise AssemblyError(f"{command[0]} did not write a 64-bit ELF object for {isa.name}")
    if not set(elf.OTHER_RELOCATIONS).isdisjoint(result.sections["type"].tolist()):
        raise AssemblyError(f"{command[0]} wrote REL or CREL relocations; only RELA can be checked")
    return result


def _zig() -> str:
    return str(files("ziglang") / ("zig.exe" if sys.platform == "win32" else "zig"))


def _options(folders: Sequence[Path]) -> list[str]:
    return [word for folder in folders for word in ("-I", str(folder))]


def _seconds(text: str) -> int:
    return MAX_SECONDS + MAX_SECONDS_PER_MEGABYTE * (len(text) >> 20)


def _respelled(text: str, isa: Target) -> str:
    for sign, pattern, replacement in (*_RESPELLINGS, *isa.syntax.respellings):
        if sign in text:
            text = re.sub(pattern, replacement, "\n" + text)[1:]
    if not text.isascii():  # LLVM takes no such characters in a bare name, but GCC writes them
        text = _FOREIGN.sub(lambda found: found[1] or f"u{ord(found[0]):x}", text)
    return text


def _run(command: list[str], seconds: int, environment: Mapping[str, str] | None = None) -> None:
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=environment,
        )
    except OSError as error:
        raise AssemblyError(f"cannot run the assembler {command[0]}: {error.strerror}") from None
    with process:
        try:
            _limit(process.pid, seconds)
            messages = decode(process.communicate(timeout=10 * seconds)[1])
        except subprocess.TimeoutExpired:
            messages = ""
        finally:
            process.kill()
    if process.returncode < 0 or "out of memory" in messages:
        raise AssemblyError(
            f"assembling it went past the limit of {seconds} s, {MAX_MEMORY >> 30} GiB of memory "
            f"or {MAX_OBJECT_BYTES >> 30} GiB of output; look for a runaway macro, .rept or .fill"
        )
    if process.returncode:
        first = _ERROR.search(messages)
        lines = re.findall(
            rf"{_PROBE}\.sx?:(\d+)", messages[first.start() :] if first else messages
        )
        message = first[2] if first else messages.strip()[:500] or f"{command[0]} failed"
        if first and _PROBE not in first[1] and not first[1].startswith("<"):
            message += f" (in {first[1]})"
        elif first and not lines:
            message += " (the assembler names no line; another, given with --assembler, may)"
        raise AssemblyError(message, [max(int(line) - 1, 0) for line in lines])


def _limit(pid: int, seconds: int) -> None:
    if sys.platform == "linux":
        import resource

        for kind, most in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_CPU, seconds),
            (resource.RLIMIT_AS, MAX_MEMORY),
            (resource.RLIMIT_FSIZE, MAX_OBJECT_BYTES),
        ):
            # It may have finished already, or be under a tighter limit.
            with suppress(ProcessLookupError, PermissionError, ValueError):
                resource.prlimit(pid, kind, (most, most))
