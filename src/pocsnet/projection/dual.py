"""The dual function of POPOCS, with the column potentials minimised out.

Each column is then a softmax (KL) or a sparsemax (Euclidean) of its logits, and has its given sum.
"""

import math
from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.orders.structure import Structure
from pocsnet.projection.lanes import (
    WIDTH,
    Lanes,
    exp,
    if_positive,
    largest,
    maximum,
    positions,
    repeat,
    total,
    wide,
    zeros,
)
from pocsnet.projection.samples import Sample, all_rows, column_peak, moments, window

NEGLIGIBLE = -50.0  # a log-probability that no tolerance can see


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
    row_sums: np.ndarray  # as in a `Sample`
    column_sums: np.ndarray


@kernel
def new_point(sample: Sample, edges: int) -> Point:
    jobs, height = sample.logits.shape
    vectors = zeros(5, max(jobs, height))
    return Point(
        zeros(jobs, height),
        vectors[0],
        vectors[1],
        vectors[2],
        zeros(jobs, height),
        vectors[3],
        vectors[4],
        np.empty(edges),
        sample.row_sums,
        sample.column_sums,
    )


@fused
def logits_at(point: Point, job: int, block: int) -> Lanes:
    return (
        wide(point.base)[job, block] + wide(point.shift)[block] + point.tilt[job] * positions(block)
    )


@fused
def _softmax(order: Structure, job: int, point: Point, slope: np.ndarray) -> float:
    plan, masses = wide(point.plan), repeat(0.0)
    for block in window(order, job):
        plan[job, block] = logits_at(point, job, block)
    peak = column_peak(point.plan, order, job)
    for block in window(order, job):
        logits = plan[job, block] - peak
        plan[job, block] = if_positive(logits - NEGLIGIBLE, exp(logits))
        masses += plan[job, block]
    inverse = point.column_sums[job] / total(masses)
    for block in window(order, job):
        plan[job, block] = wide(slope)[job, block] = plan[job, block] * inverse
    point.level[job] = peak - math.log(inverse)
    return point.column_sums[job] * point.level[job]


@fused
def _low_threshold(order: Structure, job: int, point: Point, slope: np.ndarray) -> float:
    """A start for `_sparsemax`. Any guess at the support gives a threshold that is not too high."""
    counts = masses = repeat(0.0)
    if len(window(order, job)) > 1:
        for block in window(order, job):  # guess the last support
            counts += wide(slope)[job, block]
            masses += if_positive(wide(slope)[job, block], logits_at(point, job, block))
        return (total(masses) - point.column_sums[job]) / total(counts)
    # Each lane guesses the logits that are at least its own. One is right, and nothing branches.
    block = order.first[job] // np.uint64(WIDTH)
    logits = wide(point.plan)[job, block] = logits_at(point, job, block)
    cuts = logits - 1e-12
    for t in range(order.first[job], order.stop[job]):
        above = point.plan[job, t] - cuts
        counts += if_positive(above, 1.0)
        masses += if_positive(above, point.plan[job, t])
    return largest((masses - point.column_sums[job]) / counts)


@fused
def _sparsemax(order: Structure, job: int, point: Point, slope: np.ndarray) -> float:
    """Michelot's method: raise the threshold until the support stops shrinking."""
    support, level, previous = wide(slope), _low_threshold(order, job, point, slope), 0.0
    goal = point.column_sums[job]
    while True:
        counts = masses = squares = repeat(0.0)
        for block in window(order, job):
            entries = wide(point.plan)[job, block] = maximum(
                logits_at(point, job, block) - level, 0.0
            )
            support[job, block] = if_positive(entries, 1.0)
            counts += support[job, block]
            masses += entries
            squares += entries * entries
        mass, count = total(masses), total(counts)
        if mass < goal + 1e-13 or count == previous or not mass < np.inf:
            point.level[job] = level
            return goal * level + total(squares) / 2 if count else np.nan
        level, previous = level + (mass - goal) / count, count


@fused
def evaluate(n: int, order: Structure, kl: bool, point: Point, slope: np.ndarray) -> float:
    """Update the plan and the link's `slope`. Return the dual's value, less its linear terms."""
    value = 0.0
    for job in range(n):
        value += _softmax(order, job, point, slope) if kl else _sparsemax(order, job, point, slope)
    for block in all_rows(order):
        wide(point.rows)[block] = repeat(0.0)
    for job in range(n):
        point.mean[job] = moments(point.plan, order, job)[1]
        for block in window(order, job):
            wide(point.rows)[block] += wide(point.plan)[job, block]
    return value
