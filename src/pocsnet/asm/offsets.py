"""Code that is reached by arithmetic on addresses, not through a label of its own."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import DATA_WORDS
from pocsnet.asm.isa.instruction import Flow, Isa
from pocsnet.asm.jumps import computed_jump
from pocsnet.asm.labels import Labels, Use
from pocsnet.asm.probe import Probe
from pocsnet.asm.source import Kind, Source
from pocsnet.asm.spelled import spelled_jumps
from pocsnet.asm.step import Step, is_pc_relative

SPANNED = "an offset from a label spans it"  # as `.+8` does, or a jump that is spelled in numbers
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*|\b\d+[bf]\b")
_COMPUTED_JUMP = re.compile(r"\b(bl?r\w*|ret\s+x\d+|j(al)?r|(jmp|call)q?\s*(\*|r\w\w?\b))", re.I)


def measured_code(
    source: Source,
    isa: Isa,
    probed: Probe,
    labels: Labels,
    definitions: Definitions,
    inline: Iterable[Iterable[int]],
) -> Iterator[tuple[Iterable[int], str]]:
    """Statements that must stay at their addresses, with the reason.

    `inline` holds the stretches that are marked as inline assembly.
    """
    steps = probed.steps
    starts = [0, *labels.functions, len(steps)]

    def function(index: int) -> range:
        place = bisect_right(starts, index)
        return range(starts[place - 1], starts[place])

    # Each entry of a compiler's jump table names the base, and its target has a label too.
    entries = Counter(
        one.target for one in labels.references if source.statements[one.source].word in DATA_WORDS
    )
    whole: set[range] = set()
    suspects: set[tuple[range, range]] = set()  # (function that may take an address, its home)
    anchor, code = Use.ANCHOR, Use.CODE
    for origin, target, use, offset in labels.references:
        if not labels.in_code[target] or use is anchor:
            continue
        if origin == target:
            yield [origin], "it uses its own address"
        if offset is None or (offset and origin == target and not steps[origin]):
            whole.add(function(target))
        elif offset:
            yield _span(steps, target, offset), SPANNED
        elif _reads_own_address(steps, origin, target):
            whole.add(function(target))
        elif use is code and entries[target] < 2:
            if target not in labels.functions and steps[origin]:
                whole.add(function(target))
            elif target not in labels.functions or function(origin) == function(target):
                suspects.add((function(origin), function(target)))
            elif definitions.macros_of(source.statements[origin].text):
                suspects.add((range(origin, origin + 1), function(target)))

    for index, distance in spelled_jumps(source, isa, probed, labels):
        yield _span(steps, index, distance), SPANNED

    naming = {reference.source for reference in labels.references}
    for index, step in probed.notable.items():
        if not step.symbolic or index in naming or step.relocated:
            continue
        if is_pc_relative(step.instructions) and "=" not in step.symbolic:  # or a literal pool
            # It gives a distance as a number, or names a label that a macro defines.
            operand = re.split("[ ,]", step.symbolic, maxsplit=1)[-1].rpartition(",")[2]
            if not step.flow or set(_IDENTIFIER.findall(operand)) <= definitions.table.keys():
                whole.add(function(index))

    # The address may lie in any function of the file.
    far = (one.source for one in labels.references if one.offset is None and one.use is Use.BRANCH)
    culprit = next(far, labels.adds_to_unplaced)
    if culprit is None:
        culprit = computed_jump(isa, probed, labels, chain.from_iterable(inline))
    if culprit is not None:
        yield range(len(steps)), f"line {source.line(culprit)} computes the address of code"

    jumps = {
        user: any(_may_jump_anywhere(source, steps, index, definitions) for index in user)
        for user in {user for user, _ in suspects}
    }
    for span in whole | {home for user, home in suspects if jumps[user]}:
        yield span, "its function computes addresses of instructions"


def _reads_own_address(steps: list[Step | None], origin: int, target: int) -> bool:
    """A call to the very next instruction is there only for its return address."""
    step = steps[origin]
    is_near = origin < target < origin + 4 and step and step.flow is Flow.CALL
    return bool(is_near) and not any(steps[origin + 1 : target])


def _may_jump_anywhere(
    source: Source, steps: list[Step | None], index: int, definitions: Definitions
) -> bool:
    statement, step = source.statements[index], steps[index]
    if step and step.flow is Flow.INDIRECT:
        return True
    is_code = step.flow if step else statement.kind in (Kind.INSTRUCTION, Kind.TEMPLATE)
    return bool(is_code and _COMPUTED_JUMP.search(definitions.expanded(statement.text)))


def _span(steps: list[Step | None], start: int, offset: int) -> Iterator[int]:
    # Twice the distance, since another assembler may choose shorter encodings.
    left = 2 * abs(offset)
    for index in range(start, len(steps)) if offset > 0 else range(start, -1, -1):
        yield index
        if (step := steps[index]) and (offset > 0 or index != start):
            left -= sum(len(one.code) for one in step.instructions)
        if left < 0:
            return
