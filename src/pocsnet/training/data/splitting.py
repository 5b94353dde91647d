"""Choosing among blocks by the program that they came from."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterable, Sequence

from pocsnet.training.data.records import Record, Split

VALIDATION_SHARE = 0.1


def split_by_program(
    records: Sequence[Record], share: float = VALIDATION_SHARE, seed: int = 0
) -> list[Record]:
    """Set whole programs aside for validation, until they hold about `share` of the blocks."""
    sizes = Counter(record.source for record in records)
    room = share * len(records)
    held_out = set()
    for program in sorted(sizes, key=lambda name: stable_hash(name, seed)):
        if sizes[program] <= room:
            held_out.add(program)
            room -= sizes[program]
    if share > 0 and not held_out and len(sizes) > 1:
        held_out.add(min(sizes, key=sizes.__getitem__))
    return [
        record._replace(split=Split.VALIDATION if record.source in held_out else Split.TRAIN)
        for record in records
    ]


def sample_evenly(records: Iterable[Record], count: int, rng: random.Random) -> list[Record]:
    """Up to `count` blocks, with as even a share for each program as their sizes allow."""
    programs: dict[str, list[Record]] = {}
    for record in records:
        programs.setdefault(record.source, []).append(record)
    taken: list[Record] = []
    for done, blocks in enumerate(sorted(programs.values(), key=len)):
        share = (count - len(taken)) // (len(programs) - done)
        taken += rng.sample(blocks, min(share, len(blocks)))
    return taken


def stable_hash(name: str, seed: int) -> bytes:
    """A sort key that shuffles names alike on every machine, whatever other names there are."""
    return hashlib.sha256(f"{seed}:{name}".encode()).digest()
