"""Goldfarb and Idnani's dual active-set method, for one sample.

It starts at the projection of x onto some constraints and takes in one violated constraint at a
time, releasing others whose multipliers reach zero on the way. It ends after finitely many steps,
at the projection or at a proof that there is none.
"""

import numpy as np

from pocsnet.jit import fused, numeric
from pocsnet.projection.basis import (
    CLEARLY_INDEPENDENT,
    bind_bound,
    bind_row,
    express,
    factorise,
    orthogonalise,
    release_bound,
    release_row,
)
from pocsnet.projection.equalities import load_normal
from pocsnet.projection.linear import add_scaled, assign, highest, peak, set_all
from pocsnet.projection.rows import Polytope, absolute_row_dot, row_dot, row_size
from pocsnet.projection.settling import MAX_PASSES, settle
from pocsnet.projection.status import Status
from pocsnet.projection.working_set import (
    MAX_GAIN,
    NEGLIGIBLE,
    OWN_NOISE,
    VIOLATED,
    Solver,
    distance_to,
    is_pinned,
    size_of,
    spread_rounding,
    uncertainty,
)

_EXCUSED, _UNSURE, IMPATIENT = -1, -2, -3  # outcomes of `_take_in` besides the statuses
FAR_FROM_DEPENDENT = 0.01  # a squared remainder for which the condition cannot matter
ROUNDS_PER_SETTLING = 6
LAST_SHARE = 8  # a round that takes one in so many of all steps is probably the last to take any
STRICT_ROUNDS = 20  # after these, rounding itself may be what keeps constraints coming and going
MAX_UNSURE = 3


@fused
def _first_to_release(polytope: Polytope, solver: Solver, least_rate: float) -> tuple[float, int]:
    """The step at which a multiplier reaches zero, and its slot, or ~coordinate for a bound."""
    basis, step, first = solver.basis, np.inf, 0
    for slot in range(basis.counts[2], basis.counts[0]):
        rate, multiplier = basis.along_rows[slot], max(solver.row_multipliers[slot], 0.0)
        if (
            multiplier < step * rate
            and rate > least_rate
            and not solver.two_sided[basis.rows[slot]]
        ):
            step, first = multiplier / rate, slot
    for column in range(len(basis.side) if basis.counts[1] else 0):
        rate, multiplier = basis.along_bounds[column], max(solver.bound_multipliers[column], 0.0)
        if multiplier < step * rate and rate > least_rate and not is_pinned(polytope, column):
            step, first = multiplier / rate, ~column
    return step, first


@fused
def _rounding_explains(polytope: Polytope, solver: Solver, which: int, square: float) -> bool:
    """Whether rounding each entry of the data by its own size could have left this remainder.

    Where coordinates differ in scale, rows can be at a tiny angle and still be exactly known.
    """
    basis, remainder, reach = solver.basis, solver.normal, 0.0
    if which < len(solver.scales):
        reach = absolute_row_dot(polytope, which, remainder) * solver.scales[which]
    for slot in range(basis.counts[0]):
        terms = absolute_row_dot(polytope, basis.rows[slot], remainder)
        reach += abs(basis.along_rows[slot] * basis.factors[slot]) * terms
    return square <= MAX_GAIN * solver.noise * reach


@fused
def _is_excused(
    polytope: Polytope, solver: Solver, which: int, y: np.ndarray, noise: float, shared: bool
) -> bool:
    """Whether rounding by `noise` explains the violation of a row that depends on the basis.

    The gap is what would remain if y were exactly on the basis. Unless the blame may be `shared`,
    a row gets no more than its own size allows, besides this solver's rounding.
    """
    basis, gap = solver.basis, distance_to(polytope, solver, which, y)[0]
    own = largest = summed = size_of(polytope, solver.scales, which, y)
    for slot in range(basis.counts[0]):
        row, weight = basis.rows[slot], basis.along_rows[slot] * basis.factors[slot]
        if abs(basis.along_rows[slot]) > OWN_NOISE:
            size = row_size(polytope, row, y)
            gap -= weight * (row_dot(polytope, row, y) - polytope.b[row])
            summed += abs(weight) * size
            largest = max(largest, abs(basis.factors[slot]) * size)
    for column in range(len(y) if basis.counts[1] else 0):
        if abs(basis.along_bounds[column]) > OWN_NOISE:
            summed += abs(basis.along_bounds[column] * y[column])
    if not shared and which < len(solver.scales):
        largest = own
    allowance = max(noise * min(summed, MAX_GAIN * largest), OWN_NOISE * summed)
    return gap <= allowance + NEGLIGIBLE * solver.least[0]


