"""Text that other definitions would assemble differently, so that the object says nothing of it.

A line there may name code only to declare it, list it, branch to it or hand it to a macro, and it
may not reach code by a number.
"""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from pocsnet.asm import elf
from pocsnet.asm.directives import (
    DATA_WORDS,
    INCLUDES,
    NEUTRAL,
    SECTION_WORDS,
    STRING_WORDS,
    SYMBOL_ASSIGNMENTS,
)
from pocsnet.asm.isa.instruction import Barrier
from pocsnet.asm.isa.target import Target
from pocsnet.asm.labels import Use
from pocsnet.asm.macros import HOLE, PIECE, WORD
from pocsnet.asm.reasons import Pin, Reason
from pocsnet.asm.source import CODE_KINDS, NAME, Kind, Statement
from pocsnet.asm.step import is_pc_relative
from pocsnet.regions.pointers import STATIC, Atom, Origin
from pocsnet.regions.references import EVERYWHERE, Frozen, References

_NAMES_ONLY = NEUTRAL | SECTION_WORDS | STRING_WORDS
_ENCODINGS = DATA_WORDS | {".inst", ".insn"}
_VALUES = DATA_WORDS | SYMBOL_ASSIGNMENTS | {".uleb128", ".sleb128"}
_NAME = re.compile(rf"(?:{NAME}|\0)+")
_LABELS = re.compile(rf"^(\s*({NAME}|[\0()])+\s*:(?!\w+:))*\s*")
_SUBTRAHEND = re.compile(rf"-[\s(]*((?:{NAME}|\0)+)")
_MAY_DISPLACE = re.compile(r"\+|-(?!\s*\.L)")
_NUMERIC = re.compile(r"\d+[bf]$")
_RELOCATION = re.compile(r"\.reloc\b\s*(.+?)\s*(?:,|$)", re.I)
_NAMED = (Origin.ADDRESS, Origin.ELEMENT)  # an address, and what a table there holds


def unseen_uses(references: References, opaque: Mapping[int, Pin]) -> Iterator[Frozen]:
    source, definitions, steps = references.source, references.definitions, references.probed.steps
    doubts = {**opaque, **definitions.opaque(source, Kind.DIRECTIVE)}
    varying = {index for index, pin in doubts.items() if pin.reason is Reason.VARIABLE}
    unsure = sorted(varying.union(definitions.conditional(source)))
    assembled = {definitions.scope_of(at) for at in unsure if references.probed.addresses[at + 1]}
    for index in unsure:
        statement = source.statements[index]
        if not steps[index] and statement.kind in CODE_KINDS:
            yield from _uses(references, statement.text, index)
            is_seen = index not in varying and definitions.scope_of(index) in assembled
            if not is_seen and _may_count_distance(references, statement, index):
                yield Frozen(EVERYWHERE, Reason.UNSEEN_USE, index)
    executed = {index for index in unsure if _may_run(references, source.statements[index])}
    for site, _, statement in definitions.unsure_includes():
        if statement.section == ".text":  # or whichever the includer was in
            statement = replace(statement, section=source.statements[site].section)
        yield from _uses(references, statement.text, site)
        if _may_count_distance(references, statement, site):
            yield Frozen(EVERYWHERE, Reason.UNSEEN_USE, site)
        if _may_run(references, statement):
            executed.add(site)
            varying.add(site)
    yield from _taken_addresses(references, sorted(executed), varying)
    yield from _displaced_halves(references)
    yield from _displaced_labels(references)
    yield from _placed_relocations(references)
    yield from _undecoded_distances(references)


def _undecoded_distances(references: References) -> Iterator[Frozen]:
    """Where a branch is newer than the decoder, only its text shows where it leads."""
    for index, step in references.probed.notable.items():
        statement = references.source.statements[index]
        is_spelled = step.barrier is Barrier.UNDECODED and statement.word not in _ENCODINGS
        if is_spelled and _may_count_distance(references, statement, index):
            yield Frozen(EVERYWHERE, Reason.UNLABELLED, index)


