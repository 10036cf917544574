"""The order, century and time zone of a date column. They are inferred at fit and applied at prediction."""

import datetime as dt
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.dates import DATE_ORDERS, SECONDS_PER_DAY, ParsedDates, extract_date_part, shift_centuries
from tabnova.core.utils.messages import format_value

if TYPE_CHECKING:
    from tabnova.core.table.columns import ColumnSpec

MIXED_TIME_ZONES = "mixed"

_SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
_MAX_TYPO_FRACTION = 0.01
# A column of two-digit years that would start or end further in the future is a century earlier.
_MAX_FUTURE_START_YEARS = 10
_MAX_FUTURE_END_YEARS = 31
_RANGE_MARGIN_SECONDS = 2 * _SECONDS_PER_YEAR
_RANGE_RANKS = (0.02, 0.98)  # excludes sentinels such as 9999-12-31
_SERIAL_RANGE = (10_000, 100_000)  # from 1927 to 2173; smaller numbers can be years or codes
_SERIAL_MARGIN_SECONDS = 10 * _SECONDS_PER_YEAR
_UNIX_EPOCH_SERIAL = 25_569  # in the 1900 date system
# The ranges of the first and the last field of dates such as 23/03/15, to tell the day from the year.
_FULL_DAY_RANGE = 27
_MIN_DAY_RANGE = 15
_MIN_RANGE_DIFFERENCE = 3


def find_date_orders(parsed: ParsedDates) -> list[str]:
    """Return the plausible orders of day, month and year. There are several if the dates are ambiguous."""
    orders = parsed.find_best_orders()
    if "ymd" not in orders or len(orders) == 1:
        return orders
    seconds = parsed.seconds_by_order["ymd"][np.isfinite(parsed.seconds_by_order["ymd"])]
    years = extract_date_part(seconds, "year")
    days = extract_date_part(seconds, "day")
    if _has_day_range(days, years):
        return ["ymd"]
    starts_with_day = np.ptp(years) >= max(_MIN_DAY_RANGE, np.ptp(days) + _MIN_RANGE_DIFFERENCE) and days.max() > 1
    is_month_end = 28 <= years.min() - 2000 <= years.max() - 2000 <= 31 and days.max() < 28
    is_one_month = (
        len(seconds) > 2 and not np.ptp(extract_date_part(seconds, "month")) and 1 < days.min() == days.max() < 28
    )
    return orders[:-1] if starts_with_day or is_month_end or is_one_month else orders


def fit_date_conventions(column: ColumnSpec, cells: EncodedColumn) -> ColumnSpec:
    """Add the time zone and the century of two-digit years to a spec that has its `date_order`."""
    parsed = cells.parsed_dates
    seconds = parsed.get_seconds(column.date_order)
    is_date = np.isfinite(seconds)
    if not is_date.any():
        return column
    years = extract_date_part(seconds[is_date], "year")
    is_short = parsed.two_digit_year_mask[is_date]
    if is_short.all() and not parsed.order_dependent_mask.any():  # such as 23-Mar-15
        days = extract_date_part(seconds[is_date], "day")
        if days.max() > 1 and 1 <= (years % 100).min() <= (years % 100).max() <= 31 and _has_day_range(years, days):
            _raise_date_error(column, cells, is_date, "appear to start with a two-digit year")
    has_two_digit_years = bool(is_short.mean() > 0.5)
    middle_year = _infer_middle_year(years[is_short]) if has_two_digit_years else np.median(years[~is_short])
    return replace(
        column,
        time_zone=_infer_time_zone(cells, seconds),
        max_two_digit_year=int(middle_year) + 50,
        has_two_digit_years=has_two_digit_years,
    )


def find_date_separator(parsed: ParsedDates) -> str:
    """Return the separator that all dates such as 03/04/2021 have, or "" if there is no single one."""
    separators = np.unique(parsed.separators[parsed.order_dependent_mask])
    return str(separators[0]) if len(separators) == 1 else ""


def read_dates(column: ColumnSpec, cells: EncodedColumn) -> np.ndarray:
    """Return each unique value as Unix time in seconds, or NaN. Raise a ValueError if one is ambiguous."""
    seconds = _apply_century(column, cells.parsed_dates, _resolve_order(column, cells))
    _check_century(column, cells, seconds)
    return _convert_to_utc(column, cells, fill_serials(cells, seconds, _get_fit_range(column)))


