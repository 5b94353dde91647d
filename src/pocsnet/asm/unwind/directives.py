"""Reading a file's directives in order, with the frame that they describe."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import INCLUDES
from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.isa.instruction import EVERYTHING, NO_REGISTER
from pocsnet.asm.isa.target import Target
from pocsnet.asm.macros import Scope
from pocsnet.asm.source import Kind, Source, Statement
from pocsnet.asm.unwind.rules import Rule, Says

_WORDS = {
    ".cfi_def_cfa": Says.FRAME,
    ".cfi_def_cfa_register": Says.FRAME,
    ".cfi_def_cfa_offset": Says.FRAME,
    ".cfi_adjust_cfa_offset": Says.FRAME,
    ".cfi_offset": Says.SAVED,
    ".cfi_restore": Says.RESTORED,
    ".cfi_remember_state": Says.REMEMBER,
}
_IN_FRAME = (".cfi_offset", ".cfi_rel_offset")
_IN_PLACE = (".cfi_restore", ".cfi_same_value")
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


class Frame(NamedTuple):
    """How the frame's address is found."""

    bases: int  # the registers on which it may depend; none outside a function
    offset: int | None = None  # from that register, if known


class Directive(NamedTuple):
    statement: int
    rule: Rule | None  # if it can move
    claim: Rule | None  # that a register is saved or restored, even if it cannot move
    frame: Frame  # after it
    sets_frame: bool
    watched: int  # the registers through which the function's rules so far find saved ones
    slots: Mapping[int, float]  # how far below the frame's address each register is said to lie


class _Slots:
    """Where the directives so far say that registers are saved; infinitely deep if unknown."""

    def __init__(self, isa: Target) -> None:
        self.isa, self.depths, self.remembered = isa, dict[int, float](), list[dict[int, float]]()

    def follow(self, word: str, text: str, frame: Frame) -> None:
        if word in (".cfi_startproc", ".cfi_endproc"):
            self.depths, self.remembered = {}, []
        elif word == ".cfi_remember_state":
            self.remembered.append(self.depths.copy())
        elif word == ".cfi_restore_state" and self.remembered:
            self.depths = self.remembered.pop()
        elif word in _IN_FRAME:
            name, *_, place = _operands(word, text) * 2
            start, offset = frame.offset if word == ".cfi_rel_offset" else 0, _number(place)
            depth = math.inf if start is None or offset is None else start - offset
            self.depths[_register(name, self.isa)] = depth
        elif word in (*_IN_PLACE, ".cfi_undefined"):
            for name in _operands(word, text):
                self.depths.pop(_register(name, self.isa), None)


def read_directives(source: Source, isa: Target, definitions: Definitions) -> Iterator[Directive]:
    """In order, with the macro calls, repeats and includes that may hold some."""
    hidden, entry = _hidden(source, definitions), _entry(isa)
    frame, remembered, scope = Frame(0), list[Frame](), Scope()
    is_unusual, may_be_closed, watched, slots = False, True, 0, _Slots(isa)
    nested = 0  # the functions that are open, once one has started inside another
    for index in sorted([*hidden, *(index for index, _ in source.select(Kind.UNWIND))]):
        word, text = source.statements[index].word, source.statements[index].text
        words, before, rule = hidden.get(index, {word}), frame, None
        may_be_closed |= ".cfi_endproc" in words
        if word == ".cfi_startproc" and not may_be_closed and definitions.scope_of(index) == scope:
            nested = max(nested, 1) + 1
        nested -= bool(nested) and word == ".cfi_endproc"
        if ".cfi_startproc" in words and (may_be_closed or index not in hidden):
            frame, remembered, scope = entry, [], definitions.scope_of(index)
            is_unusual, may_be_closed, watched = False, False, 0
        if index in hidden:
            frame = Frame(frame.bases or entry.bases)
            if not all(map(_ORDINARY.fullmatch, words)):
                frame, remembered, is_unusual = Frame(EVERYTHING), [], True
                watched = watched if words.isdisjoint(_OTHER_PLACES) else EVERYTHING
        elif word == ".cfi_restore_state":
            frame = remembered.pop() if remembered else Frame(EVERYTHING)
        elif word == ".cfi_endproc":
            frame, watched = Frame(0), 0
        elif word not in (".cfi_startproc", ".cfi_sections"):
            remembered += [frame] * (word == ".cfi_remember_state")
            # A fragment that another file includes has no start of its own.
            rule, frame = _rule(word, text, frame if frame.bases else Frame(entry.bases), isa)
            # `place_rules` assumes that a saved register is in a stack slot.
            is_unusual |= word in _OTHER_PLACES
            watched |= _holders(word, text, isa)
            if rule and is_unusual and rule.says in (Says.SAVED, Says.RESTORED):
                rule = None
        if nested:  # an assembler keeps the rules of each section apart
            rule, frame, watched = None, Frame(EVERYTHING), EVERYTHING
        if frame != before and before.bases and definitions.scope_of(index) != scope:
            frame = Frame(frame.bases | before.bases)  # other definitions may leave it out
        sets_frame = frame != before or not _SETS_FRAME.isdisjoint(words)
        earlier = slots.depths.copy() if rule and rule.says is Says.SAVED else {}
        slots.follow(".cfi_startproc" if ".cfi_startproc" in words else word, text, frame)
        if NO_REGISTER in earlier or not earlier.items() <= slots.depths.items():
            rule = None  # `place_rules` assumes that a save replaces no other
        if index in hidden and not words.isdisjoint(_IN_FRAME):
            slots.depths[NO_REGISTER] = math.inf
        claim = None if index in hidden else _claim(word, text, isa)
        yield Directive(index, rule, claim, frame, sets_frame, watched, slots.depths.copy())


@lru_cache(maxsize=1 << 12)
def _claim(word: str, text: str, isa: Target) -> Rule | None:
    if word not in (*_IN_FRAME, *_IN_PLACE):
        return None
    names = _operands(word, text)
    says, names = (Says.SAVED, names[:-1]) if word in _IN_FRAME else (Says.RESTORED, names)
    registers = {_register(name, isa) for name in names}
    return Rule(says, mask_of(registers - {NO_REGISTER}))


def _entry(isa: Target) -> Frame:
    """A call that has no link register pushes its return address."""
    return Frame(1 << isa.stack_pointer, 8 * (isa.abi.link is None))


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
def _rule(word: str, text: str, before: Frame, isa: Target) -> tuple[Rule | None, Frame]:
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
        return None, Frame(_expression_bases([*map(_number, operands)], isa) or EVERYTHING)
    after = Frame(bases, offset)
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
    if word in (".cfi_register", ".cfi_return_column"):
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
    return mask_of(named - {NO_REGISTER})


def _operands(word: str, text: str) -> list[str]:
    return [one.strip() for one in text[len(word) :].lower().split(",")]


def _number(operand: str) -> int | None:
    return int(operand, 0) if re.fullmatch(r"-?(0|[1-9]\d{0,18}|0x[\da-f]+)", operand) else None


def _register(operand: str, isa: Target) -> int:
    if operand.isdecimal():
        return isa.dwarf[int(operand)] if int(operand) < len(isa.dwarf) else NO_REGISTER
    register = isa.register(operand)
    return NO_REGISTER if register is None else register
