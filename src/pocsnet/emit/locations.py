"""The source lines of statements that move."""

import re
from bisect import bisect_left

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.source import Kind, Source

_IS_STATEMENT = re.compile(r"\bis_stmt\s+(\d)")
_LINE_AND_COLUMN = re.compile(r"\.loc(\s+\d+){2,3}", re.I)
_DISCRIMINATOR = re.compile(r"\sdiscriminator\s+\d+")


class Locations:
    """Which .loc governs each statement. One without a .loc of its own inherits the last."""

    def __init__(self, source: Source, definitions: Definitions) -> None:
        self.indices: list[int] = []
        self.is_statement: list[str] = []  # the assembler carries this flag from one to the next
        self.statements = source.statements
        self.accompanies = definitions.accompanies
        state = "1"
        for index, statement in source.select(Kind.LOCATION):
            if statement.word == ".loc":
                if "is_stmt" in statement.text and (flag := _IS_STATEMENT.search(statement.text)):
                    state = flag[1]
                self.indices.append(index)
                self.is_statement.append(state)

    def before(self, index: int) -> int:
        """The number of the last .loc before statement `index`, or -1."""
        return bisect_left(self.indices, index) - 1

    def corrections(self, current: int, start: int, stop: int) -> list[str]:
        """What must precede statements `start:stop` if .loc number `current` is in force."""
        inherited = self.before(start)
        if current == inherited:
            return []
        if self.before(stop) == inherited:
            return self.repeated(inherited, start)
        own = self.statements[self.indices[inherited + 1]].text
        is_misled = (
            self.is_statement[current] != self.is_statement[inherited] and "is_stmt" not in own
        )
        return self.repeated(inherited + 1, start) if is_misled else []

    def repeated(self, number: int, site: int) -> list[str]:
        """A copy of a .loc, without the view symbol and the marks that may stand only once.

        One from a conditional that does not enclose statement `site` may name an unknown file.
        """
        is_known = number >= 0 and self.accompanies(self.indices[number], site)
        text = self.statements[self.indices[number]].text if is_known else ""
        if not (place := _LINE_AND_COLUMN.match(text)):
            return []
        discriminator = "".join(_DISCRIMINATOR.findall(text))
        return [f"{place[0]} is_stmt {self.is_statement[number]}{discriminator}"]
