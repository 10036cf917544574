"""Detection of columns whose format, range, categories or missing rate have changed since fit."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from tabnova.core.table.cells import NOT_AVAILABLE_PATTERN, EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.schema import Schema
from tabnova.core.utils.messages import format_value, warn_about_table

_MIN_EMPTY_ROWS = 10  # to report an empty column
# Unparsed values raise an error if they are the majority and reach this count, unless they were common at fit.
_MIN_UNPARSED_COUNT_FOR_ERROR = 5
_COMMON_UNPARSED_FRACTION = 0.25
_MIN_ROWS_FOR_ERROR = 100  # if the column had any unparsed value at fit
# They cause a warning if their fraction exceeds the fraction at fit by this factor.
_UNPARSED_WARNING_FACTOR = 3
# Categories that were rare or absent at fit cause a warning if they reach this row count and this fraction.
_MIN_NEW_CATEGORY_ROWS = 10
_MIN_NEW_CATEGORY_FRACTION = 0.3
# So do numbers that lie outside the range at fit by more than this multiple of its width.
_MAX_RANGE_EXCESS = 1


def _check_value_kinds(column: ColumnSpec, cells: EncodedColumn, unparsed_mask: np.ndarray) -> None:
    """Raise a ValueError for a date in a number column, or a number in a date column, such as a Unix time."""
    if column.kind == "date":
        mask = unparsed_mask & cells.parsed_numbers.valid_mask
    else:
        dates = cells.parsed_dates
        mask = unparsed_mask & (np.isfinite(dates.unambiguous_seconds) | dates.order_dependent_mask)
    if mask.any():
        raise ValueError(
            f"The column {format_value(column.name)} contained {column.kind}s at fit, but now contains "
            f"{format_value(cells.canonical_strings[int(mask.argmax())])}. Use the same format as at fit, or fit again."
        )


def _check_text_dates(column: ColumnSpec, cells: EncodedColumn) -> None:
    """Raise a ValueError if ambiguous dates, which the model learned as text, now have another format."""
    dates = cells.parsed_dates
    mask = np.isfinite(dates.unambiguous_seconds) | dates.order_dependent_mask & (
        dates.separators != column.date_separator
    )
    if mask.any():
        raise ValueError(
            f"The dates in the column {format_value(column.name)} were ambiguous at fit and were read as text, so "
            f"{format_value(cells.canonical_strings[int(mask.argmax())])} cannot be compared with them. Use the same "
            "format as at fit, or fit again with the kind 'date-dmy', 'date-mdy' or 'date-ymd'."
        )


class DriftMonitor:
    """Accumulates column statistics over the chunks of one call, and compares them with those at fit."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.row_count = 0
        self.non_missing_counts: Counter[str] = Counter()
        self.unparsed_counts: Counter[str] = Counter()
        self.other_format_counts: Counter[str] = Counter()  # of unparsed values with digits, if fit had none
        self.conventions: defaultdict[str, dict[str, Any]] = defaultdict(dict)  # see `EncodedColumn.conventions`
        self.new_category_counts: Counter[str] = Counter()
        self.out_of_range_counts: Counter[str] = Counter()
        self.examples: dict[str, str] = {}  # of an unparsed value or a new category

    def update(self, encoded_columns: list[EncodedColumn]) -> None:
        """Add one chunk. Raise a ValueError if most values of a number or date column no longer parse."""
        self.row_count += len(encoded_columns[0].codes)
        for column, cells in zip(self.schema.used_columns, encoded_columns, strict=True):
            self._update_column(column, cells)
            self._check_unparsed_count(column)

    def merge(self, other: DriftMonitor) -> None:
        """Add the counts of a monitor that saw later chunks."""
        self.row_count += other.row_count
        self.non_missing_counts += other.non_missing_counts
        self.unparsed_counts += other.unparsed_counts
        self.other_format_counts += other.other_format_counts
        self.new_category_counts += other.new_category_counts
        self.out_of_range_counts += other.out_of_range_counts
        self.examples = other.examples | self.examples

    def emit_warnings(self) -> None:
        """Emit at most one `TableWarning` per column. Call it after the last chunk."""
        for column in self.schema.used_columns:
            name = format_value(column.name)
            non_missing_count = self.non_missing_counts[column.name]
            new_count = self.new_category_counts[column.name]
            out_of_range_count = self.out_of_range_counts[column.name]
            min_new_count = max(_MIN_NEW_CATEGORY_ROWS, _MIN_NEW_CATEGORY_FRACTION * non_missing_count)
            max_unparsed_count = _UNPARSED_WARNING_FACTOR * self._get_fit_unparsed_fraction(column) * non_missing_count
            if column.unparsed_count:
                max_unparsed_count += 1  # one such value in a small batch is then expected
            if (
                self.row_count >= _MIN_EMPTY_ROWS
                and not non_missing_count
                and column.missing < self.schema.row_count / 2
            ):
                warn_about_table(f"The column {name} was mostly filled at fit, but is now missing in every row.")
            elif new_count >= min_new_count:
                warn_about_table(
                    f"{new_count:,} of the {non_missing_count:,} values of the column {name}, such as "
                    f"{self.examples[column.name]}, were rare or absent at fit. Spell the categories as at fit."
                )
            elif out_of_range_count >= min_new_count:
                minimum, *_, maximum = column.numeric_stats[""].bin_edges
                warn_about_table(
                    f"{out_of_range_count:,} of the {non_missing_count:,} values of the column {name} are far outside "
                    f"its range at fit, {minimum:g} to {maximum:g}, and the model does not extrapolate. Check their "
                    "unit, or fit again on such rows."
                )
            elif self.unparsed_counts[column.name] > max_unparsed_count:
                warn_about_table(f"{self._format_unparsed_message(column)} They are used as text, without a value.")

    def _update_column(self, column: ColumnSpec, cells: EncodedColumn) -> None:
        name = column.name
        marker_mask = cells.missing_marker_mask if column.numeric_stats else cells.match_pattern(NOT_AVAILABLE_PATTERN)
        self.non_missing_counts[name] += int(cells.counts[~marker_mask].sum())
        if column.category_hashes:
            is_new = ~np.isin(column.hash_categories(cells), column.category_hashes) & ~marker_mask
            self._count_values(self.new_category_counts, name, cells, is_new)
        if column.kind == "text":
            if column.date_separator:
                _check_text_dates(column, cells)
            return
        cells.conventions = self.conventions[name]
        values = column.parse_values(cells)
        if column.kind == "number":
            minimum, *_, maximum = column.numeric_stats[""].bin_edges
            margin = _MAX_RANGE_EXCESS * (maximum - minimum)
            is_out_of_range = (values < minimum - margin) | (values > maximum + margin)
            self.out_of_range_counts[name] += int(cells.counts[is_out_of_range].sum())
        unparsed_mask = column.find_unparsed(cells, values)
        if unparsed_mask.any() and not column.unparsed_count:
            _check_value_kinds(column, cells, unparsed_mask)
            self.other_format_counts[name] += int(cells.counts[unparsed_mask & cells.match_pattern(r"\d")].sum())
        self._count_values(self.unparsed_counts, name, cells, unparsed_mask)

    def _count_values(self, counts: Counter[str], name: str, cells: EncodedColumn, mask: np.ndarray) -> None:
        if mask.any():
            counts[name] += int(cells.counts[mask].sum())
            self.examples.setdefault(name, format_value(cells.canonical_strings[int(mask.argmax())]))

    def _check_unparsed_count(self, column: ColumnSpec) -> None:
        unparsed_count = self.unparsed_counts[column.name]
        # A value with digits is a quantity in another unit or format, and not a remark, so a single one is evidence.
        has_other_format = self.other_format_counts[column.name] > 0
        if (
            (not column.unparsed_count or self.row_count >= _MIN_ROWS_FOR_ERROR)
            and (has_other_format or unparsed_count >= _MIN_UNPARSED_COUNT_FOR_ERROR)
            and unparsed_count > self.non_missing_counts[column.name] / 2
            and self._get_fit_unparsed_fraction(column) < _COMMON_UNPARSED_FRACTION
        ):
            raise ValueError(f"{self._format_unparsed_message(column)} Use the same format as at fit, or fit again.")

    def _get_fit_unparsed_fraction(self, column: ColumnSpec) -> float:
        return column.unparsed_count / max(self.schema.row_count - column.missing, 1)

    def _format_unparsed_message(self, column: ColumnSpec) -> str:
        name = column.name
        unit = f" in {format_value(column.unit)}" if column.unit else ""
        return (
            f"The column {format_value(name)} contained {column.kind}s{unit} at fit, but "
            f"{self.unparsed_counts[name]:,} of its {self.non_missing_counts[name]:,} values, such as "
            f"{self.examples[name]}, cannot be parsed as {column.kind}s{unit}."
        )
