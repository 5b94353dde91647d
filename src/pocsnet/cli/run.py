"""Scheduling a set of files. Nothing is written until all of them have succeeded."""

import sys
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pocsnet.asm.assembler import Assembler
from pocsnet.asm.includes import included_files
from pocsnet.asm.isa import get_isa
from pocsnet.asm.source import encode
from pocsnet.cli.arguments import read_input
from pocsnet.cli.new_names import refuse_other_meaning
from pocsnet.cli.progress import announce_compilation, progress_bar, tell
from pocsnet.cpu import Cpu
from pocsnet.errors import InputError
from pocsnet.files import replacing
from pocsnet.options import Options, Scheduler
from pocsnet.pipeline import Scheduled, schedule_program
from pocsnet.regions.program import Program, read_program
from pocsnet.report.diff import unified_diff
from pocsnet.report.heat import heat_of, weights_of
from pocsnet.report.summary import Summary, summarise

if TYPE_CHECKING:
    from pocsnet.profiles import Profile


@dataclass(frozen=True)
class FileResult:
    text: str
    is_changed: bool
    diff: str
    summary: Summary
    functions: set[str]
    record: Any  # for the report


@dataclass(frozen=True)
class Run:
    cpu: Cpu
    options: Options
    assembler: Assembler
    diff: bool
    report: Path | None
    profile: "Profile | None"

    def execute(
        self, destinations: Mapping[Path, Path | None], kept: Set[Path], jobs: int, source: Path
    ) -> None:
        """`kept` are the destinations that must not change."""
        announce_compilation()
        parts = included_files(source, destinations, self.assembler) if source.is_dir() else {}
        whole = (path for path in destinations if path not in parts)
        sizes = {path: path.stat().st_size if path.is_file() else 0 for path in whole}
        is_slow = self.options.effort > 1 or self.options.scheduler is Scheduler.EXACT
        with progress_bar(sum(sizes.values()), is_slow) as advance:
            results = dict(self._schedule_all(sizes, jobs, advance) if sizes else ())
        results |= {
            path: FileResult(read_input(path)[0], False, "", Summary(), set(), None)
            for path in parts
        }
        self.options.require_functions(
            set().union(*(one.functions for one in results.values())), str(source)
        )
        _require_agreement(destinations, results)
        summary, isa = Summary(), get_isa(self.cpu.isa)
        with ExitStack() as written:
            for path, output in destinations.items():
                result = results[path]
                summary += result.summary
                if output:
                    refuse_other_meaning(
                        result.text, path, output, isa, self.assembler, destinations.values()
                    )
                if output and output in kept:
                    if output.read_bytes() != encode(result.text):
                        raise InputError(
                            f"the result of {path} would overwrite {output}, which is among the "
                            "inputs; choose another -o, or delete it if an earlier run wrote it"
                        )
                elif output and (result.is_changed or output != path):
                    written.enter_context(replacing(output)).write_bytes(encode(result.text))
                if self.diff or not output:
                    sys.stdout.buffer.write(encode(result.diff if self.diff else result.text))
            sys.stdout.flush()
            if self.report:
                from pocsnet.report.writing import write_report

                records = [results[path].record for path in sizes]
                write_report(self.report, records, self.profile.checksum if self.profile else "")
        for path, includer in parts.items():
            tell(f"{path} is left as it is, since {includer} may include it")
        lines = summary.lines(self.cpu) + (summary.profile_lines() if self.profile else [])
        print("\n".join(lines), file=sys.stderr)

    def _schedule_all(
        self, sizes: Mapping[Path, int], jobs: int, advance: Callable[[float], None]
    ) -> Iterator[tuple[Path, FileResult]]:
        paths = sorted(sizes, key=sizes.__getitem__, reverse=True)
        # A small file goes first and alone, so that workers inherit the loaded kernels.
        done_alone = int(4 * jobs * sizes[paths[-1]] <= sum(sizes.values()))
        while paths and (jobs == 1 or len(paths) == 1 or len(sizes) - len(paths) < done_alone):
            size = sizes[path := paths.pop()]
            yield path, self.schedule_file(path, jobs, lambda share, n=size: advance(n * share))
        if paths:
            from pocsnet.workers import forked_map

            results = forked_map(self.schedule_file, paths, min(jobs, len(paths)))
            for path, result in zip(paths, results, strict=True):
                advance(sizes[path])
                yield path, result

    def schedule_file(
        self, path: Path, threads: int = 1, advance: Callable[..., None] = lambda share: None
    ) -> FileResult:
        program = read_program(*read_input(path), get_isa(self.cpu.isa), self.assembler)
        return self.schedule(program, threads, advance)

    def schedule(
        self, program: Program, threads: int, advance: Callable[..., None] = lambda share: None
    ) -> FileResult:
        text, name = program.source.text, program.source.name
        options, weights = self.options, weights_of(program, self.profile) if self.profile else {}
        if self.profile:
            chosen = (one for one in weights if one in (options.functions or weights))
            options = replace(options, functions=tuple(chosen))
        if self.profile and not options.functions:
            scheduled = Scheduled(program, self.cpu, options, {}, program)
        else:
            scheduled = schedule_program(program, self.cpu, options, threads, advance)
        hot = heat_of(scheduled, weights)
        record = None
        if self.report:
            from pocsnet.report.records import describe
            from pocsnet.report.writing import is_page

            record = describe(scheduled, is_page(self.report))
            record = record._replace(options=asdict(self.options), hot=hot)
        return FileResult(
            scheduled.text,
            scheduled.text != program.input.text,
            unified_diff(name, text, scheduled.text) if self.diff else "",
            replace(summarise(scheduled), hot=hot),
            {block.function for block in program.blocks},
            record,
        )


def _require_agreement(
    destinations: Mapping[Path, Path | None], results: Mapping[Path, FileResult]
) -> None:
    """Links let one file stand in two folders, where its includes may give it two meanings."""
    writers: dict[str, Path] = {}
    for path, output in destinations.items():
        other = writers.setdefault(realpath(output), path) if output else path
        if results[other].text != results[path].text:
            raise InputError(f"the results of {other} and {path} would go to the same file")
