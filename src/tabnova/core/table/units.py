"""The unit of a number column, and conversion to it from percentages, multiplier suffixes and plain numbers."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.numbers import CURRENCY_CODES
from tabnova.core.table.plausibility import choose_interpretation, compute_density_costs, compute_range_costs
from tabnova.core.utils.messages import format_value

if TYPE_CHECKING:
    from tabnova.core.table.columns import ColumnSpec

_MULTIPLIERS = {
    **dict.fromkeys(["k", "thousand", "tsd"], 1e3),
    **dict.fromkeys(["lakh", "lac"], 1e5),
    **dict.fromkeys(["m", "mm", "mn", "mio", "million"], 1e6),
    **dict.fromkeys(["crore", "cr"], 1e7),
    **dict.fromkeys(["b", "bn", "billion", "mrd"], 1e9),
    **dict.fromkeys(["t", "tn", "trillion"], 1e12),
}
# Without a currency, these can be units instead, such as meters, bytes or tonnes.
_AMBIGUOUS_MULTIPLIERS = ("m", "mm", "cr", "b", "t", "tn")
_CURRENCY_ALIASES = {"usd": "$", "us$": "$", "eur": "€", "euro": "€", "gbp": "£", "inr": "₹", "rs": "₹", "jpy": "¥"}
_PERCENT_WORDS = ("percent", "per cent", "pct")
_CURRENCY_PATTERN = rf"[a-z]{{0,2}}[$¢-¥₠-₿]|euro|{'|'.join(CURRENCY_CODES).lower()}"
_UNIT_PATTERN = re.compile(
    rf"(?P<prefix>{_CURRENCY_PATTERN})??\.?(?P<multiplier>{'|'.join(_MULTIPLIERS)})?"
    rf"(?:\.? ?(?P<suffix>{_CURRENCY_PATTERN})|\.? (?P<word>.+))?"
)
_MIN_FULL_NUMBER_RATIO = 100
_MAX_OUTLIER_COUNT = 4  # this many unique values can be outside the range at fit by chance
_MAX_OUTLIER_RATIO = 10
_MAX_DURATION_RATIO = 1000  # to the longest duration at fit, for numbers without a unit to be days
_MAX_FRACTION = 10  # a column without a unit that exceeds this, with a median above 1, does not hold fractions


@dataclass(frozen=True)
class _Unit:
    """A unit name such as "$k", split into "$" and 1000."""

    base: str
    multiplier: float = 1.0
    is_currency: bool = False
    is_ambiguous: bool = False  # whether the multiplier could be a unit instead


def infer_unit(cells: EncodedColumn, values: np.ndarray) -> tuple[str, bool]:
    """Return the column's unit, and whether its multiplier suffixes are expanded to full numbers.

    A suffix that every value has, such as the "K" of a temperature, is the unit, unless the values are money.
    """
    parsed = cells.parsed_numbers
    row_counts = count_rows_by_unit(cells)
    name = parsed.unit_names[int(row_counts.argmax())]
    units = [_split_unit(parsed.unit_names[index]) for index in np.flatnonzero(row_counts)]
    has_mixed_multipliers = len({unit.multiplier for unit in units}) > 1
    has_multipliers = any(
        unit.multiplier > 1 and not unit.is_ambiguous and (unit.is_currency or has_mixed_multipliers) for unit in units
    )
    if has_mixed_multipliers and not has_multipliers:
        has_multipliers = _are_full_numbers(values[parsed.unit_indices == 0], values[parsed.unit_indices > 0])
    unit = _split_unit(name)
    return unit.base if has_multipliers and unit.multiplier > 1 else name, has_multipliers


def count_rows_by_unit(cells: EncodedColumn) -> np.ndarray:
    """Return the number of rows for each of `cells.parsed_numbers.unit_names`."""
    parsed = cells.parsed_numbers
    return np.bincount(parsed.unit_indices, cells.counts * parsed.valid_mask, len(parsed.unit_names))


def has_incompatible_units(column: ColumnSpec, unit_names: list[str]) -> bool:
    """Return whether one column cannot hold all these units, such as "min" and "season", or "m" and none."""
    units = [_split_unit(name) for name in unit_names]
    if not column.has_multipliers:
        if "" in unit_names and _split_unit(column.unit).multiplier > 1:
            return True
        return len({replace(unit, is_ambiguous=False) for unit in units} - {_Unit("")}) > 1
    return len({unit.base for unit in units} - {""}) > 1


def has_same_scale(unit_name: str, other_name: str) -> bool:
    """Return whether numbers in the two units are comparable as written, unlike "45k" and "45000"."""
    has_same_multiplier = _split_unit(unit_name).multiplier == _split_unit(other_name).multiplier
    return has_same_multiplier and _is_percent(unit_name) == _is_percent(other_name)


def convert_units(column: ColumnSpec, cells: EncodedColumn, values: np.ndarray) -> np.ndarray:
    """Convert the number in each unique value of `cells` to the column's unit, or to NaN if its unit is another."""
    parsed = cells.parsed_numbers
    if parsed.unit_names == [""] and not column.unit:
        return values
    factors = np.array([_find_factor(column, cells, values, index) for index in range(len(parsed.unit_names))])
    with np.errstate(over="ignore"):
        converted = values * factors[parsed.unit_indices]
        # 0.07 * 100 is 7.000000000000001.
        is_integer = (converted != values) & np.isclose(converted, converted.round(), rtol=1e-15, atol=0)
    return np.select([np.isinf(converted), is_integer], [np.nan, converted.round()], converted)


