"""The report's plot of normalized score against time."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from tabnova.benchmark.results import RunResult
from tabnova.benchmark.summary import (
    MIN_COVERAGE_FRACTION,
    compute_confidence_interval,
    count_tables,
    format_model_label,
    normalize_scores,
    pivot_by_run,
    select_comparable_models,
)

_PANEL_WIDTH_INCHES = 5.5
_PANEL_HEIGHT_INCHES = 4.8
_COLOR_COUNT = 10  # of matplotlib's default cycle
_MARKERS = "osD^v"
_MAX_LEGEND_COLUMNS = 4
_MIN_SECONDS = 0.01  # the time axis is logarithmic


def plot_score_against_time(results_by_title: dict[str, list[RunResult]]) -> Figure:
    """Return a figure with one panel for each title, in which each model is a point with its confidence interval."""
    panel_count = len(results_by_title)
    figure = Figure(figsize=(_PANEL_WIDTH_INCHES * panel_count, _PANEL_HEIGHT_INCHES), layout="constrained")
    panels = figure.subplots(1, panel_count, squeeze=False)[0]
    all_models = sorted({format_model_label(result) for results in results_by_title.values() for result in results})
    legend_handles = {}
    for axes, (title, results) in zip(panels, results_by_title.items(), strict=True):
        normalized_scores = normalize_scores(_select_plotted_models(pivot_by_run(results)))
        median_seconds = pivot_by_run(results, "seconds").loc[normalized_scores.index].median()
        for model in normalized_scores:
            mean, half_width = compute_confidence_interval(normalized_scores[model])
            model_index = all_models.index(model)
            legend_handles[model] = axes.errorbar(
                max(median_seconds[model], _MIN_SECONDS),
                mean,
                half_width,
                color=f"C{model_index % _COLOR_COUNT}",
                marker=_MARKERS[model_index % len(_MARKERS)],
                capsize=3,
                linestyle="",
            )
        _configure_axes(axes, title)
    labels = [model.replace("$", r"\$") for model in legend_handles]  # matplotlib reads $...$ as a formula
    column_count = min(len(labels), _MAX_LEGEND_COLUMNS)
    figure.legend(list(legend_handles.values()), labels, loc="outside lower center", ncols=column_count, frameon=False)
    return figure


def _select_plotted_models(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the largest set of models that can be compared on nearly all tables, or all models if there is none."""
    min_table_count = MIN_COVERAGE_FRACTION * count_tables(scores)
    subsets = [
        subset for subset in select_comparable_models(scores) if count_tables(subset.dropna()) >= min_table_count
    ]
    return subsets[-1] if subsets else scores


def _configure_axes(axes: Axes, title: str) -> None:
    axes.set(title=title, xscale="log", ylim=(-0.05, 1.05), xlabel="median seconds to fit and predict")
    axes.set_ylabel("normalised score, with 95% interval")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