def _placed_relocations(references: References) -> Iterator[Frozen]:
    """Unless a label gives its place, `.reloc` lands on whichever instruction stands there."""
    written = references.source.select(Kind.DIRECTIVE, Kind.TEMPLATE)
    texts = [(at, one.text) for at, one in written if one.word == ".reloc"]
    for index, text in (*texts, *((0, text) for text in references.definitions.indirect())):
        if (found := _RELOCATION.search(text)) and not references.labels.resolve(found[1], index):
            yield Frozen(EVERYWHERE, Reason.UNLABELLED, index)


def _displaced_labels(references: References) -> Iterator[Frozen]:
    """A label plus or minus a number, in data, an assignment or a plain constant.

    The assembler may leave no relocation for it. And with other encodings, a sum that now happens
    to reach a label would not.
    """
    source, labels, probed = references.source, references.labels, references.probed
    for index in sorted({one.source for one in labels.references if one.use is not Use.BRANCH}):
        text, word = source.statements[index].text, source.statements[index].word
        if not (probed.steps[index] or word in _VALUES):
            continue
        span = range(*probed.addresses[index : index + 2].tolist()) if probed.steps[index] else ()
        if any(map(references.code.operands.__contains__, span)):
            continue
        lines = [line for line in _lines(references, text) if _MAY_DISPLACE.search(line)]
        steps_back = any(not _is_distance(references, line, index) for line in lines)
        if steps_back or any("+" in line for line in lines):
            whole = references.definitions.expanded(text)
            for address in _code_named(references, whole, index, steps_back):
                reach = elf.section_around(address) if address else EVERYWHERE
                yield Frozen(reach, Reason.UNLABELLED, index)


def _displaced_halves(references: References) -> Iterator[Frozen]:
    """GNU as adds the offset in `%pcrel_lo(1b) + 8`, while LLVM may drop it."""
    source, syntax = references.source, references.code.isa.syntax
    has_offset = re.compile(rf"(?:{syntax.anchor})\s*\)?\s*[-+]").search
    if any(map(has_offset, references.definitions.indirect())):
        yield Frozen(EVERYWHERE, Reason.UNLABELLED, 0)
    elif references.code.isa.addressing.upper_part and has_offset(source.text):
        found = (at for at, one in enumerate(source.statements) if has_offset(one.text))
        yield from (Frozen(EVERYWHERE, Reason.UNLABELLED, at) for at in found)


def _may_run(references: References, one: Statement) -> bool:
    is_data = one.word in DATA_WORDS and one.section in references.source.code_sections
    return is_data or one.kind in (Kind.INSTRUCTION, Kind.TEMPLATE) or one.word in INCLUDES


def _taken_addresses(
    references: References, unsure: Sequence[int], varying: Container[int]
) -> Iterator[Frozen]:
    """An address in a register is followed only through the instructions that this build has."""
    scope_of, evaluator = references.definitions.scope_of, references.flow.evaluator
    by_scope = {None if at in varying else scope_of(at) or None: at for at in reversed(unsure)}
    seen = set[Atom]()
    for address, operands in references.code.operands.items() if by_scope else ():
        own = scope_of(references.code.statements.get(address, 0))
        causes = (at for scope, at in by_scope.items() if not scope or own[: len(scope)] != scope)
        named = [one.address for one in operands if not one.is_branch]
        if named and (cause := next(causes, None)) is not None:
            atoms = (Atom(origin, 0, at) for at in named for origin in _NAMED)
            for atom in evaluator.traced(atoms, seen):
                if atom.origin in STATIC and references.is_code(atom.offset):
                    yield Frozen(elf.section_around(atom.offset), Reason.UNSEEN_USE, cause)


def _lines(references: References, text: str) -> Iterator[str]:
    """A statement and those of its macros, without their labels."""
    bodies = (one.hollow for one in references.definitions.macros_of(text))
    lines = (text, *(line for body in bodies for line in body.split("\n")))
    return (_LABELS.sub("", line) for line in lines)


