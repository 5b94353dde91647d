"""EPOCS: project points onto polytopes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pocsnet.errors import InputError
from pocsnet.layers import fallback, sparse
from pocsnet.layers.arguments import (
    check_floating,
    check_last_dimensions,
    convert,
    deliver,
    dense_operand,
    real_tensor,
    sweep_count,
    working_type,
)
from pocsnet.layers.backend import PolytopeSettings
from pocsnet.layers.batching import join
from pocsnet.layers.operators import project_polytope
from pocsnet.layers.ops import POLYTOPE, Eager, is_plain


def _rows(A: Any, b: Any, suffix: str, point: Tensor) -> list[tuple[Tensor, Tensor]]:
    """One block of rows, checked and converted, or no block."""
    if (A is None) != (b is None):
        raise InputError(f"A{suffix} and b{suffix} must be given together")
    if A is None:
        return []
    A = real_tensor(f"A{suffix}", A, point.device, point.dtype)
    A = A if A.layout == torch.strided else sparse.as_coo(A)
    A = convert(A, point.device, point.dtype)
    b = dense_operand(f"b{suffix}", b, point.device, point.dtype)
    if A.ndim < 2 or A.shape[-1] != point.shape[-1]:
        raise InputError(
            f"A{suffix} must have shape (..., m, {point.shape[-1]}), not {tuple(A.shape)}"
        )
    b = b if b.ndim else b.expand(A.shape[-2])
    check_last_dimensions(f"b{suffix}", b, A.shape[-2])
    return [(A, b)]


def _bound(name: str, bound: Any, default: float, point: Tensor) -> Tensor:
    limit = dense_operand(name, default if bound is None else bound, point.device, point.dtype)
    if limit.ndim == 0 or limit.shape[-1] == 1:
        return limit.expand(*limit.shape[:-1], point.shape[-1])
    check_last_dimensions(name, limit, point.shape[-1])
    return limit


def _rounding(*data: Any) -> float:
    """Rows that agree to the precision they came in count as one. Half types count as float32."""
    tensors = [torch.as_tensor(each) for each in data if isinstance(each, (Tensor, np.ndarray))]
    single = [each.dtype.itemsize < 8 for each in tensors if each.is_floating_point()]
    return torch.finfo(torch.float32 if any(single) else torch.float64).eps


def _project(
    x: Tensor,
    matrices: list[Tensor],
    b: Tensor,
    bounds: tuple[Any, Any],
    settings: PolytopeSettings,
    check: bool,
) -> tuple[Tensor, Tensor]:
    if any(matrix.layout != torch.strided for matrix in matrices):
        if x.is_cpu and is_plain(x):
            entries, pattern = sparse.compress(matrices)
            return Eager.apply((POLYTOPE, settings, check, pattern), x, entries, b, *bounds)
        matrices = [matrix.to_dense() for matrix in matrices]
    operands = x, join(matrices, 2), b, *bounds
    if fallback.is_needed(POLYTOPE, operands, settings):
        return fallback.polytope_sweeps(operands, settings, check)
    return project_polytope(operands, settings, check)


def epocs(
    x: Tensor,
    A: Tensor | None = None,
    b: Tensor | None = None,
    *,
    A_eq: Tensor | None = None,
    b_eq: Tensor | None = None,
    lower: Tensor | float | None = None,
    upper: Tensor | float | None = None,
    iterations: int | None = None,
    return_info: bool = False,
) -> Any:
    """Minimise |y - x| subject to A y <= b, A_eq y = b_eq and lower <= y <= upper.

    Gradients reach x and all constraint data. Leading dimensions broadcast.

    Args:
        x: [..., d].
        A, A_eq: [..., m, d], dense or sparse.
        b, b_eq: [..., m]. An entry of inf in b switches its row off.
        lower, upper: numbers, or [..., d].
        iterations: run and differentiate this many sweeps, each over the inequalities, the
            equalities and the bounds in turn. They approach a feasible point, not the nearest.
            None finds the exact projection.
        return_info: return (y, Info), with NaN for a failed sample, and raise no ProjectionError.
    """
    check_floating("x", x)
    if x.ndim == 0:
        raise InputError("x must have shape (..., d), not ()")
    sweeps = sweep_count(iterations)
    point = dense_operand("x", x, *working_type(x, sweeps))
    equalities = _rows(A_eq, b_eq, "_eq", point)
    blocks = _rows(A, b, "", point) + equalities
    blocks = blocks or [(point.new_empty((0, x.shape[-1])), point.new_empty(0))]
    matrices, limits = [block[0] for block in blocks], join([block[1] for block in blocks], 1)
    bounds: tuple[Any, Any] = None, None
    if lower is not None or upper is not None:
        bounds = _bound("lower", lower, -math.inf, point), _bound("upper", upper, math.inf, point)
    count = equalities[0][1].shape[-1] if equalities else 0
    settings = PolytopeSettings(sweeps, count, _rounding(A, b, A_eq, b_eq, lower, upper))
    value, info = _project(point, matrices, limits, bounds, settings, not return_info)
    return deliver(x, value, info, return_info)
