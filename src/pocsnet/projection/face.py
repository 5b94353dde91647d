"""The gradient of the converged EPOCS, from the face on which the projection lies.

Let N hold the constraints that hold y. Write x - y = N'p, and the incoming gradient as g = h + N'q
with N h = 0. Then the gradients are h for x, q for the limits, and -(p h' + q y') for N. Where
constraints are redundant, p and q are the solutions of least norm for their unit normals.
"""

import numpy as np

from pocsnet.jit import fused, kernel, numeric, outlined
from pocsnet.projection.active_set import FAR_FROM_DEPENDENT
from pocsnet.projection.basis import Basis, bind_row, express, new_basis, orthogonalise
from pocsnet.projection.equalities import (
    Equalities,
    begin_with,
    forget,
    load_normal,
    new_equalities,
)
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
from pocsnet.projection.rows import Polytope, add_row, add_to_row, inverse_length, load_row, select
from pocsnet.projection.solution import BINDING, TOUCHING
from pocsnet.projection.working_set import MAX_GAIN, OWN_NOISE, data_noise


@numeric
def _span_face(
    polytope: Polytope,
    kinds: np.ndarray,
    scales: np.ndarray,
    noise: float,
    basis: Basis,
    equalities: Equalities,
    normal: np.ndarray,
    redundant: np.ndarray,
) -> int:
    """Fill the basis with the constraints of `kinds`. List the redundant rows; return how many."""
    rows, bounds, count = len(scales), 0, 0
    for column in range(len(polytope.lower)):
        basis.side[column] = kinds[rows + column]
        bounds += kinds[rows + column] != 0
    if bounds == 0 and rows > polytope.inequalities:
        begin_with(equalities, basis, polytope, scales, normal)
        for slot in range(basis.counts[0]):
            kinds[basis.rows[slot]] = 0
    else:
        basis.counts[0], basis.counts[1], basis.counts[2] = 0, bounds, 0
    for kind in (BINDING, TOUCHING):
        for row in range(rows):
            if kinds[row] == kind:
                first = load_normal(equalities, basis, polytope, row, scales[row], normal)
                square = orthogonalise(basis, normal, first)
                independent = square > FAR_FROM_DEPENDENT
                if not independent:
                    condition = express(basis, polytope, 0)
                    data = noise * min(condition, MAX_GAIN) if kind == TOUCHING else 0.0
                    independent = square > max(OWN_NOISE * condition, data) ** 2
                if independent:
                    bind_row(basis, row, scales[row], normal, square)
                else:
                    redundant[count] = row
                    count += 1
    return count


@outlined
def _coefficients(basis: Basis, polytope: Polytope, vector: np.ndarray, out: np.ndarray) -> None:
    """Reduce `vector` to its remainder. If `out` has room, write there the coefficients of the
    rows, and then of the bounds."""
    orthogonalise(basis, vector, 0)
    if len(out):
        express(basis, polytope, 0)
        assign(out, basis.along_rows[: basis.counts[0]])
        if basis.counts[1]:
            assign(out[basis.counts[0] :], basis.along_bounds)


@kernel
def _solve_gram(factor: np.ndarray, vectors: np.ndarray) -> None:
    """Multiply each of `vectors` by the inverse of I + F F', where F is `factor`."""
    size, start = len(factor), 0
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
    basis: Basis,
    polytope: Polytope,
    redundant: np.ndarray,
    scales: np.ndarray,
    normal: np.ndarray,
    both: np.ndarray,
) -> np.ndarray:
    """Spread the two rows of coefficients in `both` over the redundant rows too, at least norm.

    If those rows are C times the basis, their shares of coefficients v are (I + C C')^-1 C v, or
    C (I + C'C)^-1 v, which is cheaper at the tip of a cone. Return those shares.
    """
    count, width = len(redundant), basis.counts[0] + (len(normal) if basis.counts[1] else 0)
    expansion, shares = np.empty((count, width)), np.empty((2, count))
    for extra, row in enumerate(redundant):
        load_row(normal, scales[row], polytope, row)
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
    return shares


