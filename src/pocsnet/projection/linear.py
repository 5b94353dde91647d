"""Small dense linear algebra, without allocation and without the cost of a call into LAPACK."""

import numpy as np

from pocsnet.jit import fused
from pocsnet.projection.lanes import (
    WIDTH,
    Lanes,
    blocks,
    if_positive,
    largest,
    maximum,
    positions,
    total,
    wide,
)

SMALL = 64  # in a matrix below this size, testing for a zero costs more than adding it

# Vectors here have any length, so their last block overlaps the one before. That is cheaper than
# the scalar remainder of a loop that LLVM vectorises by itself.


@fused
def _last(vector: np.ndarray, size: int) -> Lanes:
    return wide(vector[size - WIDTH :])[0]


@fused
def _beyond_whole_blocks(size: int, last: Lanes) -> Lanes:
    return if_positive(positions(0) + (np.int64(size) % WIDTH - WIDTH + 1), last)


@fused
def dot(left: np.ndarray, right: np.ndarray) -> float:
    size, result = len(left), 0.0
    if size < WIDTH:
        for index in range(size):
            result += left[index] * right[index]
        return result
    sums = _beyond_whole_blocks(size, _last(left, size) * _last(right, size))
    for block in range(len(wide(left))):
        sums += wide(left)[block] * wide(right)[block]
    return total(sums)


@fused
def absolute_dot(left: np.ndarray, right: np.ndarray) -> float:
    """The size of the terms of `dot`, to which its rounding is relative."""
    size, result = len(left), 0.0
    if size < WIDTH:
        for index in range(size):
            result += abs(left[index] * right[index])
        return result
    terms = _last(left, size) * _last(right, size)
    sums = _beyond_whole_blocks(size, maximum(terms, 0 - terms))
    for block in range(len(wide(left))):
        terms = wide(left)[block] * wide(right)[block]
        sums += maximum(terms, 0 - terms)
    return total(sums)


@fused
def add_scaled(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    size = len(source)
    if size < WIDTH:
        for index in range(size):
            target[index] += factor * source[index]
        return
    last = _last(target, size) + factor * _last(source, size)
    for block in range(len(wide(source))):
        wide(target)[block] += factor * wide(source)[block]
    wide(target[size - WIDTH :])[0] = last


@fused
def assign_scaled(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    size = len(source)
    if size < WIDTH:
        for index in range(size):
            target[index] = factor * source[index]
        return
    wide(target[size - WIDTH :])[0] = factor * _last(source, size)
    for block in range(len(wide(source))):
        wide(target)[block] = factor * wide(source)[block]


@fused
def _four(matrix: np.ndarray, row: int) -> tuple[np.ndarray, ...]:
    return matrix[row], matrix[row + 1], matrix[row + 2], matrix[row + 3]


@fused
def dot_rows(
    matrix: np.ndarray, start: int, stop: int, vector: np.ndarray, out: np.ndarray
) -> None:
    """`dot` with each of these rows, four at a time."""
    size = len(vector)
    rest = stop - (stop - start) % 4 if size >= WIDTH else start
    for row in range(start, rest, 4):
        (a, b, c, d), last = _four(matrix, row), _beyond_whole_blocks(size, _last(vector, size))
        one, two = _last(a, size) * last, _last(b, size) * last
        three, four = _last(c, size) * last, _last(d, size) * last
        for block in range(len(wide(vector))):
            own = wide(vector)[block]
            one, two = one + wide(a)[block] * own, two + wide(b)[block] * own
            three, four = three + wide(c)[block] * own, four + wide(d)[block] * own
        out[row], out[row + 1] = total(one), total(two)
        out[row + 2], out[row + 3] = total(three), total(four)
    for row in range(rest, stop):
        out[row] = dot(matrix[row], vector)


@fused
def subtract_rows(
    matrix: np.ndarray, start: int, stop: int, weights: np.ndarray, vector: np.ndarray
) -> None:
    """Take from `vector` these rows times their weights, four at a time."""
    size = len(vector)
    rest = stop - (stop - start) % 4 if size >= WIDTH else start
    for row in range(start, rest, 4):
        (a, b, c, d), (p, q, r, s) = _four(matrix, row), _four(weights, row)
        last = p * _last(a, size) + q * _last(b, size) + r * _last(c, size) + s * _last(d, size)
        last = _last(vector, size) - last
        for block in range(len(wide(vector))):
            some = p * wide(a)[block] + q * wide(b)[block]
            wide(vector)[block] -= some + r * wide(c)[block] + s * wide(d)[block]
        wide(vector[size - WIDTH :])[0] = last
    for row in range(rest, stop):
        add_scaled(vector, -weights[row], matrix[row])


@fused
def peak(vector: np.ndarray) -> float:
    """The largest absolute value."""
    size, result = len(vector), 0.0
    if size < WIDTH:
        for index in range(size):
            result = max(result, abs(vector[index]))
        return result
    peaks = maximum(_last(vector, size), 0 - _last(vector, size))
    for block in range(len(wide(vector))):
        peaks = maximum(peaks, maximum(wide(vector)[block], 0 - wide(vector)[block]))
    return largest(peaks)


@fused
def highest(vector: np.ndarray) -> float:
    """The largest value, and at least 0. NaN is ignored."""
    size, result = len(vector), 0.0
    if size < WIDTH:
        for index in range(size):
            result = max(result, vector[index])
        return result
    peaks = maximum(_last(vector, size), 0.0)
    for block in range(len(wide(vector))):
        peaks = maximum(wide(vector)[block], peaks)
    return largest(peaks)


@fused
def eliminate(matrix: np.ndarray, start: int, stop: int, size: int, least_pivot: float) -> None:
    """Eliminate variables start..stop of a positive definite matrix, kept as its upper triangle.

    Their rows become those of D L' in L D L', with the pivots inverted. The rest, up to `size`,
    becomes the Schur complement. The matrix comes from `lanes.zeros`.
    """
    for pivot in range(np.uint64(start), np.uint64(stop)):
        inverse = matrix[pivot, pivot] = 1 / max(matrix[pivot, pivot], least_pivot)
        for row in range(pivot + np.uint64(1), np.uint64(size)):
            factor = matrix[pivot, row] * inverse
            if size < SMALL or factor != 0:
                for block in blocks(row, size):
                    wide(matrix)[row, block] -= factor * wide(matrix)[pivot, block]


@fused
def reduce(matrix: np.ndarray, vector: np.ndarray, start: int, stop: int, size: int) -> None:
    """Apply the same elimination to a right-hand side."""
    for pivot in range(np.uint64(start), np.uint64(stop)):
        factor = vector[pivot] * matrix[pivot, pivot]
        for row in range(pivot + np.uint64(1), np.uint64(size)):
            vector[row] -= factor * matrix[pivot, row]


@fused
def substitute(matrix: np.ndarray, vector: np.ndarray, start: int, stop: int, size: int) -> None:
    """Solve for variables start..stop of a reduced right-hand side, given the later ones."""
    for pivot in range(stop - 1, start - 1, -1):
        row, known = np.uint64(pivot), 0.0
        for column in range(np.uint64(pivot + 1), np.uint64(size)):
            known += matrix[row, column] * vector[column]
        vector[row] = (vector[row] - known) * matrix[row, row]


@fused
def assign(target: np.ndarray, source: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@fused
def set_all(target: np.ndarray, value: float) -> None:
    for index in range(len(target)):
        target[index] = value
