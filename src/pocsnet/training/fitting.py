"""The training loop: on a CPU or a GPU, in one process or in several under torchrun."""

import json
import math
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import distributed, nn
from torch.utils.tensorboard import SummaryWriter

from pocsnet.cpu import load_cpu, shipped_names
from pocsnet.errors import InputError
from pocsnet.layers import ProjectionError
from pocsnet.model.inference import RUN_MODEL
from pocsnet.model.kinds import Features
from pocsnet.model.proposer import WINDOW
from pocsnet.training.checkpoints import CHECKPOINT, CPU_CHECKSUMS, resume, save_checkpoint
from pocsnet.training.data.records import Record, Split
from pocsnet.training.export import export
from pocsnet.training.network import Network
from pocsnet.training.objectives import CodeObjective, Objective
from pocsnet.training.preparation import code_buckets, timing_problems
from pocsnet.training.problem_sets import by_cpu, check_posed
from pocsnet.training.recipe import Architecture, Mode, Recipe
from pocsnet.training.starting import read_start
from pocsnet.training.timing_objective import TimingObjective

REPORTS = 10  # validations in a run; each saves a checkpoint
CHECKPOINT_SECONDS = 120  # and so does this much time
MOST_VALIDATED = 1 << 16  # instructions
WARM_UP = 0.02  # of the run


class Setup(NamedTuple):
    """Where and how a run happens. A run may continue under another setup."""

    folder: Path
    device: str = "auto"
    workers: int = 1
    start_from: str | Path | None = None  # an earlier run or a model, whose weights to start with
    half: bool = False


class Report(NamedTuple):
    step: int
    done: float  # the share of the run
    figures: dict[str, float]  # empty between validations


def train(
    records: Sequence[Record],
    architecture: Architecture,
    recipe: Recipe,
    setup: Setup,
    on_step: Callable[[Report], object] = lambda report: None,
) -> Network:
    """Fit a network to the training split, and leave a checkpoint, logs and an ONNX model.

    If the folder holds a checkpoint of the same run, training continues from it. A run that is
    limited by steps alone then ends, on a CPU, with exactly the weights of an unbroken one.
    """
    _check_folder(setup.folder)
    usable = [record for record in records if 1 < record.length <= WINDOW]
    learnt = [record for record in usable if record.split == Split.TRAIN]
    if not learnt:
        raise InputError(f"no block of 2 to {WINDOW} instructions is in the training split")
    if architecture.features == Features.CODE:
        architecture = replace(architecture, isa=_only_isa(usable, recipe))
    else:
        check_posed(learnt, recipe.cpus)
        if not by_cpu(learnt, recipe.cpus):
            raise InputError(
                f"no block is for {', '.join(recipe.cpus)} in the training split; "
                f"the first is {learnt[0].isa} code"
            )
    held_out = [record for record in usable if record.split == Split.VALIDATION]
    stride = 1 + sum(record.length for record in held_out) // MOST_VALIDATED

    with _processes(setup.device) as device, ThreadPoolExecutor(setup.workers) as threads:
        run = _Run(architecture, recipe, setup, device, _fingerprint(learnt))
        # Each process prepares and learns from its own share of the blocks.
        share = learnt[run.rank % len(learnt) :: run.processes]
        objective = run.objective(share, threads)
        if not len(objective) and run.shared:
            objective = run.objective(learnt, threads)
        if not len(objective):
            raise InputError("every training block is already as fast as it can be")
        held = run.objective(held_out[::stride] if run.leads else [], threads)
        try:
            run.fit(objective, held, on_step)
        except (ProjectionError, FloatingPointError) as error:
            raise InputError(f"training diverged by step {run.step}; lower the rate") from error
        if run.leads:
            sample = objective.draw(2 * WINDOW, np.random.default_rng(0)).inputs
            note = json.dumps(run.settings)
            export(run.network, sample, setup.folder / RUN_MODEL, note, setup.half)
    return run.network


def _check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, but a run needs a folder")
    if (folder / RUN_MODEL).exists() and not (folder / CHECKPOINT).exists():
        raise InputError(f"{folder / RUN_MODEL} would be overwritten; write to another folder")
    if os.fsencode(folder).decode(errors="replace") != str(folder):
        raise InputError(f"{folder}: TensorBoard needs a folder whose name is in UTF-8")


def _only_isa(records: Sequence[Record], recipe: Recipe) -> str:
    if recipe.mode != Mode.SUPERVISED:
        raise InputError(f"{recipe.mode} mode learns from a simulator, so it needs timing features")
    if recipe.cpus:
        raise InputError("code features do not depend on a CPU; drop --cpu, or use timing features")
    isas = sorted({record.isa for record in records})
    if len(isas) > 1:
        raise InputError(f"code features suit one instruction set, but the data has {isas}")
    return isas[0]


def _fingerprint(records: Sequence[Record]) -> str:
    text = repr([record.label for record in records if record.label])
    labels = text.replace(", timings=''", "").encode()  # as checkpoints of format-1 data hold it
    return f"{zlib.crc32(b''.join([record.code for record in records]) + labels):08x}"


