"""The registry of the models that the benchmark can run.

Each library is imported by the function that uses it, so that a run's peak memory includes no other model's libraries.
"""

import json
import pkgutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tabnova.benchmark import autogluon_worker
from tabnova.benchmark.boosting import CATBOOST, XGBOOST, BaselineData, Booster
from tabnova.benchmark.embeddings import EmbeddingCache
from tabnova.benchmark.features import E5Featurizer
from tabnova.benchmark.speed.timing import run_command
from tabnova.core.utils.messages import format_values

_INTERVAL_LEVELS = (0.05, 0.95)


@dataclass(frozen=True)
class BenchmarkJob:
    """The inputs of one run. They exclude the target of the test rows."""

    X_train: pd.DataFrame
    y_train: pd.Series
    X_test: pd.DataFrame
    is_classification: bool
    seed: int
    thread_count: int
    budget_seconds: float  # for the models that search over hyperparameters
    embedding_cache: EmbeddingCache
    settings: dict[str, Any]  # the values of --set
    autogluon_python: Path | None = None  # the interpreter of an environment that has AutoGluon


@dataclass(frozen=True)
class Prediction:
    """The outputs of one run."""

    values: np.ndarray  # in classification, the probabilities of the sorted training labels
    details: dict[str, Any] = field(default_factory=dict)
    # The runner calls these functions after it has measured time and memory, since the baselines do no such work.
    predict_interval: Callable[[], np.ndarray] | None = None  # returns the 90% interval, [rows, 2]
    load_pretraining_records: Callable[[], list[dict[str, Any]]] = list
    # A model that runs in another environment reports its own time, which excludes its imports, and its versions.
    seconds: float | None = None
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelSpec:
    """How to run a model, and what it needs from the runner."""

    run: Callable[[BenchmarkJob], Prediction]
    packages: tuple[str, ...]  # the packages whose versions are recorded in the result
    uses_embeddings: bool = False
    uses_time_budget: bool = False
    accepts_settings: bool = False
    # The baselines are trained on the clipped target that they are scored on (E.2), which adds up to 40 points of R².
    clips_target: bool = True


def find_model(name: str) -> ModelSpec:
    """Return a registered model, or the scikit-learn estimator at the import path `name`."""
    if name in MODELS:
        return MODELS[name]
    if "." not in name and ":" not in name:
        raise ValueError(
            f"Unknown model {name!r} in --models. Choose from {format_values(MODELS, len(MODELS))}, "
            "or pass an import path as module:Class."
        )
    package = name.replace(":", ".").split(".")[0]
    return ModelSpec(partial(_run_imported_estimator, import_path=name), (package,), accepts_settings=True)


def _run_tabnova(job: BenchmarkJob, **parameters: Any) -> Prediction:
    from tabnova import TabSTARClassifier, TabSTARRegressor

    estimator_type = TabSTARClassifier if job.is_classification else TabSTARRegressor
    model = estimator_type(**{"random_state": job.seed, "verbose": False, **parameters, **job.settings})
    start_time = time.perf_counter()
    model.fit(job.X_train, job.y_train)
    details = {
        "fit_seconds": round(time.perf_counter() - start_time, 2),
        "epochs": len(model.history_),
        "network_weight": round(model.parts_.get("network", {}).get("weight", 0), 2),
    }
    predict_interval = None
    if not job.is_classification:
        predict_interval = partial(model.predict_quantiles, job.X_test, _INTERVAL_LEVELS)
    return Prediction(
        values=_predict_values(model, job.X_test, job.is_classification),
        details=details,
        predict_interval=predict_interval,
        load_pretraining_records=partial(_load_pretraining_records, model.base, model.encoder),
    )


def _load_pretraining_records(base: Any, encoder: Any) -> list[dict[str, Any]]:
    import torch

    from tabnova.storage.checkpoint import load_checkpoint

    return load_checkpoint(base, encoder, None, torch.Generator()).pretraining_records


def _run_booster(job: BenchmarkJob, booster: Booster, is_tuned: bool) -> Prediction:
    data, X_test = _featurize_job(job, one_hot=booster is XGBOOST)
    if is_tuned:
        model, details = booster.fit_tuned(data, job.budget_seconds)
    else:
        model = booster.fit_default(data)
        details = {}
    return Prediction(_predict_values(model, X_test, job.is_classification), details)


def _run_random_forest(job: BenchmarkJob) -> Prediction:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    data, X_test = _featurize_job(job, one_hot=True)
    model_type = RandomForestClassifier if job.is_classification else RandomForestRegressor
    model = model_type(random_state=job.seed, n_jobs=job.thread_count).fit(data.X, data.y)
    return Prediction(_predict_values(model, X_test, job.is_classification))


