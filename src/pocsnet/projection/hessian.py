"""The linear system behind the converged POPOCS: Newton's step, and the implicit gradient.

The projection is P[t, i] = link(G[t, i] + r[t] + c[i] + t s[i]), where the link is exp (KL) or
max(., 0) (Euclidean), and s adds each edge's multiplier to its later job and takes it from its
earlier one. With W the slope of the link, and B the rows, columns and binding edges as a matrix,
the dual Hessian is B W B'. The block for c is diagonal and is eliminated by hand, which centres t
in each column. That leaves the n row potentials and then the edges.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel, numeric
from pocsnet.orders.structure import Structure
from pocsnet.projection.lanes import WIDTH, blocks, positions, repeat, total, wide, zeros
from pocsnet.projection.linear import eliminate, reduce, substitute
from pocsnet.projection.samples import moments, window

# Makes the singular system of the gradient solvable. A second round removes the bias it causes.
GRADIENT_RIDGE = 1e-11
_ROUNDING = 1e-14
WEAK_PIVOT = 1e-3  # the error of a logarithm is about that of the sums over the least pivot


class System(NamedTuple):
    slope: np.ndarray  # W, as [job, position]
    mass: np.ndarray  # [job]: the sum of W
    centre: np.ndarray  # [job]: the mean position under W
    give: np.ndarray  # [job]: the sum of W (t - centre)^2
    pairs: np.ndarray  # [k]: (before, after) of the edges in the system
    matrix: np.ndarray  # upper triangle
    vector: np.ndarray  # the right-hand side, and then the solution
    tilt: np.ndarray  # [job]: the s of that solution


@kernel
def new_system(size: int, edges: int) -> System:
    vectors = zeros(np.int64(5), size + edges)
    return System(
        zeros(size, size),
        vectors[0],
        vectors[1],
        vectors[2],
        np.empty((edges, 2), np.uint64),
        zeros(size + edges, size + edges),
        vectors[3],
        vectors[4],
    )


@fused
def _row_block(n: int, count: int, order: Structure, system: System, ridge: float) -> None:
    slope, matrix, diagonal = wide(system.slope), wide(system.matrix), system.tilt
    for row in range(n):
        for block in blocks(row, n + count):
            matrix[row, block] = repeat(0.0)
    for block in blocks(0, n):
        wide(diagonal)[block] = repeat(0.0)
    for job in range(n):
        mass, moment = moments(system.slope, order, job)
        inverse, squares = 1 / mass, repeat(0.0)
        for block in window(order, job):
            offset = positions(block) - moment * inverse
            squares += slope[job, block] * offset * offset
            wide(diagonal)[block] += slope[job, block]
        system.mass[job], system.centre[job], system.give[job] = (
            mass,
            moment * inverse,
            total(squares),
        )
        for t in range(order.first[job], order.stop[job]):
            weight = system.slope[job, t] * inverse
            if n <= WIDTH or weight != 0:
                for block in blocks(t, order.stop[job]):
                    matrix[t, block] -= weight * slope[job, block]
    for row in range(n):
        system.matrix[row, row] += diagonal[row] * (1 + _ROUNDING) + ridge


@fused
def assemble(
    n: int, count: int, order: Structure, system: System, ridge: float, edge_ridge: float
) -> None:
    """Build the Hessian from `slope` and the first `count` pairs, with ridges on its diagonal."""
    _row_block(n, count, order, system, ridge)
    pairs, matrix = system.pairs, system.matrix
    for edge in range(count):
        a, b, row = pairs[edge, 0], pairs[edge, 1], np.uint64(n + edge)
        for job, sign in ((a, -1.0), (b, 1.0)):
            for t in range(order.first[job], order.stop[job]):
                matrix[t, row] += sign * system.slope[job, t] * (t - system.centre[job])
        give_a, give_b = system.give[a], system.give[b]
        for other in range(edge, count):
            c, d = pairs[other, 0], pairs[other, 1]
            shared = give_a * ((a == c) - (a == d)) + give_b * ((b == d) - (b == c))
            matrix[row, np.uint64(n + other)] = shared
        matrix[row, row] += edge_ridge + _ROUNDING * matrix[row, row]


@numeric
def is_nearly_singular(n: int, count: int, order: Structure, system: System) -> bool:
    """Whether the Hessian has more weak pivots than the one for each part that the windows make."""
    assemble(n, count, order, system, GRADIENT_RIDGE, GRADIENT_RIDGE)
    eliminate(system.matrix, np.int64(0), n + count, n + count, GRADIENT_RIDGE)
    weak = 0
    for row in range(n + count):
        weak += system.matrix[row, row] > 1 / WEAK_PIVOT
    for cut in range(1, n + 1):
        crossed = False
        for job in range(n):
            crossed |= order.first[job] < cut < order.stop[job]
        weak -= not crossed
    return weak > 0


@fused
def gather_tilt(n: int, count: int, system: System) -> None:
    """Sum the edges' part of `vector` into `tilt`."""
    for job in range(n):
        system.tilt[job] = 0.0
    for edge in range(count):
        system.tilt[system.pairs[edge, 0]] -= system.vector[n + edge]
        system.tilt[system.pairs[edge, 1]] += system.vector[n + edge]


@fused
def _centre_columns(grad: np.ndarray, n: int, order: Structure, system: System) -> None:
    for job in range(n):
        level = moments(grad, order, job)[0] / system.mass[job]
        for block in window(order, job):
            wide(grad)[job, block] -= wide(system.slope)[job, block] * level


@fused
def remove_normal_part(
    grad: np.ndarray, n: int, count: int, order: Structure, system: System
) -> None:
    """Turn h = W dloss/dP into dloss/dG = h - W B' (B W B')^+ B h.

    That follows from dP = W (dG + B' dy), where the potentials y move so that B dP = 0.
    """
    size, vector, means = n + count, system.vector, system.tilt
    assemble(n, count, order, system, GRADIENT_RIDGE, GRADIENT_RIDGE)
    eliminate(system.matrix, np.int64(0), size, size, GRADIENT_RIDGE)
    _centre_columns(grad, n, order, system)
    for _ in range(2):
        for block in blocks(0, n):
            wide(vector)[block] = repeat(0.0)
        for job in range(n):
            means[job] = moments(grad, order, job)[1]
            for block in window(order, job):
                wide(vector)[block] += wide(grad)[job, block]
        for edge in range(count):
            vector[n + edge] = means[system.pairs[edge, 1]] - means[system.pairs[edge, 0]]
        reduce(system.matrix, vector, np.int64(0), size, size)
        substitute(system.matrix, vector, np.int64(0), size, size)
        gather_tilt(n, count, system)
        for job in range(n):
            tilt, centre = system.tilt[job], system.centre[job]
            for block in window(order, job):
                change = wide(vector)[block] + tilt * (positions(block) - centre)
                wide(grad)[job, block] -= wide(system.slope)[job, block] * change
        _centre_columns(grad, n, order, system)
