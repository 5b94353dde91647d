"""The equalities, factorised once for all samples that share their rows.

They never leave the basis, so they take its first slots. What remains of an inequality's normal
beyond their span is the same in every sample, and is kept from the first time that it is needed.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.jit import fused, kernel, numeric, outlined
from pocsnet.projection.basis import (
    CLEARLY_INDEPENDENT,
    Basis,
    factorise,
    new_basis,
    orthogonalise,
)
from pocsnet.projection.linear import assign, set_all
from pocsnet.projection.rows import Polytope, load_row


class Equalities(NamedTuple):
    basis: Basis
    remainders: np.ndarray  # [inequality, coordinate]
    weights: np.ndarray  # [inequality, slot]
    known: np.ndarray  # [inequality], and last whether `basis` is up to date


@kernel
def new_equalities(batch: Polytope, size: int) -> Equalities:
    count = len(batch.starts) - 1 - batch.inequalities
    kept = batch.inequalities if count else 0
    return Equalities(
        new_basis(count, size),
        np.empty((kept, size)),
        np.empty((kept, min(count, size))),
        np.zeros(kept + 1, np.bool_),
    )


@fused
def forget(equalities: Equalities) -> None:
    """The rows have changed."""
    equalities.known[-1] = False


@outlined
def begin_with(
    equalities: Equalities, basis: Basis, polytope: Polytope, scales: np.ndarray, normal: np.ndarray
) -> None:
    """Make `basis` hold the equalities that are clearly independent, and nothing else."""
    own = equalities.basis
    if not equalities.known[-1]:
        count = len(scales) - polytope.inequalities
        for slot in range(count):
            own.rows[slot] = polytope.inequalities + slot
            own.factors[slot] = scales[own.rows[slot]]
        factorise(own, polytope, count, CLEARLY_INDEPENDENT, normal)
        for row in range(len(equalities.known)):
            equalities.known[row] = False
        equalities.known[-1], basis.counts[2] = True, 0
    for slot in range(basis.counts[2], own.counts[0]):
        basis.rows[slot], basis.factors[slot] = own.rows[slot], own.factors[slot]
        assign(basis.vectors[slot], own.vectors[slot])
        assign(basis.triangle[slot], own.triangle[slot, : slot + 1])
    basis.counts[0], basis.counts[1], basis.counts[2] = own.counts[0], 0, own.counts[0]
    set_all(basis.side, 0.0)


@numeric
def _learn(equalities: Equalities, polytope: Polytope, row: int, factor: float) -> None:
    own, remainder = equalities.basis, equalities.remainders[row]
    load_row(remainder, factor, polytope, row)
    orthogonalise(own, remainder, 0)
    assign(equalities.weights[row], own.triangle[own.counts[0], : own.counts[0]])
    equalities.known[row] = True


@fused
def load_normal(
    equalities: Equalities,
    basis: Basis,
    polytope: Polytope,
    row: int,
    factor: float,
    normal: np.ndarray,
) -> int:
    """Write a row's unit normal for `orthogonalise`, and return the `first` that goes with it."""
    first = basis.counts[2] if row < polytope.inequalities and factor > 0 else 0
    if first:
        if not equalities.known[row]:
            _learn(equalities, polytope, row, factor)
        assign(normal, equalities.remainders[row])
        assign(basis.triangle[basis.counts[0]], equalities.weights[row, :first])
    else:
        load_row(normal, factor, polytope, row)
    return first
