"""Running a trained network with ONNX Runtime."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime

from pocsnet.asm.graph import Graph
from pocsnet.asm.isa import get_isa
from pocsnet.asm.isa.decoding import undecoded
from pocsnet.cpu.layout import Ints
from pocsnet.errors import InputError
from pocsnet.model.code_features import code_inputs
from pocsnet.model.dispatch import dispatch, new_walk
from pocsnet.model.formats import check_format
from pocsnet.model.inputs import Inputs, batches
from pocsnet.model.kinds import Features
from pocsnet.model.plans import expected_positions, likeliest_order, plans_of
from pocsnet.model.timing_features import describe, timing_inputs
from pocsnet.orders.structure import structure
from pocsnet.search.problems import Problems, input_orders, precedes, take

FORMAT_VERSION = 1  # covers the meaning of the features and of the dispatcher's signals, too
FORMAT_KEY = "pocsnet.model"
SETTINGS_KEY = "pocsnet.architecture"
SHIPPED = Path(__file__).parent / "weights"
RUN_MODEL = "model.onnx"  # in the folder that `pocsnet train` writes
BATCH_JOBS = 1024  # few enough for a layer's activations to stay in cache


class Model:
    """A network in an ONNX file. It runs on one thread, and any number of threads may call it."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # shapes change from call to call
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(
                path.read_bytes(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"{path}: cannot load it as an ONNX model: {error}") from error
        about = self._session.get_modelmeta().custom_metadata_map
        check_format(path, "model", about, FORMAT_VERSION)
        settings = json.loads(about[SETTINGS_KEY])
        self.path = path
        self.sweeps: int = settings["sweeps"]
        self.isa: str = settings["isa"]  # empty for timing features, which suit any
        self.reads_code: bool = settings["features"] == Features.CODE
        self._fields = [entry.name for entry in self._session.get_inputs()]

    def check_isa(self, isa: str) -> None:
        if self.isa not in ("", isa):
            raise InputError(f"model {self.path.stem} was trained on {self.isa} code, not {isa}")

    def run(self, inputs: Inputs, *names: str) -> list[np.ndarray]:
        """The outputs with these names: `scores`, `centres` or `habits`."""
        outputs = self._session.run(names, {name: getattr(inputs, name) for name in self._fields})
        if not all(np.isfinite(output).all() for output in outputs):
            raise InputError(f"{self.path}: the model's output is not finite; train it again")
        return outputs

    def plans(self, inputs: Inputs) -> list[np.ndarray]:
        """P[position, job] for each block."""
        return list(plans_of(self.run(inputs, "scores")[0], inputs, max(self.sweeps, 1)))

    def propose(
        self, problems: Problems, graphs: Sequence[Graph] | None = None, project: bool = True
    ) -> Ints:
        """One valid order for each block. A model that reads code needs the jobs' `graphs`.

        Without `project`, a timing model dispatches from its raw centres, skipping POPOCS.
        """
        orders = input_orders(problems)
        chosen = np.flatnonzero(problems.sizes > 1)
        if self.reads_code:
            plans = self._code_plans(problems, chosen, graphs)
            for block, plan in zip(chosen.tolist(), plans, strict=True):
                start, n = problems.block_start[block], len(plan)
                orders[start : start + n] = likeliest_order(plan, precedes(problems, block)[:n, :n])
        elif len(chosen):
            described = describe(problems)
            for width, rows in batches(problems.sizes[chosen], BATCH_JOBS):
                blocks = chosen[rows]
                inputs = timing_inputs(problems, described, blocks, width)
                if project and self.sweeps:
                    scores, habits = self.run(inputs, "scores", "habits")
                    expected = expected_positions(scores, inputs, self.sweeps)
                else:
                    expected, habits = self.run(inputs, "centres", "habits")
                walk = new_walk(problems, width)
                dispatch(problems, described.jobs, blocks, expected, habits, walk, orders)
        return orders

    def matrix(
        self, problems: Problems, block: int, graphs: Sequence[Graph] | None = None
    ) -> np.ndarray:
        """The plan P[position, job] behind one block's proposal."""
        matrix = np.eye(problems.sizes[block])
        if len(matrix) < 2:
            return matrix
        if self.reads_code:
            [plan] = self._code_plans(problems, np.array([block]), graphs)
        else:
            alone = take(problems, [block])
            [plan] = self.plans(timing_inputs(alone, describe(alone), np.array([0]), len(matrix)))
        matrix[: len(plan), : len(plan)] = plan
        return matrix

    def _code_plans(
        self, problems: Problems, blocks: np.ndarray, graphs: Sequence[Graph] | None
    ) -> list[np.ndarray]:
        """As in training, the plans leave the closing branch out."""
        if graphs is None:
            raise InputError(f"model {self.path.stem} reads machine code; these jobs have none")
        leads = [job[-1] if job else undecoded(b"") for graph in graphs for job in graph.jobs]
        bodies = [leads[problems.block_start[b] : problems.block_start[b + 1]] for b in blocks]
        branches = [body[-1] if body[-1].flow else None for body in bodies]
        bodies = [body[:-1] if body[-1].flow else body for body in bodies]
        plans: dict[int, np.ndarray] = {}
        for width, rows in batches(np.array([len(body) for body in bodies], int), BATCH_JOBS):
            closures = np.zeros((len(rows), width, width), bool)
            for closure, row in zip(closures, rows, strict=True):
                n = len(bodies[row])
                closure[:n, :n] = structure(precedes(problems, blocks[row])[:n, :n]).closure
            chosen = [bodies[row] for row in rows], [branches[row] for row in rows]
            inputs = code_inputs(*chosen, get_isa(self.isa), closures)
            plans.update(zip(rows.tolist(), self.plans(inputs), strict=True))
        return [plans[row] for row in range(len(bodies))]


def shipped_models() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.onnx"))


def load_model(name: str) -> Model:
    """A shipped model, an ONNX file, or the folder of a training run."""
    path = SHIPPED / f"{name}.onnx" if name in shipped_models() else Path(name)
    path = path / RUN_MODEL if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"no model {name!r}: give an ONNX file, the folder of a training run, "
            f"or one of {', '.join(shipped_models())}"
        )
    return _load(path.absolute(), path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _load(path: Path, _modified: int) -> Model:
    return Model(path)
