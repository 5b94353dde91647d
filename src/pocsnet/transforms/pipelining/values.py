"""The values of a loop's body, and the registers that each may have.

A register is *pooled* if all its values may move to other registers, and others into it. Any other
register keeps its values, and they keep their order.
"""

import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.isa.target import Target
from pocsnet.asm.operands import needed
from pocsnet.asm.step import registers_in
from pocsnet.cpu.arrays import starts_of
from pocsnet.search.arcs import Palette
from pocsnet.transforms.pipelining.body import Body, Op

Link = tuple[int, int, int]  # an op, one that must follow it, and how many turns later


class Registers(NamedTuple):
    """What the code round a loop leaves to it."""

    usable: int  # these may hold other values, wherever their own is dead
    live_out: int  # in the next iteration or after the loop
    has_wide_vectors: bool


@dataclass(eq=False)
class Value:
    """All that one register holds from a write that replaces it whole, up to the next."""

    home: int
    definition: int
    allowed: int
    uses: list[tuple[int, int]] = field(default_factory=list)  # an op, and how many turns later
    writers: list[int] = field(default_factory=list)  # the definition, and the ops that update it
    is_result: bool = False  # it is live if its iteration is the last
    group: list["Value"] = field(default_factory=list)  # those of one register list


def union(masks: Iterable[int]) -> int:
    return reduce(operator.or_, masks, 0)


def palette_of(values: Sequence[Value], allowed: Sequence[int], wishes: Sequence[int]) -> Palette:
    """The values must stand in groups, each from its lowest home up."""
    sizes, place = [], 0
    while place < len(values):
        sizes.append(len(values[place].group))
        place += sizes[-1]
    return Palette(
        np.array([value.home for value in values], np.int64),
        np.array(allowed, np.uint64).view(np.int64),
        np.array(wishes, np.int64),
        np.array([value.is_result for value in values], np.bool_),
        starts_of(sizes),
    )


