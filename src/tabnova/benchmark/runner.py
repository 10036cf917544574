"""Execution of the benchmark: each run gets a new process, and appends one line to the results file."""

import hashlib
import importlib
import itertools
import multiprocessing
import os
import platform
import resource
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabnova.benchmark.embeddings import EmbeddingCache
from tabnova.benchmark.features import collect_texts_to_embed
from tabnova.benchmark.models import BenchmarkJob, Prediction, find_model
from tabnova.benchmark.protocol import (
    EvaluationProtocol,
    clip_to_training_range,
    score_classification,
    score_regression,
)
from tabnova.benchmark.results import RunResult, append_result, get_run_key, read_results
from tabnova.datasets.catalog import DatasetSpec, load_dataset, was_pretrained_on

_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


@dataclass(frozen=True)
class BenchmarkConfig:
    """A set of runs: every model on every split of every dataset."""

    datasets: list[DatasetSpec]
    models: list[str]
    protocol: EvaluationProtocol
    split_count: int
    output_directory: Path
    thread_count: int
    budget_seconds: float = 180.0
    settings: dict[str, Any] = field(default_factory=dict)
    autogluon_python: Path | None = None

    def describe_run(self, dataset: DatasetSpec, model_name: str, split_index: int) -> RunResult:
        """Return the fields of a result that are known before the run."""
        model = find_model(model_name)
        settings = dict(self.settings) if model.accepts_settings else {}
        if model.uses_time_budget:
            settings["budget"] = self.budget_seconds
        return {
            "table": dataset.name,
            "model": model_name,
            "split": split_index,
            "protocol": self.protocol.name,
            "settings": settings,
            "task": dataset.task,
        }


def run_benchmark(config: BenchmarkConfig) -> Iterator[RunResult]:
    """Execute the runs that have no successful result in the output directory, and yield each new result."""
    models = {name: find_model(name) for name in config.models}
    if "autogluon" in models and config.autogluon_python is None:
        raise ValueError(
            "AutoGluon requires an older pandas than tabnova. Install autogluon.tabular in another environment, and "
            "pass that environment's interpreter as --autogluon-python."
        )
    config.output_directory.mkdir(parents=True, exist_ok=True)
    for split_index, dataset, model_name in itertools.product(
        range(config.split_count), config.datasets, config.models
    ):
        result = config.describe_run(dataset, model_name, split_index)
        # The file is read before each run, because concurrent commands may use the same output directory.
        if get_run_key(result) in _read_successful_run_keys(config.output_directory):
            continue
        try:
            if models[model_name].uses_embeddings:
                _run_in_subprocess(_cache_embeddings, config, dataset, split_index)
            result |= _run_in_subprocess(_measure_run, config, dataset, model_name, split_index)
        except Exception as error:  # any error of the model, including a crash of its process, is recorded
            result |= {"score": None, "seconds": None, "error": f"{type(error).__name__}: {error}"}
        append_result(config.output_directory, result)
        yield result


def _read_successful_run_keys(directory: Path) -> set[str]:
    return {get_run_key(result) for result in read_results(directory) if "error" not in result}


def _run_in_subprocess[T](function: Callable[..., T], config: BenchmarkConfig, *arguments: Any) -> T:
    """Call `function` in a new process, which isolates its peak memory and its crashes from the other runs."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    initializer_arguments = (dict(os.environ), config.thread_count)
    with ProcessPoolExecutor(1, context, _initialize_subprocess, initializer_arguments) as executor:
        return executor.submit(function, config, *arguments).result()


def _initialize_subprocess(environment: dict[str, str], thread_count: int) -> None:
    from threadpoolctl import threadpool_limits

    os.environ.update(environment, OMP_NUM_THREADS=str(thread_count), RAYON_NUM_THREADS=str(thread_count))
    threadpool_limits(thread_count)  # for the libraries that have already read the environment
    warnings.simplefilter("ignore")
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)  # keep the models' logs out of the command's standard output


def _create_job(config: BenchmarkConfig, dataset: DatasetSpec, split_index: int) -> tuple[BenchmarkJob, np.ndarray]:
    """Return the inputs of a run, and the target of its test rows."""
    X, y = load_dataset(dataset)
    train_indices, test_indices = config.protocol.split_train_test(y, dataset.task, split_index)
    cache_name = hashlib.sha256(dataset.name.encode()).hexdigest()[:16]
    job = BenchmarkJob(
        X_train=X.iloc[train_indices].reset_index(drop=True),
        y_train=pd.Series(y[train_indices], name=dataset.target),
        X_test=X.iloc[test_indices].reset_index(drop=True),
        is_classification=dataset.task == "classification",
        seed=split_index,
        thread_count=config.thread_count,
        budget_seconds=config.budget_seconds,
        embedding_cache=EmbeddingCache(config.output_directory / "embeddings" / f"{cache_name}.parquet"),
        settings=config.settings,
        autogluon_python=config.autogluon_python,
    )
    return job, y[test_indices]


def _cache_embeddings(config: BenchmarkConfig, dataset: DatasetSpec, split_index: int) -> None:
    job, _ = _create_job(config, dataset, split_index)
    job.embedding_cache.add_strings(collect_texts_to_embed(job.X_train, job.X_test))


def _measure_run(config: BenchmarkConfig, dataset: DatasetSpec, model_name: str, split_index: int) -> RunResult:
    job, y_test = _create_job(config, dataset, split_index)
    model = find_model(model_name)
    # This imports the packages, so that their import time is not measured.
    versions = _get_package_versions(("tabnova", "sklearn", *model.packages))
    y_train = job.y_train.to_numpy()
    if model.clips_target and not job.is_classification:
        job = replace(job, y_train=pd.Series(clip_to_training_range(y_train, y_train), name=job.y_train.name))

    start_time = time.perf_counter()
    prediction = model.run(job)
    seconds = prediction.seconds or time.perf_counter() - start_time + job.embedding_cache.seconds_used
    peak_bytes = _get_peak_memory_bytes()

    metrics = _compute_metrics(prediction, y_test, y_train, job.is_classification)
    result: RunResult = {name: round(value, 6) for name, value in metrics.items()}
    result |= {
        "seconds": round(seconds, 2),
        "peak_mb": round(peak_bytes / 1e6),
        "rows": [len(job.X_train), len(job.X_test)],
        "threads": config.thread_count,
        "details": prediction.details,
    }
    if was_pretrained_on(prediction.load_pretraining_records(), dataset):
        result["seen_in_pretraining"] = True
    result["versions"] = {"python": platform.python_version(), **versions, **prediction.versions}
    return result


def _compute_metrics(
    prediction: Prediction, y_test: np.ndarray, y_train: np.ndarray, is_classification: bool
) -> dict[str, float]:
    if is_classification:
        metrics = score_classification(y_test, np.unique(y_train), prediction.values)
    else:
        metrics = score_regression(y_test, prediction.values.ravel(), y_train)
    if not np.isfinite(metrics["score"]):
        raise ValueError(f"The score is {metrics['score']}, which is not finite.")
    if prediction.predict_interval is not None:
        lower, upper = prediction.predict_interval().T
        metrics["coverage"] = float(np.mean((lower <= y_test) & (y_test <= upper)))
    return metrics


def _get_package_versions(packages: tuple[str, ...]) -> dict[str, str | None]:
    return {package: getattr(importlib.import_module(package), "__version__", None) for package in packages}


def _get_peak_memory_bytes() -> int:
    """Return the largest resident set size of this process or of any of its children."""
    max_rss = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max_rss if sys.platform == "darwin" else max_rss * 1024  # Linux reports KiB
