"""Parsing of formatted numbers, such as "1,234.50", "1.234,50", "$12", "(3)", "45%" and "35 years"."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabnova.core.table.dates import SECONDS_PER_DAY
from tabnova.core.table.regex import cast_to_floats, extract_groups, find_equal, fullmatch_strings

CURRENCY_CODES = ("USD", "EUR", "GBP", "INR", "CHF", "JPY", "CNY", "CAD", "AUD", "BRL", "SEK", "NOK", "DKK", "Rs", "kr")

_EXPONENT_PATTERN = r"(?:[eE][-+]?\d{1,3})?"
_FLOAT_PATTERN = rf"-?(?:\d+\.?\d*|\.\d+){_EXPONENT_PATTERN}"
_AMBIGUOUS_POINT_PATTERN = r"-?[1-9]\d{0,2}\.\d{3}"  # the point could be a decimal or a thousands separator
_CURRENCY_PATTERN = rf"[A-Z]{{0,2}}\p{{Sc}}|(?:{'|'.join(CURRENCY_CODES)})\.?"
# An approximation of \p{L}, which takes milliseconds to compile. Arrow compiles the pattern on every call.
_LETTER_RANGES = r"a-zA-Z\x{80}-\x{10FFFF}"
_FORMATTED_NUMBER_PATTERN = (
    rf"(?P<open>\(?)(?P<sign>[-+]?) ?(?P<prefix>(?:{_CURRENCY_PATTERN})?) ?(?P<inner_sign>-?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?{_EXPONENT_PATTERN})(?P<trailing_sign>-?) ?"
    rf"(?P<suffix>(?:[%$]|[{_LETTER_RANGES}][{_LETTER_RANGES}/. ]*[23$]?)?)(?P<close>\)?)"
)
_TIMEDELTA_PATTERN = r"(?P<days>-?\d+) days?,? \+?(?P<hours>\d\d?):(?P<minutes>\d\d):(?P<seconds>\d\d(?:\.\d+)?)"
_ISO_DURATION_PATTERN = (
    r"P(?:(?P<days>-?\d+)D)?T\B(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?(?:(?P<seconds>\d+(?:\.\d+)?)S)?"
)


@dataclass(frozen=True)
class DecimalHint:
    """What a column's table indicates about its decimal separator."""

    separator: str | None  # None if the table's format allows both, and its values show neither
    is_certain: bool = False  # whether the user or the column's own values determine it


@dataclass(frozen=True)
class ParsedNumbers:
    """Strings parsed with a decimal point and with a decimal comma, with NaN where a convention does not apply."""

    point_values: np.ndarray
    comma_values: np.ndarray
    unit_indices: np.ndarray  # indices into unit_names
    unit_names: list[str]  # the first is "", for numbers without a unit

    @classmethod
    def from_floats(cls, values: np.ndarray) -> ParsedNumbers:
        return cls(values, values, np.zeros(len(values), np.int32), [""])

    def get_values(self, decimal_separator: str) -> np.ndarray:
        """Return the values under `decimal_separator`, or under the other one where only that applies."""
        if decimal_separator == ".":
            return np.where(np.isnan(self.point_values), self.comma_values, self.point_values)
        return np.where(np.isnan(self.comma_values), self.point_values, self.comma_values)

    @property
    def valid_mask(self) -> np.ndarray:
        """A mask of the strings that are numbers under at least one convention."""
        return ~(np.isnan(self.point_values) & np.isnan(self.comma_values))

    @property
    def ambiguous_mask(self) -> np.ndarray:
        """A mask of the strings, such as "1,234", that are different numbers under the two conventions."""
        return np.abs(self.point_values - self.comma_values) > 0

    @property
    def decimal_separator(self) -> str | None:
        """The decimal separator under which more strings parse, or None for a tie."""
        point_failures = np.isnan(self.point_values).sum()
        comma_failures = np.isnan(self.comma_values).sum()
        if point_failures == comma_failures:
            return None
        return "." if point_failures < comma_failures else ","


