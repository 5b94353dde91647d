"""Call frame directives: what they say, and where they go in a reordered block."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import INCLUDES
from pocsnet.asm.isa.instruction import EVERYTHING, NO_REGISTER
from pocsnet.asm.isa.target import Target
from pocsnet.asm.macros import Scope
from pocsnet.asm.source import Kind, Source, Statement
from pocsnet.asm.step import Step, stores


class Says(Enum):
    FRAME = auto()  # the frame's address, as the stack or frame pointer plus an offset
    SAVED = auto()  # that a register is saved in the frame
    RESTORED = auto()  # that a register holds its caller's value
    REMEMBER = auto()  # nothing; it takes a copy of the rules so far


@dataclass(frozen=True, slots=True)
class Rule:
    says: Says
    registers: int  # the register; for the frame, its base register before and after


_WORDS = {
    ".cfi_def_cfa": Says.FRAME,
    ".cfi_def_cfa_register": Says.FRAME,
    ".cfi_def_cfa_offset": Says.FRAME,
    ".cfi_adjust_cfa_offset": Says.FRAME,
    ".cfi_offset": Says.SAVED,
    ".cfi_restore": Says.RESTORED,
    ".cfi_remember_state": Says.REMEMBER,
}
_OTHER_PLACES = (".cfi_register", ".cfi_val_offset", ".cfi_val_encoded_addr", ".cfi_escape")
_SETS_BASE = (".cfi_def_cfa", ".cfi_def_cfa_register")
_SETS_FRAME = {word for word, says in _WORDS.items() if says is Says.FRAME}
# Those that leave the base register alone, and put no register anywhere but in the frame.
_ORDINARY = re.compile(
    r"\.cfi_(startproc|endproc|sections|personality|lsda|signal_frame|undefined|same_value|restore"
    r"|(def_cfa_|adjust_cfa_|rel_)?offset|window_save|negate_ra_state|b_key_frame|return_column)"
)
_DIRECTIVE = re.compile(r"\.cfi_\w*")
_INCLUDE = re.compile(r"[.#]\s*(include|import)")
_FRAME_ESCAPE = re.compile(r"0x0*(c|d|f|12)|1[2358]")  # DW_CFA_def_cfa and its kin
_EXPRESSIONS = (0x0F, 0x10, 0x16)  # DW_CFA_def_cfa_expression, expression and val_expression
_ARGUMENTS_SIZE, _FIRST_BASE = 0x2E, 0x70  # DW_CFA_GNU_args_size and DW_OP_breg0
_LOOKAHEAD = 256  # statements between a directive and a later step that it may describe

Steps = Sequence[Step | None]  # by statement


class _Frame(NamedTuple):
    """How the frame's address is found."""

    bases: int  # the registers on which it may depend; none outside a function
    offset: int | None = None  # from that register, if known


class _Directive(NamedTuple):
    statement: int
    rule: Rule | None  # if it can move
    frame: _Frame  # after it
    sets_frame: bool
    watched: int  # the registers through which the function's rules so far find saved ones
    depth: int  # how far below the frame's address the lowest saved register is said to lie


class _Slots:
    """Where the directives so far say that registers are saved."""

    def __init__(self, isa: Target) -> None:
        self.isa, self.depths, self.remembered = isa, dict[int, int](), list[dict[int, int]]()

    @property
    def depth(self) -> int:
        return max(self.depths.values(), default=0)

    def follow(self, word: str, text: str, frame: _Frame) -> None:
        if word == ".cfi_startproc":
            self.depths, self.remembered = {}, []
        elif word == ".cfi_remember_state":
            self.remembered.append(self.depths.copy())
        elif word == ".cfi_restore_state" and self.remembered:
            self.depths = self.remembered.pop()
        elif word in (".cfi_offset", ".cfi_rel_offset"):
            name, *_, place = _operands(word, text) * 2
            start = (frame.offset or 0) * (word == ".cfi_rel_offset")
            self.depths[_register(name, self.isa)] = start - (_number(place) or 0)
        elif word in (".cfi_restore", ".cfi_undefined", ".cfi_same_value"):
            for name in _operands(word, text):
                self.depths.pop(_register(name, self.isa), None)


