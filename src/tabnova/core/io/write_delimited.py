"""CSV and TSV output that is safe to open in a spreadsheet application or to print to a terminal."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tabnova.core.io.output_rows import iter_header_and_rows
from tabnova.core.table.cells import format_cell
from tabnova.core.table.frame import Table
from tabnova.core.utils.messages import escape_control_characters

# Spreadsheet applications may skip leading whitespace, NUL and a byte order mark, and accept full-width operators.
_FORMULA_START = r"[\s\x00\ufeff]*[-+=@－＋＝＠]"
_FORMULA_PATTERN = re.compile(rf"[\t\r]|{_FORMULA_START}")
# A sign alone, or a signed number with separators, an exponent, a currency symbol or a percent sign.
_SIGNED_NUMBER_PATTERN = re.compile(r" *[-+](?:[$€£¥]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?(?: ?[%$€£¥])?)? *")


def write_delimited(path: Path, chunks: Iterator[Table], delimiter: str, is_raw: bool) -> None:
    """Write the chunks to the UTF-8 file `path`, as in `write_delimited_stream`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        write_delimited_stream(file, chunks, delimiter, is_raw)


def write_delimited_stream(file: IO[str], chunks: Iterator[Table], delimiter: str, is_raw: bool) -> None:
    """Write the chunks to `file`. Formulas are escaped unless `is_raw`, and control characters if it is a terminal."""
    default_writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    quoting_writer = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    # By default, the csv module quotes a carriage return only if `lineterminator` contains one. An application that
    # also splits at the other common delimiters would start a new cell inside an unquoted field.
    other_delimiters = ",;\t".replace(delimiter, "")
    quoting_pattern = re.compile(rf"\r|[{other_delimiters}]{_FORMULA_START}")
    is_terminal = file.isatty()

    def escape_cell(cell: Any) -> Any:
        if cell is None or isinstance(cell, int | float):
            return cell
        text = str(cell) if is_raw else _escape_formula(str(cell))
        return escape_control_characters(text) if is_terminal else text

    for row in iter_header_and_rows(chunks, format_cell):
        cells = list(map(escape_cell, row))
        needs_quotes = any(isinstance(cell, str) and quoting_pattern.search(cell) for cell in cells)
        (quoting_writer if needs_quotes else default_writer).writerow(cells)


def _escape_formula(text: str) -> str:
    is_formula = _FORMULA_PATTERN.match(text) and not _SIGNED_NUMBER_PATTERN.fullmatch(text)
    return f"'{text}" if is_formula else text
