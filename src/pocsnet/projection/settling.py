"""Work out the point and the multipliers afresh from x and the binding constraints.

The active-set method's steps leave rounding of the size of the longest step in every coordinate
that they touch. After a mask of -1e38, that is all there is to the others. So its answer only says
which constraints bind, and this file decides whether they do.
"""

import numpy as np

from pocsnet.jit import fused, outlined
from pocsnet.projection.basis import Basis, back_substitute, factorise
from pocsnet.projection.linear import assign, dot, peak, set_all
from pocsnet.projection.rows import Polytope, add_row, row_dot, row_size
from pocsnet.projection.working_set import (
    NEGLIGIBLE,
    NO_FORCE,
    Solver,
    is_pinned,
    spread_rounding,
    uncertainty,
)

ROUNDING = 4e-15  # times a row's size: an excess that evaluating the row can explain
STALLED = 1e-11  # the same, for an excess that corrections no longer shrink
LAYER = 1e-8  # a correction this much smaller than the largest waits for the next pass
MAX_PASSES = 100  # enough layers for the range of float64


@fused
def _apply_bounds(polytope: Polytope, basis: Basis, unbounded: np.ndarray, y: np.ndarray) -> None:
    assign(y, unbounded)
    for column in range(len(y) if basis.counts[1] else 0):
        bound = polytope.upper[column] if basis.side[column] > 0 else polytope.lower[column]
        y[column] = bound if basis.side[column] else y[column]


@fused
def _measure(polytope: Polytope, solver: Solver, y: np.ndarray, tolerance: float) -> float:
    """Write the binding rows' excesses to `along_rows`, as zero if they are within the tolerance.
    Return the largest."""
    basis, worst = solver.basis, 0.0
    for slot in range(basis.counts[0]):
        row, factor = basis.rows[slot], basis.factors[slot]
        excess = row_dot(polytope, row, y) - polytope.b[row]
        if tolerance and (
            abs(excess) <= tolerance * abs(polytope.b[row])
            or abs(excess) <= tolerance * row_size(polytope, row, y) < np.inf
            or abs(excess * factor) <= NEGLIGIBLE * solver.least[0]
        ):
            excess = 0.0
        basis.along_rows[slot] = excess * factor
        worst = max(worst, abs(excess * factor) if excess == excess else np.inf)
    return worst


@fused
def _project_on_face(
    polytope: Polytope, solver: Solver, x: np.ndarray, y: np.ndarray, passes: int
) -> bool:
    """Write y = x - N'p on the binding constraints, and p. Return whether y reached them.

    This is iterative refinement of the seminormal equations. Corrections go along the rows
    themselves, so a coordinate takes no rounding from a row that it is not in. Those that may be
    mere rounding of larger ones are put off until the larger ones are done.
    """
    basis, unbounded, count = solver.basis, solver.bound_multipliers, solver.basis.counts[0]
    along, best, stalls, reached = basis.along_rows[:count], np.inf, 0, False
    assign(unbounded, x)
    set_all(solver.row_multipliers[:count], 0.0)
    _apply_bounds(polytope, basis, unbounded, y)
    for done in range(passes):
        tolerance = 0.0 if done == 0 else ROUNDING if stalls < 3 else STALLED
        worst = _measure(polytope, solver, y, tolerance)
        reached = worst == 0
        if reached or stalls > 5:
            break
        stalls, best = stalls + (not worst < best / 2), min(best, worst)
        for j in range(count):
            along[j] = (along[j] - dot(basis.triangle[j, :j], along)) / basis.triangle[j, j]
        back_substitute(basis, 0)
        least = LAYER * peak(along)
        for slot in range(count):
            if abs(along[slot]) >= least:
                solver.row_multipliers[slot] += along[slot]
                add_row(unbounded, -along[slot] * basis.factors[slot], polytope, basis.rows[slot])
        _apply_bounds(polytope, basis, unbounded, y)
    for column in range(len(y)):
        solver.bound_multipliers[column] = basis.side[column] * (unbounded[column] - y[column])
    return reached


@fused
def _any_pulls(polytope: Polytope, solver: Solver) -> bool:
    basis, found = solver.basis, False
    for slot in range(basis.counts[2], basis.counts[0]):
        found |= (solver.row_multipliers[slot] < 0) & (not solver.two_sided[basis.rows[slot]])
    for column in range(len(basis.side) if basis.counts[1] else 0):
        found |= (solver.bound_multipliers[column] < 0) & (not is_pinned(polytope, column))
    return found


@fused
def _release_pulling(polytope: Polytope, solver: Solver, x: np.ndarray, y: np.ndarray) -> bool:
    """Release all constraints whose multipliers are negative. Return whether there were any."""
    spread_rounding(polytope, solver, x, y)
    basis, kept, released = solver.basis, 0, False
    for slot in range(basis.counts[0]):
        row, multiplier = basis.rows[slot], solver.row_multipliers[slot]
        if solver.two_sided[row] or multiplier >= -NO_FORCE * uncertainty(polytope, solver, row):
            basis.rows[kept], basis.factors[kept] = row, basis.factors[slot]
            kept += 1
        else:
            released = True
    for column in range(len(y) if basis.counts[1] else 0):
        pulls = solver.bound_multipliers[column] < -NO_FORCE * solver.spread[column]
        if pulls and not is_pinned(polytope, column):
            basis.side[column], released = 0.0, True
    if released:
        factorise(basis, polytope, kept, 0.0, solver.normal)
    return released


@outlined
def settle(polytope: Polytope, solver: Solver, x: np.ndarray, y: np.ndarray, passes: int) -> bool:
    """Leave a state from which the active-set method can go on, whatever it has bound so far.
    Return whether y is on the binding constraints, which takes up to `MAX_PASSES` passes."""
    while True:
        reached = _project_on_face(polytope, solver, x, y, passes)
        if not (_any_pulls(polytope, solver) and _release_pulling(polytope, solver, x, y)):
            return reached
