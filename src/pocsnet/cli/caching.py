"""Putting ccache in front of `pocsnet cc`, so that it keeps the scheduled objects."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import pocsnet


def is_cached(words: Sequence[str]) -> bool:
    """Whether the compiler is behind ccache, and this call does not come from there."""
    program = Path(os.path.realpath(shutil.which(words[0]) or ""))
    return program.name == "ccache" and not os.getenv("CCACHE_DISABLE")


def ccache_environment(
    words: Sequence[str], named: Sequence[str | Path | None], scratch: Path
) -> dict[str, str]:
    """With this, ccache calls pocsnet again on a miss.

    `named` are the values of the options that may name files on which the result depends.
    """
    own = [sys.executable, *sys.orig_argv[1 : -len(words)]]
    # ccache takes each word of a prefix for a program, so the options go into a script.
    (script := scratch / "pocsnet-cc").write_bytes(
        os.fsencode(f'#!/bin/sh\nCCACHE_DISABLE=1 exec {shlex.join(own)} "$@"\n')
    )
    script.chmod(0o700)
    # It knows nothing of what a prefix does, but keeps each namespace apart.
    added = {"CCACHE_PREFIX": script, "CCACHE_NAMESPACE": f"pocsnet-{_key(own, named)}"}
    settings = {name: f"{value} {os.getenv(name, '')}".strip() for name, value in added.items()}
    return os.environ | settings | {"CCACHE_COMMENTS": "1"}  # a fence is a comment


def _key(command: Sequence[str], named: Sequence[str | Path | None]) -> str:
    from hashlib import blake2b

    installed = Path(pocsnet.__file__).stat()
    host = os.uname().nodename if "native" in named else ""
    digest = blake2b(repr((command, installed.st_mtime_ns, host)).encode(), digest_size=12)
    for path in map(Path, filter(None, named)):
        for file in sorted(path.glob("*.onnx")) if path.is_dir() else [path] * path.is_file():
            digest.update(file.read_bytes())
    return digest.hexdigest()
