"""The warning category, and formatting of user values in warnings and errors."""

import re
import warnings
from collections.abc import Iterable

METRIC_NAMES = {
    "auroc": "AUROC",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}
_MAX_VALUE_LENGTH = 60
_ELLIPSIS = "..."
# C0 and C1 controls, line separators, bidirectional overrides and isolates, and the surrogates of undecodable bytes.
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class TableWarning(UserWarning):
    """Warning that the data looks wrong, or was interpreted in a way that may be unexpected.

    Examples
    --------
    >>> import warnings
    >>> from tabnova import TableWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", TableWarning)
    """


def warn_about_table(message: str) -> None:
    """Emit a `TableWarning`, with any control characters in `message` escaped."""
    warnings.warn(escape_control_characters(message), TableWarning, stacklevel=3)


def escape_control_characters(text: str) -> str:
    """Return `text` with a backslash escape for each character that a terminal would interpret instead of display."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)


def format_value(value: object) -> str:
    """Return `value` quoted for a one-line message: truncated, and with control characters escaped."""
    text = str(value)
    if len(text) > _MAX_VALUE_LENGTH:
        text = text[: _MAX_VALUE_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS
    return repr(text)


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Return the first `max_count` values as a comma-separated list, followed by the number of omitted ones."""
    values = list(values)
    text = ", ".join(format_value(value) for value in values[:max_count])
    return text if len(values) <= max_count else f"{text} and {len(values) - max_count:,} more"
