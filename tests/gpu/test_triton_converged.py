import math

import pytest
import torch
from gpu.checks import (
    DEVICE,
    assert_agrees,
    compiled,
    kernels,
    random_order,
    random_polytope,
    run_expected,
    run_kernels,
)

from pocsnet.layers import epocs, popocs, sinkhorn
from pocsnet.layers.gpu import order, polytope
from pocsnet.projection.status import Status

geometries = pytest.mark.parametrize("geometry", ["kl", "euclidean"])


@pytest.fixture(autouse=True, params=["kernel", "plain"])
def solver(request, monkeypatch):
    """Each test also runs on the plain solver that takes over beyond the kernels' sizes."""
    torch.manual_seed(0)
    if request.param == "plain":
        monkeypatch.setattr(order, "NEWTON_WARPS", {})
        monkeypatch.setattr(polytope, "MAX_PIVOT_ROWS", 0)


@geometries
@pytest.mark.parametrize(
    ("batch", "n", "windows", "scale"),
    [
        (1, 5, False, 1),
        compiled(32, 13, True, 30),
        compiled(32, 32, False, 1),
        compiled(4, 50, True, 1, slow=True),
    ],
)
def test_order_projection_is_the_cpus(geometry, batch, n, windows, scale):
    operands = {
        "scores": scale * torch.randn(batch, n, n),
        "precedes": random_order(batch, n, 2),
        "lengths": n - torch.arange(batch) % 3,
    }
    assert_agrees(popocs, operands, geometry=geometry, windows=windows)


@pytest.mark.parametrize(
    ("batch", "n", "windows", "scale"),
    [
        (1, 5, False, 100),
        (1, 4, True, 1),
        compiled(600, 6, True, 100),  # enough for lanes that round differently to drift apart
        compiled(600, 6, False, 100),
        compiled(32, 12, False, 100),
        compiled(16, 30, True, 1000, slow=True),
        compiled(2, 70, True, 30, slow=True),
    ],
)
def test_tiny_logarithms_and_their_gradient_are_the_cpus(batch, n, windows, scale):
    operands = {
        "scores": scale * torch.randn(batch, n, n),
        "precedes": random_order(batch, n, 2),
        "lengths": n - torch.arange(batch) % 3,
    }
    assert_agrees(popocs, operands, tolerance=1e-5, windows=windows, log=True)


def test_forced_zeros_masks_and_failures_get_the_cpus_logarithms(monkeypatch):
    monkeypatch.setattr(order, "WORKSPACE_ENTRIES", 1)  # so that each sample has its own launch
    scores = torch.randn(3, 4, 4, dtype=torch.float64)
    scores[0, 2:, :2], scores[1, 0, 0], scores[2, 1, 2] = -math.inf, math.nan, -1e9
    statuses = [Status.OK, Status.NOT_FINITE, Status.OK]
    assert_agrees(sinkhorn, {"scores": scores}, statuses, tolerance=1e-6, log=True)


def test_large_scores_are_reached_in_stages():
    assert_agrees(sinkhorn, {"scores": 1000 * torch.randn(1, 3, 3)}, geometry="euclidean")


@geometries
@pytest.mark.parametrize("n", [1, 6])
def test_a_total_order_gives_its_permutation_without_windows(geometry, n):
    place = torch.randperm(n)
    operands = {"scores": torch.randn(1, n, n), "precedes": place[:, None] < place}
    found = run_kernels(popocs, operands, geometry=geometry, windows=False)
    torch.testing.assert_close(found["value"][0], torch.eye(n)[:, place])
    torch.testing.assert_close(found["scores"], torch.zeros(1, n, n))


@pytest.mark.parametrize("options", [{}, {"geometry": "euclidean"}, {"iterations": 3}])
def test_the_least_float_serves_as_a_mask(options):
    scores = torch.randn(1, 4, 4)
    scores[0, 0, 1] = scores[0, 2, 2] = torch.finfo(torch.float32).min
    assert_agrees(sinkhorn, {"scores": scores}, **options)


def test_two_jobs_with_one_position_between_them_are_infeasible():
    scores = torch.randn(1, 3, 3)
    scores[0, 1:, :2] = -math.inf
    assert_agrees(sinkhorn, {"scores": scores}, [Status.INFEASIBLE])


