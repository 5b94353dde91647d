"""Constants and register aliases: what they stand for at each point, and writing that instead."""

import re
from collections.abc import Mapping

from pocsnet.asm.directives import DECLARATIONS, SECTION_WORDS
from pocsnet.asm.expansion.expressions import evaluate
from pocsnet.asm.isa.aliases import with_registers
from pocsnet.asm.isa.target import Target
from pocsnet.asm.source import CHARACTER, NAME, STRING

# Group 1 is the sign of an immediate. `:lo12:`, `%lo(` and `@plt` are not symbols.
_SYMBOL = re.compile(rf"{STRING}|{CHARACTER}|:\w+:|%\w+\(|@\w+|(?<!{NAME})(\$?)((?!\d){NAME}+)")
_LITERAL = r"(?:0[xX][\da-fA-F]++|\d++)\b"
_ARITHMETIC = re.compile(
    rf"(?:^|(?<=[,#$\[]))(\s*+)(?!-?{_LITERAL}\s*(?:$|[,\](]))"
    rf"((?:{_LITERAL}|[-+*/%<>&|^~!()\s])+)(?=$|[,\]]|\(\s*[%A-Za-z,])"
)
_NAMES_ONLY = DECLARATIONS | SECTION_WORDS | {".local", ".internal", ".file", ".option", ".arch"}


class Symbols:
    """An assignment would end a block. So a constant is replaced wherever it is used, and is
    assigned once, ahead of the code, to keep it in the symbol table.
    """

    def __init__(self, isa: Target, given: Mapping[str, int]) -> None:
        self.isa = isa
        self.values = dict(given)
        self.defined = set(given)
        self.hoisted: dict[str, int] = {}
        self._aliases: dict[str, str] = {}  # from .req
        self._registers: dict[str, str] = {}  # from assignments, as in `count = %rcx`
        self._in_place: set[str] = set()  # the names that the output uses as they are

    def value_of(self, text: str) -> int | None:
        return evaluate(text, self.values)

    def alias(self, name: str, register: str) -> None:
        """As in the assemblers, a second definition is ignored."""
        self._aliases.setdefault(name.lower(), self._aliases.get(register.lower(), register))

    def forget_alias(self, name: str) -> None:
        self._aliases.pop(name.lower(), None)

    def assign(self, word: str, name: str, expression: str, is_certain: bool) -> list[str]:
        """The statements that have to stand in the assignment's place."""
        value, text = self.value_of(expression), self._replaced(expression, False)
        self.defined.add(name)
        self.values.pop(name, None)
        self._registers.pop(name, None)
        if text[:1] == "%" and self.isa.register(text) is not None:
            self._registers[name] = text
            return []
        if value is not None and is_certain:
            self.values[name] = value
            if name not in self._in_place:
                self.hoisted[name] = value
                return []
        self._in_place.add(name)
        return [f"{name} = {text}" if word == "=" else f"{word} {name}, {text}"]

    def resolved(self, word: str, operands: str) -> str:
        """The operands of a statement, with real registers and with numbers."""
        if word in _NAMES_ONLY:
            return operands
        is_code = word[:1] != "." or word.startswith(".cfi_")
        if is_code and self._aliases:
            operands = with_registers(word, operands, self._aliases)
        operands = self._replaced(operands, is_code)
        return _ARITHMETIC.sub(_folded, operands) if is_code and "'" not in operands else operands

    def _replaced(self, text: str, is_code: bool) -> str:
        def replacement(found: re.Match[str]) -> str:
            name = found[2]
            if name in self.values or name in self._registers:
                before = text[: found.start(2)]
                if not (is_code and self._may_be_register(name, before, text)):
                    return found[1] + (self._registers.get(name) or _operand(self.values[name]))
            self._in_place.add(name)
            return found[0]

        return _SYMBOL.sub(replacement, text)

    def _may_be_register(self, name: str, before: str, operands: str) -> bool:
        """A constant may have a register's name, as SHA-1's K1 has that of a mask register."""
        if self.isa.register(name) is None:
            return False
        if name in self._registers or self.isa.syntax.results_come_last(operands):
            return before.endswith("%")  # in that syntax every register has this sign
        return not re.search(r"[#$][^,]*$", before)


def _operand(value: int) -> str:
    return f"({spelled(value)})" if value < 0 else spelled(value)


def spelled(value: int) -> str:
    return hex(value) if abs(value) > 0xFFFF else str(value)


def _folded(found: re.Match[str]) -> str:
    value = evaluate(found[2], {})
    return found[0] if value is None else found[1] + spelled(value)
