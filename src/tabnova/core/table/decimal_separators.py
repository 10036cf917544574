"""The choice of a column's decimal separator, which decides whether "1,234" is 1234 or 1.234."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.numbers import DecimalHint, ParsedNumbers
from tabnova.core.table.plausibility import choose_interpretation, compute_range_costs
from tabnova.core.table.units import has_same_scale
from tabnova.core.utils.messages import format_value

if TYPE_CHECKING:
    from tabnova.core.table.columns import ColumnSpec

_MIN_INTEGER_COUNT = 10  # unique integers in a column, to conclude that its separator groups thousands
_MIN_THREE_DIGIT_COUNT = 3  # the same for integers from 100 to 999
_REMEDY = "Set --decimal ',' or --decimal '.' for a file, or pass the values as floats."


def compute_decimal_hints(
    numeric_columns: Mapping[str, EncodedColumn], proven_separators: Mapping[str, str], default: str | None
) -> dict[str, DecimalHint]:
    """Return what a table indicates about each of its columns of numeric strings.

    `proven_separators` has the separator of each column in which a value such as "2,5" has appeared. They take
    precedence over a column's integers, then come the other columns, and then `default`.
    """
    table_separators = set(proven_separators.values())
    table_separator = table_separators.pop() if len(table_separators) == 1 else default
    return {
        name: DecimalHint(proven_separators[name], is_certain=True)
        if name in proven_separators
        else DecimalHint(_infer_from_three_digit_integers(cells) or table_separator)
        for name, cells in numeric_columns.items()
    }


def infer_decimal_separator(cells: EncodedColumn) -> str | None:
    """Return the decimal separator of a training column, or None if it has ambiguous values and nothing decides."""
    parsed = cells.parsed_numbers
    hint = cells.decimal_hint or DecimalHint(parsed.decimal_separator or _infer_from_three_digit_integers(cells) or ".")
    if hint.separator or not parsed.ambiguous_mask.any():
        return hint.separator or "."
    integer_count = (~parsed.ambiguous_mask & (parsed.point_values % 1 == 0)).sum()
    return _get_grouping_convention(parsed) if integer_count >= _MIN_INTEGER_COUNT else None


def check_decimal_separator(name: str, cells: EncodedColumn) -> None:
    """Raise a ValueError if the decimal separator of a training column cannot be inferred."""
    if infer_decimal_separator(cells) is None:
        raise ValueError(
            f"The value {_format_example(cells)} in the column {format_value(name)} could contain a decimal separator "
            f"or a thousands separator. {_REMEDY}"
        )


def resolve_decimal_separator(column: ColumnSpec, cells: EncodedColumn) -> str:
    """Return the decimal separator for `cells`. Raise a ValueError if a value is ambiguous."""
    if not column.numeric_stats:  # during type inference
        return column.decimal
    hint = cells.decimal_hint
    if cells.parsed_numbers.ambiguous_mask.any():
        if separator := cells.reconcile_convention("decimal", _choose_separator(column, cells)):
            return separator
        raise ValueError(
            f"The column {format_value(column.name)} had the decimal separator {column.decimal!r} at fit, but its "
            f"values or their table now suggest another, so {_format_example(cells)} is ambiguous. {_REMEDY}"
        )
    earlier_separator = cells.reconcile_convention("decimal", None)
    if hint and hint.is_certain and earlier_separator not in (None, hint.separator):
        raise ValueError(
            f"Earlier rows of the column {format_value(column.name)} were read with the decimal separator "
            f"{earlier_separator!r}, but later rows use {hint.separator!r}. {_REMEDY}"
        )
    return column.decimal


def _choose_separator(column: ColumnSpec, cells: EncodedColumn) -> str | None:
    parsed = cells.parsed_numbers
    hint = cells.decimal_hint
    if hint and hint.is_certain:
        return hint.separator
    if parsed.decimal_separator:  # unlike the rows of a file, records need not share a locale
        return column.decimal if parsed.decimal_separator == column.decimal else None

    is_comparable = np.array([has_same_scale(name, column.unit) for name in parsed.unit_names])
    mask = parsed.ambiguous_mask & is_comparable[parsed.unit_indices]
    stats = column.numeric_stats[""]
    costs = {separator: compute_range_costs(stats, parsed.get_values(separator)[mask]) for separator in ".,"}
    best_separator = choose_interpretation(costs)
    if hint and hint.separator != column.decimal and best_separator:
        return best_separator
    if best_separator:
        return column.decimal if best_separator == column.decimal else None
    if hint and hint.separator:
        return column.decimal if hint.separator == column.decimal else None
    # The fit says nothing about a thousands separator that it has not seen. Python's own convention is the point.
    is_new_format = not column.has_thousands_separator and _get_grouping_convention(parsed) == column.decimal
    return None if is_new_format and (hint or column.decimal == ",") else column.decimal


def _infer_from_three_digit_integers(cells: EncodedColumn) -> str | None:
    """Return "," for "8.000" beside "950". A format that pads decimals with zeros would have written "950.000"."""
    parsed = cells.parsed_numbers
    if not parsed.ambiguous_mask.any():
        return None
    magnitudes = np.abs(parsed.point_values[~parsed.ambiguous_mask])
    is_padded = parsed.ambiguous_mask & cells.match_pattern(r"[.,]\d\d0")
    if (magnitudes >= 100).sum() < _MIN_THREE_DIGIT_COUNT or (magnitudes >= 1000).any() or not is_padded.any():
        return None
    return _get_grouping_convention(parsed)


def _get_grouping_convention(parsed: ParsedNumbers) -> str:
    """Return the decimal separator under which the first ambiguous value has a thousands separator."""
    index = parsed.ambiguous_mask.argmax()
    return "." if abs(parsed.point_values[index]) > abs(parsed.comma_values[index]) else ","


def _format_example(cells: EncodedColumn) -> str:
    return format_value(cells.unique_values[int(cells.parsed_numbers.ambiguous_mask.argmax())])
