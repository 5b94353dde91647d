"""What a network is shown of a batch of blocks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

NEIGHBOURS = 10
EXACT_WIDTHS = 8  # blocks up to this length are never padded


class Inputs(NamedTuple):
    """B blocks, padded with zeros to n jobs. NumPy arrays, or tensors while training."""

    lengths: Any  # int32 [B]
    precedes: Any  # bool [B, n, n], transitively closed
    anchors: Any  # float32 [B, n]: a first guess at each job's position
    numbers: Any  # float32 [B, n, F]
    neighbours: Any  # int32 [B, n, NEIGHBOURS]: related jobs, or the job itself
    tokens: Any  # int32 [B, n, T]: hashed words, or 0. Timing features have none
    relations: Any  # uint8 [B, n, n, R]: eight facts about a pair a byte. Timing features have none


def padded_widths(lengths: np.ndarray) -> np.ndarray:
    """Round lengths up to 10, 12, 14, 16, 20, 24...: few shapes, and under a quarter wasted."""
    step = 2 ** (np.ceil(np.log2(np.maximum(lengths, EXACT_WIDTHS))).astype(np.int64) - 3)
    return -(-lengths // step) * step


def batches(lengths: np.ndarray, jobs: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a width and the blocks to pad to it, with about `jobs` jobs in each batch at most."""
    widths = padded_widths(lengths)
    for width in np.unique(widths).tolist():
        blocks = np.flatnonzero(widths == width)
        size = max(1, jobs // width)
        for start in range(0, len(blocks), size):
            yield width, blocks[start : start + size]
