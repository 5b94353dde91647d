"""Which files may be parts of others, under any definitions."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from os.path import isfile, relpath
from pathlib import Path

from pocsnet.asm.assembler import Assembler
from pocsnet.asm.source import read_text

_SOURCES = frozenset(".s .sx .c .cc .cpp .cxx .h .hpp .inc".split())
# Group 1 is missing if a macro supplies the name.
_INCLUDE = re.compile(
    r"""(?:\.(?:include|incbin)|\#[ \t]*(?:include(?:_next)?|import|embed))\b[ \t]*
    (?:\\?["<]([^"<>\\\n]+)\\?[">])?""",
    re.I | re.X,
)


class _Includes:
    """All that some files include. `locate` lists what a name may mean in a given file."""

    def __init__(
        self, roots: Iterable[Path], locate: Callable[[str, Path], Iterable[Path]]
    ) -> None:
        self.includers: dict[Path, Path] = {}  # by the real path of each included file
        self.computing: Path | None = None  # a file that leaves a name to a macro
        self.paths = [*filter(isfile, roots)]
        seen = {path.resolve() for path in self.paths}
        for path in self.paths:  # it grows by what these include
            for name in _INCLUDE.findall(read_text(path)):
                self.computing = self.computing or (None if name else path)
                for found in filter(isfile, locate(name, path)):
                    self.includers.setdefault(real := found.resolve(), path)
                    self.paths += [] if real in seen else [found]
                    seen.add(real)

    def words(self, assembler: Assembler) -> Iterator[tuple[Path, set[str]]]:
        """What a macro could build a name from, by file; nothing if no macro builds one."""
        if self.computing:
            texts = ((path, read_text(path)) for path in self.paths)
            for path, text in ((self.computing, " ".join(assembler.define)), *texts):
                yield path, {*re.findall(r"[\w-]+", text), *re.findall(r"\w+", text)}


def read_by(
    sources: Collection[Path], among: Collection[Path], assembler: Assembler
) -> dict[Path, Path]:
    """Those of the files that the sources may include, each with a file that does so."""
    folders = {Path(), *(source.parent for source in sources), *assembler.header_folders}
    includes = _Includes(sources, lambda name, path: (at / name for at in {*folders, path.parent}))
    found = {path: includes.includers.get(path.resolve()) for path in among}
    if words := set[str]().union(*(each for _, each in includes.words(assembler))):
        folders.update(path.parent for path in includes.paths)
        for path in among:
            if any(_is_spelled(relpath(path, folder), words) for folder in folders):
                found[path] = found[path] or includes.computing
    return {path: includer for path, includer in found.items() if includer}


def _is_spelled(name: str, words: set[str]) -> bool:
    """Whether each part of a name is one of the words, or two of them pasted together."""
    return all(
        part in words or any(part[:at] in words and part[at:] in words for at in range(len(part)))
        for part in re.findall(r"\w+", name)
    )


def _is_source(path: Path, names: Collection[str]) -> bool:
    """Whatever its suffix, a text file is one if it includes a file of one of these names."""
    if path.suffix.lower() in _SOURCES:
        return True
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        if b"\0" in file.read(1024):
            return False
    return any(Path(name).name in names for name in _INCLUDE.findall(read_text(path)))


def included_files(folder: Path, among: Collection[Path], assembler: Assembler) -> dict[Path, Path]:
    """Those of the files that another file in the folder may include, each with one that does.

    Search paths differ from build to build, so here a file counts by its name alone.
    """
    by_name = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        by_name[path.name].append(path)
    names = {path.name for path in among}
    listed = assembler.header_folders
    includes = _Includes(
        (path for group in by_name.values() for path in group if _is_source(path, names)),
        lambda name, _: (*by_name[Path(name).name], *(at / name for at in listed)),
    )
    includers, stems = includes.includers, defaultdict(list)
    for path in among:
        stems[path.stem].append(path)
    for path, words in includes.words(assembler):
        for other in (other for stem in stems.keys() & words for other in stems[stem]):
            if other != path and includes.computing:
                includers.setdefault(other.resolve(), includes.computing)
    return {path: includers[path.resolve()] for path in among if path.resolve() in includers}