def read_rules(
    source: Source, isa: Target, steps: Steps, definitions: Definitions
) -> dict[int, Rule]:
    """The directives that are understood well enough to move, by statement."""
    return {
        index: rule
        for index, rule, *_ in _directives(source, isa, definitions)
        if rule and _anticipated(rule, index, steps) is None
    }


def undescribed(
    source: Source, isa: Target, steps: Steps, definitions: Definitions, movable: Container[int]
) -> Iterator[int]:
    """The steps that bound a stretch in which the directives may not match the frame.

    No backtrace works from there, so nothing may move into it. `movable` has the directives that
    lie within a block, and so can follow their step.
    """
    directives = {one.statement: one for one in _directives(source, isa, definitions)}
    for index, rule, *_ in directives.values():
        if rule and (cause := _anticipated(rule, index, steps)) is not None:
            yield cause
    frame, watched, is_behind = _Frame(0), 0, False
    indices = [index for index, step in enumerate(steps if directives else ()) if step]
    for index, stop in pairwise([-1, *indices, len(steps)]):
        step = steps[index] if index >= 0 else None
        if step and step.writes & watched and not step.flow:
            yield index
        if stop == index + 1 and not _changes(step, frame):
            continue
        following = [directives[at] for at in range(index + 1, stop) if at in directives]
        before, frame = frame, following[-1].frame if following else frame
        watched = following[-1].watched if following else watched
        setter = next((one.statement for one in following if one.sets_frame), None)
        if step and _changes(step, before):
            is_matched = setter is not None and _agree(step, before, frame)
            is_matched = is_matched and not _is_released(following[-1], isa)
            is_doubtful = is_behind or (
                setter is not None and _moves(steps, stop, frame, directives)
            )
            yield from [index] * (is_doubtful or not is_matched or setter not in movable)
            is_behind = not is_matched
        elif setter is not None:
            if step and not step.flow and (is_behind or _moves(steps, stop, frame, directives)):
                yield index
            is_behind = False


def _is_released(directive: _Directive, isa: Target) -> bool:
    """Whether a register is said to lie where a signal may overwrite it."""
    bases, offset = directive.frame
    is_known = bases == 1 << isa.stack_pointer and offset is not None
    return is_known and directive.depth > (offset or 0) + isa.abi.red_zone


def _changes(step: Step | None, frame: _Frame) -> bool:
    return bool(step and step.writes & frame.bases and not step.flow)


def _moves(steps: Steps, index: int, frame: _Frame, directives: Mapping[int, _Directive]) -> bool:
    """Whether a step moves the frame with no word of it after, so that one before may mean it."""
    step = steps[index] if index < len(steps) else None
    after = takewhile(lambda at: not steps[at], range(index + 1, len(steps)))
    return _changes(step, frame) and not any(
        directives[at].sets_frame for at in after if at in directives
    )


def _agree(step: Step, before: _Frame, after: _Frame) -> bool:
    """Whether the directives after a step can account for what it does to the base register."""
    if before.bases != after.bases or before.offset is None or after.offset is None:
        return True
    writers = [one for one in step.instructions if one.writes & before.bases]
    amounts = [
        move.offset
        for one in writers
        for move in one.moves
        if move.result == move.source and before.bases >> move.result & 1
    ]
    if len(amounts) != len(writers):
        return before.offset != after.offset
    return before.offset == after.offset + sum(amounts)


def _anticipated(rule: Rule, index: int, steps: Steps) -> int | None:
    """The step that saves or restores a register only after the directive that says so."""
    if rule.says in (Says.SAVED, Says.RESTORED):
        for at in range(index, min(index + _LOOKAHEAD, len(steps))):
            if step := steps[at]:
                is_base = rule.says is Says.SAVED and _addresses_through(step, rule.registers)
                if makes_true(step, rule) and not (step.barrier or step.flow or is_base):
                    return at
                if step.flow or step.writes & rule.registers:
                    break
    return None


def _addresses_through(step: Step, registers: int) -> bool:
    bases = (access.base for one in step.instructions for access in one.accesses)
    return any(base != NO_REGISTER and registers >> base & 1 for base in bases)


