"""From blocks to graphs: neighbours that a CPU needs to stay neighbours become one job."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from pocsnet.asm.dependencies import build_graph
from pocsnet.asm.errata import ERRATUM_835769, is_wide_accumulate
from pocsnet.asm.graph import Graph, Memory
from pocsnet.asm.program import Program
from pocsnet.asm.step import Step


def block_graph(
    program: Program,
    number: int,
    memory: Memory,
    fusions: Collection[tuple[str, str]] = (),
    errata: Collection[str] = (),
    ignored: int = 0,
) -> tuple[Graph, list[int]]:
    """The graph of a block, and the step at which each job starts (then the number of steps)."""
    block = program.blocks[number]
    steps, pins = block.steps, block.pins
    glued = _fused(steps, fusions) if fusions else set()
    if ERRATUM_835769 in errata:
        # Each such instruction keeps the one before it, be that a nop or in the previous block.
        glued |= {place for place in range(1, len(steps)) if is_wide_accumulate(steps[place])}
        ends = {0: steps[0]} | {
            len(steps) - 1: following.steps[0]
            for following in program.blocks[number + 1 : number + 2]
            if is_wide_accumulate(following.steps[0])
        }
        reason = f"it guards against erratum {ERRATUM_835769}"
        pins = {place: reason for place, step in ends.items() if is_wide_accumulate(step)} | pins
    successors: tuple[int, ...] = (1,) if block.falls_through else ()
    if block.jumps_to is not None and block.jumps_to - number not in successors:
        successors += (block.jumps_to - number,)
    graph = build_graph(
        steps,
        program.isa,
        memory,
        pins=pins,
        glued=glued,
        is_loop=block.is_loop,
        successors=successors,
        ignored=ignored,
    )
    places = range(len(steps) + 1)
    return graph, [place for place in places if place not in glued] if glued else list(places)


def _fused(steps: Sequence[Step], fusions: Collection[tuple[str, str]]) -> set[int]:
    """The steps that the CPU fuses with the one before."""
    return {
        place
        for place, (first, second) in enumerate(pairwise(steps), 1)
        if first.writes & second.reads
        and (first.instructions[-1].mnemonic, second.instructions[0].mnemonic) in fusions
    }
