"""Running the assembler's macro language: macros, repeats, conditionals and includes."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from pocsnet.asm.assembler import MAX_NESTING
from pocsnet.asm.expansion.fences import Fences
from pocsnet.asm.expansion.lines import Line, Place, read_lines, split
from pocsnet.asm.expansion.symbols import Symbols
from pocsnet.asm.expansion.templates import Dialect, Macro, arguments, define, substituted
from pocsnet.asm.isa.target import Target
from pocsnet.asm.source import NAME, STRING, TEMPLATE_DEPTH, read_text
from pocsnet.errors import InputError

MAX_STATEMENTS = 2_000_000  # that macros and repeats may add to one file

_LABEL = re.compile(rf'({NAME}+|"[^"]*")\s*:\s*')
_WORD = re.compile(rf"({NAME}*)\s*(.*)", re.S)
_NESTING = re.compile(r"(?:[^\s:]+:\s*)*(\.\w+)")
_ALIAS = re.compile(r"\.req\s+(\S+)", re.I)
_ASSIGNING = (".set", ".equ", ".equiv", ".eqv")
_IGNORED = (".func", ".endfunc")  # only for STABS debug data, and LLVM's assembler refuses them
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    ".if": operator.ne,
    ".elseif": operator.ne,
    ".ifne": operator.ne,
    ".ifeq": operator.eq,
    ".ifge": operator.ge,
    ".ifgt": operator.gt,
    ".ifle": operator.le,
    ".iflt": operator.lt,
}
_NEGATED = {".ifndef": ".ifdef", ".ifnotdef": ".ifdef", ".ifnb": ".ifb", ".ifnc": ".ifc"}
_NEGATED |= {".ifnes": ".ifeqs"}
_OPENING = {*_COMPARISONS, *_NEGATED, *_NEGATED.values()} - {".elseif"}
_CONDITIONAL = _OPENING | {".elseif", ".else", ".endif"}
_TWO_TEXTS = re.compile(rf"((?:{STRING}|[^,])*),?(.*)")


class Call(NamedTuple):
    macro: str
    place: Place


class Expanded(NamedTuple):
    line: Line
    calls: tuple[Call, ...]  # that led to it, from the outermost


class _Branch(Enum):
    TAKEN = auto()
    WAITING = auto()  # none has been taken yet
    DONE = auto()
    UNDECIDED = auto()  # it depends on addresses, so the conditional stays in the output


class Expander:
    def __init__(
        self, isa: Target, folders: Sequence[Path], given: Mapping[str, int], is_gnu: bool
    ) -> None:
        self.output: list[Expanded] = []
        self.symbols = Symbols(isa, given)
        self._comments, self._folders = isa.syntax.comments, folders
        self._dialect = Dialect(is_gnu, False, self.symbols.value_of)
        self._macros: dict[str, Macro] = {}
        self._calls: tuple[Call, ...] = ()
        self._depth = self._undecided = self._call_count = self._local_count = self._added = 0
        self._has_ended = False
        self._fences = Fences()  # as the marks run; each line also knows those around its text

    def read(self, text: str, name: str, sources: Mapping[str, str]) -> None:
        self._run([*read_lines(text, name, self._comments, sources)])

    def _run(self, lines: Sequence[Line]) -> bool:
        """Return False if they end early."""
        branches: list[_Branch] = []
        remaining = self._statements(lines)
        for line in remaining:
            word, rest = _parts(line.text)
            if (lower := word.lower()) in _CONDITIONAL:
                self._branch(branches, line, lower, rest)
            elif _is_skipping(branches):
                continue
            elif lower in (".exitm", ".end"):
                self._has_ended = lower == ".end"
                return False
            elif TEMPLATE_DEPTH.get(lower) == 1:
                self._template(line, lower, rest, _body(remaining, lower))
            else:
                self._statement(line, word, rest)
                if self._has_ended:
                    return False
        return True

    def _statements(self, lines: Sequence[Line]) -> Iterator[Line]:
        """An argument may have completed a label, or brought statements of its own."""
        for line in lines:
            label = ":" in line.text and _LABEL.match(line.text)
            if ";" in line.text or (label and label.end() < len(line.text)):
                yield from split(line, self._comments)
            else:
                yield line

    def _statement(self, line: Line, word: str, rest: str) -> None:
        lower, symbols = word.lower(), self.symbols
        if line.fence:
            self._fences.mark(line.fence)
        if not line.text or rest == ":":
            symbols.defined.add(word)
            self._emit(line, line.text)
        elif rest[:1] == "=" and rest[:2] != "==" and word != ".":
            self._assign(line, "=", word, rest[1:])
        elif macro := self._macros.get(self._key(word)):
            self._call(line, macro, rest)
        elif lower in _ASSIGNING and not rest.startswith((".,", ". ")):
            self._assign(line, lower, *rest.partition(",")[::2])
        elif alias := _ALIAS.fullmatch(rest):
            symbols.alias(word, alias[1])
        elif lower == ".unreq":
            symbols.forget_alias(rest)
        elif lower == ".purgem":
            for name in rest.split(","):
                self._macros.pop(self._key(name.strip()), None)
        elif lower in (".altmacro", ".noaltmacro"):
            self._dialect = self._dialect._replace(is_alternate=lower == ".altmacro")
        elif lower == ".include":
            self._include(line, rest.strip('"'))
        elif lower not in _IGNORED:
            gap = " " * line.text[len(word) : len(word) + 1].isspace()
            self._emit(line, word + gap + symbols.resolved(lower, rest))

    def _emit(self, line: Line, text: str) -> None:
        within = line.within | self._fences.open
        emitted = Line(line.place, text, line.comment, line.fence, within)
        self.output.append(Expanded(emitted, self._calls))

    def _leave_undecided(self, line: Line, word: str, rest: str) -> None:
        self._emit(line, f"{word} {self.symbols.resolved(word, rest)}")

    def _key(self, name: str) -> str:
        return name.lower() if self._dialect.is_gnu else name

    def _assign(self, line: Line, word: str, name: str, value: str) -> None:
        for text in self.symbols.assign(word, name.strip(), value.strip(), not self._undecided):
            self._emit(line, text)

    def _branch(self, branches: list[_Branch], line: Line, word: str, rest: str) -> None:
        if word in _OPENING:
            branches.append(
                _Branch.DONE if _is_skipping(branches) else self._decide(line, word, rest)
            )
        elif not branches:
            raise InputError(f"{line.place}: {word} has no .if in the same macro or file")
        elif branches[-1] is _Branch.UNDECIDED:
            self._leave_undecided(line, word, rest)
            self._undecided -= word == ".endif"
        elif branches[-1] is _Branch.WAITING and word != ".endif":
            branches[-1] = _Branch.TAKEN if word == ".else" else self._decide(line, word, rest)
        else:
            branches[-1] = _Branch.DONE
        if word == ".endif":
            branches.pop()

    def _decide(self, line: Line, word: str, rest: str) -> _Branch:
        test = _NEGATED.get(word, word)
        if test == ".ifdef":
            holds = rest in self.symbols.defined
        elif test == ".ifb":
            holds = not rest
        elif test in (".ifc", ".ifeqs"):
            first, second = (one.strip() for one in _TWO_TEXTS.findall(rest)[0])
            holds = first == second
        elif (value := self.symbols.value_of(rest)) is not None:
            holds = _COMPARISONS[word](value, 0)
        else:
            self._emit(line, f"{word.replace('else', '')} {self.symbols.resolved(word, rest)}")
            self._undecided += 1
            return _Branch.UNDECIDED
        return _Branch.TAKEN if holds != (word in _NEGATED) else _Branch.WAITING

    def _template(self, line: Line, word: str, rest: str, body: list[Line]) -> None:
        if word == ".macro":
            if around := self._fences.open:
                body = [one._replace(within=one.within | around) for one in body]
            macro = define(rest, body, self._dialect)
            self._macros[self._key(macro.name)] = macro
        elif word in (".irp", ".irpc"):
            name, items = _parts(rest)
            items = items.removeprefix(",").strip()
            values = [*arguments(items, self._dialect)]
            for count, value in enumerate((values if word == ".irp" else "".join(values)) or [""]):
                named = {name: value, "@": str(self._call_count), "+": str(count)}
                if not self._nested(line, substituted(body, named, self._dialect)):
                    break
        elif (repeats := self.symbols.value_of(rest)) is None:  # it depends on addresses
            self._leave_undecided(line, word, rest)
            self._undecided += 1
            self._nested(line, body)
            self._undecided -= 1
            self._emit(line, ".endr")
        else:
            is_counted = any("\\+" in one.text for one in body)
            for count in range(repeats):
                lines = substituted(body, {"+": str(count)}, self._dialect) if is_counted else body
                if not self._nested(line, lines):
                    break

    def _call(self, line: Line, macro: Macro, text: str) -> None:
        values = macro.bind(text, self._dialect)
        values |= {"@": str(self._call_count), "+": str(macro.calls)}
        self._call_count += 1
        macro.calls += 1
        body = []
        for one in macro.body:
            if self._dialect.is_alternate and (parts := _parts(one.text))[0].lower() == "local":
                for name in parts[1].replace(",", " ").split():
                    self._local_count += 1
                    values[name] = f".LL{self._local_count:04x}"
            else:
                body.append(one)
        if line.comment:
            self._emit(line, "")
        outer, self._calls = self._calls, (*self._calls, Call(macro.name, line.place))
        self._nested(line, substituted(body, values, self._dialect))
        self._calls = outer

    def _include(self, line: Line, name: str) -> None:
        paths = (folder / name for folder in (Path(), *self._folders))
        if not (path := next(filter(Path.is_file, paths), None)):
            raise InputError(f"{line.place}: cannot find the included file {name}")
        self._nested(line, [*read_lines(read_text(path), str(path), self._comments)])

    def _nested(self, line: Line, lines: Sequence[Line]) -> bool:
        self._added += len(lines) or 1
        if self._added > MAX_STATEMENTS:
            place = self._calls[0].place if self._calls else line.place
            raise InputError(
                f"{place}: this expands to more than the limit of {MAX_STATEMENTS:,} statements"
            )
        if self._depth > MAX_NESTING:
            raise InputError(f"{line.place}: nested deeper than the limit of {MAX_NESTING}")
        self._depth += 1
        self._fences.enter(line.within)
        is_complete = self._run(lines)
        self._fences.leave()
        self._depth -= 1
        return is_complete


def _is_skipping(branches: Sequence[_Branch]) -> bool:
    return bool(branches) and branches[-1] in (_Branch.WAITING, _Branch.DONE)


def _parts(text: str) -> tuple[str, str]:
    """The first word of a statement, and the rest."""
    return _WORD.findall(text)[0]


def _body(lines: Iterator[Line], opener: str) -> list[Line]:
    """Take the lines up to the end of a template. Macros and repeats nest apart from each other."""
    body, depth = [], 1
    for line in lines:
        word = found[1].lower() if (found := _NESTING.match(line.text)) else ""
        if word.startswith((".macro", ".endm")) == (opener == ".macro"):
            depth += TEMPLATE_DEPTH.get(word, 0)
        if not depth:
            if found and found.start(1):  # a label that an argument completes
                body.append(line._replace(text=line.text[: found.start(1)].strip()))
            break
        body.append(line)
    return body
