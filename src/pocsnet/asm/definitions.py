"""Macros, aliases and constants: what a statement may turn into under other definitions.

The probe shows one expansion of each statement. That is enough to move it only if every build
expands it the same way, and if the expansion defines nothing that other statements can see.
A definition that does not spell out its name counts as one of every name within its reach.
"""

import fnmatch
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path

from pocsnet.asm import macros
from pocsnet.asm.assembler import MAX_NESTING, Assembler, bundled_headers
from pocsnet.asm.directives import INCLUDES, SECTION_WORDS
from pocsnet.asm.isa.target import Target
from pocsnet.asm.macros import ANY, Definition, Scope, assigned_name, names_in, template_end
from pocsnet.asm.reasons import Pin, Reason
from pocsnet.asm.source import TEMPLATE_DEPTH, Kind, Source, Statement, lex, read_text
from pocsnet.errors import InputError

MAX_EXPANSION = 20_000_000  # statements that one macro call or .rept may expand to

# An argument can bring a label, a directive or further statements of its own.
_SMUGGLING = re.compile(r'[;"]|[\w)]\s*:(?![\w.:%\[(])|[\s,(]\.(?!L)[a-z]{3}')
_PREDEFINED = re.compile(r"__\w+__")
_GUARD = re.compile(r"(?:[#.]\s*ifndef|#\s*if\s*!\s*defined)[\s(]*([\w.$]+)[\s)]*")
_REPEAT = "$repeat"  # a .rept or .irp is a macro of this name, called on the spot

Parents = tuple[Path, ...]  # the files that are being included


