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
from pocsnet.layers.batching import Operands, batch_shape, flatten, gradient_of, unflatten
from pocsnet.layers.failures import raise_for_failure


def backend_for(device: torch.device) -> Backend:
    if device.type != "cuda":
        return cpu
    import pocsnet.layers.gpu as gpu  # only here, because it needs Triton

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

    def forward(
        self, operands: Sequence[Any], settings: Any, check: bool, tidy: bool, *extra: Any
    ) -> Result:
        batch = batch_shape(operands, self.ranks)
        if math.prod(batch) == 0:
            return self.allocate(operands, settings)
        flat = self.flat(operands, batch)
        backend = backend_for(operands[0].device)
        value, memo, info = getattr(backend, f"{self.name}_forward")(*flat, settings, tidy, *extra)
        if check and backend.may_have_failed(info):
            raise_for_failure(info[:, 0], flat, batch)
        return unflatten(value, batch), unflatten(memo, batch), unflatten(info, batch)

    def backward(
        self,
        outputs: Sequence[Tensor],  # the value's gradient, the value and the memo
        operands: Sequence[Any],
        settings: Any,
        needs: Sequence[bool],
        *extra: Any,
    ) -> list[Tensor | None]:
        """A gradient for each operand that `needs` one."""
        rank = self.ranks[0]
        batch = tuple(outputs[0].shape)[:-rank]
        if math.prod(batch) == 0:
            return [
                each.new_zeros(each.shape) if needed else None
                for each, needed in zip(operands, needs, strict=True)
            ]
        ranks = zip(outputs, (rank, rank, 1), strict=True)
        flat = [flatten(each, own, batch, False) for each, own in ranks]
        solve = getattr(backend_for(operands[0].device), f"{self.name}_backward")
        grads = solve(*flat, *self.flat(operands, batch), settings, tuple(needs), *extra)
        return [
            gradient_of(operand, grad, batch) if needed else None
            for operand, grad, needed in zip(operands, grads, needs, strict=True)
        ]


ORDER = Problem("order", (2, 2, 0), OrderSettings)
POLYTOPE = Problem("polytope", (1, 2, 1, 1, 1), PolytopeSettings)


def is_plain(tensor: Tensor) -> bool:
    """True unless something is tracing or transforming this call."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._functorch.is_legacy_batchedtensor(tensor)
        or torch._C._len_torch_dispatch_stack()
        or torch.jit.is_tracing()
        or tensor.is_meta
    )


def operator_gradients(
    problem: Problem, settings: Sequence[Any], needs: Sequence[bool], *tensors: Any
) -> list[Tensor | None]:
    """`Problem.backward` through its operator, which marks an absent gradient by an empty one."""
    operator = getattr(torch.ops.pocsnet, f"{problem.name}_backward")
    grads = Gradient.of(lambda *args: operator(*args, *settings, list(needs)), *tensors)
    return [grad if needed else None for grad, needed in zip(grads, needs, strict=True)]


class Gradient(torch.autograd.Function):
    """Computes gradients while a graph is recorded, and refuses to be differentiated in turn."""

    generate_vmap_rule = True

    @classmethod
    def of(cls, function: Callable[..., Any], *tensors: Any) -> Sequence[Tensor]:
        return cls.apply(function, *tensors) if torch.is_grad_enabled() else function(*tensors)

    @staticmethod
    def forward(function: Callable[..., Any], *tensors: Any) -> tuple[Tensor, ...]:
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
        value, memo, info = call[0].forward(operands, call[1], call[2], False, *call[3:])
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(value, memo, *operands)
        ctx.mark_non_differentiable(info)
        return value, info

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        problem, settings, _, *extra = ctx.call
        needs, tensors = ctx.needs_input_grad[1:], (grad, *ctx.saved_tensors)
        if not (extra or is_plain(grad)):
            return None, *operator_gradients(problem, settings, needs, *tensors)

        def gradients(*tensors: Tensor) -> list[Tensor | None]:
            return problem.backward(tensors[:3], tensors[3:], settings, needs, *extra)

        return None, *Gradient.of(gradients, *tensors)
