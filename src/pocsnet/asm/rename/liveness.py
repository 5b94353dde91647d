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
        unexplained[routine] |= _futile(block, routes, live)
    renameable = convention_of(program.isa).renameable
    reserved = [
        units | unexplained[routine] & renameable
        for units, routine in zip(routes.reserved, routes.routines, strict=True)
    ]
    return Liveness(live_out[: len(program.blocks)], reserved)


def _futile(block: Block, routes: Routes, live: int) -> int:
    """What a block loads or computes in vain."""
    futile = 0
    for index, step in zip(reversed(block.indices), reversed(block.steps), strict=True):
        if (unread := step.writes & ~live) and not (step.flow or step.barrier):
            accesses = step.instructions[-1].accesses
            if unread == step.writes or any(access.loads for access in accesses):
                futile |= unread
        live = live & ~step.writes | needed(step, routes.has_wide_vectors)
        live |= routes.observed.get(index, 0)
    return futile


def _summary(block: Block, routes: Routes) -> tuple[int, int]:
    """The units whose values at its start a block uses, and those that it does not overwrite."""
    used, passed = 0, -1
    for index, step in zip(block.indices, block.steps, strict=True):
        used |= (needed(step, routes.has_wide_vectors) | routes.observed.get(index, 0)) & passed
        passed &= ~step.writes
    return used, passed


def _solve(program: Program, routes: Routes) -> list[int]:
    """First what each callee reads, and then what its callers need of it.

    In a single pass, what one caller keeps across a call would be live in all other callers too.
    """
    count = len(routes.successors)
    used, passed = [0] * count, [-1] * count
    for number, block in enumerate(program.blocks):
        used[number], passed[number] = _summary(block, routes)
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
