"""Column selection for wide tables, which is needed because the cost of attention is quadratic in the features."""

import numpy as np
import pyarrow.compute as pc

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.verbalize import VERBALIZER_PRESETS, count_features, verbalize_column

MAX_FEATURES = 200
_SAMPLE_ROW_COUNT = 10_000
_TARGET_BIN_LEVELS = [0.2, 0.4, 0.6, 0.8]  # the quantiles at which a regression target is binned
_MAX_FREE_TEXT_COLUMNS = 50
_MIN_FREE_TEXT_SPACES = 2  # on average, in a unique value


def select_informative_columns(
    columns: list[ColumnSpec],
    encoded_columns: list[EncodedColumn],
    y: np.ndarray,
    is_classification: bool,
    train_indices: np.ndarray,
) -> list[str]:
    """Return the names of the columns to keep, ranked by their association with `y` in the training rows."""
    rows = np.random.default_rng(0).permutation(train_indices)[:_SAMPLE_ROW_COUNT]
    y_levels = y[rows] if is_classification else np.searchsorted(np.quantile(y[rows], _TARGET_BIN_LEVELS), y[rows])
    pairs = list(zip(columns, encoded_columns, strict=True))
    scores = np.empty(len(columns))
    for index, (column, encoded) in enumerate(pairs):
        features = verbalize_column(column, encoded, VERBALIZER_PRESETS["short"])
        scores[index] = max(_compute_association(feature.value_ids[rows], y_levels) for feature in features)
    # A contingency table says nothing about values that never repeat, so free text is kept without a test.
    free_text_indices = [index for index, pair in enumerate(pairs) if _is_free_text(*pair)]
    scores[free_text_indices[:_MAX_FREE_TEXT_COLUMNS]] = np.inf
    ranking = np.argsort(-scores, kind="stable")
    is_selected = np.cumsum([count_features(columns[index]) for index in ranking]) <= MAX_FEATURES
    return [columns[index].name for index in ranking[is_selected]]


def _is_free_text(column: ColumnSpec, encoded: EncodedColumn) -> bool:
    if column.kind != "text" or len(encoded.unique_values) < encoded.counts.sum() / 2:
        return False
    return bool(pc.mean(pc.count_substring(encoded.canonical_strings, " ")).as_py() >= _MIN_FREE_TEXT_SPACES)


def _compute_association(x_levels: np.ndarray, y_levels: np.ndarray) -> float:
    """Return the chi-squared statistic as a z-score, so that it does not grow with the number of levels."""
    x_codes = np.unique(x_levels, return_inverse=True)[1]
    y_codes = np.unique(y_levels, return_inverse=True)[1]
    x_counts = np.bincount(x_codes)
    y_counts = np.bincount(y_codes)
    pair_codes, observed = np.unique(x_codes * len(y_counts) + y_codes, return_counts=True)
    expected = x_counts[pair_codes // len(y_counts)] * y_counts[pair_codes % len(y_counts)] / len(x_codes)
    chi_squared = (observed**2 / expected).sum() - len(x_codes)
    degrees_of_freedom = (len(x_counts) - 1) * (len(y_counts) - 1)
    return float((chi_squared - degrees_of_freedom) / np.sqrt(2 * degrees_of_freedom + 1))