def _directives(source: Source, isa: Target, definitions: Definitions) -> Iterator[_Directive]:
    """In order, with the macro calls, repeats and includes that may hold some."""
    hidden, entry = _hidden(source, definitions), _entry(isa)
    frame, remembered, scope = _Frame(0), list[_Frame](), Scope()
    is_unusual, may_be_closed, watched, slots = False, True, 0, _Slots(isa)
    for index in sorted([*hidden, *(index for index, _ in source.select(Kind.UNWIND))]):
        word, text = source.statements[index].word, source.statements[index].text
        words, before, rule = hidden.get(index, {word}), frame, None
        may_be_closed |= ".cfi_endproc" in words
        if ".cfi_startproc" in words and (may_be_closed or index not in hidden):
            frame, remembered, scope = entry, [], definitions.scope_of(index)
            is_unusual, may_be_closed, watched = False, False, 0
        if index in hidden:
            frame = _Frame(frame.bases or entry.bases)
            if not all(map(_ORDINARY.fullmatch, words)):
                frame, remembered, is_unusual = _Frame(EVERYTHING), [], True
                watched = watched if words.isdisjoint(_OTHER_PLACES) else EVERYTHING
        elif word == ".cfi_restore_state":
            frame = remembered.pop() if remembered else _Frame(EVERYTHING)
        elif word == ".cfi_endproc":
            frame, watched = _Frame(0), 0
        elif word not in (".cfi_startproc", ".cfi_sections"):
            remembered += [frame] * (word == ".cfi_remember_state")
            # A fragment that another file includes has no start of its own.
            rule, frame = _rule(word, text, frame if frame.bases else _Frame(entry.bases), isa)
            # `place_rules` assumes that a saved register is in a stack slot.
            is_unusual |= word in _OTHER_PLACES
            watched |= _holders(word, text, isa)
            if rule and is_unusual and rule.says in (Says.SAVED, Says.RESTORED):
                rule = None
        if frame != before and before.bases and definitions.scope_of(index) != scope:
            frame = _Frame(frame.bases | before.bases)  # other definitions may leave it out
        sets_frame = frame != before or not _SETS_FRAME.isdisjoint(words)
        slots.follow(".cfi_startproc" if ".cfi_startproc" in words else word, text, frame)
        yield _Directive(index, rule, frame, sets_frame, watched, slots.depth)


def _entry(isa: Target) -> _Frame:
    """A call that has no link register pushes its return address."""
    return _Frame(1 << isa.stack_pointer, 8 * (isa.abi.link is None))


def _hidden(source: Source, definitions: Definitions) -> dict[int, set[str]]:
    """The directives that each macro call, repeat and include may bring."""

    @cache
    def words(text: str) -> set[str]:
        whole = definitions.expanded(text).lower()
        return {*_DIRECTIVE.findall(whole), *[".include"] * bool(_INCLUDE.search(whole))}

    def is_executed(one: Statement) -> bool:
        return one.kind is not Kind.DEFINITION and (one.word[:1] != "#" or one.word in INCLUDES)

    kinds = [Kind.TEMPLATE]
    if definitions.has_macros or definitions.included:
        kinds += [Kind.INSTRUCTION, Kind.DIRECTIVE, Kind.PREPROCESSOR, Kind.LABEL]
    included = set[str]().union(*(words(x.text) for x in definitions.included if is_executed(x)))
    found = {index: words(one.text) for index, one in source.select(*kinds) if is_executed(one)}
    whole = (
        (index, (one | included if ".include" in one else one) - {".include"})
        for index, one in found.items()
    )
    return {index: one for index, one in whole if one}


@lru_cache(maxsize=1 << 12)
def _rule(word: str, text: str, before: _Frame, isa: Target) -> tuple[Rule | None, _Frame]:
    """What a directive says, if it can move, and the frame after it."""
    says, (bases, offset) = _WORDS.get(word), before
    operands = _operands(word, text)
    register, number = _register(operands[0], isa), _number(operands[-1])
    if word in _SETS_BASE:
        bases = EVERYTHING if register == NO_REGISTER else 1 << register
    if word in (".cfi_def_cfa", ".cfi_def_cfa_offset"):
        offset = number
    elif word == ".cfi_adjust_cfa_offset":
        offset = None if offset is None or number is None else offset + number
    elif word == ".cfi_escape" and _FRAME_ESCAPE.fullmatch(operands[0]):
        return None, _Frame(_expression_bases([*map(_number, operands)], isa) or EVERYTHING)
    after = _Frame(bases, offset)
    if not says or not {bases, before.bases} <= {1 << isa.stack_pointer, 1 << isa.frame_pointer}:
        return None, after
    if says is Says.FRAME:
        return Rule(says, bases | before.bases), after
    if says is Says.REMEMBER:
        return Rule(says, 0), after
    is_understood = register != NO_REGISTER and len(operands) == 1 + (says is Says.SAVED)
    return Rule(says, 1 << register) if is_understood else None, after


