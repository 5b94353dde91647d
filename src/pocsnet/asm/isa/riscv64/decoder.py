"""Capstone spells each instruction in its expanded form, and a table gives its kind.

No arithmetic can trap: division by zero has a result, and floating point only sets flags.
"""

import re
from collections.abc import Iterator
from itertools import starmap

import capstone

from pocsnet.asm.isa.decoding import by_word, disassemble, interning, mask_of, signed, undecoded
from pocsnet.asm.isa.instruction import NO_REGISTER, Access, Barrier, Flow, Instruction, Move
from pocsnet.asm.isa.target import Sum

# Registers have their DWARF numbers. Register 0 is never read or written.
_NAMES = """
    zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4
    t5 t6 ft0 ft1 ft2 ft3 ft4 ft5 ft6 ft7 fs0 fs1 fa0 fa1 fa2 fa3 fa4 fa5 fa6 fa7 fs2 fs3 fs4 fs5
    fs6 fs7 fs8 fs9 fs10 fs11 ft8 ft9 ft10 ft11
"""
NAMES = tuple(_NAMES.split())
_NUMBER_OF = {name: register for register, name in enumerate(NAMES)}
_ZERO, RA, SP, FP = 0, 1, 2, 8

# These write their first operand, read the others, and do nothing else.
_INTEGER = """
    add addi addiw addw and andi auipc lui or ori sll slli slliw sllw slt slti sltiu sltu sra srai
    sraiw sraw srl srli srliw srlw sub subw xor xori
    div divu divuw divw mul mulh mulhsu mulhu mulw rem remu remuw remw
    add.uw sh1add sh1add.uw sh2add sh2add.uw sh3add sh3add.uw slli.uw
    andn clz clzw cpop cpopw ctz ctzw max maxu min minu orc.b orn rev8 rol rolw ror rori roriw rorw
    sext.b sext.h xnor zext.h clmul clmulh clmulr bclr bclri bext bexti binv binvi bset bseti
    czero.eqz czero.nez brev8 pack packh packw xperm4 xperm8
    aes64ds aes64dsm aes64es aes64esm aes64im aes64ks1i aes64ks2 sm3p0 sm3p1 sm4ed sm4ks
    sha256sig0 sha256sig1 sha256sum0 sha256sum1 sha512sig0 sha512sig1 sha512sum0 sha512sum1
"""
_FLOAT = """
    fadd fclass fcvt fcvtmod fdiv feq fle fleq fli flt fltq fmadd fmax fmaxm fmin fminm fmsub fmul
    fmv fnmadd fnmsub fround froundnx fsgnj fsgnjn fsgnjx fsqrt fsub
"""
_COMPUTES = frozenset(_INTEGER.split())
_FLOAT_STEMS = frozenset(_FLOAT.split())
_LOAD_SIZE = by_word({1: "lb lbu", 2: "lh lhu flh", 4: "lw lwu flw", 8: "ld fld"})
_STORE_SIZE = by_word({1: "sb", 2: "sh fsh", 4: "sw fsw", 8: "sd fsd"})
_PREFETCHES = frozenset({"prefetch.r", "prefetch.w"})
_BRANCHES = frozenset({"beq", "bne", "blt", "bge", "bltu", "bgeu"})
_TRAPS = frozenset({"ecall", "ebreak", "unimp", "mret", "sret", "dret", "mnret"})
_BARRIER_PREFIXES = {  # the first that matches counts
    ("amocas.q",): Barrier.UNKNOWN,  # it names only one register of each pair
    ("amo", "lr.", "sc."): Barrier.ATOMIC,
    ("fence", "sfence", "cbo."): Barrier.FENCE,
    ("csr",): Barrier.SYSTEM_STATE,
    ("v",): Barrier.SCALABLE,
}

_EXTENSIONS = ("C", "FD", "V", "A", "ZBA", "ZBB", "ZBC", "ZBKB", "ZBKC", "ZBKX", "ZBS")
_capstone = capstone.Cs(
    capstone.CS_ARCH_RISCV,
    capstone.CS_MODE_RISCV64 | sum(getattr(capstone, f"CS_MODE_RISCV_{e}") for e in _EXTENSIONS),
)
_capstone.syntax = capstone.CS_OPT_SYNTAX_UNCOMPRESSED_REAL
_words = re.compile(r"[^ ,()]+").findall


