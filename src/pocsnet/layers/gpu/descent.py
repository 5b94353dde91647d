"""The method of `newton.py` in plain PyTorch, for any linear constraints and any size.

The projection is link(Z), where Z starts as the input and moves along the constraints' normals.
All samples step together, and the host looks at the device only to learn whether all are done.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pocsnet.layers.gpu.newton import MAX_STEPS

LOOK_EVERY = 16  # steps of conjugate gradients between two waits for the device


class Constraints(NamedTuple):
    """K P = target, or >= where the multiplier is signed. Points and multipliers are [B, size]."""

    contract: Callable[[Tensor], Tensor]  # K
    expand: Callable[[Tensor], Tensor]  # its transpose
    diagonal: Tensor  # of K W K' for the link's slope W, or ones for a solution of least norm
    target: Tensor


class Problem(NamedTuple):
    constraints: Callable[[Tensor], Constraints]  # from the slope, which may centre them
    signed: Tensor  # the multipliers that cannot be negative
    box: tuple[Tensor, Tensor] | None  # the link clamps to this, or else is exp
    infeasible: Callable[[Tensor, Tensor], Tensor]  # whether these multipliers and errors prove it
    # An error this small beside the point is as good as none. Chasing it between two rows that
    # differ only by rounding would lead far along the thin wedge that they make.
    rounding: float = 0.0

    def link(self, z: Tensor) -> Tensor:
        return z.clamp(max=50).exp() if self.box is None else z.clamp(*self.box)

    def slope(self, z: Tensor) -> Tensor:
        return self.link(z) if self.box is None else (z == self.link(z)).to(z.dtype)

    def curvature_cost(self, z: Tensor, change: Tensor) -> Tensor:
        """How far the dual ends above its tangent."""
        before, after = self.link(z), self.link(z + change)
        moved = after - before
        if self.box is None:
            cost = torch.where(change.abs() < 1e-4, before * change**2 / 2, moved - before * change)
        else:
            cost = torch.where(moved == 0, 0, moved * (moved / 2 + z + change - after))
        return cost.sum(1, keepdim=True)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)


def solve_hessian(
    system: Constraints,
    slope: Tensor,
    free: Tensor,
    residual: Tensor,
    ridge: Tensor | float,
    accuracy: float,
) -> Tensor:
    """Conjugate gradients on K W K' + ridge, over the `free` multipliers."""
    scale = free / (system.diagonal + ridge)
    solution, direction = torch.zeros_like(residual), scale * residual
    size = _inner(residual, direction)
    goal = size * accuracy**2
    for count in range(4 * residual.shape[1] + 64):
        going = size > goal
        if count % LOOK_EVERY == 0 and not going.any():
            break
        image = system.contract(slope * system.expand(direction)) + ridge * direction
        length = torch.where(going, size / _inner(direction, image), 0)
        solution, residual = solution + length * direction, residual - length * image
        previous, size = size, _inner(residual, scale * residual)
        direction = torch.where(going, scale * residual + size / previous * direction, 0)
    return solution


def _direction(
    system: Constraints, slope: Tensor, floor: Tensor, free: Tensor, errors: Tensor, ridge: Tensor
) -> Tensor:
    """`floor` is the least that each multiplier may change by."""
    leaving = free & (errors < floor * (system.diagonal + ridge))
    free = free & ~leaving
    for _ in range(3):
        step = solve_hessian(system, slope, free, errors, ridge, 1e-2)
        blocked = (floor == 0) & (step < 0)
        if not blocked.any():
            break
        free = free & ~blocked
    return torch.where(leaving, floor, step)


def descend(
    problem: Problem, z: Tensor, multipliers: Tensor, tolerance: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return Z and the multipliers; and as [B, 1] the error, infeasibility and steps taken."""
    damping, steps = torch.full_like(z[:, :1], 0.1), torch.zeros_like(z[:, :1])
    for _ in range(MAX_STEPS.value):
        slope = problem.slope(z)
        system = problem.constraints(slope)
        point = problem.link(z)
        errors = system.target - system.contract(point)
        floor = torch.where(problem.signed, -multipliers, -torch.inf)
        free = (floor < 0) | (errors > 0)
        errors = torch.where(free, errors, 0)
        error = torch.nn.functional.pad(errors, (0, 1)).abs().amax(1, keepdim=True)
        unmet = error > tolerance + problem.rounding * point.norm(dim=1, keepdim=True)
        infeasible = problem.infeasible(multipliers, errors) & unmet
        going = unmet & ~infeasible
        if not going.any():
            break
        ridge = damping * error.clamp(max=1) + 1e-16
        step = torch.where(going, _direction(system, slope, floor, free & going, errors, ridge), 0)
        tries = torch.ones_like(steps)
        for _ in range(40):
            taken = torch.maximum(step * 0.5 ** (tries - 1), floor)
            change = system.expand(taken)
            rising = going & ~(problem.curvature_cost(z, change) <= 0.9 * _inner(errors, taken))
            if not rising.any():
                break
            tries += rising
        z, multipliers, steps = z + change, multipliers + taken, steps + going
        damping = torch.where(tries == 1, damping / 4, damping * tries).clamp(1e-8, 1e3)
    return z, multipliers, error, infeasible, steps
