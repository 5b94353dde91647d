"""`pocsnet cpus`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pocsnet.cli.progress import tell
from pocsnet.errors import InputError

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def cpus(context: typer.Context) -> None:
    """List the shipped CPU descriptions, or import another."""
    if context.invoked_subcommand:
        return
    from pocsnet.cpu import load_cpu, shipped_names

    print(f"{'name':<18}{'ISA':<9}{'issue':<22}{'forms':>5}  source")
    for cpu in map(load_cpu, shipped_names()):
        issue = f"{cpu.issue_width} wide, {'in order' if cpu.in_order else 'out of order'}"
        print(f"{cpu.name:<18}{cpu.isa:<9}{issue:<22}{len(cpu.timings):>5}  {cpu.source}")


@app.command("import")
def import_cpu(
    name: Annotated[str, Argument(metavar="NAME", help="LLVM's name for the CPU, as in -mcpu.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .toml file; default: standard output.")
    ] = None,
    llvm_mca: Annotated[
        str | None, Option(metavar="PROGRAM", help="Default: llvm-mca-22, then llvm-mca.")
    ] = None,
    isa: Annotated[str | None, Option(help="Only for a name that several ISAs have.")] = None,
) -> None:
    """Describe any CPU that LLVM models, by measuring llvm-mca."""
    from pocsnet.cpu.importer.describe import describe
    from pocsnet.cpu.importer.mca import find_mca
    from pocsnet.cpu.writer import to_toml
    from pocsnet.files import replacing

    if output and (output.suffix.lower() != ".toml" or output.is_dir()):
        raise InputError(f"-o {output}: give a file whose name ends in .toml, as --cpu expects")
    cpu = describe(find_mca(name, llvm_mca, isa), announce=tell)
    if output:
        with replacing(output) as scratch:
            scratch.write_text(to_toml(cpu), encoding="utf-8")
    else:
        sys.stdout.write(to_toml(cpu))
    tell(f"{cpu.name}: timed {len(cpu.timings):,} forms")


@app.command()
def timing(
    source: Annotated[Path, Argument(metavar="INPUT", help="An assembly file, or - for stdin.")],
    cpu: Annotated[str, Option("--cpu", metavar="NAME|FILE.toml")],
) -> None:
    """Print the timing of each form in a file, as entries to correct in a CPU file."""
    from pocsnet.asm.isa import get_isa
    from pocsnet.asm.program import read_program
    from pocsnet.cli.arguments import read_input
    from pocsnet.cpu import load_cpu
    from pocsnet.cpu.forms import form_of
    from pocsnet.cpu.writer import timing_entries

    target = load_cpu(cpu)
    steps = read_program(*read_input(source), get_isa(target.isa)).steps
    forms = {form_of(one, target.isa) for step in steps if step for one in step.instructions}
    entries = timing_entries({form: target.timings[form] for form in forms & target.timings.keys()})
    if untimed := dict.fromkeys(forms - target.timings.keys(), target.default):
        entries += ["# These have no timing, and get the default.", *timing_entries(untimed)]
    sys.stdout.write("\n".join(entries))
