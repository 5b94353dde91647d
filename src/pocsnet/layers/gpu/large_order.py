"""The converged `popocs` for matrices too large for registers, as a problem for `descent`."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from pocsnet.layers import reference
from pocsnet.layers.backend import OrderSettings, Result
from pocsnet.layers.gpu import balance, newton
from pocsnet.layers.gpu.descent import Constraints, Problem, descend, solve_hessian
from pocsnet.layers.gpu.launching import alarm_for, block_size
from pocsnet.layers.screening import screen_order
from pocsnet.projection.status import Status


def _list_edges(edges: Tensor) -> tuple[Tensor, Tensor]:
    """The jobs of each edge as [B, 2, edges]; and 1 for an edge, 0 for padding from job 0 to 0."""
    flat, n = edges.flatten(1).double(), edges.shape[1]
    present, place = flat.topk(int(flat.sum(1).max()))
    place = place * (present > 0)
    return torch.stack([place // n, place % n], 1), present


def _tilts(pairs: Tensor, multipliers: Tensor, n: int) -> Tensor:
    total = multipliers.new_zeros(len(pairs), n)
    total.scatter_add_(1, pairs[:, 1], multipliers)
    return total.scatter_add_(1, pairs[:, 0], -multipliers)


def _order_constraints(pairs: Tensor, present: Tensor, real: Tensor, slope: Tensor) -> Constraints:
    """Rows, columns and edges, with each column's positions measured from their mean."""
    n = real.shape[1]
    slope = slope.view(-1, n, n)
    position = torch.arange(n, dtype=slope.dtype, device=slope.device)[:, None]
    mean = (slope * position).sum(1) / slope.sum(1).clamp(min=1e-300)
    offset = position - mean[:, None]

    def across(vector: Tensor, sign: int = -1) -> Tensor:
        return vector.gather(1, pairs[:, 1]).add(vector.gather(1, pairs[:, 0]), alpha=sign)

    def contract(point: Tensor) -> Tensor:
        plan = point.view(-1, n, n)
        return torch.cat([plan.sum(2), plan.sum(1), across((plan * offset).sum(1))], 1)

    def expand(dual: Tensor) -> Tensor:
        tilts = _tilts(pairs, dual[:, 2 * n :], n)
        return (dual[:, :n, None] + dual[:, None, n : 2 * n] + offset * tilts[:, None]).flatten(1)

    diagonal = torch.cat([slope.sum(2), slope.sum(1), across((slope * offset**2).sum(1), 1)], 1)
    target = torch.cat([real, real, present - across(mean)], 1)
    return Constraints(contract, expand, diagonal, target)


def _order_problem(logits: Tensor, edges: Tensor, real: Tensor, kl: bool) -> tuple[Problem, Tensor]:
    n, (pairs, present) = real.shape[1], _list_edges(edges)
    position = torch.arange(n, device=logits.device)[:, None]

    def infeasible(dual: Tensor, _errors: Tensor) -> Tensor:
        """Farkas's lemma: no choice of columns meets the weighted sum of the other constraints."""
        rows, multipliers = dual[:, :n], dual[:, 2 * n :]
        worth = rows[..., None] + position * _tilts(pairs, multipliers, n)[:, None]
        best = worth.masked_fill(logits == -math.inf, -math.inf).amax(1).nan_to_num(neginf=0)
        margin = best.sum(1) - rows.sum(1) - multipliers.sum(1)
        return (margin < -1e-9 * (1 + best.abs().sum(1)))[:, None]

    signed = torch.arange(2 * n + pairs.shape[2], device=logits.device) >= 2 * n
    box = None if kl else (logits.new_zeros(()), logits.new_full((), math.inf))
    constraints = partial(_order_constraints, pairs, present, real.double())
    return Problem(constraints, signed, box, infeasible), pairs