def _may_count_distance(references: References, statement: Statement, index: int) -> bool:
    """Whether it may hold an instruction that reaches code by a number, as `b #16` does."""
    isa, text = references.code.isa, statement.text
    is_code = statement.section in references.source.code_sections
    arguments = "".join(text.split(None, 1)[1:])
    for line in _lines(references, text):
        word, *rest = line.split(None, 1) or [""]
        if found := re.match(isa.syntax.relative, line, re.I):
            operand = arguments if found["place"].strip("# ") == HOLE else found["place"]
        elif is_code and word.lower() in _ENCODINGS and not _is_straight(isa, word, "".join(rest)):
            operand = " ".join(filter(references.labels.places.get, WORD.findall(line)))
        else:
            continue
        if not any(_may_be_label(references, name) for name in _NAME.findall(operand)):
            return True
    return False


def _may_be_label(references: References, name: str) -> bool:
    if name[0].isdigit():
        return bool(_NUMERIC.match(name))
    isa = references.code.isa
    is_register = name.lower() == isa.syntax.program_counter or isa.register(name) is not None
    return not (is_register or name == HOLE or name in references.definitions.table)


def _is_straight(isa: Target, word: str, numbers: str) -> bool:
    """Whether data spells whole instructions that name no address."""
    try:
        size = {".byte": 1, ".inst": 4, ".long": 4, ".4byte": 4}[word.lower()]
        code = b"".join(int(one, 0).to_bytes(size, "little") for one in numbers.split(","))
    except (KeyError, ValueError, OverflowError):
        return False
    found = tuple(isa.decode(code))
    return not (is_pc_relative(found) or any(one.barrier is Barrier.UNDECODED for one in found))


def _uses(references: References, text: str, index: int) -> Iterator[Frozen]:
    given = _code_named(references, text, index) + [0] * (HOLE in text)  # an include's own label
    for line in _lines(references, text):
        named = _code_named(references, line, index) + given * (HOLE in line)
        if named and not _is_harmless(references, line, index):
            for address in named:
                reach = elf.section_around(address) if address else EVERYWHERE
                yield Frozen(reach, Reason.UNSEEN_USE, index)


def _code_named(references: References, line: str, index: int, ends: bool = False) -> list[int]:
    """The addresses of the code that the operands name; 0 for a label that was not assembled.

    With `ends`, a label directly after code counts too.
    """
    labels, found = references.labels, []
    for name in labels.names(line)[1:]:
        for at in (places := labels.resolve(name, index)):
            address = references.label_addresses.get(at, 0)
            if labels.in_code[at] or (ends and address and references.is_code(address - 1)):
                found.append(address)
        address = 0 if places else references.symbols.get(name, 0)
        if references.is_code(address):
            found.append(address)
        elif not places and labels.hidden.match(name) and not _is_data(references, address):
            found.append(0)
    return found


def _is_data(references: References, address: int) -> bool:
    built = references.object
    return bool(address) and not (built.is_undefined(address) or built.is_executable(address))


def _is_harmless(references: References, line: str, index: int) -> bool:
    word, table = line.split()[0].lower(), references.definitions.table
    if word in _NAMES_ONLY:
        return True
    if "+" in line or not _is_distance(references, line, index):
        return False
    if word[0] == "." or "=" in line or any(name in table for name in PIECE.findall(line)[:1]):
        return True
    is_branch = re.fullmatch(references.code.isa.syntax.branches, word)
    return bool(is_branch) and not _SUBTRAHEND.search(line)


def _is_distance(references: References, line: str, index: int) -> bool:
    """Whether it subtracts nothing but labels."""
    labels, subtracted = references.labels, _SUBTRAHEND.findall(line)
    return all(
        HOLE in one or _NUMERIC.match(one) or labels.resolve(one, index) for one in subtracted
    )
