"""Proof that two versions of a file agree in all that lies outside their blocks."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from pocsnet.asm import elf
from pocsnet.asm.assembler import AssemblyError, assemble
from pocsnet.asm.comparison import difference
from pocsnet.asm.directives import STRING_WORDS
from pocsnet.asm.macros import TEXT_TESTS
from pocsnet.asm.reasons import Reason
from pocsnet.asm.source import Kind, Statement, normalised
from pocsnet.regions.program import Program

_IGNORED = (Kind.LOCATION, Kind.DEBUG, Kind.FENCE)
_TEMPLATES = (Kind.TEMPLATE, Kind.DEFINITION, Kind.PREPROCESSOR)
_DATA = (Kind.DIRECTIVE, *_TEMPLATES)
_STRINGS = re.compile(r'[.\w]+(?:[ \t,]*+"(?:[^"\\]++|\\.)*+")+', re.S)
_QUOTED = re.compile(r'"([^"]*)"')


def first_mismatch(before: Program, after: Program) -> str | None:
    """None if the files have the same statements between the same number of blocks."""
    old_included, new_included = (
        [_meaning(before, s) for s in one.definitions.included] for one in (before, after)
    )
    if old_included != new_included or before.definitions.lengths != after.definitions.lengths:
        return f"{after.source.name} includes files that say something else"
    if doubt := _doubt(before, after):
        return doubt
    olds, news = before.source.statements, after.source.statements
    line_users = set(before.definitions.line_users(before.source))
    for (old, number), (new, other) in zip(outline(before), outline(after), strict=False):
        is_block = number is not None and other is not None
        if not is_block and (
            number != other or not _are_alike(before, olds[old : old + 1], news[new : new + 1])
        ):
            return f"{describe(after, new)} does not match {describe(before, old)}"
        if old in line_users and before.source.line(old) != after.source.line(new):
            return f"{describe(after, new)} gives __LINE__ another value"
    if _long_strings(before) != _long_strings(after):
        return f"{after.source.name} differs in a string of several lines"
    if [*_embedded(before)] != [*_embedded(after)]:
        return f"{after.source.name} embeds other bytes with .incbin"
    if _may_read_other_files(before, after) and _data(before) != _data(after):
        return f"{after.source.name} assembles to other bytes outside its blocks"
    if _depends_on_lent_folder(after):
        return f"{after.source.name} is another program without -I {before.assembler.homes[0]}"
    return None


def _depends_on_lent_folder(program: Program) -> bool:
    """With `__has_include`, it may build without the first file's folder, as something else."""
    source, lent = program.source, program.assembler
    if len({*lent.homes}) > 1 and source.preprocessed:
        with suppress(AssemblyError):
            ways = (replace(lent, homes=lent.homes[:1]), lent)
            alone, helped = (assemble(source.text, program.isa, way, True) for way in ways)
            return bool(difference(alone, helped, is_exact=False))
    return False


def _doubt(before: Program, after: Program) -> str | None:
    """Where an assembler reads a text otherwise, only the very same text is known to match."""
    if before.source.text == after.source.text:
        return None
    for one in (before, after):
        if one.agreement.misread:
            return f"{one.source.name}: pocsnet and an assembler differ on {one.agreement.misread}"
    olds, news = (one.agreement.disputed for one in (before, after))
    for old, new in zip_longest(olds, news):
        if new is None or old is None or _text(before, old) != _text(after, new):
            place = describe(before, old) if new is None else describe(after, new)
            return f"{place} has changed, but {Reason.DISPUTED}"
    return None


def _text(program: Program, index: int) -> str:
    return program.source.statements[index].text


def _may_read_other_files(before: Program, after: Program) -> bool:
    """Where a macro names an included file or its lines count, only the objects can tell."""
    statements = (*before.source.statements, *before.definitions.included)
    return {*before.assembler.homes} != {*after.assembler.homes} and bool(
        before.definitions.doubt
        or None in _embedded(before)
        or any("__LINE__" in one.text for one in before.definitions.included)
        or any(one.kind in _TEMPLATES and ".inc" in one.text.lower() for one in statements)
    )


