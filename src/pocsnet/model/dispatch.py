"""Turning expected positions into an order, one ready job at a time.

POPOCS says roughly where each job belongs, but whether a job would stall is known only once the
jobs before it are placed. So at each step every ready job claims the next position with

    claim = sum over k of habits[job, k] * signals[k]

and the highest claim wins. The first signal is how late the job is against its expected position;
the others come from the state of the core. The network sets each job's habits once, beforehand.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.cpu.in_order import earliest, input_cycle, step
from pocsnet.cpu.layout import CYCLE, NEVER, STATE_SIZE, WRITE_BACK, Ints
from pocsnet.jit import inlined, numeric
from pocsnet.search.problems import Problems

SIGNALS = 14
LATENESS, DELAY = 0, 1  # the first two signals
CANDIDATES = 12  # only the ready jobs that are expected soonest compete, so the time is linear


class Jobs(NamedTuple):
    """Facts about the first operation of each job."""

    op: Ints  # -1 if it has none
    tail: Ints  # its longest path to the end, in cycles
    first_write: Ints  # these two bound who can follow whom where results are written in order
    last_write: Ints
    unit: Ints  # the unit that it needs to itself, or -1


class Walk(NamedTuple):
    """Working memory for one block at a time."""

    row: Ints
    issued: Ints
    waiting: Ints  # [job]: predecessors still to place
    queue: Ints  # the order so far, then the ready jobs by expected position
    cycles: Ints  # [candidate]: when it would issue
    signals: np.ndarray  # [candidate, signal]
    claims: np.ndarray  # [candidate]


def new_walk(problems: Problems, width: int) -> Walk:
    sizes = (problems.ops.core[STATE_SIZE], len(problems.ops.table), width, width, CANDIDATES)
    row, issued, waiting, queue, cycles = (np.empty(size, np.int32) for size in sizes)
    signals, claims = np.empty((CANDIDATES, SIGNALS), np.float32), np.empty(CANDIDATES, np.float32)
    return Walk(row, issued, waiting, queue, cycles, signals, claims)


@inlined
def reset(problems: Problems, start: int, stop: int, walk: Walk) -> None:
    """Empty the core. Without this, a walk follows on from the last, as a loop's passes do."""
    for index in range(len(walk.row)):
        walk.row[index] = 0
    for op in range(problems.job_start[start], problems.job_start[stop]):
        walk.issued[op] = NEVER


@inlined
def _enqueue(queue: Ints, expected: np.ndarray, begin: int, end: int, job: int) -> None:
    while end > begin and expected[queue[end - 1]] > expected[job]:
        queue[end] = queue[end - 1]
        end -= 1
    queue[end] = job


@inlined
def begin(problems: Problems, start: int, stop: int, expected: np.ndarray, walk: Walk) -> int:
    """Queue the jobs that wait for none, and return the end of the queue."""
    end = np.int64(0)
    for job in range(stop - start):
        walk.waiting[job] = problems.pred_start[start + job + 1] - problems.pred_start[start + job]
        if not walk.waiting[job]:
            _enqueue(walk.queue, expected, np.int64(0), end, job)
            end += 1
    return end


@inlined
def _note_rivals(jobs: Jobs, start: int, position: int, count: int, own: int, walk: Walk) -> None:
    """Count the others that could issue as soon: held back by this job, or fit to pair with it."""
    job = start + walk.queue[position + own]
    overtaking = sharing = pairing = coming = 0
    for other in range(count):
        rival, wait = start + walk.queue[position + other], walk.cycles[other] - walk.cycles[own]
        overtakes = jobs.first_write[rival] < jobs.last_write[job]
        shares = (jobs.unit[rival] == jobs.unit[job]) & (jobs.unit[job] >= 0)
        as_soon = (wait <= 0) & (other != own)
        overtaking += as_soon & overtakes
        sharing += as_soon & shares
        pairing += as_soon & ~overtakes & ~shares
        coming += (wait == 1) & overtakes
    signals = walk.signals
    signals[own, 10], signals[own, 11] = min(overtaking, 3) / 2, min(sharing, 3) / 2
    signals[own, 12], signals[own, 13] = min(pairing, 2) / 2, min(coming, 2) / 2


