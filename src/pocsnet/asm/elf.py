"""The tables of a little-endian ELF64 object, as arrays.

A probe has a symbol for every instruction, and pyelftools takes longer to import, let alone to
parse those one by one, than the whole of scheduling a small file.
"""

import struct
from dataclasses import dataclass

import numpy as np

from pocsnet.asm.source import decode

MAGIC = b"\x7fELF\x02\x01"
MACHINES = {62: "x86_64", 183: "aarch64", 243: "riscv64"}
SYMBOL_TABLE, RELOCATIONS, EXTENDED_INDICES = 2, 4, 18
THREAD_LOCAL_SYMBOL = 6
WRITABLE_SECTION, CODE_SECTION, THREAD_LOCAL_SECTION = 1, 4, 0x400
_ESCAPE = 0xFFFF

_SECTION = np.dtype(
    {
        "names": ["name", "type", "flags", "address", "offset", "size", "link", "info"],
        "formats": ["<u4", "<u4", "<u8", "<u8", "<i8", "<i8", "<u4", "<u4"],
        "itemsize": 64,
    }
)
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<i8", "<u8"],
    }
)
_RELOCATION = np.dtype([("offset", "<i8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])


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
        starts = (self.symbol_names + self.symbols["name"][chosen].astype(np.int64)).tolist()
        return frozenset(decode(self.data[at : self.data.index(0, at)]) for at in starts)

    def relocations(self) -> tuple[np.ndarray, np.ndarray]:
        """The offset in `data` and the symbol of every relocation, by offset."""
        offsets, symbols = [np.zeros(0, np.int64)], [np.zeros(0, np.uint32)]
        for section in self.sections[self.sections["type"] == RELOCATIONS]:
            table = _table(self.data, section, _RELOCATION)
            table = table[table["symbol"] != 0]  # RISC-V's relaxation marks name no address
            offsets.append(table["offset"] + self.sections["offset"][section["info"]])
            symbols.append(table["symbol"])
        offset, symbol = np.concatenate(offsets), np.concatenate(symbols)
        order = np.argsort(offset, kind="stable")
        return offset[order], symbol[order]


def read_object(data: bytes) -> Object:
    machine, start, count, names = struct.unpack_from("<18xH20xQ12xHH", data)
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
        data, MACHINES.get(machine, "?"), sections, section_names, symbols, homes, symbol_names
    )


def _table(data: bytes, section: np.void, row: np.dtype) -> np.ndarray:
    return np.frombuffer(data, row, section["size"] // row.itemsize, section["offset"])
