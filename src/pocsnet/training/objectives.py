"""Batches of examples on the device, and the loss of a network on them in each mode."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pocsnet.layers import popocs
from pocsnet.model.dispatch import SIGNALS, dispatch
from pocsnet.model.inputs import Inputs
from pocsnet.search.cost import simulate
from pocsnet.search.improve import improve
from pocsnet.search.problems import Problems, jobs_of, take
from pocsnet.training.network import Outputs
from pocsnet.training.preparation import Prepared
from pocsnet.training.recipe import Mode
from pocsnet.training.rollouts import Policy, imitate, new_bench, reinforce

LEAST_LOG_PLAN = -30.0  # one hopeless entry must not drown a batch


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor
    origins: np.ndarray  # as in `Prepared`; empty for code features


class Lessons:
    """Prepared examples, held on the device."""

    def __init__(
        self, prepared: Prepared, mode: Mode, sweeps: int, device: torch.device, threads: Executor
    ) -> None:
        self.mode, self.sweeps, self.threads = mode, sweeps, threads
        self.drills = prepared.drills
        self.benches = [new_bench(drill.problems) for drill in self.drills]
        self.shelves: list[Batch] = []
        for width, pieces in sorted(prepared.examples.items()):
            fields = zip(*((*piece.inputs, piece.targets) for piece in pieces), strict=True)
            *inputs, targets = (
                torch.cat([torch.as_tensor(a, device=device) for a in f]) for f in fields
            )
            origins = prepared.origins.get(width, np.empty((len(targets), 0), np.int64))
            self.shelves.append(Batch(Inputs(*inputs), targets, origins))
        self.sizes = np.array([shelf.targets.numel() for shelf in self.shelves])

    def draw(self, jobs: int, shared: np.random.Generator, own: np.random.Generator) -> Batch:
        """About `jobs` jobs of one width, which `shared` picks so that processes keep in step."""
        shelf = self.shelves[shared.choice(len(self.sizes), p=self.sizes / self.sizes.sum())]
        count, width = shelf.targets.shape
        return _select(shelf, np.sort(own.integers(count, size=max(1, jobs // width))))

    def everything(self, jobs: int) -> Iterator[Batch]:
        for shelf in self.shelves:
            count, width = shelf.targets.shape
            for rows in np.array_split(np.arange(count), min(count, -(-count * width // jobs))):
                yield _select(shelf, rows)

    def loss(self, outputs: Outputs, batch: Batch, seed: int) -> tuple[Tensor, Tensor]:
        """What to minimise, and a figure to watch: a loss, or cycles above the bound, per job."""
        log_plan = self._log_plan(outputs, batch)
        jobs = batch.inputs.lengths.sum()
        if not self.drills:
            loss = _cross_entropy(log_plan, batch.targets, batch.inputs.lengths) / jobs
            return loss, loss.detach()

        expected = self._expected(outputs, log_plan)
        policy = _policy(expected, outputs.habits, batch)

        def learn(drill: int, blocks: np.ndarray, rows: np.ndarray) -> None:
            problems, facts, taught, _, bounds = self.drills[drill]
            arguments = problems, facts, blocks, rows, policy, self.benches[drill]
            if self.mode == Mode.REINFORCEMENT:
                reinforce(*arguments, (seed + drill) % 2**32)
                policy.measure[rows] -= bounds[blocks]
                return
            if len(own := rows[~taught[blocks]]):
                alone, orders = self._propose(drill, blocks[~taught[blocks]], own, policy)
                found = policy.orders[own]
                found[np.arange(found.shape[1]) < alone.sizes[:, None]] = improve(
                    alone, orders, 1, seed
                )
                policy.orders[own] = found
            imitate(*arguments)

        self._each_drill(learn, batch)
        gradient = torch.as_tensor(policy.gradient, device=expected.device)
        loss = -(torch.cat([outputs.habits, expected[..., None]], -1) * gradient).sum()
        if self.mode != Mode.REINFORCEMENT and self.sweeps:
            orders = torch.as_tensor(policy.orders, device=expected.device).long()
            loss = loss + _cross_entropy(log_plan, orders, batch.inputs.lengths)
        return loss / jobs, float(policy.measure.sum()) / jobs

    def tally(self, outputs: Outputs, batch: Batch) -> dict[str, tuple[float, float]]:
        """Validation figures, each as a numerator and a denominator."""
        log_plan, lengths = self._log_plan(outputs, batch), batch.inputs.lengths
        if not self.drills:
            loss = _cross_entropy(log_plan, batch.targets, lengths)
            absent = torch.arange(log_plan.shape[1], device=lengths.device) >= lengths[:, None]
            right = ((log_plan.argmax(-1) == batch.targets) | absent).all(-1)
            return {
                "loss": (float(loss), float(lengths.sum())),
                "accuracy": (float(right.sum()), len(right)),
            }
        policy = _policy(self._expected(outputs, log_plan), outputs.habits, batch)
        before, after = np.zeros((2, len(lengths)))

        def run(drill: int, blocks: np.ndarray, rows: np.ndarray) -> None:
            alone, orders = self._propose(drill, blocks, rows, policy)
            before[rows] = self.drills[drill].input_cycles[blocks]
            after[rows] = simulate(alone, orders)

        self._each_drill(run, batch)
        return {"saving": (np.maximum(before - after, 0).sum(), before.sum())}

    def _log_plan(self, outputs: Outputs, batch: Batch) -> Tensor:
        if not self.sweeps:
            return outputs.scores
        inputs = batch.inputs
        return popocs(
            outputs.scores,
            inputs.precedes,
            lengths=inputs.lengths,
            iterations=self.sweeps,
            log=True,
        )

    def _expected(self, outputs: Outputs, log_plan: Tensor) -> Tensor:
        if not self.sweeps:
            return outputs.centres
        positions = torch.arange(log_plan.shape[1], device=log_plan.device)
        return (log_plan.exp() * positions[:, None]).sum(1)

    def _each_drill(
        self, task: Callable[[int, np.ndarray, np.ndarray], None], batch: Batch
    ) -> None:
        """Call `task(drill, blocks, rows)` on threads. A batch's rows are sorted by drill."""
        drills, firsts = np.unique(batch.origins[:, 0], return_index=True)
        rows = np.split(np.arange(len(batch.origins)), firsts[1:])
        list(self.threads.map(task, drills.tolist(), [batch.origins[r, 1] for r in rows], rows))

    def _propose(
        self, drill: int, blocks: np.ndarray, rows: np.ndarray, policy: Policy
    ) -> tuple[Problems, np.ndarray]:
        """These blocks as a batch of their own, and the orders that the scheduler would propose."""
        problems, facts, *_ = self.drills[drill]
        orders = np.empty(problems.block_start[-1], np.int32)
        walk = self.benches[drill].walk
        dispatch(problems, facts, blocks, policy.expected[rows], policy.habits[rows], walk, orders)
        return take(problems, blocks), orders[jobs_of(problems, blocks)]


def _select(shelf: Batch, rows: np.ndarray) -> Batch:
    chosen = torch.as_tensor(rows, device=shelf.targets.device)
    inputs = Inputs(*(field[chosen] for field in shelf.inputs))
    return Batch(inputs, shelf.targets[chosen], shelf.origins[rows])


def _policy(expected: Tensor, habits: Tensor, batch: Batch) -> Policy:
    count, width = expected.shape
    return Policy(
        expected.detach().cpu().numpy(),
        habits.detach().cpu().numpy(),
        batch.targets.int().cpu().numpy(),
        np.zeros((count, width, SIGNALS + 1), np.float32),
        np.zeros(count),
    )


def _cross_entropy(log_plan: Tensor, targets: Tensor, lengths: Tensor) -> Tensor:
    """Between each target's permutation matrix and its plan, summed over the batch."""
    chosen = log_plan.gather(2, targets[..., None])[..., 0]
    present = torch.arange(targets.shape[1], device=targets.device) < lengths[:, None]
    return -(chosen.clamp(min=LEAST_LOG_PLAN) * present).sum()
