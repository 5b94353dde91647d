"""What a user can choose about scheduling."""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from typing import TypeVar

from pocsnet.deps.graph import Memory
from pocsnet.errors import InputError

MAX_EFFORT = 3

Choice = TypeVar("Choice", bound=StrEnum)


class Scheduler(StrEnum):
    """Who proposes the order."""

    LEARNED = "learned"
    LIST = "list"
    EXACT = "exact"


def _choice(kind: type[Choice], value: str) -> Choice:
    try:
        return kind(value)
    except ValueError:
        name = kind.__name__.lower()
        raise InputError(f"{name} must be one of {', '.join(kind)}, not {value!r}") from None


def refuse_idle_reserve(rename: bool, reserve: Collection[str]) -> None:
    """No rule of `Options`, since `explain` also uses `reserve` to say what renaming would save."""
    if reserve and not rename:
        raise InputError("reserve has no effect without rename; give both or neither")


@dataclass(frozen=True)
class Options:
    """The options of `pocsnet schedule`; docs/scheduling.md describes each."""

    scheduler: Scheduler = Scheduler.LEARNED
    effort: int = 1
    memory: Memory = Memory.ORDERED
    rename: bool = False
    reserve: tuple[str, ...] = ()
    model: str = "default"
    seed: int = 0
    functions: tuple[str, ...] = ()
    pipeline: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "rename", self.rename or self.pipeline)
        object.__setattr__(self, "scheduler", _choice(Scheduler, self.scheduler))
        object.__setattr__(self, "memory", _choice(Memory, self.memory))
        if self.effort not in range(MAX_EFFORT + 1):
            raise InputError(f"effort must be 0 to {MAX_EFFORT}, not {self.effort!r}")
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**63):
            raise InputError(f"seed must be a whole number from 0 to 2**63 - 1, not {self.seed!r}")
        if self.model != Options.model and self.scheduler is not Scheduler.LEARNED:
            raise InputError(f"the {self.scheduler} scheduler uses no model; only learned does")

    def require_functions(self, known: Collection[str], place: str) -> None:
        """Refuse a chosen function that is not among the `known` ones."""
        for name in self.functions:
            if name not in known:
                near = get_close_matches(name, known)
                hint = f"; did you mean {' or '.join(near)}?" if near else ""
                raise InputError(f"{place}: there is no function {name}{hint}")
