"""Lower bounds on the initiation interval of a loop: the cycles from one turn to the next."""

from typing import NamedTuple

import numpy as np

from pocsnet.cpu.arrays import Longs
from pocsnet.cpu.relaxation import AFTER, BEFORE, GAP, Relaxation
from pocsnet.jit import numeric
from pocsnet.search.problems import Problems

_DISTANCE = 3  # a further column of a link
_PRECISION = 720  # parts of a cycle, which most distances divide


class Intervals(NamedTuple):
    resource: float  # the busiest unit, or the issue slots
    recurrence: float  # the slowest chain that leads from one turn into a later one
    path: float  # no bound: the longest chain within one turn


def intervals_of(problems: Problems, order: Longs, skipped: Longs) -> Intervals:
    """Of one loop, with these `[job before, job after, distance]` besides its data dependences.

    The inputs of the machine whose numbers are `skipped` do not count.
    """
    relaxation = Relaxation(problems.machine)
    work, _, pipes, _ = relaxation.demands()
    before, after = problems.job_start[order[:, 0] + 1] - 1, problems.job_start[order[:, 1]]
    gaps = relaxation.group_separation(before, after)
    sequence = np.stack([before, after, gaps, order[:, 2]], axis=1)[: len(gaps) * problems.in_order]
    times, recurrence = np.zeros(problems.machine.size, np.int64), 0
    for data, others in ((relaxation.executions, sequence[:0]), (relaxation.dependences, sequence)):
        data = np.delete(data, skipped, axis=0)
        links = np.concatenate([np.column_stack([data, data[:, BEFORE] >= data[:, AFTER]]), others])
        links = np.ascontiguousarray(links[np.argsort(links[:, AFTER], kind="stable")], np.int64)
        recurrence = max(recurrence, _least_interval(links, times))
    _is_feasible(links, 1 << 40, times)
    path = times.max() / _PRECISION + 1
    resource = max(float((work.sum(axis=1) / pipes).max()), relaxation.group_cycles())
    return Intervals(resource, recurrence / _PRECISION, float(path))


@numeric
def _least_interval(links: Longs, times: Longs) -> int:
    low, high = -1, 0
    for link in range(len(links)):
        high += _PRECISION * max(links[link, GAP], 0)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _is_feasible(links, middle, times) else (middle, high)
    return high


@numeric
def _is_feasible(links: Longs, interval: int, times: Longs) -> bool:
    """Whether no cycle of links needs more time than its turns give it (Bellman and Ford)."""
    for op in range(len(times)):
        times[op] = 0
    for _ in range(len(times) + 1):
        is_settled = True
        for link in range(len(links)):
            before, after = links[link, BEFORE], links[link, AFTER]
            time = times[before] + _PRECISION * links[link, GAP] - interval * links[link, _DISTANCE]
            if time > times[after]:
                times[after], is_settled = time, False
        if is_settled:
            return True
    return False
