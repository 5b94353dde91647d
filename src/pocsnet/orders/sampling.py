"""Count the valid orders, and draw from them uniformly."""

import numpy as np

from pocsnet.errors import InputError
from pocsnet.jit import kernel
from pocsnet.orders.downsets import next_level, predecessor_bits
from pocsnet.orders.structure import structure

MAX_DOWN_SETS = 1 << 16  # any order on 16 jobs fits


@kernel
def _count_and_draw(precedes: np.ndarray, uniforms: np.ndarray, orders: np.ndarray) -> float:
    """Return the number of valid orders (0 if the down-sets are too many) and fill `orders`.

    A draw walks back from the full set, taking each step in proportion to the paths behind it.
    """
    n = len(precedes)
    needs = predecessor_bits(precedes, n)
    sets, paths = np.zeros((1, needs.shape[1]), np.int64), np.ones(1)
    trail, seen = [], 1
    for _ in range(n):
        level = next_level(sets, needs)
        sets = level.sets
        seen += len(sets)
        if seen > MAX_DOWN_SETS:
            return 0.0
        # The steps into one down-set form a linked list, each with the running total before it.
        arrived, latest = np.zeros(len(sets)), np.zeros(len(sets), np.int64)
        below, previous = np.empty(len(level.job)), np.empty(len(level.job), np.int64)
        for step, child in enumerate(level.child):
            below[step], previous[step], latest[child] = arrived[child], latest[child], step
            arrived[child] += paths[level.parent[step]]
        paths = arrived
        trail.append((level, arrived, latest, below, previous))
    for draw in range(len(orders)):
        row = 0
        for position in range(n - 1, -1, -1):
            level, arrived, latest, below, previous = trail[position]
            step = latest[row]
            while below[step] > uniforms[draw, position] * arrived[row]:
                step = previous[step]
            orders[draw, position], row = level.job[step], level.parent[step]
    return paths[0]


@kernel
def _shuffle(precedes: np.ndarray, order: np.ndarray, uniforms: np.ndarray) -> None:
    """Gibbs sampling: take each job out in turn, and put it back at any valid place."""
    n = len(order)
    for move, uniform in enumerate(uniforms):
        job, place = move % n, 0
        while order[place] != job:
            place += 1
        low = high = place
        while low > 0 and not precedes[order[low - 1], job]:
            low -= 1
        while high < n - 1 and not precedes[job, order[high + 1]]:
            high += 1
        target = low + int(uniform * (high - low + 1))
        while place != target:
            neighbour = place + (1 if place < target else -1)
            order[place], place = order[neighbour], neighbour
        order[place] = job


def count_orders(precedes: np.ndarray) -> float:
    """The number of valid orders, exact up to 2**53."""
    edges = structure(precedes).reduction
    total = _count_and_draw(edges, np.empty((0, 0)), np.empty((0, 0), np.int64))
    if not total:
        raise InputError(f"cannot count the valid orders: over {MAX_DOWN_SETS:,} down-sets")
    return total


def sample_orders(precedes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` valid orders, one per row.

    They are exactly uniform up to `MAX_DOWN_SETS` down-sets. Beyond that they come from a Markov
    chain whose stationary distribution is uniform.
    """
    order = structure(precedes)
    n = len(order.reduction)
    orders = np.empty((count, n), np.int64)
    if not 0 < _count_and_draw(order.reduction, rng.random((count, n)), orders) < np.inf:
        orders[:] = order.queue[:n]
        for row in orders:
            _shuffle(order.reduction, row, rng.random(4 * n * n))
    return orders
