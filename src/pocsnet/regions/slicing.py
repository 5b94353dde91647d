"""Following the target of each indirect jump backwards, to see that nothing computed it.

Arithmetic on an address from elsewhere can lead anywhere in the file, although the forward pass
knows nothing of that address.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from pocsnet.asm.isa.instruction import NO_REGISTER, Access, Flow, Instruction
from pocsnet.regions.effects import Effect, effect_of
from pocsnet.regions.evaluation import LOW_PARTS
from pocsnet.regions.interpreter import Function, Interpreter
from pocsnet.regions.pointers import WORD, Origin, Place, Slot, words
from pocsnet.regions.runs import Run

_VARIABLE = -1  # as the base of a slot. A small base is a register that points to the slot.
_MOST_CALLS = 4  # entered, whose sites are remembered; a deeper callee leads back to all callers
# A pointer that a loop steps reaches ever new offsets. Past this many it is lost, like an index.
_MOST_OFFSETS = 16

# Before this many instructions of a run, within the calls that end these runs.
Goal = tuple[int, int, Place, tuple[int, ...]]


class _ComputedError(Exception):
    pass


def first_computed_jump(flow: Interpreter) -> int | None:
    """The address of a jump, call or return that may go to the result of arithmetic."""
    slicer = _Slicer(flow)
    for start in sorted(flow.open_jumps):
        run = flow.runs[start]
        if slicer.is_computed(run, None):
            return run.address
    for address, (run, stack) in flow.improper_exits.items():
        if slicer.is_computed(run, flow.return_place(stack)):
            return address
    return None


class _Slicer:
    def __init__(self, flow: Interpreter) -> None:
        self.flow, self.isa, self.evaluator = flow, flow.isa, flow.evaluator
        self.seen: set[Goal] = set()

    def is_computed(self, run: Run, place: Place | None) -> bool:
        """What a place holds at the end of a run; by default, what its closing jump goes to."""
        one = run.last
        assert one
        if place is not None:
            places = [place]
        elif loads := [access for access in one.accesses if access.loads]:
            places = [*self._slots(run.address, loads[0], 0, WORD)]
        elif self.isa.addressing.displacement(one):
            return True
        else:
            places = [*one.sources[:1]]
        waiting = [goal for place in places for goal in self._goals(run, len(run.body), place, ())]
        offsets = Counter[Goal]()
        try:
            while waiting:
                start, count, place, calls = goal = waiting.pop()
                if goal not in self.seen:
                    if not isinstance(place, int) and _base(place) == place[0]:
                        offsets[pointer := (start, count, place[0], calls)] += 1
                        if offsets[pointer] > _MOST_OFFSETS:
                            continue
                    self.seen.add(goal)
                    waiting += self._pursue(*goal)
        except _ComputedError:
            return True
        return False

    def _goals(self, run: Run, count: int, place: Place, calls: tuple[int, ...]) -> Iterator[Goal]:
        if isinstance(place, int) or place[0] != _VARIABLE:
            yield run.start, count, place, calls
        else:
            yield from ((start, after, place, ()) for start, after in self._stores.get(place, ()))

    @cached_property
    def _stores(self) -> dict[Slot, list[tuple[int, int]]]:
        """For each variable, the runs and the counts of instructions that end in a store to it."""
        found = defaultdict(list)
        located = {
            address
            for (address, access), pointer in self.evaluator.locations.items()
            if access.stores and max(pointer).origin is not Origin.FRAME
        }
        for run in self.flow.runs.values() if located else ():
            for count, (address, one) in enumerate(run.body, 1):
                for access in one.accesses if address in located else ():
                    for slot in (
                        self._slots(address, access, 0, access.size) if access.stores else ()
                    ):
                        found[slot].append((run.start, count))
        return found

    def _pursue(
        self, start: int, count: int, place: Place, calls: tuple[int, ...]
    ) -> Iterator[Goal]:
        run = self.flow.runs[start]
        if not isinstance(place, int) or run.writes >> place & 1:
            for at in reversed(range(count)):
                address, one = run.body[at]
                if (
                    one.writes >> place & 1
                    if isinstance(place, int)
                    else one.accesses or one.writes >> _base(place) & 1
                ):
                    earlier = self._before(address, one, place)
                    if earlier != [place]:
                        yield from (
                            goal for each in earlier for goal in self._goals(run, at, each, calls)
                        )
                        return
                    if not isinstance(place, int) and place[0] == _VARIABLE:
                        return
        for before in self.flow.predecessors.get(start, ()):
            yield from self._at_end(self.flow.runs[before], place, calls)
        if function := self.flow.functions.get(start):
            yield from self._in_callers(function, place, calls)

    def _at_end(
        self, run: Run, place: Place, calls: tuple[int, ...], is_exit: bool = False
    ) -> Iterator[Goal]:
        """Step back over the closing jump of a run."""
        flow = run.last.flow if run.last else Flow.NEXT
        callee = self.flow.callees.get(run.start)
        is_call = flow is Flow.CALL or (is_exit and flow is not Flow.RETURN)
        register = _base(place) if not isinstance(place, int) else place
        written = run.last.writes if run.last and (is_call or flow is Flow.SYSTEM) else 0
        if (written | self.flow.clobbers(callee) * is_call) >> register & 1:
            inner = (*calls, run.start)[-_MOST_CALLS:]
            for start in callee.exits if callee and run.start not in calls else ():
                yield from self._at_end(self.flow.runs[start], place, inner, is_exit=True)
        else:
            yield run.start, len(run.body), place, calls

    def _in_callers(
        self, function: Function, place: Place, calls: tuple[int, ...]
    ) -> Iterator[Goal]:
        for run, stack in function.calls.values():
            if calls and calls[-1] != run.start:
                continue
            if isinstance(place, int):
                if not (run.last and run.last.flow is Flow.CALL and run.last.writes >> place & 1):
                    yield run.start, len(run.body), place, calls[:-1]
            elif place[0] == function.entry and place[1] >= WORD * (self.isa.abi.link is None):
                for _, base, offset in stack:  # an argument
                    yield run.start, len(run.body), (base, offset + place[1]), calls[:-1]

    def _slots(self, address: int, access: Access, offset: int, size: int) -> Iterator[Slot]:
        if pointer := self.evaluator.locations.get((address, access)):
            for origin, base, start in pointer:
                home = base if origin is Origin.FRAME else _VARIABLE
                yield from ((home, at) for at in words(start + offset, size))
        elif (
            access.base != NO_REGISTER
            and access.index == NO_REGISTER
            and address not in self.flow.code.operands
        ):
            yield from ((access.base, at) for at in words(access.offset + offset, size))

    def _before(self, address: int, one: Instruction, place: Place) -> list[Place]:
        """The places whose content an instruction puts into `place`."""
        if not (effect := effect_of(one, self.isa)):
            return [place]
        is_named = address in self.flow.code.operands
        moves = {move.result: move for move in one.moves if one.accesses or not is_named}
        if isinstance(place, int):
            if place in effect.stepped or (place in moves and moves[place].offset):
                raise _ComputedError
            if place in moves:
                return [moves[place].source]
            parts = [
                (at, one.accesses[0].size // len(effect.parts))
                for to, at in effect.parts
                if to == place
            ]
            return (
                [*self._slots(address, one.accesses[0], *parts[0])]
                if parts
                else self._inputs(address, one, effect)
            )
        if one.writes >> _base(place) & 1:
            if place[0] not in moves:
                return []
            place = moves[place[0]].source, place[1] + moves[place[0]].offset
        for access in one.accesses:
            if access.stores and place in self._slots(address, access, 0, access.size):
                if access.size < WORD:
                    raise _ComputedError  # a part of a word makes a new number of the whole
                size = access.size // (len(effect.parts) or 1)
                stored = [
                    by for by, at in effect.parts if place in self._slots(address, access, at, size)
                ]
                return [*stored] or self._inputs(address, one, effect)
        return [place]

    def _inputs(self, address: int, one: Instruction, effect: Effect) -> list[Place]:
        loads = [access for access in one.accesses if access.loads]
        operands = self.flow.code.operands.get(address, ())
        is_whole = any(operand.kind in LOW_PARTS and not operand.is_access for operand in operands)
        if is_whole or address in self.evaluator.table_sums:
            return []
        if (effect.sources or loads) and not effect.is_copy:
            raise _ComputedError
        slots = (slot for access in loads for slot in self._slots(address, access, 0, access.size))
        return [*effect.sources, *slots]


def _base(slot: Slot) -> int:
    """The register that points to a slot, or else a number beyond all registers."""
    return slot[0] if 0 <= slot[0] < 256 else 256
