"""`reference.epocs_sweeps` with the point in registers, in float64.

The tape holds, for each sweep, the step along each row and then what the clamp added, so that
backward can walk the point back. `scales` is 1 / |row|, or 0 for a row that constrains nothing.
"""

import triton
import triton.language as tl

from pocsnet.layers.gpu.common import sample_index


@triton.jit
def _load_vector(start: tl.tensor, d: tl.tensor, wanted: tl.tensor, D: tl.constexpr) -> tl.tensor:
    column = tl.arange(0, D)
    return tl.load(start + column, (column < d) & wanted, other=0.0)


@triton.jit
def _accumulate(start: tl.tensor, vector: tl.tensor, d: tl.tensor, D: tl.constexpr) -> None:
    """No other program adds here. An atomic is used because it does not wait for memory."""

    column = tl.arange(0, D)
    tl.atomic_add(start + column, vector.to(start.dtype.element_ty), column < d, sem="relaxed")


@triton.jit(do_not_specialize=["A_step", "m", "inequalities", "iterations"])
def forward(
    points: tl.tensor,  # x on entry, the result on return
    A: tl.tensor,
    A_step: tl.tensor,
    b: tl.tensor,
    scales: tl.tensor,
    bounds: tl.tensor,  # [B, 2, d]
    tape: tl.tensor,
    tape_size: tl.tensor,
    m: tl.tensor,
    inequalities: tl.tensor,
    d: tl.tensor,
    iterations: tl.tensor,
    D: tl.constexpr,
) -> None:
    sample, column = sample_index(), tl.arange(0, D)
    A += sample * A_step * m * d
    b += sample * m
    scales += sample * m
    tape += sample * tape_size
    point = _load_vector(points + sample * d, d, True, D)
    sweep = 0
    while sweep < iterations:
        # Each row is loaded one turn early: the steps are a chain, and memory would stall it.
        coming = _load_vector(A, d, m > 0, D)
        row = 0
        while row < m:
            normal = coming.to(tl.float64)
            coming = _load_vector(A + (row + 1) * d, d, row + 1 < m, D)
            scale, limit = tl.load(scales + row), tl.load(b + row)
            excess = tl.sum(normal * point) - limit
            binds = (scale > 0) & ((excess > 0) | (row >= inequalities))
            step = tl.where(binds, excess, 0.0) * scale * scale
            tl.store(tape + row, step)
            point -= step * normal
            row += 1
        if bounds is not None:
            lower = _load_vector(bounds + 2 * sample * d, d, True, D)
            upper = _load_vector(bounds + (2 * sample + 1) * d, d, True, D)
            clamped = tl.minimum(tl.maximum(point, lower), upper)
            tl.store(tape + m + column, clamped - point, column < d)
            point = clamped
        tape += m + d
        sweep += 1
    tl.debug_barrier()
    tl.store(points + sample * d + column, point, column < d)


@triton.jit(do_not_specialize=["A_step", "m", "inequalities", "iterations"])
def backward(
    grads: tl.tensor,  # of the result on entry, of x on return
    points: tl.tensor,
    A: tl.tensor,
    A_step: tl.tensor,
    scales: tl.tensor,
    grad_A: tl.tensor,  # these three have B samples of zeros, or are None
    grad_b: tl.tensor,
    grad_bounds: tl.tensor,
    tape: tl.tensor,
    tape_size: tl.tensor,
    m: tl.tensor,
    inequalities: tl.tensor,
    d: tl.tensor,
    iterations: tl.tensor,
    D: tl.constexpr,
) -> None:
    """For y' = y - s a with s = (a.y - b) / a.a, and q = a.g' / a.a, the gradients are
    g = g' - q a for y, q for b, and -s g - q y' for a."""
    sample, column = sample_index(), tl.arange(0, D)
    A += sample * A_step * m * d
    scales += sample * m
    point = _load_vector(points + sample * d, d, True, D)
    grad = _load_vector(grads + sample * d, d, True, D)
    sweep = iterations - 1
    while sweep >= 0:
        steps = tape + sample * tape_size + sweep * (m + d)
        if grad_bounds is not None:
            shift = _load_vector(steps + m, d, True, D)
            _accumulate(grad_bounds + 2 * sample * d, tl.where(shift > 0, grad, 0.0), d, D)
            _accumulate(grad_bounds + (2 * sample + 1) * d, tl.where(shift < 0, grad, 0.0), d, D)
            grad = tl.where(shift == 0, grad, 0.0)
            point -= shift
        row = m - 1
        coming = _load_vector(A + row * d, d, m > 0, D)
        while row >= 0:
            normal = coming.to(tl.float64)
            coming = _load_vector(A + (row - 1) * d, d, row > 0, D)
            step, scale = tl.load(steps + row), tl.load(scales + row)
            if (step != 0) | (row >= inequalities):
                along = tl.sum(normal * grad) * scale * scale
                grad -= along * normal
                if grad_b is not None:
                    tl.atomic_add(grad_b + sample * m + row, along, sem="relaxed")
                if grad_A is not None:
                    _accumulate(grad_A + (sample * m + row) * d, -step * grad - along * point, d, D)
                    point += step * normal
            row -= 1
        sweep -= 1
    tl.debug_barrier()
    tl.store(grads + sample * d + column, grad, column < d)
