"""Running llvm-mca and reading what it prints."""

import json
import os
import re
import resource
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

from pocsnet.asm.isa import ISA_NAMES, get_isa
from pocsnet.asm.isa.instruction import Instruction
from pocsnet.asm.isa.sampling import Llvm
from pocsnet.errors import InputError

OLDEST_VERSION = 22  # the first in which a comment can set an instruction's latency
_BATCH = 500  # llvm-mca takes time quadratic in the number of regions
_TABLE_ROW = re.compile(
    r"^ (\d+) +(\d+) +(?:[\d.]+|-)[ *U]+(\d+) +(?:(\S+) +)?[A-Z]\w* +[a-z]", re.MULTILINE
)


class _CrashError(InputError):
    pass


class Line(NamedTuple):
    """An instruction for llvm-mca, with a latency to replace its own."""

    text: str
    latency: int | None = None


class Entry(NamedTuple):
    """A row of llvm-mca's instruction table."""

    micro_ops: int
    latency: int
    bypass_latency: int  # to an instruction of its own kind
    holds: tuple[tuple[str, int], ...]  # a group's cycles include those of the units within it

    @property
    def longest_hold(self) -> int:
        return max((cycles for _, cycles in self.holds), default=0)


def spelling(instruction: Instruction, isa: str) -> str:
    """The instruction as LLVM's assembler accepts it."""
    if instruction.target is not None or (
        instruction.pc_relative and get_isa(isa).llvm.names_all_distances
    ):
        return instruction.text.rpartition(" ")[0] + " elsewhere"
    return instruction.text


@dataclass(frozen=True)
class Mca:
    """llvm-mca, set to one CPU."""

    program: str
    version: str
    isa: str
    cpu: str

    @property
    def llvm(self) -> Llvm:
        return get_isa(self.isa).llvm

    def run(self, source: str, *options: str, seconds: int = 0) -> str:
        machine = [f"-mtriple={self.isa}", f"-mcpu={self.cpu}", *self.llvm.options]
        common = ["-call-latency=1", "-all-views=false", "-skip-unsupported-instructions=any"]
        done = _run(
            self.program, [*machine, *common, *options], self.llvm.preamble + source, seconds
        )
        if done.returncode < 0:
            raise _CrashError(f"{self.program} crashed for {self.cpu}")
        if done.returncode and "no assembly instructions found" not in done.stderr:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise InputError(f"{self.program} failed for {self.cpu}: {cause}")
        return done.stdout

    def _batches(
        self, regions: Sequence[Sequence[Line]], *options: str, may_hang: bool = False
    ) -> Iterator[str]:
        """The output for all regions, each named by its number, less those that crash LLVM."""
        numbers = range(len(regions))
        batches = [numbers[start : start + _BATCH] for start in numbers[::_BATCH]]
        for batch in batches:
            source = []
            for number in batch:
                source.append(f"# LLVM-MCA-BEGIN {number}")
                for text, latency in regions[number]:
                    source += [f"# LLVM-MCA-LATENCY {latency or ''}", text]
                source.append("# LLVM-MCA-END")
            try:
                seconds = 1 + len(batch) // 100 if may_hang else 0
                yield self.run("\n".join(source) + "\n", *options, seconds=seconds)
            except _CrashError:
                if len(batch) > 1:
                    batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]

    def table(self, texts: Mapping[str, str]) -> dict[str, Entry]:
        """The entry of each instruction that LLVM assembles and times for this CPU, by key."""
        keys, entries = list(texts), {}
        for output in self._batches([[Line(texts[key])] for key in keys], *_TABLE):
            for region in output.split("Code Region - ")[1:]:
                if len(rows := _TABLE_ROW.findall(region)) == 1:
                    *numbers, used = rows[0]
                    holds = re.findall(r"(\w+)(?:\[(?:\d+,)?(\d+)\])?", used)
                    entries[keys[int(region.partition("\n")[0])]] = Entry(
                        *(int(numbers[0]), int(numbers[1]), int(numbers[2])),
                        tuple((name, int(cycles or 1)) for name, cycles in holds),
                    )
        return entries

    def finishing(self, texts: Mapping[str, str]) -> list[str]:
        """The keys of the instructions whose simulation ends. On some models a few never issue."""
        keys, regions = list(texts), [[Line(text)] for text in texts.values()]
        outputs = self._batches(regions, "-iterations=1", "-summary-view", may_hang=True)
        return [keys[int(n)] for text in outputs for n in re.findall(r"Code Region - (\d+)", text)]

    def resources(self) -> tuple[dict[str, int], dict[str, tuple[str, ...]]]:
        """How many of each unit there are, and the members of each group."""
        rows = re.findall(r"^\[\d+\] +- (\w+):(\d+)(.*)", self.run("nop\n", *_TABLE), re.MULTILINE)
        units = {name: int(count) for name, count, members in rows if not members.strip()}
        members = {name: dict.fromkeys(re.findall(r"\w+", rest)) for name, _, rest in rows}
        return units, {name: tuple(names) for name, names in members.items() if names}

    def timelines(
        self, regions: Sequence[Sequence[Line]], event: str = "Issued"
    ) -> list[list[int]]:
        """The cycle of each instruction in each region; none where LLVM refuses one of them."""
        cycles: list[list[int]] = [[] for _ in regions]
        options = ("-iterations=1", "-timeline", "-timeline-max-cycles=0", "-json")
        for output in self._batches(regions, *options):
            for region in json.loads(output or "{}").get("CodeRegions", []):
                number, rows = int(region["Name"]), region["TimelineView"]["TimelineInfo"]
                if len(rows) == len(regions[number]):
                    cycles[number] = [row[f"Cycle{event}"] for row in rows]
        return cycles

    def total_cycles(self, regions: Sequence[Sequence[str]], iterations: int) -> list[int | None]:
        """Total Cycles of each region; None where LLVM refuses one of its instructions."""
        totals: list[int | None] = [None] * len(regions)
        summary = r"Code Region - (\d+)\s+Iterations:.*\nInstructions: +(\d+)\nTotal Cycles: +(\d+)"
        lines = [[Line(text) for text in region] for region in regions]
        for output in self._batches(lines, f"-iterations={iterations}", "-summary-view"):
            for number, count, total in re.findall(summary, output):
                if int(count) == iterations * len(regions[int(number)]):
                    totals[int(number)] = int(total)
        return totals


