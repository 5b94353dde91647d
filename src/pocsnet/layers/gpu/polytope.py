"""Launching the kernels for `epocs`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pocsnet.layers.backend import CONVERGE, PolytopeSettings, Result
from pocsnet.layers.gpu import large_polytope, pivots, pocs, rows
from pocsnet.layers.gpu.common import batch_step, block_size, new_results

MAX_SWEEP_COLUMNS = 4096
MAX_PIVOT_ROWS = 1024  # bounds included
HISTORY_ENTRIES = 1 << 27  # of all programs together: 1 GiB

Gradients = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]  # of x, A, b and the bounds


class Table(NamedTuple):
    """A batch of polytopes, with the memo that `rows` describes."""

    A: Tensor
    memo: Tensor  # as float64
    m: int
    d: int
    constraints: int

    def launch(self, kernel: Any, *operands: Any, programs: int = 0, warps: int = 4) -> None:
        batch, size = self.memo.shape
        shared = self.A, batch_step(self.A), self.memo, size, self.m, self.d, self.constraints
        kernel[(programs or batch,)](*shared, *operands, num_warps=warps)

    def sweep(self, kernel: Any, *operands: Any) -> None:
        block = max(32, block_size(self.d))
        self.launch(kernel, *operands, block, warps=max(1, block // 256))

    def pivot(self, kernel: Any, *operands: Tensor) -> None:
        block, batch = max(32, block_size(self.constraints)), len(self.memo)
        entries = (block + pivots.SPARE.value) * (block + 16)
        programs = min(batch, HISTORY_ENTRIES // entries)
        wide, history = self.A.double(), self.memo.new_empty(programs, entries)
        operands = torch.bmm(wide, wide.mT), history, *operands
        self.launch(kernel, *operands, batch, block, programs=programs, warps=max(1, block // 64))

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


def polytope_memo_size(m: int, d: int, settings: PolytopeSettings) -> int | None:
    if settings.iterations != CONVERGE and d > MAX_SWEEP_COLUMNS:
        return None
    return 2 * (rows.TAPE.value + settings.iterations) * (m + d)  # it is read as float64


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
) -> Result:
    size = polytope_memo_size(A.shape[1], A.shape[2], settings)
    assert size is not None
    value, memo, info = new_results(x, size)
    table, outcomes = _table(A, memo, lower is not None), None
    limits = b, batch_step(b), lower, batch_step(lower), upper, batch_step(upper)
    with torch.cuda.device_of(x):
        table.launch(rows.prepare, x, *limits, table.m - settings.equalities)
        if settings.iterations == CONVERGE:
            outcomes = _solve(x, table, settings.rounding)
        else:
            table.sweep(pocs.forward, settings.iterations)
        table.launch(rows.finish, x, value, info, outcomes, settings.iterations, settings.rounding)
    return value, memo, info


def _face_gradients(
    grad: Tensor, x: Tensor, table: Table, rounding: float, only_x: bool
) -> Gradients:
    """With x - y = N'p and grad = h + N'q, where N holds the touching unit rows and N h = 0, the
    gradients are h for x, q for the limits and -(p h' + q y') for N."""
    m, h = table.m, torch.empty_like(x)
    if table.constraints <= MAX_PIVOT_ROWS:
        q, p = table.memo.new_empty(2, len(x), table.constraints)
        table.launch(rows.measure, grad, q)
        table.pivot(pivots.backward, q, p)
    else:
        touching = (table.field(rows.TOUCH) > 0) & table.solved()
        vectors = grad.double(), x - table.field(rows.POINT)
        q, p = (large_polytope.fit(each, table.unit_rows(), touching, rounding) for each in vectors)
    table.launch(rows.subtract_normals, grad, q, h)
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
    with torch.cuda.device_of(x):
        if settings.iterations == CONVERGE:
            found = _face_gradients(grad, x, table, settings.rounding, not any(needs[1:]))
        else:
            found = (
                torch.empty_like(x),
                x.new_zeros(batch, table.m, d) if needs[1] else None,
                x.new_zeros(batch, table.m) if needs[2] else None,
                None if lower is None else x.new_zeros(batch, 2, d),
            )
            table.sweep(pocs.backward, grad, *found, settings.iterations)
    sides = (None, None) if found[3] is None else found[3].unbind(1)
    return found[0], *map(_summed, (*found[1:3], *sides), (A, b, lower, upper), needs[1:])


def _summed(gradient: Tensor | None, operand: Tensor | None, needed: bool) -> Tensor | None:
    if gradient is None or operand is None or not needed:
        return None
    summed = gradient.sum_to_size(operand.shape)
    return summed.to(operand.dtype, copy=True, memory_format=torch.contiguous_format)
