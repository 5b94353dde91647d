"""Labelling a data set in shards, on local processes or on a Dask cluster.

Workers only compute. The calling process writes each shard to disk as it arrives, so a cluster
needs no shared file system, and a run that was killed continues from the shards that exist.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from pocsnet.errors import InputError
from pocsnet.training.data.records import Record, check_output, read_records, write_records
from pocsnet.training.data.teachers import teach
from pocsnet.training.data.teaching import Teacher, Teaching
from pocsnet.workers import process_pool

# Blocks in a shard: about what a kill may cost each worker, a few seconds.
SHARD_SIZES = {
    Teacher.COMPILER: 4096,
    Teacher.EXHAUSTIVE: 128,
    Teacher.SEARCH: 256,
    Teacher.EXACT: 32,
}
ATTEMPTS = 3  # Dask replaces a lost worker by itself; a local pool has to be started again
CONNECT_SECONDS = 10


@contextmanager
def executor_for(cluster: str | None, jobs: int) -> Iterator[Executor]:
    """The Dask scheduler at the address `cluster`, or else `jobs` local processes."""
    if cluster is None:
        with process_pool(jobs) as pool:
            yield pool
        return
    from distributed import Client, KilledWorker
    from distributed.comm import CommClosedError

    try:
        client = Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster {cluster}: no Dask scheduler answers: {error}") from error
    try:
        with client:
            yield client.get_executor(pure=False)
    except (KilledWorker, CancelledError, CommClosedError) as error:
        raise InputError(
            f"--cluster {cluster}: the cluster gave up ({error!r}); "
            "the same command continues the work"
        ) from error


def label_dataset(
    source: Path,
    output: Path,
    teaching: Teaching,
    *,
    cluster: str | None = None,
    jobs: int = 1,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
) -> list[Record]:
    """Label the blocks of the CPU's instruction set, and return them. Others are only copied.

    `on_progress` is told the blocks done and their total: at the start, and after each shard.
    """
    records = read_records(source)
    wanted = [record for record in records if record.isa == teaching.cpu.isa]
    if not wanted:
        raise InputError(f"{source}: it has no {teaching.cpu.isa} block for {teaching.cpu.name}")
    check_output(output)
    size = SHARD_SIZES[teaching.teacher]
    run = hashlib.sha256(teaching.digest() + source.read_bytes()).hexdigest()[:12]
    folder = output.with_name(f"{output.name}.{run}.shards")
    shards = {
        folder / f"{start}-{start + size}.parquet": wanted[start : start + size]
        for start in range(0, len(wanted), size)
    }
    done = _read_finished(list(shards))

    def report() -> None:
        on_progress(sum(map(len, done.values())), len(wanted))

    report()
    for _ in range(ATTEMPTS):
        if pending := [path for path in shards if path not in done]:
            with suppress(BrokenProcessPool), executor_for(cluster, jobs) as executor:
                tasks = {executor.submit(teach, shards[path], teaching): path for path in pending}
                for task in as_completed(tasks):
                    write_records(tasks[task], task.result())
                    done[tasks[task]] = task.result()
                    report()
    if len(done) < len(shards):
        raise InputError(
            f"workers were killed {ATTEMPTS} times, perhaps for lack of memory; "
            "the same command with fewer --jobs continues the work"
        )

    labelled = list(chain.from_iterable(done[path] for path in shards))
    fresh = iter(labelled)
    write_records(output, (next(fresh) if one.isa == teaching.cpu.isa else one for one in records))
    shutil.rmtree(folder)
    return labelled


def _read_finished(paths: list[Path]) -> dict[Path, list[Record]]:
    finished = {}
    for path in filter(Path.exists, paths):
        with suppress(InputError):  # damaged, as by a power cut: it is labelled again
            finished[path] = read_records(path)
    return finished
