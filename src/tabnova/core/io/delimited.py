"""Parsing of delimited text into rows, with recovery from stray quotes."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from statistics import mode
from typing import IO

from tabnova.core.io.dialect import Dialect, detect_dialect, read_sample_lines
from tabnova.core.io.header import NumberedRow, has_letters
from tabnova.core.io.options import ReadOptions
from tabnova.core.io.text_file import iter_lines
from tabnova.core.utils.messages import warn_about_table

_MAX_FIELD_CHARACTERS = 2**31 - 1
_MIN_ROWS_FOR_ROW_NAMES = 3

# A multiline record may be rows between two stray quotes if most of its lines resemble the file's other rows.
_MIN_ROW_LIKE_FRACTION = 0.75
_MIN_MERGED_LINES_SINGLE_COLUMN = 4
# After this many multiline records that are plainly text, a record of two lines resembles rows by chance.
_COMMON_MULTILINE_COUNT = 20
_DIGIT_PATTERN = re.compile(r"\d")


class DelimitedParser:
    """Parses a seekable text file. `iter_rows` can be called again, which invalidates its previous iterator."""

    def __init__(self, text: IO[str], source_name: str, options: ReadOptions) -> None:
        csv.field_size_limit(_MAX_FIELD_CHARACTERS)
        self._text = text
        self._source_name = source_name
        self._skip_rows = options.skip_rows or 0
        self._trusts_quotes = options.quotes is True
        self._stray_quote_lines: set[int] = set()
        self._sample_lines = read_sample_lines(text, options.skip_rows)
        self.dialect = detect_dialect(text, self._sample_lines, options)

        self._sample_rows: list[list[str]] = list(self.dialect.create_reader(self._sample_lines, strict=False)) or [[]]
        self._field_count = mode(map(len, self._sample_rows))
        data_rows = [row for row in self._sample_rows[1:] if len(row) == self._field_count]
        self._numeric_indices = [
            index
            for index, cells in enumerate(zip(*data_rows, strict=True))
            if sum(bool(_DIGIT_PATTERN.search(cell)) and "\n" not in cell for cell in cells) > len(cells) / 2
        ]

    def iter_rows(self) -> Iterator[NumberedRow]:
        """Yield each record with its line number. A quote that is not closed at the end of a field ends with its line.

        Raise a ValueError for a quoted field that could be several rows between two stray quotes.
        """
        buffer = _LineBuffer(islice(iter_lines(self._text), self._skip_rows, None))
        record_lines = buffer.record_lines
        reader = self.dialect.create_reader(buffer, strict=True)
        row_names_header = self._sample_rows[0] if self._has_row_names() else None
        line_number = self._skip_rows + 1
        previous_line = ""
        multiline_record_count = 0
        while True:
            try:
                row = next(reader)
            except StopIteration:
                break
            except csv.Error:
                row = None  # the reader starts a new record on its next call
            if row is not None and len(record_lines) > 1:
                is_chance_match = len(record_lines) == 2 and multiline_record_count >= _COMMON_MULTILINE_COUNT
                if self._trusts_quotes or is_chance_match or not self._resembles_merged_rows(row, record_lines):
                    multiline_record_count += 1
                elif self.dialect.delimiter == "\t":  # text rarely contains tabs
                    row = None
                else:
                    raise ValueError(
                        f"A quoted field from line {line_number} to line {line_number + len(record_lines) - 1} of "
                        f"{self._source_name} looks like several rows. If its quotes are stray, correct them or pass "
                        "--no-quotes. If it is one cell, pass --quotes."
                    )
            if row is None:
                buffer.rewind_to_second_line()
                row = _parse_malformed_line(record_lines[0].rstrip("\r\n"), self.dialect, self._field_count)
                self._stray_quote_lines.add(line_number)
            # Python's csv module ends lines with \r\r\n on Windows, unless the file is opened with newline="".
            if row or record_lines[0] != "\r\n" or not previous_line.endswith("\r"):
                yield line_number, ["", *row] if row == row_names_header else row
            line_number += len(record_lines)
            previous_line = record_lines[-1]
            record_lines.clear()

    def warn_about_stray_quotes(self, header_line_number: int) -> None:
        if line_numbers := [number for number in self._stray_quote_lines if number >= header_line_number]:
            warn_about_table(
                f"{self._source_name} has stray quotes in {len(line_numbers):,} rows, first at line "
                f"{min(line_numbers)}. Each of those lines is read as one row."
            )

    def _has_row_names(self) -> bool:
        """Return whether each row starts with a name that has no field in the header, as R's `write.table` writes."""
        header, *rows = self._sample_rows
        if len(rows) > _MIN_ROWS_FOR_ROW_NAMES:
            rows.pop()  # the sample can end inside a record
        if len(header) < 2 or not rows or any(len(row) != len(header) + 1 for row in rows):
            return False
        row_names, *columns = zip(*rows, strict=True)
        if len(set(row_names)) < len(rows) or not any(columns[-1]):
            return False
        if all(line.startswith('"') for line in self._sample_lines[:2]):
            return True
        if self.dialect.delimiter != ",":
            return len(rows) >= _MIN_ROWS_FOR_ROW_NAMES
        # The extra field could also result from an unquoted comma in each row's number or text.
        is_integer = [all(cell.removeprefix("-").isdecimal() for cell in column) for column in columns]
        has_split_cells = any(map(all, pairwise(is_integer))) or any(
            cell.startswith(" ") for row in csv.reader(self._sample_lines) for cell in row
        )
        return len(rows) >= _MIN_ROWS_FOR_ROW_NAMES and all(map(str.isdecimal, row_names)) and not has_split_cells

    def _resembles_merged_rows(self, row: list[str], lines: list[str]) -> bool:
        """Return whether the multiline record `row` would be several valid rows if its quotes were text."""
        if self._field_count == 1 and has_letters(row[0]):
            # Any line is a valid row, so the evidence is a long field or an inch mark, in a file without quoted cells.
            has_quoted_cells = any(line.startswith('"') and line != lines[0] for line in self._sample_lines)
            has_inch_mark = row[0][-1].isdecimal() and not lines[0].rstrip()[-1].isdecimal()
            return not has_quoted_cells and (has_inch_mark or len(lines) >= _MIN_MERGED_LINES_SINGLE_COLUMN)
        index = next(index for index, cell in enumerate(row) if "\n" in cell or "\r" in cell)
        split_rows = [line.split(self.dialect.delimiter) for line in re.split(r"\r\n?|\n", row[index])]
        split_rows[0][:0] = row[:index]
        split_rows[-1] += row[index + 1 :]
        is_row_like = [self._resembles_row(fields) for fields in split_rows if fields != [""]]
        return sum(is_row_like) >= max(2, _MIN_ROW_LIKE_FRACTION * len(is_row_like))

    def _resembles_row(self, fields: list[str]) -> bool:
        if len(fields) != self._field_count:
            return False
        # In prose, a space follows a comma. In a file's syntax, it does so either in the header too, or never.
        has_padded_header = f"{self.dialect.delimiter} " in self._sample_lines[0]
        if not has_padded_header and any(field.startswith(" ") for field in fields[1:]):
            return False
        has_digits = [bool(_DIGIT_PATTERN.search(fields[index])) for index in self._numeric_indices if fields[index]]
        if has_digits:
            return sum(has_digits) > len(has_digits) / 2
        return fields[1:] != [""] or self.dialect.delimiter != ","  # a line of prose can end in its only comma


