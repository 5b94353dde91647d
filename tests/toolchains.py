"""Compiling and running programs for each instruction set."""

import platform
import subprocess
from pathlib import Path

import pytest
from shuffling import ISAS

PROGRAMS = Path(__file__).parent / "programs"
EACH_ISA = pytest.mark.parametrize(
    "isa",
    [
        pytest.param(isa, marks=pytest.mark.needs(f"{isa}-linux-gnu-g++", f"qemu-{isa}"))
        for isa in ISAS
    ],
)
EACH_COMPILER = pytest.mark.parametrize(
    "compiler", ["gcc", pytest.param("clang", marks=pytest.mark.needs("clang-22"))]
)


def driver(isa, compiler="gcc"):
    if compiler == "gcc":
        return [f"{isa}-linux-gnu-gcc"]
    # Older GNU linkers crash on the relocations that clang emits for RISC-V relaxation.
    return ["clang-22", f"--target={isa}-linux-gnu", *["-mno-relax"] * (isa == "riscv64")]


def output_of(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_to_assembly(isa, compiler, name, flags):
    return output_of(*driver(isa, compiler), *flags.split(), "-S", "-w", "-o-", PROGRAMS / name)


def link(isa, compiler, text, program, *others):
    command = [*driver(isa, compiler), "-w", "-x", "assembler", "-", "-x", "none", *others]
    output_of(*command, "-o", program, text=text)
    return program


def run(isa, program):
    if isa == platform.machine():
        return output_of(program)
    libraries = Path(f"/usr/{isa}-linux-gnu")
    return output_of(f"qemu-{isa}", *["-L", libraries] * (libraries / "lib").exists(), program)
