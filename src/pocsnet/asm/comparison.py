"""Whether two objects are the same to a linker."""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from pocsnet.asm import elf
from pocsnet.asm.directives import DEBUG_SECTIONS
from pocsnet.asm.isa import get_isa
from pocsnet.asm.probe import MARK
from pocsnet.asm.source import decode

# Their bytes hold the numbers of symbols, which depend on the order of first mention.
_TABLES = (elf.SYMBOL_TABLE, elf.STRING_TABLE, elf.RELOCATIONS, elf.EXTENDED_INDICES)
_GROUP = 17
# Debug data, and hints to the linker that also hold the numbers of symbols.
_INCIDENTAL = DEBUG_SECTIONS | {".debug_frame", ".llvm_addrsig", ".llvm.call-graph-profile"}
# The parts of a list of build attributes: its header, numbers with their tags, and strings.
_ATTRIBUTE = re.compile(
    rb"\AA.{4}\w+\0.{5}|[\x04\x06\x08\x0a\x0c\x0e\x10][\0-\x7f]|[^\0]+|\0", re.S
)

_Key = tuple[str, int]  # a section's name, and how many before it have the same


def difference(one: elf.Object, other: elf.Object, is_exact: bool = True) -> str | None:
    """The first thing in which they differ: a section, a symbol or a relocation.

    Unless `is_exact`, these do not count: debug data, hints, the choice of no-ops for padding, and
    the order of attributes and of sections with different names.
    """
    first, second = ((built, _keys(built, is_exact)) for built in (one, other))
    sections = (_sections(*each, is_exact) for each in (first, second))
    for old, new in zip_longest(*sections):
        if not (old and new) or old[:2] != new[:2]:
            return f"the section {(old or new)[0][0]}"
        if old != new:
            pairs = enumerate(zip_longest(old[2], new[2]))
            return f"the bytes at {old[0][0]}+{next(at for at, (a, b) in pairs if a != b):#x}"
    if odd := _symbols(*first) ^ _symbols(*second):
        return f"the symbol {min(row[0] for row in odd)}"
    if odd := _relocations(*first) ^ _relocations(*second):
        (section, _), offset = min(row[:2] for row in odd)
        return f"the relocation at {section}+{offset:#x}"
    return None


def _keys(built: elf.Object, is_exact: bool) -> dict[int, _Key]:
    """The sections that count, by number."""
    keys, seen = {}, Counter[str]()
    for number, name in enumerate(map(decode, built.section_names)):
        is_table = built.sections["type"][number] in _TABLES
        if not is_table and (is_exact or name not in _INCIDENTAL):
            keys[number] = name, seen[name]
            seen[name] += 1
    return keys


def _sections(
    built: elf.Object, keys: dict[int, _Key], is_exact: bool
) -> Iterator[tuple[_Key, tuple, bytes]]:
    rows = built.sections[["type", "flags", "alignment", "entry", "offset", "size"]].tolist()
    for number, key in keys.items() if is_exact else sorted(keys.items(), key=_in_order):
        kind, flags, *traits, offset, size = rows[number]
        data = b"" if kind == elf.NO_BYTES else built.data[offset : offset + size]
        if kind == _GROUP:
            rule, *members = struct.unpack(f"<{size // 4}I", data)
            yield key, (kind, rule, sorted(keys[one] for one in members if one in keys)), b""
        else:
            data = data if is_exact else _levelled(data, kind, flags, built.machine)
            yield key, (kind, flags, *traits, size * (kind == elf.NO_BYTES)), data


def _in_order(section: tuple[int, _Key]) -> tuple[bool, _Key]:
    """Code comes first, as a difference there is the cause of others."""
    return not section[1][0].startswith(".text"), section[1]


def _levelled(data: bytes, kind: int, flags: int, machine: str) -> bytes:
    """A section's bytes without the choices that are the assembler's to make."""
    if kind == elf.ATTRIBUTES:
        return b"".join(sorted(_ATTRIBUTE.findall(data)))
    if flags & elf.CODE_SECTION and (padding := get_isa(machine).sequences.padding):
        pattern, filler = padding
        return re.sub(pattern, lambda found: filler * len(found[0]), data)
    return data


def _symbol_rows(built: elf.Object, *fields: str) -> Iterator[tuple[str, int, tuple]]:
    """The name, the section and these fields of each symbol."""
    rows = built.symbols[list(fields)].tolist()
    return zip(built.names_of(built.symbols), built.symbol_sections.tolist(), rows, strict=True)


def _symbols(built: elf.Object, keys: dict[int, _Key]) -> set[tuple]:
    """Without private labels, a probe's marks, sections and source files."""
    found = _symbol_rows(built, "info", "other", "section", "value", "size")
    return {
        (name, info, other, keys[home] if home else section, *rest)
        for name, home, (info, other, section, *rest) in found
        if home in keys and name and info != elf.FILE_SYMBOL
        if not (info >> 4 == 0 and name.startswith((".L", MARK)))
    }


def _relocations(built: elf.Object, keys: dict[int, _Key]) -> set[tuple]:
    targets = [
        (keys.get(home), value) if home and info >> 4 == 0 else name
        for name, home, (info, value) in _symbol_rows(built, "info", "value")
    ]
    return {
        (keys[section], offset, kind, targets[symbol], addend)
        for section, table in built.relocation_tables()
        if section in keys
        for offset, kind, symbol, addend in table.tolist()
    }
