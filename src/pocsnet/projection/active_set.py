"""The converged EPOCS: Goldfarb and Idnani's dual active-set method.

It starts at x and takes in one violated constraint at a time, releasing others whose multipliers
reach zero on the way. It ends after finitely many steps, at the projection or at a proof that there
is none. Constraints are numbered: the rows of A, then one per coordinate for its two bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.projection.basis import (
    Basis,
    bind_bound,
    bind_row,
    express,
    new_basis,
    orthogonalise,
    polish,
    release_bound,
    release_row,
)
from pocsnet.projection.linear import add_scaled, assign, dot, set_all
from pocsnet.projection.rows import Polytope, add_row, clamp, row_dot, screen, select, violation
from pocsnet.projection.status import Status
from pocsnet.projection.warm_start import adopt, guess_multipliers

# Both are relative to the size of the point.
VIOLATED = 1e-14
TIGHT = 1e-12
OWN_NOISE = 1e-14  # how far this solver's rounding may move a unit normal
MAX_GAIN = 30.0  # the most by which a combination of rows is taken to magnify the data's rounding
# What a row's entry in the memo means. A bound's entry is its side.
SLACK, TOUCHING, BINDING = 0, 1, 2
_EXCUSED, _IMPATIENT = -1, -2  # outcomes of `_take_in` besides the statuses
# A warm start costs about as much as this many changes of a bound, plus two for each row.
PATIENCE = 8
WARM_SIZE = 64  # with fewer coordinates it never pays


class Solver(NamedTuple):
    basis: Basis
    scales: np.ndarray  # [row]: 1 / its length
    row_multipliers: np.ndarray  # [slot in the basis]
    bound_multipliers: np.ndarray  # [coordinate]
    distances: np.ndarray  # [constraint]: how far outside, when last measured
    normal: np.ndarray
    widened: np.ndarray  # room for b, lower and upper
    patience: np.ndarray  # [1]: how many more bounds may change before a warm start
    noise: float  # how far rounding of the caller's data may have moved a unit normal


@fused
def data_noise(rounding: float) -> float:
    return max(2 * rounding, 1e-13)


@fused
def _distance(
    polytope: Polytope, scales: np.ndarray, which: int, y: np.ndarray
) -> tuple[float, float]:
    """How far y is outside a constraint, and the factor that makes its outward unit normal."""
    if which >= len(scales):
        column = which - len(scales)
        above, below = y[column] - polytope.upper[column], polytope.lower[column] - y[column]
        return (above, 1.0) if above > below else (below, -1.0)
    if scales[which] == 0:
        return -np.inf, 0.0
    excess = (row_dot(polytope, which, y) - polytope.b[which]) * scales[which]
    if which >= polytope.inequalities and excess < 0:
        return -excess, -scales[which]
    return excess, scales[which]


@fused
def _first_to_release(polytope: Polytope, solver: Solver, least_rate: float) -> tuple[float, int]:
    """The step at which a multiplier reaches zero, and its slot, or ~coordinate for a bound."""
    basis, step, first = solver.basis, np.inf, 0
    for slot in range(basis.counts[0]):
        rate, multiplier = basis.along_rows[slot], max(solver.row_multipliers[slot], 0.0)
        if (
            multiplier < step * rate
            and rate > least_rate
            and basis.rows[slot] < polytope.inequalities
        ):
            step, first = multiplier / rate, slot
    for column in range(len(basis.side) if basis.counts[1] else 0):
        rate, multiplier = basis.along_bounds[column], max(solver.bound_multipliers[column], 0.0)
        if multiplier < step * rate and rate > least_rate:
            step, first = multiplier / rate, ~column
    return step, first


@fused
def _take_in(
    polytope: Polytope,
    solver: Solver,
    which: int,
    distance: float,
    factor: float,
    size: float,
    y: np.ndarray,
) -> int:
    """Move y onto a violated constraint, keeping it on those that bind."""
    basis, normal, column = solver.basis, solver.normal, which - len(solver.scales)
    multiplier = 0.0
    while True:
        if solver.patience[0] < 0:
            return _IMPATIENT
        set_all(normal, 0.0)
        if column < 0:
            add_row(normal, factor, polytope, which)
        else:
            normal[column] = factor
        square = orthogonalise(basis, normal)
        condition = express(basis, polytope)
        own_noise, noise = OWN_NOISE * condition, solver.noise * min(condition, MAX_GAIN)
        dependent = square <= max(own_noise, noise) ** 2
        partial, released = _first_to_release(polytope, solver, noise if dependent else 0.0)
        # Rounding of the data excuses a small violation only if no exchange can mend it.
        excuse = noise if partial == np.inf else min(own_noise, noise)
        # `size` dates from the start of the round, and y may have grown since.
        if dependent and multiplier == 0 and distance <= excuse * max(size, math.sqrt(dot(y, y))):
            return _EXCUSED
        if dependent and partial == np.inf:
            return Status.INFEASIBLE.value
        full = distance / square if square > own_noise**2 else np.inf
        step = min(partial, full)
        if not step < np.inf:
            return Status.UNCONVERGED.value
        add_scaled(y, -step, normal)
        add_scaled(solver.row_multipliers, -step, basis.along_rows[: basis.counts[0]])
        if basis.counts[1]:
            add_scaled(solver.bound_multipliers, -step, basis.along_bounds)
        multiplier, distance = multiplier + step, distance - step * square
        if full <= partial:
            break
        if released < 0:
            release_bound(basis, ~released, polytope)
            solver.patience[0] -= 1
        else:
            assign(solver.row_multipliers[released:], solver.row_multipliers[released + 1 :])
            release_row(basis, released)
    if column < 0:
        solver.row_multipliers[basis.counts[0]] = multiplier
        bind_row(basis, which, factor, normal, square)
    else:
        solver.bound_multipliers[column] = multiplier
        bind_bound(basis, column, factor, normal, square)
        solver.patience[0] -= 1
    return Status.OK.value


@fused
def _round(polytope: Polytope, solver: Solver, size: float, y: np.ndarray) -> tuple[int, int]:
    """Measure every constraint and take in the violated. Return (status, how many were taken)."""
    basis, distances, taken = solver.basis, solver.distances, 0
    set_all(distances, 1.0)
    for slot in range(basis.counts[0]):
        distances[basis.rows[slot]] = 0.0
    for which in range(len(distances)):
        if distances[which]:
            distances[which] = _distance(polytope, solver.scales, which, y)[0]
    # Far constraints first, since near ones are likelier to be released again.
    while True:
        threshold = 0.0
        for which in range(len(distances)):
            threshold = max(threshold, distances[which])
        if not threshold > VIOLATED * size:
            return Status.OK.value, taken
        threshold = max(threshold / 2, VIOLATED * size)
        for which in range(len(distances) - 1, -1, -1):
            if distances[which] >= threshold:
                distance, factor = _distance(polytope, solver.scales, which, y)
                distances[which] = distance
                if distance >= threshold:
                    outcome = _take_in(polytope, solver, which, distance, factor, size, y)
                    if outcome > 0 or outcome == _IMPATIENT:
                        return outcome, taken
                    distances[which] = 0.0
                    taken += outcome != _EXCUSED


@fused
def _start(polytope: Polytope, solver: Solver, x: np.ndarray, y: np.ndarray) -> None:
    """Begin at the projection onto the bounds alone."""
    basis = solver.basis
    assign(y, x)
    clamp(polytope, y)
    basis.counts[0] = basis.counts[1] = 0
    solver.patience[0] = PATIENCE + 2 * len(solver.scales) if len(x) >= WARM_SIZE else np.inf
    for column in range(len(x)):
        basis.side[column] = np.sign(x[column] - y[column])
        solver.bound_multipliers[column] = abs(x[column] - y[column])
        basis.counts[1] += x[column] != y[column]


@kernel
def _start_warm(polytope: Polytope, solver: Solver, x: np.ndarray, y: np.ndarray) -> None:
    basis = solver.basis
    guess = guess_multipliers(polytope, solver.scales, x, basis.side, y)
    if adopt(polytope, solver.scales, x, guess, basis, solver.normal, y):
        assign(solver.row_multipliers, basis.along_rows[: basis.counts[0]])
        assign(solver.bound_multipliers, basis.along_bounds)
    else:
        _start(polytope, solver, x, y)
    solver.patience[0] = np.inf


@fused
def _record(
    polytope: Polytope, solver: Solver, size: float, y: np.ndarray, memo: np.ndarray
) -> None:
    """Note which constraints y touches."""
    rows = len(solver.scales)
    for row in range(rows):
        touching = solver.distances[row] >= -TIGHT * size or row >= polytope.inequalities
        memo[row] = TOUCHING if touching and solver.scales[row] else SLACK
    for slot in range(solver.basis.counts[0]):
        memo[solver.basis.rows[slot]] = BINDING
    for column in range(len(polytope.lower)):
        distance, side = _distance(polytope, solver.scales, rows + column, y)
        memo[rows + column] = side if distance >= -TIGHT * size else 0.0


@fused
def _size(x: np.ndarray, y: np.ndarray) -> float:
    """The size of y, with a floor: at the tip of a cone y is nothing but rounding."""
    return math.sqrt(dot(y, y)) + 1e-6 * math.sqrt(dot(x, x))


@fused
def _solve(
    polytope: Polytope, solver: Solver, x: np.ndarray, y: np.ndarray, memo: np.ndarray
) -> tuple[int, int]:
    """Go on from y. Return (status, constraints taken in)."""
    steps = 0
    while steps <= 100 * len(solver.distances):
        size = _size(x, y)
        status, taken = _round(polytope, solver, size, y)
        steps += taken
        if status or taken == 0:
            _record(polytope, solver, size, y, memo)
            return status, steps
        polish(polytope, solver.basis, y)
    return Status.UNCONVERGED.value, steps


@kernel
def _widen(polytope: Polytope, solver: Solver, margin: float) -> Polytope:
    """Move all inequalities and bounds outward."""
    rows, bounds, room = len(polytope.b), len(polytope.lower), solver.widened
    b, lower, upper = room[:rows], room[rows : rows + bounds], room[rows + bounds :]
    for row in range(rows):
        movable = solver.scales[row] and row < polytope.inequalities
        b[row] = polytope.b[row] + (margin / solver.scales[row] if movable else 0.0)
    for column in range(bounds):
        lower[column], upper[column] = (
            polytope.lower[column] - margin,
            polytope.upper[column] + margin,
        )
    return Polytope(
        polytope.entries, b, lower, upper, polytope.starts, polytope.columns, polytope.inequalities
    )


@kernel
def _solve_within_rounding(
    polytope: Polytope, solver: Solver, x: np.ndarray, y: np.ndarray, memo: np.ndarray
) -> tuple[int, int]:
    """Rounding can empty a polytope that has no interior. So a failure gets another try, with a
    margin of rounding size for the point reached; the margin shrinks again if that point does."""
    attempt, margin, steps = polytope, 0.0, 0
    _start(attempt, solver, x, y)
    while True:
        status, taken = _solve(attempt, solver, x, y, memo)
        steps += taken
        if status == _IMPATIENT:
            _start_warm(attempt, solver, x, y)
            continue
        fitting = 2 * solver.noise * _size(x, y)
        if not (margin == 0 < fitting if status else margin > 4 * fitting):
            clamp(polytope, y)
            return status, steps
        attempt, margin = _widen(polytope, solver, fitting), fitting
        _start(attempt, solver, x, y)


@kernel
def forward(
    x: np.ndarray,
    batch: Polytope,
    rounding: float,
    value: np.ndarray,
    memo: np.ndarray,
    info: np.ndarray,
) -> None:
    """`memo` starts as zeros, one per row and coordinate, and then one that marks success."""
    rows, size = batch.b.shape[1], x.shape[1]
    solver = Solver(
        new_basis(rows, size),
        np.empty(rows),
        np.zeros(min(rows, size) + 1),
        np.empty(size),
        np.empty(rows + batch.lower.shape[1]),
        np.empty(size),
        np.empty(rows + 2 * size),
        np.empty(1),
        data_noise(rounding),
    )
    for index in range(len(x)):
        polytope, y = select(batch, index), value[index]
        status, steps = screen(polytope, x[index], solver.scales), 0
        if not status:
            status, steps = _solve_within_rounding(polytope, solver, x[index], y, memo[index])
        if status:
            set_all(y, np.nan)
        memo[index, -1] = not status
        info[index, 0], info[index, 2] = status, steps
        info[index, 1] = np.nan if status else violation(polytope, y)
