"""Which memory accesses of a block must keep their order."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pocsnet.asm.isa.instruction import NO_REGISTER, Access
from pocsnet.asm.isa.target import Target
from pocsnet.asm.step import Step, registers_in, stores
from pocsnet.deps.graph import Memory
from pocsnet.regions.induction import NO_INDUCTIONS, Inductions

# Accesses are compared in pairs, so after this many one of them is held behind all the others.
WINDOW = 96
ANY_OBJECT = -1

# A register's content: an unknown root, an offset from it, and the entry registers behind it.
Value = tuple[object, int, int]


class Span(NamedTuple):
    """The bytes that an access touches; `size` is 0 if they are not known."""

    root: object
    offset: int
    origins: int
    size: int
    stores: bool


def memory_edges(
    steps: Sequence[Step], isa: Target, memory: Memory
) -> Iterator[tuple[int, int, str]]:
    """Yield (earlier step, later step, reason) for the accesses that may not swap."""
    accesses = [index for index, step in enumerate(steps) if step.touches_memory]
    if len(accesses) < 2:
        return
    if memory is Memory.ORDERED:
        for earlier, later in pairwise(accesses):
            yield earlier, later, "memory accesses keep their order"
        return
    by_origin = memory is Memory.NOALIAS
    recent: list[tuple[int, Span]] = []
    for index, span in spans_of(steps[: accesses[-1] + 1], isa, by_origin):
        if len(recent) == WINDOW:
            span = Span(None, 0, ANY_OBJECT, 0, True)
        for earlier, other in recent:
            if (span.stores or other.stores) and may_overlap(span, other, by_origin):
                yield earlier, index, "the addresses may overlap"
        if len(recent) == WINDOW:
            recent.clear()
        recent.append((index, span))


def trap_edges(steps: Sequence[Step], traps: Collection[int]) -> Iterator[tuple[int, int, str]]:
    """A handler sees which stores have happened. The stores themselves must be in order."""
    writers = [index for index, step in enumerate(steps) if stores(step)] if traps else []
    for trap in traps:
        after = bisect_right(writers, trap)
        for store in writers[max(after - 1, 0) : after + 1]:
            yield min(store, trap), max(store, trap), "what can trap crosses no store"


def may_overlap(one: Span, other: Span, by_origin: bool) -> bool:
    if one.size and other.size and one.root == other.root:
        distance = (other.offset - one.offset) % 2**64
        return distance < one.size or 2**64 - distance < other.size
    return not by_origin or bool(one.origins & other.origins)


def spans_of(
    steps: Sequence[Step], isa: Target, by_origin: bool, inductions: Inductions = NO_INDUCTIONS
) -> Iterator[tuple[int, Span]]:
    """Follow addresses through copies and constant additions."""
    frame = 1 << isa.stack_pointer | 1 << isa.frame_pointer
    values: dict[int, Value] = {}
    last_barrier = -1

    def value(register: int) -> Value:
        if register in values:
            return values[register]
        origins = frame if frame >> register & 1 else 1 << register
        return (last_barrier, register), 0, origins if last_barrier < 0 else ANY_OBJECT

    def origins_of(registers: int) -> int:
        """None at all for what is made of offsets alone."""
        origins = 0 if registers else ANY_OBJECT
        for register in registers_in(registers & ~inductions.offsets):
            origins |= value(register)[2]
        return origins

    def span(access: Access, symbolic: bool) -> Span:
        if symbolic or access.base == NO_REGISTER:
            return Span(None, 0, ANY_OBJECT, 0, access.stores)
        (root, offset, _), named = value(access.base), 1 << access.base
        if access.index != NO_REGISTER:
            (index, added, _), named = value(access.index), named | 1 << access.index
            root = root, index, access.scale, access.extend, added if access.extend else 0
            offset += 0 if access.extend else access.scale * added
        origins = (access.size and by_origin and origins_of(named)) or ANY_OBJECT
        return Span(root, offset + access.offset, origins, access.size, access.stores)

    for index, step in enumerate(steps):
        symbolic = bool(step.symbolic)
        for part, instruction in enumerate(step.instructions):
            for access in instruction.accesses if step.touches_memory else ():
                yield index, span(access, symbolic)
            origins = ANY_OBJECT  # a loaded or constant pointer can point anywhere
            if by_origin and not (symbolic or instruction.accesses or instruction.pc_relative):
                origins = origins_of(instruction.reads)
            moved = {}
            for result, source, added in () if symbolic else instruction.moves:
                root, offset, kept = value(source)
                moved[result] = root, offset + added, kept
            for register in registers_in(instruction.writes):
                own = value(register)[2] if inductions.pointers >> register & 1 else origins
                values[register] = (index, part, register), 0, own
            values |= moved
        if step.barrier:
            values, last_barrier = {}, index
