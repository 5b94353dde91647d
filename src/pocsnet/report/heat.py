"""Weighing a file's functions, and what they save, by a profile."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from pocsnet.pipeline import Scheduled
from pocsnet.regions.program import Program
from pocsnet.report.text import shown

if TYPE_CHECKING:
    from pocsnet.profiles import Profile


class Heat(NamedTuple):
    """A hot function. Both figures are shares of the whole profile."""

    function: str
    weight: float
    weighted_saving: float


def weights_of(program: Program, profile: "Profile") -> dict[str, float]:
    """For each hot function. A profiler may know it by an alias, or by a label inside it."""
    blocks, labels = iter(program.blocks), program.labels
    places = [*labels.functions.items(), *((at[0], name) for name, at in labels.places.items())]
    shares = profile.shares_of({name for _, name in places})
    weights: dict[str, float] = defaultdict(float)
    block = next(blocks, None)
    for place, name in sorted({one for one in places if one[1] in shares}):
        while block and block.stop <= place:
            block = next(blocks, None)
        if block and labels.in_code[place]:
            weights[block.function] += shares[name]
    return weights


def heat_of(scheduled: Scheduled, weights: Mapping[str, float]) -> list[Heat]:
    """A profile does not say which blocks of a function are hot, so each counts once."""
    before: dict[str, float] = defaultdict(float)
    after: dict[str, float] = defaultdict(float)
    for number, result in scheduled.blocks.items():
        function = scheduled.program.blocks[number].function
        before[function] += result.before
        after[function] += result.after
    return ranked(
        Heat(shown(name), weights[name], weights[name] * (1 - after[name] / cycles))
        for name, cycles in before.items()
        if cycles and name in weights
    )


def ranked(heat: Iterable[Heat]) -> list[Heat]:
    return sorted(heat, key=lambda one: (-one.weighted_saving, -one.weight))
