"""Statements that need not be assembled, because their like has been.

Compilers repeat themselves: fewer than half of a file's instructions are distinct, and a reordered
file has no new ones. Running the assembler is the largest single cost of scheduling.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pocsnet.asm.directives import STATELESS
from pocsnet.asm.source import Kind, Phrasebook, Phrases, Source, Statement
from pocsnet.asm.step import Step

# What an instruction means can depend on where it stands: numeric labels, `.`, literal pools and
# RISC-V's paired relocations.
_PLACE_MATTERS = re.compile(r"[\s,(:#$=+-](?:\d+[bf]\b|\.(?!\w)|=|%\w*(?:pcrel|tls))")

Known = dict[Statement, Step | None]


@dataclass
class Repeats:
    """What is known of the statements of one file, in any of its versions.

    The lexer gives the same object for the same text in the same section, so statements are keys.
    """

    phrases: Phrasebook = field(default_factory=lambda: Phrasebook(Phrases))
    _steps: defaultdict[int, Known] = field(default_factory=lambda: defaultdict(dict))  # by state
    _states: dict[tuple[int, str], int] = field(default_factory=dict)  # the directives in force

    def divide(self, source: Source) -> tuple[list[int], list[int]]:
        """The instructions to assemble: the first of each new kind, and those that have no like."""
        firsts, peerless, instruction = [], [], Kind.INSTRUCTION
        for known, span in self._stretches(source):
            seen = set(known)
            for index, statement in enumerate(source.statements[span], span.start):
                if statement not in seen and statement.kind is instruction:
                    if _PLACE_MATTERS.search(statement.text):
                        peerless.append(index)
                    else:
                        firsts.append(index)
                        seen.add(statement)
        return firsts, peerless

    def complete(self, source: Source, steps: list[Step | None], firsts: list[int]) -> None:
        """Learn the steps of `firsts`, and give each repeat the step of its like."""
        statements = source.statements
        for known, span in self._stretches(source):
            new = firsts[bisect_left(firsts, span.start) : bisect_left(firsts, span.stop)]
            known |= {statements[index]: steps[index] for index in new}
            steps[span] = map(known.get, statements[span], steps[span])

    def _stretches(self, source: Source) -> Iterator[tuple[Known, slice]]:
        """The runs of statements under the same directives."""
        start = state = 0
        for index, statement in source.select(Kind.DIRECTIVE):
            if statement.word not in STATELESS:
                yield self._steps[state], slice(start, index)
                later = self._states.setdefault((state, statement.text), len(self._states) + 1)
                if statement.word == ".tlsdesccall":  # it relocates the next statement alone
                    yield self._steps[later], slice(index, start := index + 2)
                else:
                    start, state = index, later
        yield self._steps[state], slice(start, len(source.statements))
