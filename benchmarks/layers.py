"""Time the layers on the CPU, forward plus backward, beside the fastest peer for each problem.

    pip install cvxpylayers moreau proxsuite POT pygmtools   # a missing peer is left out
    python benchmarks/layers.py [peers] [sizes] [threads]

Times are the median CPU time on one core, except for `threads`, which needs the wall clock.
"""

import argparse
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import torch
from layer_problems import (
    Layer,
    edge_rows,
    order_as_program,
    random_orders,
    random_polytopes,
    step_of,
)
from torch import Tensor

from pocsnet.layers import epocs, popocs, sinkhorn

SWEEPS = 20
TARGET_FOR_ONE_SAMPLE_MS = 0.15
TARGET_FOR_TWO_THREADS = 1.7
euclidean = partial(popocs, geometry="euclidean", windows=False)


def milliseconds(step: Callable[[], object], seconds: float = 0.3) -> float:
    step()
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.process_time()
        step()
        times.append(time.process_time() - start)
    return 1e3 * statistics.median(times)


def moreau_active_set(*data: Tensor) -> Layer:
    import moreau.torch

    G, h, E, f = (
        order_as_program(*data) if len(data) == 1 else (*data, data[0][0, :0], data[1][0, :0])
    )
    batch, m, d = G.shape
    rows, limits = (
        torch.cat([E.expand(batch, -1, -1), G], 1),
        torch.cat([f.expand(batch, -1), h], 1),
    )
    stored = (rows != 0).any(0)
    starts = torch.nn.functional.pad(stored.sum(1).cumsum(0), (1, 0))
    cones = moreau.Cones(num_zero_cones=len(f), num_nonneg_cones=m)
    settings = moreau.Settings(device="cpu", batch_size=batch, solver="active_set", max_iter=200)
    patterns = torch.arange(d + 1), torch.arange(d), starts, stored.nonzero()[:, 1].contiguous()
    solver = moreau.torch.Solver(d, len(stored), *patterns, cones, settings)
    diagonal, entries = torch.ones(batch, d), rows[:, stored]
    return lambda x: solver.solve(diagonal, entries, -x.flatten(1), limits).x.view(x.shape)


