"""Sample weights in the validation scores, and weights of extreme magnitudes."""

import numpy as np
import pytest
from sklearn import metrics

from tabnova.core.model.metrics import compute_classification_metrics, compute_regression_metrics


def test_weighted_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=60)
    counts = rng.integers(1, 4, (60, 3))  # so that there are ties
    probabilities = counts / counts.sum(1, keepdims=True)
    weights = rng.exponential(size=60)
    assert compute_classification_metrics(y, probabilities, weights) == pytest.approx(
        {
            "auroc": metrics.roc_auc_score(y, probabilities, multi_class="ovr", sample_weight=weights),
            "accuracy": metrics.accuracy_score(y, probabilities.argmax(1), sample_weight=weights),
            "log_loss": metrics.log_loss(y, probabilities, sample_weight=weights),
        }
    )
    assert compute_regression_metrics(y, counts[:, 0], weights) == pytest.approx(
        {
            "r2": metrics.r2_score(y, counts[:, 0], sample_weight=weights),
            "rmse": metrics.root_mean_squared_error(y, counts[:, 0], sample_weight=weights),
            "mae": metrics.mean_absolute_error(y, counts[:, 0], sample_weight=weights),
        }
    )


def test_validation_scores_use_sample_weight_and_not_class_weight(make_classifier):
    X = {"shop": ["north", "south"] * 100}
    y = np.repeat(["a", "b"], 100)
    model = make_classifier(max_epochs=0, class_weight={"a": 1, "b": 2})
    model.fit(X, y, sample_weight=np.repeat([9, 1], 100))
    assert model.validation_scores_["accuracy"] == pytest.approx(0.9)


@pytest.mark.parametrize("rate", [-2, 2])
def test_fit_accepts_weights_beyond_the_range_of_float32(make_regressor, orders, rate):
    X = orders.X[["price"]].assign(day=np.arange(120) + 0.5)
    weights = np.exp(rate * np.arange(120.0))
    model = make_regressor(time_column="day", max_epochs=1).fit(X, orders.tip, sample_weight=weights)
    assert np.isfinite([*model.predict(X), *model.validation_scores_.values()]).all()
