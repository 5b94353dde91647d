"""The converged `epocs`: Goldfarb and Idnani's dual active set, on the Gram matrix G of unit rows.

Row i asks for low[i] <= n_i.y <= high[i], and y = x - sum of multiplier[i] n_i. Pivoting G on the
set S of binding rows gives a tableau whose column p holds G_SS^-1 G_Sp on S, and the Schur
complement elsewhere: the rates at which the multipliers of S, and the n_i.y of the other rows, fall
as p's multiplier grows. So one vector `level` holds both.

A pivot on row k, into S or out of it, subtracts u u' / T_kk from the tableau, where u is column k
with 1 taken from (or added to) entry k; the diagonal on S is then 2 too large. The tableau is never
formed. Each program keeps its u in `history`, and builds the one column that it needs.
"""

import triton
import triton.language as tl

from pocsnet.layers.gpu.common import INF, OK, any_of, sample_index
from pocsnet.layers.gpu.rows import HIGH, LEVEL, LOW, MULTIPLIER, SCALE, SIZES, TOUCH, load_status

DEPENDENT = tl.constexpr(1e-12)  # squared distance from the span of S, over squared coefficients
VIOLATED = tl.constexpr(1e-13)  # relative to the size of the problem
SPARE = tl.constexpr(32)  # pivots that a history holds beyond one for each row


@triton.jit
def _pick(vector: tl.tensor, row: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, vector.shape[0]) == row, vector, 0.0))


@triton.jit
def _first(mask: tl.tensor) -> tl.tensor:
    """The least index in the mask, or the length if it is empty."""
    return tl.min(tl.where(mask, tl.arange(0, mask.shape[0]), mask.shape[0]))


@triton.jit
def _workspace(history: tl.tensor, polytope: tl.tuple, M: tl.constexpr) -> tuple:
    """(each pivot's u, each pivot's 1 / T_kk, the polytope)"""
    history += sample_index() * (M + SPARE) * (M + 16)
    return history, history + (M + SPARE) * M, polytope


@triton.jit
def _field(
    polytope: tl.tuple, FIELD: tl.constexpr, other: tl.constexpr, M: tl.constexpr
) -> tl.tensor:
    """A field of the memo, or `other` in the padding and throughout a sample that has failed."""
    _, _, memo, m, d, count = polytope
    wanted = tl.arange(0, M) < tl.where(load_status(memo, m + d) == OK, count, 0)
    return tl.load(memo + FIELD * (m + d) + tl.arange(0, M), wanted, other=other)


@triton.jit
def _gram_column(polytope: tl.tuple, row: tl.tensor, M: tl.constexpr) -> tl.tensor:
    """G = [A A', A; A', I] where there are bounds, between the scales."""
    A, gram, memo, m, d, count = polytope
    index = tl.arange(0, M)
    column = tl.load(gram + row * m + index, index < tl.where(row < m, m, 0), other=0.0)
    if count > m:
        first, second = tl.minimum(row, index), tl.maximum(row, index)
        column += tl.load(
            A + first * d + second - m, (first < m) & (m <= second) & (second < count), other=0.0
        )
        column += (index == row) & (row >= m)
    scales = memo + SCALE * (m + d)
    return column * tl.load(scales + row) * tl.load(scales + index, index < count, other=0.0)


@triton.jit
def _column(space: tl.tuple, count: tl.tensor, row: tl.tensor, M: tl.constexpr) -> tl.tensor:
    history, weights, polytope = space
    index = tl.arange(0, M)
    DEPTH: tl.constexpr = 16 if M <= 128 else 4
    column = _gram_column(polytope, row, M)
    total = tl.zeros((DEPTH, M), tl.float64)
    start = 0
    while start < count:
        pivot = start + tl.arange(0, DEPTH)[:, None]
        share = tl.load(history + pivot * M + row, pivot < count, other=0.0)
        share *= tl.load(weights + pivot, pivot < count, other=0.0)
        total += share * tl.load(history + pivot * M + index[None, :], pivot < count, other=0.0)
        start += DEPTH
    return column - tl.sum(total, 0)


