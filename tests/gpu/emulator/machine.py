"""Run decoded PTX a warp at a time, and stop at the first thing that a GPU leaves undefined.

A register holds 64 bits in each of 32 lanes. Memory is one array of bytes: shared memory, the
threads' stacks, and then the tensors.
"""

from collections import namedtuple
from enum import IntEnum

import numpy as np
from gpu.emulator.arithmetic import (
    FLOAT,
    UNSIGNED,
    Op,
    extend,
    floating,
    inlined,
    integer,
    to_number,
    to_word,
)
from numba import njit

LANES = 32
Fault = IntEnum("Fault", "NONE DIVERGENCE RACE BAD_ADDRESS ENDLESS", start=0)

# A step runs in the lanes whose `guard` is `wanted`. It reads registers a, b and c as `kind` and
# `bits`, and writes `to` as `to_kind` and `to_bits`. `extra` is a target, an offset or a relation.
STEP = np.dtype(
    [
        (name, np.int32)
        for name in "op guard wanted to a b c kind bits to_kind to_bits extra".split()
    ]
)
# `valid` is per byte. The other two hold, for each four bytes, who last read and changed them.
Memory = namedtuple("Memory", "bytes valid readers writers")
THREADS = 2048  # an access is stamped period * THREADS + thread; each barrier starts a new period
SEVERAL = THREADS - 1


@inlined
def _unordered(earlier, stamp, first):
    """Whether another program, or another thread since the last barrier, made that access."""
    return 0 < earlier < first or (earlier != stamp and earlier // THREADS == stamp // THREADS)


@inlined
def _access(step, registers, lane, memory, stamp, first):
    size, address = step.bits // 8, registers[step.a, lane] + step.extra
    if step.c:  # shared memory, where the compiler places the barriers, or a stack
        address &= 0xFFFFFFFF
    if address % size or not (0 <= address < len(memory.valid) and memory.valid[address]):
        return Fault.BAD_ADDRESS
    old = 0
    for byte in range(size):
        old |= np.int64(memory.bytes[address + byte]) << 8 * byte
    new, cell = extend(registers[step.b, lane], UNSIGNED, step.bits), address // 4
    if step.op == Op.LOAD:
        registers[step.to, lane] = extend(old, step.kind, step.bits)
        new = old
    elif step.op == Op.ATOMIC:
        registers[step.to, lane] = old
        new = to_word(to_number(old, step.bits) + to_number(new, step.bits), step.bits)
    for byte in range(size):
        memory.bytes[address + byte] = new >> 8 * byte
    if step.c:
        return Fault.NONE
    reader, writer = memory.readers[cell], memory.writers[cell]
    if new == old:  # threads may all write one value, so such a write counts as a read
        if not 0 < reader < first:
            memory.readers[cell] = stamp | SEVERAL if _unordered(reader, stamp, first) else stamp
        racing = step.op == Op.LOAD and _unordered(writer, stamp, first)
    else:
        memory.writers[cell] = stamp
        racing = _unordered(reader, stamp, first) or _unordered(writer, stamp, first)
    return Fault.RACE if racing else Fault.NONE


@inlined
def _together(places):
    differences = 0
    for place in places.flat:
        differences |= place ^ places.flat[0]
    return differences == 0


@inlined
def _next_step(steps, places):
    """The earliest step that some lanes can take alone, or else the one that all wait at, or -1."""
    earliest = len(steps)
    for place in places:
        if place < earliest and steps[place].op < Op.GATHER:
            earliest = place
    if earliest < len(steps):
        return earliest
    return places[0] if _together(places) else -1


@njit(error_model="numpy", _nrt=False)
def _run_warp(steps, registers, places, spare, memory, stamp, first, budget):
    """Up to a barrier or the end. Return the fault, its step, and what is left of the budget."""
    at, together = places[0], True
    while budget > 0:
        step, budget = steps[at], budget - 1
        op, guard, wanted = step.op, registers[step.guard], step.wanted
        to, a, b = registers[step.to], registers[step.a], registers[step.b]
        if op >= Op.BARRIER:
            for lane in range(LANES):
                places[lane] = at + 1
            return Fault.NONE, at, budget
        if op == Op.GATHER:
            for lane in range(LANES):
                spare[lane] = a[b[lane] & 31]
            for lane in range(LANES):
                to[lane] = spare[lane]
        elif op == Op.BRANCH:
            for lane in range(LANES):
                if together or places[lane] == at:
                    places[lane] = step.extra if guard[lane] == wanted else at + 1
        else:
            for lane in range(LANES):
                if guard[lane] != wanted or not (together or places[lane] == at):
                    continue
                if op >= Op.LOAD:
                    fault = _access(step, registers, lane, memory, stamp + lane, first)
                    if fault != Fault.NONE:
                        return fault, at, budget
                elif step.kind == FLOAT:
                    to[lane] = floating(step, a[lane], b[lane], registers[step.c, lane])
                else:
                    result = integer(step, a[lane], b[lane], registers[step.c, lane])
                    to[lane] = extend(result, step.to_kind, step.to_bits)
        if together and op != Op.BRANCH:
            at += 1
            continue
        for lane in range(LANES):
            places[lane] += op != Op.BRANCH and places[lane] == at
        together, at = _together(places), _next_step(steps, places)
        if at < 0:
            return Fault.DIVERGENCE, places[0], budget
    return Fault.ENDLESS, at, budget


@njit
def run_program(steps, registers, memory, period, budget):
    """`registers` is [warp, register, lane]. Return the fault, its step, and the new last two."""
    places, spare = np.zeros((len(registers), LANES), np.int64), np.zeros(LANES, np.int64)
    first = period * THREADS
    while True:
        for warp in range(len(registers)):
            stamp = period * THREADS + warp * LANES
            fault, at, budget = _run_warp(
                steps, registers[warp], places[warp], spare, memory, stamp, first, budget
            )
            if fault != Fault.NONE:
                return fault, at, period, budget
        period += 1
        if not _together(places):
            return Fault.DIVERGENCE, at, period, budget
        if steps[at].op == Op.EXIT:
            return Fault.NONE, at, period, budget
