"""Turning expected positions into an order, one ready job at a time.

POPOCS says roughly where each job belongs, but whether a job would stall is known only once the
jobs before it are placed. So at each step every ready job claims the next position with

    claim = sum over k of habits[job, k] * signals[k]

and the highest claim wins. The first signal is how late the job is against its expected position;
the others come from the state of the core. The network sets each job's habits once, beforehand.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.cpu.in_order import step
from pocsnet.cpu.layout import CYCLE, NEVER, WINDOW, Ints
from pocsnet.cpu.pipes import at, wide
from pocsnet.jit import fused, numeric
from pocsnet.model import bookings, lookahead
from pocsnet.model.walks import (
    CANDIDATES,
    DELAY,
    FREED,
    LATENESS,
    LULL,
    READY,
    SIGNALS,
    SLACK,
    STALLS,
    Jobs,
    Walk,
)
from pocsnet.search.beam import scramble
from pocsnet.search.problems import Longs, Problems

TINY = np.float32(1e-30)


class Policy(NamedTuple):
    """What a network made of some blocks. Each has a run of rows, one for each job by rank."""

    blocks: Longs
    firsts: Longs  # each block's first row
    expected: np.ndarray  # [row]: a position in the block
    habits: np.ndarray  # [row, signal]


@fused
def reset(problems: Problems, block: int, walk: Walk) -> None:
    """Empty the core. Without this, a walk follows on from the last, as a loop's passes do."""
    for index in range(len(walk.row)):
        walk.row[index] = 0
    for day in range(len(walk.calendar) if problems.ops.core[WINDOW] else 0):
        walk.calendar[day, 0] = walk.calendar[day, 1] = 0
    start, stop = problems.block_start[block], problems.block_start[block + 1]
    for op in range(problems.job_start[start], problems.job_start[stop]):
        walk.issued[op] = NEVER


@fused
def _enqueue(walk: Walk, begin: int, end: int, job: int) -> None:
    while end > begin and walk.due[at(walk.queue[at(end - 1)])] > walk.due[at(job)]:
        walk.queue[at(end)] = walk.queue[at(end - 1)]
        end -= 1
    walk.queue[at(end)] = job


@fused
def _weigh(
    problems: Problems,
    jobs: Jobs,
    start: int,
    habits: np.ndarray,
    position: int,
    count: int,
    walk: Walk,
) -> None:
    """Fill the signals and claims of the first `count` ready jobs."""
    ready, in_order = walk.queue[position : position + count], not problems.ops.core[WINDOW]
    soonest, longest = wide(1 << 30), wide(0)
    for own in range(count):
        job, cycle = at(start + ready[own]), wide(walk.row[CYCLE])
        for signal in range(SIGNALS):
            walk.signals[own, signal] = 0
        if jobs.op[job] >= 0 and in_order:
            cycle = lookahead.observe(problems, wide(jobs.op[job]), own, walk)
        elif jobs.op[job] >= 0:
            cycle = bookings.observe(problems, wide(jobs.op[job]), own, walk)
        walk.cycles[own] = cycle
        soonest, longest = min(soonest, cycle), max(longest, cycle + jobs.tail[job])
    for own in range(count):
        job, cycle, signals, freed = at(start + ready[own]), walk.cycles[own], walk.signals[own], 0
        for edge in range(problems.succ_start[job], problems.succ_start[job + 1]):
            freed += walk.waiting[at(problems.succs[at(edge)] - start)] == 1
        signals[LATENESS] = position - walk.due[at(ready[own])]
        signals[DELAY] = min(cycle - soonest, 8) * (1 if in_order else 1 / 8)
        signals[STALLS] = cycle > soonest
        signals[LULL] = min(soonest - walk.row[CYCLE], 4) / 2
        signals[SLACK] = min(longest - cycle - jobs.tail[job], 8) / 4
        signals[FREED], signals[READY] = min(freed, 3) / 2, min(count, 8) / 8
        if jobs.op[job] >= 0 and not in_order:
            bookings.compare(problems, jobs, start, ready, own, longest, walk)
        elif jobs.op[job] >= 0 and cycle <= soonest + 1:
            lookahead.compare(problems, jobs, start, ready, own, longest, walk)
        claim = np.float32(0)
        for signal in range(SIGNALS):
            claim += habits[at(jobs.rank[job]), signal] * signals[signal]
        walk.claims[own] = claim


