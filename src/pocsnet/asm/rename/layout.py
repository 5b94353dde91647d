"""What stands between the blocks of a file, and how each label can be reached."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto

from pocsnet.asm.directives import NEUTRAL
from pocsnet.asm.labels import Reference, Use
from pocsnet.asm.macros import WORD, names_in
from pocsnet.asm.program import Program
from pocsnet.asm.rename.conventions import PRIVATE_HELPERS
from pocsnet.asm.source import NAME, Kind, Statement
from pocsnet.asm.step import Step

_SILENT = frozenset(
    {Kind.LABEL, Kind.LOCATION, Kind.UNWIND, Kind.DEBUG, Kind.FENCE, Kind.DEFINITION}
)
_NAMING = frozenset({"=", ".set", ".equ", ".equiv", ".unreq", ".purgem", "#define", "#undef"})
_EXPANDING = (Kind.INSTRUCTION, Kind.TEMPLATE)
_CODE_KINDS = (*_EXPANDING, Kind.PREPROCESSOR)
_CODE_WORDS = (".if", ".else", ".endif", ".include")
_EXPORTS = (".globl", ".global", ".weak")
_VARIANTS = (".variant_pcs", ".variant_cc")
_FAR_JUMPS = ("call", "tail", "jump")  # RISC-V spells these as auipc and jalr
_SYMBOL = re.compile(rf"{NAME}+(?:\({NAME}+\))?")  # a C macro may spell it, as in C(name)
_FUNCTION_TYPE = re.compile(r'[\s,][@%#"]?(function|STT_FUNC)')
_RESOLVER_TYPE = re.compile(r"gnu_indirect_function|STT_GNU_IFUNC")
_HERE = re.compile(r"[=,]\s*\.$")  # `name = .` is a label by another spelling
_PASTED_TARGET = re.compile(r"(?im)^\s*(bl?|call\w?|jmp|j|jal|tail)\s[^\n]*(\\|##)")


class Exposure(Enum):
    """Who else can reach a label."""

    POINTER = auto()  # code that follows the standard convention, or an indirect jump or call here
    HIDDEN = auto()  # code whose effects are not known


class Layout:
    def __init__(self, program: Program) -> None:
        self.program = program
        statements = program.source.statements
        self._firsts = [block.indices[0] for block in program.blocks]
        self._sections: dict[str, list[int]] = defaultdict(list)
        for number, first in enumerate(self._firsts):
            self._sections[statements[first].section].append(number)
        # Where control cannot be followed: data, section changes, and code that was not decoded.
        self._breaks = [
            index
            for index, statement in enumerate(statements)
            if not (program.steps[index] or _is_silent(statement))
        ]
        self.hidden_code = [index for index in self._breaks if _may_be_code(statements[index])]
        self.references: dict[int, list[Reference]] = defaultdict(list)
        for reference in program.labels.references:
            self.references[reference.source].append(reference)
        self.exported = self._labels([*self._declared(_EXPORTS), *program.labels.exported])
        self.typed = self._labels(self._declared((".type",), _FUNCTION_TYPE))
        self._resolvers = self._labels(self._declared((".type",), _RESOLVER_TYPE))
        # Functions that say that they follow another convention.
        self.variant_names = set(self._declared(_VARIANTS))
        self.variant_names.update(filter(PRIVATE_HELPERS.search, program.labels.functions.values()))
        self.variants = self._labels(self.variant_names)

    def leads_to(self, index: int) -> int | None:
        """The block that statement `index` leads to, unless something unknown is in between."""
        number = bisect_left(self._firsts, index)
        if number == len(self._firsts) or _any_between(self._breaks, index, self._firsts[number]):
            return None
        return number

    def block_of(self, index: int) -> int:
        """The block that holds an instruction."""
        return bisect_right(self._firsts, index) - 1

    def resumes_at(self, index: int) -> list[int]:
        """The first block after a statement, and the first that is in the same section."""
        number = bisect_right(self._firsts, index)
        neighbours = self._sections[self.program.source.statements[index].section]
        place = bisect_left(neighbours, number)
        return [*range(len(self._firsts))[number : number + 1], *neighbours[place : place + 1]]

    def hidden_before(self, number: int) -> set[Kind]:
        """The kinds of hidden code between a block and the one before it."""
        start = self.program.blocks[number - 1].stop if number else 0
        low, high = (bisect_left(self.hidden_code, at) for at in (start, self._firsts[number]))
        return {self.program.source.statements[index].kind for index in self.hidden_code[low:high]}

    def entered_unseen(self) -> Iterator[int]:
        """The blocks that a label may lead to through data or a change of section."""
        statements, uses = self.program.source.statements, self.program.labels.uses
        open_to_all = {self.leads_to(label) for label in self.exported}
        for label in self.exported | self.typed | uses.keys():
            for number in self.resumes_at(label) if self.leads_to(label) is None else ():
                # Constants often stand before a function, but then nothing branches to them.
                is_called = uses.get(label, Use.DATA) & Use.BRANCH
                is_near = statements[label].section == statements[self._firsts[number]].section
                if is_near and (is_called or number not in open_to_all):
                    yield number

    def ends_function(self, index: int) -> bool:
        """Whether a function is declared to end between the statement and the next break."""
        statements = self.program.source.statements
        for at in range(index + 1, len(statements)):
            if statements[at].word in (".size", ".cfi_endproc"):
                return True
            if not _is_silent(statements[at]):
                break
        return False

    def is_plain(self, index: int) -> bool:
        """Whether a statement is one instruction, so that its text shows where it can go."""
        step, word = self.program.steps[index], self.program.source.statements[index].word
        if step is None or word in self.program.definitions.table:
            return False
        mnemonics = [one.mnemonic for one in step.instructions]
        return len(mnemonics) == 1 or mnemonics[0] == "auipc"

    def is_direct(self, index: int, step: Step) -> bool:
        word = self.program.source.statements[index].word
        is_far = word in _FAR_JUMPS and len(step.instructions) == 2
        return self.is_plain(index) and (is_far or step.instructions[0].target is not None)

    def label_of(self, index: int) -> int | None:
        """The one label that a direct branch or call certainly goes to."""
        references = self.references.get(index, [])
        if len(references) != 1 or references[0].offset != 0 or references[0].target == index:
            return None
        label = references[0].target
        if label in self._resolvers:
            return None  # control goes to the function that it chooses
        is_numeric = self.program.source.statements[label].text.isdigit()
        if is_numeric and _any_between(self.hidden_code, *sorted((index, label))):
            return None  # a macro may define the same number in between
        return label

    def is_external(self, index: int, step: Step) -> bool:
        """Whether a direct branch or call names a symbol of another file, and nothing else."""
        text = step.symbolic
        is_defined = any(name in self.program.definitions.table for name in names_in(text))
        is_computed = "+" in text or "-" in text
        is_foreign = not self.program.labels.undefined.isdisjoint(WORD.findall(text)[1:])
        return is_foreign and not (index in self.references or is_defined or is_computed)

    def exposures(self, followed: set[int]) -> list[tuple[int, int | None, Exposure]]:
        """(label, the statement that names it, how), but for the branches in `followed`."""
        statements, labels = self.program.source.statements, self.program.labels
        found: list[tuple[int, int | None, Exposure]] = []
        for reference in labels.references:
            source, label = reference.source, reference.target
            if source in followed or reference.use is Use.ANCHOR:
                continue
            step = self.program.steps[source]
            is_address = step and self.is_plain(source) and not self.is_direct(source, step)
            is_pointer = reference.use is Use.DATA or (is_address and label in self.typed)
            found.append((label, source, Exposure.POINTER if is_pointer else Exposure.HIDDEN))
        included = " ".join(statement.text for statement in self.program.definitions.included)
        names = set(WORD.findall(included)) & labels.places.keys()
        names |= self.program.definitions.pasted(labels.places.keys() - labels.exported)
        if self._pastes_targets():
            names = set(labels.places)
        hidden = [label for name in sorted(names) for label in labels.places[name]]
        found += [(label, None, Exposure.HIDDEN) for label in hidden]
        return [one for one in found if _is_label(statements[one[0]])]

    def _pastes_targets(self) -> bool:
        """A macro that builds the name of a branch target can reach any label."""
        definitions, statements = self.program.definitions, self.program.source.statements
        texts = {one.text for one in set(statements) if one.kind in _EXPANDING}
        return any(
            ("\\" in (whole := definitions.expanded(text)) or "##" in whole)
            and _PASTED_TARGET.search(whole)
            for text in texts
        )

    def _declared(self, words: tuple[str, ...], kind: re.Pattern[str] | None = None) -> list[str]:
        """The names in these directives; with `kind`, the first name in those that it matches."""
        return [
            name
            for _, statement in self.program.source.select(Kind.DIRECTIVE)
            if statement.word in words and (not kind or kind.search(statement.text))
            for name in _SYMBOL.findall(statement.text)[1 : 2 if kind else None]
        ]

    def _labels(self, names: Iterable[str]) -> set[int]:
        return {label for name in names for label in self.program.labels.places.get(name, ())}


def _is_label(statement: Statement) -> bool:
    is_assigned = statement.word in _NAMING and bool(_HERE.search(statement.text))
    return statement.kind is Kind.LABEL or is_assigned


def _is_silent(statement: Statement) -> bool:
    word = statement.word
    return statement.kind in _SILENT or word in NEUTRAL or word in _NAMING


def _may_be_code(statement: Statement) -> bool:
    return statement.kind in _CODE_KINDS or statement.word.startswith(_CODE_WORDS)


def _any_between(ascending: list[int], start: int, stop: int) -> bool:
    return bisect_left(ascending, start) < bisect_left(ascending, stop)
