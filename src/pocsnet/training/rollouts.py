"""Gradients through the dispatcher, which is discrete.

Read its claims as logits, so that it picks ready job i with probability p_i = softmax(claims)_i.
A choice c then has d log p_c / d claim_i = [i = c] - p_i, and a claim is linear in the job's habits
and expected position. Summed along an order this is the gradient of the order's log-likelihood:
imitation follows it for the teacher's order, and REINFORCE for sampled orders, weighted by how many
cycles each saves against its siblings.

A gradient is stored as [job, SIGNALS + 1]: for the habits, then for the expected position.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.cpu.layout import Ints
from pocsnet.cpu.simulate import Scratch, cycles, scratch_for
from pocsnet.jit import inlined, numeric
from pocsnet.model.dispatch import (
    CANDIDATES,
    LATENESS,
    SIGNALS,
    Jobs,
    Walk,
    begin,
    new_walk,
    place,
    reset,
    weigh,
    whole,
)
from pocsnet.search.cost import list_operations
from pocsnet.search.problems import Problems

SAMPLES = 8
LEAST_SPREAD = 0.5  # cycles; keeps a block whose samples barely differ from counting in full
LOOP_PASSES = 16  # nearly the steady state, at a sixth of the cost on an out-of-order core
GREEDY, SAMPLED, FORCED = range(3)


class Policy(NamedTuple):
    """A batch of network outputs, and what is learnt about them. All are indexed [row, job]."""

    expected: np.ndarray
    habits: np.ndarray
    orders: Ints  # to imitate
    gradient: np.ndarray
    measure: np.ndarray  # [row]: the order's negative log-likelihood, or the samples' mean cycles


class Bench(NamedTuple):
    """Working memory for one batch of problems."""

    walk: Walk
    scratch: Scratch
    sequence: Ints
    gradients: np.ndarray  # one for each sample
    costs: np.ndarray


def new_bench(problems: Problems) -> Bench:
    width = int(problems.sizes.max())
    return Bench(
        new_walk(problems, width),
        scratch_for(problems.ops),
        np.empty(len(problems.ops.table), np.int32),
        np.empty((SAMPLES, width, SIGNALS + 1), np.float32),
        np.empty(SAMPLES),
    )


@inlined
def _to_probabilities(claims: np.ndarray, count: int, winner: int) -> None:
    top, total = claims[winner], np.float32(0)
    for own in range(count):
        claims[own] = np.exp(claims[own] - top)
        total += claims[own]
    for own in range(count):
        claims[own] /= total


@inlined
def _draw(chances: np.ndarray, count: int) -> int:
    left = np.random.random()
    for own in range(count - 1):
        left -= chances[own]
        if left < 0:
            return own
    return count - 1


@inlined
def _credit(
    walk: Walk, habits: np.ndarray, position: int, count: int, chosen: int, gradient: np.ndarray
) -> None:
    for own in range(count):
        job, weight = walk.queue[position + own], np.float32(own == chosen) - walk.claims[own]
        for signal in range(SIGNALS):
            gradient[job, signal] += weight * walk.signals[own, signal]
        gradient[job, SIGNALS] -= weight * habits[job, LATENESS]


@numeric
def _walk(
    problems: Problems,
    jobs: Jobs,
    block: int,
    policy: Policy,
    row: int,
    manner: int,
    walk: Walk,
    gradient: np.ndarray,
) -> float:
    """Dispatch one block. Fill the gradient of the order's log-likelihood, and return that."""
    start, stop = whole(problems.block_start[block]), whole(problems.block_start[block + 1])
    expected, habits, likelihood = policy.expected[row], policy.habits[row], 0.0
    for job in range(stop - start):
        for column in range(SIGNALS + 1):
            gradient[job, column] = 0
    if manner == GREEDY or not problems.is_loop[block]:
        reset(problems, start, stop, walk)
    end = begin(problems, start, stop, expected, walk)
    for position in range(stop - start):
        count, chosen = min(end - position, CANDIDATES), whole(0)
        if count > 1:
            chosen = weigh(problems, jobs, start, expected, habits, position, count, walk)
            _to_probabilities(walk.claims, count, chosen)
            if manner == SAMPLED:
                chosen = _draw(walk.claims, count)
            elif manner == FORCED:
                for own in range(end - position):
                    chosen = (
                        own
                        if walk.queue[position + own] == policy.orders[row, position]
                        else chosen
                    )
            if chosen < count:
                _credit(walk, habits, position, count, chosen, gradient)
                likelihood += np.log(max(walk.claims[chosen], 1e-30)) if manner == FORCED else 0.0
        end = place(problems, start, expected, position, chosen, end, walk)
    return likelihood


@numeric
def imitate(
    problems: Problems, jobs: Jobs, blocks: Ints, rows: Ints, policy: Policy, bench: Bench
) -> None:
    """The gradient that makes `policy.orders` likelier, for `blocks[k]` in row `rows[k]`."""
    for index in range(len(blocks)):
        block, row, walk = whole(blocks[index]), whole(rows[index]), bench.walk
        if problems.is_loop[block]:
            _walk(problems, jobs, block, policy, row, whole(GREEDY), walk, policy.gradient[row])
        policy.measure[row] = -_walk(
            problems, jobs, block, policy, row, whole(FORCED), walk, policy.gradient[row]
        )


@numeric
def reinforce(
    problems: Problems,
    jobs: Jobs,
    blocks: Ints,
    rows: Ints,
    policy: Policy,
    bench: Bench,
    seed: int,
) -> None:
    """The gradient that makes sampled orders faster, for `blocks[k]` in row `rows[k]`."""
    np.random.seed(seed)
    walk, costs, gradients = bench.walk, bench.costs, bench.gradients
    for index in range(len(blocks)):
        block, row = whole(blocks[index]), whole(rows[index])
        start = problems.block_start[block]
        length, passes = problems.block_start[block + 1] - start, 1
        if problems.is_loop[block]:
            _walk(problems, jobs, block, policy, row, whole(GREEDY), walk, gradients[0])
            passes = LOOP_PASSES
        mean = square = 0.0
        for sample in range(SAMPLES):
            _walk(problems, jobs, block, policy, row, whole(SAMPLED), walk, gradients[sample])
            count = list_operations(problems.job_start, start, walk.queue[:length], bench.sequence)
            cost = cycles(problems.ops, bench.sequence[:count], passes, bench.scratch) / passes
            costs[sample], mean, square = cost, mean + cost / SAMPLES, square + cost**2 / SAMPLES
        spread = np.sqrt(max(square - mean**2, 0.0)) + LEAST_SPREAD
        for sample in range(SAMPLES):
            advantage = np.float32((mean - costs[sample]) / spread / SAMPLES)
            for job in range(length):
                for column in range(SIGNALS + 1):
                    policy.gradient[row, job, column] += advantage * gradients[sample, job, column]
        policy.measure[row] = mean
