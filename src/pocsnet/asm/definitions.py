"""Macros, aliases and constants: what a statement may turn into under other definitions.

The probe shows one expansion of each statement. That is enough to move it only if every build
expands it the same way, and if the expansion defines nothing that other statements can see.
"""

import fnmatch
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pocsnet.asm import macros
from pocsnet.asm.assembler import MAX_NESTING, Assembler, bundled_headers
from pocsnet.asm.directives import STATELESS
from pocsnet.asm.macros import ANY, Definition, Scope, assigned_name, names_in, template_end
from pocsnet.asm.source import TEMPLATE_DEPTH, Kind, Source, Statement, lex, read_text
from pocsnet.errors import InputError

MAX_EXPANSION = 20_000_000  # statements that one macro call or .rept may expand to
VARIABLE = "it depends on a conditional or command-line definition"
STATEFUL = "its macro defines labels, symbols or data"

_INCLUDES = {".include", "#include", "#include_next"}
# An argument can bring a label, a directive or further statements of its own.
_SMUGGLING = re.compile(r'[;"]|[\w)]\s*:(?![\w.:%\[(])|[\s,(]\.(?!L)[a-z]{3}')
_PREDEFINED = re.compile(r"__\w+__")
_GUARD = re.compile(r"(?:[#.]\s*ifndef|#\s*if\s*!\s*defined)[\s(]*([\w.$]+)[\s)]*")
_REPEAT = "$repeat"  # a .rept or .irp is a macro of this name, called on the spot


