"""Algorithm 2's sweeps over a batch, and their exact gradient.

`pocsnet.layers.reference` defines the function. Matrices here are stored as [job, position].
"""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import kernel, numeric
from pocsnet.orders.structure import Structure, new_structure
from pocsnet.projection.edges import push_apart, push_apart_backward
from pocsnet.projection.samples import (
    Batch,
    fill,
    load,
    load_gradient,
    new_sample,
    residual,
    store,
)


class Tape(NamedTuple):
    plan: np.ndarray
    mask: np.ndarray  # 1 where an entry is allowed, else 0
    in_row: np.ndarray  # [position]: how many entries are allowed
    in_column: np.ndarray  # [job]
    centre: np.ndarray  # [job]: the middle of its allowed positions
    give: np.ndarray
    rows: np.ndarray  # scratch, like the next three
    mean: np.ndarray
    push: np.ndarray
    unused: np.ndarray
    # A sweep is linear once it is known which edges step and which entries survive the clamp.
    steps: np.ndarray  # [sweep, edge]
    positive: np.ndarray  # [sweep, job, position]


@kernel
def _new_tape(size: int, history: int) -> Tape:
    vectors = np.empty((8, size))
    return Tape(
        np.empty((size, size)),
        np.empty((size, size)),
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        vectors[4],
        vectors[5],
        vectors[6],
        vectors[7],
        np.empty((history, size * size // 4 + 1)),
        np.empty((history, size, size), np.bool_),
    )


@numeric
def _start(scores: np.ndarray, n: int, order: Structure, tape: Tape) -> None:
    for position in range(n):
        tape.in_row[position] = 0
    for job in range(n):
        count = moment = square = 0.0
        for t in range(order.first[job], order.stop[job]):
            allowed = tape.mask[job, t] = 1.0 if scores[job, t] > -np.inf else 0.0
            tape.plan[job, t] = scores[job, t] if allowed else 0.0
            tape.in_row[t] += allowed
            count += allowed
            moment += allowed * t
            square += allowed * t * t
        tape.in_column[job], tape.centre[job] = count, moment / count
        tape.give[job] = square - moment * moment / count


@numeric
def _level_rows(matrix: np.ndarray, total: float, n: int, order: Structure, tape: Tape) -> None:
    """Project so that each row sums to `total`. With a total of 0, this is its own gradient."""
    for position in range(n):
        tape.rows[position] = total
    for job in range(n):
        for t in range(order.first[job], order.stop[job]):
            tape.rows[t] -= matrix[job, t]
    for position in range(n):
        tape.rows[position] /= tape.in_row[position]
    for job in range(n):
        for t in range(order.first[job], order.stop[job]):
            matrix[job, t] += tape.mask[job, t] * tape.rows[t]


@numeric
def _sweep(n: int, order: Structure, edges: np.ndarray, tape: Tape, slot: int) -> None:
    plan, lack = tape.plan, tape.rows
    _level_rows(plan, 1.0, n, order, tape)
    for job in range(n):
        mass = moment = 0.0
        for t in range(order.first[job], order.stop[job]):
            mass += plan[job, t]
            moment += plan[job, t] * t
        lack[job], tape.mean[job] = 1 - mass, moment + (1 - mass) * tape.centre[job]
    push_apart(edges, tape.mean, tape.give, tape.push, tape.steps[slot])
    for job in range(n):
        level, push, centre = lack[job] / tape.in_column[job], tape.push[job], tape.centre[job]
        for t in range(order.first[job], order.stop[job]):
            entry = plan[job, t] + tape.mask[job, t] * (level + push * (t - centre))
            plan[job, t], tape.positive[slot, job, t] = max(entry, 0.0), entry > 0


@numeric
def _undo_sweep(
    grad: np.ndarray, n: int, order: Structure, edges: np.ndarray, tape: Tape, slot: int
) -> None:
    grad_push, grad_mean = tape.rows, tape.mean
    for job in range(n):
        moment, centre = 0.0, tape.centre[job]
        for t in range(order.first[job], order.stop[job]):
            grad[job, t] *= tape.positive[slot, job, t]
            moment += grad[job, t] * (t - centre)
        grad_push[job] = moment
    push_apart_backward(
        edges, tape.give, tape.push, tape.steps[slot], grad_push, grad_mean, tape.unused
    )
    for job in range(n):
        mass = 0.0
        for t in range(order.first[job], order.stop[job]):
            mass += grad[job, t]
        level, slope, centre = mass / tape.in_column[job], grad_mean[job], tape.centre[job]
        for t in range(order.first[job], order.stop[job]):
            grad[job, t] += tape.mask[job, t] * (slope * (t - centre) - level)
    _level_rows(grad, 0.0, n, order, tape)


@kernel
def forward(batch: Batch, sweeps: int, value: np.ndarray, info: np.ndarray) -> None:
    size = value.shape[1]
    order, sample, tape = new_structure(size), new_sample(size), _new_tape(size, np.int64(1))
    for index in range(len(value)):
        status, n, count = load(batch, index, order, sample)
        info[index, 0], info[index, 1], info[index, 2] = status, np.nan, 0
        if status:
            fill(value[index], np.nan)
            continue
        edges = order.edges[:count]
        _start(sample.logits, n, order, tape)
        for _ in range(sweeps):
            _sweep(n, order, edges, tape, np.int64(0))
        info[index, 1], info[index, 2] = residual(tape.plan, n, order, edges, sample), sweeps
        store(tape.plan, n, order, 0.0, value[index])


@kernel
def backward(batch: Batch, sweeps: int, grad: np.ndarray, out: np.ndarray) -> None:
    size = grad.shape[1]
    order, sample, tape = new_structure(size), new_sample(size), _new_tape(size, sweeps)
    for index in range(len(grad)):
        status, n, count = load(batch, index, order, sample)
        if status:
            fill(out[index], 0.0)
            continue
        edges = order.edges[:count]
        _start(sample.logits, n, order, tape)
        for sweep in range(sweeps):
            _sweep(n, order, edges, tape, sweep)
        load_gradient(grad[index], n, order, sample, tape.plan)
        for sweep in range(sweeps - 1, -1, -1):
            _undo_sweep(tape.plan, n, order, edges, tape, sweep)
        store(tape.plan, n, order, 0.0, out[index])
