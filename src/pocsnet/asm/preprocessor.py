"""Where the C preprocessor divides a text otherwise than an assembler would."""

import re
from bisect import bisect_right
from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import accumulate

from pocsnet.asm.macros import HOLE
from pocsnet.asm.source import BLOCK_COMMENT, CODE_KINDS, STRING, Kind, Source, Statement

_HASH_COMMENT = re.compile(rf"{STRING}|{BLOCK_COMMENT}|//[^\n]*|(#[^\n]*)", re.S)
_CALL = re.compile(r"(?<![\w$])([\w$]+)\s*\(")
_LANGUAGE_TEST = re.compile(
    r"#\s*(?:if(n)?def|if\s*(!)?\s*(?:defined)?)[\s(]*__ASSEMBL(?:ER|Y)__[\s)]*"
)
_NUMERIC = re.compile(r"\b(\d+)([bf])\b")


def call_in_comment(source: Source, names: Container[str]) -> int | None:
    """The first line whose `#` comment leaves a call of one of these macros open.

    The preprocessor knows no such comments, so it takes the next lines for arguments.
    """
    for found in _HASH_COMMENT.finditer(source.text):
        comment, at = found[1] or "", bisect_right(source.starts, found.start()) - 1
        calls = (comment[one.end() - 1 :] for one in _CALL.finditer(comment) if one[1] in names)
        if any(all(accumulate((one == "(") - (one == ")") for one in call)) for call in calls):
            is_inside = at >= 0 and found.start() < source.cuts[at + 1]
            if not (is_inside and source.statements[at].kind in (Kind.PREPROCESSOR, Kind.TEMPLATE)):
                return source.text.count("\n", 0, found.start()) + 1
    return None


def assembly_of(header: Source) -> Iterator[tuple[int, Statement]]:
    """The statements that an include can bring, without the parts that are meant for C.

    A reference to one of its own numeric labels becomes a HOLE, as the includer has others.
    """
    labels = [(at, one.text) for at, one in header.select(Kind.LABEL)]
    first, last = ({name: at for at, name in each} for each in (labels[::-1], labels))

    def hollow(found: re.Match[str]) -> str:
        name, is_back = found[1], found[2] == "b"
        is_own = name in first and (first[name] < index if is_back else last[name] > index)
        return HOLE if is_own else found[0]

    is_c: list[bool | None] = []  # for each open conditional; None if it tests something else
    for index, statement in enumerate(header.statements):
        if statement.word.startswith("#if"):
            test = _LANGUAGE_TEST.fullmatch(statement.text)
            is_c.append(bool(test[1] or test[2]) if test else None)
        elif is_c and statement.word.startswith("#el"):
            is_c[-1] = True if is_c[-1] is False else None
        elif statement.word == "#endif":
            del is_c[-1:]
        elif statement.kind in CODE_KINDS and not any(is_c):
            yield index, replace(statement, text=_NUMERIC.sub(hollow, statement.text))
