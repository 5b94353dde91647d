"""The converged POPOCS: damped Newton on the dual, and the gradient of its solution.

Large scores make the dual nearly piecewise linear, where Newton crawls. So they are scaled down
first, and grow back in stages, each of which starts from the potentials of the last.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import kernel, numeric
from pocsnet.orders.structure import Structure, new_structure
from pocsnet.projection.direction import (
    WorkingSet,
    choose_edges,
    clear_forest,
    find_direction,
    join,
    new_working_set,
)
from pocsnet.projection.dual import Point, evaluate, new_point
from pocsnet.projection.hessian import System, assemble, new_system, remove_normal_part
from pocsnet.projection.samples import Batch, fill, load, new_sample, residual, store
from pocsnet.projection.status import Status

TOLERANCE = 1e-11  # times n, on the row sums and on edge errors divided by n
STAGE_TOLERANCE = 1e-2
EASY_SPREAD = 4.0
GROWTH = 4.0
MAX_STEPS = 500  # per stage
BOUNDARY = 1e-8  # a Euclidean entry or slack below this counts as zero in the gradient
TUNE = np.array([0.3, 1, 1, 0.3, 4, 4, 1e-2])


class Solver(NamedTuple):
    order: Structure
    point: Point
    system: System
    working: WorkingSet
    potential: np.ndarray  # [position]: the row potentials at the start of the stage
    gradient: np.ndarray  # the system's right-hand side
    tune: np.ndarray


@numeric
def _remove_offsets(scores: np.ndarray, n: int, order: Structure, top: np.ndarray) -> float:
    """Shift rows and columns, which the projection ignores, and return the mean size left."""
    for position in range(n):
        top[position] = -np.inf
    for job in range(n):
        for t in range(order.first[job], order.stop[job]):
            top[t] = max(top[t], scores[job, t])
    spread, count = 0.0, 0
    for job in range(n):
        peak = -np.inf
        for t in range(order.first[job], order.stop[job]):
            scores[job, t] -= top[t]
            peak = max(peak, scores[job, t])
        for t in range(order.first[job], order.stop[job]):
            score = scores[job, t] = scores[job, t] - peak
            spread -= score / (n * n) if score > -np.inf else 0.0
            count += score > -np.inf
    return spread * (n * n / max(count, 1))


@numeric
def _total_tilt(n: int, count: int, solver: Solver) -> float:
    """Leave the s of the multipliers in `system.tilt`, and return their sum."""
    tilt, pairs, total = solver.system.tilt, solver.system.pairs, 0.0
    for job in range(n):
        tilt[job] = 0.0
    for edge in range(count):
        multiplier = solver.working.multipliers[edge]
        tilt[pairs[edge, 0]] -= multiplier
        tilt[pairs[edge, 1]] += multiplier
        total += multiplier
    return total


@numeric
def _start_stage(scores: np.ndarray, scale: float, n: int, count: int, solver: Solver) -> None:
    """Fold the potentials into the logits, so that rounding in the stage is relative to 1."""
    order, point = solver.order, solver.point
    _total_tilt(n, count, solver)
    for job in range(n):
        peak, tilt = -np.inf, solver.system.tilt[job]
        for t in range(order.first[job], order.stop[job]):
            point.base[job, t] = scale * scores[job, t] + solver.potential[t] + tilt * t
            peak = max(peak, point.base[job, t])
        for t in range(order.first[job], order.stop[job]):
            point.base[job, t] -= peak
            solver.system.slope[job, t] = point.base[job, t] > -1
        point.shift[job] = point.tilt[job] = 0.0


@numeric
def _proves_infeasible(n: int, count: int, solver: Solver) -> bool:
    """Farkas's lemma: no plan meets the constraints' sum, weighted by the current potentials."""
    order, point = solver.order, solver.point
    size = _total_tilt(n, count, solver)
    margin = -size
    for job in range(n):
        best = -np.inf
        for t in range(order.first[job], order.stop[job]):
            if point.base[job, t] > -np.inf:
                best = max(best, solver.potential[t] + point.shift[t] + solver.system.tilt[job] * t)
        margin += best - solver.potential[job] - point.shift[job]
        size += abs(best)
    return margin < -1e-9 * (1 + size)


@numeric
def _error(n: int, count: int, edges: np.ndarray, solver: Solver) -> float:
    """Update the slacks and the rows' right-hand side; return the distance from optimality."""
    point, row_error, edge_error = solver.point, 0.0, 0.0
    for position in range(n):
        solver.system.vector[position] = 1 - point.rows[position]
        row_error = max(row_error, abs(1 - point.rows[position]))
    for edge in range(len(edges)):
        point.slack[edge] = point.mean[edges[edge, 1]] - point.mean[edges[edge, 0]] - 1
        edge_error = max(edge_error, -point.slack[edge])
    for slot in range(count):
        if solver.working.multipliers[slot] > 0:
            edge_error = max(edge_error, point.slack[solver.working.edges[slot]])
    return max(row_error, edge_error / max(n, 1))


