"""The fitted model, its ensemble weights, quantile calibration and metrics."""
