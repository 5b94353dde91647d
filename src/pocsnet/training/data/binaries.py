"""The machine code inside ELF files and archives, and who compiled it."""

import struct
from collections.abc import Iterator
from pathlib import Path

from pocsnet.asm import elf
from pocsnet.asm.isa import ISA_NAMES, installed_isas
from pocsnet.errors import InputError

ELF_MAGIC = b"\x7fELF"
ARCHIVE_MAGIC = b"!<arch>\n"
ARCHIVE_HEADER = 60
PROGRAM_DATA, EXECUTABLE = 1, 4  # a section type and a section flag

# Text that other compilers leave even in a stripped file.
OTHER_COMPILERS = (
    b"Go buildinf:",
    b"clang version ",
    b"/rustc/",
    b"library/core/src/",
    b"caml_call_gc",
    b"stg_upd_frame",
    b"FPC_",
)


def is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(ARCHIVE_MAGIC)).startswith((ELF_MAGIC, ARCHIVE_MAGIC))


def code_sections(data: bytes) -> dict[str, list[bytes]]:
    """The code sections of an ELF file or of an archive of them, by instruction set."""
    sections: dict[str, list[bytes]] = {}
    for member in _archive_members(data) if data.startswith(ARCHIVE_MAGIC) else [data]:
        if member.startswith(ELF_MAGIC):
            binary = _read_elf(member)
            sections.setdefault(binary.machine, []).extend(_code_in(binary))
    return sections


def is_built_by_gcc(data: bytes) -> bool:
    """A judgement from traces; it errs towards no."""
    if any(trace in data for trace in OTHER_COMPILERS):
        return False
    # Distributions strip the section that names the compiler, so clang is known by its idioms.
    idioms = [pair for isa in installed_isas() for pair in isa.scanner.idioms]
    gcc, clang = (sum(data.count(bytes.fromhex(pair[side])) for pair in idioms) for side in (0, 1))
    return clang <= gcc / 2


def _code_in(binary: elf.Object) -> list[bytes]:
    """The code sections, except for the stubs that the linker writes."""
    found, room = [], len(binary.data)
    table = binary.sections[["type", "flags", "offset", "size"]].tolist()
    for name, (kind, flags, offset, size) in zip(binary.section_names, table, strict=True):
        if kind == PROGRAM_DATA and flags & EXECUTABLE and not name.startswith((b".plt", b".iplt")):
            room -= size
            if room < 0 or not 0 <= offset <= offset + size <= len(binary.data):
                raise InputError("damaged ELF file (its code sections do not fit in it)")
            found.append(binary.data[offset : offset + size])
    return found


def _read_elf(data: bytes) -> elf.Object:
    if not data.startswith(elf.MAGIC):
        raise InputError("only 64-bit little-endian ELF files are supported")
    try:
        binary = elf.read_object(data)
    except (struct.error, ValueError, IndexError, OverflowError) as error:
        raise InputError("damaged ELF file (cannot read its section table)") from error
    if binary.machine not in ISA_NAMES:
        raise InputError(f"its instruction set is none of {', '.join(ISA_NAMES)}")
    return binary


def _archive_members(data: bytes) -> Iterator[bytes]:
    position = len(ARCHIVE_MAGIC)
    while position < len(data):
        start = position + ARCHIVE_HEADER
        size, end_mark = data[start - 12 : start - 2].strip(), data[start - 2 : start]
        if end_mark != b"`\n" or not size.isdigit() or start + int(size) > len(data):
            raise InputError(f"damaged archive (at byte {position})")
        yield data[start : start + int(size)]
        position = start + int(size) + int(size) % 2
