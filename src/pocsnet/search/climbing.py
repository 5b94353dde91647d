"""Local search that simulates every trial in full, for any core and for loops."""

import numpy as np

from pocsnet.cpu.layout import Ints
from pocsnet.cpu.simulate import Scratch, cycles, scratch_for
from pocsnet.jit import inlined, numeric
from pocsnet.search.beam import scramble
from pocsnet.search.cost import list_operations
from pocsnet.search.problems import Longs, Problems

SPANS = 5  # a job moves by up to 2, 4, ... 2 ** SPANS places
DRAWS_PER_TRIAL = 8  # draws that change nothing cost no trial, within this limit


def climb(
    problems: Problems, orders: Ints, trials: Longs, passes: Longs, goals: Longs, seed: int
) -> Ints:
    """Move jobs at random, keeping each move that does not add to the cycles of `passes` passes.

    A block stops after its `trials`, or when it is down to its goal.
    """
    orders, spare = orders.copy(), np.empty((3, len(orders)), np.int32)
    sequence = np.empty(len(problems.ops.table), np.int32)
    scratch = scratch_for(problems.ops)
    _climb(problems, orders, trials, passes, goals, seed, scratch, spare, sequence)
    return orders


@inlined
def _move(
    edge_start: Ints, edges: Ints, start: int, order: Ints, source: int, target: int, spare: Ints
) -> bool:
    """Move the job at `source` past `target`, with the jobs between that have to go along.

    `edges` lead back towards `source`. Returns whether anything changed.
    """
    moving, marked = spare[1], spare[2]
    direction = 1 if target > source else -1
    moving[0], count, place = order[source], 1, source
    marked[order[source]] = 1
    for position in range(source + direction, target + direction, direction):
        job, follows = order[position], 0
        for edge in range(edge_start[start + job], edge_start[start + job + 1]):
            follows |= marked[edges[edge] - start]
        if follows:
            moving[count], marked[job] = job, 1
            count += 1
        else:
            order[place] = job
            place += direction
    for index in range(count):
        order[place + index * direction] = moving[index]
        marked[moving[index]] = 0
    return place != source


@numeric
def _climb(
    problems: Problems,
    orders: Ints,
    trials: Longs,
    passes: Longs,
    goals: Longs,
    seed: int,
    scratch: Scratch,
    spare: Ints,
    sequence: Ints,
) -> None:
    for block in range(len(trials)):
        start, left = np.int64(problems.block_start[block]), trials[block]
        order = orders[start : problems.block_start[block + 1]]
        size, kept, least = len(order), spare[0], 1 << 62
        for position in range(size):
            kept[position], spare[2, position] = order[position], 0
        for draw in range(DRAWS_PER_TRIAL * left):
            random = scramble((seed << 32) + draw)
            source = target = scramble(random) % size
            if draw:  # the first draw measures the order as it came
                distance = 1 + (random >> 8 & (2 << (random >> 16) % SPANS) - 1)
                target = (
                    min(source + distance, size - 1) if random & 1 else max(source - distance, 0)
                )
                edge_start = problems.pred_start if random & 1 else problems.succ_start
                edges = problems.preds if random & 1 else problems.succs
                if not _move(edge_start, edges, start, order, source, target, spare):
                    continue
            count = list_operations(problems.job_start, start, order, sequence)
            total = cycles(problems.ops, sequence[:count], passes[block], scratch)
            origin, copy = (order, kept) if total <= least else (kept, order)
            for position in range(min(source, target), max(source, target) + 1):
                copy[position] = origin[position]
            least, left = min(least, total), left - 1
            if not left or least <= goals[block]:
                break
