"""How AArch64 loops are rewritten."""

import re

from pocsnet.asm.isa.instruction import NO_REGISTER, Instruction
from pocsnet.asm.isa.rewriting import Rewriting, Template, both_ways

_ADDRESS = re.compile(r"\[\s*([^,\[\]]+?)\s*[,\]][^\[]*$")
_STRIDED = r".*\[(\w+)\], (x\d+)"
_UNSCALED = r"(?i)(?<=^ld|^st)u(?=r)"


def _is_scaled(one: Instruction, offset: int) -> bool:
    return offset in range(0, 4096 * one.accesses[0].size, one.accesses[0].size)


def _fits(one: Instruction, offset: int, step: int) -> bool:
    size = one.accesses[0].size
    if (
        (offset and step)
        or one.accesses[0].index != NO_REGISTER
        or re.fullmatch(_STRIDED, one.text)
    ):
        return False
    if one.mnemonic[2].isdigit():  # a structure has no offset, and steps only by its size
        return not offset and step in (0, size)
    if one.mnemonic[:2] not in ("ld", "st") or (step and one.mnemonic[2] == "n"):
        return False
    if "p" in one.mnemonic:
        return offset + step in range(-32 * size, 32 * size, size // 2)
    return offset + step in range(-256, 256) or _is_scaled(one, offset)


def _readdress(text: str, one: Instruction, offset: int, step: int) -> str | None:
    if not (_fits(one, offset, step) and (address := _ADDRESS.search(text))):
        return None
    start = re.sub(_UNSCALED, "", text[: address.start()])
    if not _is_scaled(one, offset) and "p" not in one.mnemonic:
        start = start[:2] + ("U" if start[:2].isupper() else "u") + start[2:]
    return f"{start}[{address[1]}{f', #{offset}' * bool(offset)}]{f', #{step}' * bool(step)}"


REWRITING = Rewriting(
    opposites=both_ways("eq/ne hs/lo mi/pl vs/vc hi/ls ge/lt gt/le", "b.")
    | both_ways("cbz/cbnz tbz/tbnz"),
    destination=r"\S+$",
    address=r"\[(sp|x[\d<>]+)(, #\S+)?\](!|, #\S+)?$",
    unscaled=_UNSCALED,
    constant=r"mov [xw]\d+, (?:#(\w+)|[xw]zr)",
    strided=_STRIDED,
    vector_copy=r"mov v\d+\.16b, v\d+\.16b",
    readdress=_readdress,
    add=Template("add {result}, {source}, #{number}", "20040091", "x"),
    longest_add=4095,
    copies=(
        Template("mov {result}, {source}", "e00301aa", "x"),
        Template("mov {result}.16b, {source}.16b", "201ca14e", "v"),
    ),
    can_copy_vectors="",
    wide_word=".word",
    jump=Template("b {number}", "01000014"),
    padding=Template("nop", "1f2003d5"),
)
