"""Least distances between operations, which hold in every valid order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pocsnet.cpu import layout
from pocsnet.cpu.layout import Ints, Operations
from pocsnet.jit import numeric
from pocsnet.search.problems import Problems, spans

BEFORE, AFTER, GAP = range(3)


class Paths(NamedTuple):
    links: Ints  # rows sorted by AFTER, which issues at least GAP cycles later than BEFORE
    carried: Ints  # likewise, with BEFORE in the previous iteration of a loop
    head: Ints  # the earliest cycle in which each operation can issue
    tail: Ints  # the least that the block's total exceeds each operation's issue cycle


def paths_of(problems: Problems) -> Paths:
    """Longest paths through data dependences and, on an in-order core, through all edges."""
    table = problems.ops.table
    starts, stops = table[:, layout.INPUT_START], table[:, layout.INPUT_STOP]
    inputs = problems.ops.inputs[spans(starts, stops)]
    consumer = np.repeat(np.arange(len(table), dtype=np.int32), stops - starts)
    links = np.stack([inputs[:, layout.PRODUCER], consumer, inputs[:, layout.DELAY]], axis=1)
    is_carried = links[:, BEFORE] >= consumer
    links, carried = links[~is_carried], links[is_carried]
    head, tail = table[:, layout.RELEASE].copy(), table[:, layout.LATENCY] + 1
    if problems.in_order:
        links = np.concatenate([links, _sequence_links(problems)])
        links = links[np.argsort(links[:, AFTER], kind="stable")]
    else:  # a cycle goes to dispatch and one to retirement; an idiom issues as it is dispatched
        head = np.maximum(head, (table[:, layout.LATENCY] | table[:, layout.USE_COUNT]) > 0)
        tail += 1
    _longest_paths(links, head, tail)
    return Paths(links, carried, head, tail)


def job_paths(problems: Problems, paths: Paths) -> tuple[Ints, Ints]:
    """The head and the tail of each job's first operation; zero for a job with none."""
    first = np.where(np.diff(problems.job_start), problems.job_start[:-1], len(paths.head))
    zero = np.int32(0)
    return np.append(paths.head, zero)[first], np.append(paths.tail, zero)[first]


def ordered_pairs(problems: Problems) -> tuple[Ints, Ints]:
    """Operations that issue in sequence: the ends of each edge, and neighbours in a job."""
    starts, stops = problems.job_start[:-1], problems.job_start[1:]
    after = np.repeat(np.arange(len(starts)), np.diff(problems.pred_start))
    real = (stops > starts)[after] & (stops > starts)[problems.preds]
    inner = spans(starts, np.maximum(stops - 1, starts))
    return (
        np.concatenate([stops[problems.preds[real]] - 1, inner]),
        np.concatenate([starts[after[real]], inner + 1]),
    )


def _sequence_links(problems: Problems) -> Ints:
    before, after = ordered_pairs(problems)
    return np.stack([before, after, separation(problems.ops, before, after)], axis=1)


def separation(ops: Operations, before: NDArray, after: NDArray) -> Ints:
    """The least cycles between two operations that an in-order core issues in this sequence."""
    gaps = np.empty(len(before), np.int32)
    _separate(ops, before.astype(np.int32), after.astype(np.int32), gaps)
    return gaps


@numeric
def _separate(ops: Operations, before: Ints, after: Ints, gaps: Ints) -> None:
    table, width = ops.table, ops.core[layout.ISSUE_WIDTH]
    for pair in range(len(gaps)):
        first, second = before[pair], after[pair]
        slots, more = table[first, layout.MICRO_OPS], table[second, layout.MICRO_OPS]
        gap = max(0, slots + (more if more <= width else 0) - 1) // width
        if table[second, layout.TRAITS] & layout.BEGINS_GROUP and slots <= width:
            gap = max(gap, 1)
        if not (table[first, layout.TRAITS] | table[second, layout.TRAITS]) & (
            layout.WRITES_OUT_OF_ORDER
        ):
            gap = max(gap, table[first, layout.LATENCY] - table[second, layout.FIRST_WRITE])
        for use in range(table[first, layout.USE_COUNT]):
            unit = table[first, layout.USES + 3 * use + layout.RESOURCE]
            if ops.resources[unit, layout.PIPES] == 1:
                for other in range(table[second, layout.USE_COUNT]):
                    if table[second, layout.USES + 3 * other + layout.RESOURCE] == unit:
                        gap = max(gap, table[first, layout.USES + 3 * use + layout.CYCLES])
        gaps[pair] = gap


@numeric
def _longest_paths(links: Ints, head: Ints, tail: Ints) -> None:
    for link in range(len(links)):
        after = links[link, AFTER]
        head[after] = max(head[after], head[links[link, BEFORE]] + links[link, GAP])
    for link in range(len(links) - 1, -1, -1):
        before = links[link, BEFORE]
        tail[before] = max(tail[before], tail[links[link, AFTER]] + links[link, GAP])
