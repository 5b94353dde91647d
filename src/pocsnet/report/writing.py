"""`--report`: every block as JSON, or as one page that needs no other file.

In both, each file's entry has a line of its own. So each compilation of a build can add its files
without parsing the blocks of the others.
"""

import base64
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from string import Template
from typing import Any

from pocsnet.files import replacing
from pocsnet.report.records import BlockRecord, FileRecord

FORMAT = 1
_PAGE = Path(__file__).parent / "page"
_TIMELINES = ("timeline_before", "timeline_after")
_FIGURES = ("before", "after", "bound")
_DATA = '<script id="data" type="application/json">'
# No string can hold these, since its quotation marks are escaped.
_FILES, _BLOCKS = ',"files":[', ',"blocks":'

Fields = dict[str, Any]


def is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def write_report(path: Path, records: Sequence[FileRecord], profile: str = "") -> None:
    """Write the report of one run, in the format that the suffix of `path` names."""
    _write(path, _settings(records, profile), [_line(one, is_page(path), {}) for one in records])


def add_to_report(path: Path, records: Sequence[FileRecord], profile: str, output: str) -> None:
    """Add the files of the compilation that writes `output`, in place of their older entries.

    A report that was made with other settings is started afresh.
    """
    settings = _settings(records, profile)
    added = [_line(one, is_page(path), {"output": output}) for one in records]
    with _locked(Path(os.path.realpath(path)).parent):
        lines: dict[tuple[str, str], str] = {}
        for line in (*_older_lines(path, settings), *added):
            head = _head(line)
            lines.pop((head["name"], ""), None)  # an entry that does not name its output
            lines[head["name"], head.get("output", "")] = line
        _write(path, settings, [lines[key] for key in sorted(lines)])


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The report itself is replaced by renaming, so a lock on it would be lost."""
    import fcntl

    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _older_lines(path: Path, settings: Fields) -> list[str]:
    if not path.is_file():
        return []
    text = path.read_text("utf-8", "replace")
    text = text.partition(_DATA)[2].partition("</script>")[0] if is_page(path) else text
    try:
        if f"{_FILES}\n" in text and text.rstrip().endswith("\n]}"):
            start, *lines, _ = text.rstrip().split("\n")
            older, lines = json.loads(start + "]}"), [line.removesuffix(",") for line in lines]
        else:  # from an earlier release, or laid out by another tool
            older = json.loads(text)
            lines = [_dumped(one) for one in older["files"]]
        # Options that a later release has added are missing, and were off.
        options = dict.fromkeys(settings["options"], False) | older["options"]
        found = {key: older.get(key) for key in (*settings, "profile")} | {"options": options}
    except (ValueError, LookupError, TypeError):
        return []
    return lines if found == {"profile": None} | json.loads(_dumped(settings)) else []


def _settings(records: Sequence[FileRecord], profile: str) -> Fields:
    first = records[0]
    settings = {"format": FORMAT, "cpu": first.cpu, "model": first.trust, "options": first.options}
    return settings | ({"profile": profile} if profile else {})


def _line(record: FileRecord, is_compact: bool, more: Fields) -> str:
    def spelled_out(block: BlockRecord) -> Fields:
        rows = ((key, getattr(block, key)) for key in _TIMELINES)
        return block._asdict() | {key: one and [row._asdict() for row in one] for key, one in rows}

    fields = {"name": record.name, **more, **_totals([one._asdict() for one in record.blocks])}
    fields |= {"hot": [one._asdict() for one in record.hot]} if record.hot else {}
    fields["blocks"] = [*map(BlockRecord._asdict if is_compact else spelled_out, record.blocks)]
    return _dumped(fields | ({"matrices": record.matrices} if is_compact else {}))


def _head(line: str) -> Fields:
    return json.loads(line[: line.index(_BLOCKS)] + "}")


def _totals(parts: Sequence[Fields]) -> dict[str, float]:
    return {key: round(sum(part[key] for part in parts), 2) for key in _FIGURES}


def _dumped(fields: Fields) -> str:
    """With nothing in it that could close the page's element."""
    return json.dumps(fields, separators=(",", ":")).replace("<", "\\u003c")


def _write(path: Path, settings: Fields, lines: Sequence[str]) -> None:
    heads = [_head(line) for line in lines]
    top = settings | _totals(heads)
    if "profile" in settings:
        hot = [one | {"file": head["name"]} for head in heads for one in head.get("hot", ())]
        top["ranking"] = sorted(hot, key=lambda one: -one["weighted_saving"])
    text = "\n".join([_dumped(top)[:-1] + _FILES, *[",\n".join(lines)] * bool(lines), "]}\n"])
    with replacing(path) as scratch:
        scratch.write_bytes((_page(text) if is_page(path) else text).encode())


def _page(data: str) -> str:
    """The user's text is only ever JSON data, which the script shows through `textContent`."""
    script, style, page = (
        (_PAGE / f"report.{kind}").read_text("utf-8") for kind in ("js", "css", "html")
    )
    digests = {"script_digest": _digest(script), "style_digest": _digest(style)}
    return Template(page).substitute(digests, script=script, style=style, data=data)


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
