"""Statements that need not be assembled, because their like has been.

Compilers repeat themselves: fewer than half of a file's instructions are distinct, and a reordered
file has no new ones. Running the assembler is the largest single cost of scheduling.
"""

import re
from dataclasses import dataclass, field

from pocsnet.asm.directives import STATELESS
from pocsnet.asm.source import Kind, Source
from pocsnet.asm.step import Step

# What an instruction means can depend on where it stands: numeric labels, `.`, literal pools and
# RISC-V's paired relocations.
_PLACE_MATTERS = re.compile(r"[\s,(:#$=+-](?:\d+[bf]\b|\.(?!\w)|=|%\w*(?:pcrel|tls))")

Key = tuple[int, str, str]  # the directives in force, the section and the text


@dataclass
class Repeats:
    """What is known of the statements of one file, in any of its versions."""

    steps: dict[Key, Step | None] = field(default_factory=dict)
    thread_local: set[Key] = field(default_factory=set)
    _states: dict[tuple[int, str], int] = field(default_factory=dict)

    def divide(self, source: Source) -> tuple[dict[Key, int], list[int], list[Key]]:
        """The first statement of each new kind; then the statements that repeat one, and which."""
        firsts: dict[Key, int] = {}
        indices, keys, state = [], [], 0
        instruction = Kind.INSTRUCTION
        for index, statement in source.select(instruction, Kind.DIRECTIVE):
            if statement.kind is instruction:
                key = (state, statement.section, statement.text)
                if key in firsts or key in self.steps:
                    indices.append(index)
                    keys.append(key)
                elif not _PLACE_MATTERS.search(statement.text):
                    firsts[key] = index
            elif statement.word not in STATELESS:
                state = self._states.setdefault((state, statement.text), len(self._states) + 1)
        return firsts, indices, keys
