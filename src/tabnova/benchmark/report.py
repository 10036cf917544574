"""The Markdown report of the benchmark's results."""

import math
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tabnova.benchmark.markdown import escape_markdown, format_table
from tabnova.benchmark.plot import plot_score_against_time
from tabnova.benchmark.results import RESULTS_FILENAME, RunResult, read_results
from tabnova.benchmark.summary import (
    compute_confidence_interval,
    compute_gains,
    compute_wins,
    count_tables,
    format_model_label,
    normalize_scores,
    pivot_by_run,
    select_comparable_models,
)

REPORT_FILENAME = "report.md"
PLOT_FILENAME = "score-against-time.png"
_PLOT_DPI = 110
_MAX_ERROR_LENGTH = 200
_SCORE_NAMES = {"classification": "AUROC", "regression": "R²"}
# For each task, the key of a second metric in the results, and its column name.
_SECONDARY_METRICS = {"classification": ("log_loss", "log loss"), "regression": ("unclipped_r2", "unclipped R²")}


def write_report(directory: Path, reference: str, models: list[str] | None = None) -> str:
    """Write the report and the plot of the results in `directory`, and return the report.

    Gains are relative to the model `reference`. If `models` is given, other models are omitted.
    """
    results = [result for result in read_results(directory) if models is None or result["model"] in models]
    results_by_title = _group_successful_results(results)
    if not results_by_title:
        raise ValueError(
            f"{directory / RESULTS_FILENAME} has no successful run to report. "
            f"Run `tabnova bench run --out {directory}` first."
        )
    blocks = ["# Benchmark results", f"![Normalised score against time]({PLOT_FILENAME})"]
    blocks += _format_pretraining_overlap(results)
    for title, section_results in results_by_title.items():
        blocks += [f"## {title}", *_format_section(section_results, reference)]
    blocks += _format_failures(results)
    report = "\n\n".join(blocks) + "\n"
    plot_score_against_time(results_by_title).savefig(directory / PLOT_FILENAME, dpi=_PLOT_DPI)
    (directory / REPORT_FILENAME).write_text(report, "utf-8")
    return report


def _group_successful_results(results: list[RunResult]) -> dict[str, list[RunResult]]:
    """Group the results by protocol and task, under the titles of their sections."""
    results_by_title: dict[str, list[RunResult]] = {}
    for result in sorted(results, key=lambda result: (result["protocol"], result["task"])):
        if "error" not in result:
            title = f"{result['task'].capitalize()}, {result['protocol']} protocol"
            results_by_title.setdefault(title, []).append(result)
    return results_by_title


def _format_pretraining_overlap(results: list[RunResult]) -> Iterator[str]:
    rows = [(result["table"], format_model_label(result)) for result in results if result.get("seen_in_pretraining")]
    if rows:
        yield "**These bases were pretrained on these tables.** Their scores and the summaries are biased upwards."
        yield format_table(["table", "model"], dict.fromkeys(rows))


def _format_failures(results: list[RunResult]) -> Iterator[str]:
    rows = [
        [result["table"], format_model_label(result), str(result["split"]), result["error"][:_MAX_ERROR_LENGTH]]
        for result in results
        if "error" in result
    ]
    if rows:
        yield "## Failures"
        yield format_table(["table", "model", "split", "error"], rows)


def _format_section(results: list[RunResult], reference: str) -> Iterator[str]:
    """Yield the paragraphs and the tables for the results of one protocol and task."""
    task = results[0]["task"]
    scores = pivot_by_run(results) * 100
    introduction = (
        f"Scores are {_SCORE_NAMES[task]} × 100, and gains are relative to {escape_markdown(reference)}. "
        "Each summary table covers the splits on which all of its models were run."
    )
    if task == "regression":
        introduction += (
            " tabnova is trained on the raw target and the baselines on the clipped target, which favours tabnova "
            "only in unclipped R²."
        )
    yield introduction
    for comparable_scores in select_comparable_models(scores):
        yield _format_summary_table(results, comparable_scores, reference)
    yield from _format_interval_coverage(results)
    yield (
        "Win rates of the row's model against the column's model: first over tables, then over runs, "
        "with a 95% confidence interval."
    )
    yield _format_win_rate_table(scores)
    yield "Mean score by table. An asterisk marks a mean over fewer splits than another model has on that table."
    yield _format_score_table(scores)


