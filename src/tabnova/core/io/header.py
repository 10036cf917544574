"""Detection of the header of a CSV file or sheet, below any comments and titles."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tabnova.core.table.frame import compute_chunk_size
from tabnova.core.utils.messages import format_value, warn_about_table

type NumberedRow = tuple[int, list[Any]]  # the row's first line number, and its cells, with "" for an empty cell

_LOOKAHEAD_ROWS = 200
_MAX_TITLE_ROWS = 20
_MIN_NAMED_FRACTION = 0.7  # a header names more than this fraction of the used columns
_LETTER_PATTERN = re.compile(r"[^\W\d_]")
_NUMBER_START_PATTERN = re.compile(r"\W*\d")
# A comment, a Markdown fence, or Excel's declaration of the delimiter. "#1" and "#tag" can be values.
_PREAMBLE_PATTERN = re.compile(r"#(\s|#|$|\w+:)|//|```|sep=")


@dataclass(frozen=True)
class Header:
    """The header row of a file."""

    names: list[str]
    line_number: int
    title: str | None = None  # the first text above the header, if the header's line was detected

    def warn_about_title(self, source_name: str) -> None:
        if self.title is not None:
            warn_about_table(
                f"The header of {source_name} is read from line {self.line_number}, below the title "
                f"{format_value(self.title)}. If that is wrong, set --skip-rows."
            )


def find_header(rows: Iterator[NumberedRow], source_name: str, skip_rows: int | None) -> Header:
    """Return the first non-empty row after `skip_rows` lines. If `skip_rows` is None, skip comments and titles."""
    rows = ((line_number, row) for line_number, row in rows if line_number > (skip_rows or 0))
    rows = ((line_number, row) for line_number, row in rows if find_filled_indices(row))
    first_row = next(rows, None)
    if first_row is None:
        raise ValueError(f"{source_name} is empty. It must have a header row followed by data rows.")
    sample_rows = [first_row]
    while skip_rows is None and is_preamble(_join_cells(sample_rows[-1][1])) and (next_row := next(rows, None)):
        sample_rows = [sample_rows[-1], next_row]
    sample_rows += islice(rows, min(_LOOKAHEAD_ROWS, max(compute_chunk_size(len(sample_rows[-1][1])), 3)))

    if skip_rows is None:
        if _starts_with_comment(sample_rows, source_name):
            del sample_rows[0]
        del sample_rows[: _count_title_rows(sample_rows, source_name)]
    line_number, _ = sample_rows[0]
    first_line_number, first_cells = first_row
    title = str(first_cells[find_filled_indices(first_cells)[0]]) if line_number > first_line_number else None
    return Header(_parse_column_names(sample_rows), line_number, title)


def find_filled_indices(row: list[Any]) -> list[int]:
    """Return the indices of the cells that are not blank."""
    return [index for index, cell in enumerate(row) if not isinstance(cell, str) or cell.strip()]


def has_letters(cell: Any) -> bool:
    return _LETTER_PATTERN.search(str(cell)) is not None


def starts_with_number(cell: Any) -> bool:
    return _NUMBER_START_PATTERN.match(str(cell)) is not None


def format_column_name(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _is_number(cell: Any) -> bool:
    return starts_with_number(cell) and not has_letters(cell)


def is_preamble(line: str) -> bool:
    return _PREAMBLE_PATTERN.match(line) is not None


def _join_cells(row: list[Any]) -> str:
    return ",".join(map(str, row))


def _starts_with_comment(rows: list[NumberedRow], source_name: str) -> bool:
    """Return whether the first row is a comment. A header can also start with "#", as in "#,name" or "# x,y"."""
    first_line = _join_cells(rows[0][1])
    if len(rows) < 2 or not (first_line.startswith("#") or is_preamble(first_line)):
        return False
    (line_number, first_row), (_, second_row) = rows[:2]
    if len(first_row) != len(second_row) or _names_numeric_column(rows[1:]):
        return True
    may_be_comment = is_preamble(first_line) and not any(map(starts_with_number, second_row))
    if may_be_comment and 1 < len(find_filled_indices(first_row)) == len(second_row):
        raise ValueError(
            f"Line {line_number} of {source_name} could be a comment or the header. Set --skip-rows {line_number} if "
            f"it is a comment, or --skip-rows {line_number - 1} if it is the header."
        )
    return may_be_comment


def _names_numeric_column(rows: list[NumberedRow]) -> bool:
    """Return whether the first row has text above a column of numbers, which shows that it is a header."""
    (_, header), *data_rows = rows
    return not _is_number(header[0]) and any(
        has_letters(name)
        and not starts_with_number(name)
        and sum(starts_with_number(row[index]) for _, row in data_rows if index < len(row)) > len(data_rows) / 2
        for index, name in enumerate(header)
    )


def _count_title_rows(rows: list[NumberedRow], source_name: str) -> int:
    """Return the index of the first row that names most of the used columns. A title fills only one or two."""
    typical_length = Counter(len(row) for _, row in rows).most_common(1)[0][0]
    fill_counts = Counter(index for _, row in rows for index in find_filled_indices(row) if index < typical_length)
    used_columns = {index for index, count in fill_counts.items() if count > 1}
    for row_index, (line_number, row) in enumerate(rows[:_MAX_TITLE_ROWS]):
        # The first column counts as named, because an index column often has no name.
        if len({0, *find_filled_indices(row)} & used_columns) <= _MIN_NAMED_FRACTION * len(used_columns):
            continue
        if row_index == 0 or _is_number(row[0]) or not any(map(has_letters, row)):
            return 0
        first_line_number, first_row = rows[0]
        has_gap = line_number > first_line_number + row_index
        if len(first_row) < len(row) and not has_gap and not _names_numeric_column(rows[row_index:]):
            raise ValueError(
                f"Line {line_number} of {source_name} could be the header below a title, or a record with unquoted "
                f"separators. Set --skip-rows {line_number - 1} if it is the header, or --skip-rows "
                f"{first_line_number - 1} if line {first_line_number} is."
            )
        return row_index
    return 0


def _parse_column_names(rows: list[NumberedRow]) -> list[str]:
    """Return the names in the first row. Trailing columns with no name and no value in `rows` are dropped."""
    _, header = rows[0]
    last_index = max(index for _, row in rows for index in find_filled_indices(row) if index < len(header))
    # Unnamed columns are named as in pandas.
    return [format_column_name(cell) or f"Unnamed: {index}" for index, cell in enumerate(header[: last_index + 1])]
