"""A jump ahead for the active-set method, for when many bounds come and go.

That method spends a pass over all coordinates on each bound, which is quadratic on a simplex. But
given multipliers for the rows, the bounds are one clamp, so Newton's method on those multipliers
moves them all at once. Its answer is only a guess at what binds: a poor one costs time, no more.
"""

import numpy as np

from pocsnet.jit import fused, kernel, numeric
from pocsnet.projection.lanes import zeros
from pocsnet.projection.linear import assign, eliminate, reduce, set_all, substitute
from pocsnet.projection.rows import (
    Polytope,
    add_row,
    clamp,
    load_row,
    measure_rows,
    row_dot,
    screen,
    select,
)

MAX_STEPS = 50
RIDGE = 1e-9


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
        free, start = side[column], x[column]
        if len(polytope.lower):  # measured from the box, so that a masked coordinate adds nothing
            start = min(max(start, polytope.lower[column]), polytope.upper[column])
        value += (y[column] - start) * ((y[column] + start) / 2 - free) + start * (x[column] - free)
        side[column] = (free > y[column]) - (free < y[column])
    return value


@fused
def _load_normal(
    polytope: Polytope, row: int, scale: float, side: np.ndarray, normal: np.ndarray
) -> None:
    """The unit normal's part on the free coordinates."""
    load_row(normal, scale, polytope, row)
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
    start, slope = 0, 0.0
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
def _guess_multipliers(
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


@kernel
def guess_faces(x: np.ndarray, batch: Polytope) -> np.ndarray:
    """For each sample, the rows' multipliers and then the sides of the bounds."""
    rows, size = batch.b.shape[1], x.shape[1]
    guesses, scales, y = np.empty((len(x), rows + size)), np.empty(rows), np.empty(size)
    for index in range(len(x)):
        polytope = select(batch, index)
        measure_rows(polytope, scales)
        screen(polytope, x[index], scales, scales)
        assign(
            guesses[index], _guess_multipliers(polytope, scales, x[index], guesses[index, rows:], y)
        )
    return guesses
