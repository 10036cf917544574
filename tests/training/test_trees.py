"""Training of the tree member."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoost
from helpers import make_orders
from sklearn.metrics import log_loss, roc_auc_score

from tabnova.core.members.ngrams import WHOLE_VALUE, get_ngram_kinds
from tabnova.inference.text_cache import FrozenStateCache
from tabnova.training.trees import trainer
from tabnova.training.trees.boosting import convert_catboost_model, fit_forest

pytestmark = pytest.mark.usefixtures("full_size_forests")


@pytest.mark.parametrize(("loss", "output_count"), [("RMSE", 1), ("Logloss", 2), ("MultiClass", 4)])
def test_converted_forest_matches_catboost(loss, output_count):
    X = np.random.default_rng(0).normal(size=(900, 5)).astype(np.float32).round(1)
    y = 3 + X[:, 0] * X[:, 1] if output_count == 1 else X[:, :output_count].argmax(1)
    model = CatBoost({"loss_function": loss, "iterations": 30, "silent": True, "allow_writing_files": False}).fit(X, y)
    output_indices = np.arange(output_count) if output_count > 2 else np.array([output_count - 1])
    outputs = convert_catboost_model(model, output_indices, output_count).predict(X)
    np.testing.assert_allclose(outputs[:, output_indices], model.predict(X).reshape(900, -1), atol=1e-5)


def test_trees_generalize_to_unseen_codes(make_classifier):
    rng = np.random.default_rng(0)
    grades = rng.choice(["QX", "QZ", "KX"], 500)
    X = pd.DataFrame({"part": [f"{rng.integers(999)}-{grade}{rng.integers(99)}" for grade in grades]})
    model = make_classifier(max_epochs=0).fit(X[:400], grades[:400])
    assert list(model.parts_) == ["trees"]
    assert model.score(X[400:], grades[400:]) > 0.95


@pytest.mark.parametrize(("structure", "rows_per_entity"), [("none", 1), ("groups", 6), ("duplicates", 3)])
def test_trees_get_out_of_fold_linear_outputs(make_regressor, monkeypatch, structure, rows_per_entity):
    rng = np.random.default_rng(0)
    entities = np.arange(600) // rows_per_entity
    names = np.array(["".join(rng.choice(list("abcdefgh"), 12)) for _ in range(600)])
    numbers = rng.random(600)
    X = pd.DataFrame({"name": names[entities], "x": numbers[entities] if structure == "duplicates" else numbers})
    y = rng.normal(size=600)[entities]
    training_sets = []

    def record_training_set(train, *arguments):
        training_sets.append(train)
        return fit_forest(train, *arguments)

    monkeypatch.setattr(trainer, "fit_forest", record_training_set)
    make_regressor(max_epochs=0).fit(X, y, groups=entities if structure == "groups" else None)
    assert [len(train.y) for train in training_sets] == [540, 600]
    assert all(np.corrcoef(train.inputs[:, -1], train.y)[0, 1] < 0.25 for train in training_sets)


def test_trees_are_not_refitted_on_the_users_validation_rows(make_classifier, orders):
    validation = make_orders(60, seed=1)
    model = make_classifier().fit(orders.X, orders.mood, X_val=validation.X, y_val=validation.mood)
    expected = log_loss(validation.mood, model.predict_proba(validation.X))
    assert model.validation_scores_["log_loss"] == pytest.approx(expected, abs=1e-4)


def test_ensemble_is_accurate_and_trees_do_not_change_the_network(fitted_classifier, make_classifier, orders):
    test = make_orders(200, seed=1)
    member_metrics = fitted_classifier.parts_
    assert roc_auc_score(test.mood, fitted_classifier.predict_proba(test.X)[:, 1]) > 0.99
    assert member_metrics["trees"]["weight"] + member_metrics["network"]["weight"] == pytest.approx(1)
    network_only = make_classifier(trees=False).fit(orders.X, orders.mood)
    assert network_only.parts_["network"]["auroc"] == member_metrics["network"]["auroc"]
    assert list(network_only.parts_) == ["network"]


@pytest.mark.parametrize(("positive_weight", "expected_probability"), [(1, 0.25), (9, 0.75)])
def test_trees_use_sample_weight(make_classifier, positive_weight, expected_probability):
    X = pd.DataFrame({"noise": np.arange(400) * 0.37 % 1})
    y = np.random.default_rng(0).random(400) < 0.25
    model = make_classifier(max_epochs=0).fit(X, y, np.where(y, positive_weight, 1))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(expected_probability, abs=0.08)


def test_sample_weight_may_be_almost_zero(make_regressor, orders):
    sample_weight = 0.5 ** (np.arange(120) * np.r_[np.zeros(100), np.full(20, 3)])
    assert make_regressor().fit(orders.X, orders.tip, sample_weight).score(orders.X, orders.tip) > 0.8


def test_class_with_zero_weight_is_not_predicted(make_classifier, orders):
    model = make_classifier(class_weight={"north": 0}).fit(orders.X.drop(columns="shop"), orders.X["shop"])
    assert model.predict_proba(orders.X)[:, 1].max() < 0.2


def test_vocabulary_has_no_hash_of_values_that_never_repeat(make_classifier, orders):
    names = [None] * 30 + [f"patient {index}" for index in range(90)]
    model = make_classifier(max_epochs=0).fit(pd.DataFrame({"name": names}), orders.mood)
    (featurizer,) = model._fitted_model.members["trees"].linear_model.featurizers
    assert WHOLE_VALUE not in get_ngram_kinds(featurizer.ngram_hashes)


def test_frozen_layers_run_once_per_string_for_all_members(make_classifier, orders, monkeypatch):
    encoded_ids = []
    run_frozen_layers = FrozenStateCache._run_frozen_layers

    def record_string_ids(self, string_ids, packing):
        encoded_ids.extend(string_ids)
        return run_frozen_layers(self, string_ids, packing)

    monkeypatch.setattr(FrozenStateCache, "_run_frozen_layers", record_string_ids)
    model = make_classifier().fit(orders.X, orders.mood)
    assert len(encoded_ids) == len(set(encoded_ids))
    encoded_ids.clear()
    model.predict(orders.X)
    assert len(encoded_ids) == len(set(encoded_ids)) > 100
