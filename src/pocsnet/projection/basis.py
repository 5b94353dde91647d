"""A QR factorisation of the binding constraints, kept up to date as they come and go.

A binding bound takes no room: its coordinate is left out of Q. Working with Q, and not with a Gram
matrix, keeps nearly parallel rows apart down to an angle of rounding size.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel, outlined
from pocsnet.projection.linear import (
    add_scaled,
    assign,
    assign_scaled,
    dot,
    dot_rows,
    set_all,
    subtract_rows,
)
from pocsnet.projection.rows import Polytope, add_row, load_row, row_dot

CLEARLY_INDEPENDENT = 1e-6  # a squared remainder; closer calls are left to the active-set method


class Basis(NamedTuple):
    """On the free coordinates, normal j is the sum over i <= j of triangle[j, i] vectors[i]."""

    counts: np.ndarray  # (binding rows, binding bounds, leading rows that are still `Equalities`)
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
        np.zeros(3, np.int64),
        np.empty(rows + 1, np.int64),
        np.empty(rows + 1),
        np.empty((room, size)),
        np.empty((room, room)),
        np.zeros(size),
        np.empty(room),
        np.zeros(size),
    )


@outlined
def orthogonalise(basis: Basis, vector: np.ndarray, first: int) -> float:
    """Remove from `vector` what the basis spans, and return the squared length that remains.

    The vectors before `first` have been removed already, and their weights written.
    """
    count = basis.counts[0]
    for column in range(len(vector) if basis.counts[1] else 0):
        basis.along_bounds[column] = vector[column]
        vector[column] = 0.0 if basis.side[column] else vector[column]
    weights, square = basis.triangle[count], dot(vector, vector)
    weights[count] = 0.0
    for again in range(2):
        along = basis.along_rows
        dot_rows(basis.vectors, first, count, vector, along)
        subtract_rows(basis.vectors, first, count, along, vector)
        for i in range(first, count):
            weights[i] = along[i] + (weights[i] if again else 0.0)
        before, square, first = square, dot(vector, vector), 0
        if square >= before / 3:  # else cancellation has spoilt orthogonality, so go again
            break
    return square


@fused
def back_substitute(basis: Basis, first: int) -> float:
    """Turn `along_rows` from weights of the vectors into coefficients of the normals, from slot
    `first` on. Return 1 + their size."""
    along, size = basis.along_rows, 1.0
    for j in range(basis.counts[0] - 1, first - 1, -1):
        along[j] /= basis.triangle[j, j]
        add_scaled(along[first:], -along[j], basis.triangle[j, first:j])
        size += abs(along[j])
    return size


@outlined
def express(basis: Basis, polytope: Polytope, first: int) -> float:
    """Write what `orthogonalise` removed as a sum of normals. Return 1 + its coefficients' size.

    If no bound binds, the normals before slot `first` may be left out.
    """
    count, along = basis.counts[0], basis.along_rows
    assign(along[first:], basis.triangle[count, first:count])
    size = back_substitute(basis, first)
    if basis.counts[1]:
        for j in range(count):
            add_row(basis.along_bounds, -along[j] * basis.factors[j], polytope, basis.rows[j])
        for column in range(len(basis.side)):
            basis.along_bounds[column] *= basis.side[column]
    return size


@fused
def _set_spare(basis: Basis, remainder: np.ndarray, square: float) -> None:
    assign_scaled(basis.vectors[basis.counts[0]], 1 / math.sqrt(square), remainder)


@outlined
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
    basis.counts[2] = 0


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


@outlined
def factorise(
    basis: Basis, polytope: Polytope, candidates: int, least_square: float, normal: np.ndarray
) -> None:
    """Start afresh from `side` and the first `candidates` of `rows` and `factors`, leaving out
    those that add less than `least_square`."""
    basis.counts[0] = basis.counts[1] = basis.counts[2] = 0
    for column in range(len(normal)):
        basis.counts[1] += basis.side[column] != 0
    for slot in range(candidates):
        row, factor = basis.rows[slot], basis.factors[slot]
        load_row(normal, factor, polytope, row)
        square = orthogonalise(basis, normal, 0)
        if square > least_square and basis.counts[0] + basis.counts[1] < len(normal):
            bind_row(basis, row, factor, normal, square)
