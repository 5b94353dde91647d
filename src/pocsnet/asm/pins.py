"""Instructions that must stay where they are for reasons that their own effects do not show."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pocsnet.asm.definitions import Definitions
from pocsnet.asm.directives import NEUTRAL, SECTION_WORDS
from pocsnet.asm.isa.instruction import NO_UNIT, Flow, Isa
from pocsnet.asm.labels import Labels, Use
from pocsnet.asm.offsets import measured_code
from pocsnet.asm.probe import Probe
from pocsnet.asm.source import Kind, Source
from pocsnet.asm.unwind import DESCRIBED, Rule

Pins = Iterator[tuple[Iterable[int], str]]

THREAD_LOCAL = "the linker may rewrite thread-local accesses"
EXCLUSIVE = "it is inside an exclusive load and store"
EXCEPTION_RANGE = "it is inside an exception range"
_EXCLUSIVE_LOAD = re.compile(r"lda?x[rp][bh]?|lr\.[wd].*")
_EXCLUSIVE_STORE = re.compile(r"stl?x[rp][bh]?|sc\.[wd].*|clrex")
_LONGEST_EXCLUSIVE = 64  # instructions; both architectures promise progress only to short ones
_TYPE_CHECK_LENGTH = 3  # the expected hash, its comparison with the callee's, and the branch
# Instructions that act on the one after them. A lone x86 prefix decodes as "(bad)".
_PREFIXES = re.compile(r"\(bad\)|movprfx|sti|(c\.)?ntl\..*")
_NO_CODE = (Kind.LOCATION, Kind.DEBUG, Kind.FENCE, Kind.DEFINITION)
_NO_EFFECT = NEUTRAL | SECTION_WORDS
_NO_BYTES = re.compile(
    r"=|#.*|\.(set|equ\w*|eqv|unreq|purgem|if\w*|else\w*|endif|arch\w*|cpu|attribute|ident"
    r"|(intel|att)_syntax|l?comm|symver|addrsig\w*|subsection|cfi_(startproc|endproc|sections"
    r"|personality|lsda|restore_state))"
)
_FENCES = {"off": "on", "APP": "NO_APP", ".code16": ".code64", ".code16gcc": ".code64"}
_FENCES |= {".code32": ".code64"}
_FENCE_REASONS = {"on": "it is fenced off", "NO_APP": "it is inline assembly"}
# A decoder cannot tell these RISC-V extensions from the floating-point ones.
_REUSED_ENCODINGS = re.compile(r"z[fdh]inx|zcm[pt]|zce", re.I)
_BLOCK_LABEL = re.compile(r"\.L(\d+|BB\d+_\d+)")
_DIFFERENCE = re.compile(r"\.\w+\s+\(?([\w.$]+)\s*-\s*([\w.$]+)\)?")


def find_pins(
    source: Source,
    isa: Isa,
    probed: Probe,
    labels: Labels,
    rules: Mapping[int, Rule],
    definitions: Definitions,
) -> dict[int, str]:
    """The reason why nothing may cross each pinned statement."""
    steps = probed.steps
    pins: dict[int, str] = {}
    fenced, executed = list(_fenced(source)), np.flatnonzero(probed.has_step).data
    inline = [span for span, reason in fenced if reason == _FENCE_REASONS["NO_APP"]]
    for indices, reason in (
        ([index for index, step in probed.notable.items() if step.thread_local], THREAD_LOCAL),
        (_global_pointer_writes(isa, probed), "the linker may route any access through gp"),
        *_beside_unknowns(source, probed, labels, rules),
        *_sequences(source, probed, executed),
        (_type_checks(source, executed, labels), "Linux patches a KCFI check by its place"),
        (_bare_names(source, probed), "its operand may be a macro that was not given with -D"),
        *measured_code(source, isa, probed, labels, definitions, inline),
        *_exception_ranges(source, labels),
        *fenced,
    ):
        pins |= {index: reason for index in indices if steps[index]}
    return pins


def _beside_unknowns(
    source: Source, probed: Probe, labels: Labels, rules: Mapping[int, Rule]
) -> Pins:
    """Data, opaque macros and labels in tables may belong to the instruction on either side."""
    previous: list[int] = []
    pending, done = "", 0
    harmless = labels.anchors | _jump_table_targets(source, probed, labels)
    code = source.code_sections
    label, unwind, branch = Kind.LABEL, Kind.UNWIND, Use.BRANCH
    for index, statement in source.where(~probed.has_step):
        if index > done and (last := probed.steps[index - 1]):  # steps lie in between
            if pending:
                yield [done], pending
            previous, pending = [] if last.flow else [index - 1], ""
        kind, word, done = statement.kind, statement.word, index + 1
        if kind is label and index in labels.functions:
            pending = ""
        elif kind is unwind:
            if index not in rules and not _NO_BYTES.fullmatch(word):
                yield previous, DESCRIBED
        elif statement.section not in code or kind in _NO_CODE or word in _NO_EFFECT:
            pass
        elif kind is label:
            if labels.uses.get(index, branch) is not branch and index not in harmless:
                pending = "the address of its label is taken"
                yield previous, pending
        elif not _NO_BYTES.fullmatch(word):
            pending = "it stands beside data or a statement that is not understood"
            yield previous, pending
            previous = []
    if pending and done < len(probed.steps):
        yield [done], pending


def _jump_table_targets(source: Source, probed: Probe, labels: Labels) -> set[int]:
    """Labels in a compiler's jump tables, which mark a place and not an instruction."""
    statements = source.statements
    listed, others, branch = set[int](), set[int](), Use.BRANCH
    for reference in labels.references:
        if reference.use is not branch:
            is_entry = statements[reference.source].section.startswith((".rodata", ".data.rel.ro"))
            (listed if is_entry else others).add(reference.target)
    targets = {index for index in listed - others if _BLOCK_LABEL.fullmatch(statements[index].text)}
    has_jump = targets and Flow.INDIRECT in {step.flow for step in probed.notable.values()}
    return targets if has_jump else set()


