"""The CPU backend: hands tensors to the Numba kernels. See `pocsnet.layers.backend`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pocsnet.layers.backend import CONVERGE, OrderSettings, PolytopeSettings, Result
from pocsnet.layers.threads import map_slices
from pocsnet.projection import active_set, balance, euclidean, face, kl_batch, newton, pocs
from pocsnet.projection.rows import Polytope
from pocsnet.projection.samples import Batch

TYPICAL_ITERATIONS = 30  # a converged solve costs about this many sweeps


class Pattern(NamedTuple):
    """Where the entries of a sparse A stand. With one, A is passed as [B or 1, 1, entries]."""

    starts: np.ndarray
    columns: np.ndarray


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Float32 gains little in these kernels, and could not resolve sharp scores."""
    return torch.float64


def may_have_failed(info: Tensor) -> bool:
    return bool(np.count_nonzero(info.numpy()[:, 0]))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def _part(operand: np.ndarray, part: slice) -> np.ndarray:
    return operand[part] if len(operand) > 1 else operand


def _result(value: np.ndarray, memo: np.ndarray, info: np.ndarray) -> Result:
    return torch.from_numpy(value), torch.from_numpy(memo), torch.from_numpy(info)


def order_memo_size(n: int, settings: OrderSettings) -> int:
    return 2 * n + 2 + settings.log * n * n if settings.iterations == CONVERGE else 0


def _delicate(memo: np.ndarray, size: int) -> Iterator[tuple[int, np.ndarray]]:
    """The samples that `newton.forward` marked for `balance`, each with its multipliers."""
    for index in memo[:, 2 * size + 1].nonzero()[0].tolist():
        n = int(memo[index, 0])
        yield index, memo[index, 2 * size + 2 :][: n * n].reshape(n, n)


def order_batch(
    scores: Tensor,
    precedes: Tensor | None,
    lengths: Tensor | None,
    settings: OrderSettings,
    part: slice,
) -> Batch:
    n = scores.shape[-1]
    return Batch(
        _array(scores)[part],
        np.zeros((1, n, n), bool) if precedes is None else _part(_array(precedes), part),
        np.array([n]) if lengths is None else _part(_array(lengths), part),
        settings.windows,
        settings.iterations == CONVERGE,
    )


def order_forward(
    scores: Tensor,
    precedes: Tensor | None,
    lengths: Tensor | None,
    settings: OrderSettings,
    tidy: bool,
) -> Result:
    samples, n, _ = scores.shape
    iterations, kl, _, log = settings
    value, info = np.empty((samples, n, n)), np.empty((samples, 3))
    memo = np.zeros((samples, order_memo_size(n, settings)))

    def solve(part: slice) -> None:
        batch = order_batch(scores, precedes, lengths, settings, part)
        if iterations == CONVERGE:
            newton.forward(batch, kl, log, value[part], memo[part], info[part])
            for index, multipliers in _delicate(memo[part], n) if log else ():
                memo[part][index, 2 * n + 1] = balance.refine(value[part][index], multipliers)
        elif kl:
            kl_batch.forward(batch, iterations, log, value[part], info[part])
        else:
            euclidean.forward(batch, iterations, value[part], info[part])

    map_slices(solve, samples, 8 * n * n * (iterations or TYPICAL_ITERATIONS))
    return _result(value, memo, info)


def order_backward(
    grad: Tensor,
    value: Tensor,
    memo: Tensor,
    scores: Tensor,
    precedes: Tensor | None,
    lengths: Tensor | None,
    settings: OrderSettings,
    needs: tuple[bool, ...],
) -> tuple[Tensor | None, ...]:
    samples, n, _ = scores.shape
    iterations, kl, _, log = settings
    out = np.empty((samples, n, n))

    def differentiate(part: slice) -> None:
        incoming, plan = _array(grad)[part], _array(value)[part]
        if iterations == CONVERGE:
            newton.backward(kl, log, incoming, plan, _array(memo)[part], out[part])
            for index, multipliers in _delicate(_array(memo)[part], n) if log else ():
                balance.backward(incoming[index], plan[index], multipliers, out[part][index])
            return
        batch = order_batch(scores, precedes, lengths, settings, part)
        if kl:
            kl_batch.backward(batch, iterations, log, incoming, plan, out[part])
        else:
            euclidean.backward(batch, iterations, incoming, out[part])

    map_slices(differentiate, samples, 16 * n * n * (iterations or 4))
    return torch.from_numpy(out), None, None


