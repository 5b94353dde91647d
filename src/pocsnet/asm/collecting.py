"""Collecting the definitions of a file and its includes, from every branch of every conditional.

A definition that does not spell out its name counts as one of every name within its reach.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pocsnet.asm import macros
from pocsnet.asm.assembler import MAX_NESTING, Assembler, bundled_headers
from pocsnet.asm.definitions import Brought, Definitions
from pocsnet.asm.directives import DATA_WORDS, INCLUDES, STRING_WORDS
from pocsnet.asm.isa.target import Target
from pocsnet.asm.macros import ANY, Definition, Scope, assigned_name, names_in, template_end
from pocsnet.asm.preprocessor import assembly_of
from pocsnet.asm.reasons import Pin, Reason
from pocsnet.asm.source import (
    NAME,
    TEMPLATE_DEPTH,
    Kind,
    Source,
    Statement,
    lex,
    read_text,
    unclosed,
)
from pocsnet.asm.structure import flaws, is_self_contained, nesting
from pocsnet.errors import InputError

MAX_READINGS = 5_000  # of included files, after which the rest count as unknown
MAX_EXPANSION = 20_000_000  # statements that one macro call or .rept may expand to

_GUARD = re.compile(r"(?:[#.]\s*ifndef|#\s*if\s*!\s*defined)[\s(]*([\w.$]+)[\s)]*")
# These assignments are evaluated at each use, so `.` means the place of that use.
_FLOATING = re.compile(rf"(?:\.eqv\s|[^=]+==).*(?<!{NAME})[.$](?!{NAME})", re.I)
_REPEAT = "$repeat"  # a .rept or .irp is a macro of this name, called on the spot

Parents = tuple[Path, ...]  # the files that are being included


def read_definitions(
    source: Source, isa: Target, assembler: Assembler, has_bare_parameters: bool = False
) -> Definitions:
    collector = _Collector(Definitions(isa, assembler, source.preprocessed), has_bare_parameters)
    for option in assembler.define:
        name, _, value = option.partition("=")
        collector.define_for_preprocessor(name, value)
    collector.read(source)
    if collector.has_bare_parameters and not has_bare_parameters:  # for earlier macros too
        return read_definitions(source, isa, assembler, True)
    return collector.found


class _Collector:
    def __init__(self, found: Definitions, has_bare_parameters: bool) -> None:
        self.found = found
        self.has_bare_parameters = has_bare_parameters  # .altmacro applies where a macro is called
        self._c_macros: set[str] = set()  # in lower case
        self._called: set[tuple[str, Scope]] = set()  # since the last new macro
        self._comments = found.isa.syntax.comments
        self._fences = 0  # those that are open
        self._guard: str | None = None  # of the innermost file that has one
        self._guards: dict[str, str | None] = {}  # under which each name was first defined
        self._rigid: set[str] = set()  # the labels since which every build has the same bytes
        self._guarded: set[tuple[Path, Scope]] = set()  # files that are read only once
        self._readings = 0  # of included files
        self._site = 0  # the statement of the main file that is being read
        self._sizes: dict[str, int] = {}

    def read(self, source: Source, scope: Scope = (), parents: Parents = ()) -> None:
        statements, outer, outer_guard = source.statements, len(scope), self._guard
        if guard := _include_guard(statements):
            self._guard = guard
            self._define(guard, Definition(scope, "", is_variable=True))
        self.has_bare_parameters |= "altmacro" in source.text.lower()
        skip_to, fences, scopes = 0, self._fences, dict[int, Scope]()
        has_definers = source.mask(Kind.DEFINITION, Kind.TEMPLATE, Kind.PREPROCESSOR).any()
        may_call = (
            parents or self.found.has_macros or has_definers or ".include" in source.text.lower()
        )
        for index, statement in (
            enumerate(statements) if may_call else source.select(Kind.DIRECTIVE)
        ):
            word = statement.word
            if index < skip_to:
                continue
            self._site = self._site if parents else index
            if statement.kind is Kind.LABEL:
                self._rigid.add(statement.text)
                self.found.labels.add(statement.text)
            elif self._rigid and word not in macros.ASSIGNMENTS and not self._is_data(statement):
                self._rigid.clear()
            if TEMPLATE_DEPTH.get(word) == 1:
                skip_to = template_end(statements, index)
                self._read_template(source, index, skip_to, scope, parents)
                scopes |= dict.fromkeys(range(index, skip_to), scope)
            elif statement.kind is Kind.FENCE:
                self._fences = max(macros.fence_depth([statement], self._fences), fences)
            elif nesting(statement) is not None:
                if guard and index in (0, len(statements) - 1):
                    continue
                self.found.branches += 1
                scope = scope if word[1:3] == "if" else scope[: max(len(scope) - 1, outer)]
                scope += () if word[1:] == "endif" else (self.found.branches,)
                if not parents:
                    self.found.scopes[index] = scope
            elif word in INCLUDES or word == "#define":
                self._read_line(source, index, scope, parents)
            elif statement.kind is not Kind.LABEL or self._c_macros:
                scopes[index] = scope
                if word in macros.ASSIGNMENTS:
                    self._define(assigned_name(statement), self._value(statement.text, scope))
                if self.found.has_macros or word in macros.MODES:
                    self._call(source, index, statement, scope)
        self.found.has_loose_fence |= bool(parents) and self._fences > fences
        self._guard = outer_guard
        if parents:
            self.found.brought += (
                Brought(self._site, scopes[at], one)
                for at, one in assembly_of(source)
                if at in scopes
            )
        if may_call or self.found.branches or source.preprocessed:
            self.found.doubt = self.found.doubt or next(flaws(source, self.found), None)

    def define_for_preprocessor(self, name: str, value: str) -> None:
        """As -D does."""
        self._c_macros.add(name.partition("(")[0].lower())
        if defined := macros.c_macro(f"#define {name} {value}", (), self._comments):
            self._define(defined[0], replace(defined[1], is_variable=True))

    def _define(self, name: str, definition: Definition) -> None:
        if self._guards.setdefault(name, self._guard) != self._guard and name != _REPEAT:
            definition = replace(definition, is_variable=True)  # the guard chooses between the two
        if self._fences and definition.is_macro:
            definition = replace(definition, is_plain=False)
        if definition.is_macro and definition not in self.found.table.get(name, ()):
            self._forget_expansions()
        self.found.define(name, definition)

    def _value(self, text: str, scope: Scope) -> Definition:
        """A distance is rigid if only plain data lies between its labels and the assignment."""
        operands = set(macros.WORD.findall(re.split("[,=]", text, maxsplit=1)[-1])) - {"."}
        labels = (name for name in operands if not (self.found.is_constant(name) or name.isdigit()))
        is_rigid = self._rigid.issuperset(labels)
        return Definition(
            scope,
            _symbols_in(text),
            is_variable=bool(
                _FLOATING.match(text) or (self._c_macros and self.found.selects(text))
            ),
            subtracts=frozenset() if is_rigid else self._subtracted(text),
        )

    def _subtracted(self, text: str) -> frozenset[str]:
        """With its macros, in which any argument may be a label, as `.` is."""
        bodies = (one.hollow.replace(macros.HOLE, " . ") for one in self.found.macros_of(text))
        return macros.subtracted("\n".join([text, *bodies]))

    def _is_data(self, statement: Statement) -> bool:
        is_listed = statement.word in DATA_WORDS or statement.word in STRING_WORDS
        return is_listed and not self.found.macros_of(statement.text)

    def _forget_expansions(self) -> None:
        self._sizes.clear()
        self._called.clear()

    def _read_line(self, source: Source, index: int, scope: Scope, parents: Parents) -> None:
        """An include, or a definition for the preprocessor."""
        statement = source.statements[index]
        if statement.word != "#define":
            if source.preprocessed or statement.word == ".include":
                self._include(source, index, scope, parents)
        elif defined := macros.c_macro(statement.text, scope, self._comments):
            self._c_macros.add(defined[0].lower())
            if not is_self_contained(defined[1].body) or unclosed(defined[1].body):
                doubt = Pin(Reason.UNBALANCED_MACRO, source.place(index))
                self.found.doubt = self.found.doubt or doubt
            # Here the line is a comment, but the build may run the preprocessor all the same.
            is_variable = defined[1].is_variable or not source.preprocessed
            self._define(defined[0], replace(defined[1], is_variable=is_variable))

    def _read_template(
        self, source: Source, start: int, stop: int, scope: Scope, parents: Parents
    ) -> None:
        body = source.statements[start:stop]
        self.found.has_loose_fence |= bool(macros.fence_depth(body))
        heads = [one.text for one in body if TEMPLATE_DEPTH.get(one.word) == 1]
        bare = macros.PIECE.findall(" ".join(heads)) if self.has_bare_parameters else ()
        for index, inner in enumerate(body):
            if inner.word in INCLUDES or inner.word == "#define":
                self.found.branches += 1  # as if in a conditional of its own
                self._read_line(source, start + index, (*scope, self.found.branches), parents)
            elif inner.kind is Kind.PREPROCESSOR and macros.defined_by(inner):
                for name in macros.WORD.findall(inner.text)[1:]:
                    self._define(name, Definition(scope, "", is_variable=True))
            elif inner.word == ".macro" and "\\" not in (name := assigned_name(inner)):
                self.found.spellings.setdefault(name, set()).update(
                    macros.WORD.findall(inner.text)[1:2]
                )
                lines = body[index + 1 : template_end(body, index)]
                found = macros.macro(lines, scope, bare, inner.text.partition("=")[2])
                self._define(name, found)
                if self._is_preprocessed(name):
                    for other in self._within_reach(" ".join(inner.text.split()[1:2]), True):
                        self._define(other, found)
        if body[0].word != ".macro":
            self._define(_REPEAT, repeat := macros.macro(body, scope, bare))
            text = " ".join([_REPEAT, *heads])
            self._call(source, start, Statement(Kind.TEMPLATE, text, _REPEAT, ""), scope)
            is_variable = repeat.is_variable or self._is_chosen(source, text)
            self.found.configured += [range(start, stop)] * (is_variable and not parents)
            self.found.undefine(_REPEAT)
            self._forget_expansions()

    def _call(self, source: Source, index: int, statement: Statement, scope: Scope) -> None:
        """Whatever a macro defines is defined where it is called."""
        text, word = statement.text, statement.word
        if (text, scope) in self._called:
            return
        self._called.add((text, scope))
        if not (used := self.found.macros_of(text)) and word not in macros.MODES:
            return
        if self._size(text, 0) > MAX_EXPANSION:
            raise InputError(
                f"{source.place(index)}: this expands to more than the limit of "
                f"{MAX_EXPANSION:,} statements"
            )
        if not (defined := macros.defined_by(statement).union(*(one.defines for one in used))):
            return
        # All that the call reaches decides whether, and as what, it defines a name.
        body = " ".join(sorted(self.found.defined_in(self.found.expanded(text)) - {_REPEAT}))
        is_variable = any(one.is_variable for one in used) or self._is_chosen(source, text)
        value = Definition(scope, body, is_variable=is_variable, subtracts=self._subtracted(text))
        repeats = [*self.found.macros.get(_REPEAT, ())]  # no name leads to their bodies later
        for name, is_macro in sorted(defined):
            is_hidden = name == ANY or self._is_preprocessed(name)
            names = self._within_reach(text, is_macro) if is_hidden else [name]
            for each in names:
                # The body of a macro with a literal name has been read already.
                if is_macro and (is_hidden or ANY in name):
                    for one in (value, *repeats):
                        self._define(each, replace(one, is_macro=True, is_plain=False))
                else:
                    self._define(each, value)

    def _is_chosen(self, source: Source, text: str) -> bool:
        return source.preprocessed and self.found.is_chosen(text)

    def _is_preprocessed(self, name: str) -> bool:
        """Whether the preprocessor may make another name of this one."""
        return not self._c_macros.isdisjoint(macros.PIECE.findall(name.lower()))

    def _within_reach(self, text: str, is_macro: bool) -> list[str]:
        """Every name that the expansion of `text` could give to a macro, or else to a value."""
        used = self.found.macros_of(text)
        if is_macro:
            names = names_in(self.found.expanded(text))
        else:
            names = macros.operand_names(text).union(*(one.operands for one in used))
        # No assembler lets a definition hide a register or a number.
        free = (
            name
            for name in names
            if name.lower() in self._c_macros
            or (self.found.isa.register(name) is None and not name[0].isdigit())
        )
        return sorted({*free}.union(*(one.pastes for one in used)) - {_REPEAT})

    def _size(self, text: str, depth: int) -> int:
        """An estimate from below of the statements in the expansion of `text`."""
        size = 0
        for name in macros.PIECE.findall(text) if depth < MAX_NESTING else ():
            if name in self.found.macros and name not in self._sizes:
                self._sizes[name] = 0  # recursion is for the assembler's own limit to stop
                self._sizes[name] = min(
                    sum(repeats * self._size(call, depth + 1) for repeats, call in one.calls)
                    for one in self.found.macros[name]
                )
            size += self._sizes.get(name, 0)
        return max(size, 1)

    def _include(self, source: Source, index: int, scope: Scope, parents: Parents) -> None:
        """If files of that name differ, each counts as a branch, since builds search otherwise."""
        statement = source.statements[index]
        is_c = statement.word != ".include"
        name = re.search(r'".*"|<.*>', statement.text)
        paths = self._candidates(statement.word, name[0], parents) if name else []
        is_too_much = len(parents) > MAX_NESTING or self._readings > MAX_READINGS
        if is_too_much or not (paths or (name and is_c)):
            self.found.doubt = self.found.doubt or Pin(Reason.UNKNOWN_INCLUDE, source.place(index))
            return
        # A missing header belongs to another build, in which it may redefine any constant so far.
        for constant in () if paths else [*self.found.table.keys() - self.found.spellings.keys()]:
            self._define(constant, Definition(scope, "", is_variable=True))
        open_files = {parent.resolve() for parent in parents}
        texts = {path: read_text(path) for path in paths if path.resolve() not in open_files}
        is_choice, listed = len({*texts.values()}) > 1, set[str]()
        for path, text in texts.items():
            self.found.files.add(path.resolve())
            if (path.resolve(), scope) not in self._guarded:
                self._readings += 1
                inner = lex(text, str(path), self._comments, is_c)
                if _include_guard(inner.statements):
                    self._guarded.add((path.resolve(), scope))
                if text not in listed:  # a copy adds nothing
                    listed.add(text)
                    self.found.included += inner.statements
                    self.found.lengths.append(len(inner.statements))
                self.found.branches += is_choice
                self.read(inner, (*scope, *[self.found.branches] * is_choice), (*parents, path))

    def _candidates(self, word: str, written: str, parents: Parents) -> list[Path]:
        """The files that an include may mean, to the probe or to a build."""

        def found(*folders: Path) -> list[Path]:
            paths = (folder / written[1:-1] for folder in folders)
            return [*filter(Path.is_file, paths)]

        assembler, home = self.found.assembler, self.found.assembler.homes[:1]
        own = [parents[-1].parent] if parents else home
        if word == ".include":  # it depends on the folder in which the build runs
            paths = found(Path(), *assembler.folders, *own)
        elif word == "#include_next":
            paths = found(*assembler.header_folders, bundled_headers())
        else:
            paths = found(*assembler.header_folders, bundled_headers())[:1]
            if written[0] == '"':  # the probe looks in the source's folder for any file's headers
                paths = found(*own) or found(*home) + paths
        return [*{path.resolve(): path for path in paths}.values()]


def _symbols_in(text: str) -> str:
    """All that matters of an assignment. Most assignments to one name are alike in this."""
    return " ".join(sorted({name for name in macros.WORD.findall(text) if not name[0].isdigit()}))


def _include_guard(statements: Sequence[Statement]) -> str | None:
    """The name that only keeps a file from being read twice: `#ifndef N / #define N / ...`."""
    guard = _GUARD.fullmatch(statements[0].text) if len(statements) > 3 else None
    if not guard or guard[1] not in (words := macros.WORD.findall(statements[1].text))[:2]:
        return None
    if words[words.index(guard[1]) + 1 :] not in ([], ["1"]):
        return None  # it gives a default value
    depth = 0
    for statement in statements[:-1]:
        change = nesting(statement)
        depth += change or 0
        if depth == 0 or (depth == 1 and change == 0):
            return None
    return guard[1] if nesting(statements[-1]) == -1 else None
