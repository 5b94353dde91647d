"""Finding the instructions of machine code and its control flow, without decoding operands.

Mining keeps few of the blocks that it sees, so a full decode would waste nearly all of its time.
"""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import iced_x86 as iced
import numpy as np


class Kind(IntEnum):
    PLAIN = 0
    BRANCH = 1  # direct, conditional or not
    CLOSING = 2  # calls, returns, indirect jumps, traps and repeated string instructions
    PADDING = 3  # alignment or a landing mark: belongs to no block, and an entry point follows
    INVALID = 4  # data among the code


class Scan(NamedTuple):
    isa: str
    code: bytes  # the input, with every pc-relative displacement set to zero
    offsets: np.ndarray  # where each instruction starts, and then where the last one ends
    kinds: np.ndarray
    targets: np.ndarray  # the offset that each BRANCH goes to


class Pattern(NamedTuple):
    """The instructions with `word & mask == value`. A later pattern overrides an earlier one."""

    mask: int
    value: int
    kind: Kind
    # The displacement, from its lowest bits to its sign: (bit of the word, width) for each piece.
    pieces: tuple[tuple[int, int], ...] = ()


AARCH64 = (
    Pattern(0x1F000000, 0x10000000, Kind.PLAIN, ((29, 2), (5, 19))),  # adr, adrp
    Pattern(0x3B000000, 0x18000000, Kind.PLAIN, ((5, 19),)),  # literal loads
    Pattern(0xFC000000, 0x14000000, Kind.BRANCH, ((0, 26),)),  # b
    Pattern(0xFF000000, 0x54000000, Kind.BRANCH, ((5, 19),)),  # b.cond
    Pattern(0x7E000000, 0x34000000, Kind.BRANCH, ((5, 19),)),  # cbz, cbnz
    Pattern(0x7E000000, 0x36000000, Kind.BRANCH, ((5, 14),)),  # tbz, tbnz
    Pattern(0xFC000000, 0x94000000, Kind.CLOSING, ((0, 26),)),  # bl
    Pattern(0xFE000000, 0xD6000000, Kind.CLOSING),  # br, blr, ret
    Pattern(0xFF000000, 0xD4000000, Kind.CLOSING),  # svc, brk
    Pattern(0xFFFFFFFF, 0xD503201F, Kind.PADDING),  # nop
    Pattern(0xFFFFFF3F, 0xD503241F, Kind.PADDING),  # bti
    Pattern(0x9E000000, 0x00000000, Kind.INVALID),  # udf and reserved
    Pattern(0x1A000000, 0x02000000, Kind.INVALID),  # unallocated
)
RISCV_JAL = ((21, 10), (20, 1), (12, 8), (31, 1))
RISCV_C_J = ((3, 3), (11, 1), (2, 1), (7, 1), (6, 1), (9, 2), (8, 1), (12, 1))
RISCV64 = (
    Pattern(0x007F, 0x0017, Kind.PLAIN, ((12, 20),)),  # auipc
    Pattern(0x007F, 0x0063, Kind.BRANCH, ((8, 4), (25, 6), (7, 1), (31, 1))),  # beq and the like
    Pattern(0x007F, 0x006F, Kind.CLOSING, RISCV_JAL),  # jal
    Pattern(0x0FFF, 0x006F, Kind.BRANCH, RISCV_JAL),  # j
    Pattern(0x007F, 0x0067, Kind.CLOSING, ((20, 12),)),  # jalr
    Pattern(0x707F, 0x0073, Kind.CLOSING),  # ecall, ebreak
    Pattern(0xE003, 0xA001, Kind.BRANCH, RISCV_C_J),  # c.j
    Pattern(0xC003, 0xC001, Kind.BRANCH, ((3, 2), (10, 2), (2, 1), (5, 2), (12, 1))),  # c.beqz
    Pattern(0xE07F, 0x8002, Kind.CLOSING),  # c.jr, c.jalr, c.ebreak
    Pattern(0xFFFFFFFF, 0x0013, Kind.PADDING),  # nop
    Pattern(0xFFFFFFFF, 0x0001, Kind.PADDING),  # c.nop
    Pattern(0xFFFFFFFF, 0x0000, Kind.INVALID),  # c.unimp
    Pattern(0x001F, 0x001F, Kind.INVALID),  # longer than 32 bits
)