@numeric
def _line_search(n: int, count: int, kl: bool, value: float, solver: Solver) -> tuple[float, float]:
    """Backtrack until the dual falls. Return the step, 0 if there is none, and the new value."""
    point, system = solver.point, solver.system
    linear = descent = noise = 0.0
    for index in range(n + count):
        linear += system.vector[index]
        descent += system.vector[index] * solver.gradient[index]
    for job in range(n):
        noise += 1e-14 * (1 + abs(point.level[job]) + abs(point.shift[job]))
    step, taken = 1.0, 0.0
    while step > 1e-14:
        for index in range(n):
            point.shift[index] += (step - taken) * system.vector[index]
            point.tilt[index] += (step - taken) * system.tilt[index]
        taken, trial = step, evaluate(n, solver.order, kl, point, system.slope)
        rise = trial - value - step * linear
        if rise <= noise - 1e-2 * step * descent:
            for edge in range(count):
                solver.working.multipliers[edge] += step * system.vector[n + edge]
            return step, trial
        parabola = step * descent / (2 * (rise + step * descent))
        step *= min(parabola, 0.5) if parabola > 0.1 else 0.1
    return 0.0, value


@numeric
def _solve_stage(
    n: int, count: int, edges: np.ndarray, kl: bool, tolerance: float, solver: Solver
) -> tuple[int, int, int]:
    """Return (status, edges in the working set, steps)."""
    order, point, system, working = solver.order, solver.point, solver.system, solver.working
    tune = solver.tune
    value, damping = evaluate(n, order, kl, point, system.slope), tune[0]
    for steps in range(MAX_STEPS):
        error = _error(n, count, edges, solver)
        if error <= tolerance:
            return Status.OK.value, count, steps
        if steps % 8 == 7 and _proves_infeasible(n, count, solver):
            return Status.INFEASIBLE.value, count, steps
        count = choose_edges(n, count, edges, point.slack, system, working)
        for index in range(n + count):
            solver.gradient[index] = system.vector[index]
        ridge = max(damping * error, 1e-14)
        assemble(n, count, order, system, ridge, ridge * tune[1] * n ** tune[2])
        find_direction(n, count, system, working, ridge)
        step, value = _line_search(n, count, kl, value, solver)
        if step == 0:
            break
        damping = damping * tune[3] if step == 1 else min(ridge / error / step, 10.0)
    return Status.UNCONVERGED.value, count, steps


