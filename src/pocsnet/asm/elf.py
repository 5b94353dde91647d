"""The tables of a little-endian ELF64 object, as arrays.

A probe has a symbol for every instruction, and pyelftools takes longer to import, let alone to
parse those one by one, than the whole of scheduling a small file.

An *address* is one number for a section and an offset. Each undefined symbol counts as a section.
"""

import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pocsnet.asm.directives import DEBUG_SECTIONS, UNWIND_SECTIONS
from pocsnet.asm.isa import ELF_MACHINES
from pocsnet.asm.source import decode, encode

MAGIC = b"\x7fELF\x02\x01"
SYMBOL_TABLE, STRING_TABLE, RELOCATIONS, NO_BYTES, EXTENDED_INDICES = 2, 3, 4, 8, 18
OBJECT_SYMBOL, FUNCTION_SYMBOL, FILE_SYMBOL, THREAD_LOCAL_SYMBOL, RESOLVER_SYMBOL = 1, 2, 4, 6, 10
WRITABLE_SECTION, LOADED_SECTION, CODE_SECTION, THREAD_LOCAL_SECTION = 1, 2, 4, 0x400
# The sections that only describe the code.
GENERATED = {name.encode() for name in (*DEBUG_SECTIONS, *UNWIND_SECTIONS)}
ATTRIBUTES = 0x70000003
OTHER_RELOCATIONS = (9, 0x40000014)  # REL and CREL, which are not read
_ESCAPE = 0xFFFF
_OFFSET_BITS = 40
_ZERO = 1 << _OFFSET_BITS - 1  # a negative offset stays in its section

