"""Make a backend's forward and backward one differentiable function of broadcast operands.

There are two routes to the same kernels. Plain eager calls take a bare `autograd.Function`, since
PyTorch's operator dispatch would cost more than a small solve. Everything that traces or transforms
takes the operators of `pocsnet.layers.operators`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pocsnet.layers import cpu
from pocsnet.layers.backend import Backend, OrderSettings, PolytopeSettings, Result
from pocsnet.layers.batching import (
    Operands,
    batch_shape,
    flatten,
    gradient_of,
    unflatten,
)
from pocsnet.layers.failures import raise_for_failure


def backend_for(device: torch.device) -> Backend:
    if device.type != "cuda":
        return cpu
    from pocsnet.layers import gpu  # only here, because it needs Triton

    return gpu


class Problem(NamedTuple):
    """How one kind of projection is passed to a backend."""

    name: str  # the prefix of its functions there
    ranks: tuple[int, ...]  # of one sample of each operand
    settings: Any  # the class

    def memo_size(self, operands: Sequence[Any], settings: Any) -> int:
        sizes = operands[0].shape[-1:] if self.name == "order" else operands[1].shape[-2:]
        return getattr(backend_for(operands[0].device), f"{self.name}_memo_size")(*sizes, settings)

    def flat(self, operands: Operands, batch: tuple[int, ...]) -> list[Tensor | None]:
        return [
            None if operand is None else flatten(operand, self.ranks[index], batch, index > 0)
            for index, operand in enumerate(operands)
        ]

    def allocate(self, operands: Sequence[Any], settings: Any) -> Result:
        batch, first = batch_shape(operands, self.ranks), operands[0]
        return (
            first.new_empty((*batch, *first.shape[-self.ranks[0] :])),
            first.new_empty((*batch, self.memo_size(operands, settings))),
            first.new_empty((*batch, 3)),
        )

    def forward(self, operands: Sequence[Any], settings: Any, check: bool, *extra: Any) -> Result:
        batch = batch_shape(operands, self.ranks)
        if math.prod(batch) == 0:
            return self.allocate(operands, settings)
        flat = self.flat(operands, batch)
        solve = getattr(backend_for(operands[0].device), f"{self.name}_forward")
        value, memo, info = solve(*flat, settings, *extra)
        if check:
            raise_for_failure(info[:, 0], flat, batch)
        return unflatten(value, batch), unflatten(memo, batch), unflatten(info, batch)

    def backward(
        self,
        outputs: Sequence[Tensor],  # the value's gradient, the value and the memo
        operands: Sequence[Any],
        settings: Any,
        needs: Sequence[bool],
        *extra: Any,
    ) -> list[Tensor]:
        """The gradients that `needs` asks for."""
        batch = tuple(outputs[0].shape[: -self.ranks[0]])
        if math.prod(batch) == 0:
            return [each.new_zeros(each.shape) for each in needed(operands, needs)]
        ranks = self.ranks[0], self.ranks[0], 1
        flat = [
            flatten(each, rank, batch, False) for each, rank in zip(outputs, ranks, strict=True)
        ]
        solve = getattr(backend_for(operands[0].device), f"{self.name}_backward")
        grads = solve(*flat, *self.flat(operands, batch), settings, tuple(needs), *extra)
        return [
            gradient_of(operands[index], grads[index], batch)
            for index, wanted in enumerate(needs)
            if wanted
        ]


ORDER = Problem("order", (2, 2, 0), OrderSettings)
POLYTOPE = Problem("polytope", (1, 2, 1, 1, 1), PolytopeSettings)


def needed(items: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
    return [items[index] for index, wanted in enumerate(needs) if wanted]


def spread(grads: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor | None]:
    """The inverse of `needed`."""
    return [grads[sum(needs[:index])] if wanted else None for index, wanted in enumerate(needs)]


class Gradient(torch.autograd.Function):
    """Computes gradients while a graph is recorded, and refuses to be differentiated in turn."""

    generate_vmap_rule = True

    @classmethod
    def of(cls, function: Callable[..., list[Tensor]], *tensors: Any) -> Sequence[Tensor]:
        return cls.apply(function, *tensors) if torch.is_grad_enabled() else function(*tensors)

    @staticmethod
    def forward(function: Callable[..., list[Tensor]], *tensors: Any) -> tuple[Tensor, ...]:
        return tuple(function(*tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """There is nothing to save."""

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise NotImplementedError("the projection layers have first derivatives only")


class Eager(torch.autograd.Function):
    """`call` is (problem, settings, whether to raise on failure, more for the backend...)."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *operands: Tensor | None) -> tuple[Tensor, Tensor]:
        value, memo, info = call[0].forward(operands, *call[1:])
        ctx.call = call
        ctx.save_for_backward(value, memo, *operands)
        ctx.mark_non_differentiable(info)
        return value, info

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        (problem, settings, _, *extra), needs = ctx.call, ctx.needs_input_grad[1:]

        def gradients(*tensors: Tensor) -> list[Tensor]:
            return problem.backward(tensors[:3], tensors[3:], settings, needs, *extra)

        return None, *spread(Gradient.of(gradients, grad, *ctx.saved_tensors), needs)
