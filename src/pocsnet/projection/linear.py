"""Small dense linear algebra, without allocation and without the cost of a call into LAPACK."""

import numpy as np

from pocsnet.jit import fused
from pocsnet.projection.lanes import Count, blocks, wide

SMALL = 64  # in a matrix below this size, testing for a zero costs more than adding it


@fused
def dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@fused
def add_scaled(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] += factor * source[index]


@fused
def eliminate(matrix: np.ndarray, start: Count, stop: int, size: int, least_pivot: float) -> None:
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
def reduce(matrix: np.ndarray, vector: np.ndarray, start: Count, stop: int, size: int) -> None:
    """Apply the same elimination to a right-hand side."""
    for pivot in range(np.uint64(start), np.uint64(stop)):
        factor = vector[pivot] * matrix[pivot, pivot]
        for row in range(pivot + np.uint64(1), np.uint64(size)):
            vector[row] -= factor * matrix[pivot, row]


@fused
def substitute(matrix: np.ndarray, vector: np.ndarray, start: Count, stop: int, size: int) -> None:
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