@fused
def _load_forces(
    basis: Basis, polytope: Polytope, duals: np.ndarray, push: np.ndarray, out: np.ndarray
) -> None:
    """The coefficients of `push` = x - y, as from `_coefficients`. The rows' are known: found
    afresh, they would take in the rounding of the largest."""
    for slot in range(basis.counts[0]):
        out[slot] = duals[basis.rows[slot]] / basis.factors[slot]
    for row in range(len(duals) if basis.counts[1] else 0):
        if duals[row]:
            add_row(push, -duals[row], polytope, row)
    for column in range(len(push) if basis.counts[1] else 0):
        out[basis.counts[0] + column] = push[column] * basis.side[column]


def backward(
    x: np.ndarray,
    batch: Polytope,
    rounding: float,
    value: np.ndarray,
    contacts: np.ndarray,
    h: np.ndarray,
    p: np.ndarray,
    q: np.ndarray,
) -> None:
    """`h` starts as the incoming gradient, `p` as the rows' multipliers and `q` as zeros, for the
    rows and then the coordinates. If only x needs a gradient, `p` and `q` have no columns."""
    _backward(x, batch, rounding, value, contacts, h, p if q.size else None, q)


@kernel
def _backward(
    x: np.ndarray,
    batch: Polytope,
    rounding: float,
    value: np.ndarray,
    contacts: np.ndarray,
    h: np.ndarray,
    p: np.ndarray | None,
    q: np.ndarray,
) -> None:
    """If `p` is None, Numba does not compile the part that only the data's gradients need."""
    rows, size, noise = batch.b.shape[1], x.shape[1], data_noise(rounding)
    basis, equalities = new_basis(rows, size), new_equalities(batch, size)
    normal, scales, redundant = np.empty(size), np.zeros(rows), np.empty(rows, np.int64)
    kinds, both = np.empty(contacts.shape[1]), np.empty((2, rows + size if q.size else 0))
    for index in range(len(x)):
        polytope = select(batch, index)
        if index < len(batch.entries):
            set_all(scales, 0.0)
            forget(equalities)
        if size and np.isnan(value[index, 0]):
            set_all(h[index], 0.0)
            continue
        assign(kinds, contacts[index])
        for row in range(rows):
            if kinds[row] and not scales[row]:
                scales[row] = inverse_length(polytope, row)
        count = _span_face(polytope, kinds, scales, noise, basis, equalities, normal, redundant)
        _coefficients(basis, polytope, h[index], both[1])
        if p is None:
            continue
        if count:
            assign(normal, x[index])
            add_scaled(normal, -1.0, value[index])
            _load_forces(basis, polytope, p[index], normal, both[0])
            shares = _share(basis, polytope, redundant[:count], scales, normal, both)
            for extra, row in enumerate(redundant[:count]):
                p[index, row] += shares[0, extra] * scales[row]
                q[index, row] = shares[1, extra] * scales[row]
        for slot in range(basis.counts[0]):
            row = basis.rows[slot]
            p[index, row] = both[0, slot] * scales[row] if count else p[index, row]
            q[index, row] = both[1, slot] * scales[row]
        for column in range(size if basis.counts[1] else 0):
            q[index, rows + column] = basis.side[column] * both[1, basis.counts[0] + column]


@kernel
def add_data_gradients(
    batch: Polytope,
    y: np.ndarray,
    contacts: np.ndarray,
    h: np.ndarray,
    p: np.ndarray,
    q: np.ndarray,
    grads: Polytope,
) -> None:
    """`grads.entries` is empty if A needs no gradient."""
    rows = batch.b.shape[1]
    for index in range(len(y)):
        polytope, sums = select(batch, index), select(grads, index)
        for row in range(rows):
            if contacts[index, row]:
                sums.b[row] += q[index, row]
                if len(sums.entries):
                    add_to_row(sums, row, -p[index, row], h[index])
                    add_to_row(sums, row, -q[index, row], y[index])
        for column in range(len(polytope.lower)):
            side = contacts[index, rows + column]
            if side:
                pinned = polytope.lower[column] == polytope.upper[column]
                upper_share = 0.5 if pinned else (1 + side) / 2
                sums.upper[column] += upper_share * q[index, rows + column]
                sums.lower[column] += (1 - upper_share) * q[index, rows + column]
