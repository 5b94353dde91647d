"""Features for scheduling: latencies, units, paths, and how two simple orders fare.

None of them names an instruction, a register or a unit, so one model serves every instruction set
and every CPU. A job of several operations is described by its first.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.cpu import layout
from pocsnet.cpu.layout import Ints, Operations
from pocsnet.cpu.simulate import scratch_for
from pocsnet.jit import numeric
from pocsnet.model.dispatch import Jobs
from pocsnet.model.inputs import Inputs
from pocsnet.search.cost import total_cycles
from pocsnet.search.listing import list_schedule
from pocsnet.search.paths import job_paths, paths_of
from pocsnet.search.problems import Problems, input_orders, jobs_of, spans

NUMBERS = 56
WINDOW_NUMBERS = 4  # the last ones, which need the closure
TRACED_PASSES = 3  # enough to see a loop's carried values arrive
FAR = 32  # cycles


class Described(NamedTuple):
    """One row for each job of a batch of problems."""

    jobs: Jobs
    anchors: Ints  # its position in the list schedule
    numbers: np.ndarray
    neighbours: Ints  # counted from the block's first job


class _Values(NamedTuple):
    """The values that pass from job to job."""

    producer: Ints
    consumer: Ints
    delay: Ints
    carried: np.ndarray


class _Batch:
    """Conversions between blocks, jobs and operations."""

    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self.index = input_orders(problems)
        self.job: np.ndarray = np.arange(len(self.index))
        self.block = np.repeat(np.arange(len(problems.is_loop)), problems.sizes)
        self.first = problems.block_start[self.block]
        self.size = problems.sizes[self.block]
        self.operations = np.diff(problems.job_start)
        self.op = np.where(self.operations, problems.job_start[:-1], -1)

    def of_first_operation(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])[self.op]

    def largest(self, owners: np.ndarray, values: np.ndarray, least: int = 0) -> np.ndarray:
        """For each job, the largest of the values that it owns."""
        found = np.full(len(self.job), least, np.int64)
        np.maximum.at(found, owners, values.astype(np.int64))
        return found

    def block_largest(self, values: np.ndarray, least: int = 0) -> np.ndarray:
        return self.largest(self.first, values, least)[self.first]

    def strongest(self, owners: Ints, others: Ints, keys: np.ndarray, count: int) -> list[Ints]:
        """For each job, the `count` others with the largest keys; itself where it has too few."""
        ranked, found = np.maximum(keys, 0).astype(np.int64) << 32 | others, []
        for _ in range(count):
            best = self.largest(owners, ranked, -1)
            found.append(np.where(best < 0, self.job, best & 0xFFFFFFFF))
            ranked = np.where(others == found[-1][owners], -1, ranked)
        return found

    def beside(self, orders: Ints, positions: Ints, shift: int) -> Ints:
        """The job `shift` places after each job, or the job itself past the block's end."""
        places = positions + shift
        inside = (places >= 0) & (places < self.size)
        return orders[self.first + np.where(inside, places, positions)] + self.first

    def values(self) -> _Values:
        table, inputs = self.problems.ops.table, self.problems.ops.inputs
        starts, stops = table[:, layout.INPUT_START], table[:, layout.INPUT_STOP]
        owner, rows = np.repeat(self.job, self.operations), inputs[spans(starts, stops)]
        producer, consumer = owner[rows[:, layout.PRODUCER]], np.repeat(owner, stops - starts)
        return _Values(producer, consumer, rows[:, layout.DELAY], producer >= consumer)


def _log(values: np.ndarray) -> np.ndarray:
    """A logarithm that keeps the sign, so that one cycle counts and a thousand do not swamp."""
    values = values.astype(np.float32)
    return np.copysign(np.log1p(np.abs(values)), values)


