"""The kinds of model. The command line imports this, so it imports nothing heavy."""

from enum import StrEnum


class Features(StrEnum):
    """What a model knows about an instruction."""

    TIMING = "timing"  # latencies and units on the chosen CPU, whatever the instruction set
    CODE = "code"  # mnemonics, registers and constants, whatever the CPU
