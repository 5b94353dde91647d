import math
import sys
from types import SimpleNamespace

import pytest
import torch

from pocsnet.layers import arguments, epocs, fallback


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
    module = triton and SimpleNamespace(__version__=triton)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setitem(sys.modules, "triton", module)
    assert ("cuda" in arguments.kernel_devices()) == expected


@pytest.mark.parametrize(("device", "sweeps_on"), [("cuda", "cpu"), ("mps", "mps")])
def test_without_kernels_solves_go_to_the_cpu(monkeypatch, device, sweeps_on):
    monkeypatch.setattr(arguments, "KERNEL_DEVICES", ("cpu",))
    like = SimpleNamespace(device=torch.device(device), dtype=torch.float32)
    assert [arguments.working_type(like, count)[0].type for count in (0, 3)] == ["cpu", sweeps_on]


@pytest.mark.parametrize("scale", [1e-25, 1, 1e20])
def test_float32_sweeps_in_plain_pytorch_survive_extreme_rows_and_failed_bounds(monkeypatch, scale):
    def value_and_gradient():
        A = (scale * torch.tensor([[1.0, 2], [1, -1]])).requires_grad_()
        lower = torch.tensor([[-9], [math.inf]])
        x, b = torch.full((2, 2), 3.0), torch.full((2,), float(scale))
        y, _ = epocs(x, A, b, lower=lower, iterations=2, return_info=True)
        return y[0], scale * torch.autograd.grad(y[0].sum(), A)[0]

    expected = value_and_gradient()
    monkeypatch.setattr(fallback, "is_needed", lambda *_: True)
    monkeypatch.setattr("pocsnet.layers.cpu.working_dtype", lambda dtype: dtype)
    torch.testing.assert_close(value_and_gradient(), expected)
