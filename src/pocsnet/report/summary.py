"""The few lines that end a run."""

from collections import Counter
from dataclasses import dataclass, field

from pocsnet.cpu import Cpu
from pocsnet.deps.graph import Memory
from pocsnet.pipeline import Scheduled
from pocsnet.regions.blocks import Block
from pocsnet.report.heat import Heat, ranked
from pocsnet.report.hints import hints
from pocsnet.report.text import shown
from pocsnet.transforms.plan import Obstacle, Pipelining, Verdict

MOST_CAUSES = 10
MOST_HOT = 5
_SINGULAR = {"have": "has", "are": "is"}
_ORDERED_LOOPS = (
    "loops whose loads must wait for earlier stores: {:,}; --memory plain or noalias may let "
    "them overlap more, if your code meets its conditions"
)


@dataclass
class Summary:
    verdicts: Counter[str] = field(default_factory=Counter)
    held: Counter[str] = field(default_factory=Counter)  # statements that could not move, by reason
    causes: Counter[str] = field(default_factory=Counter)  # those that one line is to blame for
    hints: Counter[str] = field(default_factory=Counter)
    loops: Counter[Obstacle | None] = field(default_factory=Counter)  # under --pipeline
    hot: list[Heat] = field(default_factory=list)
    before: float = 0
    after: float = 0
    bound: float = 0
    instructions: int = 0
    untimed: int = 0

    def __iadd__(self, other: "Summary") -> "Summary":
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        return self

    def lines(self, cpu: Cpu) -> list[str]:
        alone = [
            _counted(self.verdicts[one], one) for one in list(Verdict)[1:] if self.verdicts[one]
        ]
        held = self.held.most_common(3) + self.causes.most_common(MOST_CAUSES)
        saved = 100 * (1 - self.after / self.before) if self.before else 0
        lines = [
            f"{self.verdicts.total():,} blocks seen ({self.instructions:,} instructions), "
            f"{self.verdicts[Verdict.CHANGED]:,} changed",
            *([f"left alone: {', '.join(alone)}"] if alone else []),
            *(f"held in place: {count:,} ({why})" for why, count in held),
            *(
                [f"pipelined: {self.loops[None]:,} of {self.loops.total():,} loops"]
                * bool(self.loops)
            ),
            *(
                f"not pipelined: {count:,} ({why})"
                for why, count in self.loops.most_common()
                if why
            ),
            f"simulated cycles on {shown(cpu.name)}: {self.before:,.0f} before, "
            f"{self.after:,.0f} after ({saved:.1f}% saved; lower bound {self.bound:,.0f})",
            f"model: {cpu.trust}",
        ]
        if self.untimed:
            lines.append(f"instructions with no timing, given the default: {self.untimed:,}")
        return lines + [hint.format(count) for hint, count in self.hints.items()]

    def profile_lines(self) -> list[str]:
        if not self.hot:
            return ["profile: none of its hot functions is here, so nothing is scheduled"]
        weight = sum(one.weight for one in self.hot)
        saving = sum(one.weighted_saving for one in self.hot)
        return [
            f"profile: the hot functions here take {weight:.1%} of the time, "
            f"and save an estimated {saving:.2%} of it",
            *(
                f"  {one.weighted_saving:.2%} in {one.function:.200}, which takes {one.weight:.1%}"
                for one in ranked(self.hot)[:MOST_HOT]
            ),
        ]


def _counted(count: int, verdict: Verdict) -> str:
    verb, rest = verdict.split(" ", 1)
    return f"{count:,} {_SINGULAR.get(verb, verb) if count == 1 else verb} {rest}"


def _waits_for_stores(loop: Block, tried: Pipelining) -> bool:
    """Whether it both loads and stores, and a recurrence is what bounds it."""
    accesses = (one for step in loop.steps if step.touches_memory for one in step.instructions)
    kinds = {access.stores for one in accesses for access in one.accesses}
    return len(kinds) == 2 and tried.recurrence_bound > tried.resource_bound


def summarise(scheduled: Scheduled) -> Summary:
    summary, held = (
        Summary(hints=hints(scheduled.program)),
        Counter(scheduled.program.opaque.values()),
    )
    for number, result in scheduled.blocks.items():
        block = scheduled.program.blocks[number]
        summary.verdicts[result.verdict] += 1
        if result.pipelining:
            summary.loops[result.pipelining.obstacle] += 1
            if scheduled.options.memory is Memory.ORDERED and _waits_for_stores(
                block, result.pipelining
            ):
                summary.hints[_ORDERED_LOOPS] += 1
        summary.before += result.before
        summary.after += result.after
        summary.bound += result.bound
        summary.untimed += result.untimed
        summary.instructions += len(block.steps)
        pins = scheduled.program.pins[number]
        for place, step in enumerate(block.steps):
            if place in pins and not step.flow:
                held[pins[place]] += 1
            elif step.barrier and not step.flow:
                summary.held[step.barrier] += 1
    for pin, count in held.items():
        (summary.causes if pin.cause else summary.held)[shown(str(pin))] += count
    return summary
