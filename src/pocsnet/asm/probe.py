"""Learning what each statement does, by assembling a copy with labels around every instruction."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pocsnet.asm import elf
from pocsnet.asm.assembler import MAX_OBJECT_BYTES, Assembler, AssemblyError, assemble
from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import DATA_WORDS
from pocsnet.asm.isa.instruction import NO_REGISTER, Instruction
from pocsnet.asm.isa.target import Relocation, Target
from pocsnet.asm.source import Kind, Source, normalised
from pocsnet.asm.step import Step, is_pc_relative, plain_step, step_of

# Mark i stands where statement i starts and statement i - 1 ends.
MARK, _DIGITS = "pocsnet.", 9
_FIRST = 10 ** (_DIGITS - 1)  # the number in mark 0, so that all have the same length
_LEFT_OUT = (Kind.LOCATION, Kind.DEBUG, Kind.FENCE)
# The assembler works out distances between labels itself, which leaves no trace in the object.
# Before a closing brace, a minus sign makes a range of registers.
_DISTANCE = re.compile(
    r"%\w+_lo\(|-[\s(]*(?:(?![^\s,]*\s*\})[A-Za-z_.\\]|\d+[bf]\b)|(?<![\w.)])\.(?![\w\\])"
)
_RELOCATED, _CONSTANT, _WRITABLE, _LOW_PART, _THREAD_LOCAL, _RELATIVE = 1, 2, 4, 8, 16, 32


@dataclass(frozen=True)
class Probe:
    """By statement; a statement that was not assembled, or not as one piece, has no step."""

    steps: list[Step | None]
    addresses: np.ndarray  # on both sides of each step, and after each label; otherwise 0
    object: elf.Object
    is_mark: np.ndarray  # by symbol of the object

    @cached_property
    def has_step(self) -> np.ndarray:
        return np.frombuffer(bytes([step is not None for step in self.steps]), np.bool_)

    @cached_property
    def notable(self) -> dict[int, Step]:
        """The few steps that jump, are barriers or name an address."""
        return {
            index: step
            for index, step in enumerate(self.steps)
            if step is not None and (step.symbolic or step.flow or step.barrier)
        }


def probe(
    source: Source,
    isa: Target,
    assembler: Assembler,
    definitions: Definitions,
    opaque: Collection[int],
) -> Probe:
    statements = source.statements
    wanted = source.mask(Kind.INSTRUCTION)
    wanted[list(opaque)] = False
    try:
        result = assemble(marked_text(source, wanted), isa, assembler, source.preprocessed)
    except AssemblyError as error:
        if not error.statements or not statements:
            raise AssemblyError(f"{source.name}: {error}") from None
        culprits = [min(index, len(statements) - 1) for index in error.statements]
        message = f"{source.place(culprits[0])}: {error}: {statements[culprits[0]].text[:200]}"
        raise AssemblyError(message, culprits) from None

    addresses, is_mark = _marks(result, len(statements) + 1)
    starts, stops = addresses[:-1], addresses[1:]
    indices = np.flatnonzero(
        wanted & (starts > 0) & (starts < stops) & (stops - starts < MAX_OBJECT_BYTES)
    )
    linked = _relocation_kinds(result, isa, starts[indices], stops[indices])
    linked |= _WRITABLE * (linked > 0) * definitions.is_configurable  # so may its section
    starts, stops = result.file_offsets(starts[indices]), result.file_offsets(stops[indices])

    steps: list[Step | None] = [None] * len(statements)
    known: dict[tuple[str, bytes, int], Step] = {}
    data, has_macros = result.data, definitions.has_macros
    codes = [data[start:stop] for start, stop in zip(starts.data, stops.data, strict=True)]
    columns = (indices.data, codes, isa.decode_each(codes), linked.data)
    for index, code, instructions, kinds in zip(*columns, strict=True):
        text = statements[index].text
        if (step := known.get(key := (text, code, kinds))) is None:
            whole = definitions.expanded(text) if has_macros else text
            if kinds or is_pc_relative(instructions) or _DISTANCE.search(whole):
                step = known[key] = _symbolic_step(instructions, isa, text, kinds)
            else:
                step = known[key] = plain_step(instructions)
        steps[index] = step
    return Probe(steps, addresses, result, is_mark)


def _symbolic_step(
    instructions: tuple[Instruction, ...], isa: Target, text: str, kinds: int
) -> Step:
    is_constant = kinds & (_CONSTANT | _WRITABLE) == _CONSTANT
    read_only = is_constant and _loads_only_its_symbol(instructions, isa, kinds)
    return step_of(
        instructions, normalised(text), bool(kinds), read_only, bool(kinds & _THREAD_LOCAL)
    )


def marked_text(source: Source, wanted: np.ndarray) -> str:
    """One line for each statement, so that the assembler's line numbers index the statements."""
    statements = source.statements
    lines = [""] * len(statements)
    label, templates = Kind.LABEL, (Kind.TEMPLATE, Kind.DEFINITION)
    is_marked = wanted | source.mask(label)  # at its end
    for index, statement in source.where(~(wanted | source.mask(*_LEFT_OUT))):
        kind, text, word = statement.kind, statement.text, statement.word
        if kind is label:
            text += f": {MARK}{_FIRST + index + 1}:"
        elif word == ".loc":
            text = ""
        elif word[:1] == ".":
            text = word + text[len(word) :]
        if kind in templates:
            text += ";" * source.has_separator(
                index
            )  # in a C macro's arguments a newline is a space
        elif word in DATA_WORDS and statement.section in source.code_sections:
            # The end of a table, which padding may follow.
            is_marked[index] = not any(
                one.word in DATA_WORDS for one in statements[index + 1 : index + 2]
            )
            text += f"; {MARK}{_FIRST + index + 1}:" * bool(is_marked[index])
        lines[index] = text
    for index, statement in source.where(wanted):
        lines[index] = f"{statement.text}; {MARK}{_FIRST + index + 1}:"
    for index in np.flatnonzero(wanted & ~np.append(False, is_marked[:-1])).data:
        lines[index] = f"{MARK}{_FIRST + index}: {lines[index]}"
    return "\n".join(lines) + "\n"


