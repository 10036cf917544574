"""The `tabnova fit` command."""

import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from tabnova.cli.display import describe_uncertainty, format_metrics, print_diagnostic, print_line, print_table
from tabnova.cli.options import (
    DeviceOption,
    DropOption,
    KindsOption,
    MissingValuesOption,
    TableArgument,
    TaskOption,
    add_read_options,
    check_output_path,
    enable_column_limit,
    parse_kinds,
    resolve_column_names,
)
from tabnova.core.io.options import ReadOptions

if TYPE_CHECKING:
    import numpy as np

    from tabnova.core.io.target_column import LabeledTable
    from tabnova.core.table.frame import Table
    from tabnova.estimators import TabSTARClassifier, TabSTARRegressor

_MIN_TIME_LIMIT_SECONDS = 0.001  # the estimators require a positive time_limit
_INTERRUPTED_EXIT_CODE = 128 + signal.SIGINT


@add_read_options
def fit(
    table_path: TableArgument,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    output_path: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    read_options: ReadOptions,
    task: TaskOption = None,
    drop: DropOption = None,
    kinds: KindsOption = None,
    missing_values: MissingValuesOption = None,
    time_column: Annotated[
        str | None, Option("--time", metavar="COLUMN", help="Validate on the latest rows, ordered by this column.")
    ] = None,
    group_column: Annotated[
        str | None,
        Option("--group", metavar="COLUMN", help="Validate on held-out groups. This column is not used as a feature."),
    ] = None,
    validation_path: Annotated[
        Path | None, Option("--validation", metavar="TABLE", help="Validate on the rows of this file.")
    ] = None,
    time_limit: Annotated[
        float | None,
        Option(min=_MIN_TIME_LIMIT_SECONDS, metavar="SECONDS", help="The time limit, including reading the table."),
    ] = None,
    max_epochs: Annotated[
        int | None, Option(min=0, help="The maximum number of epochs. By default, chosen from the table.")
    ] = None,
    trees: Annotated[bool, Option(help="Whether to ensemble the network with gradient-boosted trees.")] = True,
    base: Annotated[
        str, Option(help="The checkpoint to start from: default, scratch, paper, a directory or a hub ID.")
    ] = "default",
    encoder: Annotated[
        str | None, Option(help="The text encoder's directory or hub ID. By default, e5-small-v2.")
    ] = None,
    max_tokens: Annotated[int | None, Option(help="The maximum number of tokens encoded per cell.")] = None,
    device: DeviceOption = "auto",
    precision: Annotated[str, Option(help="auto, fp32 or bf16.")] = "auto",
    seed: Annotated[int, Option(min=0, help="The random seed.")] = 0,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Do not print progress.")] = False,
) -> None:
    """Fit a model that predicts a column, and save it."""
    start_time = time.monotonic()
    check_output_path(output_path, [table_path, validation_path])

    from tabnova.core.io.target_column import read_labeled_table
    from tabnova.training.splits import parse_time_column

    missing_values = missing_values or []
    train_options = enable_column_limit(read_options, [target, group_column, *(drop or [])])
    data = read_labeled_table(table_path, train_options, target, missing_values, task and task.value)
    print_line(f"Task: {data.task}, {data.task_reason}{'' if task else ' (--task overrides)'}.")

    X = data.X
    dropped_columns = resolve_column_names(X, drop)
    column_kinds = {X.resolve_name(name): kind for name, kind in parse_kinds(kinds).items()}
    fit_arguments: dict[str, Any] = {}
    if group_column is not None:
        group_name = X.resolve_name(group_column)
        dropped_columns.append(group_name)
        fit_arguments["groups"] = _extract_groups(X, group_name, missing_values)
    if time_column is not None and (time_name := X.resolve_name(time_column)) in dropped_columns:
        # The split still needs a dropped time column. Parse it with the requested kind, then pass it as "ignored".
        encoded_times = X.get_encoded_column(time_name, missing_values)
        X = X.replace_column(time_name, parse_time_column(time_name, encoded_times, column_kinds.get(time_name)))
        dropped_columns = [name for name in dropped_columns if name != time_name]
        column_kinds[time_name] = "ignored"
    if validation_path is not None:
        validation_data = _read_validation_table(validation_path, read_options, data, missing_values)
        fit_arguments |= {"X_val": validation_data.X, "y_val": validation_data.y}

    from tabnova import TabSTARClassifier, TabSTARRegressor

    estimator_class = TabSTARClassifier if data.task == "classification" else TabSTARRegressor
    estimator = estimator_class(
        base=base,
        trees=trees,
        max_epochs=max_epochs,
        time_limit=time_limit,
        device=device,
        precision=precision,
        random_state=seed,
        verbose=not quiet,
        kinds={name: kind for name, kind in column_kinds.items() if name not in dropped_columns} or None,
        missing_values=missing_values or None,
        time_column=time_column,
        encoder=encoder,
        max_tokens=max_tokens,
    )
    was_interrupted = False
    try:
        estimator._fit(start_time, X=X.drop_columns(dropped_columns), y=data.y, **fit_arguments)
    except KeyboardInterrupt:
        if not hasattr(estimator, "history_"):
            print_diagnostic("Interrupted before any part of the model was fitted. No model was saved.")
            raise Exit(_INTERRUPTED_EXIT_CODE) from None
        was_interrupted = True
    estimator.set_params(verbose="auto").save(output_path)  # --quiet applies only to this run

    _print_columns(estimator, dropped_columns)
    _print_validation_metrics(estimator)
    if was_interrupted:
        print_diagnostic(f"Interrupted. Saved the best model so far to {output_path}.")
        raise Exit(_INTERRUPTED_EXIT_CODE)
    print_line(f"Saved {output_path} after {time.monotonic() - start_time:.0f} s.")


