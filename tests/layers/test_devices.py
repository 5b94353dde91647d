import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
import torch

from pocsnet.layers.arguments import kernel_devices


@pytest.mark.parametrize(
    ("cuda", "triton", "expected"),
    [
        ("12.8", "3.5.0", True),
        ("13.0", "3.10.0+git1a2b3c", True),
        ("12.8", "3.4.0", False),
        ("12.8", None, False),  # as on Windows
        (None, "3.6.0", False),  # as with ROCm
    ],
)
def test_a_gpu_gets_kernels_only_where_they_compile(monkeypatch, cuda, triton, expected):
    module = triton and SimpleNamespace(__version__=triton, __spec__=ModuleSpec("triton", None))
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setitem(sys.modules, "triton", module)
    assert ("cuda" in kernel_devices()) == expected