def _holders(word: str, text: str, isa: Target) -> int:
    """The registers in which, or through which, a directive says that another is saved."""
    if word == ".cfi_register":
        register = _register(_operands(word, text)[-1], isa)
        return EVERYTHING if register == NO_REGISTER else 1 << register
    if word != ".cfi_escape" or _FRAME_ESCAPE.fullmatch(_operands(word, text)[0]):
        return 0
    codes = [*map(_number, _operands(word, text))]
    return 0 if codes[0] == _ARGUMENTS_SIZE else _expression_bases(codes, isa)


def _expression_bases(codes: Sequence[int | None], isa: Target) -> int:
    """The registers that a rule which is spelled in bytes may depend on."""
    if codes[0] not in _EXPRESSIONS or None in codes:
        return EVERYTHING
    named = {one for code, one in enumerate(isa.dwarf[:32], _FIRST_BASE) if code in codes[2:]}
    return sum(1 << one for one in named - {NO_REGISTER})


def _operands(word: str, text: str) -> list[str]:
    return [one.strip() for one in text[len(word) :].lower().split(",")]


def _number(operand: str) -> int | None:
    return int(operand, 0) if re.fullmatch(r"-?(0|[1-9]\d{0,18}|0x[\da-f]+)", operand) else None


def _register(operand: str, isa: Target) -> int:
    if operand.isdecimal():
        return isa.dwarf[int(operand)] if int(operand) < len(isa.dwarf) else NO_REGISTER
    register = isa.register(operand)
    return NO_REGISTER if register is None else register


def makes_true(step: Step, rule: Rule) -> bool:
    """Whether `rule` can describe the effect of `step`, and so must come after it."""
    if rule.says is Says.SAVED:
        return bool(step.reads & rule.registers) and stores(step)
    return bool(step.writes & rule.registers)


def causes_of(steps: Sequence[Step], rule: Rule) -> list[int]:
    """Which of the steps before a rule it may describe. A save may store a copy of its register."""
    found, copies = [], rule.registers * (rule.says is Says.SAVED)
    for at, step in enumerate(steps):
        if makes_true(step, rule) or (step.reads & copies and stores(step)):
            found.append(at)
        elif copies:
            copies = copies | step.writes if step.reads & copies else copies & ~step.writes
    return found


def _outdates(step: Step, rule: Rule, isa: Target) -> bool:
    """Whether the rule that `rule` replaces can be false after `step`."""
    if rule.says is Says.SAVED:
        return bool(step.writes & rule.registers)
    if rule.says is Says.RESTORED:
        return bool(step.writes >> isa.stack_pointer & 1) or stores(step)
    return rule.says is Says.FRAME


def place_rules(
    steps: Sequence[Step], rules: Sequence[tuple[int, Rule]], order: Sequence[int], isa: Target
) -> list[int]:
    """How many steps precede each directive once the block is in `order`.

    `rules` gives that number for the input. A directive goes after whatever makes it true, and
    before whatever makes its predecessor false. The register and memory dependences keep that
    window open, so unwind data adds no edges, and -g does not change the schedule.

    A rule for the frame that the step before it does not explain may be meant for a later one. So
    it stays behind all the steps that it followed, unless the frame changes first.
    """
    position = {step: place for place, step in enumerate(order)}
    places: list[int] = []
    for before, rule in rules:
        causes = causes_of(steps[:before], rule)
        earliest = max((position[j] + 1 for j in causes), default=0)
        if rule.says is Says.FRAME and before - 1 not in causes:
            passed = max((position[j] + 1 for j in range(before)), default=0)
            changes = (position[j] for j in order[earliest:passed] if makes_true(steps[j], rule))
            earliest = latest = next(changes, passed)
        else:
            later = (j for j in order[earliest:] if _outdates(steps[j], rule, isa))
            latest = next((position[j] for j in later), len(order))
        places.append(min(max([earliest, *places]), latest))
    return places
