"""A file's suffix decides on preprocessing and its folder on headers, so a new name matters."""

from collections.abc import Iterable
from pathlib import Path

from pocsnet.asm.assembler import Assembler, AssemblyError, assemble
from pocsnet.asm.collecting import read_definitions
from pocsnet.asm.comparison import difference
from pocsnet.asm.isa.target import Target
from pocsnet.asm.source import PREPROCESSED_SUFFIXES, Kind, lex, read_text
from pocsnet.cli.progress import tell
from pocsnet.errors import InputError


def refuse_other_meaning(
    text: str,
    old: Path,
    new: Path,
    isa: Target,
    assembler: Assembler,
    written: Iterable[Path | None] = (),
) -> None:
    """Before `text`, which is read as `old` is, is written to `new`."""
    why = misreading(text, old, new, isa, assembler)
    if why := why or _other_header(text, old, new, isa, assembler, written):
        raise InputError(why)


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
    source = lex(text, str(old), isa.syntax.comments, True)
    has_choice = any(one.word.startswith("#if") for _, one in source.select(Kind.PREPROCESSOR))
    if difference(with_cpp, without) or (has_choice and old.suffix != ".s"):
        return f"{new} would be another program, as its suffix decides on preprocessing; {advice}"
    return None


def _other_header(
    text: str,
    old: Path,
    new: Path,
    isa: Target,
    assembler: Assembler,
    written: Iterable[Path | None],
) -> str | None:
    """Why it would read other headers as `new`, even with the old folder last among its -I.

    The files that are `written` along with it are not yet what they will be.
    """
    is_preprocessed = assembler.cpp or old.suffix in PREPROCESSED_SUFFIXES
    if not is_preprocessed or assembler.expand or old.parent == new.parent or "include" not in text:
        return None
    source, own = lex(text, str(old), isa.syntax.comments, True), assembler.for_file(old)
    before, after = (read_definitions(source, isa, one).files for one in (own, own.for_file(new)))
    known = {read_text(path) for path in before}
    fresh = sorted(after - before)
    if fresh and after.isdisjoint(path.resolve() for path in written if path):
        for path in (path for path in fresh if read_text(path) not in known):
            return f"{new} would include {path}, which {old} does not; choose another folder"
    return None
