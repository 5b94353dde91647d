"""Per-sample outcomes, and the error that names the sample that failed."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pocsnet.errors import InputError
from pocsnet.layers.batching import Operands, Shape
from pocsnet.orders.structure import describe_cycle
from pocsnet.projection.status import Status


class ProjectionError(InputError):
    """Some sample has no projection. The message names the first such sample and the cause."""


class Info(NamedTuple):
    """One entry per sample."""

    status: Tensor  # a `Status`; 0 is success
    residual: Tensor  # the worst violation of a constraint, in that constraint's own units
    iterations: Tensor  # sweeps, Newton steps, or constraints taken in


CAUSES = {
    Status.INFEASIBLE: "is infeasible: no point meets all of its constraints",
    Status.NOT_FINITE: "has a NaN, an infinity where none is allowed, or a number out of range",
    Status.CYCLIC: "has a cyclic order",
    Status.UNCONVERGED: "did not converge",
    Status.BAD_LENGTH: "has a length that is negative or exceeds the size of the matrix",
}


def _cycle(operands: Operands, sample: int) -> str:
    _, precedes, lengths = operands
    assert precedes is not None
    n = precedes.shape[-1] if lengths is None else int(lengths[sample % len(lengths)])
    return describe_cycle(precedes[sample % len(precedes), :n, :n].numpy(force=True))


def raise_for_failure(status: Tensor, operands: Operands, batch: Shape) -> None:
    """Takes flat tensors. Does nothing while a CUDA graph is captured, when it cannot wait."""
    if status.is_cuda and torch.cuda.is_current_stream_capturing():
        return
    statuses = status.numpy(force=True)
    if not np.count_nonzero(statuses):
        return
    first, *others = np.flatnonzero(statuses).tolist()
    index = tuple(map(int, np.unravel_index(first, batch))) or (0,)
    failure = Status(int(statuses[first]))
    message = f"sample {index[0] if len(index) == 1 else index} {CAUSES[failure]}"
    if failure == Status.CYCLIC:
        message += f": {_cycle(operands, first)}"
    if others:
        message += f" ({len(others)} more failed too)"
    raise ProjectionError(f"{message}. Pass return_info=True to get each sample's status instead.")