def fill_serials(cells: EncodedColumn, seconds: np.ndarray, fit_range: np.ndarray | None = None) -> np.ndarray:
    """Replace NaN with the dates of spreadsheet serials, such as 44256, if they are near the column's other dates."""
    if not np.isnan(seconds).any():
        return seconds
    if fit_range is None:
        fit_range = np.array([-np.inf, np.inf]) if np.isnan(seconds).all() else np.nanquantile(seconds, _RANGE_RANKS)
    numbers = cells.parsed_numbers.get_values(".")
    is_serial = (cells.parsed_numbers.unit_indices == 0) & (numbers >= _SERIAL_RANGE[0]) & (numbers < _SERIAL_RANGE[1])
    serial_seconds = ((np.where(is_serial, numbers, np.nan) - _UNIX_EPOCH_SERIAL) * SECONDS_PER_DAY).round()
    is_near = _is_within(serial_seconds, fit_range, _SERIAL_MARGIN_SECONDS)
    return np.where(np.isnan(seconds) & is_near, serial_seconds, seconds)


def _has_day_range(numbers: np.ndarray, other_numbers: np.ndarray) -> bool:
    """Return whether `numbers` span a whole month, and clearly more than `other_numbers`."""
    return bool(np.ptp(numbers) >= max(_FULL_DAY_RANGE, np.ptp(other_numbers) + _MIN_RANGE_DIFFERENCE))


