"""What holds for a machine's operations in every valid order.

Lower bounds and CP-SAT know a core only from here. A relaxation may leave out any rule that delays
operations. A rule that lets them issue sooner has to show here, or the bounds are wrong.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pocsnet.cpu import layout
from pocsnet.cpu.arrays import Flags, Ints, Longs, wide
from pocsnet.cpu.machine import Machine, operation
from pocsnet.cpu.ports import use_of
from pocsnet.jit import numeric

BEFORE, AFTER, GAP = range(3)  # of a link: AFTER issues at least GAP cycles later than BEFORE


class Demands(NamedTuple):
    """An entry for each port, for each group, and last for the issue slots."""

    work: Ints  # [resource, operation]: cycles times pipes
    hold: Ints  # [resource, operation]: that work is done this many cycles after it begins
    pipes: Longs
    at_issue: Flags  # the work begins at issue; otherwise at dispatch, which waits for no operand


class Relaxation:
    """Arrays have an entry for each operation."""

    def __init__(self, machine: Machine) -> None:
        self._machine, table, width = machine, machine.table, machine.issue_width
        self.in_order, self.issue_width = not machine.window, width
        counts = table[:, layout.INPUT_STOP] - table[:, layout.INPUT_START]
        consumers = np.repeat(np.arange(machine.size, dtype=np.int32), counts)
        producers, delays = (machine.inputs[:, field] for field in (layout.PRODUCER, layout.DELAY))
        # Links, sorted by AFTER. Unless BEFORE is the lower, it is in the previous iteration.
        self.dependences: Ints = np.stack([producers, consumers, delays], axis=1)
        # An operation that can run early, and does not, *executes* `slip` cycles after its issue.
        # A dependent chain of those can issue faster than it executes, but only by that much.
        self.slip = slip = table[:, layout.EARLY].copy()
        delay, ready = (
            np.minimum(machine.inputs[:, early], machine.inputs[:, early + 1] - slip[producers])
            for early in (layout.DELAY, layout.READY)
        )
        gaps = np.minimum(ready, delay + slip[consumers])
        self.executions: Ints = np.stack([producers, consumers, gaps], axis=1)  # the same links
        self.head = np.zeros(machine.size, np.int32)  # it issues in no earlier cycle
        self.tail = table[:, layout.LATENCY] + 1  # the total exceeds its issue cycle by this
        if machine.window:  # a cycle to dispatch, except for an idiom, and one to retire
            self.head += (table[:, layout.LATENCY] | table[:, layout.USE_COUNT]) > 0
            self.tail += 1
        # It takes a run of issue slots, which starts no later in its cycle than `last_start`.
        # That is the width itself for an operation that can issue in a cycle that is full.
        self.slots = slots = table[:, layout.MICRO_OPS].copy()
        self.last_start = np.where(slots <= width, width - slots, width)
        self.first_cycle_slots = np.where(slots <= width, slots, 1)

    def demands(self) -> Demands:
        machine, width, slots = self._machine, self.issue_width, self.slots
        work, hold = np.zeros((2, len(machine.resources) + 1, machine.size), np.int32)
        _add_uses(machine, work, hold)
        work[-1], hold[-1] = slots, (self.last_start + slots + width - 1) // width
        pipes = np.append(machine.resources[:, layout.PIPES], width).astype(np.int64)
        return Demands(work, hold, pipes, np.arange(len(pipes)) < len(pipes) - (not self.in_order))

    def group_cycles(self) -> float:
        """The cycles that all operations take to issue, given that some begin an issue group.

        Those have their cycles to themselves, but for the slots that they leave to others. An
        operation that waits for an interlock cannot have the slots of one that holds it.
        """
        table, width, slots = self._machine.table, self.issue_width, self.slots
        begins = (table[:, layout.TRAITS] & layout.BEGINS_GROUP > 0) & (slots > 0)
        spare, excess = -slots % width * begins, 0
        for lock in range(len(self._machine.interlocks)):
            holds, waits = (table[:, one] >> lock & 1 > 0 for one in (layout.HOLDS, layout.WAITS))
            excess = max(excess, slots[waits & ~begins].sum() - spare[~holds].sum())
        return float(((slots + spare)[begins].sum() + excess) / width)

    def group_separation(self, before: NDArray, after: NDArray) -> Ints:
        """As `separation`, given that a group begins only after the last cycle of `before`."""
        begins = self._machine.table[after, layout.TRAITS] & layout.BEGINS_GROUP > 0
        cycles = -(-self.slots[before] // self.issue_width)
        return np.maximum(self.separation(before, after), cycles * begins)

    def separation(self, before: NDArray, after: NDArray, demands: bool = True) -> Ints:
        """The least cycles between two operations that an in-order core issues in this sequence.

        Without `demands`, it leaves out what follows from their slots and ports.
        """
        gaps = np.empty(len(before), np.int32)
        _separate(self._machine, before.astype(np.int32), after.astype(np.int32), demands, gaps)
        return gaps


@numeric
def _add_uses(machine: Machine, work: Ints, hold: Ints) -> None:
    for op in range(len(machine.table)):
        taken = 0
        for use in range(operation(machine, op).use_count):
            used, cycles, _ = use_of(machine, op, use)
            ports = machine.resources[used, layout.MEMBERS] or 1 << used
            # The machine drops a use whose ports the operation's narrower uses have taken.
            if not ports & taken:
                for resource in range(len(machine.resources)):
                    if not ports & ~(machine.resources[resource, layout.MEMBERS] or 1 << resource):
                        work[resource, op] += cycles
                        hold[resource, op] = max(hold[resource, op], cycles)
            taken |= ports


@numeric
def _separate(machine: Machine, before: Ints, after: Ints, demands: bool, gaps: Ints) -> None:
    table, width = machine.table, machine.issue_width
    for pair in range(len(gaps)):
        a, b = wide(before[pair]), wide(after[pair])
        first, second = operation(machine, a), operation(machine, b)
        gap = wide(second.traits & layout.BEGINS_GROUP > 0)
        locks = table[a, layout.HOLDS] & table[b, layout.WAITS]
        for lock in range(len(machine.interlocks)):
            gap = max(gap, machine.interlocks[lock] * (locks >> lock & 1))
        slots = first.micro_ops + (second.micro_ops if second.micro_ops <= width else 0)
        gap = max(gap, (slots - 1) // width * demands)
        for use in range(first.use_count * demands):
            port, cycles, _ = use_of(machine, a, use)
            for other in range(
                second.use_count if machine.resources[port, layout.PIPES] == 1 else 0
            ):
                gap = max(gap, cycles * (use_of(machine, b, other).resource == port))
        gaps[pair] = gap
