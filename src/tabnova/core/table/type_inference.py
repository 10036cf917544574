"""Inference of a column's kind, format and statistics from its values."""

from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow.compute as pc

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.columns import COLUMN_KINDS, MIN_PARSED_FRACTION, NO_PATTERN, YES_PATTERN, ColumnSpec
from tabnova.core.table.date_conventions import (
    fill_serials,
    find_date_orders,
    find_date_separator,
    fit_date_conventions,
)
from tabnova.core.table.dates import DATE_PARTS, extract_date_part
from tabnova.core.table.decimal_separators import check_decimal_separator, infer_decimal_separator
from tabnova.core.table.numeric_stats import NumericStats
from tabnova.core.table.regex import fullmatch_strings
from tabnova.core.table.units import count_rows_by_unit, has_incompatible_units, infer_unit
from tabnova.core.utils.messages import format_value, format_values, warn_about_table

_MAX_TYPO_FRACTION = 0.01  # a format with at most this fraction of the cells is treated as a typing error
# A text column is categorical if up to this many frequent values fill MIN_PARSED_FRACTION of its non-missing cells.
_MAX_CATEGORIES = 64
_MIN_CATEGORY_ROWS = 10


def infer_column_spec(name: str, cells: EncodedColumn, kind: str | None = None) -> ColumnSpec:
    """Infer how to parse a column.

    `kind` is one of `COLUMN_KINDS`. If it is None, the kind is inferred from the values, never from their dtype.
    """
    if kind not in (None, *COLUMN_KINDS):
        raise ValueError(
            f"The kind of the column {format_value(name)} must be one of {format_values(COLUMN_KINDS)}, "
            f"but is {format_value(kind)}."
        )
    if kind == "ignored":
        return ColumnSpec(name, "ignored", cells.missing_count, reason="as asked")

    column = _infer_format(name, cells, kind)
    if column.kind == "text":
        column = replace(column, missing=cells.missing_count, unique_count=len(pc.unique(column.format_text(cells))))
        column = replace(column, category_hashes=_hash_frequent_categories(column, cells))
    else:
        column = fit_statistics(column, cells, is_kind_requested=kind is not None)

    if column.unique_count == 0:
        return ColumnSpec(name, "ignored", column.missing, reason="empty")
    # With missing values, a single unique value is a binary indicator.
    if column.unique_count == 1 and not column.missing:
        return ColumnSpec(name, "ignored", reason="constant")
    return column


def infer_numeric_spec(name: str, cells: EncodedColumn) -> ColumnSpec:
    """Return the spec that parses `cells` as numbers in their most frequent unit."""
    parsed = cells.parsed_numbers
    decimal = infer_decimal_separator(cells) or "."
    unit, has_multipliers = infer_unit(cells, parsed.get_values(decimal))
    is_certain = cells.decimal_hint is not None and cells.decimal_hint.is_certain
    is_grouped = parsed.valid_mask
    if is_grouped.any():
        is_grouped &= cells.match_pattern(r"\d,\d{3}" if decimal == "." else r"\d\.\d{3}")
    return ColumnSpec(
        name,
        "number",
        decimal=decimal,
        unit=unit,
        has_thousands_separator=bool(is_grouped.any()),
        is_decimal_assumed=not is_certain and 0 < parsed.ambiguous_mask.sum().item() == parsed.valid_mask.sum().item(),
        has_multipliers=has_multipliers,
    )


def has_numeric_strings(cells: EncodedColumn) -> bool:
    """Return whether `cells` are strings that would be inferred as a number column."""
    has_numbers = cells.is_string and bool(cells.parsed_numbers.valid_mask.any())
    return has_numbers and is_numeric_column(infer_numeric_spec("", cells), cells)


def is_numeric_column(column: ColumnSpec, cells: EncodedColumn) -> bool:
    """Return whether `cells` are quantities in one unit under the numeric spec `column`, and not codes or ids."""
    if not _is_mostly_parsed(cells, np.isfinite(column.parse_values(cells))) or has_mixed_units(column, cells):
        return False
    if not cells.is_string:
        return True
    row_count = cells.counts.sum()
    zero_padded_count = cells.counts[cells.match_pattern(r"^0\d+$")].sum()
    if zero_padded_count > _MAX_TYPO_FRACTION * row_count or (zero_padded_count and _infer_code_digits(cells)):
        return False
    long_id_count = cells.counts[cells.match_pattern(r"^\d{16,}(\.0+)?$")].sum()
    return bool(long_id_count <= row_count / 2)


def has_mixed_units(column: ColumnSpec, cells: EncodedColumn) -> bool:
    """Return whether the values have incompatible units, such as "3 min" and "3 Seasons"."""
    row_count = cells.counts[~cells.missing_marker_mask].sum()
    is_frequent = count_rows_by_unit(cells) > _MAX_TYPO_FRACTION * row_count
    return has_incompatible_units(column, list(compress(cells.parsed_numbers.unit_names, is_frequent)))


def _infer_format(name: str, cells: EncodedColumn, kind: str | None) -> ColumnSpec:
    """Return a spec without counts or statistics. Numbers are tried first, then dates, then text."""
    if kind is not None and kind.startswith("date-"):
        return fit_date_conventions(ColumnSpec(name, "date", date_order=kind.removeprefix("date-")), cells)
    if kind in (None, "number"):
        column = infer_numeric_spec(name, cells)
        if kind or is_numeric_column(column, cells):
            return column
    if kind in (None, "date") and (date_column := _infer_date_spec(name, cells, is_kind_requested=kind is not None)):
        return date_column
    strings = cells.canonical_strings.filter(~cells.missing_marker_mask)
    is_boolean = bool(fullmatch_strings(strings, f"{YES_PATTERN}|{NO_PATTERN}").all())
    return ColumnSpec(name, "text", yes_no=is_boolean, code_digits=_infer_code_digits(cells))


