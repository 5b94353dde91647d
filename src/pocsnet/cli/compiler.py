"""Asking a GCC or clang driver, with `-###`, which programs a command line runs."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

_QUOTED = r'"((?:[^"\\]|\\.)*)"'
_LINE = re.compile(
    rf"(?P<job> (?:{_QUOTED}|[^\"\n])*)\n"
    r"|(?P<name>[A-Z_]+)=(?P<value>(?:'[^']*'|\\'| )*|[^\n]*)\n"
    r"|(?P<remark>\S*(?:cc|\+\+|clang)\S*: [^\n]*\n)|[^\n]*\n",
    re.S,
)
_RESPONSE_WORD = re.compile(r"""(?:\\.|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\S)+""", re.S | re.A)
_RESPONSE_PART = re.compile(r"""\\.|'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""", re.S)
_MAX_RESPONSE_DEPTH = 20
_NO_MACHINE_CODE = re.compile("-E|-fsyntax-only|-emit-pch|--output-pch.*")
_BITCODE = re.compile("-emit-llvm(-bc)?$|-plugin-opt=mcpu")
_QUESTION = re.compile("--?(version|help|target-help|dump|print-)")
_ENVIRONMENT_PROBE = '#!/bin/sh\nenv -0 > "$0.env"\n'


class UnsureError(Exception):
    """Why the compiler has to be given this command line unchanged."""


@dataclass(frozen=True)
class Job:
    """One program that the driver would run."""

    words: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)  # what the driver adds
    direct: "Job | None" = None  # of a compiler that is made to write assembly: what it replaces
    is_added: bool = False  # whether it is the assembler of such a compiler

    @property
    def is_compiler(self) -> bool:
        """Of C or C++, which also preprocesses assembly."""
        return Path(self.words[0]).name in ("cc1", "cc1plus") or self.words[1:2] == ("-cc1",)

    @property
    def is_assembler(self) -> bool:
        return Path(self.words[0]).name.rpartition("-")[2] == "as" or self.words[1:2] == ("-cc1as",)

    @property
    def is_linker(self) -> bool:
        return bool(re.fullmatch(r"collect2|(.*-)?ld(\..*)?", Path(self.words[0]).name))

    @property
    def options(self) -> set[str]:
        """Its words, but for the features that clang turns off, which look like options."""
        return {word for flag, word in pairwise(self.words) if flag != "-target-feature"}

    @property
    def writes_object(self) -> bool:
        """Whether it is a compiler that needs no assembler."""
        return "-emit-obj" in self.words

    @property
    def defers_code(self) -> bool:
        """Whether it leaves the instructions to a later optimisation, or is that optimisation."""
        link_time = [word for word in self.words if re.fullmatch("-flto(=.*)?|-fno-lto", word)]
        is_deferred = link_time[-1:] not in ([], ["-fno-lto"]) or any(
            map(_BITCODE.match, self.words)
        )
        return is_deferred and not any(map(_NO_MACHINE_CODE.fullmatch, self.words))

    @property
    def writes_assembly(self) -> bool:
        """Whether it generates the final instructions, as opposed to a header's or LTO's data."""
        return (
            self.is_compiler
            and self.output not in (None, os.devnull)
            and not self.defers_code
            and ("-S" in self.words or "-cc1" not in self.words)
            and not any(map(_NO_MACHINE_CODE.fullmatch, self.words))
        )

    @property
    def output(self) -> str | None:
        return next(reversed(self.values("-o")), "a.out" if self.is_linker else None)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The words that may name a file which it reads. GCC checks those of cc1 itself."""
        words = self.without("-o")[1:]
        return words[-1:] if self.is_compiler or self.is_assembler else words

    def values(self, option: str) -> list[str]:
        return [self.words[at + 1] for at, word in enumerate(self.words[:-1]) if word == option]

    def without(self, *options: str) -> tuple[str, ...]:
        """The words, less these options and the value after each."""
        pairs = zip(("", *self.words), self.words, strict=False)
        return tuple(word for last, word in pairs if last not in options and word not in options)

    def reading(self, source: Path) -> "Job":
        """An assembler with another input, and as yet no output."""
        return replace(self, words=(*self.without("-o")[:-1], str(source)))

    def writing(self, output: Path) -> "Job":
        return replace(self, words=(*self.without("-o"), "-o", str(output)))


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    remarks: str  # the driver's own warnings
    listing: str  # all that it printed


def with_options(command: Sequence[str], *options: str) -> list[str]:
    """Put options before the first one: after any launcher, and where they are nobody's value."""
    at = _first_option(command)
    return [*command[:at], *options, *command[at:]]


def _first_option(command: Sequence[str]) -> int:
    return next((at for at, word in enumerate(command) if word[:1] in ("-", "@")), len(command))


def ask(command: Sequence[str], scratch: Path) -> Plan:
    """The jobs of a command. Assembly passes between them in files, which lie in `scratch`."""
    if any(word[:1] == "@" and Path(word[1:]).is_fifo() for word in command):
        raise UnsureError("a response file is a pipe, which can be read only once")
    plan = _listed(command, scratch)
    is_known = all(job.is_linker for job in plan.jobs) or any(j.writes_object for j in plan.jobs)
    if not is_known and any(w.startswith(f"@{scratch}") for job in plan.jobs for w in job.words):
        # GCC answers a response file with others, and has already deleted those.
        direct = _listed(expanded(command), scratch)
        if [job.environment for job in direct.jobs] != [job.environment for job in plan.jobs]:
            raise UnsureError("the driver reads a response file in its own way")
        return direct
    return plan