def _scarcest_unit(ops: Operations, rows: Ints) -> tuple[Ints, np.ndarray]:
    """The unit that limits each job's throughput, and the cycles per job that it allows."""
    units = rows[:, layout.USES + layout.RESOURCE :: 3]
    pipes = np.append(ops.resources[:, layout.PIPES], 1).astype(np.float32)
    shares = rows[:, layout.USES + layout.CYCLES :: 3].astype(np.float32) / pipes[units]
    scarcest = np.arange(len(rows)), shares.argmax(1)
    return units[scarcest], shares[scarcest]


def _trace(
    batch: _Batch, values: _Values, orders: Ints, positions: Ints
) -> tuple[Ints, np.ndarray, list[np.ndarray]]:
    """Run `orders`. Return each job's issue cycle, its block's span, and features of its stalls."""
    problems = batch.problems
    scratch, passes = scratch_for(problems.ops), np.minimum(problems.passes, TRACED_PASSES)
    totals = (total_cycles(problems, orders, passes, scratch) // passes)[batch.block]
    issue = batch.of_first_operation(scratch.issued)
    issue = issue + batch.block_largest(-issue, layout.NEVER)
    slack = issue[values.consumer] - issue[values.producer] - values.delay
    slack = np.where(values.carried, slack + totals[values.consumer], slack)
    features = [
        _log(issue - issue[batch.beside(orders, positions, -1)]),
        _log(issue[batch.beside(orders, positions, 1)] - issue),
        _log(batch.largest(values.consumer, -slack, -FAR)),
        _log(batch.largest(values.producer, -slack, -FAR)),
        _log(totals - issue) / 2,
        issue / (totals + 1),
    ]
    return issue, totals + 1, features


def _own_features(batch: _Batch, rows: Ints, values: _Values) -> list[np.ndarray]:
    traits, latency = rows[:, layout.TRAITS], rows[:, layout.LATENCY]
    flags = (layout.BEGINS_GROUP, layout.ENDS_GROUP, layout.WRITES_OUT_OF_ORDER)
    delays = (values.delay + 1) * ~values.carried, (values.delay + 1) * values.carried
    return [
        _log(latency),
        np.minimum(latency, 6) / 2,
        _log(latency - rows[:, layout.FIRST_WRITE]),
        np.minimum(rows[:, layout.MICRO_OPS] / batch.problems.ops.core[layout.ISSUE_WIDTH], 4),
        *(traits & flag != 0 for flag in (*flags, layout.LOADS, layout.STORES)),
        *(_log(batch.largest(end, delay)) for end in values[:2] for delay in delays),
        *(_log(np.bincount(end, minlength=len(rows))) for end in values[:2]),
        _log(np.diff(batch.problems.pred_start)),
        _log(np.diff(batch.problems.succ_start)),
    ]


def _graph_neighbours(batch: _Batch, values: _Values, head: Ints, tail: Ints) -> list[Ints]:
    """The two most pressing producers and consumers, and the same for one edge either way."""
    producer, consumer, delay, _ = values
    before = batch.problems.preds
    after = np.repeat(batch.job, np.diff(batch.problems.pred_start))
    return [
        *batch.strongest(consumer, producer, (head[producer] + delay) * ~values.carried, 2),
        *batch.strongest(producer, consumer, (tail[consumer] + delay) * ~values.carried, 2),
        *batch.strongest(after, before, before, 1),
        *batch.strongest(before, after, len(head) - after, 1),
    ]


def describe(problems: Problems) -> Described:
    batch, paths, ops = _Batch(problems), paths_of(problems), problems.ops
    values, rows = batch.values(), batch.of_first_operation(ops.table)
    head, tail = job_paths(problems, paths)
    critical = batch.block_largest(head + tail, 1)
    unit, share = _scarcest_unit(ops, rows)
    rivals = batch.block * (len(ops.resources) + 1) + unit
    slots = np.bincount(batch.block, rows[:, layout.MICRO_OPS])[batch.block]

    listed, anchors = list_schedule(problems, paths), np.empty_like(batch.index)
    anchors[listed + batch.first] = batch.index
    list_issue, list_total, list_features = _trace(batch, values, listed, anchors)
    input_issue, input_total, input_features = _trace(batch, values, batch.index, batch.index)
    beside = [batch.beside(listed, anchors, shift) for shift in (-1, 1)]
    beside += [batch.beside(batch.index, batch.index, shift) for shift in (-1, 1)]
    columns = [
        *_own_features(batch, rows, values),
        *list_features,
        *input_features,
        _log(2 * share),
        np.bincount(rivals, share)[rivals] / list_total,
        *(unit == unit[other] for other in beside[:2]),
        _log(head) / 2,
        _log(tail) / 2,
        _log(critical - head - tail) / 2,
        _log(list_total - list_issue - tail) / 2,
        _log(list_issue - head) / 2,
        _log(anchors) / 2,
        _log(batch.size - 1 - anchors) / 2,
        _log(batch.index - anchors),
        _log(input_issue - list_issue),
        _log(input_total - list_total),
        tail / critical,
        critical / list_total,
        slots / ops.core[layout.ISSUE_WIDTH] / list_total,
        _log(batch.size) / 2,
        problems.is_loop[batch.block],
        np.full(len(rows), problems.in_order),
        np.full(len(rows), min(ops.core[layout.ISSUE_WIDTH], 6) / 2),
        batch.operations > 1,
        _log(rows[:, layout.RELEASE] - list_issue) * (rows[:, layout.RELEASE] > 0),
    ]
    neighbours = np.array(_graph_neighbours(batch, values, head, tail) + beside) - batch.first
    in_sequence = rows[:, layout.TRAITS] & layout.WRITES_OUT_OF_ORDER == 0
    facts = (batch.op, tail, rows[:, layout.LATENCY] * in_sequence)
    jobs = Jobs(*(np.ascontiguousarray(fact, np.int32) for fact in facts))
    return Described(jobs, anchors, np.array(columns, np.float32).T, neighbours.T)


@numeric
def _close(
    starts: Ints, succ_start: Ints, succs: Ints, lengths: Ints, closure: np.ndarray, counts: Ints
) -> None:
    """Fill each block's closure, and count each job's ancestors and descendants."""
    for row in range(len(starts)):
        start, length = starts[row], lengths[row]
        for job in range(length - 1, -1, -1):
            for edge in range(succ_start[start + job], succ_start[start + job + 1]):
                successor = succs[edge] - start
                closure[row, job, successor] = 1
                for other in range(length):
                    closure[row, job, other] |= closure[row, successor, other]
            descendants = 0
            for other in range(length):
                counts[0, row, other] += closure[row, job, other]
                descendants += closure[row, job, other]
            counts[1, row, job] = descendants


def timing_inputs(
    problems: Problems, described: Described, blocks: np.ndarray, width: int
) -> Inputs:
    """Pad these blocks to `width` jobs."""
    count, lengths = len(blocks), problems.sizes[blocks]
    jobs, present = jobs_of(problems, blocks), np.arange(width) < lengths[:, None]
    closure, counts = (
        np.zeros((count, width, width), np.uint8),
        np.zeros((2, count, width), np.int32),
    )
    starts = problems.block_start[blocks]
    _close(starts, problems.succ_start, problems.succs, lengths, closure, counts)

    anchors = np.zeros((count, width), np.float32)
    numbers = np.zeros((count, width, NUMBERS), np.float32)
    neighbours = np.zeros((count, width, described.neighbours.shape[1]), np.int32)
    anchors[present], neighbours[present] = described.anchors[jobs], described.neighbours[jobs]
    numbers[present, :-WINDOW_NUMBERS] = described.numbers[jobs]
    room = anchors - counts[0], lengths[:, None] - 1 - counts[1] - anchors
    for column, values in enumerate((*counts, *room), NUMBERS - WINDOW_NUMBERS):
        numbers[..., column] = _log(values) / 2 * present
    tokens = np.zeros((count, width, 0), np.int32)
    relations = np.zeros((count, width, width, 0), np.uint8)
    return Inputs(lengths, closure.view(bool), anchors, numbers, neighbours, tokens, relations)
