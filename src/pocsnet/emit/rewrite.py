"""Writing the source again as the plans for some blocks say. All other text keeps its bytes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from pocsnet.asm.step import with_registers
from pocsnet.asm.unwind.rules import place_rules
from pocsnet.emit.locations import Locations
from pocsnet.regions.blocks import Block
from pocsnet.regions.mentions import Renameable, Substitution, respelled
from pocsnet.regions.program import Program
from pocsnet.transforms.plan import Line, Placement, Plan

Item = tuple[int | str, Substitution]  # a statement by its index, or a new one by its text

# `view 0` asserts that no other .loc has this address; `view -0` starts the count without that.
_FIRST_VIEW = re.compile(r"(?m)^(\s*\.loc\s.*\bview )0\b")


def rewrite(
    program: Program,
    plans: Mapping[int, Plan],
    renameable: Mapping[int, Renameable] | None = None,
    loops: Mapping[int, Sequence[Line]] | None = None,
) -> str:
    """The text with block `number` as `plans[number]` has it, or replaced by `loops[number]`.

    Other registers need `renameable`.
    """
    source = program.source
    text, cuts = source.text, source.cuts
    newline = "\r\n" if text[: text.find("\n") + 1].endswith("\r\n") else "\n"
    locations = Locations(source, program.definitions)
    pieces, done = [], 0
    for number in sorted({*plans, *(loops or ())}):
        block = program.blocks[number]
        start, stop = cuts[block.first], cuts[block.stop]
        start += text.startswith("\ufeff", start)
        items: list[Item] = []
        if loops and number in loops:
            from pocsnet.emit.loops import loop_lines

            lines = [*loop_lines(program, block, loops[number], locations, newline)]
        else:
            if block.stop - block.first == len(block.steps) and not locations.indices:
                items = [(block.indices[origin], change) for origin, change in plans[number]]
            else:
                items = list(_arranged(program, block, plans[number], locations))
            lines = [*_lines(program, [*items, (block.stop, {})], renameable or {}, newline)]
        starts_alike = items and items[0][0] == block.first
        if text[max(start - 1, 0) : start] not in "\n\ufeff" and not starts_alike:
            lines.insert(0, newline)  # a label or another statement has the start of this line
        if stop == len(text) and not text.endswith("\n"):
            lines[-1] = lines[-1].removesuffix(newline)
        pieces += [text[done:start], "".join(lines)]
        done = stop
    text = "".join([*pieces, text[done:]])
    return _FIRST_VIEW.sub(r"\1-0", text) if done and "view 0" in text else text


def _lines(
    program: Program, items: list[Item], renameable: Mapping[int, Renameable], newline: str
) -> Iterator[str]:
    """The text of all items but the last. Two share a line only if they did so before."""
    source = program.source
    for (index, change), (following, _) in pairwise(items):
        if isinstance(index, str):
            yield f"\t{index}{newline}"
            continue
        line = source.text[source.cuts[index] : source.cuts[index + 1]]
        if change:
            offset = source.starts[index] - source.cuts[index]
            line = respelled(line, offset, renameable[index], change, program.isa)
        line = line.removeprefix("\ufeff")
        is_whole = line[-1:] == "\n" or following == index + 1
        yield line if is_whole else line.removesuffix(";") + newline


def _arranged(program: Program, block: Block, plan: Plan, locations: Locations) -> Iterator[Item]:
    """The statements of the block, and any .loc that has to be added."""
    statements = program.source.statements
    # Debug labels keep their place in the count of instructions, so their ranges stay in order.
    at_place: list[list[int]] = [[] for _ in range(len(plan) + 1)]
    with_step: list[list[int]] = [[] for _ in range(len(block.steps) + 1)]
    rules = [(before, program.rules[index]) for before, index in block.rules]
    places = []
    if rules:  # where they go depends on the registers
        renamed = {
            one.origin: with_registers(block.steps[one.origin], one.registers) for one in plan
        }
        steps = [step for _, step in sorted(renamed.items())]
        places = place_rules(steps, rules, [one.origin for one in plan], program.isa)
    rule_place = {index: place for (_, index), place in zip(block.rules, places, strict=True)}
    count = 0
    for index in range(block.first, block.stop):
        if index in rule_place:
            at_place[rule_place[index]].append(index)
        elif statements[index].word == ".file":  # it must precede each .loc that uses it
            at_place[0].append(index)
        elif index in program.labels.debug_only:
            at_place[count].append(index)
        else:
            with_step[count].append(index)
            count += program.steps[index] is not None

    current = locations.before(block.first)
    for place, (step, change) in enumerate([*plan, Placement(len(block.steps))]):
        yield from ((index, {}) for index in at_place[place])
        group = with_step[step]
        if locations.indices:
            start, stop = (group[0], group[-1] + 1) if group else (block.stop, block.stop)
            yield from ((line, {}) for line in locations.corrections(current, start, stop))
            current = locations.before(stop)
        yield from ((index, change if program.steps[index] else {}) for index in group)
