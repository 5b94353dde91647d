"""AArch64. Capstone spells each instruction, and tables say what its operands are for.

Capstone's own operand details cost ten times as much to fetch from Python, and are wrong for some
tied operands, so only its canonical spelling is read.
"""

import re
from itertools import starmap
from typing import NamedTuple

import capstone

from pocsnet.asm.isa.aarch64 import kinds
from pocsnet.asm.isa.decoding import disassemble, interning, mask_of, signed, undecoded
from pocsnet.asm.isa.instruction import NO_REGISTER, Access, Barrier, Flow, Instruction, Move, Trap
from pocsnet.asm.isa.target import Sum

# The four flags are one register: whatever writes only some of them is a barrier.
NAMES = (*(f"x{n}" for n in range(31)), "sp", *(f"v{n}" for n in range(32)), "nzcv")
FP, LR, SP, V0, _NZCV = 29, 30, 31, 32, 64
_NUMBER_OF = {
    **{f"{width}{n}": n for width in "xw" for n in range(31)},
    **{f"{width}{n}": V0 + n for width in "bhsdqvz" for n in range(32)},
    "sp": SP,
    "wsp": SP,
}
_UNNAMED_POINTERS = (16, 17, LR, SP)  # what the hint forms of pointer authentication may use
_BYTES = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8, "x": 8, "q": 16}

_capstone = capstone.Cs(capstone.CS_ARCH_AARCH64, capstone.CS_MODE_ARM)
_registers = re.compile(r"\b(?:[xwbhsdqvz]\d+|w?sp|[xw]zr)\b").findall
_is_scalable = re.compile(r"\b(?:z[\dat]|pn?\d)").search
_arrangement = re.compile(r"\.(\d*)([bhsd])").search
_address = re.compile(
    r"\[(\w+)(?:, #(\S+)|, ([xw]\w+)(?:, (\w+)(?: #(\d))?)?)?\](?:(!)|, #(\S+)|, (x\d+))?$"
).search
_constant_add = re.compile(r"(?:x\d+|sp), (?:x\d+|sp)(?:, #(\w+)(, lsl #12)?)?").fullmatch
_OPERATION = "(?:add|clr|eor|set|[su]m(?:ax|in))"
_atomic_form = re.compile(
    r"(?:(?P<load>lda?x[rp]|ldl?ar|ldapu?r)|(?P<store>stl[lu]?r)|(?P<exclusive>stl?x[rp])"
    rf"|(?P<compare>casp?a?l?)|(?P<exchange>(?:swp|ld{_OPERATION})a?l?)"
    rf"|(?P<update>st{_OPERATION}l?))(?:s?[bh])?"
).fullmatch
_sum = re.compile(r"(add|sub) x\d+, x\d+, [xw]\d+(?:, (?:lsl|[su]xt.)(?: #(\d))?)?").fullmatch


class _Effects(NamedTuple):
    sources: list[int]
    results: list[int]
    accesses: tuple[Access, ...] = ()
    moves: tuple[Move, ...] = ()
    barrier: Barrier = Barrier.NONE
    tied: int = 0


def _split(code: bytes) -> list[bytes]:
    return [code] if len(code) == 4 else [code[at : at + 4] for at in range(0, len(code), 4)]


def _describe(code: bytes, mnemonic: str, operands: str) -> Instruction:
    if not mnemonic:
        return undecoded(code)
    names = _registers(operands)
    kind, flow, target = kinds.KINDS.get(mnemonic), Flow.NEXT, None
    pc_relative = mnemonic in ("adr", "adrp")

    if ("z" in operands or "p" in operands) and _is_scalable(operands):
        effects = _barrier(mnemonic, operands, names)._replace(barrier=Barrier.SCALABLE)
        pc_relative = False  # SVE has an `adr` of its own
    elif kind is None and mnemonic in kinds.FLOWS:
        flow = kinds.FLOWS[mnemonic]
        effects = _control(flow, names)
        if flow in (Flow.BRANCH, Flow.JUMP) or mnemonic == "bl":
            target = signed(int(operands.split()[-1], 0))
    elif kind is None and (form := _atomic_form(mnemonic)) and operands[-1] == "]":
        effects = _atomic(form, operands, _numbers(names[-1:])[0], names[:-1])
    elif kind is None:
        effects = _barrier(mnemonic, operands, names)
    elif kind < kinds.LOAD:
        effects = _arithmetic(kind, mnemonic, operands, names)
    else:
        effects = _transfer(kind, mnemonic, operands, names)
        pc_relative = "[" not in operands

    sources, results, accesses, moves, barrier, tied = effects
    if mnemonic in kinds.READ_FLAGS:
        sources.append(_NZCV)
    if mnemonic in kinds.WRITE_FLAGS:
        results.append(_NZCV)
    return Instruction(
        code,
        mnemonic,
        f"{mnemonic} {operands}" if operands else mnemonic,
        mask_of(sources),
        mask_of(results),
        tuple(sources),
        tuple(results),
        accesses,
        moves,
        flow,
        target,
        pc_relative,
        barrier,
        tied,
        trap=Trap.FLOAT if mnemonic in kinds.FLOAT_ARITHMETIC else Trap.NEVER,
    )


def _numbers(names: list[str]) -> list[int]:
    return [_NUMBER_OF[name] for name in names if name in _NUMBER_OF]


