"""Launching the kernels for `popocs` and `sinkhorn`."""

from typing import Any

import torch
from torch import Tensor

from pocsnet.layers.backend import CONVERGE, OrderSettings, Result
from pocsnet.layers.gpu import balance, euclidean, kl, large_order, newton, sinkhorn, tableau
from pocsnet.layers.gpu.launching import (
    WORKSPACE_ENTRIES,
    alarm_for,
    batch_step,
    block_size,
    launch,
    new_results,
)
from pocsnet.layers.gpu.structure import analyse_order
from pocsnet.layers.gpu.tiles import scratch_size, tape_offset

# Warps per sample, by block size. A size that is not listed has no kernel.
STRUCTURE_WARPS = {8: 1, 16: 1, 32: 1, 64: 2, 128: 4, 256: 8, 512: 16}
EUCLIDEAN_WARPS = {8: 1, 16: 1, 32: 1, 64: 2, 128: 8}
SINKHORN_WARPS = {8: 1, 16: 1, 32: 2, 64: 4, 128: 8}  # more pay where there is no edge pass
NEWTON_WARPS = {8: 1, 16: 1, 32: 2, 64: 8}
# The same, each with the width of a strip.
KL_FORWARD = {
    8: (1, 8),
    16: (1, 16),
    32: (1, 32),
    64: (1, 8),
    128: (4, 8),
    256: (8, 16),
    512: (16, 16),
}
KL_BACKWARD = {
    8: (1, 8),
    16: (1, 16),
    32: (2, 32),
    64: (2, 64),
    128: (8, 128),
    256: (16, 64),
    512: (16, 16),
}
BALANCE_STRIP, BALANCE_SHARE = 32, 8  # the widest strip, and the entries of one that a thread has


def order_memo_size(n: int, settings: OrderSettings) -> int | None:
    block = block_size(n)
    if settings.iterations == CONVERGE:
        size = tape_offset(block) if block in NEWTON_WARPS else large_order.memo_size(n)
        return size + settings.log * balance.sheet_size(block)
    if block not in (KL_FORWARD if settings.kl else EUCLIDEAN_WARPS):
        return None
    size = tape_offset(block) + (kl if settings.kl else euclidean).tape_size(
        block, settings.iterations
    )
    return size + -size % 16  # Triton vectorises only where it knows a stride to be aligned


def _sheets(memo: Tensor, n: int) -> Tensor:
    return memo[:, -balance.sheet_size(block_size(n)) :].view(torch.float64)


def _balance(kernel: Any, memo: Tensor, *matrices: Tensor) -> None:
    """As many samples at a time as there is workspace for."""
    batch, n, _ = matrices[0].shape
    block, sheets = block_size(n), _sheets(memo, n)
    width, size = min(block, BALANCE_STRIP, max(4, 4096 // block)), tableau.workspace_size(block)
    warps = min(16, max(1, block * width // (32 * BALANCE_SHARE)))
    spaces = sheets.new_empty(min(batch, max(1, WORKSPACE_ENTRIES // size)), size)
    for sheet, *rest in zip(
        *(each.split(len(spaces)) for each in (sheets, *matrices)), strict=True
    ):
        operands = sheet, sheet.stride(0), spaces, size, *rest, n, block, width
        launch(kernel, len(sheet), warps, *operands, fuse=False)


def _run_kernels(
    scores: Tensor,
    precedes: Tensor | None,
    lengths: Tensor | None,
    results: Result,
    settings: OrderSettings,
) -> None:
    (batch, n, _), (value, memo, info) = scores.shape, results
    iterations, is_kl, windows, log = settings
    block, size, ordered = block_size(n), memo.shape[1], precedes is not None
    ragged = lengths, batch_step(lengths)
    if ordered:
        order = precedes, batch_step(precedes), *ragged, memo, size, n, int(windows)
        launch(analyse_order, batch, STRUCTURE_WARPS[block], *order, iterations != CONVERGE, block)
    operands = scores, *ragged, value, info, alarm_for(scores), memo, size, n, int(log)
    if iterations == CONVERGE:
        warps = NEWTON_WARPS[block]
        launch(newton.forward, batch, warps, *operands, is_kl, ordered, block, fuse=False)
    elif not is_kl:
        warps = (EUCLIDEAN_WARPS if ordered else SINKHORN_WARPS)[block]
        launch(euclidean.forward, batch, warps, *operands, iterations, ordered, block)
    elif not ordered and block in SINKHORN_WARPS:
        launch(sinkhorn.forward, batch, SINKHORN_WARPS[block], *operands, iterations, block)
    else:
        warps, width = KL_FORWARD[block]
        launch(kl.forward, batch, warps, *operands, iterations, ordered, block, width)


def order_forward(
    scores: Tensor,
    precedes: Tensor | None,
    lengths: Tensor | None,
    settings: OrderSettings,
    tidy: bool,
) -> Result:
    n, converge = scores.shape[1], settings.iterations == CONVERGE
    size = order_memo_size(n, settings)
    assert size is not None
    value, memo, _ = results = new_results(scores, size, tidy)
    if converge and block_size(n) not in NEWTON_WARPS:
        sheets = _sheets(memo, n) if settings.log else None
        large_order.forward(scores, precedes, lengths, results, sheets, settings)
    else:
        _run_kernels(scores, precedes, lengths, results, settings)
    if converge and settings.log:
        _balance(balance.forward, memo, value)
    return results


def _run_backward(grad: Tensor, memo: Tensor, ordered: bool, settings: OrderSettings) -> Tensor:
    (batch, n, _), (iterations, is_kl, _, log) = grad.shape, settings
    block = width = block_size(n)
    warps = None if ordered else SINKHORN_WARPS.get(block)
    if iterations == CONVERGE:
        kernel, warps, rest = newton.backward, NEWTON_WARPS[block], [block]
    elif is_kl:
        warps, width = (warps, block) if warps else KL_BACKWARD[block]
        kernel, rest = kl.backward, [iterations, ordered, block, width]
    else:
        warps = warps or EUCLIDEAN_WARPS[block]
        kernel, rest = euclidean.backward, [iterations, ordered, block]
    result, scratch = torch.empty_like(grad), grad.new_empty(batch * scratch_size(block, width))
    operands = grad, result, scratch, memo, memo.shape[1], n, int(log), *rest
    launch(kernel, batch, warps, *operands, fuse=iterations != CONVERGE)
    return result


def order_backward(
    grad: Tensor,
    value: Tensor,
    memo: Tensor,
    scores: Tensor,
    precedes: Tensor | None,
    lengths: Tensor | None,
    settings: OrderSettings,
    needs: tuple[bool, ...],
) -> tuple[Tensor | None, ...]:
    converge = settings.iterations == CONVERGE
    if converge and block_size(grad.shape[1]) not in NEWTON_WARPS:
        result = large_order.backward(grad, memo, settings)
    else:
        result = _run_backward(grad, memo, precedes is not None, settings)
    if converge and settings.log:
        _balance(balance.backward, memo, grad, result)
    return result, None, None
