"""Move one sample of a batch of score matrices into the kernels' layout, and back."""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel
from pocsnet.orders.structure import Structure, analyse, list_edges, pin_if_total
from pocsnet.projection.lanes import (
    Lanes,
    blocks,
    if_positive,
    largest,
    maximum,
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


class Sample(NamedTuple):
    logits: np.ndarray  # [job, position]; in a window's blocks, -inf outside the window
    rows: np.ndarray  # [position], scratch
    means: np.ndarray  # [job], scratch
    edge_count: np.ndarray  # [1]; negative for a cycle. It outlives a sample if the order is shared


@kernel
def new_sample(size: int) -> Sample:
    vectors = zeros(np.int64(2), size)
    return Sample(zeros(size, size), vectors[0], vectors[1], np.empty(1, np.int64))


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
    for block in blocks(0, n):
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
    for t in range(n):
        for job in range(n):
            unusable |= not scores[t, job] < np.inf
            forbidden |= scores[t, job] == -np.inf
    if unusable:
        return Status.NOT_FINITE.value
    load_windows(scores, n, order, sample.logits)
    if forbidden:
        for position in range(n):
            sample.rows[position] = 0
        for job in range(n):
            places = 0
            for t in range(order.first[job], order.stop[job]):
                places += sample.logits[job, t] > -np.inf
                sample.rows[t] += sample.logits[job, t] > -np.inf
            unusable |= places == 0
        for position in range(n):
            unusable |= sample.rows[position] == 0
    return Status.INFEASIBLE.value if unusable else Status.OK.value


@fused
def load(batch: Batch, index: int, order: Structure, sample: Sample) -> tuple[int, int, int]:
    """Return (status, jobs, edges). Samples must be loaded in order, from the first."""
    n = batch.lengths[index if len(batch.lengths) > 1 else 0]
    if not 0 <= n <= batch.scores.shape[1]:
        return Status.BAD_LENGTH.value, 0, 0
    if index == 0 or len(batch.precedes) > 1 or len(batch.lengths) > 1:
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
    for position in range(len(out)):
        for job in range(len(out)):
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
def residual(
    plan: np.ndarray, n: int, order: Structure, edges: np.ndarray, sample: Sample
) -> float:
    """The largest error in a row sum, a column sum or an edge."""
    worst = 0.0
    for block in blocks(0, n):
        wide(sample.rows)[block] = repeat(0.0)
    for job in range(n):
        mass, mean = moments(plan, order, job)
        for block in window(order, job):
            wide(sample.rows)[block] += wide(plan)[job, block]
        sample.means[job], worst = mean, max(worst, abs(mass - 1))
    for position in range(n):
        worst = max(worst, abs(sample.rows[position] - 1))
    for edge in range(len(edges)):
        worst = max(worst, 1 + sample.means[edges[edge, 0]] - sample.means[edges[edge, 1]])
    return worst
