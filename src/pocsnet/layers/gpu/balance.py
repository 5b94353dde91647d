"""`pocsnet.projection.balance` on the device: exact logarithms for the converged KL projection.

A solver hands over a sheet of float64 for each sample: N x N logarithms; N x N multipliers, which
are negative unless that is a tight edge; and the length, or 0 if the sample failed. Forward leaves
a length only where it has refined the sample. Elsewhere the solver's value and gradient stand.
"""

import math

import triton
import triton.language as tl

from pocsnet.layers.gpu import tableau, tiles
from pocsnet.layers.gpu.common import INF, any_of, sample_index
from pocsnet.layers.gpu.tableau import (
    EDGES,
    HIGHS,
    JACOBIAN,
    LOGS,
    LOWS,
    MIX,
    SPARE,
    matrix,
    move_at,
    rates,
    vector,
)
from pocsnet.projection import balance, hessian, newton

TOLERANCE, DRIFT = tl.constexpr(balance.TOLERANCE), tl.constexpr(balance.DRIFT)
FORBIDDEN, MAX_ROUNDS = tl.constexpr(balance.FORBIDDEN), tl.constexpr(balance.MAX_ROUNDS)
WEAK = tl.constexpr(math.log(hessian.WEAK_PIVOT))
TIGHT = tl.constexpr(newton.BOUNDARY)  # times n, on an edge's slack


def sheet_size(block: int) -> int:
    """In numbers of the scores' type, which may be half as wide."""
    return 4 * block * block + 16


@triton.jit
def _gap(high: tl.tensor, low: tl.tensor) -> tl.tensor:
    """Zero if it is closed."""
    rounding = 1e-14 * tl.abs(tl.maximum(high, low))
    return tl.where(tl.abs(high - low) > TOLERANCE + rounding, high - low, 0.0)


@triton.jit
def _combine(
    space: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    ceiling: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
) -> tuple:
    """Write the mix's change in the logarithms. Return that in the multipliers, and the longest
    step that raises no logarithm both by more than 1 and past the ceiling."""
    room, push = tl.full((), INF, tl.float64), tl.zeros((N,), tl.float64)
    for start in range(0, N, W):
        change = tl.zeros((N, W), tl.float64)
        index = 0
        while index < count:  # move by move, to keep exact zeros
            move, weight = move_at(space, first + index, N), tl.load(vector(space, MIX, N) + index)
            change += weight * rates(move, start, N, W)
            if start == 0:
                push += weight * tableau.significant(tl.load(move + 3 * N + tl.arange(0, N)))
            index += 1
        place = tiles.strip(start, N, W)
        tl.store(matrix(space, SPARE, N) + place, change)
        if ceiling < INF:
            rise = tl.maximum(ceiling - tl.load(matrix(space, LOGS, N) + place), 1.0)
            room = tl.minimum(room, tl.min(tl.where(change > 0, rise / change, INF)))
    tl.debug_barrier()
    return push, room


@triton.jit
def _advance(
    sample: tl.tuple,
    mixed: tl.tuple,
    step: tl.tensor,
    ceiling: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
) -> tl.tensor:
    """Step along the MIX of the moves (first, count). Return whether a multiplier reached zero."""
    space, multipliers = sample
    push, room = _combine(space, mixed[0], mixed[1], ceiling, N, W)
    edge = tl.load(vector(space, EDGES, N) + tl.arange(0, N)).to(tl.int32)
    before = tl.load(multipliers + edge, push != 0, other=INF)
    step = tl.minimum(tl.minimum(step, room), tl.min(tl.where(push < 0, before / -push, INF)))
    after = before + step * push
    after = tl.where(after > 1e-12 * before, after, 0.0)
    tl.debug_barrier()
    tl.store(multipliers + edge, after, before < INF)
    for start in range(0, N, W):
        place = tiles.strip(start, N, W)
        logs = tl.load(matrix(space, LOGS, N) + place)
        change = tl.load(matrix(space, SPARE, N) + place)
        tl.debug_barrier()
        tl.store(
            matrix(space, LOGS, N) + place, logs + step * change, (change != 0) & (logs > -INF)
        )
    tl.debug_barrier()
    return any_of((before < INF) & (after == 0))


