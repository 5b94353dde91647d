"""Metrics on orders. All of them broadcast over leading dimensions."""

import numpy as np


def _comes_before(order: np.ndarray) -> np.ndarray:
    position = np.argsort(order, axis=-1)
    return position[..., :, None] < position[..., None, :]


def kendall_tau(
    order: np.ndarray, other: np.ndarray, lengths: np.ndarray | None = None
) -> np.ndarray:
    """The fraction of pairs of jobs on which two orders disagree: 0 if equal, 1 if reversed.

    With `lengths`, both orders must keep the padding in place, as `match` does.
    """
    n = np.shape(order)[-1] if lengths is None else np.asarray(lengths)
    disagreements = (_comes_before(order) != _comes_before(other)).sum(axis=(-2, -1))
    return disagreements / np.maximum(n * (n - 1), 1)


def violations(order: np.ndarray, precedes: np.ndarray) -> np.ndarray:
    """How many of the edges in `precedes` the order breaks."""
    return (np.asarray(precedes, bool) & ~_comes_before(order)).sum(axis=(-2, -1))
