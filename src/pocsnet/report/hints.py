"""What the summary says when the way that a file was read is what holds its code back."""

from collections import Counter

from pocsnet.asm.reasons import Reason
from pocsnet.asm.source import TEMPLATE_DEPTH, Kind
from pocsnet.regions.program import Program

_EXPAND = (
    "macro calls, repeats and statements that depend on definitions: {:,}; they move only whole "
    "or not at all, and --expand schedules across them"
)
_CPP = "preprocessor lines that were read as comments: {:,}; --cpp runs the preprocessor"
_DEFINE = "files whose conditionals leave no instruction: {:,}; they may need a -D"
_UNSEEN = (Reason.UNSEEN_USE, Reason.UNKNOWN_INCLUDE)


def hints(program: Program) -> Counter[str]:
    """Each message, with the number for its field."""
    source = program.input
    directives = source.mask(Kind.PREPROCESSOR).sum()
    words = (one.word for _, one in source.select(Kind.PREPROCESSOR, Kind.DIRECTIVE))
    is_left_out = not (program.blocks or program.opaque) and source.code_sections
    return +Counter(
        {
            _EXPAND: _unexpanded(program) if source is program.source else 0,
            _CPP: 0 if source.preprocessed else int(directives),
            _DEFINE: int(bool(is_left_out) and any(word[1:3] == "if" for word in words)),
        }
    )


def _unexpanded(program: Program) -> int:
    source, definitions = program.source, program.definitions
    repeats = (one for _, one in source.select(Kind.TEMPLATE) if TEMPLATE_DEPTH.get(one.word) == 1)
    code = {".text", *source.code_sections}
    count = len(program.opaque) + sum(one.section in code for one in repeats)
    count += sum(pin.reason in _UNSEEN for pins in program.pins for pin in pins.values())
    for index, one in source.select(Kind.INSTRUCTION) if definitions.has_macros else ():
        if (step := program.steps[index]) and len(step.instructions) > 1:
            count += bool(definitions.macros_of(one.text))
    return count
