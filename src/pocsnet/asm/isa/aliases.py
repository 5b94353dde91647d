"""Where an instruction can use a name that `.req` has given to a register. Only AArch64 has it."""

import re
from collections.abc import Mapping

_OPERAND = re.compile(
    r"((?:^|[,\[{]|(?<=[\w\s])-(?=[^{]*}))\s*)([A-Za-z_][\w$]*)(?=\s*(?:[-,\]}.\[/!]|$))"
)
# Their last operand is a label or a condition, which may be spelled like an alias.
_ENDS_IN_NAME = re.compile(
    r"bl?|bc?\.\w+|b(eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)|[ct]bn?z|adrp?|ldr(sw)?"
    r"|f?csel|cs(et|etm|inc|inv|neg)|c(inc|inv|neg)|f?ccm(p|pe|n)"
)


def with_registers(mnemonic: str, operands: str, aliases: Mapping[str, str]) -> str:
    """The operands with registers in place of their aliases, which are filed in lower case."""
    stop = len(operands)
    if "[" not in operands and _ENDS_IN_NAME.fullmatch(mnemonic):
        stop = operands.rfind(",") + 1
    resolved = _OPERAND.sub(
        lambda one: one[1] + aliases.get(one[2].lower(), one[2]), operands[:stop]
    )
    return resolved + operands[stop:]
