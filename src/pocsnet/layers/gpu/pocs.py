"""`reference.epocs_sweeps` with the point in registers, in float64.

The tape has a line for each sweep: the step along each unit row, and then what the clamp added.
With it backward walks the point back.
"""

import triton
import triton.language as tl

from pocsnet.layers.gpu.common import INF, OK, accumulate, sample_index
from pocsnet.layers.gpu.rows import HIGH, LOW, POINT, SCALE, SIZES, TAPE, load_status


@triton.jit
def _load_vector(start: tl.tensor, d: tl.tensor, wanted: tl.tensor, D: tl.constexpr) -> tl.tensor:
    column = tl.arange(0, D)
    return tl.load(start + column, column < tl.where(wanted, d, 0), other=0.0)


@triton.jit(do_not_specialize=[*SIZES, "iterations"])
def forward(
    A: tl.tensor,
    A_step: tl.tensor,
    memo: tl.tensor,
    memo_size: tl.tensor,
    m: tl.tensor,
    d: tl.tensor,
    count: tl.tensor,
    iterations: tl.tensor,
    D: tl.constexpr,
) -> None:
    sample, column, pitch = sample_index(), tl.arange(0, D), m + d
    A, memo = A + sample * A_step * m * d, memo + sample * memo_size
    point = _load_vector(memo + POINT * pitch, d, True, D)
    sweep = 0
    while sweep < iterations:
        tape = memo + (TAPE + sweep) * pitch
        # Each row is loaded one turn early: the steps are a chain, and memory would stall it.
        coming = _load_vector(A, d, m > 0, D)
        row = 0
        while row < m:
            normal = coming.to(tl.float64)
            coming = _load_vector(A + (row + 1) * d, d, row + 1 < m, D)
            scale = tl.load(memo + SCALE * pitch + row)
            low, high = tl.load(memo + LOW * pitch + row), tl.load(memo + HIGH * pitch + row)
            level = tl.sum(normal * point) * scale
            # Not level - clamp(level): a fused multiply-add would leave a slack row a tiny step.
            step = tl.where(level > high, level - high, tl.where(level < low, level - low, 0.0))
            tl.store(tape + row, step)
            point -= step * scale * normal
            row += 1
        if count > m:
            lower = _load_vector(memo + LOW * pitch + m, d, True, D)
            upper = _load_vector(memo + HIGH * pitch + m, d, True, D)
            clamped = tl.minimum(tl.maximum(point, lower), upper)
            tl.store(tape + m + column, clamped - point, column < d)
            point = clamped
        sweep += 1
    tl.debug_barrier()
    tl.store(memo + POINT * pitch + column, point, column < d)


@triton.jit(do_not_specialize=[*SIZES, "iterations"])
def backward(
    A: tl.tensor,
    A_step: tl.tensor,
    memo: tl.tensor,
    memo_size: tl.tensor,
    m: tl.tensor,
    d: tl.tensor,
    count: tl.tensor,
    grad_value: tl.tensor,
    grad_x: tl.tensor,
    grad_A: tl.tensor,  # these three have B samples of zeros, or are None
    grad_b: tl.tensor,
    grad_bounds: tl.tensor,  # [B, 2, d]
    iterations: tl.tensor,
    D: tl.constexpr,
) -> None:
    """For y' = y - s a with s = (a.y - b) / a.a, and q = a.g' / a.a, the gradients are
    g = g' - q a for y, q for b, and -s g - q y' for a."""
    sample, column, pitch = sample_index(), tl.arange(0, D), m + d
    A, memo = A + sample * A_step * m * d, memo + sample * memo_size
    solved = load_status(memo, pitch) == OK
    point = _load_vector(memo + POINT * pitch, d, True, D)
    grad = _load_vector(grad_value + sample * d, d, solved, D).to(tl.float64)
    sweep = tl.where(solved, iterations - 1, -1)
    while sweep >= 0:
        tape = memo + (TAPE + sweep) * pitch
        if grad_bounds is not None:
            shift = _load_vector(tape + m, d, True, D)
            side = 2 * sample + (shift < 0)
            accumulate(grad_bounds + side * d + column, grad, shift != 0)
            grad = tl.where(shift == 0, grad, 0.0)
            point -= shift
        row = m - 1
        coming = _load_vector(A + row * d, d, m > 0, D)
        while row >= 0:
            normal = coming.to(tl.float64)
            coming = _load_vector(A + (row - 1) * d, d, row > 0, D)
            step, scale = tl.load(tape + row), tl.load(memo + SCALE * pitch + row)
            equality = tl.load(memo + LOW * pitch + row) > -INF
            if (step != 0) | equality:
                along = tl.sum(normal * grad) * scale * scale
                grad -= along * normal
                if grad_b is not None:
                    accumulate(grad_b + sample * m + row, along, None)
                if grad_A is not None:
                    step *= scale
                    place = grad_A + (sample * m + row) * d + column
                    accumulate(place, -step * grad - along * point, column < d)
                    point += step * normal
            row -= 1
        sweep -= 1
    tl.store(grad_x + sample * d + column, grad, column < d)
