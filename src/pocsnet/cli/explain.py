"""`pocsnet explain`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pocsnet.cli import arguments as shared
from pocsnet.errors import InputError
from pocsnet.options import Options

if TYPE_CHECKING:
    from pocsnet.asm.assembler import Assembler


@click.command(short_help="Show what holds a block back.")
@click.argument("source", metavar="INPUT", type=shared.PATH)
@shared.cpu
@click.option(
    "--line",
    type=click.IntRange(1),
    help="A line of the block; default: the block that gains most.",
)
@shared.scheduling
@shared.reading
def explain(
    source: Path,
    cpu: str,
    line: int | None,
    assembler: "Assembler",
    **chosen: Any,
) -> None:
    """Show a block's timelines before and after, its stalls, and what other options would save.

    INPUT is a file, or - for stdin.
    """
    from pocsnet.asm.isa import get_isa
    from pocsnet.cli.progress import announce_compilation
    from pocsnet.cpu import load_cpu
    from pocsnet.regions.program import read_program

    options = Options(**chosen)
    if line and options.functions:
        raise InputError("give --line or --function, not both")
    target = load_cpu(cpu)
    program = read_program(*shared.read_input(source), get_isa(target.isa), assembler)
    options.require_functions({block.function for block in program.blocks}, program.source.name)

    from pocsnet.report import explanation

    announce_compilation()
    sys.stdout.buffer.write(explanation.explain(program, target, options, line).encode())
