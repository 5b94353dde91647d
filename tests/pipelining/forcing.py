"""A pipeliner that takes a random shape and a random schedule, whether or not they pay."""

import random
from contextlib import suppress

from shuffling import CPUS

from pocsnet.check.equivalence import differences
from pocsnet.cpu import load_cpu
from pocsnet.emit.rewrite import rewrite
from pocsnet.options import Options
from pocsnet.search.modulo import anneal
from pocsnet.transforms.pipelining.expansion import Unexpandable
from pocsnet.transforms.pipelining.pipeliner import Pipeliner
from pocsnet.transforms.rename.renamer import Renamer

IN_ORDER = CPUS | {"x86_64": "atom"}


def forced(program, memory, seed):
    """The code for each loop, by block."""
    rng, cpu, found = random.Random(seed), load_cpu(IN_ORDER[program.isa.name]), {}
    pipeliner = Pipeliner(Renamer(program), cpu, Options(memory=memory, effort=0))
    for number, block in enumerate(program.blocks):
        if block.is_loop and not pipeliner.obstacle(number):
            planner, depth = pipeliner.planner(number), rng.randrange(1, 4)
            problem = planner.problem(rng.randrange(1, 4), depth)
            schedule = anneal(problem.loop, 3000, 8, 0, rng.randrange(1000), hottest=2.0)
            with suppress(Unexpandable):
                layout = planner.layout(problem, schedule, depth)
                found[number] = [*layout.lines(f".Lpocsnet{number}")]
    return found


def verdict(program, loops, memory):
    """The new text, and what the checker has against it."""
    text, cpu = rewrite(program, {}, {}, loops), load_cpu(IN_ORDER[program.isa.name])
    constraints = cpu.constraints(Options(memory=memory).memory)
    return text, differences(program, program.reread(text), constraints, pipeline=True)
