"""Macros, aliases and constants: what a statement may turn into under other definitions.

The probe shows one expansion of each statement. That is enough to move it only if every build
expands it the same way, and if the expansion defines nothing that other statements can see.
"""

import fnmatch
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from pocsnet.asm.assembler import Assembler
from pocsnet.asm.isa.target import Target
from pocsnet.asm.macros import (
    ANY,
    C_NAME,
    WORD,
    Definition,
    Scope,
    may_bring_statements,
    may_hold_label,
    names_in,
    subtracted,
)
from pocsnet.asm.reasons import Pin, Reason
from pocsnet.asm.source import Kind, Source, Statement

_PREDEFINED = re.compile(r"__\w+__")
_ARGUMENTS = re.compile(r"\w\s*\(([^\n]*)\)")  # up to the last parenthesis of a statement
_PLAIN_NAME = re.compile(r"(?<![\w\\])[A-Za-z_]\w*")
_STEERING = re.compile(r"\.(if|rep)", re.I)


class Brought(NamedTuple):
    """A statement of an included file."""

    site: int  # the statement of the main file that includes it
    scope: Scope
    statement: Statement


@dataclass
class Definitions:
    """Every definition of every name, in the branches that are not assembled too."""

    isa: Target
    assembler: Assembler
    is_preprocessed: bool  # then a -D may replace any name
    table: dict[str, dict[Definition, None]] = field(default_factory=dict)
    macros: dict[str, list[Definition]] = field(default_factory=dict)  # their part of `table`
    spellings: dict[str, set[str]] = field(default_factory=dict)  # of the assembler's macros
    included: list[Statement] = field(default_factory=list)  # in the order in which they are read
    labels: set[str] = field(default_factory=lambda: {"."})
    lengths: list[int] = field(default_factory=list)  # of each file's part of `included`
    files: set[Path] = field(default_factory=set)  # the real paths of the included files
    brought: list[Brought] = field(default_factory=list)  # those of them that may be assembled
    scopes: dict[int, Scope] = field(default_factory=dict)  # by the statement that starts each
    branches: int = 0  # of conditionals, in includes too
    configured: list[range] = field(default_factory=list)  # repeats that a definition may change
    doubt: Pin | None = None  # why any name may mean anything
    has_loose_fence: bool = False  # a macro or an include opens one, and leaves it open
    _compound: set[str] = field(default_factory=set)  # names that the preprocessor takes apart
    _pastes: set[str] = field(default_factory=set)
    _patterns: list[str] = field(default_factory=list)  # the names in `table` with ANY in them
    _fitting: dict[str, list[str]] = field(default_factory=dict)  # those that each name fits
    _reach: dict[str, list[str]] = field(default_factory=dict)

    @property
    def has_macros(self) -> bool:
        return bool(self.macros)

    def opaque(self, source: Source, kind: Kind = Kind.INSTRUCTION) -> dict[int, Pin]:
        """The statements of this kind whose expansion cannot be trusted, with the reason."""
        if self.doubt:
            return {index: self.doubt for index, _ in source.select(kind)}
        if not (self.has_macros or self.is_configurable):
            return {}
        found, scope, certain = {}, Scope(), self._certain_scopes()
        verdicts: dict[tuple[str, Scope], Pin | None] = {}
        for index, statement in enumerate(source.statements):
            scope = self.scopes.get(index, scope)
            if statement.kind is kind:
                key = (statement.text, scope)
                if key not in verdicts:
                    verdicts[key] = self._verdict(*key, certain)
                if verdict := verdicts[key]:
                    found[index] = verdict
        return found

    def conditional(self, source: Source) -> Iterator[int]:
        """The statements that other definitions may leave out, or bring in."""
        for start, stop in pairwise([*self.scopes, len(source.statements)]):
            yield from range(start, stop) if self.scopes[start] else ()
        yield from chain.from_iterable(self.configured)

    def unsure_includes(self) -> Iterator[Brought]:
        """The included statements that other definitions may leave out, bring in or change."""
        certain = self._certain_scopes() if self.brought else {}

        def varies(text: str) -> bool:
            return self._verdict(text, (), certain) == Pin(Reason.VARIABLE)

        return (one for one in self.brought if one.scope or varies(one.statement.text))

    def scope_of(self, index: int) -> Scope:
        """The branches of conditionals that enclose a statement."""
        count = bisect_right(self._scope_starts, index)
        return self.scopes[self._scope_starts[count - 1]] if count else ()

    def accompanies(self, index: int, other: int) -> bool:
        """Whether every build that assembles the other statement also assembles this one."""
        scope = self.scope_of(index)
        return self.scope_of(other)[: len(scope)] == scope

    @cached_property
    def _scope_starts(self) -> list[int]:
        return [*self.scopes]

    @cached_property
    def is_configurable(self) -> bool:
        """Whether other definitions may assemble something else."""
        defined = chain.from_iterable(self.table.values())
        return (
            self.is_preprocessed or bool(self.branches) or any(one.is_variable for one in defined)
        )

    @cached_property
    def counts_calls(self) -> bool:
        """Whether a macro uses the number of macro calls before it."""
        return any(
            re.search(r"\\[@+]", one.body) for one in chain.from_iterable(self.macros.values())
        )

    def line_users(self, source: Source) -> list[int]:
        """The statements whose meaning may depend on the number of their line."""
        every = chain.from_iterable(self.macros.values())
        if not any("__LINE__" in text for text in (source.text, *(one.body for one in every))):
            return []
        texts = (self.expanded(one.text) for one in source.statements)
        return [index for index, text in enumerate(texts) if "__LINE__" in text]

    def macros_of(self, text: str) -> list[Definition]:
        """Every macro that `text` can reach."""
        reached: dict[str, None] = {}
        for name in sorted(self.macros.keys() & self.defined_in(text)) if self.macros else ():
            if name not in self._reach:
                self._reach[name] = self._closure(name)
            reached |= dict.fromkeys(self._reach[name])
        return [one for name in reached for one in self.macros[name]]

    def indirect(self) -> Iterator[str]:
        """The statements of includes and macros."""
        yield from (one.text for one in self.included)
        for one in chain.from_iterable(self.macros.values()):
            yield from one.body.split("\n")

    def pasted(self, names: Collection[str]) -> set[str]:
        """Those of `names` that a macro may build from its arguments, as in `.quad case_\\n`."""
        return {name for pattern in self._pastes for name in fnmatch.filter(names, pattern)}

    def expanded(self, text: str) -> str:
        """`text`, followed by the bodies of those macros."""
        return "\n".join([text, *(one.body for one in self.macros_of(text))])

    def _verdict(self, text: str, scope: Scope, certain: dict[str, Scope | None]) -> Pin | None:
        needed = (certain[name] for name in self.defined_in(text))
        if _PREDEFINED.search(text) or any(_inner(scope, one) != scope for one in needed):
            return Pin(Reason.VARIABLE)
        called = self.macros_of(text)
        words = map(_first, _calls(text, called))
        if any(word not in self.spellings.get(word.lower(), {word}) for word in words):
            return Pin(Reason.VARIABLE)  # only GNU as ignores the case of a macro's name
        is_steered = any(_STEERING.search(one.body) for one in called)
        if self._is_measured(subtracted(text)) or (
            is_steered and "-" in self.expanded(text) and self._is_measured(_arguments(text))
        ):
            return Pin(Reason.VARIABLE)
        if self.is_preprocessed and self.is_chosen(text):
            return Pin(Reason.VARIABLE)
        may_define = may_bring_statements if called else may_hold_label  # after a continued line
        is_plain = all(one.is_plain for one in called) and not may_define(text)
        return None if is_plain else Pin(Reason.STATEFUL_MACRO)

    def is_chosen(self, text: str) -> bool:
        """Whether a name that a -D could replace decides what its macros expand to."""
        called = self.macros_of(text)
        own = [one for one in called if not one.is_for_preprocessor]
        is_pasted = any(_matches(self.table, paste) for one in own for paste in one.pastes)
        is_compared = any(one.compared for one in called)
        if not (is_pasted or is_compared):
            return self.selects(text)
        calls = (call for call in _calls(text, called) if self.macros_of(_first(call)))
        given = [
            name for call in calls for name in _PLAIN_NAME.findall(WORD.sub("", call, count=1))
        ]
        names = [*given, *(f"{one.compared} {one.defaults}" for one in called)]
        free = (name for name in names if is_compared or name not in self.table)
        return any(map(self._has_open_name, free)) or self.selects(text)

    def selects(self, text: str) -> bool:
        """Whether the preprocessor may paste an open name into that of a macro, and so choose one.

        Linux's `IS_ENABLED` does. No trace of the name is left for the assembler.
        """
        pasting = (one for one in self.macros_of(text) if "##" in one.body) if "(" in text else ()
        return (
            any(_matches(self.macros, paste) for one in pasting for paste in one.pastes)
            and not re.fullmatch(self.isa.syntax.branches, text.split()[0].lower())
            and any(map(self._has_open_name, _ARGUMENTS.findall(text)))
        )

    def _has_open_name(self, text: str) -> bool:
        """Whether it has or leads to a name that a -D could fill or empty."""
        values = (one.hollow for one in self.macros_of(text) if one.is_for_preprocessor)
        return any(
            self.isa.register(name.lower()) is None and not self.macros_of(name)
            for part in (text, *values)
            for name in _PLAIN_NAME.findall(part)
        )

    def is_constant(self, name: str) -> bool:
        """A macro that hides what it defines puts every name that it mentions into the table."""
        return name in self.table and name not in self.labels

    def _is_measured(self, names: Iterable[str]) -> bool:
        """Whether one of these subtracted names is a label, which other definitions may move."""
        stems = (name.partition(".")[0] or name for name in names)  # as in `{v0.4s-last.4s}`
        return self.is_configurable and any(
            not self.is_constant(stem) and self.isa.register(stem.lower()) is None for stem in stems
        )

    def _certain_scopes(self) -> dict[str, Scope | None]:
        """For each name, the conditionals within which it means the same in every build, if any."""
        certain: dict[str, Scope | None] = dict.fromkeys(self.table, ())
        users = defaultdict(set)
        for name, group in self.table.items():
            for one in group:
                varies = one.is_variable or bool(_PREDEFINED.search(one.body))
                varies = varies or self._is_measured(one.subtracts)
                varies = varies or (one.is_for_preprocessor and self.selects(one.hollow))
                certain[name] = _inner(certain[name], None if varies else one.scope)
                for used in (*self.defined_in(one.body), *(f" {paste}" for paste in one.pastes)):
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

    def defined_in(self, text: str) -> set[str]:
        names = names_in(text)
        found = {name for name in names if name in self.table}
        for name in names if self._patterns else ():
            if name not in self._fitting:
                self._fitting[name] = [one for one in self._patterns if _fits(name, one)]
            found.update(self._fitting[name])
        for name in names - found if not self.macros.keys().isdisjoint(found) else ():
            # The preprocessor replaces a part of a name too, as in `acc$MODE`.
            built = C_NAME.sub(lambda part: ANY if part[0] in self.macros else part[0], name)
            found.update(fnmatch.filter(self._compound, built) if built != name else ())
        return found

    def _closure(self, name: str) -> list[str]:
        reached, waiting = set(), {name}
        while waiting:
            reached.add(other := waiting.pop())
            for one in self.macros[other]:
                waiting |= self.macros.keys() & self.defined_in(one.body)
                for pasted in one.pastes:
                    waiting.update(_matches(self.macros, pasted))
            waiting -= reached
        return sorted(reached)

    def define(self, name: str, definition: Definition) -> None:
        if (ANY in name or name == "?") and name not in self.table:
            self._patterns.append(name)
            self._fitting.clear()
        if not C_NAME.fullmatch(name):
            self._compound.add(name)
        self._pastes |= definition.pastes
        group = self.table.setdefault(name, {})
        if definition.is_macro and definition not in group:
            self.macros.setdefault(name, []).append(definition)
            self._reach.clear()
        group[definition] = None

    def undefine(self, name: str) -> None:
        del self.table[name], self.macros[name]
        self._compound.discard(name)
        self._reach.clear()


def _calls(text: str, used: Sequence[Definition]) -> list[str]:
    """A call and the statements of the macros that it reaches; nothing if it reaches none."""
    return [text, *(call for one in used for _, call in one.calls)] if used else []


def _arguments(call: str) -> list[str]:
    return [name for name in WORD.findall(call)[1:] if not name.isdigit()]


def _first(call: str) -> str:
    return "".join(WORD.findall(call)[:1])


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
