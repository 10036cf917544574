"""The position of the quantile offsets in a regression model's outputs, which start with the predicted value."""

import numpy as np

QUANTILE_OFFSET_COUNT = 9


def get_quantile_offsets(outputs: np.ndarray) -> np.ndarray | None:
    """Return the quantile offsets, [rows, offsets], or None if `outputs` has none."""
    return outputs[:, 1 : 1 + QUANTILE_OFFSET_COUNT] if outputs.shape[1] > QUANTILE_OFFSET_COUNT else None
