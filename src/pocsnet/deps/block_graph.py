"""From blocks to graphs: neighbours that a CPU needs to stay neighbours become one job."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from pocsnet.asm.step import Step
from pocsnet.deps.edges import build_graph
from pocsnet.deps.graph import Constraints, Graph
from pocsnet.regions.errata import accesses_memory, errata_of
from pocsnet.regions.program import Program


class Region(NamedTuple):
    """What a transform works on: a block, and the dependences among its jobs."""

    number: int  # in `program.blocks`
    graph: Graph
    starts: Sequence[int]  # the step at which each job starts, and then the number of steps

    def steps_of(self, jobs: Sequence[int]) -> Sequence[int]:
        """The order of steps that an order of jobs stands for."""
        if len(jobs) == self.starts[-1]:
            return jobs
        return [step for job in jobs for step in range(*self.starts[job : job + 2])]


def region_of(
    program: Program, number: int, constraints: Constraints, renameable: int = 0
) -> Region:
    block = program.blocks[number]
    steps, pins = block.steps, {place: str(pin) for place, pin in program.pins[number].items()}
    glued = fused_steps(steps, constraints.fusions) if constraints.fusions else set()
    if number in program.erratum_blocks and (errata := constraints.errata | program.errata):
        guarded, ends = _guards(program, number, errata)
        glued |= guarded
        pins = dict.fromkeys(ends, f"it guards against erratum {min(errata)}") | pins
    traps = [
        at for at, step in enumerate(steps) if step.trap and constraints.orders_trap(step.trap)
    ]
    successors: tuple[int, ...] = (1,) if block.falls_through else ()
    if block.jumps_to is not None and block.jumps_to - number not in successors:
        successors += (block.jumps_to - number,)
    graph = build_graph(
        steps,
        program.isa,
        constraints.memory,
        pins=pins,
        traps=traps,
        glued=glued,
        is_loop=block.is_loop,
        successors=successors,
        renameable=renameable,
    )
    places = range(len(steps) + 1)
    return Region(number, graph, [at for at in places if at not in glued] if glued else places)


def _guards(program: Program, number: int, errata: frozenset[str]) -> tuple[set[int], list[int]]:
    """The steps that keep the one before them, and those that keep their end of the block."""
    steps, isa = program.blocks[number].steps, program.isa
    places = [place for place, step in enumerate(steps) if errata_of(step, isa) & errata]
    first, last = places[:1] == [0], False
    for following in program.blocks[number + 1 : number + 2]:
        last = bool(errata_of(following.steps[0], isa) & errata)
    is_exposed = places and (
        any(map(accesses_memory, steps)) or _may_follow_access(program, number)
    )
    return set(places) - {0} if is_exposed else set(), [0] * first + [len(steps) - 1] * last


def _may_follow_access(program: Program, number: int) -> bool:
    before = program.blocks[number - 1].steps if number else []
    return any(map(accesses_memory, before)) and not before[-1].flow


def fused_steps(steps: Sequence[Step], fusions: Collection[tuple[str, str]]) -> set[int]:
    """The steps that the CPU fuses with the one before."""
    return {
        place
        for place, (first, second) in enumerate(pairwise(steps), 1)
        if first.writes & second.reads
        and (first.instructions[-1].mnemonic, second.instructions[0].mnemonic) in fusions
    }
