"""What a directive that can move says, and where it goes in a reordered block."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from pocsnet.asm.isa.target import Target
from pocsnet.asm.step import Step, stores


class Says(Enum):
    FRAME = auto()  # the frame's address, as the stack or frame pointer plus an offset
    SAVED = auto()  # that a register is saved in the frame
    RESTORED = auto()  # that a register holds its caller's value
    REMEMBER = auto()  # nothing; it takes a copy of the rules so far


@dataclass(frozen=True, slots=True)
class Rule:
    says: Says
    registers: int  # the register; for the frame, its base register before and after


def makes_true(step: Step, rule: Rule) -> bool:
    """Whether `rule` can describe the effect of `step`, and so must come after it."""
    if rule.says is Says.SAVED:
        return bool(step.reads & rule.registers) and stores(step)
    return bool(step.writes & rule.registers)


def causes_of(steps: Sequence[Step], rule: Rule) -> list[int]:
    """Which of the steps before a rule it may describe. A save may store a copy of its register."""
    found, copies = [], rule.registers * (rule.says is Says.SAVED)
    for at, step in enumerate(steps):
        if makes_true(step, rule) or (step.reads & copies and stores(step)):
            found.append(at)
        elif copies:
            copies = copies | step.writes if step.reads & copies else copies & ~step.writes
    return found


def _outdates(step: Step, rule: Rule, isa: Target) -> bool:
    """Whether the rule that `rule` replaces can be false after `step`."""
    if rule.says is Says.SAVED:
        return bool(step.writes & rule.registers)
    if rule.says is Says.RESTORED:
        return bool(step.writes >> isa.stack_pointer & 1) or stores(step)
    return rule.says is Says.FRAME


def place_rules(
    steps: Sequence[Step], rules: Sequence[tuple[int, Rule]], order: Sequence[int], isa: Target
) -> list[int]:
    """How many steps precede each directive once the block is in `order`.

    `rules` gives that number for the input. A directive goes after whatever makes it true, and
    before whatever makes its predecessor false. The register and memory dependences keep that
    window open, so unwind data adds no edges, and -g does not change the schedule.

    A rule for the frame that the step before it does not explain may be meant for a later one. So
    it stays behind all the steps that it followed, unless the frame changes first.
    """
    position = {step: place for place, step in enumerate(order)}
    places: list[int] = []
    for before, rule in rules:
        causes = causes_of(steps[:before], rule)
        earliest = max((position[j] + 1 for j in causes), default=0)
        if rule.says is Says.FRAME and before - 1 not in causes:
            passed = max((position[j] + 1 for j in range(before)), default=0)
            changes = (position[j] for j in order[earliest:passed] if makes_true(steps[j], rule))
            earliest = latest = next(changes, passed)
        else:
            later = (j for j in order[earliest:] if _outdates(steps[j], rule, isa))
            latest = next((position[j] for j in later), len(order))
        places.append(min(max([earliest, *places]), latest))
    return places
