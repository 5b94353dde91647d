"""From the name that a user gives a CPU to its core, and from there to a shipped model."""

import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pocsnet.cpu.values import hint
from pocsnet.errors import InputError

SHIPPED = Path(__file__).parent / "data"
NATIVE = "native"


class _Names(NamedTuple):
    cores: dict[str, str]  # by product
    models: dict[str, str]  # by the core that each stands in for
    unmodelled: list[str]


@cache
def _names() -> _Names:
    file = tomllib.loads((SHIPPED / "parts/names.toml").read_text("ascii"))
    cores, models = (
        {name: key for key, names in file[table].items() for name in names.split()}
        for table in ("products", "relatives")
    )
    return _Names(cores, models, file["unmodelled"].split())


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def other_names() -> dict[str, str]:
    """The shipped model for each product and core that has none under its own name."""
    cores, models, _ = _names()
    found = models | {name: models.get(core, core) for name, core in cores.items()}
    shipped = shipped_names()
    return {name: model for name, model in found.items() if model in shipped}


def core_of(name: str) -> str:
    """What LLVM calls the core of a product or of this host. Any other name is returned as is."""
    if name != NATIVE:
        return _names().cores.get(name, name)
    from llvmlite.binding import get_host_cpu_name  # it loads LLVM

    if (core := get_host_cpu_name()).startswith("generic"):
        raise InputError(
            f"cannot tell which CPU this host has, so name it. If `pocsnet cpus` lacks it, "
            f"{_ways('CORE')}"
        )
    return _names().cores.get(core, core)


def model_of(name: str) -> str:
    """The shipped model that a name means."""
    shipped = shipped_names()
    if name in shipped:
        return name
    core = core_of(name)
    if (model := _names().models.get(core, core)) in shipped:
        return model
    if name == NATIVE or core in _names().unmodelled:
        whose = "" if core == name else f", the core of {'this host' if name == NATIVE else name}"
        raise InputError(f"no model is shipped for {core}{whose}; {_ways(core)}")
    known = [*shipped, NATIVE, *_names().cores, *_names().models, *_names().unmodelled]
    raise InputError(
        f"unknown CPU {name!r}{hint(name.lower(), known)}. "
        f"`pocsnet cpus` lists the shipped ones. For another, {_ways('CORE')}"
    )


def _ways(core: str) -> str:
    return (
        f"either make a model with `pocsnet cpus import {core} -o {core}.toml` and pass that file "
        "to --cpu, or measure on the CPU itself with `pocsnet tune`, which needs no model"
    )
