"""From a modulo schedule to code: the prologue, the kernel, and an epilogue for each way out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.step import Step, registers_in, with_registers
from pocsnet.regions.induction import constant_step
from pocsnet.search.arcs import NO_WISH, arcs_for, colour
from pocsnet.search.modulo import Schedule
from pocsnet.transforms.pipelining.body import Op, Writer
from pocsnet.transforms.pipelining.values import Value, Values, palette_of

Run = tuple[int, int]  # an op of the body, and the turn that it belongs to
Instance = tuple[Value, int]  # a value, and the turn that it belongs to


class Unexpandable(Exception):
    """An epilogue lacks a register, or an instruction cannot have the offset that it needs."""


class Placed(NamedTuple):
    text: str
    step: Step  # with its new registers
    origin: int | None
    run: Run | None


@dataclass(frozen=True)
class Pipeline:
    prologue: list[Placed]  # it ends with a branch, unless it is empty
    kernel: list[Placed]
    epilogues: list[list[Placed]]  # for each branch of those two, in order

    @property
    def depth(self) -> int:
        return sum(bool(one.step.flow) for one in self.prologue)

    @property
    def unrolling(self) -> int:
        return len(self.epilogues) - self.depth


def depth_of(values: Values, schedule: Schedule) -> int:
    """The most branches that an op falls behind, its own included."""
    body, position = values.body, schedule.position.tolist()
    count, size, depth = len(body.branches), len(body.ops), 0
    for op, place in zip(body.ops, position, strict=True):
        while (passed := divmod(op.iteration + depth, count)) and (
            position[body.branches[passed[1]]] + passed[0] * size < place
        ):
            depth += 1
    return depth


class Expansion:
    def __init__(self, values: Values, schedule: Schedule, writer: Writer) -> None:
        self.values, self.body, self.writer, self.isa = values, values.body, writer, writer.isa
        self.position = schedule.position.tolist()
        self.colours = dict(zip(values.values, schedule.colours.tolist(), strict=True))

    def pipeline(self, depth: int) -> Pipeline:
        """With that many branches in the prologue, which must be at least `depth_of`."""
        ops, count = self.body.ops, len(self.body.branches)
        runs = [(place, turn) for turn in range(depth // count + 2) for place in range(len(ops))]
        runs.sort(key=lambda run: self.position[run[0]] + run[1] * len(ops))
        leads = dict.fromkeys(self.body.strides, 0)
        path, epilogues, cut = [], list[list[Placed]](), 0
        for done, run in enumerate(runs, 1):
            path.append(self._placed(run, leads, {}))
            if ops[run[0]].step.flow:
                last = len(epilogues)
                rest = [one for one in runs[done:] if self._iteration(one) <= last]
                epilogues.append(self._epilogue(rest, last, leads.copy()))
                cut = done if len(epilogues) == depth else cut
                if len(epilogues) == depth + count:
                    break
        return Pipeline(path[:cut], path[cut:], epilogues)

    def _iteration(self, run: Run) -> int:
        return self.body.ops[run[0]].iteration + run[1] * len(self.body.branches)

    def _placed(self, run: Run, leads: dict[int, int], colours: dict[Instance, int]) -> Placed:
        """`leads` is how far each pointer has advanced in all; it is brought up to date."""
        (place, turn), strides, count = run, self.body.strides, len(self.body.branches)
        op = self.body.ops[place]
        change = {
            role: colours.get((value, turn - distance), self.colours[value])
            for role, (value, distance) in self.values.operands[place].items()
        }
        shift = sum(op.shift(one, leads[one] - turn * count * strides[one]) for one in op.floats)
        for pointer in leads:
            leads[pointer] += constant_step(op.step, pointer) or 0
        if (text := op.spelled(self.isa, change, shift)) is None:
            raise Unexpandable
        return Placed(text, with_registers(op.timed(self.isa, shift), change), op.origin, run)

    def _epilogue(self, runs: list[Run], last: int, leads: dict[int, int]) -> list[Placed]:
        """What is left of the iterations up to `last`, and then the results go home."""
        turn, iteration = divmod(last, len(self.body.branches))
        results = [
            (value, turn)
            for value in self.values.values
            if value.is_result and self.body.ops[value.definition].iteration == iteration
        ]
        colours = self._recoloured(runs, results)
        code = [self._placed(run, leads, colours) for run in runs]
        added = [*self._copies({one[0].home: colours[one] for one in results})]
        for pointer, stride in self.body.strides.items():
            if rest := (last + 1) * stride - leads[pointer]:
                if abs(rest) > self.isa.rewriting.longest_add:
                    raise Unexpandable
                added.append(self.writer.add(pointer, rest))
        return code + [placed(op, self.writer) for op in added]

    def _recoloured(self, runs: Sequence[Run], results: list[Instance]) -> dict[Instance, int]:
        """The kernel keeps a result only up to its branch, and perhaps not in its own register."""
        lives: dict[Instance, list[int]] = {}  # its first gap, and the one after its last
        for gap, (place, turn) in enumerate(runs, 1):
            for (_, is_result), (value, distance) in sorted(
                self.values.operands[place].items(), key=itemgetter(0)
            ):
                start = gap * (is_result and place == value.definition)
                lives.setdefault((value, turn - distance), [start, 0])[1] = gap + is_result
        for instance in results:
            lives.setdefault(instance, [0, 0])[1] = len(runs) + 1
        copies = {}
        for value, turn in lives:
            group = [one for one in value.group if (one, turn) in lives]
            if value is group[0]:
                for one in group:
                    is_result = (one, turn) in results
                    copies[one, turn] = replace(one, group=group, is_result=is_result)
        allowed = [
            one.allowed if lives[key][0] else 1 << self.colours[key[0]]
            for key, one in copies.items()
        ]
        wishes = [one.home if one.is_result else NO_WISH for one in copies.values()]
        palette = palette_of([*copies.values()], allowed, wishes)
        arcs = arcs_for(palette, len(runs) + 1)
        arcs.start[:] = [lives[key][0] for key in copies]
        arcs.length[:] = [lives[key][1] - lives[key][0] for key in copies]
        if not colour(palette, arcs):
            raise Unexpandable
        return dict(zip(copies, arcs.colours.tolist(), strict=True))

    def _copies(self, sources: dict[int, int]) -> Iterator[Op]:
        """Give each register the value of its source, as if all at once."""
        spare = self.values.pool & ~mask_of(sources)
        while sources := {home: one for home, one in sources.items() if home != one}:
            home = next((one for one in sources if one not in sources.values()), None)
            if home is None:  # they form cycles, so one value must wait in a spare register
                waiting = next(iter(sources))
                bank = self.isa.abi.classes[self.values.bank(waiting)]
                if not (free := registers_in(spare & bank)):
                    raise Unexpandable
                home, source, sources[waiting] = free[0], sources[waiting], free[0]
            else:
                source = sources.pop(home)
            yield self.writer.op(self.isa.rewriting.copies[self.values.bank(home)], home, source)


def placed(op: Op, writer: Writer) -> Placed:
    """An instruction that is added."""
    return Placed(op.spelled(writer.isa, {}) or "", op.step, None, None)
