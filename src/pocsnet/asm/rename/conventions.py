"""The registers that can be renamed, their spellings, and the standard calling conventions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.isa.instruction import Isa
from pocsnet.errors import InputError

EVERYTHING = -1  # as a mask of units

# System V for x86-64, AAPCS64, and the RISC-V psABI. "a..b" is a range in the order of the units.
_ROLES = {
    "x86_64": {
        "general": "rax..rbx rbp..r15",
        "vector": "zmm0..zmm15",
        "arguments": "rax rcx rdx rsi..r9 zmm0..zmm7",  # al counts the vector arguments
        "results": "rax rdx zmm0..zmm3",  # clang returns a wide vector in four
        "preserved": "rbx rbp r12..r15",
        "chain": "r10",
        "link": "",
        "witnesses": "rsi rdi",
        "seconders": "r10 r11 zmm8..zmm15",  # clang's no_caller_saved_registers spares no argument
        "doubtful": "rsi zmm8..zmm15",  # intel_ocl_bicc keeps the first only with AVX-512
        "never_kept": "",
    },
    "aarch64": {
        "general": "x0..x30",
        "vector": "v0..v31",
        "arguments": "x0..x8 v0..v7",
        "results": "x0..x7 v0..v7",
        "preserved": "x18..x30 v8..v15",  # x18 may belong to the platform
        "chain": "x15",
        "link": "x30",
        "witnesses": "x9..x15",
        "seconders": "x9..x15",
        "doubtful": "",
        "never_kept": "x16 x17",
    },
    "riscv64": {
        "general": "ra t0..t6",
        "vector": "ft0..ft11",
        "arguments": "a0..a7 fa0..fa7",
        "results": "a0 a1 fa0 fa1",
        "preserved": "ra s0 s1 s2..s11 fs0 fs1 fs2..fs11",
        "chain": "t2 t3",
        "link": "ra",
        "witnesses": "a2..a7 t4..t6",
        "seconders": "a2..a7 t4..t6",
        "doubtful": "",
        "never_kept": "t1 t3",
    },
}
# Runtime helpers that compilers call with conventions of their own.
PRIVATE_HELPERS = re.compile(
    r"""__( x86_ | llvm_ | morestack | riscv_ | hwasan_ | asan_check | chkstk | rust_probe | fentry
    | arm_ | (sse|avx)_(sav|res)ms64 | regcall ) | mcount""",
    re.X,
)

_X86_STEMS = ("ax", "cx", "dx", "bx", "sp", "bp", "si", "di")
_X86_BYTES = ("al", "cl", "dl", "bl", "spl", "bpl", "sil", "dil")
# What `--reserve` accepts besides, since compilers' `-ffixed-` does. No operand is respelled so.
_OTHER_NAMES = {
    "x86_64": {f"{letter}h": f"r{letter}x" for letter in "abcd"},
    "aarch64": {f"r{n}": f"x{n}" for n in range(31)} | {f"z{n}": f"v{n}" for n in range(32)},
    "riscv64": {},
}


@dataclass(frozen=True, eq=False)
class Convention:
    """Sets of registers are masks of units."""

    classes: tuple[int, int]  # a value can move within the general or within the vector registers
    arguments: int
    results: int
    preserved: int
    chain: int  # a nested function's frame, which any call may pass
    link: int  # where a call leaves the return address, unless that is on the stack
    # Scratch here. Each stricter convention that compilers offer preserves one of the two sets.
    witnesses: int
    seconders: int
    doubtful: int  # a convention that preserves neither set may still preserve these, by class
    never_kept: int  # the linker's own stubs overwrite these, so no convention preserves them
    spellings: Mapping[tuple[str, int], str]  # by width and unit
    registers: Mapping[str, tuple[str, int]]  # the width and unit of each name

    @cached_property
    def renameable(self) -> int:
        return self.classes[0] | self.classes[1]

    @cached_property
    def renameable_names(self) -> Mapping[str, tuple[str, int]]:
        return {name: one for name, one in self.registers.items() if self.renameable >> one[1] & 1}


@cache
def convention_of(isa: Isa) -> Convention:
    roles = {role: _mask(names, isa) for role, names in _ROLES[isa.name].items()}
    spellings = _spellings(isa)
    registers = {name: key for key, name in spellings.items()}
    if isa.name == "aarch64":
        registers |= {"fp": ("x", 29), "lr": ("x", 30), "ip0": ("x", 16), "ip1": ("x", 17)}
    elif isa.name == "riscv64":
        registers["fp"] = registers["s0"]
    return Convention(
        (roles.pop("general"), roles.pop("vector")),
        **roles,
        spellings=spellings,
        registers=registers,
    )


def reserved_units(names: Iterable[str], isa: Isa) -> int:
    """The mask for the user's `--reserve`."""
    units = {name: unit for name, (_, unit) in convention_of(isa).registers.items()}
    units |= {name: unit for unit, name in enumerate(isa.units)}
    units |= {name: units[other] for name, other in _OTHER_NAMES[isa.name].items()}
    keys = {name: name.lower().removeprefix("%") for name in names}
    for name, key in keys.items():
        if key not in units:
            raise InputError(f"cannot reserve {name!r}: {isa.name} has no register of that name")
    return mask_of(units[key] for key in keys.values())


def _mask(names: str, isa: Isa) -> int:
    ends = [[isa.units.index(name) for name in word.split("..")] for word in names.split()]
    return mask_of(unit for pair in ends for unit in range(pair[0], pair[-1] + 1))


def _spellings(isa: Isa) -> dict[tuple[str, int], str]:
    """A width is any label for a family of names that can stand for one another."""
    if isa.name == "x86_64":
        families = {
            ("r", 0): isa.units[:16],
            ("e", 0): (*(f"e{stem}" for stem in _X86_STEMS), *(f"r{n}d" for n in range(8, 16))),
            ("w", 0): (*_X86_STEMS, *(f"r{n}w" for n in range(8, 16))),
            ("b", 0): (*_X86_BYTES, *(f"r{n}b" for n in range(8, 16))),
            **{(w, 16): _numbered(w, 32) for w in ("xmm", "ymm", "zmm")},
        }
    elif isa.name == "aarch64":
        families = {(w, 0): _numbered(w, 31) for w in "xw"}
        families |= {(w, 32): _numbered(w, 32) for w in "bhsdqv"}
    else:
        families = {("abi", 0): isa.units[:32], ("fabi", 32): isa.units[32:]}
        families |= {("x", 0): _numbered("x", 32), ("f", 32): _numbered("f", 32)}
    return {
        (width, unit): name
        for (width, first), names in families.items()
        for unit, name in enumerate(names, first)
    }


def _numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{number}" for number in range(count))
