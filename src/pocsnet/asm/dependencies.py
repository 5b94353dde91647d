"""The dependency graph of a block: which statements must keep their order, and why."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate

from pocsnet.asm.aliasing import memory_edges
from pocsnet.asm.graph import Edge, Graph, Memory
from pocsnet.asm.isa.instruction import Instruction, Isa
from pocsnet.asm.step import Step, step_of, units_in

Edges = dict[tuple[int, int], str]


def graph_of(
    instructions: Sequence[Instruction], isa: Isa, memory: Memory, is_loop: bool = False
) -> Graph:
    """The graph of bare machine code, with one job for each instruction."""
    return build_graph([_lone_step(one) for one in instructions], isa, memory, is_loop=is_loop)


def build_graph(
    steps: Sequence[Step],
    isa: Isa,
    memory: Memory,
    *,
    pins: Mapping[int, str] | None = None,
    glued: Collection[int] = (),
    is_loop: bool = False,
    successors: tuple[int, ...] = (),
    ignored: int = 0,
) -> Graph:
    """The graph of `steps`.

    `pins` gives the reason why nothing may cross a step, by its position. A step whose position is
    in `glued` joins the job of the step before it. The units in `ignored` give no edges.
    """
    edges: Edges = {}
    if len(steps) > 1:
        fences = {
            index: step.barrier or "it ends the block"
            for index, step in enumerate(steps)
            if step.barrier or step.flow
        } | dict(pins or {})
        _add_fences(edges, fences, len(steps))
        for earlier, later, reason in memory_edges(steps, isa, memory):
            if earlier != later:
                edges[earlier, later] = reason
        _add_registers(edges, steps, isa, fences, ignored)
    jobs = [step.instructions for step in steps]
    if glued:
        job = list(accumulate((index not in glued for index in range(1, len(steps))), initial=0))
        jobs = [()] * (job[-1] + 1)
        for index, step in enumerate(steps):
            jobs[job[index]] += step.instructions
        edges = {(job[a], job[b]): reason for (a, b), reason in edges.items() if job[a] != job[b]}
    # Twice as fast as calling Edge, whose constructor is written in Python.
    listed = tuple([tuple.__new__(Edge, (a, b, reason)) for (a, b), reason in edges.items()])
    return Graph(tuple(jobs), listed, is_loop, successors)


@lru_cache(maxsize=1 << 16)
def _lone_step(instruction: Instruction) -> Step:
    return step_of((instruction,))


def _add_fences(edges: Edges, fences: Mapping[int, str], count: int) -> None:
    places = sorted(fences)
    for left, fence, right in zip([0, *places], places, [*places[1:], count], strict=False):
        reason = fences[fence]
        for earlier in range(left, fence):
            edges[earlier, fence] = reason
        for later in range(fence + 1, right):
            edges[fence, later] = reason


def _add_registers(
    edges: Edges, steps: Sequence[Step], isa: Isa, fences: Collection[int], ignored: int
) -> None:
    """Flow, anti- and output dependences.

    A write that nothing reads only has to stay clear of the values that are read, so arithmetic
    with dead flag results does not form a chain. Everything is read at a fence and at the end.
    """
    tracked = ~isa.flags | _distinct_flags(
        frozenset([step.reads & isa.flags for step in steps])
        | frozenset([step.writes & isa.flags for step in steps])
    )
    tracked &= ~ignored
    # Any pointer can point into the frame, and a signal may overwrite what lies below the stack.
    stack = 1 << isa.stack_pointer
    reads = [step.reads | stack if step.touches_memory else step.reads for step in steps]
    live, dead_writes = -1, [0] * len(steps)
    for index in reversed(range(len(steps))):
        if index in fences:
            live = -1
        else:
            writes = steps[index].writes
            dead_writes[index] = writes & ~live
            live = live & ~writes | reads[index]

    uses, overwrites, rewrites = _reasons(isa)
    writer: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    dead: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        read = units_in(reads[index] & tracked)
        sources = [(writer[unit], unit) for unit in read if unit in writer]
        for unit in read:
            readers.setdefault(unit, []).append(index)
        for unit in units_in(step.writes & tracked):
            if dead_writes[index] >> unit & 1:
                dead.setdefault(unit, []).append(index)
                earlier_readers = readers.get(unit, ())
            else:
                for earlier in dead.pop(unit, ()):
                    edges[earlier, index] = rewrites[unit]
                writer[unit] = index
                earlier_readers = readers.pop(unit, ())
            for earlier in earlier_readers:
                if earlier != index:
                    edges[earlier, index] = overwrites[unit]
        for earlier, unit in sources:
            edges[earlier, index] = uses[unit]


@lru_cache(maxsize=1024)
def _distinct_flags(masks: frozenset[int]) -> int:
    """One flag out of each group that the block always reads and writes together."""
    groups = {
        tuple(mask >> unit & 1 for mask in masks): unit for mask in masks for unit in units_in(mask)
    }
    return sum(1 << unit for unit in groups.values())


@cache
def _reasons(isa: Isa) -> list[list[str]]:
    names = ["the flags" if isa.flags >> unit & 1 else name for unit, name in enumerate(isa.units)]
    kinds = ("read after write of", "write after read of", "write after write of")
    return [[f"{kind} {name}" for name in names] for kind in kinds]
