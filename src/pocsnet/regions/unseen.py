"""Text that other definitions would assemble differently, so that the object says nothing of it.

A line there may name code only to declare it, list it, branch to it or hand it to a macro.
"""

import re
from collections.abc import Container, Iterator, Mapping, Sequence

from pocsnet.asm import elf
from pocsnet.asm.directives import DATA_WORDS, INCLUDES, NEUTRAL, SECTION_WORDS, STRING_WORDS
from pocsnet.asm.macros import HOLE, PIECE
from pocsnet.asm.reasons import Pin, Reason
from pocsnet.asm.source import NAME, Kind
from pocsnet.regions.pointers import STATIC, Atom, Origin
from pocsnet.regions.references import EVERYWHERE, Frozen, References

_NAMES_ONLY = NEUTRAL | SECTION_WORDS | STRING_WORDS
_LABELS = re.compile(rf"^(\s*({NAME}|[\0()])+\s*:(?!\w+:))*\s*")
_SUBTRAHEND = re.compile(rf"-[\s(]*((?:{NAME}|\0)+)")
_OFFSET = re.compile(r"\+|[\w)]\s*-\s*\d+\b")
_NAMED = (Origin.ADDRESS, Origin.ELEMENT)  # an address, and what a table there holds
_CODE = (Kind.INSTRUCTION, Kind.DIRECTIVE, Kind.TEMPLATE)


def unseen_uses(references: References, opaque: Mapping[int, Pin]) -> Iterator[Frozen]:
    source, definitions, steps = references.source, references.definitions, references.probed.steps
    doubts = {**opaque, **definitions.opaque(source, Kind.DIRECTIVE)}
    varying = {index for index, pin in doubts.items() if pin.reason is Reason.VARIABLE}
    unsure = sorted(varying.union(definitions.conditional(source)))
    for index in unsure:
        statement = source.statements[index]
        if not steps[index] and statement.kind in _CODE:
            yield from _uses(references, statement.text, index)
    executed = [index for index in unsure if _may_run(references, index)]
    yield from _taken_addresses(references, executed, varying)
    for index, statement in source.select(Kind.DIRECTIVE):
        # With other encodings, an offset that now happens to reach a label would not.
        if statement.word in DATA_WORDS and _OFFSET.search(statement.text):
            yield from _uses(references, statement.text, index)
        # The assembler puts this relocation at a distance from a label, whatever stands there.
        if statement.word == ".reloc" and re.search("[-+]", statement.text.partition(",")[0]):
            yield Frozen(EVERYWHERE, Reason.UNLABELLED, index)


def _may_run(references: References, index: int) -> bool:
    one = references.source.statements[index]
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


def _uses(references: References, text: str, index: int) -> Iterator[Frozen]:
    given = _code_named(references, text, index)
    bodies = (one.hollow for one in references.definitions.macros_of(text))
    for line in (text, *(line for body in bodies for line in body.split("\n"))):
        line = _LABELS.sub("", line)
        named = _code_named(references, line, index) + given * (HOLE in line)
        if named and not _is_harmless(references, line, index):
            for address in named:
                reach = elf.section_around(address) if address else EVERYWHERE
                yield Frozen(reach, Reason.UNSEEN_USE, index)


def _code_named(references: References, line: str, index: int) -> list[int]:
    """The addresses of the code that the operands name; 0 for a label that was not assembled."""
    labels, found = references.labels, []
    for name in labels.names(line)[1:]:
        places = labels.resolve(name, index)
        found += [references.label_addresses.get(at, 0) for at in places if labels.in_code[at]]
        if not places and references.is_code(address := references.symbols.get(name, 0)):
            found.append(address)
    return found


def _is_harmless(references: References, line: str, index: int) -> bool:
    word, table = line.split()[0].lower(), references.definitions.table
    if word in _NAMES_ONLY:
        return True
    subtracted = _SUBTRAHEND.findall(line)
    is_distance = all(HOLE in one or references.labels.resolve(one, index) for one in subtracted)
    if "+" in line or not is_distance:
        return False
    if word[0] == "." or "=" in line or any(name in table for name in PIECE.findall(line)[:1]):
        return True
    return not subtracted and bool(re.fullmatch(references.code.isa.syntax.branches, word))
