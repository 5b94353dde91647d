"""Instruction sequences that some CPUs get wrong."""

import re

from pocsnet.asm.step import Step

ERRATUM_835769 = "835769"
_WIDE_ACCUMULATE = re.compile(r"([su]m(add|sub)l|m(add|sub)) x")


def is_wide_accumulate(step: Step) -> bool:
    """On a Cortex-A53 these can give a wrong result directly after a memory access."""
    return bool(_WIDE_ACCUMULATE.match(step.instructions[0].text))
