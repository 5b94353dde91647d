"""What the paper reports."""

from typing import NamedTuple

TRAINING_BLOCKS = 77_202
VALIDATION_BLOCKS = 8_579
LENGTH = 5


class Row(NamedTuple):
    accuracy: float
    kendall_tau: float
    violations: float
    valid: float


SINKHORN = Row(0.356, 0.238, 0.200, 0.8414)
POPOCS = {  # by the number of sweeps at test time
    20: Row(0.397, 0.222, 0.099, 0.9108),
    40: Row(0.396, 0.226, 0.081, 0.9241),
    60: Row(0.393, 0.228, 0.077, 0.9295),
    150: Row(0.394, 0.229, 0.070, 0.9352),
}

CYCLES = {"GCC": 2.3396, "POCSNet": 2.3430, "Random input": 2.3464}
TIMED_BLOCKS = 7_814
