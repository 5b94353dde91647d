"""Where the directives may not match the code, so that neither can move."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice, pairwise, takewhile

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.isa.instruction import NO_REGISTER
from pocsnet.asm.isa.target import Target
from pocsnet.asm.source import Source
from pocsnet.asm.step import Step
from pocsnet.asm.unwind.directives import Directive, Frame, read_directives
from pocsnet.asm.unwind.rules import Rule, Says, causes_of, makes_true

_LOOKAHEAD = 256  # statements between a directive and a step that it may describe

Steps = Sequence[Step | None]  # by statement


def read_rules(
    source: Source, isa: Target, steps: Steps, definitions: Definitions
) -> dict[int, Rule]:
    """The directives that are understood well enough to move, by statement."""
    return {
        index: rule
        for index, rule, *_ in read_directives(source, isa, definitions)
        if rule and _anticipated(rule, index, steps) is None and _is_explained(rule, index, steps)
    }


def undescribed(
    source: Source, isa: Target, steps: Steps, definitions: Definitions, movable: Container[int]
) -> Iterator[int]:
    """The steps that bound a stretch in which the directives may not match the frame.

    No backtrace works from there, so nothing may move into it. `movable` has the directives that
    lie within a block, and so can follow their step.
    """
    directives = {one.statement: one for one in read_directives(source, isa, definitions)}
    for index, rule, *_ in directives.values():
        if rule and (cause := _anticipated(rule, index, steps)) is not None:
            yield cause
        if rule and rule.says is Says.RESTORED:
            yield from _restored_from_copy(rule, index, steps)
    last, is_behind = Directive(-1, None, Frame(0), False, 0, 0, 0), False
    indices = [index for index, step in enumerate(steps if directives else ()) if step]
    for index, stop in pairwise([-1, *indices, len(steps)]):
        step = steps[index] if index >= 0 else None
        if step and step.writes & last.watched and not step.flow:
            yield index
        moves_stack = bool(step and step.writes >> isa.stack_pointer & 1 and not step.flow)
        if stop == index + 1 and not (moves_stack or _changes(step, last.frame)):
            continue
        following = [directives[at] for at in range(index + 1, stop) if at in directives]
        before, last = last.frame, following[-1] if following else last
        frame = last.frame
        if moves_stack and _may_release(index, steps, last, isa):
            yield index
        setter = next((one.statement for one in following if one.sets_frame), None)
        if step and _changes(step, before):
            is_matched = setter is not None and _agree(step, before, frame)
            is_doubtful = is_behind or (
                setter is not None and _moves(steps, stop, frame, directives)
            )
            yield from [index] * (is_doubtful or not is_matched or setter not in movable)
            is_behind = not is_matched
        elif setter is not None:
            if step and not step.flow and (is_behind or _moves(steps, stop, frame, directives)):
                yield index
            is_behind = False


def _may_release(index: int, steps: Steps, after: Directive, isa: Target) -> bool:
    """Whether a step may leave the stack pointer above a slot that a rule still names.

    A signal would then overwrite it. Code keeps a slot until it has loaded the register back, so
    before that a change by a computed amount, as for `alloca`, is harmless.
    """
    stack, (bases, offset) = isa.stack_pointer, after.frame
    depth, step = after.depth - isa.abi.red_zone, steps[index]
    if depth <= 0 or not step:
        return False
    is_known = offset is not None and depth < math.inf
    if is_known and bases == 1 << stack:
        return depth > (offset or 0)
    moves = [move for one in step.instructions for move in one.moves if move.result == stack]
    if moves and all(move.source == stack for move in moves):
        return any(move.offset > 0 for move in moves)
    if is_known and moves and all(bases == 1 << move.source for move in moves):
        return any(depth > (offset or 0) - move.offset for move in moves)
    return not is_known or any(
        one.writes & after.saved and _addresses_through(one, bases | 1 << stack)
        for _, one in _run_before(index, steps)
    )


def _run_before(index: int, steps: Steps) -> Iterator[tuple[int, Step]]:
    """The steps since the last branch or call, nearest first."""
    found = ((at, step) for at in range(index, -1, -1) if (step := steps[at]))
    return takewhile(lambda pair: not pair[1].flow, islice(found, _LOOKAHEAD))


def _is_explained(rule: Rule, index: int, steps: Steps) -> bool:
    """A save or restore that no step before it made may mean a later call, so it cannot rise."""
    is_about_register = rule.says in (Says.SAVED, Says.RESTORED)
    run = [step for _, step in _run_before(index, steps)] if is_about_register else []
    return not run or bool(causes_of(run[::-1], rule))


def _restored_from_copy(rule: Rule, index: int, steps: Steps) -> Iterator[int]:
    """Only a load is bound to stay ahead of the release of its slot."""
    for at, step in _run_before(index, steps):
        if makes_true(step, rule):
            yield from [at] * (not step.touches_memory)
            return


def _changes(step: Step | None, frame: Frame) -> bool:
    return bool(step and step.writes & frame.bases and not step.flow)


def _moves(steps: Steps, index: int, frame: Frame, directives: Mapping[int, Directive]) -> bool:
    """Whether a step moves the frame with no word of it after, so that one before may mean it."""
    step = steps[index] if index < len(steps) else None
    after = takewhile(lambda at: not steps[at], range(index + 1, len(steps)))
    return _changes(step, frame) and not any(
        directives[at].sets_frame for at in after if at in directives
    )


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
