"""The division of `time_limit` among the stages of a fit."""

import math

from tabnova.core.utils.deadline import Clock, Deadline
from tabnova.core.utils.messages import warn_about_table

# Start-up counts toward the limit, but leaves at least this fraction of it for preprocessing and training.
_MIN_TRAINING_FRACTION = 0.5
# An overrun is reported if it exceeds both this fraction of the limit and this duration.
_OVERRUN_TOLERANCE_FRACTION = 0.1
_OVERRUN_TOLERANCE_SECONDS = 1.0
# However short the limit is, a fit does this much work. Less gives a model or scores that mean nothing.
MIN_TRAIN_ROWS = 200
MIN_VALIDATION_ROWS = 50
MIN_MEMBER_FIT_SECONDS = 1.0
MAX_MANDATORY_TOKENS = 20_000  # bounds the time of the minimum row counts, for long texts and wide tables

# The fractions of the remaining time, counted from the start of a member's fit, at which its stages must end. The
# network is trained last, in the time that the other members leave, and reuses the hidden states that they cached.
ENCODING_FRACTION = 0.3
MEMBER_FIT_FRACTION = 0.45
MEMBER_REFIT_FRACTION = 0.6
# A refit on the training and validation rows is expected to take this multiple of the first fit's time.
REFIT_COST_FACTOR = 1.5
# The fractions of a member's fit at which the two stages of the ridge regression must end.
RIDGE_PENALTY_FRACTION = 0.25
RIDGE_SOLVE_FRACTION = 0.6
# The largest fraction of the network's time that one pass over the validation rows may take.
_MAX_VALIDATION_TIME_FRACTION = 0.15
_MIN_VALIDATION_SECONDS = 1.0

# Upper bounds on the throughput of a fit, for a table of up to _REFERENCE_COLUMN_COUNT columns.
_MAX_ROWS_PER_SECOND = {"cpu": 2_500, "mps": 20_000, "cuda": 50_000}
_REFERENCE_COLUMN_COUNT = 20
_MIN_SAMPLE_ROWS = 2_000
_MIN_SECONDS = 1e-9  # prevents a division by zero


def create_fit_deadline(time_limit: float | None, start_time: float, clock: Clock) -> Deadline:
    """Return the deadline of a fit that began at `start_time`, and has finished its start-up."""
    if time_limit is None:
        return Deadline(clock=clock)
    startup_seconds = clock() - start_time
    training_seconds = max(time_limit - startup_seconds, _MIN_TRAINING_FRACTION * time_limit)
    if _is_overrun(startup_seconds + training_seconds - time_limit, time_limit):
        warn_about_table(
            f"Start-up (imports, reading the table, and downloading or loading the encoder) took {startup_seconds:.0f} "
            f"s. Training gets another {training_seconds:.3g} s, so the fit will exceed time_limit={time_limit:g}."
        )
    return Deadline.from_time_limit(training_seconds, clock)


def warn_about_overrun(time_limit: float, deadline: Deadline) -> None:
    """Warn if the fit has ended well after its deadline."""
    overrun_seconds = deadline.clock() - deadline.end_time
    if _is_overrun(overrun_seconds, time_limit):
        warn_about_table(
            f"Training ended {overrun_seconds:.0f} s late, because time_limit={time_limit:g} is too short for the "
            "smallest useful fit of this table. Raise it, lower max_tokens or use fewer columns."
        )


def _is_overrun(seconds: float, time_limit: float) -> bool:
    return seconds > max(_OVERRUN_TOLERANCE_FRACTION * time_limit, _OVERRUN_TOLERANCE_SECONDS)


def estimate_max_rows(time_limit: float, device_type: str, column_count: int) -> float:
    """Return the row count beyond which rows would be preprocessed but never trained on within `time_limit`."""
    rows_per_second = _MAX_ROWS_PER_SECOND[device_type] * min(1, _REFERENCE_COLUMN_COUNT / column_count)
    return max(time_limit * rows_per_second, _MIN_SAMPLE_ROWS)


def estimate_row_count_before_deadline(row_count: int, seconds: float, deadline: Deadline) -> float:
    """Return how many more rows can be processed before `deadline`, if `row_count` rows took `seconds`."""
    return row_count * deadline.remaining_seconds / max(seconds, _MIN_SECONDS)


class NetworkTimeBudget:
    """Measures the network's training speed, to reserve time for a last validation pass before the deadline."""

    def __init__(self, deadline: Deadline) -> None:
        self.validation_seconds: float | None = None  # the duration of the latest validation pass
        self._deadline = deadline
        self._start_time = deadline.clock()
        self._max_validation_seconds = _MAX_VALIDATION_TIME_FRACTION * deadline.remaining_seconds
        self._reserved_seconds = 0.0
        self._trained_row_count = 0
        self._seconds_per_row = 0.0

    @property
    def training_deadline(self) -> Deadline:
        """The deadline for training steps."""
        return self._deadline.reserve(self._reserved_seconds)

    @property
    def elapsed_fraction(self) -> float:
        """The fraction of the time for training steps that has passed. It is 0 without a time limit."""
        total_seconds = max(self.training_deadline.end_time - self._start_time, _MIN_SECONDS)
        return (self._deadline.clock() - self._start_time) / total_seconds

    def record_step(self, row_count: int, validation_row_count: int) -> None:
        """Update the estimates after a training step on `row_count` rows."""
        self._trained_row_count += row_count
        self._seconds_per_row = (self._deadline.clock() - self._start_time) / self._trained_row_count
        estimated_seconds = min(self._seconds_per_row * validation_row_count, self._max_validation_seconds)
        self._reserved_seconds = self.validation_seconds or estimated_seconds

    def compute_max_validation_row_count(self, row_count: int, tokens_per_row: float) -> int:
        """Return how many of `row_count` validation rows one pass has time for."""
        min_rows = min(MIN_VALIDATION_ROWS, MAX_MANDATORY_TOKENS / tokens_per_row)
        seconds = max(self._max_validation_seconds, _MIN_VALIDATION_SECONDS)
        affordable_rows = seconds / max(self._seconds_per_row, _MIN_SECONDS)
        return math.ceil(min(max(affordable_rows, min_rows), row_count))
