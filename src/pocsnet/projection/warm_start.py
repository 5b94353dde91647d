"""A jump ahead for the active-set method, for when many bounds come and go.

That method spends a pass over all coordinates on each bound, which is quadratic on a simplex. But
given multipliers for the rows, the bounds are one clamp, so Newton's method on those multipliers
moves them all at once. Its answer is only a guess at what binds: a poor one costs time, no more.
"""

import numpy as np

from pocsnet.jit import fused, kernel, numeric
from pocsnet.projection.basis import Basis, bind_row, express, orthogonalise, polish
from pocsnet.projection.lanes import zeros
from pocsnet.projection.linear import add_scaled, assign, eliminate, reduce, set_all, substitute
from pocsnet.projection.rows import Polytope, add_row, clamp, row_dot

MAX_STEPS, MAX_REPAIRS = 50, 10
RIDGE = 1e-9
CLEARLY_INDEPENDENT = 1e-6  # closer calls are left to the active-set method


@numeric
def _dual(
    polytope: Polytope,
    scales: np.ndarray,
    x: np.ndarray,
    multipliers: np.ndarray,
    side: np.ndarray,
    y: np.ndarray,
) -> float:
    """The dual's value, less a constant. Leaves its point in `y`, and the bounds in `side`."""
    assign(y, x)
    value = 0.0
    for row in range(len(scales)):
        if multipliers[row]:
            add_row(y, -multipliers[row] * scales[row], polytope, row)
            value -= multipliers[row] * scales[row] * polytope.b[row]
    assign(side, y)
    clamp(polytope, y)
    for column in range(len(y)):
        free = side[column]
        value += y[column] * (y[column] / 2 - free)
        side[column] = (free > y[column]) - (free < y[column])
    return value


@fused
def _load_normal(
    polytope: Polytope, row: int, scale: float, side: np.ndarray, normal: np.ndarray
) -> None:
    """The unit normal's part on the free coordinates."""
    set_all(normal, 0.0)
    add_row(normal, scale, polytope, row)
    for column in range(len(normal)):
        normal[column] = 0.0 if side[column] else normal[column]


@kernel
def _newton_step(
    polytope: Polytope,
    scales: np.ndarray,
    multipliers: np.ndarray,
    side: np.ndarray,
    y: np.ndarray,
    change: np.ndarray,
) -> float:
    """Write the multipliers' `change`. Return the dual's slope along it."""
    rows, excess, count = np.empty(len(scales), np.int64), np.empty(len(scales)), 0
    for row in range(len(scales)):
        if scales[row]:
            rows[count] = row
            excess[count] = (row_dot(polytope, row, y) - polytope.b[row]) * scales[row]
            count += excess[count] > 0 or multipliers[row] > 0 or row >= polytope.inequalities
    gram, normal, solution = zeros(count, count), np.empty(len(y)), np.empty(count)
    for i in range(count):
        _load_normal(polytope, rows[i], scales[rows[i]], side, normal)
        for j in range(i, count):
            gram[i, j] = row_dot(polytope, rows[j], normal) * scales[rows[j]] + RIDGE * (i == j)
    start, slope = np.int64(0), 0.0
    assign(solution, excess[:count])
    eliminate(gram, start, count, count, RIDGE)
    reduce(gram, solution, start, count, count)
    substitute(gram, solution, start, count, count)
    set_all(change, 0.0)
    for i in range(count):
        change[rows[i]] = solution[i]
        slope += solution[i] * excess[i]
    return slope


@kernel
def guess_multipliers(
    polytope: Polytope, scales: np.ndarray, x: np.ndarray, side: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """One for each row's unit normal. Leaves the bounds that go with them in `side`."""
    multipliers, trial, change = np.zeros(len(scales)), np.empty(len(scales)), np.empty(len(scales))
    value = _dual(polytope, scales, x, multipliers, side, y)
    for _ in range(MAX_STEPS):
        slope, step = _newton_step(polytope, scales, multipliers, side, y, change), 1.0
        while step * slope > 1e-13 * abs(value) and step > 1e-14:
            for row in range(len(trial)):
                least = 0.0 if row < polytope.inequalities else -np.inf
                trial[row] = max(multipliers[row] + step * change[row], least)
            reached = _dual(polytope, scales, x, trial, side, y)
            if reached > value:
                break
            step /= 4
        else:
            break
        multipliers, trial, value = trial, multipliers, reached
    _dual(polytope, scales, x, multipliers, side, y)
    return multipliers


@fused
def _factorise(
    polytope: Polytope, scales: np.ndarray, guess: np.ndarray, basis: Basis, normal: np.ndarray
) -> None:
    basis.counts[0] = basis.counts[1] = 0
    for column in range(len(normal)):
        basis.counts[1] += basis.side[column] != 0
    for row in range(len(scales) - 1, -1, -1):  # equalities first
        if guess[row]:
            _load_normal(polytope, row, scales[row], basis.side, normal)
            square = orthogonalise(basis, normal)
            if square > CLEARLY_INDEPENDENT:
                bind_row(basis, row, scales[row], normal, square)


@numeric
def adopt(
    polytope: Polytope,
    scales: np.ndarray,
    x: np.ndarray,
    guess: np.ndarray,
    basis: Basis,
    normal: np.ndarray,
    y: np.ndarray,
) -> bool:
    """Project x onto the guessed face, and release constraints until no multiplier is negative.

    On success the active-set method can go on from y, with the multipliers in `basis.along_*`.
    """
    for _ in range(MAX_REPAIRS):
        _factorise(polytope, scales, guess, basis, normal)
        assign(y, x)
        for _ in range(2):  # the first leaves rounding of the size of x
            polish(polytope, basis, y)
        assign(normal, x)
        add_scaled(normal, -1.0, y)
        orthogonalise(basis, normal)
        express(basis, polytope)
        released = 0
        for slot in range(basis.counts[0]):
            if basis.along_rows[slot] < 0 and basis.rows[slot] < polytope.inequalities:
                guess[basis.rows[slot]] = 0.0
                released += 1
        for column in range(len(y)):
            if basis.side[column] and basis.along_bounds[column] < 0:
                basis.side[column] = 0.0
                released += 1
        if not released:
            return True
    return False
