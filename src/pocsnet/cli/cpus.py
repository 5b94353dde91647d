"""`pocsnet cpus`."""

import sys
from pathlib import Path

import click

from pocsnet.cli import arguments as shared
from pocsnet.cli.progress import tell
from pocsnet.errors import InputError


@click.group(invoke_without_command=True, short_help="List or import CPU descriptions.")
@click.pass_context
def cpus(context: click.Context) -> None:
    """List the shipped CPU descriptions, or import another."""
    if context.invoked_subcommand:
        return
    from pocsnet.cpu import load_cpu, shipped_names

    print(f"{'name':<16}{'ISA':<9}{'issue':<23}model")
    for cpu in map(load_cpu, shipped_names()):
        issue = f"{cpu.issue_width} wide, {'in order' if cpu.in_order else 'out of order'}"
        print(f"{cpu.name:<16}{cpu.isa:<9}{issue:<23}{cpu.trust}")
    tell("`pocsnet cpus names` lists the boards and related cores that these models serve")


@cpus.command(short_help="List the other names that --cpu takes.")
def names() -> None:
    """List the products and related cores that --cpu takes, with the model that each one gets."""
    from pocsnet.cpu.names import NATIVE, model_of, other_names

    try:
        native = model_of(NATIVE)
    except InputError as error:
        native = str(error)
    print(f"{'name':<21}model")
    for name, model in [(NATIVE, native), *sorted(other_names().items())]:
        print(f"{name:<21}{model}")


@cpus.command("import", short_help="Describe any CPU that LLVM models.")
@click.argument("name")
@shared.output(help="A .toml file; default: standard output.")
@click.option("--llvm-mca", metavar="PROGRAM", help="Default: llvm-mca-22, then llvm-mca.")
@click.option("--isa", help="Only for a name that several ISAs have.")
def import_cpu(name: str, output: Path | None, llvm_mca: str | None, isa: str | None) -> None:
    """Describe a CPU by measuring llvm-mca. NAME is as in -mcpu, or a product, or `native`."""
    from pocsnet.cpu.importer.describe import describe
    from pocsnet.cpu.importer.mca import find_mca
    from pocsnet.cpu.names import core_of
    from pocsnet.cpu.writer import to_toml
    from pocsnet.files import replacing

    if output and (output.suffix.lower() != ".toml" or output.is_dir()):
        raise InputError(f"-o {output}: give a file whose name ends in .toml, as --cpu expects")
    cpu = describe(find_mca(core_of(name), llvm_mca, isa), announce=tell)
    if output:
        with replacing(output) as scratch:
            scratch.write_text(to_toml(cpu), encoding="utf-8")
    else:
        sys.stdout.write(to_toml(cpu))
    tell(f"{cpu.name}: timed {len(cpu.timings):,} forms with {cpu.source}")
    tell(f"model: {cpu.trust}")


@cpus.command(short_help="Print the timings that a file uses.")
@click.argument("source", metavar="INPUT", type=shared.PATH)
@shared.cpu
def timing(source: Path, cpu: str) -> None:
    """Print the timing of each form in INPUT (- for stdin), as entries to correct in a CPU file."""
    from pocsnet.asm.isa import get_isa
    from pocsnet.cpu import load_cpu
    from pocsnet.cpu.forms import form_of
    from pocsnet.cpu.writer import timing_entries
    from pocsnet.regions.program import read_program

    target = load_cpu(cpu)
    steps = read_program(*shared.read_input(source), get_isa(target.isa)).steps
    forms = {form_of(one, target.isa) for step in steps if step for one in step.instructions}
    entries = timing_entries({form: target.timings[form] for form in forms & target.timings.keys()})
    if untimed := dict.fromkeys(forms - target.timings.keys(), target.default):
        entries += ["# These have no timing, and get the default.", *timing_entries(untimed)]
    sys.stdout.write("\n".join(entries))
