"""`pocsnet.projection.tableau` for one program, in float64 and in memory, so at any size.

A move is a row of 4 N numbers: r, c and s, and then what it adds to each listed edge's multiplier.
Matrices of entries are [position, job], and are taken a strip of W jobs at a time. A matrix of
moves is taken W / 4 rows at a time. Every function that writes ends with a barrier.
"""

import triton
import triton.language as tl

from pocsnet.layers.gpu.common import INF
from pocsnet.layers.gpu.tiles import positions, strip
from pocsnet.projection import tableau

ZERO = tl.constexpr(tableau.ZERO)
# The workspace, in units of N x N numbers: two matrices of 3 N moves, and two of entries.
MOVES, JACOBIAN, LOGS, SPARE, VECTORS = map(tl.constexpr, (0, 12, 24, 25, 26))
# Its vectors, of 4 N numbers. PIVOTS and EDGES hold places in an N x N matrix.
PIVOTS, EDGES, FACTORS, MIX, SUMS, HIGHS, LOWS, VECTOR_COUNT = map(tl.constexpr, range(8))


def workspace_size(block: int) -> int:
    return block * (VECTORS.value * block + 4 * VECTOR_COUNT.value)


@triton.jit
def matrix(space: tl.tensor, NAME: tl.constexpr, N: tl.constexpr) -> tl.tensor:
    return space + NAME * N * N


@triton.jit
def vector(space: tl.tensor, NAME: tl.constexpr, N: tl.constexpr) -> tl.tensor:
    return space + VECTORS * N * N + NAME * 4 * N


