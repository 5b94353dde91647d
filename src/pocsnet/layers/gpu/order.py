"""Launching the kernels for `popocs` and `sinkhorn`."""

from types import ModuleType

import torch
from torch import Tensor

from pocsnet.layers.backend import CONVERGE, OrderSettings, Result
from pocsnet.layers.gpu import euclidean, kl, large_order, newton
from pocsnet.layers.gpu.common import batch_step, block_size, new_results
from pocsnet.layers.gpu.structure import analyse_order
from pocsnet.layers.gpu.tiles import scratch_size, tape_offset

# Warps per sample, by block size. A size that is not listed has no kernel.
SWEEP_WARPS = {8: 1, 16: 1, 32: 1, 64: 2, 128: 8}
SINKHORN_WARPS = {8: 1, 16: 1, 32: 2, 64: 4, 128: 8}  # more pay where there is no edge pass
NEWTON_WARPS = {8: 1, 16: 1, 32: 2, 64: 8}


def _sweeps(settings: OrderSettings) -> ModuleType:
    return kl if settings.kl else euclidean


def _sweep_warps(block: int, ordered: bool) -> int:
    return (SWEEP_WARPS if ordered else SINKHORN_WARPS)[block]


def order_memo_size(n: int, settings: OrderSettings) -> int | None:
    block = block_size(n)
    if settings.iterations == CONVERGE:
        return tape_offset(block) if block in NEWTON_WARPS else large_order.memo_size(n)
    if block not in SWEEP_WARPS:
        return None
    size = tape_offset(block) + _sweeps(settings).tape_size(block, settings.iterations)
    return size + -size % 16  # Triton vectorises only where it knows a stride to be aligned


def order_forward(
    scores: Tensor, precedes: Tensor | None, lengths: Tensor | None, settings: OrderSettings
) -> Result:
    batch, n, _ = scores.shape
    block, size = block_size(n), order_memo_size(n, settings)
    assert size is not None
    converge, ordered = settings.iterations == CONVERGE, precedes is not None
    if converge and block not in NEWTON_WARPS:
        return large_order.forward(scores, precedes, lengths, settings)
    value, memo, info = new_results(scores, size)
    ragged = lengths, batch_step(lengths)
    operands = scores, *ragged, value, info, memo, size, n, int(settings.log)
    with torch.cuda.device_of(scores):
        if ordered:
            order = precedes, batch_step(precedes), *ragged, memo, size, n, int(settings.windows)
            analyse_order[(batch,)](*order, not converge, block, num_warps=SWEEP_WARPS[block])
        if converge:
            warps = NEWTON_WARPS[block]
            newton.forward[(batch,)](*operands, settings.kl, ordered, block, num_warps=warps)
        else:
            _sweeps(settings).forward[(batch,)](
                *operands,
                settings.iterations,
                ordered,
                block,
                num_warps=_sweep_warps(block, ordered),
            )
    return value, memo, info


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
    batch, n, _ = scores.shape
    block, converge = block_size(n), settings.iterations == CONVERGE
    if converge and block not in NEWTON_WARPS:
        return large_order.backward(grad, memo, settings), None, None
    result, scratch = torch.empty_like(scores), scores.new_empty(batch, scratch_size(block))
    operands = grad, result, scratch, memo, memo.shape[1], n, int(settings.log)
    with torch.cuda.device_of(scores):
        if converge:
            newton.backward[(batch,)](*operands, block, num_warps=NEWTON_WARPS[block])
        else:
            ordered = precedes is not None
            _sweeps(settings).backward[(batch,)](
                *operands,
                settings.iterations,
                ordered,
                block,
                num_warps=_sweep_warps(block, ordered),
            )
    return result, None, None
