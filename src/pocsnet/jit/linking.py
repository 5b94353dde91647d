"""Compiling a kernel together with the kernels that it calls.

Numba optimises every function with all that it calls, and makes machine code of the result. Its
caller then does both again, so code that lies five calls deep is compiled six times. Here a callee
is only translated to LLVM's IR, and is compiled as a part of the kernel that Python calls.

The private interfaces that this needs are those of `JITCodeLibrary`, `Dispatcher._numba_type_`,
`Dispatcher.get_call_template` and `CompileResult._find_referenced_environments`.
"""

import gc
from collections.abc import Callable, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage, parse_assembly
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NativeLowering
from numba.core.types import unliteral

from pocsnet.jit.cache import KernelCache
from pocsnet.jit.lowering import UncountedLowering

_MANGLED = "_ZN"  # starts the symbol of a compiled function, but not those of Numba's runtime


class _CalleeLibrary(JITCodeLibrary):
    """IR that never reaches the execution engine, except as a part of a caller."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """There is no machine code in which to set an environment; the caller does that."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class _OutlinedLibrary(_CalleeLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and function.name.startswith(_MANGLED):
                function.attributes.add("noinline")
        super().add_ir_module(module)


class _KernelLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Nothing else can call the callees, so LLVM may drop the arguments that they ignore."""
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and function.name.startswith(_MANGLED):
                function.linkage = Linkage.internal
        for variable in self._final_module.global_variables:
            if variable.linkage == Linkage.common:  # an unused environment is slow to load
                variable.linkage = Linkage.linkonce_odr
        super()._optimize_final_module()

    def _get_module_for_linking(self) -> Any:
        """No caller links this IR. The cache would store all of it, but needs only its symbols."""
        exported = (f.name for f in self.get_defined_functions() if f.linkage == Linkage.external)
        return parse_assembly("".join(f'define void @"{n}"() {{ ret void }}' for n in exported))


class _KernelCompiler(Compiler):
    library: type[JITCodeLibrary] = _KernelLibrary

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        [pipeline] = super().define_pipelines()
        if not state.flags.nrt:
            pipeline.passes = [
                (UncountedLowering if step is NativeLowering else step, description)
                for step, description in pipeline.passes
            ]
            pipeline.finalize()
        return [pipeline]


class _CalleeCompiler(_KernelCompiler):
    library = _CalleeLibrary


class _OutlinedCompiler(_KernelCompiler):
    library = _OutlinedLibrary


class _Callee(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would compile again for each constant argument, and for a counter's first value."""
        return super().get_call_template(
            [unliteral(kind) for kind in args], {name: unliteral(kws[name]) for name in kws}
        )


CALLEE_OPTIONS: Any = {"pipeline_class": _CalleeCompiler, "no_cfunc_wrapper": True}


def callee(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """A function that only kernels may call."""
    compiler = _OutlinedCompiler if options.get("forceinline") is False else _CalleeCompiler
    return _Callee(function, {}, {**options, "no_cpython_wrapper": True}, compiler)


class Kernel(CPUDispatcher):
    """A function that Python may call. Other kernels see a `callee` in its place."""

    def __init__(self, function: Callable[..., Any], locals: Any, options: dict[str, Any]) -> None:
        super().__init__(function, locals, options, _KernelCompiler)
        self._cache = KernelCache(self)

    @cached_property
    def _callee(self) -> Any:
        return callee(self.py_func, self.targetoptions)

    @property
    def _numba_type_(self) -> Any:
        return self._callee._numba_type_

    def add_overload(self, result: Any) -> None:
        """A callee needs its environment to make Python objects, as for `print`."""
        for environment in result._find_referenced_environments():
            result.library.codegen.set_env(environment.env_name, environment)
        super().add_overload(result)

    def compile(self, sig: Any) -> Any:
        """Compiling makes millions of objects, and each collection would walk all of PyTorch's."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(sig)
        finally:
            if collecting:
                gc.enable()
