"""A source file, read: its statements, what they do, its basic blocks, and what must stay put."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pocsnet.asm.agreement import Agreement, agreement
from pocsnet.asm.assembler import Assembler, AssemblyError
from pocsnet.asm.collecting import read_definitions
from pocsnet.asm.definitions import Definitions
from pocsnet.asm.isa import installed_isas
from pocsnet.asm.isa.foreign import foreign_dialect
from pocsnet.asm.isa.target import Target
from pocsnet.asm.labels import Labels, read_labels
from pocsnet.asm.probe import Probe, probe
from pocsnet.asm.reasons import Pin
from pocsnet.asm.source import PREPROCESSED_SUFFIXES, Phrasebook, Phrases, Source, lex
from pocsnet.asm.step import Step
from pocsnet.asm.unwind.gaps import read_rules
from pocsnet.asm.unwind.rules import Rule
from pocsnet.errors import InputError
from pocsnet.regions.blocks import Block, find_blocks
from pocsnet.regions.errata import affected_steps, errata_avoided
from pocsnet.regions.pins import find_pins
from pocsnet.regions.references import References

if TYPE_CHECKING:
    from pocsnet.asm.expansion import Expansion

_PREPROCESSOR_LINE = re.compile(r"^[ \t]*#[ \t]*(?:define|include|ifn?def)\b", re.M)


@dataclass(frozen=True)
class Program:
    """Lists and mappings are indexed by statement."""

    source: Source
    isa: Target
    assembler: Assembler
    definitions: Definitions
    probed: Probe
    opaque: Mapping[int, Pin]  # instruction statements that were not probed, and why
    labels: Labels
    rules: Mapping[int, Rule]
    blocks: list[Block]
    phrases: Phrasebook
    input: Source  # as the user gave it: `source`, unless that is its expansion

    @property
    def steps(self) -> list[Step | None]:
        return self.probed.steps

    @cached_property
    def references(self) -> References:
        return References(self.source, self.isa, self.probed, self.labels, self.definitions)

    @cached_property
    def agreement(self) -> Agreement:
        return agreement(self.source, self.definitions, self.opaque, self.probed)

    @cached_property
    def pins(self) -> list[dict[int, Pin]]:
        """For each block, by position: why nothing may cross a step."""
        return find_pins(self.references, self.opaque, self.agreement, self.rules, self.blocks)

    @cached_property
    def errata(self) -> frozenset[str]:
        """Those that the file steers clear of, and may have been built to."""
        if not self.erratum_blocks:
            return frozenset(self.isa.errata)
        return errata_avoided(self.blocks, self.pins, self.probed.addresses, self.isa)

    @cached_property
    def erratum_blocks(self) -> set[int]:
        """Those that have an instruction with an erratum, or come just before such a block."""
        steps = affected_steps(self.steps, self.isa)
        found = (
            at
            for at, block in enumerate(self.blocks if steps else ())
            if not steps.isdisjoint(block.steps)
        )
        return {number for at in found for number in (at - 1, at)}

    def keep_only_pins(self) -> None:
        """Free `references`, which is half of a program's memory. Only renaming needs it again."""
        _ = self.pins
        vars(self).pop("references", None)

    def reread(self, text: str, name: str | None = None) -> "Program":
        """Read another version of this file, with the same definitions.

        If it has a `name` of its own, this file's folder is the last place for its includes.
        """
        source, assembler = self.source, self.assembler.for_file(name) if name else self.assembler
        name = name or source.name
        source = lex(text, name, self.isa.syntax.comments, source.preprocessed, self.phrases)
        return _read(source, self.isa, assembler, self.phrases)


def read_program(text: str, name: str, isa: Target, assembler: Assembler | None = None) -> Program:
    """Read assembly `text`. `name` is its path: it locates includes, and .S means preprocess.

    If the assembler's settings ask for it, the program is that of the text's expansion.
    """
    assembler = (assembler or Assembler()).for_file(name)
    try:
        return _read_as(text, name, isa, assembler)
    except AssemblyError as error:
        if assembler.command or not error.statements:
            raise
        refusal = error
    for other in (other for other in installed_isas() if other.name != isa.name):
        with suppress(InputError):
            # Conditionals may leave nothing of the file, which any assembler would accept.
            if _read_as(text, name, other, assembler).blocks:
                break
    else:
        if dialect := foreign_dialect(text, str(refusal)):
            raise InputError(f"{refusal}; {dialect}")
        hint = "if your own assembler accepts this spelling, name it with --assembler"
        if not _is_preprocessed(name, assembler) and _PREPROCESSOR_LINE.search(text):
            hint = "the file has preprocessor lines, which only --cpp or the suffix .S runs"
        if re.search("file not found|find include file", str(refusal)):
            hint = "name its folder with -I"
        if Path(name).suffix in (".c", ".cc", ".cpp", ".cxx"):
            hint = "pocsnet reads assembly; compile the file with -S, or build it with `pocsnet cc`"
        raise AssemblyError(f"{refusal} ({hint})", refusal.statements)
    raise InputError(f"{name}: this is {other.name} assembly, but the CPU runs {isa.name}")


def read_expansion(expansion: "Expansion", name: str, isa: Target, assembler: Assembler) -> Program:
    """Its lines are numbered as those of the file `name`, from which it was made."""
    phrases = Phrasebook(Phrases)
    source = replace(
        lex(expansion.text, name, isa.syntax.comments, False, phrases), origins=expansion.lines
    )
    return _read(source, isa, replace(assembler, define=(), cpp=False, expand=False), phrases)


def _is_preprocessed(name: str, assembler: Assembler) -> bool:
    return assembler.cpp or name.endswith(PREPROCESSED_SUFFIXES)


def _read_as(text: str, name: str, isa: Target, assembler: Assembler) -> Program:
    phrases = Phrasebook(Phrases)
    source = lex(text, name, isa.syntax.comments, _is_preprocessed(name, assembler), phrases)
    if not assembler.expand:
        return _read(source, isa, assembler, phrases)
    from pocsnet.asm.expansion import expand

    program = read_expansion(expand(source, isa, assembler), name, isa, assembler)
    return replace(program, input=source)


def _read(source: Source, isa: Target, assembler: Assembler, phrases: Phrasebook) -> Program:
    definitions = read_definitions(source, isa, assembler)
    opaque = definitions.opaque(source)
    probed = probe(source, isa, assembler, definitions, opaque)
    labels = read_labels(source, isa, probed, definitions)
    rules = read_rules(source, isa, probed.steps, definitions)
    blocks = find_blocks(source, probed, labels, rules)
    return Program(
        source, isa, assembler, definitions, probed, opaque, labels, rules, blocks, phrases, source
    )
