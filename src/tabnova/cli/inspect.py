"""The `tabnova inspect` command."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabnova.cli.display import print_json, print_line, print_table
from tabnova.cli.options import (
    DropOption,
    JsonOption,
    KindsOption,
    MissingValuesOption,
    TableArgument,
    TaskOption,
    add_read_options,
    enable_column_limit,
    parse_kinds,
    resolve_column_names,
)
from tabnova.core.io.options import ReadOptions
from tabnova.core.utils.messages import warn_about_table

if TYPE_CHECKING:
    from tabnova.core.io.target_column import LabeledTable
    from tabnova.core.table.cells import EncodedColumn
    from tabnova.core.table.schema import Schema

_MAX_EXAMPLE_CHARACTERS = 70


@add_read_options
def inspect(
    table_path: TableArgument,
    read_options: ReadOptions,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="Also check the features for leakage of this target column.")
    ] = None,
    task: TaskOption = None,
    drop: DropOption = None,
    kinds: KindsOption = None,
    missing_values: MissingValuesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each column's inferred kind and verbalization."""
    from tabnova.core.io.read import read_table
    from tabnova.core.io.target_column import read_labeled_table
    from tabnova.core.table.row_ids import ignore_row_ids
    from tabnova.core.table.schema import Schema

    missing_values = missing_values or []
    read_options = enable_column_limit(read_options, [target, *(drop or [])])
    if target is None:
        data = None
        X = read_table(table_path, read_options)
        report: dict[str, Any] = {"rows": X.row_count}
    else:
        data = read_labeled_table(table_path, read_options, target, missing_values, task and task.value)
        X = data.X
        report = {
            "rows": X.row_count + data.skipped_count,
            "target": {
                "name": data.y.name,
                "task": data.task,
                "reason": data.task_reason,
                "missing": data.skipped_count,
            },
        }
    X = X.drop_columns(resolve_column_names(X, drop))
    column_kinds = parse_kinds(kinds)
    schema = ignore_row_ids(Schema.infer(X, column_kinds, missing_values), X, column_kinds)
    encoded_columns = list(schema.encode_columns(X))
    if data is not None:
        _warn_about_data_issues(schema, encoded_columns, data)
    report["columns"] = _describe_columns(schema, encoded_columns)

    if as_json:
        print_json(report, indent=1)
    else:
        _print_report(report)


def _warn_about_data_issues(schema: Schema, encoded_columns: list[EncodedColumn], data: LabeledTable) -> None:
    from tabnova.core.table.leakage import find_data_issues
    from tabnova.core.table.target import ClassificationTarget, RegressionTarget

    y = data.y.to_numpy()
    target_type = ClassificationTarget if data.task == "classification" else RegressionTarget
    target = target_type.fit(data.y.name, y)
    for message in find_data_issues(schema.used_columns, encoded_columns, target, target.encode(y)):
        warn_about_table(message)


def _describe_columns(schema: Schema, encoded_columns: list[EncodedColumn]) -> list[dict[str, Any]]:
    """Return one dict per column, with the keys that `--json` prints. Ignored columns have no example."""
    from tabnova.core.table.verbalize import verbalize_example

    examples = {
        column.name: verbalize_example(column, encoded_column)
        for column, encoded_column in zip(schema.used_columns, encoded_columns, strict=True)
    }
    return [
        {
            "name": column.name,
            "kind": column.kind,
            "missing": column.missing,
            "notes": column.notes,
            "example": examples.get(column.name, []),
        }
        for column in schema.columns
    ]


def _print_report(report: dict[str, Any]) -> None:
    heading = f"{report['rows']:,} rows."
    if target := report.get("target"):
        heading += f" Task: {target['task']}, {target['reason']}."
    print_line(heading)
    rows = [["column", "kind", "missing", "notes", "verbalized example"]]
    for column in report["columns"]:
        example = "; ".join(column["example"])[:_MAX_EXAMPLE_CHARACTERS]
        rows.append([column["name"], column["kind"], f"{column['missing']:,}", column["notes"], example])
    print_table(rows)
