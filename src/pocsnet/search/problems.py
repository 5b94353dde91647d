"""A batch of scheduling problems as flat arrays.

Blocks consist of jobs, and jobs of operations that stay adjacent. Jobs and operations are numbered
across the batch, in an order that is valid. A batch of *orders* is one int32 array in which
`orders[block_start[b] + t]` is the job at position t of block b, counted from the block's first.
"""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pocsnet.asm.graph import Graph
from pocsnet.cpu.description import Cpu
from pocsnet.cpu.layout import INPUT_START, INPUT_STOP, PRODUCER, WINDOW, Ints, Operations
from pocsnet.cpu.operations import time_blocks
from pocsnet.cpu.simulate import LOOP_ITERATIONS
from pocsnet.jit import numeric

Flags = NDArray[np.bool_]
Longs = NDArray[np.int64]

REDUCTION_SPAN = 62  # implied edges up to this long are dropped, which takes linear time


class Problems(NamedTuple):
    ops: Operations
    is_loop: Flags
    block_start: Ints  # block b has the jobs block_start[b] .. block_start[b + 1] - 1
    job_start: Ints  # likewise, the operations of each job
    pred_start: Ints  # likewise, each job's entries of `preds`
    preds: Ints  # jobs that must come before it, ascending
    succ_start: Ints
    succs: Ints

    @property
    def sizes(self) -> Ints:
        """How many jobs each block has."""
        return np.diff(self.block_start)

    @property
    def passes(self) -> Longs:
        """How often the simulator runs each block."""
        return np.where(self.is_loop, LOOP_ITERATIONS, 1)

    @property
    def in_order(self) -> bool:
        return not self.ops.core[WINDOW]


def starts_of(sizes: ArrayLike) -> Ints:
    """Offsets of consecutive runs of these sizes, with the total at the end."""
    return np.concatenate(([0], np.cumsum(sizes))).astype(np.int32)


def spans(starts: NDArray, stops: NDArray) -> Ints:
    """The ranges `starts[i] .. stops[i] - 1`, one after another."""
    offsets = starts_of(stops - starts)
    shift = np.repeat(starts - offsets[:-1], stops - starts)
    return (np.arange(offsets[-1]) + shift).astype(np.int32)


def jobs_of(problems: Problems, blocks: NDArray) -> Ints:
    """The jobs of these blocks: also their places in a batch of orders."""
    return spans(problems.block_start[blocks], problems.block_start[blocks + 1])


def input_orders(problems: Problems) -> Ints:
    """The orders that change nothing."""
    return spans(np.zeros_like(problems.sizes), problems.sizes)


def differing(problems: Problems, orders: Ints, others: Ints) -> Flags:
    """The blocks on which two batches of orders disagree."""
    return np.diff(starts_of(orders != others)[problems.block_start]) > 0


def problems_of(graphs: Sequence[Graph], cpu: Cpu) -> Problems:
    """Time the blocks for one CPU."""
    loops = [graph.is_loop for graph in graphs]
    blocks = [tuple(chain.from_iterable(graph.jobs)) for graph in graphs]
    block_start = starts_of([len(graph.jobs) for graph in graphs])
    jobs = chain.from_iterable(graph.jobs for graph in graphs)
    job_start = starts_of(np.fromiter(map(len, jobs), np.int32))
    edges = list(chain.from_iterable(graph.edges for graph in graphs))
    shift = np.repeat(block_start[:-1], [len(graph.edges) for graph in graphs] or 0)
    before, after = (np.fromiter(map(itemgetter(end), edges), np.int32) + shift for end in (0, 1))
    ops = time_blocks(cpu, blocks, loops).operations
    return assemble(ops, np.array(loops, np.bool_), block_start, job_start, before, after)


def assemble(
    ops: Operations, is_loop: Flags, block_start: Ints, job_start: Ints, before: Ints, after: Ints
) -> Problems:
    """Index the edges `before[e] < after[e]`, given in any order."""
    count = len(job_start) - 1
    ranked = np.argsort((after.astype(np.int64) << 32) + before, kind="stable")
    before, after = before[ranked], after[ranked]
    needed = np.empty(len(before), np.bool_)
    _mark_needed(before, after, np.zeros(count, np.int64), needed)
    before, after = before[needed], after[needed]
    pred_start = starts_of(np.bincount(after, minlength=count))
    succ_start = starts_of(np.bincount(before, minlength=count))
    succs = after[np.argsort(before, kind="stable")]
    return Problems(ops, is_loop, block_start, job_start, pred_start, before, succ_start, succs)


