"""Macros and `.irp`: their parameters, the arguments of a call, and the substitution of those."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pocsnet.asm.expansion.lines import Line
from pocsnet.asm.source import NAME, STRING

_OPERATOR = r"[-+*/~|^&!<>=]"
_PIECE = re.compile(rf"{STRING}|'(?:\\.|[^\\])'|\s+|[^\s,\"'()\[\]]+|.")
_JOINS_NEXT = re.compile(rf"{_OPERATOR}|%\s")
_KEYWORD = re.compile(rf"({NAME}+)\s*=(?!=)\s*")
_PARAMETER = re.compile(rf"[\s,]*({NAME}+)\s*(?::\s*(\w+)\s*)?(=\s*)?")
_BRACKETED = re.compile(r"<((?:!.|<(?:!.|[^>])*>|[^>])*)>")
_SEPARATOR = re.compile(r"\s*,?\s*")
_ESCAPED = rf"\\\(\)|\\([@+]|{NAME}+)"
_REFERENCES = {  # by `is_gnu` and `is_alternate`
    (False, False): re.compile(_ESCAPED),
    (False, True): re.compile(rf"{_ESCAPED}|({NAME}+)&?"),
    (True, False): re.compile(rf"{_ESCAPED}|&({NAME}+)&?"),
    (True, True): re.compile(rf"{_ESCAPED}|&({NAME}+)&?|({NAME}+)"),
}


class Dialect(NamedTuple):
    """Where assemblers differ, or one assembler's modes do."""

    is_gnu: bool  # a macro's name ignores case, and a comma ends an argument even in parentheses
    is_alternate: bool  # after .altmacro
    value_of: Callable[[str], int | None]


@dataclass
class Macro:
    name: str
    defaults: dict[str, str]  # for each parameter, in order
    takes_rest: bool  # the last parameter is :vararg
    body: Sequence[Line]
    calls: int = 0

    def bind(self, text: str, dialect: Dialect) -> dict[str, str]:
        """The value of each parameter in a call with these arguments."""
        values, names = dict(self.defaults), list(self.defaults)
        position = count = 0
        while position < len(text):
            if (keyword := _KEYWORD.match(text, position)) and keyword[1] in values:
                name, position = keyword[1], keyword.end()
            elif count < len(names):
                name, count = names[count], count + 1
            else:
                break
            if self.takes_rest and name == names[-1]:
                value, position = text[position:], len(text)
            else:
                value, position = _argument(text, position, dialect)
            values[name] = value or self.defaults[name]
        return values


def define(header: str, body: Sequence[Line], dialect: Dialect) -> Macro:
    """`header` is what follows `.macro`."""
    name = re.split(r"[\s,]", header, maxsplit=1)[0]
    defaults, takes_rest, position = {}, False, len(name)
    while found := _PARAMETER.match(header, position):
        default, position = (
            _argument(header, found.end(), dialect) if found[3] else ("", found.end())
        )
        defaults[found[1]], takes_rest = default, found[2] == "vararg"
    return Macro(name, defaults, takes_rest, body)


def arguments(text: str, dialect: Dialect) -> Iterator[str]:
    position = 0
    while position < len(text):
        value, position = _argument(text, position, dialect)
        yield value


def _argument(text: str, start: int, dialect: Dialect) -> tuple[str, int]:
    """The argument that starts here, and where the next one does."""
    if dialect.is_alternate and (found := _BRACKETED.match(text, start)):
        value, stop = re.sub(r"!(.)", r"\1", found[1]), found.end()
    else:
        is_computed = dialect.is_alternate and text.startswith("%", start)
        value, stop = _bare_argument(text, start, dialect.is_gnu)
        if is_computed and (number := dialect.value_of(value[1:])) is not None:
            value = str(number)
        elif not (dialect.is_alternate and dialect.is_gnu) and re.fullmatch(STRING, value):
            value = value[1:-1]
    separator = _SEPARATOR.match(text, stop)
    return value, separator.end() if separator else stop


def _bare_argument(text: str, start: int, is_gnu: bool) -> tuple[str, int]:
    """A space ends it too, except within brackets or beside an operator."""
    value, parentheses, brackets = "", 0, 0
    for found in _PIECE.finditer(text, start):
        piece = found[0]
        if piece == "," and (is_gnu or parentheses <= 0):
            return value, found.start()
        if piece.isspace() and parentheses <= 0 and brackets <= 0:
            if not (
                _JOINS_NEXT.match(text, found.end()) or re.match(rf"{_OPERATOR}|%", value[-1:])
            ):
                return value, found.start()
            continue
        parentheses += (piece == "(") - (piece == ")")
        brackets += (piece == "[") - (piece == "]")
        value += piece
    return value, len(text)


def substituted(body: Sequence[Line], values: Mapping[str, str], dialect: Dialect) -> list[Line]:
    """`values` also has the counters `@` and `+`, where they apply."""

    def replacement(found: re.Match[str]) -> str:
        return values.get(found[found.lastindex], found[0]) if found.lastindex else ""

    pattern = _REFERENCES[dialect.is_gnu, dialect.is_alternate]
    return [
        line._replace(text=pattern.sub(replacement, line.text).strip())
        if "\\" in line.text or "&" in line.text or (dialect.is_alternate and line.text)
        else line
        for line in body
    ]
