"""Reading the command line of a GCC-style compiler driver."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

_TAKES_VALUE = frozenset(
    "-o -x -D -U -I -L -l -B -T -u -z -e -A -MF -MT -MQ -MJ -include -imacros -isystem -iquote "
    "-idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -imultilib -imultiarch "
    "-include-pch -Xlinker -Xassembler -Xpreprocessor -Xclang -mllvm -target -arch --param "
    "--sysroot -specs -wrapper -aux-info -dumpbase -dumpbase-ext -dumpdir -ivfsoverlay "
    "--serialize-diagnostics --config -resource-dir".split()
)
_JOINED = ("-o", "-x", "-MF", "-MT", "-MQ")  # these are taken apart, so `-ofoo` reads as `-o foo`
_NO_MACHINE_CODE = frozenset(
    "-E -M -MM -### -fsyntax-only -emit-llvm -emit-ast --analyze --precompile --preprocess --help "
    "--version".split()
)
_LANGUAGES = {".c": "c", ".i": "cpp-output", ".ii": "c++-cpp-output", ".s": "assembler"}
_LANGUAGES |= dict.fromkeys((".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CPP"), "c++")
_LANGUAGES |= dict.fromkeys((".S", ".sx"), "assembler-with-cpp")
_LINK_FLAGS = ("-l", "-L", "-Wl,", "-Xlinker", "-T", "-z", "-u")
_PREPROCESSOR_FLAGS = ("-M", "-Wp,", "-Xpreprocessor", "-include", "-imacros", "-D", "-U")
_NOT_FOR_ASSEMBLING = (*_PREPROCESSOR_FLAGS, *_LINK_FLAGS, "--serialize", "-v")
# When one command compiles and links, the driver derives these files' names in its own way.
_SIDE_FILES = tuple(
    "--coverage -fprofile -ftest-coverage -gsplit-dwarf -fstack-usage -fdump -fcallgraph".split()
)
_UNSUPPORTED = tuple(
    "-m16 -m32 -mx32 -save-temps --save-temps --output --compile --assemble --language".split()
)
_MAX_RESPONSE_DEPTH = 20

Flag = tuple[str, ...]


@dataclass(frozen=True)
class Input:
    path: str
    forced: str  # the language that -x gives it, or "none"

    @property
    def language(self) -> str:
        """Empty for an input that is not ours to compile."""
        name = _LANGUAGES.get(Path(self.path).suffix, "") if self.forced == "none" else self.forced
        return name if name in _LANGUAGES.values() else ""

    @property
    def words(self) -> Flag:
        # Even `-x none` would stop g++ from reading a .c file as C++ and from linking libstdc++.
        return (self.path,) if self.forced == "none" else ("-x", self.forced, self.path)


@dataclass(frozen=True)
class Invocation:
    driver: tuple[str, ...]  # with any launcher before it, such as ccache
    items: tuple[Flag | Input, ...]  # all but -o, -x, -c and -S, in order
    stage: str  # "-S", "-c", or "" to link
    output: str | None

    @property
    def flags(self) -> list[Flag]:
        return [item for item in self.items if isinstance(item, tuple)]

    @property
    def inputs(self) -> list[Input]:
        return [item for item in self.items if isinstance(item, Input)]

    @property
    def is_clang(self) -> bool:
        program = Path(shutil.which(self.driver[-1]) or self.driver[-1])
        return "clang" in program.name or "clang" in program.resolve().name

    def has(self, *prefixes: str) -> bool:
        return any(flag[0].startswith(prefixes) for flag in self.flags)

    @property
    def makes_machine_code(self) -> bool:
        names = [flag[0] for flag in self.flags]
        link_time = [name for name in names if name.partition("=")[0] in ("-flto", "-fno-lto")]
        languages = {one.language for one in self.inputs} - {""}
        if self.stage == "-S":
            languages -= {"assembler", "assembler-with-cpp"}
        return (
            bool(languages)
            and _NO_MACHINE_CODE.isdisjoint(names)
            and not self.has("-print-", "--print-", "-dumpversion", "-dumpmachine", "-dumpspecs")
            and link_time[-1:] in ([], ["-fno-lto"])
            and self.output != os.devnull
        )

    @property
    def obstacle(self) -> str | None:
        """Why this call cannot be split into compiling and assembling without changing it."""
        unsupported = _UNSUPPORTED + (() if self.stage else _SIDE_FILES)
        unsupported += ("-gsplit-dwarf",) * self.is_clang  # its -S names another .dwo file
        unsupported += ("-MD", "-MMD") * (not (self.stage or self.output))
        for flag in self.flags:
            if flag[0].startswith(unsupported):
                return f"{flag[0]} is not supported in this call"
        for one in self.inputs:
            if one.path == "-" or (not one.language and (self.stage or one.forced != "none")):
                return f"the input {one.path} is not a C, C++ or assembly file"
        if self.stage and self.output and len(self.inputs) > 1:
            return "-o names one output for several inputs"
        output = Path(self.output or "-")
        if self.output == "-" and self.stage == "-S":
            return None
        if self.output == "-" or output.is_symlink() or (output.exists() and not output.is_file()):
            return f"the output {output} is not a regular file" if self.stage else None
        return None

    def values(self, prefix: str) -> list[str]:
        """What follows `prefix` in each flag, the assembler's flags included."""
        words = [word for flag in self.flags for word in flag if word != "-Xassembler"]
        words = [part for w in words for part in (w.split(",")[1:] if w[:4] == "-Wa," else [w])]
        pairs = pairwise([*words, ""])
        return [
            word.removeprefix(prefix) or later for word, later in pairs if word.startswith(prefix)
        ]

    def command(self, without: tuple[str, ...] = ()) -> list[str]:
        """The driver with its flags, less those that start with one of `without`."""
        words = [word for flag in self.flags if not flag[0].startswith(without) for word in flag]
        # One call becomes several here, and clang would remark on the flags that each leaves over.
        return [*self.driver, *words, *["-Qunused-arguments"] * self.is_clang]

    def compile_command(self) -> list[str]:
        # Only comments mark the assembly that stands outside clang's functions.
        terse = ("-fno-verbose-asm",) * self.is_clang
        return self.command(terse + (() if self.stage else _LINK_FLAGS))

    def assemble_command(self, without: tuple[str, ...] = ()) -> list[str]:
        return [*self.command((*_NOT_FOR_ASSEMBLING, *without)), "-c"]


