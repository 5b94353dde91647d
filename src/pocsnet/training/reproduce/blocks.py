"""The stand-in for the paper's SPEC blocks: five-instruction blocks of GCC-built binaries."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

from pocsnet.errors import InputError
from pocsnet.training.data.mining import Filter, Miner, programs_in
from pocsnet.training.data.records import Record, Split
from pocsnet.training.data.splitting import sample_evenly, split_by_program, stable_hash
from pocsnet.training.reproduce.published import LENGTH

SYSTEM_FOLDERS = tuple(map(Path, ("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/libexec")))
FEWEST_BLOCKS = 50
FEWEST_PROGRAMS = 60  # mining goes on until this many could share the blocks evenly
SPARE = 1.2  # whole programs do not add up to the very sizes that are wanted


def gather(
    paths: Sequence[Path], training: int, validation: int, seed: int, tell: Callable[[str], None]
) -> list[Record]:
    """That many blocks for each side, or as many as there are."""
    wanted = int(SPARE * (training + validation))
    share = validation / (training + validation)
    rng = random.Random(seed)
    records = sample_evenly(_mine(paths, wanted, seed, tell), wanted, rng)
    if len(records) < FEWEST_BLOCKS:
        raise InputError(
            f"found only {len(records)} blocks of {LENGTH} instructions; "
            "name some x86-64 binaries that GCC built"
        )
    if len({record.source for record in records}) > 1:
        records = split_by_program(records, share, seed)
    else:
        tell("all blocks are from one program, so it serves for both training and validation")
        for index in rng.sample(range(len(records)), round(share * len(records))):
            records[index] = records[index]._replace(split=Split.VALIDATION)
    return [
        record
        for split, count in ((Split.TRAIN, training), (Split.VALIDATION, validation))
        for record in sample_evenly((one for one in records if one.split == split), count, rng)
    ]


def _mine(
    paths: Sequence[Path], wanted: int, seed: int, tell: Callable[[str], None]
) -> list[Record]:
    if paths:
        programs = programs_in(paths)
    else:
        programs = programs_in(filter(Path.is_dir, SYSTEM_FOLDERS), suffixes=())
    # A system has 32-bit and foreign files that nobody asked for, and that need no report.
    warn = tell if paths else lambda message: None
    miner = Miner(Filter((LENGTH,), gcc_only=True, isas=("x86_64",)), warn)
    counted = 0
    for file in sorted(programs, key=lambda file: stable_hash(programs[file], seed)):
        before = len(miner.records)
        miner.add(file, programs[file])
        counted += min(len(miner.records) - before, wanted // FEWEST_PROGRAMS + 1)
        if counted >= wanted:
            break
    return miner.records
