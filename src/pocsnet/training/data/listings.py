"""Files that give their blocks ready cut: assembly source, and BHive's tables."""

import csv
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from pocsnet.asm.isa import ISA_NAMES, get_isa, installed_isas
from pocsnet.asm.isa.scanning import Kind, Scan
from pocsnet.asm.source import read_text
from pocsnet.errors import InputError
from pocsnet.regions.program import Program, read_program
from pocsnet.training.data.scanning import Blocks, is_code, scan_pieces

INSTRUCTION_LINE = re.compile(r"^[ \t]*(?:[\w.$]+:[ \t]*)?[a-z][\w.]*[ \t].*\n?", re.I | re.M)


def read_assembly(path: Path) -> tuple[Scan, Blocks]:
    """The basic blocks of a .s file, as the scheduler finds them."""
    program = _read_for_any_isa(path)
    found = program.blocks
    pieces = [
        b"".join([one.code for step in block.steps for one in step.instructions]) for block in found
    ]
    scan, blocks, is_whole = _scan_blocks(program.isa.name, pieces)
    is_loop = np.array([block.is_loop for block in found], bool)
    return scan, blocks._replace(is_loop=is_loop).select(is_whole)


def _read_for_any_isa(path: Path) -> Program:
    text = read_text(path)
    sample = "".join(line[0] for line in islice(INSTRUCTION_LINE.finditer(text), 500))
    errors = []
    # Source does not name its instruction set, but its registers tell which to try first.
    isas = installed_isas()
    for isa in sorted(isas, key=lambda one: -len(re.findall(one.scanner.registers, sample))):
        try:
            return read_program(text, str(path), isa)
        except InputError as error:
            errors.append(error)
    for name in ISA_NAMES:
        try:
            get_isa(name)
        except InputError as missing:
            raise InputError(f"{errors[0]} ({missing})") from missing
    raise errors[0]


def read_bhive(path: Path, warn: Callable[[str], None]) -> tuple[Scan, Blocks]:
    """Rows of `hex,frequency`, each a whole x86-64 block. A bad row is reported and skipped."""
    rows: dict[int, bytes] = {}
    bad_lines = []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            for row in reader:
                try:
                    if code := bytes.fromhex(re.split("[;\t]", row[0])[0] if row else ""):
                        rows[reader.line_num] = code
                except ValueError:
                    bad_lines.append(reader.line_num)
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: not a CSV file in UTF-8: {error}") from error
    if not rows:
        raise InputError(f"{path}: no row has the form hex,frequency")
    scan, blocks, is_whole = _scan_blocks("x86_64", list(rows.values()))
    if bad_lines := sorted(bad_lines + np.array(list(rows))[~is_whole].tolist()):
        warn(
            f"{path}:{bad_lines[0]}: not x86-64 code in hexadecimal; "
            f"rows skipped in this file: {len(bad_lines)}"
        )
    return scan, blocks.select(is_whole)


def _scan_blocks(isa: str, pieces: Sequence[bytes]) -> tuple[Scan, Blocks, np.ndarray]:
    """One block for each piece, and whether that piece consists of whole, valid instructions."""
    scan, starts = scan_pieces(isa, pieces)
    stops = starts + np.array([len(piece) for piece in pieces], int)
    first, end = np.searchsorted(scan.offsets, [starts, stops])
    last = end - np.isin(scan.kinds[end - 1], (Kind.BRANCH, Kind.CLOSING))
    blocks = Blocks(first, last, end, is_loop=np.zeros(len(pieces), bool))
    is_aligned = (scan.offsets[first] == starts) & (scan.offsets[end] == stops)
    return scan, blocks, is_aligned & is_code(scan, blocks)