def _global_pointer_writes(isa: Isa, probed: Probe) -> list[int]:
    if "gp" not in isa.units:
        return []
    unit = 1 << isa.units.index("gp")
    return [index for index, step in enumerate(probed.steps) if step and step.writes & unit]


def _bare_names(source: Source, probed: Probe) -> list[int]:
    """On x86 a name that stands for a register assembles even if undefined: as an address."""
    return [
        index
        for index, step in (probed.notable.items() if source.preprocessed else ())
        for one in (step.instructions if step.relocated else ())
        if not one.pc_relative and any(at.base == at.index == NO_UNIT for at in one.accesses)
    ]


def _sequences(source: Source, probed: Probe, indices: Sequence[int]) -> Pins:
    """Runs of instructions that the processor or the linker treats as one."""
    for index, step in probed.notable.items():
        if "tlsdesc" in step.symbolic:
            yield [index], THREAD_LOCAL
        if not step.barrier:
            continue
        place = bisect_left(indices, index)
        if _PREFIXES.fullmatch(step.instructions[-1].mnemonic):
            yield indices[place + 1 : place + 2], "the statement before it is its prefix"
        if any(_EXCLUSIVE_LOAD.fullmatch(one.mnemonic) for one in step.instructions):
            run = indices[place : place + _LONGEST_EXCLUSIVE]
            ends = (
                k
                for k, at in enumerate(run)
                if _EXCLUSIVE_STORE.fullmatch(source.statements[at].word)
            )
            yield run[: next(ends, len(run))], EXCLUSIVE


def _type_checks(source: Source, indices: Sequence[int], labels: Labels) -> Iterator[int]:
    """The instructions before each trap of -fsanitize=kcfi, which are found at a fixed distance."""
    for origin, trap, _, _ in labels.references:
        if source.statements[origin].section == ".kcfi_traps" and labels.in_code[trap]:
            yield from indices[: bisect_left(indices, trap)][-_TYPE_CHECK_LENGTH:]


def _exception_ranges(source: Source, labels: Labels) -> Pins:
    """Ranges with a landing pad, which may need the registers as of any instruction that traps."""
    fields = [
        _DIFFERENCE.fullmatch(statement.text)
        for _, statement in source.select(Kind.DIRECTIVE)
        if statement.section.startswith(".gcc_except_table")
    ]
    for start, length, pad in zip(fields, fields[1:], fields[2:], strict=False):
        if start and length and pad and length[2] == start[1]:
            for first, last in zip(
                labels.resolve(start[1], 0), labels.resolve(length[1], 0), strict=False
            ):
                yield range(first, last), EXCEPTION_RANGE


def _fenced(source: Source) -> Pins:
    opened: dict[str, int] = {}
    statements = source.statements
    for index, statement in source.select(Kind.DIRECTIVE, Kind.FENCE):
        if statement.word in (".attribute", ".option") and _REUSED_ENCODINGS.search(statement.text):
            yield range(len(statements)), "its extension reuses the encodings of another"
        elif statement.word in _FENCES:
            opened.setdefault(_FENCES[statement.word], index)
        elif statement.word in opened:
            yield range(opened.pop(statement.word), index), _fence_reason(statement.word)
    for closer, start in opened.items():
        yield range(start, len(statements)), _fence_reason(closer)


def _fence_reason(closer: str) -> str:
    return _FENCE_REASONS.get(closer, "it is not 64-bit code")
