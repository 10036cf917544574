"""Prediction of a directory of Parquet files, in one process and on a Dask cluster."""

import io
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import make_orders


@pytest.fixture(scope="module")
def model_path(fitted_classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "model"
    fitted_classifier.save(path)
    return path


@pytest.fixture
def directory(tmp_path):
    path = tmp_path / "parts"
    path.mkdir()
    return path


def test_directory_is_read_as_one_table_in_natural_name_order(
    run_cli, model_path, directory, fitted_classifier, orders
):
    X = orders.X.assign(id=range(120), review=orders.X["review"].where(np.arange(120) >= 10))
    X[:10].assign(review=None).to_parquet(directory / "part-2.parquet")
    X[10:].astype({"items": float, "shop": "category"}).to_parquet(directory / "part-10.parquet", row_group_size=7)
    X[:0].to_parquet(directory / "part-11.parquet")
    (directory / "_SUCCESS").touch()
    predictions = pd.read_csv(io.StringIO(run_cli("predict", model_path, directory, "--keep", "id").out))
    assert predictions["id"].tolist() == list(range(120))
    np.testing.assert_allclose(predictions["proba_sad"], fitted_classifier.predict_proba(X)[:, 1], atol=1e-4)


def test_partition_keys_are_restored_as_columns(run_cli, model_path, directory, fitted_classifier, orders):
    X = orders.X.assign(id=range(120), shop=orders.X["shop"].where(np.arange(120) > 3))
    X.to_parquet(directory, partition_cols=["shop", "items"])
    output = run_cli("predict", model_path, directory, "--keep", "id").out
    predictions = pd.read_csv(io.StringIO(output)).sort_values("id")
    np.testing.assert_allclose(predictions["proba_sad"], fitted_classifier.predict_proba(X)[:, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("add_invalid_entry", "expected_message"),
    [
        (lambda X, path: (path / "b.parquet").write_bytes(b"PAR1"), "b.parquet: Parquet"),
        (lambda X, path: X.assign(price="free").to_parquet(path / "b.parquet"), "incompatible schemas"),
        (lambda X, path: (path / "_delta_log").mkdir(), "contain deleted rows"),
    ],
    ids=["truncated file", "incompatible schema", "delta table"],
)
def test_invalid_directory_entry_fails_without_output(
    run_cli, model_path, directory, orders, tmp_path, add_invalid_entry, expected_message
):
    orders.X.to_parquet(directory / "a.parquet")
    add_invalid_entry(orders.X, directory)
    result = run_cli("predict", model_path, directory, "-o", tmp_path / "output.csv")
    assert result.code == 1
    assert not (tmp_path / "output.csv").exists()
    assert expected_message in result.err


def test_symlinked_partition_with_extra_column_keeps_all_rows(run_cli, model_path, directory, orders, tmp_path):
    table = orders.X.join(orders.mood)
    link_target = tmp_path / "elsewhere"
    link_target.mkdir()
    (directory / "_day=1").mkdir()
    (directory / "_day=2").symlink_to(link_target)
    table[:50].to_parquet(directory / "_day=1" / "a.parquet")
    table[50:].assign(added=1).to_parquet(link_target / "a.parquet")
    result = run_cli("evaluate", model_path, directory)
    assert result.out.startswith("On 120 rows")
    assert "lack the column 'added'" in result.err
    run_cli("predict", model_path, directory, "--keep", "_day", "-o", tmp_path / "output.parquet")
    assert pd.read_parquet(tmp_path / "output.parquet")["_day"].tolist() == [1] * 50 + [2] * 70


def test_output_inside_input_directory_is_rejected(run_cli, model_path, directory):
    assert "part of its table" in run_cli("predict", model_path, directory, "-o", directory / "output.parquet").err


@pytest.mark.slow
def test_every_row_appears_once_after_worker_is_killed(run_cli, model_path, directory, tmp_path):
    X = make_orders(3000, seed=1).X.assign(id=range(3000))
    for file_index in range(60):
        X[50 * file_index : 50 * (file_index + 1)].to_parquet(directory / f"part-{file_index}.parquet")
    command = ["predict", model_path, directory, "--keep", "id", "-o"]
    local_output_path = tmp_path / "local.parquet"
    cluster_output_path = tmp_path / "cluster.parquet"
    assert run_cli(*command, local_output_path).code == 0

    def get_model_cache_stats():
        # Runs on a worker. The import is local so that Dask does not pickle a copy of the cached function.
        from tabnova.serving.cluster import _load_cached_model

        return {"pid": os.getpid(), **_load_cached_model.cache_info()._asdict()}

    def kill_busy_worker():
        """Return the killed worker's process ID, and whether the output had already been written."""
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            for stats in client.run(get_model_cache_stats).values():
                if stats["hits"] >= 3:
                    os.kill(stats["pid"], signal.SIGKILL)
                    return stats["pid"], cluster_output_path.exists()
            time.sleep(0.02)
        raise TimeoutError("No worker predicted four fragments within 120 s.")

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client, ThreadPoolExecutor(1) as executor:
        kill_future = executor.submit(kill_busy_worker)
        result = run_cli(*command, cluster_output_path, "--cluster", cluster.scheduler_address)
        killed_pid, finished_before_kill = kill_future.result()
        assert result.code == 0
        assert not finished_before_kill
        worker_stats = client.run(get_model_cache_stats).values()
        assert killed_pid not in [stats["pid"] for stats in worker_stats]
        assert max(stats["misses"] for stats in worker_stats) == 1

        result = run_cli(*command, tmp_path / "failed.csv", "--keep", "code", "--cluster", cluster.scheduler_address)
        assert "error: There is no column 'code' in" in result.err
    cluster_predictions = pd.read_parquet(cluster_output_path)
    pd.testing.assert_frame_equal(cluster_predictions, pd.read_parquet(local_output_path))
    assert cluster_predictions["id"].tolist() == list(range(3000))