def through_assembly(plan: Plan, command: Sequence[str], scratch: Path) -> Plan:
    """The same plan, with a compiler and an assembler for each job that is both."""
    if not (direct := [job for job in plan.jobs if job.writes_object]):
        return plan
    # Clang's driver chooses the colours, and it cannot see the terminal from here.
    is_coloured = os.isatty(2) and os.getenv("TERM") != "dumb" and not os.getenv("NO_COLOR")
    options = ["-via-file-asm", *["-fcolor-diagnostics"] * is_coloured]
    jobs = _listed(command, scratch, *options).jobs
    split = [at for at, job in enumerate(jobs[:-1]) if job.is_compiler and "-S" in job.words]
    if len(split) != len(direct) or not all(jobs[at + 1].is_assembler for at in split):
        raise UnsureError("the compiler cannot be made to write assembly")
    for at, job in zip(split, direct, strict=True):
        compiler = replace(jobs[at], words=_with_values_of(job, jobs[at].words), direct=job)
        jobs[at : at + 2] = compiler, replace(jobs[at + 1], is_added=True)
    return replace(plan, jobs=jobs)


def _with_values_of(direct: Job, words: Sequence[str]) -> tuple[str, ...]:
    """The driver names side files after a compiler's output, which is now a scratch file."""
    lost = {one.partition("=")[0]: one for one in direct.words if "=" in one and one not in words}
    return tuple(
        one if one in direct.words else lost.get(one.partition("=")[0], one) for one in words
    )


def _with_input_last(job: Job) -> Job:
    """Clang gives an external assembler its debug options after the input."""
    end = max(at for at, word in enumerate(job.words) if word == "-" or word[:1] != "-")
    return replace(job, words=(*job.words[:end], *job.words[end + 1 :], job.words[end]))


def _listed(command: Sequence[str], scratch: Path, *options: str) -> Plan:
    done = _consult(with_options(command, *options, "-###"), scratch)
    # Clang can record its command line in the object, where ours have no place.
    listing = os.fsdecode(done.stderr).replace(" ".join(["", *options, "-###"]), "")
    jobs: list[Job] = []
    pipe: tuple[str, ...] = ()
    remarks, environment = "", {}
    for line in _LINE.finditer(listing):
        remarks += line["remark"] or ""
        if line["name"]:
            environment[line["name"]] = line["value"]
        elif line["job"] and line["job"] != " (in-process)":
            found = re.findall(rf"{_QUOTED}|(\S+)", line["job"], re.S)
            words = (*(bare or _unescaped(quoted) for quoted, bare in found), *pipe)
            job, pipe = Job(words, dict(environment)), ()
            if line["job"].endswith(" |"):
                pipe = (str(scratch / f"pipe{len(jobs)}.s"),)
                job = replace(job, words=words[:-1]).writing(Path(*pipe))
            jobs.append(_with_input_last(job) if job.is_assembler else job)
    if done.stdout and any(map(_QUESTION.match, expanded(command))):
        return Plan([], "", "")
    is_driver = "COLLECT_GCC" in environment or "InstalledDir: " in listing
    if done.returncode or done.stdout or "error: " in remarks or not is_driver:
        raise UnsureError(f"{command[0]} does not list its steps for -###, as GCC and clang do")
    return Plan(jobs, remarks, listing)


def _consult(command: Sequence[str], scratch: Path) -> subprocess.CompletedProcess[bytes]:
    environment = os.environ | {"TMPDIR": str(scratch)}
    return run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)


def run(command: Sequence[str], **settings: Any) -> subprocess.CompletedProcess[bytes]:
    try:  # descriptors stay open for make's job server
        return subprocess.run(command, close_fds=False, **settings)
    except OSError as error:  # such as more words than fit without a response file
        raise UnsureError(f"cannot run {command[0]} directly: {error.strerror}") from None


def job_environment(command: Sequence[str], plan: Plan, scratch: Path) -> dict[str, str]:
    """What the driver's programs inherit, which a launcher such as env or a script may change."""
    first = plan.jobs[0]
    is_gcc = "COLLECT_GCC" in first.environment
    driver = first.environment["COLLECT_GCC"] if is_gcc else first.words[0]
    if os.path.realpath(shutil.which(driver) or "") == os.path.realpath(
        shutil.which(command[0]) or command[0]
    ):
        return dict(os.environ)
    files = {word for job in plan.jobs for word in job.words[1:]}
    launcher = [word for word in command[: _first_option(command)] if word not in files]
    (probe := scratch / "as").write_text(_ENVIRONMENT_PROBE)
    probe.chmod(0o700)
    options = [f"-B{scratch}/", "-c", "-x", "assembler", os.devnull, "-o", f"{probe}.o"]
    _consult([*launcher, *options, *["-fno-integrated-as"] * (not is_gcc)], scratch)
    answer = probe.with_suffix(".env")
    settings = os.fsdecode(answer.read_bytes()).split("\0")[:-1] if answer.exists() else []
    environment = dict(setting.split("=", 1) for setting in settings)
    is_here = os.path.realpath(environment.get("PWD", scratch)) == str(Path.cwd())
    if not is_here or environment.get("TMPDIR") != str(scratch):
        raise UnsureError(f"{command[0]} runs the compiler somewhere else")
    return environment


def expanded(words: Sequence[str]) -> list[str]:
    """A command line with its response files read as GCC reads them."""

    def walk(words: Sequence[str], depth: int) -> Iterator[str]:
        for word in words:
            if word[:1] == "@" and depth < _MAX_RESPONSE_DEPTH and Path(word[1:]).is_file():
                found = _RESPONSE_WORD.findall(os.fsdecode(Path(word[1:]).read_bytes()))
                yield from walk([_RESPONSE_PART.sub(_unquoted, one) for one in found], depth + 1)
            else:
                yield word

    return list(walk(words, 0))


def _unquoted(part: re.Match[str]) -> str:
    return _unescaped(part[part.lastindex or 0])


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.S)
