"""The body of a loop, unrolled, with its pointer updates folded into offsets.

An access *floats* if it can take any offset from its pointer. It may then pass the updates of that
pointer, and all updates between two other uses of it can become one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pocsnet.asm.isa.instruction import Instruction, Move
from pocsnet.asm.isa.rewriting import Template
from pocsnet.asm.isa.target import Target
from pocsnet.asm.operands import Operands
from pocsnet.asm.step import Step, plain_step, registers_in, stores, with_registers
from pocsnet.regions.induction import constant_step
from pocsnet.regions.mentions import Renameable, Substitution, respelled


@dataclass(frozen=True, eq=False)
class Op:
    """A statement of the loop, or one that is added. Its step has the original registers."""

    step: Step
    text: str
    renameable: Renameable | None = None
    origin: int | None = None  # its place in the loop
    iteration: int = 0
    template: Template | None = None  # if it is added; `text` then has the template's fields
    # By pointer from which it floats: how far the original has advanced since the body's start.
    floats: Mapping[int, int] = field(default_factory=dict)
    write_back: int | None = None  # if it is not the statement's own

    @property
    def only(self) -> Instruction:
        return self.step.instructions[0]

    @property
    def operands(self) -> Operands | None:
        return self.renameable and self.renameable.operands

    def shift(self, pointer: int, lead: int) -> int:
        """What its offset gains if the pointer is that far ahead of the body's start."""
        access = self.only.accesses[0]
        factor = (access.base == pointer) + access.scale * (access.index == pointer)
        return factor * (self.floats[pointer] - lead)

    def spelled(self, isa: Target, change: Substitution, shift: int = 0) -> str | None:
        """None if no instruction has that offset."""
        if self.template:
            roles = {"result": (self.only.results, True), "source": (self.only.sources, False)}
            return self.text.format_map(
                {
                    role: isa.spellings[self.template.width, change.get((one, is_result), one)]
                    for role, (registers, is_result) in roles.items()
                    for one in registers
                }
            )
        text = self.text
        if self.write_back == 0:  # its text still has the base as a result
            base = self.only.accesses[0].base
            change = {**change, (base, True): change.get((base, False), base)}
        if self.renameable:
            text = respelled(text, 0, self.renameable, change, isa)
        if not shift and self.write_back is None:
            return text
        return self._readdressed(text, isa, shift)

    def timed(self, isa: Target, shift: int = 0) -> Step:
        """Its step. A core may time an access by the way in which its offset is encoded."""
        is_changed = shift or self.write_back is not None
        if not (is_changed and (text := self._readdressed(self.only.text, isa, shift))):
            return self.step
        old, new = self.only.text.split()[0], text.split()[0]
        only = replace(self.only, text=text, mnemonic=self.only.mnemonic if old == new else new)
        return replace(self.step, instructions=(only,))

    def _readdressed(self, text: str, isa: Target, shift: int) -> str | None:
        offset = self.only.accesses[0].offset + shift
        return isa.rewriting.readdress(text, self.only, offset, self.write_back or 0)


def heading(step: Step, is_taken: bool) -> Step:
    """A step as the simulator is to time it, which takes the branches that go backwards."""
    if not step.flow:
        return step
    # Being a new object, it also has no history by which it could be mispredicted.
    return replace(step, instructions=(replace(step.instructions[0], target=int(not is_taken)),))


@dataclass(frozen=True)
class Writer:
    """Makes the instructions that are added, in the syntax of the loop."""

    isa: Target
    results_come_last: bool

    def op(self, template: Template, result: int = 0, source: int = 0, number: object = 0) -> Op:
        [sample] = self.isa.decode(bytes.fromhex(template.sample))
        change = {(one, side): result for one in sample.results for side in (False, True)}
        change |= {(one, False): source for one in sample.sources}
        step = with_registers(plain_step((sample,)), change)
        text = (self.results_come_last and template.reversed_text) or template.text
        text = text.format(result="{result}", source="{source}", number=number)
        return Op(step, text, template=template)

    def add(self, pointer: int, amount: int) -> Op:
        op = self.op(self.isa.rewriting.add, pointer, pointer, amount)
        only = replace(op.only, moves=(Move(pointer, pointer, amount),))
        return replace(op, step=plain_step((only,)))


@dataclass(frozen=True)
class Body:
    ops: list[Op]  # each iteration ends with its branch
    branches: list[int]
    strides: Mapping[int, int]  # what one iteration of the original adds to each pointer


