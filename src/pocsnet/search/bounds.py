"""Cycle counts that no valid order can beat on the simulator."""

import numpy as np
from numpy.typing import NDArray

from pocsnet.cpu import layout
from pocsnet.cpu.layout import Ints, Operations
from pocsnet.jit import fused, numeric
from pocsnet.search.paths import AFTER, BEFORE, GAP, Paths, paths_of, separation
from pocsnet.search.problems import Longs, Problems, starts_of

MOST_RECURRENCES = 48  # followed in one loop, each in linear time


def lower_bounds(problems: Problems) -> NDArray[np.float64]:
    """A bound on the cycles of each block; for a loop, on those of one iteration."""
    return total_bounds(problems, paths_of(problems)) / problems.passes


def total_bounds(problems: Problems, paths: Paths) -> Longs:
    """A bound on `cost.total_cycles`, from paths, recurrences, units and issue slots."""
    bounds = np.zeros(len(problems.is_loop), np.int64)
    op_start = problems.job_start[problems.block_start]
    passes = problems.passes
    work, hold, capacity = demands(problems.ops)
    for resource, pipes in enumerate(capacity):
        head, tail = paths.head, paths.tail - hold[resource]
        if resource == len(capacity) - 1 and not problems.in_order:
            head = np.zeros_like(head)  # slots limit dispatch, which need not wait for operands
        _raise_to_load(op_start, passes, work[resource], pipes, head, tail, bounds)
    link_start = np.searchsorted(paths.links[:, AFTER], np.arange(len(paths.head) + 1))
    carried_start = np.searchsorted(paths.carried[:, AFTER], op_start)
    distance = np.empty(len(paths.head), np.int64)
    _raise_to_paths(op_start, passes, paths, link_start, carried_start, distance, bounds)
    if problems.in_order:
        _raise_to_sequence(problems, paths, bounds)
    return bounds


def demands(ops: Operations) -> tuple[Ints, Ints, Longs]:
    """For each resource and last the issue slots: each operation's work, its cycles, the pipes."""
    width = ops.core[layout.ISSUE_WIDTH]
    work, hold = np.zeros((2, len(ops.resources) + 1, len(ops.table)), np.int32)
    _add_uses(ops, work, hold)
    slots = work[-1] = ops.table[:, layout.MICRO_OPS]
    hold[-1] = np.where(slots <= width, 1, (slots + 2 * width - 2) // width)
    return work, hold, np.append(ops.resources[:, layout.PIPES], width).astype(np.int64)


@numeric
def _add_uses(ops: Operations, work: Ints, hold: Ints) -> None:
    for op in range(len(ops.table)):
        taken = 0
        for use in range(ops.table[op, layout.USE_COUNT]):
            used = ops.table[op, layout.USES + 3 * use + layout.RESOURCE]
            cycles = ops.table[op, layout.USES + 3 * use + layout.CYCLES]
            units = ops.resources[used, layout.MEMBERS] or 1 << used
            # The simulator drops a use whose units the operation's narrower uses have taken.
            if not units & taken:
                for resource in range(len(ops.resources)):
                    if not units & ~(ops.resources[resource, layout.MEMBERS] or 1 << resource):
                        work[resource, op] += cycles
                        hold[resource, op] = max(hold[resource, op], cycles)
            taken |= units


@fused
def time_for_load(head: int, load: int, pipes: int, tail: int) -> int:
    """Any set of operations takes its least head, then its work, then its least tail."""
    return head + (load + pipes - 1) // pipes + tail


@numeric
def _raise_to_load(
    op_start: Ints, passes: Longs, work: Ints, pipes: int, head: Ints, tail: Ints, bounds: Longs
) -> None:
    """Try the block's prefixes and suffixes."""
    for block in range(len(passes)):
        start, stop = op_start[block], op_start[block + 1]
        for backwards in range(2):
            load, least_head, least_tail = 0, 1 << 30, 1 << 30
            for index in range(stop - start):
                op = stop - 1 - index if backwards else start + index
                if work[op]:
                    load += work[op] * passes[block]
                    least_head, least_tail = min(least_head, head[op]), min(least_tail, tail[op])
                    # Comparing first spares a division.
                    if load > (bounds[block] - least_head - least_tail) * pipes:
                        bounds[block] = time_for_load(least_head, load, pipes, least_tail)


@numeric
def _raise_to_paths(
    op_start: Ints,
    passes: Longs,
    paths: Paths,
    link_start: Longs,
    carried_start: Longs,
    distance: Longs,
    bounds: Longs,
) -> None:
    """The critical path, and each path that leads from an operation to itself one pass later."""
    links, carried = paths.links, paths.carried
    for block in range(len(passes)):
        for op in range(op_start[block], op_start[block + 1]):
            bounds[block] = max(bounds[block], paths.head[op] + paths.tail[op])
        first = carried_start[block]
        for edge in range(first, min(carried_start[block + 1], first + MOST_RECURRENCES)):
            source, sink = carried[edge, AFTER], carried[edge, BEFORE]
            for op in range(source, sink + 1):
                distance[op] = 0 if op == source else layout.NEVER
            for link in range(link_start[source + 1], link_start[sink + 1]):
                before, after = links[link, BEFORE], links[link, AFTER]
                if before >= source:
                    distance[after] = max(distance[after], distance[before] + links[link, GAP])
            period = distance[sink] + carried[edge, GAP]
            once = paths.head[source] + paths.tail[source]
            bounds[block] = max(bounds[block], (passes[block] - 1) * period + once)


def _raise_to_sequence(problems: Problems, paths: Paths, bounds: Longs) -> None:
    """In a loop with one last job, every pass starts after that job and must reach it again."""
    sinks = np.diff(starts_of(np.diff(problems.succ_start) == 0)[problems.block_start])
    for block in np.flatnonzero(problems.is_loop & (sinks == 1)):
        start, stop = problems.block_start[block : block + 2]
        if not np.diff(problems.job_start[start : stop + 1]).all():
            continue
        last = problems.job_start[stop] - 1
        sources = np.flatnonzero(np.diff(problems.pred_start[start : stop + 1]) == 0) + start
        firsts = problems.job_start[sources]
        gaps = separation(problems.ops, np.full(len(firsts), last), firsts)
        period = int(paths.head[last]) + int(gaps.min())
        once = paths.head[last] + paths.tail[last]
        bounds[block] = max(bounds[block], (problems.passes[block] - 1) * period + once)
