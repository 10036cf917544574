"""All text that the commands print. Control characters are escaped, so that data cannot control the terminal."""

import json
import math
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING

from tabnova.core.utils.messages import CONTROL_CHARACTER_PATTERN, METRIC_NAMES, escape_control_characters

if TYPE_CHECKING:
    from tabnova.analysis.confidence_intervals import ScoredRows

_MAX_ROWS_WITH_INTERVALS = 100  # in the smaller class
# These can have any magnitude, so they are printed with significant digits instead of fixed decimals.
_METRICS_IN_TARGET_UNITS = ("rmse", "mae")


def print_line(text: str = "") -> None:
    """Print one line of a command's result to stdout."""
    print(escape_control_characters(text), flush=True)  # noqa: T201


def print_diagnostic(text: str) -> None:
    """Print one line of progress, a warning or an error to stderr."""
    print(escape_control_characters(text), file=sys.stderr)  # noqa: T201


def print_json(document: object, indent: int | None = None) -> None:
    """Print `document` as JSON. A value that JSON has no type for is printed as a string."""
    # The encoder escapes only the C0 controls, so each newline that remains is part of the indentation.
    for line in json.dumps(document, ensure_ascii=False, indent=indent, default=str).split("\n"):
        print_line(CONTROL_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", line))


def print_table(rows: list[list[str]], max_column_width: int = 40) -> None:
    """Print `rows` in aligned columns. A cell longer than `max_column_width` overflows and is not truncated."""
    escaped_rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), max_column_width) for column in zip(*escaped_rows, strict=True)]
    for row in escaped_rows:
        print_line("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def format_metrics(metrics: dict[str, float], hidden_keys: Collection[str] = ()) -> str:
    """Return a line such as "AUROC 0.9312, accuracy 0.8750". Keys that are not in `METRIC_NAMES` are skipped."""
    return ", ".join(
        f"{name} {_format_metric(key, math.nan if key in hidden_keys else metrics[key])}"
        for key, name in METRIC_NAMES.items()
        if key in metrics
    )


def describe_uncertainty(rows: ScoredRows) -> tuple[list[str], str]:
    """Return the keys of the metrics that have too few rows, and a line about the intervals, unless rows are ample."""
    if rows.limiting_row_count >= _MAX_ROWS_WITH_INTERVALS:
        return [], ""
    estimates = rows.estimate_metrics()
    hidden_keys = [key for key, estimate in estimates.items() if math.isnan(estimate.value)]
    unit = "rows of each class" if rows.is_classification else "distinct values"
    sentences = [f"Too few {unit} for {METRIC_NAMES[key]}." for key in hidden_keys]
    intervals = [
        f"{METRIC_NAMES[key]} {_format_metric(key, estimate.low)} to {_format_metric(key, estimate.high)}"
        for key, estimate in estimates.items()
        if math.isfinite(estimate.low)
    ]
    if intervals:
        sentences.append(f"95% intervals: {', '.join(intervals)}.")
    return hidden_keys, " ".join(sentences)


def _format_metric(key: str, value: float) -> str:
    return "n/a" if math.isnan(value) else format(value, ".6g" if key in _METRICS_IN_TARGET_UNITS else ".4f")
