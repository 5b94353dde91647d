"""Proof that nobody can see which registers a renamed block has used.

The scheduler works out backwards which registers are live. The checker goes the other way: it takes
the registers in which the two versions differ, and follows them forwards until each is overwritten.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import product

from pocsnet.asm.operands import needed
from pocsnet.asm.source import Kind
from pocsnet.asm.step import Step, registers_in
from pocsnet.check.values import Registers, Renaming, Run
from pocsnet.regions.control_flow import build_cfg
from pocsnet.regions.program import Program

Reached = dict[tuple[int, bool], int]  # registers, by the node entered and whether inside a callee


class Freedom:
    """How far the registers of a program may differ in another version of it."""

    def __init__(self, program: Program, reserve: Sequence[str]) -> None:
        self.program = program
        self.cfg = build_cfg(program, reserve)
        self._harmless: Reached = defaultdict(int)  # what earlier searches have proved

    def renaming(self, number: int) -> Renaming:
        cfg = self.cfg
        return Renaming(
            cfg.reserved[number], cfg.unsaved[number], cfg.rigid[number], cfg.has_wide_vectors
        )

    def first_barred(self, number: int, new: Sequence[Step]) -> str | None:
        """A register that block `number` plainly may not use as it now does, and why."""
        old, (reserved, unsaved, *_) = self.program.blocks[number].steps, self.renaming(number)
        for register in registers_in((reserved | unsaved) & self.program.isa.abi.renameable):
            was, now = (sum(step.writes >> register & 1 for step in steps) for steps in (old, new))
            if reserved >> register & 1 and was != now:
                return self._named(1 << register, "is reserved")
            if now and not was:
                return self._named(1 << register, "may still hold the caller's value")
        return None

    def first_visible(self, number: int, old: Run, new: Run) -> str | None:
        """A register that holds another value where that can make a difference, and where."""
        block = self.program.blocks[number]
        for (place, was), now in zip(old.at_fences.items(), new.at_fences.values(), strict=True):
            if seen := _differing(was, now) & self.cfg.observed.get(block.indices[place], 0):
                return self._named(seen, "may be read at a statement that must stay put")
        if seen := self.read_after(number, _differing(old.registers, new.registers)):
            return self._named(seen, "may be read later")
        return None

    def first_outgrown_table(self, after: Program, added: Collection[int]) -> int | None:
        """The label of a table of distances in which a sign has changed, as code grew."""
        code, ours = self.program.references.code, self.program.references.label_addresses
        sizes = self.program.references.flow.evaluator.entry_sizes
        olds = self.program.source.select(Kind.LABEL)
        news = (index for index, _ in after.source.select(Kind.LABEL) if index not in added)
        for (old, _), new in zip(olds, news, strict=False) if sizes else ():
            if size := sizes.get(table := ours.get(old, 0)):
                length, moved = len(code.extent(table)), int(after.probed.addresses[new + 1])
                was, now = (
                    code.object.bytes_at(table, length),
                    after.probed.object.bytes_at(moved, length),
                )
                if any(
                    a ^ b > 127
                    for a, b in zip(was[size - 1 :: size], now[size - 1 :: size], strict=False)
                ):
                    return new
        return None

    def _named(self, registers: int, reason: str) -> str:
        return f"{self.program.isa.register_names[registers_in(registers)[0]]}, which {reason}"

    def read_after(self, number: int, registers: int) -> int:
        """A path that has entered a callee ends there: the call's own successor continues it."""
        cfg = self.cfg
        visited: Reached = defaultdict(int)
        leaving = [(number, False, registers)]
        while leaving:
            node, in_callee, registers = leaving.pop()
            if seen := registers & cfg.outside[node]:
                return seen
            onward = cfg.successors[node] + ([] if in_callee else cfg.returns[node])
            for way in (*product(onward, [in_callee]), *product(cfg.calls[node], [True])):
                if fresh := registers & ~self._harmless[way] & ~visited[way]:
                    visited[way] |= fresh
                    seen, survivors = self._pass_through(way[0], fresh)
                    if seen:
                        return seen
                    leaving.append((*way, survivors))
        for way, registers in visited.items():
            self._harmless[way] |= registers
        return 0

    def _pass_through(self, node: int, registers: int) -> tuple[int, int]:
        """Those of the registers that a node reads, and those that it does not overwrite."""
        for block in self.program.blocks[node : node + 1]:
            for index, step in zip(block.indices, block.steps, strict=True):
                reads = needed(step, self.cfg.has_wide_vectors)
                if seen := registers & (reads | self.cfg.observed.get(index, 0)):
                    return seen, 0
                if not (registers := registers & ~step.writes):
                    break
        return 0, registers


def _differing(old: Registers, new: Registers) -> int:
    return sum(
        1 << register
        for register in old.keys() | new.keys()
        if old.get(register) != new.get(register)
    )
