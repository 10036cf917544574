"""Selection of the records among the rows below a header.

Each record gets one prediction, so a row is skipped only on evidence that it is not a record.
"""

import re
from collections.abc import Callable, Iterator
from itertools import batched, chain, islice, repeat
from typing import Any

import numpy as np
import pandas as pd

from tabnova.core.io.header import (
    Header,
    NumberedRow,
    find_filled_indices,
    format_column_name,
    has_letters,
    starts_with_number,
)
from tabnova.core.table.cells import encode_column
from tabnova.core.table.frame import compute_chunk_size
from tabnova.core.utils.messages import format_value, warn_about_table

_UNITS_LOOKAHEAD_ROWS = 50
_UNIT = (
    r"[kMGTcdmµμn]?(?:[gmlLsVAWJNB]|Wh|Hz|Pa|mol|cal|bar)[23²³]?|[hdtK%‰$€£¥₹]|°[CF]?|deg ?[CF]?|ha|lbs?|oz|ft|in|mi"
    r"|mph|[mr]p[gm]|ppm|psi|mmHg|dB|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
    r"|(?i:(?:sec|second|min|minute|hr|hour|day|week|month|yr|year|pc|piece|unit|count|percent|met(?:er|re)"
    r"|lit(?:er|re)|gram|dollar|euro)s?)"
)
_UNIT_PATTERN = re.compile(rf"[\[(]?(?:in )?(?:{_UNIT})(?:/(?:{_UNIT}))*[\])]?")
_TOTAL_PATTERN = re.compile(r"(?i)\s*(grand )?(totals?|totale|totaal|sum|summe|gesamt):?\s*")
_MIN_SUMMED_ROWS = 2
_SUM_TOLERANCE = 1e-3  # relative, for rounded amounts
# A comment, a footnote, a Markdown fence, "(25 rows)" or "Source: ...".
_NOTE_PATTERN = re.compile(r"\s*([#*©]|```|\(\d+ \w|[^\W\d][\w ]*: )")


def iter_records(
    iter_rows: Callable[[], Iterator[NumberedRow]], header: Header, source_name: str
) -> Iterator[list[Any]]:
    """Yield the records below `header`, each with one cell per column. `iter_rows` returns all rows on each call."""

    def iter_data_rows(warn: Callable[[str], None]) -> Iterator[NumberedRow]:
        all_rows = ((line_number, row) for line_number, row in iter_rows() if line_number > header.line_number)
        rows = _drop_repeated_headers(_drop_units_row(all_rows, source_name, warn), header.names, source_name, warn)
        return _check_field_counts(rows, len(header.names), source_name, warn)

    column_count = len(header.names)
    held_rows: list[NumberedRow] = []  # a possible totals row, until a later row shows that it is not the last
    empty_row_count = 0  # of the consecutive rows without values, until a later row shows that they are not padding
    has_empty_records = False
    for line_number, row in iter_data_rows(warn_about_table):
        first_value = next((cell for cell in row if not isinstance(cell, str) or cell.strip()), "")
        if first_value == "" and (column_count > 1 or row != [""]):  # "" is an explicit missing value
            empty_row_count += 1
            continue
        yield from (held_row for _, held_row in held_rows)
        held_rows = []
        if isinstance(first_value, str) and _TOTAL_PATTERN.fullmatch(first_value):
            held_rows = [*repeat((line_number, [""] * column_count), empty_row_count), (line_number, row)]
        else:
            yield from repeat([""] * column_count, empty_row_count)
            yield row
        has_empty_records = has_empty_records or empty_row_count > 0
        empty_row_count = 0

    if held_rows:
        line_number, row = held_rows[-1]
        # Summing only now, in a second pass, costs nothing for a file without such a row.
        earlier_rows = (row for number, row in iter_data_rows(lambda message: None) if number < line_number)
        if _is_totals_row(held_rows[-1], earlier_rows, source_name):
            warn_about_table(f"Line {line_number} of {source_name} contains the totals of its columns, and is skipped.")
            return
        yield from (held_row for _, held_row in held_rows)
    # Spreadsheets pad a file with several empty rows, and editors add blank lines at the end.
    if column_count > 1 and (empty_row_count == 1 or has_empty_records):
        yield from repeat([""] * column_count, empty_row_count)
    elif empty_row_count:
        warn_about_table(f"The empty rows at the end of {source_name} are skipped as padding.")
    if column_count > 1 and (has_empty_records or empty_row_count == 1):
        warn_about_table(f"{source_name} has rows with every cell empty. Each is read as a record of missing values.")


def _drop_units_row(
    rows: Iterator[NumberedRow], source_name: str, warn: Callable[[str], None]
) -> Iterator[NumberedRow]:
    """Skip the first row if it has units of measurement above numeric columns, and no other values."""
    sample_rows = list(islice(rows, _UNITS_LOOKAHEAD_ROWS))
    if len(sample_rows) > 1:
        (line_number, first_row), *other_rows = sample_rows
        labels = {index: str(cell).strip() for index, cell in enumerate(first_row) if str(cell).strip(" -")}
        cells = [row[index] for _, row in other_rows for index in find_filled_indices(row) if index in labels]
        is_above_numbers = sum(map(starts_with_number, cells)) > 0.9 * len(cells)
        unit_count = sum(bool(_UNIT_PATTERN.fullmatch(label)) for label in labels.values())
        has_numbers = any(map(starts_with_number, labels.values()))
        if len(first_row) > 1 and is_above_numbers and unit_count > len(labels) / 2 and not has_numbers:
            warn(f"Line {line_number} of {source_name}, below the header, contains units and is skipped.")
            del sample_rows[0]
    return chain(sample_rows, rows)


