"""Regenerate docs/benchmarks.md: what scheduling saves, and how long each interface takes.

    python benchmarks/page.py CORPUS PROJECT [--corpus-sources FILE.c ...]

CORPUS holds compiler output as CORPUS/CPU/COMPILER/**/*.s. PROJECT is a folder of C files that
compile one by one. Given the corpus's sources, the time to schedule it is compared with the time to
compile it. Needs GCC for each target, all extras and an idle machine.
"""

import argparse
import compileall
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from scheduling import SHORTEST

from pocsnet import schedule_assembly
from pocsnet.asm.isa import get_isa
from pocsnet.asm.source import read_text
from pocsnet.cpu import alternatives_of, load_cpu
from pocsnet.cpu.simulate import block_cycles
from pocsnet.regions.program import read_program

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "blend.s"
POCSNET = (sys.executable, "-m", "pocsnet")
A55 = ("--cpu", "cortex-a55")
GCC_FOR = {
    "cortex-a55": ("aarch64-linux-gnu-gcc", "-mcpu=cortex-a55", "-w"),
    "haswell": ("x86_64-linux-gnu-gcc", "-march=haswell", "-w"),
    "sifive-u74": ("riscv64-linux-gnu-gcc", "-mtune=sifive-7-series", "-w"),
}
GCC = GCC_FOR["cortex-a55"]
PAGE = """\
# Benchmarks

`python benchmarks/page.py CORPUS PROJECT` writes this page. Other figures stand with their topics:
the [simulators](cpus.md), the [search and its ablation](search.md), [renaming](renaming.md), the
[networks](training.md), the [layers](layers.md), the [GPU kernels](gpu.md), [mining](datasets.md)
and the [paper's experiment](paper.md).

## Cycles saved

All cycles are simulated, on models whose [error against hardware](cpus.md#against-hardware) stands
beside them. The corpus is {corpus}.
Neither the network nor the CPU files were made from it. Blocks of six or more instructions count:
self-loops in steady state, others once. *Slower* counts, for each mode, the blocks that lose half a
cycle or more on the model or on any of its [alternatives](cpus.md#uncertain-rules).

{savings}

## Time and memory

Wall time and peak memory of whole commands, start-up included, on {machine}.

The corpus, with default options. The targets are 25,000 instructions a second, and half the time
that `gcc -O3 -S` takes for the same sources and CPU.

{speeds}

The project is {project}, compiled by GCC for the Cortex-A55; neither network nor search was
tuned on it.

{times}

For `cc`, "beyond start-up" is the build's extra time, less the time of the 21-line run
for each file. It can be negative, because start-up overlaps the compiler when a core is free.
"""

Row = Sequence[str]


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    messages: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"

    @property
    def instructions(self) -> int:
        return int(re.findall(r"([\d,]+) instructions", self.messages)[0].replace(",", ""))


def measure(*command: object, repeats: int = 1, **environment: str) -> Cost:
    """The fastest of some runs. GNU time gives the memory: our own children inherit our peak."""
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *map(str, command)],
            capture_output=True,
            text=True,
            env=os.environ | environment,
        )
        if done.returncode:
            raise SystemExit(f"{command} failed: {done.stderr}")
        kilobytes = int(done.stderr.split()[-1])
        costs.append(Cost(time.perf_counter() - start, kilobytes / 1000, done.stderr))
    return min(costs, key=lambda cost: cost.seconds)


def cycles_in(folder: Path, cpu_name: str) -> tuple[np.ndarray, np.ndarray]:
    """The cycles as `[model or alternative, block]`, and which of the blocks are loops."""
    cpu, blocks, loops = load_cpu(cpu_name), [], []
    for path in sorted(folder.rglob("*.s")):
        for block in read_program(read_text(path), str(path), get_isa(cpu.isa)).blocks:
            if sum(not step.flow for step in block.steps) >= SHORTEST:
                blocks.append([one for step in block.steps for one in step.instructions])
                loops.append(block.is_loop)
    cycles = [block_cycles(core, blocks, loops) for core in (cpu, *alternatives_of(cpu))]
    return np.array(cycles), np.array(loops)


def rows_of(corpus: Path) -> list[tuple[str, Path]]:
    """The CPU and the folder of each compiler's output."""
    folders = sorted(corpus.glob("*/*"))
    return [(folder.parent.name, folder) for folder in folders if any(folder.rglob("*.s"))]


