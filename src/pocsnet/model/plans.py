"""From a network's scores to a plan, the doubly stochastic matrix P[position, job], and onwards."""

from collections.abc import Iterator

import numpy as np

from pocsnet.model.inputs import Inputs
from pocsnet.orders.decoding import best_order
from pocsnet.projection.kl import project

BEAM = 256  # exact for up to ten jobs, and for longer blocks unless very little is ordered


def plans_of(scores: np.ndarray, inputs: Inputs, sweeps: int) -> Iterator[np.ndarray]:
    """Project each block's scores with POPOCS. The plans have no padding."""
    for matrix, precedes, n in zip(scores, inputs.precedes, inputs.lengths.tolist(), strict=True):
        yield project(matrix[:n, :n].copy(), precedes[:n, :n].copy(), sweeps)


def expected_positions(scores: np.ndarray, inputs: Inputs, sweeps: int) -> np.ndarray:
    """The mean position of each job under its block's plan."""
    expected = np.zeros(scores.shape[:2], np.float32)
    positions = np.arange(scores.shape[1], dtype=np.float64)
    for row, plan in zip(expected, plans_of(scores, inputs, sweeps), strict=True):
        row[: len(plan)] = np.einsum("t,tj->j", positions[: len(plan)], plan)  # BLAS may thread
    return expected


def likeliest_order(plan: np.ndarray, precedes: np.ndarray) -> np.ndarray:
    """The valid order with the greatest product of `plan[t, order[t]]`."""
    return best_order(np.log(np.maximum(plan, 1e-30)), precedes, BEAM)[0]
