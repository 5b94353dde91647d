"""Algorithm 2's sweeps over a batch, and their exact gradient.

`pocsnet.layers.reference` defines the function. Matrices here are stored as [job, position].
"""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.orders.structure import Structure
from pocsnet.projection.edges import push_apart, push_apart_backward
from pocsnet.projection.lanes import (
    if_positive,
    maximum,
    positions,
    repeat,
    total,
    wide,
    zeros,
)
from pocsnet.projection.samples import (
    Batch,
    Sample,
    all_rows,
    fill,
    if_allowed,
    load,
    load_gradient,
    moments,
    new_sample,
    store,
    store_sum_gradients,
    window,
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
    row_sums: np.ndarray  # as in a `Sample`
    column_sums: np.ndarray
    # A sweep is linear once it is known which edges step and which entries survive the clamp.
    steps: np.ndarray  # [sweep, edge]
    plans: np.ndarray  # [sweep * n + job, position]


@kernel
def _new_tape(sample: Sample, edges: int, history: int) -> Tape:
    jobs, height = sample.logits.shape
    vectors = zeros(8, max(jobs, height))
    return Tape(
        zeros(jobs, height),
        zeros(jobs, height),
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        vectors[4],
        vectors[5],
        vectors[6],
        vectors[7],
        sample.row_sums,
        sample.column_sums,
        np.empty((history, edges)),
        zeros(history * jobs, height),
    )


@fused
def _start(scores: np.ndarray, n: int, order: Structure, tape: Tape) -> None:
    for block in all_rows(order):
        wide(tape.in_row)[block] = repeat(0.0)
    for job in range(n):
        counts = firsts = squares = repeat(0.0)
        for block in window(order, job):
            score, t = wide(scores)[job, block], positions(block)
            allowed = wide(tape.mask)[job, block] = if_allowed(score, 1.0)
            wide(tape.plan)[job, block] = if_allowed(score, score)
            wide(tape.in_row)[block] += allowed
            counts, firsts, squares = (
                counts + allowed,
                firsts + allowed * t,
                squares + allowed * t * t,
            )
        count, moment = total(counts), total(firsts)
        tape.in_column[job], tape.centre[job] = count, moment / count
        tape.give[job] = total(squares) - moment * moment / count


@fused
def _level_rows(matrix: np.ndarray, scale: float, n: int, order: Structure, tape: Tape) -> None:
    """Project so that each row has `scale` times its sum. With 0, this is its own gradient."""
    lack = wide(tape.rows)
    for block in all_rows(order):
        lack[block] = scale * wide(tape.row_sums)[block]
    for job in range(n):
        for block in window(order, job):
            lack[block] -= wide(matrix)[job, block]
    for block in all_rows(order):
        lack[block] /= maximum(wide(tape.in_row)[block], 1.0)
    for job in range(n):
        for block in window(order, job):
            wide(matrix)[job, block] += wide(tape.mask)[job, block] * lack[block]


@fused
def _sweep(n: int, order: Structure, edges: np.ndarray, tape: Tape, slot: int) -> None:
    plan, lack, kept = wide(tape.plan), tape.rows, wide(tape.plans[slot * n :])
    _level_rows(tape.plan, 1.0, n, order, tape)
    for job in range(n):
        mass, moment = moments(tape.plan, order, job)
        lack[job] = tape.column_sums[job] - mass
        tape.mean[job] = moment + lack[job] * tape.centre[job]
    push_apart(edges, tape.mean, tape.give, tape.push, tape.steps[slot])
    for job in range(n):
        level, push, centre = lack[job] / tape.in_column[job], tape.push[job], tape.centre[job]
        for block in window(order, job):
            change = wide(tape.mask)[job, block] * (level + push * (positions(block) - centre))
            plan[job, block] = kept[job, block] = maximum(plan[job, block] + change, 0.0)


@fused
def _undo_sweep(
    grad: np.ndarray,
    n: int,
    order: Structure,
    edges: np.ndarray,
    tape: Tape,
    slot: int,
    sums: np.ndarray,
) -> None:
    """Adds the gradients for the sums of the rows and of the columns to the two rows of `sums`."""
    grads, kept = wide(grad), wide(tape.plans[slot * n :])
    grad_push, grad_mean = tape.rows, tape.mean
    for job in range(n):
        for block in window(order, job):
            grads[job, block] = if_positive(kept[job, block], grads[job, block])
        mass, moment = moments(grad, order, job)
        grad_push[job] = moment - mass * tape.centre[job]
    push_apart_backward(
        edges, tape.give, tape.push, tape.steps[slot], grad_push, grad_mean, tape.unused
    )
    for job in range(n):
        level = moments(grad, order, job)[0] / tape.in_column[job]
        sums[1, job] += level
        for block in window(order, job):
            change = grad_mean[job] * (positions(block) - tape.centre[job]) - level
            grads[job, block] += wide(tape.mask)[job, block] * change
    _level_rows(grad, 0.0, n, order, tape)
    for block in all_rows(order):
        wide(sums)[0, block] -= wide(tape.rows)[block]


@kernel
def forward(batch: Batch, sweeps: int, value: np.ndarray, info: np.ndarray) -> None:
    order, sample = new_sample(batch)
    tape = _new_tape(sample, len(order.edges), 1)
    for index in range(len(value)):
        status, n, count = load(batch, index, order, sample)
        info[index, 0], info[index, 1] = status, 0 if status else sweeps
        if status:
            fill(value[index], np.nan)
            continue
        edges = order.edges[:count]
        _start(sample.logits, n, order, tape)
        for _ in range(sweeps):
            _sweep(n, order, edges, tape, 0)
        store(tape.plan, n, order, 0.0, value[index])


@kernel
def backward(
    batch: Batch, sweeps: int, grad: np.ndarray, out: np.ndarray, out_sums: np.ndarray
) -> None:
    order, sample = new_sample(batch)
    tape, sums = (
        _new_tape(sample, len(order.edges), sweeps),
        zeros(2, max(grad.shape[1:])),
    )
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
            _undo_sweep(tape.plan, n, order, edges, tape, sweep, sums)
        store(tape.plan, n, order, 0.0, out[index])
        store_sum_gradients(sums[0], sums[1], n, order, grad.shape[1], out_sums[index])
