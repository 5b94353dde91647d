"""Proof that unwind data is right at every instruction at which it was right before."""

from collections.abc import Sequence, Set
from itertools import takewhile

from pocsnet.asm.isa.target import Target
from pocsnet.asm.step import Step, stores
from pocsnet.asm.unwind.rules import Rule, Says, causes_of
from pocsnet.regions.blocks import Block
from pocsnet.regions.program import Program


def _sequences(program: Program, block: Block) -> dict[object, list[tuple[str, int, Rule]]]:
    """The directives about each register, and about the frame, in order."""
    groups: dict[object, list[tuple[str, int, Rule]]] = {}
    copies = 0  # what .cfi_remember_state copies depends on which directives precede it
    for before, index in block.rules:
        rule = program.rules[index]
        copies += rule.says is Says.REMEMBER
        text = "".join(program.source.statements[index].text.split())
        subject = None if rule.says is Says.FRAME else rule.registers
        groups.setdefault((copies, subject), []).append((text, before, rule))
    return groups


def first_wrong_rule(
    old_program: Program, old: Block, new_program: Program, new: Block, order: Sequence[int]
) -> str | None:
    """A directive that is out of place, if there is one; `order` lists the old steps anew."""
    isa = old_program.isa
    steps = list(new.steps)  # their registers may differ from the old ones; in the old order
    for step, place in zip(new.steps, order, strict=True):
        steps[place] = step
    was, now = _sequences(old_program, old), _sequences(new_program, new)
    for group in was.keys() | now.keys():
        earlier, later = was.get(group, []), now.get(group, [])
        if [one[0] for one in earlier] != [one[0] for one in later]:
            return (earlier or later)[0][0]
        for (text, old_count, rule), (_, new_count, _) in zip(earlier, later, strict=True):
            past = set(order[:new_count])
            # Steps that the directive now anticipates, and steps that it now lags behind.
            early = [steps[step] for step in range(old_count) if step not in past]
            late = [steps[step] for step in past if step >= old_count]
            if rule.says is Says.FRAME:
                changes = {at for at, step in enumerate(steps) if step.writes & rule.registers}
                wrong = any(step.writes & rule.registers for step in early + late) or _has_drifted(
                    changes, order, old_count, new_count
                )
            elif rule.says is Says.SAVED:
                wrong = not past.issuperset(causes_of(old.steps[:old_count], rule)) or any(
                    step.writes & rule.registers for step in late
                )
            elif rule.says is Says.RESTORED:
                wrong = any(step.writes & rule.registers for step in early) or any(
                    step.writes >> isa.stack_pointer & 1 or stores(step) for step in late
                )
            else:
                wrong = False
            if rule.says in (Says.SAVED, Says.RESTORED):
                lagged = _lagging(steps, range(old_count), rule, isa)
                wrong = wrong or not _lagging(steps, order[:new_count], rule, isa) <= lagged
            # The unwinder reads these registers, so even their dead values keep their order.
            writers = [at for at in order[:new_count] if steps[at].writes & rule.registers]
            if wrong or (rule.says is not Says.SAVED and writers != sorted(writers)):
                return text
    return None


def _lagging(steps: Sequence[Step], before: Sequence[int], rule: Rule, isa: Target) -> set[int]:
    """Of the steps before a save or a restore, those for which the earlier rule may be false."""
    start = max(causes_of([steps[at] for at in before], rule), default=0)
    ending = rule.registers if rule.says is Says.SAVED else 1 << isa.stack_pointer
    for place in range(start, len(before)):
        step = steps[before[place]]
        if step.writes & ending or (rule.says is Says.RESTORED and stores(step)):
            return {*before[place + 1 :]}
    return set()


def _has_drifted(changes: Set[int], order: Sequence[int], old_count: int, new_count: int) -> bool:
    """Whether a step may now run under a rule that does not match the frame.

    A rule that follows a change of the frame belongs to it. Any other may belong to the next
    change, or to one long past, so it keeps both to that change and to the steps that it followed.
    """
    if old_count - 1 in changes:
        return order[new_count - 1] not in changes
    ahead = takewhile(lambda step: step not in changes, order[new_count:])
    is_early = any(step < old_count for step in ahead)
    is_late = new_count > 0 and min(order[new_count - 1 :]) >= old_count
    return is_early or is_late
