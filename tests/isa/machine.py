"""Executes machine code on the host CPU or under qemu-user. A state is a row of bytes."""

import platform
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from pocsnet.asm.isa import get_isa

# Linux starts the heap at random in the gigabyte after the program, so these lie above that.
CODE_ADDRESS = 0x6000_0000
MEMORY_ADDRESS = 0x7000_0000
MEMORY_BYTES = 1024

REGISTER_BYTES = {
    "x86_64": [8] * 16 + [64] * 32 + [8] * 8 + [1] * 7 + [82],
    "aarch64": [8] * 32 + [16] * 32 + [1],
    "riscv64": [8] * 64,
}
EMULATORS = {
    "x86_64": [] if platform.machine() == "x86_64" else ["qemu-x86_64", "-cpu", "max"],
    "aarch64": ["qemu-aarch64", "-cpu", "max,sve=off,sme=off,pauth=off"],
    "riscv64": ["qemu-riscv64", "-cpu", "rv64,Zfh=on,zk=on,zks=on"],
}
# For `pytest.mark.parametrize`: each instruction set, marked with the programs that run it.
EVERY_ISA = [
    pytest.param(name, marks=pytest.mark.needs(f"{name}-linux-gnu-gcc", *emulator[:1]))
    for name, emulator in EMULATORS.items()
]


class Machine:
    def __init__(self, name):
        self.isa = get_isa(name)
        self.starts = np.cumsum([0, *REGISTER_BYTES[name]])
        self.memory_start = int(self.starts[-1])
        self.size = self.memory_start + MEMORY_BYTES
        self._folder = tempfile.TemporaryDirectory()
        self._program = Path(self._folder.name) / "machine"
        constants = {
            "CODE_ADDRESS": CODE_ADDRESS,
            "MEMORY_ADDRESS": MEMORY_ADDRESS,
            "MEMORY_BYTES": MEMORY_BYTES,
            "REGISTER_BYTES": self.memory_start,
        }
        command = [f"{name}-linux-gnu-gcc", "-O1", "-static", "-fno-stack-protector"]
        command += ["-Wl,--no-relax"] * (name == "riscv64")
        command += [f"-D{key}={value}" for key, value in constants.items()]
        source = Path(__file__).with_suffix(".c")
        subprocess.run([*command, source, "-o", self._program], check=True)
        # Flags are single bits, and the CPU may lack some registers.
        self._real_bits = self.run([b""], np.full((1, self.size), 255, np.uint8))[1][0]

    def random_states(self, count, generator):
        return generator.integers(0, 256, (count, self.size), np.uint8) & self._real_bits

    def run(self, codes, states):
        """Runs each code from its state to its end. Returns signals (0: none) and states."""
        request = b"".join(
            len(code).to_bytes(4, "little") + code + state.tobytes()
            for code, state in zip(codes, states, strict=True)
        )
        command = [*EMULATORS[self.isa.name], self._program]
        reply = subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True).stdout
        rows = np.frombuffer(reply, np.uint8).reshape(len(codes), 1 + self.size)
        return rows[:, 0], rows[:, 1:]

    def span(self, register):
        return slice(self.starts[register], self.starts[register + 1])

    def get(self, state, register):
        return int.from_bytes(state[self.span(register)].tobytes(), "little")

    def set(self, state, register, value):
        """Sets a register to a 64-bit value, with zeros above."""
        size = self.starts[register + 1] - self.starts[register]
        state[self.span(register)] = list((value % 2**64).to_bytes(size, "little"))

    def bytes_of(self, registers):
        """Which bytes of a state belong to the registers in a mask."""
        chosen = np.zeros(self.size, bool)
        for register in range(registers.bit_length()):
            if registers >> register & 1:
                chosen[self.span(register)] = True
        return chosen

    def names(self, chosen):
        """The registers, and "memory", that the chosen bytes belong to."""
        owners = np.searchsorted(self.starts, np.flatnonzero(chosen), side="right") - 1
        return [(*self.isa.register_names, "memory")[owner] for owner in np.unique(owners)]


get_machine = cache(Machine)
