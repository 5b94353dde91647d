"""POPOCS: project scores onto the doubly stochastic matrices that respect a partial order."""

import math
import numbers
from typing import Any, Literal

import torch
from torch import Tensor

from pocsnet.errors import InputError
from pocsnet.layers import fallback
from pocsnet.layers.arguments import (
    check_floating,
    deliver,
    dense_operand,
    order_operands,
    result_dtype,
    sweep_count,
    working_type,
)
from pocsnet.layers.backend import OrderSettings
from pocsnet.layers.batching import batch_shape
from pocsnet.layers.operators import project_order
from pocsnet.layers.ops import ORDER

LOG_FLOOR = 1e-7  # the Euclidean projection has true zeros, whose logarithm is taken at this value


def _temperature(value: Any, like: Tensor) -> float | Tensor:
    if not isinstance(value, (float, numbers.Real)):
        return dense_operand("temperature", value, like.device, like.dtype)
    if not 0 < float(value) < math.inf:
        raise InputError(f"temperature must be positive and finite, not {value}")
    return float(value)


def _tempered(scores: Tensor, temperature: float | Tensor) -> Tensor:
    if not isinstance(temperature, Tensor):
        return scores if temperature == 1 else scores / temperature
    # A bad value becomes NaN, which the kernels report. Forbidden entries and padding stay out of
    # the product, where they would make the temperature's gradient NaN. So would a quotient that
    # overflows, as for a mask of the type's lowest number.
    temperature = temperature[..., None, None]
    finite, valid = scores.isfinite(), temperature > 0
    scaled = scores.masked_fill(~finite, 0) * torch.where(valid, temperature, 1).reciprocal()
    return torch.where(valid, torch.where(finite, scaled, scores), math.nan)


def _gumbel_noise(like: Tensor, generator: torch.Generator | None) -> Tensor:
    options: dict[str, Any] = {"dtype": like.dtype, "device": like.device}
    if generator is not None:
        options["generator"] = generator
        if generator.device.type != like.device.type:  # as when the scores have gone to the CPU
            options |= {"dtype": torch.float32, "device": generator.device}
    uniform = torch.rand(like.shape, **options).to(like.device).to(like.dtype)
    return -(-uniform.clamp(min=torch.finfo(like.dtype).tiny).log()).log()


def popocs(
    scores: Tensor,
    precedes: Tensor | None,
    *,
    geometry: Literal["kl", "euclidean"] = "kl",
    windows: bool = True,
    temperature: float | Tensor = 1.0,
    lengths: Tensor | None = None,
    iterations: int | None = None,
    log: bool = False,
    gumbel: float = 0.0,
    generator: torch.Generator | None = None,
    return_info: bool = False,
) -> Any:
    """Project G = scores / temperature onto the relaxed schedules of a partial order.

    The result P[..., t, i] is doubly stochastic, and for each edge the later job's expected
    position exceeds the earlier one's by at least 1. Among such matrices it minimises KL(P, exp G)
    or |P - G|. Leading dimensions broadcast.

    Args:
        scores: [..., t, i] scores job i at position t. A score of -inf forbids that position.
        precedes: [..., a, b] is true if job a must come before job b. Any DAG, or None.
        geometry: the distance to minimise.
        windows: also forbid the positions that a job has in no valid order.
        temperature: a number, or a tensor [...] that may be learned.
        lengths: [...] jobs in each sample. The rest of its matrix is ignored, and 0 in P.
        iterations: run and differentiate this many sweeps. None solves to tolerance.
        log: return log P, with a finite floor so that `target * log P` is never NaN.
        gumbel: the scale of Gumbel noise, drawn from `generator`, to add to the scores.
        return_info: return (P, Info), with NaN for a failed sample, and raise no ProjectionError.
    """
    check_floating("scores", scores)
    if geometry not in ("kl", "euclidean"):
        raise InputError(f"geometry must be 'kl' or 'euclidean', not {geometry!r}")
    kl = geometry == "kl"
    settings = OrderSettings(sweep_count(iterations), kl, bool(windows), bool(log) and kl)
    device, dtype = working_type(scores, settings.iterations)
    precedes, lengths = order_operands("scores", scores, precedes, lengths, device)
    logits = dense_operand("scores", scores, device, dtype)
    temperature = _temperature(temperature, logits)
    if not (isinstance(gumbel, (float, numbers.Real, Tensor)) and 0 <= gumbel < math.inf):
        raise InputError(f"gumbel must be a finite number that is not negative, not {gumbel!r}")
    temperatures = temperature if isinstance(temperature, Tensor) else None
    if gumbel or temperatures is not None:
        batch = batch_shape((logits, precedes, lengths, temperatures), (*ORDER.ranks, 0))
    if gumbel:  # samples that share their scores still draw noise of their own
        logits = logits + gumbel * _gumbel_noise(logits.expand(*batch, -1, -1), generator)
    operands = _tempered(logits, temperature), precedes, lengths
    if fallback.is_needed(ORDER, operands, settings):
        value, info = fallback.order_sweeps(operands, settings, not return_info)
    else:
        value, info = project_order(operands, settings, not return_info)
    if log:
        lowest = torch.finfo(result_dtype(scores)).min
        value = value.clamp(min=lowest) if kl else value.clamp(min=LOG_FLOOR).log()
    return deliver(scores, value, info, return_info)


def sinkhorn(scores: Tensor, **options: Any) -> Any:
    """`popocs` with no order: the doubly stochastic scaling of exp(scores / temperature)."""
    return popocs(scores, None, **options)
