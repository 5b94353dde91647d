"""Comparing two versions of a program, block by block."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from pocsnet.asm.blocks import Block
from pocsnet.asm.errata import ERRATUM_835769, is_wide_accumulate
from pocsnet.asm.graph import Memory
from pocsnet.asm.program import Program
from pocsnet.asm.source import Kind, Statement, normalised
from pocsnet.asm.step import Step
from pocsnet.check.memory import first_unsafe_swap, store_test
from pocsnet.check.unwinding import first_wrong_rule
from pocsnet.check.values import Table, execute

if TYPE_CHECKING:
    from pocsnet.check.registers import Freedom

_IGNORED = (Kind.LOCATION, Kind.DEBUG, Kind.FENCE)


@dataclass(frozen=True)
class Difference:
    """Something that could not be proved harmless."""

    block: int | None  # None if the two files are not even laid out alike
    message: str


def differences(
    before: Program,
    after: Program,
    memory: Memory,
    errata: Collection[str] = (),
    rename: bool = False,
    reserve: Sequence[str] = (),
) -> list[Difference]:
    """Empty if `after` is proved to do what `before` does.

    With `rename`, registers that nothing reads again may differ, except those in `reserve`.
    """
    old_included, new_included = (
        {s.text for s in one.definitions.included} for one in (before, after)
    )
    if old_included != new_included:
        return [Difference(None, f"{after.source.name} includes files that say something else")]
    found, freedom = [], None
    if rename:
        from pocsnet.check.registers import Freedom  # other runs should not wait for it

        freedom = Freedom(before, reserve)
    olds, news = before.source.statements, after.source.statements
    for (old, number), (new, other) in zip(_outline(before), _outline(after), strict=False):
        if number is not None and other is not None:
            if message := _compare_blocks(before, after, number, memory, errata, freedom):
                found.append(Difference(number, message))
        elif number != other or not _are_alike(olds[old : old + 1], news[new : new + 1]):
            message = f"{_describe(after, new)} does not match {_describe(before, old)}"
            return [*found, Difference(None, message)]
    return found


def _outline(program: Program) -> Iterator[tuple[int, int | None]]:
    """(statement, block number) for each block, what lies between them, and the end."""
    counts = np.append(~program.source.mask(*_IGNORED), True)
    counts[list(program.labels.debug_only)] = False
    inside = np.zeros(len(counts), np.int8)
    inside[[block.first for block in program.blocks]] += 1
    inside[[block.stop for block in program.blocks]] -= 1
    counts &= inside.cumsum() == 0
    numbers = {block.indices[0]: number for number, block in enumerate(program.blocks)}
    counts[list(numbers)] = True
    indices = np.flatnonzero(counts).tolist()
    return zip(indices, map(numbers.get, indices), strict=True)


def _are_alike(olds: list[Statement], news: list[Statement]) -> bool:
    if olds == news:
        return True
    old, new = ([(one.kind, normalised(one.text)) for one in side] for side in (olds, news))
    return old == new


def _describe(program: Program, index: int) -> str:
    source = program.source
    if index == len(source.statements):
        return f"the end of {source.name}"
    return f"{source.place(index)}: `{' '.join(source.statements[index].text.split())}`"


def _compare_blocks(
    before: Program,
    after: Program,
    number: int,
    memory: Memory,
    errata: Collection[str],
    freedom: "Freedom | None",
) -> str | None:
    old, new = before.blocks[number], after.blocks[number]

    def at(program: Program, block: Block, place: int) -> str:
        return _describe(program, block.indices[place])

    order: Sequence[int] = range(len(old.steps))
    if old.steps != new.steps and _identities(old) != _identities(new):
        if freedom and (barred := freedom.first_barred(number, new.steps)):
            return f"{at(after, new, 0)} starts a block that changes {barred}"
        table = Table(store_test(old.steps, before.isa, memory))
        renaming = freedom.renaming(number) if freedom else None
        old_run, new_run = (
            execute(one.steps, old.pins, before.isa, table, renaming) for one in (old, new)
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
        renameable = freedom.convention.renameable if freedom else 0
        for unit, value in old_run.registers.items():
            if not renameable >> unit & 1 and new_run.registers[unit] != value:
                return f"{at(after, new, -1)} leaves another value in {before.isa.units[unit]}"
        if swap := first_unsafe_swap(old.steps, order, before.isa, memory):
            first, second = (at(before, old, place) for place in swap)
            return f"{first} and {second} may not swap under --memory {memory}"
    if _anchors(before, old, range(len(order))) != _anchors(after, new, order):
        return f"{at(after, new, 0)} starts a block in which a label has left its instruction"
    rules_matter = (old.rules or new.rules) and _content(before, old) != _content(after, new)
    if rules_matter and (rule := first_wrong_rule(before, old, after, new, order)):
        return f"{at(after, new, 0)} starts a block in which `{rule}` is out of place"
    if ERRATUM_835769 in errata and _erratum_pairs(after, number) - _erratum_pairs(before, number):
        return f"{at(after, new, 0)} starts a block that now triggers erratum {ERRATUM_835769}"
    return None


def _content(program: Program, block: Block) -> list[object]:
    """Equal only for two blocks in which nothing has moved or changed."""
    return [*program.source.statements[block.first : block.stop], *block.steps]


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


def _erratum_pairs(program: Program, number: int) -> set[tuple[bytes | str, bytes | str]]:
    """Memory accesses directly followed by a 64-bit multiply-accumulate, at the edges too."""
    steps: list[Step] = [
        *(block.steps[-1] for block in program.blocks[max(number - 1, 0) : number]),
        *program.blocks[number].steps,
        *(block.steps[0] for block in program.blocks[number + 1 : number + 2]),
    ]
    return {
        (first.identity, second.identity)
        for first, second in pairwise(steps)
        if first.instructions[-1].accesses and is_wide_accumulate(second)
    }
