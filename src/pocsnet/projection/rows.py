"""A batch of polytopes {y: A y <= b, lower <= y <= upper}, with dense or sparse rows."""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.projection.linear import add_scaled, dot
from pocsnet.projection.status import Status

# A shorter row, unless it is zero, fails as not finite: its square and that square's reciprocal are
# about to leave the range of float64.
LEAST_SQUARE = 1e-280


class Polytope(NamedTuple):
    """One sample, or, with a leading dimension on the first four fields, a batch."""

    entries: np.ndarray  # of A, row after row
    b: np.ndarray
    lower: np.ndarray  # both are empty if there are no bounds
    upper: np.ndarray
    starts: np.ndarray  # [m + 1]: where each row begins in `entries`
    columns: np.ndarray  # of each entry; a row with an entry in every column needs none
    inequalities: int  # the rows after these are equalities


@kernel
def select(batch: Polytope, index: int) -> Polytope:
    """One sample. An operand of length one is shared by all."""
    return Polytope(
        batch.entries[index % len(batch.entries)],
        batch.b[index % len(batch.b)],
        batch.lower[index % len(batch.lower)],
        batch.upper[index % len(batch.upper)],
        batch.starts,
        batch.columns,
        batch.inequalities,
    )


@fused
def _sparse_dot(entries: np.ndarray, columns: np.ndarray, vector: np.ndarray) -> float:
    total = 0.0
    for entry in range(len(entries)):
        total += entries[entry] * vector[columns[entry]]
    return total


@fused
def row_dot(polytope: Polytope, row: int, vector: np.ndarray) -> float:
    start, stop = polytope.starts[row], polytope.starts[row + 1]
    if stop - start == len(vector):
        return dot(polytope.entries[start:stop], vector)
    return _sparse_dot(polytope.entries[start:stop], polytope.columns[start:stop], vector)


@fused
def add_row(target: np.ndarray, factor: float, polytope: Polytope, row: int) -> None:
    start, stop = polytope.starts[row], polytope.starts[row + 1]
    if stop - start == len(target):
        add_scaled(target, factor, polytope.entries[start:stop])
    else:
        for entry in range(start, stop):
            target[polytope.columns[entry]] += factor * polytope.entries[entry]


@fused
def add_to_row(polytope: Polytope, row: int, factor: float, vector: np.ndarray) -> None:
    """Add to the stored entries only. This is for a `Polytope` that holds gradients."""
    start, stop = polytope.starts[row], polytope.starts[row + 1]
    if stop - start == len(vector):
        add_scaled(polytope.entries[start:stop], factor, vector)
    else:
        for entry in range(start, stop):
            polytope.entries[entry] += factor * vector[polytope.columns[entry]]


@fused
def screen(polytope: Polytope, x: np.ndarray, scales: np.ndarray) -> int:
    """Write 1 / |row|, or 0 for a row that constrains nothing, and find the plain failures."""
    finite, feasible = math.isfinite(dot(x, x)), True
    for row in range(len(scales)):
        entries = polytope.entries[polytope.starts[row] : polytope.starts[row + 1]]
        square, limit = dot(entries, entries), polytope.b[row]
        finite &= math.isfinite(square) and not math.isnan(limit)
        if square < LEAST_SQUARE:
            for entry in entries:
                finite &= entry == 0
        scales[row] = 1 / math.sqrt(square) if square > 0 and math.isfinite(limit) else 0.0
        if scales[row] == 0:
            feasible &= limit >= 0 if row < polytope.inequalities else limit == 0
    for column in range(len(polytope.lower)):
        lower, upper = polytope.lower[column], polytope.upper[column]
        finite &= not (math.isnan(lower) or math.isnan(upper))
        feasible &= lower <= upper and lower < np.inf and upper > -np.inf
    if not finite:
        return Status.NOT_FINITE.value
    return Status.OK.value if feasible else Status.INFEASIBLE.value


@fused
def clamp(polytope: Polytope, y: np.ndarray) -> None:
    for column in range(len(polytope.lower)):
        y[column] = min(max(y[column], polytope.lower[column]), polytope.upper[column])


@fused
def violation(polytope: Polytope, y: np.ndarray) -> float:
    """The worst among the rows, in that row's own units."""
    worst = 0.0
    for row in range(len(polytope.b)):
        excess = row_dot(polytope, row, y) - polytope.b[row]
        worst = max(worst, excess if row < polytope.inequalities else abs(excess))
    return worst
