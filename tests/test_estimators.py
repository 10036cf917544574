"""The estimators' compliance with scikit-learn's conventions, their parameter validation and their docstrings."""

import doctest
import pickle
import random
import tempfile

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_orders
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabnova import TabSTARClassifier, TabSTARRegressor, estimators

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "a weight of 2 and a repeated row make different batches",
}


@pytest.mark.filterwarnings("ignore::tabnova.TableWarning")
@parametrize_with_checks(
    [TabSTARClassifier(precision="fp32"), TabSTARRegressor(precision="fp32")],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check, tiny_encoder):
    check(clone(estimator).set_params(encoder=tiny_encoder, max_epochs=1))


@pytest.mark.slow
def test_pipeline_cross_validation_and_grid_search(make_classifier, orders):
    drop_column = FunctionTransformer(pd.DataFrame.drop, kw_args={"columns": "gift"})
    pipeline = make_pipeline(drop_column, make_classifier(trees=False))
    parallel_scores = cross_val_score(pipeline, orders.X, orders.mood, cv=2, n_jobs=2, scoring="neg_log_loss")
    serial_scores = cross_val_score(pipeline, orders.X, orders.mood, cv=2, scoring="neg_log_loss")
    np.testing.assert_allclose(parallel_scores, serial_scores, atol=1e-3)
    search = GridSearchCV(make_classifier(), {"trees": [False, True]}, cv=2, scoring="roc_auc")
    assert search.fit(orders.X, orders.mood).best_params_ == {"trees": True}


def test_pickle_round_trip(fitted_classifier, orders):
    expected = fitted_classifier.predict_proba(orders.X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted_classifier)).predict_proba(orders.X), expected)


@pytest.mark.parametrize("parameters", [{}, {"base": "paper"}, {"precision": "bf16"}])
def test_refit_with_the_same_seed_is_identical(make_classifier, orders, parameters):
    model = make_classifier(**parameters)
    expected = model.fit(orders.X, orders.mood).predict_proba(orders.X)
    model.fit(orders.X[["price"]].to_numpy(), orders.X["shop"])
    assert not hasattr(model, "feature_names_in_")
    np.testing.assert_array_equal(model.fit(orders.X, orders.mood).predict_proba(orders.X), expected)
    other_seed = make_classifier(random_state=1, **parameters).fit(orders.X, orders.mood)
    assert not np.allclose(other_seed.predict_proba(orders.X), expected)


@pytest.mark.parametrize("base", ["default", "paper"])
def test_fit_modifies_neither_its_arguments_nor_global_state(make_classifier, orders, base, capsys):
    def get_global_state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        torch_state = torch.get_rng_state().tolist()
        return random.getstate(), numpy_state[1].tolist(), numpy_state[2], torch_state, torch.get_num_threads()

    initial_state = get_global_state()
    sample_weight = np.arange(120.0)
    make_classifier(base=base).fit(orders.X, orders.mood, sample_weight).predict(orders.X)
    assert get_global_state() == initial_state
    pd.testing.assert_frame_equal(orders.X, make_orders().X)
    assert sample_weight.tolist() == list(range(120))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_epochs": -1}, "max_epochs == -1, must be >= 0"),
        ({"time_limit": 0}, "time_limit == 0, must be > 0"),
        ({"time_limit": "1m"}, "time_limit must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"trees": "no"}, "trees must be"),
        ({"device": "cuda:99"}, "not available"),
        ({"precision": "fp8"}, "precision must be"),
        ({"base": "best", "encoder": None}, "base must be one of"),
        ({"tuning": {"head": "full"}}, "tuning must be"),
        ({"base": "paper", "tuning": "frozen"}, "tuning freezes every component"),
        ({"max_tokens": 513}, "limit of 512"),
        ({"kinds": {"prise": "text"}}, "Did you mean 'price'"),
        ({"class_weight": {"glad": 2}}, "names 'glad'"),
        ({"random_state": -1}, "random_state must be"),
    ],
)
def test_error_names_the_invalid_parameter(make_classifier, orders, parameters, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(**parameters).fit(orders.X, orders.mood)


def test_unusable_temporary_directory_is_reported_before_training(make_classifier, orders, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    monkeypatch.setattr("tabnova.training.pipeline.load_checkpoint", None)
    with pytest.raises(OSError, match="Set TMPDIR"):
        make_classifier().fit(orders.X, orders.mood)


@pytest.mark.parametrize("estimator_type", [TabSTARClassifier, TabSTARRegressor])
def test_docstring_lists_every_parameter(estimator_type):
    assert [name for name in estimator_type().get_params() if f"\n{name} : " not in estimator_type.__doc__] == []


@pytest.mark.slow
def test_docstring_examples(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tabnova.storage.encoders.DEFAULT_ENCODER", tiny_encoder)
    monkeypatch.setattr("tabnova.training.network.config._MAX_EPOCHS", 1)
    results = doctest.testmod(estimators)
    assert results.attempted > 0
    assert results.failed == 0
