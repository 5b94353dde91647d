from itertools import chain, permutations

import numpy as np
import pytest
from search.random_blocks import assert_valid, random_graphs, random_problems

from pocsnet.cpu import load_cpu
from pocsnet.cpu.simulate import block_cycles
from pocsnet.search import cpsat
from pocsnet.search.bounds import lower_bounds
from pocsnet.search.cost import simulate
from pocsnet.search.enumeration import exhaustive
from pocsnet.search.exact import FULL_BEAM, exact
from pocsnet.search.improve import improve, run_beam, search
from pocsnet.search.listing import list_schedule
from pocsnet.search.problems import has_choice, input_orders, jobs_of, take, windows
from pocsnet.search.standing import Standing

IN_ORDER = ["cortex-a55", "cortex-a510", "sifive-u74", "atom"]
CPUS = [*IN_ORDER, "haswell"]


def optima(problems):
    orders, complete = exhaustive(problems)
    assert complete.all()
    return simulate(problems, orders)


@pytest.mark.parametrize("cpu", ["cortex-a55", "haswell"])
def test_enumeration_finds_the_best_of_all_valid_permutations(cpu):
    graphs, problems = random_graphs(cpu, 5, 9), random_problems(cpu, 5, 9)
    counts = []
    for graph, found in zip(graphs, optima(problems), strict=True):
        valid = [
            list(chain.from_iterable(graph.jobs[job] for job in order))
            for order in permutations(range(len(graph.jobs)))
            if all(order.index(a) < order.index(b) for a, b, _ in graph.edges)
        ]
        counts.append(len(valid))
        assert found == min(block_cycles(load_cpu(cpu), valid, [graph.is_loop] * len(valid)))
    assert list(has_choice(problems)) == [count > 1 for count in counts]
    assert exhaustive(problems, np.array(counts))[1].all()
    assert not exhaustive(problems, np.array(counts) - 1)[1].any()


@pytest.mark.parametrize("cpu", CPUS)
def test_no_order_beats_a_bound_and_many_meet_it(cpu):
    problems = random_problems(cpu, 6, 90)
    best, bounds = optima(problems), lower_bounds(problems)
    assert (bounds <= best).all()
    assert np.median(bounds / best) > 0.8


@pytest.mark.parametrize("cpu", CPUS)
def test_search_reaches_the_optimum_of_small_blocks_and_never_claims_too_much(cpu):
    problems = random_problems(cpu, 6, 90)
    standing, best = Standing(problems, input_orders(problems)), optima(problems)
    search(standing, 2, seed=0)
    assert (standing.bounds / problems.passes <= best).all()
    assert np.mean(simulate(problems, standing.orders) < best + 0.1) >= 0.95


@pytest.mark.parametrize("cpu", IN_ORDER)
def test_the_full_beam_proves_the_optimum(cpu):
    problems = random_problems(cpu, 8, 60)
    problems = take(problems, np.flatnonzero(~problems.is_loop))
    standing = Standing(problems, input_orders(problems))
    run_beam(standing, standing.open, FULL_BEAM, 0)
    assert standing.proved.all()
    assert list(standing.totals) == list(optima(problems))


@pytest.mark.parametrize("cpu", IN_ORDER)
def test_the_solver_bounds_the_simulator_and_mostly_meets_it(cpu):
    graphs, problems = random_graphs(cpu, 8, 60)[:15], random_problems(cpu, 8, 60)
    met = []
    for block, graph in enumerate(graphs):
        problem = take(problems, [block])
        [best] = optima(problem)
        order, bound = cpsat.solve(problem, int(best) + 20, seed=0)
        assert_valid([graph], order)
        assert bound <= best
        met.append(simulate(problem, order)[0] < best + 0.1 and (graph.is_loop or bound == best))
    assert np.mean(met) >= 0.6


def test_exact_proves_blocks_that_are_too_long_to_enumerate():
    problems = random_problems("cortex-a55", 24, 2)
    orders, proved = exact(problems)
    assert not exhaustive(problems)[1].any()
    assert proved.all()
    assert (simulate(problems, orders) <= simulate(problems, list_schedule(problems))).all()


@pytest.mark.parametrize("cpu", CPUS)
def test_every_stage_gives_valid_orders_and_search_gains_on_the_list_scheduler(cpu):
    graphs, problems = random_graphs(cpu, 150, 3), random_problems(cpu, 150, 3)
    listed = list_schedule(problems)
    improved = improve(problems, listed)
    cut, shift = windows(problems, 40)
    for orders in (listed, improved, list_schedule(cut) + shift):
        assert_valid(graphs, orders)
    assert cut.sizes.max() <= 40
    assert (simulate(problems, improved) <= simulate(problems, listed)).all()
    assert simulate(problems, improved).sum() < simulate(problems, listed).sum()


def test_the_list_scheduler_beats_a_random_order():
    problems = random_problems("cortex-a55", 150, 3)
    before = simulate(problems, input_orders(problems))
    assert (simulate(problems, list_schedule(problems)) < 0.95 * before).all()


@pytest.mark.parametrize("cpu", ["cortex-a55", "haswell"])
def test_a_result_depends_on_the_block_and_the_seed_but_not_on_the_batch(cpu):
    problems, blocks = random_problems(cpu, 150, 3), np.array([2, 0, 2])
    together = improve(problems, input_orders(problems), seed=5)
    some = take(problems, blocks)
    alone = improve(some, input_orders(some), seed=5)
    assert list(alone) == list(together[jobs_of(problems, blocks)])
    assert list(alone) != list(improve(some, input_orders(some), seed=6))
