"""The gradient of the converged EPOCS, from the face on which the projection lies.

Let N hold the unit normals that y touches. Write x - y = N'p, and the incoming gradient as
g = h + N'q with N h = 0. Then the gradients are h for x, q for the limits, and -(p h' + q y') for
N. Where normals are redundant, p and q are the solutions of least norm.
"""

import math

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.projection.active_set import BINDING, MAX_GAIN, OWN_NOISE, TOUCHING, data_noise
from pocsnet.projection.basis import Basis, bind_row, express, new_basis, orthogonalise
from pocsnet.projection.lanes import zeros
from pocsnet.projection.linear import (
    add_scaled,
    assign,
    dot,
    eliminate,
    reduce,
    set_all,
    substitute,
)
from pocsnet.projection.rows import Polytope, add_row, add_to_row, select


@fused
def _load_normal(polytope: Polytope, row: int, normal: np.ndarray) -> float:
    entries = polytope.entries[polytope.starts[row] : polytope.starts[row + 1]]
    scale = 1 / math.sqrt(dot(entries, entries))
    set_all(normal, 0.0)
    add_row(normal, scale, polytope, row)
    return scale


@fused
def _span_face(
    polytope: Polytope,
    memo: np.ndarray,
    noise: float,
    basis: Basis,
    normal: np.ndarray,
    redundant: np.ndarray,
) -> int:
    """Fill the basis with the touching constraints. List the redundant rows; return how many."""
    rows, count = len(polytope.b), 0
    basis.counts[0] = basis.counts[1] = 0
    for column in range(len(normal)):
        basis.side[column] = memo[rows + column]
        basis.counts[1] += memo[rows + column] != 0
    for kind in (BINDING, TOUCHING):
        for row in range(rows):
            if memo[row] == kind:
                scale = _load_normal(polytope, row, normal)
                square = orthogonalise(basis, normal)
                independent = square > 0.01  # by so much that the condition cannot matter
                if not independent:
                    condition = express(basis, polytope)
                    data = noise * min(condition, MAX_GAIN) if kind == TOUCHING else 0.0
                    independent = square > max(OWN_NOISE * condition, data) ** 2
                if independent:
                    bind_row(basis, row, scale, normal, square)
                else:
                    redundant[count] = row
                    count += 1
    return count


@fused
def _coefficients(basis: Basis, polytope: Polytope, vector: np.ndarray, out: np.ndarray) -> None:
    """Reduce `vector` to its remainder. Write the coefficients of the rows, then of the bounds."""
    orthogonalise(basis, vector)
    express(basis, polytope)
    assign(out, basis.along_rows[: basis.counts[0]])
    if basis.counts[1]:
        assign(out[basis.counts[0] :], basis.along_bounds)


@kernel
def _solve_gram(factor: np.ndarray, vectors: np.ndarray) -> None:
    """Multiply each of `vectors` by the inverse of I + F F', where F is `factor`."""
    size, start = len(factor), np.int64(0)
    gram = zeros(size, size)
    for row in range(size):
        for other in range(row, size):
            gram[row, other] = dot(factor[row], factor[other]) + (other == row)
    eliminate(gram, start, size, size, 1.0)
    for vector in vectors:
        reduce(gram, vector, start, size, size)
        substitute(gram, vector, start, size, size)


@kernel
def _share(
    basis: Basis, polytope: Polytope, redundant: np.ndarray, normal: np.ndarray, both: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Spread the two rows of coefficients in `both` over the redundant rows too, at least norm.

    If those rows are C times the basis, their shares of coefficients v are (I + C C')^-1 C v, or
    C (I + C'C)^-1 v, which is cheaper at the tip of a cone. Return them, and the rows' scales.
    """
    count, width = len(redundant), basis.counts[0] + (len(normal) if basis.counts[1] else 0)
    expansion, shares, scales = np.empty((count, width)), np.empty((2, count)), np.empty(count)
    for extra in range(count):
        scales[extra] = _load_normal(polytope, redundant[extra], normal)
        _coefficients(basis, polytope, normal, expansion[extra])
    if count > width:
        _solve_gram(expansion.T.copy(), both)
    for kind in range(2):
        for extra in range(count):
            shares[kind, extra] = dot(expansion[extra], both[kind])
    if count <= width:
        _solve_gram(expansion, shares)
        for kind in range(2):
            for extra in range(count):
                add_scaled(both[kind], -shares[kind, extra], expansion[extra])
    return shares, scales


@fused
def _add_row_gradient(
    grads: Polytope, row: int, p: float, q: float, h: np.ndarray, y: np.ndarray
) -> None:
    grads.b[row] += q
    if len(grads.entries):
        add_to_row(grads, row, -p, h)
        add_to_row(grads, row, -q, y)


@fused
def _add_bound_gradients(
    polytope: Polytope, side: np.ndarray, q: np.ndarray, grads: Polytope
) -> None:
    for column in range(len(side)):
        if side[column]:
            pinned = polytope.lower[column] == polytope.upper[column]
            upper_share = 0.5 if pinned else (1 + side[column]) / 2
            grads.upper[column] += upper_share * side[column] * q[column]
            grads.lower[column] += (1 - upper_share) * side[column] * q[column]


@kernel
def backward(
    x: np.ndarray,
    batch: Polytope,
    rounding: float,
    grad: np.ndarray,
    value: np.ndarray,
    memo: np.ndarray,
    out: np.ndarray,
    grads: Polytope,
    only_x: bool,
) -> None:
    """`out` and `grads` start as zeros; `grads.entries` is empty if A needs no gradient."""
    rows, size = batch.b.shape[1], x.shape[1]
    basis, normal, redundant = new_basis(rows, size), np.empty(size), np.empty(rows, np.int64)
    both = np.empty((2, rows + size))
    for index in range(len(x)):
        if not memo[index, -1]:
            continue
        polytope, y, h, p, q = select(batch, index), value[index], out[index], both[0], both[1]
        count = _span_face(polytope, memo[index], data_noise(rounding), basis, normal, redundant)
        assign(h, grad[index])
        _coefficients(basis, polytope, h, q)
        if only_x:
            continue
        sums = select(grads, index)
        assign(normal, x[index])
        add_scaled(normal, -1.0, y)
        _coefficients(basis, polytope, normal, p)
        if count:
            shares, scales = _share(basis, polytope, redundant[:count], normal, both)
            for extra, scale in enumerate(scales):
                row = redundant[extra]
                _add_row_gradient(
                    sums, row, shares[0, extra] * scale, shares[1, extra] * scale, h, y
                )
        for slot in range(basis.counts[0]):
            scale = basis.factors[slot]
            _add_row_gradient(sums, basis.rows[slot], p[slot] * scale, q[slot] * scale, h, y)
        _add_bound_gradients(polytope, basis.side, q[basis.counts[0] :], sums)
