"""Following addresses forwards through the machine code, from where they are taken.

This is abstract interpretation, one function at a time, with callees first. It also finds the
object's control flow, since a jump through a table has the successors that the table lists.
"""

from collections import defaultdict
from collections.abc import Collection, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from heapq import heappop, heappush

from pocsnet.asm.isa.instruction import Flow
from pocsnet.asm.step import registers_in
from pocsnet.regions.code import Code
from pocsnet.regions.evaluation import Evaluator
from pocsnet.regions.pointers import (
    LOADED,
    NOTHING,
    STATIC,
    WORD,
    Atom,
    Origin,
    Place,
    Slot,
    State,
    Value,
    union,
    value_of,
)
from pocsnet.regions.runs import Landmarks, Run, is_ignored, run_from

UNREACHED = 0  # stands for the function of code that no known path leads to
MOST_VISITS = 64  # of an instruction, on average
_AFTER_CALL = value_of(Origin.RETURN)


class TooIntricateError(Exception):
    """Following the code from the address in `args` took too long."""


@dataclass(eq=False)
class Function:
    entry: int
    states: dict[int, State] = field(default_factory=dict)  # at the start of each run
    waiting: list[int] = field(default_factory=list)  # a heap of the runs to visit
    is_active: bool = False
    exit: State | None = None  # None if it never returns
    exits: set[int] = field(default_factory=set)  # the runs that end it
    writes: int = 0  # with its callees
    has_frame: bool = False
    given: set[Atom] = field(default_factory=set)  # by any of its callers
    calls: dict[int, tuple[Run, Value]] = field(default_factory=dict)  # with the stack pointer
    returns: set[Slot] = field(default_factory=set)  # where it keeps return addresses at its calls


Work = Generator[Function, None, State | None]  # it yields the callees that have to be done first


