"""Small dense linear algebra, without allocation and without the cost of a call into LAPACK."""

import numpy as np

from pocsnet.jit import numeric


@numeric
def dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@numeric
def add_scaled(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] += factor * source[index]


@numeric
def eliminate(matrix: np.ndarray, start: int, stop: int, size: int, least_pivot: float) -> None:
    """Eliminate variables start..stop of a positive definite matrix, kept as its upper triangle.

    Their rows become those of D L' in L D L', with the pivots inverted. The rest, up to `size`,
    becomes the Schur complement.
    """
    for pivot in range(np.uint64(start), np.uint64(stop)):
        inverse = matrix[pivot, pivot] = 1 / max(matrix[pivot, pivot], least_pivot)
        for row in range(pivot + np.uint64(1), np.uint64(size)):
            factor = matrix[pivot, row] * inverse
            if factor != 0:
                for column in range(row, np.uint64(size)):
                    matrix[row, column] -= factor * matrix[pivot, column]


@numeric
def reduce(matrix: np.ndarray, vector: np.ndarray, start: int, stop: int, size: int) -> None:
    """Apply the same elimination to a right-hand side."""
    for pivot in range(np.uint64(start), np.uint64(stop)):
        factor = vector[pivot] * matrix[pivot, pivot]
        for row in range(pivot + np.uint64(1), np.uint64(size)):
            vector[row] -= factor * matrix[pivot, row]


@numeric
def substitute(matrix: np.ndarray, vector: np.ndarray, start: int, stop: int, size: int) -> None:
    """Solve for variables start..stop of a reduced right-hand side, given the later ones."""
    for pivot in range(stop - 1, start - 1, -1):
        row, known = np.uint64(pivot), 0.0
        for column in range(np.uint64(pivot + 1), np.uint64(size)):
            known += matrix[row, column] * vector[column]
        vector[row] = (vector[row] - known) * matrix[row, row]


@numeric
def assign(target: np.ndarray, source: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@numeric
def set_all(target: np.ndarray, value: float) -> None:
    for index in range(len(target)):
        target[index] = value
