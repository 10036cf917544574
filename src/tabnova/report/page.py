"""Rendering of an evaluation as one self-contained HTML page."""

import math

import jinja2
import pandas as pd

from tabnova.analysis.confidence_intervals import HIGHER_IS_BETTER, ScoredRows
from tabnova.analysis.evaluation import Evaluation
from tabnova.analysis.explanation import explain_predictions
from tabnova.core.table.target import ClassificationTarget
from tabnova.core.utils.messages import METRIC_NAMES, escape_control_characters
from tabnova.core.utils.version import __version__
from tabnova.inference.hardware import Hardware
from tabnova.report.charts import Axis, Chart, Series
from tabnova.report.classification import build_classification_context
from tabnova.report.regression import build_regression_context
from tabnova.report.worst_errors import explain_worst_errors

_LOSS_LABELS = {"train_loss": "training", "val_loss": "validation"}
_NOT_AVAILABLE = "–"


def render_report(
    evaluation: Evaluation, hardware: Hardware, model_name: str, table_name: str, *, show_cells: bool = False
) -> str:
    """Return the report's HTML, with all text escaped. `show_cells` adds the feature values of the worst errors."""
    model = evaluation.model
    if isinstance(model.target, ClassificationTarget):
        task_context = build_classification_context(evaluation, model.target)
    else:
        task_context = build_regression_context(evaluation)

    importance = None
    worst_errors = None
    if model.baseline_features is not None and (sample := evaluation.random_sample.table) is not None:
        explanation = explain_predictions(
            model, [sample], hardware, include_words=False, drift_monitor=evaluation.drift_monitor
        )
        importance = explanation.importance
        worst_errors = explain_worst_errors(evaluation, hardware, show_cells)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tabnova.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,  # otherwise a renamed attribute would silently drop its section
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_format_number, percent=_format_percent, integer="{:,}".format)
    environment.tests.update(finite=math.isfinite)
    return environment.get_template("page.html").render(
        version=__version__,
        model=model,
        model_name=escape_control_characters(model_name),
        table_name=escape_control_characters(table_name),
        row_count=len(evaluation.y_true),
        skipped_count=evaluation.skipped_count,
        unknown_label_count=len(evaluation.unknown_labels),
        sample_size=len(evaluation.random_sample.row_indices),
        metric_names=METRIC_NAMES,
        higher_is_better=HIGHER_IS_BETTER,
        metric_estimates=ScoredRows(evaluation.y_true, evaluation.predictions).estimate_metrics(),
        learning_curve=_build_learning_curve(model.history) if model.history else None,
        importance=importance,
        worst_errors=worst_errors,
        show_cells=show_cells,
        **task_context,
    )


def _build_learning_curve(history: list[dict[str, float]]) -> Chart:
    epoch_logs = pd.DataFrame(history)
    epochs = epoch_logs["epoch"].to_numpy()
    losses = epoch_logs[list(_LOSS_LABELS)].dropna(axis=1)  # val_loss is NaN for a fit without validation rows
    series = [Series("line-markers", epochs, losses[key].to_numpy(), _LOSS_LABELS[key]) for key in losses]
    return Chart(Axis.from_values("epoch", epochs, "integer"), Axis.from_values("loss", losses.to_numpy()), series)


def _format_number(value: float, sign: str = "") -> str:
    """Format with at least three significant digits. `sign` is the sign option of a format specification."""
    if not math.isfinite(value):
        return _NOT_AVAILABLE
    magnitude = abs(value)
    if 1000 <= magnitude < 1e12:
        format_spec = ",.0f"
    elif magnitude >= 1:
        format_spec = "#.4g"
    elif magnitude >= 0.1 or magnitude == 0:
        format_spec = ".3f"
    else:
        format_spec = "#.3g"
    return f"{value:{sign}z{format_spec}}".replace("-", "−")


def _format_percent(fraction: float) -> str:
    return f"{fraction:.1%}" if math.isfinite(fraction) else _NOT_AVAILABLE