def savings(corpus: Path, scratch: Path) -> Iterator[Row]:
    modes = {"Default": (), "`--rename --memory plain`": ("--rename", "--memory", "plain")}
    columns = (f"{mode}: straight / loops" for mode in modes)
    yield ["CPU, compiler", "Model's error", "Blocks", *columns, "Slower"]
    for cpu, folder in rows_of(corpus):
        before, loops = cycles_in(folder, cpu)
        cells, slower = [], []
        for flags in modes.values():
            output = scratch / cpu / folder.name
            measure(*POCSNET, "schedule", folder, "--cpu", cpu, "-o", output, *flags)
            after, _ = cycles_in(output, cpu)
            shares = (1 - after[0, kind].sum() / before[0, kind].sum() for kind in (~loops, loops))
            cells.append(" / ".join(f"{share:.1%}" for share in shares))
            slower.append(str((after - before >= 0.5).any(axis=0).sum()))
        accuracy = load_cpu(cpu).accuracy
        error = f"{accuracy.mean_error:.1%}" if accuracy else "unchecked"
        yield [f"{cpu}, {folder.name}", error, f"{len(loops):,}", *cells, ", ".join(slower)]


def speeds(corpus: Path, sources: Sequence[Path], scratch: Path) -> Iterator[Row]:
    @cache
    def compiling(cpu: str) -> float:
        command = (*GCC_FOR[cpu], *(f"-I{one.parent}" for one in sources), "-O3", "-S")
        return sum(
            measure(*command, one, "-o", scratch / "a.s", repeats=3).seconds for one in sources
        )

    yield [
        "CPU, compiler",
        "Instructions",
        "Measured",
        "Instructions a second",
        "Share of GCC's time",
    ]
    for cpu, folder in rows_of(corpus):
        cost = measure(*POCSNET, "schedule", folder, "--cpu", cpu, "-o", scratch / "row", repeats=3)
        count, rate = cost.instructions, cost.instructions / cost.seconds
        share = f"{cost.seconds / compiling(cpu):.0%}" if sources and cpu in GCC_FOR else ""
        yield [f"{cpu}, {folder.name}", f"{count:,}", str(cost), f"{rate:,.0f}", share]


def repeated(text: str, copies: int) -> str:
    """Copies of a compiled file, each with labels of its own."""
    own = set(re.findall(r"^([\w.]+):", text, re.M)) | set(re.findall(r"\.set\s+([\w.]+)", text))
    return "".join(
        re.sub(r"[\w.]+", lambda name, n=copy: name[0] + f"_{n}" * (name[0] in own), text)
        for copy in range(copies)
    )


