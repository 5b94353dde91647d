"""Putting ccache in front of `pocsnet cc`, so that it keeps the scheduled objects."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import pocsnet
from pocsnet.cli.compiler import expanded
from pocsnet.files import cpu_lineage

_PREPROCESSED_ASSEMBLY = (".S", ".sx", "assembler-with-cpp")


def is_cached(words: Sequence[str]) -> bool:
    """Whether the compiler is behind ccache, and this call does not come from there."""
    program = Path(os.path.realpath(shutil.which(words[0]) or ""))
    return program.name == "ccache" and not os.getenv("CCACHE_DISABLE")


def ccache_environment(
    words: Sequence[str], cpu: str, named: Sequence[str | Path | None], scratch: Path
) -> dict[str, str]:
    """With this, ccache calls pocsnet again on a miss.

    `named` are the values of the other options that may name files on which the result depends.
    """
    own = [sys.executable, *sys.orig_argv[1 : -len(words)]]
    environment = dict(os.environ)
    # It knows nothing of what a prefix does, but keeps each namespace apart. Loading the CPU
    # would take longer than the whole of a hit.
    added = {
        "CCACHE_PREFIX": _prefix(scratch / "cc", f"CCACHE_DISABLE=1 exec {shlex.join(own)}"),
        "CCACHE_NAMESPACE": f"pocsnet-{_key(own, [*cpu_lineage(cpu), *named])}",
    }
    if any(word.endswith(_PREPROCESSED_ASSEMBLY) for word in expanded(words)):
        # A fence is a comment, so the preprocessor's output may be neither compiled nor looked up.
        # Its messages are part of that key. What remains is the key of the files' own bytes.
        unique = f"echo {os.urandom(16).hex()} >&2; exec"
        added["CCACHE_PREFIX_CPP"] = _prefix(scratch / "cpp", unique)
        environment.pop("CCACHE_NOCPP2", None)
        environment["CCACHE_CPP2"] = "1"
    return environment | {
        name: f"{value} {os.getenv(name, '')}".strip() for name, value in added.items()
    }


def _prefix(script: Path, command: str) -> str:
    """ccache takes each word of a prefix for a program, so the command goes into a script."""
    script.write_bytes(os.fsencode(f'#!/bin/sh\n{command} "$@"\n'))
    script.chmod(0o700)
    return str(script)


def _key(command: Sequence[str], named: Sequence[str | Path | None]) -> str:
    from hashlib import blake2b

    installed = Path(pocsnet.__file__).stat()
    host = os.uname().nodename if "native" in named else ""
    digest = blake2b(repr((command, installed.st_mtime_ns, host)).encode(), digest_size=12)
    for path in map(Path, filter(None, named)):
        for file in sorted(path.glob("*.onnx")) if path.is_dir() else [path] * path.is_file():
            digest.update(file.read_bytes())
    return digest.hexdigest()
