"""Prediction intervals for numbers outside the training range."""

import numpy as np
import pytest

from tabnova import TableWarning, load
from tabnova.core.model.extrapolation import ExtrapolationUncertainty


def test_std_is_the_distance_from_the_range_and_its_margin_times_the_slope():
    x = np.linspace(-2, 2, 101)
    z_scores = np.c_[x, np.zeros(101), np.full(101, np.nan)]
    rows = np.c_[[0, 2.3, np.nan, 12.4, -5.4], np.zeros(5), np.ones(5)]
    for y in (x / 2, -x / 2, np.abs(x) / 2):
        std = ExtrapolationUncertainty.fit(z_scores, y).compute_std(rows)
        np.testing.assert_allclose(std, [0, 0, 0, 5, 1.5])


def test_column_far_outside_the_training_range_is_reported(fitted_classifier, orders):
    with pytest.warns(TableWarning, match="values of the column 'price' are far outside its range"):
        fitted_classifier.predict(orders.X.assign(price=orders.X["price"] * 100))


def test_interval_contains_the_trend_far_outside_the_training_range(make_regressor, orders, tmp_path):
    X = orders.X[["price", "shop"]]
    make_regressor(max_epochs=1).fit(X, orders.tip).save(tmp_path / "model")
    rows = {"price": [1500, 30_000], "shop": ["south", "south"]}
    (inner_low, inner_high), (outer_low, outer_high) = load(tmp_path / "model").predict_quantiles(rows, [0.05, 0.95])
    assert 10 < inner_low < 20 < inner_high < 30
    assert outer_low < 305 < outer_high < 1000
