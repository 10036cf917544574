"""Timings of every operation of the Python API and the command line, on the synthetic tables."""

import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from tabnova.benchmark.markdown import format_table_header, format_table_row
from tabnova.benchmark.speed import flops
from tabnova.benchmark.speed.synthetic import SYNTHETIC_TABLES
from tabnova.benchmark.speed.timing import (
    format_duration,
    measure_seconds,
    post_prediction_request,
    run_cli,
    run_server,
)
from tabnova.core.table.frame import as_table
from tabnova.estimators import TabSTARClassifier, TabSTARRegressor, load
from tabnova.inference.hardware import Hardware
from tabnova.storage.model_file import read_model
from tabnova.training.network.config import COMPACT_TRAINING

ROW_COUNTS = (1, 1_000, 100_000)
TRAINING_ROW_COUNT = 1_000  # of the model that predicts
_ROWS_PER_REQUEST = 1_000
_EXPLAIN_ROW_DIVISOR = 10
_PREDICT_LABEL = "`predict`"


@dataclass(frozen=True)
class _OperationTimer:
    """Times operations on the first `row_count` rows of a table, with a model that was fitted to other rows."""

    table: pd.DataFrame
    model: TabSTARClassifier | TabSTARRegressor
    model_path: Path
    work_directory: Path

    def get_features(self, row_count: int) -> pd.DataFrame:
        return self.table.iloc[:row_count, :-1]

    def time_fit(self, row_count: int) -> float:
        model = type(self.model)(max_epochs=1, encoder=self.model.encoder, verbose=False)
        return measure_seconds(partial(model.fit, self.get_features(row_count), self.table["y"][:row_count]))

    def time_method(self, row_count: int, method_name: str) -> float:
        return measure_seconds(partial(getattr(self.model, method_name), self.get_features(row_count)))

    def time_command(self, row_count: int, template: str, trains: bool) -> float:
        table_path = self.work_directory / "table.csv"
        self.table[:row_count].to_csv(table_path, index=False)
        output_directory = self.work_directory / "output"
        shutil.rmtree(output_directory, ignore_errors=True)
        output_directory.mkdir()
        values = {"table": table_path, "model": self.model_path, "output": output_directory, "row_count": row_count}
        arguments = [argument.format(**values) for argument in template.split()]
        if trains and self.model.encoder:
            arguments += ["--encoder", str(self.model.encoder)]
        return measure_seconds(partial(run_cli, *arguments))

    def time_requests(self, row_count: int) -> float:
        X = self.get_features(row_count)
        starts = range(0, row_count, _ROWS_PER_REQUEST)
        bodies = [X[start : start + _ROWS_PER_REQUEST].to_json(orient="records") for start in starts]

        def post_requests(port: int) -> None:
            for body in bodies:
                post_prediction_request(port, body)

        with run_server(self.model_path) as (port, _):
            return measure_seconds(partial(post_requests, port))


@dataclass(frozen=True)
class _Operation:
    measure: Callable[[_OperationTimer, int], float]  # returns the seconds for a row count
    trains: bool = False  # if so, it is not timed on a single row
    row_divisor: int = 1  # it is timed on the row count divided by this
    requires_regression: bool = False


def _create_method_operation(method_name: str, row_divisor: int = 1, requires_regression: bool = False) -> _Operation:
    measure = partial(_OperationTimer.time_method, method_name=method_name)
    return _Operation(measure, row_divisor=row_divisor, requires_regression=requires_regression)


def _create_command_operation(
    template: str, trains: bool = False, row_divisor: int = 1, requires_regression: bool = False
) -> _Operation:
    measure = partial(_OperationTimer.time_command, template=template, trains=trains)
    return _Operation(measure, trains, row_divisor, requires_regression)


