"""Parsing of date strings in common formats, and extraction of date parts."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabnova.core.table.regex import cast_to_floats, extract_groups, find_equal, fullmatch_strings

MONTH_NAMES = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
]
WEEKDAY_NAMES = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
DATE_PARTS = ("time", "year", "month", "day", "weekday", "hour")
DATE_ORDERS = ("dmy", "mdy", "ymd")
SECONDS_PER_DAY = 86_400
DEFAULT_MAX_TWO_DIGIT_YEAR = 2068  # as in POSIX

_SECONDS_PER_HOUR = 3_600
_EPOCH_YEAR = 1970
_EPOCH_WEEKDAY = WEEKDAY_NAMES.index("Thursday")
_MONTH_NUMBERS = {
    **{name.lower(): number for number, name in enumerate(MONTH_NAMES, 1)},
    **{name[:3].lower(): number for number, name in enumerate(MONTH_NAMES, 1)},
    "sept": 9,
}
_YEAR_PATTERN = r"([12]\d{3})"
# Rewrite pandas periods (year, quarter, month, week) as their first day, and add separators to YYYYMMDD.
_PERIOD_REPLACEMENTS = {
    _YEAR_PATTERN: r"\1-01-01",
    **{f"{_YEAR_PATTERN}[- ]?Q{quarter + 1}": rf"\1-{3 * quarter + 1}-01" for quarter in range(4)},
    rf"{_YEAR_PATTERN}-(\d\d)": r"\1-\2-01",
    rf"{_YEAR_PATTERN}(-\d\d-\d\d)/{_YEAR_PATTERN}-\d\d-\d\d": r"\1\2",
    rf"{_YEAR_PATTERN}(\d\d)(\d\d)": r"\1-\2-\3",
}
# An optional weekday, three fields for day, month and year in any order, and an optional time with a UTC offset.
_DATE_PATTERN = (
    r"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<first_field>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<separator>[-/.]|\.? )"
    r"(?P<second_field>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/.]|[.,]? )(?P<third_field>\d{1,4})"
    r"(?:(?:T|,? | at )(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,]\d+)?)?"
    r" ?(?P<meridiem>am|pm)? ?(?P<zone_name>Z|UTC|GMT)?"
    r"(?:(?P<zone_sign>[-+])(?P<zone_hour>[01]\d):?(?P<zone_minute>[0-5]\d)?)?)?"
)


@dataclass(frozen=True)
class ParsedDates:
    """Date strings in seconds of local time since 1970, with NaN where an interpretation does not apply."""

    unambiguous_seconds: np.ndarray  # for strings with a leading four-digit year or a month name
    seconds_by_order: dict[str, np.ndarray]  # for the other strings, under each of DATE_ORDERS
    utc_offsets: np.ndarray  # in seconds, or NaN for a value without a time zone
    two_digit_year_mask: np.ndarray  # these years are provisionally in the century up to DEFAULT_MAX_TWO_DIGIT_YEAR
    separators: np.ndarray  # the character after the first field

    @classmethod
    def from_timestamps(cls, timestamps: pa.Array, time_zone: str | None) -> ParsedDates:
        """Convert timestamps in seconds, which are in UTC if they have a `time_zone`."""
        seconds = timestamps.cast(pa.int64()).to_numpy().astype(float)
        missing = np.full(len(seconds), np.nan)
        offsets = missing
        if time_zone:
            local_timestamps = pc.local_timestamp(timestamps.cast(pa.timestamp("s", time_zone)))
            offsets = local_timestamps.cast(pa.int64()).to_numpy() - seconds
        return cls(
            unambiguous_seconds=seconds + np.nan_to_num(offsets),
            seconds_by_order=dict.fromkeys(DATE_ORDERS, missing),
            utc_offsets=offsets,
            two_digit_year_mask=np.zeros(len(seconds), bool),
            separators=np.zeros(len(seconds), "U1"),
        )

    @property
    def order_dependent_mask(self) -> np.ndarray:
        """A mask of the strings that are dates under some of DATE_ORDERS."""
        return np.logical_or.reduce([np.isfinite(seconds) for seconds in self.seconds_by_order.values()])

    def get_seconds(self, order: str | None) -> np.ndarray:
        """Return the timestamps, with ambiguous strings parsed in `order`, or NaN for them if it is None."""
        if order is None:
            return self.unambiguous_seconds
        return np.where(np.isnan(self.unambiguous_seconds), self.seconds_by_order[order], self.unambiguous_seconds)

    def find_best_orders(self) -> list[str]:
        """Return the orders that parse the most strings.

        The list is empty if no string needs an order, and has several entries only if their results differ.
        """
        parsed_counts = {order: int(np.isfinite(seconds).sum()) for order, seconds in self.seconds_by_order.items()}
        max_count = max(parsed_counts.values())
        if max_count == 0:
            return []
        orders = [order for order in DATE_ORDERS if parsed_counts[order] == max_count]
        reference = self.seconds_by_order[orders[0]]
        all_equal = all(np.array_equal(reference, self.seconds_by_order[order], equal_nan=True) for order in orders)
        return orders[:1] if all_equal else orders


@dataclass(frozen=True)
class _DateField:
    """One of the three fields of each matched date string."""

    number: np.ndarray  # NaN for a name
    digit_count: np.ndarray  # 0 for a name
    month: np.ndarray  # the month number of a month name, else NaN


def parse_dates(strings: pa.Array) -> ParsedDates:
    """Parse date strings under every order of day, month and year. A year is required: "17-Nov" is not a date."""
    for pattern, replacement in _PERIOD_REPLACEMENTS.items():
        strings = pc.replace_substring_regex(strings, f"^{pattern}$", replacement)
    matched_indices, groups = extract_groups(strings, _DATE_PATTERN)
    first = _parse_date_field(groups["first_field"])
    second = _parse_date_field(groups["second_field"])
    third = _parse_date_field(groups["third_field"])
    separators = groups["separator"]

    year = np.select(
        [third.digit_count == 4, third.digit_count == 2], [third.number, _expand_year(third.number)], np.nan
    )
    unambiguous_days = np.select(
        [first.digit_count == 4, first.digit_count == 0, second.digit_count == 0],
        [
            _compute_epoch_days(first.number, np.fmax(second.number, second.month), third.number),  # 2021-03-04
            _compute_epoch_days(year, first.month, second.number),  # March 4, 2021
            _compute_epoch_days(year, second.month, first.number),  # 4 March 2021
        ],
        np.nan,
    )

    all_two_digits = (first.digit_count == 2) & (second.digit_count == 2) & (third.digit_count == 2)
    is_version = find_equal(separators, ".") & (third.digit_count < 4) & ~all_two_digits  # 3.11.12
    year = np.where(is_version | find_equal(separators, " "), np.nan, year)
    may_start_with_year = all_two_digits & fullmatch_strings(separators, "[-/.]")  # 21-03-04
    leading_year = np.where(may_start_with_year, _expand_year(first.number), np.nan)
    days_by_order = {
        "dmy": _compute_epoch_days(year, second.number, first.number),
        "mdy": _compute_epoch_days(year, first.number, second.number),
        "ymd": _compute_epoch_days(leading_year, second.number, third.number),
    }
    time_of_day = _parse_time_of_day(groups)

    def expand_to_strings(values: np.ndarray, fill_value: float | str) -> np.ndarray:
        expanded = np.full(len(strings), fill_value, values.dtype)
        expanded[matched_indices] = values
        return expanded

    def convert_to_seconds(days: np.ndarray) -> np.ndarray:
        return expand_to_strings(days * SECONDS_PER_DAY + time_of_day, np.nan)

    return ParsedDates(
        unambiguous_seconds=convert_to_seconds(unambiguous_days),
        seconds_by_order={order: convert_to_seconds(days) for order, days in days_by_order.items()},
        utc_offsets=expand_to_strings(_parse_utc_offsets(groups), np.nan),
        two_digit_year_mask=expand_to_strings((first.digit_count < 4) & (third.digit_count == 2), False),
        separators=expand_to_strings(separators.to_numpy(zero_copy_only=False).astype("U1"), ""),
    )


def shift_centuries(seconds: np.ndarray, centuries: np.ndarray) -> np.ndarray:
    """Add whole centuries to each date, keeping its month, day and time of day."""
    months = np.nan_to_num(seconds).astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")
    shifted_months = months + (1200 * centuries).astype(np.int64).astype("timedelta64[M]")
    return seconds + (shifted_months.astype("datetime64[s]") - months.astype("datetime64[s]")).astype(np.int64)


def _parse_date_field(strings: pa.Array) -> _DateField:
    is_number = fullmatch_strings(strings, r"\d+")
    month_indices = pc.index_in(pc.utf8_lower(strings), pa.array(list(_MONTH_NUMBERS), strings.type)).fill_null(-1)
    return _DateField(
        number=cast_to_floats(strings, is_number),
        digit_count=np.where(is_number, pc.utf8_length(strings).to_numpy(), 0),
        month=np.array([*_MONTH_NUMBERS.values(), np.nan])[month_indices.to_numpy()],
    )


def _expand_year(two_digit_year: np.ndarray) -> np.ndarray:
    return DEFAULT_MAX_TWO_DIGIT_YEAR - (DEFAULT_MAX_TWO_DIGIT_YEAR - two_digit_year) % 100


def _compute_epoch_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the days since 1970-01-01, with NaN for a date that is not in the calendar."""
    months = np.nan_to_num((year - _EPOCH_YEAR) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    month_start = months.astype("datetime64[D]").astype(np.int64)
    next_month_start = (months + np.timedelta64(1, "M")).astype("datetime64[D]").astype(np.int64)
    is_valid = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_month_start - month_start)
    return np.where(is_valid, month_start + day - 1, np.nan)


