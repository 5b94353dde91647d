"""Reading and checking CPU files. docs/cpus.md documents the format."""

import tomllib
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pocsnet.asm.isa import ISA_NAMES, get_isa, installed_isas
from pocsnet.cpu.classes import MOST_CYCLES, with_timings
from pocsnet.cpu.description import MOST_NAMES, UNTRACKED, Accuracy, Cpu, Forwarding, Queue
from pocsnet.cpu.names import SHIPPED, model_of, other_names
from pocsnet.cpu.patterns import expanded
from pocsnet.cpu.values import Value
from pocsnet.errors import InputError
from pocsnet.files import is_cpu_file

FORMAT = 2
MOST_BYTES = 4_000_000
MOST_WIDTH = 64
MOST_WINDOW = 1000
MOST_EXTENDS = 8
MOST_ALTERNATIVES = 16
LONGEST_ABBREVIATION = 4000

_RULES = ("units", "groups", "forwarding", "interlocks", "pairs_dependent", "class", "override")
_OTHER_RULES = ("issue_width", "window", "retire_width", "queues", "default", "timing")
_FACTS = (
    *("format", "extends", "name", "isa", "source", "accuracy", "fusions", "errata"),
    *("float_traps", "misprediction", "predicted_run", "abbreviations", "alternative"),
)


def load_cpu(name_or_path: str | Path) -> Cpu:
    """The description in a `.toml` file, or the shipped one for a core, a product or `native`."""
    return _load(str(name_or_path), Path(), 0)


@lru_cache(maxsize=16)
def alternatives_of(cpu: Cpu) -> list[Cpu]:
    """The same core, with each of its uncertain rules in turn as it might be instead."""
    entries = Value([*cpu.alternatives], f"{cpu.name}: alternative.").items()
    return [_alternative(entry, cpu) for entry in entries]


def _alternative(entry: Value, cpu: Cpu) -> Cpu:
    entry.entries(("name", *_RULES))
    return _with_rules(entry, replace(cpu, name=entry.get("name").text(), alternatives=()))


def _load(name: str, folder: Path, depth: int) -> Cpu:
    if is_cpu_file(name):
        return _read(folder / name, depth)
    return _shipped(model_of(name))


@cache
def _shipped(name: str) -> Cpu:
    return _read(SHIPPED / f"{name}.toml", 0)


def _read(path: Path, depth: int) -> Cpu:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ValueError(f"a CPU file holds at most {MOST_BYTES:,} bytes")
        document = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a CPU file: {error}") from error
    return _cpu(Value(document, f"{path}: "), path, depth)


def _cpu(file: Value, path: Path, depth: int) -> Cpu:
    if (version := file.get("format").integer(1, 1 << 30)) > FORMAT:
        file.refuse(
            f"written in format {version}; this pocsnet reads up to {FORMAT}, so upgrade it"
        )
    given = file.entries((*_FACTS, *_RULES, *_OTHER_RULES))
    if "extends" not in given:
        isa = file.get("isa").choice(ISA_NAMES, "instruction set")
        base = Cpu("", isa, file.get("issue_width").integer(1, MOST_WIDTH), {})
    elif depth == MOST_EXTENDS:
        given["extends"].refuse(f"files extend each other in a circle, or over {depth} deep")
    else:
        parent = given["extends"].text()
        try:
            base = _load(parent, path.parent, depth + 1)
        except InputError as error:
            if depth:
                raise
            given["extends"].refuse(str(error))
        if file.get("isa", base.isa).text() != base.isa:
            given["isa"].refuse(f"the CPU that it extends is {base.isa}")
        if version == 1:
            base = _with_old_names(base, other_names().get(parent, parent))
    cpu = _with_rules(file, _with_facts(file, replace(base, name=path.stem)))
    if not given.keys().isdisjoint(_RULES + _OTHER_RULES) and "accuracy" not in given:
        cpu = replace(cpu, accuracy=None)  # it is no longer the model that was measured
    if not path.is_relative_to(SHIPPED):  # the tests check those
        for entry in file.get("alternative", []).items():
            _alternative(entry, cpu)
    return cpu


def _with_old_names(cpu: Cpu, name: str) -> Cpu:
    """Add the units and paths that a shipped file had in format 1, and has no longer."""
    old: dict[str, Any] = tomllib.loads((SHIPPED / "parts/format-1.toml").read_text("ascii"))
    return _with_rules(Value(old[name], f"{name}: "), cpu) if name in old else cpu


