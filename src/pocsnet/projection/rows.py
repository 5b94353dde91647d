"""A batch of polytopes {y: A y <= b, lower <= y <= upper}, with dense or sparse rows."""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, inlined, kernel, outlined
from pocsnet.projection.linear import absolute_dot, add_scaled, assign_scaled, dot, peak, set_all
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
    columns: np.ndarray  # of each entry, ascending in each row; empty if A is dense
    inequalities: int  # the rows after these are equalities


@kernel
def select(batch: Polytope, index: int) -> Polytope:
    """One sample. An operand of length one is shared by all."""
    return Polytope(
        batch.entries[min(index, len(batch.entries) - 1)],
        batch.b[min(index, len(batch.b) - 1)],
        batch.lower[min(index, len(batch.lower) - 1)],
        batch.upper[min(index, len(batch.upper) - 1)],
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
def load_row(target: np.ndarray, factor: float, polytope: Polytope, row: int) -> None:
    start, stop = polytope.starts[row], polytope.starts[row + 1]
    if stop - start == len(target):
        assign_scaled(target, factor, polytope.entries[start:stop])
    else:
        set_all(target, 0.0)
        for entry in range(start, stop):
            target[polytope.columns[entry]] = factor * polytope.entries[entry]


@fused
def add_to_row(polytope: Polytope, row: int, factor: float, vector: np.ndarray) -> None:
    """Add to the stored entries only. This is for a `Polytope` that holds gradients."""
    start, stop = polytope.starts[row], polytope.starts[row + 1]
    if stop - start == len(vector):
        add_scaled(polytope.entries[start:stop], factor, vector)
    else:
        for entry in range(start, stop):
            polytope.entries[entry] += factor * vector[polytope.columns[entry]]


@outlined
def absolute_row_dot(polytope: Polytope, row: int, vector: np.ndarray) -> float:
    start, stop = polytope.starts[row], polytope.starts[row + 1]
    if stop - start == len(vector):
        return absolute_dot(polytope.entries[start:stop], vector)
    size = 0.0
    for entry in range(start, stop):
        size += abs(polytope.entries[entry] * vector[polytope.columns[entry]])
    return size


@fused
def row_size(polytope: Polytope, row: int, y: np.ndarray) -> float:
    """The size of a row's terms and of its limit. Its tolerance is relative to that."""
    return absolute_row_dot(polytope, row, y) + abs(polytope.b[row])


@inlined
def add_absolute_row(target: np.ndarray, factor: float, polytope: Polytope, row: int) -> None:
    start, stop = polytope.starts[row], polytope.starts[row + 1]
    for entry in range(start, stop):
        column = entry - start if stop - start == len(target) else polytope.columns[entry]
        target[column] += abs(factor * polytope.entries[entry])


@fused
def inverse_length(polytope: Polytope, row: int) -> float:
    """0 for a row of zeros, and NaN for one that is out of range."""
    entries = polytope.entries[polytope.starts[row] : polytope.starts[row + 1]]
    square = dot(entries, entries)
    if LEAST_SQUARE <= square < np.inf:
        return 1 / math.sqrt(square)
    return 0.0 if square < LEAST_SQUARE and peak(entries) == 0 else np.nan


@fused
def measure_rows(polytope: Polytope, inverse_lengths: np.ndarray) -> None:
    for row in range(len(inverse_lengths)):
        inverse_lengths[row] = inverse_length(polytope, row)


@fused
def screen(
    polytope: Polytope, x: np.ndarray, inverse_lengths: np.ndarray, scales: np.ndarray
) -> int:
    """Write 1 / |row|, or 0 for a row that constrains nothing, and find the plain failures."""
    finite = feasible = True
    for column in range(len(x)):
        finite &= abs(x[column]) < np.inf
    for row in range(len(scales)):
        limit = polytope.b[row]
        finite &= not (math.isnan(inverse_lengths[row]) | math.isnan(limit))
        scales[row] = inverse_lengths[row] if abs(limit) < np.inf else 0.0
        holds = (limit == 0) | ((limit > 0) & (row < polytope.inequalities))
        feasible &= (scales[row] != 0) | holds
    for column in range(len(polytope.lower)):
        lower, upper = polytope.lower[column], polytope.upper[column]
        finite &= not (math.isnan(lower) | math.isnan(upper))
        feasible &= (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if not finite:
        return Status.NOT_FINITE.value
    return Status.OK.value if feasible else Status.INFEASIBLE.value


@fused
def clamp(polytope: Polytope, y: np.ndarray) -> None:
    for column in range(len(polytope.lower)):
        y[column] = min(max(y[column], polytope.lower[column]), polytope.upper[column])


@kernel
def multiply(batch: Polytope, vectors: np.ndarray) -> np.ndarray:
    """A times each of `vectors`."""
    products = np.empty((len(vectors), len(batch.starts) - 1))
    for index in range(len(vectors)):
        polytope = select(batch, index)
        for row in range(products.shape[1]):
            products[index, row] = row_dot(polytope, row, vectors[index])
    return products


def samples_of(batch: Polytope, chosen: slice | np.ndarray) -> Polytope:
    """Some samples. What all share stays shared."""
    if isinstance(chosen, slice) and chosen.stop is None:
        return batch
    operands = (operand[chosen] if len(operand) > 1 else operand for operand in batch[:4])
    return Polytope._make([*operands, *batch[4:]])


def transpose(batch: Polytope, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `entries`, `starts` and `columns` of A', where A has `size` columns."""
    rows = len(batch.starts) - 1
    if not len(batch.columns) and batch.entries.size:
        flipped = batch.entries.reshape(-1, rows, size).mT.reshape(batch.entries.shape)
        return np.ascontiguousarray(flipped), np.arange(size + 1) * rows, batch.columns
    order = np.argsort(batch.columns, kind="stable")
    starts = np.searchsorted(batch.columns[order], np.arange(size + 1))
    return (
        batch.entries.take(order, 1),
        starts,
        np.repeat(np.arange(rows), np.diff(batch.starts))[order],
    )
