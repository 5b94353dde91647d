"""Macros, aliases and constants: what a statement may turn into under other definitions.

The probe shows one expansion of each statement. That is enough to move it only if every build
expands it the same way, and if the expansion defines nothing that other statements can see.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

from pocsnet.asm.assembler import Assembler
from pocsnet.asm.source import NAME, TEMPLATE_DEPTH, Kind, Source, Statement, lex, read_text
from pocsnet.errors import InputError

MAX_EXPANSION = 20_000_000  # statements that one macro call or .rept may expand to
MAX_NESTING = 100  # of includes, and of macros within macros
VARIABLE = "it depends on a conditional or command-line definition"
STATEFUL = "its macro defines labels, symbols or data"

WORD = re.compile(f"{NAME}+")
_PIECE = re.compile(r"[\w$]+")  # `alias.4s` uses the name `alias`
_SYMBOL_WORDS = {"=", ".set", ".equ", ".equiv", ".eqv", "#undef"}
_ASSIGNMENTS = _SYMBOL_WORDS | {".unreq", ".purgem"}
_INCLUDES = {".include", "#include", "#include_next"}
_PLAIN_DIRECTIVES = re.compile(r"\.(if\w*|else\w*|endif|rept?|irpc?|endr|endm\w*|exitm|err\w*)")
_TEXT_TESTS = {".ifb", ".ifnb", ".ifc", ".ifnc", ".ifeqs", ".ifnes"}
_PASTING = re.compile(r"(?<!\.L)(?<!\.L )##|(?<!\\)\b\w+\\\w|\\\w+(\\\(\))?\\\w|\\\(\)\w")
# An argument can bring a label, a directive or further statements of its own.
_SMUGGLING = re.compile(r'[;"]|[\w)]\s*:(?![\w.:%\[(])|[\s,(]\.(?!L)[a-z]{3}')
_PREDEFINED = re.compile(r"__\w+__")

Scope = tuple[int, ...]  # the branches of conditionals that enclose a statement


@dataclass(frozen=True)
class Definition:
    scope: Scope
    body: str
    is_macro: bool = False  # its body is statements, or part of one; otherwise it is a value
    is_plain: bool = True  # it holds nothing but instructions
    is_variable: bool = False
    defines: frozenset[str] = frozenset()  # when used; "\\" for a name taken from an argument
    calls: tuple[tuple[int, str], ...] = ()  # (repeats, text) of each statement


@dataclass
class Definitions:
    """Every definition of every name, in the branches that are not assembled too."""

    isa_name: str
    assembler: Assembler
    table: dict[str, list[Definition]] = field(default_factory=dict)
    included: list[Statement] = field(default_factory=list)
    scopes: dict[int, Scope] = field(default_factory=dict)  # by the statement that starts each
    has_macros: bool = False
    unknown_include: bool = False
    _branches: int = 0
    _seen: set[tuple[Path, Scope]] = field(default_factory=set)
    _reach: dict[str, dict[str, list[Definition]]] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def read(self, source: Source, scope: Scope = (), parents: tuple[Path, ...] = ()) -> None:
        statements, outer = source.statements, len(scope)
        guarded = _has_include_guard(statements)
        skip_to = 0
        for index, statement in enumerate(statements):
            word = statement.word
            if index < skip_to or (statement.kind is Kind.INSTRUCTION and not self.has_macros):
                continue
            if word in (".macro", ".rept", ".rep", ".irp", ".irpc"):
                skip_to = _template_end(statements, index)
                self._read_template(source, index, skip_to, scope)
            elif word[1:3] == "if" or word[1:] in ("else", "elif", "elseif", "endif"):
                if guarded and index in (0, len(statements) - 1):
                    continue
                self._branches += 1
                scope = scope if word[1:3] == "if" else scope[: max(len(scope) - 1, outer)]
                scope += () if word[1:] == "endif" else (self._branches,)
                if not parents:
                    self.scopes[index] = scope
            elif word in _INCLUDES and (source.preprocessed or word == ".include"):
                self._include(source, statement, scope, parents)
            elif word == "#define":
                self._read_define(statement.text, scope)
            elif word in _ASSIGNMENTS:
                self._define(_assigned(statement), Definition(scope, statement.text))
            elif statement.kind in (Kind.INSTRUCTION, Kind.TEMPLATE):
                self._call(source, index, statement.text, scope)

    def opaque(self, source: Source) -> dict[int, str]:
        """The instruction statements whose expansion cannot be trusted, with the reason."""
        if not (self.has_macros or self._branches or self.assembler.define or source.preprocessed):
            return {}
        found, scope = {}, Scope()
        verdicts: dict[tuple[str, Scope], str] = {}
        for index, statement in enumerate(source.statements):
            scope = self.scopes.get(index, scope)
            if statement.kind is Kind.INSTRUCTION:
                key = (statement.text, scope)
                if key not in verdicts:
                    verdicts[key] = self._verdict(*key)
                if verdicts[key]:
                    found[index] = verdicts[key]
        return found

    def expanded(self, text: str) -> str:
        """`text`, followed by the body of every macro that it can reach."""
        if not self.has_macros:
            return text
        used = self._used(text).values()
        return "\n".join([text, *(one.body for group in used for one in group if one.is_macro)])

    def _verdict(self, text: str, scope: Scope) -> str:
        used = [one for group in self._used(text).values() for one in group]
        whole = self.expanded(text)
        if (
            self.unknown_include
            or _PREDEFINED.search(" ".join([text, *(one.body for one in used)]))
            or any(one.is_variable or one.scope != scope[: len(one.scope)] for one in used)
            or (_PASTING.search(whole) and (self._branches or self.assembler.define))
        ):
            return VARIABLE
        macros = [one for one in used if one.is_macro]
        smuggles = macros and _SMUGGLING.search(text)
        return STATEFUL if smuggles or not all(one.is_plain for one in macros) else ""

    def _used(self, text: str) -> dict[str, list[Definition]]:
        used: dict[str, list[Definition]] = {}
        for name in _names(text) & self.table.keys():
            if name not in self._reach:
                reach, waiting = {}, {name}
                while waiting:
                    other = waiting.pop()
                    reach[other] = self.table[other]
                    for one in reach[other]:
                        waiting |= (_names(one.body) & self.table.keys()) - reach.keys()
                self._reach[name] = reach
            used |= self._reach[name]
        return used

    def _define(self, name: str, definition: Definition) -> None:
        group = self.table.setdefault(name, [])
        if definition not in group[-8:]:
            group.append(definition)
            self.has_macros |= definition.is_macro
            self._reach.clear()
            self._sizes.clear()

    def _read_define(self, text: str, scope: Scope) -> None:
        if match := re.match(r"#\s*define\s+([\w$]+)(\([^)]*\))?(.*)", text):
            # A leading "#" is an immediate or a stringified argument here, never a comment.
            body = lex(match[3].strip().lstrip("#"), "", "aarch64").statements
            self._define(match[1], _macro(scope, body, set(_PIECE.findall(match[2] or ""))))

    def _read_template(self, source: Source, start: int, stop: int, scope: Scope) -> None:
        body = source.statements[start:stop]
        head = body[0]
        if head.word == ".macro":
            self._define(_assigned(head), _macro(scope, body[1:], set()))
            for index, inner in enumerate(body):
                if index and inner.word == ".macro":
                    end = _template_end(body, index)
                    self._define(_assigned(inner), _macro(scope, body[index + 1 : end], set()))
        else:  # a repeat is a nameless macro that is called on the spot
            self._define("$repeat", _macro(scope, body, set()))
            self._call(source, start, f"$repeat {head.text}", scope)
            del self.table["$repeat"]
            self._reach.clear()

    def _call(self, source: Source, index: int, text: str, scope: Scope) -> None:
        """Whatever a macro defines is defined where it is called."""
        used = [one for group in self._used(text).values() for one in group]
        if used and self._size(text, 0) > MAX_EXPANSION:
            raise InputError(
                f"{source.place(index)}: this expands to more than the limit of "
                f"{MAX_EXPANSION:,} statements"
            )
        if names := set[str]().union(*(one.defines for one in used)):
            variable = any(one.is_variable or one.scope != scope[: len(one.scope)] for one in used)
            mentions = " ".join(sorted(_names(self.expanded(text)) & self._values()))
            for name in names | (
                _names(text) - {source.statements[index].word} if "\\" in names else set()
            ):
                self._define(name, Definition(scope, mentions, is_variable=variable))

    def _values(self) -> set[str]:
        return {name for name, group in self.table.items() if not group[0].is_macro}

    def _size(self, text: str, depth: int) -> int:
        """An estimate from below of the statements in the expansion of `text`."""
        size = 0
        for name in _PIECE.findall(text) if depth < MAX_NESTING else ():
            if name in self.table and name not in self._sizes:
                self._sizes[name] = 0  # recursion is for the assembler's own limit to stop
                self._sizes[name] = min(
                    sum(repeats * self._size(call, depth + 1) for repeats, call in one.calls)
                    for one in self.table[name]
                )
            size += self._sizes.get(name, 0)
        return max(size, 1)

    def _include(
        self, source: Source, statement: Statement, scope: Scope, parents: tuple[Path, ...]
    ) -> None:
        name = re.search(r'"(.*)"|<(.*)>', statement.text)
        if not name or len(parents) > MAX_NESTING:
            self.unknown_include = True
            return
        folders = (*(parent.parent for parent in parents[-1:]), Path(), *self.assembler.include)
        for path in (folder / (name[1] or name[2] or "") for folder in folders):
            path = path.resolve()
            if path.is_file() and path not in parents and (path, scope) not in self._seen:
                self._seen.add((path, scope))
                inner = lex(read_text(path), str(path), self.isa_name, statement.word != ".include")
                self.included += inner.statements
                self.read(inner, scope, (*parents, path))


def read_definitions(source: Source, isa_name: str, assembler: Assembler) -> Definitions:
    definitions = Definitions(isa_name, assembler)
    for option in assembler.define:
        name, _, value = option.partition("=")
        definitions.table[name] = [Definition((), value, is_variable=True)]
    definitions.read(source)
    return definitions


def _names(text: str) -> set[str]:
    """The assembler's macros and register aliases ignore case, and are filed in lower case."""
    names = {*WORD.findall(text), *_PIECE.findall(text)}
    return names | {name.lower() for name in names}


