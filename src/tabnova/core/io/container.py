"""Transparent reading of compressed files and archives, and identification of file formats by their first bytes."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from tabnova.core.utils.messages import format_values

DECOMPRESSION_ERRORS = (EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error, zstd.ZstdError)

# The formats that a file's first bytes identify. The keys of unsupported formats are descriptions for messages.
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "tar": rb".{257}ustar(\0|  \0)",
    "parquet": rb"PAR1\x15",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "json": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"]*"\s*:',
    "an Arrow or Feather file": rb"ARROW1\0|FEA1",
    "an Avro file": rb"Obj\x01",
    "an HDF5 file": rb"\x89HDF",
    "an HTML or XML document": rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)\b",
    "an ORC file": rb"ORC[\0-\x08\x11]",
    "a NumPy file": rb"\x93NUMPY",
    "a PDF document": rb"%PDF-",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a",
    "an SPSS, Stata or SAS file": rb"\$FL[23]@|<stata_dta>|\0{12}\xc2\xea\x81\x60",
    "an SQLite database": rb"SQLite format 3\0",
}
_SIGNATURE_BYTES = 512
_DECOMPRESSORS: dict[str, Any] = {"gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open, "zstd": zstd.open}
_COMPRESSION_SUFFIX_PATTERN = re.compile(r"(\.(gz|gzip|bz2|xz|zst|zstd|snappy|zip|tar|tgz))+$")
_MAX_CONTAINER_DEPTH = 3
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}  # of xlsx, xlsb and ods
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv"], "delimited"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
    **dict.fromkeys([".jsonl", ".ndjson"], "json_lines"),
    ".json": "json",
}


@contextmanager
def open_content(path: Path, source_name: str) -> Iterator[tuple[Any, str]]:
    """Yield a seekable binary file with the decompressed content of `path`, and the name of the content's format.

    The format is identified by the first bytes, or else by the file extension, and defaults to "delimited".
    """
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        file_name = path.name
        for _ in range(_MAX_CONTAINER_DEPTH + 1):
            file_format = _match_signature(file)
            if file_format in _DECOMPRESSORS:
                file = stack.enter_context(_DECOMPRESSORS[file_format](file))
            elif file_format == "tar":
                tar_archive = stack.enter_context(tarfile.open(fileobj=file))
                file_name = _select_member([member.name for member in tar_archive if member.isfile()], source_name)
                file = tar_archive.extractfile(file_name)
            elif file_format == "zip":
                zip_archive = stack.enter_context(zipfile.ZipFile(file))
                if _WORKBOOK_MEMBERS.intersection(zip_archive.namelist()):
                    file.seek(0)
                    yield file, "workbook"
                    return
                file_name = _select_member([name for name in zip_archive.namelist() if name[-1:] != "/"], source_name)
                file = stack.enter_context(zip_archive.open(file_name))
            else:
                suffix_format = _get_suffix_format(file_name) or "delimited"
                is_json_lines = (file_format, suffix_format) == ("json", "json_lines")
                yield file, suffix_format if is_json_lines or file_format is None else file_format
                return
        raise ValueError(f"{source_name} has more than {_MAX_CONTAINER_DEPTH} layers of compression. Extract it.")


def _match_signature(file: Any) -> str | None:
    prefix = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, prefix, re.DOTALL)), None)


def _get_suffix_format(file_name: str) -> str | None:
    return _FORMATS_BY_SUFFIX.get(PurePosixPath(_COMPRESSION_SUFFIX_PATTERN.sub("", file_name.lower())).suffix)


def _select_member(member_names: list[str], source_name: str) -> str:
    """Return the archive's only table, ignoring hidden files. Next to another table, a JSON file is metadata."""
    file_names = [name for name in member_names if not PurePosixPath(name).name.startswith(".")]
    table_names = (
        [name for name in file_names if _get_suffix_format(name) not in (None, "json")]
        or [name for name in file_names if _get_suffix_format(name)]
        or file_names
    )
    if len(table_names) != 1:
        raise ValueError(
            f"{source_name} must contain exactly one table, but contains {format_values(table_names) or 'none'}. "
            "Extract the file to read."
        )
    return table_names[0]
