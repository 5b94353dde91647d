"""Launching the kernels for `popocs` and `sinkhorn`."""

from types import ModuleType

import torch
from torch import Tensor

from pocsnet.layers.backend import OrderSettings, Result
from pocsnet.layers.gpu import euclidean, kl
from pocsnet.layers.gpu.common import batch_step, block_size, new_results
from pocsnet.layers.gpu.structure import analyse_order
from pocsnet.layers.gpu.tiles import tape_offset

# Warps per sample, by block size. A size that is not listed has no kernel.
WARPS = {8: 1, 16: 1, 32: 1, 64: 4, 128: 16}


def _kernels(settings: OrderSettings) -> ModuleType:
    return kl if settings.kl else euclidean


def order_memo_size(n: int, settings: OrderSettings) -> int | None:
    block = block_size(n)
    if block not in WARPS:
        return None
    size = tape_offset(block) + _kernels(settings).tape_size(block, settings.iterations)
    return size + -size % 16  # Triton vectorises only where it knows a stride to be aligned


def order_forward(
    scores: Tensor, precedes: Tensor | None, lengths: Tensor | None, settings: OrderSettings
) -> Result:
    batch, n, _ = scores.shape
    block, size = block_size(n), order_memo_size(n, settings)
    assert size is not None
    value, memo, info = new_results(scores, size)
    ragged = lengths, batch_step(lengths)
    with torch.cuda.device_of(scores):
        if precedes is not None:
            analyse_order[(batch,)](
                *(precedes, batch_step(precedes), *ragged, memo, size, n, int(settings.windows)),
                COLOUR=True,
                N=block,
                num_warps=WARPS[block],
            )
        _kernels(settings).forward[(batch,)](
            *(scores, *ragged, value, info, memo, size, n, settings.iterations, int(settings.log)),
            ORDERED=precedes is not None,
            N=block,
            num_warps=WARPS[block],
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
    block = block_size(n)
    result, scratch = torch.empty_like(scores), scores.new_empty(batch, block, block)
    with torch.cuda.device_of(scores):
        _kernels(settings).backward[(batch,)](
            *(
                grad,
                result,
                scratch,
                memo,
                memo.shape[1],
                n,
                settings.iterations,
                int(settings.log),
            ),
            ORDERED=precedes is not None,
            N=block,
            num_warps=WARPS[block],
        )
    return result, None, None
