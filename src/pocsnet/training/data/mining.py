"""From a user's files to distinct blocks."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pocsnet.asm.isa import ISA_NAMES
from pocsnet.asm.isa.scanning import Kind, Scan
from pocsnet.errors import InputError
from pocsnet.training.data import binaries
from pocsnet.training.data.listings import read_assembly, read_bhive
from pocsnet.training.data.records import Record
from pocsnet.training.data.scanning import Blocks, cut, scan_pieces

SHORTEST = 2  # a single instruction has no order to learn
LISTING_SUFFIXES = (".s", ".csv")


@dataclass(frozen=True)
class Filter:
    """Which blocks to keep."""

    lengths: tuple[int, ...] = ()  # without the closing branch; empty for any length
    gcc_only: bool = False  # pass over binaries that another compiler built
    isas: tuple[str, ...] = ISA_NAMES


class Miner:
    """Collects blocks file by file. A block belongs to the first program in which it is seen."""

    def __init__(
        self, wanted: Filter, warn: Callable[[str], None], excluded: Iterable[Record] = ()
    ) -> None:
        self.records: list[Record] = []
        self.instructions = 0  # scanned so far, padding apart
        self._wanted = wanted
        self._warn = warn
        self._seen: dict[str, set[bytes]] = {isa: set() for isa in ISA_NAMES}
        for record in excluded:
            self._seen[record.isa].add(record.code)

    def add(self, path: Path, program: str) -> None:
        """Mine one file. A damaged one is reported, and contributes nothing."""
        try:
            found = self._read(path)
        except OSError as error:
            self._warn(f"skipped {path}: {error.strerror}")
        except InputError as error:
            self._warn(f"skipped {error}")
        else:
            for scan, blocks in found:
                if scan.isa in self._wanted.isas:
                    self.instructions += int((scan.kinds != Kind.PADDING).sum())
                    self._keep(scan, blocks, program)

    def _read(self, path: Path) -> list[tuple[Scan, Blocks]]:
        if binaries.is_binary(path):
            data = path.read_bytes()
            try:
                sections = binaries.code_sections(data)
                isas = [isa for isa in self._wanted.isas if isa in sections]
                if not isas or (self._wanted.gcc_only and not binaries.is_built_by_gcc(data)):
                    return []
                scans = [scan_pieces(isa, sections[isa])[0] for isa in isas]
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
            return [(scan, cut(scan)) for scan in scans]
        if path.suffix.lower() == ".s":
            return [read_assembly(path)]
        if path.suffix.lower() == ".csv":
            return [read_bhive(path, self._warn)]
        raise InputError(f"{path}: not an ELF file, an archive, a .s file or a BHive .csv file")

    def _keep(self, scan: Scan, blocks: Blocks, program: str) -> None:
        lengths, wanted = blocks.last - blocks.first, self._wanted.lengths
        blocks = blocks.select(np.isin(lengths, wanted) if wanted else lengths >= SHORTEST)
        bounds = (scan.offsets[bound] for bound in (blocks.first, blocks.last, blocks.end))
        columns = (*bounds, blocks.last - blocks.first, blocks.is_loop)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        seen = self._seen[scan.isa]
        for start, branch, end, length, is_loop in rows:
            code = scan.code[start:branch]
            if code not in seen:
                seen.add(code)
                closing = scan.code[branch:end]
                self.records.append(Record(scan.isa, code, length, closing, is_loop, program))


def find_files(path: Path, suffixes: tuple[str, ...] = LISTING_SUFFIXES) -> list[Path]:
    """`path` itself, or the binaries below it and the files with these suffixes."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sorted(
        file
        for file in files
        if os.access(file, os.R_OK)
        and file.is_file()
        and (file.suffix.lower() in suffixes or binaries.is_binary(file))
    )


def programs_in(
    paths: Iterable[Path], by_path: bool = False, suffixes: tuple[str, ...] = LISTING_SUFFIXES
) -> dict[Path, str]:
    """Each file to mine, once however many links lead to it, with the name of its program."""
    programs: dict[Path, tuple[Path, str]] = {}
    for path in paths:
        for file in find_files(path, suffixes):
            real = file.resolve()
            programs.setdefault(real, (file, _printable(str(path)) if by_path else _stem(real)))
    return dict(programs.values())


def _stem(file: Path) -> str:
    """One name for `libz.a` and `libz.so.1.3`, and one for `inflate.s` and `inflate.o`."""
    return _printable(file.name.partition(".")[0] or file.name)


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
