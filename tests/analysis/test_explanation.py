"""Explanations and embeddings, on synthetic tables with a known signal."""

import doctest
import json

import numpy as np
import pandas as pd
import pytest
from helpers import FILLER_WORDS, NEGATIVE_WORDS, POSITIVE_WORDS, make_orders
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from tabnova import TabSTARClassifier
from tabnova.analysis import explanation as explanation_module


def get_top_words(explanation):
    return explanation.words.groupby("row")["word"].first()


def test_informative_column_and_word_rank_first(fitted_classifier):
    test = make_orders(40, seed=1)
    explanation = fitted_classifier.explain(test.X)
    assert list(explanation.contributions) == list(test.X)
    assert explanation.importance.drop("review").max() < 0.1 * explanation.importance["review"]
    assert get_top_words(explanation).isin(POSITIVE_WORDS + NEGATIVE_WORDS).mean() > 0.9
    assert explanation.prediction.tolist() == fitted_classifier.predict(test.X).tolist()


@pytest.mark.slow
def test_pretrained_network_finds_informative_word_in_long_text():
    rng = np.random.default_rng(0)
    filler = [*FILLER_WORDS, "we", "it", "on", "at", "door", "van", "street", "paper", "tape", "week", "blue", "came"]
    y = rng.random(230) < 0.5
    notes = [rng.permutation([*rng.choice(filler, 30), "smashed" if is_broken else "there"]) for is_broken in y]
    X = pd.DataFrame({"note": map(" ".join, notes), "weight": rng.random(230), "depot": rng.choice(["a", "b"], 230)})
    explanation = TabSTARClassifier(trees=False, max_epochs=4).fit(X[:200], y[:200]).explain(X[200:212])
    assert explanation.importance[["weight", "depot"]].max() < 0.1 * explanation.importance["note"]
    assert explanation.words.groupby("row").size().max() < 14  # only a subset of the words is occluded
    assert (get_top_words(explanation)[y[200:212]] == "smashed").mean() > 0.9


def test_contributions_and_constant_baseline_sum_to_log_odds(fitted_classifier, orders):
    explanation = fitted_classifier.explain(orders.X[:30], label="sad")
    probabilities = fitted_classifier.predict_proba(orders.X[:30])
    total = explanation.baseline + explanation.contributions.sum(axis=1)
    np.testing.assert_allclose(total, np.log(probabilities[:, 1] / probabilities[:, 0]), atol=1e-4)
    assert np.ptp(explanation.baseline) < 1e-4
    assert set(explanation.prediction) == {"sad"}


def test_regression_contributions_are_in_target_units(fitted_regressor):
    X = make_orders(60, seed=1).X
    explanation = fitted_regressor.explain(X)
    contributions = explanation.contributions
    np.testing.assert_allclose(explanation.baseline + contributions.sum(axis=1), fitted_regressor.predict(X), atol=1e-4)
    assert np.ptp(explanation.baseline) < 1e-3
    assert np.polyfit(X["price"], contributions["price"], 1)[0] == pytest.approx(0.01, rel=0.15)
    by_shop = contributions["shop"].groupby(X["shop"]).mean()
    assert by_shop["north"] - by_shop["south"] == pytest.approx(10, rel=0.15)
    assert explanation.importance.drop(["price", "shop"]).max() < 0.5


def test_word_effect_equals_prediction_change_after_removal(fitted_regressor, orders):
    row = orders.X[:1].assign(review="The parcel was late, the box broken")
    effect = fitted_regressor.explain(row).words.set_index("word").at["the", "effect"]
    occluded_row = row.assign(review="parcel was late, box broken")
    expected = fitted_regressor.predict(row)[0] - fitted_regressor.predict(occluded_row)[0]
    assert effect == pytest.approx(expected, abs=1e-4)
    assert effect != 0


def test_word_splitting_keeps_combining_marks_and_apostrophes(fitted_classifier, orders):
    words = fitted_classifier.explain(orders.X[:1].assign(review="सामान खराब, didn’t")).words
    assert set(words["word"]) == {"सामान", "खराब", "didn't"}


