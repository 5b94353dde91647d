"""Every use of an address of code, and the code that must stay put because one is not harmless.

Outside code is assumed to enter only at symbols, or at addresses that it was given. So code may
move if each reference to it names a label, and each such address is only copied, stored, compared
or called, or is the base of a jump table whose entries all lead to labels.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pocsnet.asm import elf
from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import DEFINING, NEUTRAL
from pocsnet.asm.isa.target import Relocation, Target
from pocsnet.asm.labels import Labels, Use
from pocsnet.asm.probe import Probe
from pocsnet.asm.reasons import Reason
from pocsnet.asm.source import Kind, Source
from pocsnet.regions.code import Code, Field, Operand
from pocsnet.regions.interpreter import UNREACHED, Interpreter, TooIntricateError
from pocsnet.regions.pointers import LOADED, STATIC, Atom, Origin, Value
from pocsnet.regions.returns import stores_to_returns
from pocsnet.regions.runs import Landmarks
from pocsnet.regions.slicing import first_computed_jump

EVERYWHERE = range(2**62)


class Frozen(NamedTuple):
    """The functions that overlap these addresses stay as they are."""

    addresses: range
    reason: Reason
    statement: int  # the cause


class References:
    def __init__(
        self, source: Source, isa: Target, probed: Probe, labels: Labels, definitions: Definitions
    ) -> None:
        self.source, self.probed, self.labels = source, probed, labels
        self.definitions, self.object = definitions, probed.object
        self.code = Code(isa, probed, labels)
        marks = probed.addresses.tolist()
        self.label_addresses = {
            at: marks[at + 1] for at, _ in source.select(Kind.LABEL) if marks[at + 1]
        }
        self._code_labels = {to for at, to in self.label_addresses.items() if labels.in_code[at]}
        self._read_symbols()
        self.flow = Interpreter(self.code, self.landmarks)
        self.unreached: list[int] = []  # where code starts that no known path leads to
        try:
            self._interpret()
            # A variable that was loaded early on may have been given the address of code since.
            while any(map(self.flow.evaluator.is_code, [*self.flow.evaluator.taken_for_data])):
                variables = self.flow.evaluator.variables
                self.flow = Interpreter(self.code, self.landmarks)
                self.flow.evaluator.variables = variables
                self._interpret()
        except TooIntricateError as error:
            self.frozen = [
                Frozen(EVERYWHERE, Reason.TOO_INTRICATE, self._statement_at(*error.args))
            ]
            return
        blamed = {
            reach: (reason, cause)
            for reach, reason, cause in reversed([*self._unlabelled(), *self._misused()])
        }
        self.frozen = [
            Frozen(reach, reason, self._statement_at(cause))
            for reach, (reason, cause) in blamed.items()
        ]

    @cached_property
    def taken(self) -> set[int]:
        """The addresses of code that instructions or data hold, other than for jump tables."""
        found = {
            field.symbol
            for field in self.code.data_fields()
            if field not in self._table_fields or field.symbol in self.landmarks.functions
        }
        return set(filter(self.is_code, found | self._held - self.flow.evaluator.table_bases))

    @cached_property
    def listed_by_section(self) -> dict[int, set[int]]:
        """The addresses of code that each section's data holds, other than in jump tables."""
        found = defaultdict(set)
        for field in self.code.data_fields():
            if field not in self._table_fields and self.is_code(field.symbol):
                found[elf.section_of(field.address)].add(field.symbol)
        return found

    @cached_property
    def table_labels(self) -> set[int]:
        """The labels that serve only branches and jump tables. They name no instruction."""
        evaluator, labels = self.flow.evaluator, self.label_addresses
        places, in_tables, others = sorted(labels), set[int](), set[int]()
        for source, target, use in self.labels.references if evaluator.tables else ():
            if use is not Use.BRANCH and target in labels:
                if self.probed.steps[source]:
                    is_listed = labels[target] in evaluator.table_bases
                else:
                    place = bisect_right(places, source)
                    is_listed = place > 0 and labels[places[place - 1]] in evaluator.tables
                (in_tables if is_listed else others).add(target)
        return in_tables - others

    def is_code(self, address: int) -> bool:
        is_known = address in self.code.instructions or address in self._code_labels
        is_end = address == self.object.span(elf.section_of(address)).stop
        return is_known or self._is_in_step(address - is_end)

    @cached_property
    def symbols(self) -> dict[str, int]:
        """The address of each, however it was defined."""
        return self.object.addresses_by_name(~self.probed.is_mark)

    @cached_property
    def _table_fields(self) -> set[Field]:
        tables = map(self.code.extent, self.flow.evaluator.tables)
        return {one for table in tables for one in self.code.fields_in(table.start, table.stop)}

    @cached_property
    def _held(self) -> set[int]:
        return {
            one.address
            for group in self.code.operands.values()
            for one in group
            if not one.is_branch
        }

    @cached_property
    def _steps(self) -> tuple[list[int], list[int]]:
        """Where each starts and stops, in the order of their addresses."""
        marks, has_step = self.probed.addresses, self.probed.has_step
        return [0, *np.sort(marks[:-1][has_step]).tolist()], [
            0,
            *np.sort(marks[1:][has_step]).tolist(),
        ]

    @cached_property
    def _after_definitions(self) -> set[int]:
        """The steps before which a macro, an include or an assignment may have put a label."""
        source, has_step = self.source, self.probed.has_step
        may_define = source.mask(Kind.INSTRUCTION, Kind.TEMPLATE) & ~has_step
        directives = source.select(Kind.DIRECTIVE, Kind.PREPROCESSOR)
        may_define[[at for at, one in directives if one.word in DEFINING]] = True
        may_define[[at for at, one in source.select(Kind.LABEL) if "(" in one.text]] = True
        is_after = np.diff(may_define.cumsum()[has_step], prepend=0) > 0
        return set(self.probed.addresses[:-1][has_step][is_after].tolist())

    def _is_in_step(self, address: int) -> bool:
        starts, stops = self._steps
        return address < stops[bisect_right(starts, address) - 1]

    def _statement_at(self, address: int) -> int:
        """The statement that made the bytes at an address, as nearly as the marks tell."""
        if address in self.code.statements:
            return self.code.statements[address]
        marks, statements = self.probed.addresses, self.source.statements
        start = len(marks) - 1 - int(np.where(marks <= address, marks, 0)[::-1].argmax())
        makers = (Kind.INSTRUCTION, Kind.TEMPLATE, Kind.DIRECTIVE)
        later = (at for at in range(start, len(statements)) if statements[at].kind in makers)
        return next((at for at in later if statements[at].word not in NEUTRAL), len(statements) - 1)

    def _read_symbols(self) -> None:
        table, addresses, labels = (
            self.object.symbols,
            self.object.symbol_addresses,
            self.label_addresses,
        )
        kinds = table["info"] & 15
        in_code = self.object.sections["flags"][self.object.symbol_sections] & elf.CODE_SECTION != 0
        is_function = in_code & np.isin(kinds, (elf.FUNCTION_SYMBOL, elf.RESOLVER_SYMBOL))
        is_global = in_code & (table["info"] >> 4 != 0) & (kinds != elf.OBJECT_SYMBOL)
        self.typed = set(addresses[is_function].tolist())
        data = set(labels.values()) - self._code_labels - self.typed
        self.exported = set(addresses[is_global].tolist()) - data
        functions = (
            self.exported
            | self.typed
            | {labels[at] for at in self.labels.functions if at in labels}
        )
        uses, branch = self.labels.uses, Use.BRANCH
        self.landmarks = Landmarks(
            functions,
            set((addresses + table["size"])[is_function & (table["size"] > 0)].tolist()),
            functions.union(to for at, to in labels.items() if at in uses),
            {to for at, to in labels.items() if uses.get(at, branch) not in (branch, Use.ANCHOR)},
            set(addresses[kinds == elf.RESOLVER_SYMBOL].tolist()),
        )

    def _interpret(self) -> None:
        flow, functions = self.flow, self.landmarks.functions
        held = self._held.union(
            field.symbol for field in self.code.fields if field.kind is Relocation.ABSOLUTE
        )
        for entry in sorted(self.exported | held.intersection(functions)):
            flow.analyse(entry)
        for entry in sorted(functions):
            if entry not in flow.runs:  # as the cold part of another function is
                flow.analyse(entry)
        starts, stops = np.array(
            [(0, 0), *sorted((at, run.following) for at, run in flow.runs.items())]
        ).T
        steps = np.array(self._steps[0][1:], np.int64)
        is_reached = steps < np.maximum.accumulate(stops)[starts.searchsorted(steps, "right") - 1]
        jumps = [index + 1 for index, step in self.probed.notable.items() if step.flow]
        is_fallen_into = np.isin(steps, np.setdiff1d(self._steps[1], self.probed.addresses[jumps]))
        self.unreached = steps[~is_reached & ~is_fallen_into].tolist()
        # Code without steps, such as that of an opaque macro, may start at an address that is held.
        self.unreached += sorted(held & self._code_labels - {*flow.runs, *self.code.statements})
        if self.unreached:
            flow.analyse(UNREACHED, self.unreached)

    def _unlabelled(self) -> Iterator[tuple[range, Reason, int]]:
        """The references whose targets no label stands for, and which would not follow them."""
        code, labels = self.code, self.label_addresses
        is_distance = {one for one in self._table_fields if one.kind is Relocation.RELATIVE}
        loose = [(one.address, one.symbol) for one in code.data_fields() if one not in is_distance]
        loose += [(entry, entry) for entry in self.exported.difference(labels.values())]
        for address, operands in code.operands.items():
            if (index := code.statements.get(address)) is None:
                loose += [(address, operand.address) for operand in operands]
            elif labels.get(self.labels.targets.get(index, -1)) != operands[0].address:
                for operand in operands if not code.is_second_half(address) else ():
                    yield from self._named_by_step(index, address, operand)
        for address in sorted(code.instructions.keys() - code.statements.keys()):
            end = address + len(code.instructions[address].code)
            if any(map(self._is_in_step, range(address, end))):
                yield range(address, end), Reason.OVERLAP, address
        for name, address in self._bound_by_linker():
            if self.object.is_undefined(self.symbols.get(name, 0)):
                yield elf.section_around(address), Reason.UNLABELLED, address
        for origin, target in loose:
            is_labelled = target in self.landmarks.table_labels or not self._is_in_step(target)
            is_labelled |= target in self.typed and target in self._code_labels
            if not (is_labelled or target in self._after_definitions):
                yield elf.section_around(target), Reason.UNLABELLED, origin

    def _bound_by_linker(self) -> Iterator[tuple[str, int]]:
        """Names that the object leaves undefined, although they lead into its own code."""
        for section, name in enumerate(self.object.section_names):
            start = self.object.span(section).start
            if name.isascii() and self.object.is_executable(start):
                yield from ((f"__{end}_{name.decode()}", start) for end in ("start", "stop"))
        for versioned, address in self.symbols.items():
            if "@" in versioned and self.object.is_executable(address):
                yield versioned.partition("@")[0], address

    def _named_by_step(
        self, index: int, address: int, operand: Operand
    ) -> Iterator[tuple[range, Reason, int]]:
        target, is_code = operand.address, self.is_code(operand.address)
        if operand.is_relocated and not is_code:
            return
        start, stop = self.probed.addresses[index : index + 2].tolist()
        statement = self.source.statements[index]
        text = self.definitions.expanded(statement.text)[len(statement.word) :]
        names = self.labels.names(text)
        labels = [
            self.label_addresses.get(at, 0)
            for name in names
            for at in self.labels.resolve(name, index)
        ]
        named = (
            labels if target in labels else labels + [self.symbols.get(name, 0) for name in names]
        )
        near = [at for at in named if elf.section_of(at) == elf.section_of(target)]
        if not is_code:
            is_labelled = bool(near) or "=" in text  # a literal pool
        elif target in near:
            is_labelled = target in labels or not self._is_in_step(target)
            is_labelled |= (
                target in self._after_definitions or target in self.landmarks.table_labels
            )
        else:  # the assembler's own way round a jump that reaches further
            is_labelled = (
                address + len(self.code.instructions[address].code) < stop == target
                and "." not in names
            )
        if not is_labelled:
            # Twice the distance, since another assembler may choose other encodings.
            ends = [at for base in near or [start] for at in (base, 2 * target - base)]
            reach = range(min(ends), max(ends) + 1)
            yield (
                reach if near or not operand.is_relocated else elf.section_around(target),
                Reason.UNLABELLED,
                address,
            )
        elif is_code and not operand.is_branch:
            is_base = target in self.flow.evaluator.table_bases
            if not (is_base or target in self.landmarks.functions):
                yield range(target, target + 1), Reason.INNER_ADDRESS, address

    def _misused(self) -> Iterator[tuple[range, Reason, int]]:
        for address, atom in self._traced(self.flow.evaluator.used):
            if atom.origin is Origin.RETURN:
                yield EVERYWHERE, Reason.ADDRESS_USED, address
            elif atom.origin in STATIC and self.is_code(atom.offset):
                yield elf.section_around(atom.offset), Reason.ADDRESS_USED, address
            elif atom.origin in LOADED:
                for end in self.flow.evaluator.distant_code(atom):
                    yield elf.section_around(end), Reason.ADDRESS_USED, address
        computed = (
            at for at, atom in self._traced(self.flow.jumped_to) if atom.origin is Origin.INSIDE
        )
        if jump := next(computed, None) or first_computed_jump(self.flow):
            yield EVERYWHERE, Reason.COMPUTED_JUMP, jump
        for store in stores_to_returns(self.flow):
            yield EVERYWHERE, Reason.ADDRESS_USED, store

    def _traced(self, values: Mapping[Value, int]) -> Iterator[tuple[int, Atom]]:
        """The atoms of these values and what they are loaded as, each with an instruction."""
        seen, traced = set[Atom](), self.flow.evaluator.traced
        return ((at, atom) for value, at in values.items() for atom in traced(value, seen))
