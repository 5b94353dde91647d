"""Whether two objects are the same to a linker."""

from collections.abc import Iterator
from itertools import zip_longest

from pocsnet.asm import elf
from pocsnet.asm.source import decode

# Their bytes hold the numbers of symbols, which depend on the order of first mention.
_TABLES = (elf.SYMBOL_TABLE, elf.STRING_TABLE, elf.RELOCATIONS, elf.EXTENDED_INDICES)


def difference(one: elf.Object, other: elf.Object) -> str | None:
    """The first thing in which they differ: a section, a symbol or a relocation."""
    for old, new in zip_longest(_sections(one), _sections(other)):
        if not (old and new) or old[:2] != new[:2]:
            return f"the section {(old or new)[0]}"
        if old != new:
            pairs = enumerate(zip_longest(old[2], new[2]))
            return f"the bytes at {old[0]}+{next(at for at, (a, b) in pairs if a != b):#x}"
    if odd := _symbols(one) ^ _symbols(other):
        return f"the symbol {min(odd)[0]}"
    if odd := _relocations(one) ^ _relocations(other):
        section, offset, *_ = min(odd, key=lambda row: row[:2])
        return f"the relocation at {decode(one.section_names[section])}+{offset:#x}"
    return None


def _sections(built: elf.Object) -> Iterator[tuple[str, tuple[int, ...], bytes]]:
    rows = built.sections[["type", "flags", "alignment", "entry", "offset", "size"]].tolist()
    for name, (kind, *traits, offset, size) in zip(built.section_names, rows, strict=True):
        if kind == elf.NO_BYTES:
            yield decode(name), (kind, *traits, size), b""
        elif kind not in _TABLES:
            yield decode(name), (kind, *traits), built.data[offset : offset + size]


def _symbols(built: elf.Object) -> set[tuple]:
    """Without the assembler's private labels and the names of source files."""
    rows = built.symbols[["info", "other", "section", "value", "size"]].tolist()
    return {
        (name, *row)
        for name, row in zip(built.names_of(built.symbols), rows, strict=True)
        if row[0] != elf.FILE_SYMBOL and not (row[0] >> 4 == 0 and name.startswith(".L"))
    }


def _relocations(built: elf.Object) -> set[tuple]:
    is_placed = (built.symbols["info"] >> 4 == 0) & (built.symbol_sections > 0)
    names = built.names_of(built.symbols)
    keys = [
        int(address) if is_local else name
        for name, address, is_local in zip(names, built.symbol_addresses, is_placed, strict=True)
    ]
    return {
        (section, offset, kind, keys[symbol], addend)
        for section, table in built.relocation_tables()
        for offset, kind, symbol, addend in table.tolist()
    }
