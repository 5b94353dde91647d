"""What one run of the experiment measured."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from pocsnet.training.examples import Block
from pocsnet.training.metrics import Metrics


@dataclass(frozen=True)
class Scores:
    """One network's metrics under both ways of decoding."""

    hungarian: Metrics
    valid: Metrics


@dataclass(frozen=True)
class Latency:
    """Cycles per iteration as llvm-mca simulates them, on the blocks with a valid prediction."""

    tool: str
    blocks: int
    means: dict[str, float]
    errors: dict[str, float]  # the standard error of each mean's difference from GCC's


class Example(NamedTuple):
    block: Block  # as the network saw it
    plan: np.ndarray  # [position, instruction]
    order: np.ndarray


@dataclass(frozen=True)
class Results:
    blocks: dict[str, int]  # on each side of the split
    programs: dict[str, int]
    epochs: int
    seed: int
    sinkhorn: Scores
    popocs: dict[int, Scores]  # by the number of sweeps at test time
    latency: Latency | None  # None without llvm-mca

    def as_json(self) -> dict[str, Any]:
        def named(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: one._asdict() if isinstance(one, Metrics) else one for key, one in fields}

        return asdict(self, dict_factory=named)
