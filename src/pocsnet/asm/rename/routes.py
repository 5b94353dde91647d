"""Where control can go in a file, and which registers the code outside it may look at.

The graph joins calls to the functions in the same file, and their returns to every caller. So a
value that a caller keeps across a call stays live in the callee, whatever the convention says.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain

from pocsnet.asm.isa import decoding
from pocsnet.asm.isa.instruction import NEVER_FALLS, Flow
from pocsnet.asm.labels import Use
from pocsnet.asm.offsets import SPANNED
from pocsnet.asm.pins import EXCEPTION_RANGE, EXCLUSIVE, THREAD_LOCAL
from pocsnet.asm.program import Program
from pocsnet.asm.rename.conventions import EVERYTHING, PRIVATE_HELPERS, convention_of
from pocsnet.asm.rename.frames import callers_values, frame_registers, kept_for_callers
from pocsnet.asm.rename.layout import Exposure, Layout
from pocsnet.asm.rename.returns import stray_returns
from pocsnet.asm.source import Kind
from pocsnet.asm.unwind import DESCRIBED

# Any other reason to hold a statement in place may mean that unseen code reads its registers.
_PRIVATE_BARRIERS = frozenset(
    {
        *(decoding.ATOMIC, decoding.FENCE, decoding.FP_STATE, decoding.HINT),
        *(decoding.REPEATED, decoding.UPPER_HALVES),
    }
)
_PRIVATE_PINS = frozenset({DESCRIBED, EXCEPTION_RANGE, EXCLUSIVE, THREAD_LOCAL})


@dataclass(frozen=True)
class Routes:
    """The first nodes are the blocks. The others stand for returns and for indirect calls."""

    successors: list[list[int]]  # a call's successor is the block after it
    calls: list[list[int]]  # a path that enters a callee need not leave it: see `successors`
    returns: list[list[int]]
    outside: list[int]  # by node: the units that unseen code may read when control leaves it
    observed: dict[int, int]  # by statement, for barriers and pinned ones: what may be read there
    reserved: list[int]  # by block: the units that must hold their values at every instruction
    unsaved: list[int]  # by block: the units to leave alone until it overwrites them itself
    routines: list[int]  # by block: equal for blocks that branches or falling through join
    has_wide_vectors: bool


def find_routes(program: Program, reserve: int = 0) -> Routes:
    return _Router(program).routes(reserve)


class _Router:
    """With n blocks, node n + b stands for a return from block b."""

    def __init__(self, program: Program) -> None:
        self.program, self.layout = program, Layout(program)
        self.convention = convention_of(program.isa)
        self.count = count = len(program.blocks)
        self.indirect_call, self.indirect_return = 2 * count, 2 * count + 1
        self.successors: list[list[int]] = [[] for _ in range(2 * count + 2)]
        self.calls: list[list[int]] = [[] for _ in self.successors]
        self.returns: list[list[int]] = [[] for _ in self.successors]
        self.outside = [0] * count + [self.convention.preserved] * count + [0, 0]
        self.parents = list(range(count))
        self.open: set[int] = set()  # the blocks that other files or pointers lead to
        self.leads_on: list[list[int]] = [[] for _ in range(count)]  # where control is meant to go
        self.followed: set[int] = set()  # the branches and calls that became edges

    def routes(self, reserve: int) -> Routes:
        for number in range(self.count):
            self._leave(number)
        self._enter_from_outside()
        self._allow_for_other_conventions()
        routines = [self._routine(number) for number in range(self.count)]
        for number, routine in enumerate(routines):
            if number != routine:  # all returns of a routine go to all of its callers
                self.returns[self.count + routine] += self.returns[self.count + number]
                self.outside[self.count + routine] |= self.outside[self.count + number]
                self.successors[self.count + number].append(self.count + routine)
        kept = kept_for_callers(self.program)
        for block, routine in zip(self.program.blocks, routines, strict=True):
            if self.outside[self.count + routine] & self.convention.results:
                self.outside[self.count + routine] |= kept[block.function]
        reserved = [units | reserve for units in self._reserved(routines)]
        return Routes(
            self.successors,
            self.calls,
            self.returns,
            self.outside,
            self._observed(),
            reserved,
            callers_values(self.program, self.successors, self._entries()),
            routines,
            self._is_wide(),
        )

    def _routine(self, number: int) -> int:
        while self.parents[number] != number:
            self.parents[number] = self.parents[self.parents[number]]
            number = self.parents[number]
        return number

    def _join(self, number: int, following: int) -> None:
        self.successors[number].append(following)
        low, high = sorted((self._routine(number), self._routine(following)))
        self.parents[high] = low

    def _leave(self, number: int) -> None:
        block, layout = self.program.blocks[number], self.layout
        index, step = block.indices[-1], block.steps[-1]
        is_clear = not step.flow or (
            layout.is_plain(index) and not PRIVATE_HELPERS.search(step.symbolic)
        )
        if not is_clear:
            self.outside[number] = EVERYTHING
        following = None
        if not is_clear or step.flow not in NEVER_FALLS:
            following = self._continue(number, index, step.flow in (Flow.CALL, Flow.SYSTEM))

        if step.flow is Flow.CALL:
            returned_to = self._call(number, [] if following is None else [following])
            if following is None and returned_to is not None and not layout.ends_function(index):
                self.outside[returned_to] = EVERYTHING  # what runs after the call is not known
        elif step.flow is Flow.RETURN:
            self.successors[number].append(self.count + number)
            if self.program.isa.name == "aarch64" and step.instructions[-1].sources != (30,):
                self.outside[number] = EVERYTHING
        elif step.flow in (Flow.BRANCH, Flow.JUMP, Flow.INDIRECT):
            self._jump(number)

    def _continue(self, number: int, index: int, may_not_return: bool) -> int | None:
        following = self.layout.leads_to(index + 1)
        is_last = may_not_return and self.layout.ends_function(index)
        if following is not None:
            self._join(number, following)
            if not is_last:
                self.leads_on[number].append(following)
        elif not is_last:
            self.outside[number] = EVERYTHING
            for other in self.layout.resumes_at(index):
                self.outside[self.count + other] = EVERYTHING
        return following

    def _destination(self, number: int) -> tuple[int | None, int | None]:
        """The label and the block that a block's closing branch or call goes to, if known."""
        block = self.program.blocks[number]
        index, step = block.indices[-1], block.steps[-1]
        label = self.layout.label_of(index) if self.layout.is_direct(index, step) else None
        target = None if label is None else self.layout.leads_to(label)
        if target is not None:
            self.followed.add(index)
            self.leads_on[number].append(target)
            if label in self.layout.exported:  # the linker may choose another definition
                self.outside[number] |= self.convention.arguments | self.convention.preserved
        return label, target

    def _leaves_file(self, number: int) -> bool:
        block = self.program.blocks[number]
        index, step = block.indices[-1], block.steps[-1]
        if not (self.layout.is_direct(index, step) and self.layout.is_external(index, step)):
            return False
        convention = self.convention
        self.outside[number] |= convention.arguments | convention.chain | convention.preserved
        variant = self.layout.variant_names
        is_variant = variant and variant & set(step.symbolic.replace("@", " ").split())
        if is_variant or (step.flow is Flow.CALL and ~step.writes & convention.link):
            self.outside[number] = EVERYTHING
        return True

    def _jump(self, number: int) -> None:
        _, target = self._destination(number)
        if target is not None:
            self._join(number, target)
            return
        self.successors[number].append(self.count + number)
        if not self._leaves_file(number):
            self.outside[number] = EVERYTHING
            self.successors[self.indirect_return].append(self.count + number)

    def _call(self, number: int, continuation: list[int]) -> int | None:
        """Add a call, and give the node through which it returns if the callee may be in the file.

        A call overwrites nothing, since its callee may preserve more than it has to.
        """
        block, convention = self.program.blocks[number], self.convention
        self.outside[number] |= convention.preserved  # an exception hands these to a landing pad
        label, target = self._destination(number)
        if target is not None:
            self.calls[number].append(target)
            self.returns[self.count + target] += continuation
            if label not in self.layout.typed and label not in self.layout.exported:
                self.outside[number] = self.outside[self.count + target] = EVERYTHING
            return self.count + target
        if self._leaves_file(number):
            return None
        self.outside[number] |= convention.arguments | convention.chain
        self.calls[number].append(self.indirect_call)
        self.successors[self.indirect_return] += continuation
        if self.layout.is_direct(block.indices[-1], block.steps[-1]):
            self.outside[number] = EVERYTHING
        return self.indirect_return

    def _enter_from_outside(self) -> None:
        layout, results = self.layout, self.convention.results
        statements, blocks = self.program.source.statements, self.program.blocks
        uses = self.program.labels.uses
        exported = {layout.leads_to(label) for label in layout.exported}
        for number, block in enumerate(blocks):
            hidden = layout.hidden_before(number) if layout.hidden_code else set()
            if number in exported:
                self.open.add(number)
                self.outside[self.count + number] |= results
                hidden &= {Kind.INSTRUCTION}  # a macro may define a second entry
            if hidden or SPANNED in block.pins.values():  # a branch to `.+8` may land there
                self.outside[self.count + number] = EVERYTHING
        if layout.hidden_code:  # a macro may define a function that a pointer leads to
            self.outside[self.indirect_call] = EVERYTHING
        jumping = {one.function for one in blocks if one.steps[-1].flow is Flow.INDIRECT}
        for label, source, exposure in layout.exposures(self.followed):
            if (target := layout.leads_to(label)) is None:
                if label in layout.typed or self.program.labels.in_code[label]:
                    self.outside[self.indirect_call] = EVERYTHING  # it starts with bytes
                continue
            self.open.add(target)
            is_inner = label not in layout.typed and label not in layout.exported
            is_pad = source and statements[source].section.startswith(".gcc_except_table")
            if is_pad or (is_inner and blocks[target].function not in jumping):
                # A handler may return by itself, to callers that no edge connects it with.
                self.outside[self.count + target] = EVERYTHING
            if is_pad:
                continue
            if is_inner and source and self.program.steps[source] and not uses[label] & Use.DATA:
                # It may be a return address, set by hand.
                self.outside[self.count + layout.block_of(source)] = EVERYTHING
            self.successors[self.indirect_call].append(target)
            self.returns[self.count + target].append(self.indirect_return)
            self.outside[self.count + target] |= (
                results if exposure is Exposure.POINTER else EVERYTHING
            )
        for number in self._unreached().union(layout.entered_unseen()):
            self.outside[self.count + number] = EVERYTHING

    def _unreached(self) -> set[int]:
        """The blocks with no known way in, though they may lead to each other."""
        unreached, waiting = set(range(self.count)), list(self.open)
        while waiting:
            if (number := waiting.pop()) in unreached:
                unreached.remove(number)
                waiting += self.leads_on[number]
        return unreached

    def _allow_for_other_conventions(self) -> None:
        program, layout = self.program, self.layout
        for number in self._variant_blocks():  # its callees must keep what it keeps
            self.outside[self.count + number] = EVERYTHING
        compiled = program.labels.compiled
        if any(block.function not in compiled for block in program.blocks):
            starts = map(layout.leads_to, layout.exported | layout.typed)
            entries = {*starts, *chain.from_iterable(self.calls[: self.count])}
            known = [number for number in range(self.count) if number in entries]
            for number in stray_returns(program, self.successors, known):
                if program.blocks[number].function not in compiled:
                    self.outside[number] = EVERYTHING

    def _variant_blocks(self) -> list[int]:
        blocks, starts = self.program.blocks, map(self.layout.leads_to, self.layout.variants)
        functions = {blocks[number].function for number in starts if number is not None}
        functions |= self.layout.variant_names
        return [number for number, block in enumerate(blocks) if block.function in functions]

    def _entries(self) -> set[int]:
        """The blocks that can be reached other than from their own routine."""
        numbers = range(self.count)
        joined = set(chain.from_iterable(self.successors[: self.count]))
        named = (*self.layout.exported, *self.program.labels.functions)
        starts = {*map(self.layout.leads_to, named), *chain.from_iterable(self.calls)}
        return {number for number in numbers if number in starts or number not in joined}

    def _observed(self) -> dict[int, int]:
        observed = {}
        for block in self.program.blocks:
            for place, (index, step) in enumerate(zip(block.indices, block.steps, strict=True)):
                pin = block.pins.get(place)
                if step.flow and any(one.flow for one in step.instructions[:-1]):
                    observed[index] = EVERYTHING  # a macro that may leave before it writes
                elif step.barrier or pin:
                    is_private = all(
                        one.barrier in _PRIVATE_BARRIERS for one in step.instructions if one.barrier
                    ) and (not pin or pin in _PRIVATE_PINS)
                    observed[index] = step.reads | step.writes if is_private else EVERYTHING
        return observed

    def _reserved(self, routines: list[int]) -> list[int]:
        by_function = frame_registers(self.program)
        by_function |= {self.program.blocks[n].function: EVERYTHING for n in self._variant_blocks()}
        by_routine: dict[int, int] = defaultdict(int)
        for block, routine in zip(self.program.blocks, routines, strict=True):
            by_routine[routine] |= by_function[block.function]
        return [by_routine[routine] for routine in routines]

    def _is_wide(self) -> bool:
        """Whether any x86 instruction can see a vector register's bits above 128."""
        steps = {step for block in self.program.blocks for step in block.steps}
        return bool(self.layout.hidden_code) or any(
            one.mnemonic.startswith(("v", "xsave", "xrstor", "(bad)"))
            for step in steps
            for one in step.instructions
        )
