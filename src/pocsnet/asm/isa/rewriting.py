"""What it takes to rewrite a loop: branches, addresses, and the few instructions that are added."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pocsnet.asm.isa.instruction import Instruction


class Template(NamedTuple):
    """An instruction that changes no flag. Its fields are `result`, `source` and `number`."""

    text: str
    sample: str  # the encoding of one such instruction, in hexadecimal, by which it is timed
    width: str = ""  # of its registers, as in `Target.families`
    reversed_text: str = ""  # for a file in which results come last


class Rewriting(NamedTuple):
    """Patterns match the decoder's text."""

    opposites: Mapping[str, str]  # conditional branches, and each with the opposite condition
    destination: str  # the operand of a branch that is its target
    address: str  # an address that its access describes in full; it also matches in a shape
    unscaled: str  # the part of a mnemonic that only tells how its offset is encoded
    constant: str  # it sets a whole register to group 1, or to zero
    strided: str  # an access that then adds group 2 to its base, which is group 1
    vector_copy: str  # it copies all of a vector or floating-point register that was just made
    # A statement with this offset in its address, and this write-back; None if there is no such.
    readdress: Callable[[str, Instruction, int, int], str | None]
    add: Template
    longest_add: int
    copies: tuple[Template, Template]  # for each class of register
    can_copy_vectors: str  # an instruction that shows the CPU to have the second of those
    wide_word: str  # a directive of four bytes that other instruction sets take for less
    jump: Template  # to `number`
    padding: Template


def both_ways(pairs: str, prefix: str = "") -> dict[str, str]:
    """Reads pairs such as "eq/ne lt/ge"."""
    halves = (pair.split("/") for pair in pairs.split())
    found = {prefix + first: prefix + second for first, second in halves}
    return found | {second: first for first, second in found.items()}
