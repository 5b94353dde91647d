"""Local search that simulates every trial in full, for any core and for loops."""

from typing import NamedTuple

import numpy as np

from pocsnet.cpu.layout import WINDOW, Ints
from pocsnet.cpu.pipes import wide
from pocsnet.cpu.simulate import Scratch, cycles, scratch_for
from pocsnet.jit import fused, numeric
from pocsnet.search.beam import scramble
from pocsnet.search.cost import list_operations
from pocsnet.search.problems import Flags, Longs, Problems
from pocsnet.search.standing import Standing

DRAWS_PER_TRIAL = 12  # draws that change nothing cost no trial, within this limit
TIDY_TRIALS = 100


class Climb(NamedTuple):
    """The settings of one search. The arrays have an entry for each block."""

    trials: Longs
    passes: Longs  # that a trial simulates
    goals: Longs  # a block stops when its total is down to this
    seed: int
    tidy: bool = False  # try only moves that bring the order closer to the input order


def run_climb(standing: Standing, blocks: Flags, trials: int, seed: int) -> None:
    """One local search of these blocks. A short block has few moves, and gets fewer trials."""
    if not (trials and blocks.any()):
        return
    problems = standing.problems
    sizes = problems.sizes.astype(np.int64)
    allowed = np.minimum(trials, trials * sizes**2 // 800 + 1) * blocks
    passes = _trial_passes(problems)
    goals = standing.bounds * (passes == problems.passes)
    standing.offer(climb(problems, standing.orders, Climb(allowed, passes, goals, seed)))


def tidy(standing: Standing, blocks: Flags, seed: int) -> None:
    """Take back the moves in these blocks that gain nothing.

    An out-of-order core overlaps dozens of blocks, so what a move does to the whole run cannot be
    foreseen. The fewer moves, the less there is to go wrong.
    """
    problems = standing.problems
    trials = np.minimum(TIDY_TRIALS, 4 * problems.sizes.astype(np.int64)) * blocks
    settings = Climb(trials, _trial_passes(problems), np.zeros_like(trials), seed, tidy=True)
    standing.offer(climb(problems, standing.orders, settings))


def _trial_passes(problems: Problems) -> Longs:
    """An out-of-order loop is tried on enough passes to fill the window, not on all of them."""
    if problems.in_order:
        return problems.passes
    enough = 2 + problems.ops.core[WINDOW] // np.maximum(problems.sizes, 1)
    return np.minimum(problems.passes, np.clip(enough, 3, 12))


def climb(problems: Problems, orders: Ints, settings: Climb) -> Ints:
    """Move jobs at random, and keep each move that adds no cycles."""
    orders = orders.copy()
    spare = np.empty((3, problems.sizes.max(initial=0)), np.int32)
    sequence = np.empty(len(problems.ops.table), np.int32)
    settings = settings._replace(seed=settings.seed & 0xFFFFFFFF)
    _climb(problems, orders, settings, scratch_for(problems.ops), spare, sequence)
    return orders


@fused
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


@fused
def _draw(random: int, size: int) -> tuple[int, int]:
    """Where a job stands and where it goes. Each power of two is as likely a limit on the way."""
    source = scramble(random) % size
    scales = 1
    while 2 << scales < min(size, 256):
        scales += 1
    distance = 1 + (random >> 1 & (2 << (random >> 16) % scales) - 1)
    return source, min(source + distance, size - 1) if random & 1 else max(source - distance, 0)


@fused
def _strays(order: Ints, kept: Ints, first: int, stop: int) -> bool:
    """Whether `order` is no closer to the input order than `kept` is, by squared distance."""
    closer = 0
    for position in range(first, stop):
        closer += position * (order[position] - kept[position])
    return closer <= 0


@numeric
def _climb(
    problems: Problems, orders: Ints, settings: Climb, scratch: Scratch, spare: Ints, sequence: Ints
) -> None:
    for block in range(len(settings.trials)):
        start, left = wide(problems.block_start[block]), settings.trials[block]
        order = orders[start : problems.block_start[block + 1]]
        kept, least = spare[0], 1 << 62
        for position in range(len(order)):
            kept[position], spare[2, position] = order[position], 0
        for draw in range(DRAWS_PER_TRIAL * left):
            source, target = _draw(scramble((settings.seed << 32) + draw), len(order))
            first, stop = min(source, target), max(source, target) + 1
            edge_start = problems.pred_start if source < target else problems.succ_start
            edges = problems.preds if source < target else problems.succs
            # The first draw only measures the order as it came.
            if draw and not _move(edge_start, edges, start, order, source, target, spare):
                continue
            total = least + 1
            if not (draw and settings.tidy and _strays(order, kept, first, stop)):
                count = list_operations(problems.job_start, start, order, sequence)
                total = cycles(problems.ops, sequence[:count], settings.passes[block], scratch)
                left -= 1
            origin, copy = (order, kept) if total <= least else (kept, order)
            for position in range(first, stop):
                copy[position] = origin[position]
            least = min(least, total)
            if not left or least <= settings.goals[block]:
                break
