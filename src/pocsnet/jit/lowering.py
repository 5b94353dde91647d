"""Translating a function to LLVM's IR without copying its arguments through the stack.

Numba gives a stack slot to each variable that several blocks use. It loads the whole slot at each
use, and clears it on each path where the variable dies. A solver's state is a tuple of hundreds of
fields, so LLVM spends much of its time on taking those copies apart again.
"""

from collections import Counter
from typing import Any

from numba.core import ir
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class _UncountedLower(Lower):
    """For a function that counts no references, where the death of a variable needs no code."""

    def _find_singly_assigned_variable(self) -> None:
        """Numba keeps these in registers. The first block comes before any use of what it sets."""
        super()._find_singly_assigned_variable()
        counts = Counter(name for block in self.blocks.values() for name in _assigned(block))
        first = _assigned(self.blocks[self.firstblk])
        self._singly_assigned_vars |= {name for name in first if counts[name] == 1}

    def delvar(self, name: str) -> None:
        pass


def _assigned(block: Any) -> list[str]:
    return [statement.target.name for statement in block.find_insts(ir.Assign)]


@register_pass(mutates_CFG=True, analysis_only=False)
class UncountedLowering(NativeLowering):
    _name = "pocsnet_uncounted_lowering"

    @property
    def lowering_class(self) -> type[Lower]:
        return _UncountedLower
