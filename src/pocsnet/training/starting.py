"""The trained network that a run starts from: an earlier run's, or a model's."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from pocsnet.errors import InputError
from pocsnet.model.inference import SETTINGS_KEY, load_model
from pocsnet.training.checkpoints import CHECKPOINT, read_checkpoint
from pocsnet.training.network import Network


class Start(NamedTuple):
    path: Path
    settings: Mapping[str, Any]
    weights: dict[str, Tensor]

    @property
    def checksum(self) -> str:
        return f"{zlib.crc32(self.path.read_bytes()):08x}"

    def copy_to(self, network: Network) -> None:
        for name in ("features", "encoder", "width", "depth", "isa"):
            if (saved := self.settings.get(name)) != getattr(network.architecture, name):
                raise InputError(
                    f"{self.path}: its {name} is {saved}; a run that starts from it must match"
                )
        names = network.state_dict().keys()
        if missing := names - self.weights.keys():
            raise InputError(
                f"{self.path}: cannot recover the weights {min(missing)} from it; "
                "start from the folder of its training run"
            )
        network.load_state_dict({name: self.weights[name] for name in names})


def read_start(name: str | Path) -> Start:
    """`name` is the folder of a run, or anything else that `--model` takes."""
    if (path := Path(name, CHECKPOINT)).is_file():
        checkpoint = read_checkpoint(path)
        return Start(path, checkpoint.settings, checkpoint.weights())
    path = load_model(str(name)).path
    model = onnx.load_from_string(path.read_bytes())
    about = {entry.key: entry.value for entry in model.metadata_props}
    return Start(path, json.loads(about[SETTINGS_KEY]), _weights_in(model.graph))


def _weights_in(graph: onnx.GraphProto) -> dict[str, Tensor]:
    """Undo the export. It keeps a tensor's name, except that it stores equal tensors once, and a
    linear layer's matrix transposed under a number. The node that uses that tells the layer."""
    weights = {
        one.name.removesuffix(".half"): torch.tensor(numpy_helper.to_array(one))
        for one in graph.initializer
    }
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
        elif node.op_type == "MatMul" and node.input[1] in weights:
            # As in /encoder/feed/feed.1/MatMul, a numbered module repeats its container's name.
            scopes = re.sub(r"/([^/]+)(?=/\1\.\d)", "", node.name).split("/")[1:-1]
            weights[".".join([*scopes, "weight"])] = weights[node.input[1]].T
    return weights