def _arithmetic(kind: int, mnemonic: str, operands: str, names: list[str]) -> _Effects:
    if kind == kinds.COMPARE:
        return _Effects(_numbers(names), [])
    results = _numbers(names[:1])
    # A lane insert keeps the other lanes; the vector forms of orr and bic with an immediate update.
    keeps = "]," in operands[:12] or (len(names) == 1 and mnemonic in ("orr", "bic"))
    if keeps or kind == kinds.UPDATE:
        return _Effects(_numbers(names), results, tied=mask_of(results))
    sources = _numbers(names[1:])
    if mnemonic in ("mov", "add", "sub", "adds", "subs") and (added := _constant_add(operands)):
        offset = int(added[1] or "0", 0) << (12 if added[2] else 0)
        move = Move(results[0], sources[0], -offset if mnemonic[0] == "s" else offset)
        return _Effects(sources, results, (), (move,))
    return _Effects(sources, results)


def _transfer(kind: int, mnemonic: str, operands: str, names: list[str]) -> _Effects:
    loads = kind == kinds.LOAD
    address = _address(operands)
    if address is None:  # a literal in the code
        offset = signed(int(operands.split()[-1], 0))
        access = Access(
            True, False, NO_REGISTER, NO_REGISTER, offset, _size(mnemonic, operands, names)
        )
        return _Effects([], _numbers(names), (access,))

    base_name, displacement, index_name, extend, shift, pre, post, post_name = address.groups()
    count = len(names) - (2 if index_name or post_name else 1)
    data, base = _numbers(names[:count]), _NUMBER_OF[base_name]
    offset = int(displacement, 0) if displacement else 0
    access = Access(
        loads,
        not loads,
        base,
        _NUMBER_OF.get(index_name, NO_REGISTER),
        offset,
        _size(mnemonic, operands, names[:count]),
        1 << int(shift) if shift else 1,
        extend if extend in ("sxtw", "uxtw") else "",
    )
    results = data if loads else []
    tied = mask_of(results) if "}[" in operands else 0  # a load into one lane
    sources = _numbers(names[count:] if loads and not tied else names)
    if not (pre or post or post_name):
        return _Effects(sources, results, (access,), tied=tied)
    if base in data:
        return _Effects(sources, [*results, base], (access,), (), Barrier.UNPREDICTABLE)
    moves = () if post_name else (Move(base, base, int(post, 0) if post else offset),)
    return _Effects(sources, [*results, base], (access,), moves, tied=tied | 1 << base)


def _atomic(form: re.Match[str], operands: str, base: int, data: list[str]) -> _Effects:
    """Nothing crosses it, but addresses of code are followed through it."""
    kind, half = form.lastgroup or "", len(data) // 2
    results, sources = {
        "load": (data, []),
        "exclusive": (data[:1], data[1:]),
        "compare": (data[:half], data),
        "exchange": (data[half:], data[:half]),
    }.get(kind, ([], data))
    moved = data[half:] if kind == "compare" else sources or results
    size = _BYTES[form[0][-1] if form[0][-1] in "bh" else moved[0][0]] * len(moved)
    offset = int(operands.rpartition("#")[2][:-1], 0) if "#" in operands else 0
    loads = kind not in ("store", "exclusive")
    access = Access(loads, kind != "load", base, NO_REGISTER, offset, size)
    return _Effects([*_numbers(sources), base], _numbers(results), (access,), (), Barrier.ATOMIC)


def _size(mnemonic: str, operands: str, data: list[str]) -> int:
    if not data:  # a prefetch
        return 1
    if data[0][0] == "v" and (arrangement := _arrangement(operands)):
        lanes, element = arrangement.groups()
        replicates = mnemonic[-1] == "r"
        return len(data) * _BYTES[element] * (1 if replicates or not lanes else int(lanes))
    return len(data) * (kinds.ELEMENT_SIZE.get(mnemonic) or _BYTES[data[0][0]])


def _control(flow: Flow, names: list[str]) -> _Effects:
    sources = _numbers(names)
    if flow == Flow.RETURN:
        return _Effects(sources or [LR], [])
    if flow == Flow.SYSTEM:
        return _Effects(sources, [], barrier=Barrier.TRAP)
    return _Effects(sources, [LR] if flow == Flow.CALL else [])


def _barrier(mnemonic: str, operands: str, names: list[str]) -> _Effects:
    """An estimate for timing: every register is read, and the first is written."""
    if mnemonic == "mrs" and operands.endswith(" TPIDR_EL0"):
        return _Effects([], _numbers(names))  # the thread pointer changes only at a barrier
    prefixes = kinds.BARRIER_PREFIXES.items()
    reason = next((why for start, why in prefixes if mnemonic.startswith(start)), Barrier.UNKNOWN)
    if mnemonic.startswith(("pac", "aut", "xpac")) and len(names) < 2:
        unnamed = [*_UNNAMED_POINTERS, *[15] * mnemonic.endswith("171615")]
        return _Effects([*_numbers(names), *unnamed], _numbers(names), barrier=reason)
    if mnemonic.startswith(("msr", "stlr", "stlur", "sys", "dc", "ic", "at", "tlbi")):
        return _Effects(_numbers(names), [], barrier=reason)
    return _Effects(_numbers(names), _numbers(names[:1]), barrier=reason)


def sum_of(instruction: Instruction) -> Sum | None:
    if not (found := _sum(instruction.text)):
        return None
    base, index = instruction.sources
    return Sum(base, index, (1 if found[1] == "add" else -1) << int(found[2] or 0))


def displacement(instruction: Instruction) -> int:
    return signed(int(instruction.text.split()[-1], 0)) if instruction.pc_relative else 0


decode_each = interning(_split, lambda pieces: starmap(_describe, disassemble(_capstone, pieces)))
