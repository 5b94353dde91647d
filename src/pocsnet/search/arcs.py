"""Colouring arcs of a circle: registers for values whose lifetimes wrap round a loop.

Gap g lies between the jobs at places g and g + 1. A value takes the gaps from its definition to its
last use. Straight code is a circle that no value wraps round.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.cpu.arrays import Flags, Ints, Longs, leading_zeros, wide
from pocsnet.jit import fused, numeric

ATTEMPTS = 24
NO_WISH = -1
_WILLING = 8  # attempts in which the values that insist get their wish where they can


class Palette(NamedTuple):
    """By value. Those of a group stand together, and keep the distances between their homes."""

    home: Longs
    allowed: Longs  # a mask of registers
    wish: Longs
    insists: Flags  # another register than its wish costs an instruction
    group_start: Ints


class Arcs(NamedTuple):
    start: Longs  # by value: its first gap
    length: Longs
    colours: Longs  # the result
    busy: Longs  # by gap: a mask of registers
    turns: Longs  # the groups, in the order in which they choose
    ranks: Longs


def arcs_for(palette: Palette, gaps: int) -> Arcs:
    values, groups = len(palette.home), len(palette.group_start) - 1
    return Arcs(*(np.zeros(size, np.int64) for size in (*[values] * 3, gaps, groups, groups)))


@numeric
def colour(palette: Palette, arcs: Arcs) -> bool:
    """Greedily. A group that finds no register chooses first in the next attempt."""
    turns, ranks, gaps = arcs.turns, arcs.ranks, len(arcs.busy)
    for group in range(len(turns)):
        first, stop = palette.group_start[group], palette.group_start[group + 1]
        allowed = palette.allowed[first]
        urgency = 4 * (allowed & allowed - 1 == 0) + 2 * (stop - first > 1) + palette.insists[first]
        wraps = arcs.start[first] + arcs.length[first] > gaps
        ranks[group] = arcs.start[first] - gaps * (2 * urgency + wraps)
        place = group
        while place and ranks[turns[place - 1]] > ranks[group]:
            turns[place] = turns[place - 1]
            place -= 1
        turns[place] = group
    for attempt in range(ATTEMPTS):
        for gap in range(gaps):
            arcs.busy[gap] = 0
        place = 0
        while place < len(turns) and _choose(palette, arcs, turns[place], attempt):
            place += 1
        if place == len(turns):
            return True
        for later in range(place * (attempt > 0), 0, -1):
            turns[later], turns[later - 1] = turns[later - 1], turns[later]
    return False


@fused
def _taken(arcs: Arcs, value: int, register_mask: int) -> int:
    """The registers that others hold during a value's life. It then holds those in the mask."""
    taken, gap = wide(0), arcs.start[value]
    for _ in range(arcs.length[value]):
        taken |= arcs.busy[gap]
        arcs.busy[gap] |= register_mask
        gap = gap + 1 if gap + 1 < len(arcs.busy) else 0
    return taken


@fused
def _choose(palette: Palette, arcs: Arcs, group: int, attempt: int) -> bool:
    """The group's first value has its lowest home."""
    first, stop = wide(palette.group_start[group]), wide(palette.group_start[group + 1])
    free = wide(-1)
    for value in range(first, stop):
        distance = palette.home[value] - palette.home[first]
        own = palette.allowed[value] & ~_taken(arcs, value, wide(0))
        free &= own >> distance & ~(-1 << 63 - distance << 1)
    if not free:
        return False
    register = palette.wish[first]
    is_heard = attempt == 0 or (attempt < _WILLING and palette.insists[first])
    if not (is_heard and register != NO_WISH and free >> register & 1):
        # At first take the longest idle, which leaves the most freedom; then pack them tightly.
        gap = arcs.start[first]
        for _ in range(len(arcs.busy)):
            gap = gap - 1 if gap else len(arcs.busy) - 1
            if attempt > 1 and free & arcs.busy[gap]:
                free &= arcs.busy[gap]
                break
            free = free & ~arcs.busy[gap] or free
        register = 63 - wide(leading_zeros(free))
    for value in range(first, stop):
        arcs.colours[value] = register + palette.home[value] - palette.home[first]
        if _taken(arcs, value, 1 << arcs.colours[value]) >> arcs.colours[value] & 1:
            return False
    return True
