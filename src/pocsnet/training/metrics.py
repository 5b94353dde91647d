"""How close proposed orders come to the orders that they should imitate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from pocsnet.errors import InputError
from pocsnet.model.plans import likeliest_order
from pocsnet.orders.metrics import kendall_tau, violations
from pocsnet.orders.sampling import count_orders
from pocsnet.orders.structure import structure
from pocsnet.training.examples import Block
from pocsnet.training.recipe import Decode


class Metrics(NamedTuple):
    """Means over the blocks."""

    blocks: int
    accuracy: float  # the whole order is right
    kendall_tau: float  # the share of pairs that are the wrong way round
    violations: float  # direct dependencies broken
    valid: float  # no dependency is broken
    chance: float  # the accuracy of a valid order drawn at random


def pooled(parts: Sequence[Metrics]) -> Metrics:
    counts = [part.blocks for part in parts]
    return Metrics(sum(counts), *np.average(parts, axis=0, weights=counts)[1:].tolist())


def decoded(plan: np.ndarray, precedes: np.ndarray, decode: Decode) -> np.ndarray:
    """The order that `plan[position, job]` stands for."""
    if decode == Decode.HUNGARIAN:
        return linear_sum_assignment(plan, maximize=True)[1]
    return likeliest_order(plan, precedes)


def _chance(precedes: np.ndarray) -> float:
    try:
        return 1 / count_orders(precedes)
    except InputError:  # too many orders to count
        return 0.0


def measure(blocks: Sequence[Block], orders: Sequence[np.ndarray]) -> Metrics:
    rows = []
    for block, order in zip(blocks, orders, strict=True):
        broken = violations(order, structure(block.precedes).reduction)
        distance = kendall_tau(order, block.target)
        rows.append((distance == 0, distance, broken, broken == 0, _chance(block.precedes)))
    return Metrics(len(rows), *np.array(rows, float).mean(0).tolist())