class Values:
    def __init__(self, body: Body, registers: Registers, isa: Target) -> None:
        self.body, self.isa, self.registers = body, isa, registers
        ops = body.ops
        self.reads = [
            needed(op.step, registers.has_wide_vectors) & ~mask_of(op.floats) for op in ops
        ]
        self.written = union(op.step.writes for op in ops)
        self.flows: list[Link] = []  # true dependences
        self.links: list[Link] = []  # those that come from sharing a register
        # By op: the value in each of its registers, and how many turns before it was made.
        self.operands: list[dict[tuple[int, bool], tuple[Value, int]]] = [{} for _ in ops]
        self.rotating, self.pool = self._choose_pooled()
        self.flags = self._flag_lives()
        found: list[Value] = []
        for register in registers_in(self.written):
            found += self._follow(register)
        self.values = self._grouped(found)
        self.lives = [[(one.definition, 0), *one.uses] for one in self.values] + (self.flags or [])
        for (definition, _), *uses in self.lives:  # the next turn overwrites each
            self.links += [(place, definition, 1 - distance) for place, distance in uses]

    def _choose_pooled(self) -> tuple[int, int]:
        """The registers whose value for the next iteration may move, and those for temporaries."""
        ops, isa, (usable, live_out, has_wide_vectors) = self.body.ops, self.isa, self.registers
        carried = seen = fixed = 0
        for op, reads in zip(ops, self.reads, strict=True):
            carried, seen = carried | reads & ~seen, seen | op.step.writes
            fixed |= mask_of(op.floats)
            if op.operands and op.operands.consecutive != (*sorted(op.operands.consecutive),):
                fixed |= mask_of(op.operands.consecutive)  # it wraps round
            elif not (op.operands or op.template):
                fixed |= reads | op.step.writes
        if not _can_copy_vectors(ops, isa, has_wide_vectors):
            fixed |= live_out & isa.abi.classes[1]
        rotating = 0
        for register in registers_in(carried & self.written & usable & isa.abi.classes[0] & ~fixed):
            writers = [op for op in ops if op.step.writes >> register & 1]
            is_whole = not any(self._tied(op) >> register & 1 for op in writers)
            if is_whole and [op.iteration for op in writers] == [*range(len(self.body.branches))]:
                rotating |= (len(writers) > 1) << register
        pool = usable & ~fixed & ~carried & (self.written | ~live_out)
        lists = [mask_of(op.operands.consecutive) for op in ops if op.operands]
        while torn := union(one for one in lists if one & pool and one & ~pool):
            pool &= ~torn
        return rotating, pool

    def _tied(self, op: Op) -> int:
        return op.operands.tied & op.step.writes if op.operands else 0

    def _flag_lives(self) -> list[list[tuple[int, int]]] | None:
        """The flags as values that share one register; None if they must keep their order.

        That lets a write which nothing reads go wherever the flags are dead.
        """
        lives: list[list[tuple[int, int]]] = []
        flags, current = self.isa.flags & self.written, 0
        for place, (op, reads) in enumerate(zip(self.body.ops, self.reads, strict=True)):
            if reads & flags & ~current:
                return None
            if reads & flags:
                lives[-1].append((place, 0))
            if op.step.writes & flags:
                current = op.step.writes
                lives.append([(place, 0)])
        return None if flags & self.registers.live_out else lives

    def _follow(self, register: int) -> Iterator[Value]:
        ops, bit = self.body.ops, 1 << register
        writers = [place for place, op in enumerate(ops) if op.step.writes & bit]
        is_pooled = bool((self.pool | self.rotating) & bit)
        is_shared = is_pooled or (self.flags is not None and self.isa.flags & bit)
        users = defaultdict(list)
        writer, distance = writers[-1], 1
        for place, op in enumerate(ops):
            if self.reads[place] & bit:
                users[writer].append((place, distance))
                self.flows.append((writer, place, distance))
            if op.step.writes & bit:
                writer, distance = place, 0
        values: list[Value] = []
        for writer, following in zip(writers, [*writers[1:], writers[0]], strict=True):
            if not is_shared or self._tied(ops[following]) & bit:
                turns = int(following <= writer)
                self.links += [
                    (at, following, turns - d) for at, d in [(writer, 0), *users[writer]]
                ]
            if is_pooled:
                if not self._tied(ops[writer]) & bit:
                    values.append(Value(register, writer, self._allowed(register, writer)))
                self._extend(values[-1], writer, users[writer])
        if self.registers.live_out & bit:
            for iteration, value in {ops[one.definition].iteration: one for one in values}.items():
                value.is_result = True
                value.uses.append((self.body.branches[iteration], 0))
        yield from values

    def _allowed(self, register: int, writer: int) -> int:
        """A value that enters the loop is at home, and nothing else may use that register."""
        own = self.rotating & 1 << register
        if own and self.body.ops[writer].iteration == len(self.body.branches) - 1:
            return own
        return own | self.pool & self.isa.abi.classes[self.bank(register)]

    def bank(self, register: int) -> int:
        return self.isa.abi.classes[1] >> register & 1

    def _extend(self, value: Value, writer: int, uses: list[tuple[int, int]]) -> None:
        value.writers.append(writer)
        value.uses += uses
        self.operands[writer][value.home, True] = value, 0
        for place, distance in uses:
            self.operands[place][value.home, False] = value, distance
            if operands := self.body.ops[place].operands:
                value.allowed &= operands.banks.get(value.home, -1)

    def _grouped(self, values: list[Value]) -> list[Value]:
        for value in values:
            value.group = [value]
        for op, named in zip(self.body.ops, self.operands, strict=True):
            listed = op.operands.consecutive if op.operands else ()
            # A list is all results or all sources, though one of its sources may be a result too.
            is_result = not mask_of(listed) & ~op.step.writes
            members = [named[one, is_result][0] for one in listed if (one, is_result) in named]
            merged = sorted({one: 0 for member in members for one in member.group}, key=_by_home)
            for member in merged:
                member.group = merged
        return [one for value in values if value is value.group[0] for one in value.group]


def _by_home(value: Value) -> int:
    return value.home


def _can_copy_vectors(ops: Sequence[Op], isa: Target, has_wide_vectors: bool) -> bool:
    """Whether the instruction for it exists, and leaves out no part that can be seen."""
    [copy] = isa.decode(bytes.fromhex(isa.rewriting.copies[1].sample))
    exists = any(re.match(isa.rewriting.can_copy_vectors, op.only.text) for op in ops)
    return exists and not (copy.merges and has_wide_vectors)
