"""The stage that makes blocks faster still, by choosing their registers together with their order.

The search knows nothing of registers. It first orders each block as if there were plenty, which
gives a target. Rounds follow: recolour the values to suit the target, validly for the current
order, and search again under the dependences of that colouring.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pocsnet.asm.cohesion import block_graph
from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.program import Program
from pocsnet.asm.rename.colouring import false_edges, recolour
from pocsnet.asm.rename.conventions import convention_of, reserved_units
from pocsnet.asm.rename.liveness import find_liveness
from pocsnet.asm.rename.routes import find_routes
from pocsnet.asm.rename.spelling import Substitution, find_renameable, respell
from pocsnet.asm.rename.values import ValueFinder, Values
from pocsnet.asm.source import lex
from pocsnet.asm.step import Step, units_in
from pocsnet.cpu import Cpu
from pocsnet.cpu.layout import INPUT_START, INPUT_STOP, PRODUCER, Ints
from pocsnet.options import Options
from pocsnet.ordering import solve
from pocsnet.search.problems import (
    Flags,
    Problems,
    assemble,
    input_orders,
    problems_of,
    spans,
    starts_of,
)
from pocsnet.search.standing import Standing

ROUNDS = (1, 3, 5, 8)  # by effort


class Renamed(NamedTuple):
    order: list[int]  # the step at each position
    changes: dict[int, Substitution]  # by statement
    cycles: float
    bound: float  # whatever the registers


class Renamer:
    """What is known about the registers of a whole file."""

    def __init__(self, program: Program, cpu: Cpu, options: Options) -> None:
        self.program, self.cpu, self.options = program, cpu, options
        self.routes = find_routes(program, reserved_units(options.reserve, program.isa))
        self.liveness = find_liveness(program, self.routes)
        self.renameable = find_renameable(program, self.routes.has_wide_vectors)

    def improve(self, to_beat: Mapping[int, float]) -> dict[int, Renamed]:
        """The blocks, among those given by number, that renaming brings below the given cycles."""
        program, cpu = self.program, self.cpu
        numbers = [number for number in to_beat if self._has_temporaries(number)]
        if not numbers:
            return {}
        finder = ValueFinder(program, self.routes, self.liveness, self.renameable)
        ignored = convention_of(program.isa).renameable
        graphs, job_starts = [], []
        for number in numbers:
            graph, starts = block_graph(
                program, number, self.options.memory, cpu.fusions, cpu.errata, ignored
            )
            graphs.append(replace(graph, successors=()))
            job_starts.append(starts)
            finder.add_block(number, starts)
        problems, values = problems_of(graphs, cpu), finder.values()
        goals = np.rint(problems.passes * [to_beat[number] for number in numbers])
        search = _JointSearch(problems, values, self.options)
        search.run(goals)

        found = {}
        for place in np.flatnonzero(search.totals < goals).tolist():
            starts, first = job_starts[place], problems.block_start[place]
            jobs = search.sequence[first : problems.block_start[place + 1]] - first
            order = [step for job in jobs.tolist() for step in range(starts[job], starts[job + 1])]
            figures = (
                np.array([search.totals[place], search.bounds[place]]) / problems.passes[place]
            )
            found[numbers[place]] = Renamed(order, {}, *figures.tolist())
        blocks = np.repeat(np.arange(len(numbers)), problems.sizes)
        moved = values.uses[(search.colours != values.unit)[values.uses[:, 0]]]
        for value, job, is_result in moved.tolist():
            place = blocks[job]
            if one := found.get(number := numbers[place]):
                step = job_starts[place][job - problems.block_start[place]]
                change = one.changes.setdefault(program.blocks[number].indices[step], {})
                change[int(values.unit[value]), bool(is_result)] = int(search.colours[value])
        return found

    def _has_temporaries(self, number: int) -> bool:
        """Whether the block writes a register twice, or one that it has read: else it is free."""
        seen, mask = 0, convention_of(self.program.isa).renameable
        for step in self.program.blocks[number].steps:
            if step.writes & seen & mask:
                return True
            seen |= step.reads | step.writes
        return False

    def apply(self, changes: Mapping[int, Substitution]) -> Program:
        """The program with other registers but the old order, for `rewrite` to put in the new."""
        program, source = self.program, self.program.source
        text = respell(program, self.renameable, changes)
        blocks = list(program.blocks)
        for number, block in enumerate(blocks):
            if block.rules:  # where unwind directives go depends on the registers
                pairs = zip(block.indices, block.steps, strict=True)
                steps = [_substituted(step, changes.get(index, {})) for index, step in pairs]
                blocks[number] = replace(block, steps=steps)
        source = lex(text, source.name, program.isa.name, source.preprocessed)
        return replace(program, source=source, blocks=blocks)


def _substituted(step: Step, change: Substitution) -> Step:
    reads, writes = (
        mask_of(change.get((unit, is_result), unit) for unit in units_in(units))
        for units, is_result in ((step.reads, False), (step.writes, True))
    )
    return replace(step, reads=reads, writes=writes)


class _JointSearch:
    """Holds a colouring and an order that is valid for it. Jobs keep their numbers in the input."""

    def __init__(self, problems: Problems, values: Values, options: Options) -> None:
        self.problems, self.values, self.options = problems, values, options
        self.sequence = np.arange(problems.block_start[-1], dtype=np.int32)  # the job at each place
        self.colours = values.unit
        self.totals = self.bounds = np.zeros(len(problems.sizes), np.int64)
        self._firsts = np.repeat(problems.block_start[:-1], problems.sizes)
        after = np.repeat(self.sequence, np.diff(problems.pred_start))
        self._edges = np.concatenate([np.stack([problems.preds, after], axis=1), values.edges])

    def run(self, goals: np.ndarray) -> None:
        everything = np.ones(len(self.colours), np.bool_)
        sizes = self.problems.sizes
        ideal = self._search(self.values.is_pinned, sizes > 0, 0)
        self.bounds, self.totals = ideal.bounds, goals
        active = ideal.totals < goals
        target = self._positions(self.sequence[ideal.orders + self._firsts])
        for number in range(1, ROUNDS[self.options.effort] + 1):
            if not active.any():
                break
            self._recolour(target, sizes * active)
            real = self._search(everything, active, number, target)
            self.sequence = self.sequence[real.orders + self._firsts]
            self.totals = real.totals
            active &= real.totals > ideal.totals
        self._recolour(None, sizes)

    def _positions(self, sequence: Ints) -> Ints:
        positions = np.empty_like(sequence)
        positions[sequence] = input_orders(self.problems)
        return positions

    def _recolour(self, target: Ints | None, sizes: Ints) -> None:
        current = self._positions(self.sequence)
        self.colours = recolour(self.values, self.colours, current, target, sizes)

    def _search(
        self, among: Flags, blocks: Flags, seed: int, target: Ints | None = None
    ) -> Standing:
        """Search under the dependences between these values. The jobs are in the current order."""
        current = self._positions(self.sequence)
        edges = np.concatenate(
            [self._edges, false_edges(self.values, self.colours, current, among)]
        )
        problems = _renumbered(self.problems, self.sequence, edges)
        standing = Standing(problems, input_orders(problems))
        standing.prove(~blocks)
        if target is not None:
            standing.offer(nearest_valid(problems, target[self.sequence]))
        options = self.options
        solve(standing, options.scheduler, options.effort, options.model, options.seed + seed)
        return standing


def nearest_valid(problems: Problems, priority: Ints) -> Ints:
    from pocsnet.cpu import layout
    from pocsnet.search.listing import _dispatch

    orders, waiting = np.empty_like(priority), np.diff(problems.pred_start)
    row = np.empty(problems.ops.core[layout.STATE_SIZE], np.int32)
    issued = np.full(len(problems.ops.table), layout.NEVER, np.int32)
    _dispatch(problems, priority.astype(np.int64), 0, waiting, row, issued, orders)
    return orders


def _renumbered(problems: Problems, sequence: Ints, edges: Ints) -> Problems:
    """The same jobs, numbered by their place in `sequence`, with these edges for their own."""
    starts = problems.job_start
    chosen = spans(starts[sequence], starts[sequence + 1])
    table = problems.ops.table[chosen]
    inputs = problems.ops.inputs[spans(table[:, INPUT_START], table[:, INPUT_STOP])]
    inputs[:, PRODUCER] = np.argsort(chosen)[inputs[:, PRODUCER]]
    offsets = starts_of(table[:, INPUT_STOP] - table[:, INPUT_START])
    table[:, INPUT_START], table[:, INPUT_STOP] = offsets[:-1], offsets[1:]
    ops = problems.ops._replace(table=table, inputs=inputs)
    before, after = np.argsort(sequence).astype(np.int32)[edges.T]
    job_start = starts_of(np.diff(starts)[sequence])
    return assemble(ops, problems.is_loop, problems.block_start, job_start, before, after)
