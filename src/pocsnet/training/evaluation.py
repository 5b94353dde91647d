"""Scoring an exported model on a data set. It runs the model as the scheduler does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pocsnet.cpu import load_cpu
from pocsnet.errors import InputError
from pocsnet.model.inference import BATCH_JOBS, Model
from pocsnet.model.inputs import batches
from pocsnet.search.cost import simulate
from pocsnet.search.graphs import problems_of
from pocsnet.search.problems import Problems, input_orders
from pocsnet.training.data.records import Record, Split
from pocsnet.training.examples import Block, block_of, code_examples
from pocsnet.training.metrics import Metrics, decoded, measure
from pocsnet.training.problem_sets import by_cpu, check_posed, graph_of_block
from pocsnet.training.recipe import DEFAULT_CPUS, Decode

LONGEST = 2048  # instructions in a block; a uniform shuffle takes cubic time


class Cycles(NamedTuple):
    """The mean simulated cycles of the blocks for one CPU. A loop counts for one iteration."""

    blocks: int
    shuffled: float  # in the order that the network is shown
    compiler: float
    label: float  # a block without a label counts in the compiler's order
    proposed: float
    trust: str


class Scores(NamedTuple):
    metrics: Metrics
    cycles: dict[str, Cycles]  # by CPU; only for a timing model whose orders are all valid


def evaluate(
    records: Sequence[Record],
    model: Model,
    decode: Decode = Decode.VALID,
    cpu: str | None = None,
    seed: int = 0,
) -> Metrics:
    """Show the model each block in a valid order drawn uniformly, and score what it proposes.

    A model with timing features schedules for the CPU of the block's label; failing that for
    `cpu`, and failing that for the first of DEFAULT_CPUS that runs the block.
    """
    _check(records, model, cpu)
    return _score(records, model, decode, cpu, seed).metrics


def evaluate_splits(
    records: Sequence[Record], model: Model, decode: Decode, cpu: str | None, seed: int
) -> dict[Split, Scores]:
    """As `evaluate` would score each side of the split alone, and with cycles."""
    _check(records, model, cpu)
    sides = {split: [record for record in records if record.split == split] for split in Split}
    return {split: _score(own, model, decode, cpu, seed) for split, own in sides.items() if own}


def _check(records: Sequence[Record], model: Model, cpu: str | None) -> None:
    if not records:
        raise InputError("there is no block to score")
    if (longest := max(record.length for record in records)) > LONGEST:
        raise InputError(f"a block has {longest} instructions; at most {LONGEST} can be scored")
    isas = sorted({record.isa for record in records})
    for isa in isas:
        model.check_isa(isa)
    if cpu and load_cpu(cpu).isa not in isas:
        raise InputError(f"{cpu} does not run the {' or '.join(isas)} blocks of this data set")
    if not model.reads_code:
        check_posed(records, [cpu] if cpu else [])


def _score(
    records: Sequence[Record], model: Model, decode: Decode, cpu: str | None, seed: int
) -> Scores:
    rng = np.random.default_rng(seed)
    if model.reads_code:
        blocks = [block_of(record).shuffled(rng) for record in records]
        return Scores(measure(blocks, _code_orders(blocks, model, decode)), {})
    blocks, orders, cycles = [], [], {}
    firsts = {load_cpu(name).isa: name for name in reversed([cpu, *DEFAULT_CPUS]) if name}
    for name, own in by_cpu(records, list(firsts.values())):
        shuffled, target = [block_of(record).shuffled(rng) for record in own], load_cpu(name)
        problems = problems_of(list(map(graph_of_block, shuffled, own)), target)
        proposed = _timing_orders(problems, shuffled, model, decode)
        blocks += shuffled
        orders += proposed
        if decode == Decode.VALID:
            cycles[target.name] = _cycles(problems, shuffled, own, proposed, target.trust)
    return Scores(measure(blocks, orders), cycles)


def _code_orders(blocks: Sequence[Block], model: Model, decode: Decode) -> list[np.ndarray]:
    orders = {}
    for width, rows in batches(np.array([len(block.target) for block in blocks]), BATCH_JOBS):
        plans = model.plans(code_examples([blocks[row] for row in rows], width).inputs)
        for row, plan in zip(rows.tolist(), plans, strict=True):
            orders[row] = decoded(plan, blocks[row].precedes, decode)
    return [orders[row] for row in range(len(blocks))]


def _timing_orders(
    problems: Problems, blocks: Sequence[Block], model: Model, decode: Decode
) -> list[np.ndarray]:
    """The model sees the closing branch, which stays last and is not scored."""
    lengths = [len(block.target) for block in blocks]
    if decode == Decode.HUNGARIAN:
        plans = (model.matrix(problems, row)[:n, :n] for row, n in enumerate(lengths))
        return [decoded(plan, b.precedes, decode) for plan, b in zip(plans, blocks, strict=True)]
    orders = model.propose(problems)
    return [
        orders[start : start + n] for start, n in zip(problems.block_start, lengths, strict=False)
    ]


def _cycles(
    problems: Problems,
    blocks: Sequence[Block],
    records: Sequence[Record],
    proposed: Sequence[np.ndarray],
    trust: str,
) -> Cycles:
    def mean(orders: Sequence[np.ndarray]) -> float:
        batch = input_orders(problems)
        for start, order in zip(problems.block_start, orders, strict=False):
            batch[start : start + len(order)] = order
        return float(simulate(problems, batch).mean())

    labels = [block.target for block in blocks]
    mined = [label[np.argsort(one.order)] for label, one in zip(labels, records, strict=True)]
    return Cycles(len(blocks), mean([]), mean(mined), mean(labels), mean(proposed), trust)
