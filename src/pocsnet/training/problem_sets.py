"""Records as scheduling problems, for the models that see timing features."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pocsnet.cpu import load_cpu, shipped_names
from pocsnet.cpu.arrays import Flags, Ints
from pocsnet.cpu.names import other_names
from pocsnet.deps.edges import graph_of
from pocsnet.deps.graph import Graph, Memory
from pocsnet.errors import InputError
from pocsnet.model.timing_features import JobFeatures, describe
from pocsnet.search.graphs import problems_of
from pocsnet.search.incumbents import Incumbents
from pocsnet.search.paths import paths_of
from pocsnet.search.problems import Problems, input_orders, jobs_of, take
from pocsnet.training.data.graphs import graph_of_record
from pocsnet.training.data.records import Record
from pocsnet.training.examples import Block, block_of, target_of
from pocsnet.training.recipe import DEFAULT_CPUS, Mode

# How often a block without a teacher is posed under each memory rule.
MEMORY_SHARES = {Memory.ORDERED: 0.6, Memory.PLAIN: 0.3, Memory.NOALIAS: 0.1}


class ProblemSet(NamedTuple):
    """Blocks for one CPU that can still gain, each with its closing branch."""

    problems: Problems
    features: JobFeatures
    taught: Flags  # whether each block has an order to imitate
    targets: Ints  # a batch of those orders
    input_cycles: np.ndarray  # like the bounds, for one pass
    bounds: np.ndarray


def has_teacher(record: Record) -> bool:
    """Whether the record's order is anything other than the order in which it is stored."""
    return record.label is not None and record.label.teacher != "compiler"


def by_cpu(records: Sequence[Record], cpus: Sequence[str]) -> Iterable[tuple[str, list[Record]]]:
    """A labelled block goes to its label's CPU, any other to each of `cpus` that can run it."""
    offered = {name: load_cpu(name) for name in cpus or DEFAULT_CPUS}
    files = {cpu.name: name for name, cpu in offered.items()}  # a label holds no path
    groups: dict[str, list[Record]] = {}
    for record in records:
        if record.label and record.label.cpu and has_teacher(record):
            names = [files.get(record.label.cpu, record.label.cpu)]
        else:
            names = [name for name, cpu in offered.items() if cpu.isa == record.isa]
        for name in names:
            groups.setdefault(name, []).append(record)
    for name, own in groups.items():
        if name not in (*offered, *shipped_names(), *other_names()) and not Path(name).is_file():
            raise InputError(f"the labels are for the CPU {name!r}; give its file with --cpu")
        isa = load_cpu(name).isa
        if stranger := next((record for record in own if record.isa != isa), None):
            raise InputError(f"{name} cannot run the {stranger.isa} block {stranger.code.hex()}")
    return groups.items()


def check_posed(records: Sequence[Record], cpus: Sequence[str]) -> None:
    """Labels outrank `--cpu`; a result for their CPU must not pass as one for the CPU asked for."""
    posed = {name for name, _ in by_cpu(records, cpus)}
    if cpus and posed and posed.isdisjoint(cpus):
        raise InputError(
            f"no block is for {', '.join(cpus)}: the labels are for {', '.join(sorted(posed))}; "
            "drop --cpu, or label the blocks again"
        )


def outdated_labels(records: Sequence[Record], cpus: Sequence[str]) -> Iterator[str]:
    """A warning for each CPU whose timings have changed since some of its labels were made."""
    taught = [
        record for record in records if has_teacher(record) and record.label and record.label.cpu
    ]
    for name, own in by_cpu(taught, cpus):
        cpu = load_cpu(name)
        if count := sum(not record.label.is_current(cpu) for record in own if record.label):
            yield (
                f"{count:,} labels were made with other timings of {cpu.name}, so their cycles and "
                "proofs no longer hold; `pocsnet dataset label` makes them again"
            )


def graph_of_block(block: Block, record: Record) -> Graph:
    """The graph of `block` as it stands, closed by the branch of its `record`."""
    instructions = block.instructions + block.isa.decode(record.branch)
    return graph_of(instructions, block.isa, block.memory, record.is_loop)


def _graph_and_target(
    record: Record, mode: Mode, rng: np.random.Generator
) -> tuple[Graph, np.ndarray | None]:
    if record.label and has_teacher(record):
        graph = graph_of_record(record, Memory(record.label.memory), with_branch=True)
        return graph, target_of(record, graph)
    if mode == Mode.SUPERVISED:  # as stored, the block would give its own answer away
        block = block_of(record).shuffled(rng)
        return graph_of_block(block, record), block.target
    draw = np.searchsorted(np.cumsum(list(MEMORY_SHARES.values()))[:-1], rng.random())
    return graph_of_record(record, list(MEMORY_SHARES)[draw], with_branch=True), None


def prepare_problems(
    records: Sequence[Record], cpu: str, mode: Mode, seed: Sequence[int]
) -> ProblemSet:
    """Blocks that are at their lower bound are left out: the scheduler shows them to no network."""
    rng = np.random.default_rng(seed)
    graphs, known = zip(*(_graph_and_target(record, mode, rng) for record in records), strict=True)
    problems = problems_of(graphs, load_cpu(cpu))
    targets = input_orders(problems)
    incumbents = Incumbents(problems, targets)
    for start, target in zip(problems.block_start, known, strict=False):
        if target is not None:
            targets[start : start + len(target)] = target
    blocks = np.flatnonzero(incumbents.open)
    kept, taught = take(problems, blocks), np.array([target is not None for target in known])
    costs = (
        (cycles / problems.passes)[blocks] for cycles in (incumbents.totals, incumbents.bounds)
    )
    features = describe(kept, paths_of(kept), kept.sizes > 0)
    return ProblemSet(kept, features, taught[blocks], targets[jobs_of(problems, blocks)], *costs)