@triton.jit
def move_at(space: tl.tensor, move: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return matrix(space, MOVES, N) + move * (4 * N)


@triton.jit
def significant(rate: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(rate) > ZERO, rate, 0.0)


@triton.jit
def _rate(move: tl.tensor, position: tl.tensor, job: tl.tensor, N: tl.constexpr) -> tl.tensor:
    tilt = tl.load(move + 2 * N + job) * position
    return significant(tl.load(move + position) + tl.load(move + N + job) + tilt)


@triton.jit
def rates(move: tl.tensor, start: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    """How fast a move changes the logarithms, with exact zeros."""
    return _rate(move, tl.arange(0, N)[:, None], start + tl.arange(0, W)[None, :], N)


@triton.jit
def _rates_at(space: tl.tensor, count: tl.tensor, entry: tl.tensor, N: tl.constexpr) -> tl.tensor:
    """How fast each of the first `count` moves changes one entry."""
    move = tl.arange(0, 4 * N)
    found = _rate(move_at(space, tl.where(move < count, move, 0), N), entry // N, entry % N, N)
    return tl.where(move < count, found, 0.0)


@triton.jit
def next_edge(
    multipliers: tl.tensor, after: tl.tensor, IDLE: tl.constexpr, N: tl.constexpr, W: tl.constexpr
) -> tl.tensor:
    """The next place whose multiplier is positive, or if IDLE zero. With none, N^2."""
    found, start = N * N, (after + 1) // (N * W) * (N * W)
    while (found == N * N) & (start < N * N):
        place = start + tl.arange(0, N * W)
        multiplier = tl.load(multipliers + place)
        wanted = multiplier == 0 if IDLE else multiplier > 0
        found = tl.min(tl.where(wanted & (place > after), place, N * N))
        start += N * W
    return found


@triton.jit
def _edge_move(edge: tl.tensor, slot: tl.tensor, index: tl.tensor, N: tl.constexpr) -> tl.tensor:
    raised = (index == 2 * N + edge % N) | (index == 3 * N + slot)
    return raised.to(tl.float64) - (index == 2 * N + edge // N).to(tl.float64)


@triton.jit
def _list_edges(
    space: tl.tensor, multipliers: tl.tensor, N: tl.constexpr, W: tl.constexpr
) -> tl.tensor:
    """List a forest that spans the edges that bind. The others are tight if these are."""
    job = tl.arange(0, N)
    tree, listed = job, tl.full((N,), -1, tl.int32)
    count = 0
    edge = next_edge(multipliers, -1, False, N, W)
    while edge < N * N:
        one, other = (
            tl.max(tl.where(job == edge // N, tree, 0)),
            tl.max(tl.where(job == edge % N, tree, 0)),
        )
        if one != other:
            tree, listed = tl.where(tree == one, other, tree), tl.where(job == count, edge, listed)
            count += 1
        edge = next_edge(multipliers, edge, False, N, W)
    tl.store(vector(space, EDGES, N) + job, listed)
    tl.debug_barrier()
    return count


@triton.jit
def _write_moves(
    space: tl.tensor, n: tl.tensor, size: tl.tensor, N: tl.constexpr, W: tl.constexpr
) -> None:
    """One for each row, column and listed edge; and after them the probe, a random mix of all."""
    index, probe = tl.arange(0, 4 * N)[None, :], tl.zeros((1, 4 * N), tl.float64)
    first = 0
    while first < size:
        move = first + tl.arange(0, W // 4)[:, None]
        slot = move - 2 * n
        edge = tl.load(vector(space, EDGES, N) + slot, (slot >= 0) & (move < size), other=0.0)
        line = (index == tl.where(move < n, move, N + move - n)).to(tl.float64)
        moves = tl.where(slot < 0, line, _edge_move(edge.to(tl.int32), slot, index, N))
        tl.store(move_at(space, move, N) + index, moves, move < size)
        probe += tl.sum(tl.where(move < size, moves * (1 + tl.rand(0, move)), 0.0), 0)[None, :]
        first += W // 4
    tl.store(move_at(space, size, N) + index, probe)
    tl.debug_barrier()


@triton.jit
def eliminate(
    space: tl.tensor,
    rows: tl.tensor,
    pivot: tl.tensor,
    factors: tl.tensor,
    count: tl.tensor,
    W: tl.constexpr,
) -> None:
    """A step of Gauss and Jordan on `count` rows, for the column whose entries are `factors`."""
    N: tl.constexpr = factors.shape[0] // 4
    index = tl.arange(0, 4 * N)
    tl.store(vector(space, FACTORS, N) + index, factors)
    tl.debug_barrier()
    unit = tl.load(rows + pivot * (4 * N) + index[None, :])
    unit /= tl.load(vector(space, FACTORS, N) + pivot)
    first = 0
    while first < count:
        row = first + tl.arange(0, W // 4)[:, None]
        factor = tl.load(vector(space, FACTORS, N) + row, row < count, other=0.0)
        place = rows + row * (4 * N) + index[None, :]
        before = tl.load(place, factor != 0, other=0.0)
        tl.debug_barrier()
        tl.store(place, tl.where(row == pivot, unit, before - factor * unit), factor != 0)
        first += W // 4
    tl.debug_barrier()


@triton.jit
def _next_pivot(space: tl.tensor, probe: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    """The untried entry whose weight the probe changes most, or -1."""
    best, entry = tl.full((), -INF, tl.float64), -1
    for start in range(0, N, W):
        place = strip(start, N, W)
        speed = tl.abs(rates(probe, start, N, W)).to(tl.float32)
        keys = tl.load(matrix(space, SPARE, N) + place) + tl.log(speed)
        peak = tl.max(keys)
        if peak > best:
            best, entry = peak, tl.max(tl.where(keys == peak, place, -1))
    return entry


@triton.jit
def _swap(one: tl.tensor, other: tl.tensor) -> None:
    first, second = tl.load(one), tl.load(other)
    tl.debug_barrier()
    tl.store(one, second)
    tl.store(other, first)
    tl.debug_barrier()


@triton.jit
def build(
    space: tl.tensor, multipliers: tl.tensor, n: tl.tensor, N: tl.constexpr, W: tl.constexpr
) -> tuple:
    """Return the numbers of moves and of pivots, and the logarithm of the weakest one's curvature.

    The probe is eliminated like any move, so it stays a mix of those that have no pivot yet. It
    shows at a glance which entries they can still change, where the CPU tries one after another.
    """
    index = tl.arange(0, 4 * N)
    size = 2 * n + _list_edges(space, multipliers, N, W)
    for start in range(0, N, W):
        place = strip(start, N, W)
        tl.store(matrix(space, SPARE, N) + place, tl.load(matrix(space, LOGS, N) + place))
    _write_moves(space, n, size, N, W)
    rank, weakest = 0, tl.zeros((), tl.float64)
    entry = _next_pivot(space, move_at(space, size, N), N, W)
    while entry >= 0:
        speeds = tl.where(index >= rank, tl.abs(_rates_at(space, size, entry, N)), 0.0)
        speed, best = tl.max(speeds, 0, return_indices=True)
        tl.debug_barrier()
        tl.store(matrix(space, SPARE, N) + entry, -INF)
        if speed > 0:
            tl.store(vector(space, PIVOTS, N) + rank, entry)
            _swap(move_at(space, rank, N) + index, move_at(space, best, N) + index)
            factors = _rates_at(space, size + 1, entry, N)
            eliminate(space, move_at(space, 0, N), rank, factors, size + 1, W)
            weight = tl.load(matrix(space, LOGS, N) + entry)
            weakest = tl.minimum(weakest, weight + 2 * tl.log(tl.minimum(speed, 1.0)))
            rank += 1
        tl.debug_barrier()
        entry = _next_pivot(space, move_at(space, size, N), N, W)
    tl.debug_barrier()
    return size, rank, weakest


@triton.jit
def open_edge(
    space: tl.tensor, edge: tl.tensor, shape: tl.tuple, N: tl.constexpr, W: tl.constexpr
) -> None:
    """In the probe's place, write a move that raises an edge's multiplier and no pivot."""
    n, size, rank = shape
    index = tl.arange(0, 4 * N)[None, :]
    opened = _edge_move(edge, size - 2 * n, index, N)
    first = 0
    while first < rank:
        move = first + tl.arange(0, W // 4)[:, None]
        pivot = tl.load(vector(space, PIVOTS, N) + move, move < rank, other=0.0).to(tl.int32)
        side = (pivot % N == edge % N).to(tl.int32) - (pivot % N == edge // N).to(tl.int32)
        rate = pivot // N * side
        moves = tl.load(move_at(space, move, N) + index, rate != 0, other=0.0)
        opened -= tl.sum(rate * moves, 0)[None, :]
        first += W // 4
    tl.debug_barrier()
    tl.store(vector(space, EDGES, N) + size - 2 * n, edge)
    tl.store(move_at(space, size, N) + index, opened)
    tl.debug_barrier()


@triton.jit
def shares(logs: tl.tensor, rate: tl.tensor, high: tl.tensor, low: tl.tensor) -> tl.tensor:
    """Each entry's rate times its weight, over exp(high) if it rises and exp(low) if it falls."""
    counted = (rate != 0) & (logs > -INF)
    return tl.where(counted, rate * tl.exp(logs - tl.where(rate > 0, high, low)), 0.0)


@triton.jit
def weigh(
    space: tl.tensor, move: tl.tensor, step: tl.tensor, N: tl.constexpr, W: tl.constexpr
) -> tuple:
    """The logarithms of the weight that a move raises and of that it lowers, after a step. Their
    difference is the move's gap, and the third result is that gap's derivative by the step."""
    move, index = move_at(space, move, N), tl.arange(0, 4 * N)
    # The dual's linear term counts as one more entry, on the side opposite to its sign.
    linear = significant(tl.sum(tl.load(move + index, index // N != 2, other=0.0)))
    fixed = tl.log(tl.abs(linear))
    high, low = tl.where(linear < 0, fixed, -INF), tl.where(linear > 0, fixed, -INF)
    for start in range(0, N, W):
        rate = rates(move, start, N, W)
        logs = tl.load(matrix(space, LOGS, N) + strip(start, N, W)) + step * rate
        high = tl.maximum(high, tl.max(tl.where(rate > 0, logs, -INF)))
        low = tl.maximum(low, tl.max(tl.where(rate < 0, logs, -INF)))
    up = tl.where(linear < 0, tl.exp(fixed - high), 0.0)
    down = tl.where(linear > 0, tl.exp(fixed - low), 0.0)
    rising, falling = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    for start in range(0, N, W):
        rate = rates(move, start, N, W)
        logs = tl.load(matrix(space, LOGS, N) + strip(start, N, W)) + step * rate
        share = shares(logs, rate, high, low)
        raised, lowered = tl.maximum(share, 0.0), tl.maximum(-share, 0.0)
        up, down = up + tl.sum(raised), down + tl.sum(lowered)
        rising, falling = rising + tl.sum(raised * rate), falling - tl.sum(lowered * rate)
    return high + tl.log(up), low + tl.log(down), rising / up + falling / down


@triton.jit
def gather(space: tl.tensor, tile: tl.tensor, start: tl.tensor) -> tl.tensor:
    """Write a strip's column sums and moments for `along_moves`, and return its row sums."""
    N: tl.constexpr = tile.shape[0]
    place = vector(space, SUMS, N) + start + tl.arange(0, tile.shape[1])
    tl.store(place + N, tl.sum(tile, 0))
    tl.store(place + 2 * N, tl.sum(tile * positions(tl.float64, N), 0))
    return tl.sum(tile, 1)


@triton.jit
def along_moves(
    space: tl.tensor,
    row_sums: tl.tensor,
    rank: tl.tensor,
    out: tl.tensor,
    stride: tl.constexpr,
    W: tl.constexpr,
) -> None:
    """Write the sum of the gathered matrix, weighted by the rates of each move in turn."""
    N: tl.constexpr = row_sums.shape[0]
    index = tl.arange(0, 4 * N)[None, :]
    tl.store(vector(space, SUMS, N) + tl.arange(0, N), row_sums)
    tl.debug_barrier()
    sums = tl.load(vector(space, SUMS, N) + index, index < 3 * N, other=0.0)
    first = 0
    while first < rank:
        move = first + tl.arange(0, W // 4)
        moves = tl.load(move_at(space, move[:, None], N) + index, move[:, None] < rank, other=0.0)
        tl.store(out + move * stride, tl.sum(moves * sums, 1), move < rank)
        first += W // 4
    tl.debug_barrier()
