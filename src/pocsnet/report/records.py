"""What reports say about a scheduled file, as plain data. docs/reports.md documents the fields."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from heapq import nlargest
from itertools import islice
from typing import Any, NamedTuple

from pocsnet.cpu import Cpu
from pocsnet.cpu.timeline import Event, timelines
from pocsnet.deps.block_graph import region_of
from pocsnet.options import Scheduler
from pocsnet.pipeline import Scheduled
from pocsnet.regions.program import Program
from pocsnet.report.heat import Heat
from pocsnet.report.text import shown
from pocsnet.search.graphs import problems_of
from pocsnet.transforms.plan import Verdict

MOST_MATRICES = 100  # in one file, for the blocks that save most
LARGEST_MATRIX = 128
_BATCH = 1000  # blocks simulated at once


class Row(NamedTuple):
    """One statement of a timeline."""

    line: int  # in the input, wherever it stands now
    text: str
    issue: int
    done: int  # the cycle in which its last result is ready
    stall: int
    cause: str


class BlockRecord(NamedTuple):
    function: str
    line: int
    is_loop: bool
    verdict: str
    before: float
    after: float
    bound: float
    untimed: int
    order: list[int]
    timeline_before: list[Row]
    timeline_after: list[Row] | None  # None if the block did not change


class Matrix(NamedTuple):
    """The network's projected matrix."""

    starts: list[int]  # the first statement of each job
    rows: list[str]  # for each position, a hexadecimal digit for each job: 15 * sqrt(probability)


class FileRecord(NamedTuple):
    name: str
    cpu: str
    trust: str
    options: dict[str, Any]
    blocks: list[BlockRecord]
    matrices: dict[int, Matrix]  # by position in `blocks`
    hot: Sequence[Heat] = ()  # under a profile


def describe(scheduled: Scheduled, with_matrices: bool = True) -> FileRecord:
    numbers = sorted(scheduled.blocks)
    blocks = describe_blocks(scheduled, numbers)
    mapped = [
        index
        for index, block in enumerate(blocks)
        if block.timeline_after and len(block.order) <= LARGEST_MATRIX
    ]
    most = (
        MOST_MATRICES if with_matrices and scheduled.options.scheduler is Scheduler.LEARNED else 0
    )
    best = nlargest(most, mapped, key=lambda index: blocks[index].before - blocks[index].after)
    matrices = {index: _matrix(scheduled, numbers[index]) for index in sorted(best)}
    name, cpu = shown(scheduled.program.source.name), shown(scheduled.cpu.name)
    return FileRecord(name, cpu, scheduled.cpu.trust, asdict(scheduled.options), blocks, matrices)


def describe_blocks(scheduled: Scheduled, numbers: Sequence[int]) -> list[BlockRecord]:
    program, results, source = scheduled.program, scheduled.blocks, scheduled.program.source
    output = scheduled.output  # a report shows what was written, not what was meant
    changed = [number for number in numbers if results[number].verdict is Verdict.CHANGED]
    events_after = _events(output, changed, scheduled.cpu)
    records = []
    for number, events in zip(numbers, _events(program, numbers, scheduled.cpu), strict=True):
        block, result = program.blocks[number], results[number]
        lines = [source.line(index) for index in block.indices]
        order, after = [one.origin for one in result.plan] or [*range(len(lines))], None
        if result.verdict is Verdict.CHANGED:
            moved = [lines[position] for position in order]
            after = _rows(output, number, moved, next(events_after))
        records.append(
            BlockRecord(
                shown(block.function),
                lines[0],
                block.is_loop,
                result.verdict.name.lower(),
                *(result.before, result.after, result.bound),
                result.untimed,
                order,
                _rows(program, number, lines, events),
                after,
            )
        )
    return records


def _events(program: Program, numbers: Collection[int], cpu: Cpu) -> Iterator[list[Event]]:
    remaining = (program.blocks[number] for number in numbers)
    while blocks := list(islice(remaining, _BATCH)):
        code = [[one for step in block.steps for one in step.instructions] for block in blocks]
        yield from timelines(cpu, code, [block.is_loop for block in blocks])


def _rows(program: Program, number: int, lines: list[int], events: list[Event]) -> list[Row]:
    """A statement of several instructions gets their whole span and their longest stall's cause."""
    block, statements = program.blocks[number], program.source.statements
    line_of = [
        line for line, step in zip(lines, block.steps, strict=True) for _ in step.instructions
    ]
    rows: list[Row] = []
    remaining = iter(events)
    for line, index, step in zip(lines, block.indices, block.steps, strict=True):
        own = list(islice(remaining, len(step.instructions)))
        issue = min((event.issue for event in own), default=rows[-1].issue if rows else 0)
        done = max((event.issue + event.latency for event in own), default=issue)
        stall = sum(event.stall for event in own)
        cause = _cause(max(own, key=lambda event: event.stall), line_of) if stall else ""
        rows.append(Row(line, shown(statements[index].text), issue, done, stall, cause))
    return rows


def _cause(event: Event, line_of: list[int]) -> str:
    other = f"line {line_of[event.other]}{' of the previous iteration' * event.is_carried}"
    return shown(event.reason.replace("{other}", other).replace("{port}", event.port))


def _matrix(scheduled: Scheduled, number: int) -> Matrix:
    from pocsnet.model.inference import load_model  # ONNX Runtime is slow to import

    cpu, options = scheduled.cpu, scheduled.options
    _, graph, starts = region_of(scheduled.program, number, cpu.constraints(options.memory))
    matrix = load_model(options.model).matrix(problems_of([graph], cpu), 0, [graph])
    levels = (15 * matrix.clip(0, 1) ** 0.5).round()
    return Matrix([*starts[:-1]], [row.tobytes().hex()[1::2] for row in levels.astype("uint8")])