@triton.jit
def _record(
    space: tl.tuple, count: tl.tensor, row: tl.tensor, column: tl.tensor, diagonal: tl.tensor
) -> tl.tensor:
    """Pivot on `row`, given its column from `_column` and its true diagonal entry."""
    index = tl.arange(0, column.shape[0])
    # Leaving S, the 2 too many in the column turn this subtraction into the addition.
    tl.store(space[0] + count * column.shape[0] + index, tl.where(index == row, column - 1, column))
    tl.store(space[1] + count, 1 / diagonal)
    tl.debug_barrier()
    return count + 1


@triton.jit
def _independent(column: tl.tensor, diagonal: tl.tensor, binding: tl.tensor) -> tl.tensor:
    return diagonal > DEPENDENT * (1 + tl.sum(tl.where(binding, column * column, 0.0)))


@triton.jit
def _rebuild(space: tl.tuple, pending: tl.tensor, M: tl.constexpr) -> tl.tensor:
    """Start the history afresh, with one pivot for each binding row."""
    tl.debug_barrier()
    count = 0
    row = _first(pending)
    while row < M:
        column = _column(space, count, row, M)
        count = _record(space, count, row, column, _pick(column, row))
        pending &= tl.arange(0, M) != row
        row = _first(pending)
    return count


@triton.jit
def _release(
    space: tl.tuple, count: tl.tensor, row: tl.tensor, rest: tl.tensor, M: tl.constexpr
) -> tl.tensor:
    column = _column(space, count, row, M)
    diagonal = _pick(column, row) - 2
    # Undoing a small pivot would leave its rounding errors behind. A full history must have room
    # for the rows that can still enter.
    if (diagonal < -1e4) | (count - tl.sum(rest.to(tl.int32)) >= SPARE - 1):
        count = _rebuild(space, rest, M)
    else:
        count = _record(space, count, row, column, diagonal)
    return count


@triton.jit
def _solve(
    space: tl.tuple, level: tl.tensor, low: tl.tensor, high: tl.tensor, M: tl.constexpr
) -> tuple:
    """The multipliers, the number of steps, and whether a row contradicted the binding ones."""
    index = tl.arange(0, M)
    worst = tl.max(tl.maximum(level - high, low - level))
    tolerance = VIOLATED * tl.maximum(tl.max(tl.abs(level)), worst)
    side = tl.zeros((M,), tl.float64)  # 1 or -1 where `high` or `low` binds
    entering = tl.zeros((M,), tl.float64)  # the multipliers of rows that do not bind yet
    refused = index < 0
    violation = tl.maximum(level - high, low - level)
    row = _first(violation == worst)
    count = 0
    steps = 0
    while (worst > tolerance) & (steps < 10 * M):
        here, binding = index == row, side != 0
        sign = _pick(tl.where(level > high, 1.0, -1.0), row).to(tl.float64)
        column = _column(space, count, row, M)
        diagonal = _pick(column, row)
        independent = _independent(column, diagonal, binding)
        rate = side * sign * column
        falling = (rate > tl.where(independent, 0.0, 1e-6)) & (low < high)
        room = tl.where(falling, tl.maximum(side * level, 0.0) / tl.where(falling, rate, 1.0), INF)
        full = tl.where(independent, worst / tl.where(independent, diagonal, 1.0), INF)
        step = tl.minimum(full, tl.min(room))
        if step == INF:
            refused |= here  # the caller decides whether rounding in the data explains it
        else:
            level -= sign * step * column
            entering += tl.where(here, sign * step, 0.0)
            if step == full:
                level = tl.where(here, entering, level)
                side, entering = tl.where(here, sign, side), tl.where(here, 0.0, entering)
                count = _record(space, count, row, column, diagonal)
            else:
                leaving = _first(room == step)
                level = tl.where(index == leaving, tl.where(side > 0, high, low), level)
                side = tl.where(index == leaving, 0.0, side)
                count = _release(space, count, leaving, side != 0, M)
                refused = index < 0
        violation = tl.where((side != 0) | refused, -INF, tl.maximum(level - high, low - level))
        if (step == full) | (step == INF):
            row = _first(violation == tl.max(violation))
            worst = tl.max(violation)
        else:  # the same row goes on entering, even if it has just met its limit
            worst = tl.maximum(_pick(violation, row), 2 * tolerance)
        steps += 1
    return tl.where(side != 0, level, 0.0) + entering, steps, any_of(refused)


