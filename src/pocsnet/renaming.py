"""The stage that makes blocks faster still, by choosing their registers together with their order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from pocsnet.asm.cohesion import block_graph
from pocsnet.asm.graph import Graph
from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.program import Program
from pocsnet.asm.rename.conventions import convention_of, reserved_units
from pocsnet.asm.rename.liveness import find_liveness
from pocsnet.asm.rename.routes import find_routes
from pocsnet.asm.rename.spelling import Substitution, find_renameable, respell
from pocsnet.asm.rename.values import ValueFinder, Values
from pocsnet.asm.source import lex
from pocsnet.asm.step import Step, units_in
from pocsnet.cpu import Cpu
from pocsnet.cpu.layout import Ints
from pocsnet.joint import search_jointly
from pocsnet.options import Options
from pocsnet.ordering import Outcome
from pocsnet.search.cost import total_cycles
from pocsnet.search.neighbours import choose
from pocsnet.search.problems import input_orders, jobs_of, problems_of, take
from pocsnet.search.standing import Standing


class Renamed(NamedTuple):
    number: int  # of the block
    outcome: Outcome
    changes: Mapping[int, Substitution]  # by statement


class Renamer:
    """What is known about the registers of a whole file."""

    def __init__(self, program: Program, cpu: Cpu, options: Options) -> None:
        self.program, self.cpu, self.options = program, cpu, options
        self.routes = find_routes(program, reserved_units(options.reserve, program.isa))
        self.liveness = find_liveness(program, self.routes)
        self.renameable = find_renameable(program, self.routes.has_wide_vectors)
        self.units = convention_of(program.isa).renameable

    def improve(
        self, numbers: range, graphs: Sequence[Graph], outcomes: Sequence[Outcome]
    ) -> Iterator[Renamed]:
        """Of consecutive blocks that have been ordered, those that renaming makes faster."""
        places = [place for place, number in enumerate(numbers) if self._reuses_registers(number)]
        if not places:
            return
        graphs = list(graphs)
        finder = ValueFinder(self.program, self.routes, self.liveness, self.renameable)
        statements: list[int] = []  # the first of each job
        for place in places:
            number, successors = numbers[place], graphs[place].successors
            graph, starts = self._graph_without_registers(number)
            graphs[place] = replace(graph, successors=successors)
            finder.add_block(number, starts)
            statements += [self.program.blocks[number].indices[start] for start in starts[:-1]]
        problems, values = problems_of(graphs, self.cpu), finder.values()
        orders = np.fromiter(chain.from_iterable(one.order for one in outcomes), np.int32)
        jobs, plain = jobs_of(problems, np.array(places)), total_cycles(problems, orders)
        found = search_jointly(take(problems, places), values, orders[jobs], self.options)
        orders[jobs] = found.orders

        # As for any other order, the gain has to survive between the block's neighbours.
        before = total_cycles(problems, input_orders(problems))
        choice = choose(Standing(problems, orders), before, graphs, self.cpu, 0, 0)
        changes = _changes(values, found.colours, statements)
        for local, place in enumerate(places):
            if choice.totals[place] < plain[place]:
                start, stop = problems.block_start[place : place + 2]
                passes = int(problems.passes[place])
                outcome = outcomes[place]._replace(
                    order=tuple(choice.orders[start:stop].tolist()),
                    after=int(choice.totals[place]) / passes,
                    bound=int(min(found.bounds[local], choice.totals[place])) / passes,
                    gain_in_place=float(choice.gains[place]),
                )
                yield Renamed(numbers[place], outcome, changes[local])

    def apply(self, changes: Mapping[int, Substitution]) -> Program:
        """The program with other registers but the old order, for `rewrite` to put in the new."""
        program, source = self.program, self.program.source
        blocks = list(program.blocks)
        for number, block in enumerate(blocks):
            if block.rules:  # where unwind directives go depends on the registers
                pairs = zip(block.indices, block.steps, strict=True)
                steps = [_substituted(step, changes.get(index, {})) for index, step in pairs]
                blocks[number] = replace(block, steps=steps)
        text = respell(program, self.renameable, changes)
        source = lex(text, source.name, program.isa.name, source.preprocessed)
        return replace(program, source=source, blocks=blocks)

    def _reuses_registers(self, number: int) -> bool:
        """Only a block that overwrites a register that it has used has a dependence to remove."""
        seen = 0
        for step in self.program.blocks[number].steps:
            if step.writes & seen & self.units:
                return True
            seen |= step.reads | step.writes
        return False

    def _graph_without_registers(self, number: int) -> tuple[Graph, list[int]]:
        cpu, memory = self.cpu, self.options.memory
        return block_graph(self.program, number, memory, cpu.fusions, cpu.errata, self.units)


def _changes(
    values: Values, colours: Ints, statements: Sequence[int]
) -> dict[int, dict[int, dict[tuple[int, bool], int]]]:
    """By block and statement."""
    changes: dict[int, dict[int, dict[tuple[int, bool], int]]] = defaultdict(dict)
    value, job, writes = values.uses[(colours != values.unit)[values.uses[:, 0]]].T
    rows = np.stack([values.blocks[value], job, values.unit[value], writes, colours[value]], axis=1)
    for block, user, unit, is_result, colour in rows.tolist():
        changes[block].setdefault(statements[user], {})[unit, bool(is_result)] = colour
    return changes


def _substituted(step: Step, change: Substitution) -> Step:
    reads, writes = (
        mask_of(change.get((unit, is_result), unit) for unit in units_in(units))
        for units, is_result in ((step.reads, False), (step.writes, True))
    )
    return replace(step, reads=reads, writes=writes)
