"""The converged POPOCS: damped Newton on the dual.

Large scores make the dual nearly piecewise linear, where Newton crawls. So they are scaled down
first, and grow back in stages, each of which starts from the potentials of the last. All stages
but the final one use the KL geometry, whose dual is smooth and has the same limit.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.orders.structure import Structure
from pocsnet.projection.direction import (
    WorkingSet,
    choose_edges,
    clear_forest,
    find_direction,
    join,
    new_working_set,
)
from pocsnet.projection.dual import Point, evaluate, logits_at, new_point
from pocsnet.projection.hessian import (
    MANY_ROWS,
    System,
    assemble,
    gather_tilt,
    is_nearly_singular,
    least_unit,
    new_system,
    set_units,
)
from pocsnet.projection.lanes import (
    if_positive,
    positions,
    repeat,
    total,
    wide,
    zeros,
)
from pocsnet.projection.linear import set_all
from pocsnet.projection.samples import (
    Batch,
    all_rows,
    column_peak,
    fill,
    has_sums,
    load,
    new_sample,
    remove_row_peaks,
    store,
    window,
)
from pocsnet.projection.status import Status

TOLERANCE = 1e-11  # times n, on the row sums in their units and on edge errors divided by n
STAGE_TOLERANCE = 0.05  # divided by n
EASY_SPREAD = 6.0  # scores of this mean size need no stages
GROWTH = 4.0
# Lower scores are probably masks, such as -1e30. Staging from their size would blow the potentials
# up until rounding hid all other scores, so they count only if there is no solution without them.
MASKED = -1e6
MAX_STEPS, BOLD_STEPS = 2000, 10  # per stage
# The ridge is the error times a damping, which falls after a full step and rises after a short one.
FIRST_DAMPING, RELIEF, LITTLE_DAMPING, MAX_DAMPING = 0.3, 0.02, 0.1, 10.0
# With many rows and no edges, Sinkhorn's steps cost far less than Newton's. They are taken for as
# long as each shrinks the error to this share.
SCALING_GAIN = 0.2
BOUNDARY = 1e-8  # a Euclidean entry or slack below this counts as zero in the gradient


class Solver(NamedTuple):
    scores: np.ndarray  # [job, position]
    order: Structure
    point: Point
    system: System
    working: WorkingSet
    potential: np.ndarray  # [position]: the row potentials at the start of the stage
    gradient: np.ndarray  # the system's right-hand side
    log_sums: np.ndarray  # [position]: a head start on those potentials, in KL


@fused
def _remove_offsets(scores: np.ndarray, n: int, order: Structure, scratch: np.ndarray) -> None:
    """Shift rows and columns, which the projection ignores, until each has a best score of 0."""
    remove_row_peaks(scores, n, order, scratch)
    for job in range(n):
        peak = column_peak(scores, order, job)
        for block in window(order, job):
            wide(scores)[job, block] -= peak


@fused
def _spread(scores: np.ndarray, floor: float, n: int, order: Structure) -> float:
    """The mean size of the scores above `floor`."""
    sizes = counts = repeat(0.0)
    share = 1 / (n * order.height[0])  # lest the sum overflow
    for job in range(n):
        for block in window(order, job):
            score = wide(scores)[job, block]
            sizes -= if_positive(score - floor, score * share)
            counts += if_positive(score - floor, share)
    return total(sizes) / total(counts) if n else 0.0


@fused
def _total_tilt(n: int, count: int, solver: Solver) -> float:
    """Leave the s of the multipliers in `system.tilt`, and return their sum."""
    tilt, pairs, summed = solver.system.tilt, solver.system.pairs, 0.0
    for job in range(n):
        tilt[job] = 0.0
    for edge in range(count):
        multiplier = solver.working.multipliers[edge]
        tilt[pairs[edge, 0]] -= multiplier
        tilt[pairs[edge, 1]] += multiplier
        summed += multiplier
    return summed


@fused
def _start_stage(scale: float, kl: bool, n: int, count: int, solver: Solver) -> None:
    """Fold the potentials into the logits, so that rounding in the stage is relative to 1."""
    order, point = solver.order, solver.point
    _total_tilt(n, count, solver)
    base = wide(point.base)
    for job in range(n):
        for block in window(order, job):
            potentials = wide(solver.potential)[block] + solver.system.tilt[job] * positions(block)
            potentials += wide(solver.log_sums)[block] * kl
            base[job, block] = scale * wide(solver.scores)[job, block] + potentials
        peak = column_peak(point.base, order, job)
        for block in window(order, job):
            base[job, block] -= peak
            wide(solver.system.slope)[job, block] = if_positive(base[job, block] + 1, 1.0)
        point.tilt[job] = 0.0
    for block in all_rows(order):
        wide(point.shift)[block] = repeat(0.0)


@fused
def _proves_infeasible(floor: float, n: int, count: int, solver: Solver) -> bool:
    """Farkas's lemma: no plan on scores over `floor` meets the potentials' sum of constraints."""
    order, point = solver.order, solver.point
    size = _total_tilt(n, count, solver)
    margin = -size
    for job in range(n):
        best = -np.inf
        for t in range(order.first[job], order.stop[job]):
            if solver.scores[job, t] > floor:
                best = max(best, solver.potential[t] + point.shift[t] + solver.system.tilt[job] * t)
        margin += point.column_sums[job] * best
        size += point.column_sums[job] * abs(best)
    for t in range(order.height[0]):
        margin -= point.row_sums[t] * (solver.potential[t] + point.shift[t])
    return margin < -1e-9 * (1 + size)


@fused
def _error(n: int, count: int, edges: np.ndarray, solver: Solver) -> float:
    """Update the slacks and the rows' right-hand side; return the distance from optimality."""
    point, row_error, edge_error = solver.point, 0.0, 0.0
    for t in range(solver.order.height[0]):
        solver.system.vector[t] = point.row_sums[t] - point.rows[t]
        row_error = max(row_error, abs(solver.system.vector[t]) / solver.system.unit[t])
    for edge in range(len(edges)):
        point.slack[edge] = point.mean[edges[edge, 1]] - point.mean[edges[edge, 0]] - 1
        edge_error = max(edge_error, -point.slack[edge])
    for slot in range(count):
        if solver.working.multipliers[slot] > 0:
            edge_error = max(edge_error, point.slack[solver.working.edges[slot]])
    return max(row_error, edge_error / max(n, 1))