@triton.jit(do_not_specialize=[*SIZES, "batch"])
def forward(
    A: tl.tensor,
    A_step: tl.tensor,
    memo: tl.tensor,
    memo_size: tl.tensor,
    m: tl.tensor,
    d: tl.tensor,
    count: tl.tensor,
    gram: tl.tensor,  # A A'
    history: tl.tensor,
    outcomes: tl.tensor,  # [B, 2]: steps, and whether rows contradict each other
    batch: tl.tensor,
    M: tl.constexpr,
) -> None:
    index, sample = tl.arange(0, M), sample_index()
    while sample < batch:
        own, table = sample * A_step * m, memo + sample * memo_size
        polytope = A + own * d, gram + own * m, table, m, d, count
        low, high = _field(polytope, LOW, -INF, M), _field(polytope, HIGH, INF, M)
        space, level = _workspace(history, polytope, M), _field(polytope, LEVEL, 0.0, M)
        multipliers, steps, contradiction = _solve(space, level, low, high, M)
        tl.store(table + MULTIPLIER * (m + d) + index, multipliers, index < count)
        tl.store(outcomes + 2 * sample, steps)
        tl.store(outcomes + 2 * sample + 1, contradiction.to(tl.int32))
        tl.debug_barrier()
        sample += tl.num_programs(0)


@triton.jit
def _remove_null_parts(vector: tl.tensor, last: tl.tensor, count: tl.tensor) -> tl.tensor:
    """The null vectors are orthonormal, and fill the history from its `last` row backwards."""
    done = 0
    while done < count:
        null = tl.load(last - done * vector.shape[0])
        vector -= tl.sum(null * vector) * null
        done += 1
    return vector


@triton.jit
def _solve_face(
    space: tl.tuple, level: tl.tensor, touch: tl.tensor, multipliers: tl.tensor, M: tl.constexpr
) -> tuple:
    """Solve G q = level on the touching rows. Return q and the multipliers, both at least norm."""
    index = tl.arange(0, M)
    last = space[0] + (M + SPARE - 1) * M + index
    basis = index < 0
    count = 0
    nulls = 0
    kind = tl.max(touch)
    while kind > 0:
        row = _first(touch == kind)
        here = index == row
        column = _column(space, count, row, M)
        diagonal = _pick(column, row)
        if not _independent(column, diagonal, basis):
            null = _remove_null_parts(tl.where(basis, column, 0.0) - here, last, nulls)
            tl.store(last - nulls * M, null / tl.sqrt(tl.sum(null * null)))
            tl.debug_barrier()
            nulls += 1
        else:
            step = _pick(level, row) / diagonal
            level = tl.where(here, step, level - step * column)
            count = _record(space, count, row, column, diagonal)
            basis |= here
        touch = tl.where(here, 0.0, touch)
        kind = tl.max(touch)
    level = _remove_null_parts(tl.where(basis, level, 0.0), last, nulls)
    return level, _remove_null_parts(multipliers, last, nulls)


@triton.jit(do_not_specialize=[*SIZES, "batch"])
def backward(
    A: tl.tensor,
    A_step: tl.tensor,
    memo: tl.tensor,
    memo_size: tl.tensor,
    m: tl.tensor,
    d: tl.tensor,
    count: tl.tensor,
    gram: tl.tensor,  # A A'
    history: tl.tensor,
    levels: tl.tensor,  # [B, count]: the gradient's on entry, and q on return
    least_multipliers: tl.tensor,  # [B, count]
    batch: tl.tensor,
    M: tl.constexpr,
) -> None:
    index, sample = tl.arange(0, M), sample_index()
    while sample < batch:
        own, place = sample * A_step * m, sample * count + index
        polytope = A + own * d, gram + own * m, memo + sample * memo_size, m, d, count
        touch, multipliers = _field(polytope, TOUCH, 0.0, M), _field(polytope, MULTIPLIER, 0.0, M)
        space, level = (
            _workspace(history, polytope, M),
            tl.load(levels + place, index < count, other=0.0),
        )
        along, multipliers = _solve_face(space, level, touch, multipliers, M)
        tl.debug_barrier()
        tl.store(levels + place, along, index < count)
        tl.store(least_multipliers + place, multipliers, index < count)
        sample += tl.num_programs(0)
