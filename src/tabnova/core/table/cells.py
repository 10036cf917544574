"""Dictionary encoding of a column, independent of its dtype and dataframe library."""

import datetime as dt
from collections.abc import Collection
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabnova.core.table.arrow_values import convert_to_python
from tabnova.core.table.dates import ParsedDates, parse_dates
from tabnova.core.table.numbers import DecimalHint, ParsedNumbers, format_as_days, parse_numbers

MAX_CELL_CHARACTERS = 8192  # 512 tokens of 16 characters; longer cells are truncated
_EXACT_FLOAT_LIMIT = 1e15  # float64 represents 15 decimal digits exactly
_INT64_LIMIT = 2**63
# The results of `astype(str)` for missing values. "NA" and "None" are excluded, because they can be real text.
_NULL_STRINGS = ("", "nan", "NaN", "<NA>", "NaT")
# The missing-value markers that rarely have another meaning, even in a text column.
NOT_AVAILABLE_PATTERN = r"(?i)^(n/?a|n\.a\.?|null|\\N|\?|#n/a)$"
# The strings that count as missing in a numeric or date column.
_MISSING_MARKER_PATTERN = (
    r"(?i)^(n/?a|n\.a\.?|n/?d|nan|none|null|nil|unknown|missing|not (available|applicable|known)|\\N"
    r"|[-+]?(inf|infinity|∞)|[-–—?.*_]+|#[a-z/0]+[!?]?)$"
)
_CANONICAL_REPLACEMENTS = {
    r"^(?:(-?\d+)\.0+|(-?\d+\.\d+)e0)$": r"\1\2",
    r"^(\d{4}-\d\d-\d\d)(?: 00:00:00)$": r"\1",
    "(?i)^(true|yes)$": "yes",
    "(?i)^(false|no)$": "no",
}
_PUNCTUATION_REPLACEMENTS = {"[‘’]": "'", "[“”]": '"', "[‐–—−]": "-"}
# The results of `pandas.api.types.infer_dtype` for object columns that Arrow can convert directly.
_HOMOGENEOUS_TYPES = ("string", "floating", "integer", "mixed-integer-float", "boolean")


