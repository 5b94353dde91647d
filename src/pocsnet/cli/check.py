"""`pocsnet check`."""

from pathlib import Path
from typing import Annotated

import typer

from pocsnet.asm.graph import Memory
from pocsnet.cli import arguments as shared
from pocsnet.cli.progress import tell

MOST_SHOWN = 10


def check(
    before: Annotated[Path, typer.Argument(metavar="BEFORE.s")],
    after: Annotated[Path, typer.Argument(metavar="AFTER.s")],
    cpu: shared.CpuOption,
    memory: shared.MemoryOption = Memory.ORDERED,
    rename: shared.RenameOption = False,
    reserve: shared.ReserveOption = None,
    assembler: shared.AssemblerOption = "",
    include: shared.IncludeOption = None,
    define: shared.DefineOption = None,
) -> None:
    """Prove that two files do the same; exit with 1 if that fails."""
    from pocsnet.asm.isa import get_isa
    from pocsnet.asm.program import read_program
    from pocsnet.check.equivalence import differences
    from pocsnet.cpu import load_cpu

    target = load_cpu(cpu)
    tool = shared.assembler_from(assembler, include, define)
    old = read_program(*shared.read_input(before), get_isa(target.isa), tool)
    new = old.reread(*shared.read_input(after))
    found = differences(old, new, memory, target.errata, rename, shared.registers_from(reserve))
    for difference in found[:MOST_SHOWN]:
        tell(f"not proved equivalent: {difference.message}")
    if len(found) > MOST_SHOWN:
        tell(f"and {len(found) - MOST_SHOWN:,} more blocks")
    if found:
        raise typer.Exit(1)
    tell(f"equivalent: {len(old.blocks):,} blocks checked")
