"""Labels, and who refers to them."""

import re
from bisect import bisect_right
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import lru_cache
from typing import NamedTuple

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import DATA_WORDS, DECLARATIONS, NEUTRAL, SECTION_WORDS, STRING_WORDS
from pocsnet.asm.isa.instruction import Flow
from pocsnet.asm.macros import WORD
from pocsnet.asm.probe import Probe
from pocsnet.asm.source import NAME, Kind, Source

# The names that compilers give to labels that only debug data refers to.
_DEBUG_LABEL = re.compile(r"\.L(VL|B[BEI]|tmp|DL|M|CFI)\d+")
_LABEL = re.compile(rf"({NAME}++)(?=(\({NAME}++\))?)")  # C macros spell labels as in L(loop)
_QUOTED = re.compile(r'"([^"]*)"')
_SYMBOL = re.compile(rf'"[^"]*"|{NAME}+')
_PLAIN_BRANCH = re.compile(r"[\w.]+ (?:#?\w+,)*([\w.$]+)")
_LLVM_SIZE = re.compile(r'\.size\s+"?(.+?)"?, \.Lfunc_end\d+-"?\1"?')
_NUMERIC = re.compile(r"(\d+)([bf])")
_ANCHOR_USE = re.compile(r"%(?:pcrel_lo|tlsdesc_\w+_lo|tlsdesc_call)\(\s*$")


class Use(Flag):
    BRANCH = auto()
    ANCHOR = auto()  # RISC-V's %pcrel_lo names the instruction that made the upper half
    CODE = auto()  # an instruction takes its address
    DATA = auto()


_BRANCH = Use.BRANCH
_DIRECT = (Flow.BRANCH, Flow.JUMP, Flow.CALL)


class Reference(NamedTuple):
    """Statement `source` names the label at statement `target`; `.` names its own statement."""

    source: int
    target: int
    use: Use
    offset: int | None = 0  # bytes added to the label; None if they are not a plain number


@dataclass
class Labels:
    in_code: bytearray  # by statement: whether an instruction is what follows
    exported: frozenset[str]  # the global symbols that the file defines
    undefined: frozenset[str]  # the symbols that the assembler left to other files
    places: dict[str, list[int]] = field(default_factory=dict)  # numeric labels repeat
    functions: dict[int, str] = field(default_factory=dict)  # by the statement of its label
    # The functions that a compiler wrote: they jump through tables, and return to their callers.
    compiled: set[str] = field(default_factory=set)
    references: list[Reference] = field(default_factory=list)
    uses: dict[int, Use] = field(default_factory=dict)
    targets: dict[int, int] = field(default_factory=dict)  # the label of each direct branch or call
    debug_only: set[int] = field(default_factory=set)
    anchors: set[int] = field(default_factory=set)
    unplaced: frozenset[str] = frozenset()  # symbols in code that macros or assignments define
    adds_to_unplaced: int | None = None  # a statement that gives an offset from one of those

    def add(self, reference: Reference) -> None:
        source, target, use, offset = reference
        self.references.append(reference)
        if use is _BRANCH and offset == 0:
            self.targets[source] = target
        if self.uses.setdefault(target, use) is not use:
            self.uses[target] |= use

    def resolve(self, name: str, at: int) -> list[int]:
        """The statements that `name` can mean at statement `at`; conditionals may give several."""
        if name == ".":
            return [at]
        if not name[0].isdigit():
            return self.places.get(name, [])
        if numeric := _NUMERIC.fullmatch(name):
            places = self.places.get(numeric[1], [])
            cut = bisect_right(places, at)
            return places[cut : cut + 1] if numeric[2] == "f" else places[max(cut - 1, 0) : cut]
        return []


def read_labels(source: Source, probed: Probe, definitions: Definitions) -> Labels:
    in_code = bytearray(source.mask(Kind.INSTRUCTION, Kind.TEMPLATE).data)
    labels = Labels(in_code, probed.exported, probed.undefined)
    _find_labels(source, labels)
    labels.unplaced = probed.in_code.difference(labels.places)
    _find_macro_functions(source, probed, labels)
    _find_references(source, probed, labels, definitions)
    for statement in definitions.included:
        for name in WORD.findall(statement.text) if statement.word not in _NO_REFERENCES else ():
            labels.uses |= dict.fromkeys(
                labels.places.get(name, ()) if name[0] > "9" or name[0] == "." else (), Use.DATA
            )
    anchor, pasted = Use.ANCHOR, definitions.pasted(labels.places)
    for name, places in labels.places.items():
        if places[0] not in labels.uses and _DEBUG_LABEL.fullmatch(name) and name not in pasted:
            labels.debug_only.update(places)
        elif labels.uses.get(places[0]) is anchor and name.startswith(".L"):
            labels.anchors.update(places)
    return labels


_NO_REFERENCES = NEUTRAL | STRING_WORDS | SECTION_WORDS | {".attribute", ".include"}


