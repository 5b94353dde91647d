"""Valid orders as paths through the down-sets: the sets of jobs that can form a prefix."""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Level(NamedTuple):
    """The down-sets of one size, and every step that leads to them from the size below."""

    sets: np.ndarray  # [down-set, word]: a bit per job
    parent: np.ndarray  # [step]: the smaller down-set
    job: np.ndarray  # [step]: the job that it adds
    child: np.ndarray  # [step]: the resulting row of `sets`


@kernel
def predecessor_bits(precedes: np.ndarray, n: int) -> np.ndarray:
    """[job, word]: a bit for each direct predecessor."""
    bits = np.zeros((n, n // 64 + 1), np.int64)
    for a in range(n):
        for b in range(n):
            bits[b, a >> 6] |= np.int64(precedes[a, b]) << (a & 63)
    return bits


@kernel
def contains(sets: np.ndarray, row: int, job: int) -> bool:
    return (sets[row, job >> 6] >> (job & 63)) & 1 != 0


@kernel
def _ready_steps(sets: np.ndarray, needs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parents = np.empty(len(sets) * len(needs), np.int32)
    jobs = np.empty(len(sets) * len(needs), np.int32)
    count = 0
    for row in range(len(sets)):
        for job in range(len(needs)):
            missing = 0
            for word in range(sets.shape[1]):
                missing |= needs[job, word] & ~sets[row, word]
            parents[count], jobs[count] = row, job
            count += (missing == 0) & (not contains(sets, row, job))
    return parents[:count].copy(), jobs[:count].copy()


@kernel
def next_level(sets: np.ndarray, needs: np.ndarray) -> Level:
    """Add each ready job to each of `sets`, and merge equal results through a hash table."""
    parent, job = _ready_steps(sets, needs)
    steps, words = len(job), sets.shape[1]
    slot_bits = 1
    while 1 << slot_bits < 2 * steps:
        slot_bits += 1
    table = np.full(1 << slot_bits, -1, np.int32)
    grown, child = np.empty((steps, words), np.int64), np.empty(steps, np.int32)
    count = 0
    for step in range(steps):
        digest = np.uint64(0)
        for word in range(words):
            added = np.int64(word == job[step] >> 6) << (job[step] & 63)
            grown[count, word] = sets[parent[step], word] | added
            digest = (digest ^ np.uint64(grown[count, word])) * _GOLDEN
            digest = (digest ^ (digest >> np.uint64(32))) * _GOLDEN
        slot = np.int64(digest >> np.uint64(64 - slot_bits))
        while table[slot] >= 0:
            difference = 0
            for word in range(words):
                difference |= grown[table[slot], word] ^ grown[count, word]
            if difference == 0:
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = count
            count += 1
        child[step] = table[slot]
    return Level(grown[:count].copy(), parent, job, child)
