"""Learning what each statement does, by assembling a copy with labels around every instruction."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pocsnet.asm import elf
from pocsnet.asm.assembler import Assembler, AssemblyError, assemble
from pocsnet.asm.definitions import Definitions
from pocsnet.asm.isa.instruction import NO_UNIT, Instruction, Isa
from pocsnet.asm.repeats import Repeats
from pocsnet.asm.source import Kind, Source, normalised
from pocsnet.asm.step import Step, is_pc_relative, step_of

# Mark i stands where statement i starts and statement i - 1 ends.
_MARK, _DIGITS = "pocsnet.", 9
_LEFT_OUT = (Kind.LOCATION, Kind.DEBUG, Kind.FENCE)
_GOT_LOAD = re.compile(r"@gotpcrel|:got_lo12:|^la\s", re.I)
# The assembler works out distances between labels itself, which leaves no trace in the object.
_DISTANCE = re.compile(
    r"%pcrel_lo|-[\s(]*(?:(?![vz]\d)[A-Za-z_.]|\d+[bf]\b)|(?<![\w.)])\.(?![\w\\])"
)
_RELOCATED, _WRITABLE, _THREAD_LOCAL = range(3)


@dataclass(frozen=True)
class Probe:
    """By statement; a statement that was not assembled, or not as one piece, has no step."""

    steps: list[Step | None]
    thread_local: list[int]  # the statements that name thread-local storage
    exported: frozenset[str]  # the global symbols that it defines
    undefined: frozenset[str]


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
    firsts, indices, keys = repeats.divide(source)
    new = wanted.copy()
    new[indices] = False
    found = Probe([None] * len(new), [], frozenset(), frozenset())
    if new.any() or not indices:
        try:
            found = _assembled(source, isa, assembler, definitions, new, indices)
        except AssemblyError:  # perhaps only because a statement lost the neighbour that it needs
            return _assembled(source, isa, assembler, definitions, wanted)
    thread_local = set(found.thread_local)
    repeats.steps |= {key: found.steps[index] for key, index in firsts.items()}
    repeats.thread_local |= {key for key, index in firsts.items() if index in thread_local}
    for index, key in zip(indices, keys, strict=True):
        found.steps[index] = repeats.steps[key]
        if repeats.thread_local and key in repeats.thread_local:
            found.thread_local.append(index)
    return found


def _assembled(
    source: Source,
    isa: Isa,
    assembler: Assembler,
    definitions: Definitions,
    wanted: np.ndarray,
    left_out: Sequence[int] = (),
) -> Probe:
    statements = source.statements
    text = _marked_text(source, wanted.tolist(), left_out)
    try:
        result = assemble(text, isa.name, assembler, source.preprocessed)
    except AssemblyError as error:
        if not error.line or not statements:
            raise AssemblyError(f"{source.name}: {error}") from None
        culprit = min(error.line, len(statements)) - 1
        message = f"{source.place(culprit)}: {error}: {statements[culprit].text[:200]}"
        raise AssemblyError(message, source.line(culprit)) from None

    offsets, sections = _marks(result, len(statements) + 1)
    found = wanted & (sections[:-1] > 0) & (sections[:-1] == sections[1:])
    indices = np.flatnonzero(found & (offsets[1:] > offsets[:-1]))
    starts, stops = offsets[indices], offsets[indices + 1]
    counts = _count_relocations(result, starts, stops)

    steps: list[Step | None] = [None] * len(statements)
    known: dict[object, Step] = {}
    columns = (indices, starts, stops, counts[_RELOCATED], counts[_WRITABLE])
    for index, start, stop, relocated, writable in zip(*(one.data for one in columns), strict=True):
        code = result.data[start:stop]
        text = statements[index].text
        key = (text, code, relocated, writable)
        step = known.get(key)
        if step is None:
            instructions, whole = isa.decode(code), definitions.expanded(text)
            if relocated or _DISTANCE.search(whole) or is_pc_relative(instructions):
                constant = bool(relocated) and (not writable or bool(_GOT_LOAD.search(whole)))
                read_only = constant and _loads_only_its_symbol(instructions, isa, text)
                step = step_of(instructions, normalised(text), bool(relocated), read_only)
            else:
                step = step_of(instructions)
            known[key] = step
        steps[index] = step
    thread_local = indices[counts[_THREAD_LOCAL] > 0].tolist()
    return Probe(steps, thread_local, result.global_names(True), result.global_names(False))


def _marked_text(source: Source, wanted: list[bool], left_out: Sequence[int]) -> str:
    """One line for each statement, so that the assembler's line numbers index the statements."""
    lines = [""] * len(source.statements)
    kept = np.ones(len(lines), np.bool_)
    kept[list(left_out)] = False
    for index in np.flatnonzero(kept).data:
        statement = source.statements[index]
        kind, text, word = statement.kind, statement.text, statement.word
        if wanted[index]:
            text = f"{text}; {_MARK}{index + 1:0{_DIGITS}}:"
            if not (index and wanted[index - 1]):
                text = f"{_MARK}{index:0{_DIGITS}}: {text}"
        elif kind is Kind.LABEL:
            text += ":"
        elif kind in _LEFT_OUT or word == ".loc":
            text = ""
        elif word[:1] == ".":
            text = word + text[len(word) :]
        if (
            kind in (Kind.TEMPLATE, Kind.DEFINITION)
            and source.text[source.cuts[index + 1] - 1] == ";"
        ):
            text += ";"  # inside a C macro's arguments a line break is only a space
        lines[index] = text
    return "\n".join(lines) + "\n"


def _marks(result: elf.Object, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The offset in the file and the section of each mark; section 0 if it was not assembled."""
    width = len(_MARK) + _DIGITS
    data = np.frombuffer(result.data + bytes(width), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(data, width)
    names = windows[result.symbol_names + result.symbols["name"].astype(np.int64)]
    ours = (names[:, : len(_MARK)] == np.frombuffer(_MARK.encode(), np.uint8)).all(axis=1)
    numbers = (names[ours, len(_MARK) :] - ord("0")) @ 10 ** np.arange(_DIGITS)[::-1]
    offsets, sections = np.zeros((2, count), np.int64)
    sections[numbers] = homes = result.symbol_sections[ours]
    offsets[numbers] = result.symbols["value"][ours] + result.sections["offset"][homes]
    return offsets, sections


def _count_relocations(result: elf.Object, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """For each range of the file: its relocations, those to writable data, and those to TLS."""
    offsets, symbols = result.relocations()
    homes = result.symbol_sections[symbols]
    constant = np.array(
        [name.startswith((b".rodata", b".srodata")) for name in result.section_names]
    )
    info = result.symbols["info"][symbols]
    is_local = info >> 4 == 0  # the linker may bind any other name to writable data elsewhere
    thread_local = (info & 15 == elf.THREAD_LOCAL_SYMBOL) | (
        result.sections["flags"][homes] & elf.THREAD_LOCAL_SECTION != 0
    )
    kinds = np.stack([np.ones(len(offsets), np.bool_), ~(constant[homes] & is_local), thread_local])
    totals = np.pad(kinds.cumsum(axis=1), ((0, 0), (1, 0)))
    return totals[:, offsets.searchsorted(stops)] - totals[:, offsets.searchsorted(starts)]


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
