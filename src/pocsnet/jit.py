"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk.

    Kernels are serial and release the GIL: Numba's own thread pool changes PyTorch's thread count
    and does not survive a fork, so callers split batches over threads themselves.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def numeric(function: Function) -> Function:
    """A `kernel` for inner loops, which can neither allocate nor return an array.

    In exchange its arrays are not reference-counted, and its sums may be reassociated, which lets
    them vectorise. Infinities and NaN keep their meaning.
    """
    compiler = numba.njit(
        cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}, _nrt=False
    )
    return cast(Function, compiler(function))


def inlined(function: Function) -> Function:
    """A kernel for inner loops: it may not allocate, and so counts no references to arrays."""
    options = {"forceinline": True, "_nrt": False, "no_cfunc_wrapper": True}
    return cast(
        Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    )


def fused(function: Function) -> Function:
    """A `numeric` kernel that is inlined into its callers. Only a kernel may call it.

    A call that is not inlined copies every field of every array in its named tuples, which costs
    more than the whole of a small projection.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiler = numba.njit(
        error_model="numpy", fastmath={"reassoc", "contract"}, _nrt=False, **options
    )
    return cast(Function, compiler(function))