@pytest.mark.parametrize(
    ("batch", "m", "d"),
    [(2, 9, 4), (1, 0, 3), compiled(64, 25, 50), compiled(8, 100, 200), compiled(16, 200, 20)],
)
def test_polytope_projection_is_the_cpus(batch, m, d):
    x, A, b, _ = random_polytope(batch, m, d)
    assert_agrees(epocs, {"x": 3 * x, "A": A, "b": b})


@pytest.mark.parametrize("d", [5, compiled(300)])
def test_shared_rows_equalities_and_bounds_get_their_gradients(d):
    _, A, b, inside = (each[0] for each in random_polytope(1, 3, d))
    operands = {
        "x": 2 * torch.randn(2, d),
        **{"A": A[:2], "b": b[:2], "A_eq": A[2:], "b_eq": A[2:] @ inside},
        **{"lower": inside - 1, "upper": inside + 1},
    }
    assert_agrees(epocs, operands)


def _duplicate(x, A, b, inside):
    A[:, 3:], b[:, 3:] = 2 * A[:, :3], 2 * b[:, :3]


def _equality_as_two_rows(x, A, b, inside):
    b[:, 0] = (A[:, 0] * inside).sum(1)
    A[:, 1], b[:, 1] = -A[:, 0], -b[:, 0]


def _vacuous(x, A, b, inside):
    A[:, 0], b[:, 0], b[:, 1] = 0, 0, math.inf


def _tiny_row(x, A, b, inside):
    A[:, 0], b[:, 0] = 1e-8 * A[:, 0], 1e-8 * b[:, 0]


def _far_point(x, A, b, inside):
    x *= 1e6


def _nearly_parallel(x, A, b, inside):
    A[:, 1] = A[:, 0] + 1e-4 * A[:, 1]
    b[:, :2] = (A[:, :2] @ inside[..., None])[..., 0]


@pytest.mark.parametrize(
    "spoil", [_duplicate, _equality_as_two_rows, _vacuous, _tiny_row, _far_point, _nearly_parallel]
)
def test_awkward_rows_get_the_right_value_and_least_norm_gradients(spoil):
    x, A, b, inside = random_polytope(2, 6, 7)
    spoil(x, A, b, inside)
    assert_agrees(epocs, {"x": x + 2 * A[:, 0], "A": A, "b": b})


def test_a_far_point_does_not_make_a_nearby_row_bind():
    operands = {"x": torch.tensor([[1e7]]), "A": torch.ones(2, 1), "b": torch.tensor([1, 1 + 6e-6])}
    assert_agrees(epocs, operands)


def test_an_equality_as_two_rows_that_differ_by_rounding_is_still_an_equality():
    x, A, _, inside = random_polytope(4, 2, 9)
    b = (A @ inside[..., None])[..., 0]
    found = run_kernels(
        epocs, {"x": x, "A": torch.cat([A, -3 * A], 1), "b": torch.cat([b, -3 * b], 1)}
    )
    expected = run_expected(epocs, {"x": x, "A_eq": A, "b_eq": b})
    for name in ("value", "x"):
        torch.testing.assert_close(found[name].double(), expected[name], atol=1e-4, rtol=0)


def test_a_solver_reports_the_steps_that_proved_a_sample_infeasible():
    scores, A = torch.randn(3, 3, device=DEVICE), torch.tensor([[1.0], [-1]], device=DEVICE)
    scores[1:, :2] = -math.inf
    with kernels():
        _, of_order = sinkhorn(scores, geometry="euclidean", return_info=True)
        _, of_polytope = epocs(A[0], A, -1, return_info=True)
    for info in of_order, of_polytope:
        assert info.status == Status.INFEASIBLE and info.iterations > 0


def test_infeasible_and_nan_samples_leave_the_others_right():
    x, A, b, _ = random_polytope(3, 4, 3)
    A[1, 2], b[1, 2] = -A[1, 0] - A[1, 1], -b[1, 0] - b[1, 1] - 0.5
    x[2, 0] = math.nan
    statuses = [Status.OK, Status.INFEASIBLE, Status.NOT_FINITE]
    assert_agrees(epocs, {"x": x, "A": A, "b": b}, statuses)