def _find_labels(source: Source, labels: Labels) -> None:
    declared: set[str] = set()
    code_follows = is_past_label = is_gcc = False
    label, directive, done = Kind.LABEL, Kind.DIRECTIVE, len(source.statements)
    others = list(source.where(~source.mask(Kind.INSTRUCTION, Kind.TEMPLATE)))
    for index, statement in reversed(others):
        if index + 1 < done:  # what lies between is code
            code_follows, is_past_label = True, False
        kind, word, done = statement.kind, statement.word, index
        if kind is label:
            labels.places.setdefault(statement.text.strip('"'), []).append(index)
            is_past_label = True
        elif word in DECLARATIONS:
            declared.update(name.strip('"') for name in _SYMBOL.findall(statement.text)[1:])
        elif word == ".size" and (found := _LLVM_SIZE.fullmatch(statement.text)):
            labels.compiled.add(found[1])
        elif kind is directive and word not in NEUTRAL and not _KEEPS_PLACE.match(word):
            # Data that runs straight into an instruction is an instruction, spelled in bytes.
            code_follows = code_follows and not is_past_label and word in DATA_WORDS
            is_gcc = is_gcc or (word == ".ident" and '"GCC: ' in statement.text)
        labels.in_code[index] = code_follows
    named = []
    for name, places in labels.places.items():
        places.reverse()
        if name in labels.compiled or not (name.startswith(".L") or name.isdigit() or "(" in name):
            named += [(place, name) for place in places if labels.in_code[place]]
    named.sort()
    labels.functions = {
        place: name for place, name in named if name in declared or place == named[0][0]
    }
    if is_gcc:  # it marks all assembly that it did not write, as LLVM does only within functions
        labels.compiled = {"", *labels.functions.values()}


def _find_macro_functions(source: Source, probed: Probe, labels: Labels) -> None:
    """Functions opened as in `ENTRY(name)`: the first macro call that names an exported symbol."""
    unplaced = set(probed.exported) - labels.places.keys()
    for index, statement in source.where(source.mask(Kind.INSTRUCTION) & ~probed.has_step):
        for name in unplaced.intersection(WORD.findall(statement.text)[1:2]):
            labels.functions[index] = name
            unplaced.remove(name)
    labels.functions = dict(sorted(labels.functions.items()))


def _find_references(
    source: Source, probed: Probe, labels: Labels, definitions: Definitions
) -> None:
    may_refer = source.mask(Kind.INSTRUCTION, Kind.DIRECTIVE, Kind.TEMPLATE) & ~probed.has_step
    may_refer[[index for index, step in probed.notable.items() if step.symbolic]] = True
    for index, statement in source.where(may_refer):
        step = probed.steps[index]
        if step is None:
            if statement.word in _NO_REFERENCES:
                continue
            use = Use.DATA if statement.kind is Kind.DIRECTIVE else Use.CODE
        elif step.flow in _DIRECT:
            use, name = _BRANCH, _plain_target(step.symbolic)
            places = labels.places.get(name, []) if name else []
            if len(places) == 1 and not definitions.has_macros:
                labels.add(Reference(index, places[0], use))
                continue
        else:
            use = Use.CODE
        for reference in _references(statement.text, index, use, labels, definitions):
            labels.add(reference)


@lru_cache(maxsize=1 << 16)
def _plain_target(branch: str) -> str | None:
    """The last operand of a branch if that is just a name, as nearly all are."""
    found = _PLAIN_BRANCH.fullmatch(branch)
    return found[1] if found and not found[1][0].isdigit() else None


_KEEPS_PLACE = re.compile(r"=|\.(set|equ|if|else|endif|reloc|unreq)")
_SIZE = re.compile(r"\.size\b.*")
_BEFORE = re.compile(r"(\w\s*)?([-+])[\s(]*$")
_AFTER = re.compile(r"(?:@\w+)?[\s)]*([-+])\s*(\(?)\s*([\w.$]*)\s*([-+*/<>&|]?)")


def _references(
    text: str, index: int, use: Use, labels: Labels, definitions: Definitions
) -> Iterator[Reference]:
    called = definitions.macros_of(text)
    added_to = len(text) if any(one.adds_to_argument for one in called) else 0
    if called:
        text = _SIZE.sub("", definitions.expanded(text))
    for name, start, end in _names(text, labels):
        targets = labels.resolve(name, index)
        if not (targets or name in labels.unplaced):
            continue
        before = text[max(start - 32, 0) : start]
        kind = Use.ANCHOR if _ANCHOR_USE.search(before) else use
        offset = None if end <= added_to else _offset(before, text, end, definitions.table)
        if not targets and offset != 0:
            labels.adds_to_unplaced = index
        for target in targets:
            yield Reference(index, target, kind, offset)


def _names(text: str, labels: Labels) -> Iterator[tuple[str, int, int]]:
    """Whatever may name a label, with its start and end."""
    places = labels.places
    for quoted in _QUOTED.finditer(text) if '"' in text else ():
        if quoted[1] in places:  # any other may be the argument of a macro
            yield quoted[1], *quoted.span()
            text = text.replace(quoted[0], " " * len(quoted[0]), 1)
    for match in _LABEL.finditer(text):
        name, argument = match.groups()
        name = name + argument if argument and name + argument in places else name
        if bare := name.removeprefix("$"):  # AT&T's mark of an immediate
            yield bare, match.start(), match.start() + len(name)


def _offset(before: str, text: str, end: int, constants: Container[str]) -> int | None:
    """What is added to the label that ends at `text[end]`. A difference of labels adds nothing."""
    sign = _BEFORE.search(before)
    if sign and sign[2] == "+":
        return None
    after = _AFTER.match(text, end)
    if not after or (sign and sign[1]):
        return 0
    operator, parenthesis, operand, more = after.groups()
    is_label = _NUMERIC.fullmatch(operand) or not (
        operand[:1] in "0123456789" or operand in constants
    )
    if operator == "-" and is_label:
        return None if more in ("+", "-") else 0
    if parenthesis or more or not re.fullmatch(r"[1-9]\d{0,8}|0x[\da-fA-F]{1,8}|0", operand):
        return None
    return int(operator + operand, 0)
