"""The predictive distribution in regression: its quantiles and its mean."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import make_orders
from hypothesis import given
from hypothesis import strategies as st

from tabnova.core.model.quantiles import QuantileCalibrator
from tabnova.core.table.target_transform import AsinhTransform


def test_intervals_have_nominal_coverage_and_widen_with_the_noise(make_regressor):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.uniform(0, 10, 3000), "site": rng.integers(2, size=3000)})
    is_noisy = (X["site"] == 1).to_numpy()
    y = (X["size"] + rng.normal(size=3000) * np.where(is_noisy, 3, 0.5)).to_numpy()
    model = make_regressor(max_epochs=6, learning_rate=1e-2, batch_size=96).fit(X[:2000], y[:2000])
    lower, upper = model.predict_quantiles(X[2000:], [0.05, 0.95]).T
    assert np.mean((lower <= y[2000:]) & (y[2000:] <= upper)) == pytest.approx(0.9, abs=0.04)
    widths = upper - lower
    assert widths[is_noisy[2000:]].mean() > 2.5 * widths[~is_noisy[2000:]].mean()


@pytest.mark.parametrize("sign", [1, -1])
def test_skewed_target_gets_an_unbiased_mean_and_median(make_regressor, sign):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=2500)})
    true_means = sign * 100 * np.exp(1.2 * X["size"].to_numpy())
    y = true_means * rng.lognormal(-0.18, 0.6, 2500)
    model = make_regressor(learning_rate=1e-2).fit(X[:2000], y[:2000])
    medians = model.predict_quantiles(X[2000:], [0.5])[:, 0]
    assert model.predict(X[2000:]).sum() / true_means[2000:].sum() == pytest.approx(1, abs=0.1)
    assert np.median(medians / true_means[2000:]) == pytest.approx(np.exp(-0.18), abs=0.1)
    assert np.abs(model.predict(X)).max() > np.abs(y).mean() + 3 * y.std()


@pytest.mark.parametrize("probability", [0.02, 0.1, 0.3])
def test_mean_of_a_two_valued_target_is_probability_times_size(probability):
    claims = np.where(np.arange(1000) < 100, 5000.0, 0.0)
    transform = AsinhTransform.fit(claims)
    transform = transform.fit_bias_coefficients(claims, np.ones(1000), 0.8 * transform.transform(claims).var())
    transformed_mean = probability * transform.transform(np.array([5000.0]))
    mean = transform.inverse_transform_mean(transformed_mean, np.zeros(1))
    assert mean == pytest.approx(probability * 5000, rel=0.02)


def test_mean_depends_on_each_rows_variance(make_regressor):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"metered": rng.integers(2, size=4000), "other": rng.random(4000)})
    y = 50 * rng.lognormal(0, np.where(X["metered"], 1.0, 0.05))
    predictions = make_regressor(max_epochs=6, learning_rate=1e-2, batch_size=128).fit(X, y).predict(X)
    means = pd.DataFrame({"predicted": predictions, "true": y}).groupby(X["metered"]).mean()
    # The result varies by about 7% between seeds. One variance for all rows would be 25% off in both groups.
    np.testing.assert_allclose(means["predicted"], means["true"], rtol=0.12)


def test_recurring_cases_get_their_means_and_narrow_intervals(make_regressor):
    rng = np.random.default_rng(0)
    prices = np.array([10, 20, 50, 100, 400, 2000])
    plans = rng.integers(6, size=1500)
    y = prices[plans] * rng.normal(1, 0.05, 1500)
    model = make_regressor().fit(pd.DataFrame({"plan": plans.astype(str) + "x"}), y)
    X = pd.DataFrame({"plan": [f"{plan}x" for plan in range(6)]})
    np.testing.assert_allclose(model.predict(X), prices, rtol=0.1, atol=5)
    np.testing.assert_allclose(model.predict_quantiles(X, [0.05, 0.95])[4], [367, 433], rtol=0.15)


@pytest.mark.parametrize("row_count", [3, 10, 200])
def test_mean_coverage_is_nominal_for_any_validation_size(row_count):
    is_covered = []
    for residuals in np.random.default_rng(0).normal(0, 0.3, (200, row_count + 100)):
        calibrator = QuantileCalibrator.fit(np.zeros((row_count, 1)), residuals[:row_count], np.ones(row_count))
        lower, upper = calibrator.compute_quantiles(np.zeros((1, 1)), np.array([0.05, 0.95]))[0]
        is_covered.append((lower <= residuals[row_count:]) & (residuals[row_count:] <= upper))
    assert np.mean(is_covered) == pytest.approx(0.9, abs=0.025)


@given(st.integers(0, 2**32), st.integers(0, 40), st.lists(st.floats(1e-9, 1 - 1e-9), min_size=1, max_size=6))
def test_quantiles_never_cross(seed, row_count, levels):
    rng = np.random.default_rng(seed)
    outputs = np.c_[rng.normal(size=50), rng.exponential(size=(50, 9)).cumsum(1) - 4]
    calibrator = QuantileCalibrator.fit(outputs[:row_count], rng.normal(size=row_count).round(), np.ones(row_count))
    quantiles = calibrator.compute_quantiles(outputs, np.array(levels))
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles[:, np.argsort(levels)]) >= 0).all()


@pytest.mark.parametrize("parameters", [{}, {"base": "paper"}, {"trees": False}, {"max_epochs": 0}])
@pytest.mark.parametrize("row_count", [12, 120])
def test_non_negative_target_gets_no_negative_quantile(make_regressor, orders, parameters, row_count):
    counts = np.random.default_rng(0).poisson(0.7, row_count)
    model = make_regressor(**parameters).fit(orders.X[:row_count], counts)
    quantiles = model.predict_quantiles(orders.X, [0.001, 0.95])
    assert quantiles.min() == 0
    assert 1 <= np.median(quantiles[:, 1]) < 6


@pytest.mark.parametrize("levels", [[], [0], [5, 95], ["median"], [[0.5]], [float("nan")], None])
def test_invalid_levels_are_rejected(fitted_regressor, orders, levels):
    with pytest.raises(ValueError, match="above 0 and below 1"):
        fitted_regressor.predict_quantiles(orders.X, levels)


def test_command_line_matches_predict_quantiles(run_cli, fitted_regressor, tmp_path):
    X = make_orders(20, seed=1).X
    X.to_csv(tmp_path / "rows.csv", index=False)
    fitted_regressor.save(tmp_path / "model")
    result = run_cli("predict", tmp_path / "model", tmp_path / "rows.csv", "--quantiles", "0.05,0.95")
    output = pd.read_csv(io.StringIO(result.out))
    assert list(output) == ["prediction", "quantile_0.05", "quantile_0.95"]
    np.testing.assert_allclose(output.iloc[:, 1:], fitted_regressor.predict_quantiles(X, [0.05, 0.95]), rtol=1e-5)
    assert fitted_regressor.predict_quantiles(X[:0]).shape == (0, 3)
