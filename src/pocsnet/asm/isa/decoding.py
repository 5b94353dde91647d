"""What the three decoders share: interning, unit masks, and the reasons for barriers."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pocsnet.asm.isa.instruction import Instruction

ATOMIC = "atomic or ordered access"
FENCE = "fence"
FP_STATE = "floating-point control or status"
HINT = "hint or padding"
REPEATED = "repeated string instruction"
SCALABLE = "scalable vector instruction"
SYSTEM_STATE = "system state"
TRAP = "system call or trap"
UNDECODED = "does not decode"
UNKNOWN = "effects not known"
UPPER_HALVES = "it clears the upper halves of vectors"

Value = TypeVar("Value")


def by_word(groups: dict[Value, str]) -> dict[str, Value]:
    """Turns `{value: "word word ..."}` into `{word: value}`."""
    return {word: value for value, words in groups.items() for word in words.split()}


def mask_of(units: Iterable[int]) -> int:
    mask = 0
    for unit in units:
        mask |= 1 << unit
    return mask


def signed(value: int) -> int:
    """The decoders give negative distances as unsigned 64-bit numbers."""
    return (value + 2**63) % 2**64 - 2**63


def spell(capstone: Any, code: bytes) -> tuple[str, str]:
    """The mnemonic and operands of one instruction at address zero; empty if it does not decode."""
    for _, _, mnemonic, operands in capstone.disasm_lite(code, 0, 1):
        return mnemonic, operands
    return "", ""


def undecoded(code: bytes) -> Instruction:
    return Instruction(code, "(bad)", "(bad)", 0, 0, (), (), barrier=UNDECODED)


def interning(
    split: Callable[[bytes], Iterable[bytes]], describe: Callable[[bytes], Instruction]
) -> Callable[[bytes], tuple[Instruction, ...]]:
    """A decoder that splits code into instructions, and describes each distinct one once."""
    known: dict[bytes, Instruction] = {}

    def decode(code: bytes) -> tuple[Instruction, ...]:
        if code in known:
            return (known[code],)
        return tuple(
            [known.get(piece) or known.setdefault(piece, describe(piece)) for piece in split(code)]
        )

    return decode
