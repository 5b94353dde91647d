"""The statements that fences hold, in a file whose macros and includes are not expanded."""

from collections.abc import Iterator

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.reasons import Reason
from pocsnet.asm.source import FENCES, OPENERS, Kind, Source

_REASONS = {"off": Reason.FENCED, "APP": Reason.INLINE}


def fenced(source: Source, definitions: Definitions) -> Iterator[tuple[range, Reason]]:
    """Fences nest. A mark closes one only if every build that opens it also closes it there."""
    count = len(source.statements)
    if definitions.has_loose_fence:
        yield range(count), Reason.FENCED
    opened: dict[str, list[int]] = {word: [] for word in FENCES}
    for index, mark in source.select(Kind.FENCE):
        if mark.word in opened:
            opened[mark.word].append(index)
            continue
        starts = opened[word := OPENERS[mark.word]]
        if starts and definitions.accompanies(index, starts[-1]):
            start = starts.pop()
            yield range(index if starts else start, index), _REASONS[word]
    for word, starts in opened.items():
        yield range(min(starts, default=count), count), _REASONS[word]