@fused
def _line_search(n: int, count: int, kl: bool, value: float, solver: Solver) -> tuple[float, float]:
    """Backtrack until the dual falls. Return the step, 0 if there is none, and the new value."""
    point, system, m = solver.point, solver.system, solver.order.height[0]
    linear = descent = noise = 0.0
    for index in range(m + count):
        linear += system.vector[index] * (point.row_sums[index] if index < m else 1.0)
        descent += system.vector[index] * solver.gradient[index]
    for job in range(n):
        noise += 1e-14 * point.column_sums[job] * (1 + abs(point.level[job]))
    for t in range(m):
        noise += 1e-14 * point.row_sums[t] * abs(point.shift[t])
    step, taken = 1.0, 0.0
    while step > 1e-14:
        for t in range(m):
            point.shift[t] += (step - taken) * system.vector[t]
        for job in range(n):
            point.tilt[job] += (step - taken) * system.tilt[job]
        taken, trial = step, evaluate(n, solver.order, kl, point, system.slope)
        rise = trial - value - step * linear
        if rise <= noise - 1e-2 * step * descent:
            for edge in range(count):
                solver.working.multipliers[edge] += step * system.vector[n + edge]
            return step, trial
        parabola = step * descent / (2 * (rise + step * descent))
        step *= min(parabola, 0.5) if parabola > 0.1 else 0.1
    return 0.0, value


@fused
def _scale_rows(n: int, solver: Solver) -> float:
    """One of Sinkhorn's steps. Return the dual's new value."""
    point = solver.point
    for t in range(solver.order.height[0]):
        if point.rows[t] > 0:
            point.shift[t] += math.log(point.row_sums[t] / point.rows[t])
    return evaluate(n, solver.order, True, point, solver.system.slope)


@fused
def _solve_stage(
    n: int, count: int, edges: np.ndarray, kl: bool, tolerance: float, floor: float, solver: Solver
) -> tuple[int, int, int]:
    """Return (status, edges in the working set, steps)."""
    order, point, system, working = solver.order, solver.point, solver.system, solver.working
    value, damping = evaluate(n, order, kl, point, system.slope), FIRST_DAMPING
    last = np.inf  # the error before the last of Sinkhorn's steps, or 0 once Newton's have begun
    for steps in range(MAX_STEPS):
        error = _error(n, count, edges, solver)
        if not math.isfinite(value):
            break
        if error <= tolerance:
            return Status.OK.value, count, steps
        if steps % 8 == 7 and _proves_infeasible(floor, n, count, solver):
            return Status.INFEASIBLE.value, count, steps
        if kl and len(edges) == 0 and order.height[0] >= MANY_ROWS and error < SCALING_GAIN * last:
            last, value = error, _scale_rows(n, solver)
            continue
        last = 0.0
        count = choose_edges(n, count, edges, point.slack, system, working)
        for index in range(order.height[0] + count):
            solver.gradient[index] = system.vector[index]
        ridge = max(damping * error, 1e-14)
        least_pivot = ridge * least_unit(order, system)
        if not kl and damping < LITTLE_DAMPING and steps < BOLD_STEPS:
            # This dual is piecewise quadratic. If only the singular directions are damped, one step
            # on the right piece ends the search. A long search is quicker with the ridge.
            ridge_added, least_pivot = 0.0, 4 * order.height[0] * least_pivot
        else:
            ridge_added = ridge
        assemble(n, count, order, system, ridge_added, ridge_added * n / 2)
        find_direction(order.height[0], count, system, working, least_pivot)
        gather_tilt(n, count, system)
        step, value = _line_search(n, count, kl, value, solver)
        if step == 0:
            break
        damping = damping * RELIEF if step == 1 else min(ridge / error / step, MAX_DAMPING)
    return Status.UNCONVERGED.value, count, steps


