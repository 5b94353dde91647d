"""Jumps, calls and returns that go to the result of arithmetic, and so may land anywhere."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.isa.instruction import NEVER_FALLS, NO_UNIT, Flow, Instruction, Isa
from pocsnet.asm.labels import Labels
from pocsnet.asm.probe import Probe
from pocsnet.asm.step import Step

_LOOK_BACK = 512  # statements, over all paths to a jump, in which its target is looked for
_THROUGH_POINTER = (Flow.INDIRECT, Flow.CALL, Flow.RETURN)
_DISPLACED = re.compile(r"jalr \w+, (?!0\()")
_COPIES = re.compile(r"[cfuv]?mov.*|csel|fmv.*|xchg|push|pop|leave|(ld|st).*|sd|l[bhw]u?")
_LOW_PART = re.compile(r"lo12:|lo\(")  # of an address that is built in two instructions

Slot = tuple[int, int]  # in memory: a base register and an offset


class Trail(NamedTuple):
    """What the target of a jump is made from, at some point before it."""

    units: int
    slots: frozenset[Slot]
    is_computed: bool = False
    is_narrow: bool = False  # some part was loaded that is narrower than a pointer


def computed_jump(isa: Isa, probed: Probe, labels: Labels, inline: Iterable[int]) -> int | None:
    """The first such statement that was written by hand, as those in `inline` are."""
    steps, compiled = probed.steps, labels.compiled
    starts, names, inline = [*labels.functions], ["", *labels.functions.values()], set(inline)

    def function(index: int) -> str:
        return names[bisect_right(starts, index)]

    jumps = [
        (index, step.instructions[: place + 1])
        for index, step in probed.notable.items()
        if step.flow and not step.symbolic and (index in inline or function(index) not in compiled)
        for place, one in enumerate(step.instructions)
        if one.flow in _THROUGH_POINTER
    ]
    branches: dict[int, list[int]] = defaultdict(list)
    tabled = set()  # the functions with labels that a table may list
    for origin, target, _, _ in labels.references if jumps else ():
        if labels.targets.get(origin) == target:
            branches[target].append(origin)
        elif not steps[origin] and labels.in_code[target] and target not in labels.functions:
            tabled.add(function(target))
    for index, instructions in jumps:
        trail = _first_trail(instructions, isa)
        if _is_computed(steps, branches, isa, (index, trail), function(index) in tabled):
            return index
    return None


def _first_trail(instructions: Sequence[Instruction], isa: Isa) -> Trail:
    *earlier, jump = instructions
    units = 0 if any(one.loads for one in jump.accesses) else jump.reads & ~(1 << isa.stack_pointer)
    trail = Trail(units, frozenset(_slots(jump, stores=False)), bool(_DISPLACED.match(jump.text)))
    for instruction in reversed(earlier):
        trail = _before(instruction, trail, isa)
    return trail


def _is_computed(
    steps: Sequence[Step | None],
    branches: dict[int, list[int]],
    isa: Isa,
    start: tuple[int, Trail],
    has_table: bool,
) -> bool:
    """Follow a trail backwards along every path. A table's entries are narrow distances."""
    waiting, seen = [start], {start}
    for count, (at, trail) in enumerate(waiting):
        if trail.is_narrow and has_table:
            continue
        is_open = (trail.units or trail.slots) and count < _LOOK_BACK
        ways = [*branches.get(at, ()), *[at - 1] * _falls_into(steps, at)] if is_open else []
        if trail.is_computed and not (ways and has_table):
            return True
        for way in ways:
            if (state := (way, _before_step(steps[way], trail, isa))) not in seen:
                seen.add(state)
                waiting.append(state)
    return False


def _falls_into(steps: Sequence[Step | None], index: int) -> bool:
    return index > 0 and not ((step := steps[index - 1]) and step.flow in NEVER_FALLS)


def _before_step(step: Step | None, trail: Trail, isa: Isa) -> Trail:
    if not step:
        return trail
    if step.symbolic and step.writes & trail.units:  # its numbers decode as zero
        if not step.reads or step.flow or _LOW_PART.search(step.symbolic):
            return trail._replace(units=trail.units & ~step.writes)
        if not step.instructions[-1].accesses:
            trail = trail._replace(is_computed=True)
    for instruction in reversed(step.instructions):
        trail = _before(instruction, trail, isa)
    return trail


def _before(one: Instruction, trail: Trail, isa: Isa) -> Trail:
    units, slots, is_computed, is_narrow = trail
    moves = {move.result: move for move in one.moves}
    slots = frozenset(
        (moves[base].source, offset + moves[base].offset) if base in moves else (base, offset)
        for base, offset in slots
        if base in moves or not one.writes >> base & 1
    )
    stores = _slots(one, stores=True)
    made, stored = units & one.writes, slots & stores.keys()
    units, slots = units & ~made, slots - stored
    for result, source, offset in one.moves:
        if made >> result & 1:
            made ^= 1 << result
            units, is_computed = units | 1 << source, is_computed or offset != 0
    if (made or stored) and not one.flow:
        addresses = [unit for access in one.accesses for unit in (access.base, access.index)]
        inputs = one.reads & ~isa.flags & ~mask_of(unit for unit in addresses if unit != NO_UNIT)
        for slot in stored:
            inputs &= stores[slot]
        loads = [access.size for access in one.accesses if access.loads]
        units |= inputs
        slots |= {slot for slot, to in _slots(one, stores=False).items() if stored or to & made}
        is_copy = one.barrier or _COPIES.fullmatch(one.mnemonic)
        is_computed |= bool(inputs or loads) and not is_copy
        is_narrow |= any(0 < size < 8 for size in loads)
    return Trail(units, slots, is_computed, is_narrow)


def _slots(one: Instruction, stores: bool) -> dict[Slot, int]:
    """Where it stores whole pointers, or else loads them, and the units that each may involve."""
    for access in one.accesses:
        if (access.stores if stores else access.loads) and access.index == NO_UNIT != access.base:
            base, offset = access.base, access.offset
            if access.size == 8:
                return {(base, offset): -1}
            if access.size == 16 and one.mnemonic in ("ldp", "stp"):
                pair = enumerate((one.sources if stores else one.results)[:2])
                return {(base, offset + 8 * place): 1 << unit for place, unit in pair}
    return {}
