"""The ways in which this package compiles a function."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_VECTOR_SUMS = {"reassoc", "contract"}


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk.

    Kernels are serial and release the GIL: Numba's own thread pool changes PyTorch's thread count
    and does not survive a fork, so callers split batches over threads themselves.
    """
    return _cached(function)


def numeric(function: Function) -> Function:
    """A `kernel` for inner loops, which can neither allocate nor return an array.

    In exchange its arrays are not reference-counted, and its sums may be reassociated, which lets
    them vectorise. Infinities and NaN keep their meaning.
    """
    return _cached(function, fastmath=_VECTOR_SUMS, _nrt=False)


def inlined(function: Function) -> Function:
    """A kernel for inner loops: it may not allocate, and so counts no references to arrays."""
    return _cached(function, forceinline=True, _nrt=False)


def fused(function: Function) -> Function:
    """A `numeric` kernel that is inlined into its callers. Only a kernel may call it.

    A call that is not inlined copies every field of every array in its named tuples, which costs
    more than the whole of a small projection.
    """
    options = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}
    return cast(Function, _compiler(fastmath=_VECTOR_SUMS, **options)(function))


def _compiler(**options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.njit(**options)


def _cached(function: Function, **options: Any) -> Function:
    dispatcher = _compiler(**options)(function)
    with suppress(RuntimeError):  # no folder is writable, so each run compiles anew
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


class _Cache(FunctionCache):
    """Numba's disk cache, with two changes.

    Numba watches only a function's own file, so after an upgrade a caller would go on running the
    old code of its callees. And before loading machine code it imports all that it needs to
    compile any, SciPy included, which takes a third of a short run.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _stamp(Path(function.__code__.co_filename))
        self._cache_file = IndexDataCacheFile(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@cache
def _stamp(path: Path) -> str:
    """A digest of a file and of every module of this package that it imports, directly or not."""
    found = [path]
    for one in found:
        found += [module for module in _read(one)[1] if module not in found]
    return hashlib.sha256(b"".join(_read(one)[0] for one in found)).hexdigest()


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    source, modules = path.read_bytes(), list[Path]()
    for package, names in re.findall(
        r"^from pocsnet(\S*) import (\([^)]*|.*)", source.decode(), re.M
    ):
        home = Path(__file__).parent.joinpath(*package.split("."))
        members = (home / f"{name}.py" for name in re.findall(r"\w+", names))
        modules += members if home.is_dir() else [home.with_suffix(".py")]
    return source, [module for module in modules if module.is_file()]