def _assigned(statement: Statement) -> str:
    rest = (
        statement.text
        if statement.word == "="
        else statement.text.lstrip("# \t").split(None, 1)[-1]
    )
    name = re.split(r"[\s,=]", rest, maxsplit=1)[0]
    is_symbol = statement.word in _SYMBOL_WORDS and ".req" not in statement.text.lower()
    return name if is_symbol else name.lower()


def _has_include_guard(statements: Sequence[Statement]) -> bool:
    if [one.word for one in (*statements[:2], *statements[-1:])] != [
        "#ifndef",
        "#define",
        "#endif",
    ]:
        return False
    depth = 0
    for statement in statements[:-1]:
        depth += statement.word.startswith("#if") - (statement.word == "#endif")
        if depth == 0 or (depth == 1 and statement.word.startswith("#el")):
            return False
    # A guard defines nothing but itself; `#ifndef N / #define N 4` is a default to override.
    return statements[1].text.split()[-1] == statements[0].text.split()[-1]


def _template_end(statements: Sequence[Statement], start: int) -> int:
    depth = 0
    for index in range(start, len(statements)):
        depth += TEMPLATE_DEPTH.get(statements[index].word, 0)
        if not depth:
            return index + 1
    return len(statements)


def _macro(scope: Scope, body: Sequence[Statement], parameters: set[str]) -> Definition:
    assigned = {_assigned(one) for one in body if one.word in _ASSIGNMENTS or one.word == ".macro"}
    return Definition(
        scope,
        "\n".join(one.text for one in body),
        is_macro=True,
        is_plain=all(_is_plain(one) for one in body),
        is_variable=any(_is_configurable(one) for one in body),
        defines=frozenset(
            "\\" if "\\" in name or name in parameters else name for name in assigned
        ),
        calls=tuple(_repeated(body)),
    )


