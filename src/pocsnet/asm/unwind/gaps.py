"""Where the directives may not match the code, so that neither can move."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.isa.instruction import NO_REGISTER
from pocsnet.asm.isa.target import Target
from pocsnet.asm.source import Source
from pocsnet.asm.step import Step, stores
from pocsnet.asm.unwind.directives import Directive, Frame, read_directives
from pocsnet.asm.unwind.rules import Rule, Says, makes_true

_LOOKAHEAD = 256  # statements between a directive and a step that it may describe

Steps = Sequence[Step | None]  # by statement


class _Stop(NamedTuple):
    """A step, with the directives that hold before it and those that directly follow it."""

    index: int  # type: ignore[assignment]
    step: Step
    before: Directive
    following: list[Directive]
    heights: Mapping[int, int]  # how far the frame's address lies above each register, where known

    @property
    def after(self) -> Directive:
        return self.following[-1] if self.following else self.before

    @property
    def setter(self) -> int | None:
        """The first of those directives that describes the frame."""
        return next((one.statement for one in self.following if one.sets_frame), None)

    @property
    def moves_frame(self) -> bool:
        return bool(self.step.writes & self.before.frame.bases and not self.step.flow)


def read_rules(
    source: Source, isa: Target, steps: Steps, definitions: Definitions
) -> dict[int, Rule]:
    """The directives that are understood well enough to move, by statement."""
    rules = {}
    for directives, stops in _functions(source, isa, steps, definitions):
        indirect = {*_saved_from_copies(stops)}
        for index, rule, *_ in directives if _is_in_step(stops) else ():
            if rule and index not in indirect and _anticipated(rule, index, steps) is None:
                rules[index] = rule
    return rules


def undescribed(
    source: Source, isa: Target, steps: Steps, definitions: Definitions, movable: Container[int]
) -> Iterator[int]:
    """The steps that bound a stretch in which the directives may not match the frame.

    No backtrace works from there, so nothing may move into it. `movable` has the directives that
    lie within a block, and so can follow their step.
    """
    for directives, stops in _functions(source, isa, steps, definitions):
        for index, _, claim, *_ in directives:
            if claim and (cause := _anticipated(claim, index, steps)) is not None:
                yield cause
            if claim and claim.says is Says.RESTORED:
                yield from _restored_from_copy(claim, index, steps)
            elif claim and index not in movable:
                yield from _overwritten(claim, index, steps)
        is_in_step = _is_in_step(stops)
        is_framed = any(one.frame.bases == 1 << isa.frame_pointer for one in directives)
        for stop in (stop for stop in stops if not stop.step.flow):
            if (
                (stop.moves_frame and stop.setter not in movable)
                or (not is_in_step and stop.setter is not None)
                or (is_framed and _repurposes_frame_pointer(stop.step, isa))
                or _loses_register(stop, isa)
                or _may_release(stop, steps, isa, movable)
            ):
                yield stop.index


def _functions(
    source: Source, isa: Target, steps: Steps, definitions: Definitions
) -> Iterator[tuple[list[Directive], list[_Stop]]]:
    """The directives of each function, and those of its steps that may bear on them."""
    every = read_directives(source, isa, definitions)
    frame_registers = 1 << isa.stack_pointer | _unwinding_registers(isa)
    # A function ends with the first directive after which there is no frame.
    while directives := [*_through_end(every)]:
        stops: list[_Stop] = []
        following: list[Directive] = []
        heights: dict[int, int] = {}
        end = len(steps) if directives[-1].frame.bases else directives[-1].statement
        limits = [*(one.statement for one in directives[1:]), end]
        for one, limit in zip(directives, limits, strict=True):
            following.append(one)
            notable = frame_registers | one.frame.bases | one.watched
            run = [(at, step) for at in range(one.statement, limit) if (step := steps[at])]
            if one.frame.offset is not None and one.frame.bases.bit_count() == 1:
                heights = heights | {one.frame.bases.bit_length() - 1: one.frame.offset}
            followed = notable | mask_of(heights)
            for at, step in run:
                is_last = at == run[-1][0] or (step.flow and followed != notable)
                if step.writes & followed or _stores_or_copies(step, followed) or is_last:
                    stops.append(_Stop(at, step, one, following := [], heights))
                    heights = _heights_after(step, heights, notable)
                    followed = notable | mask_of(heights)
        yield directives, stops


def _heights_after(step: Step, heights: dict[int, int], lasting: int) -> dict[int, int]:
    """A register's distance from the frame is known if a copy or a constant step has made it."""
    if step.flow:
        return {at: height for at, height in heights.items() if lasting >> at & 1}
    for one in step.instructions:
        made = {to: heights[of] - by for to, of, by in one.moves if of in heights}
        heights = {at: height for at, height in heights.items() if not one.writes >> at & 1} | made
    return heights


def _stores_or_copies(step: Step, bases: int) -> bool:
    return bool(step.reads & bases) and (
        stores(step) or any(one.moves for one in step.instructions)
    )


def _through_end(directives: Iterator[Directive]) -> Iterator[Directive]:
    for one in directives:
        yield one
        if not one.frame.bases:
            return


def _unwinding_registers(isa: Target) -> int:
    """Until a rule says that they are saved, a backtrace reads these themselves."""
    return 1 << isa.frame_pointer | (0 if isa.abi.link is None else 1 << isa.abi.link)


def _is_in_step(stops: Iterable[_Stop]) -> bool:
    """Whether each move of the frame is described at once. If not, any directive may mean any."""
    return all(
        stop.setter is not None and _agree(stop.step, stop.before.frame, stop.after.frame)
        for stop in stops
        if stop.moves_frame
    )


