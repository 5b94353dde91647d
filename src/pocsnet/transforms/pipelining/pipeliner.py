"""The transform that overlaps the iterations of a loop, where that pays."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from pocsnet.asm.isa.instruction import Instruction
from pocsnet.asm.step import with_registers
from pocsnet.cpu import Cpu, alternatives_of
from pocsnet.cpu.simulate import block_cycles
from pocsnet.options import Options
from pocsnet.regions.blocks import Block
from pocsnet.regions.reach import cramped_loops
from pocsnet.search.modulo import MOST_WORK, Schedule, schedules_of, work_for
from pocsnet.transforms.pipelining.dependences import MOST_DEPTH, Problem
from pocsnet.transforms.pipelining.expansion import Unexpandable, depth_of
from pocsnet.transforms.pipelining.layout import Layout
from pocsnet.transforms.pipelining.planner import Planner
from pocsnet.transforms.plan import Obstacle, Pipelining, Result, Verdict, permutation
from pocsnet.transforms.rename.renamer import Renamer

LONGEST_LOOP = 400  # statements
MOST_UNROLLING = 4
GROWTH, EXTRA_ROOM, LARGEST_CODE = 4, 80, 900  # new code has at most 4 n + 80 statements
TYPICAL_COUNT = 48  # of a loop whose count is not known
SMALL_COUNT, RESTARTS = 16, 4
SHORT_COUNTS = (1, 2, 3, 4)
SHORT_LOSS, SHORT_SLACK = 0.1, 4  # each may lose this share of its cycles, and so many more
# The share of the cycles that up to twice the code must reach, and that any more must.
WORTH_DOUBLING, WORTH = 0.995, 0.985
WORTH_OUT_OF_ORDER = 0.95  # without a known count, where less is within the noise of such a core
SEARCHES = 2  # of the largest size for one loop, besides one that overlaps nothing


class Pipeliner:
    def __init__(self, renamer: Renamer, cpu: Cpu, options: Options) -> None:
        self.renamer, self.program, self.cpu, self.options = renamer, renamer.program, cpu, options
        constraints = cpu.constraints(options.memory)
        self.constraints = replace(constraints, errata=constraints.errata | self.program.errata)
        earlier = re.findall(r"\.Lpocsnet(\d+)", self.program.source.text)
        self.first_label = max(map(int, earlier), default=0) + 1
        self.cramped = cramped_loops(self.program)

    def pipeline(self, plain: Mapping[int, Result]) -> dict[int, Result]:
        """Improve on the `plain` result of each loop, or add why that cannot be done."""
        results, blocks = dict(plain), self.program.blocks
        for number in (number for number in plain if blocks[number].is_loop):
            if obstacle := self.obstacle(number):
                results[number] = plain[number]._replace(pipelining=Pipelining(obstacle))
                continue
            preheader = []  # on an out-of-order core, it is still in flight
            if not self.cpu.in_order and number - 1 in plain and blocks[number - 1].falls_through:
                preheader = _as_planned(blocks[number - 1], plain[number - 1])[-self.cpu.window :]
            choice = _Choice(self.planner(number), plain[number], preheader, self.options)
            results[number] = choice.result(f".Lpocsnet{self.first_label + number}")
        return results

    def planner(self, number: int) -> Planner:
        return Planner(self.renamer, number, self.cpu, self.constraints, self.options.effort)

    def obstacle(self, number: int) -> Obstacle | None:
        program, isa, block = self.program, self.program.isa, self.program.blocks[number]
        branch, *more = block.steps[-1].instructions
        if more or branch.mnemonic not in isa.rewriting.opposites:
            return Obstacle.BRANCH
        if len(block.steps) > LONGEST_LOOP:
            return Obstacle.LENGTH
        if (
            program.pins[number]
            or any(step.barrier for step in block.steps)
            or self.renamer.cfg.rigid[number]
            or not program.labels.anchors.isdisjoint(range(block.first, block.stop))
        ):
            return Obstacle.HELD
        if block.rules or any(step.writes >> isa.stack_pointer & 1 for step in block.steps):
            return Obstacle.FRAME
        return Obstacle.REACH if number in self.cramped else None


def _as_planned(block: Block, result: Result) -> list[Instruction]:
    plan = result.plan or permutation(range(len(block.steps)))
    steps = (with_registers(block.steps[origin], change) for origin, change in plan)
    return [one for step in steps for one in step.instructions]


class _Candidate(NamedTuple):
    layout: Layout
    cycles: float  # of the expected count
    resource_bound: float


class _Choice:
    """Tries ever more code for one loop, while the bounds leave something to gain."""

    def __init__(
        self, planner: Planner, plain: Result, preheader: list[Instruction], options: Options
    ) -> None:
        self.planner, self.plain, self.preheader, self.options = planner, plain, preheader, options
        self.cpu, self.size, self.known_count = planner.cpu, len(planner.ops), planner.known_count()
        self.count = min(self.known_count or TYPICAL_COUNT, 2 * TYPICAL_COUNT)
        self.room = min(GROWTH * self.size + EXTRA_ROOM, LARGEST_CODE)
        self.once = _as_planned(planner.program.blocks[planner.number], plain)

    def result(self, label: str) -> Result:
        resource, recurrence, path = self.planner.problem(1, 1).intervals
        best = self._best(max(resource, recurrence), path)
        if isinstance(best, Obstacle):
            if WORTH * self.plain.after <= max(resource, recurrence):
                best = Obstacle.RESOURCE if resource >= recurrence else Obstacle.RECURRENCE
            return self.plain._replace(pipelining=Pipelining(best, resource, recurrence))
        layout, refused = best.layout, Pipelining(Obstacle.UNPROVED, resource, recurrence)
        after = self._interval(layout)
        bounds = best.resource_bound, recurrence
        return self.plain._replace(
            verdict=Verdict.CHANGED,
            plan=(),
            code=[*layout.lines(label)],
            after=after,
            bound=min(max(bounds), after),
            fallback=self.plain._replace(pipelining=refused),
            pipelining=Pipelining(None, *bounds, layout.depth + 1, layout.unrolling, layout.size),
        )

    def _best(self, bound: float, path: float) -> _Candidate | Obstacle:
        best, obstacle, budget = None, Obstacle.NO_GAIN, SEARCHES * MOST_WORK
        least = self._cycles(self.cpu, self.once * self.count)
        for unrolling, depth in self._shapes():
            worth = WORTH if unrolling + depth > 2 else WORTH_DOUBLING
            if not (self.cpu.in_order or self.known_count):
                worth = WORTH_OUT_OF_ORDER
            # In order, an iteration is spread over at most one more stage than the depth.
            hope = max(bound, path / (depth + 1) * self.cpu.in_order) * (self.count - 1) + path
            if hope >= worth * least or budget < work_for(unrolling * self.size):
                continue
            budget -= work_for(unrolling * self.size) * (depth > 0)
            for candidate in sorted(self._candidates(unrolling, depth), key=attrgetter("cycles")):
                if candidate.cycles >= worth * least:
                    break
                if not (flaw := self._flaw(candidate.layout)):
                    best, least = candidate, candidate.cycles
                    break
                obstacle = flaw if obstacle is Obstacle.NO_GAIN else obstacle
        return best or obstacle

    def _shapes(self) -> list[tuple[int, int]]:
        """Each unrolling and depth that may fit, from the least code up."""
        sizes = {
            # The kernel, and then a prologue and epilogues with a third of `depth` iterations each.
            (unrolling, depth): self.size * (unrolling + (unrolling + depth) * depth / 3)
            for unrolling in range(1, MOST_UNROLLING + 1)
            for depth in range(1, min(MOST_DEPTH, self.count - unrolling) + 1)
        }
        fitting = sorted((one for one in sizes if sizes[one] <= self.room), key=sizes.__getitem__)
        return [(1, 0)] * self.cpu.in_order + fitting  # folding alone may remove a stall

    def _candidates(self, unrolling: int, deepest: int) -> Iterator[_Candidate]:
        problem = self.planner.problem(unrolling, deepest)
        resource, recurrence, _ = problem.intervals
        goal, options = max(resource, recurrence), self.options
        # At a small count the prologue and epilogue tell, so it pays to repeat a cheap search.
        is_short = self.count <= SMALL_COUNT and deepest == unrolling == 1
        for seed in range(options.seed, options.seed + (RESTARTS if is_short else 1)):
            schedules = schedules_of(problem.loop, goal, options.effort, seed)
            layouts = [one for found in schedules for one in self._layouts(problem, found, deepest)]
            for layout in layouts:
                cycles = self._cycles(self.cpu, layout.trace(self.count))
                yield _Candidate(layout, cycles, resource / unrolling)
            ended_early = self.cpu.in_order and layouts and self._interval(layouts[0]) < goal + 1
            if not (ended_early or RESTARTS * work_for(self.size) <= MOST_WORK):
                break

    def _layouts(self, problem: Problem, schedule: Schedule, deepest: int) -> Iterator[Layout]:
        """The search took one branch for the last, and only some depths keep it there."""
        depth, unrolling = depth_of(problem.values, schedule), len(problem.values.body.branches)
        for chosen in sorted({depth, depth + (deepest - depth) % unrolling}):
            with suppress(Unexpandable):
                yield self.planner.layout(problem, schedule, chosen)

    def _cycles(self, cpu: Cpu, trace: list[Instruction]) -> float:
        return block_cycles(cpu, [self.preheader + trace])[0]

    def _interval(self, layout: Layout) -> float:
        return block_cycles(self.cpu, [layout.turn()], [True])[0] / layout.unrolling

    def _flaw(self, layout: Layout) -> Obstacle | None:
        def cycles(cpu: Cpu, count: int) -> tuple[float, float]:
            return self._cycles(cpu, self.once * count), self._cycles(cpu, layout.trace(count))

        if self._interval(layout) >= self.plain.after:
            return Obstacle.NO_GAIN
        if layout.size > self.room:
            return Obstacle.GROWTH
        for old, new in (cycles(self.cpu, one) for one in SHORT_COUNTS if not self.known_count):
            if new > old * (1 + SHORT_LOSS) + SHORT_SLACK:
                return Obstacle.SHORT_COUNTS
        for old, new in (cycles(other, self.count) for other in alternatives_of(self.cpu)):
            if new > old:
                return Obstacle.DOUBT
        return None