def _extract_groups(table: Table, column_name: str, missing_values: list[str]) -> np.ndarray:
    """Return each row's group as a string, or None where it is missing."""
    column = table.get_encoded_column(column_name, missing_values)
    return column.expand_to_rows(column.canonical_strings.to_numpy(zero_copy_only=False), None)


def _read_validation_table(
    path: Path, read_options: ReadOptions, train_data: LabeledTable, missing_values: list[str]
) -> LabeledTable:
    """Read a table with the target column, task and class labels of `train_data`."""
    from tabnova.core.io.target_column import read_labeled_table
    from tabnova.core.table.target import COLUMN_SPEC_ATTRIBUTE

    labels = [str(label) for label in train_data.y.unique()] if train_data.task == "classification" else None
    column = train_data.y.attrs.get(COLUMN_SPEC_ATTRIBUTE)
    return read_labeled_table(
        path, read_options, str(train_data.y.name), missing_values, train_data.task, labels, column
    )


def _print_columns(estimator: TabSTARClassifier | TabSTARRegressor, dropped_columns: list[str]) -> None:
    rows = [["column", "kind", "missing", "notes"]]
    rows += [[column.name, column.kind, f"{column.missing:,}", column.notes] for column in estimator.columns_]
    rows += [[name, "dropped", "", ""] for name in dropped_columns]
    print_table(rows)


def _print_validation_metrics(estimator: TabSTARClassifier | TabSTARRegressor) -> None:
    from tabnova.analysis.confidence_intervals import ScoredRows

    metrics = estimator.validation_scores_
    if not metrics:
        print_line("No validation scores: no rows were held out, or no epoch finished.")
        return
    held_out = estimator._held_out
    predictions = estimator._fitted_model.target.decode(held_out.outputs)
    distinct_fraction = held_out.distinct_row_count / len(predictions)
    scored_rows = ScoredRows(held_out.y_true, predictions, held_out.metric_weight, distinct_fraction)
    hidden_keys, uncertainty = describe_uncertainty(scored_rows)
    print_line(f"Validation, on {metrics['rows']:,} rows: {format_metrics(metrics, hidden_keys)}")
    if estimator.trees:
        rows = [
            [f"  {name}", f"weight {member_metrics['weight']:.2f}", format_metrics(member_metrics, hidden_keys)]
            for name, member_metrics in estimator.parts_.items()
        ]
        print_table(rows)
    if uncertainty:
        print_line(uncertainty)