def polytope_memo_size(m: int, d: int, settings: PolytopeSettings) -> int:
    return m + d + 1 if settings.iterations == CONVERGE else 0


def _polytope(
    A: Tensor,
    b: Tensor,
    lower: Tensor | None,
    upper: Tensor | None,
    equalities: int,
    pattern: Pattern | None,
) -> Polytope:
    m = b.shape[1]
    starts, columns = pattern or (np.arange(m + 1) * A.shape[2], np.empty(0, np.int64))
    entries = _array(A).reshape(len(A), A.shape[1] * A.shape[2])
    low, high = (np.empty((1, 0)) if bound is None else _array(bound) for bound in (lower, upper))
    return Polytope(entries, _array(b), low, high, starts, columns, m - equalities)


def _polytope_part(batch: Polytope, part: slice) -> Polytope:
    return Polytope._make([*(_part(operand, part) for operand in batch[:4]), *batch[4:]])


def polytope_forward(
    x: Tensor,
    A: Tensor,
    b: Tensor,
    lower: Tensor | None,
    upper: Tensor | None,
    settings: PolytopeSettings,
    tidy: bool,
    pattern: Pattern | None = None,
) -> Result:
    iterations, equalities, rounding = settings
    points, batch = _array(x), _polytope(A, b, lower, upper, equalities, pattern)
    samples, d = points.shape
    value, info = np.empty((samples, d)), np.empty((samples, 3))
    memo = np.zeros((samples, polytope_memo_size(b.shape[1], d, settings)))

    def solve(part: slice) -> None:
        problem = points[part], _polytope_part(batch, part)
        if iterations == CONVERGE:
            active_set.forward(*problem, rounding, value[part], memo[part], info[part])
        else:
            pocs.forward(*problem, iterations, value[part], info[part])

    map_slices(solve, samples, (batch.entries.shape[1] + d) * (iterations or TYPICAL_ITERATIONS))
    return _result(value, memo, info)


def polytope_backward(
    grad: Tensor,
    value: Tensor,
    memo: Tensor,
    x: Tensor,
    A: Tensor,
    b: Tensor,
    lower: Tensor | None,
    upper: Tensor | None,
    settings: PolytopeSettings,
    needs: tuple[bool, ...],
    pattern: Pattern | None = None,
) -> tuple[Tensor | None, ...]:
    iterations, equalities, rounding = settings
    points, batch = _array(x), _polytope(A, b, lower, upper, equalities, pattern)
    out = np.zeros(points.shape)
    totals = [np.zeros(batch.entries.shape if needs[1] else (1, 0))]
    totals += [np.zeros(operand.shape) for operand in batch[1:4]]

    def differentiate(part: slice) -> list[np.ndarray]:
        # Each slice sums the gradients of shared operands on its own.
        sums = [total[part] if len(total) > 1 else np.zeros(total.shape) for total in totals]
        grads = Polytope._make([*sums, *batch[4:]])
        problem, incoming = (points[part], _polytope_part(batch, part)), _array(grad)[part]
        if iterations == CONVERGE:
            solution = _array(value)[part], _array(memo)[part]
            face.backward(
                *problem, rounding, incoming, *solution, out[part], grads, not any(needs[1:])
            )
        else:
            pocs.backward(*problem, iterations, incoming, out[part], grads)
        return sums

    work = (batch.entries.shape[1] + points.shape[1]) * (iterations or TYPICAL_ITERATIONS)
    for sums in map_slices(differentiate, len(points), work):
        for total, addend in zip(totals, sums, strict=True):
            if len(total) == 1:
                total += addend
    if needs[1]:
        totals[0] = totals[0].reshape(A.shape)
    return tuple(
        torch.from_numpy(total) if needed else None
        for total, needed in zip([out, *totals], needs, strict=True)
    )