@dataclass
class EncodedColumn:
    """A dictionary-encoded column. Parsing runs once per unique value, and its results are cached."""

    unique_values: pa.Array  # float64, timestamp[s] in UTC, or normalized strings
    codes: np.ndarray  # [rows], indices into unique_values, or -1 for a missing value
    decimal_hint: DecimalHint | None = None
    time_zone: str | None = None  # of timestamps, before their conversion to UTC
    # The conventions that were chosen for earlier chunks of the same column, if this is a chunk.
    conventions: dict[str, Any] | None = None

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows with each unique value."""
        return np.bincount(self.codes + 1, minlength=len(self.unique_values) + 1)[1:]

    @property
    def missing_count(self) -> int:
        return len(self.codes) - int(self.counts.sum())

    @property
    def is_string(self) -> bool:
        return pa.types.is_large_string(self.unique_values.type)

    def expand_to_rows(self, values: np.ndarray, fill_value: Any) -> np.ndarray:
        """Map one entry per unique value to one entry per row, with `fill_value` for missing rows."""
        return np.append(values, np.array([fill_value], values.dtype))[self.codes]

    @cached_property
    def canonical_strings(self) -> pa.Array:
        """The unique values as canonical strings: 1, 1.0 and "1.0" become "1"; True and "Yes" become "yes"."""
        values = self.unique_values
        strings = values.cast(pa.large_string())
        if pa.types.is_floating(values.type):
            floats = values.to_numpy()
            is_integer = (floats == np.floor(floats)) & (np.abs(floats) < _INT64_LIMIT)
            integers = pa.array(np.where(is_integer, floats, 0).astype(np.int64))
            return pc.if_else(is_integer, integers.cast(pa.large_string()), strings)
        for pattern, replacement in _CANONICAL_REPLACEMENTS.items():
            strings = pc.replace_substring_regex(strings, pattern, replacement)
        return strings

    @cached_property
    def parsed_numbers(self) -> ParsedNumbers:
        if pa.types.is_floating(self.unique_values.type):
            return ParsedNumbers.from_floats(self.unique_values.to_numpy())
        return parse_numbers(self.unique_values.cast(pa.large_string()))

    @cached_property
    def parsed_dates(self) -> ParsedDates:
        if pa.types.is_timestamp(self.unique_values.type):
            return ParsedDates.from_timestamps(self.unique_values, self.time_zone)
        return parse_dates(self.unique_values.cast(pa.large_string()))

    @cached_property
    def missing_marker_mask(self) -> np.ndarray:
        """A mask of the unique values that are missing-value markers, such as "n/a"."""
        return self.match_pattern(_MISSING_MARKER_PATTERN)

    def match_pattern(self, pattern: str) -> np.ndarray:
        """Return a mask of the unique values that contain a match. Numbers and timestamps never match."""
        if not self.is_string:
            return np.zeros(len(self.unique_values), bool)
        return pc.match_substring_regex(self.unique_values, pattern).to_numpy(zero_copy_only=False)

    def mask_missing_values(self, markers: Collection[str]) -> EncodedColumn:
        """Return the column with `markers` set to missing. The marker "-999" also matches the number -999.0."""
        if not markers:
            return self
        canonical_markers = encode_column(pa.array(list(markers), pa.string())).canonical_strings
        integers = pc.replace_substring_regex(self.canonical_strings, r"^(-?\d+),00?$", r"\1")  # with a decimal comma
        is_marker = pc.or_(pc.is_in(self.canonical_strings, canonical_markers), pc.is_in(integers, canonical_markers))
        masked = _dictionary_encode(pc.if_else(is_marker, None, self.unique_values), self.codes)
        return replace(self, unique_values=masked.unique_values, codes=masked.codes)

    def reconcile_convention[T](self, key: str, choice: T | None) -> T | None:
        """Record `choice` for later chunks, and return it, or None if it contradicts an earlier chunk.

        If `choice` is None, return the choice for an earlier chunk, if there is one.
        """
        if self.conventions is None:
            return choice
        if choice is None:
            return self.conventions.get(key)
        return choice if self.conventions.setdefault(key, choice) == choice else None


def fill_masked_values(values: Any) -> Any:
    """Replace the masked cells of a NumPy masked array with missing values, because `np.asarray` drops the mask."""
    if not (isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)):
        return values
    missing_value = {"f": np.nan, "M": "NaT", "m": "NaT"}.get(values.dtype.kind)
    array = np.array(values, object if missing_value is None else values.dtype)
    array[np.ma.getmaskarray(values)] = missing_value
    return array


def encode_column(column: pd.Series | pa.Array | pa.ChunkedArray) -> EncodedColumn:
    """Convert a pandas or Arrow column of any dtype to floats, timestamps or normalized strings, and encode it."""
    if isinstance(column, pd.Series):
        column = _convert_series(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.cast(pa.large_string() if column.type == pa.string() else column.type).combine_chunks()
    cells = _dictionary_encode(_cast_to_canonical_type(column))
    if not cells.is_string:
        dtype = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        return replace(cells, time_zone=dtype.tz) if pa.types.is_timestamp(dtype) else cells
    return _dictionary_encode(_normalize_strings(cells.unique_values), cells.codes)


def _dictionary_encode(values: pa.Array, codes: np.ndarray | None = None) -> EncodedColumn:
    """Encode `values`, which may contain duplicates and nulls. If given, `codes` maps each row to one of `values`."""
    encoded = values.dictionary_encode()
    indices = encoded.indices.fill_null(-1).to_numpy()
    if codes is not None:
        indices = np.append(indices, np.int32(-1))[codes]
    return EncodedColumn(encoded.dictionary, indices)


def _convert_series(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    elif isinstance(column.dtype, pd.CategoricalDtype | pd.IntervalDtype):
        column = column.astype(object)
    elif isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: split the column {column.name!r} into its real and imaginary parts."
        )
    if column.dtype != object or pd.api.types.infer_dtype(column) in _HOMOGENEOUS_TYPES:
        try:
            return pa.array(column, from_pandas=True)
        except pa.ArrowException, OverflowError, UnicodeError:
            pass  # for example, an integer that overflows 64 bits
    return pa.array([_format_mixed_cell(value) for value in column], pa.large_string())


def _format_mixed_cell(value: Any) -> str | None:
    """Format a value of a mixed-type column.

    A fractional number gets an exponent, so that the float 1.234 is not parsed with the decimal separator of the
    strings in its column.
    """
    value = _unwrap_scalar(value)
    text = format_cell(value)
    if isinstance(value, float | np.floating | Decimal) and text and "." in text and "e" not in text:
        return f"{text}e0"
    return text


def _unwrap_scalar(value: Any) -> Any:
    """Return the element of a zero-dimensional array, or None if it is masked. Other values are unchanged."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return None if np.ma.is_masked(value) else value[()]
    return value


