"""Where code may not grow, because something with a short reach may span it."""

from collections import defaultdict

from pocsnet.asm.isa.instruction import Flow
from pocsnet.asm.source import Kind
from pocsnet.regions.program import Program

_WIDE = frozenset(".4byte .long .int .8byte .quad .xword .dword .uleb128 .sleb128".split())


def cramped_loops(program: Program) -> set[int]:
    """The loops between the ends of a distance whose field may be too narrow for more code.

    A table of bytes overflows silently, and what is not assembled here cannot be tried out.
    """
    ends: dict[int, list[int]] = defaultdict(list)
    for source, label, _ in program.labels.references:
        if not _is_roomy(program, source):
            is_code = program.source.statements[source].kind is not Kind.DIRECTIVE
            ends[source] += [label, source] if is_code else [label]
    # Subsections make the order of the addresses differ from that of the statements.
    marks, spans = program.probed.addresses, set[tuple[int, int]]()
    for places in ends.values():
        addresses = [int(marks[place + 1]) for place in places if marks[place + 1]] or [0]
        spans |= {(min(places), max(places)), (min(addresses), max(addresses))}
    return {
        number
        for number, block in enumerate(program.blocks if spans else ())
        if block.is_loop
        for place in (block.indices[-1], int(marks[block.indices[-1]]))
        if any(low < place < high for low, high in spans)
    }


def _is_roomy(program: Program, index: int) -> bool:
    word, step, isa = program.source.statements[index].word, program.steps[index], program.isa
    if step is None:
        return word in _WIDE or word == isa.rewriting.wide_word
    is_odd_branch = step.flow is Flow.BRANCH and not any(
        one.mnemonic in isa.rewriting.opposites for one in step.instructions
    )
    return not (is_odd_branch or word.startswith(isa.syntax.fixed_encodings))
