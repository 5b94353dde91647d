"""Source text as a list of statements, with nothing lost.

The lexer finds statements, labels, comments and strings. It never looks inside operands: an
assembler does that. The statements' spans tile the text, so comments go where their lines go.
"""

import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, cached_property
from pathlib import Path
from sys import intern

import numpy as np

from pocsnet.asm.directives import DEBUG_SECTIONS, DEBUG_WORDS, SECTION_WORDS, SYNONYMS
from pocsnet.asm.isa.target import Comments
from pocsnet.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_LINE = 2**20
PREPROCESSED_SUFFIXES = (".S", ".sx")
# Letters, digits, "_.$" and all that is not ASCII; spelled as a complement, it compiles far faster.
NAME = r"[^\x00-#%-\-/:-@\[-^`{-\x7f]"


class Kind(IntEnum):
    INSTRUCTION = 0  # or a macro call
    LABEL = 1
    DIRECTIVE = 2  # or an assignment
    LOCATION = 3  # .loc and .file
    UNWIND = 4  # .cfi_*
    DEBUG = 5  # the content of a debug section
    TEMPLATE = 6  # part of a .rept or .irp, or of a C macro call that spans statements
    PREPROCESSOR = 7
    FENCE = 8  # comments that open or close a region to leave alone
    DEFINITION = 9  # part of a .macro


CODE_KINDS = (Kind.INSTRUCTION, Kind.DIRECTIVE, Kind.TEMPLATE)  # those that may name a label


@dataclass(slots=True, eq=False)
class Statement:
    """What a statement says. Repeats of it share one object, so its place is kept in `Source`."""

    kind: Kind
    text: str  # on one line and without comments; a label's name
    word: str  # the mnemonic or directive, in lower case; "=" for an assignment
    section: str


@dataclass(frozen=True)
class Source:
    """Statement i starts at `starts[i]`. With its comments it spans `cuts[i]:cuts[i + 1]`."""

    name: str
    text: str
    preprocessed: bool
    statements: list[Statement] = field(default_factory=list)
    starts: "array[int]" = field(default_factory=lambda: array("i"))
    cuts: "array[int]" = field(default_factory=lambda: array("i", [0]))
    origins: Sequence[int] = ()  # in an expansion: for each line, that of the file called `name`

    def line(self, index: int) -> int:
        before = bisect_left(self._newlines, self.starts[index])
        return self.origins[before] if self.origins else before + 1

    def place(self, index: int) -> str:
        return f"{self.name}:{self.line(index)}"

    def has_separator(self, index: int) -> bool:
        """Whether a semicolon ends the statement."""
        return ";" in _INNER_COMMENT.sub("", self.text[self.starts[index] : self.cuts[index + 1]])

    def mask(self, *kinds: Kind) -> np.ndarray:
        """For each statement, whether it is of one of these kinds."""
        return np.array([kind in kinds for kind in Kind])[self._kinds]

    def select(self, *kinds: Kind) -> Iterator[tuple[int, Statement]]:
        """The statements of these kinds, with their indices."""
        return self.where(self.mask(*kinds))

    def where(self, chosen: np.ndarray) -> Iterator[tuple[int, Statement]]:
        """The statements for which `chosen` is true, with their indices."""
        indices = np.flatnonzero(chosen).data
        return zip(indices, map(self.statements.__getitem__, indices), strict=True)

    @cached_property
    def code_sections(self) -> set[str]:
        """The sections that hold an instruction."""
        return {one.section for _, one in self.select(Kind.INSTRUCTION)}

    @cached_property
    def _kinds(self) -> np.ndarray:
        return np.frombuffer(bytes([one.kind for one in self.statements]), np.uint8)

    @cached_property
    def _newlines(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]


@dataclass
class Phrases:
    """The statements of one section that change nothing in how the later ones are read."""

    by_text: dict[str, Statement] = field(default_factory=dict)
    by_line: dict[str, tuple[Statement, int]] = field(default_factory=dict)  # with its column


# Compilers repeat their lines, and a reordered file has few new ones, so each is lexed only once.
Phrasebook = defaultdict[str, Phrases]  # by section
Placed = tuple[Statement, int, int]  # where it starts, and where what belongs to it stops

