"""Abstract values: the addresses that a register or a stack slot may hold.

A value is a set of atoms. Most registers hold nothing of interest, and so have no value.
"""

from collections.abc import Collection, Iterable
from enum import IntEnum
from typing import NamedTuple

WORD = 8


class Origin(IntEnum):
    OTHER = 0  # on some path, something else than a return address or a loaded value
    RETURN = 1  # the return address of the function at `base`; of any call if that is 0
    FRAME = 2  # a pointer as it was at the instruction `base`, plus `offset`
    ADDRESS = 3  # exactly `offset`
    INSIDE = 4  # arithmetic on the address `offset`
    CONTENT = 5  # the `base` bytes at the address `offset`
    ELEMENT = 6  # the same, for any element of an array that starts there


class Atom(NamedTuple):
    origin: Origin
    base: int = 0
    offset: int = 0


Value = frozenset[Atom]
Slot = tuple[int, int]  # the base and the offset of a word
Place = int | Slot  # or a register

NOTHING = Value()
STATIC = (Origin.ADDRESS, Origin.INSIDE)
LOADED = (Origin.CONTENT, Origin.ELEMENT)
_TRUSTED = (Origin.RETURN, *LOADED)
_OTHER = frozenset({Atom(Origin.OTHER)})
_ELSEWHERE = frozenset({Atom(Origin.ADDRESS, 1)})  # on some path, not an address in this file


def value_of(origin: Origin, base: int = 0, offset: int = 0) -> Value:
    return frozenset({Atom(origin, base, offset)})


def union(values: Iterable[Value]) -> Value:
    return NOTHING.union(*values)


def either(values: Collection[Value]) -> Value:
    """One of these values. A jump through it must not pass for one that is certain."""
    whole = union(values)
    if not all(values) and any(atom.origin in _TRUSTED for atom in whole):
        whole |= _OTHER
    if _is_static(whole) and not all(map(_is_static, values)):
        whole |= _ELSEWHERE
    return whole


def is_elsewhere(atom: Atom) -> bool:
    return atom.origin in STATIC and bool(atom.base)


def _is_static(value: Value) -> bool:
    return any(atom.origin in STATIC for atom in value)


def inexact(value: Value) -> Value:
    """What is left of a value after arithmetic."""
    return frozenset([Atom(Origin.INSIDE, *one[1:]) for one in value if one.origin in STATIC])


def words(start: int, size: int) -> range:
    return range(start - start % WORD, start + size, WORD)


class State:
    __slots__ = ("registers", "values")

    def __init__(self, values: dict[Place, Value], registers: int) -> None:
        self.values, self.registers = values, registers  # the second is a mask of those with values

    def copy(self) -> "State":
        return State(self.values.copy(), self.registers)

    def __getitem__(self, place: Place) -> Value:
        return self.values.get(place, NOTHING)

    def __setitem__(self, place: Place, value: Value) -> None:
        bit = 1 << place if isinstance(place, int) else 0
        if value:
            self.values[place] = value
            self.registers |= bit
        elif self.values.pop(place, None):
            self.registers &= ~bit

    def absorb(self, other: "State") -> bool:
        """Allow for what `other` holds too, and say whether that is news."""
        if self.values == other.values:
            return False
        grew, ours, theirs = False, self.values, other.values
        for place, old in ours.items():
            if place not in theirs:
                ours[place] = both = either((old, NOTHING))
                grew |= len(both) > len(old)
        for place, new in theirs.items():
            old = ours.get(place, NOTHING)
            if new != old and (both := either((old, new))) != old:
                self[place], grew = both, True
        return grew
