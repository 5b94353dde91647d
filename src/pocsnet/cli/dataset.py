"""`pocsnet dataset`: mining blocks, and labelling them."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from pocsnet.asm.graph import Memory
from pocsnet.cli.arguments import CpuOption, EffortOption, JobsOption, MemoryOption, SeedOption
from pocsnet.cli.progress import progress_bar, tell
from pocsnet.errors import InputError
from pocsnet.training.data.teaching import Teacher, Teaching

app = Typer(help="Make data sets of basic blocks.", no_args_is_help=True)

CORES = os.cpu_count() or 1
OutputOption = Annotated[Path, Option("--output", "-o", metavar="DATA", help="A Parquet file.")]


@app.command()
def mine(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", help="ELF files, archives, .s files, BHive CSV, or folders."),
    ],
    output: OutputOption,
    length: Annotated[
        list[int] | None,
        Option(min=1, metavar="N", help="Only blocks of N instructions, branch apart; repeatable."),
    ] = None,
    validation: Annotated[
        float, Option(min=0, max=1, help="The share of blocks to set aside, by whole programs.")
    ] = 0.1,
    by_path: Annotated[
        bool, Option("--by-path", help="Count each PATH as one program, instead of each file.")
    ] = False,
    gcc_only: Annotated[
        bool, Option("--gcc-only", help="Pass over binaries that another compiler built.")
    ] = False,
    exclude: Annotated[
        list[Path] | None, Option(metavar="DATA", help="Leave out its blocks; repeatable.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Chooses the validation programs.")] = 0,
) -> None:
    """Collect the distinct basic blocks of programs."""
    from pocsnet.training.data.mining import Filter, Miner, programs_in
    from pocsnet.training.data.records import Split, check_output, read_records, write_records
    from pocsnet.training.data.splitting import split_by_program

    programs = programs_in(paths, by_path)
    if output.exists() and any(map(output.samefile, [*programs, *(exclude or ())])):
        raise InputError(f"{output}: the output would overwrite an input")
    check_output(output)
    excluded = (record for data in exclude or () for record in read_records(data))
    miner = Miner(Filter(tuple(length or ()), gcc_only), tell, excluded)
    with progress_bar(sum(file.stat().st_size for file in programs), False, "mining") as advance:
        for file, program in programs.items():
            miner.add(file, program)
            advance(file.stat().st_size)
    if not miner.records:
        raise InputError(f"found no such block in {len(programs)} file(s); nothing was written")
    records = split_by_program(miner.records, validation, seed)
    write_records(output, records)
    tell(f"{output}: {len(records):,} distinct blocks in {miner.instructions:,} instructions")
    for split in Split:
        sources = [record.source for record in records if record.split == split]
        tell(f"  {split}: {len(sources):,} blocks from {len(set(sources)):,} program(s)")


@app.command()
def label(
    data: Annotated[Path, Argument(metavar="DATA", help="A data set from `dataset mine`.")],
    cpu: CpuOption,
    teacher: Annotated[Teacher, Option(help="Whose orders become the labels.")],
    output: OutputOption,
    memory: MemoryOption = Memory.PLAIN,
    effort: EffortOption = 2,
    seed: SeedOption = 0,
    jobs: JobsOption = CORES,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
) -> None:
    """Give each block a teacher's order. After an interruption, the same command continues."""
    from pocsnet.cpu import load_cpu
    from pocsnet.training.data.labelling import label_dataset

    teaching = Teaching(teacher, load_cpu(cpu), memory, effort, seed)
    tenths_shown = -1

    def show(done: int, total: int) -> None:
        nonlocal tenths_shown
        if 10 * done // total > tenths_shown:
            tenths_shown = 10 * done // total
            tell(f"{done:,} of {total:,} {teaching.cpu.isa} blocks are labelled")

    records = label_dataset(data, output, teaching, cluster=cluster, jobs=jobs, on_progress=show)
    labels = [record.label for record in records if record.label]
    for name, count in Counter(label.teacher for label in labels).items():
        proved = sum(label.proved for label in labels if label.teacher == name)
        tell(f"{output}: {count:,} labels by {name}, {proved:,} of them proved optimal")
