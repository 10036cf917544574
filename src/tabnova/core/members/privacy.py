"""The rule that keeps rare training text out of a model file. docs/model-file.md states what the file still holds."""

import numpy as np

# A value or an n-gram in fewer distinct rows is rare. docs/model-file.md has the accuracy at other thresholds.
MIN_DISTINCT_ROWS = 5
# Principal components nearly span the embeddings of a few values, and so show whether a given text was among them.
MIN_RARE_VALUES_FOR_PCA = 150


def find_exposed_values(distinct_row_counts: np.ndarray, min_count: int = MIN_DISTINCT_ROWS) -> np.ndarray:
    """Return a mask of the rare values, if there are fewer than `min_count` to conceal each other in a statistic.

    The embeddings of the frequent values, such as a missing value, are known, and can be subtracted from an average.
    """
    is_rare = distinct_row_counts < MIN_DISTINCT_ROWS
    return is_rare & (np.count_nonzero(distinct_row_counts[is_rare]) < min_count)
