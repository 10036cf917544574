"""Validation of row and class weights."""

from typing import Any

import numpy as np
import pandas as pd

from tabnova.core.table.target import as_vector
from tabnova.core.utils.messages import format_value


def as_sample_weight(values: Any, row_count: int, parameter_name: str = "sample_weight") -> np.ndarray:
    """Return one finite, non-negative weight for each row. None gives every row the weight 1."""
    if values is None:
        return np.ones(row_count)
    weights = pd.to_numeric(as_vector(values, parameter_name, row_count), errors="coerce").astype(float)
    is_invalid = ~(np.isfinite(weights) & (weights >= 0))
    if is_invalid.any():
        index = is_invalid.argmax()
        raise ValueError(
            f"{parameter_name} must contain finite, non-negative numbers, but contains {format_value(weights[index])} "
            f"at position {index}. Correct that weight."
        )
    return weights