def check_scale(column: ColumnSpec, cells: EncodedColumn, values: np.ndarray) -> None:
    """Raise a ValueError if plain numbers are a thousand times off, and the notation at fit can explain it."""
    if not column.numeric_stats or not (column.has_multipliers or column.is_decimal_assumed):
        return
    parsed = cells.parsed_numbers
    is_plain = np.array([_split_unit(name).multiplier == 1 for name in parsed.unit_names])[parsed.unit_indices]
    mask = is_plain & (np.abs(values) > 0)
    knots = column.numeric_stats[""].knots
    # Counts from "120" to "900k" include plain numbers, so a few smaller ones are no evidence of another scale.
    if column.has_multipliers and knots[0] < min(1e3, knots[-1] / 1e3) and mask.sum() <= _MAX_OUTLIER_COUNT:
        return
    other_factor = 1e3 if column.has_multipliers or column.has_thousands_separator else 1e-3
    with np.errstate(over="ignore"):
        costs = {
            factor: compute_range_costs(column.numeric_stats[""], values[mask] * factor) for factor in (1, other_factor)
        }
    if choose_interpretation(costs) == other_factor:
        cause = "suffixes such as 'k'" if column.has_multipliers else "an ambiguous separator, as in '1,234'"
        raise ValueError(
            f"The column {format_value(column.name)} had {cause} at fit, and was read as {knots[0]:,.10g} to "
            f"{knots[-1]:,.10g}, so the scale of {format_value(cells.canonical_strings[int(mask.argmax())])} is "
            "ambiguous. Use the same notation as at fit, or fit again with plain numbers."
        )


def _is_percent(name: str) -> bool:
    return _split_unit(name).base == "%"


def _split_unit(name: str) -> _Unit:
    if name in _PERCENT_WORDS:
        return _Unit("%")
    match = _UNIT_PATTERN.fullmatch(name)
    if not match:
        return _Unit(name)
    currency = match["prefix"] or match["suffix"]
    is_ambiguous = not currency and match["multiplier"] in _AMBIGUOUS_MULTIPLIERS
    if match["word"] and (currency or is_ambiguous):
        return _Unit(name)
    base = _CURRENCY_ALIASES.get(currency, currency) or match["word"] or ""
    return _Unit(base, _MULTIPLIERS.get(match["multiplier"], 1.0), bool(currency), is_ambiguous)


def _find_factor(column: ColumnSpec, cells: EncodedColumn, values: np.ndarray, unit_index: int) -> float:
    """Return the factor from one of the units in `cells` to the column's unit, or NaN if there is none."""
    name = cells.parsed_numbers.unit_names[unit_index]
    if name == column.unit:
        return 1.0
    unit = _split_unit(name)
    column_unit = _split_unit(column.unit)
    if not name and column.unit == "day":
        _check_plain_durations(column, cells, values)
    if (_is_percent(name) and not column.unit) or (
        not name and (_is_percent(column.unit) or column_unit.multiplier > 1)
    ):
        return _resolve_scale(column, cells, values, unit_index)
    if unit.is_ambiguous and not (column.has_multipliers or column_unit.is_currency or column_unit.multiplier > 1):
        return np.nan if column.unit else _resolve_scale(column, cells, values, unit_index)
    if unit.is_ambiguous and column_unit.is_ambiguous:  # such as "mm" and "m"
        return np.nan
    # A symbol in a column without a unit comes from a spreadsheet's currency format.
    is_symbol = not column_unit.base and (unit.is_currency or not (column.unit or name[-1].isalnum()))
    accepts_multiplier = column.has_multipliers or column_unit.is_currency or column_unit.multiplier > 1
    if not name or is_symbol or unit.base == column_unit.base or (not unit.base and accepts_multiplier):
        return unit.multiplier / column_unit.multiplier
    return np.nan


