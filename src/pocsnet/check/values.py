"""Symbolic execution of one block.

Every value is a number that stands for "result `register` of this operation on these values". Two
orders of a block are executed against one table, so equal numbers mean equal values.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pocsnet.asm.isa.target import Target
from pocsnet.asm.operands import needed, operands_of
from pocsnet.asm.step import Step, registers_in

Value = tuple[int, int]  # (operation, result); operation -1 is the entry to the block
Registers = dict[int, Value]  # those that have been written


@dataclass
class Table:
    """What the executions of two versions of a block share. The old version goes first."""

    may_change: Callable[[int, int], bool]  # whether memory may, between two of the old steps
    operations: dict[Hashable, int] = field(default_factory=dict)
    results: dict[int, int] = field(default_factory=dict)  # of a repeat: whose results it has

    def repeat(self, earlier: int, since: int, place: int, step: Step, isa: Target) -> int:
        """The number of the operation that does `earlier` again.

        It has the same results, unless they depend on its place, or memory has changed since.
        """
        operation = self.operations.setdefault(earlier, len(self.operations))
        if operation not in self.results:
            is_stale = step.touches_memory and self.may_change(since, place)
            is_stale |= step.instructions[-1].mnemonic in isa.addressing.upper_part
            self.results[operation] = operation if is_stale else self.results.get(earlier, earlier)
        return operation


@dataclass
class Run:
    operations: list[int] = field(default_factory=list)  # of each step; no two are equal
    registers: Registers = field(default_factory=dict)  # at the end
    at_fences: dict[int, Registers] = field(default_factory=dict)  # kept only for renaming


class Renaming(NamedTuple):
    """An operation is the same whichever registers hold its values, but for these."""

    reserved: int
    unsaved: int  # only the first write of each counts
    rigid: Collection[bytes | str]  # steps, by identity
    has_wide_vectors: bool


def execute(
    steps: Sequence[Step],
    pins: Collection[int],
    isa: Target,
    table: Table,
    renaming: Renaming | None,
) -> Run:
    run = Run()
    registers, operations = run.registers, run.operations
    numbers, value, stack = table.operations, registers.get, 1 << isa.stack_pointer
    latest: dict[int, tuple[int, int]] = {}  # the last repeat of each operation, and its place
    fence, settled = -1, 0
    renameable = isa.abi.renameable if renaming else 0
    rigid = renaming.reserved | renaming.unsaved if renaming else 0
    for place, step in enumerate(steps):
        is_fence = step.barrier or step.flow or place in pins
        reads, writes = step.reads, step.writes
        results: tuple[int, ...] = ()
        action: Hashable = step.identity
        if renaming:
            reads = needed(step, renaming.has_wide_vectors)
            is_rigid = is_fence or step.identity in renaming.rigid
            if not is_rigid and (operands := operands_of(step, isa, renaming.has_wide_vectors)):
                inputs = [registers.get(register, (-1, register)) for register in operands.reads]
                inputs = sorted(inputs) if operands.commutes else inputs
                named = [
                    register if rigid >> register & 1 else None for register in operands.writes
                ]
                action = (operands.shape, *inputs, *named)
                reads, results = reads & ~renameable, operands.writes
            rigid = rigid & ~writes | renaming.reserved
        if step.touches_memory:  # memory below the stack pointer is not the program's
            reads |= stack
        key: Hashable = (fence, action, *map(value, registers_in(reads)))
        if is_fence:  # it may look at any register, and at all that has happened
            fixed: Iterable[tuple[int, Value]] = registers.items()
            if renaming:
                fixed = [item for item in fixed if not renameable >> item[0] & 1]
                run.at_fences[place] = registers.copy()
            key = (key, frozenset(operations[settled:]), frozenset(fixed))
        first = operation = result = numbers.setdefault(key, len(numbers))
        if first in latest:
            operation = table.repeat(*latest[first], place, step, isa)
            result = table.results[operation]
        latest[first] = operation, place
        operations.append(operation)
        for register in registers_in(writes):
            registers[register] = (
                result,
                ~results.index(register) if register in results else register,
            )
        if is_fence:
            fence, settled = operation, len(operations)
    return run