def _repurposes_frame_pointer(step: Step, isa: Target) -> bool:
    """Only a write that involves the stack is bound to keep its place among the frame's changes."""
    is_tied = step.touches_memory or (step.reads | step.writes) >> isa.stack_pointer & 1
    return bool(step.writes >> isa.frame_pointer & 1) and not is_tied


def _loses_register(stop: _Stop, isa: Target) -> bool:
    """Whether a step overwrites a register or a slot in which the rules find a caller's value."""
    step = stop.step
    written = step.writes & _unwinding_registers(isa)
    if step.writes & stop.before.watched or (
        written and written & ~_saved(stop.before) & ~_saved(stop.after)
    ):
        return True
    return any(
        depths.start <= depth < depths.stop + 7
        for depths in _stored_depths(stop)
        for register, depth in stop.before.slots.items()
        if register != NO_REGISTER and not step.reads >> register & 1
    )


def _stored_depths(stop: _Stop) -> Iterator[range]:
    """How far below the frame's address the bytes of each store lie, where that is known."""
    for access in (access for one in stop.step.instructions for access in one.accesses):
        if access.stores and access.base in stop.heights and access.index == NO_REGISTER:
            depth = stop.heights[access.base] - access.offset
            yield range(depth - access.size + 1, depth + 1)


def _saved_from_copies(stops: Iterable[_Stop]) -> Iterator[int]:
    """The directives that name a slot into which some other register was stored."""
    stored: list[tuple[range, int]] = []
    for stop in stops:
        stored += ((depths, stop.step.reads) for depths in _stored_depths(stop))
        for one in stop.following:
            if one.claim and one.claim.says is Says.SAVED and (mask := one.claim.registers):
                depth = min(one.slots.get(mask.bit_length() - 1, 0), 2**62)
                latest = (reads for depths, reads in stored[:-_LOOKAHEAD:-1] if depth in depths)
                yield from [one.statement] * (not next(latest, mask) & mask)


def _saved(directive: Directive) -> int:
    return mask_of(directive.slots.keys() - {NO_REGISTER})


def _may_release(stop: _Stop, steps: Steps, isa: Target, movable: Container[int]) -> bool:
    """Whether a step may leave the stack pointer above a slot that a rule still names.

    A signal would then overwrite it. Code keeps a slot until it has loaded the register back, so
    before that a change by a computed amount, as for `alloca`, is harmless.
    """
    stack, step = isa.stack_pointer, stop.step
    if not step.writes >> stack & 1:
        return False
    bases, offset = stop.after.frame
    # A restore that cannot follow the step, as beyond a label, comes too late for it.
    is_late = any(one.claim and one.statement not in movable for one in stop.following)
    depths = [*stop.after.slots.values(), *(stop.before.slots.values() if is_late else ())]
    if (depth := max(depths, default=0) - isa.abi.red_zone) <= 0:
        return False
    is_known = offset is not None and depth < math.inf
    if is_known and bases == 1 << stack:
        return depth > (offset or 0)
    writers = [one for one in step.instructions if one.writes >> stack & 1]
    moves = [move for one in writers for move in one.moves if move.result == stack]
    is_constant = len(moves) == len(writers)
    if is_constant and all(move.source == stack for move in moves):
        return any(move.offset > 0 for move in moves)
    if is_known and is_constant and all(bases == 1 << move.source for move in moves):
        return any(depth > (offset or 0) - move.offset for move in moves)
    return not is_known or any(
        one.writes & _saved(stop.after) and _addresses_through(one, bases | 1 << stack)
        for _, one in _run_before(stop.index, steps)
    )


def _run_before(index: int, steps: Steps) -> Iterator[tuple[int, Step]]:
    """The steps since the last branch or call, nearest first."""
    found = ((at, step) for at in range(index, -1, -1) if (step := steps[at]))
    return takewhile(lambda pair: not pair[1].flow, islice(found, _LOOKAHEAD))


def _overwritten(rule: Rule, index: int, steps: Steps) -> Iterator[int]:
    """The steps that change a register between its save and the directive that tells of it."""
    run = takewhile(lambda pair: not makes_true(pair[1], rule), _run_before(index, steps))
    return (at for at, step in run if step.writes & rule.registers)


def _restored_from_copy(rule: Rule, index: int, steps: Steps) -> Iterator[int]:
    """Only a load is bound to stay ahead of the release of its slot."""
    for at, step in _run_before(index, steps):
        if makes_true(step, rule):
            yield from [at] * (not step.touches_memory)
            return


def _agree(step: Step, before: Frame, after: Frame) -> bool:
    """Whether the directives after a step can account for what it does to the base register."""
    if before.bases != after.bases or before.offset is None or after.offset is None:
        return True
    writers = [one for one in step.instructions if one.writes & before.bases]
    amounts = [
        move.offset
        for one in writers
        for move in one.moves
        if move.result == move.source and before.bases >> move.result & 1
    ]
    if len(amounts) != len(writers):
        return before.offset != after.offset
    return before.offset == after.offset + sum(amounts)


def _anticipated(rule: Rule, index: int, steps: Steps) -> int | None:
    """The step that saves or restores a register only after the directive that says so."""
    if rule.says in (Says.SAVED, Says.RESTORED):
        for at in range(index, min(index + _LOOKAHEAD, len(steps))):
            if step := steps[at]:
                is_base = rule.says is Says.SAVED and _addresses_through(step, rule.registers)
                if makes_true(step, rule) and not (step.barrier or step.flow or is_base):
                    return at
                if step.flow or step.writes & rule.registers:
                    break
    return None


def _addresses_through(step: Step, registers: int) -> bool:
    bases = (access.base for one in step.instructions for access in one.accesses)
    return any(base != NO_REGISTER and registers >> base & 1 for base in bases)
