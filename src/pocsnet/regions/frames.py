"""What a function's frame tells about the registers that unwinders and callers rely on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pocsnet.asm.isa.instruction import EVERYTHING
from pocsnet.asm.source import Kind
from pocsnet.asm.unwind.rules import Says
from pocsnet.regions.program import Program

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
    registers: dict[str, int] = defaultdict(int)
    function = ""
    for index, statement in enumerate(program.source.statements):
        function = program.labels.functions.get(index, function)
        if step := program.steps[index]:
            if step.writes >> isa.frame_pointer & 1:
                moves = [move[:2] for one in step.instructions for move in one.moves]
                if (isa.frame_pointer, isa.stack_pointer) in moves:
                    registers[function] |= 1 << isa.frame_pointer
        elif rule := program.rules.get(index):
            registers[function] |= rule.registers if rule.says is Says.FRAME else 0
        elif statement.word == ".cfi_lsda":  # any instruction that traps may reach a landing pad
            registers[function] |= isa.abi.preserved
        elif statement.kind is Kind.UNWIND and statement.word not in _NAME_NO_REGISTER:
            registers[function] = EVERYTHING
    return registers


def kept_for_callers(program: Program) -> dict[str, int]:
    """By function, the scratch registers that callers in other files may expect it to keep.

    An attribute such as `ms_abi` or `preserve_most` leaves no trace in the assembly. A function
    shows that it has none by overwriting, and never saving, a register that each preserves.
    A hand-written one is under suspicion only if it does keep a scratch register there.
    """
    isa, abi = program.isa, program.isa.abi
    is_compiled = any(one.word in (".ident", ".file") for one in program.source.statements)
    written: dict[str, int] = defaultdict(int)
    in_frame: dict[str, int] = defaultdict(int)
    for block in program.blocks:
        for step in block.steps:
            written[block.function] |= step.writes
            for access in step.instructions[0].accesses:
                if access.stores and access.base in (isa.stack_pointer, isa.frame_pointer):
                    in_frame[block.function] |= step.reads
    outlined = 0  # a function without a frame of its own stores in that of a caller
    for function, stored in in_frame.items():
        outlined |= 0 if written[function] >> isa.stack_pointer & 1 else stored
    kept, scratch = {}, abi.renameable & ~abi.preserved
    for function, writes in written.items():
        clobbered = writes & ~in_frame[function] & ~outlined
        is_suspect = is_compiled or in_frame[function] & scratch
        is_cleared = all(clobbered & registers for registers in abi.preserved_by.values())
        # One that it saves on some paths holds the caller's value on the others.
        kept[function] = ~clobbered & ~abi.never_preserved if is_suspect and not is_cleared else 0
        for members in abi.classes if is_suspect else ():
            doubtful = abi.maybe_preserved & members
            kept[function] |= 0 if clobbered & doubtful else doubtful
    return kept


def callers_values(
    program: Program, successors: Sequence[Sequence[int]], entries: Iterable[int]
) -> list[int]:
    """By block: the callee-saved registers that may still hold the caller's value at its start.

    Until the function itself overwrites one, its unwind data need not say where it was saved.
    """
    blocks, preserved = program.blocks, program.isa.abi.preserved
    held = [0] * len(blocks)
    for number, block in enumerate(blocks):
        for _, index in block.rules:
            rule = program.rules[index]
            held[number] |= rule.registers & preserved if rule.says is Says.SAVED else 0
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
