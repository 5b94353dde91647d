"""Instruction sets: machine code in, the effects of each instruction out."""

from importlib import import_module

from pocsnet.asm.isa.instruction import Isa
from pocsnet.errors import InputError

_MODULES = {"x86_64": "x86", "aarch64": "aarch64", "riscv64": "riscv"}
ISA_NAMES = tuple(_MODULES)


def get_isa(name: str) -> Isa:
    """The instruction set of that name. Only its own decoder is imported."""
    if name not in _MODULES:
        raise InputError(f"unknown instruction set {name!r}; choose from {', '.join(ISA_NAMES)}")
    return import_module(f"{__name__}.{_MODULES[name]}").ISA
