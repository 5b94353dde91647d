"""`pocsnet explain`: one block's timelines, its stalls, and what other options would save."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from pocsnet.cpu import Cpu
from pocsnet.deps.block_graph import region_of
from pocsnet.deps.graph import Memory
from pocsnet.errors import InputError
from pocsnet.options import MAX_EFFORT, Options
from pocsnet.pipeline import Scheduled, schedule_program
from pocsnet.regions.program import Program
from pocsnet.report.hints import hints
from pocsnet.report.obstacles import Obstacles
from pocsnet.report.records import BlockRecord, Row, describe_blocks
from pocsnet.report.text import shown
from pocsnet.transforms.plan import Pipelining, Result, Verdict

CHART_WIDTH = 30  # cycles; a longer timeline starts again at the left
WIDEST_TEXT = 38
MOST_STALLS = 8
WORTH_MENTIONING = 0.1  # cycles
_LEFT_ALONE = {
    Verdict.ONE_ORDER: "it has only one valid order",
    Verdict.OPTIMAL: "it is optimal already",
    Verdict.NO_GAIN: "no faster order was found",
    Verdict.UNPROVED: "the faster order could not be proved equivalent",
}
_CONDITIONS = {
    Memory.PLAIN: " (only if no access is volatile or atomic)",
    Memory.NOALIAS: " (only if also no two pointer registers alias)",
}


def explain(program: Program, cpu: Cpu, options: Options, line: int | None = None) -> str:
    """Explain the block that holds `line`, or else the one that gains most."""
    if line is not None:
        number = _block_at(program, line)
        options = replace(options, functions=(program.blocks[number].function,))
    scheduled = schedule_program(program, cpu, options)
    if not scheduled.blocks:
        raise InputError(f"{program.source.name}: there are no instructions to explain")
    if line is None:
        number = max(scheduled.blocks, key=lambda number: _interest(scheduled.blocks[number]))
    output, [block] = scheduled.output, describe_blocks(scheduled, [number])
    rows = block.timeline_after or block.timeline_before
    is_pipelined = bool(scheduled.blocks[number].code)
    title = "The kernel" if is_pipelined else "After"
    sections: list[Iterable[str]] = [
        _heading(scheduled, number, block),
        _chart("Before" if block.timeline_after else "Timeline", block.timeline_before),
        _chart(title, block.timeline_after or ()),
    ]
    if not is_pipelined:
        region = region_of(output, number, cpu.constraints(options.memory))
        obstacles = Obstacles(output, region, rows)
        sections += [
            _stalls(rows, obstacles) if cpu.in_order else (),
            _freedom(rows, obstacles, line),
        ]
    sections.append(_alternatives(scheduled, number))
    sections.append(hint.format(count) for hint, count in hints(program).items())
    if line is None and len(scheduled.blocks) > 1:
        count = len(scheduled.blocks)
        sections.append([f"Of {count:,} blocks, this one gains most. Choose another with --line."])
    return "\n\n".join(filter(None, map("\n".join, sections))) + "\n"


def _interest(result: Result) -> tuple[float, bool, float]:
    return result.before - result.after, bool(result.pipelining), result.before


def _block_at(program: Program, line: int) -> int:
    """That of the first instruction from this line on, so a label selects the block under it."""
    source = program.source
    blocks = enumerate(program.blocks)
    places = ((source.line(index), number) for number, block in blocks for index in block.indices)
    if nearest := min((place for place in places if place[0] >= line), default=None):
        return nearest[1]
    raise InputError(f"{source.name}:{line}: there is no instruction on or after this line")


def _figure(number: float) -> str:
    return f"{round(number, 1):,g}"


def _counted(count: float, noun: str) -> str:
    return f"{_figure(count)} {noun}{'' if round(count, 1) == 1 else 's'}"


def _heading(scheduled: Scheduled, number: int, block: BlockRecord) -> Iterator[str]:
    place = f"{shown(scheduled.program.source.name)}:{block.line}-{block.timeline_before[-1].line}"
    inside = f" in {block.function:.200}" if block.function else ""
    size = _counted(len(block.timeline_before), "instruction")
    yield f"{place}{inside}: a {'loop' if block.is_loop else 'block'} of {size}"
    before, after, bound = map(_figure, (block.before, block.after, block.bound))
    unit = f"Simulated cycles{' an iteration' * block.is_loop} on {shown(scheduled.cpu.name)}"
    if block.timeline_after:
        note = "; it gains only between its neighbours" * (block.after == block.before)
        yield f"{unit}: {before} before, {after} after{note}"
    else:
        yield f"{unit}: {before}; left alone, as {_LEFT_ALONE[scheduled.blocks[number].verdict]}"
    yield f"Model: {scheduled.cpu.trust}"
    gap = block.after - block.bound
    room = (
        f"could save at most {_counted(gap, 'more cycle')}"
        if gap >= WORTH_MENTIONING
        else "can save no more"
    )
    if not scheduled.blocks[number].code:
        yield f"Lower bound: {bound}, so reordering {room}"
    if pipelining := scheduled.blocks[number].pipelining:
        yield from _pipelining(pipelining)
    if block.untimed:
        yield f"Instructions with no timing, given the default: {block.untimed}"
    yield "In the timelines, . is a stall, I the issue and = the wait for the result."


def _pipelining(one: Pipelining) -> Iterator[str]:
    if one.resource_bound:
        resource, recurrence = map(_figure, (one.resource_bound, one.recurrence_bound))
        yield f"Bounds on an iteration: {resource} from resources, {recurrence} from recurrences"
    if one.obstacle:
        yield f"Not pipelined, as {one.obstacle}"
    else:
        kernel = _counted(one.unrolling, "iteration")
        size = _counted(one.statements, "instruction")
        stages = _counted(one.stages, "stage")
        yield f"Pipelined in {stages}, with {kernel} in the kernel and {size} in all"


def _chart(title: str, rows: Sequence[Row]) -> Iterator[str]:
    width = min(max((len(row.text) for row in rows), default=0), WIDEST_TEXT)
    origin = None
    for row in rows:
        start = max(row.issue - row.stall, 0, row.issue - CHART_WIDTH // 2)
        if origin is None or start < origin or row.issue >= origin + CHART_WIDTH:
            label, origin = title if origin is None else "", start // 5 * 5
            ruler = "".join(f"{origin + cycle:<10}" for cycle in range(0, CHART_WIDTH, 10))
            yield f"{label:<{width + 9}}{ruler}".rstrip()
        bar = " " * (start - origin) + "." * (row.issue - start) + "I"
        bar = (bar + "=" * (row.done - row.issue - 1))[:CHART_WIDTH]
        text = row.text if len(row.text) <= width else row.text[: width - 3] + "..."
        cause = f"+{row.stall} {row.cause}" if row.stall else ""
        yield f"{row.line:>6} {text:<{width}}  {bar:<{CHART_WIDTH}} {cause}".rstrip()


def _stalls(rows: Sequence[Row], obstacles: Obstacles) -> Iterator[str]:
    stalled = [position for position, row in enumerate(rows) if row.stall]
    longest = sorted(stalled, key=lambda position: -rows[position].stall)[:MOST_STALLS]
    if stalled:
        yield f"{'The longest stalls' if len(longest) < len(stalled) else 'Stalls'} that remain"
    for position in sorted(longest):
        row = rows[position]
        yield f"  line {row.line} waits {_counted(row.stall, 'cycle')}: {row.cause}"
        yield f"    {obstacles.of_stall(position)}"


def _freedom(rows: Sequence[Row], obstacles: Obstacles, line: int | None) -> Iterator[str]:
    for position, row in enumerate(rows):
        if row.line == line:
            yield f"Line {line}, {row.text:.200}"
            yield from (f"  {limit}" for limit in obstacles.of_statement(position))


def _level(options: Options) -> int:
    return options.rename + options.pipeline


def _looser_options(given: Options, is_loop: bool) -> Iterator[tuple[str, Options]]:
    """Each with the flags that ask for it, mildest first."""
    modes, levels = list(Memory), range(_level(given), max(2 + is_loop, _level(given) + 1))
    for memory, level in product(modes[modes.index(given.memory) :], levels):
        flags = [("", "--rename", "--pipeline")[level]] * (level != levels[0])
        flags += [f"--memory {memory}"] * (memory != given.memory)
        if flags:
            yield (
                " ".join(flags),
                replace(given, memory=memory, rename=level > 0, pipeline=level > 1),
            )


def _alternatives(scheduled: Scheduled, number: int) -> list[str]:
    """Schedule the block again with each looser option; name those that beat all milder ones."""
    given, result, advice = scheduled.options, scheduled.blocks[number], []

    def saving(options: Options) -> float:
        only = range(number, number + 1)
        again = schedule_program(scheduled.program, scheduled.cpu, options, only=only)
        return result.after - again.blocks[number].after

    if given.effort < MAX_EFFORT and result.after - result.bound >= WORTH_MENTIONING:
        advice.append((f"--effort {MAX_EFFORT}", saving(replace(given, effort=MAX_EFFORT)), ""))
    savings = {given: 0.0}
    for flags, options in _looser_options(given, scheduled.program.blocks[number].is_loop):
        milder = max(saved for one, saved in savings.items() if _level(one) <= _level(options))
        savings[options] = saving(options)
        if savings[options] - milder >= WORTH_MENTIONING:
            condition = _CONDITIONS[options.memory] if options.memory != given.memory else ""
            advice.append((flags, savings[options], condition))
    lines = [
        f"  {flags} would save {_counted(saved, 'more cycle')}{condition}"
        for flags, saved, condition in advice
        if saved >= WORTH_MENTIONING
    ]
    return ["Other options", *lines] if lines else ["No other option was found to save more."]
