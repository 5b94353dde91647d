"""A file with its preprocessor lines, includes, macros, repeats, aliases and constants expanded.

The expansion is made here, because an assembler's own listing respells instructions, chooses its
own sequences for pseudo-instructions, and forgets where each line came from. It is not trusted: an
assembler has to make the same object of it as of the input.
"""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from pocsnet.asm import elf
from pocsnet.asm.assembler import (
    PROBE,
    Assembler,
    AssemblyError,
    assemble,
    gnu_assembler,
    preprocessed,
    symbol_definitions,
)
from pocsnet.asm.comparison import difference
from pocsnet.asm.expansion.expander import Expander
from pocsnet.asm.expansion.expressions import evaluate
from pocsnet.asm.expansion.fences import fenced_sources
from pocsnet.asm.expansion.listing import GENERATED, Layout, listing
from pocsnet.asm.isa.target import Target
from pocsnet.asm.markers import MARKER, quoted, unquoted
from pocsnet.asm.source import Source
from pocsnet.errors import InputError

_DEFSYM = re.compile(r"-defsym[ =,]([^\s,]+=[^\s,]+)")


@dataclass(frozen=True)
class Expansion:
    text: str  # it needs no definitions, and no include folders except for `.incbin`
    lines: tuple[int, ...]  # for each of its lines, the line of the input that it stands for


def is_generated(text: str) -> bool:
    return text[3:].startswith(GENERATED)


def expand(source: Source, isa: Target, assembler: Assembler) -> Expansion:
    """Expand a user's file. With no assembler named, GNU as may stand in for the bundled one."""
    text, name, preprocess = source.text.removeprefix("\ufeff"), source.name, source.preprocessed
    judge, original = _assembled(text, name, isa, assembler, preprocess)
    sources = {}
    if preprocess:
        output = preprocessed(text, isa, assembler, "-C")
        # Its first markers name a copy in a scratch folder.
        output = re.sub(rf'"(?:[^"\n]*/)?{re.escape(PROBE)}"', lambda _: quoted(name), output)
        _refuse_shadowed(output, name, assembler)
        text, sources = output, fenced_sources(output, {name: text})
        judge = replace(judge, define=())
    options = shlex.join(f"-D{definition}" for definition in assembler.define)
    result = expand_to_match(original, text, sources, isa, judge, Layout(name, options, False))
    if gnu := gnu_assembler(isa, judge):
        _require_agreement(result, text, name, isa, gnu)
    return result


def _refuse_shadowed(output: str, name: str, assembler: Assembler) -> None:
    """Only the source itself looks in its own folder before -I, but here its headers do too."""
    markers = [(unquoted(one[2]), one[3]) for one in re.finditer(MARKER, output, re.M)]
    home = Path(name).parent
    for (includer, _), (found, flag) in pairwise(markers):
        folder, path = Path(includer).parent, Path(found)
        if flag == "1" and folder != home and path.is_relative_to(home) and path.is_file():
            meant = (at / path.relative_to(home) for at in (folder, *assembler.header_folders))
            if not (other := next(filter(Path.is_file, meant), path)).samefile(path):
                raise InputError(f"{includer}: its include may mean {path} or {other}; rename one")


def _require_agreement(
    result: Expansion, text: str, name: str, isa: Target, gnu: Assembler
) -> None:
    """If GNU as accepts the input too, the expansion must not depend on who builds it."""
    try:
        original = assemble(text, isa, gnu, False)
    except AssemblyError:
        return
    try:
        _verify(result, original, name, isa, replace(gnu, define=()))
    except InputError as error:
        raise InputError(
            f"{error} for GNU as, which reads the file differently from LLVM; name the assembler "
            "that builds it with --assembler"
        ) from None


def expand_to_match(
    original: elf.Object,
    text: str,
    sources: Mapping[str, str],
    isa: Target,
    judge: Assembler,
    layout: Layout,
) -> Expansion:
    """Expand text that needs no preprocessor, so that `judge` makes the `original` object of it.

    If the preprocessor has written it, `sources` are its `fenced_sources`.
    """
    assigned = _values(symbol_definitions(judge.define))
    given = _values(_DEFSYM.findall(" ".join(judge.command))) | assigned
    failures = []
    is_llvm = not judge.command or any("clang" in word for word in judge.command[:2])
    for is_gnu in (not is_llvm, is_llvm):  # a command's name does not tell for sure what it runs
        try:
            expander = Expander(isa, judge.folders, given, is_gnu)
            expander.read(text, layout.name, sources)
            constants = assigned | expander.symbols.hoisted
            rows, lines = zip(
                *listing(constants, expander.output, layout, isa.syntax.comments), strict=True
            )
            result = Expansion("\n".join(rows) + "\n", lines)
            _verify(result, original, layout.name, isa, replace(judge, define=()))
            return result
        except InputError as error:
            failures.append(error)
    raise failures[0]


def _values(definitions: Iterable[str]) -> dict[str, int]:
    pairs = (definition.split("=", 1) for definition in definitions)
    return {name: value for name, text in pairs if (value := evaluate(text, {})) is not None}


def _verify(
    result: Expansion, original: elf.Object, name: str, isa: Target, judge: Assembler
) -> None:
    try:
        built = assemble(result.text, isa, judge, False)
    except AssemblyError as error:
        place = "".join(f":{line}" for at in error.statements[:1] for line in result.lines[at:][:1])
        raise InputError(
            f"{name}{place}: cannot be expanded, since the result does not assemble: {error}"
            + _culprit(result.text, error)
        ) from None
    require_same(original, built, name)


def require_same(original: elf.Object, expanded: elf.Object, name: str) -> None:
    if found := difference(original, expanded):
        raise InputError(f"{name}: cannot be expanded, since that would change {found}")


def _assembled(
    text: str, name: str, isa: Target, assembler: Assembler, preprocess: bool
) -> tuple[Assembler, elf.Object]:
    """The input's object, and who made it."""
    try:
        return assembler, assemble(text, isa, assembler, preprocess)
    except AssemblyError as error:
        refusal = error
    if refusal.statements and (gnu := gnu_assembler(isa, assembler)):
        with suppress(AssemblyError):
            return gnu, assemble(text, isa, gnu, preprocess)
    place = "".join(f":{at + 1}" for at in refusal.statements[:1])
    raise AssemblyError(f"{name}{place}: {refusal}{_culprit(text, refusal)}", refusal.statements)


def _culprit(text: str, error: AssemblyError) -> str:
    lines = (line for at in error.statements[:1] for line in text.split("\n")[at : at + 1])
    return "".join(f": {' '.join(line.partition('//')[0].split()):.200}" for line in lines)
