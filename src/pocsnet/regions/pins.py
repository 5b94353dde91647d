"""Instructions that must stay where they are for reasons that their own effects do not show."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise

import numpy as np

from pocsnet.asm import elf
from pocsnet.asm.agreement import Agreement
from pocsnet.asm.directives import NEUTRAL, SECTION_WORDS, SYMBOL_ASSIGNMENTS, UNWIND_SECTIONS
from pocsnet.asm.fences import fenced
from pocsnet.asm.isa.instruction import NEVER_FALLS
from pocsnet.asm.isa.target import Relocation, Target
from pocsnet.asm.labels import Labels, Use
from pocsnet.asm.probe import Probe
from pocsnet.asm.reasons import Pin, Reason
from pocsnet.asm.source import Kind, Source
from pocsnet.asm.unwind.gaps import undescribed
from pocsnet.asm.unwind.rules import Rule
from pocsnet.regions.blocks import Block
from pocsnet.regions.references import EVERYWHERE, Frozen, References
from pocsnet.regions.unseen import unseen_uses

Pins = Iterator[tuple[Iterable[int], Reason]]

_LONGEST_EXCLUSIVE = 64  # instructions; the architectures promise progress only to short ones
_TYPE_CHECK_LENGTH = 3  # the expected hash, its comparison with the callee's, and the branch
_NO_CODE = (Kind.LOCATION, Kind.DEBUG, Kind.FENCE, Kind.DEFINITION)
_NO_EFFECT = NEUTRAL | SECTION_WORDS
_NO_BYTES = re.compile(
    r"=|#(?!include|import|embed).*|\.(set|equ\w*|eqv|unreq|purgem|if\w*|else\w*|arch\w*|cpu|attribute|ident"
    r"|(intel|att)_syntax|l?comm|symver|addrsig\w*|subsection|cfi_(startproc|endproc|sections"
    r"|personality|lsda))"
)
_UNWIND_SECTION = rf'(?i)\.(push)?section\s*"?({"|".join(map(re.escape, UNWIND_SECTIONS))})\b'
_DIFFERENCE = re.compile(r"\.\w+\s+\(?([\w.$]+)\s*-\s*([\w.$]+)\)?")


def find_pins(
    references: References,
    opaque: Mapping[int, Pin],
    agreement: Agreement,
    rules: Mapping[int, Rule],
    blocks: Sequence[Block],
) -> list[dict[int, Pin]]:
    """For each block, by position: why nothing may cross a step."""
    source, probed, labels = references.source, references.probed, references.labels
    isa, executed = references.code.isa, np.flatnonzero(probed.has_step).data
    movable = {index for block in blocks for before, index in block.rules if before}
    local = (
        ([block.indices[-1] for block in blocks if block.is_described_after], Reason.UNWIND),
        (undescribed(source, isa, probed.steps, references.definitions, movable), Reason.UNWIND),
        ([at for at, step in probed.notable.items() if step.thread_local], Reason.THREAD_LOCAL),
        (_place_dependent(references), Reason.POSITION),
        (_fixed_anchors(references, blocks), Reason.NAMED),
        (_got_pairs(references, blocks), Reason.GOT_PAIR),
        (_global_pointer_writes(isa, probed), Reason.GLOBAL_POINTER),
        (_type_checks(source, executed, labels), Reason.TYPE_CHECK),
        (_open_names(references), Reason.OPEN_NAME),
        (_at_listed_labels(references), Reason.NAMED),
        (_shared_lines(references, executed), Reason.LINE_NUMBER),
        (agreement.disputed, Reason.DISPUTED),
        (_not_executable(probed), Reason.NOT_EXECUTABLE),
        *_beside_unknowns(source, probed, labels, rules, references.table_labels),
        *_sequences(isa, probed, executed),
        *_exception_ranges(source, labels),
        *fenced(source, references.definitions),
        (_other_modes(references), Reason.NOT_64_BIT),
    )
    frozen = [*references.frozen, *unseen_uses(references, opaque), *_unsupported(references)]
    frozen += [Frozen(EVERYWHERE, Reason.MISREAD, 0)] * bool(agreement.misread)
    found = [*((indices, Pin(reason)) for indices, reason in local), *_frozen(references, frozen)]
    pins: dict[int, Pin] = {}
    for indices, pin in sorted(found, key=lambda pair: pair[1].rank):
        pins |= {index: pin for index in indices if probed.steps[index]}
    by_block: list[dict[int, Pin]] = [{} for _ in blocks]
    stops = [block.stop for block in blocks]
    for index, pin in pins.items():
        number = bisect_right(stops, index)
        by_block[number][bisect_left(blocks[number].indices, index)] = pin
    return by_block


def _frozen(references: References, frozen: Iterable[Frozen]) -> Iterator[tuple[range, Pin]]:
    """The statements of each function that is frozen, with the first cause."""
    source, probed = references.source, references.probed
    starts = np.array([0, *references.labels.functions, len(probed.steps)])
    indices = np.flatnonzero(probed.has_step)
    indices = indices[probed.addresses[indices].argsort()]
    ends, functions = probed.addresses[indices + 1], starts.searchsorted(indices, "right")
    causes: dict[range, Frozen] = {}
    for one in sorted(frozen, key=lambda one: one.statement):
        causes.setdefault(one.addresses, one)
    held: set[int] = set()
    for reach, reason, statement in sorted(causes.values(), key=lambda one: -len(one.addresses)):
        first, last = ends.searchsorted([reach.start, reach.stop - 1], "right")
        is_within = last < len(indices) and probed.addresses[indices[last]] < reach.stop
        for function in set(functions[first : last + is_within].tolist()) - held:
            held.add(function)
            yield range(*starts[function - 1 : function + 1]), Pin(reason, source.place(statement))


def _unsupported(references: References) -> Iterator[Frozen]:
    """Directives after which no instruction of the file can be moved safely."""
    places = {one.text: at for at, one in reversed([*references.source.select(Kind.DIRECTIVE)])}
    elsewhere = chain(_indirect(references), references.object.architectures())
    places = dict.fromkeys(elsewhere if references.source.statements else (), 0) | places
    for pattern, reason in (
        (references.code.isa.syntax.undecodable, Reason.UNDECODABLE),
        (_UNWIND_SECTION, Reason.UNWIND_TABLE),
    ):
        if found := [places[text] for text in filter(re.compile(pattern).match, places)]:
            yield Frozen(EVERYWHERE, reason, min(filter(None, found), default=0))


def _indirect(references: References) -> Iterator[str]:
    """The statements of includes, macros and repeats, which may take effect anywhere."""
    repeated = (one.text for _, one in references.source.select(Kind.TEMPLATE))
    return map(str.strip, chain(references.definitions.indirect(), repeated))


def _place_dependent(references: References) -> Iterator[int]:
    """Steps that name `.`, or have a relocation that their place does not cancel."""
    code = references.code
    yield from (source for source, target, _ in references.labels.references if source == target)
    for address, operands in code.operands.items():
        for operand in operands:
            if operand.depends_on_place and (index := code.statements.get(address)) is not None:
                yield from [index] * (not references.probed.notable[index].thread_local)


def _fixed_anchors(references: References, blocks: Sequence[Block]) -> Iterator[int]:
    """The first halves of pc-relative pairs whose labels would not move with them."""
    labels, statements = references.labels, references.code.statements
    stops = [block.stop for block in blocks]
    for at, use in labels.uses.items():
        index = statements.get(references.label_addresses.get(at, 0)) if Use.ANCHOR in use else None
        if index and not (at in labels.anchors and at >= blocks[bisect_right(stops, index)].first):
            yield index


def _got_pairs(references: References, blocks: Sequence[Block]) -> Iterator[int]:
    """Both sides of a label that the two halves of a GOT load could come to meet at."""
    code = references.code
    halves = defaultdict(list)
    for address, operands in code.operands.items() if code.isa.sequences.relaxes_got_pairs else ():
        if operands[0].kind in (Relocation.GOT, Relocation.GOT_LOW):
            halves[code.statements.get(address)].append(operands[0])
    marks = references.probed.addresses

    def slots(block: Block, kind: Relocation) -> set[int]:
        return {
            one.address for at in block.indices for one in halves.get(at, ()) if one.kind is kind
        }

    # By address, since subsections can make neighbours of any two blocks.
    ordered = sorted(blocks, key=lambda block: marks[block.indices[0]]) if halves else []
    for first, second in pairwise(ordered):
        if not first.steps[-1].flow and slots(first, Relocation.GOT) & slots(
            second, Relocation.GOT_LOW
        ):
            yield from (first.indices[-1], second.indices[0])


def _shared_lines(references: References, indices: Sequence[int]) -> Iterator[int]:
    """Moving a statement gives it a line of its own, which renumbers all lines after it."""
    source = references.source
    if references.definitions.line_users(source):
        lines = [0, *map(source.line, range(len(source.statements))), 0]
        yield from (at for at in indices if lines[at + 1] in (lines[at], lines[at + 2]))


def _at_listed_labels(references: References) -> Iterator[int]:
    """Steps that start or end at a label which data or another file names, whatever stands between.

    A function's label names no instruction, unless control also falls into it, or it stands in
    one section with addresses inside functions, as in an exception table.
    """
    labels, code, harmless = references.labels, references.code, references.table_labels
    ends = references.probed.addresses[1:] * references.probed.has_step
    listed = (at for at, use in labels.uses.items() if Use.DATA in use and at not in harmless)
    addresses = {references.label_addresses.get(at, 0) for at in listed} - {0}
    steps, named = references.probed.steps, set[int]()
    for group in references.listed_by_section.values():
        addresses |= group
        named |= group if group.difference(references.landmarks.functions) else set()
    named |= addresses.difference(references.landmarks.functions)
    addresses |= references.exported - references.typed
    for index in np.flatnonzero(np.isin(ends, [*addresses])).tolist():
        if (step := steps[index]) and step.flow not in NEVER_FALLS:
            named.add(int(ends[index]))
            yield from [index] * (not step.flow)
    yield from (code.statements[address] for address in named if address in code.statements)


def _beside_unknowns(
    source: Source, probed: Probe, labels: Labels, rules: Mapping[int, Rule], listed: set[int]
) -> Pins:
    """Data, opaque macros and labels in tables may belong to the instruction on either side."""
    previous: list[int] = []
    pending: Reason | None = None
    done = 0
    harmless = labels.anchors | listed
    code = source.code_sections
    label, unwind, branch = Kind.LABEL, Kind.UNWIND, Use.BRANCH
    for index, statement in source.where(~probed.has_step):
        if index > done and (last := probed.steps[index - 1]):  # steps lie in between
            if pending:
                yield [done], pending
            previous, pending = [] if last.flow else [index - 1], None
        kind, word, done = statement.kind, statement.word, index + 1
        if kind is label and index in labels.functions:
            pending = None
        elif kind is unwind:
            if index not in rules and not _NO_BYTES.fullmatch(word):
                yield previous, Reason.UNWIND
        elif statement.section not in code or kind in _NO_CODE or word in _NO_EFFECT:
            pass
        elif kind is label or (word in SYMBOL_ASSIGNMENTS and index in labels.uses):
            if labels.uses.get(index, branch) is not branch and index not in harmless:
                pending = Reason.NAMED
                yield previous, pending
        elif word[1:] == "endif":  # any branch may end in a prefix
            pending = Reason.BESIDE_UNKNOWN
        elif not _NO_BYTES.fullmatch(word):
            pending = Reason.BESIDE_UNKNOWN
            yield previous, pending
            previous = []
    if pending and done < len(probed.steps):
        yield [done], pending


def _not_executable(probed: Probe) -> list[int]:
    flags = probed.object.section_flags(probed.addresses[:-1])
    return np.flatnonzero(probed.has_step & (flags & elf.CODE_SECTION == 0)).tolist()


def _global_pointer_writes(isa: Target, probed: Probe) -> list[int]:
    pointer = isa.sequences.global_pointer
    return [
        at
        for at, step in enumerate(probed.steps if pointer else ())
        if step and step.writes & pointer
    ]


def _open_names(references: References) -> Iterator[int]:
    """A name that some build leaves undefined is an address, unless a -D makes it a register."""
    code, source, definitions = references.code, references.source, references.definitions
    if not (source.preprocessed or source.mask(Kind.PREPROCESSOR).any()):
        return
    is_labelled: dict[int, bool] = {}  # in every build
    for origin, target, _ in references.labels.references if definitions.branches else ():
        is_labelled[origin] = is_labelled.get(origin, True) and definitions.accompanies(
            target, origin
        )
    for address, operands in code.operands.items():
        index = code.statements.get(address)
        if index is not None and not code.instructions[address].flow:
            is_open = any(code.object.is_foreign(one.address) for one in operands)
            if is_open or not is_labelled.get(index, not definitions.branches):
                yield index


def _sequences(isa: Target, probed: Probe, indices: Sequence[int]) -> Pins:
    """Runs of instructions that the processor treats as one."""

    def has(index: int, pattern: str) -> bool:
        step = probed.notable.get(index)
        return any(
            re.fullmatch(pattern, one.mnemonic) for one in (step.instructions if step else ())
        )

    for index, step in probed.notable.items():
        if not step.barrier:
            continue
        place = bisect_left(indices, index)
        if re.fullmatch(isa.sequences.prefix, step.instructions[-1].mnemonic):
            yield indices[place + 1 : place + 2], Reason.PREFIXED
            is_next = probed.addresses[:-1] == probed.addresses[index + 1]  # past a subsection
            yield np.flatnonzero(is_next).tolist(), Reason.PREFIXED
        if has(index, isa.sequences.exclusive_load):
            run = indices[place : place + _LONGEST_EXCLUSIVE]
            ends = (k for k, at in enumerate(run) if k and has(at, isa.sequences.exclusive_store))
            yield run[: next(ends, len(run))], Reason.EXCLUSIVE


def _type_checks(source: Source, indices: Sequence[int], labels: Labels) -> Iterator[int]:
    """The instructions before each trap of -fsanitize=kcfi, which are found at a fixed distance."""
    for origin, trap, _ in labels.references:
        if source.statements[origin].section == ".kcfi_traps" and labels.in_code[trap]:
            yield from indices[: bisect_left(indices, trap)][-_TYPE_CHECK_LENGTH:]


def _exception_ranges(source: Source, labels: Labels) -> Pins:
    """Ranges with a landing pad, which may need the registers as of any instruction that traps."""
    fields = [
        _DIFFERENCE.fullmatch(statement.text)
        for _, statement in source.select(Kind.DIRECTIVE)
        if statement.section.startswith(".gcc_except_table")
    ]
    for start, length, pad in zip(fields, fields[1:], fields[2:], strict=False):
        if start and length and pad and length[2] == start[1]:
            for first, last in zip(
                labels.resolve(start[1], 0), labels.resolve(length[1], 0), strict=False
            ):
                yield range(first, last), Reason.EXCEPTION_RANGE


def _other_modes(references: References) -> Iterator[int]:
    """Only a directive that every build assembles returns to 64-bit code."""
    source, modes = references.source, references.code.isa.syntax.other_modes
    if not modes:
        return
    start = (
        0 if (is_hidden := any(text.lower() in modes for text in _indirect(references))) else None
    )
    doubtful = {*references.definitions.conditional(source)}
    for index, statement in () if is_hidden else source.select(Kind.DIRECTIVE):
        if start is None:
            start = index if statement.word in modes else None
        elif statement.word in modes.values() and index not in doubtful:
            yield from range(start, index)
            start = None
    yield from () if start is None else range(start, len(source.statements))
