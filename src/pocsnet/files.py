"""Writing files so that an interruption or a full disk loses nothing."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path whose content takes the place of `path`'s once the block succeeds."""
    older, descriptor, is_stream = _inspected(path)
    target = Path(os.path.realpath(path))
    folder = Path(tempfile.gettempdir()) if is_stream else target.parent
    scratch = folder / f".pocsnet-{os.urandom(6).hex()}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch.touch(0o600 if older else 0o666, exist_ok=False)
        can_rename = not is_stream and (not older or _adopt(scratch, target, older))
        yield scratch
        if can_rename:
            scratch.replace(target)
        elif is_stream:
            # A descriptor keeps the position and the appending that the shell gave it.
            with (
                path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as f
            ):
                f.write(scratch.read_bytes())
        else:
            with target.open("r+b") as f:
                f.write(scratch.read_bytes())
                f.truncate()
    except OSError as error:
        if error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def refuse_unwritable(path: Path) -> None:
    """Raise what `replacing` would, before long work whose result could not be kept."""
    if not _inspected(path)[2]:
        folder = next(filter(Path.exists, Path(os.path.realpath(path)).parents))
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None


def _inspected(path: Path) -> tuple[os.stat_result | None, int | None, bool]:
    """What is there, the open file that it stands for, and whether it is a stream."""
    try:
        older = path.stat()
    except FileNotFoundError:
        return None, None, False
    if stat.S_ISDIR(older.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    descriptor = _descriptor(path)
    is_stream = descriptor is not None or not stat.S_ISREG(older.st_mode)
    if not is_stream and not is_writable(path):
        raise OSError(errno.EACCES, "the file is read-only", str(path))
    return older, descriptor, is_stream


def is_cpu_file(name: str) -> bool:
    """Whether the name of a CPU is a path, and not that of a shipped one."""
    return name.lower().endswith(".toml") or "/" in name


def cpu_lineage(cpu: str) -> Iterator[str | Path]:
    """The files that describe a CPU, then the name of the shipped one that they extend."""
    folder, seen = Path(), set()
    while is_cpu_file(cpu):
        import tomllib

        yield (path := folder / cpu)
        if (place := (os.path.realpath(path.parent), path.name)) in seen or not path.is_file():
            return
        seen.add(place)
        try:
            cpu, folder = str(tomllib.loads(path.read_text("utf-8-sig"))["extends"]), path.parent
        except (OSError, ValueError, RecursionError, KeyError):  # loading reports any error
            return
    yield cpu


def is_writable(path: Path) -> bool:
    """A file that nobody may write is read-only for the superuser too."""
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222)


def _adopt(scratch: Path, path: Path, older: os.stat_result) -> bool:
    """Give `scratch` the owner and permissions of `path`, if this user may."""
    fresh = scratch.stat()
    try:
        if (fresh.st_uid, fresh.st_gid) != (older.st_uid, older.st_gid):
            os.chown(scratch, older.st_uid, older.st_gid)
    except OSError:
        return False
    shutil.copystat(path, scratch)
    os.utime(scratch)
    return True


def _descriptor(path: Path) -> int | None:
    """The open file that a name such as /dev/stdout stands for."""
    while os.path.realpath(path.parent) != os.path.realpath("/dev/fd"):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)
