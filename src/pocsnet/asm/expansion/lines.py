"""A file as statements that know their place in the user's sources, and their comments."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pocsnet.asm.expansion.fences import Fences, SourceMarks
from pocsnet.asm.isa.target import Comments
from pocsnet.asm.markers import MARKER, unquoted
from pocsnet.asm.source import BLOCK_COMMENT, CHARACTER, STRING, Kind, lex

_BETWEEN = re.compile(rf"{MARKER}|({BLOCK_COMMENT}|[/#][^\n]*)|\n", re.S | re.M)
_BESIDE = {
    has_hash: re.compile(rf"{STRING}|{CHARACTER}|({BLOCK_COMMENT}|(?:{opener})[^\n]*)", re.S)
    for has_hash, opener in ((False, "//"), (True, "//|#"))
}


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Line(NamedTuple):
    """A statement, a fence, or with neither a comment or an empty line."""

    place: Place
    text: str = ""
    comment: str = ""  # with the signs that open and close it
    fence: str = ""
    within: frozenset[str] = frozenset()  # the words that have opened the fences around it


def read_lines(
    text: str, name: str, comments: Comments, sources: Mapping[str, str] | None = None
) -> Iterator[Line]:
    """Places follow the preprocessor's line markers. Fences are those of its `sources`, if any."""
    source = lex(text, name, comments)
    marks = SourceMarks(text, sources, comments) if sources else None
    fences, line = marks.fences if marks else Fences(), 1

    def here(text: str = "", comment: str = "", fence: str = "") -> Line:
        return Line(Place(name, line), text, comment, fence, fences.open)

    def passed(words: Iterable[str]) -> Iterator[Line]:
        return (here(fence=word) for word in words)

    spans = zip(source.statements, source.cuts, source.starts, source.cuts[1:], strict=False)
    for statement, lead, start, stop in spans:
        is_empty = True
        for found in _BETWEEN.finditer(text, lead, start):
            if found[1]:
                yield from passed(marks.follow(found, line, name) if marks else ())
                line, name = int(found[1]), unquoted(found[2])
                continue
            if found[4] or is_empty:
                yield here(comment=found[4] or "")
            is_empty = not found[4]
            line += found[0].count("\n")
        own = text[start:stop]
        if marks:
            yield from passed(marks.up_to(line, name))
        if statement.kind is Kind.FENCE:
            if not marks:
                fences.mark(statement.word)
                yield here(fence=statement.word)
        elif statement.kind is Kind.PREPROCESSOR:  # to an assembler it is a comment
            yield here(comment=own.strip())
        elif statement.kind is Kind.DEBUG:  # it stands for a run of statements
            yield from (here(one.strip()) for one in _statements(own, comments))
        else:
            beside = " ".join(filter(None, _BESIDE[comments.hash_anywhere].findall(own)))
            yield here(statement.text + ":" * (statement.kind is Kind.LABEL), beside)
        line += own.count("\n")


def split(line: Line, comments: Comments) -> list[Line]:
    """The statements of a line into which an argument has brought a separator."""
    return [line._replace(text=text) for text in _statements(line.text, comments)]


def _statements(text: str, comments: Comments) -> list[str]:
    statements = lex(text, "", comments).statements
    return [one.text + ":" * (one.kind is Kind.LABEL) for one in statements if one.text]
