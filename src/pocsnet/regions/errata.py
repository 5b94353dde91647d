"""Instructions that some CPUs get wrong directly after a memory access."""

import re
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from pocsnet.asm.isa.instruction import Barrier, Instruction
from pocsnet.asm.isa.target import Target
from pocsnet.asm.step import Step
from pocsnet.regions.blocks import Block


class _Placed(NamedTuple):
    step: Step
    index: int  # type: ignore[assignment]
    is_pinned: bool


@lru_cache(maxsize=1 << 17)
def errata_of(step: Step, isa: Target) -> frozenset[str]:
    """The errata that a memory access before this step would trigger."""
    text = step.instructions[0].text
    return frozenset(name for name, one in isa.errata.items() if re.match(one.instructions, text))


def affected_steps(steps: Iterable[Step | None], isa: Target) -> set[Step]:
    patterns = [one.instructions for one in isa.errata.values()]
    match = re.compile("|".join(patterns)).match
    return {
        one for one in set(steps if patterns else ()) if one and match(one.instructions[0].text)
    }


def accesses_memory(step: Step) -> bool:
    """With its last instruction. Some atomic accesses are known only as barriers."""
    last = step.instructions[-1]
    return bool(last.accesses) or last.barrier is Barrier.ATOMIC


def errata_avoided(
    blocks: Sequence[Block], pins: Sequence[Container[int]], addresses: np.ndarray, isa: Target
) -> frozenset[str]:
    """Those that the code pads against somewhere, or triggers nowhere.

    A compiler that was asked for a workaround leaves no other sign of it. So only a pair that
    every compiler would have padded counts as a trigger. None looks into inline assembly.
    """
    padded, triggered = set[str](), set[str]()
    placed = (
        _Placed(step, index, place in pinned)
        for block, pinned in zip(blocks, pins, strict=True)
        for place, (index, step) in enumerate(zip(block.indices, block.steps, strict=True))
    )
    start = [*islice(placed, 1)]
    for (first, second), (_, third) in pairwise(pairwise(chain(start, start, placed))):
        if errata := errata_of(third.step, isa):
            if second.step.barrier is Barrier.HINT and accesses_memory(first.step):
                padded |= errata
            elif (
                addresses[second.index + 1] == addresses[third.index]
                and not (second.is_pinned or third.is_pinned)
                and _is_always_padded(second.step.instructions[-1], third.step.instructions[0])
            ):
                triggered |= errata
    return frozenset(padded | isa.errata.keys() - triggered)


def _is_always_padded(first: Instruction, second: Instruction) -> bool:
    """A load that feeds the second is harmless, and GCC takes no prefetch for an access."""
    is_prefetch = not first.writes and not any(access.stores for access in first.accesses)
    is_plain = bool(first.accesses) and not (is_prefetch or first.barrier)
    return is_plain and not first.writes & second.reads
