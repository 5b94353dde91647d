"""Exact logarithms, and their gradient, for a KL projection that nearly falls into separate parts.

Only tiny entries fix the potentials of such parts against each other, so Newton's method on the
sums stops long before it has found them. This goes on from there, and closes the gaps of
`pocsnet.projection.tableau`. Those are almost linear in the potentials, so Newton's method closes
them in few steps. Sweeps over the single moves keep it on course, and bring in violated edges.
"""

import math

import numpy as np

from pocsnet.jit import fused, kernel, numeric
from pocsnet.projection.lanes import blocks, wide, zeros
from pocsnet.projection.linear import add_scaled, dot, set_all
from pocsnet.projection.tableau import ZERO, Tableau, gather, new_tableau, open_edge, rates, weigh

TOLERANCE = 1e-9  # on a gap, besides the rounding of its logarithms
MAX_ROUNDS = 100
FORBIDDEN = -1e12  # a lower logarithm is a mask, and too coarsely rounded to be balanced
DRIFT = 1e-6  # the probabilities were right already, so they must not move by more than this


@kernel
def _load(
    matrix: np.ndarray, n: int, value: np.ndarray, floor: float, outside: float
) -> np.ndarray:
    """`matrix[position, job]` as [job, position], where `value` is above the floor."""
    out = zeros(n, n)
    for job in range(n):
        set_all(out[job], outside)
        for t in range(n):
            if value[t, job] > floor:
                out[job, t] = matrix[t, job]
    return out


@fused
def _gap(high: float, low: float) -> float:
    """Zero if it is closed."""
    rounding = 1e-14 * abs(max(high, low))
    return high - low if abs(high - low) > TOLERANCE + rounding else 0.0