def _marks(result: elf.Object, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The address of each mark, or 0 if it was not assembled; and which symbols are marks."""
    width = len(MARK) + _DIGITS
    data = np.frombuffer(result.data + bytes(width), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(data, width)
    names = windows[result.symbol_names + result.symbols["name"].astype(np.int64)]
    ours = (names[:, : len(MARK)] == np.frombuffer(MARK.encode(), np.uint8)).all(axis=1)
    placed = ours & (result.symbol_sections > 0)
    numbers = (names[placed, len(MARK) :] - ord("0")) @ 10 ** np.arange(_DIGITS)[::-1] - _FIRST
    addresses = np.zeros(count, np.int64)
    addresses[numbers] = result.symbol_addresses[placed]
    return addresses, ours


def _relocation_kinds(
    result: elf.Object, isa: Target, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """For each range of addresses, the kinds of relocation in it, as bits."""
    table = result.relocations

    def is_kind(*kinds: Relocation) -> np.ndarray:
        return np.isin(
            table["type"], [one for one, kind in isa.relocations.items() if kind in kinds]
        )

    homes = result.symbol_sections[table["symbol"]]
    read_only = (result.sections["flags"] & elf.WRITABLE_SECTION == 0) & [
        name.startswith((b".rodata", b".srodata")) for name in result.section_names
    ]
    info = result.symbols["info"][table["symbol"]]
    is_local = info >> 4 == 0  # the linker may bind any other name to writable data elsewhere
    constant = (read_only[homes] & is_local) | is_kind(Relocation.GOT, Relocation.GOT_LOW)
    constant &= ~is_kind(Relocation.PAIRED_LOW)  # its symbol is the other half, not the data
    kinds = {
        _RELOCATED: np.ones(len(table), np.bool_),
        _CONSTANT: constant,
        _WRITABLE: ~constant & ~is_kind(Relocation.PAIRED_LOW),
        _LOW_PART: is_kind(Relocation.LOW, Relocation.GOT_LOW, Relocation.PAIRED_LOW),
        _RELATIVE: is_kind(Relocation.RELATIVE, Relocation.GOT),
        _THREAD_LOCAL: (info & 15 == elf.THREAD_LOCAL_SYMBOL)
        | (result.sections["flags"][homes] & elf.THREAD_LOCAL_SECTION != 0),
    }
    totals = np.pad(np.cumsum([*kinds.values()], axis=1), ((0, 0), (1, 0)))
    first, last = (table["address"].searchsorted(ends) for ends in (starts, stops))
    return np.array([*kinds]) @ (totals[:, last] > totals[:, first])


def _loads_only_its_symbol(instructions: tuple[Instruction, ...], isa: Target, kinds: int) -> bool:
    """Whether the statement's only access is a load whose address is the relocated field."""
    *address, load = instructions
    if len(load.accesses) != 1 or load.accesses[0].stores or load.accesses[0].index != NO_REGISTER:
        return False
    if address:  # a pseudo-instruction: the upper part, then the load through it
        upper = address[0]
        is_pair = len(address) == 1 and upper.mnemonic in isa.addressing.upper_part
        return is_pair and upper.writes == 1 << load.accesses[0].base
    # Otherwise the symbol may be an immediate, or a displacement from any pointer.
    return bool(kinds & (_RELATIVE if load.pc_relative else _LOW_PART))
