"""Names of places that no label statement of the file defines. Only an object locates them."""

import fnmatch
import re
from collections.abc import Iterator
from itertools import chain

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import SYMBOL_ASSIGNMENTS
from pocsnet.asm.macros import ANY, HOLE, WORD, hollowed
from pocsnet.asm.source import NAME, Kind, Source

_LABEL = re.compile(rf"^((?:{NAME}|\0)+)\s*:(?!\w+:)", re.M)
_HERE = re.compile(rf"^(?:\.\w+\s+)?((?:{NAME}|\0)+)\s*[=,].*(?<!{NAME})\.(?!{NAME})", re.M)


def hidden_labels(source: Source, definitions: Definitions) -> re.Pattern[str]:
    """Matches what an include, a macro, a repeat, an assignment or a section may call a place."""
    names = {*_names(source, definitions)} - {HOLE} if definitions.is_configurable else set()
    spellings = (
        f"{name}[bf]" if name.isdigit() else name.replace(HOLE, ANY) for name in sorted(names)
    )
    return re.compile("|".join(map(fnmatch.translate, spellings)) or "(?!)")


def _names(source: Source, definitions: Definitions) -> Iterator[str]:
    yield from source.code_sections
    for macro in chain.from_iterable(definitions.macros.values()):
        yield from _defined(macro.hollow)
    for one in definitions.included:
        yield from [one.text] * (one.kind is Kind.LABEL)
    for one in {*source.statements, *definitions.included}:
        if one.kind is Kind.TEMPLATE or one.word in SYMBOL_ASSIGNMENTS:
            yield from _defined(hollowed(one.text, ()))
        if any(HOLE in _defined(macro.hollow) for macro in definitions.macros_of(one.text)):
            yield from (name for name in WORD.findall(one.text)[1:] if not name[0].isdigit())


def _defined(text: str) -> list[str]:
    return _LABEL.findall(text) + _HERE.findall(text)
