"""Returns that may not go back to the caller, as in `push target; ret` or a switch of stacks."""

from collections.abc import Iterable, Sequence

from pocsnet.asm.isa.instruction import Flow, Instruction
from pocsnet.asm.program import Program
from pocsnet.asm.rename.conventions import convention_of
from pocsnet.asm.step import units_in

# A place is a register, or _SLOT, where an x86 call leaves the return address. It is known to hold
# the stack pointer of the function's entry plus an offset, or the return address.
Known = dict[int, int | None]
_SLOT, _RETURN_ADDRESS = -2, None


def stray_returns(
    program: Program, successors: Sequence[Sequence[int]], entries: Iterable[int]
) -> list[int]:
    """The blocks that return without showing that the stack and the address are the caller's."""
    blocks, link = program.blocks, convention_of(program.isa).link
    home = link.bit_length() - 1 if link else _SLOT
    at_entry: Known = {program.isa.stack_pointer: 0, home: _RETURN_ADDRESS}
    at_start = dict.fromkeys(entries, at_entry)
    waiting, proper = list(at_start), {}
    while waiting:
        number = waiting.pop()
        known = at_start[number]
        for step in blocks[number].steps:
            for one in step.instructions:
                if step.flow is not Flow.CALL and one.flow is not Flow.RETURN:
                    known = _after(one, known, home)
        proper[number] = at_entry.items() <= known.items()
        for following in (node for node in successors[number] if node < len(blocks)):
            merged = dict(known.items() & at_start.get(following, known).items())
            if merged != at_start.get(following):
                at_start[following] = merged
                waiting.append(following)
    returning = (n for n, block in enumerate(blocks) if block.steps[-1].flow is Flow.RETURN)
    return [number for number in returning if not proper.get(number)]


def _after(instruction: Instruction, before: Known, home: int) -> Known:
    written = units_in(instruction.writes)
    known = {place: content for place, content in before.items() if place not in written}
    for result, source, offset in instruction.moves:
        if (content := before.get(source)) is not None:
            known[result] = content + offset
        elif source in before and not offset:
            known[result] = _RETURN_ADDRESS
    for access in instruction.accesses:
        if (base := before.get(access.base)) is None:
            continue
        if access.loads and home in written:  # from the function's own frame
            known[home] = _RETURN_ADDRESS
        elif access.stores and -access.size < base + access.offset < 8:
            known.pop(_SLOT, None)
    return known
