"""Compile kernels for a GPU, and run their PTX on the CPU, lane by lane.

Unlike Triton's interpreter, this has threads, layouts and fused multiply-adds. It raises
`KernelFault` if lanes or warps part ways at a shuffle or barrier, if threads race for global
memory, and on an address outside the storage of the launch's tensors. It knows nothing of time, nor
of what the assembler does to the PTX.
"""

import os
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from gpu.emulator.machine import LANES, Fault, Memory, run_program
from gpu.emulator.ptx import LANE, Program
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

BUDGET = 1 << 30  # steps of all warps of one program
GAP = 1 << 16  # invalid bytes around each tensor
CAPABILITY = int(os.environ.get("POCSNET_EMULATE") or 0)  # 90 for an H100, and 0 for no emulation
DRIVER = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda _: 0,
    get_current_target=lambda: GPUTarget("cuda", CAPABILITY, LANES),
)

_decoded = cache(Program)


class KernelFault(AssertionError):
    pass


def _aligned(size):
    return size + -size % 256


def _lay_out(tensors, on_chip):
    """A memory with a copy of each tensor's storage; and by its pointer, (address, its bytes)."""
    storages, end = {}, on_chip
    for storage in (tensor.untyped_storage() for tensor in tensors):
        if storage.data_ptr() not in storages:
            start = _aligned(end) + GAP + storage.data_ptr() % 256
            content = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
            storages[storage.data_ptr()], end = (start, content), start + len(content)
    memory = Memory(*np.zeros((2, end + 8), np.uint8), *np.zeros((2, end // 4 + 1), np.int64))
    memory.valid[:on_chip] = True
    for start, content in storages.values():
        memory.bytes[start : start + len(content)] = content
        memory.valid[start : start + len(content)] = True
    return memory, storages


def _bits(argument, storages):
    if isinstance(argument, torch.Tensor):
        start = storages[argument.untyped_storage().data_ptr()][0]
        return start + argument.storage_offset() * argument.itemsize
    return np.float32(argument).view(np.uint32) if isinstance(argument, float) else argument


def _registers(program, warps, known):
    registers = np.full((warps, len(program.registers), LANES), -1)
    for name, index in program.registers.items():
        if isinstance(name, int):
            registers[:, index] = np.uint64(name % (1 << 64)).view(np.int64)
        else:
            registers[:, index] = name if isinstance(name, tuple) else known.get(name, -1)
    return registers


def launch(kernel, programs, warps, *arguments, fuse=True):
    """Stands in for `launching.launch`. Returns the number of steps that all warps took."""
    driver.set_active(DRIVER)
    compiled = kernel.warmup(*arguments, grid=(programs,), num_warps=warps, enable_fp_fusion=fuse)
    program, types = _decoded(compiled.asm["ptx"]), compiled.src.signature.values()
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    threads = np.arange(warps * LANES).reshape(warps, LANES)
    stacks = _aligned(compiled.metadata.shared) + threads * _aligned(program.stack)
    memory, storages = _lay_out(tensors, stacks.max() + program.stack)
    passed = [
        _bits(each, storages)
        for each, type in zip(arguments, types, strict=True)
        if type != "constexpr"
    ]
    known = dict(zip(program.parameters, passed, strict=False))  # the last are Triton's own
    known |= {"%tid.x": threads, "%laneid": LANE, "__local_depot0": stacks}
    registers = _registers(program, warps, known | {"%nctaid.x": programs, "global_smem": 0})
    period, taken = 1, 0
    for index in range(programs):
        own = registers.copy()
        own[:, program.registers["%ctaid.x"]] = index
        fault, at, period, left = run_program(program.steps, own, memory, period, BUDGET)
        if fault != Fault.NONE:
            name = f"{kernel.fn.__module__}.{kernel.fn.__name__}"
            raise KernelFault(f"{fault.name} at {program.origins[at]}, program {index} of {name}")
        taken += BUDGET - left
    for start, content in storages.values():
        content[:] = memory.bytes[start : start + len(content)]
    return taken
