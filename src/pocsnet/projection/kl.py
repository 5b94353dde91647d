"""POPOCS sweeps in KL geometry: Sinkhorn's iteration within windows, plus a step for the edges.

`pocsnet.layers.reference` defines the function. Here matrices are stored as [job, position], so
that a window is contiguous, and P = weights * row * column is kept in factors, so that a sweep
takes no exponential per entry. A sweep depends on nothing but log P. So before the factors can
overflow, a run ends, they are folded into the logarithms, and the next run starts afresh.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import kernel, numeric
from pocsnet.orders.structure import Structure, analyse, list_edges, new_structure
from pocsnet.projection.edges import LEAST_GIVE, push_apart

RUN = 32  # the most sweeps in one run
MAX_FACTOR = 1e40
MAX_TILT = 60.0  # across one window, in nats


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


@kernel
def new_tape(size: int) -> Tape:
    history = np.empty((5, RUN + 1, size))
    return Tape(
        np.empty((size, size)),
        history[0],
        history[1],
        history[2],
        history[3],
        history[4],
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.empty(size * size // 4 + 1),
    )


@numeric
def _start_run(logits: np.ndarray, n: int, order: Structure, tape: Tape) -> None:
    """Exponentiate, after shifts that leave a weight of 1 in every row and every column."""
    top = tape.push
    for position in range(n):
        top[position] = -np.inf
    for job in range(n):
        for t in range(order.first[job], order.stop[job]):
            top[t] = max(top[t], logits[job, t])
    for job in range(n):
        peak = -np.inf
        for t in range(order.first[job], order.stop[job]):
            logits[job, t] -= top[t]
            peak = max(peak, logits[job, t])
        for t in range(order.first[job], order.stop[job]):
            tape.weights[job, t] = math.exp(logits[job, t] - peak)
        tape.column[0, job], tape.peak[job], tape.tilt[job] = math.exp(peak), peak, 0.0


@numeric
def reach(order: Structure, job: int) -> float:
    """Half of the job's window."""
    return (order.stop[job] - order.first[job]) / 2


@numeric
def tilt_column(weights: np.ndarray, order: Structure, job: int, push: float) -> float:
    """Multiply by exp(tilt * position), and return the tilt. The opposite push undoes it.

    The mean moves by push * variance only to first order: a distant, faint mode grows exponentially
    and would overshoot. The logarithm cancels that growth, and leaves a small push as it is.
    """
    tilt = math.copysign(math.log1p(reach(order, job) * abs(push)), push) / reach(order, job)
    factor, ratio = 1.0, math.exp(tilt)
    for t in range(order.first[job], order.stop[job]):
        weights[job, t] *= factor
        factor *= ratio
    return tilt


@numeric
def _edge_step(n: int, order: Structure, edges: np.ndarray, tape: Tape, sweep: int) -> None:
    weights, row = tape.weights, tape.row[sweep]
    for job in range(n):
        mass = moment = square = 0.0
        for t in range(order.first[job], order.stop[job]):
            weight = weights[job, t] * row[t]
            mass += weight
            moment += weight * t
            square += weight * t * t
        mean = moment / mass
        tape.mass[sweep, job], tape.mean[sweep, job] = mass, mean
        tape.give[sweep, job] = square / mass - mean * mean + LEAST_GIVE
    push_apart(edges, tape.mean[sweep], tape.give[sweep], tape.push, tape.steps)
    for job in range(n):
        if tape.push[job] != 0:
            tape.tilt[job] += tilt_column(weights, order, job, tape.push[job])


@numeric
def run(
    logits: np.ndarray, n: int, order: Structure, edges: np.ndarray, tape: Tape, budget: int
) -> int:
    """Sweep at least once and at most `budget` times, and return how often. `fold` comes next."""
    _start_run(logits, n, order, tape)
    weights, sweep, safe = tape.weights, 0, True
    while safe and sweep < min(budget, RUN):
        row = tape.row[sweep]
        for position in range(n):
            row[position] = 0.0
        for job in range(n):
            column = tape.column[sweep, job]
            for t in range(order.first[job], order.stop[job]):
                row[t] += weights[job, t] * column
        for position in range(n):
            row[position] = 1 / row[position]
        if len(edges):
            _edge_step(n, order, edges, tape, sweep)
        for job in range(n):
            if len(edges) and tape.push[job] == 0:
                mass = tape.mass[sweep, job]
            else:
                mass = 0.0
                for t in range(order.first[job], order.stop[job]):
                    mass += weights[job, t] * row[t]
            tape.column[sweep + 1, job] = 1 / mass
            safe &= 1 / MAX_FACTOR < mass < MAX_FACTOR
            safe &= 2 * reach(order, job) * abs(tape.tilt[job]) < MAX_TILT
        sweep += 1
    return sweep


@numeric
def fold(logits: np.ndarray, n: int, order: Structure, tape: Tape, sweeps: int) -> None:
    """Turn `logits` into log P, and `tape.weights` into P, after a run of `sweeps`."""
    row, log_row = tape.row[sweeps - 1], tape.push
    for position in range(n):
        log_row[position] = math.log(row[position])
    for job in range(n):
        column, tilt = tape.column[sweeps, job], tape.tilt[job]
        log_column = math.log(column) - tape.peak[job] - tilt * order.first[job]
        for t in range(order.first[job], order.stop[job]):
            logits[job, t] += log_row[t] + log_column + tilt * t
            tape.weights[job, t] *= row[t] * column


@numeric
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
    if not analyse(precedes, n, np.bool_(True), order):
        raise ValueError("the order has a cycle")
    logits, plan = np.empty((n, n)), np.empty((n, n))
    for job in range(n):
        for position in range(n):
            logits[job, position], plan[position, job] = scores[position, job], 0.0
    sweep_logits(logits, n, order, order.edges[: list_edges(order, n)], tape, sweeps)
    for job in range(n):
        for t in range(order.first[job], order.stop[job]):
            plan[t, job] = tape.weights[job, t]
    return plan
