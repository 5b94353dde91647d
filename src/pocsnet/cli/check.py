"""`pocsnet check`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pocsnet.cli import arguments as shared
from pocsnet.cli.progress import tell
from pocsnet.deps.graph import Memory
from pocsnet.options import refuse_idle_reserve

if TYPE_CHECKING:
    from pocsnet.asm.assembler import Assembler

MOST_SHOWN = 10


@click.command(short_help="Prove that two files do the same.")
@click.argument("before", metavar="BEFORE.s", type=shared.PATH)
@click.argument("after", metavar="AFTER.s", type=shared.PATH)
@shared.cpu
@shared.rules
@shared.pipeline
@shared.reading
def check(
    before: Path,
    after: Path,
    cpu: str,
    memory: Memory,
    rename: bool,
    reserve: tuple[str, ...],
    pipeline: bool,
    assembler: "Assembler",
) -> None:
    """Prove that two files do the same; exit with 1 if that fails."""
    from pocsnet.asm.expansion import is_generated
    from pocsnet.asm.isa import get_isa
    from pocsnet.check.equivalence import differences
    from pocsnet.check.induction import with_loops_joined
    from pocsnet.cli.new_names import misreading
    from pocsnet.cpu import load_cpu
    from pocsnet.regions.program import read_program

    refuse_idle_reserve(rename or pipeline, reserve)
    target = load_cpu(cpu)
    old = read_program(*shared.read_input(before), get_isa(target.isa), assembler)
    text, name = shared.read_input(after)
    if assembler.expand and not is_generated(text):
        new = read_program(text, name, old.isa, assembler)
    else:
        new = old.reread(text, name)
    if why := misreading(text, before, after, old.isa, assembler):
        tell(f"not proved equivalent: {why}")
        sys.exit(1)
    found = differences(old, new, target.constraints(memory), rename, reserve, pipeline)
    for difference in found[:MOST_SHOWN]:
        tell(f"not proved equivalent: {difference.message}")
    if len(found) > MOST_SHOWN:
        tell(f"and {len(found) - MOST_SHOWN:,} more blocks")
    if found and not pipeline and with_loops_joined(old, new)[1]:
        tell(f"{name} has pipelined loops; to check those, give --pipeline")
    if found:
        sys.exit(1)
    tell(f"equivalent: {len(old.blocks):,} blocks checked")