def _cast_to_canonical_type(array: pa.Array) -> pa.Array:
    """Cast to float64, timestamp[s] or large_string."""
    dtype = array.type
    if pa.types.is_dictionary(dtype):
        return _cast_to_canonical_type(array.dictionary).take(array.indices)
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        utc_timestamps = array.cast(pa.timestamp(dtype.unit if pa.types.is_timestamp(dtype) else "ms"))
        return pc.floor_temporal(utc_timestamps, unit="second").cast(pa.timestamp("s"))
    if pa.types.is_duration(dtype):
        return format_as_days(array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if pa.types.is_floating(dtype):
        if dtype != pa.float64():
            # Cast through a string, so that the float32 0.1 becomes 0.1 and not 0.10000000149.
            array = array.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
        return pc.if_else(pc.is_finite(array), pc.add(array, 0.0), None)  # adding zero turns -0.0 into 0.0
    if pa.types.is_integer(dtype):
        floats = array.cast(pa.float64(), safe=False)
        max_magnitude = pc.max(pc.abs(floats)).as_py() or 0
        return floats if max_magnitude < _EXACT_FLOAT_LIMIT else array.cast(pa.large_string())
    if dtype in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_(), pa.null()):
        return array.cast(pa.large_string())
    if getattr(dtype, "extension_name", "").startswith("pandas."):  # periods and intervals
        return _cast_to_canonical_type(_convert_series(array.to_pandas()))
    return pa.array([_format_mixed_cell(value) for value in convert_to_python(array)], pa.large_string())


def _normalize_strings(strings: pa.Array) -> pa.Array:
    """Truncate, normalize Unicode and whitespace, and replace the string forms of missing values with null."""
    strings = pc.utf8_slice_codeunits(pc.utf8_ltrim_whitespace(strings), 0, MAX_CELL_CHARACTERS)
    if not pc.all(pc.string_is_ascii(strings), min_count=0).as_py():
        strings = pc.utf8_normalize(strings, "NFKC")
        for pattern, replacement in _PUNCTUATION_REPLACEMENTS.items():
            strings = pc.replace_substring_regex(strings, pattern, replacement)
    strings = pc.utf8_trim_whitespace(pc.replace_substring_regex(strings, r"[\s\x00]{2,}|[\t-\r\x00]", " "))
    return pc.if_else(pc.is_in(strings, pa.array(_NULL_STRINGS, pa.large_string())), None, strings)


def format_cell(value: Any) -> str | None:
    """Return any Python value as the text of a cell, or None if it is missing."""
    value = _unwrap_scalar(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # Arrow rejects lone surrogates
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, dict):
        # Sort the keys and omit missing values, because Arrow gives all dicts of a column the same keys in one order.
        items = sorted((str(key), text) for key, item in value.items() if (text := format_cell(item)) is not None)
        return ", ".join(f"{key}: {text}" for key, text in items)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        texts = [text for text in map(format_cell, value) if text is not None]
        return ", ".join(sorted(texts) if isinstance(value, set | frozenset) else texts)
    return _format_scalar(value)


def _format_scalar(value: Any) -> str | None:
    if pd.isna(value) is True:
        return None
    if isinstance(value, float | np.floating | Decimal):
        if not np.isfinite(float(value)):
            return None
        is_integer = abs(float(value)) < _INT64_LIMIT and value == int(value)
        return str(int(value)) if is_integer else repr(float(str(value)))
    if isinstance(value, dt.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    if isinstance(value, pd.Period):
        return str(value.start_time)
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value))
    return str(value)
