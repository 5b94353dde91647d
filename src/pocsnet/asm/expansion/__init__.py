"""A file with its preprocessor lines, includes, macros, repeats, aliases and constants expanded.

The expansion is made here, because an assembler's own listing respells instructions, chooses its
own sequences for pseudo-instructions, and forgets where each line came from. It is not trusted: an
assembler has to make the same object of it as of the input.
"""

import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace

from pocsnet.asm import elf
from pocsnet.asm.assembler import (
    PROBE,
    Assembler,
    AssemblyError,
    assemble,
    preprocessed,
    symbol_definitions,
)
from pocsnet.asm.expansion.comparison import difference
from pocsnet.asm.expansion.expander import Expanded, Expander
from pocsnet.asm.expansion.expressions import evaluate
from pocsnet.asm.expansion.listing import GENERATED, listing
from pocsnet.asm.isa.target import Target
from pocsnet.asm.markers import quoted
from pocsnet.asm.source import lex
from pocsnet.errors import InputError


@dataclass(frozen=True)
class Expansion:
    text: str
    origins: list[Expanded]  # for each of its lines


def is_generated(text: str) -> bool:
    return text[3:].startswith(GENERATED)


def expand(text: str, name: str, isa: Target, assembler: Assembler, preprocess: bool) -> Expansion:
    """The result needs no definitions, and no include folders except for `.incbin`."""
    lex(text, name, isa.syntax.comments, preprocess)  # it refuses what is not text
    text = text.removeprefix("\ufeff")
    judge, original = _assembled(text, name, isa, assembler, preprocess)
    symbols = [] if preprocess else symbol_definitions(assembler.define)
    if preprocess:
        text = preprocessed(text, isa, assembler, "-C").replace(quoted(PROBE), quoted(name))
    options = (shlex.quote(f"-D{definition}") for definition in assembler.define)
    heading = " ".join([name, *["with"] * bool(assembler.define), *options])
    return expand_to_match(original, text, name, isa, replace(judge, define=()), symbols, heading)


def expand_to_match(
    original: elf.Object,
    text: str,
    name: str,
    isa: Target,
    judge: Assembler,
    symbols: list[str],
    heading: str,
) -> Expansion:
    """Expand preprocessed text so that `judge` makes the `original` object of it.

    `symbols` are NAME=VALUE. The result assigns them, unless the judge's own command does.
    """
    pairs = (definition.split("=", 1) for definition in symbols)
    given = {key: value for key, number in pairs if (value := evaluate(number, {})) is not None}
    own = {key: given[key] for key in given if f"{key}=" not in " ".join(judge.command)}
    failures = []
    is_llvm = not judge.command or any("clang" in word for word in judge.command[:2])
    for is_gnu in (not is_llvm, is_llvm):  # a command's name does not tell for sure what it runs
        try:
            expander = Expander(isa, judge.include, given, is_gnu)
            expander.read(text, name)
            constants = own | expander.symbols.hoisted
            rows = [*listing(heading, constants, expander.output, name, isa.syntax.comments)]
            result = Expansion("".join(f"{row}\n" for row, _ in rows), [one for _, one in rows])
            _verify(result, original, name, isa, judge)
            return result
        except InputError as error:
            failures.append(error)
    raise failures[0]


def _verify(
    result: Expansion, original: elf.Object, name: str, isa: Target, judge: Assembler
) -> None:
    try:
        built = assemble(result.text, isa, judge, False)
    except AssemblyError as error:
        lines = [result.origins[at].line for at in error.statements if at < len(result.origins)]
        where = f"{lines[0].place}: cannot expand this: `{lines[0].text[:200]}`" if lines else name
        raise InputError(f"{where} does not assemble after expansion: {error}") from None
    if found := difference(original, built):
        raise InputError(f"{name}: cannot be expanded, since that would change {found}")


def _assembled(
    text: str, name: str, isa: Target, assembler: Assembler, preprocess: bool
) -> tuple[Assembler, elf.Object]:
    """The input's object, and who made it. GNU as may know a macro that LLVM does not."""
    try:
        return assembler, assemble(text, isa, assembler, preprocess)
    except AssemblyError as error:
        refusal = error
    if not assembler.command and refusal.statements:
        for command in filter(shutil.which, [f"{isa.name}-linux-gnu-as", "as"]):
            with suppress(AssemblyError):
                gnu = replace(assembler, command=(command,))
                return gnu, assemble(text, isa, gnu, preprocess)
    if not refusal.statements:
        raise AssemblyError(f"{name}: {refusal}")
    line = refusal.statements[0]
    culprit = "".join(text.split("\n")[line : line + 1]).strip()[:200]
    raise AssemblyError(f"{name}:{line + 1}: {refusal}: {culprit}", refusal.statements)