def _check_plain_durations(column: ColumnSpec, cells: EncodedColumn, values: np.ndarray) -> None:
    """Raise a ValueError if most numbers without a unit are too large to be days, as milliseconds from JSON are."""
    if not column.numeric_stats:
        return
    is_plain = (cells.parsed_numbers.unit_indices == 0) & (np.abs(values) > 0)
    max_duration = np.abs(column.numeric_stats[""].knots).max()
    is_too_large = is_plain & (np.abs(values) / _MAX_DURATION_RATIO > max_duration)
    if is_too_large.sum() > is_plain.sum() / 2:
        raise ValueError(
            f"The column {format_value(column.name)} had durations of up to {max_duration:g} days at fit, so the unit "
            f"of {format_value(cells.canonical_strings[int(is_too_large.argmax())])} is ambiguous. Write durations "
            "as days, or in the ISO format, such as PT1H30M."
        )


def _resolve_scale(column: ColumnSpec, cells: EncodedColumn, values: np.ndarray, unit_index: int) -> float:
    """Return the factor for values whose scale depends on the column's distribution. Raise if it is ambiguous."""
    parsed = cells.parsed_numbers
    name = "%" if _is_percent(parsed.unit_names[unit_index]) else parsed.unit_names[unit_index]
    mask = (parsed.unit_indices == unit_index) & (np.abs(values) > 0)
    if not (column.numeric_stats and mask.any()):
        return 1.0 if name in ("", "%") else np.nan
    stats = column.numeric_stats[""]
    values = values[mask]
    fit_values = np.array(stats.knots)
    column_unit = _split_unit(column.unit)
    if name not in ("", "%"):
        return _split_unit(name).multiplier if _are_full_numbers(fit_values, values) else np.nan
    if column_unit.is_ambiguous and not _are_full_numbers(values, fit_values):
        return 1.0

    other_factor = 0.01 if name == "%" else 100 if _is_percent(column.unit) else 1 / column_unit.multiplier
    with np.errstate(over="ignore"):
        candidates = {factor: values * factor for factor in (1.0, other_factor)}
    if column_unit.is_ambiguous:  # 200000 is far from "10 m" to "900 m", both as meters and as 0.2 million
        is_near_range = np.median(np.abs(candidates[other_factor])) * _MAX_OUTLIER_RATIO >= np.abs(fit_values).min()
        factor = other_factor if is_near_range else None
    else:
        factor = _choose_factor(column, name, candidates)
    if factor := cells.reconcile_convention(f"scale of {name!r}", factor):
        return factor
    example = format_value(cells.canonical_strings[int(mask.argmax())])
    unit_text = f"the unit {format_value(column.unit)}" if column.unit else "no unit"
    raise ValueError(
        f"The column {format_value(column.name)} has {unit_text} in the training rows, so {example} is ambiguous: it "
        f"could be {values[0]:g}{column.unit} or {candidates[other_factor][0]:g}{column.unit}. "
        f"Write every value with {unit_text}."
    )


def _choose_factor(column: ColumnSpec, unit_name: str, candidates: dict[float, np.ndarray]) -> float | None:
    """Return the factor whose `candidates` match the values at fit, or None if that is ambiguous."""
    stats = column.numeric_stats[""]
    if not _is_percent(column.unit):
        factor = choose_interpretation({key: compute_range_costs(stats, values) for key, values in candidates.items()})
        default_factor = _get_default_factor(unit_name, np.array(stats.knots))
        # A lone "0.5%" is either a fraction below the range at fit, or 0.5 in a column of small percentages.
        may_be_outliers = unit_name == "%" and len(candidates[1.0]) <= _MAX_OUTLIER_COUNT
        if may_be_outliers and factor and default_factor and factor != default_factor:
            return None
        if factor := factor or default_factor:
            return factor
    return choose_interpretation({key: compute_density_costs(stats, values) for key, values in candidates.items()})


def _get_default_factor(unit_name: str, fit_values: np.ndarray) -> float | None:
    """Return the factor for values that are in the range at fit under both interpretations, if there is a default."""
    magnitudes = np.abs(fit_values)
    if not unit_name or (magnitudes.max() > _MAX_FRACTION and np.median(magnitudes) > 1):
        return 1.0
    return 0.01 if magnitudes.max() <= 1 else None


def _are_full_numbers(values: np.ndarray, mantissas: np.ndarray) -> bool:
    """Return whether `values` are so much larger than `mantissas` that the latter must have a multiplier."""
    values = values[np.isfinite(values)]
    mantissas = mantissas[np.isfinite(mantissas)]
    if not (len(values) and len(mantissas)):
        return False
    return bool(np.median(np.abs(values) / _MIN_FULL_NUMBER_RATIO) > np.abs(mantissas).max())
