"""Gradients through the dispatcher, which is discrete.

Read its claims as logits, so that it picks ready job i with probability p_i = softmax(claims)_i.
A choice c then has d log p_c / d claim_i = [i = c] - p_i, and a claim is linear in the job's habits
and expected position. Summed along an order this is the gradient of the order's log-likelihood:
imitation follows it for the teacher's order, and REINFORCE for sampled orders, weighted by how many
cycles each saves against its siblings. Alone, that soon makes every choice certain and learning
stops, so the entropy H of each choice is raised too: d H / d claim_i = -p_i (log p_i + H).

A gradient is stored as [row, SIGNALS + 1]: for the habits, then for the expected position.
"""

from typing import NamedTuple

import numpy as np

from pocsnet.cpu.layout import Ints
from pocsnet.cpu.pipes import wide
from pocsnet.cpu.simulate import Scratch, cycles, scratch_for
from pocsnet.jit import fused, numeric
from pocsnet.model.dispatch import Policy, reset, walk_block
from pocsnet.model.walks import SIGNALS, Jobs, Walk, new_walk
from pocsnet.search.beam import scramble
from pocsnet.search.cost import list_operations
from pocsnet.search.problems import Problems

SAMPLES = 8
LEAST_SPREAD = 0.5  # cycles; keeps a block whose samples barely differ from counting in full
LOOP_PASSES = 16  # nearly the steady state, at a sixth of the cost on an out-of-order core


class Bench(NamedTuple):
    """Working memory for one batch of problems."""

    walk: Walk
    scratch: Scratch
    sequence: Ints
    gradients: np.ndarray  # one for each sample, and that of the entropy
    costs: np.ndarray


def new_bench(problems: Problems) -> Bench:
    return Bench(
        new_walk(problems),
        scratch_for(problems.ops),
        np.empty(len(problems.ops.table), np.int32),
        np.zeros((SAMPLES + 1, problems.sizes.max(), SIGNALS + 1), np.float32),
        np.empty(SAMPLES),
    )


@fused
def _warm_up(problems: Problems, jobs: Jobs, policy: Policy, index: int, walk: Walk) -> None:
    """Leave the core as `dispatch` finds it for the walk that counts."""
    reset(problems, policy.blocks[index], walk)
    if problems.is_loop[policy.blocks[index]]:
        walk_block(problems, jobs, policy, index, wide(0), walk.queue[:0], walk, walk.gradients)


@fused
def _collect(bench: Bench, index: int, weight: float, gradient: np.ndarray) -> None:
    """Add one of the bench's gradients to `gradient`, and clear it."""
    own = bench.gradients[index]
    for row in range(len(gradient)):
        for column in range(SIGNALS + 1):
            gradient[row, column] += np.float32(weight) * own[row, column]
            own[row, column] = 0


@numeric
def imitate(
    problems: Problems, jobs: Jobs, policy: Policy, orders: Ints, bench: Bench, gradient: np.ndarray
) -> float:
    """Add the gradient that makes `orders` likelier, and return their negative log-likelihood.

    They are those of the policy's blocks, one after another.
    """
    loss, place, walk, own = 0.0, 0, bench.walk, bench.gradients[:1]
    for index in range(len(policy.blocks)):
        block, first = policy.blocks[index], policy.firsts[index]
        length = problems.block_start[block + 1] - problems.block_start[block]
        _warm_up(problems, jobs, policy, index, walk)
        loss -= walk_block(problems, jobs, policy, index, wide(1), orders[place:], walk, own)
        _collect(bench, wide(0), 1.0, gradient[first : first + length])
        place += length
    return loss


@numeric
def reinforce(
    problems: Problems,
    jobs: Jobs,
    policy: Policy,
    seed: int,
    daring: float,
    bench: Bench,
    gradient: np.ndarray,
) -> float:
    """Add the gradient that makes sampled orders faster, and return their mean total cycles.

    `daring` is the weight of the entropy.
    """
    walk, costs, total = bench.walk, bench.costs, 0.0
    for index in range(len(policy.blocks)):
        block, first = policy.blocks[index], policy.firsts[index]
        start, is_loop = wide(problems.block_start[block]), problems.is_loop[block]
        length, passes = problems.block_start[block + 1] - start, LOOP_PASSES if is_loop else 1
        mean = square = 0.0
        for sample in range(SAMPLES):
            if not (sample and is_loop):
                _warm_up(problems, jobs, policy, index, walk)
            own = bench.gradients[sample : sample + 1 + (sample == SAMPLES - 1)]
            random = 1 + scramble((seed << 30) + index * SAMPLES + sample)
            walk_block(problems, jobs, policy, index, random, walk.queue[:0], walk, own)
            count = list_operations(problems.job_start, start, walk.queue[:length], bench.sequence)
            cost = cycles(problems.ops, bench.sequence[:count], passes, bench.scratch) / passes
            costs[sample], mean, square = cost, mean + cost / SAMPLES, square + cost**2 / SAMPLES
        spread = np.sqrt(max(square - mean**2, 0.0)) + LEAST_SPREAD
        for sample in range(SAMPLES + 1):
            weight = (mean - costs[sample]) / spread / SAMPLES if sample < SAMPLES else daring
            _collect(bench, sample, weight, gradient[first : first + length])
        total += mean
    return total
