"""Labels, and who refers to them."""

import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import lru_cache
from typing import NamedTuple

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import DATA_WORDS, DECLARATIONS, NEUTRAL, SECTION_WORDS, STRING_WORDS
from pocsnet.asm.hidden_labels import hidden_labels
from pocsnet.asm.isa.instruction import NOT_DESCRIBED, Flow
from pocsnet.asm.isa.target import Target
from pocsnet.asm.macros import WORD
from pocsnet.asm.probe import Probe
from pocsnet.asm.source import CODE_KINDS, NAME, Kind, Source

# The names that compilers give to labels that only debug data refers to.
_DEBUG_LABEL = re.compile(r"\.L(VL|B[BEI]|tmp|DL|M|CFI)\d+")
_LABEL = re.compile(rf"({NAME}++)(?=(\({NAME}++\))?)")  # C macros spell labels as in L(loop)
_QUOTED = re.compile(r'"([^"]*)"')
_SYMBOL = re.compile(rf'"[^"]*"|{NAME}+')
_PLAIN_BRANCH = re.compile(r"[\w.]+ (?:#?\w+,)*([\w.$]+)")
_FUNCTION_TYPE = re.compile(r'[\s,][@%#"]?(function|STT_FUNC)')
_INTEL = re.compile(r"\.intel_syntax|syntax=intel", re.I)
_NUMERIC = re.compile(r"(\d+)([bf])")


class Use(Flag):
    BRANCH = auto()
    ANCHOR = auto()  # the low half of a pc-relative pair names the instruction that made the upper
    CODE = auto()  # an instruction takes its address
    DATA = auto()
    UNSEEN = auto()  # an included file names it, or a macro may build its name


_BRANCH = Use.BRANCH
_DIRECT = (Flow.BRANCH, Flow.JUMP, Flow.CALL)


class Reference(NamedTuple):
    """Statement `source` names the label at statement `target`; `.` names its own statement."""

    source: int
    target: int
    use: Use


@dataclass
class Labels:
    in_code: bytearray  # by statement: whether an instruction is what follows
    may_be_intel: bool  # in that syntax, `$` is another name for `.`
    is_certain: Callable[[int, int], bool]  # `Definitions.accompanies`
    hidden: re.Pattern[str]  # matches the names of `hidden_labels`
    places: dict[str, list[int]] = field(default_factory=dict)  # numeric labels repeat
    functions: dict[int, str] = field(default_factory=dict)  # by the statement of its label
    references: list[Reference] = field(default_factory=list)
    uses: dict[int, Use] = field(default_factory=dict)
    targets: dict[int, int] = field(default_factory=dict)  # the label of each direct branch or call
    debug_only: set[int] = field(default_factory=set)
    anchors: set[int] = field(default_factory=set)

    def add(self, reference: Reference) -> None:
        source, target, use = reference
        self.references.append(reference)
        if use is _BRANCH:
            self.targets[source] = target
        if self.uses.setdefault(target, use) is not use:
            self.uses[target] |= use

    def names(self, text: str) -> list[str]:
        """Whatever in `text` may name a label."""
        quoted = (
            [name for name in _QUOTED.findall(text) if name in self.places] if '"' in text else []
        )
        whole = (
            name + argument if name + argument in self.places else name
            for name, argument in _LABEL.findall(text)
        )
        # A dollar sign marks an immediate in AT&T syntax.
        bare = (name.removeprefix("$") or "." * self.may_be_intel for name in whole)
        return [*quoted, *filter(None, bare)]

    def resolve(self, name: str, at: int) -> list[int]:
        """The statements that `name` can mean at statement `at`; conditionals may give several.

        Of numeric labels, the nearest comes last.
        """
        if name == ".":
            return [at]
        if not name[0].isdigit():
            return self.places.get(name, [])
        if numeric := _NUMERIC.fullmatch(name):
            places = self.places.get(numeric[1], [])
            cut = bisect_right(places, at)
            found: list[int] = []
            for number in range(cut, len(places)) if numeric[2] == "f" else reversed(range(cut)):
                found.append(places[number])
                if self.is_certain(places[number], at):
                    break
            return found[::-1]
        return []


