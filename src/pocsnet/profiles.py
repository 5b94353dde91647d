"""Where a program spends its time, from `perf report --stdio` or from lines of "weight name".

A compilation that has no hot function loads only this much of the scheduler, so it imports little.
"""

import re
import subprocess
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pocsnet.errors import InputError

COLD_SHARE = 0.005  # the lightest functions are cold, as long as they add up to no more than this

_PERF_HEADER = re.compile(r"#\s+(Overhead|Children)\s")
# The symbol ends where the next column starts.
_PERF_ROW = re.compile(r"((?:\d+[.,]\d+%\s+)+)(?:.*?\s)??\[[.kugH]\] (.+?)(?:\s\s|\t|$)")
_PERF_LINE = re.compile(r"\n(?![ \t]{8})[ \t]*+([^\s#|-].*)")  # those of call graphs are indented
_PLAIN_LINE = re.compile(r"\n[^\S\n]*+([^\s#].*)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_WEIGHTED = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?|\d+,\d+(?=%))%?\s+([^\d\s].*)")
_MANGLED = ("_Z", "_R")


@dataclass(frozen=True)
class Profile:
    shares: Mapping[str, float]  # of the whole weight, for each hot name

    @property
    def checksum(self) -> str:
        return f"{zlib.crc32(repr(self.shares).encode()):08x}"

    def shares_of(self, symbols: Collection[str]) -> dict[str, float]:
        """For those of these symbols that are hot. perf prints C++ and Rust names demangled."""
        plain = _demangled([symbol for symbol in symbols if symbol.startswith(_MANGLED)])
        found = (
            (one, self.shares.get(one) or self.shares.get(plain.get(one, ""))) for one in symbols
        )
        return {symbol: share for symbol, share in found if share}

    def is_cold(self, path: Path) -> bool:
        """Whether an object or a compiler's assembly is known to define no hot function."""
        data = path.read_bytes()
        if not data.startswith(b"\x7fELF"):
            labels = re.findall(r'^"?([^\s":]+)"?:', data.decode(errors="replace"), re.M)
            return not self.shares_of(labels)
        try:
            listing = _output(["readelf", "--syms", "--wide", "--", str(path)])
        except (OSError, subprocess.CalledProcessError):
            return False
        return not self.shares_of(
            [line.rpartition(" ")[2] for line in listing if " UND " not in line]
        )


def read_profile(path: Path) -> Profile:
    weights: dict[str, float] = defaultdict(float)
    for name, weight in _rows(path):
        weights[name.partition("@@")[0]] += weight
    if not (total := sum(weights.values())):
        raise InputError(f"{path}: the profile gives no function any weight")
    hot, left = {}, total
    for name, weight in sorted(weights.items(), key=lambda item: -item[1]):
        if left <= COLD_SHARE * total:
            break
        hot[name], left = weight / total, left - weight
    return Profile(hot)


def _rows(path: Path) -> Iterator[tuple[str, float]]:
    text = _COLOUR.sub("", "\n" + path.read_text("utf-8-sig", "replace"))
    if text.startswith("\nPERFILE"):
        raise InputError(f"{path} is perf's raw data; give the output of `perf report --stdio`")
    header = _PERF_HEADER.search(text)
    is_perf = bool(header) or " [.] " in text
    for found in (_PERF_LINE if is_perf else _PLAIN_LINE).finditer(text):
        line = found[1].rstrip()
        if row := (_PERF_ROW if is_perf else _WEIGHTED).match(line):
            # With call graphs, the time in a function itself follows that with its children.
            columns = row[1].replace(",", ".").replace("%", "").split()
            is_first = header and header[1] == "Overhead"
            yield row[2], float(columns[0 if is_first else len(columns) // 2])
        else:
            number = text.count("\n", 0, found.end())
            wanted = "a row with a symbol" if is_perf else 'a "weight name" line'
            raise InputError(
                f"{path}:{number}: {line[:60]!r} is not {wanted}; a profile is the output of "
                "`perf report --stdio`, or lines such as `12.5 main`"
            )


def _demangled(symbols: list[str]) -> dict[str, str]:
    with suppress(OSError, subprocess.CalledProcessError):
        names = _output(["c++filt", "--no-params"], "\n".join(symbols)) if symbols else []
        return dict(zip(symbols, names, strict=False))
    return {}


def _output(command: list[str], text: str = "") -> list[str]:
    done = subprocess.run(command, input=text, capture_output=True, errors="replace", check=True)
    return done.stdout.splitlines()