def _featurize_job(job: BenchmarkJob, one_hot: bool) -> tuple[BaselineData, pd.DataFrame]:
    """Return the featurized training data, and the features of the test rows."""
    featurizer = E5Featurizer(job.embedding_cache, one_hot).fit(job.X_train)
    y = np.unique(job.y_train, return_inverse=True)[1] if job.is_classification else job.y_train.to_numpy()
    data = BaselineData(featurizer.transform(job.X_train), y, job.is_classification, job.seed, job.thread_count)
    return data, featurizer.transform(job.X_test)


def _run_autogluon(job: BenchmarkJob) -> Prediction:
    request = {
        "target": job.y_train.name,
        "is_classification": job.is_classification,
        "settings": {"time_limit": job.budget_seconds, "num_cpus": job.thread_count, **job.settings},
    }
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        _write_parquet(job.X_train.join(job.y_train), directory / autogluon_worker.TRAIN_FILENAME)
        _write_parquet(job.X_test, directory / autogluon_worker.TEST_FILENAME)
        (directory / autogluon_worker.JOB_FILENAME).write_text(json.dumps(request))
        run_command(job.autogluon_python, "-P", autogluon_worker.__file__, directory)
        result = json.loads((directory / autogluon_worker.RESULT_FILENAME).read_bytes())
    details = {"models": result["model_count"]}
    return Prediction(np.array(result["values"]), details, seconds=result["seconds"], versions=result["versions"])


def _write_parquet(table: pd.DataFrame, path: Path) -> None:
    """Write a table without pandas' metadata, so that each release of pandas reads it with its default dtypes."""
    mixed_columns = [name for name in table if pd.api.types.infer_dtype(table[name]).startswith("mixed")]
    arrow_table = pa.Table.from_pandas(table.astype(dict.fromkeys(mixed_columns, "str")), preserve_index=False)
    pq.write_table(arrow_table.replace_schema_metadata(), path)


def _run_skrub(job: BenchmarkJob) -> Prediction:
    from skrub import tabular_pipeline

    return _run_estimator(tabular_pipeline("classifier" if job.is_classification else "regressor"), job)


def _run_imported_estimator(job: BenchmarkJob, import_path: str) -> Prediction:
    """Run `module.Class` or `module:Class`, or the class of `module:Classifier+Regressor` that matches the task."""
    module, _, class_names = import_path.partition(":")
    class_name = class_names.split("+")[0 if job.is_classification else -1]
    estimator_type = pkgutil.resolve_name(f"{module}:{class_name}" if class_name else module)
    return _run_estimator(estimator_type(**job.settings), job)


def _run_estimator(model: Any, job: BenchmarkJob) -> Prediction:
    """Run a scikit-learn estimator, after setting each `random_state` parameter that is None to the job's seed."""
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    seeds = {name: job.seed for name, value in parameters.items() if name.endswith("random_state") and value is None}
    if seeds:
        model.set_params(**seeds)
    model.fit(job.X_train, job.y_train)
    return Prediction(_predict_values(model, job.X_test, job.is_classification))


def _predict_values(model: Any, X: pd.DataFrame, is_classification: bool) -> np.ndarray:
    return np.asarray(model.predict_proba(X) if is_classification else model.predict(X), float)


def _create_booster_spec(booster: Booster, package: str, is_tuned: bool) -> ModelSpec:
    packages = (package, "skrub", "optuna") if is_tuned else (package, "skrub")
    run = partial(_run_booster, booster=booster, is_tuned=is_tuned)
    return ModelSpec(run, packages, uses_embeddings=True, uses_time_budget=is_tuned)


MODELS = {
    "tabnova": ModelSpec(_run_tabnova, ("torch", "catboost"), accepts_settings=True, clips_target=False),
    "tabnova-network": ModelSpec(
        partial(_run_tabnova, trees=False), ("torch",), accepts_settings=True, clips_target=False
    ),
    "catboost-e5": _create_booster_spec(CATBOOST, "catboost", is_tuned=False),
    "xgboost-e5": _create_booster_spec(XGBOOST, "xgboost", is_tuned=False),
    "forest-e5": ModelSpec(_run_random_forest, ("skrub",), uses_embeddings=True),
    "catboost-e5-tuned": _create_booster_spec(CATBOOST, "catboost", is_tuned=True),
    "xgboost-e5-tuned": _create_booster_spec(XGBOOST, "xgboost", is_tuned=True),
    "skrub": ModelSpec(_run_skrub, ("skrub",)),
    "autogluon": ModelSpec(_run_autogluon, (), uses_time_budget=True, accepts_settings=True),
}
