"""The forms of text whose meaning under other definitions can be read off statement by statement.

Conditionals, macros and repeats must nest, and only they may decide whether a statement that
defines something is assembled. A file of any other form is held whole.
"""

import re
from collections.abc import Iterator

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.macros import defined_by
from pocsnet.asm.preprocessor import call_in_comment
from pocsnet.asm.reasons import Pin, Reason
from pocsnet.asm.source import TEMPLATE_DEPTH, Kind, Source, Statement, unclosed

_NESTING = re.compile(r"(?<![\w.])\.(?:(if|(?:macro|rept?|irpc?)\b)|(end(?:if|m|r))|else)")
_OTHER_HASH = re.compile(r"(?<![\w)])%:|\?\?[=/]")  # not the prose `50%: half`
_INCLUDE = re.compile(r"\.include\b", re.I)


def flaws(source: Source, definitions: Definitions) -> Iterator[Pin]:
    """Why a file is not of such a form, given the macros that are defined by its end."""
    if (index := _first_misnested(source)) is not None:
        yield Pin(Reason.MISNESTED, source.place(index))
    for index in _with_loose_arguments(source, definitions):
        yield Pin(Reason.UNBALANCED_MACRO, source.place(index))
    if source.preprocessed and (found := _OTHER_HASH.search(source.text)):
        number = source.text.count("\n", 0, found.start()) + 1
        yield Pin(Reason.DIGRAPH, f"{source.name}:{number}")
    if source.preprocessed and definitions.has_macros:
        if line := call_in_comment(source, definitions.macros):
            yield Pin(Reason.CALL_IN_COMMENT, f"{source.name}:{line}")
        yield from (Pin(Reason.GOVERNED, source.place(at)) for at in _governed(source, definitions))


def nesting(statement: Statement) -> int | None:
    """How a conditional directive changes the depth; None for any other statement."""
    word = statement.word[1:] if statement.word[:1] in (".", "#") else ""
    if word.startswith(("if", "else", "elif", "endif")):
        return word.startswith("if") - (word == "endif")
    return None


def is_self_contained(body: str) -> bool:
    """Whether a macro or an argument holds only whole conditionals, macros and repeats."""
    depth = 0
    for opens, closes in _NESTING.findall(body.lower()):
        if not (opens or depth):
            return False
        depth += bool(opens) - bool(closes)
    return not (depth or _INCLUDE.search(body))


def _first_misnested(source: Source) -> int | None:
    """Without the preprocessor, a `#` line that has no partner is just a comment."""
    opened: list[tuple[str, int]] = []
    kinds = (Kind.DIRECTIVE, Kind.PREPROCESSOR, Kind.TEMPLATE, Kind.DEFINITION)
    for index, one in source.select(*kinds):
        family, change = "template", TEMPLATE_DEPTH.get(one.word)
        if change is None:
            family, change = one.word[:1], nesting(one)
        if change == 1:
            opened.append((family, index))
        elif change is not None and opened and opened[-1][0] == family:
            del opened[len(opened) + change :]
        elif change is not None and (family != "#" or family in dict(opened)):
            return index
    return next((index for family, index in opened if family != "#"), None)


def _with_loose_arguments(source: Source, definitions: Definitions) -> Iterator[int]:
    kinds = [Kind.TEMPLATE, Kind.DEFINITION]
    kinds += [Kind.INSTRUCTION, Kind.DIRECTIVE] * definitions.has_macros
    for index, one in source.select(*kinds):
        if not is_self_contained(one.text[1:]) and (
            one.word in TEMPLATE_DEPTH or definitions.macros_of(one.text)
        ):
            yield index


def _governed(source: Source, definitions: Definitions) -> Iterator[int]:
    """The statements that a macro may comment out, and definitions among a macro's arguments."""
    depth, commented = 0, 0  # the parentheses that are open, and the line of the last such macro
    has_comments = any(one.is_comment for group in definitions.macros.values() for one in group)
    for index, one in source.where(~source.mask(Kind.PREPROCESSOR, Kind.FENCE)):
        if (depth and _is_structural(one, definitions)) or (
            commented and commented == source.line(index)
        ):
            yield index
        depth = max(depth + unclosed(one.text), 0)
        if has_comments and any(macro.is_comment for macro in definitions.macros_of(one.text)):
            commented = source.line(index)


def _is_structural(one: Statement, definitions: Definitions) -> bool:
    return (
        nesting(one) is not None
        or one.word in TEMPLATE_DEPTH
        or one.word == ".include"
        or bool(defined_by(one))
        or any(macro.defines for macro in definitions.macros_of(one.text))
    )
