"""Proof by induction that a pipelined loop does what its original does, for every count.

Let B be one old iteration. Follow the new code, taking each conditional branch to stand for the
old one going round again. That path is a prologue P, and then a kernel K of U branches for ever.
From any state:

1. the n-th branch on the path P K tests what the old branch tests in its n-th iteration;
2. if it goes the other way, the code leaves with no further test, having done just what B^n does;
3. P K does what B^U P does, but for registers that 1 to 3 do not depend on.

By 3, P K^m does what B^(mU) P does, which carries 1 and 2 over to every later branch.
"""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, cast

from pocsnet.asm.isa.instruction import Flow
from pocsnet.asm.step import Step, registers_in
from pocsnet.check.memory import first_moved_trap, first_unsafe_swap
from pocsnet.check.outline import describe, outline
from pocsnet.check.terms import Path, Terms, Unmatched
from pocsnet.deps.graph import Constraints
from pocsnet.regions.blocks import Block
from pocsnet.regions.induction import find_inductions
from pocsnet.regions.program import Program

if TYPE_CHECKING:
    from pocsnet.check.registers import Freedom

MOST_BRANCHES = 64
_NEW_LABEL = re.compile(r"\.Lpocsnet\w+")


class Unproved(Exception):
    pass


def with_loops_joined(before: Program, after: Program) -> tuple[Program, set[int]]:
    """`after` with one block for each stretch that has labels of its own; and those labels."""
    names = {*_NEW_LABEL.findall(after.source.text)} - {*_NEW_LABEL.findall(before.source.text)}
    added = {place for name in names for place in after.labels.places.get(name, ())}
    if not added:
        return after, added
    blocks: list[Block] = []
    for _, items in groupby(outline(after), lambda one: one[1] is not None or one[0] in added):
        run = list(items)
        stop = max((index + 1 for index, _ in run if index in added), default=0)
        parts = [after.blocks[number] for _, number in run if number is not None]
        if inside := [block for block in parts if block.first < stop]:
            first = min(inside[0].first, run[0][0])
            blocks.append(Block(first, stop, inside[0].function, [], [], [], is_loop=True))
            for block in inside:
                blocks[-1].indices += block.indices
                blocks[-1].steps += block.steps
                blocks[-1].rules += block.rules
        blocks += parts[len(inside) :]
    return replace(after, blocks=blocks), added


def first_flaw(
    before: Program, after: Program, number: int, constraints: Constraints, freedom: "Freedom"
) -> str | None:
    """Why the joined block `number` is not proved to be its loop, pipelined."""
    try:
        _Proof(before, after, number, constraints, freedom).conclude()
    except Unproved as flaw:
        return str(flaw)
    return None


class _Leg(NamedTuple):
    """Statements of the new code: steps, and then a conditional branch or the end."""

    steps: list[int]
    branch: int | None