def test_row_explanation_is_independent_of_batching(fitted_classifier, orders, monkeypatch):
    monkeypatch.setattr(explanation_module, "_BATCH_SIZE", 4)
    batched = fitted_classifier.explain(orders.X[:10])
    single = fitted_classifier.explain(orders.X[9:10])
    np.testing.assert_allclose(batched.contributions[9:], single.contributions, atol=1e-3)
    np.testing.assert_allclose(batched.words.query("row == 9")["effect"], single.words["effect"], atol=1e-3)


@pytest.mark.parametrize("parameters", [{"base": "paper"}, {"max_epochs": 0}, {"precision": "bf16", "trees": False}])
def test_explain_supports_multiclass_without_text_columns(make_classifier, orders, parameters):
    X = orders.X[["price", "bought"]].assign(constant=1)
    explanation = make_classifier(**parameters).fit(X, pd.qcut(X["price"], 6, labels=False)).explain(X[:20])
    assert explanation.words.empty
    assert explanation.importance["constant"] == 0 < explanation.importance["price"]


def test_explain_rejects_invalid_label_and_empty_table(fitted_classifier, fitted_regressor, orders):
    with pytest.raises(ValueError, match=r"label='angry' is not a class.*'happy', 'sad'"):
        fitted_classifier.explain(orders.X[:1], label="angry")
    with pytest.raises(ValueError, match=r"label='sad'.*regression model"):
        fitted_regressor.explain(orders.X[:1], label="sad")
    with pytest.raises(ValueError, match="0 rows"):
        fitted_classifier.explain(orders.X[:0])


def test_docstring_example_runs(tiny_encoder, monkeypatch):
    monkeypatch.setattr("tabnova.storage.encoders.DEFAULT_ENCODER", tiny_encoder)
    results = doctest.testmod(explanation_module)
    assert results.attempted
    assert not results.failed


def test_cli_explain_matches_python_api(run_cli, fitted_classifier, orders, tmp_path):
    table_path = tmp_path / "orders.csv"
    model_path = tmp_path / "model.tabnova"
    output_path = tmp_path / "explanation.csv"
    orders.X.assign(id=range(120)).to_csv(table_path, index=False)
    fitted_classifier.save(model_path)
    expected = fitted_classifier.explain(orders.X[:7])
    result = run_cli("explain", model_path, table_path, "--rows", 7, "--json", "--keep", "id", "-o", output_path)
    printed = json.loads(result.out)
    written = pd.read_csv(output_path)
    assert printed["importance"] == pytest.approx(expected.importance.to_dict(), abs=1e-4)
    assert [row["words"][0]["word"] for row in printed["rows"]] == get_top_words(expected).tolist()
    assert written["id"].tolist() == list(range(7))
    np.testing.assert_allclose(written["contribution_review"], expected.contributions["review"], atol=1e-4)
    assert run_cli("explain", model_path, table_path, "--rows", 7).out.splitlines()[1].startswith("review")


@pytest.mark.slow
def test_embeddings_cluster_rows_by_training_target(make_classifier):
    train = make_orders(300)
    test = make_orders(100, seed=1)
    labelers = [lambda X: X["price"] < 1500, lambda X: X["items"] < 3]
    for get_labels, get_unrelated_labels in (labelers, reversed(labelers)):
        model = make_classifier(max_epochs=10, learning_rate=5e-3, trees=False).fit(train.X, get_labels(train.X))
        embeddings = model.embed(test.X)
        accuracy = cross_val_score(KNeighborsClassifier(), embeddings, get_labels(test.X)).mean()
        unrelated_accuracy = cross_val_score(KNeighborsClassifier(), embeddings, get_unrelated_labels(test.X)).mean()
        assert accuracy > 0.9 > unrelated_accuracy
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(model.embed(test.X[5:6]), embeddings[5:6], atol=1e-4)
    assert model.embed(test.X[:0]).shape == (0, embeddings.shape[1])
