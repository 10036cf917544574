"""Decoding of text files."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO

import chardet

from tabnova.core.utils.messages import warn_about_table

# Other legacy encodings need --encoding: a few accented letters do not distinguish them from Windows-1252.
_DETECTED_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_SAMPLE_PREFIX_BYTES = 1024
_SAMPLE_LINE_COUNT = 200
# In Windows-1252 text, few runs of non-ASCII bytes are long, or valid UTF-8 by chance.
_MAX_CHANCE_UTF8_FRACTION = 0.1
_LONG_RUN_BYTES = 4


@contextmanager
def open_text(file: IO[bytes], source_name: str, encoding: str | None) -> Iterator[IO[str]]:
    """Decode a seekable binary file, without newline translation. If `encoding` is None, detect it."""
    if encoding is None:
        encoding = _detect_encoding(file)
        if encoding == "cp1252":
            warn_about_table(
                f"{source_name} is not Unicode, and is read as Windows-1252. If it has another encoding, "
                "set --encoding."
            )
    try:
        errors = "replace" if codecs.lookup(encoding).name == "cp1252" else "strict"  # it has five undefined bytes
        text = io.TextIOWrapper(file, encoding, errors, newline="")
    except LookupError:
        raise ValueError(
            f"There is no encoding {encoding!r}. Set --encoding to a codec name, such as utf-8, utf-16 or cp1252."
        ) from None
    try:
        yield text
    except UnicodeError as error:
        raise ValueError(
            f"Line {_find_undecodable_line(file, encoding)} of {source_name} is not text in the encoding {encoding}. "
            "Correct that line, save the file as UTF-8, or set --encoding."
        ) from error
    finally:
        text.close()


def iter_lines(text: IO[str]) -> Iterator[str]:
    """Yield the lines from the start of `text`, without byte order marks, which concatenated files have several of."""
    text.seek(0)
    for line in text:
        yield line.removeprefix("\ufeff").removesuffix("\x1a")  # DOS programs end a file with Ctrl-Z


def _detect_encoding(file: IO[bytes]) -> str:
    # The prefix has any byte order mark (BOM). Only non-ASCII lines distinguish the other encodings, and the first
    # of them can be anywhere in the file.
    sample = file.read(_SAMPLE_PREFIX_BYTES)
    if sample.count(0) < len(sample) / 4:  # else UTF-16 or UTF-32, whose code units must stay aligned
        non_ascii_lines = (line for line in file if not line.isascii())
        sample += file.readline() + b"".join(islice(non_ascii_lines, _SAMPLE_LINE_COUNT))
    file.seek(0)
    result = chardet.detect(sample, max_bytes=len(sample) or 1, include_encodings=_DETECTED_ENCODINGS)
    # chardet classifies text with many control characters as binary, such as Hive's files delimited by \x01.
    encoding = codecs.lookup(result["encoding"] or "utf-8").name
    if encoding != "cp1252":
        return "utf-8" if encoding == "ascii" else encoding

    runs = re.findall(rb"[\x80-\xff]+", sample)
    utf8_run_count = sum(run.decode(errors="ignore").encode() == run for run in runs)
    long_run_count = sum(len(run) >= _LONG_RUN_BYTES for run in runs)
    if utf8_run_count > _MAX_CHANCE_UTF8_FRACTION * len(runs) or long_run_count > len(runs) / 2:
        return "utf-8"  # damaged UTF-8, or another script: decoding fails at the first invalid line
    return encoding


def _find_undecodable_line(file: IO[bytes], encoding: str) -> int:
    """Return the number of the first line that cannot be decoded."""
    file.seek(0)
    decoder = codecs.getincrementaldecoder(encoding)()
    line_number = 1
    for line_number, line in enumerate(file, 1):
        try:
            decoder.decode(line)
        except UnicodeError:
            return line_number
    return line_number
