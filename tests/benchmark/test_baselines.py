import math
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import make_orders

from tabnova.benchmark import boosting
from tabnova.benchmark.embeddings import EmbeddingCache
from tabnova.benchmark.features import collect_texts_to_embed
from tabnova.benchmark.models import BenchmarkJob, find_model
from tabnova.benchmark.protocol import score_classification, score_regression

TRAIN = make_orders(200)
TEST = make_orders(60, seed=1)


@pytest.fixture(autouse=True)
def limit_tree_count(monkeypatch):
    monkeypatch.setattr(boosting, "MAX_TREE_COUNT", 100)


@pytest.fixture(scope="module")
def embedding_cache(tiny_encoder, tmp_path_factory):
    cache = EmbeddingCache(tmp_path_factory.mktemp("embeddings") / "orders.parquet")
    cache.add_strings(collect_texts_to_embed(TRAIN.X, TEST.X), tiny_encoder)
    return cache


def make_target(orders, is_classification):
    if is_classification:
        return pd.Series(np.where(orders.X["price"] > 1500, "dear", orders.X["shop"]))
    return orders.tip


@pytest.mark.parametrize("is_classification", [True, False])
@pytest.mark.parametrize("model_name", ["catboost-e5", "xgboost-e5", "forest-e5", "xgboost-e5-tuned", "skrub"])
@pytest.mark.slow
def test_baseline_generalizes_to_test_rows(embedding_cache, model_name, is_classification):
    y_train = make_target(TRAIN, is_classification)
    y_test = make_target(TEST, is_classification).to_numpy()
    job = BenchmarkJob(
        X_train=TRAIN.X,
        y_train=y_train,
        X_test=TEST.X,
        is_classification=is_classification,
        seed=0,
        thread_count=1,
        budget_seconds=0.3,
        embedding_cache=embedding_cache,
        settings={},
    )
    values = find_model(model_name).run(job).values
    if is_classification:
        metrics = score_classification(y_test, np.unique(y_train), values)
    else:
        metrics = score_regression(y_test, values, y_train.to_numpy())
    assert metrics["score"] > 0.85


@pytest.mark.parametrize(
    ("booster", "min_cross_validation_seconds", "fold_count"),
    [(boosting.CATBOOST, math.inf, 1), (boosting.XGBOOST, 0, 5)],
    ids=["catboost", "xgboost"],
)
def test_tuning_starts_with_defaults_and_refits_on_all_rows(
    orders, monkeypatch, booster, min_cross_validation_seconds, fold_count
):
    monkeypatch.setattr(boosting, "MIN_CROSS_VALIDATION_SECONDS", min_cross_validation_seconds)
    fit_calls = []

    def record_and_fit(data, hyperparameters, fold, deadline):
        fit_calls.append((hyperparameters, len(fold.train_indices), len(fold.validation_indices)))
        return booster.fit(data, hyperparameters, fold, deadline)

    X = orders.X[["price", "items"]]
    data = boosting.BaselineData(X, orders.tip.to_numpy(), is_classification=False, seed=0, thread_count=1)
    _, details = replace(booster, fit=record_and_fit).fit_tuned(data, budget_seconds=1)
    assert [hyperparameters for hyperparameters, *_ in fit_calls[:fold_count]] == [{}] * fold_count
    assert details["folds"] == fold_count
    assert len(fit_calls) == details["trials"] * fold_count + 1
    assert fit_calls[-1] == (details["best"], 120, 0)


FAKE_AUTOGLUON = """
import pandas as pd

__version__ = "0.1"

class TabularPredictor:
    def __init__(self, label, problem_type, eval_metric, path, verbosity):
        assert (label, problem_type) == ("shop", "multiclass")

    def fit(self, train, time_limit, presets, **settings):
        assert (time_limit, presets) == (5, "medium")

    def predict_proba(self, test):
        return pd.DataFrame({name: test["mixed"] == name for name in ("south", "north", "café")})

    def model_names(self):
        return ["only"]
"""


def test_autogluon_runs_in_another_interpreter(tmp_path, monkeypatch):
    (tmp_path / "autogluon").mkdir()
    (tmp_path / "autogluon/tabular.py").write_text(FAKE_AUTOGLUON, "utf-8")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    X = pd.DataFrame({"mixed": ["north", "café", 7]})
    y = pd.Series(["south", "north", "café"], name="shop")
    job = BenchmarkJob(X, y, X, True, 0, 1, 5, None, {"presets": "medium"}, autogluon_python=sys.executable)
    prediction = find_model("autogluon").run(job)
    assert prediction.values.tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert prediction.versions["autogluon.tabular"] == "0.1"