def read_labels(source: Source, isa: Target, probed: Probe, definitions: Definitions) -> Labels:
    in_code = bytearray(source.mask(Kind.INSTRUCTION, Kind.TEMPLATE).data)
    directives = (one.word for _, one in source.select(Kind.DIRECTIVE, Kind.TEMPLATE))
    settings = {*directives, *definitions.indirect(), *definitions.assembler.command[1:]}
    may_be_intel = any(map(_INTEL.search, settings))
    labels = Labels(
        in_code, may_be_intel, definitions.accompanies, hidden_labels(source, definitions)
    )
    _find_labels(source, labels)
    _find_macro_functions(source, probed, labels)
    _find_references(source, isa, probed, labels, definitions)
    spellings = {name + way: name for name in labels.places if name.isdigit() for way in "bf"}
    unseen = {spellings.get(one, one) for one in definitions.pasted([*labels.places, *spellings])}
    for statement in definitions.included:
        if statement.word not in _NO_REFERENCES:
            names = WORD.findall(definitions.expanded(statement.text))
            unseen.update(name for name in names if not name[0].isdigit())
    for place in (place for name in unseen for place in labels.places.get(name, ())):
        labels.uses[place] = labels.uses.get(place, Use.UNSEEN) | Use.UNSEEN
    exported = probed.object.global_names(defined=True)
    neutral = {one.text for _, one in source.select(Kind.DIRECTIVE) if one.word in NEUTRAL}
    declared = {*WORD.findall(" ".join(neutral))}  # or measured, and in any branch
    may_be_for_debugger = not source.preprocessed or source.mask(Kind.LOCATION, Kind.DEBUG).any()
    for name, places in labels.places.items():
        if name in exported or name in declared:
            continue
        if may_be_for_debugger and places[0] not in labels.uses and _DEBUG_LABEL.fullmatch(name):
            labels.debug_only.update(places)
        elif labels.uses.get(places[0]) is Use.ANCHOR and name.startswith(".L"):
            labels.anchors.update(places)
    return labels


_NO_REFERENCES = NEUTRAL | STRING_WORDS | SECTION_WORDS | {".attribute", ".include"}


def _find_labels(source: Source, labels: Labels) -> None:
    declared, typed = set[str](), set[str]()
    code_follows = is_past_label = False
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
            declared.update(
                names := [name.strip('"') for name in _SYMBOL.findall(statement.text)[1:]]
            )
            typed.update(names[:1] if _FUNCTION_TYPE.search(statement.text) else ())
        elif kind is directive and word not in NEUTRAL and not _KEEPS_PLACE.match(word):
            # Data that runs straight into an instruction is an instruction, spelled in bytes.
            code_follows = code_follows and not is_past_label and word in DATA_WORDS
        labels.in_code[index] = code_follows
    named = []
    for name, places in labels.places.items():
        places.reverse()
        if name in typed or not (name.startswith(".L") or name.isdigit() or "(" in name):
            named += [(place, name) for place in places if labels.in_code[place]]
    named.sort()
    labels.functions = {
        place: name for place, name in named if name in declared or place == named[0][0]
    }
    for place, name in labels.functions.items():
        if name.startswith(".L"):  # directly after a function's label, it is that function's alias
            labels.functions[place] = labels.functions.get(place - 1, name)


def _find_macro_functions(source: Source, probed: Probe, labels: Labels) -> None:
    """Functions opened as in `ENTRY(name)`: the first macro call that names an exported symbol."""
    unplaced = set(probed.object.global_names(defined=True)) - labels.places.keys()
    for index, statement in source.where(source.mask(Kind.INSTRUCTION) & ~probed.has_step):
        for name in unplaced.intersection(WORD.findall(statement.text)[1:2]):
            labels.functions[index] = name
            unplaced.remove(name)
    labels.functions = dict(sorted(labels.functions.items()))


def _find_references(
    source: Source, isa: Target, probed: Probe, labels: Labels, definitions: Definitions
) -> None:
    may_refer = source.mask(*CODE_KINDS) & ~probed.has_step
    notable = probed.notable.items()
    may_refer[[at for at, step in notable if step.symbolic or step.barrier in NOT_DESCRIBED]] = True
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
        text = statement.text
        if definitions.has_macros:
            text = _SIZE.sub("", definitions.expanded(text))
        anchors = re.findall(isa.syntax.anchor, text)
        others = labels.names(re.sub(isa.syntax.anchor, " ", text) if anchors else text)
        for names, how in ((anchors, Use.ANCHOR), (others, use)):
            for target in (target for name in names for target in labels.resolve(name, index)):
                labels.add(Reference(index, target, how))


@lru_cache(maxsize=1 << 16)
def _plain_target(branch: str) -> str | None:
    """The last operand of a branch if that is just a name, as nearly all are."""
    found = _PLAIN_BRANCH.fullmatch(branch)
    return found[1] if found and not found[1][0].isdigit() else None


_KEEPS_PLACE = re.compile(r"=|\.(set|equ|if|else|endif|reloc|unreq)")
_SIZE = re.compile(r"\.size\b.*")
