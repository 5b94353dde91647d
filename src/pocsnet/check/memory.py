"""Proof that the memory accesses which changed places could not have told the difference."""

from bisect import insort
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from pocsnet.asm.isa.instruction import NO_REGISTER
from pocsnet.asm.isa.target import Target
from pocsnet.asm.step import Step, registers_in, stores
from pocsnet.deps.graph import Constraints, Memory
from pocsnet.regions.induction import NO_INDUCTIONS, Inductions

Objects = frozenset[int] | None  # the entry registers that a pointer comes from; None for any

LONGEST_REPEAT = 128  # steps; loads further apart count as different, which keeps the time linear


class Pointer(NamedTuple):
    symbol: Hashable
    constant: int
    objects: Objects


class Touch(NamedTuple):
    address: Pointer
    size: int  # 0 if unknown
    stores: bool


def first_unsafe_swap(
    steps: Sequence[Step],
    order: Sequence[int],
    isa: Target,
    memory: Memory,
    inductions: Inductions = NO_INDUCTIONS,
) -> tuple[int, int] | None:
    """Two steps whose accesses `order` swaps against the rule, if there are any."""
    touches = None
    seen: list[int] = []
    for step in (step for step in order if steps[step].touches_memory):
        for overtaker in reversed(seen):
            if overtaker < step:
                break
            touches = touches or _touches(steps, isa, inductions)
            pairs = ((one, other) for one in touches[step] for other in touches[overtaker])
            if memory is Memory.ORDERED or not all(_commute(*pair, memory) for pair in pairs):
                return step, overtaker
        insort(seen, step)
    return None


def first_moved_trap(
    steps: Sequence[Step], order: Sequence[int], constraints: Constraints
) -> int | None:
    """A step that can trap, and now comes after another number of stores."""

    def counts(places: Iterable[int]) -> dict[int, int]:
        found, count = {}, 0
        for place in places:
            if constraints.orders_trap(steps[place].trap):
                found[place] = count
            count += stores(steps[place])
        return found

    if not any(step.trap for step in steps):
        return None
    old, new = counts(range(len(steps))), counts(order)
    return next((place for place in new if old[place] != new[place]), None)


def store_test(steps: Sequence[Step], isa: Target, memory: Memory) -> Callable[[int, int], bool]:
    """A test of whether the bytes that one step loads may have changed by a later one."""
    touches = cache(lambda: _touches(steps, isa, NO_INDUCTIONS))

    def may_change(first: int, last: int) -> bool:
        if last - first > LONGEST_REPEAT:
            return True
        between = (touch for step in touches()[first + 1 : last + 1] for touch in step)
        loads = (touch for step in touches()[first : first + 1] for touch in step)
        return memory is Memory.ORDERED or not all(
            _commute(load, touch, memory) for load, touch in product(loads, between)
        )

    return may_change


def _commute(one: Touch, other: Touch, memory: Memory) -> bool:
    if not (one.stores or other.stores):
        return True
    if not (one.size and other.size):
        return False
    left, right = one.address, other.address
    if left.symbol == right.symbol:
        return one.size <= (right.constant - left.constant) % 2**64 <= 2**64 - other.size
    if memory is not Memory.NOALIAS or left.objects is None or right.objects is None:
        return False
    return left.objects.isdisjoint(right.objects)


def _touches(steps: Sequence[Step], isa: Target, inductions: Inductions) -> list[list[Touch]]:
    state = {
        register: Pointer(
            register,
            0,
            frozenset({isa.stack_pointer if register == isa.frame_pointer else register}),
        )
        for register in range(len(isa.register_names))
    }
    touches: list[list[Touch]] = []

    def objects_of(registers: Sequence[int]) -> Objects:
        parts = [state[one].objects for one in registers if not inductions.offsets >> one & 1]
        known = [objects for objects in parts if objects is not None]
        return frozenset().union(*known) if registers and len(known) == len(parts) else None

    for step in steps:
        touches.append([])
        for instruction in step.instructions:
            for access in instruction.accesses:
                touch = Touch(Pointer(None, 0, None), 0, access.stores)
                if access.base != NO_REGISTER and not step.symbolic:
                    named = [one for one in (access.base, access.index) if one != NO_REGISTER]
                    parts = [state[register] for register in named]
                    symbol, constant = [parts[0].symbol], parts[0].constant + access.offset
                    for index in parts[1:]:  # an extended index does not grow with its register
                        symbol += (index if access.extend else index.symbol, access.scale)
                        symbol.append(access.extend)
                        constant += 0 if access.extend else access.scale * index.constant
                    address = Pointer(tuple(symbol), constant, objects_of(named) or None)
                    touch = Touch(address, access.size, access.stores)
                touches[-1].append(touch)
            is_computed = not (step.symbolic or instruction.accesses or instruction.pc_relative)
            objects = objects_of(registers_in(instruction.reads)) if is_computed else None
            moved = {
                result: state[source]._replace(constant=state[source].constant + constant)
                for result, source, constant in instruction.moves
                if not step.symbolic
            }
            for register in registers_in(instruction.writes):
                own = state[register].objects if inductions.pointers >> register & 1 else objects
                state[register] = moved.get(register) or Pointer(object(), 0, own)
        if step.barrier:
            state = {register: Pointer(object(), 0, None) for register in state}
    return touches
