"""Straight stretches of machine code, and what they show without following any value."""

from collections.abc import Collection
from typing import NamedTuple

from pocsnet.asm.isa.instruction import Barrier, Flow, Instruction
from pocsnet.regions.code import Code


class Landmarks(NamedTuple):
    """Addresses that the symbols of the object single out."""

    functions: Collection[int]
    ends: Collection[int]  # of functions, where their sizes are given
    labels: Collection[int]
    table_labels: set[int]  # the labels that data names
    resolvers: Collection[int]  # a call to one goes to the function that it returns


class Run(NamedTuple):
    """Instructions up to a jump or a label."""

    start: int
    body: list[tuple[int, Instruction]]  # with their addresses, but without a closing jump
    writes: int
    address: int  # of the last instruction
    last: Instruction | None  # None if it runs out of the section
    target: int | None  # of a direct jump
    following: int


def run_from(code: Code, landmarks: Landmarks, start: int) -> Run:
    labels = landmarks.labels
    known, body, writes = code.instructions.get, [], 0
    address, end, target = start, start, None
    while one := known(end) or code.instruction(end):
        address, end = end, end + len(one.code)
        if one.flow:
            for operand in code.operands.get(address, ()):
                target = operand.address if operand.is_branch else target
            while one.flow in (Flow.CALL, Flow.SYSTEM) and (
                padding := _padding(code, landmarks, end)
            ):
                end += padding
            break
        body.append((address, one))
        writes |= one.writes
        if end in labels:
            break
    return Run(start, body, writes, address, one, target, end)


def _padding(code: Code, landmarks: Landmarks, address: int) -> int:
    if address in code.statements or address in landmarks.functions or address in landmarks.ends:
        return 0
    one = code.instruction(address)
    return len(one.code) if one and one.barrier is Barrier.HINT else 0


def is_ignored(code: Code, functions: Collection[int], entry: int, register: int) -> bool:
    """Whether a function overwrites a register before it does more with it than save it."""
    is_preserved = code.isa.abi.preserved >> register & 1
    for one in code.straight_from(entry, functions) if is_preserved else ():
        if one.reads >> register & 1 and not any(
            access.stores and access.base == code.isa.stack_pointer for access in one.accesses
        ):
            return False
        if one.writes >> register & 1:
            return True
    return False