def parse_numbers(strings: pa.Array) -> ParsedNumbers:
    """Parse strings under both decimal separators, and extract their units."""
    for pattern in (_TIMEDELTA_PATTERN, _ISO_DURATION_PATTERN):
        strings = _convert_durations_to_days(strings, pattern)
    is_float = fullmatch_strings(strings, _FLOAT_PATTERN) & ~fullmatch_strings(strings, _AMBIGUOUS_POINT_PATTERN)
    point_values = cast_to_floats(strings, is_float)
    # A number with an exponent is machine-formatted, so its point is no evidence of the column's decimal separator.
    comma_values = np.where(fullmatch_strings(strings, r"[^eE]*\.[^eE]*"), np.nan, point_values)
    unit_indices = np.zeros(len(strings), np.int32)
    unit_names = [""]

    remaining_indices = np.flatnonzero(~is_float)
    matched_indices, groups = extract_groups(strings.take(remaining_indices), _FORMATTED_NUMBER_PATTERN)
    if len(matched_indices):
        indices = remaining_indices[matched_indices]
        signs = _parse_signs(groups)
        point_values[indices] = signs * _parse_digits(groups["digits"], decimal_separator=".", thousands_separator=",")
        comma_values[indices] = signs * _parse_digits(groups["digits"], decimal_separator=",", thousands_separator=".")
        unit_indices[indices], unit_names = _parse_units(groups)

    point_values[np.isinf(point_values)] = np.nan
    comma_values[np.isinf(comma_values)] = np.nan
    return ParsedNumbers(point_values, comma_values, unit_indices, unit_names)


def format_as_days(seconds: np.ndarray) -> pa.Array:
    """Format durations with the unit "days", so that they parse to the same unit as strings such as "5 days"."""
    strings = [None if np.isnan(duration) else f"{duration / SECONDS_PER_DAY:.15e} days" for duration in seconds]
    return pa.array(strings, pa.large_string())


def _convert_durations_to_days(strings: pa.Array, pattern: str) -> pa.Array:
    """Rewrite the strings that match `pattern`, such as "1 days 02:00:00" or "P1DT2H"."""
    matched_indices, groups = extract_groups(strings, pattern)
    if not len(matched_indices):
        return strings
    fields = {name: pc.utf8_lpad(values, 1, "0").cast(pa.float64()).to_numpy() for name, values in groups.items()}
    seconds = ((fields["days"] * 24 + fields["hours"]) * 60 + fields["minutes"]) * 60 + fields["seconds"]
    is_matched = np.isin(np.arange(len(strings)), matched_indices)
    return pc.replace_with_mask(strings, is_matched, format_as_days(seconds))


def _parse_signs(groups: dict[str, pa.Array]) -> np.ndarray:
    """Return 1, -1 for a minus sign or accounting parentheses, or NaN if the string is not a number."""
    has_open = find_equal(groups["open"], "(")
    has_close = find_equal(groups["close"], ")")
    has_trailing_minus = find_equal(groups["trailing_sign"], "-")
    has_leading_minus = find_equal(groups["sign"], "-") | find_equal(groups["inner_sign"], "-")
    is_hyphenated_word = has_trailing_minus & fullmatch_strings(groups["suffix"], "[^%$€£].*")  # "5-star", "17-Nov"
    signs = np.where(has_leading_minus | has_trailing_minus | has_open, -1.0, 1.0)
    return np.where((has_open != has_close) | is_hyphenated_word, np.nan, signs)


def _parse_digits(strings: pa.Array, decimal_separator: str, thousands_separator: str) -> np.ndarray:
    """Parse unsigned numbers. Apostrophes and spaces are always accepted as thousands separators."""
    separator_pattern = f"[{thousands_separator}' ]"
    # Commas can also separate groups of two digits, as in the Indian 12,34,567.
    inner_group_size = "{2,3}" if thousands_separator == "," else "{3}"
    grouped_pattern = rf"[1-9]\d{{0,2}}(?:{separator_pattern}\d{inner_group_size})*{separator_pattern}\d{{3}}"
    is_valid = fullmatch_strings(strings, rf"(?:{grouped_pattern}|\d*)(?:[{decimal_separator}]\d+)?{_EXPONENT_PATTERN}")
    strings = pc.replace_substring_regex(strings, separator_pattern, "")
    return cast_to_floats(pc.replace_substring(strings, decimal_separator, "."), is_valid)


def _parse_units(groups: dict[str, pa.Array]) -> tuple[np.ndarray, list[str]]:
    """Return the unit index of each string, and the unit names in lowercase singular, starting with ""."""
    string_type = groups["prefix"].type
    units = pc.binary_join_element_wise(groups["prefix"], groups["suffix"], pa.scalar("", string_type))
    units = pc.replace_substring_regex(pc.utf8_trim(pc.utf8_lower(units), ". "), "([a-z]{2})s$", r"\1")
    encoded = pa.concat_arrays([pa.array([""], string_type), units]).dictionary_encode()
    return encoded.indices.to_numpy()[1:], encoded.dictionary.to_pylist()
