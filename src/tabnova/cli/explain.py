"""The `tabnova explain` command."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabnova.cli.display import print_json, print_line, print_table
from tabnova.cli.options import (
    DeviceOption,
    JsonOption,
    KeepOption,
    ModelArgument,
    PrecisionOption,
    RawCsvOption,
    TableArgument,
    add_read_options,
    check_output_path,
    load_model,
    resolve_column_names,
)
from tabnova.core.io.options import ReadOptions

if TYPE_CHECKING:
    from tabnova.analysis.explanation import Explanation
    from tabnova.core.table.frame import Table

_MAX_PRINTED_ROWS = 10
_MAX_COLUMNS_PER_ROW = 3
_MAX_WORDS_PER_ROW = 5


@add_read_options
def explain(
    model_path: ModelArgument,
    table_path: TableArgument,
    read_options: ReadOptions,
    output_path: Annotated[
        Path | None, Option("--output", "-o", help="Write each row's explanation to a .csv, .tsv, .parquet or .xlsx.")
    ] = None,
    max_rows: Annotated[int, Option("--rows", min=1, help="The number of leading rows to explain.")] = 100,
    label: Annotated[
        str | None, Option(metavar="CLASS", help="The class to explain. By default, each row's predicted class.")
    ] = None,
    keep: KeepOption = None,
    raw_csv: RawCsvOption = False,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
    precision: PrecisionOption = None,
) -> None:
    """Attribute predictions to columns and words."""
    from tabnova.core.io.write import build_prediction_table, get_table_writer, write_table

    if output_path is not None:
        get_table_writer(output_path)  # rejects an unsupported suffix before the model is loaded
        check_output_path(output_path, [model_path, table_path])
    elif keep:
        raise ValueError("--keep copies columns to the output file, but there is none. Add --output.")

    from tabnova.analysis.explanation import explain_predictions
    from tabnova.core.io.read import stream_table
    from tabnova.core.table.frame import concat_tables

    model, hardware = load_model(model_path, device, precision)
    table = concat_tables(list(_take_first_rows(stream_table(table_path, read_options), max_rows)))
    copied_columns = resolve_column_names(table, keep)
    explanation = explain_predictions(model, [table], hardware, label)
    records = _build_records(explanation)
    if output_path is not None:
        output_columns = _build_output_columns(explanation, records, label)
        write_table(output_path, iter([build_prediction_table(table, copied_columns, output_columns)]), raw_csv=raw_csv)
    if as_json:
        print_json({"importance": explanation.importance.to_dict(), "rows": records})
    else:
        _print_summary(explanation, records, is_classification=model.target.task == "classification")


def _take_first_rows(chunks: Iterable[Table], row_count: int) -> Iterator[Table]:
    remaining_count = row_count
    for chunk in chunks:
        yield next(chunk.iter_chunks(remaining_count))
        remaining_count -= chunk.row_count
        if remaining_count <= 0:
            return


def _build_records(explanation: Explanation) -> list[dict[str, Any]]:
    """Return one dict per explained row, with the keys that `--json` prints."""
    words_by_row = {
        row_index: words.drop(columns="row").to_dict("records") for row_index, words in explanation.words.groupby("row")
    }
    rows = zip(
        explanation.prediction.tolist(),
        explanation.baseline.tolist(),
        explanation.contributions.to_dict("records"),
        strict=True,
    )
    return [
        {
            "prediction": prediction,
            "baseline": baseline,
            "contributions": contributions,
            "words": words_by_row.get(row_index, []),
        }
        for row_index, (prediction, baseline, contributions) in enumerate(rows)
    ]


def _build_output_columns(explanation: Explanation, records: list[dict[str, Any]], label: str | None) -> dict[str, Any]:
    from tabnova.core.table.target import labels_to_arrow

    return {
        "prediction" if label is None else "explained": labels_to_arrow(explanation.prediction),
        "baseline": explanation.baseline,
        **{f"contribution_{name}": column.to_numpy() for name, column in explanation.contributions.items()},
        "words": [_format_top_words(record) for record in records],
    }


def _print_summary(explanation: Explanation, records: list[dict[str, Any]], is_classification: bool) -> None:
    units = "log-odds" if is_classification else "the target's units"
    print_line(
        f"Importance: each column's mean absolute contribution over the first {len(records):,} rows, in {units}."
    )
    print_table([[str(name), f"{importance:.3g}"] for name, importance in explanation.importance.items()])
    print_line()
    rows = [["row", "explained", "columns", "words"]]
    for row_number, record in enumerate(records[:_MAX_PRINTED_ROWS], start=1):
        prediction = format(record["prediction"], "" if is_classification else ".6g")
        rows.append([str(row_number), prediction, _format_top_columns(record), _format_top_words(record)])
    print_table(rows, max_column_width=80)


def _format_top_columns(record: dict[str, Any]) -> str:
    contributions = sorted(record["contributions"].items(), key=lambda item: -abs(item[1]))
    return ", ".join(f"{name} {contribution:+.3g}" for name, contribution in contributions[:_MAX_COLUMNS_PER_ROW])


def _format_top_words(record: dict[str, Any]) -> str:
    return ", ".join(f"{entry['word']} {entry['effect']:+.2g}" for entry in record["words"][:_MAX_WORDS_PER_ROW])
