"""Basic blocks: runs of statements with one way in and one way out."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import cast

import numpy as np

from pocsnet.asm.directives import ALIGNMENTS
from pocsnet.asm.isa.instruction import NOT_DESCRIBED, Flow
from pocsnet.asm.labels import Labels
from pocsnet.asm.probe import Probe
from pocsnet.asm.source import Kind, Source
from pocsnet.asm.step import Step
from pocsnet.asm.unwind.rules import Rule, Says, makes_true

MAX_RULES = 128  # in one block, since placing each takes time in proportion to its length
_barrier = attrgetter("barrier")
_FALLS_THROUGH = (Flow.NEXT, Flow.BRANCH)
_NOT_EXECUTED = (Kind.UNWIND, Kind.FENCE)


@dataclass(slots=True)
class Block:
    """Statements `first` up to `stop`: steps, with debug lines and unwind rules between them."""

    first: int
    stop: int
    function: str
    indices: list[int]  # the statement of each step
    steps: list[Step]
    rules: list[tuple[int, int]]  # (steps before it, statement)
    falls_through: bool = False  # into the next block, with nothing executed in between
    jumps_to: int | None = None  # the number of the block that its closing branch goes to
    is_loop: bool = False
    is_described_after: bool = False  # an unwind rule that cannot move follows its last step


def find_blocks(
    source: Source,
    probed: Probe,
    labels: Labels,
    rules: Mapping[int, Rule],
) -> list[Block]:
    blocks: list[Block] = []
    block: Block | None = None
    entries: dict[int, int] = {}  # the block that each label leads to
    function, first, adjoins = "", 0, False
    steps = cast(list[Step], probed.steps)  # within a run
    label, location = Kind.LABEL, Kind.LOCATION
    for index, stop in pairwise(_cuts(probed)):
        statement = source.statements[index]
        if steps[index]:
            if block is None:
                if adjoins:
                    blocks[-1].falls_through = True
                blocks.append(block := Block(first, index, function, [], [], []))
                if first < index:
                    block.rules = [(0, at) for at in range(first, index) if at in rules]
            block.indices += range(index, stop)
            block.steps += steps[index:stop]
            block.stop = first = stop
            flow = steps[stop - 1].flow
            adjoins = flow in _FALLS_THROUGH
            if flow:
                block = None
        elif statement.kind is location or index in labels.debug_only or index in labels.anchors:
            pass
        elif index in rules:
            is_explained = _is_explained(rules[index], block.steps if block else [])
            is_explained &= not block or len(block.rules) < MAX_RULES
            if block and is_explained:
                block.rules.append((len(block.steps), index))
                block.stop = first = index + 1
                continue
            if adjoins and (block or makes_true(blocks[-1].steps[-1], rules[index])):
                blocks[-1].is_described_after = True
            if not is_explained:
                block, first = None, index + 1
        else:
            block, first = None, index + 1
            function = labels.functions.get(index, function)
            if statement.kind is label:
                entries[index] = len(blocks)
            elif statement.word not in ALIGNMENTS and statement.kind not in _NOT_EXECUTED:
                adjoins = False
    _link(blocks, labels, entries)
    return blocks


def _cuts(probed: Probe) -> list[int]:
    """Divide the statements into runs of steps that end at any jump, and single others."""
    is_cut = np.ones(len(probed.steps) + 1, np.bool_)
    is_cut[1:-1] = ~(probed.has_step[:-1] & probed.has_step[1:])
    is_cut[[index + 1 for index, step in probed.notable.items() if step.flow]] = True
    return np.flatnonzero(is_cut).tolist()


def _link(blocks: list[Block], labels: Labels, entries: Mapping[int, int]) -> None:
    call, end = Flow.CALL, len(blocks)
    for number, block in enumerate(blocks):
        target = labels.targets.get(block.indices[-1])
        if target is not None and labels.in_code[target] and block.steps[-1].flow is not call:
            block.jumps_to = entries.get(target) if entries.get(target) != end else None
            block.is_loop = block.jumps_to == number


def _is_explained(rule: Rule, steps: list[Step]) -> bool:
    """A save or restore can move only with the step that made it, or it may mean a later call.

    None can after a step whose effects are not known, since that may be what it describes.
    """
    if not NOT_DESCRIBED.isdisjoint(map(_barrier, steps)):
        return False
    needs_cause = rule.says is Says.SAVED or (rule.says is Says.RESTORED and bool(steps))
    return not needs_cause or any(makes_true(step, rule) for step in reversed(steps))
