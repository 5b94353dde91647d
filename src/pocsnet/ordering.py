"""The stage that finds a faster order for each block: propose, search, compare."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pocsnet.asm.graph import Graph
from pocsnet.cpu.description import Cpu
from pocsnet.cpu.layout import TRAITS, UNTIMED, Ints
from pocsnet.options import Scheduler
from pocsnet.search.exact import prove
from pocsnet.search.improve import search
from pocsnet.search.listing import list_schedule
from pocsnet.search.neighbours import Choice, choose
from pocsnet.search.problems import (
    input_orders,
    jobs_of,
    problems_of,
    starts_of,
    take,
    windows,
)
from pocsnet.search.standing import Standing

WINDOW = 256  # the most jobs that the network sees at once


class Outcome(NamedTuple):
    """What became of one block. Cycles are simulated; for a loop, those of one iteration."""

    order: tuple[int, ...]  # the job at each position: the input order unless `is_faster`
    before: float
    after: float
    bound: float  # no valid order takes fewer cycles; equal to `after` if that is proved optimal
    untimed: int  # instructions that got the CPU's default timing
    gain_in_place: float = 0.0  # cycles saved between its neighbours, where that was simulated

    @property
    def is_faster(self) -> bool:
        """Alone or between its neighbours. It is slower in neither."""
        return self.after < self.before or self.gain_in_place > 0


def order_blocks(
    graphs: Sequence[Graph],
    cpu: Cpu,
    *,
    scheduler: Scheduler = Scheduler.LEARNED,
    effort: int = 1,
    model: str = "default",
    seed: int = 0,
) -> list[Outcome]:
    """Order consecutive blocks. Successors that lie outside `graphs` are ignored."""
    if not graphs:
        return []
    problems = problems_of(graphs, cpu)
    standing = Standing(problems, input_orders(problems))
    before = standing.totals.copy()
    solve(standing, scheduler, effort, model, seed, (graphs, cpu))
    return _outcomes(standing, before, choose(standing, before, graphs, cpu, effort, seed))


def solve(
    standing: Standing,
    scheduler: Scheduler,
    effort: int,
    model: str,
    seed: int,
    code: tuple[Sequence[Graph], Cpu] | None = None,
) -> None:
    """Improve the standing with the scheduler's proposal, and then by search.

    `code` is what the problems were made from, if they are blocks of instructions.
    """
    if scheduler == Scheduler.LEARNED:
        standing.offer(_learned_orders(standing, model, code))
    else:
        standing.offer(list_schedule(standing.problems, standing.paths))
    search(standing, effort, seed)
    if scheduler == Scheduler.EXACT:
        prove(standing, seed)


def _learned_orders(
    standing: Standing, name: str, code: tuple[Sequence[Graph], Cpu] | None
) -> Ints:
    """The network's proposal for each block that can still gain."""
    from pocsnet.model.inference import load_model  # ONNX Runtime is slow to import

    model, orders = load_model(name), standing.orders.copy()
    if code:
        model.check_isa(code[1].isa)
    if len(blocks := np.flatnonzero(standing.open)):
        problems, shift = windows(take(standing.problems, blocks), WINDOW)
        graphs = None
        if code and model.reads_code:
            jobs = tuple(job for block in blocks.tolist() for job in code[0][block].jobs)
            graphs = [Graph(jobs[start:stop], ()) for start, stop in pairwise(problems.block_start)]
        orders[jobs_of(standing.problems, blocks)] = model.propose(problems, graphs) + shift
    return orders


def projected_matrix(graph: Graph, cpu: Cpu, model: str = "default") -> NDArray:
    """`[t, job]`: the probability, by the network and POPOCS, that a job belongs at position t."""
    from pocsnet.model.inference import load_model

    return load_model(model).matrix(problems_of([graph], cpu), 0, [graph])


def _outcomes(standing: Standing, before: NDArray, choice: Choice) -> list[Outcome]:
    problems = standing.problems
    jobs, starts = choice.orders.tolist(), problems.block_start.tolist()
    orders = [tuple(jobs[start:stop]) for start, stop in pairwise(starts)]
    is_untimed = problems.ops.table[:, TRAITS] & UNTIMED > 0
    untimed = np.diff(starts_of(is_untimed)[problems.job_start[problems.block_start]])
    figures = np.array([before, choice.totals, np.minimum(standing.bounds, choice.totals)])
    figures = figures / problems.passes
    return list(map(Outcome, orders, *figures.tolist(), untimed.tolist(), choice.gains.tolist()))