def _infer_date_spec(name: str, cells: EncodedColumn, is_kind_requested: bool) -> ColumnSpec | None:
    """Return None if the values are not dates, and a text spec if their order of day and month is ambiguous."""
    orders = find_date_orders(cells.parsed_dates)
    order = orders[0] if orders else None
    if not is_kind_requested:
        parsed_mask = np.isfinite(fill_serials(cells, cells.parsed_dates.get_seconds(order)))
        # Values that are also numbers, such as 2021 or 20210304, are dates only on request.
        if not (_is_mostly_parsed(cells, parsed_mask) and (parsed_mask & ~cells.parsed_numbers.valid_mask).any()):
            return None
    if len(orders) <= 1:
        column = ColumnSpec(name, "date", date_order=order, date_separator=find_date_separator(cells.parsed_dates))
        return fit_date_conventions(column, cells)
    message = (
        f"The dates in the column {format_value(name)}, such as {format_value(cells.unique_values[0])}, are "
        f"ambiguous: the order of day, month and year could be {' or '.join(orders)}. "
        f"Set it with --kind {repr(name)[1:-1]}=date-{orders[0]}, or with kinds= in Python."
    )
    if is_kind_requested:
        raise ValueError(message)
    warn_about_table(f"{message} The column is read as text.")
    has_unambiguous_dates = np.isfinite(cells.parsed_dates.unambiguous_seconds).any()
    return ColumnSpec(
        name, "text", date_separator="" if has_unambiguous_dates else find_date_separator(cells.parsed_dates)
    )


def fit_statistics(column: ColumnSpec, cells: EncodedColumn, is_kind_requested: bool) -> ColumnSpec:
    """Add the counts and numeric statistics to the spec of a number or date column."""
    if column.kind == "number":
        check_decimal_separator(column.name, cells)
    values = column.parse_values(cells)
    if column.kind == "number" and np.count_nonzero(count_rows_by_unit(cells)) > 1:
        # The scale of the other values, such as 0.45 among percentages, is chosen to match those in the column's unit.
        parsed = cells.parsed_numbers
        has_column_unit = (np.array(parsed.unit_names) == column.unit)[parsed.unit_indices] | column.has_multipliers
        reference_stats = {"": NumericStats.fit(values[has_column_unit])}
        values = replace(column, numeric_stats=reference_stats, is_decimal_assumed=False).parse_values(cells)
    unparsed_mask = column.find_unparsed(cells, values)
    if is_kind_requested and np.isnan(values).all() and unparsed_mask.any():
        example = format_value(cells.canonical_strings[int(unparsed_mask.argmax())])
        raise ValueError(
            f"No value of the column {format_value(column.name)}, such as {example}, is a {column.kind}. "
            "Choose another kind with --kind, or with kinds= in Python."
        )
    return replace(
        column,
        missing=cells.missing_count + int(cells.counts[cells.missing_marker_mask].sum()),
        unparsed_count=int(cells.counts[unparsed_mask].sum()),
        unique_count=len(np.unique(values[~np.isnan(values)])) + int(unparsed_mask.sum()),
        numeric_stats=_fit_numeric_stats(column.kind, cells.expand_to_rows(values, np.nan)),
    )


def _fit_numeric_stats(kind: str, values: np.ndarray) -> dict[str, NumericStats]:
    """Return the statistics of each feature. Constant date parts are omitted, except "time"."""
    if kind == "number":
        return {"": NumericStats.fit(values)}
    stats_by_part = {part: NumericStats.fit(extract_date_part(values, part)) for part in DATE_PARTS}
    return {part: stats for part, stats in stats_by_part.items() if part == "time" or len(stats.knots) > 1}


def _hash_frequent_categories(column: ColumnSpec, cells: EncodedColumn) -> list[int]:
    indices = np.flatnonzero(cells.counts >= _MIN_CATEGORY_ROWS)
    if len(indices) > _MAX_CATEGORIES or cells.counts[indices].sum() < MIN_PARSED_FRACTION * cells.counts.sum():
        return []
    categories = EncodedColumn(cells.unique_values.take(indices), np.arange(len(indices)))
    return np.unique(column.hash_categories(categories)).tolist()


def _infer_code_digits(cells: EncodedColumn) -> int:
    """Return the length of the digit strings if all have the same length and some have a leading zero, else 0."""
    digit_strings = cells.canonical_strings.filter(fullmatch_strings(cells.canonical_strings, r"\d+"))
    lengths = pc.unique(pc.utf8_length(digit_strings)).to_pylist()
    return lengths[0] if len(lengths) == 1 and fullmatch_strings(digit_strings, r"0\d+").any() else 0


def _is_mostly_parsed(cells: EncodedColumn, parsed_mask: np.ndarray) -> bool:
    """Return whether most rows and most unique values were parsed.

    Rows alone are not enough: a column with many "1" and a few "2-10" and "11-100" is categorical.
    """
    non_missing_mask = ~cells.missing_marker_mask
    has_enough_rows = cells.counts[parsed_mask].sum() >= MIN_PARSED_FRACTION * cells.counts[non_missing_mask].sum()
    has_enough_values = parsed_mask.sum() > (non_missing_mask & ~parsed_mask).sum()
    return bool(has_enough_rows and has_enough_values)
