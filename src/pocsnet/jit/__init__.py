"""The ways in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from pocsnet.jit.linking import Kernel, callee

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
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
    options = {"forceinline": True, "_nrt": False, "fastmath": _VECTOR_SUMS}
    return cast(Function, callee(function, _OPTIONS | options))


def outlined(function: Function) -> Function:
    """A `numeric` kernel that is never inlined, and so is optimised once for all its callers.

    Left to itself, LLVM inlines even a large function, to save passing its many arguments.
    """
    return _cached(function, forceinline=False, fastmath=_VECTOR_SUMS, _nrt=False)


def _cached(function: Function, **options: Any) -> Function:
    return cast(Function, Kernel(function, {}, _OPTIONS | options))
