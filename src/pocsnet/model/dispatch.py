"""Turning expected positions into an order, one ready job at a time.

POPOCS says roughly where each job belongs, but whether a job would stall is known only once the
jobs before it are placed. So at each step every ready job claims the next position with

    claim = sum over k of habits[job, k] * signals[k]

and the highest claim wins. The first signal is how late the job is against its expected position;
the others come from the state of the core. The network sets each job's habits once, beforehand.
"""

from typing import Any, NamedTuple

import numpy as np

from pocsnet.cpu.in_order import earliest, input_cycle, step
from pocsnet.cpu.layout import CYCLE, ISSUE_WIDTH, NEVER, SLOTS, STATE_SIZE, WRITE_BACK, Ints
from pocsnet.jit import inlined, numeric
from pocsnet.search.problems import Problems

# The signals of a ready job, each clipped to a small range. Trained models depend on all of this.
LATENESS = 0  # positions past its expected one
DELAY = 1  # cycles that it would issue after the soonest ready job
IDLE = 2  # cycles for which its operands have been there
STALLS = 3  # whether it has any DELAY
FITS = 4  # whether it issues in the current cycle
LULL = 5  # cycles until any ready job can issue
PUSH = 6  # cycles by which it moves the in-order write-back
SLACK = 7  # how much less critical it is than the most critical ready job
FREED = 8  # successors that wait for it alone
READY = 9  # candidates
PARTNERS = 10  # jobs that could follow it in the same cycle; this and the rest need `_look_ahead`
GAP = 11  # cycles until any job could follow it
HELD = 12  # ready jobs that it would hold back
PARTNER_TAIL = 13  # how much more critical its most critical partner is
ROOM = 14  # whether it leaves an issue slot free
HARM = 15  # cycles that it adds to the critical path of the others
SIGNALS = 16

CANDIDATES = 12  # only the ready jobs that are expected soonest compete, so the time is linear

whole: Any = np.int64  # Numba compiles a helper again for each integer type and each literal


class Jobs(NamedTuple):
    """Facts about the first operation of each job."""

    op: Ints  # -1 if it has none
    tail: Ints  # its longest path to the end, in cycles
    write_back: Ints  # its latency, if later results must wait for its own; else 0


class Walk(NamedTuple):
    """Working memory for one block at a time."""

    row: Ints
    trial_row: Ints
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
    return Walk(row, row.copy(), issued, waiting, queue, cycles, signals, claims)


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
    end = whole(0)
    for job in range(stop - start):
        walk.waiting[job] = problems.pred_start[start + job + 1] - problems.pred_start[start + job]
        if not walk.waiting[job]:
            _enqueue(walk.queue, expected, whole(0), end, job)
            end += 1
    return end


@inlined
def _look_ahead(
    problems: Problems, jobs: Jobs, start: int, position: int, count: int, own: int, walk: Walk
) -> int:
    """Issue one candidate on a copy of the core, and see how soon the other ready jobs follow.

    Return the least total that they then imply. This asks the simulator rather than knowing its
    rules, which is what lets a model carry over to a core with other rules.
    """
    ops, row, issued, signals = problems.ops, walk.trial_row, walk.issued, walk.signals
    job, cycle = start + walk.queue[position + own], walk.cycles[own]
    op, first_edge = whole(jobs.op[job]), problems.succ_start[job]
    for index in range(len(row)):
        row[index] = walk.row[index]
    earlier = issued[op]
    step(ops, row, issued, op)
    partners = held = longest = partner_tail = 0
    gap = 4
    for other in range(count + min(problems.succ_start[job + 1] - first_edge, CANDIDATES)):
        is_rival = other < count
        follower = (
            start + walk.queue[position + other]
            if is_rival
            else whole(problems.succs[first_edge + other - count])
        )
        if other == own or jobs.op[follower] < 0 or walk.waiting[follower - start] > 1:
            continue
        follows = earliest(ops, row, issued, whole(jobs.op[follower]))
        gap, longest = min(gap, follows - cycle), max(longest, follows + jobs.tail[follower])
        partners += follows == cycle
        partner_tail = max(partner_tail, jobs.tail[follower] * (follows == cycle))
        held += is_rival and follows > max(walk.cycles[other], cycle + 1)
    issued[op] = earlier
    signals[own, PARTNERS], signals[own, GAP] = min(partners, 2) / 2, gap / 2
    signals[own, HELD] = min(held, 3) / 2
    signals[own, PARTNER_TAIL] = (
        max(min(partner_tail - jobs.tail[job], 4), -4) / 4 if partners else 0
    )
    signals[own, ROOM] = row[SLOTS] < ops.core[ISSUE_WIDTH]
    return longest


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
        op = whole(jobs.op[job])
        cycle = earliest(ops, row, walk.issued, op) if op >= 0 else row[CYCLE]
        idle = cycle - input_cycle(ops, walk.issued, op) if op >= 0 else 0
        walk.cycles[own], signals[own, IDLE] = cycle, min(idle, 4) / 4
        soonest, longest = min(soonest, cycle), max(longest, cycle + jobs.tail[job])
    winner = 0
    for own in range(count):
        local, cycle = walk.queue[position + own], walk.cycles[own]
        job, freed = start + local, 0
        for edge in range(problems.succ_start[job], problems.succ_start[job + 1]):
            freed += walk.waiting[problems.succs[edge] - start] == 1
        signals[own, LATENESS] = position - expected[local]
        signals[own, DELAY] = min(cycle - soonest, 8)
        signals[own, STALLS] = cycle > soonest
        signals[own, FITS] = cycle == row[CYCLE]
        signals[own, LULL] = min(soonest - row[CYCLE], 4) / 2
        signals[own, PUSH] = min(max(cycle + jobs.write_back[job] - row[WRITE_BACK], 0), 6) / 2
        signals[own, SLACK] = min(longest - cycle - jobs.tail[job], 8) / 4
        signals[own, FREED] = min(freed, 3) / 2
        signals[own, READY] = min(count, 8) / 8
        for signal in range(PARTNERS, SIGNALS):
            signals[own, signal] = 0
        if cycle <= soonest + 1 and jobs.op[job] >= 0:
            implied = _look_ahead(problems, jobs, start, position, count, own, walk)
            signals[own, HARM] = min(max(implied - longest, 0), 4) / 2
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
        step(problems.ops, walk.row, walk.issued, whole(op))
    for edge in range(problems.succ_start[job], problems.succ_start[job + 1]):
        successor = whole(problems.succs[edge] - start)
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
            whole(problems.block_start[block]),
            whole(problems.block_start[block + 1]),
        )
        reset(problems, start, stop, walk)
        for _ in range(1 + problems.is_loop[block]):
            end = begin(problems, start, stop, expected[row], walk)
            for position in range(stop - start):
                count, chosen = min(end - position, CANDIDATES), whole(0)
                if count > 1:
                    chosen = weigh(
                        problems, jobs, start, expected[row], habits[row], position, count, walk
                    )
                end = place(problems, start, expected[row], position, chosen, end, walk)
        for position in range(stop - start):
            orders[start + position] = walk.queue[position]
