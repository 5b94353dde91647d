"""Induction variables: the registers that a loop of one block only advances."""

import re
from collections import defaultdict
from typing import NamedTuple

from pocsnet.asm.directives import ALIGNMENTS
from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.isa.instruction import Flow
from pocsnet.asm.isa.target import Target
from pocsnet.asm.source import Kind
from pocsnet.asm.step import Step, registers_in
from pocsnet.regions.program import Program

LARGEST_INDEX = 4095  # a larger constant may be an address
LONGEST_PREHEADER = 64  # statements
_NOT_EXECUTED = (Kind.LOCATION, Kind.UNWIND)


class Inductions(NamedTuple):
    """Sets of registers, which let `--memory noalias` follow pointers from turn to turn."""

    pointers: int = 0  # each stays within the object that it points to
    offsets: int = 0  # these hold no pointer: strides and indices


NO_INDUCTIONS = Inductions()


def constant_step(step: Step, register: int) -> int | None:
    """What the step adds to a register, if that is all that it does to it."""
    moves = step.instructions[0].moves if len(step.instructions) == 1 and not step.symbolic else ()
    return next((move.offset for move in moves if move[:2] == (register, register)), None)


def _stride(step: Step, register: int, isa: Target) -> int | None:
    """The register that the step adds to this one."""
    only, *more = step.instructions
    if more or step.symbolic:
        return None
    if found := re.fullmatch(isa.rewriting.strided, only.text):
        return isa.register(found[2]) if isa.register(found[1]) == register else None
    if total := isa.addressing.sum(only):
        if total.base == register:
            return total.index
        return total.base if (total.index, total.scale) == (register, 1) else None
    return None


def _only_reads(step: Step, register: int) -> bool:
    return step.reads == 1 << register and not (step.touches_memory or step.symbolic)


def find_inductions(program: Program, number: int) -> Inductions:
    steps, isa = program.blocks[number].steps, program.isa
    writers: dict[int, list[Step]] = defaultdict(list)
    for step in steps:
        for register in registers_in(step.writes):
            writers[register].append(step)
    advanced = offsets = 0
    for register, updates in writers.items():
        others = (step for step in updates if constant_step(step, register) is None)
        strides = [_stride(step, register, isa) for step in others]
        if all(stride is not None and stride not in writers for stride in strides):
            advanced |= 1 << register
            for stride in strides:  # added time and again, it cannot be a pointer
                offsets |= 1 << (stride or 0)
    accesses = (access for step in steps for one in step.instructions for access in one.accesses)
    scaled = mask_of(
        one.index for one in accesses if one.index >= 0 and (one.extend or one.scale > 1)
    )
    for register, updates in writers.items():
        # A count of 32 bits is no sum of the register and a constant, but it does stay a count.
        if scaled >> register & 1 and all(_only_reads(step, register) for step in updates):
            offsets |= 1 << register
    setters = [step for step in steps if step.writes & steps[-1].reads & isa.flags]
    for register in registers_in(advanced):
        start = entry_constant(program, number, register)
        runs_to_zero = bool(setters) and constant_step(setters[-1], register) is not None
        if scaled >> register & 1 or runs_to_zero or (start is not None and start <= LARGEST_INDEX):
            offsets |= 1 << register
    return Inductions(advanced & ~offsets, offsets)


def entry_constant(program: Program, number: int, register: int) -> int | None:
    """The constant that a register holds whenever the loop is entered, if that is plain to see."""
    block, labels = program.blocks[number], program.labels
    for index in range(block.first - 1, max(block.first - LONGEST_PREHEADER, -1), -1):
        statement, step = program.source.statements[index], program.steps[index]
        if step is None:
            if statement.kind is Kind.LABEL:
                users = {source for source, target, _ in labels.references if target == index}
                if index not in labels.debug_only and (
                    users != {block.indices[-1]} or index in labels.functions
                ):
                    return None
            elif statement.kind not in _NOT_EXECUTED and statement.word not in ALIGNMENTS:
                return None
        elif step.barrier or step.flow not in (Flow.NEXT, Flow.BRANCH):
            return None
        elif step.writes >> register & 1:
            found = re.fullmatch(program.isa.rewriting.constant, step.instructions[0].text)
            is_plain = len(step.instructions) == 1 and not step.symbolic
            return int(found[1] or "0", 0) if found and is_plain else None
    return None
