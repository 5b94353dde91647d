"""What is known about a CPU. docs/cpus.md explains each field as it appears in a file.

What a file calls a unit is a *port* here: a kind of execution resource, with one or more pipes.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import IntFlag
from functools import cached_property
from typing import Any, NamedTuple

from pocsnet.deps.graph import Constraints, Memory

MOST_USES = 6  # ports that one instruction holds
MOST_OPERANDS = 6  # registers that one instruction reads, and that it writes
MOST_NAMES = 30  # of ports, groups, queues, interlocks or networks: sets of them are 32-bit masks

UNTRACKED = "none"  # in `Timing.reads` and `Timing.writes`: the operand causes no stall
NUMBERED_SLOTS = tuple(map(str, range(1, MOST_OPERANDS + 1)))
READ_SLOTS = ("base", "index", "flags", *NUMBERED_SLOTS)
WRITE_SLOTS = ("base", "flags", *NUMBERED_SLOTS)  # an updated base register also has a number
OTHER_SLOTS = "*"  # in `Timing.reads`: the numbered sources that it does not name
_NO_RULES = ("name", "source", "accuracy", "abbreviations", "alternatives")
TAKEN_BRANCH = "taken branch"  # for an interlock, a form that such a branch has besides its own


class Trait(IntFlag):
    """Facts about an instruction. Trained models depend on the values."""

    BEGINS_GROUP = 1  # it is the first to issue in its cycle
    ENDS_GROUP = 2  # it is the last
    LOADS = 8
    STORES = 16
    UNTIMED = 32  # it has the CPU's default timing
    TAKEN = 64  # a jump, or a branch that leads backwards
    EXACT = 128  # an operand is forwarded at one exact distance


@dataclass(frozen=True)
class Forwarding:
    """An operand that is needed `cycles` after issue, if its value comes over these networks."""

    cycles: int
    networks: tuple[str, ...] = ()  # empty: wherever the value comes from
    otherwise: int = 0  # if it does not
    exact: bool = False  # the networks hold a value for one cycle only


@dataclass(frozen=True)
class Interlock:
    """A rule by which an instruction delays later ones that share no value or port with it."""

    reason: str  # for a timeline; {other} stands for the earlier instruction
    after: frozenset[str]  # forms
    delays: frozenset[str]  # these issue at least `cycles` after its last cycle of issue
    cycles: int
    exact: bool = False  # they only cannot issue exactly that many cycles later


class Accuracy(NamedTuple):
    """Against published timings of the real core."""

    mean_error: float
    records: int


@dataclass(frozen=True)
class Queue:
    """A reservation station. An instruction waits in each one that serves a port it uses."""

    size: int
    ports: tuple[str, ...]


@dataclass(frozen=True)
class Timing:
    """A timing class. Operands are named by slot: see `forms.slots_of`."""

    latency: int = 1
    micro_ops: int = 1
    uses: Mapping[str, int] = field(default_factory=dict)  # cycles for which a port is held
    traits: Trait = Trait(0)  # noqa: RUF009
    reads: Mapping[str, str] = field(default_factory=dict)  # the forwarding path of a source
    writes: Mapping[str, int | str] = field(default_factory=dict)  # where it is not `latency`
    bypass: Mapping[str, str] = field(default_factory=dict)  # the network that a result feeds
    early: int = 0  # its results come this much sooner if all operands are there at issue

    @property
    def latencies(self) -> list[int]:
        return [self.latency, *(one for one in self.writes.values() if isinstance(one, int))]


def _plain(value: object) -> object:
    return sorted(value) if isinstance(value, frozenset) else vars(value)


@dataclass(frozen=True, eq=False)
class Cpu:
    """One core."""

    name: str
    isa: str
    issue_width: int
    ports: Mapping[str, int]  # how many pipes each has
    source: str = ""  # where the figures come from
    window: int = 0  # micro-operations in the reorder buffer; 0 for an in-order core
    retire_width: int = 0  # 0 for no limit
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # any one of these ports
    queues: Mapping[str, Queue] = field(default_factory=dict)
    forwarding: Mapping[str, Forwarding] = field(default_factory=dict)
    interlocks: Mapping[str, Interlock] = field(default_factory=dict, repr=False)
    pairs_dependent: bool = True  # an instruction may issue in the same cycle as its producer
    misprediction: int = 0  # cycles lost at the end of a long loop
    predicted_run: int = 0  # a loop of up to this many iterations is not long
    abbreviations: Mapping[str, str] = field(default_factory=dict)  # for the patterns of files
    accuracy: Accuracy | None = None
    alternatives: tuple[Mapping[str, Any], ...] = ()  # entries of its file: see `alternatives_of`
    fusions: frozenset[tuple[str, str]] = frozenset()
    errata: frozenset[str] = frozenset()
    float_traps: bool = True  # floating-point exceptions can be unmasked
    default: Timing = Timing()  # for an instruction whose form has no timing
    timings: Mapping[str, Timing] = field(default_factory=dict, repr=False)  # by form

    @property
    def in_order(self) -> bool:
        return self.window == 0

    @property
    def trust(self) -> str:
        """How far its simulated cycles can be believed."""
        if self.accuracy:
            error, count = self.accuracy
            return f"mean error {error:.1%} against {count:,} published hardware timings"
        if self.in_order:
            return "not checked against hardware"
        return (
            "not checked against hardware; out of order, a simulated gain is no evidence, "
            "and on a real Zen 5 came to 0.1%"
        )

    @cached_property
    def digest(self) -> str:
        """Changes with any figure or rule that bears on a simulated cycle."""
        rules = {
            one.name: getattr(self, one.name) for one in fields(self) if one.name not in _NO_RULES
        }
        text = json.dumps(rules, sort_keys=True, default=_plain)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def constraints(self, memory: Memory) -> Constraints:
        return Constraints(memory, self.float_traps, self.fusions, self.errata)

    def members(self, resource: str) -> frozenset[str]:
        """The ports that can serve a use of a port or a group."""
        return frozenset(self.groups.get(resource, (resource,)))
