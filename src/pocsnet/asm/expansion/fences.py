"""Which fences are open, where files and macros nest, and those that the preprocessor removes."""

import re
from bisect import bisect_left, bisect_right, insort
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from pathlib import Path

from pocsnet.asm.isa.target import Comments
from pocsnet.asm.markers import MARKER, unquoted
from pocsnet.asm.source import (
    BLOCK_COMMENT,
    FENCES,
    OPENERS,
    STRING,
    Kind,
    Source,
    has_fence_mark,
    lex,
    read_text,
)
from pocsnet.errors import InputError

_MARKER = re.compile(MARKER, re.M)
_DEFINE = "#define"
_NO_CODE = re.compile(r"#\s*define\s+\w+(\s+[-(]*\d\w*\)*)?")
_RENUMBERING = re.compile(r"^[ \t]*#[ \t]*(?:line\b|\d+[ \t]*(?:\"|\r?$))", re.M)
_JOINING = re.compile(
    rf"{STRING}|'[()]|{BLOCK_COMMENT}|//[^\n]*|\\[ \t\r]*\n|\n\s*(?=\()|[()\n]", re.S
)


class Fences:
    """A mark closes the last fence of its own file or macro, or else one left open by another."""

    def __init__(self) -> None:
        self.open = frozenset[str]()  # the words that have opened them
        self._levels = [(self.open, Counter[str]())]  # those from outside, and the level's own
        self._left_open = Counter[str]()

    def enter(self, around: frozenset[str] = frozenset()) -> None:
        self._levels.append((around.union(*self._levels[-1]), Counter()))
        self._settle()

    def leave(self) -> None:
        self._left_open.update(self._levels.pop()[1])
        self._settle()

    def mark(self, word: str) -> None:
        own = self._levels[-1][1]
        if word in FENCES:
            own[word] += 1
        elif OPENERS[word] in own:
            own -= Counter([OPENERS[word]])
        else:
            self._left_open -= Counter([OPENERS[word]])
        self._settle()

    def _settle(self) -> None:
        self.open = frozenset(self._left_open).union(*self._levels[-1])


def fenced_sources(preprocessed: str, known: Mapping[str, str]) -> dict[str, str]:
    """The text of each file that the preprocessor has read, or nothing if none has a fence."""
    if not _MARKER.match(preprocessed):
        raise InputError("the preprocessor does not say which files it has read")
    texts = dict(known)
    for marker in _MARKER.finditer(preprocessed):
        name = unquoted(marker[2])
        is_read = not marker.start() or marker[3] == "1"
        if is_read and name not in texts and not re.fullmatch("<.*>", name):
            if not Path(name).is_file():
                raise InputError(f"{name}: cannot be read again to look for fences")
            texts[name] = read_text(Path(name))
    return texts if any(map(has_fence_mark, texts.values())) else {}


class SourceMarks:
    """The marks of those files, for a reader that goes through the preprocessor's output."""

    def __init__(self, output: str, texts: Mapping[str, str], comments: Comments) -> None:
        self.fences = Fences()
        self._marks = {
            name: _marks(lex(text, name, comments, True)) for name, text in texts.items()
        }
        # Where the includer goes on, by the offset of the marker that enters a file.
        self._returns: dict[int, int] = {}
        entered = []
        for marker in _MARKER.finditer(output):
            if marker[3] == "1":
                entered.append(marker.start())
            elif marker[3] == "2" and entered:
                self._returns[entered.pop()] = int(marker[1])
        self._files: list[tuple[str, deque[tuple[int, str]]]] = []

    def follow(self, marker: re.Match[str], line: int, name: str) -> Iterator[str]:
        """The marks that are passed at a line marker, which stands at that place."""
        if marker[3] == "1" or not self._files:
            yield from self.up_to(self._returns.get(marker.start(), line + 1) - 1, name)
            self.fences.enter()
            entered = unquoted(marker[2])
            self._files.append((entered, deque(self._marks.get(entered, ()))))
        elif marker[3] == "2" and len(self._files) > 1:
            yield from self.up_to(None, self._files[-1][0])
            self.fences.leave()
            self._files.pop()

    def up_to(self, line: int | None, name: str) -> Iterator[str]:
        """Those that take effect by this line of the current file. Each is applied to `fences`."""
        file, waiting = self._files[-1] if self._files else ("", deque())
        while file == name and waiting and (line is None or waiting[0][0] <= line):
            at, word = waiting.popleft()
            if word != _DEFINE:
                self.fences.mark(word)
                yield word
            elif self.fences.open:  # the output does not show what has come from which macro
                raise InputError(f"{name}:{at}: cannot be expanded, since a #define is fenced off")


def _marks(source: Source) -> list[tuple[int, str]]:
    """Marks and definitions, each with the first line of the output on which it takes effect."""
    text = source.text
    if has_fence_mark(text) and _RENUMBERING.search(text):
        raise InputError(f"{source.name}: cannot be expanded, since it has both fences and #line")
    newlines, starts = [found.start() for found in re.finditer("\n", text)], [*_line_starts(text)]
    marks: list[tuple[int, str]] = []
    for index, statement in source.select(Kind.FENCE, Kind.PREPROCESSOR):
        word, at = statement.word, source.starts[index]
        if word in FENCES:
            line = bisect_left(newlines, starts[bisect_right(starts, at) - 1]) + 1
            insort(marks, (line, word), key=lambda mark: mark[0])
        elif word in OPENERS:
            marks.append((bisect_left(newlines, at - 1) + 2, word))
        elif word == _DEFINE and not _NO_CODE.fullmatch(statement.text):
            marks.append((source.line(index), word))
    return marks


def _line_starts(text: str) -> Iterator[int]:
    """Of the lines that no comment, backslash or macro call may join to the one before."""
    depth = 0
    yield 0
    for found in _JOINING.finditer(text):
        depth = max(depth + (found[0] == "(") - (found[0] == ")"), 0)
        if found[0] == "\n" and not depth:
            yield found.end()
