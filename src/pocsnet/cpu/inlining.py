"""Compiling the helpers of inner loops."""

from typing import cast

import numba

from pocsnet.jit import Function


def inlined(function: Function) -> Function:
    """Compile an allocation-free helper without reference counting, for LLVM to inline."""
    options = {"forceinline": True, "_nrt": False, "no_cfunc_wrapper": True}
    return cast(
        Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    )