class Interpreter:
    def __init__(self, code: Code, landmarks: Landmarks) -> None:
        self.code, self.isa, self.landmarks = code, code.isa, landmarks
        self.evaluator = Evaluator(code, landmarks.table_labels)
        self.functions: dict[int, Function] = {}
        self.runs: dict[int, Run] = {}
        self.predecessors: dict[int, set[int]] = defaultdict(set)  # runs, within a function
        self.callees: dict[int, Function] = {}  # by the run that calls or ends in it
        self.jumped_to: dict[Value, int] = {}  # each with an instruction that jumps there
        self.open_jumps: set[int] = set()  # runs that end in a jump, call or return to a pointer
        self.destinations: dict[int, set[int]] = defaultdict(set)  # known, of indirect jumps
        # By return or tail call: the functions that it ends. It is proper if it always does so with
        # the stack pointer and the return address that they started with.
        self.exits: dict[int, set[int]] = defaultdict(set)
        self.improper_exits: dict[int, tuple[Run, Value]] = {}  # with the stack pointer
        self._budget = MOST_VISITS * (len(code.instructions) + 1000)
        self._known: Collection[int] = ()  # runs not to enter
        self._is_ignored = cache(partial(is_ignored, code, landmarks.functions))

    def analyse(self, entry: int, starts: Iterable[int] = ()) -> None:
        """Follow a function, and its callees. For UNREACHED, follow the code at `starts`."""
        if entry in self.functions:
            return
        function = self.functions[entry] = Function(entry)
        self._known = set(self.runs) if entry == UNREACHED else ()
        for start in starts or [entry]:
            if start not in function.states:
                self._reach(function, start, self._start(entry))
            stack = [self._spread(function)]
            while stack:  # not by recursion, since a chain of calls can be very long
                if callee := next(stack[-1], None):
                    stack.append(self._spread(callee))
                else:
                    stack.pop()

    def clobbers(self, callee: Function | None) -> int:
        """The registers in which a call leaves values of its own."""
        if callee is None:
            return self.isa.abi.results
        return callee.writes & ~(self.isa.abi.preserved * callee.has_frame)

    def return_place(self, stack: Value) -> Place:
        if self.isa.abi.link is not None:
            return self.isa.abi.link
        return min(stack)[1:]

    def _start(self, entry: int) -> State:
        state = State({}, 0)
        state[self.isa.stack_pointer] = stack = value_of(Origin.FRAME, entry)
        if entry != UNREACHED:  # a landing pad starts in the middle of a frame
            state[self.return_place(stack)] = value_of(Origin.RETURN, entry)
        return state

    def _reach(self, function: Function, start: int, state: State) -> None:
        if (old := function.states.get(start)) is None:
            function.states[start] = state.copy()
        elif not old.absorb(state):
            return
        heappush(function.waiting, start)

    def _spread(self, function: Function) -> Iterator[Function]:
        """Visit runs in the order of their addresses, until no state changes.

        Compilers put any block after a call that never returns. So the way from a call to a label
        comes last, and is no way at all if the stack pointer does not fit.
        """
        function.is_active = True
        waiting, states, stack = function.waiting, function.states, self.isa.stack_pointer
        doubtful: list[tuple[Run, State]] = []
        while waiting or doubtful:
            if not waiting:
                run, state = doubtful.pop()
                if run.following not in states or states[run.following][stack] == state[stack]:
                    yield from self._go(function, run, run.following, state)
                continue
            start = heappop(waiting)
            while waiting and waiting[0] == start:
                heappop(waiting)
            run, state = self._visit(function, start)
            flow = run.last.flow if run.last else None
            if flow is Flow.CALL or flow is Flow.SYSTEM:
                after = yield from self._call(function, run, state)
                if not after or run.following in self.landmarks.ends:
                    continue
                old = states.get(run.following)
                if run.following in self.landmarks.labels and not (
                    old and old[stack] == after[stack]
                ):
                    doubtful.append((run, after))
                    continue
                state, targets = after, [run.following]
            elif flow is None:
                continue
            elif run.target is not None:
                targets = [run.following, run.target] if flow is Flow.BRANCH else [run.target]
            else:
                targets = self._indirect(function, run, state) if flow else [run.following]
            for target in targets:
                if not (flow and self._is_unreachable(function, run, target, state)):
                    yield from self._go(function, run, target, state)
        function.is_active = False

    def _visit(self, function: Function, start: int) -> tuple[Run, State]:
        run = self.runs.get(start) or self.runs.setdefault(
            start, run_from(self.code, self.landmarks, start)
        )
        self._budget -= len(run.body) + len(function.states[start].values)
        if self._budget < 0:
            raise TooIntricateError(start)
        state, operands, execute = (
            function.states[start].copy(),
            self.code.operands,
            self.evaluator.execute,
        )
        for address, one in run.body:
            if (one.reads | one.writes) & state.registers or address in operands:
                execute(address, one, state)
        function.writes |= run.writes
        function.has_frame |= bool(run.writes >> self.isa.stack_pointer & 1)
        return run, state

    def _is_unreachable(self, function: Function, run: Run, target: int, state: State) -> bool:
        """Clang sends the cases that cannot occur to a label at the very end of their function."""
        if target not in self.landmarks.ends or target not in self.landmarks.table_labels:
            return False
        if target in self.landmarks.functions:
            return run.target is None and not self._has_no_frame(function, state)
        return target not in self.code.statements

    def _go(self, function: Function, run: Run, target: int, state: State) -> Iterable[Function]:
        is_entry = target in self.landmarks.functions and target != function.entry
        if (is_entry and self._has_no_frame(function, state)) or self._is_outside(target):
            return self._tail_call(function, run, target, state.copy())
        self.predecessors[target].add(run.start)
        if function.entry != UNREACHED or target not in self._known:
            self._reach(function, target, state)
        return ()

    def _tail_call(
        self, function: Function, run: Run, target: int, state: State
    ) -> Iterator[Function]:
        self._note_exit(
            function, run, state, state[self.return_place(state[self.isa.stack_pointer])]
        )
        self._leave(function, run, (yield from self._enter(function, run, target, state)))

    def _is_outside(self, target: int) -> bool:
        is_ours = target in self.code.instructions or self.code.object.is_executable(target)
        return not is_ours or target in self.landmarks.resolvers

    def _has_no_frame(self, function: Function, state: State) -> bool:
        return state[self.isa.stack_pointer] == value_of(Origin.FRAME, function.entry)

    def _note_exit(self, function: Function, run: Run, state: State, to: Value) -> None:
        self.exits[run.address].add(function.entry)
        if to != value_of(Origin.RETURN, function.entry) or not self._has_no_frame(function, state):
            self.jumped_to.setdefault(to, run.address)
            self.improper_exits[run.address] = run, state[self.isa.stack_pointer]

    def _leave(self, function: Function, run: Run, state: State | None) -> None:
        if state:
            function.exits.add(run.start)
            function.exit = function.exit or State({}, 0)
            for register in registers_in(state.registers):
                function.exit[register] |= state[register]

    def _pointer(self, run: Run, state: State) -> Value:
        """Where an indirect jump, call or return goes."""
        one, evaluator = run.last, self.evaluator
        assert one
        if loads := [access for access in one.accesses if access.loads]:
            value = evaluator.load(run.address, loads[0], state)
        else:
            value = union(state[register] for register in one.sources[:1])
            value = evaluator.shifted(run.address, value, self.isa.addressing.displacement(one))
        self.jumped_to.setdefault(value, run.address)
        if value != value_of(Origin.RETURN, min(value).base) if value else True:
            self.open_jumps.add(run.start)
        return value

    def _indirect(self, function: Function, run: Run, state: State) -> list[int]:
        """The known targets. If there may be others, control leaves the function."""
        assert run.last
        pointer = self._pointer(run, state)
        atoms = set(pointer)
        for atom in pointer:
            if atom.origin in LOADED and (listed := self.evaluator.contents(atom)):
                atoms |= listed
                if atom.origin is Origin.ELEMENT:
                    atoms.remove(atom)
                    self.evaluator.tables.add(atom.offset)
        targets = sorted(atom.offset for atom in atoms if atom.origin is Origin.ADDRESS)
        self.destinations[run.address].update(targets)
        if run.last.flow is Flow.RETURN or any(atom.origin is Origin.RETURN for atom in atoms):
            self._note_exit(function, run, state, pointer)
            self._leave(function, run, state)
        elif not targets or len(targets) < len(atoms):
            self._note_exit(
                function, run, state, state[self.return_place(state[self.isa.stack_pointer])]
            )
            self._leave(function, run, self._after(function, None, state.copy(), NOTHING))
        for register in run.last.sources[:1] if not run.last.accesses else ():
            state[register] = NOTHING  # each target would otherwise inherit all the others
        return targets

    def _call(self, function: Function, run: Run, state: State) -> Work:
        one, target, stack = run.last, run.target, self.isa.stack_pointer
        assert one
        if one.flow is Flow.SYSTEM:  # the kernel may leave any register as it is
            self.evaluator.execute(run.address, one, state)
            return state
        pointer = self._pointer(run, state) if target is None else NOTHING
        if len(pointer) == 1 and min(pointer).origin is Origin.ADDRESS:
            target = min(pointer).offset
        before = state[stack]
        for register in one.results:
            state[register] = _AFTER_CALL
        if self.isa.abi.link is None:
            state[stack] = frozenset(Atom(origin, base, at - WORD) for origin, base, at in before)
        function.writes |= one.writes
        if target is None and pointer:
            yield from self._offer(function, run, pointer, state)
        if after := (yield from self._enter(function, run, target, state)):
            after[stack] = before
        return after

    def _offer(
        self, function: Function, run: Run, pointer: Value, state: State
    ) -> Iterator[Function]:
        """Give the addresses of code among the arguments to each callee that a pointer may name."""
        arguments = registers_in(state.registers & self.isa.abi.arguments)
        if any(self.evaluator.leading_to_code(state[one], False) for one in arguments):
            listed = {
                atom.offset for atom in self.evaluator.traced(pointer) if atom.origin in STATIC
            }
            for target in sorted(listed.intersection(self.landmarks.functions)):
                yield from self._enter(function, run, target, state.copy())
            self.callees.pop(run.start, None)

    def _enter(self, function: Function, run: Run, target: int | None, state: State) -> Work:
        if target is None or self._is_outside(target):
            return self._after(function, None, state, NOTHING)
        callee = self.callees[run.start] = self.functions.get(target) or self.functions.setdefault(
            target, Function(target)
        )
        callee.calls[run.address] = run, state[self.isa.stack_pointer]
        function.returns.update(
            place
            for place, value in state.values.items()
            if not isinstance(place, int) and Atom(Origin.RETURN, function.entry) in value
        )
        start = self._start(target)
        given = self._hand_over(state, start, target)
        if given or target not in callee.states:
            callee.given |= given
            self._reach(callee, target, start)
        if callee.is_active:  # recursion
            return self._after(function, None, state, NOTHING)
        if callee.waiting:
            yield callee
        return callee.exit and self._after(function, callee, state, given)

    def _hand_over(self, state: State, start: State, entry: int) -> Value:
        """Give a callee the addresses of code, and the pointers to memory that holds some."""
        stack, given, bases = state[self.isa.stack_pointer], NOTHING, set[int]()
        pointers = {
            register: {one for one in state[register] if one.origin is Origin.FRAME}
            for register in registers_in(state.registers & self.isa.abi.arguments)
        }
        reachable = {one.base for frames in pointers.values() for one in frames}
        for place in state.values.keys() - start.values.keys():
            value = self.evaluator.leading_to_code(state[place], isinstance(place, int))
            if not value or (isinstance(place, int) and self._is_ignored(entry, place)):
                continue
            if isinstance(place, int):
                places: list[Place] = [place]
            else:
                places = [place] * (place[0] in reachable)
                bases.add(place[0])
                for _, base, offset in stack:
                    # An argument lies in the caller's own frame, unless that has none.
                    if place[0] == base and place[1] >= offset and (place[1] < 0 or not offset):
                        places.append((entry, place[1] - offset))
            for seen_at in places:
                start[seen_at] |= value
                given |= value
        for register, frames in pointers.items():
            start[register] |= {one for one in frames if one.base in bases}
        return given

    def _after(
        self, function: Function, callee: Function | None, state: State, given: Value
    ) -> State:
        clobbered = self.clobbers(callee) & ~(1 << self.isa.stack_pointer)
        function.writes |= clobbered
        for register in registers_in(state.registers & clobbered):
            state[register] = NOTHING
        if callee and callee.exit:
            for register in registers_in(callee.exit.registers):
                foreign = callee.given - given if clobbered >> register & 1 else callee.given
                kept = callee.exit[register] - foreign
                made = {atom for atom in kept if atom.origin not in (Origin.FRAME, Origin.OTHER)}
                if (own := Atom(Origin.RETURN, callee.entry)) in made:
                    made = made - {own} | _AFTER_CALL
                state[register] |= made
        return state