@dataclass
class Definitions:
    """Every definition of every name, in the branches that are not assembled too."""

    isa_name: str
    assembler: Assembler
    table: dict[str, list[Definition]] = field(default_factory=dict)
    included: list[Statement] = field(default_factory=list)
    has_macros: bool = False
    _pastes: set[str] = field(default_factory=set)
    _scopes: dict[int, Scope] = field(default_factory=dict)  # by the statement that starts each
    _patterns: list[str] = field(default_factory=list)  # the names in `table` with ANY in them
    _has_unknown_include: bool = False
    _has_bare_parameters: bool = False  # after .altmacro
    _measures_code: bool = False  # a constant may be a distance between labels
    _branches: int = 0
    _seen: set[tuple[Path, Scope]] = field(default_factory=set)
    _reach: dict[str, list[str]] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def read(self, source: Source, scope: Scope = (), parents: tuple[Path, ...] = ()) -> None:
        statements, outer = source.statements, len(scope)
        if guard := _include_guard(statements):
            self._define(guard, Definition(scope, "", is_variable=True))
        skip_to = 0
        has_definers = source.mask(Kind.DEFINITION, Kind.TEMPLATE, Kind.PREPROCESSOR).any()
        may_call = self.has_macros or has_definers or ".include" in source.text.lower()
        for index, statement in (
            enumerate(statements) if may_call else source.select(Kind.DIRECTIVE)
        ):
            word = statement.word
            if index < skip_to or (word in STATELESS and not may_call):
                continue
            if TEMPLATE_DEPTH.get(word) == 1:
                skip_to = template_end(statements, index)
                self._read_template(source, index, skip_to, scope)
            elif _nesting(statement) is not None:
                if guard and index in (0, len(statements) - 1):
                    continue
                self._branches += 1
                scope = scope if word[1:3] == "if" else scope[: max(len(scope) - 1, outer)]
                scope += () if word[1:] == "endif" else (self._branches,)
                if not parents:
                    self._scopes[index] = scope
            elif word in _INCLUDES and (source.preprocessed or word == ".include"):
                self._include(statement, scope, parents)
            elif word == "#define" and (defined := macros.c_macro(statement.text, scope)):
                self._define(*defined)
            elif word in macros.ASSIGNMENTS:
                self._define(assigned_name(statement), Definition(scope, statement.text))
                self._measures_code |= "-" in statement.text
            elif word == ".altmacro":
                self._has_bare_parameters = True
            elif self.has_macros and (statement.kind is not Kind.DIRECTIVE or word in self.table):
                self._call(source, index, statement.text, scope)

    def are_absent(self, source: Source) -> bool:
        """Whether every statement is just what it says, as in a compiler's output."""
        is_configured = self._branches or self.assembler.define or source.preprocessed
        has_more = self.has_macros or self.included or self._has_unknown_include
        return not (is_configured or has_more or self._measures_code)

    def opaque(self, source: Source) -> dict[int, str]:
        """The instruction statements whose expansion cannot be trusted, with the reason."""
        if self.are_absent(source):
            return {}
        found, scope = {}, Scope()
        verdicts: dict[tuple[str, Scope], str] = {}
        for index, statement in enumerate(source.statements):
            scope = self._scopes.get(index, scope)
            if statement.kind is Kind.INSTRUCTION:
                key = (statement.text, scope)
                if key not in verdicts:
                    verdicts[key] = self._verdict(*key)
                if verdicts[key]:
                    found[index] = verdicts[key]
        return found

    def macros_of(self, text: str) -> list[Definition]:
        """Every macro that `text` can reach."""
        return [one for one in self._used(text) if one.is_macro] if self.has_macros else []

    def pasted(self, names: Collection[str]) -> set[str]:
        """Those of `names` that a macro may build from its arguments, as in `.quad case_\\n`."""
        return {name for pattern in self._pastes for name in fnmatch.filter(names, pattern)}

    def expanded(self, text: str) -> str:
        """`text`, followed by the bodies of those macros."""
        return "\n".join([text, *(one.body for one in self.macros_of(text))])

    def _verdict(self, text: str, scope: Scope) -> str:
        used = self._used(text)
        if (
            self._has_unknown_include
            or _PREDEFINED.search(" ".join([text, *(one.body for one in used)]))
            or _any_varies(used, scope)
        ):
            return VARIABLE
        called = [one for one in used if one.is_macro]
        is_plain = all(one.is_plain for one in called) and not (called and _SMUGGLING.search(text))
        return "" if is_plain else STATEFUL

    def _used(self, text: str) -> list[Definition]:
        reached: dict[str, None] = {}
        for name in sorted(self._defined_in(text)):
            if name not in self._reach:
                self._reach[name] = self._closure(name)
            reached |= dict.fromkeys(self._reach[name])
        return [one for name in reached for one in self.table[name]]

    def _defined_in(self, text: str) -> set[str]:
        names = names_in(text)
        matched = (one for one in self._patterns if any(_fits(name, one) for name in names))
        return {name for name in names if name in self.table}.union(matched)

    def _closure(self, name: str) -> list[str]:
        reached, waiting = set(), {name}
        while waiting:
            reached.add(other := waiting.pop())
            for one in self.table[other]:
                waiting |= self._defined_in(one.body)
                for pasted in one.pastes:
                    waiting |= {key for key in self.table if ANY in key or _fits(key, pasted)}
            waiting -= reached
        return sorted(reached)

    def _define(self, name: str, definition: Definition) -> None:
        if ANY in name and name not in self.table:
            self._patterns.append(name)
        self._pastes |= definition.pastes
        group = self.table.setdefault(name, [])
        if definition not in group[-8:]:
            group.append(definition)
            self.has_macros |= definition.is_macro
            self._reach.clear()
            self._sizes.clear()

    def _read_template(self, source: Source, start: int, stop: int, scope: Scope) -> None:
        body = source.statements[start:stop]
        heads = [one.text for one in body if TEMPLATE_DEPTH.get(one.word) == 1]
        bare = macros.PIECE.findall(" ".join(heads)) if self._has_bare_parameters else ()
        for index, inner in enumerate(body):
            if inner.word == ".macro" and "\\" not in (name := assigned_name(inner)):
                lines = body[index + 1 : template_end(body, index)]
                self._define(name, macros.macro(lines, scope, bare, inner.text.partition("=")[2]))
        if body[0].word != ".macro":
            self._define(_REPEAT, macros.macro(body, scope, bare))
            self._call(source, start, " ".join([_REPEAT, *heads]), scope)
            del self.table[_REPEAT]
            self._reach.clear()

    def _call(self, source: Source, index: int, text: str, scope: Scope) -> None:
        """Whatever a macro defines is defined where it is called."""
        used = self._used(text)
        if used and self._size(text, 0) > MAX_EXPANSION:
            raise InputError(
                f"{source.place(index)}: this expands to more than the limit of "
                f"{MAX_EXPANSION:,} statements"
            )
        if not (defined := {pair for one in used for pair in one.defines}):
            return
        values = [n for n in self._defined_in(self.expanded(text)) if not self.table[n][0].is_macro]
        body, varies = " ".join(sorted(values)), _any_varies(used, scope)
        arguments = set(self._arguments(text, used))
        for name, is_macro in sorted(defined):
            if is_macro and ANY not in name:
                continue  # its body has been read already
            for spelled in sorted(arguments) if name == ANY else [name]:
                self._define(spelled, Definition(scope, body, is_macro, not is_macro, varies))

    def _arguments(self, text: str, used: list[Definition]) -> Iterator[str]:
        """The names passed, here or in a nested call, to a macro that defines its argument."""
        for call in [text, *(call for one in used for _, call in one.calls)]:
            if any(name == ANY for one in self._used(call) for name, _ in one.defines):
                yield from names_in(call) - names_in(call.split(None, 1)[0].partition("(")[0])

    def _size(self, text: str, depth: int) -> int:
        """An estimate from below of the statements in the expansion of `text`."""
        size = 0
        for name in macros.PIECE.findall(text) if depth < MAX_NESTING else ():
            if name in self.table and name not in self._sizes:
                self._sizes[name] = 0  # recursion is for the assembler's own limit to stop
                self._sizes[name] = min(
                    sum(repeats * self._size(call, depth + 1) for repeats, call in one.calls)
                    for one in self.table[name]
                )
            size += self._sizes.get(name, 0)
        return max(size, 1)

    def _include(self, statement: Statement, scope: Scope, parents: tuple[Path, ...]) -> None:
        """Read every file of that name, since assemblers differ in where they look first."""
        is_c = statement.word != ".include"
        name = re.search(r'"(.*)"|<(.*)>', statement.text)
        folders = [parent.parent for parent in parents[-1:]]
        folders += [Path(), *self.assembler.include, *[bundled_headers()] * is_c]
        paths = [(one / (name[1] or name[2] or "")).resolve() for one in folders] if name else []
        paths = [path for path in paths if path.is_file()]
        # The preprocessor looks nowhere else, so a header that is missing is also not included.
        if len(parents) > MAX_NESTING or not (paths or (name and is_c)):
            self._has_unknown_include = True
            return
        for path in paths:
            if path not in parents and (path, scope) not in self._seen:
                self._seen.add((path, scope))
                inner = lex(read_text(path), str(path), self.isa_name, is_c)
                self.included += inner.statements
                self.read(inner, scope, (*parents, path))


