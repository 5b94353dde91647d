"""Whether the lexer, the bundled assembler and GNU as all read a file alike.

The assemblers split a macro's arguments and resolve aliases by different rules, and in Intel syntax
they differ on parentheses and precedence. Most files are built with GNU as.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pocsnet.asm import elf
from pocsnet.asm.assembler import Assembler, AssemblyError, assemble, gnu_assembler, preprocessed
from pocsnet.asm.comparison import difference
from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import SYMBOL_ASSIGNMENTS
from pocsnet.asm.markers import MARKER, unquoted
from pocsnet.asm.probe import Probe, marked_text, probe
from pocsnet.asm.source import Kind, Source, Statement
from pocsnet.asm.step import Step

_SUBSTITUTING = (*SYMBOL_ASSIGNMENTS, ".if", ".inc", ".intel_syntax")
# Another name for a symbol or a place, as compilers write it.
_ALIAS = re.compile(r"(?:\.set\s+\S+?\s*,|\S+\s*=)\s*[A-Za-z_.][\w.$]*(?:\s*\+\s*\d+)?")
_NUMBER = re.compile(r"-?\b\d\w*")
_NOTHING = Statement(Kind.FENCE, "", "", "")


class Agreement(NamedTuple):
    disputed: Sequence[int] = ()  # the statements that GNU as and LLVM read differently
    misread: str | None = None  # what differs between the objects of the file and of its probe


def agreement(
    source: Source, definitions: Definitions, opaque: Collection[int], probed: Probe
) -> Agreement:
    """GNU as has no say if the user has named an assembler, or if it is missing or refuses."""
    directives = {one for _, one in source.select(Kind.DIRECTIVE)}
    texts = (one.text for one in directives if one.word.startswith(_SUBSTITUTING))
    is_literal = not (source.preprocessed or source.mask(Kind.DEFINITION, Kind.TEMPLATE).any())
    if is_literal and all(map(_ALIAS.fullmatch, texts)):
        return Agreement()
    own, gnu = definitions.assembler, gnu_assembler(definitions.isa, definitions.assembler)
    probes, disputed = [(own, probed)], []
    with ThreadPoolExecutor(1) as pool:  # both wait for other programs
        written = pool.submit(_as_written, source, definitions, [own, *filter(None, [gnu])])
        with suppress(AssemblyError):
            theirs, refused = _gnu_probe(source, definitions, opaque, gnu) if gnu else (probed, ())
            probes += [(gnu, theirs)] if gnu and not refused else []
            disputed = [
                index
                for index, (one, other) in enumerate(zip(probed.steps, theirs.steps, strict=True))
                if one and one is not other and index not in refused and not _agree(one, other)
            ]
        headers, objects = written.result()
    found = chain(
        (f"the header {name}" for name in headers if Path(name).resolve() not in definitions.files),
        _misreadings(source, definitions, probes, objects),
    )
    return Agreement(disputed, next(filter(None, found), None))


def _as_written(
    source: Source, definitions: Definitions, assemblers: Iterable[Assembler]
) -> tuple[list[str], list[elf.Object | None]]:
    """The headers that the file's own text reads, and its object from each that accepts it."""
    isa, text, headers = definitions.isa, source.text.removeprefix("\ufeff"), []
    if source.preprocessed:
        try:
            text = preprocessed(text, isa, definitions.assembler)
        except AssemblyError:
            return [], []
        entered = (unquoted(one[2]) for one in re.finditer(MARKER, text, re.M) if one[3] == "1")
        headers = [name for name in entered if Path(name).is_file()]

    def built(assembler: Assembler) -> elf.Object | None:
        define = () if source.preprocessed else assembler.define
        with suppress(AssemblyError):
            return assemble(text, isa, replace(assembler, define=define), False)
        return None

    return headers, [*map(built, assemblers)]


def _misreadings(
    source: Source,
    definitions: Definitions,
    probes: Iterable[tuple[Assembler, Probe]],
    objects: Iterable[elf.Object | None],
) -> Iterator[str | None]:
    """A probe has only the statements. Their comments and spacing must not matter."""
    numbered = ""
    if source.preprocessed and (users := definitions.line_users(source)):
        lines = marked_text(source, source.mask()).split("\n")
        for index in users:
            lines[index] = f"#line {source.line(index)}\n{lines[index]}"
        numbered = "\n".join(lines)
    for (assembler, probed), whole in zip(probes, objects, strict=False):
        with suppress(AssemblyError):
            parts = (
                assemble(numbered, definitions.isa, assembler, True) if numbered else probed.object
            )
            yield difference(whole, parts, is_exact=False) if whole else None


def _gnu_probe(
    source: Source, definitions: Definitions, opaque: Collection[int], gnu: Assembler
) -> tuple[Probe, set[int]]:
    """What GNU as refuses under a conditional may be meant only for clang, and is left out."""
    try:
        return probe(source, definitions.isa, gnu, definitions, opaque), set()
    except AssemblyError as error:
        refused = set(error.statements)
        if not refused or refused.difference(opaque, definitions.conditional(source)):
            raise
    kept = [_NOTHING if at in refused else one for at, one in enumerate(source.statements)]
    rest = replace(source, statements=kept)
    return probe(rest, definitions.isa, gnu, definitions, opaque), refused


def _agree(one: Step, other: Step | None) -> bool:
    if other is None or _effects(one) != _effects(other):
        return False
    first, second = ([each.mnemonic for each in step.instructions] for step in (one, other))
    return bool(one.symbolic) or first != second or _numbers(one) == _numbers(other)


def _numbers(step: Step) -> list[str]:
    return [number for one in step.instructions for number in _NUMBER.findall(one.text)]


def _effects(step: Step) -> tuple:
    """Without what depends on the choice of encoding, or of the way to build a constant."""
    accesses = [
        access._replace(offset=0) if step.symbolic else access
        for one in step.instructions
        for access in one.accesses
        if access.stores or not one.pc_relative
    ]
    return step.reads, step.writes, step.flow, step.barrier, step.trap, accesses
