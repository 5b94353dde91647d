"""From `precedes` to windows, reduced edges and colour classes, as `reference.order_structure`.

A relation is held as bits, [word, job], so that a thread has all that comes before one job.
A class is one row of links. A job's link is side * (partner + 1), or 0 with no edge in the class.
"""

import triton
import triton.language as tl

from pocsnet.layers.gpu.common import any_of, sample_index
from pocsnet.layers.gpu.tiles import edges_of, load_length, state_of


@triton.jit
def _word(relation: tl.tensor, word: tl.tensor) -> tl.tensor:
    """[1, job]"""
    chosen = tl.arange(0, relation.shape[0])[:, None] == word
    return tl.sum(tl.where(chosen, relation, 0), 0, keep_dims=True)


@triton.jit
def _unpack(relation: tl.tensor, word: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    return _word(relation, word) >> tl.arange(0, BITS)[:, None] & 1


@triton.jit
def _pack(relation: tl.tensor, word: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """Replace one word of each job."""
    packed = tl.sum(bits.to(tl.int32) << tl.arange(0, bits.shape[0])[:, None], 0, keep_dims=True)
    return tl.where(tl.arange(0, relation.shape[0])[:, None] == word, packed, relation)


@triton.jit
def _close(closure: tl.tensor, length: tl.tensor, BITS: tl.constexpr) -> tuple:
    """Warshall's algorithm. Also return the pairs that a path of several edges joins."""
    job, indirect = tl.arange(0, closure.shape[1])[None, :], tl.zeros_like(closure)
    via = 0
    while via < length:
        further = tl.sum(tl.where(job == via, closure, 0), 1, keep_dims=True)
        indirect |= tl.where(_word(closure, via // BITS) >> via % BITS & 1 != 0, further, 0)
        closure |= indirect
        via += 1
    return closure, indirect


@triton.jit
def _count_relatives(closure: tl.tensor, descendants: tl.tensor, BITS: tl.constexpr) -> tuple:
    """Write each job's number of descendants. Return that of ancestors, and if there is a cycle."""
    job = tl.arange(0, closure.shape[1])
    ancestors, loops = tl.zeros_like(job), tl.zeros_like(job)
    for word in range(closure.shape[0]):
        other, bits = word * BITS + tl.arange(0, BITS), _unpack(closure, word, BITS)
        tl.store(descendants + other, tl.sum(bits, 1))
        ancestors += tl.sum(bits, 0)
        loops += tl.sum(tl.where(job[None, :] == other[:, None], bits, 0), 0)
    tl.debug_barrier()
    return ancestors, any_of(loops > 0)


@triton.jit
def _by_colour(edges: tl.tensor, scratch: tl.tensor, BITS: tl.constexpr) -> tuple:
    """Bit c of a job: it has an edge with job ^ c; and it is the later end of that edge."""
    N: tl.constexpr = edges.shape[1]
    job, words = tl.arange(0, N), tl.arange(0, N // BITS)[:, None]
    for word in range(N // BITS):
        tl.store(scratch + word * N + job[None, :], _word(edges, word))
    tl.debug_barrier()
    earlier, later = tl.zeros_like(edges), tl.zeros_like(edges)
    for word in range(N // BITS):
        outgoing, incoming = tl.zeros_like(job), tl.zeros_like(job)
        own = tl.load(scratch + (job // BITS ^ word) * N + job)
        for bit in range(BITS):  # as one load of a tile, this would spread each job over a warp
            partner = job ^ (word * BITS + bit)
            outgoing |= (tl.load(scratch + job // BITS * N + partner) >> job % BITS & 1) << bit
            incoming |= (own >> partner % BITS & 1) << bit
        earlier = tl.where(words == word, outgoing[None, :], earlier)
        later = tl.where(words == word, incoming[None, :], later)
    return earlier | later, later


@triton.jit
def _least_colours(pending: tl.tensor, later: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """For each word twice its least colour, plus 1 at the later end. With none, twice the size."""
    lowest = pending & -pending
    bit = (lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127
    colour = tl.arange(0, pending.shape[0])[:, None] * BITS + bit
    return tl.where(pending != 0, 2 * colour + (later & lowest != 0), 2 * pending.shape[1])


@triton.jit
def _write_classes(
    links: tl.tensor, pending: tl.tensor, later: tl.tensor, BITS: tl.constexpr
) -> tl.tensor:
    """Each round takes the edges that have the least remaining colour at both of their ends."""
    N: tl.constexpr = pending.shape[1]
    job, keys = tl.arange(0, N), _least_colours(pending, later, BITS)
    least = tl.min(keys, 0)
    count = 0
    while tl.min(least) < 2 * N:
        partner = (job ^ (least >> 1)) % N
        taken = tl.gather(least, partner, 0) == least ^ 1
        tl.store(links + count * N + job, taken * (2 * (least & 1) - 1) * (partner + 1))
        spent = keys == tl.where(taken, least, -1)[None, :]
        pending = tl.where(spent, pending & (pending - 1), pending)
        keys = _least_colours(pending, later, BITS)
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
    BITS: tl.constexpr = N if N < 32 else 32
    memo += sample_index() * memo_size
    job, scratch = tl.arange(0, N), state_of(memo, N).to(tl.pointer_type(tl.int32))
    length, _ = load_length(lengths, lengths_step, n)
    precedes += sample_index() * precedes_step * n * n
    closure = tl.zeros((N // BITS, N), tl.int32)
    for word in range(N // BITS):
        before = word * BITS + tl.arange(0, BITS)[:, None]
        real = (before < length) & (job[None, :] < length)
        closure = _pack(closure, word, tl.load(precedes + before * n + job[None, :], real, 0) != 0)
    closure, indirect = _close(closure, length, BITS)
    ancestors, cyclic = _count_relatives(closure, scratch, BITS)
    if not COLOUR:
        # A total order leaves one feasible plan, which its windows give and Newton only approaches.
        windows |= (2 * tl.sum(ancestors) == length * (length - 1)).to(tl.int32)
    first = ancestors * windows
    tl.store(memo + N + job, first)
    tl.store(memo + 2 * N + job, length - tl.load(scratch + job) * windows)
    edges = tl.where(cyclic, 0, closure & ~indirect)
    for word in range(N // BITS):
        other = word * BITS + tl.arange(0, BITS)
        stop = length - tl.load(scratch + other) * windows
        needed = _unpack(edges, word, BITS) & (first[None, :] < stop[:, None])
        if COLOUR:
            edges = _pack(edges, word, needed)
        else:
            tl.store(edges_of(memo, N) + other[:, None] * N + job[None, :], needed)
    count = 0
    if COLOUR:
        pending, later = _by_colour(edges, scratch + N, BITS)
        count = _write_classes(edges_of(memo, N), pending, later, BITS)
    tl.store(memo, tl.where(cyclic, -1, count))
