"""The linear system behind the converged POPOCS: Newton's step, and the implicit gradient.

The projection is P[t, i] = link(G[t, i] + r[t] + c[i] + t s[i]), where the link is exp (KL) or
max(., 0) (Euclidean), and s adds each edge's multiplier to its later job and takes it from its
earlier one. With W the slope of the link, and B the rows, columns and binding edges as a matrix,
the dual Hessian is B W B'. The block for c is diagonal and is eliminated by hand, which centres t
in each column. That leaves the m row potentials and then the edges. With edges, m is also n, the
number of jobs.
"""

from typing import Any, NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel, numeric, outlined
from pocsnet.orders.structure import Structure
from pocsnet.projection.lanes import WIDTH, blocks, ones, positions, repeat, total, wide, zeros
from pocsnet.projection.linear import eliminate, reduce, substitute
from pocsnet.projection.samples import all_rows, moments, window

# Makes the singular system of the gradient solvable. A second round removes the bias it causes.
GRADIENT_RIDGE = 1e-11
_ROUNDING = 1e-14
MANY_ROWS = 48  # from here on, building the matrix is most of a step
GROUP = 4  # jobs in `_subtract_group`
LEAST_UNIT = 1e-9  # of a column's mean sum, which is 1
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
    unit: np.ndarray  # [position]: the size to which a row's error and its ridge are relative


@kernel
def new_system(height: int, jobs: int, edges: int) -> System:
    vectors = zeros(5, max(height + edges, jobs))
    return System(
        zeros(jobs, height),
        vectors[0],
        vectors[1],
        vectors[2],
        np.empty((edges, 2), np.uint64),
        zeros(height + edges, height + edges),
        vectors[3],
        vectors[4],
        ones(height),
    )


@fused
def set_units(row_sums: np.ndarray, kl: bool, order: Structure, system: System) -> None:
    """In KL a row's rounding is relative to its sum. In the Euclidean geometry it is absolute."""
    for t in range(order.height[0]):
        system.unit[t] = max(row_sums[t], LEAST_UNIT if kl else 1.0)


@fused
def least_unit(order: Structure, system: System) -> float:
    least = 1.0
    for t in range(order.height[0]):
        least = min(least, system.unit[t])
    return least


@fused
def _in_full_group(n: int, order: Structure, job: int) -> bool:
    """Whether all jobs of this one's group may take every position, of which there are many."""
    start, m = job - job % GROUP, order.height[0]
    full = m >= MANY_ROWS and start + GROUP <= n
    for other in range(start, start + GROUP * full):
        full &= order.first[other] == 0 and order.stop[other] == m
    return full


@fused
def _subtract_group(start: Any, m: int, system: System) -> None:
    """Eliminate a group's column potentials in one pass over the matrix, and not one for each."""
    slope, matrix, mass = wide(system.slope), wide(system.matrix), system.mass
    a, b, c, d = start, start + np.uint64(1), start + np.uint64(2), start + np.uint64(3)
    inverses = 1 / mass[a], 1 / mass[b], 1 / mass[c], 1 / mass[d]
    for t in range(np.uint64(m)):
        for_a, for_b = system.slope[a, t] * inverses[0], system.slope[b, t] * inverses[1]
        for_c, for_d = system.slope[c, t] * inverses[2], system.slope[d, t] * inverses[3]
        for block in blocks(np.int64(t), m if for_a + for_b + for_c + for_d else 0):
            first = for_a * slope[a, block] + for_b * slope[b, block]
            matrix[t, block] -= first + for_c * slope[c, block] + for_d * slope[d, block]


@fused
def _row_block(n: int, count: int, order: Structure, system: System, ridge: float) -> None:
    slope, matrix, diagonal = wide(system.slope), wide(system.matrix), system.tilt
    m = order.height[0]
    for row in range(m):
        for block in blocks(row, m + count):
            matrix[row, block] = repeat(0.0)
    for block in all_rows(order):
        wide(diagonal)[block] = repeat(0.0)
    for job in range(n):
        mass, moment = moments(system.slope, order, job)
        mass = max(mass, 1e-300)  # a column's sum may underflow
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
        if _in_full_group(n, order, job):
            if job % GROUP == GROUP - 1:
                _subtract_group(np.uint64(job + 1 - GROUP), m, system)
            continue
        for t in range(order.first[job], order.stop[job]):
            weight = system.slope[job, t] * inverse
            if m <= WIDTH or weight != 0:
                for block in blocks(t, order.stop[job]):
                    matrix[t, block] -= weight * slope[job, block]
    for row in range(m):
        system.matrix[row, row] += diagonal[row] * (1 + _ROUNDING) + ridge * system.unit[row]


@outlined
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
    m, weak = order.height[0], 0
    assemble(n, count, order, system, GRADIENT_RIDGE, GRADIENT_RIDGE)
    eliminate(system.matrix, 0, m + count, m + count, GRADIENT_RIDGE)
    for row in range(m + count):
        weak += system.matrix[row, row] * (system.unit[row] if row < m else 1.0) > 1 / WEAK_PIVOT
    for cut in range(1, m + 1):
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
def _centre_columns(
    grad: np.ndarray, n: int, order: Structure, system: System, levels: np.ndarray
) -> None:
    for job in range(n):
        level = moments(grad, order, job)[0] / system.mass[job]
        levels[job] += level
        for block in window(order, job):
            wide(grad)[job, block] -= wide(system.slope)[job, block] * level


@fused
def remove_normal_part(
    grad: np.ndarray, n: int, count: int, order: Structure, system: System, sums: np.ndarray
) -> None:
    """Turn h = W dloss/dP into dloss/dG = h - W B' (B W B')^+ B h.

    That follows from dP = W (dG + B' dy), where the potentials y move so that B dP = 0. The
    gradient for the sums is (B W B')^+ B h, which is added to the two rows of `sums`.
    """
    size, vector, means = order.height[0] + count, system.vector, system.tilt
    assemble(n, count, order, system, GRADIENT_RIDGE, GRADIENT_RIDGE)
    eliminate(system.matrix, 0, size, size, GRADIENT_RIDGE * least_unit(order, system))
    _centre_columns(grad, n, order, system, sums[1])
    for _ in range(2):
        for block in all_rows(order):
            wide(vector)[block] = repeat(0.0)
        for job in range(n):
            means[job] = moments(grad, order, job)[1]
            for block in window(order, job):
                wide(vector)[block] += wide(grad)[job, block]
        for edge in range(count):
            vector[n + edge] = means[system.pairs[edge, 1]] - means[system.pairs[edge, 0]]
        reduce(system.matrix, vector, 0, size, size)
        substitute(system.matrix, vector, 0, size, size)
        gather_tilt(n, count, system)
        for block in all_rows(order):
            wide(sums)[0, block] += wide(vector)[block]
        for job in range(n):
            tilt, centre = system.tilt[job], system.centre[job]
            for block in window(order, job):
                change = wide(vector)[block] + tilt * (positions(block) - centre)
                wide(grad)[job, block] -= wide(system.slope)[job, block] * change
        _centre_columns(grad, n, order, system, sums[1])
