"""The linear system behind the converged POPOCS: Newton's step, and the implicit gradient.

The projection is P[t, i] = link(G[t, i] + r[t] + c[i] + t s[i]), where the link is exp (KL) or
max(., 0) (Euclidean), and s adds each edge's multiplier to its later job and takes it from its
earlier one. With W the slope of the link, and B the rows, columns and binding edges as a matrix,
the dual Hessian is B W B'. The block for c is diagonal and is eliminated by hand, which centres t
in each column. That leaves the n row potentials and then the edges.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import kernel, numeric
from pocsnet.orders.structure import Structure
from pocsnet.projection.linear import eliminate, reduce, substitute

# Makes the singular system of the gradient solvable. A second round removes the bias it causes.
GRADIENT_RIDGE = 1e-11
_ROUNDING = 1e-14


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
    return System(
        np.empty((size, size)),
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.empty((edges, 2), np.uint64),
        np.empty((size + edges, size + edges)),
        np.empty(size + edges),
        np.empty(size),
    )


@numeric
def _row_block(n: int, count: int, order: Structure, system: System, ridge: float) -> None:
    slope, matrix = system.slope, system.matrix
    for row in range(n):
        for column in range(n + count):
            matrix[row, column] = 0.0
        matrix[row, row] = ridge
    for job in range(n):
        mass = moment = square = 0.0
        for t in range(order.first[job], order.stop[job]):
            mass += slope[job, t]
            moment += slope[job, t] * t
        inverse = 1 / mass
        centre = moment * inverse
        for t in range(order.first[job], order.stop[job]):
            weight = slope[job, t]
            if weight != 0:
                square += weight * (t - centre) ** 2
                matrix[t, t] += weight * (1 + _ROUNDING)
                weight *= inverse
                for other in range(t, order.stop[job]):
                    matrix[t, other] -= weight * slope[job, other]
        system.mass[job], system.centre[job], system.give[job] = mass, centre, square


@numeric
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
def gather_tilt(n: int, count: int, system: System) -> None:
    """Sum the edges' part of `vector` into `tilt`."""
    for job in range(n):
        system.tilt[job] = 0.0
    for edge in range(count):
        system.tilt[system.pairs[edge, 0]] -= system.vector[n + edge]
        system.tilt[system.pairs[edge, 1]] += system.vector[n + edge]


@numeric
def _centre_columns(grad: np.ndarray, n: int, order: Structure, system: System) -> None:
    for job in range(n):
        total = 0.0
        for t in range(order.first[job], order.stop[job]):
            total += grad[job, t]
        total /= system.mass[job]
        for t in range(order.first[job], order.stop[job]):
            grad[job, t] -= system.slope[job, t] * total


@numeric
def remove_normal_part(
    grad: np.ndarray, n: int, count: int, order: Structure, system: System
) -> None:
    """Turn h = W dloss/dP into dloss/dG = h - W B' (B W B')^+ B h.

    That follows from dP = W (dG + B' dy), where the potentials y move so that B dP = 0.
    """
    size, vector, moments = n + count, system.vector, system.tilt
    assemble(n, count, order, system, GRADIENT_RIDGE, GRADIENT_RIDGE)
    eliminate(system.matrix, np.int64(0), size, size, GRADIENT_RIDGE)
    _centre_columns(grad, n, order, system)
    for _ in range(2):
        for position in range(n):
            vector[position] = 0.0
        for job in range(n):
            moment, centre = 0.0, system.centre[job]
            for t in range(order.first[job], order.stop[job]):
                vector[t] += grad[job, t]
                moment += grad[job, t] * (t - centre)
            moments[job] = moment
        for edge in range(count):
            vector[n + edge] = moments[system.pairs[edge, 1]] - moments[system.pairs[edge, 0]]
        reduce(system.matrix, vector, np.int64(0), size, size)
        substitute(system.matrix, vector, np.int64(0), size, size)
        gather_tilt(n, count, system)
        for job in range(n):
            tilt, centre = system.tilt[job], system.centre[job]
            for t in range(order.first[job], order.stop[job]):
                grad[job, t] -= system.slope[job, t] * (vector[t] + tilt * (t - centre))
        _centre_columns(grad, n, order, system)