def _format_summary_table(results: list[RunResult], scores: pd.DataFrame, reference: str) -> str:
    """Summarize each model over the splits that all the models in `scores` have."""
    scores = scores.dropna()
    normalized_scores = normalize_scores(scores)
    secondary_metric, secondary_name = _SECONDARY_METRICS[results[0]["task"]]
    secondary_values = pivot_by_run(results, secondary_metric).loc[scores.index]
    seconds = pivot_by_run(results, "seconds").loc[scores.index]
    peak_megabytes = pivot_by_run(results, "peak_mb").loc[scores.index]
    rows = []
    for model in normalized_scores.mean().sort_values(ascending=False).index:
        gains = compute_gains(scores, model, reference) if reference in scores else pd.Series(dtype=float)
        rows.append(
            [
                model,
                _format_mean_with_interval(normalized_scores[model], ".3f"),
                _format_number(gains.mean(), "+.1f"),
                _format_number(gains.min(), "+.1f"),
                _format_number(secondary_values[model].mean(), ".3f"),
                _format_number(seconds[model].median(), ",.0f"),
                _format_number(peak_megabytes[model].median(), ",.0f"),
            ]
        )
    title = f"{len(scores)} runs on {count_tables(scores)} tables"
    return format_table(
        [title, "normalised score", "mean gain", "least gain", secondary_name, "median seconds", "median peak MB"], rows
    )


def _format_interval_coverage(results: list[RunResult]) -> Iterator[str]:
    results = [result for result in results if "coverage" in result]
    if not results:
        return
    for model, coverage in pivot_by_run(results, "coverage").groupby("table").mean().items():
        yield (
            f"The 90% prediction intervals of {escape_markdown(str(model))} cover {coverage.mean():.1%} of the test "
            f"rows: from {coverage.min():.1%} to {coverage.max():.1%} by table."
        )


def _format_win_rate_table(scores: pd.DataFrame) -> str:
    models = list(scores.columns)
    rows = [[model, *(_format_win_rates(scores, model, opponent) for opponent in models)] for model in models]
    return format_table(["model", *models], rows)


def _format_win_rates(scores: pd.DataFrame, model: str, opponent: str) -> str:
    run_wins = compute_wins(scores[model] - scores[opponent])
    if model == opponent or run_wins.empty:
        return ""
    table_wins = compute_wins(compute_gains(scores, model, opponent))
    return f"{table_wins.mean():.0%}; {_format_mean_with_interval(run_wins, '.0%')}"


def _format_score_table(scores: pd.DataFrame) -> str:
    split_counts = scores.groupby("table").count()
    rows = []
    for table, mean_scores in scores.groupby("table").mean().iterrows():
        max_split_count = split_counts.loc[table].max()
        row = [table]
        for model, mean_score in mean_scores.items():
            is_incomplete = 0 < split_counts.at[table, model] < max_split_count
            row.append(_format_number(mean_score, ".1f") + ("*" if is_incomplete else ""))
        rows.append(row)
    return format_table(["table", *scores.columns], rows)


def _format_mean_with_interval(values: pd.Series, format_spec: str) -> str:
    mean, half_width = compute_confidence_interval(values)
    text = _format_number(mean, format_spec)
    return text if math.isnan(half_width) else f"{text} ± {half_width:{format_spec}}"


def _format_number(value: float, format_spec: str) -> str:
    return "" if math.isnan(value) else format(value, format_spec)
