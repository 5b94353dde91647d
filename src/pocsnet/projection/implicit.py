"""The gradient of the converged POPOCS, from its solution alone."""

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.orders.structure import Structure
from pocsnet.projection.dual import NEGLIGIBLE
from pocsnet.projection.hessian import new_system, remove_normal_part, set_units
from pocsnet.projection.lanes import exp, if_positive, maximum, wide, zeros
from pocsnet.projection.newton import BOUNDARY
from pocsnet.projection.samples import (
    Batch,
    all_rows,
    fill,
    has_sums,
    if_allowed,
    load_sums,
    load_windows,
    new_sample,
    store,
    store_sum_gradients,
)


@fused
def _weigh_gradient(
    grad: np.ndarray, n: int, order: Structure, kl: bool, log: bool, value: np.ndarray
) -> None:
    """Turn `value` into the link's slope W, and `grad` into W times the gradient for P."""
    for job in range(n):
        for block in all_rows(order):
            entries, grads = wide(value)[job, block], wide(grad)[job, block]
            if log:
                slope, grads = (
                    if_positive(entries - NEGLIGIBLE, exp(entries)),
                    if_allowed(entries, grads),
                )
            else:
                slope = maximum(entries, 0.0) if kl else if_positive(entries - BOUNDARY, 1.0)
                grads = if_positive(slope, grads * slope)
            wide(value)[job, block], wide(grad)[job, block] = slope, grads


@kernel
def backward(
    batch: Batch,
    kl: bool,
    log: bool,
    grad: np.ndarray,
    value: np.ndarray,
    memo: np.ndarray,
    out: np.ndarray,
    out_sums: np.ndarray,
) -> None:
    """`memo` is that of `pocsnet.projection.newton.forward`."""
    _, height, jobs = value.shape
    order, sample = new_sample(batch)
    system, adjoint = new_system(height, jobs, batch.precedes.shape[1]), sample.logits
    sums = zeros(2, max(height, jobs))
    for index in range(len(value)):
        n, count = int(memo[index, 0]), int(memo[index, 1])
        if n == 0:
            fill(out[index], 0.0)
            continue
        for edge in range(count):
            system.pairs[edge, 0] = memo[index, 2 * edge + 2]
            system.pairs[edge, 1] = memo[index, 2 * edge + 3]
        order.height[0] = n
        for job in range(n):
            order.first[job], order.stop[job] = 0, n
        if has_sums(batch):
            load_sums(batch, index, order, sample)
            set_units(sample.row_sums, kl, order, system)
        load_windows(value[index], n, order, system.slope)
        load_windows(grad[index], n, order, adjoint)
        _weigh_gradient(adjoint, n, order, kl, log, system.slope)
        remove_normal_part(adjoint, n, count, order, system, sums)
        store(adjoint, n, order, 0.0, out[index])
        store_sum_gradients(sums[0], sums[1], n, order, height, out_sums[index])