def _with_facts(file: Value, base: Cpu) -> Cpu:
    fusions = file.get("fusions", [list(pair) for pair in base.fusions]).items()
    errata = file.get("errata", [*base.errata]).items()
    alternatives = file.get("alternative", [*base.alternatives]).items()
    if len(alternatives) > MOST_ALTERNATIVES:
        file.get("alternative").refuse(f"there may be at most {MOST_ALTERNATIVES}")
    short = dict(base.abbreviations)
    for name, one in file.get("abbreviations", {}).entries().items():
        short[name] = expanded(one.text(), short)
        if len(short[name]) > LONGEST_ABBREVIATION:
            one.refuse(f"expands to more than {LONGEST_ABBREVIATION:,} characters")
    return replace(
        base,
        name=file.get("name", "").text() or base.name,
        source=file.get("source", base.source).text(),
        accuracy=_accuracy(file.get("accuracy")) if "accuracy" in file.value else base.accuracy,
        fusions=frozenset(pair for entry in fusions for pair in _fused_pairs(entry)),
        errata=frozenset(_erratum(entry, base.isa) for entry in errata),
        float_traps=file.get("float_traps", base.float_traps).flag(),
        misprediction=file.get("misprediction", base.misprediction).integer(0, MOST_CYCLES),
        predicted_run=file.get("predicted_run", base.predicted_run).integer(0, MOST_CYCLES),
        abbreviations=short,
        alternatives=tuple(entry.value for entry in alternatives),
    )


def _accuracy(table: Value) -> Accuracy:
    table.entries(Accuracy._fields)
    error = table.get("mean_error").expect(float, "a fraction, such as 0.04")
    return Accuracy(error, table.get("records").integer(1, 1 << 30))


def _with_rules(file: Value, base: Cpu) -> Cpu:
    def added(key: str) -> Iterator[tuple[str, Value]]:
        return iter(file.get(key, {}).entries().items())

    ports = dict(base.ports) | {name: n.integer(1, MOST_WIDTH) for name, n in added("units")}
    groups = dict(base.groups) | {name: _ports(names, ports) for name, names in added("groups")}
    queues = dict(base.queues) | {name: _queue(queue, ports) for name, queue in added("queues")}
    paths = dict(base.forwarding) | {name: _forwarding(path) for name, path in added("forwarding")}
    networks = {network for path in paths.values() for network in path.networks}
    interlocks = base.interlocks.keys() | file.get("interlocks", {}).entries().keys()
    counts = {"units": len(ports), "groups": len(groups), "queues": len(queues)}
    counts |= {"interlocks": len(interlocks), "bypass networks": len(networks)}
    for what, count in counts.items():
        if count > MOST_NAMES:
            file.refuse(f"{count} {what}; the most is {MOST_NAMES}")
    if both := ports.keys() & groups.keys():
        file.refuse(f"{min(both)!r} names both a unit and a group")
    if UNTRACKED in paths:
        file.get("forwarding").refuse(f"the name {UNTRACKED!r} is reserved")
    cpu = replace(
        base,
        issue_width=file.get("issue_width", base.issue_width).integer(1, MOST_WIDTH),
        window=file.get("window", base.window).integer(0, MOST_WINDOW),
        retire_width=file.get("retire_width", base.retire_width).integer(0, MOST_WIDTH),
        ports=ports,
        groups=groups,
        queues=queues,
        forwarding=paths,
        pairs_dependent=file.get("pairs_dependent", base.pairs_dependent).flag(),
    )
    return with_timings(file, cpu)


def _ports(names: Value, ports: Collection[str]) -> tuple[str, ...]:
    members = tuple(dict.fromkeys(name.choice(ports, "unit") for name in names.items()))
    return members or names.refuse("needs at least one unit")


def _queue(queue: Value, ports: Collection[str]) -> Queue:
    queue.entries(("size", "units"))
    return Queue(queue.get("size").integer(1, MOST_WINDOW), _ports(queue.get("units"), ports))


def _forwarding(path: Value) -> Forwarding:
    path.entries(("cycles", "from", "otherwise", "exact"))
    networks = tuple(name.text() for name in path.get("from", []).items())
    given = path.get("cycles"), path.get("otherwise", 0)
    cycles, otherwise = (one.integer(-MOST_CYCLES, MOST_CYCLES) for one in given)
    if networks and cycles < otherwise and path.get("exact", False).flag():
        path.refuse("an exact path cannot be slower than `otherwise`")
    return Forwarding(cycles, networks, otherwise, path.get("exact", False).flag())


def _fused_pairs(entry: Value) -> list[tuple[str, str]]:
    sides = [side.text().split() for side in entry.items()]
    if len(sides) != 2 or not all(0 < len(side) <= 100 for side in sides):
        entry.refuse('expected two strings of 1 to 100 mnemonics, such as ["cmp test", "je jne"]')
    return [(first, second) for first in sides[0] for second in sides[1]]


def _erratum(entry: Value, isa: str) -> str:
    """One of another instruction set is accepted, and never applies."""
    if entry.text() in get_isa(isa).errata:
        return entry.value
    return entry.choice([name for one in installed_isas() for name in one.errata], "erratum")
