"""Launching the kernels for `epocs`. What needs no loop is done here, in batched PyTorch."""

import math

import torch
from torch import Tensor

from pocsnet.layers.backend import CONVERGE, PolytopeSettings, Result
from pocsnet.layers.gpu import large, pivots, pocs
from pocsnet.layers.gpu.common import batch_step, block_size
from pocsnet.layers.gpu.rows import UnitRows, apply, unit_rows
from pocsnet.projection.status import Status

MAX_SWEEP_COLUMNS = 4096
MAX_PIVOT_ROWS = 1024  # bounds included
HISTORY_ENTRIES = 1 << 27  # of all programs together: 1 GiB

Gradients = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]  # of x, A, b and the bounds


def polytope_memo_size(m: int, d: int, settings: PolytopeSettings) -> int | None:
    """The memo is read as float64: y, then the tape of the sweeps, or the multipliers."""
    if settings.iterations != CONVERGE and d > MAX_SWEEP_COLUMNS:
        return None
    return 2 * (d + max(settings.iterations, 1) * (m + d))


def _widen(
    x: Tensor, A: Tensor, b: Tensor, lower: Tensor | None, upper: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """In float64: the norms of the rows, b for each sample, and the bounds as [B, 2, d]."""
    bounds = None
    if lower is not None and upper is not None:
        bounds = torch.stack([lower.expand_as(x), upper.expand_as(x)], 1).double()
    norms = torch.linalg.vector_norm(A, dim=2, dtype=torch.float64)
    return norms, b.double().expand(len(x), -1).contiguous(), bounds


def _screen(x: Tensor, norms: Tensor, b: Tensor, bounds: Tensor | None, free: int) -> Tensor:
    """The status that needs no solving. The first `free` rows are inequalities."""
    # Zero times an infinity or a NaN is NaN.
    broken = ((0 * x).sum(1) + (0 * norms + b.clamp(0, 0)).sum(1)).isnan()
    unmet = b < 0
    unmet[:, free:] = b[:, free:] != 0
    empty = (unmet & ((norms == 0) | b.isinf())).any(1)
    if bounds is not None:
        lower, upper = bounds.unbind(1)
        broken |= bounds.isnan().flatten(1).any(1)
        empty |= ((lower > upper) | (lower == math.inf) | (upper == -math.inf)).any(1)
    return torch.where(broken, Status.NOT_FINITE.value, empty * Status.INFEASIBLE.value)


def _scales(norms: Tensor) -> Tensor:
    return norms.reciprocal().nan_to_num(0.0, 0.0)


def _worst(errors: Tensor) -> Tensor:
    return torch.nn.functional.pad(errors, (0, 1)).amax(1)


def _launch_sweeps(
    kernel: object, *operands: object, A: Tensor, memo: Tensor, settings: PolytopeSettings
) -> None:
    _, m, d = A.shape
    block = max(32, block_size(d))
    with torch.cuda.device_of(A):
        kernel[(len(memo),)](  # type: ignore[index]
            *operands,
            *(memo[:, d:], memo.shape[1], m, m - settings.equalities, d, settings.iterations),
            block,
            num_warps=max(1, block // 256),
        )


def _launch_pivots(kernel: object, rows: UnitRows, vectors: list[Tensor], *results: Tensor) -> None:
    batch, count = rows.low.shape
    block, gram = max(32, block_size(count)), rows.gram()
    entries = (block + pivots.SPARE.value) * (block + 16)
    history = gram.new_empty(min(batch, HISTORY_ENTRIES // entries), entries)
    with torch.cuda.device_of(gram):
        kernel[(len(history),)](  # type: ignore[index]
            *(gram, batch_step(gram), torch.stack(vectors, 1), *results, history, batch, count),
            block,
            num_warps=max(1, block // 64),
        )


def _noise(x: Tensor, y: Tensor, rounding: float) -> tuple[Tensor, Tensor]:
    """How far the solver's rounding, and that of the caller's data too, can move y off a row."""
    size = torch.linalg.vector_norm(y, dim=1, keepdim=True)
    solver = 1e-12 * (size + torch.linalg.vector_norm(x, dim=1, keepdim=True, dtype=y.dtype))
    return solver, solver + 4 * rounding * size


def _converge(x: Tensor, rows: UnitRows, rounding: float, memo: Tensor) -> tuple[Tensor, ...]:
    """Write y and the multipliers into `memo`. Return y, each violation, the status and steps."""
    batch, count = rows.low.shape
    if count <= MAX_PIVOT_ROWS:
        multipliers, outcomes = x.new_empty(batch, count), x.new_empty(batch, 2)
        _launch_pivots(pivots.forward, rows, [rows.levels(x), *rows[1:]], multipliers, outcomes)
        steps, contradiction = outcomes.unbind(1)
    else:
        multipliers, steps, contradiction = large.polytope_solve(x, rows)
    y = x - rows.combine(multipliers)
    if rows.bounded:
        y = y.clamp(rows.low[:, -y.shape[1] :], rows.high[:, -y.shape[1] :])
    memo[:, : y.shape[1] + count] = torch.cat([y, multipliers], 1)
    # Trust nothing that the solver tracked: check the conditions of optimality from the rows.
    levels = rows.levels(y)
    over, under = levels - rows.high, rows.low - levels
    violation = torch.maximum(over, under)
    error = torch.where(
        multipliers == 0, violation, torch.where(multipliers > 0, over, under).abs()
    )
    solver, data = _noise(x, y, rounding)
    failure = torch.where(contradiction > 0, Status.INFEASIBLE.value, Status.UNCONVERGED.value)
    allowance = torch.where(contradiction > 0, 4 * data[:, 0], 1e4 * solver[:, 0] + 4 * data[:, 0])
    return y, violation, failure * ~(_worst(error) <= allowance), steps


def polytope_forward(
    x: Tensor,
    A: Tensor,
    b: Tensor,
    lower: Tensor | None,
    upper: Tensor | None,
    settings: PolytopeSettings,
) -> Result:
    _, m, d = A.shape
    free, size = m - settings.equalities, polytope_memo_size(m, d, settings)
    assert size is not None
    memo = x.new_empty(len(x), size)
    wide_memo = memo.view(torch.float64)
    norms, b, bounds = _widen(x, A, b, lower, upper)
    status = _screen(x, norms, b, bounds, free)
    if settings.iterations == CONVERGE:
        rows = unit_rows(A, b, _scales(norms), bounds, free)
        # A sample that has failed already must not keep the solver busy.
        start = torch.where(status[:, None] == 0, x.double(), math.nan)
        y, violation, outcome, steps = _converge(start, rows, settings.rounding, wide_memo)
        status = torch.where(status == 0, outcome, status)
        excess = (violation[:, :m] * norms).nan_to_num(0.0)
    else:
        y, scales = x.to(torch.float64, copy=True), _scales(norms) * b.isfinite()
        operands = y, A, batch_step(A), b, scales, bounds
        _launch_sweeps(pocs.forward, *operands, A=A, memo=wide_memo, settings=settings)
        wide_memo[:, :d] = y
        excess = apply(A.double(), y) - b
        excess[:, free:].abs_()
        steps = torch.full_like(status, settings.iterations)
    failed = status != 0
    info = torch.stack([status, _worst(excess).masked_fill(failed, math.nan), steps], 1)
    return y.to(x.dtype).masked_fill(failed[:, None], math.nan), memo, info.to(x.dtype)


def _face_gradients(
    grad: Tensor,
    x: Tensor,
    rows: UnitRows,
    scales: Tensor,
    memo: Tensor,
    rounding: float,
    of_A: bool,
) -> Gradients:
    """With x - y = N'p and grad = h + N'q, where N holds the touching rows and N h = 0, the
    gradients are h for x, q for the limits and -(p h' + q y') for N."""
    (_, m, d), count = rows.normals.shape, rows.low.shape[1]
    y, p = memo[:, :d], memo[:, d : d + count]
    levels = rows.levels(y)
    above, below = rows.high - levels, levels - rows.low
    slack, (solver, data) = torch.minimum(above, below), _noise(x, y, rounding)
    touch = (slack <= data) * pivots.NEAR.value
    touch = touch.masked_fill(slack <= solver, pivots.TIGHT.value)
    touch = touch.masked_fill(p != 0, pivots.BINDING.value) * y[:, :1].isfinite()
    if count <= MAX_PIVOT_ROWS:
        results = grad.new_empty(len(x), 2, count)
        _launch_pivots(pivots.backward, rows, [rows.levels(grad), touch, p], results)
        q, p = results.unbind(1)
    else:
        q, p = large.polytope_face(grad, x - y, rows, touch >= pivots.TIGHT.value)
    h = grad - rows.combine(q)
    grad_A, grad_b, grad_bounds = None, q[:, :m] * scales, None
    if of_A:
        weights = -torch.stack([p[:, :m] * scales, grad_b], 2)
        grad_A = torch.bmm(weights, torch.stack([h, y], 1))
    if rows.bounded:
        upper_share = ((below - above)[:, m:].nan_to_num().sign() + 1) / 2
        grad_bounds = q[:, None, m:] * torch.stack([1 - upper_share, upper_share], 1)
    return h, grad_A, grad_b, grad_bounds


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
    _, m, d = A.shape
    norms, wide_b, bounds = _widen(x, A, b, lower, upper)
    memo, grad, scales = memo.view(torch.float64), grad.to(torch.float64, copy=True), _scales(norms)
    if settings.iterations == CONVERGE:
        rows = unit_rows(A, wide_b, scales, bounds, m - settings.equalities)
        found = _face_gradients(grad, x, rows, scales, memo, settings.rounding, needs[1])
    else:
        found = (
            grad,
            A.new_zeros(len(x), m, d) if needs[1] else None,
            torch.zeros_like(wide_b) if needs[2] else None,
            None if bounds is None else torch.zeros_like(bounds),
        )
        operands = grad, memo[:, :d].contiguous(), A, batch_step(A), scales * wide_b.isfinite()
        _launch_sweeps(pocs.backward, *operands, *found[1:], A=A, memo=memo, settings=settings)
    sides = (None, None) if found[3] is None else found[3].unbind(1)
    failed = value[:, 0].isnan()
    return tuple(
        _for_operand(gradient, operand, failed) if needed else None
        for gradient, operand, needed in zip(
            (*found[:3], *sides), (x, A, b, lower, upper), needs, strict=True
        )
    )


def _for_operand(gradient: Tensor | None, operand: Tensor | None, failed: Tensor) -> Tensor | None:
    if gradient is None or operand is None:
        return None
    gradient = gradient.masked_fill(failed.view(-1, *[1] * (gradient.ndim - 1)), 0)
    return gradient.sum_to_size(operand.shape).to(operand.dtype)
