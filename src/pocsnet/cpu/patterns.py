"""The patterns with which a CPU file selects instruction forms."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from itertools import product

MOST_WILDCARDS = 3
MOST_CHOICES = 100
ANY_OPERANDS = "(| *)"  # or none
_CHOICE = re.compile(r"\(([^()|]*\|[^()]*)\)")
_MNEMONICS = re.compile(rf"(?:[\w.]|\([\w.]*\|[\w.|]*\))+(?= |({re.escape(ANY_OPERANDS)})?$)")


class Forms:
    """A set of forms, indexed by mnemonic."""

    def __init__(self, forms: Iterable[str]) -> None:
        self.by_mnemonic: dict[str, list[str]] = defaultdict(list)
        self.text = "\n".join(forms := [*forms])
        for form in forms:
            self.by_mnemonic[form.partition(" ")[0]].append(form)

    def matching(self, pattern: str) -> list[str]:
        """`*` stands for any text and `(a|b)` for either; all else stands for itself."""
        head = _MNEMONICS.match(pattern)
        if not head or head[0].count("(") > MOST_WILDCARDS:
            return _compiled(pattern).findall(self.text)
        fits = _compiled(pattern[head.end() :], may_be_empty=True).fullmatch
        parts = (part.split("|") for part in _CHOICE.split(head[0]))
        names = dict.fromkeys(map("".join, product(*parts)))
        found = ((name, self.by_mnemonic.get(name, ())) for name in names)
        return [form for name, forms in found for form in forms if fits(form[len(name) :])]


@cache
def known_forms(isa: str) -> list[str]:
    """All that the decoder understands. `catalogue` finds them, but takes seconds."""
    return files("pocsnet.asm.isa").joinpath(isa, "forms.txt").read_text("ascii").splitlines()


def expanded(pattern: str, abbreviations: Mapping[str, str]) -> str:
    """An unknown `<name>` stays as it is, and then matches nothing."""
    return re.sub(r"<(\w+)>", lambda name: abbreviations.get(name[1], name[0]), pattern)


@cache
def _compiled(pattern: str, may_be_empty: bool = False) -> re.Pattern[str]:
    parts = _CHOICE.split(pattern)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = [
        f"(?:{'|'.join(map(re.escape, dict.fromkeys(part.split('|'))))})" for part in parts[1::2]
    ]
    start = "^" if may_be_empty else "^(?=.)"
    return re.compile(start + "".join(parts).replace(r"\*", ".*") + "$", re.MULTILINE)
