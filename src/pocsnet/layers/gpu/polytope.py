"""Launching the kernels for `epocs`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pocsnet.layers.backend import CONVERGE, PolytopeSettings, Result
from pocsnet.layers.gpu import gram, lanes, large_polytope, pivots, pocs, rows
from pocsnet.layers.gpu.launching import (
    WORKSPACE_ENTRIES,
    alarm_for,
    batch_step,
    block_size,
    launch,
    new_results,
)

MAX_PIVOT_ROWS = 1024  # bounds included
MAX_POINT = 4096  # variables that `pocs` can keep in registers
MAX_LANE_SIDE = 8  # rows, and variables, at which `lanes` begins to run out of registers
GRAM_SHARE = 512  # entries of A that a warp of `gram` holds at a time

Gradients = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]  # of x, A, b and the bounds


def _suits_lanes(m: int, d: int) -> bool:
    return min(m, d) > 0 and max(m, d) <= MAX_LANE_SIDE


def _suits_gram(m: int, d: int) -> bool:
    """With several groups of rows or several warps, `pocs` is faster where it fits."""
    return (m <= 64 and d <= 128) or d > MAX_POINT


def _gram_shape(m: int, d: int) -> tuple[int, int, int]:
    """The warps, and the rows and columns of a block. A chain is fast only within one warp."""
    warps = min(8, block_size(d, 128) // 128)
    group = block_size(m, 4) if m <= (64 if warps == 1 else 32) else 32
    return warps, group, min(block_size(d), GRAM_SHARE * warps // group)


class Table(NamedTuple):
    """A batch of polytopes, with the memo that `rows` describes."""

    A: Tensor
    memo: Tensor  # as float64
    m: int
    d: int
    constraints: int

    def _launch(
        self, kernel: Any, warps: int, *operands: Any, programs: int = 0, fuse: bool = True
    ) -> None:
        batch, size = self.memo.shape
        shared = self.A, batch_step(self.A), self.memo, size, self.m, self.d, self.constraints
        launch(kernel, programs or batch, warps, *shared, *operands, fuse=fuse)

    def scan(self, kernel: Any, *operands: Any) -> None:
        self._launch(kernel, 4, *operands, 16, 64)

    def sweep_lanes(self, kernel: Any, *operands: Any) -> None:
        batch, size = self.memo.shape
        shared = self.A, batch_step(self.A), self.memo, size, batch
        launch(kernel, -(-batch // lanes.SAMPLES.value), 1, *shared, *operands, self.m, self.d)

    def sweep_groups(self, kernel: Any, *operands: Any) -> None:
        warps, *block = _gram_shape(self.m, self.d)
        self._launch(kernel, warps, *operands, *block)

    def sweep_rows(self, kernel: Any, *operands: Any) -> None:
        block = block_size(self.d, 32)
        self._launch(kernel, max(1, block // 256), *operands, block)

    def pivot(self, kernel: Any, *operands: Tensor) -> None:
        block, batch = max(32, block_size(self.constraints)), len(self.memo)
        entries = (block + pivots.SPARE.value) * (block + 16)
        programs = min(batch, WORKSPACE_ENTRIES // entries)
        wide, history = self.A.double(), self.memo.new_empty(programs, entries)
        operands = torch.bmm(wide, wide.mT), history, *operands
        self._launch(
            kernel, max(1, block // 64), *operands, batch, block, programs=programs, fuse=False
        )

    def field(self, name: Any) -> Tensor:
        start = name.value * (self.m + self.d)
        return self.memo[:, start : start + (self.d if name is rows.POINT else self.constraints)]

    def solved(self) -> Tensor:
        return self.memo[:, rows.STATUS.value * (self.m + self.d), None] == 0

    def unit_rows(self) -> large_polytope.UnitRows:
        return large_polytope.unit_rows(self.A, self.field(rows.LOW), self.field(rows.HIGH))


def _table(A: Tensor, memo: Tensor, bounded: bool) -> Table:
    _, m, d = A.shape
    return Table(A, memo.view(torch.float64), m, d, m + d * bounded)


def polytope_memo_size(m: int, d: int, settings: PolytopeSettings) -> int:
    has_gram = settings.iterations != CONVERGE and _suits_gram(m, d) and not _suits_lanes(m, d)
    group = _gram_shape(m, d)[1] if has_gram else 0
    products = group and (m + -m % group) * group
    table = (rows.TAPE.value + settings.iterations) * (m + d)
    return 2 * (table + products)  # it is read as float64


def _solve(x: Tensor, table: Table, rounding: float) -> Tensor:
    """Write the multipliers. Return as [B, 2] the steps taken, and whether rows contradict."""
    if table.constraints <= MAX_PIVOT_ROWS:
        outcomes = x.new_empty(len(x), 2)
        table.pivot(pivots.forward, outcomes)
        return outcomes
    start = torch.where(table.solved(), x.double(), torch.nan)  # which the solver leaves alone
    multipliers, outcomes = large_polytope.solve(start, table.unit_rows(), rounding)
    table.field(rows.MULTIPLIER).copy_(multipliers)
    return outcomes.to(x.dtype)


def polytope_forward(
    x: Tensor,
    A: Tensor,
    b: Tensor,
    lower: Tensor | None,
    upper: Tensor | None,
    settings: PolytopeSettings,
    tidy: bool,
) -> Result:
    value, memo, info = new_results(x, polytope_memo_size(A.shape[1], A.shape[2], settings), tidy)
    table, results = _table(A, memo, lower is not None), (value, info, alarm_for(x))
    limits = b, batch_step(b), lower, batch_step(lower), upper, batch_step(upper)
    problem = x, *limits, table.m - settings.equalities
    if settings.iterations == CONVERGE:
        table.scan(rows.prepare, *problem)
        outcomes = _solve(x, table, settings.rounding)
        table.scan(rows.finish, x, *results, outcomes, 0, settings.rounding)
    elif _suits_lanes(table.m, table.d):
        table.sweep_lanes(lanes.forward, *problem, *results, settings.iterations)
    elif _suits_gram(table.m, table.d):
        table.sweep_groups(gram.forward, *problem, *results, settings.iterations)
    else:
        table.scan(rows.prepare, *problem)
        table.sweep_rows(pocs.forward, settings.iterations)
        table.scan(rows.finish, x, *results, None, settings.iterations, 0.0)
    return value, memo, info


def _face_gradients(
    grad: Tensor, x: Tensor, table: Table, rounding: float, only_x: bool
) -> Gradients:
    """With x - y = N'p and grad = h + N'q, where N holds the touching unit rows and N h = 0, the
    gradients are h for x, q for the limits and -(p h' + q y') for N."""
    m, h = table.m, torch.empty_like(x)
    if table.constraints <= MAX_PIVOT_ROWS:
        q, p = table.memo.new_empty(2, len(x), table.constraints)
        table.scan(rows.measure, grad, q)
        table.pivot(pivots.backward, q, p)
    else:
        touching = (table.field(rows.TOUCH) > 0) & table.solved()
        vectors = grad.double(), x - table.field(rows.POINT)
        q, p = (large_polytope.fit(each, table.unit_rows(), touching, rounding) for each in vectors)
    table.scan(rows.subtract_normals, grad, q, h)
    if only_x:
        return h, None, None, None
    y = torch.where(table.solved(), table.field(rows.POINT), 0)
    weights = torch.stack([p, q], 2)[:, :m] * table.field(rows.SCALE)[:, :m, None]
    grad_A = torch.bmm(-weights, torch.stack([h.double(), y], 1))
    if table.constraints == m:
        return h, grad_A, weights[..., 1], None
    above, below = table.field(rows.HIGH)[:, m:] - y, y - table.field(rows.LOW)[:, m:]
    upper_share = ((below - above).nan_to_num().sign() + 1) / 2
    return (
        h,
        grad_A,
        weights[..., 1],
        q[:, None, m:] * torch.stack([1 - upper_share, upper_share], 1),
    )


def polytope_backward(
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
    table, (batch, d) = _table(A, memo, lower is not None), x.shape
    if settings.iterations == CONVERGE:
        found = _face_gradients(grad, x, table, settings.rounding, not any(needs[1:]))
    else:
        in_lanes = _suits_lanes(table.m, d)
        new = x.new_empty if in_lanes else x.new_zeros  # the other kernels add to what is there
        found = (
            torch.empty_like(x),
            new(batch, table.m, d) if needs[1] else None,
            new(batch, table.m) if needs[2] else None,
            None if lower is None else new(batch, 2, d),
        )
        if in_lanes:
            inequalities = table.m - settings.equalities
            table.sweep_lanes(lanes.backward, inequalities, grad, *found, settings.iterations)
        elif _suits_gram(table.m, table.d) and (d > MAX_POINT or not needs[1]):
            vectors = table.memo.new_empty(batch, 2 * d + table.m)
            table.sweep_groups(gram.backward, vectors, grad, *found, settings.iterations)
        else:
            table.sweep_rows(pocs.backward, grad, *found, settings.iterations)
    sides = (None, None) if found[3] is None else found[3].unbind(1)
    return found[0], *map(_summed, (*found[1:3], *sides), (A, b, lower, upper), needs[1:])


def _summed(gradient: Tensor | None, operand: Tensor | None, needed: bool) -> Tensor | None:
    if gradient is None or operand is None or not needed:
        return None
    summed = gradient.sum_to_size(operand.shape)
    return summed.to(operand.dtype, copy=True, memory_format=torch.contiguous_format)
