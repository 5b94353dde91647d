"""The state of the active-set method, and the sizes to which its tolerances are relative.

Constraints are numbered: the rows of A, then one per coordinate for its two bounds. No tolerance is
relative to the length of x or y, since one masked or large coordinate would then loosen them all.
A row is judged by the size of its own terms.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, inlined, kernel, outlined
from pocsnet.projection.basis import Basis, new_basis
from pocsnet.projection.equalities import Equalities, new_equalities
from pocsnet.projection.linear import assign, peak
from pocsnet.projection.rows import Polytope, add_absolute_row, row_dot, row_size

VIOLATED = 1e-14  # times a constraint's own size
TIGHT = 1e-12  # times its `uncertainty`: a smaller slack touches
NO_FORCE = 1e-13  # times its `uncertainty`: a smaller multiplier is zero
NEGLIGIBLE = 1e-20  # times the least datum: what is left of a point that should be exactly zero
OWN_NOISE = 1e-14  # how far this solver's rounding may move a unit normal
MAX_GAIN = 30.0  # the most by which a combination of rows is taken to magnify the data's rounding


class Solver(NamedTuple):
    basis: Basis
    equalities: Equalities
    scales: np.ndarray  # [row]: 1 / its length, or 0 if it constrains nothing
    two_sided: np.ndarray  # [row]: its multiplier may have either sign
    row_multipliers: np.ndarray  # [slot in the basis]
    bound_multipliers: np.ndarray  # [coordinate]
    distances: np.ndarray  # [constraint]: how far outside, when last measured
    normal: np.ndarray
    spread: np.ndarray  # [coordinate], from `spread_rounding`
    least: np.ndarray  # [1], from `least_datum`
    # [2]: how many more bounds may change, and how many rows may bind, before another method is due
    patience: np.ndarray
    noise: float  # how far rounding of the caller's data may have moved a unit normal


@inlined
def data_noise(rounding: float) -> float:
    return max(2 * rounding, 1e-13)


@kernel
def new_solver(batch: Polytope, size: int, rounding: float) -> Solver:
    rows = batch.b.shape[1]
    return Solver(
        new_basis(rows, size),
        new_equalities(batch, size),
        np.empty(rows),
        np.empty(rows, np.bool_),
        np.zeros(min(rows, size) + 1),
        np.zeros(size),
        np.empty(rows + batch.lower.shape[1]),
        np.empty(size),
        np.zeros(size),
        np.empty(1),
        np.full(2, np.inf),
        data_noise(rounding),
    )


@fused
def is_pinned(polytope: Polytope, column: int) -> bool:
    return polytope.lower[column] == polytope.upper[column]


@fused
def distance_to(
    polytope: Polytope, solver: Solver, which: int, y: np.ndarray
) -> tuple[float, float]:
    """How far y is outside a constraint, and the factor that makes its outward unit normal."""
    scales = solver.scales
    if which >= len(scales):
        column = which - len(scales)
        above, below = y[column] - polytope.upper[column], polytope.lower[column] - y[column]
        return (above, 1.0) if above > below else (below, -1.0)
    if scales[which] == 0:
        return -np.inf, 0.0
    excess = (row_dot(polytope, which, y) - polytope.b[which]) * scales[which]
    if solver.two_sided[which] and excess < 0:
        return -excess, -scales[which]
    return excess, scales[which]


@outlined
def size_of(polytope: Polytope, scales: np.ndarray, which: int, y: np.ndarray) -> float:
    """The size of a constraint's own terms at y, as a distance."""
    if which >= len(scales):
        return abs(y[which - len(scales)])
    return row_size(polytope, which, y) * scales[which] if scales[which] else 0.0


@fused
def least_datum(polytope: Polytope, scales: np.ndarray, x: np.ndarray) -> float:
    """The smallest coordinate or limit that is not zero, or 1. No large number can raise it."""
    least = np.inf
    for column in range(len(x)):
        least = min(least, abs(x[column]) if x[column] else np.inf)
    for row in range(len(scales)):
        limit = abs(polytope.b[row]) * scales[row]
        least = min(least, limit if limit > 0 else np.inf)
    return least if least < np.inf else 1.0


@outlined
def spread_rounding(polytope: Polytope, solver: Solver, x: np.ndarray, y: np.ndarray) -> None:
    """Write for each coordinate the size to which its rounding is relative.

    That is its own, and that of the binding rows which move it. Of x no more counts than the
    largest coordinate of y: the rest is a mask or an offset, which some multiplier has taken up.
    """
    basis, own, cap = solver.basis, solver.normal, max(peak(y), solver.least[0])
    for column in range(len(y)):
        own[column] = abs(y[column]) + (0.0 if basis.side[column] else min(abs(x[column]), cap))
    assign(solver.spread, own)
    for slot in range(basis.counts[0]):
        row, factor = basis.rows[slot], basis.factors[slot]
        add_absolute_row(
            solver.spread, factor * (factor * row_size(polytope, row, own)), polytope, row
        )


@fused
def uncertainty(polytope: Polytope, solver: Solver, which: int) -> float:
    """After `spread_rounding`: the size to which a slack's or multiplier's rounding is relative."""
    return size_of(polytope, solver.scales, which, solver.spread)


@fused
def most_uncertainty(solver: Solver, y: np.ndarray) -> float:
    """A cheap bound on the `uncertainty` of all constraints that y touches."""
    return 4 * (solver.basis.counts[0] + 1) * len(y) * max(peak(y), solver.least[0])