class _LineBuffer:
    """An iterator over lines that retains those of the current record, so that parsing can restart inside it."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.record_lines: list[str] = []
        self._lines = lines
        self._pending_lines: deque[str] = deque()

    def __iter__(self) -> _LineBuffer:
        return self

    def __next__(self) -> str:
        if self.record_lines and self._pending_lines:
            # The rejected record also had an open quote here, so this one would fail on the same line as it did.
            # Failing now keeps the parsing time linear.
            raise csv.Error
        line = self._pending_lines.popleft() if self._pending_lines else next(self._lines)
        self.record_lines.append(line)
        return line

    def rewind_to_second_line(self) -> None:
        """End the current record after its first line, and yield its other lines again."""
        self._pending_lines.extendleft(reversed(self.record_lines[1:]))
        del self.record_lines[1:]


def _parse_malformed_line(line: str, dialect: Dialect, field_count: int) -> list[str]:
    """Split `line` at each delimiter, with unmatched quotes as text, unless only lenient parsing fits the header."""
    fields = line.split(dialect.delimiter)
    lenient_fields: list[str] = next(dialect.create_reader([line], strict=False))
    if len(fields) != field_count and len(lenient_fields) == field_count:
        return lenient_fields
    return [match[1].replace('""', '"') if (match := re.fullmatch(r' *"(.*)"', field)) else field for field in fields]
