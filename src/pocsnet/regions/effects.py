"""What an instruction does to the addresses that it is given."""

import re
from functools import lru_cache
from typing import NamedTuple

from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.isa.instruction import NO_REGISTER, NOT_DESCRIBED, Barrier, Instruction
from pocsnet.asm.isa.target import Target
from pocsnet.regions.pointers import WORD

_KEEP_VALUES = (Barrier.HINT, Barrier.UPPER_HALVES)  # signing a pointer leaves its address
_MAY_COMPUTE = NOT_DESCRIBED | {Barrier.ATOMIC}


class Effect(NamedTuple):
    """Flags are left out, so a comparison has no result."""

    sources: tuple[int, ...]  # other than as parts of a memory address
    results: tuple[int, ...]  # other than a base register that is written back
    is_copy: bool  # its results and what it stores are among its sources and what it loads
    stepped: tuple[int, ...]  # base registers that it advances by an unknown amount
    parts: tuple[tuple[int, int], ...]  # of a pair or a list: each register and its offset


@lru_cache(maxsize=1 << 17)
def effect_of(one: Instruction, isa: Target) -> Effect | None:
    """None if it leaves all values as they are."""
    results = [register for register in one.results if not isa.flags >> register & 1]
    if one.barrier in _KEEP_VALUES or not (results or one.accesses):
        return None
    sources = [register for register in one.sources if not isa.flags >> register & 1]
    keeps_part = one.tied & ~mask_of(sources)
    moved, stepped = [move.result for move in one.moves], []
    for access in one.accesses:
        for register in (access.base, access.index):
            if register != NO_REGISTER and register in sources:
                sources.remove(register)
        is_updated = access.base in results and (access.stores or one.tied >> access.base & 1)
        if access.base in moved or (is_updated and len(results) + access.stores > 1):
            results = [register for register in results if register != access.base]
            stepped += [access.base] * (access.base not in moved)
    is_handed_over = one.barrier and one.barrier not in _MAY_COMPUTE and not one.accesses
    if is_handed_over or re.match(isa.addressing.ignores_operands, one.text):
        sources = []
    is_copy = not keeps_part and bool(re.match(rf"(?:{isa.addressing.copies})(?!\S)", one.text))
    parts = []
    for access in one.accesses[:1] if is_copy else ():
        data = results if access.loads else sources
        if access.loads != access.stores and access.size >= WORD * len(data) > WORD:
            parts = [(register, at * access.size // len(data)) for at, register in enumerate(data)]
    return Effect(tuple(sources), tuple(results), is_copy, tuple(stepped), tuple(parts))
