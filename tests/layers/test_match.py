import itertools
import math

import pytest
import torch
from layers.problems import normal, random_order

from pocsnet.layers import ProjectionError, Status, match
from pocsnet.orders.decoding import best_order
from pocsnet.orders.metrics import violations


@pytest.mark.parametrize("density", [0, 0.15, 0.5])
def test_finds_the_best_valid_order_of_each_length(density):
    scores, precedes, lengths = (
        normal(14, 6, 6),
        random_order(14, 6, density=density),
        torch.arange(14) % 7,
    )
    orders, info = match(scores, precedes if density else None, lengths=lengths, return_info=True)
    assert info.exact.all()
    for order, x, edges, n in zip(orders.tolist(), scores, precedes, lengths.tolist(), strict=True):
        every = torch.tensor(list(itertools.permutations(range(n))), dtype=torch.int64)
        valid = every[violations(every.numpy(), edges[:n, :n].numpy()) == 0]
        assert order == [*valid[x[torch.arange(n), valid].sum(1).argmax()].tolist(), *range(n, 6)]


def test_a_valid_assignment_is_exact_however_wide_the_order():
    precedes = (torch.rand(80, 80) < 0.02).triu(1)
    order, info = match(torch.eye(80) + torch.rand(80, 80) / 3, precedes, return_info=True)
    assert info.exact
    assert order.tolist() == list(range(80))


def test_a_beam_says_so_and_comes_close():
    scores, precedes = normal(12, 14, 14), random_order(12, 14, density=0.12)
    best, info = match(scores, precedes, return_info=True)
    assert info.exact.all()
    assert best.tolist() == [
        best_order(*each)[0].tolist() for each in zip(scores, precedes, strict=True)
    ]
    found, info = match(scores, precedes, beam=20, return_info=True)
    assert not info.exact.all()
    assert not violations(found.numpy(), precedes.numpy()).any()
    assert scores.gather(2, found[..., None]).sum() > 0.98 * scores.gather(2, best[..., None]).sum()


@pytest.mark.parametrize("ordered", [False, True])
def test_forbidden_positions_that_cannot_be_avoided_are_infeasible(ordered):
    scores, precedes = normal(2, 4, 4), torch.zeros(4, 4, dtype=torch.bool)
    scores[1, 1:, :2], precedes[2, 3] = -math.inf, ordered
    with pytest.raises(ProjectionError, match="sample 1 is infeasible"):
        match(scores, precedes)
    order, info = match(scores, precedes, return_info=True)
    assert info.status.tolist() == [Status.OK, Status.INFEASIBLE]
    assert order[1].tolist() == [-1] * 4


@pytest.mark.parametrize("n", [8, 12])
def test_a_narrow_beam_fails_only_where_every_valid_order_is_forbidden(n):
    scores = normal(200, n, n).masked_fill(torch.rand(200, n, n) < 0.55, -math.inf)
    precedes = random_order(200, n, density=0.15)
    order, info = match(scores, precedes, beam=1, return_info=True)
    assert torch.equal(info.status, match(scores, precedes, return_info=True)[1].status)
    found = info.status == Status.OK
    assert 20 < found.sum() < 180
    assert not info.exact[~found].any()
    assert scores[found].gather(2, order[found, :, None]).isfinite().all()
    position = order[found].argsort()
    assert not (precedes[found] & (position[:, :, None] > position[:, None])).any()


def test_a_cycle_is_named():
    with pytest.raises(ProjectionError, match="0 -> 1 -> 0"):
        match(torch.eye(2), ~torch.eye(2, dtype=torch.bool))


def test_an_empty_batch_and_vmap():
    scores, precedes = normal(3, 5, 5), random_order(2, 5)
    assert match(scores[:0], precedes[0]).shape == (0, 5)
    assert torch.equal(
        torch.vmap(lambda x: match(x, precedes))(scores), match(scores[:, None], precedes)
    )