def _infer_middle_year(years: np.ndarray) -> float:
    """Return the middle of the shortest period that contains all the two-digit `years`."""
    years = np.unique(years % 100)
    gaps = np.diff(years, append=years[0] + 100)
    length = 100 - gaps.max()
    latest_start = dt.date.today().year + _MAX_FUTURE_START_YEARS
    start = latest_start - (latest_start - years[(gaps.argmax() + 1) % len(years)]) % 100
    if start + length > dt.date.today().year + _MAX_FUTURE_END_YEARS:  # such as birth years from 30 to 99
        start -= 100
    return float(start + length // 2)


def _infer_time_zone(cells: EncodedColumn, seconds: np.ndarray) -> str | None:
    offsets = cells.parsed_dates.utc_offsets[np.isfinite(seconds)]
    is_naive = np.isnan(offsets)
    if is_naive.all():
        return ""
    if is_naive.any() and not (seconds[np.isfinite(seconds)][is_naive] % SECONDS_PER_DAY).any():
        return None  # calendar dates among zoned times have no time of day to convert
    if cells.time_zone:
        return cells.time_zone
    offset, *other_offsets = np.unique(offsets[~is_naive])
    if other_offsets:
        return MIXED_TIME_ZONES
    hours, minutes = divmod(int(abs(offset)) // 60, 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


def _resolve_order(column: ColumnSpec, cells: EncodedColumn) -> str | None:
    """Return the date order for `cells`. Raise if it is ambiguous or contradicts the order at fit."""
    parsed = cells.parsed_dates
    dependent_mask = parsed.order_dependent_mask
    if not dependent_mask.any():
        return column.date_order
    orders = _filter_orders_by_range(column, parsed, parsed.find_best_orders())
    order = column.date_order
    if order is None:
        orders = [candidate for candidate in find_date_orders(parsed) if candidate in orders] or orders
        earlier_order = cells.reconcile_convention("date order", None)
        order = earlier_order or cells.reconcile_convention("date order", orders[0] if len(orders) == 1 else None)
        if order is None:
            position = "year" if "ymd" in orders and len(orders) == 2 else "month"
            _raise_date_error(column, cells, dependent_mask, f"could be day first or {position} first")

    contradiction_mask = dependent_mask & np.isnan(parsed.seconds_by_order[order])
    # Only a column that had invalid cells at fit may have a few again.
    allows_typos = column.unparsed_count > 0 or not column.numeric_stats
    if contradiction_mask.sum() > allows_typos * _MAX_TYPO_FRACTION * dependent_mask.sum():
        index = contradiction_mask.argmax()
        actual_order = next(
            candidate for candidate in DATE_ORDERS if np.isfinite(parsed.seconds_by_order[candidate][index])
        )
        _raise_date_error(column, cells, contradiction_mask, f"are in the order {actual_order}, not {order} as others")
    if order not in orders and orders != parsed.find_best_orders():
        _raise_date_error(column, cells, dependent_mask, f"appear to be in the order {orders[0]}, not {order}")

    separator = find_date_separator(parsed)
    has_new_separator = column.date_separator and separator not in ("", column.date_separator)
    if (
        has_new_separator
        and (order, separator) != ("dmy", ".")
        and not cells.reconcile_convention("has proven order", len(orders) == 1 or None)
    ):
        _raise_date_error(column, cells, dependent_mask, "have another format than at fit, so their order is unknown")
    return order


def _filter_orders_by_range(column: ColumnSpec, parsed: ParsedDates, orders: list[str]) -> list[str]:
    """Tell the day from the year in dates such as 23/03/15, if only one of the two gives dates like those at fit."""
    fit_range = _get_fit_range(column)
    if "ymd" not in orders or fit_range is None:
        return orders
    if column.has_two_digit_years and column.date_order in find_date_orders(parsed):  # the same format as at fit
        return orders
    mask = parsed.order_dependent_mask
    fractions = {
        order: _is_within(_apply_century(column, parsed, order)[mask], fit_range, _RANGE_MARGIN_SECONDS).mean()
        for order in orders
    }
    return [order for order in orders if fractions[order] >= max(fractions.values()) / 2]


def _apply_century(column: ColumnSpec, parsed: ParsedDates, order: str | None) -> np.ndarray:
    seconds = parsed.get_seconds(order)
    mask = parsed.two_digit_year_mask & np.isfinite(seconds)
    if not mask.any():
        return seconds
    centuries = np.where(mask, (column.max_two_digit_year - extract_date_part(seconds, "year")) // 100, 0)
    return shift_centuries(seconds, centuries)


def _check_century(column: ColumnSpec, cells: EncodedColumn, seconds: np.ndarray) -> None:
    """Raise if a two-digit year, here or at fit, could be in another century."""
    fit_range = _get_fit_range(column)
    if fit_range is None or not (column.has_two_digit_years or cells.parsed_dates.two_digit_year_mask.any()):
        return
    century = 100 * _SECONDS_PER_YEAR
    mask = _is_within(seconds - century, fit_range) | _is_within(seconds + century, fit_range)
    mask &= cells.parsed_dates.two_digit_year_mask != column.has_two_digit_years
    if column.has_two_digit_years:
        mask &= ~_is_within(seconds, fit_range)
    if mask.sum() > _MAX_TYPO_FRACTION * len(mask):
        first_year, last_year = extract_date_part(fit_range, "year")
        problem = (
            f"could be in another century, since the years at fit were read as {first_year:.0f} to {last_year:.0f}"
        )
        _raise_date_error(column, cells, mask, problem, "Use four-digit years, at fit and at prediction.")


def _convert_to_utc(column: ColumnSpec, cells: EncodedColumn, local_seconds: np.ndarray) -> np.ndarray:
    offsets = cells.parsed_dates.utc_offsets
    is_date = np.isfinite(local_seconds)
    naive_mask = is_date & np.isnan(offsets)
    if column.time_zone == "" and (offset_mask := is_date & (np.abs(offsets) > 0)).any():
        if "hour" not in column.numeric_stats:  # the column has calendar dates
            return local_seconds
        problem = "have a UTC offset, but those at fit had no time zone"
        _raise_date_error(column, cells, offset_mask, problem, "Pass local times without an offset, as at fit.")
    seconds = local_seconds - np.nan_to_num(offsets)
    if column.time_zone and naive_mask.any():
        if column.time_zone == MIXED_TIME_ZONES:
            problem = "have no time zone, but the training rows have several UTC offsets"
            _raise_date_error(column, cells, naive_mask, problem, "Add the offset, as in 2024-12-31T09:00+01:00.")
        timestamps = pa.array(local_seconds[naive_mask].astype(np.int64), pa.timestamp("s"))
        zoned = pc.assume_timezone(timestamps, column.time_zone, ambiguous="earliest", nonexistent="latest")
        seconds[naive_mask] = zoned.cast(pa.int64()).to_numpy()
    return seconds


def _get_fit_range(column: ColumnSpec) -> np.ndarray | None:
    stats = column.numeric_stats.get("time")
    return None if stats is None else np.interp(_RANGE_RANKS, stats.knot_ranks, stats.knots)


def _is_within(seconds: np.ndarray, bounds: np.ndarray, margin: float = 0) -> np.ndarray:
    return (seconds >= bounds[0] - margin) & (seconds <= bounds[1] + margin)


def _raise_date_error(
    column: ColumnSpec,
    cells: EncodedColumn,
    mask: np.ndarray,
    problem: str,
    remedy: str = "Use the ISO format, such as 2024-12-31.",
) -> NoReturn:
    example = format_value(cells.canonical_strings[int(mask.argmax())])
    raise ValueError(f"Dates in the column {format_value(column.name)}, such as {example}, {problem}. {remedy}")
