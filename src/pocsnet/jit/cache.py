"""The disk cache of kernels' machine code.

Numba's own cache watches only a function's file, so a caller goes on running the old code of its
callees. It trusts a damaged file. And before loading machine code it imports all that it needs to
compile any, SciPy included, which takes a third of a short run.

This one takes its place through private interfaces, which is why pyproject.toml bounds Numba's
version: `Dispatcher._cache`, `CompileResult._reduce` and `_rebuild`, and `c_helpers`.
"""

import hashlib
import pickle
import sys
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import add_symbol
from numba.core.compiler import CompileResult
from numba.core.runtime._nrt_python import c_helpers

from pocsnet.files import replacing
from pocsnet.jit.fingerprint import fingerprint, is_unchanged

_TOOLCHAIN = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
_SEAL_SIZE = hashlib.sha256().digest_size


@cache
def _register_runtime() -> None:
    """Let machine code find the C functions of Numba's runtime.

    `rtsys.initialize` would also compile the rest of it, of which each kernel has its own copy.
    """
    for name, address in c_helpers.items():
        add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


class KernelCache:
    """One file for each signature and CPU: a seal, and then the machine code.

    The seal is a digest of the machine code and of all that it was compiled from, so a file that
    is out of date fails the same test as one that is damaged. Either is then replaced.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    @cached_property
    def cache_path(self) -> str | None:
        """The folder that Numba would choose, if any is writable."""
        try:
            return numba.njit(cache=True)(self._dispatcher.py_func).stats.cache_path
        except RuntimeError:
            return None

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        path, key = self._entry(signature, context)
        try:
            stored = path.read_bytes() if path else b""
        except OSError:
            return None
        seal, code = stored[:_SEAL_SIZE], stored[_SEAL_SIZE:]
        if seal != hashlib.sha256(key + code).digest():
            return None
        _register_runtime()
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        path, key = self._entry(signature, result.target_context)
        # Dynamic globals are addresses in this process.
        if path and not result.library.has_dynamic_globals and is_unchanged(self._dispatcher):
            code = pickle.dumps(result._reduce())
            with suppress(OSError), replacing(path) as scratch:  # a full disk only costs time
                scratch.write_bytes(hashlib.sha256(key + code).digest() + code)

    def _entry(self, signature: Any, context: Any) -> tuple[Path | None, bytes]:
        function = self._dispatcher.py_func
        target = (sys.implementation.cache_tag, context.codegen().magic_tuple())
        variant = fingerprint((signature, target, vars(numba.config)["BOUNDSCHECK"]))
        name = f"{function.__module__}.{function.__qualname__}-{variant[:16]}.nbc"
        key = fingerprint((self._dispatcher, variant, _TOOLCHAIN)).encode()
        return (Path(self.cache_path, name) if self.cache_path else None), key
