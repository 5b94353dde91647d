"""A network, its optimiser and their progress in one safetensors file, which holds no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from pocsnet.errors import InputError
from pocsnet.files import replacing
from pocsnet.model.formats import check_format

FORMAT_VERSION = 1
FORMAT_KEY = "pocsnet.checkpoint"
CHECKPOINT = "checkpoint.safetensors"  # in the folder of a run
# Release 0.1.0 had another checksum, which covered shipped timings that have since been replaced.
# Its checkpoints lack this setting, and are taken on the names of their CPU files alone.
CPU_CHECKSUMS = "CPU checksum list"


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    settings: dict[str, Any]  # what must be the same for a run to continue
    progress: dict[str, Any]

    def weights(self) -> dict[str, Tensor]:
        return self._part("network.")

    def restore(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        network.load_state_dict(self.weights())
        state: dict[int, dict[str, Tensor]] = {}
        for name, tensor in self._part("optimizer.").items():
            parameter, _, key = name.partition(".")
            state.setdefault(int(parameter), {})[key] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})

    def _part(self, prefix: str) -> dict[str, Tensor]:
        found = ((name, tensor) for name, tensor in self.tensors.items() if name.startswith(prefix))
        return {name.removeprefix(prefix): tensor for name, tensor in found}


def save_checkpoint(
    path: Path,
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    settings: Mapping[str, Any],
    progress: Mapping[str, Any],
) -> None:
    tensors = {f"network.{name}": tensor for name, tensor in network.state_dict().items()}
    for parameter, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.{parameter}.{key}": tensor for key, tensor in state.items()}
    # Recurrent layers keep their weights in one shared buffer on a GPU, which safetensors refuses.
    tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    metadata = {
        FORMAT_KEY: str(FORMAT_VERSION),
        "settings": json.dumps(settings),
        "progress": json.dumps(progress),
    }
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: cannot read the checkpoint: {error}") from error
    check_format(path, "checkpoint", metadata, FORMAT_VERSION)
    return Checkpoint(tensors, json.loads(metadata["settings"]), json.loads(metadata["progress"]))


def resume(
    path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Restore a run from `path` and return its progress, which is empty if there is no such file.

    The checkpoint of another run is refused, so that it is neither continued nor overwritten.
    """
    if not path.exists():
        return {}
    checkpoint = read_checkpoint(path)
    for name, value in json.loads(json.dumps(settings)).items():
        if (saved := checkpoint.settings.get(name)) != value and (saved or name != CPU_CHECKSUMS):
            raise InputError(
                f"{path}: belongs to a run whose {name} is {saved}, not {value}; "
                "repeat that run's options, or write to another folder"
            )
    checkpoint.restore(network, optimizer)
    return checkpoint.progress
