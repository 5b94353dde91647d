"""A batch of polytopes in float64, with unit rows: what both converged `epocs` solvers work on."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class UnitRows(NamedTuple):
    """low <= `levels(y)` <= high. The bounds, if there are any, follow the m rows."""

    normals: Tensor  # [B or 1, m, d]
    low: Tensor  # [B, m or m + d]
    high: Tensor

    @property
    def bounded(self) -> bool:
        return self.low.shape[1] > self.normals.shape[1]

    def levels(self, point: Tensor) -> Tensor:
        levels = apply(self.normals, point)
        return torch.cat([levels, point], 1) if self.bounded else levels

    def combine(self, weights: Tensor) -> Tensor:
        """The transpose of `levels`."""
        m = self.normals.shape[1]
        total = apply(self.normals.mT, weights[:, :m])
        return total + weights[:, m:] if self.bounded else total

    def gram(self) -> Tensor:
        normals = self.normals
        if self.bounded:
            unit = torch.eye(normals.shape[2], dtype=normals.dtype, device=normals.device)
            normals = torch.cat([normals, unit.expand(len(normals), -1, -1)], 1)
        return normals @ normals.mT


def apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return torch.bmm(matrices, vectors[..., None])[..., 0]


def unit_rows(A: Tensor, b: Tensor, scales: Tensor, bounds: Tensor | None, free: int) -> UnitRows:
    """`scales` is 1 / |row|, or 0 for a zero row. The first `free` rows are inequalities."""
    high = torch.where(scales > 0, b * scales, math.inf)
    low = torch.where(high < math.inf, high, -math.inf)
    low[:, :free] = -math.inf
    if bounds is not None:
        low, high = torch.cat([low, bounds[:, 0]], 1), torch.cat([high, bounds[:, 1]], 1)
    return UnitRows(A * scales[..., None], low, high)