def scheduling_times(project: Path, scratch: Path) -> Iterator[Row]:
    def schedule(source: Path, *flags: object, repeats: int = 1, **environment: str) -> Cost:
        command = (*POCSNET, "schedule", source, *A55, "-o", scratch / f"out{source.suffix}")
        return measure(*command, *flags, repeats=repeats, **environment)

    yield ["`--help`", str(measure(*POCSNET, "--help", repeats=5)), "0.2 s"]
    yield ["First run", str(schedule(EXAMPLE, NUMBA_CACHE_DIR=str(scratch / "cache"))), "20 s"]
    yield ["`schedule`, 21 lines", str(small := schedule(EXAMPLE, repeats=5)), "0.4 s"]

    sources, folder = sorted(project.glob("*.c")), scratch / "project"
    folder.mkdir()
    compiling = sum(
        measure(*GCC, "-O3", "-S", one, "-o", folder / f"{one.stem}.s").seconds for one in sources
    )
    whole = schedule(folder, repeats=2)
    rate = f"{whole.instructions / whole.seconds:,.0f} instructions a second"
    yield [
        f"`schedule`, the project: {whole.instructions:,} instructions",
        f"{whole}; {rate}",
        "25,000",
    ]
    yield ["... as a share of `gcc -O3 -S`", f"{whole.seconds / compiling:.0%}", "50%"]
    for flags in (
        "--effort 0",
        "--effort 2",
        "--rename --memory plain",
        "--pipeline --memory plain",
        "--diff",
    ):
        yield [f"... `{flags}`", str(schedule(folder, *flags.split())), ""]
    for kind in ("json", "html"):
        yield [
            f"... `--report x.{kind}`",
            str(schedule(folder, "--report", scratch / f"x.{kind}")),
            "",
        ]

    largest = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    text, many = largest.read_text(), scratch / "many"
    lines = text.count("\n")
    many.mkdir()
    for copy in range(5):
        for path in folder.iterdir():
            (many / f"{copy}{path.name}").write_bytes(path.read_bytes())
    for name, source in (("the project", folder), ("five copies of it", many)):
        one, two = (schedule(source, "--jobs", jobs, repeats=2).seconds for jobs in (1, 2))
        yield [f"`--jobs 2`, {name}", f"{one / two:.2f}x", "1.7x"]
    costs = []
    for copies, target in ((1, ""), (10, "12x"), (10**6 // lines + 1, "1,000 MB")):
        (scratch / "long.s").write_text(repeated(text, copies))
        costs.append(schedule(scratch / "long.s"))
        yield [f"`schedule`, one file of {lines * copies:,} lines", str(costs[-1]), target]
    body = re.findall(r"^\t(?:ld|st|fm|su).*\n", EXAMPLE.read_text(), re.M)
    for count, target in ((1_000, "2 s"), (10_000, "")):
        (scratch / "block.s").write_text("".join((body * count)[:count]))
        yield [
            f"`schedule`, one block of {count:,} instructions",
            str(schedule(scratch / "block.s")),
            target,
        ]

    schedule(largest)
    checking = measure(*POCSNET, "check", largest, scratch / "out.s", *A55)
    yield [f"`check`, {lines:,} lines", str(checking), ""]
    for path, line in ((EXAMPLE, 9), (largest, lines // 2)):
        cost = measure(*POCSNET, "explain", path, *A55, "--line", line, repeats=2)
        yield [f"`explain`, {path.read_text().count(chr(10)):,} lines", str(cost), ""]
    for name, source in (("21 lines", EXAMPLE.read_text()), (f"{lines:,} lines", text)):
        call = partial(schedule_assembly, source, "cortex-a55")
        times = timeit.repeat(call, "import gc; gc.enable()", number=1, repeat=4)[1:]
        yield [f"`schedule_assembly` again, {name}", f"{min(times):.3f} s", ""]

    plain, wrapped = (
        sum(
            measure(*front, *GCC, "-O2", "-c", one, "-o", scratch / "a.o").seconds
            for one in sources
        )
        for front in ((), (*POCSNET, "cc", *A55, "--"))
    )
    beyond = (wrapped - len(sources) * small.seconds) / plain - 1
    cell = f"{wrapped:.1f} s against {plain:.1f} s; {beyond:+.0%} beyond start-up"
    yield [f"`cc`, the project's {len(sources)} files at -O2", cell, "+50%"]


def research_times(scratch: Path) -> Iterator[Row]:
    """Runs after `scheduling_times`, on the assembly that it left."""
    blocks, labelled, run = (scratch / name for name in ("a.parquet", "b.parquet", "run"))
    for name, command in {
        "dataset mine": (scratch / "project", "-o", blocks),
        "dataset label": (blocks, *A55, "--teacher", "search", "-o", labelled),
        "train": (labelled, "--steps", 200, "-o", run),
        "evaluate": (labelled, "--model", run),
    }.items():
        steps = ", 200 steps" * (name == "train")
        yield [f"`{name}`, the project{steps}", str(measure(*POCSNET, *name.split(), *command)), ""]


def table(rows: Iterator[Row]) -> str:
    lines = []
    for row in rows:
        lines.append(f"| {' | '.join(row)} |")
        print(lines[-1], flush=True)
    return "\n".join([lines[0], "|---" * (lines[0].count(" | ") + 1) + "|", *lines[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("project", type=Path)
    parser.add_argument("--corpus-sources", type=Path, nargs="+", default=[], metavar="FILE.c")
    parser.add_argument("--corpus-name", default="a folder of compiler output")
    parser.add_argument("--project-name", default="a folder of C files")
    arguments = parser.parse_args()
    compileall.compile_dir(ROOT / "src", quiet=1)  # as pip does when it installs the package
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{os.cpu_count()} virtual cores of an {model[1] if model else platform.machine()}"

    def times(scratch: Path) -> Iterator[Row]:
        yield ["Command", "Measured", "Target"]
        yield from scheduling_times(arguments.project, scratch)
        yield from research_times(scratch)

    with tempfile.TemporaryDirectory() as scratch:
        page = PAGE.format(
            corpus=arguments.corpus_name,
            project=arguments.project_name,
            machine=f"{machine} with Python {platform.python_version()}",
            savings=table(savings(arguments.corpus, Path(scratch))),
            speeds=table(speeds(arguments.corpus, arguments.corpus_sources, Path(scratch))),
            times=table(times(Path(scratch))),
        )
    (ROOT / "docs" / "benchmarks.md").write_text(page)


if __name__ == "__main__":
    main()
