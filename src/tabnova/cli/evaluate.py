"""The `tabnova evaluate` command."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from tabnova.cli.display import describe_uncertainty, format_metrics, print_diagnostic, print_json, print_line
from tabnova.cli.options import (
    DeviceOption,
    JsonOption,
    ModelArgument,
    PrecisionOption,
    TableArgument,
    add_read_options,
    check_output_path,
    load_model,
)
from tabnova.core.io.options import ReadOptions
from tabnova.core.utils.atomic import write_atomically


@add_read_options
def evaluate(
    model_path: ModelArgument,
    table_path: TableArgument,
    read_options: ReadOptions,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The target column. By default, the name used for fitting.")
    ] = None,
    report_path: Annotated[
        Path | None, Option("--report", metavar="OUT.html", help="Also write a self-contained HTML report.")
    ] = None,
    show_cells: Annotated[
        bool, Option("--show-cells", help="Quote cells of the ten worst errors in the report.")
    ] = False,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
    precision: PrecisionOption = None,
) -> None:
    """Compute a model's metrics on labeled rows."""
    if report_path is not None:
        check_output_path(report_path, [model_path, table_path])
    elif show_cells:
        raise ValueError("--show-cells adds cells to the report, but there is none. Add --report.")

    from tabnova.analysis.confidence_intervals import ScoredRows
    from tabnova.analysis.evaluation import evaluate_model
    from tabnova.core.io.read import stream_table

    model, hardware = load_model(model_path, device, precision)
    evaluation = evaluate_model(model, stream_table(table_path, read_options), target, hardware)
    metrics = evaluation.metrics
    hidden_keys, uncertainty = describe_uncertainty(ScoredRows(evaluation.y_true, evaluation.predictions))
    if as_json:
        json_metrics = {name: None if math.isnan(value) else value for name, value in metrics.items()}
        print_json({"task": model.target.task, **json_metrics})
    else:
        print_line(f"On {metrics['rows']:,} rows: {format_metrics(metrics, hidden_keys)}")
    if uncertainty:
        (print_diagnostic if as_json else print_line)(uncertainty)

    if report_path is not None:
        from tabnova.report.page import render_report

        table_name = "standard input" if str(table_path) == "-" else table_path.name
        html = render_report(evaluation, hardware, model_path.name, table_name, show_cells=show_cells)
        with write_atomically(report_path) as temporary_path:
            temporary_path.write_text(html, "utf-8")
