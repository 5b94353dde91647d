import itertools
import math

import numpy as np
import pytest

from pocsnet.errors import InputError
from pocsnet.orders.decoding import best_order
from pocsnet.orders.metrics import kendall_tau, violations
from pocsnet.orders.sampling import count_orders, sample_orders
from pocsnet.orders.structure import structure


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=itertools.product([1, 4, 6], [0, 0.3, 0.6, 1]), ids=str)
def small(request, rng):
    """An order, and all of its valid permutations by brute force."""
    n, density = request.param
    shuffle = rng.permutation(n)
    precedes = np.triu(rng.random((n, n)) < density, 1)[shuffle][:, shuffle]
    orders = itertools.permutations(range(n))
    return precedes, np.array([o for o in orders if not np.tril(precedes[np.ix_(o, o)]).any()])


def test_closure_reduction_and_windows_describe_the_valid_orders(small):
    precedes, valid = small
    found, positions = structure(precedes), np.argsort(valid)
    closure = (positions[:, :, None] < positions[:, None, :]).all(0)
    assert (found.closure == closure).all()
    assert (found.reduction == closure & ~(closure @ closure)).all()
    assert (found.first == positions.min(0)).all()
    assert (found.stop == positions.max(0) + 1).all()


def test_counts_and_samples_are_uniform(small, rng):
    precedes, valid = small
    assert count_orders(precedes) == len(valid)
    drawn, counts = np.unique(
        sample_orders(precedes, 200 * len(valid), rng), axis=0, return_counts=True
    )
    assert (drawn == valid).all()
    assert np.abs(counts - 200).max() < 5 * math.sqrt(200)


def test_best_order_is_the_best(small, rng):
    precedes, valid = small
    scores = rng.normal(size=precedes.shape)
    order, exact = best_order(scores, precedes)
    assert exact
    assert (order == valid[scores[np.arange(len(scores)), valid].sum(1).argmax()]).all()


def test_down_sets_span_several_words():
    two_chains = np.eye(140, k=2, dtype=bool)
    assert count_orders(two_chains) == pytest.approx(math.comb(140, 70))
    order, exact = best_order(np.eye(140), two_chains)
    assert exact
    assert (order == np.arange(140)).all()


def test_a_wide_order_is_sampled_but_not_counted(rng):
    precedes = np.zeros((20, 20), bool)
    precedes[0, 1] = True
    with pytest.raises(InputError, match="down-sets"):
        count_orders(precedes)
    orders = sample_orders(precedes, 2000, rng)
    assert not violations(orders, precedes).any()
    assert np.argsort(orders).mean(0)[:3] == pytest.approx([6, 13, 9.5], abs=0.5)


@pytest.mark.parametrize(
    ("edges", "name"),
    [([(2, 2)], "2 -> 2"), ([(3, 1), (1, 4), (4, 3), (4, 0)], "1 -> 4 -> 3 -> 1")],
)
def test_a_cycle_is_named(edges, name):
    precedes = np.zeros((5, 5), bool)
    precedes[tuple(zip(*edges, strict=True))] = True
    with pytest.raises(InputError, match=f"cycle: {name}$"):
        structure(precedes)


def test_metrics_count_pairs_and_edges():
    orders = np.array([[0, 1, 2, 3], [1, 0, 2, 3], [3, 2, 1, 0]])
    assert kendall_tau(orders, orders[0]) == pytest.approx([0, 1 / 6, 1])
    assert kendall_tau(orders[1], orders[0], np.array(2)) == 1
    assert violations(orders, np.eye(4, k=1)).tolist() == [0, 1, 3]