_TABLE = ("-instruction-tables=full", "-instruction-info")


def _run(
    program: str, options: list[str], source: str = "", seconds: int = 0
) -> subprocess.CompletedProcess[str]:
    """`seconds` limits CPU time, which unlike the clock does not depend on the machine's load."""
    limit = partial(resource.setrlimit, resource.RLIMIT_CPU, (seconds, seconds))
    try:
        quick_crash = os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"}
        return subprocess.run(
            [program, *options],
            input=source,
            text=True,
            capture_output=True,
            env=quick_crash,
            preexec_fn=limit if seconds else None,
        )
    except OSError as error:
        raise InputError(f"cannot run {program}: {error.strerror}") from error


def find_mca(cpu: str, program: str | None = None, isa: str | None = None) -> Mca:
    """Find the program, and the instruction set to which LLVM assigns this CPU."""
    program = program or shutil.which(f"llvm-mca-{OLDEST_VERSION}") or shutil.which("llvm-mca")
    if program is None:
        raise InputError(f"llvm-mca {OLDEST_VERSION} or later is not on the PATH; see --llvm-mca")
    version = re.search(r"LLVM version ((\d+)[\d.]*)", _run(program, ["--version"]).stdout)
    if version is None or int(version[2]) < OLDEST_VERSION:
        raise InputError(f"{program} is not llvm-mca {OLDEST_VERSION} or later")
    known = {}
    for name in [isa] if isa else ISA_NAMES:
        listing = _run(program, [f"-mtriple={name}", "-mcpu=help"]).stderr
        known[name] = re.findall(r"^  (\S+) +- Select the \S+ processor", listing, re.MULTILINE)
    owners = [name for name, cpus in known.items() if cpu in cpus]
    if len(owners) > 1:
        raise InputError(f"{cpu!r} names a CPU of {' and '.join(owners)}; choose with --isa")
    if not owners:
        near = get_close_matches(cpu, [name for cpus in known.values() for name in cpus])
        hint = f" (did you mean {' or '.join(map(repr, near))}?)" if near else ""
        raise InputError(f"LLVM {version[1]} has no CPU named {cpu!r}{hint}")
    return Mca(program, version[1], owners[0], cpu)
