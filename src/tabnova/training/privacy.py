"""The steps of a fit that keep single training rows out of the model file. See also `tabnova.core.members.privacy`."""

from dataclasses import replace

import numpy as np

from tabnova.core.members.privacy import MIN_DISTINCT_ROWS, find_exposed_values
from tabnova.core.table.numeric_stats import NumericStats
from tabnova.core.table.schema import Schema
from tabnova.core.table.verbalize import VerbalizedTable
from tabnova.training.duplicates import Duplicates, separate_rows

_MAX_CATEGORY_COUNT = 12
_MIN_ROUNDED_MAGNITUDE = 1e6  # a number of seven or more digits may be a phone number or an account number
_MAX_ROUNDING_FRACTION = 0.1  # of the distance to the nearest knot, so that ranks and bins barely change


def get_distinct_row_ids(schema: Schema, duplicates: Duplicates) -> np.ndarray:
    """Return ids that are equal for the rows that count as one, when the frequency of a value is counted.

    Each row of a recurring case counts. So does each row if every column has few values, so that rows match by chance.
    """
    has_few_values = all(column.unique_count <= _MAX_CATEGORY_COUNT for column in schema.used_columns)
    return separate_rows(duplicates.set_ids, duplicates.is_recurring | has_few_values)


def find_distinct_rows(distinct_row_ids: np.ndarray) -> np.ndarray:
    """Return a mask of the first row with each id."""
    mask = np.zeros(len(distinct_row_ids), bool)
    mask[np.unique(distinct_row_ids, return_index=True)[1]] = True
    return mask


def find_exposed_cells(table: VerbalizedTable, distinct_row_ids: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    """Return a mask [rows, features] of the cells of `row_indices` that an average over those rows would disclose."""
    row_counts = np.bincount(table.string_ids[find_distinct_rows(distinct_row_ids)].ravel(), None, len(table.strings))
    row_counts[table.static_string_ids] = MIN_DISTINCT_ROWS  # a numeric bin or a month's name is not a row's text
    masks = []
    for feature_ids in table.string_ids[row_indices].T:
        unique_ids, codes = np.unique(feature_ids, return_inverse=True)
        masks.append(find_exposed_values(row_counts[unique_ids])[codes])
    return np.stack(masks, axis=1)


def round_long_numbers(schema: Schema) -> Schema:
    """Return a schema whose number columns do not store the last digits of their long training values."""
    columns = [
        replace(column, numeric_stats={"": _round_stats(column.numeric_stats[""])})
        if column.kind == "number"
        else column
        for column in schema.columns
    ]
    return replace(schema, columns=columns)


def _round_stats(stats: NumericStats) -> NumericStats:
    """Round the knots and bin edges down, and the maximum also up, so that each stays in its bin."""
    stats = replace(stats, interpolated_edges=[])  # only the authors' checkpoints use them
    knots = np.array(stats.knots)
    with np.errstate(over="ignore"):
        gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    distances = np.minimum.reduce([gaps[:-1], gaps[1:], np.abs(knots)])
    steps = 10 ** np.floor(np.log10((_MAX_ROUNDING_FRACTION * distances).clip(1)))

    def round_values(values: list[float], function: np.ufunc) -> list[float]:
        value_steps = steps[np.searchsorted(knots, values, "right") - 1]
        with np.errstate(over="ignore"):
            rounded = function(values / value_steps) * value_steps
        is_rounded = (np.abs(values) >= _MIN_ROUNDED_MAGNITUDE) & (value_steps > 1) & np.isfinite(rounded)
        return np.sort(np.where(is_rounded, rounded, values)).tolist()

    rounded_knots = round_values(stats.knots, np.floor)
    maximum = round_values(stats.knots[-1:], np.ceil)
    bin_edges = round_values(stats.bin_edges[:-1], np.floor) + maximum
    if maximum == rounded_knots[-1:]:
        return replace(stats, bin_edges=bin_edges, knots=rounded_knots)
    knot_ranks = stats.knot_ranks + stats.knot_ranks[-1:]
    return replace(stats, bin_edges=bin_edges, knots=rounded_knots + maximum, knot_ranks=knot_ranks)
