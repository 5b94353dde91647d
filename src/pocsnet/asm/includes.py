"""Which files of a folder are parts of others, and so mean nothing on their own.

Search paths and conditionals differ from build to build, so a file counts by its name alone.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from pocsnet.asm.assembler import Assembler
from pocsnet.asm.source import read_text

_SOURCES = frozenset(".s .sx .c .cc .cpp .cxx .h .hpp .inc".split())
# Group 1 is missing if a macro supplies the name.
_INCLUDE = re.compile(
    r"""(?:\.(?:include|incbin)|\#[ \t]*include(?:_next)?)\b[ \t]*
    (?:\\?["<]([^"<>\\\n]+)\\?[">])?""",
    re.I | re.X,
)


def files_read_by(sources: Iterable[Path], assembler: Assembler) -> dict[Path, Path]:
    """The files that these name in includes, directly or not, each with one that names it."""
    found: dict[Path, Path] = {}
    waiting = [(path, path) for path in sources]
    for source, path in waiting:  # it grows by what these include
        folders = (Path(), source.parent, path.parent, *assembler.include)
        for name in filter(None, _INCLUDE.findall(read_text(path))):
            for other in {(folder / name).resolve() for folder in folders} - found.keys():
                if other.is_file():
                    found[other] = path
                    waiting.append((source, other))
    return found


def included_files(folder: Path, among: Collection[Path], assembler: Assembler) -> dict[Path, Path]:
    """Those of the files that another file in the folder may include, each with one that does."""
    by_name = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        by_name[path.name].append(path)
    waiting = [
        path for group in by_name.values() for path in group if path.suffix.lower() in _SOURCES
    ]
    includers: dict[str, Path] = {}
    computing, seen = None, set(waiting)
    for path in waiting:  # it grows by what these include
        for name in _INCLUDE.findall(read_text(path)) if path.is_file() else ():
            computing = computing or (None if name else path)
            includers.setdefault(Path(name).name, path)
            found = {*by_name.get(Path(name).name, ()), *(one / name for one in assembler.include)}
            waiting += sorted(found - seen)
            seen |= found
    if computing:
        stems = {path.stem: path for path in among}
        texts = ((path, read_text(path)) for path in waiting if path.is_file())
        for path, text in ((computing, " ".join(assembler.define)), *texts):
            for stem in stems.keys() & {*re.findall(r"[\w-]+", text), *re.findall(r"\w+", text)}:
                if stems[stem] != path:
                    includers.setdefault(stems[stem].name, computing)
    targets = {path.resolve(): includers[path.name] for path in seen if path.name in includers}
    return {path: targets[path.resolve()] for path in among if path.resolve() in targets}
