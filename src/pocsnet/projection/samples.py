"""Move one sample of a batch of score matrices into the kernels' layout, and back.

A sample has either an order, and rows and columns that sum to one, or sums of its own and any
shape. Either way its rows are called positions, and its columns jobs.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, inlined, kernel
from pocsnet.orders.structure import (
    Structure,
    allocate_structure,
    analyse,
    list_edges,
    pin_if_total,
)
from pocsnet.projection.lanes import (
    Lanes,
    blocks,
    if_positive,
    largest,
    maximum,
    ones,
    positions,
    repeat,
    total,
    wide,
    zeros,
)
from pocsnet.projection.status import Status

LOWEST = float(np.finfo(np.float64).min)


class Batch(NamedTuple):
    scores: np.ndarray  # [sample, position, job]
    precedes: np.ndarray  # [sample or 1, a, b]
    lengths: np.ndarray  # [sample or 1]
    windows: bool
    # A total order leaves a single point even without windows, where the dual has no interior.
    pin_total: bool
    # [sample or 1, position] and [sample or 1, job], or with no columns for an order. Their totals
    # agree, and zeros come last, as padding. With sums, `precedes` is empty.
    row_sums: np.ndarray
    column_sums: np.ndarray


class Sample(NamedTuple):
    logits: np.ndarray  # [job, position]; in a window's blocks, -inf outside the window
    rows: np.ndarray  # [position], scratch
    row_sums: np.ndarray  # [position], padded to whole blocks with positive numbers
    column_sums: np.ndarray  # [job]
    edge_count: np.ndarray  # [1]; negative for a cycle. It outlives a sample if the order is shared


@kernel
def new_sample(batch: Batch) -> tuple[Structure, Sample]:
    _, height, jobs = batch.scores.shape
    rows, sums = zeros(1, height)[0], ones(height)
    sample = Sample(zeros(jobs, height), rows, sums, ones(jobs), np.zeros(1, np.int64))
    return allocate_structure(jobs, batch.precedes.shape[1]), sample


@fused
def all_rows(order: Structure) -> range:
    """The blocks that cover every position."""
    return blocks(0, order.height[0])


@fused
def window(order: Structure, job: int) -> range:
    """The blocks that cover the job's window. Kernels touch no others."""
    return blocks(order.first[job], order.stop[job])


@fused
def if_allowed(logits: Lanes, value: Lanes) -> Lanes:
    return if_positive(logits * 0.5 - LOWEST, value)


@fused
def load_windows(matrix: np.ndarray, n: int, order: Structure, out: np.ndarray) -> None:
    """Write the windows of `matrix[position, job]` to `out[job, position]`, padded with -inf."""
    for job in range(n):
        for block in window(order, job):
            wide(out)[job, block] = repeat(-np.inf)
        for t in range(order.first[job], order.stop[job]):
            out[job, t] = matrix[t, job]


@fused
def remove_row_peaks(logits: np.ndarray, n: int, order: Structure, peaks: np.ndarray) -> None:
    """Make each position's best score 0. No projection depends on such a shift."""
    for block in all_rows(order):
        wide(peaks)[block] = repeat(LOWEST)
    for job in range(n):
        for block in window(order, job):
            wide(peaks)[block] = maximum(wide(peaks)[block], wide(logits)[job, block])
    for job in range(n):
        for block in window(order, job):
            wide(logits)[job, block] -= wide(peaks)[block]


@fused
def moments(matrix: np.ndarray, order: Structure, job: int) -> tuple[float, float]:
    """The sum of a job's entries, and that sum weighted by position."""
    plain = weighted = repeat(0.0)
    for block in window(order, job):
        plain += wide(matrix)[job, block]
        weighted += wide(matrix)[job, block] * positions(block)
    return total(plain), total(weighted)


@fused
def column_peak(logits: np.ndarray, order: Structure, job: int) -> float:
    peak = repeat(-np.inf)
    for block in window(order, job):
        peak = maximum(peak, wide(logits)[job, block])
    return largest(peak)