@inlined
def weigh(
    problems: Problems,
    jobs: Jobs,
    start: int,
    expected: np.ndarray,
    habits: np.ndarray,
    position: int,
    count: int,
    walk: Walk,
) -> int:
    """Fill the signals and claims of the first `count` ready jobs, and return the winner."""
    ops, row, signals = problems.ops, walk.row, walk.signals
    soonest, longest = 1 << 30, 0
    for own in range(count):
        job = start + walk.queue[position + own]
        op = np.int64(jobs.op[job])
        cycle = earliest(ops, row, walk.issued, op) if op >= 0 else row[CYCLE]
        idle = cycle - input_cycle(ops, walk.issued, op) if op >= 0 else 0
        walk.cycles[own], signals[own, 2] = cycle, min(idle, 4) / 4
        soonest, longest = min(soonest, cycle), max(longest, cycle + jobs.tail[job])
    winner = 0
    for own in range(count):
        local, cycle = walk.queue[position + own], walk.cycles[own]
        job, freed = start + local, 0
        for edge in range(problems.succ_start[job], problems.succ_start[job + 1]):
            freed += walk.waiting[problems.succs[edge] - start] == 1
        signals[own, LATENESS] = position - expected[local]
        signals[own, DELAY] = min(cycle - soonest, 8)
        signals[own, 3] = cycle > soonest
        signals[own, 4] = cycle == row[CYCLE]
        signals[own, 5] = min(soonest - row[CYCLE], 4) / 2
        signals[own, 6] = min(max(cycle + jobs.last_write[job] - row[WRITE_BACK], 0), 6) / 2
        signals[own, 7] = min(longest - cycle - jobs.tail[job], 8) / 4
        signals[own, 8] = min(freed, 3) / 2
        signals[own, 9] = min(count, 8) / 8
        _note_rivals(jobs, start, position, count, own, walk)
        claim = np.float32(0)
        for signal in range(SIGNALS):
            claim += habits[local, signal] * signals[own, signal]
        walk.claims[own] = claim
        winner = own if claim > walk.claims[winner] else winner
    return winner


@inlined
def place(
    problems: Problems,
    start: int,
    expected: np.ndarray,
    position: int,
    chosen: int,
    end: int,
    walk: Walk,
) -> int:
    """Issue the `chosen` ready job, queue those that it frees, and return the queue's new end."""
    queue = walk.queue
    local = queue[position + chosen]
    for index in range(position + chosen, position, -1):
        queue[index] = queue[index - 1]
    queue[position], job = local, start + local
    for op in range(problems.job_start[job], problems.job_start[job + 1]):
        step(problems.ops, walk.row, walk.issued, np.int64(op))
    for edge in range(problems.succ_start[job], problems.succ_start[job + 1]):
        successor = np.int64(problems.succs[edge] - start)
        walk.waiting[successor] -= 1
        if not walk.waiting[successor]:
            _enqueue(queue, expected, position + 1, end, successor)
            end += 1
    return end


@numeric
def dispatch(
    problems: Problems,
    jobs: Jobs,
    blocks: np.ndarray,
    expected: np.ndarray,
    habits: np.ndarray,
    walk: Walk,
    orders: Ints,
) -> None:
    """Write the order of each of `blocks`, from the rows of `expected` and `habits`.

    A loop is walked twice: the first walk leaves the core as the previous iteration would.
    """
    for row, block in enumerate(blocks):
        start, stop = (
            np.int64(problems.block_start[block]),
            np.int64(problems.block_start[block + 1]),
        )
        reset(problems, start, stop, walk)
        for _ in range(1 + problems.is_loop[block]):
            end = begin(problems, start, stop, expected[row], walk)
            for position in range(stop - start):
                count, chosen = min(end - position, CANDIDATES), np.int64(0)
                if count > 1:
                    chosen = weigh(
                        problems, jobs, start, expected[row], habits[row], position, count, walk
                    )
                end = place(problems, start, expected[row], position, chosen, end, walk)
        for position in range(stop - start):
            orders[start + position] = walk.queue[position]
