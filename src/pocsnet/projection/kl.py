"""POPOCS sweeps in KL geometry: Sinkhorn's iteration within windows, plus a step for the edges.

`pocsnet.layers.reference` defines the function. Here matrices are stored as [job, position], so
that a window is contiguous, and P = weights * row * column is kept in factors, so that a sweep
takes no exponential per entry. A sweep depends on nothing but log P. So before the factors can
overflow, a run ends, they are folded into the logarithms, and the next run starts afresh.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel, numeric
from pocsnet.orders.structure import Structure, analyse, list_edges, new_structure
from pocsnet.projection.edges import LEAST_GIVE, push_apart
from pocsnet.projection.lanes import exp, ones, positions, repeat, total, wide, zeros
from pocsnet.projection.samples import (
    all_rows,
    column_peak,
    load_windows,
    remove_row_peaks,
    store,
    window,
)

RUN = 32  # the most sweeps in one run
MAX_FACTOR = 1e40
MAX_TILT = 60.0  # across one window, in nats
_NO_MASS = 1e-200  # keeps the factors of the padding finite


class Tape(NamedTuple):
    """The state of a run. Its history, indexed [sweep, job or position], serves the gradient."""

    weights: np.ndarray  # [job, position], tilts included
    row: np.ndarray
    column: np.ndarray  # before each sweep, and after the last
    mass: np.ndarray  # column sums before the tilt
    mean: np.ndarray
    give: np.ndarray
    peak: np.ndarray  # [job]: the shift that the weights have and the logits lack
    tilt: np.ndarray  # [job]: the total over the run
    push: np.ndarray  # [job]
    steps: np.ndarray  # [edge]
    row_sums: np.ndarray  # as in a `Sample`
    column_sums: np.ndarray


@kernel
def tape_for(row_sums: np.ndarray, column_sums: np.ndarray, edges: int) -> Tape:
    height, size = len(row_sums), len(column_sums)
    history, jobs = np.empty((4, RUN + 1, size)), np.empty((3, size))
    return Tape(
        zeros(size, height),
        zeros(RUN + 1, height),
        history[0],
        history[1],
        history[2],
        history[3],
        jobs[0],
        jobs[1],
        jobs[2],
        np.empty(edges),
        row_sums,
        column_sums,
    )


@kernel
def new_tape(size: int) -> Tape:
    """For orders of up to `size` jobs."""
    return tape_for(ones(size), ones(size), size * size // 4 + 1)


@fused
def _start_run(logits: np.ndarray, n: int, order: Structure, tape: Tape) -> None:
    """Exponentiate, after shifts that leave a weight of 1 in every row and every column."""
    remove_row_peaks(logits, n, order, tape.row[0])
    for job in range(n):
        peak = column_peak(logits, order, job)
        for block in window(order, job):
            wide(tape.weights)[job, block] = exp(wide(logits)[job, block] - peak)
        tape.column[0, job], tape.peak[job], tape.tilt[job] = math.exp(peak), peak, 0.0


@fused
def reach(order: Structure, job: int) -> float:
    """Half of the job's window."""
    return (order.stop[job] - order.first[job]) / 2


@fused
def tilt_column(weights: np.ndarray, order: Structure, job: int, push: float) -> float:
    """Multiply by exp(tilt * position), and return the tilt. The opposite push undoes it.

    The mean moves by push * variance only to first order: a distant, faint mode grows exponentially
    and would overshoot. The logarithm cancels that growth, and leaves a small push as it is.
    """
    tilt = math.copysign(math.log1p(reach(order, job) * abs(push)), push) / reach(order, job)
    for block in window(order, job):
        wide(weights)[job, block] *= exp(tilt * (positions(block) - order.first[job]))
    return tilt


