"""The custom operators, through which compilation, export and `torch.func` see the kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pocsnet.layers.backend import Result
from pocsnet.layers.batching import mapped_first
from pocsnet.layers.ops import ORDER, POLYTOPE, Eager, Gradient, Problem, needed, spread

Projection = Callable[[Sequence[Any], Any, bool], tuple[Tensor, Tensor]]


def _forward_operator(problem: Problem, arguments: str) -> Any:
    count = len(problem.ranks)

    def forward(*args: Any) -> Result:
        return problem.forward(args[:count], problem.settings(*args[count:-1]), args[-1])

    def fake(*args: Any) -> Result:
        return problem.allocate(args[:count], problem.settings(*args[count:-1]))

    def mapped(_: Any, dims: Sequence[int | None], *args: Any) -> tuple[Result, tuple[int, ...]]:
        operands = mapped_first(args[:count], problem.ranks, dims[:count])
        return operator(*operands, *args[count:]), (0, 0, 0)

    schema = f"({arguments}, bool check) -> (Tensor, Tensor, Tensor)"
    operator = torch.library.custom_op(
        f"pocsnet::{problem.name}", forward, mutates_args=(), schema=schema
    )
    operator.register_fake(fake)
    operator.register_vmap(mapped)
    return operator


def _backward_operator(problem: Problem, arguments: str) -> Any:
    count = 3 + len(problem.ranks)

    def backward(*args: Any) -> list[Tensor]:
        return problem.backward(
            args[:3], args[3:count], problem.settings(*args[count:-1]), args[-1]
        )

    def fake(*args: Any) -> list[Tensor]:
        return [each.new_empty(each.shape) for each in needed(args[3:count], args[-1])]

    def mapped(vmap: Any, dims: Sequence[int | None], *args: Any) -> tuple[list[Tensor], list[int]]:
        ranks = problem.ranks[0], problem.ranks[0], 1, *problem.ranks
        tensors: list[Any] = mapped_first(args[:count], ranks, dims[:count])
        # Each mapped call has a gradient of its own, even for an operand that they all share.
        for index, separate in enumerate([True, False, False, *args[-1]]):
            if separate:
                tensors[index] = tensors[index].expand(vmap.batch_size, *tensors[index].shape[1:])
        grads = []
        for grad, index in zip(
            operator(*tensors, *args[count:]), needed(range(3, count), args[-1]), strict=True
        ):
            shape = [size for dim, size in enumerate(args[index].shape) if dim != dims[index]]
            grads.append(grad.view(vmap.batch_size, *shape))
        return grads, [0] * len(grads)

    schema = f"(Tensor grad, Tensor value, Tensor memo, {arguments}, bool[] needs) -> Tensor[]"
    name = f"pocsnet::{problem.name}_backward"
    operator = torch.library.custom_op(name, backward, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    operator.register_vmap(mapped)
    return operator


def _define(problem: Problem, arguments: str) -> Projection:
    """Register the operators, and return a function of (operands, settings, raise on failure?)."""
    count = len(problem.ranks)
    operator = _forward_operator(problem, arguments)
    backward_operator = _backward_operator(problem, arguments)

    class Transformable(torch.autograd.Function):
        """`torch.func` cannot use an operator's own autograd rule."""

        generate_vmap_rule = True

        @staticmethod
        def forward(*args: Any) -> Result:
            return operator(*args)

        @staticmethod
        def setup_context(ctx: Any, inputs: Sequence[Any], output: Result) -> None:
            ctx.settings = inputs[count:-1]
            ctx.save_for_backward(*output[:2], *inputs[:count])
            ctx.mark_non_differentiable(*output[1:])

        @staticmethod
        def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
            needs = list(ctx.needs_input_grad[:count])

            def gradients(*tensors: Tensor) -> list[Tensor]:
                return backward_operator(*tensors, *ctx.settings, needs)

            grads = Gradient.of(gradients, grad, *ctx.saved_tensors)
            return *spread(grads, needs), *[None] * (len(ctx.settings) + 1)

    operator.register_autograd(Transformable.backward, setup_context=Transformable.setup_context)

    def project(operands: Sequence[Any], settings: Any, check: bool) -> tuple[Tensor, Tensor]:
        if is_plain(operands[0]):
            return Eager.apply((problem, settings, check), *operands)
        value, _, info = apply(*operands, *settings, check)
        return value, info

    @torch.compiler.allow_in_graph
    def apply(*args: Any) -> Result:
        transformed = torch._C._are_functorch_transforms_active()
        return Transformable.apply(*args) if transformed else operator(*args)

    return project


def is_plain(tensor: Tensor) -> bool:
    """True unless something is tracing or transforming this call."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.jit.is_tracing()
        or tensor.is_meta
    )


project_order = _define(
    ORDER,
    "Tensor scores, Tensor? precedes, Tensor? lengths, "
    "int iterations, bool kl, bool windows, bool log",
)
project_polytope = _define(
    POLYTOPE,
    "Tensor x, Tensor A, Tensor b, Tensor? lower, Tensor? upper, "
    "int iterations, int equalities, float rounding",
)