def unrolled(loop: Sequence[Op], count: int, movable: int, live_out: int, writer: Writer) -> Body:
    """`count` iterations. Only the `movable` registers may be updated in other places."""
    ops = [replace(op, iteration=iteration) for iteration in range(count) for op in loop]
    sets_flags, written, strides = set(_flag_setters(loop, live_out, writer.isa)), 0, {}
    for op in loop:
        written |= op.step.writes
    for pointer in registers_in(written & movable):
        amounts = [constant_step(op.step, pointer) for op in loop if op.step.writes >> pointer & 1]
        if None not in amounts:
            strides[pointer] = sum(filter(None, amounts))
            ops = _Folding(ops, pointer, sets_flags, writer).best()
    return Body(ops, [place for place, op in enumerate(ops) if op.step.flow], strides)


def _flag_setters(loop: Sequence[Op], live: int, isa: Target) -> Iterator[int | None]:
    for op in reversed(loop):
        if op.step.writes & live & isa.flags:
            yield op.origin
        live = live & ~op.step.writes | op.step.reads


class _Folding:
    def __init__(
        self, ops: list[Op], pointer: int, sets_flags: set[int | None], writer: Writer
    ) -> None:
        self.pointer, self.writer, self.isa = pointer, writer, writer.isa
        self.original, self.ops, self.runs = ops, list[Op](), [list[int]()]
        self.amounts = [constant_step(op.step, pointer) for op in ops]
        self.is_awaited, lead = False, 0  # whether more than stores need its exact value
        for place, (op, amount) in enumerate(zip(ops, self.amounts, strict=True)):
            is_address = self._is_address(op)
            is_removable = op.origin not in sets_flags and (is_address or not op.only.accesses)
            if is_address and op.spelled(self.isa, {}, op.only.accesses[0].size):
                op = replace(op, floats={**op.floats, pointer: lead})
            elif op.step.reads >> pointer & 1 and (
                amount is None or op.only.accesses or not is_removable
            ):
                self.runs.append([])
                self.is_awaited |= not stores(op.step)
            if amount is not None and is_removable:
                self.runs[-1].append(place)
            self.ops.append(op)
            lead += amount or 0

    def _is_address(self, op: Op) -> bool:
        """Whether it uses the pointer for its address alone, and that can be respelled."""
        only = op.only
        if not op.renameable or op.step.symbolic or len(op.step.instructions) > 1:
            return False
        if len(only.accesses) != 1 or not (access := only.accesses[0]).size:
            return False
        uses = (access.base, access.index).count(self.pointer)
        is_plain = access.base >= 0 and 0 < uses == only.sources.count(self.pointer)
        return is_plain and bool(self.isa.rewriting.readdress(op.text, only, access.offset, 0))

    def best(self) -> list[Op]:
        """With as few updates as the offsets allow."""
        runs, singles = [*filter(None, self.runs)], [[at] for run in self.runs for at in run]
        for chosen, may_write_back in ((runs, True), (runs, False), (singles, True)):
            parts = [[op] for op in self.ops]
            for run in chosen:
                self._merge(run, may_write_back, parts)
            if self._is_valid(ops := [op for part in parts for op in part]):
                return ops
        return self.original

    def _merge(self, run: list[int], may_write_back: bool, parts: list[list[Op]]) -> None:
        first, total = self.ops[run[0]], sum(self.amounts[place] or 0 for place in run)
        # A store comes late, and so would all that wait for its write-back.
        may_write_back &= bool(first.only.accesses) and not (self.is_awaited and stores(first.step))
        exact = replace(first, floats={})
        if len(run) == 1 and (may_write_back or not first.only.accesses):
            parts[run[0]] = [exact]
            return
        for place in run:
            op = self.ops[place]
            parts[place] = [self._writing_back(op, 0)] if op.only.accesses else []
        if may_write_back and (op := self._writing_back(exact, total)).spelled(self.isa, {}):
            parts[run[0]] = [op]
        elif total:
            added = self.writer.add(self.pointer, total)
            parts[run[-1]].append(replace(added, iteration=self.ops[run[-1]].iteration))

    def _writing_back(self, op: Op, amount: int) -> Op:
        only, bit = op.only, 1 << self.pointer
        only = replace(only, moves=(Move(self.pointer, self.pointer, amount),) if amount else ())
        if not amount:
            only = replace(only, results=only.results[:-1])
            only = replace(only, writes=only.writes & ~bit, tied=only.tied & ~bit)
        return replace(op, step=plain_step((only,)), write_back=amount)

    def _is_valid(self, ops: list[Op]) -> bool:
        lead = 0
        for op in ops:
            amount = constant_step(op.step, self.pointer) or 0
            if op.template and abs(amount) > self.isa.rewriting.longest_add:
                return False
            if self.pointer in op.floats and not op.spelled(
                self.isa, {}, op.shift(self.pointer, lead)
            ):
                return False
            lead += amount
        return True
