"""Computing the features of a whole data set, on several processes."""

import gc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pocsnet.model.kinds import Features
from pocsnet.training.data.records import Record
from pocsnet.training.drills import Drill, by_cpu, prepare_drill
from pocsnet.training.examples import Examples, shuffled_code_examples
from pocsnet.training.recipe import Recipe
from pocsnet.workers import process_pool

CHUNK_JOBS = 1 << 18  # fixed, so that the result does not depend on the number of processes


class Prepared(NamedTuple):
    """Pieces of examples by padded width. For timing features, also the problems behind them."""

    examples: dict[int, list[Examples]]
    drills: list[Drill]
    origins: dict[int, np.ndarray]  # [example]: its drill, and its block there


def chunks(records: Sequence[Record]) -> list[Sequence[Record]]:
    """Deal the records out in turn, so that each chunk has its share of long blocks."""
    count = -(-sum(record.length for record in records) // CHUNK_JOBS)
    return [records[first::count] for first in range(min(count, len(records)))]


def _without_collection(function: Callable[..., Any], *arguments: Any) -> Any:
    """A worker makes millions of objects and no cycles; collecting would take half of its time."""
    gc.disable()
    return function(*arguments)


def _each(function: Callable[..., Any], tasks: Sequence[tuple], workers: int) -> Iterator[Any]:
    columns = list(zip(*tasks, strict=True))
    if min(workers, len(tasks)) <= 1:
        yield from (function(*task) for task in tasks)
        return
    with process_pool(min(workers, len(tasks))) as pool:
        yield from pool.map(partial(_without_collection, function), *columns)


def prepare(
    records: Sequence[Record], features: Features, recipe: Recipe, workers: int
) -> Prepared:
    examples: dict[int, list[Examples]] = {}
    if features == Features.CODE:
        shuffles = [(chunk, (recipe.seed, k)) for k, chunk in enumerate(chunks(records))]
        for found in _each(shuffled_code_examples, shuffles, workers):
            for width, piece in found.items():
                examples.setdefault(width, []).append(piece)
        return Prepared(examples, [], {})

    parts = [(chunk, cpu) for cpu, own in by_cpu(records, recipe.cpus) for chunk in chunks(own)]
    tasks = [(*part, recipe.mode, (recipe.seed, k)) for k, part in enumerate(parts)]
    drills: list[Drill] = []
    origins: dict[int, list[np.ndarray]] = {}
    for drill, found, blocks in _each(prepare_drill, tasks, workers):
        for width, piece in found.items():
            examples.setdefault(width, []).append(piece)
            pairs = np.broadcast_arrays(len(drills), blocks[width])
            origins.setdefault(width, []).append(np.stack(pairs, -1))
        drills.append(drill)
    return Prepared(examples, drills, {w: np.concatenate(own) for w, own in origins.items()})
