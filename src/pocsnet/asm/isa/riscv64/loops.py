"""How RISC-V loops are rewritten."""

import re

from pocsnet.asm.isa.instruction import Instruction
from pocsnet.asm.isa.rewriting import Rewriting, Template, both_ways
from pocsnet.asm.isa.target import NOTHING

_ADDRESS = re.compile(r",(\s*)[^,]*(\(\s*\w+\s*\))$")


def _readdress(text: str, one: Instruction, offset: int, step: int) -> str | None:
    if step or offset not in range(-2048, 2048) or not (address := _ADDRESS.search(text)):
        return None
    return f"{text[: address.start()]},{address[1]}{offset}{address[2]}"


REWRITING = Rewriting(
    opposites=both_ways("beq/bne blt/bge bltu/bgeu"),
    destination=r"\S+$",
    address=r"\S+\(\S+\)$",
    unscaled=NOTHING,
    constant=r"addi \w+, zero, (\w+)",
    strided=NOTHING,
    vector_copy=r"fsgnj\.d \w+, (\w+), \1",
    readdress=_readdress,
    add=Template("addi {result}, {source}, {number}", "13851500", "abi"),
    longest_add=2047,
    copies=(
        Template("mv {result}, {source}", "13850500", "abi"),
        Template("fmv.d {result}, {source}", "5385b522", "fabi"),
    ),
    can_copy_vectors=r"f[ls]d |f\S*\.d\b",
    wide_word=".word",
    jump=Template("j {number}", "6f004000"),
    padding=Template("nop", "13000000"),
)
