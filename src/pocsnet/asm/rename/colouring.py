"""Choosing a register for each value.

A colouring is valid for one order, the *current* one: no two values that overlap in it share a
register. Every move keeps that true, so the search can stop anywhere. The moves lower a cost that
is measured in another order, the *target*, which ignores registers. Two values that follow each
other in one register cost the more, the less room the target leaves between them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pocsnet.asm.rename.values import ENTRY, Ints, Values
from pocsnet.jit import fused, numeric

UNITS = 64  # every renameable unit is below this
FREE = -1
HORIZON = 400  # slots; values further apart do not affect each other, which keeps the time linear
SWEEPS = 4

OVERLAP = 4.0  # the cost of two values that overlap in the target, beyond the overlap's length
CLOSENESS = 2.0  # of two that follow each other directly; it falls with their distance
CHANGE = 0.01  # of a value outside the register that the input gave it


class _State(NamedTuple):
    """The job at position t reads in slot 2t + 1 and writes in slot 2t + 2."""

    colour: Ints
    unit: Ints
    allowed: NDArray[np.int64]
    group: Ints
    first: Ints  # slots in the current order
    last: Ints
    born: Ints  # positions in the target
    dead: Ints
    owner: Ints  # [unit, slot]: the value there
    closeness: float


def recolour(
    values: Values, colours: Ints, current: Ints, target: Ints | None, sizes: Ints
) -> Ints:
    """A colouring, valid like `colours` for the jobs' `current` positions, that suits `target`.

    Positions count from the start of each block, and a block whose size is given as zero is
    skipped. Without a target, values go back to their registers in the input where they can.
    """
    first, last = _slots(values, current)
    last[values.is_live_out] = np.repeat(2 * sizes + 1, np.diff(values.block_start))[
        values.is_live_out
    ]
    born, dead = (
        (slots - 1) >> 1 for slots in _slots(values, current if target is None else target)
    )
    owner = np.empty((UNITS, 2 * sizes.max() + 2), np.int32)
    closeness = 0.0 if target is None else CLOSENESS
    state = _State(
        colours.copy(),
        values.unit,
        values.allowed,
        values.group,
        first,
        last,
        born,
        dead,
        owner,
        closeness,
    )
    _descend(state, values.block_start, sizes)
    return state.colour


def false_edges(values: Values, colours: Ints, current: Ints, among: NDArray[np.bool_]) -> Ints:
    """Rows of (job, later job): each use of a value, before the next value in its register."""
    chosen = np.flatnonzero(among)
    block = np.repeat(np.arange(len(values.block_start) - 1), np.diff(values.block_start))
    register = block * UNITS + colours
    chosen = chosen[np.lexsort((_slots(values, current)[0][chosen], register[chosen]))]
    shares = register[chosen[:-1]] == register[chosen[1:]]
    next_writer = np.full(len(colours), ENTRY, np.int32)
    next_writer[chosen[:-1][shares]] = values.writer[chosen[1:][shares]]
    edges = np.stack([values.uses[:, 1], next_writer[values.uses[:, 0]]], axis=1)
    return edges[(edges[:, 1] != ENTRY) & (edges[:, 0] != edges[:, 1])]


def _slots(values: Values, positions: Ints) -> tuple[Ints, Ints]:
    value, job, writes = values.uses.T
    first = np.where(values.writer == ENTRY, 0, 2 * positions[values.writer] + 2).astype(np.int32)
    last = first.copy()
    np.maximum.at(last, value, 2 * positions[job] + 1 + writes)
    return first, last


@numeric
def _descend(state: _State, block_start: Ints, sizes: Ints) -> None:
    for block in range(len(sizes)):
        if not sizes[block]:
            continue
        slots = 2 * sizes[block] + 2
        for unit in range(UNITS):
            for slot in range(slots):
                state.owner[unit, slot] = FREE
        for value in range(block_start[block], block_start[block + 1]):
            _occupy(state, value, value)
        for _ in range(SWEEPS):
            moves = 0
            for value in range(block_start[block], block_start[block + 1]):
                if state.group[value] == value:
                    moves += _swap_best(state, value, slots)
                else:
                    moves += _shift_best(state, value, slots)
            if not moves:
                break


@fused
def _occupy(state: _State, value: int, mark: int) -> None:
    for slot in range(state.first[value], state.last[value] + 1):
        state.owner[state.colour[value], slot] = mark


@fused
def _cost(state: _State, earlier: int, later: int) -> float:
    if earlier == FREE or later == FREE:
        return 0.0
    overlap = state.dead[earlier] - state.born[later]
    if overlap > 0:
        return OVERLAP + overlap
    return state.closeness / -overlap if overlap else 0.0


@fused
def _nearest(state: _State, unit: int, start: int, stop: int, direction: int) -> int:
    """The first value in a register from slot `start` on, short of `stop`."""
    for distance in range(min((stop - start) * direction, HORIZON)):
        if state.owner[unit, start + direction * distance] != FREE:
            return state.owner[unit, start + direction * distance]
    return FREE


@fused
def _chain(state: _State, value: int, other: int) -> tuple[int, int, float]:
    """The least run of slots around `value` in which its register can swap with `other`.

    This is a Kempe chain. The third result is the cost of the changes, infinite if one is barred.
    """
    unit = state.colour[value]
    low, high = state.first[value], state.last[value]
    while high - low < HORIZON:
        old_low, old_high = low, high
        for register in (unit, np.int32(other)):
            if state.owner[register, low] != FREE:
                low = state.first[state.owner[register, low]]
            if state.owner[register, high] != FREE:
                high = state.last[state.owner[register, high]]
        if low == old_low and high == old_high:
            return (
                low,
                high,
                _leave(state, unit, other, low, high) + _leave(state, other, unit, low, high),
            )
    return low, high, np.inf


@fused
def _leave(state: _State, unit: int, other: int, low: int, high: int) -> float:
    cost, slot = 0.0, low
    while slot <= high:
        value = state.owner[unit, slot]
        if value != FREE:
            if not state.allowed[value] >> other & 1 or state.group[value] != value:
                return np.inf
            cost += CHANGE * ((state.unit[value] == unit) - (state.unit[value] == other))
            slot = state.last[value]
        slot += 1
    return cost


@fused
def _fit(state: _State, content: int, unit: int, low: int, high: int, slots: int) -> float:
    """The cost at the two seams, if a run of the register `content` stood in `unit`."""
    before, after = (
        _nearest(state, unit, low - 1, -1, -1),
        _nearest(state, unit, high + 1, slots, 1),
    )
    head, tail = (
        _nearest(state, content, low, high + 1, 1),
        _nearest(state, content, high, low - 1, -1),
    )
    if head == FREE:
        return _cost(state, before, after)
    return _cost(state, before, head) + _cost(state, tail, after)


@fused
def _swap_best(state: _State, value: int, slots: int) -> int:
    unit = state.colour[value]
    best, best_change, best_low, best_high = unit, -1e-6, 0, 0
    for other in range(UNITS):
        if other == unit or not state.allowed[value] >> other & 1:
            continue
        low, high, change = _chain(state, value, other)
        if change == np.inf:
            continue
        for side in range(4):  # each run where it would go, less each run where it is
            content, place = (unit if side & 1 else other), (unit if side & 2 else other)
            change += _fit(state, content, place, low, high, slots) * (1 - 2 * (content == place))
        if change < best_change:
            best, best_change, best_low, best_high = other, change, low, high
    if best == unit:
        return 0
    for slot in range(best_low, best_high + 1):
        ours, theirs = state.owner[unit, slot], state.owner[best, slot]
        state.owner[unit, slot], state.owner[best, slot] = theirs, ours
        if ours != FREE:
            state.colour[ours] = best
        if theirs != FREE:
            state.colour[theirs] = unit
    return 1


@fused
def _shift_best(state: _State, value: int, slots: int) -> int:
    """Move all values of a register list by one distance, into registers that are free."""
    _move_group(state, value, 0, False)
    best, best_cost = 0, _group_cost(state, value, 0, slots) - 1e-6
    for distance in range(-31, 32):
        cost = _group_cost(state, value, distance, slots)
        if cost < best_cost:
            best, best_cost = distance, cost
    _move_group(state, value, best, True)
    return best != 0


@fused
def _move_group(state: _State, value: int, distance: int, is_present: bool) -> None:
    member = value
    while True:
        state.colour[member] += distance
        _occupy(state, member, member if is_present else FREE)
        member = np.int64(state.group[member])
        if member == value:
            return


@fused
def _group_cost(state: _State, value: int, distance: int, slots: int) -> float:
    cost, member = 0.0, value
    while True:
        unit, low, high = state.colour[member] + distance, state.first[member], state.last[member]
        if not (0 <= unit < UNITS and state.allowed[member] >> unit & 1):
            return np.inf
        for slot in range(low, high + 1):
            if state.owner[unit, slot] != FREE:
                return np.inf
        before, after = _nearest(state, unit, low, -1, -1), _nearest(state, unit, high, slots, 1)
        cost += _cost(state, before, member) + _cost(state, member, after)
        cost += CHANGE * (unit != state.unit[member]) - _cost(state, before, after)
        member = np.int64(state.group[member])
        if member == value:
            return cost