def _embedded(program: Program) -> Iterator[bytes | None]:
    """The files that `.incbin` or `#embed` names, in the branches that are not assembled too."""
    folders = (Path(), *program.assembler.folders)
    for statement in (*program.source.statements, *program.definitions.included):
        if statement.word in (".incbin", "#embed"):
            names = _QUOTED.findall(statement.text)[:1]
            paths = [path for at in folders for name in names if (path := at / name).is_file()]
            yield _digest(paths[0]) if paths else None


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _data(program: Program) -> list[object]:
    """The bytes and relocations of the sections that the program loads, but for its steps."""
    probed, built = program.probed, program.probed.object
    marks = probed.addresses
    starts, stops = (built.file_offsets(at[probed.has_step]) for at in (marks[:-1], marks[1:]))
    is_kept = np.zeros(len(built.data) + 1, np.bool_)
    headers = built.sections[["flags", "type", "offset", "size"]].tolist()
    for name, (flags, kind, offset, size) in zip(built.section_names, headers, strict=True):
        is_loaded = flags & elf.LOADED_SECTION and name not in elf.GENERATED
        is_kept[offset : offset + size * (kind != elf.NO_BYTES)] = is_loaded
    for start, stop in zip(starts.data, stops.data, strict=True):
        is_kept[start:stop] = False
    foreign = built.addresses_by_name(built.symbol_sections == 0)
    names = {elf.section_of(address): name for name, address in foreign.items()}
    fields = built.relocations[is_kept[built.file_offsets(built.relocations["address"])]]
    return [
        np.frombuffer(built.data, np.uint8)[is_kept[:-1]].tobytes(),
        *(
            (
                kind,
                names.get(section := elf.section_of(to), section),
                to - elf.section_around(to).start,
            )
            for kind, to in fields[["type", "target"]].tolist()
        ),
    ]


def describe(program: Program, index: int) -> str:
    source = program.source
    if index == len(source.statements):
        return f"the end of {source.name}"
    return f"{source.place(index)}: `{' '.join(source.statements[index].text.split())}`"


def outline(program: Program) -> Iterator[tuple[int, int | None]]:
    """(statement, block number) for each block, what lies between them, and the end."""
    counts = np.append(~program.source.mask(*_IGNORED), True)
    counts[list(program.labels.debug_only)] = False
    inside = np.zeros(len(counts), np.int8)
    inside[[block.first for block in program.blocks]] += 1
    inside[[block.stop for block in program.blocks]] -= 1
    counts &= inside.cumsum() == 0
    numbers = {block.indices[0]: number for number, block in enumerate(program.blocks)}
    counts[list(numbers)] = True
    indices = np.flatnonzero(counts).tolist()
    return zip(indices, map(numbers.get, indices), strict=True)


def _are_alike(program: Program, olds: list[Statement], news: list[Statement]) -> bool:
    if olds == news:
        return True
    return [_meaning(program, one) for one in olds] == [_meaning(program, one) for one in news]


def _meaning(program: Program, statement: Statement) -> tuple[Kind, str]:
    """Spacing counts where a macro may make a string of it, or a conditional compare it."""
    kind, text = statement.kind, statement.text
    is_exact = (
        kind in _TEMPLATES or statement.word in TEXT_TESTS or program.definitions.macros_of(text)
    )
    return kind, text if is_exact else normalised(text)


def _long_strings(program: Program) -> list[str]:
    """Those that run on past their line, where they look like comments and statements."""
    source = program.source
    starts = (source.starts[at] for at, one in source.select(*_DATA) if one.word in STRING_WORDS)
    matches = (_STRINGS.match(source.text, start) for start in starts)
    return [match[0] for match in matches if match and "\n" in match[0]]
