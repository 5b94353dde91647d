"""A source file, read: its statements, what they do, and its basic blocks."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pocsnet.asm.assembler import Assembler, AssemblyError
from pocsnet.asm.blocks import Block, find_blocks
from pocsnet.asm.definitions import Definitions, read_definitions
from pocsnet.asm.isa import ISA_NAMES, get_isa
from pocsnet.asm.isa.instruction import Isa
from pocsnet.asm.labels import Labels, read_labels
from pocsnet.asm.pins import find_pins
from pocsnet.asm.probe import probe
from pocsnet.asm.repeats import Repeats
from pocsnet.asm.source import PREPROCESSED_SUFFIXES, Source, lex
from pocsnet.asm.step import Step
from pocsnet.asm.unwind import Rule, read_rules
from pocsnet.errors import InputError


@dataclass(frozen=True)
class Program:
    """Lists and mappings are indexed by statement."""

    source: Source
    isa: Isa
    assembler: Assembler
    definitions: Definitions
    steps: list[Step | None]
    opaque: Mapping[int, str]  # instruction statements that were not probed, and why
    labels: Labels
    rules: Mapping[int, Rule]
    blocks: list[Block]
    repeats: Repeats

    def reread(self, text: str, name: str | None = None, *, in_full: bool = True) -> "Program":
        """Read another version of this file, with the same definitions.

        If it has a `name` of its own, includes are looked for beside it first. Unless `in_full`,
        statements that this version has too are not assembled again. That serves for a reordering,
        but not where lengths change, which can put a short branch out of range.
        """
        source, assembler = self.source, self.assembler
        if name:
            assembler = replace(assembler, include=(Path(name).parent, *assembler.include))
        name = name or source.name
        return _read(text, name, self.isa, assembler, source.preprocessed, self.repeats, in_full)


def read_program(text: str, name: str, isa: Isa, assembler: Assembler | None = None) -> Program:
    """Read assembly `text`. `name` is its path: it locates includes, and .S means preprocess."""
    assembler = assembler or Assembler()
    assembler = replace(assembler, include=(Path(name).parent, *assembler.include))
    preprocessed = name.endswith(PREPROCESSED_SUFFIXES)
    try:
        return _read(text, name, isa, assembler, preprocessed, Repeats())
    except AssemblyError as error:
        for other in ISA_NAMES if error.line and not assembler.command else ():
            with suppress(InputError):
                # Conditionals may leave nothing of the file, which any assembler would accept.
                if other != isa.name and (
                    _read(text, name, get_isa(other), assembler, preprocessed, Repeats()).blocks
                ):
                    break
        else:
            raise
    raise InputError(f"{name}: this is {other} assembly, but the CPU runs {isa.name}")


def _read(
    text: str,
    name: str,
    isa: Isa,
    assembler: Assembler,
    preprocessed: bool,
    repeats: Repeats,
    in_full: bool = False,
) -> Program:
    source = lex(text, name, isa.name, preprocessed, repeats.phrases)
    definitions = read_definitions(source, isa.name, assembler)
    opaque = definitions.opaque(source)
    probed = probe(source, isa, assembler, definitions, opaque, None if in_full else repeats)
    labels = read_labels(source, probed, definitions)
    rules = read_rules(source, isa)
    pins = find_pins(source, isa, probed, labels, rules, definitions)
    blocks = find_blocks(source, probed, labels, rules, pins)
    return Program(
        source, isa, assembler, definitions, probed.steps, opaque, labels, rules, blocks, repeats
    )
