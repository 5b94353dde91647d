"""The version check that models and checkpoints share."""

from collections.abc import Mapping
from pathlib import Path

from pocsnet.errors import InputError


def check_format(path: Path, kind: str, metadata: Mapping[str, str], version: int) -> None:
    """Refuse a file unless its metadata's `pocsnet.KIND` is `version`."""
    found = metadata.get(f"pocsnet.{kind}")
    if found is None:
        raise InputError(f"{path}: not a {kind} that `pocsnet train` wrote")
    if found != str(version):
        raise InputError(
            f"{path}: {kind} format {found}, but this pocsnet reads format {version}; "
            "upgrade pocsnet, or train again"
        )
