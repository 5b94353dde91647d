"""The assembled object as machine code: its instructions, and the addresses that they name.

Nothing here depends on how the source spells an address. Code that macros, includes or data
directives made is decoded when control reaches it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from pocsnet.asm import elf
from pocsnet.asm.isa.instruction import Instruction
from pocsnet.asm.isa.target import Relocation, Target
from pocsnet.asm.labels import Labels, Use
from pocsnet.asm.probe import Probe

_WINDOW = 256  # bytes decoded at once where there are no steps
_PC_RELATIVE = (Relocation.RELATIVE, Relocation.GOT, Relocation.FAR_CALL)


class Field(NamedTuple):
    """A relocation."""

    address: int
    kind: Relocation | None
    symbol: int  # its address, plus the addend


class Operand(NamedTuple):
    """An address that an instruction names. Each half of a pair names the whole."""

    address: int
    kind: Relocation | None
    is_access: bool = False  # the instruction loads or stores there
    is_branch: bool = False  # it only goes there
    is_relocated: bool = True
    depends_on_place: bool = False  # moving the instruction would change its result


class Code:
    def __init__(self, isa: Target, probed: Probe, labels: Labels) -> None:
        self.isa, self.object = isa, probed.object
        self.fields = [
            Field(address, isa.relocations.get(kind), symbol)
            for address, kind, symbol in self.object.relocations[
                ["address", "type", "target"]
            ].tolist()
        ]
        self._field_addresses = [field.address for field in self.fields]
        self._boundaries = np.sort(self.object.symbol_addresses).tolist()
        self.statements: dict[int, int] = {}  # the statement of each instruction of a step
        self.instructions: dict[int, Instruction] = {}
        self.operands: dict[int, list[Operand]] = {}
        addresses = probed.addresses.tolist()
        places = sorted(at for group in labels.places.values() for at in group) or [-1]
        self._labels = {addresses[at + 1] for at in places}
        listing = (
            at for at, _, use in labels.references if use is not Use.BRANCH and not probed.steps[at]
        )
        self._tables = {addresses[places[bisect_right(places, at) - 1] + 1] for at in listing}
        self._is_plain: dict[int, bool] = {}
        for index, step in enumerate(probed.steps):
            if step:
                address = addresses[index]
                for one in step.instructions:
                    self.instructions[address], self.statements[address] = one, index
                    address += len(one.code)
        # For the second half of each pc-relative pair, the address of the first.
        self._uppers = {f.address: f.symbol for f in self.fields if f.kind is Relocation.PAIRED_LOW}
        for source, target, use in labels.references if isa.addressing.upper_part else ():
            if use is Use.ANCHOR and (step := probed.steps[source]) and not step.relocated:
                self._uppers[addresses[source]] = addresses[target + 1]
        self._lowers = {upper: lower for lower, upper in self._uppers.items()}
        for index, step in probed.notable.items():
            if step.symbolic:
                self._read_operands(addresses[index], step.instructions)

    def instruction(self, address: int) -> Instruction | None:
        """None outside the code sections."""
        if address not in self.instructions and self.object.is_executable(address):
            code = self.object.bytes_at(address, _WINDOW)
            found, end = [], address
            for one in self.isa.decode(code):
                is_cut = len(code) == _WINDOW and end - address > _WINDOW // 2
                if end in self.instructions or is_cut:
                    break
                found.append(one)
                self.instructions[end] = one
                end += len(one.code)
                if one.flow:
                    break
            self._read_operands(address, tuple(found))
        return self.instructions.get(address)

    def straight_from(self, address: int, ends: Container[int]) -> Iterator[Instruction]:
        """The known instructions in the order of their addresses, whatever they jump to."""
        while one := self.instructions.get(address):
            yield one
            if (address := address + len(one.code)) in ends:
                break

    def is_second_half(self, address: int) -> bool:
        return address in self._uppers

    def fields_in(self, start: int, stop: int) -> list[Field]:
        addresses = self._field_addresses
        return self.fields[bisect_left(addresses, start) : bisect_left(addresses, stop)]

    def pointers_in(self, start: int, stop: int) -> list[Field]:
        """The fields that hold addresses, as opposed to distances."""
        fields = self.fields_in(start, stop)
        distances = {one.address for one in fields if one.kind is not Relocation.ABSOLUTE}
        return [one for one in fields if one.address not in distances]

    def extent(self, address: int) -> range:
        """From an address up to the next label or instruction."""
        after, end = bisect_right(self._boundaries, address), elf.section_around(address).stop
        return range(address, min([*self._boundaries[after : after + 1], end]))

    def holds_only_numbers(self, address: int) -> bool:
        """Whether it is in read-only data that names no label."""
        if address not in self._is_plain:
            start = self._boundaries[max(bisect_right(self._boundaries, address) - 1, 0)]
            self._is_plain[address] = (
                start not in self._tables
                and not self.fields_in(address, self.extent(address).stop)
                and self.object.is_constant(address)
            )
        return self._is_plain[address]

    def entries(self, table: int, size: int, signed: bool) -> Iterator[int]:
        """The numbers in a table as the linker will leave them, without any padding at its end."""
        extent, section = self.extent(table), self.object.span(elf.section_of(table))
        if self.extent(section.start).stop == table and section.start not in self._labels:
            extent = range(table := section.start, extent.stop)  # only an index can reach those
        data, fields = self.object.bytes_at(table, len(extent)), self.fields_in(table, extent.stop)
        used = max([len(data.rstrip(b"\0")), *(field.address - table + 1 for field in fields[-1:])])
        for at in range(0, used, size):
            value = int.from_bytes(data[at : at + size], "little", signed=signed)
            for address, kind, symbol in self.fields_in(table + at, table + at + size):
                value += -symbol if kind is Relocation.SUBTRACTED else symbol
                value -= address if kind is Relocation.RELATIVE else 0
            yield value

    def data_fields(self) -> Iterator[Field]:
        """The relocations that no instruction has, other than those of unwind and debug data."""
        owned = {
            field
            for address in self.operands
            for field in self.fields_in(address, address + len(self.instructions[address].code))
        }
        ignored = [name in elf.GENERATED for name in self.object.section_names]
        return (f for f in self.fields if not (ignored[elf.section_of(f.address)] or f in owned))

    def _read_operands(self, address: int, instructions: tuple[Instruction, ...]) -> None:
        for one in instructions:
            if operands := self._operands(address, one):
                self.operands[address] = operands
            address += len(one.code)

    def _operands(self, address: int, one: Instruction) -> list[Operand]:
        if (upper := self._uppers.get(address, address)) != address:
            first = self.instruction(upper)
            halves = self._operands(upper, first) if first and upper not in self._uppers else []
            return [
                half._replace(
                    kind=Relocation.GOT_LOW if half.kind is Relocation.GOT else Relocation.LOW,
                    is_access=bool(one.accesses),
                    is_branch=bool(one.flow),
                    depends_on_place=False,
                )
                for half in halves
            ]
        fields = self.fields_in(address, address + len(one.code))
        if one.target is not None and not fields:
            return [Operand(address + one.target, Relocation.RELATIVE, False, True, False)]
        operands = [self._relocated(address, one, field) for field in fields]
        if one.pc_relative and all(field.kind is Relocation.ABSOLUTE for field in fields):
            operands.append(self._resolved(address, one))
        return operands

    def _relocated(self, address: int, one: Instruction, field: Field) -> Operand:
        addressing, (_, kind, symbol) = self.isa.addressing, field
        is_address = field.address - address == one.displacement_at or one.target is not None
        is_access = bool(one.accesses) and is_address and one.target is None
        is_branch = kind is Relocation.FAR_CALL or (bool(one.flow) and not is_access)
        depends_on_place = kind in (None, Relocation.SUBTRACTED)
        if kind is Relocation.FAR_CALL:
            self._uppers[address + len(one.code)] = address
        elif kind in _PC_RELATIVE:
            symbol += (address + len(one.code) - field.address) * addressing.pc_is_next
            cancels = one.target is not None or (
                one.pc_relative and (is_access or not one.accesses)
            )
            is_lone = one.mnemonic in addressing.upper_part and address not in self._lowers
            depends_on_place = is_lone or not cancels
        return Operand(symbol, kind, is_access, is_branch, True, depends_on_place)

    def _resolved(self, address: int, one: Instruction) -> Operand:
        """A distance that the assembler has worked out itself."""
        addressing, is_branch = self.isa.addressing, False
        distance = addressing.displacement(one)
        if one.mnemonic in addressing.upper_part:
            lower = self._lowers.get(address, address + len(one.code))
            second = self.instructions.get(lower)
            if second and second.reads & one.writes and _adds_offset(second):
                self._uppers[lower] = address
                distance, is_branch = distance + addressing.displacement(second), bool(second.flow)
        return Operand(
            address + distance, Relocation.RELATIVE, bool(one.accesses), is_branch, False
        )


def _adds_offset(one: Instruction) -> bool:
    return not one.barrier and bool(one.moves or one.accesses or (one.flow and one.target is None))
