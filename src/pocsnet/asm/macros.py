"""What one definition can do when it is used, as far as its text shows."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from pocsnet.asm.directives import SYMBOL_ASSIGNMENTS
from pocsnet.asm.isa.target import Comments
from pocsnet.asm.source import NAME, TEMPLATE_DEPTH, Kind, Statement, lex

WORD = re.compile(f"{NAME}+")
PIECE = re.compile(r"[\w$]+")  # `alias.4s` uses the name `alias`
C_NAME = re.compile(r"\w+")  # in assembly, the preprocessor ends a name at a dollar sign
ANY = "*"  # in a name, the part that an argument supplies
EVERY_NAME = ANY * 2

_SYMBOL_WORDS = SYMBOL_ASSIGNMENTS | {"#undef"}
ASSIGNMENTS = _SYMBOL_WORDS | {".unreq", ".purgem"}
_PLAIN_DIRECTIVES = re.compile(
    r"\.(inst|insn|if\w*|else\w*|endif|rept?|irpc?|endr|endm\w*|exitm|err\w*)"
)
# Whatever has one of these words may define a name, even if the dot comes from elsewhere.
_DEFINER = re.compile(
    r"(?<![\w$])(?:(macro|purgem)|(?:un)?req|set|equ|equiv|eqv|weakref|lsym|p(?:ush|op)_macro)"
    r"(?![\w$])|(?<![=!<>,])(?<!, )=(?!=)|(?<![=!<>])=\s*(?:,|$)",  # `, =x` is a literal
    re.I,
)
_KEYWORD = re.compile(r"(?<![\w.$\0])([\w.$\0]+)\s*=(?!=)")  # an argument, or an assignment in one
# Those of relocation specifiers and of segments.
_OPERAND_COLONS = re.compile(r"(?<![\w)]):[\w\\]+:|(?:%[\w\\]+|\b[c-gs]s|\bflat)\s*:", re.I)
MODES = frozenset(".altmacro .noaltmacro .intel_syntax .att_syntax".split())
TEXT_TESTS = {".ifb", ".ifnb", ".ifc", ".ifnc", ".ifeqs", ".ifnes"}
_SPELLING = TEXT_TESTS | {".irpc"}  # those for which the spelling of an argument matters
HOLE = "\0"  # stands for an argument while a body is examined
_PASTED = re.compile(r"(?:\.L)?[\w$\0]*\0[\w$\0]*")
_PASTED_WHOLE = re.compile(rf"(?<!{NAME}){NAME}*+\0(?:{NAME}|\0)*")

Scope = tuple[int, ...]  # the branches of conditionals that enclose a statement


@dataclass(frozen=True)
class Definition:
    scope: Scope
    body: str
    is_macro: bool = False  # its body is statements, or part of one; otherwise it is a value
    is_for_preprocessor: bool = False
    is_comment: bool = False  # it may turn the rest of its line into one
    is_plain: bool = True  # it holds nothing but instructions
    is_variable: bool = False
    compared: str = ""  # the operands of the conditionals that test how an argument is spelled
    defaults: str = ""  # of its arguments
    subtracts: frozenset[str] = (
        frozenset()
    )  # unless it is an assembler macro, the names that follow a minus sign
    hollow: str = ""  # the body, with a HOLE for each argument
    pastes: frozenset[str] = frozenset()  # the names that it builds from its arguments
    defines: frozenset[tuple[str, bool]] = frozenset()  # when used, as `defined_by` gives them
    operands: frozenset[str] = frozenset()  # its names, apart from those that are only mnemonics
    calls: tuple[tuple[int, str], ...] = ()  # (repeats, text) of each statement


def names_in(text: str) -> set[str]:
    """The assembler's macros and register aliases ignore case, and are filed in lower case."""
    names = {*WORD.findall(text), *PIECE.findall(text), *C_NAME.findall(text)}
    names |= {name[1:] for name in names if name[0] == "$"}  # an immediate, in AT&T syntax
    return names | {name.lower() for name in names}


def subtracted(text: str) -> frozenset[str]:
    """The names that follow a minus sign in their operand, as the start of a distance does."""
    names = WORD.findall(" ".join(re.findall(r"-([^,\n]*)", text)))
    return frozenset(one for one in names if not one[0].isdigit() or re.fullmatch(r"\d+[bf]", one))


def assigned_name(statement: Statement) -> str:
    text, word = statement.text, statement.word
    rest = text if word == "=" else text.lstrip("# \t").split(None, 1)[-1]
    name = re.split(r"[\s,=]", rest, maxsplit=1)[0].strip('"')
    return name if word in _SYMBOL_WORDS and ".req" not in text.lower() else name.lower()


def defined_by(statement: Statement, parameters: Collection[str] = ()) -> set[tuple[str, bool]]:
    """Each name that a statement may define, and whether as a macro.

    Only a definition in its usual form shows its name. Any other trace of one gives ANY.
    """
    text, word, found = statement.text, statement.word, set[tuple[str, bool]]()
    if word in MODES:  # it changes how all later statements are read
        return {(EVERY_NAME, False)}
    if word in ASSIGNMENTS or word == ".macro":
        name = hollowed(assigned_name(statement), parameters).replace(HOLE, ANY)
        found.add((name, word == ".macro"))
        text = _DEFINER.sub("", text, count=1)
    text = hollowed(text, parameters)
    found |= {(name.replace(HOLE, ANY), False) for name in _KEYWORD.findall(text)}
    return found | _traces(_KEYWORD.sub(" ", text))


