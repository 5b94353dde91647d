"""What a transform returns."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from pocsnet.regions.mentions import Substitution


class Placement(NamedTuple):
    """One statement of the new code."""

    origin: int  # the step of the block that it comes from
    registers: Substitution = MappingProxyType({})


Plan = Sequence[Placement]


def permutation(steps: Iterable[int]) -> Plan:
    return [*map(Placement, steps)]


class Line(NamedTuple):
    """A label or a statement of a pipelined loop."""

    text: str
    origin: int | None = None  # the step of the loop that it comes from, unless it is added
    is_kernel: bool = False

    @property
    def is_label(self) -> bool:
        return self.text.endswith(":")


class Obstacle(StrEnum):
    """Why a loop was not pipelined."""

    BRANCH = "it does not end in a plain conditional branch"
    LENGTH = "it is too long"
    HELD = "it has a statement that must stay put"
    FRAME = "it changes the stack pointer or its unwind data"
    REACH = "a narrow jump table or a short branch may not reach across more code"
    RESOURCE = "it is close to its resource bound already"
    RECURRENCE = "it is close to its recurrence bound, which a looser --memory may lower"
    NO_GAIN = "no faster schedule was found with the free registers and this --memory"
    GROWTH = "a faster schedule would take too much code"
    SHORT_COUNTS = "a faster schedule would slow down short counts"
    DOUBT = "a faster schedule depends on an uncertain rule of the model"
    UNPROVED = "a faster schedule could not be proved equivalent"


class Pipelining(NamedTuple):
    """What came of trying. The bounds are cycles an iteration, and 0 if it did not get so far."""

    obstacle: Obstacle | None
    resource_bound: float = 0.0
    recurrence_bound: float = 0.0
    stages: int = 1
    unrolling: int = 1
    statements: int = 0  # in the new code


class Verdict(StrEnum):
    CHANGED = "changed"
    ONE_ORDER = "have one valid order"
    OPTIMAL = "are optimal already"
    NO_GAIN = "had no faster order found"
    UNPROVED = "could not be proved equivalent"


class Result(NamedTuple):
    """Cycles are simulated: one pass of a straight block, one iteration of a loop."""

    verdict: Verdict
    plan: Plan  # empty if the block stays as it is
    jobs: Sequence[int]  # the same order, for the next transform to start from
    before: float
    after: float
    bound: float
    untimed: int
    fallback: "Result | None" = None  # that of the transform before, should the checker refuse
    code: Sequence[Line] = ()  # what replaces a pipelined loop, which has no plan
    pipelining: Pipelining | None = None  # of a loop, if that was asked for
