"""Compare the simulators with llvm-mca, in accuracy and in speed, on a folder of assembly.

    python benchmarks/simulator.py FOLDER cortex-a55 cortex-a53 [--most 3000] [--worst 5]

Each distinct block of six or more instructions is timed as it stands and in a random valid order.
Prints a line of JSON for each CPU. Times are CPU time.
"""

import argparse
import json
import os
import random
import time
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np

from pocsnet.asm.dependencies import graph_of
from pocsnet.asm.graph import Memory
from pocsnet.asm.isa import get_isa
from pocsnet.asm.isa.instruction import Instruction, Isa
from pocsnet.asm.program import read_program
from pocsnet.asm.source import read_text
from pocsnet.cpu import Cpu, load_cpu
from pocsnet.cpu.importer.mca import Mca, find_mca, spelling
from pocsnet.cpu.layout import Ints, Operations
from pocsnet.cpu.operations import time_blocks
from pocsnet.cpu.simulate import LOOP_ITERATIONS, Scratch, block_cycles, cycles, scratch_for
from pocsnet.jit import numeric

SHORTEST = 6
REPEATS = 20

Block = tuple[tuple[Instruction, ...], bool]  # and whether it is a loop


def blocks_in(folder: Path, isa: Isa) -> list[Block]:
    found = {}
    for path in sorted(folder.rglob("*.s")):
        for block in read_program(read_text(path), str(path), isa).blocks:
            code = tuple(one for step in block.steps for one in step.instructions)
            if len(code) >= SHORTEST:
                found[code, block.is_loop] = None
    return list(found)


def shuffled(block: Block, isa: Isa, rng: random.Random) -> Block:
    code, is_loop = block
    sorter = TopologicalSorter(dict.fromkeys(range(len(code)), ()))
    for edge in graph_of(code, isa, Memory.PLAIN, is_loop).edges:
        sorter.add(edge.after, edge.before)
    sorter.prepare()
    ready, order = [], []
    while sorter.is_active():
        ready += sorter.get_ready()
        order.append(ready.pop(rng.randrange(len(ready))))
        sorter.done(order[-1])
    return tuple(code[job] for job in order), is_loop


def reference_cycles(mca: Mca, blocks: list[Block]) -> np.ndarray:
    """NaN where llvm-mca refuses an instruction."""
    totals = np.full(len(blocks), np.nan)
    for is_loop, passes in ((False, 1), (True, LOOP_ITERATIONS)):
        chosen = [number for number, block in enumerate(blocks) if block[1] == is_loop]
        regions = [[spelling(one, mca.isa) for one in blocks[number][0]] for number in chosen]
        totals[chosen] = np.array(mca.total_cycles(regions, passes), float) / passes
    return totals


@numeric
def _sweep(ops: Operations, numbers: Ints, starts: Ints, scratch: Scratch) -> None:
    for block in range(len(starts) - 1):
        for _ in range(REPEATS):  # as search does, it simulates one block many times over
            cycles(ops, numbers[starts[block] : starts[block + 1]], 1, scratch)


def nanoseconds_per_instruction(cpu: Cpu, blocks: list[Block]) -> float:
    ops, starts, _, _ = time_blocks(cpu, [code for code, _ in blocks])
    arguments = ops, np.arange(len(ops.table), dtype=np.int32), starts, scratch_for(ops)
    times = []
    for _ in range(5):
        start = time.process_time()
        _sweep(*arguments)
        times.append(time.process_time() - start)
    return 1e9 * min(times) / REPEATS / len(ops.table)


def measure(cpu: Cpu, blocks: list[Block], worst: int) -> dict[str, object]:
    isa, rng = get_isa(cpu.isa), random.Random(0)
    both = blocks + [shuffled(block, isa, rng) for block in blocks]
    codes, loops = zip(*both, strict=True)
    ours = np.array(block_cycles(cpu, codes, loops)).reshape(2, -1)
    start = sum(os.times()[2:4])
    theirs = reference_cycles(find_mca(cpu.name), both).reshape(2, -1)
    seconds = sum(os.times()[2:4]) - start
    simulated = sum(len(code) * (LOOP_ITERATIONS if is_loop else 1) for code, is_loop in both)
    errors = np.nan_to_num(abs(ours[0] - theirs[0]) / theirs[0], nan=-1)
    for number in np.argsort(-errors)[:worst]:
        print(f"# {ours[0, number]} cycles, but llvm-mca says {theirs[0, number]}")
        print(*(one.text for one in codes[number]), sep="\n")
    kept = ~np.isnan(theirs).any(axis=0)
    our_change, their_change = (np.diff(side[:, kept], axis=0)[0] for side in (ours, theirs))
    return {
        "cpu": cpu.name,
        "blocks": int(kept.sum()),
        "refused_by_llvm_mca": int((~kept).sum()),
        "loops": sum(loops) // 2,
        "untimed_percent": round(100 * time_blocks(cpu, codes).untimed / sum(map(len, codes)), 3),
        "mean_error_percent": round(100 * errors[kept].mean(), 3),
        "exact_percent": round(100 * (errors[kept] == 0).mean(), 2),
        "change_exact_percent": round(100 * (abs(our_change - their_change) < 0.5).mean(), 2),
        "change_reversed_percent": round(100 * (our_change * their_change <= -0.25).mean(), 2),
        "ns_per_instruction": round(nanoseconds_per_instruction(cpu, blocks), 1),
        "llvm_mca_ns_per_instruction": round(1e9 * seconds / simulated),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cpus", nargs="+", type=load_cpu, help="of one instruction set")
    parser.add_argument("--most", type=int, default=3000, help="blocks to sample")
    parser.add_argument("--worst", type=int, default=0, help="print this many of the worst blocks")
    arguments = parser.parse_args()
    blocks = blocks_in(arguments.folder, get_isa(arguments.cpus[0].isa))
    blocks = random.Random(0).sample(blocks, min(arguments.most, len(blocks)))
    for cpu in arguments.cpus:
        print(json.dumps(measure(cpu, blocks, arguments.worst)), flush=True)


if __name__ == "__main__":
    main()
