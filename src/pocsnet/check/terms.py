"""Symbolic execution of the paths through a loop, which follows pointers by their offsets."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from copy import copy
from functools import lru_cache
from typing import NamedTuple

from pocsnet.asm.isa.instruction import NO_REGISTER
from pocsnet.asm.isa.target import Target
from pocsnet.asm.operands import Operands, needed, operands_of
from pocsnet.asm.step import Step, registers_in


class Term(NamedTuple):
    """`root + offset`. A negative root is unknown: it is what a register held beforehand."""

    root: int
    offset: int = 0


class Unmatched(Exception):
    """The new code performs an operation that the old iterations have not, or not so often."""


class Terms:
    """What all executions share. The old code goes first, and its operations are numbered."""

    def __init__(self, isa: Target, named: int, has_wide_vectors: bool) -> None:
        """It matters to an operation which of the `named` registers it writes."""
        self.isa, self.named, self.has_wide_vectors = isa, named, has_wide_vectors
        self.instances: dict[int, list[int]] = defaultdict(list)  # the places of each operation
        self._roots: dict[Hashable, int] = {}

    def root(self, *key: Hashable) -> int:
        return self._roots.setdefault(key, len(self._roots))


class Path:
    """The state after some steps, and which steps of the old iterations they stand for."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.registers = [Term(~register) for register in range(len(terms.isa.register_names))]
        self.done: list[int] = []
        self._repeats: Counter[int] = Counter()

    def fork(self) -> "Path":
        other = copy(self)
        other.registers, other.done = self.registers.copy(), self.done.copy()
        other._repeats = self._repeats.copy()
        return other

    def forget(self, registers: int) -> None:
        for register in registers_in(registers):
            self.registers[register] = Term(~register - len(self.registers))

    def differing(self, other: "Path") -> int:
        pairs = enumerate(zip(self.registers, other.registers, strict=True))
        return sum(1 << register for register, (one, two) in pairs if one != two)

    def condition(self, branch: Step, is_taken: bool) -> Hashable:
        """What must hold for a conditional branch to go this way."""
        [only], rules = branch.instructions, self.terms.isa.rewriting
        mnemonic = only.mnemonic if is_taken else rules.opposites[only.mnemonic]
        operands = re.sub(rules.destination, "", only.text.partition(only.mnemonic)[2])
        return mnemonic, operands, *self._values(branch.reads)

    def run(self, step: Step, place: int | None = None) -> None:
        """Execute a step: of the old code if it has a `place` there, and otherwise of the new."""
        terms, registers, only = self.terms, self.registers, step.instructions[0]
        operands = operands_of(step, terms.isa, terms.has_wide_vectors)
        reads, is_simple = needed(step, terms.has_wide_vectors), len(step.instructions) == 1
        is_simple &= not step.symbolic
        results: tuple[int, ...] = ()
        if operands is None:
            operation = terms.root(step.identity, *self._values(reads))
        else:
            action, results = self._action(step, operands, is_simple), operands.writes
            others = self._values(reads & ~terms.isa.abi.renameable)
            operation = terms.root(*action, *others, step.writes & terms.named)
        moved = {
            result: Term(registers[source].root, (registers[source].offset + offset) % 2**64)
            for result, source, offset in (only.moves if is_simple else ())
        }
        is_copy = is_simple and _is_vector_copy(step, terms)
        if is_copy and (source := registers[only.sources[-1]]).root >= 0:
            moved = {only.results[0]: source}
        # Copies and constant additions leave no trace, so each version may have its own.
        if not (is_copy or moved) or only.accesses or step.writes & terms.named:
            instance = self._match(operation, place)
            operation = terms.root(operation, instance) if step.touches_memory else operation
        for register in registers_in(step.writes):
            slot = ~results.index(register) if register in results else register
            registers[register] = moved.get(register) or Term(terms.root(operation, slot))

    def _values(self, registers: int) -> list[Term]:
        return [self.registers[register] for register in registers_in(registers)]

    def _action(self, step: Step, operands: Operands, is_simple: bool) -> Sequence[Hashable]:
        """An access is the same however its address is made up."""
        inputs = [self.registers[one] for one in operands.reads]
        if is_simple and len(accesses := step.instructions[0].accesses) == 1:
            _, _, base, index, offset, size, scale, _ = accesses[0]
            shape, within = _without_address(operands.shape, self.terms.isa)
            if size and base != NO_REGISTER and within is not None:
                start = self.registers[base]
                extra = Term(0) if index == NO_REGISTER else self.registers[index]
                roots = (start.root,) if index == NO_REGISTER else (start.root, extra.root, scale)
                del inputs[within]
                return shape, roots, (start.offset + scale * extra.offset + offset) % 2**64, *inputs
        return operands.shape, *(sorted(inputs) if operands.commutes else inputs)

    def _match(self, operation: int, place: int | None) -> int:
        instances = self.terms.instances[operation]
        if place is not None:
            instances.append(place)
        if self._repeats[operation] == len(instances):
            raise Unmatched
        self.done.append(instances[self._repeats[operation]])
        self._repeats[operation] += 1
        return self.done[-1]


def _is_vector_copy(step: Step, terms: Terms) -> bool:
    only = step.instructions[0]
    is_whole = not (only.merges and terms.has_wide_vectors)
    return is_whole and bool(re.fullmatch(terms.isa.rewriting.vector_copy, only.text))


@lru_cache(maxsize=1 << 12)
def _without_address(shape: str, isa: Target) -> tuple[str, slice | None]:
    """The rest of the shape, and which of its sources are in the address."""
    if not (found := re.search(isa.rewriting.address, shape)):
        return shape, None
    first, rest = shape.count("<", 0, found.start()), shape[: found.start()] + shape[found.end() :]
    return re.sub(isa.rewriting.unscaled, "", rest), slice(first, first + found[0].count("<"))
