"""Confidence intervals of the metrics, and metrics with too few rows."""

import numpy as np
import pytest
from scipy.stats import binomtest

from tabnova.analysis import confidence_intervals
from tabnova.analysis.confidence_intervals import ScoredRows


def score_perfectly(class_counts, **arguments):
    y_true = np.repeat(np.arange(len(class_counts)), class_counts)
    return ScoredRows(y_true, np.eye(len(class_counts))[y_true], **arguments).estimate_metrics()


@pytest.mark.parametrize("row_count", [400, 20_000])
def test_bootstrap_interval_matches_the_standard_error_of_a_mean(row_count, monkeypatch):
    monkeypatch.setattr(confidence_intervals, "_MAX_RESAMPLE_VALUES", 0)
    monkeypatch.setattr(confidence_intervals, "_MAX_BOOTSTRAP_VALUES", 1_500_000)
    y_true = (np.arange(row_count) % 5 > 0).astype(float)
    estimate = ScoredRows(y_true, np.zeros(row_count)).estimate_metrics()["mae"]
    assert (estimate.value, estimate.baseline) == pytest.approx((0.8, 0.32))
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * np.sqrt(0.16 / row_count), rel=0.15)


def test_accuracy_has_wilsons_interval():
    estimate = ScoredRows(np.array([0, 0, 0, 1]), np.tile([0.9, 0.1], (4, 1))).estimate_metrics()["accuracy"]
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(3, 4).proportion_ci(method="wilson"), abs=1e-4)


@pytest.mark.parametrize("class_counts", [[200, 6], [100, 100, 1]])
def test_perfect_auroc_on_few_positives_has_a_wide_interval(class_counts):
    estimate = score_perfectly(class_counts)["auroc"]
    assert 0.5 < estimate.low < 0.75
    assert estimate.value == estimate.high == 1


@pytest.mark.parametrize(
    ("class_counts", "arguments"),
    [
        ([2, 1], {}),
        ([200, 2], {}),
        ([12, 12], {"distinct_fraction": 1 / 6}),
        ([9, 9], {"sample_weight": 0.1 ** np.arange(18)}),
    ],
)
def test_auroc_needs_five_distinct_rows_of_each_class(class_counts, arguments):
    estimates = score_perfectly(class_counts, **arguments)
    assert np.isnan([estimates["auroc"].value, estimates["log_loss"].high]).all()
    assert estimates["accuracy"].low < 0.99