FENCES = {"off": "on", "APP": "NO_APP"}  # the word that closes each
OPENERS = {closer: opener for opener, closer in FENCES.items()}
# Around assembly outside any function, clang writes these comments instead of APP and NO_APP.
_FILE_SCOPE = " of file scope inline assembly"
_FENCE_WORDS = {f"Start{_FILE_SCOPE}": "APP", f"End{_FILE_SCOPE}": "NO_APP"}
_FENCE_MARK = re.compile(
    r"pocsnet:[ \t]*(?:off|on)\b"
    rf"|(?<=[#/])(?:(?:NO_)?APP| (?:Start|End){_FILE_SCOPE})[ \t\r]*(?:\n|\Z)"
)
_LONGEST_PHRASE = 200  # keeps the time linear on a line of many statements
_MOST_LINES = 100_000  # remembered for one section, which bounds the memory in use
_BINARY = "this is a binary (or UTF-16) file, not assembly text"
_CPP_WORDS = "define|undef|include|include_next|import|embed|if|(?:el)?ifn?def|elif|else|endif"
# Unlike `# if it is zero`, these are not prose, so they show that a file's `# if` lines are real.
_SPACED_LINE = re.compile(r'#[ \t]+(?:endif\b|include[ \t]*["<]|define[ \t]+(?!an?\b|the\b)\w)')
STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
CHARACTER = r"'(?:\\[^\n]|[^\n\\])'?"
BLOCK_COMMENT = r"/\*.*?(?:\*/|\Z)"
_INNER_COMMENT = re.compile(rf"({STRING}|{CHARACTER})|{BLOCK_COMMENT}|//[^\n]*", re.S)
_LONE_CR = re.compile(r"\r[^\r\n]")
_CR_IN_COMMENT = re.compile(
    rf'^(?:[^"#/\n]++|{STRING}|/(?!/))*+(?:#|//)[^\r\n]*+\r[ \t\r]*+[^\n]', re.M
)
_ASSIGNMENT = re.compile(r"[^\s=]+?\s*(?:=|\s\.req\s)", re.I)
_DEBUG_RUN = re.compile(
    r"(?:[ \t]*+(?:\.(?:[248]?byte|long|quad|value|[hx]?word|half|short|[su]leb128)[ \t][^\n;/]*+"
    r'|\.(?:string|asci[iz])[ \t]++"(?:[^"\\\n]++|\\.)*+"[^\n;/]*+|\.L\w++:)\r?\n)*+'
)
TEMPLATE_DEPTH = {".macro": 1, ".rept": 1, ".rep": 1, ".irp": 1, ".irpc": 1}
TEMPLATE_DEPTH |= {".endm": -1, ".endmacro": -1, ".endr": -1}
_KINDS = {".loc": Kind.LOCATION, ".file": Kind.LOCATION}
_KINDS |= {".inst": Kind.INSTRUCTION, ".insn": Kind.INSTRUCTION}
# In Python 3.11, looking up a member of an enum is too slow for an inner loop.
_INSTRUCTION, _LABEL, _DEBUG = Kind.INSTRUCTION, Kind.LABEL, Kind.DEBUG


