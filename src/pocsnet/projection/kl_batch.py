"""KL sweeps over a batch, and the exact gradient of those sweeps."""

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.orders.structure import Structure
from pocsnet.projection import kl
from pocsnet.projection.edges import LEAST_GIVE, push_apart, push_apart_backward
from pocsnet.projection.lanes import positions, repeat, total, wide, zeros
from pocsnet.projection.samples import (
    Batch,
    all_rows,
    fill,
    load,
    load_gradient,
    new_sample,
    store,
    store_sum_gradients,
    window,
)


@kernel
def forward(batch: Batch, sweeps: int, log: bool, value: np.ndarray, info: np.ndarray) -> None:
    order, sample = new_sample(batch)
    tape = kl.tape_for(sample.row_sums, sample.column_sums, len(order.edges))
    for index in range(len(value)):
        status, n, count = load(batch, index, order, sample)
        info[index, 0], info[index, 1] = status, 0 if status else sweeps
        if status:
            fill(value[index], np.nan)
            continue
        edges = order.edges[:count]
        kl.sweep_logits(sample.logits, n, order, edges, tape, sweeps)
        result = sample.logits if log else tape.weights
        store(result, n, order, -np.inf if log else 0.0, value[index])


@fused
def _undo_edge_step(
    grad: np.ndarray,
    n: int,
    order: Structure,
    edges: np.ndarray,
    tape: kl.Tape,
    sweep: int,
    scratch: np.ndarray,
) -> None:
    """A column's mean and variance move with log P[t] by P[t] o and P[t] (o^2 - variance), where
    o = t - mean. Both sum to zero, so the normalisation before them has nothing left to remove."""
    grad_push, grad_mean, grad_give = scratch[0], scratch[1], scratch[2]
    mean, give, row = tape.mean[sweep], tape.give[sweep], tape.row[sweep]
    push_apart(edges, mean, give, tape.push, tape.steps)
    for job in range(n):
        grad_tilt, push = 0.0, tape.push[job]
        if push != 0:
            for block in window(order, job):
                grad_tilt += total(wide(grad)[job, block] * positions(block))
            kl.tilt_column(tape.weights, order, job, -push)
        grad_push[job] = grad_tilt / (1 + kl.reach(order, job) * abs(push))
    push_apart_backward(edges, give, tape.push, tape.steps, grad_push, grad_mean, grad_give)
    for job in range(n):
        if grad_mean[job] != 0 or grad_give[job] != 0:
            linear = grad_mean[job] / tape.mass[sweep, job]
            square = grad_give[job] / tape.mass[sweep, job]
            centre, variance = mean[job], give[job] - LEAST_GIVE
            for block in window(order, job):
                offset = positions(block) - centre
                change = linear * offset + square * (offset * offset - variance)
                wide(grad)[job, block] += wide(tape.weights)[job, block] * wide(row)[block] * change


@fused
def _undo_run(
    grad: np.ndarray,
    n: int,
    order: Structure,
    edges: np.ndarray,
    tape: kl.Tape,
    sweeps: int,
    scratch: np.ndarray,
) -> None:
    """Carry the gradient for log P back through a run: each normalisation to a sum s takes off
    P sum(grad) / s, and adds sum(grad) / s to the gradient for s, in the last two of `scratch`."""
    weights, row, row_sums, grads = wide(tape.weights), wide(tape.row), wide(scratch[3]), wide(grad)
    for sweep in range(sweeps - 1, -1, -1):
        for job in range(n):
            sums = repeat(0.0)
            for block in window(order, job):
                sums += grads[job, block]
            excess = total(sums) / tape.column_sums[job]
            scratch[5, job] += excess
            excess *= tape.column[sweep + 1, job]
            for block in window(order, job):
                grads[job, block] -= weights[job, block] * row[sweep, block] * excess
        if len(edges):
            _undo_edge_step(grad, n, order, edges, tape, sweep, scratch)
        for block in all_rows(order):
            row_sums[block] = repeat(0.0)
        for job in range(n):
            for block in window(order, job):
                row_sums[block] += grads[job, block]
        for block in all_rows(order):
            row_sums[block] /= wide(tape.row_sums)[block]
            wide(scratch)[4, block] += row_sums[block]
            row_sums[block] *= row[sweep, block]
        for job in range(n):
            column = tape.column[sweep, job]
            for block in window(order, job):
                grads[job, block] -= weights[job, block] * column * row_sums[block]


@kernel
def backward(
    batch: Batch,
    sweeps: int,
    log: bool,
    grad: np.ndarray,
    value: np.ndarray,
    out: np.ndarray,
    out_sums: np.ndarray,
) -> None:
    """Sweep again, keeping only the start of each run, and then undo the runs, last first."""
    order, sample = new_sample(batch)
    tape = kl.tape_for(sample.row_sums, sample.column_sums, len(order.edges))
    _, height, jobs = value.shape
    adjoint, scratch = zeros(jobs, height), zeros(6, max(height, jobs))
    for index in range(len(value)):
        status, n, count = load(batch, index, order, sample)
        if status:
            fill(out[index], 0.0)
            continue
        edges = order.edges[:count]
        load_gradient(grad[index], n, order, sample, adjoint)
        for job in range(0 if log else n):
            for t in range(order.first[job], order.stop[job]):
                adjoint[job, t] *= value[index, t, job]
        earlier, left = [], sweeps
        while True:
            done = kl.run(sample.logits, n, order, edges, tape, left)
            left -= done
            if left == 0:
                break
            earlier.append((sample.logits.copy(), done))
            kl.fold(sample.logits, n, order, tape, done)
        while True:
            _undo_run(adjoint, n, order, edges, tape, done, scratch)
            if not earlier:
                break
            logits, done = earlier.pop()
            kl.run(logits, n, order, edges, tape, done)
        store(adjoint, n, order, 0.0, out[index])
        store_sum_gradients(scratch[4], scratch[5], n, order, height, out_sums[index])