def read_definitions(source: Source, isa_name: str, assembler: Assembler) -> Definitions:
    definitions = Definitions(isa_name, assembler)
    for option in assembler.define:
        name, _, value = option.partition("=")
        definitions.table[name] = [Definition((), value, is_variable=True)]
    definitions.read(source)
    return definitions


def _any_varies(used: list[Definition], scope: Scope) -> bool:
    """A definition is certain only if every conditional around it is also around its use."""
    return any(one.is_variable or one.scope != scope[: len(one.scope)] for one in used)


def _fits(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name.lower(), pattern.lower())


def _nesting(statement: Statement) -> int | None:
    """How a conditional directive changes the depth; None for any other statement."""
    word = statement.word[1:] if statement.word[:1] in (".", "#") else ""
    if word.startswith(("if", "else", "elif", "endif")):
        return word.startswith("if") - (word == "endif")
    return None


def _include_guard(statements: Sequence[Statement]) -> str | None:
    """The name that only keeps a file from being read twice: `#ifndef N / #define N / ...`."""
    guard = _GUARD.fullmatch(statements[0].text) if len(statements) > 3 else None
    if not guard or guard[1] not in macros.WORD.findall(statements[1].text)[:2]:
        return None
    depth = 0
    for statement in statements[:-1]:
        change = _nesting(statement)
        depth += change or 0
        if depth == 0 or (depth == 1 and change == 0):
            return None
    return guard[1] if _nesting(statements[-1]) == -1 else None
