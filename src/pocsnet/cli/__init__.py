"""The `pocsnet` command. Commands import what they need when they run, to keep start-up short."""

import gc
import os
import signal
import sys
from contextlib import suppress

from pocsnet.cli.progress import tell
from pocsnet.errors import InputError

# The extra that provides each optional module.
_EXTRAS = {"torch": "train", "scipy": "train", "ortools": "exact"}
_EXTRAS |= dict.fromkeys(("dask", "distributed"), "cluster")
_EXTRAS |= dict.fromkeys(("matplotlib", "onnx", "pyarrow", "safetensors", "tensorboard"), "train")
# Often run once for each file of a build, and so tuned for a short life.
_SCHEDULING = ("schedule", "check", "explain", "cc")


def main() -> None:
    # A file becomes millions of small objects without cycles; collecting often only costs time.
    gc.set_threshold(1_000_000, 20, 100)
    # Unwind as after Ctrl-C, so that scratch files are removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    command = "".join(sys.argv[1:2])
    if command in _SCHEDULING:
        # These use no BLAS, whose idle threads spin for 0.1 s each once NumPy is imported.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        _run()
    except SystemExit as stop:
        if command in _SCHEDULING and not stop.code:
            _leave()
        raise
    finally:
        gc.freeze()  # spares the interpreter a last collection of everything


def _run() -> None:
    from pocsnet.cli.app import app

    try:
        app()
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}")
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        _fail(
            f"this needs {error.name}; install pocsnet with the `{extra}` extra: pocsnet[{extra}]"
        )


def _leave() -> None:
    """Exit without taking the interpreter apart, which is a tenth of a short run."""
    with suppress(OSError):  # the usual way out reports it
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)


def _fail(message: str) -> None:
    tell(f"pocsnet: error: {message}")
    sys.exit(2)
