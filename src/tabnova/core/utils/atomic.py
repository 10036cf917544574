"""Atomic file writes: the destination is replaced completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MAX_PREFIX_LENGTH = 40  # characters; keeps a temporary file's name within the usual limit of 255 bytes


@contextmanager
def write_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary file in the directory of `path`, and rename it to `path` if the block raises no exception."""
    path = Path(path).resolve()
    temporary_path = _create_temporary_file(path)
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # the error for a full disk has no file name
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def check_writable(path: str | Path) -> None:
    """Raise the ValueError that `write_atomically` would raise for `path`, before any expensive work is done."""
    _create_temporary_file(Path(path).resolve()).unlink()


def _create_temporary_file(path: Path) -> Path:
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot write {path}: it is a directory or a device. Pass the path of a file.")
    temporary_path = path.with_name(f".{path.name[:_MAX_PREFIX_LENGTH]}.{secrets.token_hex(4)}.partial")
    try:
        temporary_path.touch(exist_ok=False)
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}. Pass a path in a writable directory.") from error
    return temporary_path
