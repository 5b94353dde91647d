"""The statements that GNU as and the bundled assembler both accept, but read differently.

They split a macro's arguments and resolve aliases by different rules, and in Intel syntax LLVM
drops a register or a scale that stands in parentheses. Most files are built with GNU as.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from pocsnet.asm.assembler import Assembler, AssemblyError, gnu_assembler
from pocsnet.asm.definitions import Definitions
from pocsnet.asm.probe import Probe, probe
from pocsnet.asm.source import Kind, Source, Statement
from pocsnet.asm.step import Step

_SUBSTITUTING = ("=", ".if", ".inc", ".intel_syntax")
_NOTHING = Statement(Kind.FENCE, "", "", "")


def disputed(
    source: Source, definitions: Definitions, opaque: Collection[int], probed: Probe
) -> Iterator[int]:
    """Nothing is, if the user has named an assembler, or if GNU as is missing or refuses."""
    words = {one.word for _, one in source.select(Kind.DIRECTIVE)}
    is_literal = not (source.preprocessed or source.mask(Kind.DEFINITION, Kind.TEMPLATE).any())
    if is_literal and not any(word.startswith(_SUBSTITUTING) for word in words):
        return
    if gnu := gnu_assembler(definitions.isa, definitions.assembler):
        with suppress(AssemblyError):
            theirs = _steps(source, definitions, opaque, gnu, probed.steps)
            for index, (one, other) in enumerate(zip(probed.steps, theirs, strict=True)):
                if one and one is not other and not (other and _effects(one) == _effects(other)):
                    yield index


def _steps(
    source: Source,
    definitions: Definitions,
    opaque: Collection[int],
    gnu: Assembler,
    ours: Sequence[Step | None],
) -> list[Step | None]:
    """What GNU as refuses under a conditional may be meant only for clang, and is left out."""
    try:
        return probe(source, definitions.isa, gnu, definitions, opaque).steps
    except AssemblyError as error:
        refused = set(error.statements)
        if not refused or refused.difference(opaque, definitions.conditional(source)):
            raise
    kept = [_NOTHING if at in refused else one for at, one in enumerate(source.statements)]
    found = probe(replace(source, statements=kept), definitions.isa, gnu, definitions, opaque)
    return [ours[at] if at in refused else step for at, step in enumerate(found.steps)]


def _effects(step: Step) -> tuple:
    """Without what depends on the choice of encoding, or of the way to build a constant."""
    accesses = [
        access._replace(offset=0) if step.symbolic else access
        for one in step.instructions
        for access in one.accesses
        if access.stores or not one.pc_relative
    ]
    return step.reads, step.writes, step.flow, step.barrier, step.trap, accesses
