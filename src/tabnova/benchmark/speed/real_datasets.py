"""Timings on datasets of the catalog: the comparison with the authors' package, and end-to-end jobs."""

import json
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from tabnova.benchmark.markdown import format_table_header, format_table_row
from tabnova.benchmark.speed import comparison_worker as worker
from tabnova.benchmark.speed.synthetic import make_no_text_table
from tabnova.benchmark.speed.timing import format_duration, measure_seconds, run_cli, run_command
from tabnova.core.table.frame import as_table
from tabnova.core.table.schema import Schema
from tabnova.core.table.verbalize import VERBALIZER_PRESETS, verbalize_table
from tabnova.datasets.catalog import find_dataset, load_dataset
from tabnova.estimators import TabSTARClassifier

_COMPARISON_DATASETS = ("imdb_genre", "adult_income")  # one with free text, and one without
_COMPARISON_ROW_COUNT = worker.TRAINING_ROWS + worker.BATCH_PREDICTION_ROWS + worker.SINGLE_PREDICTION_ROWS
_COMPARISON_COLUMNS = (
    "epoch",
    "of peak",
    "rest of the fit",
    f"{worker.BATCH_PREDICTION_ROWS} rows",
    "first row",
    "next rows",
    "save",
    "load",
    "memory",
)
_REFERENCE_IMPLEMENTATION = "original"
_COLD_START_ROW_COUNT = 10
_COLD_START_REPEAT_COUNT = 3
_VERBALIZATION_ROW_COUNT = 1_000_000


def benchmark_against_tabstar(tabstar_python: Path | None, work_directory: Path) -> Iterator[str]:
    """Yield the timings of each implementation, with speedups over tabstar's original model.

    `tabstar_python` is the interpreter of an environment that has tabstar. If it is None, only tabnova is timed.
    """
    interpreters: dict[str, Path] = {}
    if tabstar_python:
        interpreters |= dict.fromkeys(worker.TABSTAR_IMPLEMENTATIONS, tabstar_python)
    interpreters |= dict.fromkeys(worker.TABNOVA_IMPLEMENTATIONS, Path(sys.executable))
    for dataset_name in _COMPARISON_DATASETS:
        table = _load_table(dataset_name).sample(_COMPARISON_ROW_COUNT, random_state=0)
        table.to_csv(work_directory / worker.TABLE_FILENAME, index=False)
        yield format_table_header([dataset_name, *_COMPARISON_COLUMNS])
        reference = None
        for implementation, interpreter in interpreters.items():
            # A new process for each implementation isolates its peak memory.
            run_command(interpreter, "-P", worker.__file__, implementation, work_directory)
            measurements = json.loads((work_directory / worker.MEASUREMENTS_FILENAME).read_text())
            yield _format_comparison_row(implementation, measurements, reference)
            if implementation == _REFERENCE_IMPLEMENTATION:
                reference = measurements
        yield ""


def benchmark_jobs(work_directory: Path) -> Iterator[str]:
    """Yield the timings of a cold start, of preprocessing a large table, and of a default fit."""
    yield format_table_header(["job", "time"])
    for label, seconds in _time_jobs(work_directory):
        yield format_table_row([label, format_duration(seconds)])
    yield ""


def _format_comparison_row(
    implementation: str, measurements: worker.Measurements, reference: worker.Measurements | None
) -> str:
    def format_with_speedup(name: str) -> str:
        duration = format_duration(measurements[name])
        return f"{duration} ({reference[name] / measurements[name]:.1f}x)" if reference else duration

    is_tabnova = implementation in worker.TABNOVA_IMPLEMENTATIONS
    return format_table_row(
        [
            f"{'tabnova' if is_tabnova else 'tabstar'}, {implementation}",
            format_with_speedup("epoch"),
            f"{measurements['flops_utilization']:.0%}" if is_tabnova else "",
            format_duration(measurements["fit_overhead"]),
            format_with_speedup("batch"),
            *(format_duration(measurements[name]) for name in ("first_row", "median_row", "save", "load")),
            f"{measurements['peak_bytes'] / 1e9:.1f} GB",
        ]
    )


def _time_jobs(work_directory: Path) -> Iterator[tuple[str, float]]:
    model_path = work_directory / "model.tabnova"
    table_path = work_directory / "table.csv"
    films = _load_table("imdb_genre")
    training_films = films.iloc[_COLD_START_ROW_COUNT:]
    model = TabSTARClassifier(max_epochs=1, verbose=False).fit(training_films.iloc[:, :-1], training_films.iloc[:, -1])
    model.save(model_path)
    films.iloc[:_COLD_START_ROW_COUNT].to_csv(table_path, index=False)
    commands = {
        "`python -c 'import torch'`": partial(run_command, sys.executable, "-c", "import torch"),
        f"`tabnova predict` on {_COLD_START_ROW_COUNT} rows of imdb_genre": partial(
            run_cli, "predict", model_path, table_path
        ),
    }
    for label, command in commands.items():
        yield label, statistics.median(measure_seconds(command) for _ in range(_COLD_START_REPEAT_COUNT))

    seconds = measure_seconds(partial(_infer_and_verbalize, make_no_text_table(_VERBALIZATION_ROW_COUNT).iloc[:, :-1]))
    yield f"typing and verbalizing {_VERBALIZATION_ROW_COUNT:,} rows of 20 numbers and categories", seconds

    reviews = _load_table("yelp_reviews")
    seconds = measure_seconds(partial(TabSTARClassifier(verbose=False).fit, reviews.iloc[:, :-1], reviews.iloc[:, -1]))
    yield f"a default fit of all {len(reviews):,} rows of yelp_reviews", seconds


def _load_table(dataset_name: str) -> pd.DataFrame:
    """Return a dataset of the catalog, with its target as the last column."""
    dataset = find_dataset(dataset_name)
    X, y = load_dataset(dataset)
    return X.assign(**{dataset.target: y})


def _infer_and_verbalize(X: pd.DataFrame) -> None:
    table = as_table(X)
    schema = Schema.infer(table)
    verbalize_table(schema.used_columns, schema.encode_columns(table), "y", None, VERBALIZER_PRESETS["short"])
