"""The stages after reading, in order: regions, transforms, text, check."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pocsnet.asm.assembler import AssemblyError
from pocsnet.check.equivalence import differences
from pocsnet.cpu import Cpu
from pocsnet.deps.block_graph import region_of
from pocsnet.deps.graph import Constraints
from pocsnet.emit.rewrite import rewrite
from pocsnet.options import Options
from pocsnet.regions.mentions import Renameable
from pocsnet.regions.program import Program
from pocsnet.search.graphs import problems_of
from pocsnet.transforms.plan import Result, Verdict
from pocsnet.transforms.reorder import reorder

# Blocks are ordered in batches of about this many instructions, which bounds the memory in use.
# The cuts depend on the input alone, so the result does not depend on the number of threads.
BATCH = 8192


@dataclass(frozen=True)
class Scheduled:
    program: Program
    cpu: Cpu
    options: Options
    blocks: Mapping[int, Result]  # by number in `program.blocks`; only the chosen functions
    output: (
        Program  # as the checker has read it, with one block for all the code of a pipelined loop
    )

    @property
    def text(self) -> str:
        return self.output.source.text


def schedule_program(
    program: Program,
    cpu: Cpu,
    options: Options,
    threads: int = 1,
    advance: Callable[[float], None] = lambda share: None,
    only: range | None = None,
) -> Scheduled:
    """Reorder each block, or `only` those with these numbers, if that makes it faster.

    `advance` is told each share of the work that is done.
    """
    results: dict[int, Result] = {}
    _ = program.pins  # before any thread asks for them
    renamer, renameable, constraints = None, 0, cpu.constraints(options.memory)
    if options.rename:
        from pocsnet.transforms.rename.renamer import Renamer  # its kernels take time to load

        renamer, renameable = Renamer(program, options.reserve), program.isa.abi.renameable
    else:
        program.keep_only_pins()
    pipeliner = None
    if renamer and options.pipeline:
        from pocsnet.transforms.pipelining.pipeliner import Pipeliner

        pipeliner = Pipeliner(renamer, cpu, options)

    def transform(numbers: range) -> dict[int, Result]:
        regions = [region_of(program, number, constraints, renameable) for number in numbers]
        problems = problems_of([region.graph for region in regions], cpu)
        found = reorder(regions, problems, cpu, options)
        found = renamer.rename(regions, problems, found, cpu, options) if renamer else found
        numbered = dict(zip(numbers, found, strict=True))
        return pipeliner.pipeline(numbered) if pipeliner else numbered

    batches = [only] if only else list(_batches(program, options.functions))
    with ThreadPoolExecutor(threads) as pool:
        for batch in (pool.map if threads > 1 else map)(transform, batches):
            results |= batch
            advance(len(batch) / len(program.blocks))
    mentions = renamer.renameable if renamer else {}
    results, output = checked_output(program, results, constraints, options, mentions)
    return Scheduled(program, cpu, options, results, output)


def _batches(program: Program, functions: Sequence[str]) -> Iterator[range]:
    """Runs of chosen blocks, cut between functions unless one function is very long."""
    start = size = 0
    blocks = program.blocks
    for number, block in enumerate(blocks):
        if functions and block.function not in functions:
            start = number + 1
            continue
        size += len(block.steps)
        is_last = number + 1 == len(blocks)
        ends_function = is_last or blocks[number + 1].function != block.function
        if is_last or size >= 4 * BATCH or (ends_function and (functions or size >= BATCH)):
            yield range(start, number + 1)
            start, size = number + 1, 0


def checked_output(
    program: Program,
    proposed: Mapping[int, Result],
    constraints: Constraints,
    options: Options,
    renameable: Mapping[int, Renameable],
) -> tuple[dict[int, Result], Program]:
    """Write the text, and take back every change that the checker does not accept."""
    results = dict(proposed)
    while changed := {number for number, one in results.items() if one.plan or one.code}:
        plans = {number: results[number].plan for number in changed if results[number].plan}
        loops = {number: results[number].code for number in changed - plans.keys()}
        try:
            after = program.reread(rewrite(program, plans, renameable, loops))
        except AssemblyError as error:
            renamed = {number for number in changed if results[number].fallback}
            spanned = set() if loops else renamed & _spanned(program, error.statements)
            refused = spanned or set(loops) or renamed or changed
        else:
            found = differences(
                program, after, constraints, options.rename, options.reserve, bool(loops)
            )
            if not found:
                if loops:
                    from pocsnet.check.induction import with_loops_joined

                    after, _ = with_loops_joined(program, after)
                return results, after
            refused = {one.block for one in found if one.block in changed} or set(loops) or changed
        for number in refused:
            old = results[number]
            unproved = old._replace(verdict=Verdict.UNPROVED, plan=(), after=old.before)
            results[number] = old.fallback or unproved
    return results, program


def _spanned(program: Program, statements: Sequence[int]) -> set[int]:
    """The blocks between these statements and the labels that they name.

    Longer encodings there can put a label out of reach.
    """
    ends = {index: [index] for index in statements}
    for source, target, _ in program.labels.references:
        if source in ends:
            ends[source].append(target)
    stops = [block.stop for block in program.blocks]
    spans = (
        range(bisect_right(stops, min(at)), bisect_left(stops, max(at)) + 1) for at in ends.values()
    )
    return set().union(*spans)
