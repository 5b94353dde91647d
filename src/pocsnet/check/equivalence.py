"""Comparing two versions of a program, block by block."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from pocsnet.asm.step import Step
from pocsnet.check.memory import first_moved_trap, first_unsafe_swap, store_test
from pocsnet.check.outline import describe, first_mismatch
from pocsnet.check.unwinding import first_wrong_rule
from pocsnet.check.values import Table, execute
from pocsnet.deps.graph import Constraints
from pocsnet.regions.blocks import Block
from pocsnet.regions.errata import accesses_memory, errata_of
from pocsnet.regions.program import Program

if TYPE_CHECKING:
    from pocsnet.check.registers import Freedom


@dataclass(frozen=True)
class Difference:
    """Something that could not be proved harmless."""

    block: int | None  # None if the two files are not even laid out alike
    message: str


def differences(
    before: Program,
    after: Program,
    constraints: Constraints,
    rename: bool = False,
    reserve: Sequence[str] = (),
    pipeline: bool = False,
) -> list[Difference]:
    """Empty if `after` is proved to do what `before` does.

    With `rename`, registers that nothing reads again may differ, except those in `reserve`.
    With `pipeline` they may too, and loops may be pipelined.
    """
    freedom, added = None, set[int]()
    if rename or pipeline:
        from pocsnet.check.registers import Freedom  # other runs should not wait for it

        freedom = Freedom(before, reserve)
    if pipeline:
        from pocsnet.check.induction import first_flaw, with_loops_joined
        from pocsnet.regions.reach import cramped_loops

        after, added = with_loops_joined(before, after)
    if mismatch := first_mismatch(before, after):
        return [Difference(None, mismatch)]
    if freedom and (table := freedom.first_outgrown_table(after, added)) is not None:
        return [Difference(None, f"{describe(after, table)} starts a table whose entry overflows")]
    found, cramped = [], cramped_loops(before) if added else set()
    for number, block in enumerate(after.blocks):
        message: str | None
        if block.stop - 1 in added and number in cramped:
            message = f"{describe(after, block.first)} starts a loop that has no room to grow"
        elif freedom and block.stop - 1 in added:
            message = first_flaw(before, after, number, constraints, freedom)
        else:
            message = _compare_blocks(before, after, number, constraints, freedom)
        if message := message or _new_erratum(before, after, number, constraints):
            found.append(Difference(number, message))
    return found


def _compare_blocks(
    before: Program,
    after: Program,
    number: int,
    constraints: Constraints,
    freedom: "Freedom | None",
) -> str | None:
    old, new, memory = before.blocks[number], after.blocks[number], constraints.memory

    def at(program: Program, block: Block, place: int) -> str:
        return describe(program, block.indices[place])

    if before.definitions.counts_calls and _calls(before, old) != _calls(after, new):
        return f"{at(after, new, 0)} starts a block with other macro calls, which `\\@` counts"
    order: Sequence[int] = range(len(old.steps))
    if old.steps != new.steps and _identities(old) != _identities(new):
        if freedom and (barred := freedom.first_barred(number, new.steps)):
            return f"{at(after, new, 0)} starts a block that changes {barred}"
        table = Table(store_test(old.steps, before.isa, memory))
        renaming = freedom.renaming(number) if freedom else None
        old_run, new_run = (
            execute(one.steps, before.pins[number], before.isa, table, renaming)
            for one in (old, new)
        )
        places = {operation: place for place, operation in enumerate(old_run.operations)}
        order = [places.get(operation, -1) for operation in new_run.operations]
        if -1 in order:
            culprit = at(after, new, order.index(-1))
            return f"{culprit} is new, sees other values, or crossed a statement that must stay put"
        if len(order) < len(old.steps):
            return f"{at(before, old, min(set(places.values()) - set(order)))} is missing"
        if freedom and (visible := freedom.first_visible(number, old_run, new_run)):
            return f"{at(after, new, 0)} starts a block that changes {visible}"
        renameable = before.isa.abi.renameable if freedom else 0
        for register, value in old_run.registers.items():
            if not renameable >> register & 1 and new_run.registers[register] != value:
                name = before.isa.register_names[register]
                return f"{at(after, new, -1)} leaves another value in {name}"
        if swap := first_unsafe_swap(old.steps, order, before.isa, memory):
            first, second = (at(before, old, place) for place in swap)
            return f"{first} and {second} may not swap under --memory {memory}"
        if (trap := first_moved_trap(old.steps, order, constraints)) is not None:
            return f"{at(before, old, trap)} can trap, and may not cross a store"
    if _anchors(before, old, range(len(order))) != _anchors(after, new, order):
        return f"{at(after, new, 0)} starts a block in which a label has left its instruction"
    rules_matter = (old.rules or new.rules) and _content(before, old) != _content(after, new)
    if rules_matter and (rule := first_wrong_rule(before, old, after, new, order)):
        return f"{at(after, new, 0)} starts a block in which `{rule}` is out of place"
    return None


def _new_erratum(
    before: Program, after: Program, number: int, constraints: Constraints
) -> str | None:
    old, new = before.blocks[number], after.blocks[number]
    is_exposed = number in before.erratum_blocks and old.steps != new.steps
    for erratum in constraints.errata | before.errata if is_exposed else ():
        if _triggers(after, number, erratum) - _triggers(before, number, erratum):
            start = describe(after, new.indices[0])
            return f"{start} starts a block that now triggers erratum {erratum}"
    return None


def _content(program: Program, block: Block) -> list[object]:
    """Equal only for two blocks in which nothing has moved or changed."""
    return [*program.source.statements[block.first : block.stop], *block.steps]


def _calls(program: Program, block: Block) -> list[str]:
    texts = (program.source.statements[index].text for index in block.indices)
    return sorted(one.body for text in texts for one in program.definitions.macros_of(text))


def _identities(block: Block) -> list[bytes | str]:
    return [step.identity for step in block.steps]


def _anchors(program: Program, block: Block, order: Sequence[int]) -> dict[str, int]:
    """The step, by its old position, that each %pcrel_hi label names."""
    if not program.labels.anchors:
        return {}
    return {
        program.source.statements[index].text: step
        for step, (start, stop) in zip(order, pairwise([block.first, *block.indices]), strict=True)
        for index in range(start, stop)
        if index in program.labels.anchors
    }


def _triggers(program: Program, number: int, erratum: str) -> set[tuple[bytes | str, bytes | str]]:
    """The pairs of steps that trigger an erratum, at the edges of the block too."""
    steps: list[Step] = [
        *(block.steps[-1] for block in program.blocks[max(number - 1, 0) : number]),
        *program.blocks[number].steps,
        *(block.steps[0] for block in program.blocks[number + 1 : number + 2]),
    ]
    return {
        (first.identity, second.identity)
        for first, second in pairwise(steps)
        if erratum in errata_of(second, program.isa) and accesses_memory(first)
    }
