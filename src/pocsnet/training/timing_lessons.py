"""The lessons for timing features: batches of tiles, and the loss in each mode."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pocsnet.cpu.layout import Ints
from pocsnet.model.dispatch import Policy, dispatch
from pocsnet.model.inputs import Inputs
from pocsnet.model.tiles import tile_batches, tile_inputs, tile_offsets, tile_widths
from pocsnet.model.walks import SIGNALS
from pocsnet.search.cost import simulate
from pocsnet.search.improve import Budget, improve, spend
from pocsnet.search.problems import Longs, Problems, jobs_of, spans, take
from pocsnet.search.standing import Standing
from pocsnet.training.drills import Drill
from pocsnet.training.network import Outputs
from pocsnet.training.objectives import Tally, cross_entropy, log_plan_of
from pocsnet.training.recipe import Mode, Recipe
from pocsnet.training.rollouts import imitate, new_bench, reinforce

# A job is drawn this many times as often where there is most to learn.
LONG, LONG_WEIGHT = 50, 2.0
OUT_OF_ORDER_WEIGHT = 2.0
DRILLS_IN_BATCH = 8  # at most; each costs a fixed time

# Hopes are learnt on a few of each batch's blocks, from what a longer search adds to a short one.
GLANCE, PROBE = Budget((4,), 0, 16), Budget((16, 32), 0, 128)
PROBED_SHARE = 1 / 8


class Part(NamedTuple):
    """Some blocks of one drill, and the first row of each in its batch's outputs."""

    drill: int
    blocks: Longs
    firsts: Longs


class Batch(NamedTuple):
    inputs: Inputs
    offsets: Tensor  # of `tiles.tile_offsets`
    parts: list[Part]