@fused
def _choose(claims: np.ndarray, count: int, random: int) -> int:
    """The highest claim; or with `random`, a draw from their softmax, which replaces the claims."""
    winner = wide(0)
    for own in range(count):
        winner = own if claims[own] > claims[at(winner)] else winner
    if not random:
        return winner
    top, total = claims[at(winner)], np.float32(0)
    for own in range(count):
        claims[own] = math.exp(claims[own] - top) if claims[own] > top - 16 else 0
        total += claims[own]
    left = scramble(random) / 2**31
    for own in range(count):
        claims[own] /= total
        winner = own if 0 <= left < claims[own] else winner
        left -= claims[own]
    return winner


@fused
def _place(problems: Problems, start: int, position: int, chosen: int, end: int, walk: Walk) -> int:
    """Issue the `chosen` ready job, queue those that it frees, and return the queue's new end."""
    queue = walk.queue
    local = queue[at(position + chosen)]
    for index in range(position + chosen, position, -1):
        queue[at(index)] = queue[at(index - 1)]
    queue[position], job = local, at(start + local)
    for op in range(problems.job_start[job], problems.job_start[job + 1]):
        if problems.ops.core[WINDOW]:
            bookings.book(problems.ops, walk, wide(op))
        else:
            step(problems.ops, walk.row, walk.issued, wide(op))
    for edge in range(problems.succ_start[job], problems.succ_start[job + 1]):
        successor = wide(problems.succs[at(edge)] - start)
        walk.waiting[at(successor)] -= 1
        if not walk.waiting[at(successor)]:
            _enqueue(walk, position + 1, end, successor)
            end += 1
    return end


@fused
def _credit(
    ranks: Ints, habits: np.ndarray, ready: Ints, chosen: int, walk: Walk, gradient: np.ndarray
) -> None:
    """Add the gradients of the choice's log-probability and entropy; see `training.rollouts`."""
    entropy = np.float32(0)
    for own in range(len(ready) if len(gradient) > 1 else 0):
        entropy -= walk.claims[own] * math.log(walk.claims[own] + TINY)
    for own in range(len(ready)):
        row, chance = at(ranks[at(ready[own])]), walk.claims[own]
        for kind in range(len(gradient) if chance or own == chosen else 0):
            weight = np.float32(own == chosen) - chance
            if kind:
                weight = -chance * (math.log(chance + TINY) + entropy)
            for signal in range(SIGNALS):
                gradient[kind, row, signal] += weight * walk.signals[own, signal]
            gradient[kind, row, SIGNALS] -= weight * habits[row, LATENESS]


@numeric
def walk_block(
    problems: Problems,
    jobs: Jobs,
    policy: Policy,
    index: int,
    seed: int,
    forced: Ints,
    walk: Walk,
    gradient: np.ndarray,
) -> float:
    """Leave an order of `policy.blocks[index]` in `walk.queue`: with a `seed`, a random one.

    Training may give a `forced` order and a `gradient` to add to, both along with a seed. It gets
    the forced order's log-likelihood. Others pass empty arrays.
    """
    block, first = policy.blocks[index], policy.firsts[index]
    start, stop = wide(problems.block_start[block]), wide(problems.block_start[block + 1])
    habits, end, likelihood = policy.habits[first:], wide(0), 0.0
    for job in range(stop - start):
        walk.due[job] = policy.expected[first + jobs.rank[start + job]]
        walk.waiting[job] = problems.pred_start[start + job + 1] - problems.pred_start[start + job]
        if not walk.waiting[job]:
            _enqueue(walk, wide(0), end, job)
            end += 1
    for position in range(stop - start):
        count, chosen = min(end - position, CANDIDATES), wide(0)
        if count > 1:
            _weigh(problems, jobs, start, habits, position, count, walk)
            chosen = _choose(walk.claims, count, seed and (seed << 24) + position)
            for own in range(end - position if len(forced) else 0):
                chosen = own if walk.queue[position + own] == forced[position] else chosen
            if len(gradient) and chosen < count:
                ready = walk.queue[position : position + count]
                _credit(jobs.rank[start:], habits, ready, chosen, walk, gradient)
                likelihood += math.log(walk.claims[chosen] + TINY) if len(forced) else 0.0
        end = _place(problems, start, position, chosen, end, walk)
    return likelihood


@numeric
def dispatch(
    problems: Problems, jobs: Jobs, policy: Policy, seed: int, walk: Walk, orders: Ints
) -> None:
    """Write the order of each of the policy's blocks: the likeliest, or with a `seed` a draw.

    A loop is walked twice: the first walk leaves the core as the previous iteration would.
    """
    for index in range(len(policy.blocks)):
        block = policy.blocks[index]
        reset(problems, block, walk)
        for _ in range(1 + problems.is_loop[block]):
            walk_block(problems, jobs, policy, index, seed, orders[:0], walk, walk.gradients)
        start = problems.block_start[block]
        for position in range(problems.block_start[block + 1] - start):
            orders[start + position] = walk.queue[position]
