"""`tabnova bench run`, which starts a process for each run."""

import json

import numpy as np
import pandas as pd
import pytest

from tabnova.benchmark.protocol import PROTOCOLS, score_regression

pytestmark = pytest.mark.slow


def read_result_lines(directory):
    return [json.loads(line) for line in (directory / "results.jsonl").read_text().splitlines()]


def test_run_appends_results_records_failures_and_skips_successful_runs(run_cli, tmp_path, tiny_encoder, orders):
    table_path = tmp_path / "orders.csv"
    orders.X.join(orders.tip).to_csv(table_path, index=False, sep=";", decimal=",")
    command = ["bench", "run", "--tables", table_path, "--target", "tip", "--out", tmp_path, "--splits", 1]
    command += ["--threads", 1]

    models = "skrub,sklearn.dummy:DummyClassifier+DummyRegressor,sklearn.svm.SVR"  # SVR accepts only numeric columns
    assert run_cli(*command, "--models", models).code == 1
    skrub_result, dummy_result, failed_result = read_result_lines(tmp_path)
    assert skrub_result["score"] > 0.7
    assert dummy_result["score"] <= 0
    assert (skrub_result["task"], skrub_result["rows"], skrub_result["split"]) == ("regression", [96, 24], 0)
    assert {"tabnova", "skrub"} <= set(skrub_result["versions"])
    assert failed_result["score"] is None
    assert failed_result["error"].startswith("TypeError: float() argument")

    settings = ["--set", f"encoder={tiny_encoder}", "--set", "max_epochs=1"]
    assert run_cli(*command, "--models", "skrub,tabnova-network", *settings).code == 0
    (network_result,) = read_result_lines(tmp_path)[3:]
    assert (network_result["model"], network_result["details"]["epochs"]) == ("tabnova-network", 1)
    assert 0 < network_result["details"]["fit_seconds"] < network_result["seconds"]
    assert network_result["coverage"] > 0.5
    assert "| sklearn.svm.SVR | 0 | TypeError: float()" in run_cli("bench", "report", tmp_path).out


def test_baseline_trains_on_clipped_target_and_is_scored_with_the_raw_targets_range(run_cli, tmp_path):
    table_path = tmp_path / "outliers.csv"
    y = np.where(np.arange(200) % 25 == 0, 1000.0, np.arange(200) % 17)
    pd.DataFrame({"x": np.arange(200) % 3, "y": y}).to_csv(table_path, index=False)
    options = ["--tables", table_path, "--target", "y", "--out", tmp_path, "--splits", 1]
    assert run_cli("bench", "run", *options, "--models", "sklearn.dummy:DummyRegressor").code == 0

    train_indices, test_indices = PROTOCOLS["small"].split_train_test(y, "regression", seed=0)
    y_train = y[train_indices]
    clipped_mean = np.minimum(y_train, y_train.mean() + 3 * y_train.std()).mean()
    expected = score_regression(y[test_indices], np.full(len(test_indices), clipped_mean), y_train)
    (result,) = read_result_lines(tmp_path)
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_autogluon_requires_the_interpreter_of_its_environment(run_cli, tmp_path):
    result = run_cli("bench", "run", "--models", "autogluon", "--out", tmp_path)
    assert result.code == 1
    assert "--autogluon-python" in result.err
