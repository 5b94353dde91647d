"""The dual function of POPOCS, with the column potentials minimised out.

Each column is then a softmax (KL) or a sparsemax (Euclidean) of its logits, and sums to one.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import kernel, numeric
from pocsnet.orders.structure import Structure

_NEGLIGIBLE = -50.0  # a log-probability that no tolerance can see


class Point(NamedTuple):
    """A point of the dual, as an offset from the start of a stage, and what follows from it."""

    base: np.ndarray  # [job, position]: the logits at the start
    shift: np.ndarray  # [position]
    tilt: np.ndarray  # [job]
    level: np.ndarray  # [job]: what normalisation takes off the logits
    plan: np.ndarray  # [job, position]
    rows: np.ndarray  # [position]: sums of the plan
    mean: np.ndarray  # [job]: expected position
    slack: np.ndarray  # [edge]


@kernel
def new_point(size: int) -> Point:
    return Point(
        np.empty((size, size)),
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.empty((size, size)),
        np.empty(size),
        np.empty(size),
        np.empty(size * size // 4 + 1),
    )


@numeric
def _softmax(n: int, order: Structure, point: Point, slope: np.ndarray) -> float:
    plan, objective = point.plan, 0.0
    for job in range(n):
        peak, mass, mean, tilt = -np.inf, 0.0, 0.0, point.tilt[job]
        for t in range(order.first[job], order.stop[job]):
            plan[job, t] = point.base[job, t] + point.shift[t] + tilt * t
            peak = max(peak, plan[job, t])
        for t in range(order.first[job], order.stop[job]):
            logit = plan[job, t] - peak
            plan[job, t] = math.exp(logit) if logit > _NEGLIGIBLE else 0.0
            mass += plan[job, t]
        for t in range(order.first[job], order.stop[job]):
            entry = plan[job, t] = slope[job, t] = plan[job, t] / mass
            point.rows[t] += entry
            mean += entry * t
        point.level[job], point.mean[job] = peak + math.log(mass), mean
        objective += point.level[job]
    return objective


@numeric
def _sparsemax(n: int, order: Structure, point: Point, support: np.ndarray) -> float:
    """Michelot's method. Any support gives too low a threshold, so it starts from the last one."""
    plan, objective = point.plan, 0.0
    for job in range(n):
        count, total, tilt, level = 0.0, -1.0, point.tilt[job], -np.inf
        for t in range(order.first[job], order.stop[job]):
            logit = plan[job, t] = point.base[job, t] + point.shift[t] + tilt * t
            count += support[job, t]
            total += logit if support[job, t] else 0.0
        while total / count > level:
            level, count, total = total / count, 0.0, -1.0
            for t in range(order.first[job], order.stop[job]):
                inside = plan[job, t] >= level
                count += 1.0 if inside else 0.0
                total += plan[job, t] if inside else 0.0
        mean = square = 0.0
        for t in range(order.first[job], order.stop[job]):
            excess = plan[job, t] - level
            support[job, t] = 1.0 if excess >= 0 else 0.0
            entry = plan[job, t] = excess if excess >= 0 else 0.0
            point.rows[t] += entry
            mean += entry * t
            square += entry * entry
        point.level[job], point.mean[job] = level, mean
        objective += level + square / 2
    return objective


@numeric
def evaluate(n: int, order: Structure, kl: bool, point: Point, slope: np.ndarray) -> float:
    """Update the plan and the link's `slope`. Return the dual's value, less its linear terms."""
    for position in range(n):
        point.rows[position] = 0.0
    return _softmax(n, order, point, slope) if kl else _sparsemax(n, order, point, slope)
