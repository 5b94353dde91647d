"""Blocks between the code that runs before and after them.

Alone, a block starts on an idle core and ends when its last result arrives. In a program it starts
in the slots that its predecessor left, waits for that block's results, and makes its successor wait
for its own. A *frame* is a block with one more job at each end, made of those neighbours' code.
"""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from pocsnet.asm.graph import Graph
from pocsnet.asm.isa.instruction import Instruction
from pocsnet.cpu.description import Cpu
from pocsnet.cpu.layout import Ints, Operations
from pocsnet.cpu.operations import time_blocks
from pocsnet.search.problems import Problems, assemble, input_orders, spans, starts_of

Code = tuple[Instruction, ...]

REACH = 8  # instructions of the neighbours on each side
ROUTES = (0, -1)  # through a block: by its first predecessor and successor, and by its last


def frames_of(
    graphs: Sequence[Graph], orders: Ints, blocks: NDArray, alone: Problems, cpu: Cpu
) -> list[Problems]:
    """For each route, the frames of `blocks`: `alone` is their batch. `orders` covers all."""
    code = _ordered_code(graphs, orders)
    reversed_code = [instructions[::-1] for instructions in code]
    successors = [
        [number + offset for offset in graph.successors if 0 <= number + offset < len(graphs)]
        for number, graph in enumerate(graphs)
    ]
    predecessors: list[list[int]] = [[] for _ in graphs]
    for number, following in enumerate(successors):
        for successor in following:
            predecessors[successor].append(number)
    bodies = {block: tuple(chain.from_iterable(graphs[block].jobs)) for block in blocks.tolist()}
    frames = []
    for route in ROUTES:
        heads = [_walk(reversed_code, predecessors, block, route)[::-1] for block in bodies]
        tails = [_walk(code, successors, block, route) for block in bodies]
        whole = [a + b + c for a, b, c in zip(heads, bodies.values(), tails, strict=True)]
        frames.append(_frame(alone, time_blocks(cpu, whole).operations, heads, tails))
    return frames


def inner_jobs(frames: Problems) -> Ints:
    """The jobs of the blocks themselves: also their places in the frames' orders."""
    return spans(frames.block_start[:-1] + 1, frames.block_start[1:] - 1)


def framed(frames: Problems, orders: Ints) -> Ints:
    """The frames' orders, given those of their blocks."""
    wider = input_orders(frames)
    wider[inner_jobs(frames)] = orders + 1
    return wider


def _ordered_code(graphs: Sequence[Graph], orders: Ints) -> list[Code]:
    flat, starts = orders.tolist(), starts_of([len(graph.jobs) for graph in graphs]).tolist()
    return [
        tuple(chain.from_iterable(map(graph.jobs.__getitem__, flat[start:stop])))
        for graph, (start, stop) in zip(graphs, pairwise(starts), strict=True)
    ]


def _walk(code: list[Code], links: list[list[int]], block: int, route: int) -> Code:
    met: Code = ()
    for _ in range(REACH):
        if len(met) >= REACH or not links[block]:
            break
        block = links[block][route]
        met += code[block][:REACH]
    return met[:REACH]


def _frame(alone: Problems, ops: Operations, heads: list[Code], tails: list[Code]) -> Problems:
    block_start = starts_of(alone.sizes + 2)
    first, last = block_start[:-1], block_start[1:] - 1
    inner = spans(first + 1, last)
    sizes = np.empty(block_start[-1], np.int32)
    sizes[inner] = np.diff(alone.job_start)
    sizes[first], sizes[last] = list(map(len, heads)), list(map(len, tails))
    before = [inner[alone.preds], np.repeat(first, alone.sizes), inner]
    after = [np.repeat(inner, np.diff(alone.pred_start)), inner, np.repeat(last, alone.sizes)]
    edges = np.concatenate(before), np.concatenate(after)
    return assemble(ops, alone.is_loop, block_start, starts_of(sizes), *edges)