@triton.jit
def _relax(
    sample: tl.tuple, move: tl.tensor, limit: tl.tensor, N: tl.constexpr, W: tl.constexpr
) -> tl.tensor:
    """Close most of one move's gap, if it is open and under `limit`. Return whether it was."""
    space = sample[0]
    high, low, curvature = tableau.weigh(space, move, 0.0, N, W)
    gap = _gap(high, low)
    wanted = (gap != 0) & (gap <= limit)
    if wanted:
        step = tl.where(tl.abs(gap) < INF, gap / curvature, gap)
        overshoots = (tl.abs(step) > 1e-3) & (tl.abs(step) < INF)
        while overshoots:
            after = tableau.weigh(space, move, -step, N, W)
            overshoots = _gap(after[0], after[1]) / gap < -0.1
            step = tl.where(overshoots, step / 2, step)
            overshoots &= tl.abs(step) > 1e-3
        tl.store(vector(space, MIX, N), tl.where(gap > 0, -1.0, 1.0))
        tl.debug_barrier()
        _advance(sample, (move, 1), tl.abs(step), tl.full((), INF, tl.float64), N, W)
    return wanted


@triton.jit
def _sweep(sample: tl.tuple, shape: tl.tuple, N: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    """Relax each move, and then each idle edge. Return false if there was nothing to do."""
    space, multipliers = sample
    _, size, rank = shape
    move, edge, moved = 0, -1, rank < 0
    while edge < N * N:
        if move >= rank:
            edge = tableau.next_edge(multipliers, edge, True, N, W)
            if edge < N * N:
                tableau.open_edge(space, edge, shape, N, W)
        if edge < N * N:
            moved |= _relax(
                sample, tl.where(edge < 0, move, size), tl.where(edge < 0, INF, 0.0), N, W
            )
        move += 1
    return moved


@triton.jit
def _linearise(
    space: tl.tensor, rank: tl.tensor, TRANSPOSE: tl.constexpr, N: tl.constexpr, W: tl.constexpr
) -> tl.tensor:
    """Write the gaps' Jacobian, with the gaps as its last column, and their HIGHS and LOWS. Return
    the largest logarithm in any gap that is still wide."""
    DOWN: tl.constexpr = 1 if TRANSPOSE else 4 * N
    jacobian, ceiling = matrix(space, JACOBIAN, N), tl.full((), -INF, tl.float64)
    move = 0
    while move < rank:
        weights = tableau.weigh(space, move, 0.0, N, W)
        finite = tl.abs(weights[0] - weights[1]) < INF
        # A move that only raises, or only lowers, gets no shares, and a row of the identity.
        high, low = tl.where(finite, weights[0], INF), tl.where(finite, weights[1], INF)
        tl.store(vector(space, HIGHS, N) + move, high)
        tl.store(vector(space, LOWS, N) + move, low)
        row_sums = tl.zeros((N,), tl.float64)
        for start in range(0, N, W):
            row_sums += tableau.gather(space, _shares(space, move, high, low, start, N, W), start)
        tableau.along_moves(space, row_sums, rank, jacobian + move * DOWN, 4 * N // DOWN, W)
        tl.store(jacobian + move * (4 * N + 1), 1.0, ~finite)
        tl.store(jacobian + move * (4 * N) + (4 * N - 1), tl.where(finite, high - low, 0.0))
        if tl.abs(_gap(high, low)) > 0.1:
            ceiling = tl.maximum(ceiling, tl.maximum(high, low))
        move += 1
    tl.debug_barrier()
    return ceiling


@triton.jit
def _shares(
    space: tl.tensor,
    move: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    start: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
) -> tl.tensor:
    """The derivative of a move's gap by a strip of the logarithms."""
    logs = tl.load(matrix(space, LOGS, N) + tiles.strip(start, N, W))
    return tableau.shares(logs, rates(move_at(space, move, N), start, N, W), high, low)


@triton.jit
def _solve(space: tl.tensor, rank: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    """Solve for the Jacobian's last column. Write minus that as the MIX; return if it is finite."""
    jacobian, index = matrix(space, JACOBIAN, N), tl.arange(0, 4 * N)
    pivot = 0
    while pivot < rank:
        factors = tl.load(jacobian + index * (4 * N) + pivot, index < rank, other=0.0)
        factors = tl.where(tl.abs(factors) > 1e-18, factors, 0.0)
        tableau.eliminate(space, jacobian, pivot, factors, rank, W)
        pivot += 1
    solution = tl.load(jacobian + index * (4 * N) + (4 * N - 1), index < rank, other=0.0)
    tl.store(vector(space, MIX, N) + index, -solution)
    tl.debug_barrier()
    return tl.sum(solution * solution) < INF


@triton.jit
def _refine(sample: tl.tuple, n: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    """Sweeps and Newton steps take turns. Return whether they were needed, and closed all gaps."""
    space, multipliers = sample
    decided = tableau.next_edge(multipliers, -1, True, N, W) == N * N
    going, sweeping, closed = n > 0, n > 0, n < 0
    builds = 0
    while going & (builds < 2 * MAX_ROUNDS + n * n):  # each edge that is released takes one more
        size, rank, weakest = tableau.build(space, multipliers, n, N, W)
        if (builds == 0) & decided & (weakest > WEAK):
            going = n < 0
        elif sweeping:
            closed = ~_sweep(sample, (n, size, rank), N, W)
            going, sweeping = ~closed, closed
        else:
            ceiling = _linearise(space, rank, False, N, W)  # it guards the levels already settled
            sweeping = ~_solve(space, rank, N, W)
            if not sweeping:
                ceiling = tl.where(ceiling > -INF, ceiling, 0.0)
                sweeping = ~_advance(sample, (0, rank), 1.0, ceiling, N, W)
        builds += 1
    return closed


@triton.jit
def _load_sample(sheet: tl.tensor, space: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    """Copy the logarithms to the workspace, and return the length."""
    for start in range(0, N, W):
        logs = tl.load(sheet + tiles.strip(start, N, W))
        place = matrix(space, LOGS, N) + tiles.strip(start, N, W)
        tl.store(place, tl.where(logs > FORBIDDEN, logs, -INF))
    length = tl.load(sheet + 2 * N * N).to(tl.int32)
    tl.debug_barrier()
    return length


@triton.jit(do_not_specialize=["n"])
def forward(
    sheets: tl.tensor,
    sheet_step: tl.tensor,
    spaces: tl.tensor,
    space_step: tl.tensor,
    value: tl.tensor,
    n: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
) -> None:
    sheet, space = sheets + sample_index() * sheet_step, spaces + sample_index() * space_step
    length = _load_sample(sheet, space, N, W)
    refined = _refine((space, sheet + N * N), length, N, W)
    for start in range(0, N, W):
        place = tiles.strip(start, N, W)
        drift = tl.exp(tl.load(matrix(space, LOGS, N) + place)) - tl.exp(tl.load(sheet + place))
        refined &= ~any_of(~(tl.abs(drift) < DRIFT))
    if refined:
        for start in range(0, N, W):
            place = tiles.strip(start, N, W)
            logs = tl.load(sheet + place)
            logs = tl.where(logs > FORBIDDEN, tl.load(matrix(space, LOGS, N) + place), logs)
            tl.debug_barrier()
            tl.store(sheet + place, logs)
            tiles.store_strip(value, tl.minimum(logs, 0.0), n, start)
    tl.store(sheet + 2 * N * N, tl.where(refined, length, 0))


@triton.jit
def _load_adjoint(
    grad_value: tl.tensor,
    sheet: tl.tensor,
    n: tl.tensor,
    start: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
) -> tl.tensor:
    grad = tiles.load_strip(grad_value, n, start, N, W).to(tl.float64)
    return tl.where(tl.load(sheet + tiles.strip(start, N, W)) > -INF, grad, 0.0)


@triton.jit(do_not_specialize=["n"])
def backward(
    sheets: tl.tensor,
    sheet_step: tl.tensor,
    spaces: tl.tensor,
    space_step: tl.tensor,
    grad_value: tl.tensor,
    grad_scores: tl.tensor,
    n: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
) -> None:
    """A score changes its own logarithm, and the moves then close the gaps that this opens."""
    sheet, space = sheets + sample_index() * sheet_step, spaces + sample_index() * space_step
    length = _load_sample(sheet, space, N, W)
    if length > 0:
        rank = tableau.build(space, sheet + N * N, length, N, W)[1]
        _linearise(space, rank, True, N, W)
        row_sums = tl.zeros((N,), tl.float64)
        for start in range(0, N, W):
            row_sums += tableau.gather(
                space, _load_adjoint(grad_value, sheet, n, start, N, W), start
            )
        tableau.along_moves(space, row_sums, rank, matrix(space, JACOBIAN, N) + 4 * N - 1, 4 * N, W)
        _solve(space, rank, N, W)
        for start in range(0, N, W):
            adjoint = _load_adjoint(grad_value, sheet, n, start, N, W)
            move = 0
            while move < rank:
                high = tl.load(vector(space, HIGHS, N) + move)
                low = tl.load(vector(space, LOWS, N) + move)
                weight = tl.load(vector(space, MIX, N) + move)
                adjoint += weight * _shares(space, move, high, low, start, N, W)
                move += 1
            tiles.store_strip(grad_scores, adjoint, n, start)