def _split(code: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(code):
        end = start + (4 if code[start] & 3 == 3 else 2)
        yield code[start:end]
        start = end


def _describe(code: bytes, mnemonic: str, operands: str) -> Instruction:
    if not mnemonic:
        return undecoded(code)
    words = _words(operands)
    registers = [_NUMBER_OF[word] for word in words if word in _NUMBER_OF]
    written = 1  # how many leading registers are results
    accesses: tuple[Access, ...] = ()
    moves: tuple[Move, ...] = ()
    flow, target, barrier = Flow.NEXT, None, Barrier.NONE

    if mnemonic in _COMPUTES or mnemonic.partition(".")[0] in _FLOAT_STEMS:
        if registers[0] == _ZERO:
            barrier = Barrier.HINT
        elif mnemonic == "addi" and registers[1] != _ZERO:
            moves = (Move(registers[0], registers[1], int(words[2], 0)),)
        elif mnemonic == "add" and registers.count(_ZERO) == 1:
            moves = (Move(registers[0], registers[1] or registers[2], 0),)
    elif mnemonic in _LOAD_SIZE or mnemonic in _STORE_SIZE or mnemonic in _PREFETCHES:
        stores = mnemonic in _STORE_SIZE
        size = _LOAD_SIZE.get(mnemonic) or _STORE_SIZE.get(mnemonic, 1)
        base = registers[-1] or NO_REGISTER
        accesses = (Access(not stores, stores, base, NO_REGISTER, int(words[-2], 0), size),)
        written = mnemonic in _LOAD_SIZE
    elif mnemonic in _BRANCHES:
        flow, target, written = Flow.BRANCH, signed(int(words[-1], 0)), 0
    elif mnemonic == "jal":
        flow, target = Flow.CALL if registers[0] else Flow.JUMP, signed(int(words[-1], 0))
    elif mnemonic == "jalr":
        returns = registers[1] == RA and words[1] == "0"
        flow = Flow.CALL if registers[0] else Flow.RETURN if returns else Flow.INDIRECT
    elif mnemonic in _TRAPS:
        flow, barrier = Flow.SYSTEM, Barrier.TRAP
    else:
        barrier = _why_barrier(mnemonic)
        written = bool(words) and words[0] in _NUMBER_OF and operands[0] != "("
        if barrier is Barrier.ATOMIC:
            name, width = mnemonic.split(".")[:2]
            base, size = registers[-1] or NO_REGISTER, _LOAD_SIZE[f"l{width}"]
            accesses = (Access(name != "sc", name != "lr", base, NO_REGISTER, 0, size),)

    results = tuple(filter(None, registers[:written]))
    sources = tuple(filter(None, registers[written:]))
    return Instruction(
        code,
        mnemonic,
        f"{mnemonic} {operands}" if operands else mnemonic,
        mask_of(sources),
        mask_of(results),
        sources,
        results,
        accesses,
        moves,
        flow,
        target,
        mnemonic == "auipc",
        barrier,
    )


def _why_barrier(mnemonic: str) -> Barrier:
    reasons = (why for prefixes, why in _BARRIER_PREFIXES.items() if mnemonic.startswith(prefixes))
    return next(reasons, Barrier.UNKNOWN)


def sum_of(instruction: Instruction) -> Sum | None:
    sources = instruction.sources
    if len(sources) < 2 or instruction.mnemonic not in ("add", "sub"):
        return None
    return Sum(sources[0], sources[1], 1 if instruction.mnemonic == "add" else -1)


def displacement(instruction: Instruction) -> int:
    words = _words(instruction.text)[1:]
    number = int(next((word for word in words if word not in _NUMBER_OF), "0"), 0)
    return ((number << 12) + 2**31) % 2**32 - 2**31 if instruction.pc_relative else number


decode_each = interning(_split, lambda pieces: starmap(_describe, disassemble(_capstone, pieces)))
