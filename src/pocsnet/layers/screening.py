"""The failures that show without solving, in plain PyTorch. The kernels find the same ones."""

import math

import torch
from torch import Tensor

from pocsnet.layers.reference import OrderStructure, order_structure
from pocsnet.projection.rows import LEAST_SQUARE
from pocsnet.projection.status import Status


def _first(failures: dict[Status, Tensor], like: Tensor) -> Tensor:
    """Per sample, the first of `failures` that holds, as a number of `like`'s type."""
    status = like.new_zeros(())
    for failure, holds in reversed(failures.items()):
        status = torch.where(holds, failure.value, status)
    return status


def screen_order(
    scores: Tensor, precedes: Tensor | None, lengths: Tensor | None, windows: bool
) -> tuple[OrderStructure, Tensor, Tensor]:
    """Return the order's structure, which jobs are not padding, and the statuses."""
    n = scores.shape[-1]
    if precedes is None:
        precedes = scores.new_zeros((n, n), dtype=torch.bool)
    if lengths is None:
        lengths = scores.new_full((), n, dtype=torch.int64)
    order = order_structure(precedes, lengths, windows)
    real = torch.arange(n, device=scores.device) < lengths[..., None]
    unusable = ~(scores < math.inf) & real[..., :, None] & real[..., None, :]
    allowed = order.allowed & (scores != -math.inf)
    failures = {
        Status.BAD_LENGTH: (lengths < 0) | (lengths > n),
        Status.CYCLIC: order.cyclic,
        Status.NOT_FINITE: unusable.flatten(-2).any(-1),
        Status.INFEASIBLE: (real & ~(allowed.any(-1) & allowed.any(-2))).any(-1),
    }
    return order, real, _first(failures, scores)


def screen_polytope(
    x: Tensor, A: Tensor, b: Tensor, lower: Tensor | None, upper: Tensor | None, equalities: int
) -> Tensor:
    """Return the statuses."""
    equal = torch.arange(b.shape[-1], device=b.device) >= b.shape[-1] - equalities
    unusable = ~x.isfinite().all(-1) | ~(A.isfinite().all(-1) & ~b.isnan()).all(-1)
    unusable = unusable | ((A.square().sum(-1) < LEAST_SQUARE) & (A != 0).any(-1)).any(-1)
    vacuous = (A == 0).all(-1) | b.isinf()
    empty = (vacuous & torch.where(equal, b != 0, b < 0)).any(-1)
    if lower is not None and upper is not None:
        unusable = unusable | (lower.isnan() | upper.isnan()).any(-1)
        empty = empty | ((lower > upper) | (lower == math.inf) | (upper == -math.inf)).any(-1)
    return _first({Status.NOT_FINITE: unusable, Status.INFEASIBLE: empty}, x)
