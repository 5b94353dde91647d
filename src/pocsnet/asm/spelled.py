"""Jumps that are spelled as data, such as `.byte 0xeb, 9`."""

from collections.abc import Iterator

from pocsnet.asm.directives import DATA_SIZES
from pocsnet.asm.isa.instruction import NEVER_FALLS, Isa
from pocsnet.asm.labels import Labels, Use
from pocsnet.asm.probe import Probe
from pocsnet.asm.source import Kind, Source, Statement

_LONGEST = 256  # bytes of a run that are decoded


def spelled_jumps(
    source: Source, isa: Isa, probed: Probe, labels: Labels
) -> Iterator[tuple[int, int]]:
    """The first statement of the data that holds each, and its target in bytes from there."""
    for first, code in _executed_data(source, isa, probed, labels).items():
        place = 0
        for one in isa.decode(code[:_LONGEST]):
            if one.target is not None and not 0 <= place + one.target <= len(code):
                yield first, place + one.target
            if one.flow in NEVER_FALLS:
                break
            place += len(one.code)


def _executed_data(source: Source, isa: Isa, probed: Probe, labels: Labels) -> dict[int, bytes]:
    """Runs of plain numbers that execution falls or jumps into, by their first statement."""
    runs: dict[int, bytes] = {}
    first, is_reached = None, False
    for index, statement in source.where(~probed.has_step):
        if index and (step := probed.steps[index - 1]):
            first, is_reached = None, step.flow not in NEVER_FALLS
        if statement.kind is Kind.LABEL:
            if index in labels.functions or Use.BRANCH in labels.uses.get(index, Use.DATA):
                first, is_reached = None, True
        elif (
            is_reached
            and statement.word in DATA_SIZES
            and statement.section in source.code_sections
        ):
            first = index if first is None else first
            runs[first] = runs.get(first, b"") + (code := _bytes_of(statement, isa))
            is_reached = bool(code) and len(runs[first]) < _LONGEST
    return runs


def _bytes_of(statement: Statement, isa: Isa) -> bytes:
    """Nothing if a value is symbolic: the assembler keeps a distance between labels right."""
    word = statement.word
    size = 2 if (word, isa.name) == (".word", "x86_64") else DATA_SIZES[word]
    try:
        values = [int(value, 0) for value in statement.text[len(word) :].split(",")]
    except ValueError:
        return b""
    return b"".join((value % 256**size).to_bytes(size, "little") for value in values)
