"""Temporary directories, with an error that names the setting if none can be created."""

import tempfile


def create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a new temporary directory, to use as a context manager."""
    try:
        return tempfile.TemporaryDirectory()
    except OSError as error:
        raise OSError(f"Cannot create a temporary directory ({error}). Set TMPDIR to a writable directory.") from error


def check_temporary_directory() -> None:
    """Raise the error of `create_temporary_directory`, before any expensive work is done."""
    create_temporary_directory().cleanup()
