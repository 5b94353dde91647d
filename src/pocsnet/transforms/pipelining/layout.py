"""The finishing of a pipeline: its straight parts are ordered, and all parts joined by labels."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count as numbers
from itertools import pairwise

from pocsnet.asm.isa.instruction import Instruction
from pocsnet.asm.isa.target import Target
from pocsnet.cpu import Cpu
from pocsnet.deps.edges import build_graph
from pocsnet.deps.graph import Edge, Graph, Memory
from pocsnet.regions.errata import accesses_memory, errata_of
from pocsnet.search.effort import improve
from pocsnet.search.graphs import problems_of
from pocsnet.search.problems import input_orders
from pocsnet.transforms.pipelining.body import Writer, heading
from pocsnet.transforms.pipelining.expansion import Pipeline, Placed, placed
from pocsnet.transforms.pipelining.values import Link
from pocsnet.transforms.plan import Line

CONTEXT = 24  # instructions of the kernel, against which a straight part is fitted


def ordered(pipeline: Pipeline, links: list[Link], isa: Target, cpu: Cpu, effort: int) -> Pipeline:
    """The prologue and the epilogues have holes where other iterations stand in the kernel."""
    path = pipeline.prologue + pipeline.kernel
    stops = [place for place, one in enumerate(path, 1) if one.step.flow]
    exits = {_key(part): (stop, part) for stop, part in zip(stops, pipeline.epilogues, strict=True)}
    parts = [(list[Placed](), pipeline.prologue, pipeline.kernel[:CONTEXT])]
    parts += [(path[max(stop - CONTEXT, 0) : stop], part, []) for stop, part in exits.values()]
    problems = problems_of([_graph(*one, links, isa) for one in parts], cpu)
    orders, found = improve(problems, input_orders(problems), effort).tolist(), []
    for start, (lead, part, _) in zip(problems.block_start.tolist(), parts, strict=False):
        own = orders[start + len(lead) :][: len(part)]
        found.append([part[place - len(lead)] for place in own])
    epilogues = dict(zip(exits, found[1:], strict=True))
    return Pipeline(found[0], pipeline.kernel, [epilogues[_key(one)] for one in pipeline.epilogues])


def _key(part: list[Placed]) -> tuple[str, ...]:
    return tuple(one.text for one in part)


def _graph(
    lead: list[Placed], part: list[Placed], trail: list[Placed], links: list[Link], isa: Target
) -> Graph:
    """The loop's own `links` order the accesses, as they know where its pointers came from."""
    code, stop = lead + part + trail, len(lead) + len(part)
    steps = [replace(heading(one.step, False), touches_memory=False) for one in code]
    pins = dict.fromkeys([*range(len(lead)), *range(stop, len(code))], "")
    graph = build_graph(steps, isa, Memory.ORDERED, pins=pins)
    edges = {edge[:2]: edge for edge in graph.edges}
    places = {one.run: place for place, one in enumerate(part, len(lead)) if one.run}
    for turn in {turn for _, turn in places}:
        for first, second, distance in links:
            pair = places.get((first, turn), -1), places.get((second, turn + distance), -1)
            if min(pair) >= 0:
                edges[pair] = Edge(*pair, "")
    return replace(graph, edges=tuple(edges.values()))


class Layout:
    """The prologue, the kernel, its own epilogue, and then the others. Equal ones are shared."""

    def __init__(self, pipeline: Pipeline, writer: Writer, errata: frozenset[str]) -> None:
        self.writer, self.isa, self.errata = writer, writer.isa, errata
        self.prologue, self.kernel = map(self._padded, (pipeline.prologue, pipeline.kernel))
        self.depth, self.unrolling = pipeline.depth, pipeline.unrolling
        distinct = {_key(part): part for part in (pipeline.epilogues[-1], *pipeline.epilogues)}
        keys = [key for place, key in enumerate(distinct) if key or not place]
        self.epilogues = [self._padded(distinct[key]) for key in keys]
        # For each branch, its epilogue; one past the last stands for the end.
        self.exits = [[*keys, ()].index(_key(part)) for part in pipeline.epilogues]

    @property
    def size(self) -> int:
        parts = (self.prologue, self.kernel, *self.epilogues)
        return sum(map(len, parts)) + len(self.epilogues) - 1

    def _padded(self, part: list[Placed]) -> list[Placed]:
        found = part[:1]
        for first, second in pairwise(part):
            if accesses_memory(first.step) and errata_of(second.step, self.isa) & self.errata:
                found.append(placed(self.writer.op(self.isa.rewriting.padding), self.writer))
            found.append(second)
        return found

    def turn(self) -> list[Instruction]:
        """One pass of the kernel."""
        steps = (heading(one.step, one is self.kernel[-1]) for one in self.kernel)
        return [one for step in steps for one in step.instructions]

    def trace(self, count: int) -> list[Instruction]:
        """What runs for so many iterations."""
        code = self.prologue + self.kernel * -(-max(count - self.depth, 0) // self.unrolling)
        stop = [place for place, one in enumerate(code) if one.step.flow][count - 1]
        steps = [heading(one.step, one is self.kernel[-1]) for one in code[:stop]]
        steps.append(heading(code[stop].step, code[stop] is not self.kernel[-1]))
        branch = count - 1
        if branch >= self.depth:
            branch = self.depth + (branch - self.depth) % self.unrolling
        for part in self.epilogues[self.exits[branch] :][:1]:
            steps += [one.step for one in part]
            if part is not self.epilogues[-1]:
                steps.append(self.writer.op(self.isa.rewriting.jump).step)
        return [one for step in steps for one in step.instructions]

    def lines(self, stem: str) -> Iterator[Line]:
        """With labels that begin with `stem`."""
        labels = [f"{stem}_exit{number}" for number in range(len(self.epilogues))] + [f"{stem}_end"]
        branches, kernel = numbers(), f"{stem}_kernel"
        for is_kernel, part in enumerate((self.prologue, self.kernel)):
            if is_kernel:
                yield Line(f"{kernel}:")
            for one in part:
                text = one.text
                if one is self.kernel[-1]:
                    text = self._branch(one, kernel, False)
                elif one.step.flow:
                    text = self._branch(one, labels[self.exits[next(branches)]], True)
                yield Line(text, one.origin, bool(is_kernel))
        for number, part in enumerate(self.epilogues):
            if number in self.exits[:-1]:
                yield Line(f"{labels[number]}:")
            yield from (Line(one.text, one.origin) for one in part)
            if part is not self.epilogues[-1]:
                yield Line(self.writer.op(self.isa.rewriting.jump, number=labels[-1]).text)
        yield Line(f"{labels[-1]}:")

    def _branch(self, branch: Placed, label: str, is_opposite: bool) -> str:
        [only], rules = branch.step.instructions, self.isa.rewriting
        mnemonic = rules.opposites[only.mnemonic] if is_opposite else only.mnemonic
        return mnemonic + re.sub(rules.destination, label, only.text.partition(only.mnemonic)[2])