def _drop_repeated_headers(
    rows: Iterator[NumberedRow], names: list[str], source_name: str, warn: Callable[[str], None]
) -> Iterator[NumberedRow]:
    """Skip the headers of concatenated files. In a single column, a cell that equals the name is a value."""
    keys = ["" if name.startswith("Unnamed: ") else name.casefold() for name in names]
    name_keys = set(keys) - {""}
    if len(keys) < 2:
        yield from rows
        return
    probe_index = next((index for index, key in enumerate(keys) if key), 0)
    line_numbers = []
    for line_number, row in rows:
        if len(row) >= len(keys) and format_column_name(row[probe_index]).casefold() in name_keys:
            row_keys = [format_column_name(cell).casefold() for cell in row[: len(keys)]]
            if row_keys == keys:
                line_numbers.append(line_number)
                continue
            if sorted(row_keys) == sorted(keys):
                raise ValueError(
                    f"Line {line_number} of {source_name} repeats the header with the columns in another order. "
                    "Give all rows the same column order."
                )
        yield line_number, row
    if line_numbers:
        warn(f"The header of {source_name} is repeated, first at line {line_numbers[0]}. Its copies are skipped.")


def _check_field_counts(
    rows: Iterator[NumberedRow], column_count: int, source_name: str, warn: Callable[[str], None]
) -> Iterator[NumberedRow]:
    """Skip trailing notes, and blank lines unless there is one column. Raise a ValueError for a wrong field count."""
    note: NumberedRow | None = None  # the first line of a note, which is valid only after the last record
    follows_blank_line = False
    for line_number, row in rows:
        if note is None and len(row) == column_count:
            yield line_number, row
        elif not find_filled_indices(row):
            if note is None and (len(row) > 1 or column_count == 1):
                yield line_number, [" " if column_count == 1 else ""] * column_count
        elif len(row) == 1 and (note or follows_blank_line or _NOTE_PATTERN.match(row[0])):
            note = note or (line_number, row)
        elif note is None and len(row) > column_count and not find_filled_indices(row[column_count:]):
            yield line_number, row[:column_count]
        else:
            invalid_line_number, invalid_row = note or (line_number, row)
            raise ValueError(
                f"Line {invalid_line_number} of {source_name} has {len(invalid_row)} fields, but the header has "
                f"{column_count}. Check that line for a stray quote, separator or line break. If the whole file is "
                "parsed incorrectly, check that the header names each column, or set --separator or --skip-rows."
            )
        follows_blank_line = not row
    if note:
        line_number, (text,) = note
        warn(f"{source_name} ends in a note, which is skipped from line {line_number}: {format_value(text)}.")


def _is_totals_row(last_row: NumberedRow, earlier_rows: Iterator[list[Any]], source_name: str) -> bool:
    """Return whether a row labeled "Total" has a column's sum. Raise a ValueError if it is unlike a record too."""
    line_number, row = last_row
    label_index, *indices = find_filled_indices(row)
    label = row[label_index]
    indices = [index for index in indices if row[index] != label]  # a merged label fills several cells
    if not indices or any(has_letters(row[index]) and not re.search(r"\d", str(row[index])) for index in indices):
        return False

    sums = np.zeros((2, len(indices)))
    nonzero_counts = np.zeros(len(indices))
    complete_indices = set(range(len(row)))
    for batch in batched(earlier_rows, compute_chunk_size(len(row)), strict=False):
        if any(earlier_row[label_index] == label for earlier_row in batch):
            return False
        complete_indices.intersection_update(*filter(None, map(find_filled_indices, batch)))
        amounts = _parse_amounts([earlier_row[index] for earlier_row in batch for index in indices])
        amounts = np.nan_to_num(amounts.reshape(2, len(batch), len(indices)))
        sums += amounts.sum(axis=1)
        nonzero_counts += np.count_nonzero(amounts[0], axis=0)
    is_summed = nonzero_counts >= _MIN_SUMMED_ROWS
    is_sum = np.isclose(_parse_amounts([row[index] for index in indices]), sums, rtol=_SUM_TOLERANCE).any(axis=0)
    match_count = (is_sum & is_summed).sum()
    lacks_values = is_summed.any() and not complete_indices <= set(find_filled_indices(row))
    # The sum of only two rows can match by chance.
    if match_count and (lacks_values or (match_count > is_summed.sum() / 2 and nonzero_counts.max() > 2)):
        return True
    if match_count or lacks_values:
        raise ValueError(
            f"Line {line_number} of {source_name}, {format_value(label)}, could be a record or a row of totals. "
            "Remove the line, or move it up if it is a record."
        )
    return False


def _parse_amounts(cells: list[Any]) -> np.ndarray:
    """Return the numbers in `cells` under a decimal point and a decimal comma, with the shape [2, cells]."""
    column = encode_column(pd.Series(cells, dtype=object))
    return np.array([column.expand_to_rows(column.parsed_numbers.get_values(mark), np.nan) for mark in ".,"])
