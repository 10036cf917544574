import numpy as np
import pytest
from scipy.special import softmax

from tabnova import load
from tabnova.core.model.ensemble import EnsembleWeights


def test_weights_drop_a_noise_member_and_correct_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 3))
    y = (softmax(logits, 1).cumsum(1) < rng.random((5000, 1))).sum(1)
    member_outputs = {"network": 3 * logits, "trees": rng.normal(size=(5000, 3))}
    assert EnsembleWeights.fit(member_outputs, np.zeros(3), y, np.ones(5000)).member_weights == {
        "network": pytest.approx(1 / 3, abs=0.03),
        "trees": pytest.approx(0, abs=0.03),
    }


def test_weights_are_equal_without_validation_rows():
    member_outputs = dict.fromkeys(["network", "trees"], np.empty((0, 3)))
    weights = EnsembleWeights.fit(member_outputs, np.zeros(3), np.arange(0), np.ones(0))
    assert weights.member_weights == {"network": 0.5, "trees": 0.5}


@pytest.mark.parametrize(
    ("class_counts", "probabilities", "expected_floors"),
    [
        ([196, 4], [0.99, 0.01], [0, 0.01]),
        ([196, 4], [0.97, 0.03], [0, 0]),
        ([95, 95, 10], [0.7, 0.299, 0.001], [0, 0, 0.025]),
        ([9800, 200], [0.999, 0.001], []),
        ([20, 20], [0.9, 0.1], []),
    ],
)
def test_only_an_underpredicted_rare_class_gets_a_floor(class_counts, probabilities, expected_floors):
    weights = EnsembleWeights({"trees": 1.0}, np.log(class_counts / np.sum(class_counts)).tolist())
    weights = weights.fit_probability_floors(np.log([probabilities]), np.ones(1), np.array(class_counts))
    assert weights.probability_floors == pytest.approx(expected_floors)


def test_rare_class_has_a_mean_probability_near_its_frequency(make_classifier, tmp_path):
    X = np.random.default_rng(0).uniform(size=(700, 2))
    make_classifier(max_epochs=0).fit(X[:200], ["ok"] * 196 + ["fraud"] * 4).save(tmp_path / "model")
    model = load(tmp_path / "model")
    probabilities = model.predict_proba(X[200:])
    assert probabilities[:, 0].mean() == pytest.approx(0.02, abs=0.007)
    explanation = model.explain(X[200:205], label="fraud")
    log_odds = np.log(probabilities[:5, 0] / probabilities[:5, 1])
    np.testing.assert_allclose(explanation.baseline + explanation.contributions.sum(axis=1), log_odds, atol=1e-4)


def test_quantile_offsets_are_copied_from_the_member_that_has_them():
    weights = EnsembleWeights({"point": 0.5, "quantiles": 0.25}, prior_outputs=[0.0])
    outputs = weights.combine_outputs({"point": np.array([[2.0]]), "quantiles": np.array([[4.0, -1.0, 1.0]])})
    assert outputs.tolist() == [[2.0, -1.0, 1.0]]
