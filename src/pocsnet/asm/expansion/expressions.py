"""The assembler's integer expressions, in 64-bit two's complement."""

import operator
import re
from collections.abc import Callable, Mapping

from pocsnet.asm.source import NAME

_BITS = 64
_MASK = (1 << _BITS) - 1
_TOKEN = re.compile(rf"'(?:\\.|[^\\])'?|{NAME}+|<<|>>|<>|[<>=!]=|&&|\|\||\S")
_NUMBER = re.compile(r"(0x[\da-f]+|0b[01]+|0[0-7]*|[1-9]\d{0,19})u?l{0,2}", re.I)
_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "0": "\0"}


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": operator.not_,
}
# From the loosest to the tightest, which is not C's order. A comparison that holds gives -1.
_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {
        "==": lambda a, b: -(a == b),
        "!=": lambda a, b: -(a != b),
        "<>": lambda a, b: -(a != b),
        "<": lambda a, b: -(a < b),
        "<=": lambda a, b: -(a <= b),
        ">": lambda a, b: -(a > b),
        ">=": lambda a, b: -(a >= b),
    },
    {"+": operator.add, "-": operator.sub},
    {"|": operator.or_, "&": operator.and_, "^": operator.xor, "!": lambda a, b: a | ~b},
    {
        "*": operator.mul,
        "/": _quotient,
        "%": lambda a, b: a - b * _quotient(a, b),
        "<<": lambda a, b: a << min(b, _BITS),
        ">>": lambda a, b: (a & _MASK) >> b,
    },
)
_BINARY = {
    sign: (rank, apply) for rank, level in enumerate(_LEVELS) for sign, apply in level.items()
}


def evaluate(text: str, values: Mapping[str, int]) -> int | None:
    """None unless `text` is one expression of numbers and these symbols."""
    tokens = ["", *reversed(_TOKEN.findall(text))]
    try:
        value = _expression(tokens, values, 0)
    except (LookupError, ValueError, ZeroDivisionError, RecursionError):
        return None
    return value if tokens == [""] else None


def _expression(tokens: list[str], values: Mapping[str, int], loosest: int) -> int:
    value = _operand(tokens, values)
    while tokens[-1] in _BINARY and _BINARY[tokens[-1]][0] >= loosest:
        rank, apply = _BINARY[tokens.pop()]
        value = _wrapped(apply(value, _expression(tokens, values, rank + 1)))
    return value


def _operand(tokens: list[str], values: Mapping[str, int]) -> int:
    token = tokens.pop()
    if token in _UNARY:
        return _wrapped(_UNARY[token](_operand(tokens, values)))
    if token == "(":
        value = _expression(tokens, values, 0)
        if tokens.pop() != ")":
            raise ValueError(token)
        return value
    if token[0] == "'":
        return ord(_ESCAPES.get(token[2], token[2]) if token[1] == "\\" else token[1])
    if not (number := _NUMBER.fullmatch(token)):
        return values[token]
    value = int(number[1], 8 if number[1][0] == "0" and number[1].isdigit() else 0)
    if value > _MASK:
        raise ValueError(token)
    return _wrapped(value)


def _wrapped(value: int) -> int:
    return (value + (1 << _BITS - 1) & _MASK) - (1 << _BITS - 1)
