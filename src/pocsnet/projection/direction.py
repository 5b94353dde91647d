"""Newton's direction for the converged POPOCS, which keeps the edge multipliers non-negative."""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.projection.hessian import System
from pocsnet.projection.linear import eliminate, reduce, substitute


class WorkingSet(NamedTuple):
    """The edges whose multipliers may change in one step. `System.pairs` has their jobs."""

    edges: np.ndarray  # [k]: index among all edges
    multipliers: np.ndarray  # [k]
    change: np.ndarray  # [k]
    held: np.ndarray  # [k]: this step takes the multiplier to zero
    schur: np.ndarray  # the edges' block and right-hand side, once the rows are eliminated
    # The forest that the edges span: each job's tree, and its position there if all are tight.
    tree: np.ndarray
    depth: np.ndarray


@kernel
def new_working_set(size: int, edges: int) -> WorkingSet:
    return WorkingSet(
        np.empty(edges, np.int64),
        np.empty(edges),
        np.empty(edges),
        np.empty(edges, np.bool_),
        np.empty((edges + 1, edges)),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
    )


@fused
def clear_forest(n: int, working: WorkingSet) -> None:
    for job in range(n):
        working.tree[job], working.depth[job] = job, 0


@fused
def join(a: int, b: int, n: int, working: WorkingSet) -> bool:
    """Add an edge to the forest. Return false if it is satisfied whenever the forest is tight.

    An order can have n^2 / 4 violated edges, of which at most n - 1 are independent.
    """
    tree, depth = working.tree, working.depth
    kept, absorbed, shortfall = tree[a], tree[b], depth[a] + 1 - depth[b]
    if kept == absorbed:
        return shortfall > 0
    for job in range(n):
        moves = tree[job] == absorbed
        depth[job] += shortfall if moves else 0
        tree[job] = kept if moves else tree[job]
    return True


@fused
def choose_edges(
    n: int, count: int, edges: np.ndarray, slack: np.ndarray, system: System, working: WorkingSet
) -> int:
    """Of `count` edges keep those with a multiplier, and add violated ones, the worst first."""
    clear_forest(n, working)
    kept = 0
    for slot in range(count):
        if working.multipliers[slot] > 0:
            edge = working.edges[kept] = working.edges[slot]
            working.multipliers[kept] = working.multipliers[slot]
            join(edges[edge, 0], edges[edge, 1], n, working)
            system.vector[n + kept], slack[edge] = -slack[edge], 0.0
            kept += 1
    while kept < len(working.edges):
        worst = 0.0
        for edge in range(len(edges)):
            worst = min(worst, slack[edge])
        if worst == 0:
            break
        for edge in range(len(edges)):
            if slack[edge] <= worst / 4 and kept < len(working.edges):
                if join(edges[edge, 0], edges[edge, 1], n, working):
                    working.edges[kept], working.multipliers[kept] = edge, 0.0
                    system.vector[n + kept] = -slack[edge]
                    kept += 1
                slack[edge] = 0.0
    for slot in range(kept):
        edge = working.edges[slot]
        system.pairs[slot, 0], system.pairs[slot, 1] = edges[edge, 0], edges[edge, 1]
    return kept


@fused
def _solve_edges(n: int, count: int, system: System, working: WorkingSet, ridge: float) -> None:
    """Minimise the model over the edges that are not held."""
    matrix, vector, schur, held = system.matrix, system.vector, working.schur, working.held
    for edge in range(count):
        vector[n + edge] = schur[count, edge]
        for other in range(edge, count):
            matrix[n + edge, n + other] = schur[edge, other]
    for edge in range(count):
        if held[edge]:
            for other in range(count):
                low, high = min(edge, other), max(edge, other)
                vector[n + other] += schur[low, high] * working.multipliers[edge]
                matrix[n + low, n + high] = 0.0
    eliminate(matrix, n, n + count, n + count, ridge)
    reduce(matrix, vector, n, n + count, n + count)
    substitute(matrix, vector, n, n + count, n + count)
    for edge in range(count):
        if held[edge]:
            vector[n + edge] = -working.multipliers[edge]


@fused
def _advance(n: int, count: int, system: System, working: WorkingSet) -> bool:
    """Move `change` toward the solution, and hold what reaches zero first. True if nothing does."""
    fraction = 1.0
    for final in (False, True):
        for edge in range(count):
            now = max(working.multipliers[edge] + working.change[edge], 0.0)
            goal = working.multipliers[edge] + system.vector[n + edge]
            if goal < 0:
                working.held[edge] |= final and now / (now - goal) <= fraction
                fraction = min(fraction, now / (now - goal))
        if fraction == 1:
            return True
    for edge in range(count):
        working.change[edge] += fraction * (system.vector[n + edge] - working.change[edge])
    return False


@fused
def find_direction(n: int, count: int, system: System, working: WorkingSet, ridge: float) -> None:
    """Solve the assembled system, of `n` rows and `count` edges, under the sign constraint, by
    Lawson and Hanson's inner loop. No pivot is taken to be less than `ridge`."""
    matrix, vector, start = system.matrix, system.vector, 0
    eliminate(matrix, start, n, n + count, ridge)
    reduce(matrix, vector, start, n, n + count)
    for edge in range(count):
        working.held[edge], working.change[edge] = False, 0.0
        working.schur[count, edge] = vector[n + edge]
        for other in range(edge, count):
            working.schur[edge, other] = matrix[n + edge, n + other]
    for _ in range(count + 1):
        _solve_edges(n, count, system, working, ridge)
        if _advance(n, count, system, working):
            break
    substitute(matrix, vector, start, n, n + count)
