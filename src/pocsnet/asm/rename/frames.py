"""The registers that an unwinder or a profiler may read at any instruction of a function."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pocsnet.asm.program import Program
from pocsnet.asm.rename.conventions import EVERYTHING, convention_of
from pocsnet.asm.source import Kind
from pocsnet.asm.unwind import Says

_NAME_NO_REGISTER = frozenset(
    f".cfi_{word}"
    for word in (
        *("startproc", "endproc", "sections", "personality", "restore_state"),
        *("negate_ra_state", "window_save", "b_key_frame"),
    )
)


def frame_registers(program: Program) -> dict[str, int]:
    """By function: the frame pointer if it has one, and whatever its unwind data may name."""
    isa = program.isa
    units: dict[str, int] = defaultdict(int)
    function = ""
    for index, statement in enumerate(program.source.statements):
        function = program.labels.functions.get(index, function)
        if step := program.steps[index]:
            moves = (move[:2] for one in step.instructions for move in one.moves)
            units[function] |= (
                (isa.frame_pointer, isa.stack_pointer) in moves
            ) << isa.frame_pointer
        elif rule := program.rules.get(index):
            units[function] |= rule.units if rule.says is Says.FRAME else 0
        elif statement.word == ".cfi_lsda":  # any instruction that traps may reach a landing pad
            units[function] |= convention_of(isa).preserved
        elif statement.kind is Kind.UNWIND and statement.word not in _NAME_NO_REGISTER:
            units[function] = EVERYTHING
    return units


def callers_values(
    program: Program, successors: Sequence[Sequence[int]], entries: Iterable[int]
) -> list[int]:
    """By block: the callee-saved registers that may still hold the caller's value at its start.

    Until the function itself overwrites one, its unwind data need not say where it was saved.
    """
    blocks, preserved = program.blocks, convention_of(program.isa).preserved
    held = [0] * len(blocks)
    for number, block in enumerate(blocks):
        for _, index in block.rules:
            rule = program.rules[index]
            held[number] |= rule.units & preserved if rule.says is Says.SAVED else 0
    for number in entries:
        held[number] = preserved
    waiting = list(range(len(blocks)))
    while waiting:
        number = waiting.pop()
        survivors = held[number]
        for step in blocks[number].steps if survivors else ():
            survivors &= ~step.writes
        for following in successors[number]:
            if following < len(blocks) and survivors & ~held[following]:
                held[following] |= survivors
                waiting.append(following)
    return held
