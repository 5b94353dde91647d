"""Worker processes that never outlive the process that started them."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection


@contextmanager
def process_pool(count: int, start_method: str = "spawn") -> Iterator[ProcessPoolExecutor]:
    """A pool whose workers stop at once when the block fails or this process is killed.

    The workers of a bare `ProcessPoolExecutor` first finish every queued task in the one case, and
    wait for ever in the other. Ours watch a pipe that only the parent holds open.
    """
    context = multiprocessing.get_context(start_method)
    watched, held = context.Pipe(duplex=False)
    with watched, held, ProcessPoolExecutor(count, context, _watch, (watched, held)) as pool:
        try:
            yield pool
        except BaseException:
            held.close()
            raise


def _watch(watched: Connection, held: Connection) -> None:
    def leave_with_parent() -> None:
        watched.poll(None)
        os._exit(1)

    held.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, for all
    threading.Thread(target=leave_with_parent, daemon=True).start()