class TimingLessons:
    def __init__(
        self,
        drills: list[Drill],
        recipe: Recipe,
        sweeps: int,
        device: torch.device,
        threads: Executor,
    ) -> None:
        self.mode, self.entropy = recipe.mode, recipe.entropy
        self.sweeps, self.device, self.threads = sweeps, device, threads
        self.drills = [drill for drill in drills if len(drill.taught)]
        self.benches = [new_bench(drill.problems) for drill in self.drills]
        # By width: for each drill, its blocks and the running total of their weights.
        self.shelves: dict[int, list[tuple[int, Longs, np.ndarray]]] = {}
        self.jobs: dict[int, list[float]] = {}
        for number, (problems, *_) in enumerate(self.drills):
            sizes, widths = problems.sizes, tile_widths(problems.sizes)
            weights = np.where(sizes < LONG, 1, LONG_WEIGHT)
            weights *= 1 if problems.in_order else OUT_OF_ORDER_WEIGHT
            for width in np.unique(widths).tolist():
                blocks = np.flatnonzero(widths == width)
                shelf = number, blocks, np.cumsum(weights[blocks])
                self.shelves.setdefault(width, []).append(shelf)
                self.jobs.setdefault(width, []).append((weights * sizes)[blocks].sum())

    def __len__(self) -> int:
        return sum(len(drill.taught) for drill in self.drills)

    def draw(self, jobs: int, rng: np.random.Generator) -> Batch:
        totals = np.array([sum(own) for own in self.jobs.values()])
        width = list(self.jobs)[rng.choice(len(totals), p=totals / totals.sum())]
        held = np.array(self.jobs[width])
        # Evenly spaced draws, so that each batch has every kind of core in its share.
        marks = (np.arange(DRILLS_IN_BATCH) + rng.random()) / DRILLS_IN_BATCH * held.sum()
        picks, times = np.unique(np.searchsorted(np.cumsum(held), marks), return_counts=True)
        chosen = []
        for pick, share in zip(picks, times / DRILLS_IN_BATCH, strict=True):
            drill, blocks, running = self.shelves[width][pick]
            count = max(1, round(jobs * share * running[-1] / held[pick]))
            chosen.append(
                (drill, blocks[np.searchsorted(running, rng.random(count) * running[-1])])
            )
        return self._batch(width, chosen)

    def everything(self, jobs: int) -> Iterator[Batch]:
        for number, (problems, *_) in enumerate(self.drills):
            for width, blocks in tile_batches(problems, np.arange(len(problems.sizes)), jobs):
                yield self._batch(width, [(number, blocks)])

    def loss(self, outputs: Outputs, batch: Batch, seed: int, done: float) -> tuple[Tensor, Tensor]:
        log_plan, expected = self._plan(outputs, batch)
        policies, jobs = _policies(expected, outputs.habits, batch), batch.inputs.lengths.sum()
        gradient = np.zeros((expected.numel(), SIGNALS + 1), np.float32)
        positions = np.full(expected.numel(), np.inf)  # in the orders to imitate

        def learn(part: Part, policy: Policy) -> float:
            drill, bench = self.drills[part.drill], self.benches[part.drill]
            problems, facts = drill.problems, drill.described.jobs
            if self.mode == Mode.REINFORCEMENT:
                daring = self.entropy * (1 - done)
                cycles = reinforce(
                    problems, facts, policy, seed + part.drill, daring, bench, gradient
                )
                return cycles - drill.bounds[part.blocks].sum()
            orders, sizes = self._targets(part, policy, seed), problems.sizes[part.blocks]
            ranks = facts.rank[orders + np.repeat(problems.block_start[part.blocks], sizes)]
            positions[ranks + np.repeat(part.firsts, sizes)] = np.arange(len(orders))
            return imitate(problems, facts, policy, orders, bench, gradient)

        figure = sum(self.threads.map(learn, batch.parts, policies)) / jobs
        steered = torch.cat([outputs.habits, expected[..., None]], -1).flatten(0, 1)
        loss = -(steered * torch.as_tensor(gradient, device=self.device)).sum()
        if self.mode != Mode.REINFORCEMENT and self.sweeps:
            targets = torch.as_tensor(positions.reshape(expected.shape).argsort(1))
            loss = loss + cross_entropy(log_plan, targets.to(self.device), batch.inputs.lengths)
        probed = seed % len(policies)
        loss = loss + self._hope_loss(outputs.hopes, batch.parts[probed], policies[probed], seed)
        return loss / jobs, figure

    def tally(self, outputs: Outputs, batch: Batch) -> Tally:
        [part], expected = batch.parts, self._plan(outputs, batch)[1]
        [policy] = _policies(expected, outputs.habits, batch)
        before = self.drills[part.drill].input_cycles[part.blocks]
        after = simulate(*self._propose(part.drill, policy))
        return {"saving": (np.maximum(before - after, 0).sum(), before.sum())}

    def _batch(self, width: int, chosen: Sequence[tuple[int, Longs]]) -> Batch:
        pieces, parts, rows = [], [], 0
        for drill, blocks in chosen:
            inputs, firsts = tile_inputs(*self.drills[drill][:2], blocks, width)
            pieces.append((*inputs, tile_offsets(inputs, firsts)))
            parts.append(Part(drill, blocks, firsts + rows))
            rows += inputs.anchors.size
        fields = (np.concatenate(field) for field in zip(*pieces, strict=True))
        *tensors, offsets = (torch.as_tensor(field, device=self.device) for field in fields)
        return Batch(Inputs(*tensors), offsets, parts)

    def _plan(self, outputs: Outputs, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logarithm of each tile's plan, and each job's expected position in its block."""
        if not self.sweeps:
            return outputs.scores, outputs.centres + batch.offsets
        log_plan = log_plan_of(outputs, batch.inputs, self.sweeps)
        positions = torch.arange(log_plan.shape[1], device=self.device)
        # The exponential of a very negative number takes a CPU many times as long.
        plan = log_plan.clamp(min=-40).exp()
        return log_plan, (plan * positions[:, None]).sum(1) + batch.offsets

    def _propose(self, drill: int, policy: Policy) -> tuple[Problems, Ints]:
        """The policy's blocks as a batch of their own, and the orders that it proposes."""
        problems, described, *_ = self.drills[drill]
        orders = np.empty(problems.block_start[-1], np.int32)
        dispatch(problems, described.jobs, policy, 0, self.benches[drill].walk, orders)
        return take(problems, policy.blocks), orders[jobs_of(problems, policy.blocks)]

    def _targets(self, part: Part, policy: Policy, seed: int) -> Ints:
        """The teacher's orders; where there are none, a search's from the policy's own."""
        drill = self.drills[part.drill]
        orders = drill.targets[jobs_of(drill.problems, part.blocks)]
        if (untaught := ~drill.taught[part.blocks]).any():
            own = policy._replace(blocks=part.blocks[untaught], firsts=part.firsts[untaught])
            places = np.repeat(untaught, drill.problems.sizes[part.blocks])
            orders[places] = improve(*self._propose(part.drill, own), 1, seed)
        return orders

    def _hope_loss(self, hopes: Tensor, part: Part, policy: Policy, seed: int) -> Tensor:
        """The gain of a search in each block, as a Poisson count with the sum of its hopes."""
        drill = self.drills[part.drill]
        sizes = drill.problems.sizes[part.blocks]
        count = 1 + np.searchsorted(np.cumsum(sizes[:-1]), PROBED_SHARE * hopes.numel())
        blocks, firsts, sizes = part.blocks[:count], part.firsts[:count], sizes[:count]
        standing = Standing(*self._propose(part.drill, Policy(blocks, firsts, *policy[2:])))
        standing.offer(drill.described.guides[jobs_of(drill.problems, blocks)])
        spend(standing, GLANCE, seed)
        before = standing.totals.copy()
        spend(standing, PROBE, seed + 1)
        gains = np.minimum((before - standing.totals) / standing.problems.passes, 2 + sizes / 32)
        columns = spans(firsts, firsts + sizes), np.repeat(np.arange(count), sizes), gains
        rows, owners, gained = (torch.as_tensor(one, device=self.device) for one in columns)
        rates = hopes.new_zeros(len(gains)).index_add(0, owners, hopes.flatten()[rows].exp())
        return (rates - gained * (rates + 1e-6).log()).sum()


def _policies(expected: Tensor, habits: Tensor, batch: Batch) -> list[Policy]:
    rows = expected.flatten().numpy(force=True), habits.flatten(0, 1).numpy(force=True)
    return [Policy(part.blocks, part.firsts, *rows) for part in batch.parts]
