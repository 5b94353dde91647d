"""From a user's files to distinct blocks, split by program."""

import csv
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pocsnet.errors import InputError
from pocsnet.training.data import binaries
from pocsnet.training.data.records import Record, Split
from pocsnet.training.data.scanning import SCANNERS, Blocks, Kind, Scan, cut, is_code, scan_pieces

SHORTEST = 2  # a single instruction has no order to learn
VALIDATION_SHARE = 0.1
MAGICS = (binaries.ELF_MAGIC, binaries.ARCHIVE_MAGIC)

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Filter:
    """Which blocks to keep."""

    lengths: tuple[int, ...] = ()  # without the closing branch; empty for any length
    gcc_only: bool = False  # pass over binaries that another compiler built


class Miner:
    """Collects blocks file by file. A block belongs to the first program in which it is seen."""

    def __init__(self, wanted: Filter, warn: Warn, known: Iterable[Record] = ()) -> None:
        self.records: list[Record] = []
        self.instructions = 0  # scanned so far
        self._wanted = wanted
        self._warn = warn
        self._seen: dict[str, set[bytes]] = {isa: set() for isa in SCANNERS}
        for record in known:
            self._seen[record.isa].add(record.code)

    def add(self, path: Path, program: str) -> None:
        """Mine one file. A damaged one is reported, and contributes nothing."""
        try:
            found = list(self._read(path))
        except (InputError, OSError, UnicodeError, csv.Error) as error:
            self._warn(f"skipped {path}: {error}")
            return
        for isa, scan, blocks in found:
            self.instructions += len(scan.kinds)
            self._keep(isa, scan, blocks, program)

    def _read(self, path: Path) -> Iterator[tuple[str, Scan, Blocks]]:
        if path.suffix.lower() == ".csv":
            yield "x86_64", *_read_bhive(path, self._warn)
        elif _is_binary(path):
            data = path.read_bytes()
            if not self._wanted.gcc_only or binaries.is_built_by_gcc(data):
                for isa, sections in binaries.code_sections(data).items():
                    scan, _ = scan_pieces(isa, sections)
                    yield isa, scan, cut(scan)
        else:
            raise InputError("not an ELF file, an archive, a .s file or a BHive .csv file")

    def _keep(self, isa: str, scan: Scan, blocks: Blocks, program: str) -> None:
        lengths = blocks.last - blocks.first
        wanted = self._wanted.lengths
        blocks = blocks.select(np.isin(lengths, wanted) if wanted else lengths >= SHORTEST)
        bounds = (scan.offsets[bound] for bound in (blocks.first, blocks.last, blocks.end))
        columns = (*bounds, blocks.last - blocks.first, blocks.is_loop)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        seen = self._seen[isa]
        for start, branch, end, length, is_loop in rows:
            code = scan.code[start:branch]
            if code not in seen:
                seen.add(code)
                self.records.append(
                    Record(isa, code, length, scan.code[branch:end], is_loop, program)
                )


def find_files(path: Path) -> list[Path]:
    """`path` itself, or the files below it that can be mined. Links inside it are not followed."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sorted(
        file
        for file in files
        if not file.is_symlink()
        and file.is_file()
        and os.access(file, os.R_OK)
        and (file.suffix.lower() in (".s", ".csv") or _is_binary(file))
    )


def program_name(path: Path) -> str:
    """One name for `libz.a` and `libz.so.1.3`, and one for `inflate.s` and `inflate.o`."""
    name = os.fsencode(path.name).decode(errors="replace")
    return name.partition(".")[0] or name


def split_by_program(
    records: Sequence[Record], share: float = VALIDATION_SHARE, seed: int = 0
) -> list[Record]:
    """Set whole programs aside for validation, until they hold about `share` of the blocks."""
    sizes = Counter(record.source for record in records)
    room = share * len(records)
    held_out = set()
    for program in sorted(sizes, key=lambda name: stable_hash(name, seed)):
        if sizes[program] <= room:
            held_out.add(program)
            room -= sizes[program]
    if share > 0 and not held_out and len(sizes) > 1:
        held_out.add(min(sizes, key=sizes.__getitem__))
    return [
        record._replace(split=Split.VALIDATION if record.source in held_out else Split.TRAIN)
        for record in records
    ]


def stable_hash(name: str, seed: int) -> bytes:
    """A sort key that shuffles names alike on every machine, whatever other names there are."""
    return hashlib.sha256(f"{seed}:{name}".encode()).digest()


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(binaries.ARCHIVE_MAGIC)).startswith(MAGICS)


def _read_bhive(path: Path, warn: Warn) -> tuple[Scan, Blocks]:
    """Rows of `hex,frequency`, each a whole x86-64 block. A bad row is reported and skipped."""
    rows: dict[int, bytes] = {}
    bad_lines = []
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        for row in reader:
            try:
                if code := bytes.fromhex(row[0] if row else ""):
                    rows[reader.line_num] = code
            except ValueError:
                bad_lines.append(reader.line_num)
    if not rows:
        raise InputError("no row has the form hex,frequency")

    scan, starts = scan_pieces("x86_64", list(rows.values()))
    stops = starts + [len(code) for code in rows.values()]
    first, end = np.searchsorted(scan.offsets, [starts, stops])
    last = end - np.isin(scan.kinds[end - 1], (Kind.BRANCH, Kind.CLOSING))
    blocks = Blocks(first, last, end, is_loop=np.zeros(len(rows), bool))
    whole = (scan.offsets[first] == starts) & (scan.offsets[end] == stops) & is_code(scan, blocks)
    if bad_lines := sorted(bad_lines + np.array(list(rows))[~whole].tolist()):
        warn(
            f"{path}:{bad_lines[0]}: not x86-64 code in hexadecimal; "
            f"rows skipped in this file: {len(bad_lines)}"
        )
    return scan, blocks.select(whole)