@fused
def _load_scores(scores: np.ndarray, n: int, order: Structure, sample: Sample) -> int:
    unusable = forbidden = False
    for t in range(order.height[0]):
        for job in range(n):
            unusable |= not scores[t, job] < np.inf
            forbidden |= scores[t, job] == -np.inf
    if unusable:
        return Status.NOT_FINITE.value
    load_windows(scores, n, order, sample.logits)
    if forbidden:
        for position in range(order.height[0]):
            sample.rows[position] = 0
        for job in range(n):
            places = 0
            for t in range(order.first[job], order.stop[job]):
                places += sample.logits[job, t] > -np.inf
                sample.rows[t] += sample.logits[job, t] > -np.inf
            unusable |= places == 0
        for position in range(order.height[0]):
            unusable |= sample.rows[position] == 0
    return Status.INFEASIBLE.value if unusable else Status.OK.value


@fused
def _copy_sums(sums: np.ndarray, out: np.ndarray) -> int:
    """Return how many are not padding."""
    count = 0
    for index in range(len(sums)):
        out[index] = sums[index] if sums[index] else 1.0
        count += sums[index] != 0
    return count


@inlined
def load_sums(batch: Batch, index: int, order: Structure, sample: Sample) -> int:
    """Return the number of jobs."""
    rows = batch.row_sums[min(index, len(batch.row_sums) - 1)]
    columns = batch.column_sums[min(index, len(batch.column_sums) - 1)]
    order.height[0], n = _copy_sums(rows, sample.row_sums), _copy_sums(columns, sample.column_sums)
    for job in range(n):
        order.first[job], order.stop[job] = 0, order.height[0]
    return n


@fused
def has_sums(batch: Batch) -> bool:
    return batch.row_sums.size + batch.column_sums.size > 0


@fused
def load(batch: Batch, index: int, order: Structure, sample: Sample) -> tuple[int, int, int]:
    """Return (status, jobs, edges). Samples must be loaded in order, from the first."""
    n = batch.lengths[index if len(batch.lengths) > 1 else 0]
    if not 0 <= n <= batch.scores.shape[2]:
        return Status.BAD_LENGTH.value, 0, 0
    if has_sums(batch):
        n = load_sums(batch, index, order, sample)
    elif index == 0 or len(batch.precedes) > 1 or len(batch.lengths) > 1:
        precedes = batch.precedes[index if len(batch.precedes) > 1 else 0]
        acyclic = analyse(precedes, n, batch.windows, order)
        if acyclic and batch.pin_total:
            pin_if_total(order, n)
        sample.edge_count[0] = list_edges(order, n) if acyclic else -1
    if sample.edge_count[0] < 0:
        return Status.CYCLIC.value, 0, 0
    return _load_scores(batch.scores[index], n, order, sample), n, sample.edge_count[0]


@fused
def fill(out: np.ndarray, value: float) -> None:
    for position in range(out.shape[0]):
        for job in range(out.shape[1]):
            out[position, job] = value


@fused
def store(matrix: np.ndarray, n: int, order: Structure, outside: float, out: np.ndarray) -> None:
    """Write the windows of `matrix[job, position]` to `out[position, job]`."""
    fill(out, outside)
    for job in range(n):
        for t in range(order.first[job], order.stop[job]):
            out[t, job] = matrix[job, t]


@fused
def load_gradient(
    grad: np.ndarray, n: int, order: Structure, sample: Sample, out: np.ndarray
) -> None:
    """Write the windows of `grad[position, job]` to `out[job, position]`; 0 where forbidden."""
    load_windows(grad, n, order, out)
    for job in range(n):
        for block in window(order, job):
            wide(out)[job, block] = if_allowed(
                wide(sample.logits)[job, block], wide(out)[job, block]
            )


@fused
def store_sum_gradients(
    rows: np.ndarray, columns: np.ndarray, n: int, order: Structure, height: int, out: np.ndarray
) -> None:
    """`out` is for `height` rows and then the columns, or is empty. Clears the other two."""
    for t in range(order.height[0] if len(out) else 0):
        out[t], rows[t] = rows[t], 0.0
    for job in range(n if len(out) else 0):
        out[height + job], columns[job] = columns[job], 0.0