@dataclass
class Definitions:
    """Every definition of every name, in the branches that are not assembled too."""

    isa: Target
    assembler: Assembler
    has_bare_parameters: bool = False  # .altmacro applies where a macro is called
    table: dict[str, dict[Definition, None]] = field(default_factory=dict)
    included: list[Statement] = field(default_factory=list)  # in the order in which they are read
    _macros: dict[str, list[Definition]] = field(default_factory=dict)  # their part of `table`
    _spellings: dict[str, set[str]] = field(default_factory=dict)  # of the assembler's macros
    _c_macros: set[str] = field(default_factory=set)  # in lower case
    _called: set[tuple[str, Scope]] = field(default_factory=set)  # since the last new macro
    _pastes: set[str] = field(default_factory=set)
    _scopes: dict[int, Scope] = field(default_factory=dict)  # by the statement that starts each
    _configured: list[range] = field(default_factory=list)  # repeats that a definition may change
    _patterns: list[str] = field(default_factory=list)  # the names in `table` with ANY in them
    _fitting: dict[str, list[str]] = field(default_factory=dict)  # those that each name fits
    unknown_include: str = ""  # the place of the first
    has_loose_fence: bool = False  # a macro or an include opens one, and leaves it open
    _fences: int = 0  # those that are open
    _branches: int = 0
    _seen: set[tuple[Path, Scope]] = field(default_factory=set)
    _reach: dict[str, list[str]] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    @property
    def has_macros(self) -> bool:
        return bool(self._macros)

    def read(self, source: Source, scope: Scope = (), parents: Parents = ()) -> None:
        statements, outer = source.statements, len(scope)
        if guard := _include_guard(statements):
            self.define(guard, Definition(scope, "", is_variable=True))
        self.has_bare_parameters |= "altmacro" in source.text.lower()
        skip_to, fences = 0, self._fences
        has_definers = source.mask(Kind.DEFINITION, Kind.TEMPLATE, Kind.PREPROCESSOR).any()
        may_call = parents or self.has_macros or has_definers or ".include" in source.text.lower()
        for index, statement in (
            enumerate(statements) if may_call else source.select(Kind.DIRECTIVE)
        ):
            word = statement.word
            if index < skip_to:
                continue
            if TEMPLATE_DEPTH.get(word) == 1:
                skip_to = template_end(statements, index)
                self._read_template(source, index, skip_to, scope, parents)
            elif statement.kind is Kind.FENCE:
                self._fences = max(macros.fence_depth([statement], self._fences), fences)
            elif _nesting(statement) is not None:
                if guard and index in (0, len(statements) - 1):
                    continue
                self._branches += 1
                scope = scope if word[1:3] == "if" else scope[: max(len(scope) - 1, outer)]
                scope += () if word[1:] == "endif" else (self._branches,)
                if not parents:
                    self._scopes[index] = scope
            elif word in INCLUDES or word == "#define":
                self._read_line(source, index, scope, parents)
            elif statement.kind is not Kind.LABEL or self._c_macros:
                if word in macros.ASSIGNMENTS:
                    value = Definition(scope, _symbols_in(statement.text))
                    self.define(assigned_name(statement), value)
                if self.has_macros or word in macros.MODES:
                    self._call(source, index, statement, scope)
        self.has_loose_fence |= bool(parents) and self._fences > fences

    def opaque(self, source: Source, kind: Kind = Kind.INSTRUCTION) -> dict[int, Pin]:
        """The statements of this kind whose expansion cannot be trusted, with the reason."""
        if self.unknown_include:
            pin = Pin(Reason.UNKNOWN_INCLUDE, self.unknown_include)
            return {index: pin for index, _ in source.select(kind)}
        if not (self._branches or self.has_macros or source.preprocessed):
            return {}
        found, scope, certain = {}, Scope(), self._certain_scopes()
        verdicts: dict[tuple[str, Scope], Pin | None] = {}
        for index, statement in enumerate(source.statements):
            scope = self._scopes.get(index, scope)
            if statement.kind is kind:
                key = (statement.text, scope)
                if key not in verdicts:
                    verdicts[key] = self._verdict(*key, certain)
                if verdict := verdicts[key]:
                    found[index] = verdict
        return found

    def conditional(self, source: Source) -> Iterator[int]:
        """The statements that other definitions may leave out, or bring in."""
        for start, stop in pairwise([*self._scopes, len(source.statements)]):
            yield from range(start, stop) if self._scopes[start] else ()
        yield from chain.from_iterable(self._configured)

    def scope_of(self, index: int) -> Scope:
        """The branches of conditionals that enclose a statement."""
        count = bisect_right(self._scope_starts, index)
        return self._scopes[self._scope_starts[count - 1]] if count else ()

    @cached_property
    def _scope_starts(self) -> list[int]:
        return [*self._scopes]

    def may_choose_sections(self, source: Source) -> bool:
        """Whether other definitions may put some data in another section."""
        defined = chain.from_iterable(self._macros.values())
        bodies = (one.body for one in defined if one.is_variable or one.scope)
        words = {source.statements[index].word for index in self.conditional(source)}
        return not SECTION_WORDS.isdisjoint(words.union(*map(macros.WORD.findall, bodies)))

    def line_users(self, source: Source) -> list[int]:
        """The statements whose meaning may depend on the number of their line."""
        texts = (source.text, *(one.body for group in self._macros.values() for one in group))
        if not any("__LINE__" in text for text in texts):
            return []
        statements = enumerate(source.statements)
        return [index for index, one in statements if "__LINE__" in self.expanded(one.text)]

    def macros_of(self, text: str) -> list[Definition]:
        """Every macro that `text` can reach."""
        reached: dict[str, None] = {}
        for name in sorted(self._macros.keys() & self._defined_in(text)) if self._macros else ():
            if name not in self._reach:
                self._reach[name] = self._closure(name)
            reached |= dict.fromkeys(self._reach[name])
        return [one for name in reached for one in self._macros[name]]

    def indirect(self) -> Iterator[str]:
        """The statements of includes and macros."""
        yield from (one.text for one in self.included)
        for one in chain.from_iterable(self._macros.values()):
            yield from one.body.split("\n")

    def pasted(self, names: Collection[str]) -> set[str]:
        """Those of `names` that a macro may build from its arguments, as in `.quad case_\\n`."""
        return {name for pattern in self._pastes for name in fnmatch.filter(names, pattern)}

    def expanded(self, text: str) -> str:
        """`text`, followed by the bodies of those macros."""
        return "\n".join([text, *(one.body for one in self.macros_of(text))])

    def _verdict(self, text: str, scope: Scope, certain: dict[str, Scope | None]) -> Pin | None:
        needed = (certain[name] for name in self._defined_in(text))
        if _PREDEFINED.search(text) or any(_inner(scope, one) != scope for one in needed):
            return Pin(Reason.VARIABLE)
        called = self.macros_of(text)
        calls = _calls(text, called)
        words = (word for call in calls for word in macros.WORD.findall(call)[:1])
        if any(word not in self._spellings.get(word.lower(), {word}) for word in words):
            return Pin(Reason.VARIABLE)  # only GNU as ignores the case of a macro's name
        is_plain = all(one.is_plain for one in called) and not (called and _SMUGGLING.search(text))
        return None if is_plain else Pin(Reason.STATEFUL_MACRO)

    def _certain_scopes(self) -> dict[str, Scope | None]:
        """For each name, the conditionals within which it means the same in every build, if any."""
        certain: dict[str, Scope | None] = dict.fromkeys(self.table, ())
        users = defaultdict(set)
        for name, group in self.table.items():
            for one in group:
                varies = one.is_variable or _PREDEFINED.search(one.body)
                certain[name] = _inner(certain[name], None if varies else one.scope)
                for used in (*self._defined_in(one.body), *(f" {paste}" for paste in one.pastes)):
                    users[used].add(name)
        for paste in self._pastes:  # each is a node of its own, after a space
            certain[f" {paste}"] = ()
            for name in _matches(self.table, paste):
                users[name].add(f" {paste}")
        waiting = [name for name, scope in certain.items() if scope != ()]
        while waiting:
            for user in users[name := waiting.pop()]:
                if (scope := _inner(certain[user], certain[name])) != certain[user]:
                    certain[user] = scope
                    waiting.append(user)
        return certain

    def _defined_in(self, text: str) -> set[str]:
        names = names_in(text)
        found = {name for name in names if name in self.table}
        for name in names if self._patterns else ():
            if name not in self._fitting:
                self._fitting[name] = [one for one in self._patterns if _fits(name, one)]
            found.update(self._fitting[name])
        return found

    def _closure(self, name: str) -> list[str]:
        reached, waiting = set(), {name}
        while waiting:
            reached.add(other := waiting.pop())
            for one in self._macros[other]:
                waiting |= self._macros.keys() & self._defined_in(one.body)
                for pasted in one.pastes:
                    waiting.update(_matches(self._macros, pasted))
            waiting -= reached
        return sorted(reached)

    def define(self, name: str, definition: Definition) -> None:
        if (ANY in name or name == "?") and name not in self.table:
            self._patterns.append(name)
            self._fitting.clear()
        if self._fences and definition.is_macro:
            definition = replace(definition, is_plain=False)
        self._pastes |= definition.pastes
        group = self.table.setdefault(name, {})
        if definition.is_macro and definition not in group:
            self._macros.setdefault(name, []).append(definition)
            self._forget_expansions()
        group[definition] = None

    def define_for_preprocessor(self, name: str, value: str) -> None:
        """As -D does."""
        self._c_macros.add(name.partition("(")[0].lower())
        if defined := macros.c_macro(f"#define {name} {value}", ()):
            self.define(defined[0], replace(defined[1], is_variable=True))

    def _forget_expansions(self) -> None:
        self._reach.clear()
        self._sizes.clear()
        self._called.clear()

    def _read_line(self, source: Source, index: int, scope: Scope, parents: Parents) -> None:
        """An include, or a definition for the preprocessor."""
        statement = source.statements[index]
        if statement.word != "#define":
            if source.preprocessed or statement.word == ".include":
                self._include(source, index, scope, parents)
        elif defined := macros.c_macro(statement.text, scope):
            self._c_macros.add(defined[0].lower())
            self.define(*defined)

    def _read_template(
        self, source: Source, start: int, stop: int, scope: Scope, parents: Parents
    ) -> None:
        body = source.statements[start:stop]
        self.has_loose_fence |= bool(macros.fence_depth(body))
        heads = [one.text for one in body if TEMPLATE_DEPTH.get(one.word) == 1]
        bare = macros.PIECE.findall(" ".join(heads)) if self.has_bare_parameters else ()
        for index, inner in enumerate(body):
            if inner.word in INCLUDES or inner.word == "#define":
                self._branches += 1  # as if in a conditional of its own
                self._read_line(source, start + index, (*scope, self._branches), parents)
            elif inner.word == ".macro" and "\\" not in (name := assigned_name(inner)):
                self._spellings.setdefault(name, set()).update(macros.WORD.findall(inner.text)[1:2])
                lines = body[index + 1 : template_end(body, index)]
                found = macros.macro(lines, scope, bare, inner.text.partition("=")[2])
                self.define(name, found)
                if self._is_preprocessed(name):
                    for other in self._within_reach(" ".join(inner.text.split()[1:2]), True):
                        self.define(other, found)
        if body[0].word != ".macro":
            self.define(_REPEAT, repeat := macros.macro(body, scope, bare))
            text = " ".join([_REPEAT, *heads])
            self._call(source, start, Statement(Kind.TEMPLATE, text, _REPEAT, ""), scope)
            self._configured += [range(start, stop)] * (repeat.is_variable and not parents)
            del self.table[_REPEAT], self._macros[_REPEAT]
            self._forget_expansions()

    def _call(self, source: Source, index: int, statement: Statement, scope: Scope) -> None:
        """Whatever a macro defines is defined where it is called."""
        text, word = statement.text, statement.word
        if (text, scope) in self._called:
            return
        self._called.add((text, scope))
        if not (used := self.macros_of(text)) and word not in macros.MODES:
            return
        if self._size(text, 0) > MAX_EXPANSION:
            raise InputError(
                f"{source.place(index)}: this expands to more than the limit of "
                f"{MAX_EXPANSION:,} statements"
            )
        if not (defined := macros.defined_by(statement).union(*(one.defines for one in used))):
            return
        # All that the call reaches decides whether, and as what, it defines a name.
        body = " ".join(sorted(self._defined_in(self.expanded(text)) - {_REPEAT}))
        value = Definition(scope, body, is_variable=any(one.is_variable for one in used))
        repeats = [*self._macros.get(_REPEAT, ())]  # no name leads to their bodies later
        for name, is_macro in sorted(defined):
            is_hidden = name == ANY or self._is_preprocessed(name)
            names = self._within_reach(text, is_macro) if is_hidden else [name]
            for each in names:
                # The body of a macro with a literal name has been read already.
                if is_macro and (is_hidden or ANY in name):
                    for one in (value, *repeats):
                        self.define(each, replace(one, is_macro=True, is_plain=False))
                else:
                    self.define(each, value)

    def _is_preprocessed(self, name: str) -> bool:
        """Whether the preprocessor may make another name of this one."""
        return not self._c_macros.isdisjoint(macros.PIECE.findall(name.lower()))

    def _within_reach(self, text: str, is_macro: bool) -> list[str]:
        """Every name that the expansion of `text` could give to a macro, or else to a value."""
        used = self.macros_of(text)
        if is_macro:
            names = names_in(self.expanded(text))
        else:
            names = macros.operand_names(text).union(*(one.operands for one in used))
        # No assembler lets a definition hide a register or a number.
        free = (
            name
            for name in names
            if name.lower() in self._c_macros
            or (self.isa.register(name) is None and not name[0].isdigit())
        )
        return sorted({*free}.union(*(one.pastes for one in used)) - {_REPEAT})

    def _size(self, text: str, depth: int) -> int:
        """An estimate from below of the statements in the expansion of `text`."""
        size = 0
        for name in macros.PIECE.findall(text) if depth < MAX_NESTING else ():
            if name in self._macros and name not in self._sizes:
                self._sizes[name] = 0  # recursion is for the assembler's own limit to stop
                self._sizes[name] = min(
                    sum(repeats * self._size(call, depth + 1) for repeats, call in one.calls)
                    for one in self._macros[name]
                )
            size += self._sizes.get(name, 0)
        return max(size, 1)

    def _include(self, source: Source, index: int, scope: Scope, parents: Parents) -> None:
        """Read every file of that name, since assemblers differ in where they look first."""
        statement = source.statements[index]
        is_c = statement.word != ".include"
        name = re.search(r'"(.*)"|<(.*)>', statement.text)
        folders = [parent.parent for parent in parents[-1:]]
        folders += [Path(), *self.assembler.include, *[bundled_headers()] * is_c]
        paths = [(one / (name[1] or name[2] or "")).resolve() for one in folders] if name else []
        paths = [path for path in paths if path.is_file()]
        # The preprocessor looks nowhere else, so a header that is missing is also not included.
        if len(parents) > MAX_NESTING or not (paths or (name and is_c)):
            self.unknown_include = self.unknown_include or source.place(index)
            return
        listed = set[str]()
        for path in paths:
            if path not in parents and (path, scope) not in self._seen:
                self._seen.add((path, scope))
                inner = lex(read_text(path), str(path), self.isa.syntax.comments, is_c)
                if inner.text not in listed:  # a copy adds nothing
                    listed.add(inner.text)
                    self.included += inner.statements
                self.read(inner, scope, (*parents, path))


