"""The best valid order under additive scores: a longest path through the down-sets."""

import numpy as np

from pocsnet.errors import InputError
from pocsnet.jit import kernel
from pocsnet.orders.downsets import Level, contains, next_level, predecessor_bits
from pocsnet.orders.structure import structure

BEAM = 4096  # above 3,432, the most down-sets of one size that 14 jobs can have
# Once the search is no longer exact, its beam narrows to this over n^2, which bounds its work.
BEAM_WORK = 1 << 23


@kernel
def _best_steps(level: Level, value: np.ndarray, gain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each down-set, the best total score and the step that reaches it."""
    total, chosen = np.empty(len(level.sets)), np.full(len(level.sets), -1, np.int32)
    for step in range(len(level.job)):
        child, score = level.child[step], value[level.parent[step]] + gain[level.job[step]]
        if chosen[child] < 0 or score > total[child]:
            total[child], chosen[child] = score, step
    return total, chosen


@kernel
def _most_promising(
    sets: np.ndarray, total: np.ndarray, later: np.ndarray, beam: int
) -> np.ndarray:
    """Rank by an upper bound, in which every unplaced job gets its best among the `later` rows."""
    loss = -total
    for job in range(later.shape[1]):
        best = -np.inf
        for position in range(len(later)):
            best = max(best, later[position, job])
        for row in range(len(sets)):
            loss[row] -= 0.0 if contains(sets, row, job) else best
    return np.argsort(loss, kind="mergesort")[:beam]


@kernel
def decode(scores: np.ndarray, precedes: np.ndarray, n: int, beam: int, order: np.ndarray) -> bool:
    """Write the best order of the first `n` jobs, which must have no cycle; say if it is exact."""
    needs = predecessor_bits(precedes, n)
    sets, value = np.zeros((1, needs.shape[1]), np.int64), np.zeros(1)
    trail, exact = [], True
    for position in range(n):
        level = next_level(sets, needs)
        value, chosen = _best_steps(level, value, scores[position])
        sets = level.sets
        if len(sets) > beam:
            beam = min(beam, max(BEAM_WORK // (n * n), 16))
            kept = _most_promising(sets, value, scores[position + 1 : n, :n], beam)
            sets, value, chosen, exact = sets[kept], value[kept], chosen[kept], False
        trail.append((level.parent[chosen], level.job[chosen]))
    row = 0
    for position in range(n - 1, -1, -1):
        parent, job = trail[position]
        order[position], row = job[row], parent[row]
    return exact


def best_order(
    scores: np.ndarray, precedes: np.ndarray, beam: int = BEAM
) -> tuple[np.ndarray, bool]:
    """Maximise the sum of `scores[t, order[t]]` over valid orders; return (order, is it exact).

    It is exact unless some size has more than `beam` down-sets; then the most promising are kept.
    """
    edges = structure(precedes).reduction
    scores = np.ascontiguousarray(scores, np.float64)
    if scores.shape != edges.shape:
        raise InputError(f"scores have shape {scores.shape}, but precedes has {edges.shape}")
    if beam < 1:
        raise InputError(f"beam must be at least 1, not {beam}")
    order = np.empty(len(edges), np.int64)
    return order, decode(scores, edges, len(edges), beam, order)
