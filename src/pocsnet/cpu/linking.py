"""Which operation takes which value, in blocks made of operations that are timed already."""

import numpy as np

from pocsnet.cpu import layout
from pocsnet.cpu.arrays import NEVER, Flags, Ints, trailing_zeros, wide
from pocsnet.cpu.description import MOST_OPERANDS
from pocsnet.cpu.layout import (
    INPUT_START,
    INPUT_STOP,
    INPUT_WIDTH,
    KIND,
    NETWORKS,
    PARTS,
    PRODUCER,
    READS,
    REGISTER,
    SLOT,
    WHEN,
    WRITES,
)
from pocsnet.cpu.machine import Machine
from pocsnet.jit import fused, numeric


def link(machine: Machine, starts: Ints, is_loop: Flags, chosen: Ints | None = None) -> Machine:
    """Make block b of operations `chosen[starts[b] : starts[b + 1]]`, by default all in order.

    Values pass between them by their registers, and around the blocks marked in `is_loop`.
    """
    machine = machine if chosen is None else _rows(machine, chosen)
    named = machine.registers[..., REGISTER]
    inputs = np.empty((np.count_nonzero(named[:, READS] >= 0), INPUT_WIDTH), np.int32)
    writers = np.full((named.max(initial=0) + 32, 2), -1, np.int32)
    machine = machine._replace(inputs=inputs[: _link(machine, starts, is_loop, writers, inputs)])
    time_inputs(machine)
    return machine


def select(machine: Machine, starts: Ints, is_loop: Flags, chosen: Ints) -> Machine:
    """Like `link`, but each value keeps its producer, or is dropped if the new block lacks that."""
    taken = _rows(machine, chosen)
    most = np.sum(taken.table[:, INPUT_STOP] - taken.table[:, INPUT_START])
    inputs, places = np.empty((most, INPUT_WIDTH), np.int32), np.full(machine.size, -1, np.int32)
    count = _renumber(machine.inputs, starts, is_loop, chosen, places, taken.table, inputs)
    return taken._replace(inputs=inputs[:count])


def _rows(machine: Machine, chosen: Ints) -> Machine:
    table, registers = machine.table.take(chosen, 0), machine.registers.take(chosen, 0)
    return machine._replace(table=table, registers=registers)


@numeric
def _renumber(
    old: Ints, starts: Ints, is_loop: Flags, chosen: Ints, places: Ints, table: Ints, inputs: Ints
) -> int:
    count = 0
    for block in range(len(is_loop)):
        for op in range(starts[block], starts[block + 1]):
            places[chosen[op]] = op
        for op in range(starts[block], starts[block + 1]):
            first, table[op, INPUT_START] = table[op, INPUT_START], count
            for edge in range(first, table[op, INPUT_STOP]):
                producer = places[old[edge, PRODUCER]]
                for column in range(INPUT_WIDTH):
                    inputs[count, column] = old[edge, column]
                inputs[count, PRODUCER] = producer
                count += producer >= starts[block] and (is_loop[block] or producer < op)
            table[op, INPUT_STOP] = count
    return count


@fused
def _is_tracked(machine: Machine, op: int, side: int, operand: int) -> bool:
    slot = machine.registers[op, side, operand, SLOT]
    return machine.operands[machine.table[op, KIND], slot, NETWORKS] != 0


@fused
def _note_writes(machine: Machine, op: int, writers: Ints) -> None:
    for operand in range(MOST_OPERANDS):
        register = machine.registers[op, WRITES, operand, REGISTER]
        if register < 0:
            break
        parts = wide(machine.registers[op, WRITES, operand, PARTS])
        while parts and _is_tracked(machine, op, wide(WRITES), operand):
            writers[register + trailing_zeros(parts), 0] = op
            writers[register + trailing_zeros(parts), 1] = machine.registers[
                op, WRITES, operand, SLOT
            ]
            parts &= parts - 1


@fused
def _last_written(machine: Machine, op: int, operand: int, start: int, writers: Ints) -> int:
    """The part of a source that was written last. A later writer is in the previous iteration."""
    first = last = wide(machine.registers[op, READS, operand, REGISTER])
    parts, latest = wide(machine.registers[op, READS, operand, PARTS]), wide(NEVER)
    while parts:
        register = first + trailing_zeros(parts)
        writer = wide(writers[register, 0])
        if writer >= start and writer - len(machine.table) * (writer >= op) > latest:
            last, latest = register, writer - len(machine.table) * (writer >= op)
        parts &= parts - 1
    return last


@numeric
def _link(machine: Machine, block_start: Ints, is_loop: Flags, writers: Ints, inputs: Ints) -> int:
    """Find the producer of every value read. It is the same in every valid order."""
    count = 0
    for block in range(len(is_loop)):
        start, stop = wide(block_start[block]), wide(block_start[block + 1])
        for op in range(start, stop * is_loop[block]):
            _note_writes(machine, op, writers)
        for op in range(start, stop):
            machine.table[op, INPUT_START] = count
            for operand in range(MOST_OPERANDS):
                if machine.registers[op, READS, operand, REGISTER] < 0:
                    break
                register = _last_written(machine, op, operand, start, writers)
                if writers[register, 0] >= start and _is_tracked(machine, op, wide(READS), operand):
                    inputs[count, PRODUCER] = writers[register, 0]
                    inputs[count, layout.WRITE_SLOT] = writers[register, 1]
                    inputs[count, layout.READ_SLOT] = machine.registers[op, READS, operand, SLOT]
                    count += 1
            machine.table[op, INPUT_STOP] = count
            _note_writes(machine, op, writers)
    return count


@fused
def redirect(machine: Machine, edge: int, producer: int) -> None:
    """Let an input come from another operation, with the timing that it has."""
    machine.inputs[edge, PRODUCER] = producer


@numeric
def time_inputs(machine: Machine) -> None:
    """Work out the cycles of each input, from the timings at both of its ends."""
    table, least = machine.table, machine.least_delay
    for op in range(len(table)):
        for edge in range(table[op, INPUT_START], table[op, INPUT_STOP]):
            row = machine.inputs[edge]
            read = machine.operands[table[op, KIND], row[layout.READ_SLOT]]
            write = machine.operands[table[row[PRODUCER], KIND], row[layout.WRITE_SLOT]]
            is_forwarded = (read[NETWORKS] & write[NETWORKS]) != 0
            needed = read[WHEN] if is_forwarded else read[layout.OTHERWISE]
            for late in range(2):
                latency = write[WHEN] - table[row[PRODUCER], layout.EARLY] * (1 - late)
                row[layout.DELAY + late] = max(latency - needed, least)
                row[layout.READY + late] = max(latency, row[layout.DELAY + late])
            is_exact = is_forwarded & read[layout.IS_EXACT]
            row[layout.MISSED] = (write[WHEN] - read[layout.OTHERWISE]) * is_exact