@fused
def _edge_step(n: int, order: Structure, edges: np.ndarray, tape: Tape, sweep: int) -> bool:
    """Return whether the tilts leave room for another sweep."""
    weights, row, safe = wide(tape.weights), wide(tape.row), True
    for job in range(n):
        masses = moments = squares = repeat(0.0)
        for block in window(order, job):
            weight, t = weights[job, block] * row[sweep, block], positions(block)
            masses, moments, squares = (
                masses + weight,
                moments + weight * t,
                squares + weight * t * t,
            )
        mass = tape.mass[sweep, job] = total(masses)
        mean = tape.mean[sweep, job] = total(moments) / mass
        tape.give[sweep, job] = total(squares) / mass - mean * mean + LEAST_GIVE
    push_apart(edges, tape.mean[sweep], tape.give[sweep], tape.push, tape.steps)
    for job in range(n):
        if tape.push[job] != 0:
            tape.tilt[job] += tilt_column(tape.weights, order, job, tape.push[job])
            safe &= 2 * reach(order, job) * abs(tape.tilt[job]) < MAX_TILT
    return safe


@numeric
def run(
    logits: np.ndarray, n: int, order: Structure, edges: np.ndarray, tape: Tape, budget: int
) -> int:
    """Sweep at least once and at most `budget` times, and return how often. `fold` comes next."""
    _start_run(logits, n, order, tape)
    weights, row, sweep, safe = wide(tape.weights), wide(tape.row), 0, True
    while safe and sweep < min(budget, RUN):
        for block in all_rows(order):
            row[sweep, block] = repeat(_NO_MASS)
        for job in range(n):
            column = tape.column[sweep, job]
            for block in window(order, job):
                row[sweep, block] += weights[job, block] * column
        for block in all_rows(order):
            row[sweep, block] = wide(tape.row_sums)[block] / row[sweep, block]
        if len(edges):
            safe = _edge_step(n, order, edges, tape, sweep)
        for job in range(n):
            masses = repeat(0.0)
            for block in window(order, job):
                masses += weights[job, block] * row[sweep, block]
            column = tape.column[sweep + 1, job] = tape.column_sums[job] / total(masses)
            safe &= (column > 1 / MAX_FACTOR) & (column < MAX_FACTOR)
        sweep += 1
    return sweep


@fused
def fold(logits: np.ndarray, n: int, order: Structure, tape: Tape, sweeps: int) -> None:
    """Turn `logits` into log P, and `tape.weights` into P, after a run of `sweeps`."""
    row, log_row = tape.row[sweeps - 1], tape.row[RUN]
    for position in range(order.height[0]):
        log_row[position] = math.log(row[position])
    for job in range(n):
        column, tilt = tape.column[sweeps, job], tape.tilt[job]
        log_column = math.log(column) - tilt * order.first[job]
        for block in window(order, job):
            change = wide(log_row)[block] + log_column + tilt * positions(block)
            wide(logits)[job, block] = wide(logits)[job, block] - tape.peak[job] + change
            wide(tape.weights)[job, block] = (
                wide(tape.weights)[job, block] * wide(row)[block] * column
            )


@fused
def sweep_logits(
    logits: np.ndarray, n: int, order: Structure, edges: np.ndarray, tape: Tape, sweeps: int
) -> None:
    """Within the windows, leave log P in `logits` and P in `tape.weights`."""
    while sweeps > 0:
        done = run(logits, n, order, edges, tape, sweeps)
        fold(logits, n, order, tape, done)
        sweeps -= done


@kernel
def project(scores: np.ndarray, precedes: np.ndarray, sweeps: int) -> np.ndarray:
    """P[position, job] after one or more sweeps, from finite `scores[position, job]`."""
    n = len(scores)
    order, tape = new_structure(n), new_tape(n)
    if not analyse(precedes, n, True, order):
        raise ValueError("the order has a cycle")
    logits, plan = zeros(n, n), np.empty((n, n))
    load_windows(scores, n, order, logits)
    sweep_logits(logits, n, order, order.edges[: list_edges(order, n)], tape, sweeps)
    store(tape.weights, n, order, 0.0, plan)
    return plan
