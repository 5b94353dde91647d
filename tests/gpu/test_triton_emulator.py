"""The emulator must find the faults that it is there for."""

import pytest
import torch
from gpu.checks import EMULATED, triton
from gpu.emulator import KernelFault, launch

tl = triton.language
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not EMULATED, reason="needs POCSNET_EMULATE=90")]


@triton.jit
def _permute(vector, N: tl.constexpr, BARRIER: tl.constexpr):
    index = tl.arange(0, N)
    entries = tl.load(vector + index)
    if BARRIER:
        tl.debug_barrier()
    tl.store(vector + (index * 3 + 1) % N, entries + tl.program_id(0))


@triton.jit
def _sum_in_each_lane(left, right, out):
    lane = tl.arange(0, 32)
    total = tl.sum(tl.load(left + lane) * tl.load(right + lane), 0)
    tl.store(out + lane, total)


@triton.jit
def _branch_on_a_sum(left, right, sums):
    lane = tl.arange(0, 32)
    if tl.sum(tl.load(left + lane) * tl.load(right + lane), 0) > tl.load(sums):
        tl.store(sums + 1, tl.max(tl.load(left + lane), 0))


@triton.jit
def _overwrite(cell, ATOMIC: tl.constexpr):
    if tl.program_id(0) == 0:
        tl.store(cell, 0.0)
    elif ATOMIC:
        tl.atomic_add(cell, 1.0, sem="relaxed")
    else:
        tl.store(cell, 1.0)


@pytest.mark.parametrize("atomic", [False, True])
def test_a_write_that_happens_to_change_nothing_still_races(atomic):
    with pytest.raises(KernelFault, match="RACE"):
        launch(_overwrite, 2, 1, torch.zeros(1), atomic)


@pytest.mark.parametrize("warps", [1, 2])
def test_threads_need_a_barrier_between_them(warps):
    size = 32 * warps
    vector = torch.arange(size)
    launch(_permute, 1, warps, vector, size, True)
    assert torch.equal(vector[(torch.arange(size) * 3 + 1) % size], torch.arange(size))
    with pytest.raises(KernelFault, match=r"RACE at test_triton_emulator\.py"):
        launch(_permute, 1, warps, vector, size, False)


def test_no_barrier_orders_two_programs():
    with pytest.raises(KernelFault, match=r"RACE .* program 1"):
        launch(_permute, 2, 1, torch.arange(32), 32, True)


def test_one_entry_past_a_tensor_is_out_of_bounds():
    with pytest.raises(KernelFault, match="BAD_ADDRESS"):
        launch(_permute, 1, 1, torch.arange(31), 32, True)


def test_fused_lanes_disagree_about_a_sum_and_part_ways_over_it():
    left, right, sums = torch.zeros(3, 32, dtype=torch.float64)
    left[:], right[0], right[16] = 0.1, 0.3, -0.3  # each product is rounded, and they cancel
    launch(_sum_in_each_lane, 1, 1, left, right, sums, fuse=False)
    assert not sums.any()
    launch(_sum_in_each_lane, 1, 1, left, right, sums)
    assert sums.min() < 0 < sums.max()
    launch(_branch_on_a_sum, 1, 1, left, right, sums.zero_(), fuse=False)
    with pytest.raises(KernelFault, match="DIVERGENCE"):
        launch(_branch_on_a_sum, 1, 1, left, right, sums)
