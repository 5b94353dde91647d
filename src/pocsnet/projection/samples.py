"""Move one sample of a batch of score matrices into the kernels' layout, and back."""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import kernel, numeric
from pocsnet.orders.structure import Structure, analyse, list_edges
from pocsnet.projection.status import Status


class Batch(NamedTuple):
    scores: np.ndarray  # [sample, position, job]
    precedes: np.ndarray  # [sample or 1, a, b]
    lengths: np.ndarray  # [sample or 1]
    windows: bool


class Sample(NamedTuple):
    logits: np.ndarray  # [job, position]; only the windows are meaningful
    rows: np.ndarray  # [position], scratch
    means: np.ndarray  # [job], scratch
    edge_count: np.ndarray  # [1]; negative for a cycle. It outlives a sample if the order is shared


@kernel
def new_sample(size: int) -> Sample:
    return Sample(np.empty((size, size)), np.empty(size), np.empty(size), np.empty(1, np.int64))


@numeric
def _load_scores(scores: np.ndarray, n: int, order: Structure, sample: Sample) -> int:
    unusable = forbidden = False
    for job in range(n):
        for t in range(n):
            score = sample.logits[job, t] = scores[t, job]
            unusable |= not score < np.inf
            forbidden |= score == -np.inf
    if unusable:
        return Status.NOT_FINITE.value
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


@numeric
def load(batch: Batch, index: int, order: Structure, sample: Sample) -> tuple[int, int, int]:
    """Return (status, jobs, edges). Samples must be loaded in order, from the first."""
    n = batch.lengths[index if len(batch.lengths) > 1 else 0]
    if not 0 <= n <= batch.scores.shape[1]:
        return Status.BAD_LENGTH.value, 0, 0
    if index == 0 or len(batch.precedes) > 1 or len(batch.lengths) > 1:
        precedes = batch.precedes[index if len(batch.precedes) > 1 else 0]
        acyclic = analyse(precedes, n, batch.windows, order)
        sample.edge_count[0] = list_edges(order, n) if acyclic else -1
    if sample.edge_count[0] < 0:
        return Status.CYCLIC.value, 0, 0
    return _load_scores(batch.scores[index], n, order, sample), n, sample.edge_count[0]


@numeric
def fill(out: np.ndarray, value: float) -> None:
    for position in range(len(out)):
        for job in range(len(out)):
            out[position, job] = value


@numeric
def store(matrix: np.ndarray, n: int, order: Structure, outside: float, out: np.ndarray) -> None:
    """Write the windows of `matrix[job, position]` to `out[position, job]`."""
    fill(out, outside)
    for job in range(n):
        for t in range(order.first[job], order.stop[job]):
            out[t, job] = matrix[job, t]


@numeric
def load_gradient(
    grad: np.ndarray, n: int, order: Structure, sample: Sample, out: np.ndarray
) -> None:
    """Write the windows of `grad[position, job]` to `out[job, position]`; 0 where forbidden."""
    for job in range(n):
        for t in range(order.first[job], order.stop[job]):
            out[job, t] = grad[t, job] if sample.logits[job, t] > -np.inf else 0.0


@numeric
def residual(
    plan: np.ndarray, n: int, order: Structure, edges: np.ndarray, sample: Sample
) -> float:
    """The largest error in a row sum, a column sum or an edge."""
    worst = 0.0
    for position in range(n):
        sample.rows[position] = 0
    for job in range(n):
        mass = mean = 0.0
        for t in range(order.first[job], order.stop[job]):
            mass += plan[job, t]
            mean += plan[job, t] * t
            sample.rows[t] += plan[job, t]
        sample.means[job], worst = mean, max(worst, abs(mass - 1))
    for position in range(n):
        worst = max(worst, abs(sample.rows[position] - 1))
    for edge in range(len(edges)):
        worst = max(worst, 1 + sample.means[edges[edge, 0]] - sample.means[edges[edge, 1]])
    return worst
