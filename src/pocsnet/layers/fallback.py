"""Sweeps through the reference, with the kernels' statuses, for what no kernel covers."""

import math
from typing import Any

import torch
from torch import Tensor

from pocsnet.layers import reference
from pocsnet.layers.arguments import KERNEL_DEVICES
from pocsnet.layers.backend import OrderSettings, PolytopeSettings
from pocsnet.layers.batching import batch_shape
from pocsnet.layers.failures import raise_for_failure
from pocsnet.layers.ops import ORDER, POLYTOPE, Problem
from pocsnet.projection.status import Status


def is_needed(problem: Problem, operands: tuple[Any, ...], settings: Any) -> bool:
    return (
        operands[0].device.type not in KERNEL_DEVICES
        or problem.memo_size(operands, settings) is None
    )


def _status(
    problem: Problem, operands: tuple[Any, ...], failures: dict[Status, Tensor], check: bool
) -> Tensor:
    """Per sample, the first of `failures` that holds."""
    batch = batch_shape(operands, problem.ranks)
    status = operands[0].new_zeros(batch)
    for failure, holds in reversed(failures.items()):
        status = status.masked_fill(holds, failure.value)
    if check:
        raise_for_failure(status.flatten(), problem.flat(operands, batch), batch)
    return status


def _info(status: Tensor, residual: Tensor, iterations: int) -> Tensor:
    failed = status != 0
    return torch.stack([status, residual.masked_fill(failed, math.nan), ~failed * iterations], -1)


def order_sweeps(
    operands: tuple[Any, ...], settings: OrderSettings, check: bool
) -> tuple[Tensor, Tensor]:
    scores, precedes, lengths = operands
    n = scores.shape[-1]
    if precedes is None:
        precedes = scores.new_zeros((n, n), dtype=torch.bool)
    if lengths is None:
        lengths = scores.new_full((), n, dtype=torch.int64)
    order = reference.order_structure(precedes, lengths, settings.windows)
    real = torch.arange(n, device=scores.device) < lengths[..., None]
    unusable = ~(scores < math.inf) & real[..., :, None] & real[..., None, :]
    allowed = order.allowed & (scores != -math.inf)
    failures = {
        Status.BAD_LENGTH: (lengths < 0) | (lengths > n),
        Status.CYCLIC: order.cyclic,
        Status.NOT_FINITE: unusable.flatten(-2).any(-1),
        Status.INFEASIBLE: (real & ~(allowed.any(-1) & allowed.any(-2))).any(-1),
    }
    status = _status(ORDER, operands, failures, check)
    failed = status[..., None, None] != 0
    sweeps = reference.kl_sweeps if settings.kl else reference.euclidean_sweeps
    value = sweeps(torch.where(failed, 0, scores), order, settings.iterations)
    plan = value.exp() if settings.kl else value
    info = _info(status, reference.order_residual(plan.detach(), order), settings.iterations)
    return (value if settings.log else plan).masked_fill(failed, math.nan), info


def polytope_sweeps(
    operands: tuple[Any, ...], settings: PolytopeSettings, check: bool
) -> tuple[Tensor, Tensor]:
    x, A, b, lower, upper = operands
    if lower is None:
        lower, upper = x.new_full((1,), -math.inf), x.new_full((1,), math.inf)
    equal = torch.arange(b.shape[-1], device=b.device) >= b.shape[-1] - settings.equalities
    vacuous = (A == 0).all(-1) | b.isinf()
    failures = {
        Status.NOT_FINITE: ~x.isfinite().all(-1)
        | ~(A.isfinite().all(-1) & ~b.isnan()).all(-1)
        | (lower.isnan() | upper.isnan()).any(-1),
        Status.INFEASIBLE: (vacuous & torch.where(equal, b != 0, b < 0)).any(-1)
        | ((lower > upper) | (lower == math.inf) | (upper == -math.inf)).any(-1),
    }
    status = _status(POLYTOPE, operands, failures, check)
    failed = status[..., None] != 0
    x, A = torch.where(failed, 0, x), A.nan_to_num(0, 0, 0)
    b = b.nan_to_num(0, math.inf, 0)
    y = reference.epocs_sweeps(x, A, b, lower, upper, settings.equalities, settings.iterations)
    excess = ((A * y[..., None, :]).sum(-1) - b).detach()
    residual = torch.nn.functional.pad(torch.where(equal, excess.abs(), excess), (0, 1)).amax(-1)
    return y.masked_fill(failed, math.nan), _info(status, residual, settings.iterations)