_HEADER = struct.Struct("<18xH20xQ12xHH")  # machine; place and number of sections; their names
_SECTION = np.dtype(
    {
        "names": "name type flags address offset size link info alignment entry".split(),
        "formats": ["<u4", "<u4", "<u8", "<u8", "<i8", "<i8", "<u4", "<u4", "<u8", "<u8"],
    }
)
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<i8", "<i8"],
    }
)
_RELOCATION = np.dtype([("offset", "<i8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_RESOLVED = np.dtype([(name, "<i8") for name in ("address", "type", "symbol", "target")])


def section_of(address: int) -> int:
    return address >> _OFFSET_BITS


def section_around(address: int) -> range:
    return range(section_of(address) << _OFFSET_BITS, section_of(address) + 1 << _OFFSET_BITS)


@dataclass(frozen=True)
class Object:
    data: bytes
    machine: str
    sections: np.ndarray
    section_names: list[bytes]
    symbols: np.ndarray
    symbol_sections: np.ndarray  # 0 for a symbol that is in no section
    symbol_names: int  # where the string table starts in `data`

    def global_names(self, defined: bool) -> frozenset[str]:
        """The global and weak symbols that it defines, or those that it leaves to other files."""
        is_global = self.symbols["info"] >> 4 != 0
        return self.names(is_global & ((self.symbol_sections > 0) == defined))

    def names(self, chosen: np.ndarray) -> frozenset[str]:
        return frozenset(self.addresses_by_name(chosen))

    def addresses_by_name(self, chosen: np.ndarray) -> dict[str, int]:
        names = self.names_of(self.symbols[chosen])
        return dict(zip(names, self.symbol_addresses[chosen].tolist(), strict=True))

    def architectures(self) -> Iterator[str]:
        """The strings of its build attributes and mapping symbols, which list its extensions."""
        for kind, pattern in ((ATTRIBUTES, rb"[ -~]+"), (STRING_TABLE, rb"\$x([ -~]+)")):
            for at, size in self.sections[self.sections["type"] == kind][["offset", "size"]]:
                yield from map(decode, re.findall(pattern, self.data[at : at + size]))

    def linked_addresses(self) -> dict[str, int]:
        """Where the linker has put each symbol of an executable."""
        return dict(zip(self.names_of(self.symbols), self.symbols["value"].tolist(), strict=True))

    def with_names(self, names: Mapping[str, str]) -> bytes:
        """The file with these symbols renamed, in a longer string table at its end."""
        data = bytearray(self.data)
        sections = np.frombuffer(data, _SECTION, len(self.sections), _HEADER.unpack_from(data)[1])
        strings = bytearray()
        for table in sections[sections["type"] == SYMBOL_TABLE]:
            symbols, header = _table(data, table, _SYMBOL), sections[table["link"]]
            strings += data[header["offset"] : header["offset"] + header["size"]]
            offsets = symbols["name"]
            for number, name in enumerate(self.names_of(self.symbols)):
                if name in names:
                    offsets[number] = len(strings)
                    strings += encode(names[name]) + b"\0"
            header["offset"], header["size"] = len(data), len(strings)
        return bytes(data + strings)

    def names_of(self, symbols: np.ndarray) -> Iterator[str]:
        starts = (self.symbol_names + symbols["name"].astype(np.int64)).tolist()
        return (decode(self.data[at : self.data.index(0, at)]) for at in starts)

    @cached_property
    def symbol_addresses(self) -> np.ndarray:
        elsewhere = len(self.sections) + np.arange(len(self.symbols))
        homes = np.where(self.symbol_sections > 0, self.symbol_sections, elsewhere)
        offsets = np.where(self.symbol_sections > 0, self.symbols["value"], 0)
        return (homes << _OFFSET_BITS) + _ZERO + offsets.clip(-_ZERO, _ZERO - 1)

    def relocation_tables(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each with the number of the section that it applies to."""
        for section in self.sections[self.sections["type"] == RELOCATIONS]:
            yield int(section["info"]), _table(self.data, section, _RELOCATION)

    @cached_property
    def relocations(self) -> np.ndarray:
        """By address. The target is the address of the symbol, plus the addend."""
        parts = [np.zeros(0, _RESOLVED)]
        for section, table in self.relocation_tables():
            table = table[table["symbol"] != 0]  # marks for linker relaxation name no address
            part = np.zeros(len(table), _RESOLVED)
            part["address"] = (section << _OFFSET_BITS) + _ZERO + table["offset"]
            part["type"], part["symbol"] = table["type"], table["symbol"]
            part["target"] = self.symbol_addresses[table["symbol"]] + table["addend"].clip(
                -_ZERO // 2, _ZERO // 2
            )
            parts.append(part)
        whole = np.concatenate(parts)
        return whole[whole["address"].argsort(kind="stable")]

    def file_offsets(self, addresses: np.ndarray) -> np.ndarray:
        homes = addresses >> _OFFSET_BITS
        return self.sections["offset"][homes] + addresses - (homes << _OFFSET_BITS) - _ZERO

    def span(self, section: int) -> range:
        """The addresses at which a section has bytes."""
        start = (section << _OFFSET_BITS) + _ZERO
        return range(
            start, start + self._headers[section][1] if section < len(self._headers) else 0
        )

    def is_undefined(self, address: int) -> bool:
        """Whether it is the very address of a symbol of another file."""
        return self.is_foreign(address) and address % (2 * _ZERO) == _ZERO

    def is_foreign(self, address: int) -> bool:
        """Whether it is at some distance from such a symbol."""
        return section_of(address) >= len(self.sections)

    def section_flags(self, addresses: np.ndarray) -> np.ndarray:
        return self.sections["flags"][addresses >> _OFFSET_BITS]

    def is_executable(self, address: int) -> bool:
        section = section_of(address)
        return (
            section < len(self._headers)
            and self._headers[section][2]
            and address in self.span(section)
        )

    def is_constant(self, address: int) -> bool:
        section = section_of(address)
        return (
            section < len(self.sections) and not self.sections["flags"][section] & WRITABLE_SECTION
        )

    def bytes_at(self, address: int, count: int) -> bytes:
        """Fewer than `count` at the end of the section."""
        if address not in (span := self.span(section_of(address))):
            return b""
        start = self._headers[section_of(address)][0] + address - span.start
        return self.data[start : start + min(count, span.stop - address)]

    @cached_property
    def _headers(self) -> list[tuple[int, int, bool]]:
        """Each section's place and size in the file, and whether it holds code."""
        rows = self.sections[["offset", "size", "type", "flags"]].tolist()
        return [
            (at, size * (kind != NO_BYTES), bool(flags & CODE_SECTION))
            for at, size, kind, flags in rows
        ]


def read_object(data: bytes) -> Object:
    machine, start, count, names = _HEADER.unpack_from(data)
    first = np.frombuffer(data, _SECTION, 1, start)[0]
    sections = np.frombuffer(data, _SECTION, count or first["size"], start)
    names_at = sections["offset"][first["link"] if names == _ESCAPE else names]
    section_names = [data[at : data.index(0, at)] for at in (names_at + sections["name"]).tolist()]
    symbols, symbol_names = np.zeros(0, _SYMBOL), 0
    for table in sections[sections["type"] == SYMBOL_TABLE]:
        symbols, symbol_names = _table(data, table, _SYMBOL), int(sections["offset"][table["link"]])
    homes = np.where(symbols["section"] < 0xFF00, symbols["section"], 0).astype(np.int64)
    for table in sections[sections["type"] == EXTENDED_INDICES]:
        homes = np.where(symbols["section"] == _ESCAPE, _table(data, table, np.dtype("<u4")), homes)
    return Object(
        data, ELF_MACHINES.get(machine, "?"), sections, section_names, symbols, homes, symbol_names
    )


def _table(data: bytes | bytearray, section: np.void, row: np.dtype) -> np.ndarray:
    return np.frombuffer(data, row, section["size"] // row.itemsize, section["offset"])