@numeric
def _solve(
    scores: np.ndarray, n: int, edges: np.ndarray, kl: bool, solver: Solver
) -> tuple[int, int, int]:
    """Return (status, edges in the working set, steps)."""
    spread = _remove_offsets(scores, n, solver.order, solver.potential)
    for position in range(n):
        solver.potential[position] = 0.0
    scale, count, total = min(1.0, solver.tune[4] / spread), np.int64(0), 0
    while True:
        _start_stage(scores, scale, n, count, solver)
        tolerance = TOLERANCE * n if scale == 1 else solver.tune[6]
        status, count, steps = _solve_stage(n, count, edges, kl, tolerance, solver)
        total += steps
        if status or scale == 1:
            return status, count, total
        grown = min(1.0, scale * solver.tune[5])
        for position in range(n):
            solver.potential[position] += solver.point.shift[position]
            solver.potential[position] *= grown / scale
        for edge in range(count):
            solver.working.multipliers[edge] *= grown / scale
        scale = grown


@numeric
def _record_binding(
    n: int, count: int, edges: np.ndarray, kl: bool, solver: Solver, memo: np.ndarray
) -> None:
    """Write n, then the number of independent edges that bind, then their jobs."""
    slack, working, found = solver.point.slack, solver.working, 0
    if kl:  # near a permutation many edges are tight to rounding; only a multiplier tells
        for edge in range(len(edges)):
            slack[edge] = np.inf
        for slot in range(count):
            if working.multipliers[slot] > 0:
                slack[working.edges[slot]] = 0.0
    clear_forest(n, working)
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        if slack[edge] < BOUNDARY * n and working.tree[a] != working.tree[b]:
            join(a, b, n, working)
            found += 1
            memo[2 * found], memo[2 * found + 1] = a, b
    memo[0], memo[1] = n, found


@kernel
def forward(
    batch: Batch,
    kl: bool,
    log: bool,
    value: np.ndarray,
    memo: np.ndarray,
    info: np.ndarray,
    tune: np.ndarray,
) -> None:
    """`memo` has 2 n + 2 columns of zeros, which a failed sample leaves as they are."""
    size = value.shape[1]
    order, sample, point = new_structure(size), new_sample(size), new_point(size)
    system, working = new_system(size, 2 * size), new_working_set(size, 2 * size)
    solver = Solver(order, point, system, working, np.empty(size), np.empty(3 * size), tune)
    for index in range(len(value)):
        status, n, count = load(batch, index, order, sample)
        edges, steps = order.edges[:count], 0
        if not status:
            status, count, steps = _solve(sample.logits, n, edges, kl, solver)
        info[index, 0], info[index, 2] = status, steps
        if status:
            info[index, 1] = np.nan
            fill(value[index], np.nan)
            continue
        info[index, 1] = residual(point.plan, n, order, edges, sample)
        _record_binding(n, count, edges, kl, solver, memo[index])
        for job in range(n if log else 0):
            for t in range(order.first[job], order.stop[job]):
                logit = point.base[job, t] + point.shift[t] + point.tilt[job] * t
                point.plan[job, t] = min(logit - point.level[job], 0.0)
        store(point.plan, n, order, -np.inf if log else 0.0, value[index])


@kernel
def backward(
    kl: bool, log: bool, grad: np.ndarray, value: np.ndarray, memo: np.ndarray, out: np.ndarray
) -> None:
    size = value.shape[1]
    order, system, adjoint = new_structure(size), new_system(size, size), np.empty((size, size))
    for index in range(len(value)):
        n, count = int(memo[index, 0]), int(memo[index, 1])
        for edge in range(count):
            system.pairs[edge, 0] = memo[index, 2 * edge + 2]
            system.pairs[edge, 1] = memo[index, 2 * edge + 3]
        for job in range(n):
            order.first[job], order.stop[job] = 0, n
            for t in range(n):
                entry = value[index, t, job]
                if log:
                    slope, weight = math.exp(entry), np.float64(entry > -np.inf)
                else:
                    slope = weight = entry if kl else np.float64(entry > BOUNDARY)
                system.slope[job, t] = slope if slope > 1e-100 else 0.0
                adjoint[job, t] = grad[index, t, job] * weight if weight else 0.0
        remove_normal_part(adjoint, n, count, order, system)
        store(adjoint, n, order, 0.0, out[index])