@fused
def _solve(
    n: int, edges: np.ndarray, kl: bool, floor: float, solver: Solver
) -> tuple[int, int, int]:
    """Return (status, edges in the working set, steps)."""
    spread, m = _spread(solver.scores, floor, n, solver.order), solver.order.height[0]
    for block in all_rows(solver.order):
        wide(solver.potential)[block] = repeat(0.0)
    scale, count, taken = EASY_SPREAD / max(spread, EASY_SPREAD), 0, 0
    while True:
        _start_stage(scale, kl or scale < 1, n, count, solver)
        tolerance = TOLERANCE * m if scale == 1 else STAGE_TOLERANCE / m
        status, count, steps = _solve_stage(
            n, count, edges, kl or scale < 1, tolerance, floor, solver
        )
        taken += steps
        if status or scale == 1:
            return status, count, taken
        grown = min(1.0, scale * GROWTH)
        for position in range(m):
            solver.potential[position] += solver.point.shift[position]
            solver.potential[position] *= grown / scale
        for edge in range(count):
            solver.working.multipliers[edge] *= grown / scale
        scale = grown


@fused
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


@fused
def _record_tight(n: int, count: int, edges: np.ndarray, solver: Solver, out: np.ndarray) -> bool:
    """Write each tight edge's multiplier to `out[a * n + b]`, else -1. True if all are positive."""
    mean, working, idle = solver.point.mean, solver.working, 0
    set_all(out, -1.0)
    for edge in range(len(edges)):
        a, b = np.int64(edges[edge, 0]), np.int64(edges[edge, 1])
        if mean[b] - mean[a] - 1 < BOUNDARY * n:
            out[a * n + b] = 0.0
            idle += 1
    for slot in range(count):
        a, b = np.int64(edges[working.edges[slot], 0]), np.int64(edges[working.edges[slot], 1])
        if working.multipliers[slot] > 0:
            idle -= out[a * n + b] == 0
            out[a * n + b] = working.multipliers[slot]
    return idle == 0


@kernel
def forward(
    batch: Batch,
    kl: bool,
    log: bool,
    value: np.ndarray,
    memo: np.ndarray,
    tight: np.ndarray,
    info: np.ndarray,
) -> None:
    """`memo` has 2 k + 3 columns of zeros, for orders of up to k jobs, which a failed sample leaves
    as they are. With `log`, the last of them marks a sample whose logarithms need
    `pocsnet.projection.balance`, and the k^2 columns of `tight` hold its multipliers.
    """
    (_, height, jobs), ordered = value.shape, batch.precedes.shape[1]
    order, sample = new_sample(batch)
    point, system = new_point(sample, len(order.edges)), new_system(height, jobs, 2 * ordered)
    vectors, working = zeros(3, height + 2 * ordered), new_working_set(jobs, 2 * ordered)
    solver = Solver(
        sample.logits, order, point, system, working, vectors[0], vectors[1], vectors[2]
    )
    for index in range(len(value)):
        status, n, count = load(batch, index, order, sample)
        edges, steps = order.edges[:count], 0
        if not status:
            if has_sums(batch):
                set_units(sample.row_sums, kl, order, system)
                for t in range(order.height[0]):
                    solver.log_sums[t] = math.log(sample.row_sums[t])
            _remove_offsets(sample.logits, n, order, solver.potential)
            for floor in (MASKED, -np.inf):
                status, count, taken = _solve(n, edges, kl, floor, solver)
                steps += taken
                if not status:
                    break
        info[index, 0], info[index, 1] = status, steps
        if status:
            fill(value[index], np.nan)
            continue
        _record_binding(n, count, edges, kl, solver, memo[index])
        if log:
            decided = _record_tight(n, count, edges, solver, tight[index])
            memo[index, -1] = not decided or is_nearly_singular(n, count, order, system)
        for job in range(n if log else 0):
            for block in window(order, job):
                wide(point.plan)[job, block] = logits_at(point, job, block) - point.level[job]
        store(point.plan, n, order, -np.inf if log else 0.0, value[index])
