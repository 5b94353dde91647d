"""Asking a teacher for the orders of some blocks."""

from collections.abc import Callable, Sequence

import numpy as np

from pocsnet.search.enumeration import exhaustive
from pocsnet.search.exact import prove
from pocsnet.search.improve import search
from pocsnet.search.listing import list_schedule
from pocsnet.search.problems import input_orders, problems_of
from pocsnet.search.standing import Standing
from pocsnet.training.data.graphs import graph_of_record
from pocsnet.training.data.records import Label, Record
from pocsnet.training.data.teaching import Teacher, Teaching


def teach(records: Sequence[Record], teaching: Teaching) -> list[Record]:
    """Label blocks of the CPU's instruction set. No label is slower than the compiler's order."""
    graphs = [graph_of_record(record, teaching.memory, with_branch=True) for record in records]
    problems = problems_of(graphs, teaching.cpu)
    standing = Standing(problems, input_orders(problems))
    teachers = TEACHERS[teaching.teacher](standing, teaching)
    rows = zip(
        records,
        problems.block_start[:-1].tolist(),
        np.broadcast_to(teachers, len(records)).tolist(),
        (standing.totals / problems.passes).tolist(),
        standing.proved.tolist(),
        strict=True,
    )
    labelled = []
    for record, start, teacher, cycles, proved in rows:
        order = tuple(standing.orders[start : start + record.length].tolist())
        label = Label(order, teacher, teaching.cpu.name, teaching.memory.value, cycles, proved)
        labelled.append(record._replace(label=label))
    return labelled


def _compiler(standing: Standing, teaching: Teaching) -> str:
    return Teacher.COMPILER.value


def _search(standing: Standing, teaching: Teaching) -> str:
    standing.offer(list_schedule(standing.problems, standing.paths))
    search(standing, teaching.effort, teaching.seed)
    return Teacher.SEARCH.value


def _exhaustive(standing: Standing, teaching: Teaching) -> np.ndarray:
    """A block with too many orders to try goes to the search, and its label says so."""
    orders, complete = exhaustive(standing.problems)
    standing.offer(orders)
    standing.prove(complete)
    if not complete.all():
        _search(standing, teaching)
        # The search adopts ties, so put the enumerated orders back.
        standing.offer(np.where(complete.repeat(standing.problems.sizes), orders, standing.orders))
    return np.where(complete, Teacher.EXHAUSTIVE.value, Teacher.SEARCH.value)


def _exact(standing: Standing, teaching: Teaching) -> str:
    _search(standing, teaching)
    prove(standing, teaching.seed)
    return Teacher.EXACT.value


# Each improves the orders of a standing, and names the teacher of its blocks.
TEACHERS: dict[Teacher, Callable[[Standing, Teaching], str | np.ndarray]] = {
    Teacher.COMPILER: _compiler,
    Teacher.EXHAUSTIVE: _exhaustive,
    Teacher.SEARCH: _search,
    Teacher.EXACT: _exact,
}