class _Proof:
    def __init__(
        self,
        before: Program,
        after: Program,
        number: int,
        constraints: Constraints,
        freedom: "Freedom",
    ) -> None:
        self.before, self.after, self.number = before, after, number
        self.old, self.new = before.blocks[number], after.blocks[number]
        self.constraints, self.freedom, self.isa = constraints, freedom, before.isa
        self.steps = cast(list[Step], after.steps)
        self.inductions = find_inductions(before, number)
        renaming = freedom.renaming(number)
        self.loose = self.isa.abi.renameable | self.isa.flags
        self.terms = Terms(
            self.isa,
            renaming.reserved & self.isa.abi.renameable | ~self.loose,
            renaming.has_wide_vectors,
        )
        self.iterations = [Path(self.terms)]  # the old state after each number of them
        self.conditions: list[Hashable] = []
        self.body: list[Step] = []  # all of those iterations, end to end

    def conclude(self) -> None:
        self._require_plain_code()
        legs, header = self._lasso()
        path = self._advance(Path(self.terms), legs[:header], 0)
        shifted = self._iterated(len(legs) - header).fork()
        self._iterated(len(legs))
        for leg in legs[:header]:
            self._follow(shifted, leg)
        self._require_safe_order(shifted)
        while True:
            again = self._advance(path.fork(), legs[header:], header)
            if sorted(again.done) != sorted(shifted.done):
                raise self._flaw(
                    self.new.indices[0], "starts a loop that gains or loses work in each turn"
                )
            # Assume nothing of the registers that differ, until no more do.
            earlier = path.fork()
            path.forget(again.differing(shifted))
            if not path.differing(earlier):
                return

    def _flaw(self, index: int, what: str) -> Unproved:
        return Unproved(f"{describe(self.after, index)} {what}")

    def _require_plain_code(self) -> None:
        old, start, renaming = self.old, self.new.indices[0], self.freedom.renaming(self.number)
        written = 0
        for step in old.steps:
            written |= step.writes
        if (
            not (old.is_loop and self._is_conditional(old.steps[-1]))
            or any(step.barrier for step in old.steps)
            or written >> self.isa.stack_pointer & 1
            or self.before.pins[self.number]
            or renaming.rigid
            or old.rules
            or self.new.rules
            or not self.before.labels.anchors.isdisjoint(range(old.first, old.stop))
        ):
            raise self._flaw(start, "replaces a block that is no plain loop")
        barred = (renaming.unsaved & self.isa.abi.renameable | self.terms.named) & ~written
        for index in self.new.indices:
            for register in registers_in(self.steps[index].writes & barred):
                raise self._flaw(index, f"may not change {self.isa.register_names[register]}")

    def _is_conditional(self, step: Step) -> bool:
        only, *more = step.instructions
        return not more and only.mnemonic in self.isa.rewriting.opposites

    def _destination(self, index: int) -> int:
        label = self.after.labels.targets.get(index, -1)
        last_operand = re.split("[ ,]", self.steps[index].symbolic)[-1]
        if label not in range(self.new.first, self.new.stop) or (
            last_operand != self.after.source.statements[label].text
        ):
            raise self._flaw(index, "does not go to a label within the loop")
        return label

    def _leg(self, index: int) -> _Leg:
        steps, jumps = list[int](), set[int]()
        padding = bytes.fromhex(self.isa.rewriting.padding.sample)
        while index < self.new.stop:
            step = self.after.steps[index]
            if step is None or step.identity == padding:
                pass
            elif self._is_conditional(step):
                return _Leg(steps, index)
            elif step.flow is Flow.JUMP and len(step.instructions) == 1 and index not in jumps:
                jumps.add(index)
                index = self._destination(index)
            elif step.barrier or step.flow:
                raise self._flaw(index, "cannot be part of a pipelined loop")
            else:
                steps.append(index)
            index += 1
        return _Leg(steps, None)

    def _ways(self, branch: int) -> tuple[_Leg, _Leg, bool]:
        """The way onwards, the way out, and whether the branch is taken to go onwards."""
        taken, fallen = self._leg(self._destination(branch)), self._leg(branch + 1)
        if (taken.branch is None) == (fallen.branch is None):
            raise self._flaw(branch, "does not choose between going on and leaving")
        return (fallen, taken, False) if taken.branch is None else (taken, fallen, True)

    def _lasso(self) -> tuple[list[_Leg], int]:
        """The legs of P and K, and how many belong to P. Both end at the same branch."""
        legs, seen = [self._leg(self.new.first)], dict[int, int]()
        while (branch := legs[-1].branch) not in seen:
            if branch is None or len(legs) > MOST_BRANCHES:
                raise self._flaw(self.new.indices[0], "starts no loop of the expected form")
            seen[branch] = len(legs)
            legs.append(self._ways(branch)[0])
        return legs, seen[cast(int, branch)]

    def _iterated(self, count: int) -> Path:
        while len(self.iterations) <= count:
            path, (*steps, branch) = self.iterations[-1].fork(), self.old.steps
            for place, step in enumerate(steps, len(self.body)):
                path.run(step, place)
            self.body += steps
            self.conditions.append(path.condition(branch, True))
            self.iterations.append(path)
        return self.iterations[count]

    def _follow(self, path: Path, leg: _Leg) -> None:
        for index in leg.steps:
            try:
                path.run(self.steps[index])
            except Unmatched:
                raise self._flaw(index, "is new, comes too soon or sees other values") from None

    def _advance(self, path: Path, legs: list[_Leg], passed: int) -> Path:
        """Claims 1 and 2, for legs that come after so many branches."""
        for count, leg in enumerate(legs, passed + 1):
            expected, branch = self._iterated(count), cast(int, leg.branch)
            self._follow(path, leg)
            _, way_out, is_taken = self._ways(branch)
            if path.condition(self.steps[branch], is_taken) != self.conditions[count - 1]:
                raise self._flaw(branch, f"does not test what iteration {count} tests")
            self._follow(leaving := path.fork(), way_out)
            for flaw in self._differences(leaving, expected):
                raise self._flaw(branch, f"ends the loop after iteration {count} and {flaw}")
            self._require_safe_order(leaving)
        return path

    def _differences(self, found: Path, expected: Path) -> Iterator[str]:
        for place in sorted(set(expected.done) ^ set(found.done)):
            yield f"{'omits' if place in expected.done else 'adds'} {self._old(place)}"
        differing = found.differing(expected)
        seen = differing & ~self.loose or self.freedom.read_after(self.number, differing)
        for register in registers_in(seen):
            yield f"leaves another value in {self.isa.register_names[register]}"

    def _old(self, place: int) -> str:
        return describe(self.before, self.old.indices[place % (len(self.old.steps) - 1)])

    def _require_safe_order(self, path: Path) -> None:
        memory, body = self.constraints.memory, self.body[: max(path.done, default=0) + 1]
        if swap := first_unsafe_swap(body, path.done, self.isa, memory, self.inductions):
            first, second = map(self._old, swap)
            raise Unproved(f"{first} and {second} may not swap under --memory {memory}")
        if (trap := first_moved_trap(body, path.done, self.constraints)) is not None:
            raise Unproved(f"{self._old(trap)} can trap, and may not cross a store")
