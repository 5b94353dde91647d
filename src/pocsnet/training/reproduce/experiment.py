"""The steps of the experiment. Each leaves a file, from which an interrupted run continues."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from pocsnet.errors import InputError
from pocsnet.files import replacing
from pocsnet.training import paper
from pocsnet.training.data.records import Split, read_records, write_records
from pocsnet.training.examples import Block, block_of
from pocsnet.training.metrics import decoded, measure
from pocsnet.training.recipe import Decode
from pocsnet.training.reproduce import figures, published, tables
from pocsnet.training.reproduce.blocks import gather
from pocsnet.training.reproduce.latency import measure_latency
from pocsnet.training.reproduce.results import Results, Scores
from pocsnet.workers import process_pool

FORMAT_VERSION = 1
TEST_SWEEPS = {
    paper.Layer.SINKHORN: (paper.SWEEPS,),
    paper.Layer.POPOCS: tuple(sorted({1, 2, 5, 10, 100, *published.POPOCS})),
}
OUTPUTS = (
    "blocks.parquet",
    "results.json",
    "report.md",
    tables.VIOLATIONS_PICTURE,
    tables.HEAT_MAP_PICTURE,
)
MOST_THREADS = 4  # for one network; a batch of 20 has no work for more

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Size:
    training: int
    validation: int
    epochs: int


FULL = Size(published.TRAINING_BLOCKS, published.VALIDATION_BLOCKS, paper.EPOCHS)
QUICK = Size(8_000, 1_000, 3)


def reproduce(
    paths: Sequence[Path], folder: Path, size: Size, seed: int, device: str, tell: Tell
) -> str:
    """Run the experiment in `folder`, and return its tables as Markdown."""
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda, but PyTorch finds no GPU")
    settings = {"paths": [str(path.resolve()) for path in paths], "seed": seed, **asdict(size)}
    data = folder / "blocks.parquet"
    if not _is_begun(folder / "settings.json", settings) or not data.exists():
        tell("mining blocks")
        records = gather(paths, size.training, size.validation, seed, tell)
        _write(folder / "settings.json", json.dumps({"version": FORMAT_VERSION, **settings}))
        write_records(data, records)
    sides = {split.value: read_records(data, split) for split in Split}
    tell(" and ".join(f"{len(side):,} {name}" for name, side in sides.items()) + " blocks")

    blocks = _validation_blocks(data, seed)
    try:
        with process_pool(len(paper.Layer)) as pool:
            tasks = {
                layer: pool.submit(_train_and_predict, data, layer, size.epochs, seed, device, tell)
                for layer in paper.Layer
            }
            plans = {layer: task.result() for layer, task in tasks.items()}
    except BrokenProcessPool as error:
        raise InputError("a training process was killed; the same command continues") from error

    tell("scoring the predictions")
    popocs = plans[paper.Layer.POPOCS]
    orders = _orders(blocks, popocs[paper.SWEEPS], Decode.HUNGARIAN)
    results = Results(
        blocks={name: len(side) for name, side in sides.items()},
        programs={name: len({record.source for record in side}) for name, side in sides.items()},
        epochs=size.epochs,
        seed=seed,
        sinkhorn=_scores(blocks, plans[paper.Layer.SINKHORN][paper.SWEEPS]),
        popocs={sweeps: _scores(blocks, plan) for sweeps, plan in popocs.items()},
        latency=measure_latency(blocks, orders, tell),
    )
    figures.draw_violations(results, folder / tables.VIOLATIONS_PICTURE)
    examples = figures.choose_examples(blocks, popocs[paper.SWEEPS], orders)
    figures.draw_heat_maps(examples, folder / tables.HEAT_MAP_PICTURE)
    _write(folder / "results.json", json.dumps({"version": FORMAT_VERSION, **results.as_json()}))
    _write(folder / "report.md", tables.report(results))
    return tables.tables(results)


def _is_begun(path: Path, settings: dict[str, object]) -> bool:
    """Whether the folder holds this run. Any other use of it is refused, so nothing is lost."""
    if not path.exists():
        if taken := [name for name in OUTPUTS if path.with_name(name).exists()]:
            raise InputError(f"{path.with_name(taken[0])} would be overwritten; use another folder")
        return False
    try:
        saved = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: not the settings of a run; use another folder") from error
    for name, value in {"version": FORMAT_VERSION, **settings}.items():
        if saved.get(name) != value:
            raise InputError(
                f"{path}: this folder holds a run with {name} {saved.get(name)}, not {value}; "
                "repeat that run's command, or use another folder"
            )
    return True


def _validation_blocks(data: Path, seed: int) -> list[Block]:
    rng = np.random.default_rng(seed)
    return [block_of(record).shuffled(rng) for record in read_records(data, Split.VALIDATION)]


def _train_and_predict(
    data: Path, layer: paper.Layer, epochs: int, seed: int, device: str, tell: Tell
) -> dict[int, np.ndarray]:
    """Runs in a process of its own. Returns the matrices for each number of sweeps."""
    torch.set_num_threads(max(1, min(MOST_THREADS, (os.cpu_count() or 1) // len(paper.Layer))))
    torch.set_flush_denormal(True)  # saturated gates produce them, and they are slow
    network = paper.train_paper(
        [block_of(record) for record in read_records(data, Split.TRAIN)],
        layer,
        data.with_name(f"{layer}.safetensors"),
        epochs=epochs,
        seed=seed,
        device=device,
        on_epoch=lambda done, loss: tell(f"{layer}: epoch {done} of {epochs}, loss {loss:.4f}"),
    )
    blocks = _validation_blocks(data, seed)
    return {sweeps: paper.predict(network, blocks, sweeps) for sweeps in TEST_SWEEPS[layer]}


def _orders(blocks: Sequence[Block], plans: np.ndarray, decode: Decode) -> list[np.ndarray]:
    pairs = zip(plans, blocks, strict=True)
    return [decoded(plan, block.precedes, decode) for plan, block in pairs]


def _scores(blocks: Sequence[Block], plans: np.ndarray) -> Scores:
    return Scores(
        hungarian=measure(blocks, _orders(blocks, plans, Decode.HUNGARIAN)),
        valid=measure(blocks, _orders(blocks, plans, Decode.VALID)),
    )


def _write(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