def parse(command: Sequence[str]) -> Invocation:
    words = list(_expanded(command, 0))
    count = 1
    while count < len(words) and _is_launcher_word(words[count]):
        count += 1
    items: list[Flag | Input] = []
    stage, output, forced = "", None, "none"
    rest = iter(words[count:])
    for word in rest:
        flag: Flag = (word,)
        if word in _TAKES_VALUE:
            flag = (word, next(rest, ""))
        elif prefix := next((one for one in _JOINED if word.startswith(one)), None):
            flag = (prefix, word.removeprefix(prefix))
        if flag[0] == "-o":
            output = flag[1]
        elif flag[0] == "-x":
            forced = flag[1]
        elif word in ("-c", "-S"):
            stage = "-S" if "-S" in (stage, word) else "-c"
        else:
            items.append(flag if word.startswith("-") and word != "-" else Input(word, forced))
    return Invocation(tuple(words[:count]), tuple(items), stage, output)


def _is_launcher_word(word: str) -> bool:
    """A launcher, such as ccache or env, is followed by settings and the compiler."""
    is_setting = word.partition("=")[0].isidentifier() and "=" in word
    return not Input(word, "none").language and (is_setting or shutil.which(word) is not None)


def _expanded(words: Sequence[str], depth: int) -> Iterator[str]:
    for word in words:
        if word.startswith("@") and depth < _MAX_RESPONSE_DEPTH and Path(word[1:]).is_file():
            yield from _expanded(shlex.split(os.fsdecode(Path(word[1:]).read_bytes())), depth + 1)
        else:
            yield word