def decode(data: bytes) -> str:
    """Bytes as text that `encode` turns back into the same bytes."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def normalised(text: str) -> str:
    """A statement without the white space that carries no meaning."""
    if '"' in text or "'" in text:
        return text
    return " ".join(text.split()).replace(" ,", ",").replace(", ", ",")


def read_text(path: Path | int) -> str:
    """The text of a file or file descriptor, read only just past the limit on its size."""
    with open(path, "rb") as file:  # noqa: PTH123
        return decode(file.read(MAX_BYTES + 1))


def lex(
    text: str,
    name: str,
    comments: Comments,
    preprocessed: bool = False,
    known: Phrasebook | None = None,
) -> Source:
    """Split `text` into statements. `known` may be shared among the versions of one file."""
    _refuse_unreadable(text, name)
    source = Source(name, text, preprocessed)
    known = Phrasebook(Phrases) if known is None else known
    _add_statements(
        source, _pattern(comments, preprocessed, bool(_SPACED_LINE.search(text))), known
    )
    if has_fence_mark(text):
        found = zip(source.statements, source.starts, source.cuts[1:], strict=True)
        source = Source(name, text, preprocessed)
        for statement, start, stop in _with_fences(text, found):
            source.statements.append(statement)
            source.starts.append(start)
            source.cuts.append(stop)
    if "\0" in text and any("\0" in statement.text for statement in source.statements):
        raise InputError(f"{name}: {_BINARY}")
    return source


def has_fence_mark(text: str) -> bool:
    is_likely = "pocsnet:" in text or "APP" in text or _FILE_SCOPE in text  # a far faster test
    return is_likely and bool(_FENCE_MARK.search(text))


def _refuse_unreadable(text: str, name: str) -> None:
    # Only near the start: clang copies the raw bytes of constants into its debug comments.
    if "\0" in text[:64]:
        raise InputError(f"{name}: {_BINARY}")
    if "\n" not in text and "\r" in text.strip():
        raise InputError(f"{name}: its lines end in CR alone; assemblers need LF or CRLF")
    if len(text) > MAX_BYTES:
        raise InputError(f"{name}: the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    start = 0
    while len(text) - start > MAX_LINE:
        newline = text.rfind("\n", start, start + MAX_LINE + 1)
        if newline < 0:
            line = text.count("\n", 0, start) + 1
            raise InputError(f"{name}:{line}: longer than the limit of {MAX_LINE:,} characters")
        start = newline + 1
    if "\r" in text and _LONE_CR.search(text) and (found := _CR_IN_COMMENT.search(text)):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(
            f"{name}:{line}: a CR without LF ends this comment for some assemblers and not for "
            "others; replace it with LF or a space"
        )


@cache
def _pattern(comments: Comments, preprocessed: bool, has_spaced_lines: bool) -> re.Pattern[str]:
    """Matches one statement with what surrounds it. Groups: preprocessor line, label, body."""
    rest = r"(?:[^\n\\]++|\\[ \t]*\r?\n|\\)*+" if preprocessed else r"[^\n]*+"
    # Without the preprocessor these lines are comments, but the build may still run it.
    gap = r"(?:[ \t\f\v]++|/\*.*?\*/|\\[ \t]*\r?\n)*+"
    directive = rf"{gap}(?:{_CPP_WORDS}|error|warning|pragma|line)" if preprocessed else ""
    directive = directive or f"{gap * has_spaced_lines}(?:{_CPP_WORDS})"
    cpp = rf"#{directive}\b"
    # The preprocessor takes no other comment for one, so a block comment can start inside them.
    quoted = rf"{STRING}|'(?:[^'\\\n]++|\\.)*+'?"
    line = rf"(?:[^\n\\/\"']++|{quoted}|{BLOCK_COMMENT}|//{rest}|\\[ \t]*\r?\n|[\\/])*+"
    line = line if preprocessed else rest
    openers = rf"//{rest}|(?!{cpp})#{line}" + (rf"|/(?!\*){line}" if comments.leading_slash else "")
    hash_is_operand = not comments.hash_anywhere
    trailing = f"//{rest}" if hash_is_operand else f"//{rest}|#{line}"
    plain = r"""[^\n;"'/\\""" + ("]" if hash_is_operand else "#]")
    joined = r"\\[ \t]*\r?\n|" if preprocessed else ""
    return re.compile(
        rf"(?:[ \t\r\n\f\v;\ufeff]++|{BLOCK_COMMENT}|{openers})*+"
        rf"(?:({cpp}{line})"
        rf'|({NAME}++(?:\({NAME}++\))?|"[^"\n]*+")[ \t]*+:'
        rf"|((?:{plain}++|{STRING}|{CHARACTER}|{BLOCK_COMMENT}|/(?!/)|{joined}[\\'])++))"
        rf"(?:[ \t\r]*+(?:;(?:[ \t\r;]|{BLOCK_COMMENT})*+)?(?:{trailing})?(?:\n|\Z)|;)?",
        re.S,
    )


def _add_statements(source: Source, pattern: re.Pattern[str], known: Phrasebook) -> None:
    text, statements, starts, cuts = source.text, source.statements, source.starts, source.cuts
    context, position = _Context(source.preprocessed, known), 0
    while True:
        line = text[position : text.find("\n", position, position + _LONGEST_PHRASE) + 1]
        if repeat := context.lines.get(line):
            statement, start = repeat[0], position + repeat[1]
            position += len(line)
        elif match := pattern.match(text, position):
            group = match.lastindex or 0
            start, stop = match.start(group), match.end()
            statement, is_simple = context.statement(match[group], group)
            # At the end of the text, a line may just seem to be complete.
            if is_simple and stop == position + len(line) != len(text):
                if len(context.lines) < _MOST_LINES:
                    context.lines[line] = statement, start - position
            elif statement.kind is _DEBUG and (run := _DEBUG_RUN.match(text, stop)):
                stop = run.end()
            position = stop
        else:
            return
        statements.append(statement)
        starts.append(start)
        cuts.append(position)


class _Context:
    """How the statements so far bear on the next one."""

    def __init__(self, preprocessed: bool, known: Phrasebook) -> None:
        self.preprocessed, self.known = preprocessed, known
        self.depth = self.parentheses = 0
        self.template = Kind.TEMPLATE
        self.section, self.previous, self.stack = ".text", ".text", list[tuple[str, str]]()
        self._settle()

    def _settle(self) -> None:
        section = self.section
        self.in_debug = section in DEBUG_SECTIONS
        phrases = Phrases() if self.depth or self.parentheses else self.known[section]
        self.texts, self.lines = phrases.by_text, phrases.by_line

    def statement(self, raw: str, group: int) -> tuple[Statement, bool]:
        """What a group of the pattern has matched, and whether that is one of `Phrases`."""
        kind, body, word = (_LABEL, raw, "") if group == 2 else _parse(raw, group == 1)
        if self.in_debug and word and word not in DEBUG_WORDS:
            self.section = ""  # a macro, an include or a conditional may lead anywhere
            self._settle()
        section = self.section
        if group == 1:
            return Statement(kind, body, word, section), False
        if self.depth or (word in TEMPLATE_DEPTH and TEMPLATE_DEPTH[word] == 1):
            if not self.depth:
                self.template = Kind.DEFINITION if word == ".macro" else Kind.TEMPLATE
            self.depth += TEMPLATE_DEPTH.get(word, 0)
            kind, body = self.template, body if word else f"{body}:"
        elif self.preprocessed and (opened := unclosed(body) if word else 0) | self.parentheses:
            self.parentheses = max(self.parentheses + opened, 0)
            kind, body = Kind.TEMPLATE, body if word else f"{body}:"
        elif word in SECTION_WORDS:
            self._change_section(word, body)
        elif word == ".subsection":
            self.previous = section
        elif self.in_debug and (not word or _DEBUG_RUN.fullmatch(body + "\n")):
            return Statement(Kind.DEBUG, body, word, section), False
        else:
            statement = Statement(kind, body, word, section)
            return self.texts.setdefault(body, statement) if word else statement, True
        self._settle()
        return Statement(kind, body, word, self.section), False

    def _change_section(self, word: str, body: str) -> None:
        now = (self.section, self.previous)
        if word == ".pushsection":
            self.stack.append(now)
        if word == ".popsection":
            self.section, self.previous = self.stack.pop() if self.stack else now
        else:
            self.section, self.previous = _section_name(word, body) or self.previous, self.section


def _parse(raw: str, is_preprocessor: bool) -> tuple[Kind, str, str]:
    body = raw
    if "/" in body or "\n" in body:
        body = _INNER_COMMENT.sub(lambda match: match[1] or " ", re.sub(r"\\[ \t]*\r?\n", "", body))
        body = body.replace("\n", " ")
    if "\r" in (body := body.strip(" \t\r\f\v")):
        body = re.sub(f"({STRING}|{CHARACTER})|\r", lambda match: match[1] or " ", body)
    if is_preprocessor:
        return Kind.PREPROCESSOR, body, "#" + re.split(r"\W", body[1:].lstrip(), maxsplit=1)[0]
    lower = body.lower()
    word = intern((lower.split(None, 1) or "?")[0])
    if ("=" in body or ".req" in lower) and _ASSIGNMENT.match(body):
        return Kind.DIRECTIVE, body, "="
    if word[0] != ".":
        return _INSTRUCTION, body, word
    word = word.partition("(")[0].partition('"')[0]
    if word in SYNONYMS:
        word, body = SYNONYMS[word], SYNONYMS[word] + body[len(word) :]
    return _KINDS.get(word, Kind.UNWIND if word[:5] == ".cfi_" else Kind.DIRECTIVE), body, word


def unclosed(body: str) -> int:
    body = re.sub(f"{STRING}|{CHARACTER}", "", body)
    return body.count("(") - body.count(")")


def _section_name(word: str, body: str) -> str:
    """The section that a directive selects; empty for `.previous`."""
    if word.endswith("section"):
        return body[len(word) :].split(",")[0].strip(' \t"')
    return "" if word == ".previous" else word


def _with_fences(text: str, found: Iterable[Placed]) -> Iterator[Placed]:
    """Give comments that hold a fence mark a statement of their own, so that they stay put.

    A mark beside a statement opens its region before that statement, or closes it after.
    """
    marks = [*_FENCE_MARK.finditer(text)][::-1]

    def take(limit: int) -> list[str]:
        words = []
        while marks and marks[-1].start() < limit:
            word = marks.pop()[0].replace("pocsnet:", "").strip()
            words.append(_FENCE_WORDS.get(word, word))
        return words

    def fences(words: list[str], section: str, stop: int) -> Iterator[Placed]:
        return ((Statement(Kind.FENCE, word, word, section), stop, stop) for word in words)

    lead, statement = 0, Statement(Kind.FENCE, "", "", ".text")
    for statement, start, stop in found:
        if not marks or marks[-1].start() >= stop:
            yield statement, start, (lead := stop)
            continue
        if before := take(start):
            lead += len(text[lead:start].rstrip(" \t"))
            yield from fences(before, statement.section, lead)
        beside = take(stop)
        if statement.kind is Kind.DEBUG or _FENCE_MARK.search(statement.text):
            beside = []  # the mark is in a string
        opening = [word for word in beside if word in FENCES]
        yield from fences(opening, statement.section, lead)
        yield statement, start, (lead := stop)
        yield from fences(
            [word for word in beside[-1:] if word not in opening], statement.section, stop
        )
    yield from fences(take(len(text)), statement.section, lead)  # they bear on an includer
