"""Moving an n x n matrix [position, job] in and out of an N x N tile, and the memo's layout.

A strip is the W columns from `start` on. It is all that a kernel holds of a large tile at a time.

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


def scratch_size(block: int, width: int) -> int:
    return block * (4 + (block if width == block else 3 * block))


@triton.jit
def scratch_of(scratch: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> tuple:
    """Backward's workspace: a tile, then two more if there are strips; and four vectors."""
    scratch += sample_index() * (N * (4 + (N if W == N else 3 * N)))
    return scratch + 4 * N, scratch


def tape_offset(block: int) -> int:
    return 4 * block + 2 * block * block


@triton.jit
def edges_of(memo: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return memo + 4 * N


@triton.jit
def state_of(memo: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return memo + 4 * N + N * N


@triton.jit
def tape_of(memo: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return memo + 4 * N + 2 * N * N


@triton.jit
def wide_tape(memo: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return tape_of(memo, N).to(tl.pointer_type(tl.float64))


@triton.jit
def strip(start: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    return tl.arange(0, N)[:, None] * N + (start + tl.arange(0, W))[None, :]


@triton.jit
def square(N: tl.constexpr) -> tl.tensor:
    return strip(0, N, N)


@triton.jit
def inside(size: tl.tensor, start: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    return (tl.arange(0, N)[:, None] < size) & (start + tl.arange(0, W)[None, :] < size)


@triton.jit
def matrix_at(
    batch: tl.tensor,
    sample: tl.tensor,
    n: tl.tensor,
    start: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
) -> tl.tensor:
    place = tl.arange(0, N)[:, None] * n + (start + tl.arange(0, W))[None, :]
    return batch + sample * n * n + place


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
def stage_scores(
    scores: tl.tensor,
    memo: tl.tensor,
    lengths: tl.tensor,
    lengths_step: tl.tensor,
    n: tl.tensor,
    ORDERED: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
) -> tuple:
    """Write the scores as the state, with -inf wherever not allowed. Return each row's greatest,
    which jobs are real, and the status so far."""
    position = tl.arange(0, N)
    length, valid = load_length(lengths, lengths_step, n)
    peaks, finite, empty = tl.full((N,), -INF, memo.dtype.element_ty), valid, ~valid
    start = 0
    while start < N:  # as a `for` loop, this reduction crashes Triton 3.6
        job, place = start + tl.arange(0, W), matrix_at(scores, sample_index(), n, start, N, W)
        tile = tl.load(place, inside(length, start, N, W), other=-INF)
        allowed = tile < INF
        finite &= ~any_of(~allowed)
        if ORDERED:
            first, stop = tl.load(memo + N + job), tl.load(memo + 2 * N + job)
            allowed &= (first[None, :] <= position[:, None]) & (position[:, None] < stop[None, :])
        tile = restage(tl.where(allowed, tile, -INF), state_of(memo, N) + strip(start, N, W))
        empty |= any_of((job < length) & (tl.max(tile, 0) == -INF))
        peaks = tl.maximum(peaks, tl.max(tile, 1))
        start += W
    empty |= any_of((position < length) & (peaks == -INF))
    status = tl.where(finite, tl.where(empty, INFEASIBLE, OK), NOT_FINITE)
    if ORDERED:
        status = tl.where(class_count(memo) < 0, CYCLIC, status)
    status = tl.where(valid, status, BAD_LENGTH)
    tl.store(memo + 1, status)
    return peaks, position < length, status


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
    """`stage_scores` for a kernel that holds the whole tile, which comes in place of the peaks."""
    _, real, status = stage_scores(scores, memo, lengths, lengths_step, n, ORDERED, N, N)
    return tl.load(state_of(memo, N) + square(N)), real, status


@triton.jit
def load_strip(
    batch: tl.tensor, n: tl.tensor, start: tl.tensor, N: tl.constexpr, W: tl.constexpr
) -> tl.tensor:
    place = matrix_at(batch, sample_index(), n, start, N, W)
    return tl.load(place, inside(n, start, N, W), other=0.0)


@triton.jit
def store_strip(batch: tl.tensor, tile: tl.tensor, n: tl.tensor, start: tl.tensor) -> None:
    N: tl.constexpr = tile.shape[0]
    W: tl.constexpr = tile.shape[1]
    tl.store(matrix_at(batch, sample_index(), n, start, N, W), tile, inside(n, start, N, W))


@triton.jit
def positions(dtype: tl.constexpr, N: tl.constexpr) -> tl.tensor:
    return tl.arange(0, N)[:, None].to(dtype)


@triton.jit
def marginal_error(plan: tl.tensor, real: tl.tensor) -> tl.tensor:
    target = real.to(plan.dtype)
    rows, columns = tl.abs(tl.sum(plan, 1) - target), tl.abs(tl.sum(plan, 0) - target)
    return tl.maximum(tl.max(rows), tl.max(columns))
