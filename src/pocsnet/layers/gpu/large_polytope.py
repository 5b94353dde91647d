"""The converged `epocs` with too many constraints to pivot, stated as a problem for `descent`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pocsnet.layers.gpu.descent import Constraints, Problem, descend, solve_hessian


class UnitRows(NamedTuple):
    """low <= `levels(y)` <= high. The bounds, if there are any, follow the m rows."""

    normals: Tensor  # [B or 1, m, d]
    low: Tensor  # [B, m or m + d]
    high: Tensor

    @property
    def bounded(self) -> bool:
        return self.low.shape[1] > self.normals.shape[1]

    def levels(self, point: Tensor) -> Tensor:
        levels = _apply(self.normals, point)
        return torch.cat([levels, point], 1) if self.bounded else levels

    def combine(self, weights: Tensor) -> Tensor:
        """The transpose of `levels`."""
        m = self.normals.shape[1]
        total = _apply(self.normals.mT, weights[:, :m])
        return total + weights[:, m:] if self.bounded else total


def _apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.einsum("bij,bj->bi", matrices, vectors)  # it does not copy a shared matrix


def unit_rows(A: Tensor, low: Tensor, high: Tensor) -> UnitRows:
    return UnitRows(torch.nn.functional.normalize(A.double(), dim=2, eps=1e-300), low, high)


def solve(x: Tensor, rows: UnitRows, rounding: float) -> tuple[Tensor, Tensor]:
    """The multipliers of rows and bounds; and as [B, 2] the steps, and whether rows contradict."""
    normals, m = rows.normals, rows.normals.shape[1]
    unbounded = x.new_full((), -math.inf), x.new_full((), math.inf)
    box = (rows.low[:, m:], rows.high[:, m:]) if rows.bounded else unbounded
    levels = rows.levels(x)
    violation = torch.maximum(levels - rows.high, rows.low - levels).amax(1, keepdim=True)
    size = x.norm(dim=1, keepdim=True) + violation.clamp(min=0)
    system = Constraints(  # -N y >= -high; the bounds are left to the link
        lambda point: -_apply(normals, point),
        lambda weights: -_apply(normals.mT, weights),
        torch.ones_like(rows.high[:, :m]),
        -rows.high[:, :m],
    )

    def infeasible(weights: Tensor, errors: Tensor) -> Tensor:
        """Weak duality puts every feasible point absurdly far from the current one."""
        moved = (x - (x + system.expand(weights)).clamp(*box)).norm(dim=1, keepdim=True)
        return (weights * errors).sum(1, keepdim=True) > 1e4 * size * (size + moved)

    problem = Problem(lambda _: system, rows.low[:, :m] == -math.inf, box, infeasible, rounding)
    z, weights, _, contradiction, steps = descend(problem, x, x.new_zeros(len(x), m), 1e-13 * size)
    multipliers = torch.cat([weights, z - problem.link(z)], 1) if rows.bounded else weights
    return multipliers, torch.cat([steps, contradiction], 1)


def fit(vector: Tensor, rows: UnitRows, touching: Tensor, rounding: float) -> Tensor:
    """The least coefficients on the touching constraints that come nearest to `vector`."""
    system = Constraints(rows.levels, rows.combine, torch.ones_like(rows.low), rows.high)
    accuracy = 1e-11 + 4 * rounding  # any finer would tell apart rows that differ only by rounding
    slope = torch.ones_like(vector)
    found = solve_hessian(system, slope, touching, rows.levels(vector), 1e-14, accuracy)
    return torch.where(touching, found, 0)
