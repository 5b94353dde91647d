"""`reference.kl_sweeps` with log P in registers throughout.

A sweep adds only vectors to log P. Forward keeps those, and backward subtracts them again, so it
walks back through every matrix without having stored one.
"""

import triton
import triton.language as tl

from pocsnet.layers.gpu import tiles
from pocsnet.layers.gpu.common import INF, OK, or_nan, report, sample_index
from pocsnet.layers.gpu.edges import LEAST_GIVE, push_apart, push_apart_backward, worst_shortfall

# The vectors that one sweep leaves on the tape.
ROW, COLUMN, MEAN, VARIANCE, TILT, TILT_SLOPE, TILTED_COLUMN, SLOTS = map(tl.constexpr, range(8))


def tape_size(block: int, iterations: int) -> int:
    return iterations * SLOTS.value * block


@triton.jit
def _slots(memo: tl.tensor, sweep: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return tiles.tape_of(memo, N) + sweep * (SLOTS * N) + tl.arange(0, N)


@triton.jit
def normalise(logits: tl.tensor, AXIS: tl.constexpr) -> tuple:
    """The normalised logits, their exponentials, and what was subtracted from each line."""
    peak = tl.max(logits, AXIS)
    peak = tl.where(peak == -INF, 0.0, peak)
    logits -= tl.expand_dims(peak, AXIS)
    weights = tl.exp(logits)
    mass = tl.sum(weights, AXIS)
    mass = tl.where(mass == 0, 1.0, mass)
    log_mass = tl.log(mass)
    plan = weights * tl.expand_dims(1 / mass, AXIS)
    return logits - tl.expand_dims(log_mass, AXIS), plan, peak + log_mass


@triton.jit
def _rescale(logits: tl.tensor, weights: tl.tensor, slot: tl.tensor, AXIS: tl.constexpr) -> tuple:
    """`normalise`, given exp(logits), for lines whose mass is far from underflow and overflow."""
    mass = tl.sum(weights, AXIS)
    mass = tl.where(mass == 0, 1.0, mass)
    log_mass = tl.log(mass)
    tl.store(slot, log_mass)
    return logits - tl.expand_dims(log_mass, AXIS), weights * tl.expand_dims(1 / mass, AXIS)


@triton.jit
def _edge_step(
    logits: tl.tensor, plan: tl.tensor, memo: tl.tensor, slots: tl.tensor, N: tl.constexpr
) -> tuple:
    position = tiles.positions(logits.dtype, N)
    mean = tl.sum(plan * position, 0)
    offset = position - mean[None, :]
    tl.store(slots + MEAN * N, mean)
    variance = tiles.restage(tl.sum(plan * offset * offset, 0), slots + VARIANCE * N)
    push = push_apart(memo, tl.load(slots + MEAN * N), variance + LEAST_GIVE, None, None, N)
    first, stop = tiles.load_windows(memo, N)
    reach = tl.maximum(stop - first, 1.0) / 2
    growth = 1 + reach * tl.abs(push)
    tl.store(slots + TILT_SLOPE * N, 1 / growth)
    tilt = tl.where(push < 0, -1, 1) * tl.log(growth) / reach
    logits += tiles.restage(tilt, slots + TILT * N)[None, :] * offset
    return _rescale(logits, tl.exp(logits), slots + TILTED_COLUMN * N, 0)


@triton.jit(do_not_specialize=["lengths_step", "n", "iterations", "log"])
def forward(
    scores: tl.tensor,
    lengths: tl.tensor,
    lengths_step: tl.tensor,
    value: tl.tensor,
    info: tl.tensor,
    memo: tl.tensor,
    memo_size: tl.tensor,
    n: tl.tensor,
    log: tl.tensor,
    iterations: tl.tensor,
    ORDERED: tl.constexpr,
    N: tl.constexpr,
) -> None:
    memo += sample_index() * memo_size
    logits, real, status = tiles.load_scores(scores, memo, lengths, lengths_step, n, ORDERED, N)
    # Only the first normalisations need a maximum. After them no column's mass leaves 1/n .. n, and
    # a tilt spans at most growth^2 (below 1e16), which bounds the rows' masses too.
    slots = _slots(memo, 0, N)
    logits, plan, row = normalise(logits, 1)
    logits, plan, column = normalise(logits, 0)
    tl.store(slots + ROW * N, row)
    tl.store(slots + COLUMN * N, column)
    sweep = 0
    while sweep < iterations:
        slots = _slots(memo, sweep, N)
        if sweep > 0:
            logits, plan = _rescale(logits, plan, slots + ROW * N, 1)
            logits, plan = _rescale(logits, plan, slots + COLUMN * N, 0)
        if ORDERED:
            logits, plan = _edge_step(logits, plan, memo, slots, N)
        else:
            plan = tl.exp(logits)  # afresh, since an entry that underflowed may have grown back
        sweep += 1
    tl.store(tiles.state_of(memo, N), logits)
    residual = tiles.marginal_error(plan, real)
    if ORDERED:
        residual = tl.maximum(residual, worst_shortfall(memo, plan, N))
    tiles.store_matrix(
        value, or_nan(tl.where(log != 0, tl.minimum(logits, 0.0), plan), status), n, N
    )
    report(info, status, or_nan(residual, status), iterations)


@triton.jit(do_not_specialize=["n", "iterations", "log"])
def backward(
    grad_value: tl.tensor,
    grad_scores: tl.tensor,
    scratch: tl.tensor,
    memo: tl.tensor,
    memo_size: tl.tensor,
    n: tl.tensor,
    log: tl.tensor,
    iterations: tl.tensor,
    ORDERED: tl.constexpr,
    N: tl.constexpr,
) -> None:
    memo += sample_index() * memo_size
    scratch, relay = tiles.scratch_of(scratch, N)
    grad = tiles.restage(tiles.load_matrix(grad_value, n, N), scratch + tiles.square(N))
    logits = tl.load(tiles.state_of(memo, N))
    grad = tl.where(logits == -INF, 0.0, tl.where(log != 0, grad, grad * tl.exp(logits)))
    position = tiles.positions(logits.dtype, N)
    sweep = iterations - 1
    while sweep >= 0:
        slots = _slots(memo, sweep, N)
        plan = tl.exp(logits)
        grad -= plan * tl.sum(grad, 0)[None, :]
        if ORDERED:
            offset = position - tl.load(slots + MEAN * N)[None, :]
            logits += tl.load(slots + TILTED_COLUMN * N)[None, :]
            logits -= tl.load(slots + TILT * N)[None, :] * offset
            grad_tilt = tiles.restage(tl.sum(grad * offset, 0), relay)
            mean, variance = tl.load(slots + MEAN * N), tl.load(slots + VARIANCE * N)
            grad_push = grad_tilt * tl.load(slots + TILT_SLOPE * N)
            grad_mean, grad_give = push_apart_backward(
                memo, mean, variance + LEAST_GIVE, grad_push, scratch, N
            )
            tl.store(relay + N, grad_mean)
            grad_give, grad_mean = tiles.restage(grad_give, relay + 2 * N), tl.load(relay + N)
            # Both terms are centred, so the columns of `grad` still sum to zero, which is all that
            # the normalisation before them would do to it.
            spread = offset * offset - variance[None, :]
            plan = tl.exp(logits)
            grad += plan * (grad_mean[None, :] * offset + grad_give[None, :] * spread)
        column = tl.load(slots + COLUMN * N)[None, :]
        grad -= plan * tl.exp(column) * tl.sum(grad, 1)[:, None]
        logits += column + tl.load(slots + ROW * N)[:, None]
        sweep -= 1
    tiles.store_matrix(grad_scores, tl.where(tiles.load_status(memo) == OK, grad, 0.0), n, N)
