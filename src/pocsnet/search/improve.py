"""How each effort level spends its budget. Budgets count work, so results repeat exactly."""

import numpy as np

from pocsnet.cpu.layout import Ints
from pocsnet.search.beam import Beam, beam_search
from pocsnet.search.climbing import climb
from pocsnet.search.problems import Flags, Problems
from pocsnet.search.standing import Standing

WIDTHS = {
    1: (16, 32, 32),
    2: (16, 32, 64, 128, 128, 256),
    3: (16, 32, 64, 128, 256, 512, 1024, 1024),
}
TRIALS = {1: 100, 2: 1000, 3: 5000}


def improve(problems: Problems, orders: Ints, effort: int = 1, seed: int = 0) -> Ints:
    """Orders that are no slower than the given ones."""
    standing = Standing(problems, orders)
    search(standing, effort, seed)
    return standing.orders


def search(standing: Standing, effort: int, seed: int) -> None:
    """Improve the orders, and raise the bounds of those that prove optimal."""
    if not effort:
        return
    problems = standing.problems
    seed &= 0xFFFFFFFF
    if problems.in_order:
        for number, width in enumerate(WIDTHS[effort]):
            run_beam(standing, standing.open, Beam(width, finalists=4), seed * 64 + number)
    else:
        trials = standing.open * np.minimum(TRIALS[effort], problems.sizes**2)
        passes = np.where(problems.is_loop, 4, 1)
        goals = standing.bounds * ~problems.is_loop
        standing.offer(climb(problems, standing.orders, trials, passes, goals, seed))


def run_beam(standing: Standing, blocks: Flags, beam: Beam, seed: int) -> None:
    """One beam search of these blocks, around their best orders."""
    problems = standing.problems
    limits = (standing.totals + (problems.sizes > 32)) * blocks
    finals, complete = beam_search(problems, standing.tail, standing.orders, limits, beam, seed)
    for orders in finals[::-1]:
        standing.offer(orders)
    if beam.strict or problems.ops.core[3] == len(problems.ops.resources):
        standing.prove(complete)
