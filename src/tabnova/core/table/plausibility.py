"""Comparison of two interpretations of the same cells, such as 1.25 and 1250, with a column's distribution at fit.

A cost is a negative log-likelihood, up to a constant.
"""

import numpy as np

from tabnova.core.table.numeric_stats import NumericStats

_MIN_COST_DIFFERENCE = 5.0  # a likelihood ratio of about 150
_OUT_OF_RANGE_COST = 8.0  # per factor of e, so a value of twice the maximum is decisive
_NON_INTEGER_COST = 5.5  # in a column of integers; decisive
_MIN_WINDOW_FRACTION = 0.01  # bounds the density term, so that it is not decisive for a single value
_MAX_DISSENT_FRACTION = 0.25
_MAGNITUDE_RANGE = (1e-300, 1e300)


def compute_range_costs(stats: NumericStats, values: np.ndarray) -> np.ndarray:
    """Return the cost of each value for being outside the range at fit, or fractional in a column of integers."""
    magnitudes = np.abs(values).clip(*_MAGNITUDE_RANGE)
    minimum, maximum = stats.knots[0], stats.knots[-1]
    bounds = np.log(np.clip([max(minimum, -maximum), max(maximum, -minimum)], *_MAGNITUDE_RANGE))
    distances = np.abs(np.log(magnitudes) - np.log(magnitudes).clip(*bounds))
    is_fractional = np.abs(magnitudes - magnitudes.round()) > 1e-6 * magnitudes  # allows for float32 rounding
    return _OUT_OF_RANGE_COST * distances + _NON_INTEGER_COST * (is_fractional & stats.is_integer)


def compute_density_costs(stats: NumericStats, values: np.ndarray) -> np.ndarray:
    """Return the range costs, plus a cost for having few training values within a factor of 2."""
    values = values.clip(-_MAGNITUDE_RANGE[1], _MAGNITUDE_RANGE[1])
    lower_ranks, upper_ranks = np.interp([values / 2, values * 2], stats.knots, stats.knot_ranks, left=0, right=1)
    window_fractions = np.abs(upper_ranks - lower_ranks).clip(_MIN_WINDOW_FRACTION)
    return compute_range_costs(stats, values) - np.log(window_fractions)


def choose_interpretation[T](costs_by_option: dict[T, np.ndarray]) -> T | None:
    """Return the one of two options that has a decisively lower total cost.

    Return None if neither has, or if many individual values decisively favor the other option.
    """
    best, other = sorted(costs_by_option, key=lambda option: costs_by_option[option].sum())
    differences = costs_by_option[other] - costs_by_option[best]
    if differences.sum() < _MIN_COST_DIFFERENCE:
        return None
    return best if np.mean(differences <= -_MIN_COST_DIFFERENCE) < _MAX_DISSENT_FRACTION else None
