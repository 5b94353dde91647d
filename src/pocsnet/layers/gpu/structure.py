"""From `precedes` to windows, reduced edges and colour classes, as `reference.order_structure`.

A class is one row of links. A job's link is side * (partner + 1), or 0 with no edge in the class.
"""

import triton
import triton.language as tl

from pocsnet.layers.gpu.common import any_of, sample_index
from pocsnet.layers.gpu.tiles import edges_of, inside, load_length, matrix_at, restage, square


@triton.jit
def _two_steps(paths: tl.tensor, N: tl.constexpr) -> tl.tensor:
    steps = paths.to(tl.float16)
    # The matrix units take no tile under 16.
    count = tl.sum(steps[:, :, None] * steps[None, :, :], 1) if N < 16 else tl.dot(steps, steps)
    return count > 0


@triton.jit
def _write_classes(links: tl.tensor, sides: tl.tensor, N: tl.constexpr) -> tl.tensor:
    """Each round takes the edges that have the least remaining colour at both of their ends."""
    job = tl.arange(0, N)
    NONE: tl.constexpr = 2 * N
    # The colour, and below it whether the column's job is the later one.
    keys = tl.where(sides != 0, 2 * (job[:, None] ^ job[None, :]) + (sides > 0), NONE)
    least = tl.min(keys, 0)
    count = 0
    while tl.min(least) < NONE:
        partner = (job ^ (least >> 1)) % N
        taken = tl.gather(least, partner, 0) == least ^ 1
        tl.store(links + count * N + job, taken * (2 * (least & 1) - 1) * (partner + 1))
        keys = tl.where(keys == tl.where(taken, least, NONE)[None, :], NONE, keys)
        least = tl.min(keys, 0)
        count += 1
    return count


@triton.jit(do_not_specialize=["precedes_step", "lengths_step", "n", "windows"])
def analyse_order(
    precedes: tl.tensor,
    precedes_step: tl.tensor,
    lengths: tl.tensor,
    lengths_step: tl.tensor,
    memo: tl.tensor,
    memo_size: tl.tensor,
    n: tl.tensor,
    windows: tl.tensor,
    COLOUR: tl.constexpr,
    N: tl.constexpr,
) -> None:
    memo += sample_index() * memo_size
    job = tl.arange(0, N)
    length, _ = load_length(lengths, lengths_step, n)
    place = matrix_at(precedes, sample_index() * precedes_step, n, N)
    closure = tl.load(place, inside(length, N), other=0) != 0
    indirect = _two_steps(closure, N)
    while any_of(indirect & ~closure):
        closure |= indirect
        indirect = _two_steps(closure, N)
    cyclic = any_of(closure & (job[:, None] == job[None, :]))
    if not COLOUR:
        # A total order leaves one feasible plan, which its windows give and Newton only approaches.
        windows |= (2 * tl.sum(closure.to(tl.int32)) == length * (length - 1)).to(tl.int32)
    first = tl.sum(closure.to(tl.int32), 0) * windows
    stop = length - tl.sum(closure.to(tl.int32), 1) * windows
    tl.store(memo + N + job, first)
    tl.store(memo + 2 * N + job, stop)
    edges = closure & ~indirect & (first[None, :] < stop[:, None]) & ~cyclic
    links = edges_of(memo, N)
    count = 0
    if COLOUR:
        staged = restage(edges.to(memo.dtype.element_ty), links + square(N)).to(tl.int8)
        sides = staged - tl.trans(staged)
        tl.debug_barrier()  # the classes overwrite the staged edges
        count = _write_classes(links, sides, N)
    else:
        tl.store(links + square(N), edges.to(memo.dtype.element_ty))
    tl.store(memo, tl.where(cyclic, -1, count))