def _traces(text: str) -> set[tuple[str, bool]]:
    return {(ANY, bool(definer[1])) for definer in _DEFINER.finditer(text)}


def operand_names(text: str) -> set[str]:
    """The names in a statement, without the first if that can only be its mnemonic."""
    return names_in(text if _DEFINER.search(text) else WORD.sub("", text, count=1))


def template_end(statements: Sequence[Statement], start: int) -> int:
    """The statement after the .endm or .endr that closes statement `start`."""
    depth = 0
    for index in range(start, len(statements)):
        depth += TEMPLATE_DEPTH.get(statements[index].word, 0)
        if not depth:
            return index + 1
    return len(statements)


def fence_depth(statements: Iterable[Statement], depth: int = 0) -> int:
    """How many of the user's fences are open after these statements."""
    for one in statements:
        if one.kind is Kind.FENCE:
            depth = max(depth + (one.word == "off") - (one.word == "on"), 0)
    return depth


def c_macro(text: str, scope: Scope, comments: Comments) -> tuple[str, Definition] | None:
    """The name and the definition that a #define line gives."""
    if not (match := re.match(r"#\s*define\s+([\w$]+)(\([^)]*\))?(.*)", text)):
        return None
    # A "#" is an immediate or an operator here, never a comment.
    body = lex(match[3].strip().lstrip("#"), "", Comments(False, False)).statements
    found = macro(body, scope, PIECE.findall(match[2] or ""))
    operands = frozenset(names_in(found.body))  # it may be one
    opener = r"(^|[;:])\s*[#/]" + "|(?<!#)#(?!#)" * comments.hash_anywhere
    return match[1], replace(
        found,
        is_for_preprocessor=True,
        is_comment=bool(re.search(opener, match[3])),
        operands=operands,
        subtracts=subtracted(found.hollow),
    )


def macro(
    body: Sequence[Statement], scope: Scope, parameters: Collection[str] = (), defaults: str = ""
) -> Definition:
    """`parameters` are the names that stand for arguments without a backslash.

    `defaults` holds the arguments that a call may leave out.
    """
    text = "\n".join([defaults, *(one.text + ":" * (one.kind is Kind.LABEL) for one in body)])
    hollow = hollowed(text, parameters)
    joined = f"{hollow} {hollow.replace('&', '')}"  # & joins, after .altmacro
    pasted = _PASTED.findall(joined) + _PASTED_WHOLE.findall(joined)
    pasted += set(WORD.findall(hollow)).difference(WORD.findall(text))  # as in `ARG ## 1`
    pasted += [one[1:] for one in pasted if one[0] == "$"]  # an immediate
    pasted += ["?"] * any(one.word == ".irpc" for one in body)
    return Definition(
        scope,
        text,
        is_macro=True,
        is_plain=all(_is_plain(one) for one in body),
        is_variable=any(_is_configurable(one) for one in body),
        compared="".join(one.text[len(one.word) :] for one in body if one.word in _SPELLING),
        defaults=" ".join(re.findall(r"(?:^|=)\s*([^\s,]+)", defaults)),
        hollow=hollow,
        pastes=frozenset(name.replace(HOLE, ANY) for name in pasted) - {ANY},
        defines=frozenset(_traces(_KEYWORD.sub(" ", defaults))).union(
            *(defined_by(one, parameters) for one in body)
        ),
        operands=frozenset(names_in(defaults)).union(*(operand_names(one.text) for one in body)),
        calls=tuple(_repeated(body)),
    )


def hollowed(text: str, parameters: Collection[str]) -> str:
    """`text` with a hole for each argument, and without the operators that paste them."""
    text = re.sub(r"\\(\w+|[@+])", HOLE, text)
    for names in (PIECE, C_NAME) if parameters else ():
        text = names.sub(lambda name: HOLE if name[0] in parameters else name[0], text)
    return re.sub(r"\\\(\)|\s*##\s*", "", text)


def may_hold_label(text: str) -> bool:
    return ":" in _OPERAND_COLONS.sub("", text)


def may_bring_statements(call: str) -> bool:
    """An argument can bring a label, an assignment, a directive or further statements."""
    has_directive = re.search(r'[;"]|[\s,(]\.(?!L)[a-z]{3}', call)
    return bool(has_directive or _KEYWORD.search(call)) or may_hold_label(call)


def _is_plain(statement: Statement) -> bool:
    word, text = statement.word, re.sub(r"\s*##\s*", "", statement.text)
    if (
        not word
        or word == "="
        or statement.kind is Kind.FENCE
        or may_hold_label(text)
        or re.search(r"\\[@+]", text)
    ):
        return False  # a label, an assignment, a fence, or a count of the calls so far
    is_directive = word[0] == "." and not statement.text.startswith(".L")
    return not is_directive or bool(_PLAIN_DIRECTIVES.fullmatch(word))


def _is_configurable(statement: Statement) -> bool:
    """Whether this is a conditional that tests anything but the macro's own arguments."""
    if statement.kind is Kind.PREPROCESSOR or statement.word in (".ifdef", ".ifndef", ".ifnotdef"):
        return True
    tests_argument = statement.word in TEXT_TESTS and "\\" in statement.text
    if tests_argument or not statement.word.startswith((".if", ".elseif")):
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