_OPERATIONS = {
    "`fit`, one epoch": _Operation(_OperationTimer.time_fit, trains=True),
    _PREDICT_LABEL: _create_method_operation("predict"),
    "`predict_quantiles`": _create_method_operation("predict_quantiles", requires_regression=True),
    "`embed`": _create_method_operation("embed"),
    "`explain`, a tenth of the rows": _create_method_operation("explain", row_divisor=_EXPLAIN_ROW_DIVISOR),
    "`tabnova fit`, one epoch": _create_command_operation(
        "fit {table} --target y -o {output}/model --max-epochs 1", trains=True
    ),
    "`tabnova predict`": _create_command_operation("predict {model} {table} -o {output}/rows.csv"),
    "`tabnova predict --quantiles`": _create_command_operation(
        "predict {model} {table} -o {output}/rows.csv --quantiles 0.05,0.5,0.95", requires_regression=True
    ),
    "`tabnova explain`, a tenth": _create_command_operation(
        "explain {model} {table} --rows {row_count} -o {output}/rows.csv", row_divisor=_EXPLAIN_ROW_DIVISOR
    ),
    "`tabnova inspect`": _create_command_operation("inspect {table} --json"),
    "`tabnova evaluate --report`": _create_command_operation("evaluate {model} {table} --report {output}/page.html"),
    "`tabnova serve`, once started": _Operation(_OperationTimer.time_requests),
    "`tabnova pretrain`": _create_command_operation(
        "pretrain {table} --target y -o {output}/base --rows {row_count} --hold-out none", trains=True
    ),
}


def benchmark_interfaces(
    table_names: list[str], full: bool, work_directory: Path, encoder: str | None
) -> Iterator[str]:
    """Yield the timings of each synthetic table. Unless `full`, only the first is timed at the largest row count."""
    for table_name in table_names:
        row_counts = ROW_COUNTS if full or table_name == table_names[0] else ROW_COUNTS[:-1]
        yield from _benchmark_table(table_name, row_counts, work_directory, encoder)


def _benchmark_table(
    table_name: str, row_counts: tuple[int, ...], work_directory: Path, encoder: str | None
) -> Iterator[str]:
    max_row_count = row_counts[-1]
    table = SYNTHETIC_TABLES[table_name](max_row_count + TRAINING_ROW_COUNT)
    X_train = table.iloc[max_row_count:, :-1]
    y_train = table["y"][max_row_count:]
    is_regression = y_train.dtype.kind == "f"
    estimator_type = TabSTARRegressor if is_regression else TabSTARClassifier
    model = estimator_type(max_epochs=2, encoder=encoder, verbose=False).fit(X_train, y_train)
    model_path = work_directory / "model.tabnova"
    save_seconds = measure_seconds(partial(model.save, model_path))
    load_seconds = measure_seconds(partial(load, model_path))

    timer = _OperationTimer(table, model, model_path, work_directory)
    yield format_table_header([table_name, *("1 row" if count == 1 else f"{count:,} rows" for count in row_counts)])
    timings = {}
    for label, operation in _OPERATIONS.items():
        if operation.requires_regression and not is_regression:
            continue
        cells = [label]
        for row_count in row_counts:
            if operation.trains and row_count == 1:
                cells.append("")
            else:
                timings[label, row_count] = operation.measure(timer, math.ceil(row_count / operation.row_divisor))
                cells.append(format_duration(timings[label, row_count]))
        yield format_table_row(cells)

    fitted_model, _ = read_model(model_path)
    hardware = Hardware.resolve()
    peak_rate = flops.measure_peak_flops(hardware)
    epoch_flops = flops.count_epoch_flops(fitted_model, as_table(X_train), COMPACT_TRAINING, hardware)
    epoch_rate = epoch_flops / model.history_[-1]["seconds"]
    prediction_flops = flops.count_prediction_flops(fitted_model, as_table(timer.get_features(max_row_count)), hardware)
    prediction_rate = prediction_flops / timings[_PREDICT_LABEL, max_row_count]
    yield (
        f"\nSave {format_duration(save_seconds)}, load {format_duration(load_seconds)}. "
        f"Utilization of the peak {peak_rate / 1e9:,.0f} GFLOP/s: {epoch_rate / peak_rate:.0%} in an epoch, "
        f"{prediction_rate / peak_rate:.0%} in `predict`.\n"
    )
