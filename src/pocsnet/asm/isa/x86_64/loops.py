"""How x86-64 loops are rewritten."""

import re

from pocsnet.asm.isa.instruction import Instruction
from pocsnet.asm.isa.rewriting import Rewriting, Template, both_ways
from pocsnet.asm.isa.target import NOTHING

# In AT&T syntax, all of an operand that comes before its registers.
_DISPLACEMENT = re.compile(r"(?:^\S+\s+(?=[^,]*\(\s*[%,])|,\s*)([^,%$]*?)\(\s*[%,]")


def _readdress(text: str, one: Instruction, offset: int, step: int) -> str | None:
    if step or abs(offset) >= 2**31:
        return None
    if "]" in text:
        shift, (start, _, end) = offset - one.accesses[0].offset, text.rpartition("]")
        return f"{start}{f'{shift:+}' * bool(shift)}]{end}"
    found = _DISPLACEMENT.search(text)
    return f"{text[: found.start(1)]}{offset or ''}{text[found.end(1) :]}" if found else None


REWRITING = Rewriting(
    opposites=both_ways("e/ne a/be ae/b g/le ge/l s/ns o/no p/np", "j"),
    destination=r"(short |near )?\S+$",
    address=r"\[.*\]",
    unscaled=NOTHING,
    constant=r"mov [er]\w+, (0x\w+)|xor ([er]\w+), \2",
    strided=NOTHING,
    vector_copy=r"movaps xmm\d+, xmm\d+",
    readdress=_readdress,
    add=Template(
        "lea {result}, [{source}{number:+}]", "488d4101", "r", "lea {number}(%{source}), %{result}"
    ),
    longest_add=2**31 - 1,
    copies=(
        Template("mov {result}, {source}", "4889c8", "r", "mov %{source}, %{result}"),
        Template("movaps {result}, {source}", "0f28c1", "xmm", "movaps %{source}, %{result}"),
    ),
    can_copy_vectors="",
    wide_word="",
    jump=Template("jmp {number}", "eb00"),
    padding=Template("nop", "90"),
)