@contextmanager
def _processes(name: str) -> Iterator[torch.device]:
    """Join torchrun's group, if there is one, and yield this process's device."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda, but PyTorch finds no GPU")
    device = torch.device("cpu")
    if name != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not distributed.is_torchelastic_launched():
        yield device
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


class _Run:
    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        setup: Setup,
        device: torch.device,
        data: str,
    ) -> None:
        self.recipe, self.setup, self.device = recipe, setup, device
        self.shared = distributed.is_initialized()
        self.rank = distributed.get_rank() if self.shared else 0
        self.leads = self.rank == 0
        torch.manual_seed(recipe.seed)
        self.network = Network(architecture).to(device)
        parameters = list(self.network.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.dim() > 1]},
            {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, recipe.rate, (0.9, 0.98), weight_decay=recipe.weight_decay, fused=True
        )
        self.processes = distributed.get_world_size() if self.shared else 1
        self.settings = asdict(architecture) | asdict(recipe)
        self.settings |= {"data": data, "processes": self.processes}
        # Files may change under the same name, so their contents are part of the run.
        if setup.start_from:
            start = read_start(setup.start_from)
            start.copy_to(self.network)
            self.settings["starting point"] = start.checksum
        if files := [load_cpu(cpu).digest for cpu in recipe.cpus if cpu not in shipped_names()]:
            self.settings[CPU_CHECKSUMS] = files
        progress = resume(setup.folder / CHECKPOINT, self.network, self.optimizer, self.settings)
        self.step: int = progress.get("step", 0)
        self.seconds: float = progress.get("seconds", 0.0)

    def objective(self, records: Sequence[Record], threads: Executor) -> Objective:
        recipe, sweeps, workers = self.recipe, self.network.architecture.sweeps, self.setup.workers
        if self.network.reads_code:
            return CodeObjective(code_buckets(records, recipe, workers), sweeps, self.device)
        sets = timing_problems(records, recipe, workers)
        return TimingObjective(sets, recipe, sweeps, self.device, threads)

    @property
    def done(self) -> float:
        timed = self.seconds / 60 / self.recipe.minutes if self.recipe.minutes else 0
        return min(1.0, max(self.step / self.recipe.steps, timed))

    def fit(
        self, objective: Objective, held: Objective, on_step: Callable[[Report], object]
    ) -> None:
        network = self.network
        if isinstance(objective, CodeObjective) and not self.step and not self.setup.start_from:
            network.words.choose(*(bucket.inputs.tokens for bucket in objective.buckets))
        model = nn.parallel.DistributedDataParallel(network) if self.shared else network
        log = (
            SummaryWriter(self.setup.folder / "logs", purge_step=self.step) if self.leads else None
        )
        watched, saved_at = [], self.seconds
        while (before := self.done) < 1:
            figure, figures = self._take_step(model, objective), {}
            if not log:
                continue
            watched.append(figure)
            reporting = math.floor(self.done * REPORTS) > math.floor(before * REPORTS)
            if reporting or self.seconds - saved_at > CHECKPOINT_SECONDS:
                if not all(parameter.isfinite().all() for parameter in network.parameters()):
                    raise FloatingPointError
                figures = {"training": float(torch.stack(watched).mean())} | self._validate(held)
                self._save(figures, log)
                watched, saved_at = [], self.seconds
            on_step(Report(self.step, self.done, figures))
        if log:
            log.close()

    def _take_step(self, model: nn.Module, objective: Objective) -> torch.Tensor:
        """All of a step's randomness follows from its number, so a checkpoint need hold none."""
        started, recipe = time.monotonic(), self.recipe
        own = np.random.default_rng([recipe.seed, self.step, 1 + self.rank])
        batch = objective.draw(recipe.batch, own)
        seed = int(own.integers(1 << 31))
        torch.manual_seed(seed)
        with self._precision():
            outputs = model.train()(batch.inputs)
        loss, figure = objective.loss(outputs, batch, seed, self.done)
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        warmth = min(1.0, max(self.done, 1 / recipe.steps) / WARM_UP)
        for group in self.optimizer.param_groups:
            group["lr"] = recipe.rate * warmth * (1 - self.done)
        self.optimizer.step()
        self.step += 1
        self.seconds += time.monotonic() - started
        if self.shared:  # every process must agree on when the time is up
            clock = torch.tensor(self.seconds, dtype=torch.float64, device=self.device)
            distributed.broadcast(clock, 0)
            self.seconds = float(clock)
        return figure

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda")

    @torch.no_grad()
    def _validate(self, held: Objective) -> dict[str, float]:
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for batch in held.everything(4 * self.recipe.batch):
            with self._precision():
                outputs = self.network.eval()(batch.inputs)
            for name, parts in held.tally(outputs, batch).items():
                sums[name] += parts
        return {name: float(above / below) for name, (above, below) in sums.items()}

    def _save(self, figures: dict[str, float], log: SummaryWriter) -> None:
        progress = {"step": self.step, "seconds": self.seconds}
        path = self.setup.folder / CHECKPOINT
        save_checkpoint(path, self.network, self.optimizer, self.settings, progress)
        for name, value in figures.items():
            log.add_scalar(name, value, self.step)
        log.flush()
