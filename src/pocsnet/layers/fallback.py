"""Sweeps through the reference, with the kernels' statuses, for what no kernel covers."""

import math
from typing import Any

import torch
from torch import Tensor

from pocsnet.layers import reference
from pocsnet.layers.arguments import KERNEL_DEVICES
from pocsnet.layers.backend import OrderSettings, PolytopeSettings
from pocsnet.layers.failures import raise_for_failure
from pocsnet.layers.ops import ORDER, POLYTOPE, Problem
from pocsnet.layers.screening import screen_order, screen_polytope


def is_needed(problem: Problem, operands: tuple[Any, ...], settings: Any) -> bool:
    return (
        operands[0].device.type not in KERNEL_DEVICES
        or problem.memo_size(operands, settings) is None
    )


def _check(problem: Problem, operands: tuple[Any, ...], status: Tensor) -> None:
    if status.numel():
        batch = tuple(status.shape)
        raise_for_failure(status.flatten(), problem.flat(operands, batch), batch)


def _info(status: Tensor, residual: Tensor, iterations: int) -> Tensor:
    failed = status != 0
    return torch.stack([status, residual.masked_fill(failed, math.nan), ~failed * iterations], -1)


def order_sweeps(
    operands: tuple[Any, ...], settings: OrderSettings, check: bool
) -> tuple[Tensor, Tensor]:
    scores, precedes, lengths = operands
    order, _, status = screen_order(scores, precedes, lengths, settings.windows)
    if check:
        _check(ORDER, operands, status)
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
    status = screen_polytope(x, A, b, lower, upper, settings.equalities)
    if check:
        _check(POLYTOPE, operands, status)
    if lower is None:
        lower, upper = x.new_full((1,), -math.inf), x.new_full((1,), math.inf)
    equal = torch.arange(b.shape[-1], device=b.device) >= b.shape[-1] - settings.equalities
    failed = status[..., None] != 0
    x, A = torch.where(failed, 0, x), A.nan_to_num(0, 0, 0)
    b = b.nan_to_num(0, math.inf, 0)
    bounds = lower.nan_to_num(-math.inf, 0, -math.inf), upper.nan_to_num(math.inf, math.inf, 0)
    # Scaling a row changes no step, and keeps its square within the range of float32.
    size = torch.nn.functional.pad(A.detach().abs(), (0, 1)).amax(-1)
    size = size.masked_fill(size == 0, 1)
    rows = A / size[..., None], b / size
    y = reference.epocs_sweeps(x, *rows, *bounds, settings.equalities, settings.iterations)
    excess = ((A * y[..., None, :]).sum(-1) - b).detach()
    residual = torch.nn.functional.pad(torch.where(equal, excess.abs(), excess), (0, 1)).amax(-1)
    return y.masked_fill(failed, math.nan), _info(status, residual, settings.iterations)