def _anneal(logits: Tensor, problem: Problem) -> tuple[Tensor, ...]:
    """Solve for scores that are scaled down, then for larger and larger ones."""
    batch, n, _ = logits.shape
    for dim in (2, 1):
        logits = logits - logits.amax(dim, keepdim=True).nan_to_num(neginf=0)
    spread = -logits.masked_fill(logits < newton.MASK.value, 0).flatten(1).amin(1, keepdim=True)
    remaining = (spread / newton.EASY_SPREAD.value).clamp(min=1)
    z = logits.flatten(1) / remaining + (0.0 if problem.box is None else 0.5)
    dual, total = z.new_zeros(batch, len(problem.signed)), torch.zeros_like(remaining)
    while True:
        if problem.box is None:
            square = z.view(batch, n, n)
            rows = square.logsumexp(2, keepdim=True).nan_to_num(neginf=0)
            square = square - rows
            z = (square - square.logsumexp(1, keepdim=True).nan_to_num(neginf=0)).flatten(1)
            dual[:, :n] -= rows[..., 0]
        last = torch.full_like(remaining, newton.TOLERANCE.value)
        tolerance = last.masked_fill(remaining > 1, newton.STAGE_TOLERANCE.value)
        z, dual, error, infeasible, steps = descend(problem, z, dual, tolerance)
        total += steps
        if not (remaining > 1).any():
            outcome = torch.where(infeasible, Status.INFEASIBLE.value, Status.UNCONVERGED.value)
            return z.view(batch, n, n), dual, (outcome * ~(error <= tolerance))[:, 0], total[:, 0]
        growth = remaining.clamp(max=newton.GROWTH.value)
        z, dual, remaining = z * growth, dual * growth, remaining / growth


def memo_size(n: int) -> int:
    """The logarithm of the slope, and the edges that bind."""
    return 2 * n * n


def _write_sheets(sheets: Tensor, logs: Tensor, multipliers: Tensor, lengths: Tensor) -> None:
    block = block_size(logs.shape[1])
    padding = (0, block - logs.shape[1]) * 2
    parts = [pad(each, padding, value=-math.inf).flatten(1) for each in (logs, multipliers)]
    sheets[:, : 2 * block * block + 1] = torch.cat([*parts, lengths[:, None]], 1)


def forward(
    scores: Tensor,
    precedes: Tensor | None,
    lengths: Tensor | None,
    results: Result,
    sheets: Tensor | None,
    settings: OrderSettings,
) -> None:
    """Fill in the results, and any sheets for `balance`."""
    order, real, status = screen_order(scores, precedes, lengths, settings.windows)
    real, allowed = real & (status == 0)[:, None], order.allowed
    if precedes is not None and not settings.windows:
        # A total order leaves one feasible plan, which its windows give and Newton only approaches.
        pinned = reference.order_structure(precedes, lengths, True).allowed
        allowed = torch.where(
            pinned.sum(1, keepdim=True).amax(2, keepdim=True) == 1, pinned, allowed
        )
    logits = scores.double().masked_fill(~(allowed & real[:, None]), -math.inf)
    edges = order.edges & real[:, None]
    problem, pairs = _order_problem(logits, edges, real, settings.kl)
    z, dual, outcome, steps = _anneal(logits, problem)
    status, plan, n = torch.where(status == 0, outcome, status), problem.link(z), z.shape[1]
    mean = (plan * torch.arange(n, device=z.device)[:, None]).sum(1)
    slack, failed = mean[:, None] - mean[..., None] - 1, (status != 0)[:, None, None]
    if settings.kl:
        state, multipliers = z.clamp(max=0), torch.zeros_like(z)
        multipliers.flatten(1).scatter_add_(1, pairs[:, 0] * n + pairs[:, 1], dual[:, 2 * n :])
        binding, sizes = multipliers > 0, real.sum(1) * (status == 0)
        if sheets is not None:
            tight = binding | edges & (slack < balance.TIGHT.value * sizes[:, None, None])
            _write_sheets(sheets, z, multipliers.masked_fill(~tight, -1), sizes)
    else:
        state = (plan > newton.BOUNDARY.value).double().log()
        binding = edges & (slack < newton.BOUNDARY.value)
    value, memo, info = results
    value.copy_((state if settings.log else plan).masked_fill(failed, math.nan))
    memo[:, : memo_size(n)] = torch.cat([state.masked_fill(failed, -math.inf), binding], 1).flatten(
        1
    )
    residual = reference.order_residual(plan, order).masked_fill(status != 0, math.nan)
    info.copy_(torch.stack([status, residual, steps], 1))
    alarm_for(scores).fill_(1)  # so that the statuses are read


def backward(grad: Tensor, memo: Tensor, settings: OrderSettings) -> Tensor:
    state, binding = memo[:, : memo_size(grad.shape[1])].double().chunk(2, 1)
    slope = state.exp()
    weighted = grad.flatten(1).double() * (1 if settings.log else slope)
    weighted = weighted.masked_fill(state == -math.inf, 0)
    pairs, present = _list_edges(binding.reshape(grad.shape) > 0)
    system = _order_constraints(pairs, present, slope.new_ones(grad.shape[:2]), slope)
    residual = system.contract(weighted)
    dual = solve_hessian(system, slope, torch.ones_like(residual), residual, 1e-13, 1e-10)
    return (weighted - slope * system.expand(dual)).view(grad.shape).to(grad.dtype)
