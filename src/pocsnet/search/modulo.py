"""Modulo scheduling by simulated annealing, with the simulator as the judge.

A schedule of N jobs gives each an integer position. Turn t of the loop runs job j at
`position[j] + t * N` in one endless sequence, so the positions differ modulo N, and
`position // N` is the job's stage. A link (a, b, distance) holds if a runs before the b of that
many turns later. No value outlives a turn, so each source comes from the latest run of its
producer, and the simulator can time the kernel like any other loop.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pocsnet.cpu.arrays import Flags, Ints, Longs, hash31, starts_of, wide
from pocsnet.cpu.linking import redirect
from pocsnet.cpu.simulate import Scratch, scratch_for
from pocsnet.jit import fused, numeric
from pocsnet.search.arcs import Arcs, Palette, arcs_for, colour
from pocsnet.search.cost import order_cycles
from pocsnet.search.problems import Problems

JOB, DISTANCE = range(2)
LIVE_COST = 0.04  # cycles, for each value that is live on average; short lives need little code
FAULT_COST = 3.0  # for each gap with a value too many, and each pair of neighbours that is wrong
HOTTEST, COLDEST = 0.20, 0.06  # in cycles
TRIALS, MOST_WORK = (2, 30, 120, 480), 200_000  # the first by effort
PASSES = 64  # that a trial simulates on an in-order core, which soon repeats itself
POLISHINGS = 14
SETTLING = 16  # once the goal is met, this share of the trials goes to shortening lives


class Lists(NamedTuple):
    """List i is `rows[start[i] : start[i + 1]]`."""

    start: Ints
    rows: Ints


def lists_of(lists: list[list[tuple[int, int]]]) -> Lists:
    rows = np.array([row for one in lists for row in one], np.int32).reshape(-1, 2)
    return Lists(starts_of([len(one) for one in lists]), rows)


class Loop(NamedTuple):
    """The input order, with all jobs in one stage, must be a valid schedule."""

    problems: Problems  # one block; its edges play no part
    closing: int  # the job that ends the kernel
    links: Lists  # the predecessors of each job, and then the successors of each
    lives: Lists  # of each value: its definition, and then its uses
    banks: Longs  # by value: whose capacity it takes
    capacity: Longs  # by bank
    palette: Palette  # for the first values; the others need no choice of register
    # An input of the machine and its job, and then the operations and jobs that may produce it.
    floating: Lists
    glued: Longs  # by job: the one that should follow it directly, or -1
    disturbs: Flags  # by job: it should not directly precede one that `is_fragile`
    is_fragile: Flags


class Schedule(NamedTuple):
    position: Longs
    colours: Longs


class _Work(NamedTuple):
    position: Longs
    ring: Ints  # the job at each position, modulo N
    kept_position: Longs
    kept_ring: Ints
    order: Ints
    marks: Longs
    pressure: Longs  # [bank, gap]
    start: Longs  # by value
    length: Longs
    arcs: Arcs
    scratch: Scratch


def work_for(size: int) -> int:
    """The jobs that the search of a loop of this size simulates, for each of the `TRIALS`."""
    return min(size**2 * max(size, 16), MOST_WORK)


def schedules_of(loop: Loop, goal: float, effort: int, seed: int) -> Iterator[Schedule]:
    """An out-of-order core is slow to simulate, so it starts from its best schedule in order.

    The pace at which it settles also depends on how the loop is entered, so it gets several.
    """
    size, problems, seed = len(loop.glued), loop.problems, seed % 2**30
    trials = TRIALS[effort] * work_for(size) // size
    in_order = problems._replace(machine=problems.machine._replace(window=0))
    first = anneal(loop._replace(problems=in_order), trials, PASSES, math.ceil(goal - 0.01), seed)
    yield first
    passes = max(4 * problems.machine.window // size, 4)
    trials = max(trials // (8 * passes * POLISHINGS), size)
    for attempt in range(0 if problems.in_order else POLISHINGS):
        yield anneal(loop, trials, passes, goal, seed + attempt, first, 2 * COLDEST)


def anneal(
    loop: Loop,
    trials: int,
    passes: int,
    goal: float,
    seed: int,
    start: Schedule | None = None,
    hottest: float = HOTTEST,
) -> Schedule:
    """The best schedule seen that has registers. No schedule takes under `goal` cycles a turn."""
    count, values = len(loop.glued), len(loop.banks)
    best = Schedule(*map(np.copy, start or (np.arange(count), loop.palette.home)))
    ring = np.argsort(best.position % count).astype(np.int32)
    work = _Work(
        best.position.copy(),
        ring,
        best.position.copy(),
        ring.copy(),
        ring.copy(),
        np.full(count, -1),
        np.zeros((len(loop.capacity), count + 1), np.int64),
        np.zeros(values, np.int64),
        np.zeros(values, np.int64),
        arcs_for(loop.palette, count),
        scratch_for(loop.problems.machine),
    )
    _anneal(loop, work, best, trials, passes, float(goal), seed, hottest)
    return best


@numeric
def _anneal(
    loop: Loop,
    work: _Work,
    best: Schedule,
    trials: int,
    passes: int,
    goal: float,
    seed: int,
    hottest: float,
) -> None:
    count, trial, stop = len(work.ring), 0, trials
    current = least = math.inf
    while trial < stop:
        draw = (seed << 32) + 4 * trial
        heat = hottest * (COLDEST / hottest) ** (trial / trials) if stop == trials else COLDEST / 4
        limit = current - heat * math.log((hash31(draw) + 1) / 2**31)
        trial += 1
        if trial > 1 and not _move(loop, work, hash31(draw + 1), hash31(draw + 2), trial):
            continue
        faults, live = _faults(loop, work)
        cost, cycles = FAULT_COST * faults + LIVE_COST * live / count, math.inf
        if cost + goal <= limit:
            cycles = _cycles(loop, work, passes) / passes
        if cost + cycles > limit:
            _copy(work.kept_position, work.position)
            _copy(work.kept_ring, work.ring)
            continue
        current = cost + cycles
        _copy(work.position, work.kept_position)
        _copy(work.ring, work.kept_ring)
        if current < least and not faults and _has_colours(loop, work):
            least = current
            _copy(work.position, best.position)
            _copy(work.arcs.colours, best.colours)
            if cycles < goal + 0.5 and stop == trials:
                stop = min(trial + trials // SETTLING, trials - 1)


@fused
def _copy(source: NDArray, target: NDArray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@fused
def _move(loop: Loop, work: _Work, first_draw: int, second_draw: int, stamp: int) -> bool:
    """Slide a job past its neighbours, pushing along those that it may not pass."""
    position, ring, count = work.position, work.ring, len(work.ring)
    later, origin = first_draw & 1, position[(first_draw >> 1) % count]
    way, reach = 2 * later - 1, min(4 << (second_draw & 3), count - 1)
    span = 1 + (second_draw >> 2) % max(reach, 1)
    work.marks[ring[origin % count]], movers = stamp, 0
    for distance in range(span + 1):
        place = origin + way * distance
        job = ring[place % count]
        if work.marks[job] == stamp:
            movers += 1
            own = later * count + job
            for link in range(loop.links.start[own], loop.links.start[own + 1]):
                other, turns = loop.links.rows[link, JOB], loop.links.rows[link, DISTANCE]
                if distance + way * (position[other] - position[job]) + turns * count <= span:
                    work.marks[other] = stamp
    if movers > span:
        return False
    stayed, moved = 0, span + 1 - movers
    for distance in range(span + 1):
        job = work.kept_ring[(origin + way * distance) % count]
        is_mover = work.marks[job] == stamp
        target = moved if is_mover else stayed
        moved, stayed = moved + is_mover, stayed + (not is_mover)
        position[job] += way * (target - distance)
        ring[(origin + way * target) % count] = job
    return True


@fused
def _faults(loop: Loop, work: _Work) -> tuple[int, int]:
    """What rules a schedule out, and the total length of all lives. It also lists the kernel."""
    position, pressure, count = work.position, work.pressure, len(work.ring)
    gap = position[loop.closing] % count
    faults = total = 0
    for place in range(count):
        before, gap = work.ring[gap], gap + 1 if gap + 1 < count else 0
        work.order[place] = job = work.ring[gap]
        faults += loop.glued[before] >= 0 and loop.glued[before] != job
        faults += loop.disturbs[before] and loop.is_fragile[job]
        for bank in range(len(pressure)):
            pressure[bank, place] = 0
    for value in range(len(loop.banks)):
        first, bank = loop.lives.start[value], loop.banks[value]
        born = position[loop.lives.rows[first, JOB]]
        end = born + 1
        for use in range(first + 1, loop.lives.start[value + 1]):
            job, turns = loop.lives.rows[use, JOB], loop.lives.rows[use, DISTANCE]
            end = max(end, position[job] + turns * count)
        work.start[value], work.length[value] = born % count, end - born
        total += end - born
        end = work.start[value] + end - born
        pressure[bank, work.start[value]] += 1
        pressure[bank, 0] += end > count
        pressure[bank, end - count * (end > count)] -= 1
    for bank in range(len(pressure)):
        level = 0
        for gap in range(count):
            level += pressure[bank, gap]
            faults += max(level - loop.capacity[bank], 0)
    return faults, total


@fused
def _cycles(loop: Loop, work: _Work, passes: int) -> int:
    start, rows, count = loop.floating.start, loop.floating.rows, len(work.ring)
    for use in range(len(start) - 1):
        edge, job, nearest = rows[start[use], 0], rows[start[use], 1], count + 1
        for row in range(start[use] + 1, start[use + 1]):
            age = (work.position[job] - work.position[rows[row, 1]]) % count
            if age < nearest:
                nearest = age
                redirect(loop.problems.machine, wide(edge), wide(rows[row, 0]))
    return order_cycles(loop.problems, 0, work.order, passes, work.scratch)


@fused
def _has_colours(loop: Loop, work: _Work) -> bool:
    for value in range(len(work.arcs.start)):
        work.arcs.start[value], work.arcs.length[value] = work.start[value], work.length[value]
    return colour(loop.palette, work.arcs)
