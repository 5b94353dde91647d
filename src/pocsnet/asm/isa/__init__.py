"""Instruction sets. Nothing outside these folders names one, or one of its mnemonics."""

from contextlib import suppress
from functools import cache
from importlib import import_module

from pocsnet.asm.isa.target import Target
from pocsnet.errors import InputError

ELF_MACHINES = {62: "x86_64", 183: "aarch64", 243: "riscv64"}
ISA_NAMES = tuple(ELF_MACHINES.values())


@cache
def get_isa(name: str) -> Target:
    """The instruction set of that name. Only its own decoder is imported."""
    if name not in ISA_NAMES:
        raise InputError(f"unknown instruction set {name!r}; choose from {', '.join(ISA_NAMES)}")
    try:
        return import_module(f"{__name__}.{name}").TARGET
    except ModuleNotFoundError as error:
        if error.name != "iced_x86":
            raise
        raise InputError(
            "x86-64 code needs iced-x86; install pocsnet with the `x86` extra: pocsnet[x86]. "
            "On a host that is not x86-64, pip needs Rust to build it"
        ) from error


def installed_isas() -> list[Target]:
    """Those whose decoder is installed, for work that tries each in turn."""
    found = []
    for name in ISA_NAMES:
        with suppress(InputError):
            found.append(get_isa(name))
    return found
