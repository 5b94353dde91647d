"""The kernels and the plain PyTorch route compute one function, failures included."""

import math
from functools import partial

import pytest
import torch
from layers.problems import normal, random_order, random_polytope, value_and_gradients
from torch.testing import assert_close

from pocsnet.layers import epocs, fallback, popocs
from pocsnet.projection.kl import project


def assert_same_through_the_reference(monkeypatch, layer, *inputs):
    def outcome():
        info = layer(*inputs, return_info=True)[1]
        return *info, *value_and_gradients(lambda *args: layer(*args, return_info=True)[0], *inputs)

    through_kernels = outcome()
    monkeypatch.setattr(fallback, "is_needed", lambda *_: True)
    assert_close(through_kernels, outcome(), equal_nan=True)


@pytest.mark.parametrize(("geometry", "log"), [("kl", False), ("kl", True), ("euclidean", False)])
@pytest.mark.parametrize("windows", [True, False])
@pytest.mark.parametrize(("n", "scale", "iterations"), [(5, 1, 1), (19, 3, 40), (11, 1000, 12)])
def test_popocs_sweeps(monkeypatch, geometry, log, windows, n, scale, iterations):
    scores, precedes = scale * normal(6, n, n), random_order(6, n, density=3 / n)
    scores[torch.rand(6, n, n) < 0.1] = -math.inf
    scores[0, 0, 0], precedes[1, 0, 0] = math.nan, True
    options = {"geometry": geometry, "log": log, "windows": windows, "iterations": iterations}
    layer = partial(popocs, precedes=precedes, lengths=[n, n, n, n, n - 1, 2], **options)
    assert_same_through_the_reference(monkeypatch, layer, scores)


def test_epocs_sweeps(monkeypatch):
    def layer(x, A, b, lower, upper, **options):
        rows = {"A": A[:, :5], "b": b[:, :5], "A_eq": A[:, 5:], "b_eq": b[:, 5:]}
        return epocs(x, **rows, lower=lower, upper=upper, iterations=6, **options)

    x, A, b = random_polytope(6, 7, 9)
    x[0, 0], A[1, 0], b[1, 0], b[2, 1], A[3, 2], b[3, 2] = math.nan, 0, -1, math.inf, 0, 0
    assert_same_through_the_reference(
        monkeypatch, layer, x, A, b, -normal(9).abs(), normal(6, 9).abs()
    )


def test_the_scheduler_projects_as_the_layer_does():
    scores, precedes = 5 * normal(30, 30), random_order(30, density=0.1).contiguous()
    plan = project(scores.numpy(), precedes.numpy(), 7)
    assert_close(torch.from_numpy(plan), popocs(scores, precedes, iterations=7))
