"""The transform that overlaps the iterations of a loop, where that pays."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from pocsnet.asm.isa.instruction import Instruction
from pocsnet.asm.step import registers_in, with_registers
from pocsnet.cpu import Cpu, alternatives_of
from pocsnet.cpu.simulate import block_cycles
from pocsnet.options import Options
from pocsnet.regions.blocks import Block
from pocsnet.regions.induction import constant_step, entry_constant, find_inductions
from pocsnet.search.modulo import COLDEST, Loop, Schedule, anneal
from pocsnet.transforms.pipelining.body import Op, Writer, unrolled
from pocsnet.transforms.pipelining.dependences import (
    MOST_DEPTH,
    Dependences,
    dependences_of,
    memory_links,
)
from pocsnet.transforms.pipelining.expansion import Expansion, Unexpandable, depth_of
from pocsnet.transforms.pipelining.layout import Layout, ordered
from pocsnet.transforms.pipelining.values import Registers, Values, union
from pocsnet.transforms.plan import Obstacle, Pipelining, Result, Verdict, permutation
from pocsnet.transforms.rename.renamer import Renamer

LONGEST_LOOP = 400  # statements
MOST_UNROLLING = 4
GROWTH, EXTRA_ROOM, LARGEST_CODE = 4, 80, 900  # new code has at most 4 n + 80 statements
TYPICAL_COUNT = 48  # of a loop whose count is not known
SHORT_COUNTS = (1, 2, 3, 4)
SHORT_LOSS, SHORT_SLACK = 0.1, 4  # each may lose this share of its cycles, and so many more
# The share of the cycles that no more code must reach, and twice the code, and any more.
WORTH = (0.998, 0.995, 0.98)
# By effort. A search makes so many trials for each pair of jobs, within a limit on simulated jobs.
TRIALS = (2, 30, 120, 480)
PASSES = 64  # that a trial simulates on an in-order core, which soon repeats itself
POLISHINGS = 10
WORK = 200_000
SEARCHES = 3  # of the largest size, for one loop


def _work(size: int) -> int:
    return min(size**2 * max(size, 16), WORK)


class _Candidate(NamedTuple):
    layout: Layout
    cycles: float  # of the expected count
    resource: float


class Pipeliner:
    def __init__(self, renamer: Renamer, cpu: Cpu, options: Options) -> None:
        self.renamer, self.program, self.cpu, self.options = renamer, renamer.program, cpu, options
        constraints = cpu.constraints(options.memory)
        self.constraints = replace(constraints, errata=constraints.errata | self.program.errata)
        earlier = re.findall(r"\.Lpocsnet(\d+)", self.program.source.text)
        self.first_label = max(map(int, earlier), default=0) + 1

    def pipeline(self, plain: Mapping[int, Result]) -> dict[int, Result]:
        """Improve on the `plain` result of each loop, or add why that cannot be done."""
        results = dict(plain)
        for number in (number for number in plain if self.program.blocks[number].is_loop):
            if obstacle := self._obstacle(number):
                results[number] = plain[number]._replace(pipelining=Pipelining(obstacle))
            else:
                results[number] = _Attempt(self, number, plain).result()
        return results

    def _obstacle(self, number: int) -> Obstacle | None:
        program, isa = self.program, self.program.isa
        block, (branch, *more) = (
            program.blocks[number],
            program.blocks[number].steps[-1].instructions,
        )
        if more or branch.mnemonic not in isa.rewriting.opposites:
            return Obstacle.BRANCH
        if len(block.steps) > LONGEST_LOOP:
            return Obstacle.LENGTH
        if (
            program.pins[number]
            or any(step.barrier or not step.instructions for step in block.steps)
            or self.renamer.cfg.rigid[number]
            or not program.labels.anchors.isdisjoint(range(block.first, block.stop))
        ):
            return Obstacle.HELD
        if block.rules or any(step.writes >> isa.stack_pointer & 1 for step in block.steps):
            return Obstacle.FRAME
        return None


def _as_planned(block: Block, result: Result) -> list[Instruction]:
    plan = result.plan or permutation(range(len(block.steps)))
    steps = (with_registers(block.steps[origin], change) for origin, change in plan)
    return [one for step in steps for one in step.instructions]


class _Attempt:
    def __init__(self, pipeliner: Pipeliner, number: int, results: Mapping[int, Result]) -> None:
        program, renamer = pipeliner.program, pipeliner.renamer
        block, isa, statements = program.blocks[number], program.isa, program.source.statements
        self.pipeliner, self.number, self.plain, self.isa = pipeliner, number, results[number], isa
        self.cpu, self.options = pipeliner.cpu, pipeliner.options
        self.ops = [
            Op(step, statements[index].text, renamer.renameable.get(index), origin)
            for origin, (index, step) in enumerate(zip(block.indices, block.steps, strict=True))
        ]
        self.writer = Writer(isa, any(isa.syntax.results_come_last(op.text) for op in self.ops))
        written = union(step.writes for step in block.steps)
        barred = renamer.liveness.reserved[number] | renamer.cfg.unsaved[number] & ~written
        live_out, is_wide = renamer.liveness.live_out[number], renamer.cfg.has_wide_vectors
        self.registers = Registers(isa.abi.renameable & ~barred, live_out, is_wide)
        inductions = find_inductions(program, number)
        self.memory = memory_links(block.steps[:-1], isa, pipeliner.constraints, inductions)
        self.known_count = self._known_count()
        self.count = min(self.known_count or TYPICAL_COUNT, TYPICAL_COUNT * 2)
        self.once, self.preheader = _as_planned(block, self.plain), []
        earlier, window = results.get(number - 1), self.cpu.window
        if earlier and window and program.blocks[number - 1].falls_through:  # it is still in flight
            self.preheader = _as_planned(program.blocks[number - 1], earlier)[-window:]

    def _known_count(self) -> int | None:
        """That of a counter which runs down from a constant. It only weighs the choices."""
        *steps, branch = (op.step for op in self.ops)
        setters = [step for step in steps if step.writes & branch.reads & self.isa.flags]
        for register in registers_in(tested := (setters or [branch])[-1].reads & ~self.isa.flags):
            amounts = [constant_step(one, register) for one in steps if one.writes & tested]
            start = entry_constant(self.pipeliner.program, self.number, register)
            if start and len(amounts) == 1 == tested.bit_count() and (amounts[0] or 0) < 0:
                return -(start // (amounts[0] or 0))
        return None

    def result(self) -> Result:
        resource, recurrence, path = self._problem(1, 1)[1].intervals
        bound, best, obstacle = max(resource, recurrence), None, Obstacle.NO_GAIN
        if WORTH[-1] * self.plain.after <= bound:
            obstacle = Obstacle.RESOURCE if resource >= recurrence else Obstacle.RECURRENCE
        [least] = self._cycles(self.cpu, [self.once * self.count])
        budget = SEARCHES * WORK
        for unrolling, deepest in self._shapes():
            # An iteration is spread over at most one more stage than the depth.
            hope = max(bound, path / (deepest + 1) * self.cpu.in_order) * (self.count - 1) + path
            worth = WORTH[min(unrolling + deepest - 1, 2)]
            if hope >= worth * least or budget < _work(unrolling * len(self.ops)):
                continue
            budget -= _work(unrolling * len(self.ops))
            for candidate in sorted(self._candidates(unrolling, deepest), key=attrgetter("cycles")):
                if candidate.cycles >= worth * least:
                    break
                if not (flaw := self._flaw(candidate.layout)):
                    best, least = candidate, candidate.cycles
                    break
                obstacle = flaw
        if best is None:
            return self.plain._replace(pipelining=Pipelining(obstacle, resource, recurrence))
        layout, resource = best.layout, min(best.resource, resource)
        after = block_cycles(self.cpu, [layout.turn()], [True])[0] / layout.unrolling
        shape = (layout.depth + 1, layout.unrolling, layout.size)
        return self.plain._replace(
            verdict=Verdict.CHANGED,
            plan=(),
            code=[*layout.lines(f".Lpocsnet{self.pipeliner.first_label + self.number}")],
            after=after,
            bound=min(max(resource, recurrence), after),
            fallback=self.plain._replace(
                pipelining=Pipelining(Obstacle.UNPROVED, resource, recurrence)
            ),
            pipelining=Pipelining(None, resource, recurrence, *shape),
        )

    def _problem(self, unrolling: int, depth: int) -> tuple[Values, Dependences]:
        movable, live_out = self.registers.usable & self.isa.abi.classes[0], self.registers.live_out
        body = unrolled(self.ops, unrolling, movable, live_out, self.writer)
        values = Values(body, self.registers, self.isa)
        constraints = self.pipeliner.constraints
        return values, dependences_of(values, self.memory, depth, self.cpu, constraints)

    @property
    def _room(self) -> int:
        return min(GROWTH * len(self.ops) + EXTRA_ROOM, LARGEST_CODE)

    def _shapes(self) -> list[tuple[int, int]]:
        """Each unrolling and depth that may fit, from the least code up."""
        sizes = {
            # The kernel, and then a prologue and epilogues with a third of `depth` iterations each.
            (unrolling, depth): len(self.ops) * (unrolling + (unrolling + depth) * depth / 3)
            for unrolling in range(1, MOST_UNROLLING + 1)
            for depth in range(unrolling > 1, min(MOST_DEPTH, self.count - unrolling) + 1)
        }
        return sorted((one for one in sizes if sizes[one] <= self._room), key=sizes.__getitem__)

    def _candidates(self, unrolling: int, deepest: int) -> Iterator[_Candidate]:
        values, (loop, order, intervals) = self._problem(unrolling, deepest)
        for schedule in self._schedules(loop, max(intervals.resource, intervals.recurrence)):
            expansion, depth = Expansion(values, schedule, self.writer), depth_of(values, schedule)
            # The search took one branch for the last, and only some depths keep it there.
            for chosen in sorted({depth, depth + (deepest - depth) % unrolling}):
                with suppress(Unexpandable):
                    pipeline = expansion.pipeline(chosen)
                    pipeline = ordered(pipeline, order, self.isa, self.cpu, self.options.effort)
                    layout = Layout(pipeline, self.writer, self.pipeliner.constraints.errata)
                    [cycles] = self._cycles(self.cpu, [layout.trace(self.count)])
                    yield _Candidate(layout, cycles, intervals.resource / unrolling)

    def _schedules(self, loop: Loop, goal: float) -> Iterator[Schedule]:
        """An out-of-order core is slow to simulate, so it starts from its best order in order.

        The pace at which it settles also depends on how the loop is entered, so it gets a choice.
        """
        size, seed, problems = len(loop.glued), self.options.seed % 2**30, loop.problems
        trials = TRIALS[self.options.effort] * _work(size) // size
        in_order = loop._replace(
            problems=problems._replace(machine=problems.machine._replace(window=0))
        )
        yield (first := anneal(in_order, trials, PASSES, math.ceil(goal - 0.01), seed))
        passes = max(4 * problems.machine.window // size, 4)
        trials = max(trials // (8 * passes * POLISHINGS), size)
        for attempt in range(0 if problems.in_order else POLISHINGS):
            yield anneal(loop, trials, passes, goal, seed + attempt, first, 2 * COLDEST)

    def _cycles(self, cpu: Cpu, traces: list[list[Instruction]]) -> list[float]:
        """With an instruction after each, so that all pay alike for the branch that leaves."""
        after = self.writer.op(self.isa.rewriting.padding).only
        return block_cycles(cpu, [[*self.preheader, *trace, after] for trace in traces])

    def _flaw(self, layout: Layout) -> Obstacle | None:
        if layout.size > self._room:
            return Obstacle.GROWTH
        for count in () if self.known_count else SHORT_COUNTS:
            old, new = self._cycles(self.cpu, [self.once * count, layout.trace(count)])
            if new > old * (1 + SHORT_LOSS) + SHORT_SLACK:
                return Obstacle.SHORT_COUNTS
        for other in alternatives_of(self.cpu):
            old, new = self._cycles(other, [self.once * self.count, layout.trace(self.count)])
            if new > old:
                return Obstacle.DOUBT
        return None