def cvxpylayers_tight(precedes: Tensor) -> Layer:
    """Positions are variables of their own, which keeps the order's parameter small."""
    import cvxpy
    from cvxpylayers.torch import CvxpyLayer

    n, data = precedes.shape[-1], edge_rows(precedes)
    plan, positions, scores = cvxpy.Variable((n, n)), cvxpy.Variable(n), cvxpy.Parameter((n, n))
    signs, limits = (cvxpy.Parameter(each.shape[1:]) for each in data)
    rules = [plan >= 0, plan.sum(0) == 1, plan.sum(1)[1:] == 1, signs @ positions <= limits]
    rules.append(positions == torch.arange(1.0, n + 1).numpy() @ plan)
    cost = cvxpy.sum_squares(plan) / 2 - cvxpy.sum(cvxpy.multiply(scores, plan))
    tight = {"ipm_settings": {"tol_feas": 1e-12, "tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12}}
    problem = cvxpy.Problem(cvxpy.Minimize(cost), rules)
    layer = CvxpyLayer(problem, [scores, signs, limits], [plan], solver="MOREAU", solver_args=tight)
    return lambda x: layer(x, *data)[0]


def proxsuite(A: Tensor, b: Tensor) -> Layer:
    from proxsuite.torch.qplayer import QPFunction

    solve, identity, nothing = QPFunction(), torch.eye(A.shape[-1]), torch.empty(0)
    unbounded = torch.full_like(b, -1e20)
    return lambda x: solve(identity, -x, nothing, nothing, A, unbounded, b)[0]


def pot() -> Layer:
    import ot

    def layer(x: Tensor) -> Tensor:
        ones = x.new_ones(x.shape[:2])
        return ot.solve_batch(
            -x, reg=1.0, a=ones, b=ones, max_iter=SWEEPS, tol=0, grad="autodiff"
        ).plan

    return layer


def pygmtools() -> Layer:
    from pygmtools import sinkhorn

    return partial(sinkhorn, max_iter=2 * SWEEPS, batched_operation=True, backend="pytorch")


def compare(name: str, ours: Callable, peer: Callable, data: tuple, x: Tensor, target: int) -> None:
    weights = torch.randn_like(x)
    step = step_of(lambda point: ours(point, *data), x, weights)
    line = f"{name:24} {(mine := milliseconds(step)):7.2f} ms   {peer.__name__:18}"
    try:
        theirs = step_of(peer(*data), x, weights)
    except ImportError:
        print(line, "not installed")
        return
    gap = (step()[0] - theirs()[0]).abs().max()
    slower = milliseconds(theirs)
    print(f"{line} {slower:7.1f} ms {slower / mine:5.1f}x (target {target}x), {gap:.0e} apart")


def peers() -> None:
    for n, batch, peer, target in [
        (5, 256, moreau_active_set, 10),
        (16, 64, cvxpylayers_tight, 30),
        (32, 16, cvxpylayers_tight, 30),
    ]:
        x = torch.randn(batch, n, n)
        compare(f"popocs {batch}x{n}x{n}", euclidean, peer, (random_orders(batch, n),), x, target)
        for peer in (pot, pygmtools):
            compare(
                f"sinkhorn {batch}x{n}x{n}",
                partial(sinkhorn, iterations=SWEEPS),
                peer,
                (),
                x.float(),
                3,
            )
    for m, d, batch, peer in [(25, 50, 256, moreau_active_set), (100, 200, 64, proxsuite)]:
        compare(
            f"epocs {batch}x{m}x{d}",
            epocs,
            peer,
            random_polytopes(batch, m, d),
            torch.randn(batch, d),
            10,
        )


def order_step(
    batch: int, n: int, scale: float = 1, layer: Callable = popocs, **options
) -> Callable:
    layer = partial(layer, precedes=random_orders(batch, n), **options)
    return step_of(layer, scale * torch.randn(batch, n, n), torch.randn(batch, n, n))


def polytope_step(batch: int, m: int, d: int, **options) -> Callable:
    A, b = random_polytopes(batch, m, d)
    return step_of(partial(epocs, A=A, b=b, **options), *torch.randn(2, batch, d))


def sizes() -> None:
    alone = milliseconds(order_step(1, 5, layer=euclidean))
    print(f"one 5x5 sample: {alone:.3f} ms (target {TARGET_FOR_ONE_SAMPLE_MS})")
    print(f"popocs, ms a sample: KL, Euclidean, KL on scores x 1000, then {SWEEPS} sweeps of both")
    for n in (8, 24, 64, 128, 256, 512):
        batch, flat = max(1, 1024 // n**1.5 * 8), {"geometry": "euclidean"}
        modes = [{}, flat, {"scale": 1000}, {"iterations": SWEEPS}, {"iterations": SWEEPS, **flat}]
        times = [milliseconds(order_step(int(batch), n, **mode), 0.1) / batch for mode in modes]
        print(f"{n:10}", *(f"{each:9.3g}" for each in times))
    print(f"epocs, ms a sample: converged, converged within a box, {SWEEPS} sweeps")
    for m, d in ((4, 8), (200, 20), (100, 100), (10, 1000), (500, 1000)):
        batch, modes = (
            max(1, 50_000 // (m * d)),
            [{}, {"lower": -5.0, "upper": 5.0}, {"iterations": SWEEPS}],
        )
        times = [milliseconds(polytope_step(batch, m, d, **mode), 0.1) / batch for mode in modes]
        print(f"{f'{m}x{d}':>10}", *(f"{each:9.3g}" for each in times))
    simplex = partial(epocs, A_eq=torch.ones(1, 10_000), b_eq=1.0, lower=0.0)
    each = milliseconds(step_of(simplex, *torch.randn(2, 8, 10_000)), 0.1) / 8
    print(f"simplex, d = 10,000: {each:.3g} ms a sample")
    for scale in (1, 1000):
        step = order_step(1, 128, scale)
        tracemalloc.start()
        step()
        print(
            f"n = 128, scores x {scale}: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB at most"
        )
        tracemalloc.stop()


def threads() -> None:
    """The best of many alternating runs, since any other load can only slow one down."""
    for name, step in [
        ("popocs 1024x16x16", order_step(1024, 16)),
        (f"popocs 1024x16x16, {SWEEPS} sweeps", order_step(1024, 16, iterations=SWEEPS)),
        ("epocs 2048x25x50", polytope_step(2048, 25, 50)),
    ]:
        best = {1: float("inf"), 2: float("inf")}
        for count in [1, 2] * 40:
            torch.set_num_threads(count)
            start = time.perf_counter()
            step()
            best[count] = min(best[count], time.perf_counter() - start)
        print(
            f"{name:30} {best[1] / best[2]:.2f}x on two threads (target {TARGET_FOR_TWO_THREADS}x)"
        )


def main() -> None:
    parts = {"threads": threads, "peers": peers, "sizes": sizes}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}")
    torch.set_default_dtype(torch.float64)
    for name in filter(chosen.__contains__, parts):
        if name != "threads" and hasattr(os, "sched_setaffinity"):  # peers size their pools by it
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        torch.set_num_threads(1)
        torch.manual_seed(0)
        parts[name]()


if __name__ == "__main__":
    main()
