"""Symbolic execution of one block.

Every value is a number that stands for "result `unit` of this operation on these values". Two
orders of a block are executed against one table, so equal numbers mean equal values.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from pocsnet.asm.isa.instruction import Isa
from pocsnet.asm.rename.conventions import convention_of
from pocsnet.asm.rename.operands import needed, operands_of
from pocsnet.asm.rename.routes import Routes
from pocsnet.asm.step import Step, units_in

Table = dict[Hashable, int]
Value = tuple[int, int]  # (operation, result); operation -1 is the entry to the block
Registers = dict[int, Value]  # those that have been written


@dataclass
class Run:
    operations: list[int] = field(default_factory=list)  # of each step; no two are equal
    registers: Registers = field(default_factory=dict)  # at the end
    # Kept only for renaming: all values of each register, and the registers before each fence.
    history: dict[int, list[Value]] = field(default_factory=dict)
    at_fences: dict[int, Registers] = field(default_factory=dict)


def execute(
    steps: Sequence[Step], pins: Collection[int], isa: Isa, table: Table, renaming: Routes | None
) -> Run:
    """With `renaming`, an operation is the same whichever registers hold its values."""
    run = Run()
    registers, operations = run.registers, run.operations
    repeats = Counter[Hashable]()
    fence, settled = -1, 0
    renameable = convention_of(isa).renameable if renaming else 0
    for place, step in enumerate(steps):
        is_fence = step.barrier or step.flow or place in pins
        reads, writes = step.reads, step.writes
        results: tuple[int, ...] = ()
        action: Hashable = step.identity
        if renaming:
            reads = needed(step, renaming.has_wide_vectors)
            if not is_fence and (operands := operands_of(step, isa, renaming.has_wide_vectors)):
                inputs = [registers.get(unit, (-1, unit)) for unit in operands.reads]
                action = (operands.shape, *(sorted(inputs) if operands.commutes else inputs))
                reads, results = reads & ~renameable, operands.writes
        # Memory below the stack pointer is not the program's, so each access depends on it.
        reads |= step.touches_memory << isa.stack_pointer
        key: Hashable = (fence, action, *map(registers.get, units_in(reads)))
        if is_fence:  # it may look at any register, and at all that has happened
            fixed = [item for item in registers.items() if not renameable >> item[0] & 1]
            key = (key, frozenset(operations[settled:]), frozenset(fixed))
            if renaming:
                run.at_fences[place] = registers.copy()
        repeats[key] += 1
        operation = table.setdefault((key, repeats[key]), len(table))
        operations.append(operation)
        # A load's result depends on which access it is; anything else on its inputs alone.
        result = operation if step.touches_memory else table[key, 1]
        for unit in units_in(writes):
            registers[unit] = (result, ~results.index(unit) if unit in results else unit)
        for unit in units_in(writes & renameable):
            run.history.setdefault(unit, []).append(registers[unit])
        if is_fence:
            fence, settled = operation, len(operations)
    return run
