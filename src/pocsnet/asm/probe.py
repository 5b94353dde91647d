"""Learning what each statement does, by assembling a copy with labels around every instruction."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pocsnet.asm import elf
from pocsnet.asm.assembler import Assembler, AssemblyError, assemble
from pocsnet.asm.definitions import Definitions
from pocsnet.asm.isa.instruction import NO_UNIT, Instruction, Isa
from pocsnet.asm.repeats import Repeats
from pocsnet.asm.source import Kind, Source, normalised
from pocsnet.asm.step import Step, is_pc_relative, plain_step, step_of

# Mark i stands where statement i starts and statement i - 1 ends.
_MARK, _DIGITS = "pocsnet.", 9
_FIRST = 10 ** (_DIGITS - 1)  # the number in mark 0, so that all have the same length
_LEFT_OUT = (Kind.LOCATION, Kind.DEBUG, Kind.FENCE)
_GOT_LOAD = re.compile(r"@gotpcrel|:got_lo12:|^la\s", re.I)
# The assembler works out distances between labels itself, which leaves no trace in the object.
_DISTANCE = re.compile(
    r"%pcrel_lo|-[\s(]*(?:(?![vz]\d)[A-Za-z_.]|\d+[bf]\b)|(?<![\w.)])\.(?![\w\\])"
)
_RELOCATED, _WRITABLE, _THREAD_LOCAL = 1, 2, 4


@dataclass(frozen=True)
class Probe:
    """By statement; a statement that was not assembled, or not as one piece, has no step."""

    steps: list[Step | None]
    exported: frozenset[str] = frozenset()  # the global symbols that it defines
    undefined: frozenset[str] = frozenset()
    in_code: frozenset[str] = frozenset()  # the symbols of executable sections, however defined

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
    isa: Isa,
    assembler: Assembler,
    definitions: Definitions,
    opaque: Collection[int],
    repeats: Repeats | None,
) -> Probe:
    """Find the step of each statement. With `repeats`, only new ones are assembled."""
    wanted = source.mask(Kind.INSTRUCTION)
    wanted[list(opaque)] = False
    if repeats is None or not definitions.are_absent(source):
        return _assembled(source, isa, assembler, definitions, wanted)
    firsts, peerless = repeats.divide(source)
    new = np.zeros_like(wanted)
    new[firsts + peerless] = True
    found = Probe([None] * len(new))
    if new.any() or not wanted.any():
        try:
            found = _assembled(source, isa, assembler, definitions, new, wanted & ~new)
        except AssemblyError:  # perhaps only because a statement lost the neighbour that it needs
            return _assembled(source, isa, assembler, definitions, wanted)
    repeats.complete(source, found.steps, firsts)
    return found


def _assembled(
    source: Source,
    isa: Isa,
    assembler: Assembler,
    definitions: Definitions,
    wanted: np.ndarray,
    repeated: np.ndarray | bool = False,
) -> Probe:
    statements = source.statements
    text = _marked_text(source, wanted, source.mask(*_LEFT_OUT) | repeated)
    try:
        result = assemble(text, isa.name, assembler, source.preprocessed)
    except AssemblyError as error:
        if not error.line or not statements:
            raise AssemblyError(f"{source.name}: {error}") from None
        culprit = min(error.line, len(statements)) - 1
        message = f"{source.place(culprit)}: {error}: {statements[culprit].text[:200]}"
        raise AssemblyError(message, source.line(culprit)) from None

    offsets, sections, is_mark = _marks(result, len(statements) + 1)
    found = wanted & (sections[:-1] > 0) & (sections[:-1] == sections[1:])
    indices = np.flatnonzero(found & (offsets[1:] > offsets[:-1]))
    starts, stops = offsets[indices], offsets[indices + 1]
    linked = _relocation_kinds(result, starts, stops)

    steps: list[Step | None] = [None] * len(statements)
    known: dict[tuple[str, bytes, int], Step] = {}
    data, has_macros = result.data, definitions.has_macros
    codes = [data[start:stop] for start, stop in zip(starts.data, stops.data, strict=True)]
    columns = (indices.data, codes, isa.decode_each(codes), linked.data)
    for index, code, instructions, kinds in zip(*columns, strict=True):
        text = statements[index].text
        whole = definitions.expanded(text) if has_macros else text
        if kinds or is_pc_relative(instructions) or _DISTANCE.search(whole):
            if (key := (text, code, kinds)) not in known:
                known[key] = _symbolic_step(instructions, isa, text, whole, kinds)
            steps[index] = known[key]
        else:
            steps[index] = plain_step(instructions)
    is_code = result.sections["flags"][result.symbol_sections] & elf.CODE_SECTION != 0
    in_code = result.names(is_code & ~is_mark)
    return Probe(steps, result.global_names(True), result.global_names(False), in_code)


def _symbolic_step(
    instructions: tuple[Instruction, ...], isa: Isa, text: str, expanded: str, kinds: int
) -> Step:
    relocated, thread_local = bool(kinds), bool(kinds & _THREAD_LOCAL)
    constant = relocated and (not kinds & _WRITABLE or bool(_GOT_LOAD.search(expanded)))
    read_only = constant and _loads_only_its_symbol(instructions, isa, text)
    return step_of(instructions, normalised(text), relocated, read_only, thread_local)


def _marked_text(source: Source, wanted: np.ndarray, left_out: np.ndarray) -> str:
    """One line for each statement, so that the assembler's line numbers index the statements."""
    lines = [""] * len(source.statements)
    marked, label = -1, Kind.LABEL
    templates = (Kind.TEMPLATE, Kind.DEFINITION)
    for index, statement in source.where(wanted):
        start = "" if index == marked else f"{_MARK}{_FIRST + index}: "
        marked = index + 1
        lines[index] = f"{start}{statement.text}; {_MARK}{_FIRST + marked}:"
    for index, statement in source.where(~(wanted | left_out)):
        kind, text, word = statement.kind, statement.text, statement.word
        if kind is label:
            text += ":"
        elif word == ".loc":
            text = ""
        elif word[:1] == ".":
            text = word + text[len(word) :]
        if kind in templates and source.has_separator(index):
            text += ";"  # inside a C macro's arguments a line break is only a space
        lines[index] = text
    return "\n".join(lines) + "\n"


