"""What a user can choose about scheduling."""

from dataclasses import dataclass
from enum import StrEnum

from pocsnet.asm.graph import Memory
from pocsnet.errors import InputError

MAX_EFFORT = 3


class Scheduler(StrEnum):
    """Who proposes the order."""

    LEARNED = "learned"
    LIST = "list"
    EXACT = "exact"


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

    def __post_init__(self) -> None:
        if self.effort not in range(MAX_EFFORT + 1):
            raise InputError(f"effort must be 0 to {MAX_EFFORT}, not {self.effort!r}")
