"""`pocsnet explain`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pocsnet.asm.graph import Memory
from pocsnet.cli import arguments as shared
from pocsnet.errors import InputError
from pocsnet.options import Scheduler


def explain(
    source: Annotated[Path, Argument(metavar="INPUT", help="A file, or - for stdin.")],
    cpu: shared.CpuOption,
    line: Annotated[
        int | None, Option(min=1, help="A line of the block; default: the block that gains most.")
    ] = None,
    function: shared.FunctionOption = None,
    scheduler: shared.SchedulerOption = Scheduler.LEARNED,
    effort: shared.EffortOption = 1,
    memory: shared.MemoryOption = Memory.ORDERED,
    rename: shared.RenameOption = False,
    reserve: shared.ReserveOption = None,
    model: shared.ModelOption = "default",
    assembler: shared.AssemblerOption = "",
    include: shared.IncludeOption = None,
    define: shared.DefineOption = None,
    seed: shared.SeedOption = 0,
) -> None:
    """Show a block's timelines before and after, its stalls, and what other options would save."""
    from pocsnet.asm.isa import get_isa
    from pocsnet.asm.program import read_program
    from pocsnet.cli.progress import announce_compilation
    from pocsnet.cpu import load_cpu

    if line and function:
        raise InputError("give --line or --function, not both")
    options = shared.options_from(locals())
    target, tool = load_cpu(cpu), shared.assembler_from(assembler, include, define)
    program = read_program(*shared.read_input(source), get_isa(target.isa), tool)
    options.require_functions({block.function for block in program.blocks}, program.source.name)

    from pocsnet.report import explanation

    announce_compilation()
    sys.stdout.buffer.write(explanation.explain(program, target, options, line).encode())
