"""What reports say about a scheduled file, as plain data. docs/reports.md documents the fields."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from heapq import nlargest
from itertools import compress, islice
from typing import Any, NamedTuple

from pocsnet.cpu import Cpu
from pocsnet.cpu.timeline import Event, timelines
from pocsnet.deps.block_graph import region_of
from pocsnet.options import Scheduler
from pocsnet.pipeline import Scheduled
from pocsnet.regions.blocks import Block
from pocsnet.regions.program import Program
from pocsnet.report.heat import Heat
from pocsnet.report.text import shown
from pocsnet.search.graphs import problems_of
from pocsnet.transforms.plan import Line, Verdict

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
    order: Sequence[int | None]  # of a pipelined loop, its kernel; None for an added statement
    timeline_before: list[Row]
    timeline_after: list[Row] | None  # None if the block did not change
    pipelining: dict[str, Any] | None  # of a loop, if that was asked for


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
        if scheduled.blocks[numbers[index]].plan and len(block.order) <= LARGEST_MATRIX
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
    written = {
        number: _kernel(output.blocks[number], results[number].code)
        for number in numbers
        if results[number].verdict is Verdict.CHANGED
    }
    events_before = _events((program.blocks[number] for number in numbers), scheduled.cpu)
    events_after, records = _events(iter(written.values()), scheduled.cpu), []
    for number, events in zip(numbers, events_before, strict=True):
        block, result = program.blocks[number], results[number]
        lines = [source.line(index) for index in block.indices]
        order: Sequence[int | None] = [line.origin for line in result.code if line.is_kernel]
        order, after = order or [one.origin for one in result.plan] or [*range(len(lines))], None
        if number in written:
            moved = [lines[-1 if position is None else position] for position in order]
            after = _rows(output, written[number], moved, next(events_after))
        records.append(
            BlockRecord(
                shown(block.function),
                lines[0],
                block.is_loop,
                result.verdict.name.lower(),
                *(result.before, result.after, result.bound),
                result.untimed,
                order,
                _rows(program, block, lines, events),
                after,
                result.pipelining and result.pipelining._asdict(),
            )
        )
    return records


def _kernel(block: Block, code: Sequence[Line]) -> Block:
    """That part of a pipelined loop, or all of any other block."""
    chosen = [line.is_kernel for line in code if not line.is_label] or [True] * len(block.steps)
    indices, steps = compress(block.indices, chosen), compress(block.steps, chosen)
    return replace(block, indices=[*indices], steps=[*steps])


def _events(remaining: Iterator[Block], cpu: Cpu) -> Iterator[list[Event]]:
    while blocks := list(islice(remaining, _BATCH)):
        code = [[one for step in block.steps for one in step.instructions] for block in blocks]
        yield from timelines(cpu, code, [block.is_loop for block in blocks])


def _rows(program: Program, block: Block, lines: list[int], events: list[Event]) -> list[Row]:
    """A statement of several instructions gets their whole span and their longest stall's cause."""
    statements = program.source.statements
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