@kernel
def _combine(tableau: Tableau, first: int, mix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The change in the logarithms and in the multipliers. Move by move, to keep exact zeros."""
    n = len(tableau.logs)
    change, push = zeros(n, n), np.zeros(len(tableau.edges))
    for index, weight in enumerate(mix):
        move = tableau.moves[first + index]
        for job in range(n if weight else 0):
            for block in blocks(0, n):
                wide(change)[job, block] += weight * rates(move, n, job, block)
        for slot in range(len(push)):
            if abs(move[3 * n + 1 + slot]) > ZERO:
                push[slot] += weight * move[3 * n + 1 + slot]
    return change, push


@kernel
def _advance(tableau: Tableau, first: int, mix: np.ndarray, step: float, ceiling: float) -> bool:
    """Step along a mix of the moves from `first` on. The step may be infinite.

    No logarithm may rise both by more than 1 and past the ceiling, and no multiplier may turn
    negative. Return whether one reached zero.
    """
    n, logs, multipliers = len(tableau.logs), tableau.logs, tableau.multipliers
    change, push = _combine(tableau, first, mix)
    for job in range(n if ceiling < np.inf else 0):
        for t in range(n):
            if change[job, t] > 0:
                step = min(step, max(ceiling - logs[job, t], 1.0) / change[job, t])
    for slot, (a, b) in enumerate(tableau.edges):
        if push[slot] < 0:
            step = min(step, multipliers[a, b] / -push[slot])
    released = False
    for slot, (a, b) in enumerate(tableau.edges):
        if push[slot] and multipliers[a, b] < np.inf:
            moved = multipliers[a, b] + step * push[slot]
            multipliers[a, b] = moved if moved > 1e-12 * multipliers[a, b] else 0.0
            released |= multipliers[a, b] == 0
    for job in range(n):
        for t in range(n):
            if change[job, t] and logs[job, t] > -np.inf:
                logs[job, t] += step * change[job, t]
    return released


@kernel
def _relax(tableau: Tableau, move: int, limit: float) -> bool:
    """Close most of one move's gap, if it is open and under `limit`. Return whether it was.

    A gap is infinite if the constraints force entries to zero, and then so is the step.
    """
    gap = _gap(*weigh(tableau, move, 0.0))
    if not gap or gap > limit:
        return False
    step = gap / dot(tableau.slopes[move], tableau.moves[move]) if math.isfinite(gap) else gap
    while 1e-3 < abs(step) < np.inf and _gap(*weigh(tableau, move, -step)) / gap < -0.1:
        step /= 2
    _advance(tableau, move, np.full(1, -np.sign(gap)), abs(step), np.inf)
    return True


@kernel
def _sweep(tableau: Tableau) -> bool:
    """Return false if there was nothing to do."""
    moved = False
    for move in range(len(tableau.pivots)):
        moved |= _relax(tableau, move, np.inf)
    for a, b in np.argwhere(tableau.multipliers == 0):
        moved |= _relax(tableau, open_edge(tableau, a, b), 0.0)
    return moved


@numeric
def _solve(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Gauss and Jordan. Near the optimum this is a scaled Hessian, which needs no pivoting."""
    for pivot in range(len(vector)):
        for row in range(len(vector)):
            if row != pivot and abs(matrix[row, pivot]) > 1e-18:
                factor = matrix[row, pivot] / matrix[pivot, pivot]
                add_scaled(matrix[row], -factor, matrix[pivot])
                vector[row] -= factor * vector[pivot]
    for pivot in range(len(vector)):
        vector[pivot] /= matrix[pivot, pivot]


@kernel
def _linearise(tableau: Tableau) -> tuple[np.ndarray, np.ndarray, float]:
    """The gaps' Jacobian, the gaps, and the largest logarithm in any gap that is still wide."""
    size, ceiling = len(tableau.pivots), -np.inf
    jacobian, gaps = np.zeros((size, size)), np.zeros(size)
    for move in range(size):
        high, low = weigh(tableau, move, 0.0)
        if not math.isfinite(high - low):
            jacobian[move, move] = 1.0
            continue
        gaps[move] = high - low
        if abs(_gap(high, low)) > 0.1:
            ceiling = max(ceiling, high, low)
        for other in range(size):
            jacobian[move, other] = dot(tableau.slopes[move], tableau.moves[other])
    return jacobian, gaps, ceiling


@kernel
def _newton_step(tableau: Tableau) -> bool:
    """Return whether it ended early, by releasing an edge."""
    jacobian, steps, ceiling = _linearise(tableau)  # the ceiling guards the levels already settled
    _solve(jacobian, steps)
    if not math.isfinite(dot(steps, steps)):
        return False
    return _advance(tableau, 0, -steps, 1.0, ceiling if ceiling > -np.inf else 0.0)


@kernel
def refine(value: np.ndarray, multipliers: np.ndarray, sums: np.ndarray) -> bool:
    """Make one sample's log P exact, and update its multipliers. `sums` is for `new_tableau`.

    A long chain of binding edges can need rates too small to be told from rounding. Then leave
    `value` as it is, and return false.
    """
    n = len(multipliers)
    logs = _load(value, n, value, FORBIDDEN, -np.inf)
    for _ in range(MAX_ROUNDS):
        if not _sweep(new_tableau(logs, multipliers, sums)):
            break
        while _newton_step(new_tableau(logs, multipliers, sums)):
            pass
    else:
        return False
    for job in range(n):
        for t in range(n):
            if not abs(math.exp(logs[job, t]) - math.exp(value[t, job])) < DRIFT:
                return False
    for job in range(n):
        for t in range(n):
            if value[t, job] > FORBIDDEN:
                value[t, job] = logs[job, t]
    return True


@kernel
def backward(
    grad: np.ndarray,
    value: np.ndarray,
    multipliers: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
    out_sums: np.ndarray,
) -> None:
    """A score changes its own logarithm, and the moves then close the gaps that this opens.

    A sum changes the linear terms, each of which is one more weight in its gap.
    """
    n = len(multipliers)
    tableau = new_tableau(_load(value, n, value, FORBIDDEN, -np.inf), multipliers, sums)
    adjoint, totals = _load(grad, n, value, -np.inf, 0.0), tableau.slopes[-1]
    jacobian, weights, _ = _linearise(tableau)
    gather(adjoint, totals)
    for move in range(len(weights)):
        weights[move] = dot(totals, tableau.moves[move])
    _solve(jacobian.T.copy(), weights)
    for move, weight in enumerate(weights):
        level = max(weigh(tableau, move, 0.0)[0], -700.0)
        add_scaled(out_sums, weight * math.exp(-level), tableau.moves[move, : len(sums)])
        add_scaled(adjoint.ravel(), -weight, tableau.shares.ravel())
    for job in range(n):
        for t in range(n):
            out[t, job] = adjoint[job, t]