def _match(words: np.ndarray, patterns: tuple[Pattern, ...]) -> tuple[np.ndarray, ...]:
    """Each word's kind, its signed displacement, and the word without that displacement."""
    kinds = np.zeros(len(words), np.int8)
    displacements = np.zeros(len(words), np.int64)
    cleared = words.copy()
    for pattern in patterns:
        found = np.flatnonzero(words & pattern.mask == pattern.value)
        kinds[found] = pattern.kind
        matches = words[found].astype(np.int64)
        value, bits, field = np.zeros_like(matches), 0, 0
        for low, width in pattern.pieces:
            value |= (matches >> low & (1 << width) - 1) << bits
            field |= (1 << width) - 1 << low
            bits += width
        if bits:
            displacements[found] = value - (value >> bits - 1 << bits)
            cleared[found] = matches & ~field
    return kinds, displacements, cleared


def _scan_aarch64(code: bytes) -> Scan:
    words = np.frombuffer(code, "<u4", len(code) // 4)
    kinds, displacements, cleared = _match(words, AARCH64)
    offsets = 4 * np.arange(len(words) + 1)
    return Scan("aarch64", cleared.tobytes(), offsets, kinds, offsets[:-1] + 4 * displacements)


def _scan_riscv64(code: bytes) -> Scan:
    count = len(code) // 2
    halves = np.frombuffer(code[: 2 * count] + b"\0\0", "<u2").copy()
    # A half that does not end in 0b11 is the last of its instruction, and in a run of halves that
    # do, every other one starts an instruction. So no sequential pass is needed.
    is_wide = halves & 3 == 3
    index = np.arange(count + 1)
    run_start = np.maximum.accumulate(np.where(np.roll(is_wide, 1), 0, index))
    bounds = np.flatnonzero((index - run_start) % 2 == 0)
    starts, wide = bounds[:-1], is_wide[bounds[:-1]]
    words = halves[starts] | np.where(wide, halves[starts + 1].astype(np.uint32) << 16, 0)
    kinds, displacements, cleared = _match(words, RISCV64)
    halves[starts] = cleared & 0xFFFF
    halves[starts[wide] + 1] = cleared[wide] >> 16
    return Scan("riscv64", halves[:-1].tobytes(), 2 * bounds, kinds, 2 * (starts + displacements))


X86_PADDING = (iced.Mnemonic.NOP, iced.Mnemonic.ENDBR64)
X86_BRANCHES = (iced.FlowControl.CONDITIONAL_BRANCH, iced.FlowControl.UNCONDITIONAL_BRANCH)


@cache
def _x86_table() -> np.ndarray:
    """For each of iced's opcodes: kind, whether it can repeat, and bytes of branch displacement."""
    opcodes = {name: value for name, value in vars(iced.Code).items() if name.isupper()}
    table = np.zeros((max(opcodes.values()) + 1, 3), np.int8)
    probe = iced.Instruction()
    for name, opcode in opcodes.items():
        probe.code = opcode
        bits = re.search(r"_REL(\d+)", name)
        table[opcode] = (
            _x86_kind(probe),
            probe.is_string_instruction,
            int(bits[1]) // 8 if bits else 0,
        )
    return table


def _x86_kind(instruction: iced.Instruction) -> Kind:
    if instruction.is_invalid:
        return Kind.INVALID
    if instruction.mnemonic in X86_PADDING:
        return Kind.PADDING
    if instruction.flow_control in X86_BRANCHES:
        return Kind.BRANCH
    goes_on = instruction.flow_control == iced.FlowControl.NEXT
    return Kind.PLAIN if goes_on and instruction.mnemonic != iced.Mnemonic.HLT else Kind.CLOSING


def _scan_x86_64(code: bytes) -> Scan:
    decoder = iced.Decoder(64, code, ip=len(code))  # so that no backward target wraps around
    fields = attrgetter("code", "len", "memory_base", "near_branch_target")
    table = np.fromiter(chain.from_iterable(map(fields, decoder)), np.uint64).view(np.int64)
    opcodes, sizes, bases, targets = table.reshape(-1, 4).T
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    kinds, is_string, branch_bytes = _x86_table()[opcodes].T

    cleared = bytearray(code)
    second_look = np.flatnonzero(is_string | (bases == iced.Register.RIP))
    for index, offset in zip(second_look.tolist(), offsets[second_look].tolist(), strict=True):
        decoder.position = offset
        instruction = decoder.decode()
        if instruction.is_ip_rel_memory_operand:
            field = offset + decoder.get_constant_offsets(instruction).displacement_offset
            cleared[field : field + 4] = bytes(4)
        elif instruction.has_rep_prefix or instruction.has_repne_prefix:
            kinds[index] = Kind.CLOSING

    for byte in range(1, 5):  # a direct branch or call ends in its displacement
        np.frombuffer(cleared, np.uint8)[offsets[1:][branch_bytes >= byte] - byte] = 0
    return Scan("x86_64", bytes(cleared), offsets, kinds, targets - len(code))


class Scanner(NamedTuple):
    scan: Callable[[bytes], Scan]
    alignment: int
    separator: bytes  # no-ops long enough that a truncated instruction cannot reach past them


SCANNERS = {
    "aarch64": Scanner(_scan_aarch64, 4, bytes.fromhex("1f2003d5")),
    "riscv64": Scanner(_scan_riscv64, 2, bytes.fromhex("01000100")),
    "x86_64": Scanner(_scan_x86_64, 1, b"\x66" * 14 + b"\x90"),
}


def scan_pieces(isa: str, pieces: Sequence[bytes]) -> tuple[Scan, np.ndarray]:
    """Scan unrelated pieces of code in one pass. Also returns the offset at which each starts."""
    scan, alignment, separator = SCANNERS[isa]
    padded = [piece[: len(piece) - len(piece) % alignment] + separator for piece in pieces]
    return scan(b"".join(padded)), np.cumsum([0, *map(len, padded)])[:-1]


class Blocks(NamedTuple):
    """Block i is the instructions `first[i]:last[i]`, closed by those in `last[i]:end[i]`."""

    first: np.ndarray
    last: np.ndarray
    end: np.ndarray
    is_loop: np.ndarray

    def select(self, mask: np.ndarray) -> "Blocks":
        return Blocks(*(column[mask] for column in self))


def cut(scan: Scan) -> Blocks:
    """Cut at branch targets, after every transfer of control, and around padding."""
    offsets, kinds = scan.offsets, scan.kinds
    # A displacement that awaits the linker is zero, so the branch seems to go to itself.
    targets = np.where((kinds == Kind.BRANCH) & (scan.targets != offsets[:-1]), scan.targets, -1)
    is_target = np.zeros(offsets[-1] + 1, bool)
    is_target[targets[(targets >= 0) & (targets < len(is_target))]] = True
    is_first = is_target[offsets]
    is_first[1:] |= np.isin(kinds, (Kind.BRANCH, Kind.CLOSING, Kind.PADDING))
    is_first[:-1] |= kinds == Kind.PADDING
    is_first[[0, -1]] = True
    bounds = np.flatnonzero(is_first)
    first, end = bounds[:-1], bounds[1:]
    last = end - (kinds[end - 1] != Kind.PLAIN)
    blocks = Blocks(first, last, end, is_loop=targets[end - 1] == offsets[first])
    return blocks.select((last > first) & is_code(scan, blocks))


def is_code(scan: Scan, blocks: Blocks) -> np.ndarray:
    """Which blocks hold nothing but valid instructions."""
    invalid_before = np.concatenate([[0], np.cumsum(scan.kinds == Kind.INVALID)])
    return invalid_before[blocks.end] == invalid_before[blocks.first]
