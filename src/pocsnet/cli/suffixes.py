"""Compilers choose by a file's suffix whether to preprocess it, so a new name can change it."""

from pathlib import Path

from pocsnet.asm.assembler import Assembler, AssemblyError, assemble
from pocsnet.asm.comparison import difference
from pocsnet.asm.isa.target import Target
from pocsnet.asm.source import PREPROCESSED_SUFFIXES
from pocsnet.cli.progress import tell


def misreading(text: str, old: Path, new: Path, isa: Target, assembler: Assembler) -> str | None:
    """Why `text`, which is read as `old` is, would silently be another program if called `new`."""
    suffixes = {old.suffix, new.suffix}
    is_mixed = ".s" in suffixes and not suffixes.isdisjoint(PREPROCESSED_SUFFIXES)
    if not is_mixed or assembler.cpp or assembler.expand:
        return None
    assembler = assembler.for_file(old)
    advice = f"give it the suffix {old.suffix}, or give --cpp if both are preprocessed"
    try:
        with_cpp, without = (assemble(text, isa, assembler, way) for way in (True, False))
    except AssemblyError:  # the build will say so too
        tell(f"{new} assembles only in the way that {old} does; {advice}")
        return None
    if difference(with_cpp, without):
        return f"{new} would be another program, as its suffix decides on preprocessing; {advice}"
    return None
