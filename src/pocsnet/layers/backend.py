"""What a device must provide: the modules `pocsnet.layers.cpu` and `pocsnet.layers.gpu` both do.

A backend knows nothing of autograd, broadcasting or errors. Its tensors are contiguous and have one
batch dimension, which is not empty. The first operand has all B samples; each other operand has B,
or one that all samples share. A gradient has the shape of its operand, so a shared one is a sum.

Forward returns (value, memo, info), all new tensors of the first operand's type:
- `value` has the first operand's shape, and is NaN for a failed sample, whose gradients are zero.
- `memo[B, size]` is whatever the backend wants to get back in backward.
  With `tidy` no part of it is left unwritten, as an operator's results must be reproducible.
- `info[B, 3]` holds the `Status`, the residual and the number of iterations.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

CONVERGE = 0  # as `iterations`: solve to tolerance


class OrderSettings(NamedTuple):
    iterations: int
    kl: bool
    windows: bool
    log: bool  # KL only: the value is log P, and the gradient of its -inf entries is ignored


class PolytopeSettings(NamedTuple):
    iterations: int
    equalities: int  # how many of the last rows of A are equalities
    rounding: float  # the machine epsilon of the caller's constraint data


Result = tuple[Tensor, Tensor, Tensor]


class Backend(Protocol):
    def working_dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The type to compute in, for a caller's float32 or float64."""

    def may_have_failed(self, info: Tensor) -> bool:
        """Whether the statuses that this thread has just been given are worth reading."""

    def order_memo_size(self, n: int, settings: OrderSettings) -> int | None:
        """None if no kernel covers these sweeps, which then go to the reference."""

    def order_forward(
        self,
        scores: Tensor,  # [B, position, job]
        precedes: Tensor | None,  # [B or 1, a, b], bool
        lengths: Tensor | None,  # [B or 1], int64
        settings: OrderSettings,
        tidy: bool,
    ) -> Result: ...

    def order_backward(
        self,
        grad: Tensor,
        value: Tensor,
        memo: Tensor,
        scores: Tensor,
        precedes: Tensor | None,
        lengths: Tensor | None,
        settings: OrderSettings,
        needs: tuple[bool, ...],
    ) -> tuple[Tensor | None, ...]:
        """One entry per operand; it may be None where `needs` is false."""

    def polytope_memo_size(self, m: int, d: int, settings: PolytopeSettings) -> int: ...

    def polytope_forward(
        self,
        x: Tensor,  # [B, d]
        A: Tensor,  # [B or 1, m, d], where m may be 0
        b: Tensor,  # [B or 1, m]
        lower: Tensor | None,  # [B or 1, d]; both bounds are given, or neither
        upper: Tensor | None,
        settings: PolytopeSettings,
        tidy: bool,
    ) -> Result: ...

    def polytope_backward(
        self,
        grad: Tensor,
        value: Tensor,
        memo: Tensor,
        x: Tensor,
        A: Tensor,
        b: Tensor,
        lower: Tensor | None,
        upper: Tensor | None,
        settings: PolytopeSettings,
        needs: tuple[bool, ...],
    ) -> tuple[Tensor | None, ...]:
        """One entry per operand; it may be None where `needs` is false."""
