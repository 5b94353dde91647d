"""A positive definite metric Q = U'U, as the change of variables u = U y that makes it Euclidean.

`Scaling` and `Cholesky` do the same for weights and for a matrix. Each has one U for each sample,
or one that all share. A bad metric has a `status`, and counts as the identity.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.projection.lanes import WIDTH, wide, zeros
from pocsnet.projection.linear import add_scaled, dot
from pocsnet.projection.rows import Polytope
from pocsnet.projection.status import Status

# Relative to the diagonal. Less is rounding, and only the symmetric part counts. More is another
# matrix passed by mistake: a Cholesky factor, or weights for as many samples as coordinates.
ASYMMETRY = 1e-2
LEAST_PIVOT = 1e-15  # relative to the diagonal; a smaller one cannot be told from zero


@fused
def _subtract_rows(
    matrix: np.ndarray, row: int, weights: np.ndarray, start: int | np.int64
) -> None:
    """Take from `row` the earlier rows times `weights`, from column `start` on.

    Two blocks at a time, from the end, since a single sum would wait for each of its additions.
    """
    lanes, block = wide(matrix), np.int64(wide(matrix).shape[1] - 1)
    while block >= start // WIDTH:
        high, low = np.uint64(block), np.uint64(block - (block > 0))
        first, second = lanes[row, low], lanes[row, high]
        for earlier in range(np.uint64(row)):
            first -= weights[earlier] * lanes[earlier, low]
            second -= weights[earlier] * lanes[earlier, high]
        lanes[row, low], lanes[row, high] = first, second
        block -= 2


@kernel
def _factorise(metrics: np.ndarray, factors: np.ndarray, status: np.ndarray) -> None:
    """Write U' for each metric, or the identity for a bad one, to `factors`, which are zeros."""
    size = metrics.shape[1]
    upper, roots = zeros(size, size), np.empty(size)
    for index in range(len(metrics)):
        metric, lower, valid = metrics[index], factors[index], True
        for i in range(size):
            roots[i] = math.sqrt(abs(metric[i, i])) * math.sqrt(ASYMMETRY)
        for i in range(np.uint64(size)):
            for j in range(i, np.uint64(size)):
                upper[i, j] = (metric[i, j] + metric[j, i]) / 2
                valid &= abs(metric[i, j] - metric[j, i]) <= roots[i] * roots[j]
            _subtract_rows(upper, i, lower[i], np.int64(i))
            valid &= max(LEAST_PIVOT * metric[i, i], 0.0) < upper[i, i] < np.inf
            inverse = 1 / math.sqrt(upper[i, i])
            for j in range(i, np.uint64(size)):
                lower[j, i] = upper[i, j] = upper[i, j] * inverse
        status[index] = Status.OK.value if valid else Status.BAD_METRIC.value
        for i in range(0 if valid else size):
            for j in range(size):
                lower[i, j], upper[i, j] = i == j, 0.0
                if not math.isfinite(metric[i, j]):
                    status[index] = Status.NOT_FINITE.value


