"""The zip archive of a model file. docs/model-file.md describes its entries."""

import errno
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from tabnova.core.formats.migrations import UnsupportedFormatError, has_member_arrays, migrate_model
from tabnova.core.formats.schema import ModelRecord, encode_record
from tabnova.core.members.base import Arrays
from tabnova.core.utils.atomic import write_atomically

# Entries are written uncompressed. The limit admits a file that another tool has recompressed, but not a zip bomb.
MAX_COMPRESSION_RATIO = 20


@dataclass(frozen=True)
class ModelArchive:
    """The contents of a model file, in the current format."""

    record: ModelRecord
    tokenizer_json: str
    network_weights: bytes  # in the safetensors format, for the backend to parse
    arrays: Arrays


def write_archive(path: str | Path, archive: ModelArchive) -> None:
    """Write a model file atomically."""
    arrays = {key: np.ascontiguousarray(array) for key, array in archive.arrays.items()}
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as zip_file:
        zip_file.writestr("model.json", encode_record(archive.record))
        zip_file.writestr("tokenizer.json", archive.tokenizer_json)
        zip_file.writestr("weights.safetensors", archive.network_weights)
        zip_file.writestr("fitted.safetensors", safetensors.numpy.save(arrays))


def read_archive(path: str | Path) -> ModelArchive:
    """Read a model file of any released format. Call it within `report_invalid_file`."""
    with open(path, "rb") as file:
        # The index of a zip archive is at its end, so a pipe is read into memory.
        entries = _read_entries(file if file.seekable() else io.BytesIO(file.read()))
    document = json.loads(_get_entry(entries, "model.json"))
    arrays = safetensors.numpy.load(_get_entry(entries, "fitted.safetensors")) if has_member_arrays(document) else {}
    record, arrays = migrate_model(document, arrays)
    tokenizer_json = _get_entry(entries, "tokenizer.json").decode()
    return ModelArchive(record, tokenizer_json, _get_entry(entries, "weights.safetensors"), arrays)


@contextmanager
def report_invalid_file(path: str | Path) -> Iterator[None]:
    """Add the path and a remedy to validation errors. Other exceptions are bugs, so they propagate unchanged."""
    try:
        yield
    except UnsupportedFormatError as error:
        raise ValueError(f"Cannot load {path}: {error}") from None
    except (ValueError, SafetensorError) as error:
        cause = (str(error) or type(error).__name__).splitlines()[0]
        raise ValueError(f"{path} is damaged, or is not a tabnova model ({cause}). Copy or fit it again.") from error


def _read_entries(file: BinaryIO) -> dict[str, bytes]:
    """Return the archive's entries by name, after verifying their checksums."""
    file_size = file.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(file) as zip_file:
            _check_unpacked_size(zip_file, file_size)
            return {name: zip_file.read(name) for name in zip_file.namelist()}
    except MemoryError, AttributeError, TypeError:
        raise
    except Exception as error:  # each decompressor has its own exception class
        # An invalid offset gives EINVAL. Any other error number is a failure of the storage, and not of the file.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise ValueError(str(error) or type(error).__name__) from error


def _get_entry(entries: dict[str, bytes], name: str) -> bytes:
    if name not in entries:
        raise ValueError(f"the entry {name} is missing")
    return entries[name]


def _check_unpacked_size(zip_file: zipfile.ZipFile, file_size: int) -> None:
    unpacked_size = sum(entry.file_size for entry in zip_file.infolist())
    if unpacked_size > MAX_COMPRESSION_RATIO * file_size:
        raise ValueError(
            f"it unpacks to {unpacked_size:,} bytes, past the limit of {MAX_COMPRESSION_RATIO} times its size"
        )
