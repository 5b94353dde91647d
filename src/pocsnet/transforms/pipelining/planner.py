"""The ways in which one loop can be pipelined."""

from pocsnet.asm.step import registers_in
from pocsnet.cpu import Cpu
from pocsnet.deps.graph import Constraints
from pocsnet.regions.induction import constant_step, entry_constant, find_inductions
from pocsnet.search.modulo import Schedule
from pocsnet.transforms.pipelining.body import Op, Writer, unrolled
from pocsnet.transforms.pipelining.dependences import Problem, memory_links, problem_of
from pocsnet.transforms.pipelining.expansion import Expansion
from pocsnet.transforms.pipelining.layout import Layout, ordered
from pocsnet.transforms.pipelining.values import Registers, Values, union
from pocsnet.transforms.rename.renamer import Renamer


class Planner:
    def __init__(
        self, renamer: Renamer, number: int, cpu: Cpu, constraints: Constraints, effort: int
    ) -> None:
        self.program, self.number, self.isa = renamer.program, number, renamer.program.isa
        self.cpu, self.constraints, self.effort = cpu, constraints, effort
        block, isa, statements = (
            self.program.blocks[number],
            self.isa,
            self.program.source.statements,
        )
        self.ops = [
            Op(step, statements[index].text, renamer.renameable.get(index), origin)
            for origin, (index, step) in enumerate(zip(block.indices, block.steps, strict=True))
        ]
        self.writer = Writer(isa, any(isa.syntax.results_come_last(op.text) for op in self.ops))
        written = union(step.writes for step in block.steps)
        barred = renamer.liveness.reserved[number] | renamer.cfg.unsaved[number] & ~written
        live_out, is_wide = renamer.liveness.live_out[number], renamer.cfg.has_wide_vectors
        self.registers = Registers(isa.abi.renameable & ~barred, live_out, is_wide)
        inductions = find_inductions(self.program, number)
        self.memory = memory_links(block.steps[:-1], isa, constraints, inductions)

    def known_count(self) -> int | None:
        """That of a counter which runs down from a constant. Only choices rest on it, no proof."""
        *steps, branch = (op.step for op in self.ops)
        setters = [step for step in steps if step.writes & branch.reads & self.isa.flags]
        for register in registers_in(tested := (setters or [branch])[-1].reads & ~self.isa.flags):
            amounts = [constant_step(one, register) for one in steps if one.writes & tested]
            start = entry_constant(self.program, self.number, register)
            if start and len(amounts) == 1 == tested.bit_count() and (amounts[0] or 0) < 0:
                return -(start // (amounts[0] or 0))
        return None

    def problem(self, unrolling: int, depth: int) -> Problem:
        """No instruction may fall more than `depth` branches behind, its own included."""
        movable, live_out = self.registers.usable & self.isa.abi.classes[0], self.registers.live_out
        body = unrolled(self.ops, unrolling, movable, live_out, self.writer)
        values = Values(body, self.registers, self.isa)
        return problem_of(values, self.memory, depth, self.cpu, self.constraints)

    def layout(self, problem: Problem, schedule: Schedule, depth: int) -> Layout:
        """With `depth` branches in its prologue. It may raise `Unexpandable`."""
        pipeline = Expansion(problem.values, schedule, self.writer).pipeline(depth)
        pipeline = ordered(pipeline, problem.order, self.isa, self.cpu, self.effort)
        return Layout(pipeline, self.writer, self.constraints.errata)
