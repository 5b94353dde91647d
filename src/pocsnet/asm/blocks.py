"""Basic blocks: runs of statements with one way in and one way out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pocsnet.asm.directives import ALIGNMENTS
from pocsnet.asm.isa.instruction import Flow
from pocsnet.asm.labels import Labels
from pocsnet.asm.source import Kind, Source
from pocsnet.asm.step import Step
from pocsnet.asm.unwind import Rule, Says, makes_true

MAX_RULES = 128  # in one block, since placing each takes time in proportion to its length
_FALLS_THROUGH = (Flow.NEXT, Flow.BRANCH)


@dataclass(slots=True)
class Block:
    """Statements `first` up to `stop`: steps, with debug lines and unwind rules between them."""

    first: int
    stop: int
    function: str
    indices: list[int] = field(default_factory=list)  # the statement of each step
    steps: list[Step] = field(default_factory=list)
    pins: dict[int, str] = field(default_factory=dict)  # by position in `steps`
    rules: list[tuple[int, int]] = field(default_factory=list)  # (steps before it, statement)
    falls_through: bool = False  # into the next block, with nothing executed in between
    jumps_to: int | None = None  # the number of the block that its closing branch goes to
    is_loop: bool = False


def find_blocks(
    source: Source,
    steps: list[Step | None],
    labels: Labels,
    rules: Mapping[int, Rule],
    pins: Mapping[int, str],
) -> list[Block]:
    blocks: list[Block] = []
    block: Block | None = None
    entries: dict[int, int] = {}  # the block that each label leads to
    function, first, adjoins = "", 0, False
    for index, statement in enumerate(source.statements):
        kind = statement.kind
        if step := steps[index]:
            if block is None:
                if adjoins:
                    blocks[-1].falls_through = True
                blocks.append(block := Block(first, index, function))
                block.rules = [(0, at) for at in range(first, index) if at in rules]
            if index in pins:
                block.pins[len(block.steps)] = pins[index]
            block.indices.append(index)
            block.steps.append(step)
            block.stop = first = index + 1
            adjoins = step.flow in _FALLS_THROUGH
            if step.flow:
                block = None
        elif kind is Kind.LOCATION or index in labels.debug_only or index in labels.anchors:
            pass
        elif index in rules:
            is_explained = _is_explained(rules[index], block.steps if block else [])
            is_explained &= not block or len(block.rules) < MAX_RULES
            if block and is_explained:
                block.rules.append((len(block.steps), index))
                block.stop = first = index + 1
                continue
            if adjoins and (block or makes_true(blocks[-1].steps[-1], rules[index])):
                last = blocks[-1]
                last.pins.setdefault(len(last.steps) - 1, "unwind data describes it")
            if not is_explained:
                block, first = None, index + 1
        else:
            block, first = None, index + 1
            function = labels.functions.get(index, function)
            if kind is Kind.LABEL:
                entries[index] = len(blocks)
            elif kind not in (Kind.UNWIND, Kind.FENCE) and statement.word not in ALIGNMENTS:
                adjoins = False
    for number, block in enumerate(blocks):
        target = labels.targets.get(block.indices[-1])
        if target is not None and labels.in_code[target] and block.steps[-1].flow is not Flow.CALL:
            block.jumps_to = entries.get(target) if entries.get(target) != len(blocks) else None
            block.is_loop = block.jumps_to == number
    return blocks


def _is_explained(rule: Rule, steps: list[Step]) -> bool:
    """A save can move only with the store that made it. Other rules may hold from the start."""
    return rule.says is not Says.SAVED or any(makes_true(step, rule) for step in steps)
