"""Moving an n x n matrix [position, job] in and out of an N x N tile, and the memo's layout.

A sample's memo holds, as numbers of the scores' type unless a kernel says otherwise:

    0           the class count, or -1 for a cycle; then the status
    N, 2N       each job's window: the first position, and the one after the last
    4N          N x N: the edges, or for sweeps their colour classes
    4N + N^2    N x N: the kernel's state
    4N + 2N^2   the kernel's tape
"""

import triton
import triton.language as tl

from pocsnet.layers.gpu.common import (
    BAD_LENGTH,
    CYCLIC,
    INF,
    INFEASIBLE,
    NOT_FINITE,
    OK,
    any_of,
    sample_index,
)


def scratch_size(block: int) -> int:
    return block * (block + 4)


@triton.jit
def scratch_of(scratch: tl.tensor, N: tl.constexpr) -> tuple:
    """Backward's workspace: an N x N tile, and the first of a few vectors."""
    scratch += sample_index() * (N * (N + 4))
    return scratch, scratch + N * N + tl.arange(0, N)


def tape_offset(block: int) -> int:
    return 4 * block + 2 * block * block


@triton.jit
def edges_of(memo: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return memo + 4 * N


@triton.jit
def state_of(memo: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return memo + 4 * N + N * N + square(N)


@triton.jit
def tape_of(memo: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return memo + 4 * N + 2 * N * N


@triton.jit
def square(N: tl.constexpr) -> tl.tensor:
    return tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]


@triton.jit
def inside(size: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return (tl.arange(0, N)[:, None] < size) & (tl.arange(0, N)[None, :] < size)


@triton.jit
def matrix_at(batch: tl.tensor, sample: tl.tensor, n: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return batch + sample * n * n + (tl.arange(0, N)[:, None] * n + tl.arange(0, N)[None, :])


@triton.jit
def restage(tile: tl.tensor, place: tl.tensor) -> tl.tensor:
    """Pass a tile or a vector through aligned memory, so that it gets a layout of its own.

    Triton keeps a tile in the layout in which it was loaded. Rows of a run-time length give a lane
    to each column, which makes a row sum take several times as many shuffles as after this.
    """
    tl.store(place, tile)
    tl.debug_barrier()
    return tl.load(place)


@triton.jit
def load_length(lengths: tl.tensor, step: tl.tensor, n: tl.tensor) -> tuple:
    """The sample's length, and whether it is valid. One that is not counts as 0."""
    length = n.to(tl.int64)
    if lengths is not None:
        length = tl.load(lengths + sample_index() * step)
    valid = (length >= 0) & (length <= n)
    return tl.where(valid, length, 0).to(tl.int32), valid


@triton.jit
def class_count(memo: tl.tensor) -> tl.tensor:
    return tl.load(memo).to(tl.int32)


@triton.jit
def load_status(memo: tl.tensor) -> tl.tensor:
    return tl.load(memo + 1).to(tl.int32)


@triton.jit
def load_windows(memo: tl.tensor, N: tl.constexpr) -> tuple:
    job = tl.arange(0, N)
    return tl.load(memo + N + job), tl.load(memo + 2 * N + job)


@triton.jit
def load_scores(
    scores: tl.tensor,
    memo: tl.tensor,
    lengths: tl.tensor,
    lengths_step: tl.tensor,
    n: tl.tensor,
    ORDERED: tl.constexpr,
    N: tl.constexpr,
) -> tuple:
    """The scores, -inf wherever not allowed; which jobs are real; and the status so far."""
    index = tl.arange(0, N)
    length, valid = load_length(lengths, lengths_step, n)
    real = index < length
    tile = tl.load(matrix_at(scores, sample_index(), n, N), inside(length, N), other=-INF)
    finite = ~any_of(~(tile < INF))
    allowed = tile < INF
    if ORDERED:
        first, stop = load_windows(memo, N)
        allowed &= (first[None, :] <= index[:, None]) & (index[:, None] < stop[None, :])
    tile = restage(tl.where(allowed, tile, -INF), state_of(memo, N))
    empty = any_of(real & (tl.max(tile, 0) == -INF)) | any_of(real & (tl.max(tile, 1) == -INF))
    status = tl.where(finite, tl.where(empty, INFEASIBLE, OK), NOT_FINITE)
    if ORDERED:
        status = tl.where(class_count(memo) < 0, CYCLIC, status)
    status = tl.where(valid, status, BAD_LENGTH)
    tl.store(memo + 1, status)
    return tile, real, status


@triton.jit
def load_matrix(batch: tl.tensor, n: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return tl.load(matrix_at(batch, sample_index(), n, N), inside(n, N), other=0.0)


@triton.jit
def store_matrix(batch: tl.tensor, tile: tl.tensor, n: tl.tensor, N: tl.constexpr) -> None:
    tl.store(matrix_at(batch, sample_index(), n, N), tile, inside(n, N))


@triton.jit
def positions(dtype: tl.constexpr, N: tl.constexpr) -> tl.tensor:
    return tl.arange(0, N)[:, None].to(dtype)


@triton.jit
def marginal_error(plan: tl.tensor, real: tl.tensor) -> tl.tensor:
    target = real.to(plan.dtype)
    rows, columns = tl.abs(tl.sum(plan, 1) - target), tl.abs(tl.sum(plan, 0) - target)
    return tl.maximum(tl.max(rows), tl.max(columns))