@numeric
def _mark_needed(before: Ints, after: Ints, ancestors: Longs, needed: Flags) -> None:
    """Bit k of `ancestors[j]` says that job j - k comes before j. Nearest edges go first."""
    start = 0
    for stop in range(1, len(before) + 1):
        job = after[start]
        if stop < len(before) and after[stop] == job:
            continue
        for edge in range(stop - 1, start - 1, -1):
            distance = job - before[edge]
            needed[edge] = distance > REDUCTION_SPAN or not ancestors[job] >> distance & 1
            if distance <= REDUCTION_SPAN:
                ancestors[job] |= (ancestors[before[edge]] | 1) << distance
        start = stop


def has_choice(problems: Problems) -> Flags:
    """Whether each block has more than one valid order: only a chain has not."""
    jobs = np.arange(len(problems.job_start) - 1)
    owner = np.repeat(jobs, np.diff(problems.pred_start))
    follows = np.bincount(owner[problems.preds == owner - 1], minlength=len(jobs))
    return np.diff(starts_of(follows)[problems.block_start]) < problems.sizes - 1


def take(problems: Problems, blocks: ArrayLike) -> Problems:
    """A batch of these blocks, which may repeat."""
    chosen = np.asarray(blocks, np.int64)
    starts = problems.block_start
    return take_spans(problems, starts[chosen], starts[chosen + 1], problems.is_loop[chosen])


def take_spans(problems: Problems, starts: NDArray, stops: NDArray, is_loop: Flags) -> Problems:
    """Make a block of each run of jobs, forgetting the rest of the block that it came from."""
    jobs, block_start = spans(starts, stops), starts_of(stops - starts)
    job_start = starts_of(np.diff(problems.job_start)[jobs])
    owner = np.repeat(np.arange(len(starts)), stops - starts)
    entries = spans(problems.pred_start[jobs], problems.pred_start[jobs + 1])
    after = np.repeat(np.arange(len(jobs), dtype=np.int32), np.diff(problems.pred_start)[jobs])
    before = problems.preds[entries] + after - jobs[after]
    inside = before >= block_start[owner[after]]
    first, last = problems.job_start[starts], problems.job_start[stops]
    ops = _take_operations(problems.ops, first, last, is_loop)
    return assemble(ops, is_loop, block_start, job_start, before[inside], after[inside])


def _take_operations(ops: Operations, starts: Ints, stops: Ints, is_loop: Flags) -> Operations:
    chosen = spans(starts, stops)
    table = ops.table[chosen]
    inputs = ops.inputs[spans(table[:, INPUT_START], table[:, INPUT_STOP])]
    consumer = np.repeat(np.arange(len(chosen)), table[:, INPUT_STOP] - table[:, INPUT_START])
    owner = np.repeat(np.arange(len(starts)), stops - starts)[consumer]
    producer = inputs[:, PRODUCER]
    limit = np.where(is_loop[owner], stops[owner], chosen[consumer])
    inside = (producer >= starts[owner]) & (producer < limit)
    producer += consumer - chosen[consumer]
    offsets = starts_of(np.bincount(consumer[inside], minlength=len(chosen)))
    table[:, INPUT_START], table[:, INPUT_STOP] = offsets[:-1], offsets[1:]
    return Operations(ops.core, ops.resources, table, inputs[inside])


def windows(problems: Problems, longest: int) -> tuple[Problems, Ints]:
    """Cut blocks of more than `longest` jobs into even windows.

    Jobs keep their numbers. Adding the second result to orders of the windows gives valid orders
    of the whole blocks.
    """
    pieces = np.maximum(-(-problems.sizes // longest), 1)
    if (pieces == 1).all():
        return problems, np.zeros(problems.block_start[-1], np.int32)
    owner = np.repeat(np.arange(len(pieces)), pieces)
    number = spans(np.zeros_like(pieces), pieces).astype(np.int64)
    offset = number * problems.sizes[owner] // pieces[owner]
    starts = np.append(problems.block_start[owner] + offset, problems.block_start[-1])
    cut = take_spans(problems, starts[:-1], starts[1:], (problems.is_loop & (pieces == 1))[owner])
    return cut, np.repeat(offset, cut.sizes).astype(np.int32)


def precedes(problems: Problems, block: int) -> Flags:
    """One block's edges as a matrix: `[a, b]` is true if a must come before b. It is not closed."""
    start, stop = problems.block_start[block : block + 2]
    rows = problems.pred_start[start : stop + 1]
    matrix = np.zeros((stop - start, stop - start), np.bool_)
    after = np.repeat(np.arange(stop - start), np.diff(rows))
    matrix[problems.preds[rows[0] : rows[-1]] - start, after] = True
    return matrix
