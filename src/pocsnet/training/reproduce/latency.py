"""The paper's Table 2: what llvm-mca makes of three orders of each block."""

from collections.abc import Callable, Sequence

import numpy as np

from pocsnet.cpu.importer.mca import find_mca
from pocsnet.errors import InputError
from pocsnet.orders.metrics import violations
from pocsnet.training.examples import Block
from pocsnet.training.reproduce import published
from pocsnet.training.reproduce.results import Latency

ITERATIONS = 100


def measure_latency(
    blocks: Sequence[Block], orders: Sequence[np.ndarray], tell: Callable[[str], None]
) -> Latency | None:
    """Time GCC's order, the predicted one and the shuffled input, where the prediction is valid."""
    try:
        mca = find_mca("haswell", isa="x86_64")
    except InputError:
        tell("Table 2 is left out, because it needs llvm-mca 22 or later on the PATH")
        return None
    regions = [
        [block.instructions[job].text for job in order]
        for block, predicted in zip(blocks, orders, strict=True)
        if not violations(predicted, block.precedes)
        for order in (block.target, predicted, range(len(predicted)))
    ]
    totals = np.array(mca.total_cycles(regions, ITERATIONS), float).reshape(-1, 3)
    cycles = totals[~np.isnan(totals).any(axis=1)] / ITERATIONS  # Haswell lacks some instructions
    if len(cycles) < 2:
        tell("Table 2 is left out, because fewer than two blocks could be timed")
        return None
    errors = (cycles - cycles[:, :1]).std(axis=0, ddof=1) / np.sqrt(len(cycles))
    return Latency(
        f"llvm-mca {mca.version}",
        len(cycles),
        dict(zip(published.CYCLES, cycles.mean(axis=0).tolist(), strict=True)),
        dict(zip(published.CYCLES, errors.tolist(), strict=True)),
    )