@fused
def _take_in(
    polytope: Polytope,
    solver: Solver,
    which: int,
    distance: float,
    factor: float,
    shared: bool,
    y: np.ndarray,
) -> int:
    """Move y onto a violated constraint, keeping it on those that bind."""
    basis, normal, column = solver.basis, solver.normal, which - len(solver.scales)
    multiplier = 0.0
    while True:
        if solver.patience[0] < 0 or basis.counts[0] > solver.patience[1]:
            return IMPATIENT
        if column < 0:
            first = load_normal(solver.equalities, basis, polytope, which, factor, normal)
        else:
            set_all(normal, 0.0)
            first, normal[column] = 0, factor
        square = orthogonalise(basis, normal, first)
        first = basis.counts[2] if square > FAR_FROM_DEPENDENT else 0
        condition = express(basis, polytope, first)
        own_noise, noise = OWN_NOISE * condition, solver.noise * min(condition, MAX_GAIN)
        vanishes = square <= own_noise**2
        dependent = vanishes or (
            square <= noise**2 and _rounding_explains(polytope, solver, which, square)
        )
        partial, released = _first_to_release(polytope, solver, noise if dependent else 0.0)
        if dependent and (multiplier == 0 or partial == np.inf):
            # Rounding of the data excuses a violation only if no exchange can mend it.
            excuse = solver.noise if partial == np.inf else 0.0
            if _is_excused(polytope, solver, which, y, excuse, shared):
                return _UNSURE if multiplier else _EXCUSED
            if partial == np.inf:
                return Status.INFEASIBLE.value
        full = np.inf if vanishes else distance / square
        step = min(partial, full)
        if not step < np.inf:
            return Status.UNCONVERGED.value
        if not vanishes:
            add_scaled(y, -step, normal)
            distance -= step * square
        add_scaled(solver.row_multipliers[first:], -step, basis.along_rows[first : basis.counts[0]])
        if basis.counts[1]:
            add_scaled(solver.bound_multipliers, -step, basis.along_bounds)
        multiplier += step
        if full <= partial:
            break
        if released < 0:
            release_bound(basis, ~released, polytope)
            solver.patience[0] -= 1
        else:
            for slot in range(released, basis.counts[0] - 1):
                solver.row_multipliers[slot] = solver.row_multipliers[slot + 1]
            release_row(basis, released)
    if column < 0:
        solver.row_multipliers[basis.counts[0]] = multiplier
        bind_row(basis, which, factor, normal, square)
    else:
        solver.bound_multipliers[column] = multiplier
        bind_bound(basis, column, factor, normal, square)
        y[column] = polytope.upper[column] if factor > 0 else polytope.lower[column]
        solver.patience[0] -= 1
    return Status.OK.value


@fused
def _tolerance(
    polytope: Polytope, solver: Solver, which: int, y: np.ndarray, leniency: float
) -> float:
    size = size_of(polytope, solver.scales, which, y)
    if leniency:
        size += leniency * uncertainty(polytope, solver, which)
    return VIOLATED * size + NEGLIGIBLE * solver.least[0]


@fused
def _round(
    polytope: Polytope, solver: Solver, leniency: float, shared: bool, y: np.ndarray
) -> tuple[int, int, int]:
    """Measure every constraint and take in the violated.

    Return the outcome, how many were taken, and the constraint that it ended on.
    """
    basis, distances, taken = solver.basis, solver.distances, 0
    set_all(distances, 1.0)
    for slot in range(basis.counts[0]):
        distances[basis.rows[slot]] = 0.0
    for which in range(len(distances)):
        if distances[which]:
            distances[which] = distance_to(polytope, solver, which, y)[0]
    # No tolerance is above this, so a larger violation needs no closer look.
    clear = np.inf if leniency else 4 * VIOLATED * len(y) * max(peak(y), solver.least[0])
    # Far constraints first, since near ones are likelier to be released again.
    while True:
        threshold = highest(distances)
        if not threshold > 0:
            return Status.OK.value, taken, 0
        threshold -= threshold / 2  # which, unlike halving, cannot underflow to zero
        for which in range(len(distances) - 1, -1, -1):
            if distances[which] >= threshold:
                distance, factor = distance_to(polytope, solver, which, y)
                distances[which] = distance if distance < threshold else 0.0
                if distance >= threshold and (
                    distance > clear or distance > _tolerance(polytope, solver, which, y, leniency)
                ):
                    outcome = _take_in(polytope, solver, which, distance, factor, shared, y)
                    if outcome and outcome != _EXCUSED:
                        return outcome, taken, which
                    taken += outcome != _EXCUSED


@fused
def start_on(polytope: Polytope, solver: Solver, guess: np.ndarray) -> int:
    """Begin on the rows and the sides of the bounds that `guess` marks. Return the `passes`."""
    basis, rows, count = solver.basis, len(solver.scales), 0
    for row in range(rows - 1, -1, -1):  # equalities first
        basis.rows[count], basis.factors[count] = row, solver.scales[row]
        count += guess[row] != 0
    assign(basis.side, guess[rows:])
    factorise(basis, polytope, count, CLEARLY_INDEPENDENT, solver.normal)
    solver.patience[0] = np.inf
    return MAX_PASSES


@numeric
def solve(
    polytope: Polytope, solver: Solver, x: np.ndarray, y: np.ndarray, passes: int, shared: bool
) -> tuple[int, int, int]:
    """Go on from the basis, after settling on it in so many `passes`: none if y and the
    multipliers are exact already, and one for a rough start.

    Return the status or `IMPATIENT`, the number of constraints taken in, and the last one tried.
    If the status is infeasible, that one and those with negative coefficients prove it.
    """
    steps, rounds, unsure, leniency, exact = 0, 0, 0, 0.0, True
    while steps <= 100 * len(solver.distances):
        if passes:
            exact = settle(polytope, solver, x, y, passes)
            if passes == MAX_PASSES and not exact:
                break
            if rounds > STRICT_ROUNDS:
                leniency = min(leniency * 2 + 1e-2, 10.0)
                spread_rounding(polytope, solver, x, y)
        outcome, taken, which = _round(polytope, solver, leniency, shared, y)
        steps, rounds, unsure = steps + taken, rounds + 1, unsure + (outcome == _UNSURE)
        exact &= taken == 0 and outcome == 0
        if unsure > MAX_UNSURE:
            return Status.INFEASIBLE.value, steps, which
        if exact or outcome > 0 or outcome == IMPATIENT:
            return outcome, steps, which
        due = outcome != 0 or taken * LAST_SHARE <= steps or rounds % ROUNDS_PER_SETTLING == 0
        passes = MAX_PASSES if due else 0
    return Status.UNCONVERGED.value, steps, 0
