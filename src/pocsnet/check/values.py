"""Symbolic execution of one block.

Every value is a number that stands for "result `unit` of this operation on these values". Two
orders of a block are executed against one table, so equal numbers mean equal values.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from pocsnet.asm.isa.instruction import Isa
from pocsnet.asm.step import Step, units_in

Table = dict[Hashable, int]
Value = tuple[int, int]  # (operation, unit); operation -1 is the entry to the block


@dataclass
class Run:
    operations: list[int] = field(default_factory=list)  # of each step; no two are equal
    registers: dict[int, Value] = field(default_factory=dict)  # at the end, those written


def execute(steps: Sequence[Step], pins: Collection[int], isa: Isa, table: Table) -> Run:
    run = Run()
    registers, operations = run.registers, run.operations
    repeats = Counter[Hashable]()
    fence, settled = -1, 0
    for place, step in enumerate(steps):
        # Memory below the stack pointer is not the program's, so each access depends on it.
        reads = step.reads | (step.touches_memory << isa.stack_pointer)
        key: Hashable = (fence, step.identity, *map(registers.get, units_in(reads)))
        is_fence = step.barrier or step.flow or place in pins
        if is_fence:  # it may look at any register, and at all that has happened
            key = (key, frozenset(operations[settled:]), frozenset(registers.items()))
        repeats[key] += 1
        operation = table.setdefault((key, repeats[key]), len(table))
        operations.append(operation)
        # A load's result depends on which access it is; anything else on its inputs alone.
        result = operation if step.touches_memory else table[key, 1]
        for unit in units_in(step.writes):
            registers[unit] = (result, unit)
        if is_fence:
            fence, settled = operation, len(operations)
    return run