def _marks(result: elf.Object, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each mark's offset in the file and section (0 if not assembled); which symbols are marks."""
    width = len(_MARK) + _DIGITS
    data = np.frombuffer(result.data + bytes(width), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(data, width)
    names = windows[result.symbol_names + result.symbols["name"].astype(np.int64)]
    ours = (names[:, : len(_MARK)] == np.frombuffer(_MARK.encode(), np.uint8)).all(axis=1)
    numbers = (names[ours, len(_MARK) :] - ord("0")) @ 10 ** np.arange(_DIGITS)[::-1] - _FIRST
    offsets, sections = np.zeros((2, count), np.int64)
    sections[numbers] = homes = result.symbol_sections[ours]
    offsets[numbers] = result.symbols["value"][ours] + result.sections["offset"][homes]
    return offsets, sections, ours


def _relocation_kinds(result: elf.Object, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """For each range of the file: whether it has relocations, any to writable data, any to TLS."""
    offsets, symbols = result.relocations()
    homes = result.symbol_sections[symbols]
    constant = (result.sections["flags"] & elf.WRITABLE_SECTION == 0) & [
        name.startswith((b".rodata", b".srodata")) for name in result.section_names
    ]
    info = result.symbols["info"][symbols]
    is_local = info >> 4 == 0  # the linker may bind any other name to writable data elsewhere
    thread_local = (info & 15 == elf.THREAD_LOCAL_SYMBOL) | (
        result.sections["flags"][homes] & elf.THREAD_LOCAL_SECTION != 0
    )
    kinds = np.stack([np.ones(len(offsets), np.bool_), ~(constant[homes] & is_local), thread_local])
    totals = np.pad(kinds.cumsum(axis=1), ((0, 0), (1, 0)))
    found = totals[:, offsets.searchsorted(stops)] > totals[:, offsets.searchsorted(starts)]
    return np.array([_RELOCATED, _WRITABLE, _THREAD_LOCAL]) @ found


def _loads_only_its_symbol(instructions: tuple[Instruction, ...], isa: Isa, text: str) -> bool:
    """Whether the statement's only access is a load whose address is the relocated field."""
    *address, load = instructions
    if len(load.accesses) != 1 or load.accesses[0].stores or load.accesses[0].index != NO_UNIT:
        return False
    if address:  # a RISC-V pseudo-instruction: auipc, then the load through its result
        upper = address[0]
        plain = len(address) == 1 and upper.mnemonic == "auipc" and "%" not in text
        return plain and upper.writes == 1 << load.accesses[0].base
    # On x86 the symbol may be an immediate, or a displacement from any pointer.
    return load.pc_relative or isa.name != "x86_64"
