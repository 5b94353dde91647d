"""What one instruction does to abstract values, and which values it computes with."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import filterfalse, product

from pocsnet.asm.isa.instruction import NO_REGISTER, NOT_DESCRIBED, Access, Instruction
from pocsnet.asm.isa.target import Relocation
from pocsnet.regions.code import Code, Operand
from pocsnet.regions.effects import effect_of
from pocsnet.regions.pointers import (
    LOADED,
    NOTHING,
    STATIC,
    WORD,
    Atom,
    Origin,
    State,
    Value,
    either,
    inexact,
    is_elsewhere,
    union,
    value_of,
    words,
)

LOW_PARTS = (Relocation.LOW, Relocation.GOT_LOW)
_GOT_SLOTS = (Relocation.GOT, Relocation.GOT_LOW)
_FRAME = Origin.FRAME


class Evaluator:
    def __init__(self, code: Code, table_labels: Collection[int]) -> None:
        self.code, self.isa = code, code.isa
        self._stack = 1 << self.isa.stack_pointer
        self.table_labels = table_labels  # the addresses that a jump table may list
        self.used: dict[Value, int] = {}  # each with an instruction that computes or reads with it
        self.locations: dict[tuple[int, Access], Value] = {}  # where known, by instruction
        self.variables: dict[int, set[Atom]] = defaultdict(set)  # all that is stored, by address
        self.taken_for_data: set[Atom] = set()  # loads, as far as `variables` were known then
        self.tables: set[int] = set()
        self.entry_sizes: dict[int, int] = {}  # of the tables of distances
        self.table_bases: set[int] = set()
        self.table_sums: set[int] = set()  # the instructions that add an entry to its base
        self._targets: dict[tuple[int, int, int, int], Value] = {}

    def execute(self, address: int, one: Instruction, state: State) -> None:
        for source in one.sources if one.barrier in NOT_DESCRIBED else ():
            self.computed(address, state[source])  # it may compute with any, or read through it
        if not (effect := effect_of(one, self.isa)):
            return
        sources, results, is_copy, stepped, parts = effect
        if (one.reads | one.writes) & state.registers == self._stack and self._is_idle(
            address, one, state
        ):
            return
        values, moves = [state[source] for source in sources], one.moves
        strides = values[-1:]
        for operand in self.code.operands.get(address, ()):
            if not operand.is_access:
                moves = moves if one.accesses else ()  # the decoder saw zero for the address
                whole = _completed(operand, values)
                values = [whole] if operand.kind in LOW_PARTS else [*values, whole]
                is_copy = is_copy or (len(values) == 1 and not one.accesses)
        moved = [(to, self.shifted(address, state[by], offset)) for to, by, offset in moves]
        if parts:
            access = one.accesses[0]
            pointer, size = self.locate(address, access, state), access.size // len(parts)
            for register, at in parts:
                if access.loads:
                    state[register] = self._load(state, pointer, at, size)
                else:
                    self._store(address, access, state, pointer, at, size, state[register])
        elif one.accesses or not moves:
            values += [self.load(address, access, state) for access in one.accesses if access.loads]
            stores = [access for access in one.accesses if access.stores]
            value = either(values) if is_copy else union(values)
            if value and not is_copy and (results or stores):
                value = self._table_targets(address, one, state) or self.computed(address, value)
            for access in stores:
                self._store(
                    address,
                    access,
                    state,
                    self.locate(address, access, state),
                    0,
                    access.size,
                    value,
                )
            for result in results:
                state[result] = value
        for base in stepped:
            state[base] = self.computed(address, union([state[base], *strides]))
        for register, value in moved:
            state[register] = value
        if one.writes >> (stack := self.isa.stack_pointer) & 1:  # it may be aligned, or loaded
            frames = [atom for atom in state[stack] if atom.origin is _FRAME]
            state[stack] = frozenset(frames or [Atom(_FRAME, -address)])

    def _is_idle(self, address: int, one: Instruction, state: State) -> bool:
        """The commonest case by far: a spill or a reload of values that are of no interest."""
        if len(one.accesses) != 1 or one.moves or address in self.code.operands:
            return False
        access, stack = one.accesses[0], self.isa.stack_pointer
        if (
            access.base != stack
            or access.index != NO_REGISTER
            or one.writes & self._stack
            or one.sources.count(stack) > 1
        ):
            return False
        ((_, base, start), *others), values = state.values[stack], state.values
        if others or any((base, at) in values for at in words(start + access.offset, access.size)):
            return False
        self.locations[address, access] = value_of(_FRAME, base, start + access.offset)
        return True

    def computed(self, address: int, value: Value) -> Value:
        self.used.setdefault(value, address)
        return inexact(value)

    def shifted(self, address: int, value: Value, offset: int) -> Value:
        """Only a single address stays exact, so that a loop cannot make ever more."""
        if not (offset and value):
            return value
        if len(value) == 1 and (atom := min(value)).origin in (_FRAME, Origin.ADDRESS):
            moved = value_of(atom.origin, atom.base, atom.offset + offset)
            if atom.origin is not _FRAME:
                self.used.setdefault(value | moved, address)
            return moved
        return self.computed(address, value)

    def named_by(self, address: int, access: Access) -> Operand | None:
        """The symbol in the address of an access."""
        if access is not self.code.instructions[address].accesses[0]:
            return None
        return next((one for one in self.code.operands.get(address, ()) if one.is_access), None)

    def locate(self, address: int, access: Access, state: State) -> Value:
        if address in self.code.operands and (named := self.named_by(address, access)):
            parts = [state[one] for one in (access.base, access.index) if one != NO_REGISTER]
            pointer = _completed(named, parts)
            if named.kind in _GOT_SLOTS:
                return NOTHING
            if parts and named.kind not in LOW_PARTS:
                pointer = self.computed(address, pointer | union(parts)) & inexact(pointer)
        else:
            pointer = state[access.base]
            if access.index != NO_REGISTER:
                pointer = self.computed(address, pointer | state[access.index])
            elif len(pointer) > 1 or (pointer and min(pointer).origin is not _FRAME):
                self.used.setdefault(pointer, address)
            known = (one for one in pointer if one.origin is _FRAME or one.origin in STATIC)
            pointer = frozenset([_displaced(atom, access.offset) for atom in known])
        if pointer:
            self.locations[address, access] = frozenset(filterfalse(is_elsewhere, pointer))
            if min(pointer).origin is not _FRAME:
                self.used.setdefault(pointer, address)
        return pointer

    def load(self, address: int, access: Access, state: State) -> Value:
        named = self.named_by(address, access) if address in self.code.operands else None
        if named and named.kind in _GOT_SLOTS:
            return value_of(Origin.ADDRESS, 0, named.address)
        return self._load(state, self.locate(address, access, state), 0, access.size)

    def contents(self, loaded: Atom) -> set[Atom]:
        """What the file's own data may hold there. The first element shows what an array holds."""
        code, address = self.code, loaded.offset
        fields = code.pointers_in(address, self._stop(loaded))
        if fields and any(code.object.bytes_at(address, fields[0].address - address)):
            fields = []
        first = fields[0].symbol if fields else 0
        if not (code.object.is_executable(first) or code.object.is_undefined(first)):
            fields = fields[:1]
        return {Atom(Origin.ADDRESS, 0, one.symbol) for one in fields}.union(
            self.variables.get(address, ())
        )

    def distant_code(self, loaded: Atom) -> list[int]:
        """The code to which the file's own data may hold a distance there."""
        span = loaded.offset, self._stop(loaded)
        distances = {*self.code.fields_in(*span)}.difference(self.code.pointers_in(*span))
        return [one.symbol for one in distances if self.code.object.is_executable(one.symbol)]

    def _stop(self, loaded: Atom) -> int:
        is_element = loaded.origin is Origin.ELEMENT
        return self.code.extent(loaded.offset).stop if is_element else loaded.offset + 1

    def _load(self, state: State, pointer: Value, offset: int, size: int) -> Value:
        values = []
        for origin, base, start in pointer:
            if origin is _FRAME:
                values.append(union(state[base, at] for at in words(start + offset, size)))
            elif base or self.code.holds_only_numbers(start + offset):  # with a base, elsewhere
                values.append(NOTHING)
            else:
                kind = Origin.CONTENT if origin is Origin.ADDRESS else Origin.ELEMENT
                places = range(start + offset, start + offset + size, WORD)
                values.append(frozenset(Atom(kind, min(size, WORD), at) for at in places))
        return values[0] if len(values) == 1 else either(values)

    def _store(
        self,
        address: int,
        access: Access,
        state: State,
        pointer: Value,
        offset: int,
        size: int,
        value: Value,
    ) -> None:
        is_plain = (
            access.base != NO_REGISTER
            and access.index == NO_REGISTER
            and address not in self.code.operands
        )
        if value and not pointer and is_plain and any(map(self.is_code, value)):
            # From here on, what this register points to is followed like a frame.
            state[access.base] |= value_of(_FRAME, -address)
            pointer = value_of(_FRAME, -address, access.offset)
        for origin, base, start in filterfalse(is_elsewhere, pointer):
            if origin is not _FRAME:
                for at in range(start + offset, start + offset + size, WORD) if value else ():
                    self.variables[at] |= value
            else:
                for at in words(start + offset, size):
                    state[base, at] = value if len(pointer) == 1 else value | state[base, at]

    def leading_to_code(self, value: Value, is_register: bool) -> Value:
        """The addresses of code and of arrays of them. A saved return address is private."""
        return frozenset(
            atom
            for atom in value
            if (is_register if atom.origin is Origin.RETURN else self.is_code(atom))
            or (atom.origin in STATIC and self.is_code(Atom(Origin.ELEMENT, WORD, atom.offset)))
        )

    def is_code(self, atom: Atom) -> bool:
        """Whether an atom is, or may be loaded as, an address in a code section."""
        if atom.origin in STATIC:
            return self.code.object.is_executable(atom.offset)
        if atom.origin not in LOADED:
            return atom.origin is Origin.RETURN
        found = any(one.origin not in LOADED and self.is_code(one) for one in self.traced([atom]))
        if not found:
            self.taken_for_data.add(atom)
        return found

    def traced(self, atoms: Iterable[Atom], seen: set[Atom] | None = None) -> Iterator[Atom]:
        """These atoms and what they are loaded as, except those `seen`, to which it adds them."""
        waiting, seen = [*atoms], set() if seen is None else seen
        while waiting:
            if (atom := waiting.pop()) not in seen:
                seen.add(atom)
                yield atom
                waiting += self.contents(atom) if atom.origin in LOADED else ()

    def _table_targets(self, address: int, one: Instruction, state: State) -> Value | None:
        """The labels that a base plus an entry of a table can be, if each such sum is a label."""
        if len(one.sources) != 2 or not all(map(state.__getitem__, one.sources)):
            return None
        if not (found := self.isa.addressing.sum(one)):
            return None
        bases, entries = state[found.base], state[found.index]
        if found.scale == 1 and min(bases).origin in LOADED:
            bases, entries = entries, bases
        if (
            any(one.origin is not Origin.ADDRESS for one in bases)
            or min(entries).origin not in LOADED
        ):
            return None
        pairs = product(entries, bases)
        targets = [
            self._listed(table, size, base.offset, found.scale) for (_, size, table), base in pairs
        ]
        if not all(targets):
            return None
        self.tables.update(entry.offset for entry in entries)
        self.entry_sizes.update((entry.offset, entry.base) for entry in entries)
        self.table_bases.update(base.offset for base in bases)
        self.table_sums.add(address)
        return union(targets)

    def _listed(self, table: int, size: int, base: int, scale: int) -> Value:
        if (key := (table, size, base, scale)) not in self._targets:
            self._targets[key] = NOTHING
            for signed in (True, False) if self.code.object.is_constant(table) else ():
                sums = (base + scale * entry for entry in self.code.entries(table, size, signed))
                if all(target in self.table_labels for target in sums):
                    entries = self.code.entries(table, size, signed)
                    self._targets[key] = frozenset(
                        Atom(Origin.ADDRESS, 0, base + scale * one) for one in entries
                    )
                    break
        return self._targets[key]


def _displaced(atom: Atom, offset: int) -> Atom:
    """A step back from an element stays in its array: compilers fold `table[i - 5]` so."""
    is_biased = offset < 0 and atom.origin is Origin.INSIDE
    return atom if is_biased else Atom(atom.origin, atom.base, atom.offset + offset)


def _completed(operand: Operand, upper: list[Value]) -> Value:
    is_indexed = operand.kind in LOW_PARTS and any(
        atom.origin is Origin.INSIDE for value in upper for atom in value
    )
    return value_of(Origin.INSIDE if is_indexed else Origin.ADDRESS, 0, operand.address)
