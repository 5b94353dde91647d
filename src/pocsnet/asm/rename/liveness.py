"""Which registers may still be read after each block."""

from collections import defaultdict
from typing import NamedTuple

from pocsnet.asm.blocks import Block
from pocsnet.asm.program import Program
from pocsnet.asm.rename.conventions import convention_of
from pocsnet.asm.rename.operands import needed
from pocsnet.asm.rename.routes import Routes


class Liveness(NamedTuple):
    """By block."""

    live_out: list[int]
    reserved: list[int]


def find_liveness(program: Program, routes: Routes) -> Liveness:
    live_out = _solve(program, routes)
    # Nobody computes a value for nothing: a result that seems dead hints at a private convention.
    unexplained: dict[int, int] = defaultdict(int)
    for block, routine, live in zip(program.blocks, routes.routines, live_out, strict=False):
        unexplained[routine] |= _walk_back(block, routes, live)[1]
    renameable = convention_of(program.isa).renameable
    reserved = [
        units | unexplained[routine] & renameable
        for units, routine in zip(routes.reserved, routes.routines, strict=True)
    ]
    return Liveness(live_out[: len(program.blocks)], reserved)


def _walk_back(block: Block, routes: Routes, live: int) -> tuple[int, int]:
    """What is live at the start, and what is loaded or computed in vain."""
    futile = 0
    for index, step in zip(reversed(block.indices), reversed(block.steps), strict=True):
        is_load = any(access.loads for access in step.instructions[-1].accesses)
        if (is_load or not step.writes & live) and not (step.flow or step.barrier):
            futile |= step.writes & ~live
        live = live & ~step.writes | needed(step, routes.has_wide_vectors)
        live |= routes.observed.get(index, 0)
    return live, futile


def _solve(program: Program, routes: Routes) -> list[int]:
    """First what each callee reads, and then what its callers need of it.

    In a single pass, what one caller keeps across a call would be live in all other callers too.
    """
    count = len(routes.successors)
    used, passed = [0] * count, [-1] * count
    for number, block in enumerate(program.blocks):
        used[number], passed[number] = (_walk_back(block, routes, live)[0] for live in (0, -1))
    live_out = list(routes.outside)
    for links in (routes.calls, routes.returns):
        predecessors: list[list[int]] = [[] for _ in range(count)]
        for node in range(count):
            for following in routes.successors[node] + links[node]:
                predecessors[following].append(node)
        waiting = list(range(count))
        while waiting:
            node = waiting.pop()
            live_in = used[node] | live_out[node] & passed[node]
            for predecessor in predecessors[node]:
                if live_in & ~live_out[predecessor]:
                    live_out[predecessor] |= live_in
                    waiting.append(predecessor)
    return live_out
