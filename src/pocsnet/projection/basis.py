"""A QR factorisation of the binding constraints, kept up to date as they come and go.

A binding bound takes no room: its coordinate is left out of Q. Working with Q, and not with a Gram
matrix, keeps nearly parallel rows apart down to an angle of rounding size.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.projection.linear import add_scaled, assign, dot, set_all
from pocsnet.projection.rows import Polytope, add_row, row_dot


class Basis(NamedTuple):
    """On the free coordinates, normal j is the sum over i <= j of triangle[j, i] vectors[i]."""

    counts: np.ndarray  # (binding rows, binding bounds)
    rows: np.ndarray  # [j]: which row of A
    factors: np.ndarray  # [j]: what turns that row into its unit normal
    vectors: np.ndarray  # [i, coordinate]: orthonormal, with one spare
    triangle: np.ndarray  # [j, i], with one spare i
    side: np.ndarray  # [coordinate]: 1 at the upper bound, -1 at the lower, 0 if free
    # The coefficients that `express` finds:
    along_rows: np.ndarray  # [j]
    along_bounds: np.ndarray  # [coordinate]


@kernel
def new_basis(rows: int, size: int) -> Basis:
    room = min(rows, size) + 1
    return Basis(
        np.empty(2, np.int64),
        np.empty(room, np.int64),
        np.empty(room),
        np.empty((room, size)),
        np.empty((room, room)),
        np.empty(size),
        np.empty(room),
        np.zeros(size),
    )


@fused
def orthogonalise(basis: Basis, vector: np.ndarray) -> float:
    """Remove from `vector` what the basis spans, and return the squared length that remains."""
    count = basis.counts[0]
    for column in range(len(vector) if basis.counts[1] else 0):
        basis.along_bounds[column] = vector[column]
        vector[column] = 0.0 if basis.side[column] else vector[column]
    weights, square = basis.triangle[count], dot(vector, vector)
    set_all(weights[: count + 1], 0.0)
    for _ in range(2):
        along = basis.along_rows
        for i in range(count):
            along[i] = dot(basis.vectors[i], vector)
            weights[i] += along[i]
        for i in range(count):
            add_scaled(vector, -along[i], basis.vectors[i])
        before, square = square, dot(vector, vector)
        if square >= before / 3:  # else cancellation has spoilt orthogonality, so go again
            break
    return square


@fused
def express(basis: Basis, polytope: Polytope) -> float:
    """Write what `orthogonalise` removed as a sum of normals. Return 1 + its coefficients' size."""
    count, along, size = basis.counts[0], basis.along_rows, 1.0
    assign(along, basis.triangle[count, :count])
    for j in range(count - 1, -1, -1):
        along[j] /= basis.triangle[j, j]
        add_scaled(along, -along[j], basis.triangle[j, :j])
        size += abs(along[j])
    if basis.counts[1]:
        for j in range(count):
            add_row(basis.along_bounds, -along[j] * basis.factors[j], polytope, basis.rows[j])
        for column in range(len(basis.side)):
            basis.along_bounds[column] *= basis.side[column]
    return size


@fused
def _set_spare(basis: Basis, remainder: np.ndarray, square: float) -> None:
    spare, inverse = basis.vectors[basis.counts[0]], 1 / math.sqrt(square)
    for column in range(len(spare)):
        spare[column] = remainder[column] * inverse


@fused
def _rotate(basis: Basis, i: int, other: int, keep: float, clear: float) -> None:
    """Rotate vectors i and `other` so that a pair (keep, clear) on them becomes (length, 0)."""
    length = math.hypot(keep, clear)
    if length == 0:
        return
    cosine, sine = keep / length, clear / length
    first, second = basis.vectors[i], basis.vectors[other]
    for column in range(len(first)):
        one, two = first[column], second[column]
        first[column], second[column] = cosine * one + sine * two, cosine * two - sine * one
    for j in range(min(i, other), basis.counts[0]):
        one, two = basis.triangle[j, i], basis.triangle[j, other]
        basis.triangle[j, i] = cosine * one + sine * two
        basis.triangle[j, other] = cosine * two - sine * one


@fused
def bind_row(basis: Basis, row: int, factor: float, remainder: np.ndarray, square: float) -> None:
    """Add the normal that `orthogonalise` has just reduced to `remainder`."""
    count = basis.counts[0]
    _set_spare(basis, remainder, square)
    basis.rows[count], basis.factors[count] = row, factor
    basis.triangle[count, count] = math.sqrt(square)
    basis.counts[0] += 1


@fused
def release_row(basis: Basis, slot: int) -> None:
    basis.counts[0] -= 1
    for j in range(slot, basis.counts[0]):
        basis.rows[j], basis.factors[j] = basis.rows[j + 1], basis.factors[j + 1]
        assign(basis.triangle[j], basis.triangle[j + 1, : j + 2])
    for j in range(slot, basis.counts[0]):
        _rotate(basis, j, j + 1, basis.triangle[j, j], basis.triangle[j, j + 1])


@fused
def bind_bound(
    basis: Basis, column: int, side: float, remainder: np.ndarray, square: float
) -> None:
    """As `bind_row`. Rotations gather the whole coordinate in the spare vector."""
    spare = basis.counts[0]
    _set_spare(basis, remainder, square)
    for i in range(spare - 1, -1, -1):
        basis.triangle[i, spare] = 0.0
        _rotate(basis, spare, i, basis.vectors[spare, column], basis.vectors[i, column])
        basis.vectors[i, column] = 0.0
    basis.side[column] = side
    basis.counts[1] += 1


@fused
def release_bound(basis: Basis, column: int, polytope: Polytope) -> None:
    """Bring the coordinate back as the spare vector, and rotate its part of the normals away."""
    spare = basis.counts[0]
    unit = basis.vectors[spare]
    set_all(unit, 0.0)
    unit[column] = 1.0
    for j in range(spare):
        basis.triangle[j, spare] = basis.factors[j] * row_dot(polytope, basis.rows[j], unit)
    for i in range(spare):
        _rotate(basis, i, spare, basis.triangle[i, i], basis.triangle[i, spare])
    basis.side[column] = 0.0
    basis.counts[1] -= 1


@fused
def polish(polytope: Polytope, basis: Basis, y: np.ndarray) -> None:
    """Put y back on the binding constraints, so that its rounding is relative to y and not to x."""
    for column in range(len(polytope.lower)):
        if basis.side[column]:
            y[column] = polytope.upper[column] if basis.side[column] > 0 else polytope.lower[column]
    count, shift = basis.counts[0], basis.along_rows
    for j in range(count):
        row = basis.rows[j]
        excess = (row_dot(polytope, row, y) - polytope.b[row]) * basis.factors[j]
        shift[j] = (excess - dot(basis.triangle[j, :j], shift)) / basis.triangle[j, j]
    for i in range(count):
        add_scaled(y, -shift[i], basis.vectors[i])