@kernel
def _divide(rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each sample's rows, or those that all share, times the inverse of its U."""
    _, count, size = rows.shape
    quotients, columns = np.empty((len(factors), count, size)), zeros(size, count)
    for index in range(len(factors)):
        own, lower, out = rows[min(index, len(rows) - 1)], factors[index], quotients[index]
        for i in range(np.uint64(size)):
            for row in range(np.uint64(count)):
                columns[i, row] = own[row, i]
            _subtract_rows(columns, i, lower[i], 0)
            inverse = 1 / lower[i, i]
            for row in range(np.uint64(count)):
                out[row, i] = columns[i, row] = columns[i, row] * inverse
    return quotients


@kernel
def _solve(vectors: np.ndarray, factors: np.ndarray, transposed: bool) -> np.ndarray:
    """The inverse of each sample's U, or of U', times its vector."""
    solutions, size = vectors.copy(), vectors.shape[1]
    for index in range(len(vectors)):
        vector, lower = solutions[index], factors[index]
        for i in range(size if transposed else 0):
            vector[i] = (vector[i] - dot(lower[i, :i], vector)) / lower[i, i]
        for i in range(-1 if transposed else size - 1, -1, -1):
            vector[i] /= lower[i, i]
            add_scaled(vector, -vector[i], lower[i, :i])
    return solutions


def _inverse(factors: np.ndarray) -> np.ndarray:
    return _divide(np.eye(factors.shape[1])[None], factors)


def _times(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each row vector times its matrix, or times the one that they share."""
    with np.errstate(all="ignore"):
        return vectors @ matrices[0] if len(matrices) == 1 else (vectors[:, None] @ matrices)[:, 0]


def _stack(*parts: np.ndarray) -> np.ndarray:
    """Concatenate along the second axis, in C order, whether or not the parts are shared."""
    ends = np.cumsum([part.shape[1] for part in parts])
    out = np.empty((max(map(len, parts)), ends[-1], *parts[0].shape[2:]))
    for part, end in zip(parts, ends, strict=True):
        out[:, end - part.shape[1] : end] = part
    return out


def _on_bounds(y: np.ndarray, batch: Polytope, sides: np.ndarray) -> np.ndarray:
    """Undo the rounding of the coordinates that a bound holds."""
    if not sides.size:
        return y
    return np.where(sides > 0, batch.upper, np.where(sides < 0, batch.lower, y))


class Scaling(NamedTuple):
    """U is diagonal, so bounds stay bounds and sparse rows stay sparse."""

    factor: np.ndarray  # [sample or 1, coordinate]
    inverse: np.ndarray
    status: np.ndarray

    @np.errstate(all="ignore")
    def point(self, y: np.ndarray) -> np.ndarray:
        """U y. A mask of the lowest number must not overflow."""
        return np.where(np.isfinite(y), np.nan_to_num(y * self.factor), y)

    def vector(self, u: np.ndarray) -> np.ndarray:
        """The inverse of `point`."""
        return u * self.inverse

    def covector(self, grad: np.ndarray) -> np.ndarray:
        """From a gradient for y to the one for u."""
        return grad * self.inverse

    def gradient(self, grad: np.ndarray) -> np.ndarray:
        """The inverse of `covector`."""
        return grad * self.factor

    def rows(self, batch: Polytope) -> Polytope:
        columns = batch.columns
        if len(columns) < batch.entries.shape[1]:
            columns = np.tile(np.arange(self.factor.shape[1]), batch.b.shape[1])
        if batch.lower.size:
            batch = batch._replace(lower=self.point(batch.lower), upper=self.point(batch.upper))
        with np.errstate(all="ignore"):
            return batch._replace(entries=batch.entries * self.inverse.take(columns, 1))

    def solution(self, u: np.ndarray, batch: Polytope, contacts: np.ndarray) -> np.ndarray:
        return _on_bounds(self.vector(u), batch, contacts[:, batch.b.shape[1] :])

    def constraints(
        self, batch: Polytope, contacts: np.ndarray, p: np.ndarray, q: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The contacts, p and q of `pocsnet.projection.face`, for the caller's constraints."""
        q[:, batch.b.shape[1] :] *= self.factor[:, : batch.lower.shape[1]]
        return contacts, p, q

    def outer(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The part of each outer product that a metric of this kind has."""
        products = left * right
        return products if len(self.factor) > 1 else products.sum(0, keepdims=True)


class Cholesky(NamedTuple):
    """The rows must be dense. Ahead of them come a row for each upper and each lower bound."""

    factor: np.ndarray  # [sample or 1, coordinate, coordinate]: U'
    inverse: np.ndarray | None  # of a U that all share, for which matrix products are quicker
    status: np.ndarray

    def point(self, y: np.ndarray) -> np.ndarray:
        return _times(y, self.factor)

    def vector(self, u: np.ndarray) -> np.ndarray:
        return _solve(u, self.factor, False) if self.inverse is None else _times(u, self.inverse.mT)

    def covector(self, grad: np.ndarray) -> np.ndarray:
        return (
            _solve(grad, self.factor, True) if self.inverse is None else _times(grad, self.inverse)
        )

    def gradient(self, grad: np.ndarray) -> np.ndarray:
        return _times(grad, self.factor.mT)

    @np.errstate(all="ignore")
    def rows(self, batch: Polytope) -> Polytope:
        size, limits, bounds = self.factor.shape[1], batch.b, 2 * batch.lower.shape[1]
        rows = batch.entries.reshape(len(batch.entries), limits.shape[1], size)
        rows = _divide(rows, self.factor) if self.inverse is None else rows @ self.inverse
        if bounds:
            inverse = _inverse(self.factor) if self.inverse is None else self.inverse
            rows = _stack(inverse, -inverse, rows)
            limits = _stack(batch.upper, -batch.lower, limits)
        entries, none = rows.reshape(len(rows), limits.shape[1] * size), np.empty((1, 0))
        starts = np.arange(limits.shape[1] + 1) * size
        return Polytope(
            entries, limits, none, none, starts, batch.columns, batch.inequalities + bounds
        )

    def _sides(self, batch: Polytope, contacts: np.ndarray) -> np.ndarray:
        bounds = batch.lower.shape[1]
        return np.where(contacts[:, :bounds], 1.0, -np.sign(contacts[:, bounds : 2 * bounds]))

    def solution(self, u: np.ndarray, batch: Polytope, contacts: np.ndarray) -> np.ndarray:
        return _on_bounds(self.vector(u), batch, self._sides(batch, contacts))

    def constraints(
        self, batch: Polytope, contacts: np.ndarray, p: np.ndarray, q: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        bounds = batch.lower.shape[1]
        upper, lower, rows = np.split(q, [bounds, 2 * bounds], 1)
        own = _stack(contacts[:, 2 * bounds :], self._sides(batch, contacts))
        return own, _stack(p[:, 2 * bounds :]), _stack(rows, upper - lower)

    def outer(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        shape = len(self.factor), 2 * len(left) // len(self.factor), left.shape[1]
        first, second = np.stack([left, right], 1) / 2, np.stack([right, left], 1)
        return first.reshape(shape).mT @ second.reshape(shape)


def change_of_variables(metrics: np.ndarray) -> Scaling | Cholesky:
    """For weights [sample, coordinate], or matrices [sample, coordinate, coordinate]."""
    if metrics.ndim == 3:
        factors, status = np.zeros(metrics.shape), np.empty(len(metrics))
        _factorise(metrics, factors, status)
        return Cholesky(factors, _inverse(factors) if len(factors) == 1 else None, status)
    status = np.where((metrics > 0).all(1), Status.OK.value, Status.BAD_METRIC.value)
    status[~np.isfinite(metrics).all(1)] = Status.NOT_FINITE
    roots = np.sqrt(np.where(status[:, None], 1.0, metrics))
    return Scaling(roots, 1 / roots, status)