def _is_plain(statement: Statement) -> bool:
    word = statement.word
    if not word or word == "=" or re.match(r"\S+:(?![:\w\[(])", statement.text):
        return False  # a label or an assignment
    is_directive = word[0] == "." and not statement.text.startswith(".L")
    return not is_directive or word in (".inst", ".insn") or bool(_PLAIN_DIRECTIVES.fullmatch(word))


def _is_configurable(statement: Statement) -> bool:
    """Whether this is a conditional that tests anything but the macro's own arguments."""
    if statement.kind is Kind.PREPROCESSOR or statement.word in (".ifdef", ".ifndef", ".ifnotdef"):
        return True
    if not statement.word.startswith((".if", ".elseif")) or statement.word in _TEXT_TESTS:
        return False
    return bool(re.search(r"(?<![\w\\])[A-Za-z_]", statement.text[len(statement.word) :]))


def _repeated(body: Iterable[Statement]) -> Iterator[tuple[int, str]]:
    """Each statement with the number of times that it is certain to be assembled."""
    counts: list[int] = []
    for statement in body:
        word, argument = statement.word, statement.text[len(statement.word) :].strip()
        if word in (".endr", ".endif"):
            del counts[-1:]
        elif word in (".rept", ".rep"):
            counts.append(int(argument) if re.fullmatch(r"[1-9]\d{0,99}", argument) else 1)
        elif word.startswith((".irp", ".if")):
            counts.append(int(word.startswith(".irp")))
        elif word not in TEMPLATE_DEPTH:
            yield prod(counts), statement.text
