"""What must stay in order in a pipelined loop, as a problem for the modulo scheduler.

Nothing runs ahead of the branch that starts its iteration. So the new code runs no instruction
that the original does not, whatever the count, and needs to know nothing about the counter.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pocsnet.asm.isa.target import Target
from pocsnet.asm.step import Step
from pocsnet.cpu import Cpu
from pocsnet.cpu.relaxation import Relaxation
from pocsnet.deps.aliasing import may_overlap, memory_edges, spans_of, trap_edges
from pocsnet.deps.block_graph import fused_steps
from pocsnet.deps.graph import Constraints, Graph, Memory
from pocsnet.regions.errata import accesses_memory, errata_of
from pocsnet.regions.induction import Inductions, constant_step
from pocsnet.search.graphs import problems_of
from pocsnet.search.intervals import Intervals, intervals_of
from pocsnet.search.modulo import Loop, lists_of
from pocsnet.transforms.pipelining.body import Body, heading
from pocsnet.transforms.pipelining.values import Link, Values, palette_of

MOST_DEPTH = 5  # branches that an instruction may fall behind, its own included


def memory_links(
    steps: Sequence[Step], isa: Target, constraints: Constraints, inductions: Inductions
) -> list[Link]:
    """Between the steps of the original, at the least distance in iterations for each pair."""
    count, memory = len(steps), constraints.memory
    if memory is Memory.ORDERED:
        twice = [*steps, *steps]
        traps = [place for place, step in enumerate(twice) if constraints.orders_trap(step.trap)]
        pairs = [one[:2] for one in (*memory_edges(twice, isa, memory), *trap_edges(twice, traps))]
    else:
        by_origin = memory is Memory.NOALIAS
        spans = [*spans_of([*steps] * (MOST_DEPTH + 1), isa, by_origin, inductions)]
        pairs = [
            (first, second)
            for first, one in spans
            if first < count
            for second, other in spans
            # The checker tells loads of one address apart by their order.
            if one[:2] == other[:2]
            or ((one.stores or other.stores) and may_overlap(one, other, by_origin))
        ]
    nearest: dict[tuple[int, int], int] = {}
    for first, second in sorted(pairs):
        if first < min(second, count):
            nearest.setdefault((first, second % count), second // count)
    return [(*pair, distance) for pair, distance in nearest.items()]


class Problem(NamedTuple):
    values: Values
    loop: Loop
    order: list[Link]  # those that no register stands for
    intervals: Intervals  # of one turn


def problem_of(
    values: Values, memory: list[Link], depth: int, cpu: Cpu, constraints: Constraints
) -> Problem:
    body, isa = values.body, values.isa
    ops, branches, count = body.ops, body.branches, len(body.branches)
    order = _in_body(body, memory)
    control = [(branches[op.iteration - 1], at, int(not op.iteration)) for at, op in enumerate(ops)]
    deadlines = [
        (place, branches[(op.iteration + depth) % count], (op.iteration + depth) // count)
        for place, op in enumerate(ops)
    ]
    links = {
        *values.flows,
        *values.links,
        *order,
        *control,
        *deadlines,
        *_reaches(body, isa, depth),
    }
    neighbours: list[list[tuple[int, int]]] = [[] for _ in range(2 * len(ops))]
    for first, second, distance in sorted(links):
        if first != second:
            neighbours[second].append((first, distance))
            neighbours[len(ops) + first].append((second, distance))

    closing = branches[(depth - 1) % count]
    jobs = (heading(op.timed(isa), place == closing).instructions for place, op in enumerate(ops))
    problems = problems_of([Graph(tuple(jobs), (), is_loop=True)], cpu)
    floating = _floating_inputs(body, problems.job_start.tolist(), Relaxation(problems.machine))
    banks = [values.bank(value.home) for value in values.values] + [2] * len(values.flags or ())
    room = [((values.pool | values.rotating) & one).bit_count() for one in isa.abi.classes]
    glued = np.full(len(ops), -1)
    for place in fused_steps([op.step for op in ops], constraints.fusions):
        glued[place - 1] = place
    homes = [value.home for value in values.values]
    loop = Loop(
        problems,
        closing,
        lists_of(neighbours),
        lists_of(values.lives),
        np.array(banks, np.int64),
        np.array([*room, 1]),
        palette_of(values.values, [value.allowed for value in values.values], homes),
        lists_of([one for one in floating if len(one) > 2]),
        glued,
        np.array([accesses_memory(op.step) for op in ops]),
        np.array([bool(errata_of(op.step, isa) & constraints.errata) for op in ops]),
    )
    skipped = np.array([one[0][0] for one in floating], np.int64)
    # Unrolling lifts any limit on the rate of taken branches.
    binding = [
        link for link in order + control if not (ops[link[0]].step.flow and ops[link[1]].step.flow)
    ]
    return Problem(
        values,
        loop,
        order,
        intervals_of(problems, np.array(binding, np.int64).reshape(-1, 3), skipped),
    )


def _in_body(body: Body, memory: list[Link]) -> list[Link]:
    """The links of each iteration. The iterations of one statement keep their order too."""
    count = len(body.branches)
    places = {(op.origin, op.iteration): place for place, op in enumerate(body.ops)}
    origins = {origin for origin, _ in places if origin is not None}
    found = []
    for first, second, distance in [*memory, *((one, one, 1) for one in sorted(origins))]:
        for iteration in range(count):
            turns, other = divmod(iteration + distance, count)
            if (first, iteration) in places and (second, other) in places:
                found.append((places[first, iteration], places[second, other], turns))
    return found


def _updates(body: Body, pointer: int) -> list[tuple[int, int]]:
    amounts = (constant_step(op.step, pointer) for op in body.ops)
    return [(place, amount) for place, amount in enumerate(amounts) if amount is not None]


def _reaches(body: Body, isa: Target, depth: int) -> Iterator[Link]:
    """A floating access passes only as many updates as its offset can make up for."""
    for pointer in body.strides:
        updates = _updates(body, pointer)
        for place, op in enumerate(body.ops):
            if pointer not in op.floats:
                continue
            lead = sum(amount for at, amount in updates if at < place)
            runs = [(turn, *one) for turn in range(-depth - 1, depth + 2) for one in updates]
            cut = sum((turn, at) < (0, place) for turn, at, _ in runs)
            for way, passed in ((1, runs[cut:]), (-1, runs[:cut][::-1])):
                reached = lead
                for turn, at, amount in passed:
                    reached += way * amount
                    if not op.spelled(isa, {}, op.shift(pointer, reached)):
                        yield (place, at, turn) if way > 0 else (at, place, -turn)
                        break


def _floating_inputs(
    body: Body, starts: list[int], relaxation: Relaxation
) -> list[list[tuple[int, int]]]:
    """As in `Loop.floating`. The update of a pointer is a job of one operation."""
    job_of = [job for job, ends in enumerate(pairwise(starts)) for _ in range(*ends)]
    updates = {one: [place for place, _ in _updates(body, one)] for one in body.strides}
    return [
        [(number, job_of[consumer]), *((starts[place], place) for place in updates[pointer])]
        for number, (producer, consumer, _) in enumerate(relaxation.dependences.tolist())
        for pointer in body.ops[job_of[consumer]].floats
        if job_of[producer] in updates[pointer]
    ]
