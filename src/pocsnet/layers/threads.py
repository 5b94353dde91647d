"""Split a batch over as many threads as PyTorch is set to use."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

# Roughly the multiply-adds that a thread does in the time that it takes to wake one.
WORK_PER_THREAD = 500_000


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process, since a fork inherits the pool but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="pocsnet")


def map_slices(function: Callable[[slice], object], samples: int, work: int) -> list:
    """Call `function` on slices that cover the batch. `work` estimates the cost of one sample."""
    threads = min(samples, samples * work // WORK_PER_THREAD, torch.get_num_threads())
    if threads < 2:
        return [function(slice(None))]
    cuts = [samples * thread // threads for thread in range(threads + 1)]
    mine, *others = itertools.starmap(slice, itertools.pairwise(cuts))
    futures = [_pool(os.getpid()).submit(function, part) for part in others]
    return [function(mine), *(future.result() for future in futures)]
