"""From llvm-mca's tables and the probes' findings to a description."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import product

from pocsnet.asm.isa import get_isa
from pocsnet.asm.isa.instruction import Flow
from pocsnet.cpu.catalogue import catalogue
from pocsnet.cpu.classes import MOST_CYCLES
from pocsnet.cpu.description import MOST_USES, Cpu, Queue, Timing, Trait
from pocsnet.cpu.importer.mca import Entry, Line, Mca, spelling
from pocsnet.cpu.importer.probes import LONG, Operand, Prober
from pocsnet.cpu.reader import MOST_WINDOW


def describe(
    mca: Mca, forms: Collection[str] | None = None, announce: Callable[[str], object] = len
) -> Cpu:
    """Measure a CPU: every form of the catalogue, or only `forms`."""
    cpu = _machine(mca)
    announce("Sampling the encoding space")
    samples = catalogue(mca.isa)
    announce("Reading the instruction tables")
    wanted = [*(samples if forms is None else forms), mca.llvm.producers[0]]
    texts = {form: spelling(samples[form], mca.isa) for form in wanted} | {"nop": "nop"}
    entries = mca.table(texts)
    finishing = set(mca.finishing({form: texts[form] for form in entries}))
    entries = {form: entry for form, entry in entries.items() if form in finishing}
    for form, entry in entries.items():
        if samples[form].flow == Flow.CALL:  # the table's figure gives way to -call-latency
            entries[form] = entry._replace(latency=1, bypass_latency=1)
    announce("Probing pairs of instructions")
    cpu, timings = _probe(Prober(mca, samples, entries), cpu)
    simple = timings[mca.llvm.producers[0]]
    default = Timing(simple.latency, simple.micro_ops, simple.uses)
    return _tidy(replace(cpu, timings=timings, default=default))


def _machine(mca: Mca) -> Cpu:
    units, groups = mca.resources()
    report = mca.run(mca.llvm.slow + "\n", "-summary-view", "-retire-stats", "-scheduler-stats")
    width = int(re.findall(r"Dispatch Width: +(\d+)", report)[0])
    window = int(re.findall(r"Total ROB Entries: +(\d+)", report)[0])
    sizes = dict(re.findall(r"^(\w+) +\d+ +\d+ +(\d+)$", report, re.MULTILINE))
    pairs = next((p for names, p in mca.llvm.fusions.items() if re.fullmatch(names, mca.cpu)), ())
    errata = get_isa(mca.isa).errata
    cpu = Cpu(
        mca.cpu,
        mca.isa,
        width,
        units,
        source=f"llvm-mca {mca.version}{_borrowed(mca.cpu, [*units])}",
        groups=groups,
        fusions=frozenset(pair for a, b in pairs for pair in product(a.split(), b.split())),
        errata=frozenset(name for name, one in errata.items() if one.core == mca.cpu),
        float_traps=not re.fullmatch(mca.llvm.without_float_traps, mca.cpu),
    )
    if window <= 1:
        return cpu
    count = min(window, 60)
    retired = mca.timelines([[Line("nop", LONG)] + [Line("nop")] * (count - 1)], "Retired")[0]
    widest = max(Counter(retired).values())
    return replace(
        cpu,
        window=min(window, MOST_WINDOW),
        retire_width=0 if widest == count else widest,
        queues={name: Queue(int(size), groups.get(name, (name,))) for name, size in sizes.items()},
    )


def _borrowed(cpu: str, units: list[str]) -> str:
    """LLVM times many cores with another's model, whose name starts those of its units."""
    shared = os.path.commonprefix(units) if len(units) > 1 else ""  # noqa: RUF071
    model, letters = re.split("Unit|Port|Pipe|_", shared)[0], iter(cpu)
    is_own = all(letter in letters for letter in model.lower())  # as HW abbreviates haswell
    return "" if is_own else f", which borrows the model of another core ({model})"


def _probe(prober: Prober, cpu: Cpu) -> tuple[Cpu, dict[str, Timing]]:
    bypasses = prober.bypasses()
    reads, feeds = _by_form(bypasses.reads), _by_form(bypasses.feeds)
    latencies = _by_form(prober.latencies())
    grouping = prober.grouping(cpu.issue_width) if cpu.in_order else {}
    timings = {}
    for form, entry in prober.entries.items():
        writes, traits = latencies[form], grouping.get(form, Trait(0))
        timings[form] = Timing(
            min(entry.latency, MOST_CYCLES),
            min(entry.micro_ops, MOST_CYCLES),
            _own_cycles(entry, cpu),
            traits,
            reads[form],
            {slot: cycles for slot, cycles in writes.items() if cycles != entry.latency},
            feeds[form],
        )
    return replace(cpu, forwarding=bypasses.paths), timings


def _by_form(facts: Mapping[Operand, int | str]) -> dict[str, dict]:
    forms: dict[str, dict] = defaultdict(dict)
    for (form, slot), fact in sorted(facts.items()):
        forms[form][slot] = fact
    return forms


def _own_cycles(entry: Entry, cpu: Cpu) -> dict[str, int]:
    """Take from each group the cycles that the table also lists for narrower choices within it."""
    uses: dict[str, int] = {}
    for name, cycles in sorted(entry.holds, key=lambda hold: len(cpu.members(hold[0]))):
        cycles -= sum(
            held for other, held in uses.items() if cpu.members(other) <= cpu.members(name)
        )
        if cycles > 0:
            uses[name] = min(cycles, MOST_CYCLES)
    longest = sorted(uses, key=uses.__getitem__, reverse=True)[:MOST_USES]
    return {name: cycles for name, cycles in uses.items() if name in longest}


def _tidy(cpu: Cpu) -> Cpu:
    """Drop the units and groups that no form uses, and the prefix that all their names share."""
    used = {name for timing in cpu.timings.values() for name in timing.uses}
    used |= {unit for name in used for unit in cpu.members(name)}
    shared = os.path.commonprefix([*used, *cpu.queues]) if len(used) > 1 else ""  # noqa: RUF071
    prefix = re.sub(r"(Port|Pipe).*", "", shared)

    def short(name: str) -> str:
        return name.removeprefix(prefix) or name

    def kept(names: Collection[str]) -> tuple[str, ...]:
        return tuple(short(name) for name in names if name in used)

    def renamed(timing: Timing) -> Timing:
        return replace(timing, uses={short(name): held for name, held in timing.uses.items()})

    return replace(
        cpu,
        ports={short(name): count for name, count in cpu.ports.items() if name in used},
        groups={short(name): kept(units) for name, units in cpu.groups.items() if name in used},
        queues={
            short(n): Queue(q.size, kept(q.ports)) for n, q in cpu.queues.items() if kept(q.ports)
        },
        default=renamed(cpu.default),
        timings={form: renamed(timing) for form, timing in cpu.timings.items()},
    )