def _parse_time_of_day(groups: dict[str, pa.Array]) -> np.ndarray:
    """Return the seconds since local midnight. Absent fields count as 0."""
    hour = _parse_integers(groups["hour"])
    is_am = fullmatch_strings(groups["meridiem"], "(?i)am")
    is_pm = fullmatch_strings(groups["meridiem"], "(?i)pm")
    hour = np.select([is_am, is_pm], [hour % 12, hour % 12 + 12], hour)
    return (hour * 60 + _parse_integers(groups["minute"])) * 60 + _parse_integers(groups["second"])


def _parse_utc_offsets(groups: dict[str, pa.Array]) -> np.ndarray:
    has_zone = ~(find_equal(groups["zone_name"], "") & find_equal(groups["zone_sign"], ""))
    signs = np.where(find_equal(groups["zone_sign"], "-"), -1, 1)
    minutes = _parse_integers(groups["zone_hour"]) * 60 + _parse_integers(groups["zone_minute"])
    return np.where(has_zone, signs * minutes * 60, np.nan)


def _parse_integers(strings: pa.Array) -> np.ndarray:
    return np.nan_to_num(cast_to_floats(strings, ~find_equal(strings, "")))


def extract_date_part(seconds: np.ndarray, part: str) -> np.ndarray:
    """Return one of `DATE_PARTS` as floats, with NaN for a missing date. Months and weekdays are zero-based."""
    if part == "time":
        return seconds
    days = (np.nan_to_num(seconds) // SECONDS_PER_DAY).astype(np.int64)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    match part:
        case "year":
            values = months.astype(np.int64) // 12 + _EPOCH_YEAR
        case "month":
            values = months.astype(np.int64) % 12
        case "day":
            values = days - months.astype("datetime64[D]").astype(np.int64) + 1
        case "weekday":
            values = (days + _EPOCH_WEEKDAY) % 7
        case "hour":
            values = seconds % SECONDS_PER_DAY // _SECONDS_PER_HOUR
        case _:
            raise ValueError(f"part must be one of {DATE_PARTS}, but is {part!r}.")
    return np.where(np.isnan(seconds), np.nan, values)