def read_definitions(
    source: Source, isa: Target, assembler: Assembler, has_bare_parameters: bool = False
) -> Definitions:
    definitions = Definitions(isa, assembler, has_bare_parameters)
    for option in assembler.define:
        name, _, value = option.partition("=")
        definitions.define_for_preprocessor(name, value)
    definitions.read(source)
    if definitions.has_bare_parameters and not has_bare_parameters:  # for earlier macros too
        return read_definitions(source, isa, assembler, True)
    return definitions


def _calls(text: str, used: Sequence[Definition]) -> list[str]:
    """A call and the statements of the macros that it reaches; nothing if it reaches none."""
    return [text, *(call for one in used for _, call in one.calls)] if used else []


def _symbols_in(text: str) -> str:
    """All that matters of an assignment. Most assignments to one name are alike in this."""
    return " ".join(sorted({name for name in macros.WORD.findall(text) if not name[0].isdigit()}))


def _inner(one: Scope | None, other: Scope | None) -> Scope | None:
    """The scope that lies within the other, if either does."""
    if one is None or other is None:
        return None
    outer, inner = sorted((one, other), key=len)
    return inner if inner[: len(outer)] == outer else None


def _matches(names: Iterable[str], pasted: str) -> list[str]:
    return [name for name in names if ANY in name or _fits(name, pasted)]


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
    if not guard or guard[1] not in (words := macros.WORD.findall(statements[1].text))[:2]:
        return None
    if words[words.index(guard[1]) + 1 :] not in ([], ["1"]):
        return None  # it gives a default value
    depth = 0
    for statement in statements[:-1]:
        change = _nesting(statement)
        depth += change or 0
        if depth == 0 or (depth == 1 and change == 0):
            return None
    return guard[1] if _nesting(statements[-1]) == -1 else None
