"""`pocsnet tune`."""

import math
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pocsnet.cli import arguments as shared
from pocsnet.cli.outputs import check_outputs
from pocsnet.cli.progress import announce_compilation, described_bar, tell
from pocsnet.errors import InputError
from pocsnet.options import Options, refuse_idle_reserve

if TYPE_CHECKING:
    from pocsnet.asm.assembler import Assembler
    from pocsnet.tune.tuner import Tuned

MOST_SHOWN = 5  # functions
LOGGED_STEPS = 4  # lines of progress, where there is no terminal


@click.command(short_help="Reorder a file by timing it on the CPU itself.")
@click.argument("source", metavar="INPUT", type=shared.PATH)
@shared.benchmark
@shared.output(required=True, help="Where the result goes; - for standard output.")
@click.option("--seconds", type=float, default=30, metavar="N", help="How long to search.")
@shared.functions
@shared.rules
@shared.seed()
@shared.reading
def tune(
    source: Path,
    bench: Path,
    cc: str,
    run: str,
    output: Path,
    seconds: float,
    assembler: "Assembler",
    **chosen: Any,
) -> None:
    """Reorder the hot blocks of INPUT so that a benchmark runs faster, and confirm the saving.

    Ctrl-C ends the search early, and keeps its result.
    """
    options = Options(**chosen)
    refuse_idle_reserve(options.rename, options.reserve)
    if not 0 < seconds < math.inf:
        raise InputError(f"--seconds must be a positive number, not {seconds:g}")
    check_outputs([source, bench], [output], {"the benchmark": [bench]}, assembler)
    text, name = shared.read_input(source)

    from pocsnet.asm.expansion import require_same
    from pocsnet.asm.source import encode
    from pocsnet.cli.new_names import refuse_other_meaning
    from pocsnet.files import refuse_unwritable, replacing
    from pocsnet.regions.program import read_program
    from pocsnet.tune.linking import Benchmark, Linker
    from pocsnet.tune.tuner import Tuner

    is_piped = str(output) == "-"
    if not is_piped:
        refuse_unwritable(output)
    announce_compilation()
    with tempfile.TemporaryDirectory(prefix="pocsnet-") as folder, _Display() as display:
        benchmark = Benchmark(bench, cc, run, assembler.include, assembler.define, assembler.cpp)
        linker = Linker(benchmark, Path(folder))
        before = linker.assemble(text, name)
        if not is_piped:
            refuse_other_meaning(text, source, output, linker.isa, assembler)
        program = read_program(text, name, linker.isa, assembler)
        if assembler.expand:  # the options of --cc may give the input another meaning
            require_same(before, linker.assemble(program.source.text, name), name)
        tuned = Tuner(program, linker, options).tune(before, seconds, display)
    if is_piped:
        sys.stdout.buffer.write(encode(tuned.text))
    else:
        with replacing(output) as scratch:
            scratch.write_bytes(encode(tuned.text))
    tell("\n".join(_summary(tuned, assembler.expand)))


def _summary(tuned: "Tuned", is_expanded: bool) -> list[str]:
    unchanged = f"the output is the input, {'only expanded' if is_expanded else 'unchanged'}"
    if not tuned.heat:
        return [f"no hot block has a second valid order; {unchanged}"]
    hottest = sorted(tuned.heat, key=tuned.heat.__getitem__, reverse=True)
    shares = [f"{name or '(no name)'} {tuned.heat[name]:.0%}" for name in hottest[:MOST_SHOWN]]
    lines = [f"timed {tuned.trials:,} candidates; share of the time: {', '.join(shares)}"]
    if tuned.unproved:
        lines.append(f"blocks left alone, as they could not be proved equivalent: {tuned.unproved}")
    if not (found := tuned.comparison):
        return [*lines, f"no faster order was found; {unchanged}"]
    if found.is_faster:
        lines.append(f"blocks changed and proved equivalent: {tuned.changed}")
    return [*lines, found.verdict + ("" if found.is_faster else f"; {unchanged}")]


class _Display(ExitStack):
    """Shows the saving so far. While the search runs, Ctrl-C only asks it to stop."""

    def __init__(self) -> None:
        super().__init__()
        self.is_stopped, self._logged = False, 0
        self._bar: Callable[[float, str], None] | None = None

    def begin(self) -> None:
        self.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._stop))
        if sys.stderr.isatty():
            self._bar = self.enter_context(described_bar())
        else:
            tell("searching")

    def advance(self, share: float, saving: float) -> None:
        description = f"saving so far {saving:.1%}"
        if self._bar:
            self._bar(share, description)
        elif self._logged < int(share * LOGGED_STEPS) < LOGGED_STEPS:
            self._logged = int(share * LOGGED_STEPS)
            tell(f"{share:.0%} of the time used; {description}")

    def finish(self) -> None:
        self.close()
        tell(
            "stopped; confirming the best result yet (Ctrl-C discards it)"
            if self.is_stopped
            else "confirming"
        )

    def _stop(self, number: int, frame: object) -> None:
        if self.is_stopped:
            raise KeyboardInterrupt
        self.is_stopped = True
