"""The kind, format and statistics of a column. They are inferred at fit and applied unchanged at prediction."""

from dataclasses import dataclass, field
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.date_conventions import read_dates
from tabnova.core.table.dates import DATE_ORDERS, DEFAULT_MAX_TWO_DIGIT_YEAR
from tabnova.core.table.decimal_separators import resolve_decimal_separator
from tabnova.core.table.numeric_stats import NumericStats
from tabnova.core.table.regex import fullmatch_strings
from tabnova.core.table.units import check_scale, convert_units

COLUMN_KINDS = ("number", "date", *(f"date-{order}" for order in DATE_ORDERS), "text", "ignored")
MIN_PARSED_FRACTION = 0.9  # of the non-missing cells, for a number or date format to be accepted
# Spreadsheets write booleans in the language of their locale.
YES_PATTERN = "(?i)yes|true|y|t|1|wahr|vrai|verdadero|verdadeiro|vero|waar"
NO_PATTERN = "(?i)no|false|n|f|0|falsch|faux|falso|onwaar"


@dataclass(frozen=True)
class ColumnSpec:
    """How one column is parsed. An estimator's `columns_` holds one for each column seen at fit.

    Attributes
    ----------
    name : str
        The column name.
    kind : {"number", "date", "text", "ignored"}
        The inferred or requested type.
    missing : int
        The number of missing values at fit.
    unparsed_count : int
        The number of cells of a number or date column that failed to parse at fit. They are used as text.
    unique_count : int
        The number of unique values at fit.
    reason : str
        Why the column is ignored, if it is.
    decimal : {".", ","}
        The decimal separator.
    unit : str
        The unit of the numbers, such as "$" or "kg", or "" for none.
    date_order : {"dmy", "mdy", "ymd"} or None
        The order of day, month and year. None if every date at fit was unambiguous.
    yes_no : bool
        Whether the text values are booleans.
    code_digits : int
        The length of fixed-width codes with leading zeros, or 0. It restores the zeros that a numeric dtype drops.
    numeric_stats : dict of str to NumericStats
        The statistics of each numeric feature. The key is "" for a number, and the date part for a date.
    has_thousands_separator : bool
        Whether some numbers had a point or a comma between groups of digits.
    is_decimal_assumed : bool
        Whether every number was ambiguous, like "1,234", and no option set the decimal separator.
    has_multipliers : bool
        Whether suffixes such as "k" and "M" were expanded to full numbers.
    date_separator : str
        The separator of the dates from which `date_order` was inferred, or "". A text column has one if it holds
        dates whose order was ambiguous.
    time_zone : str or None
        The zone of times that lack one: a name, an offset, or "mixed" for several offsets. It is "" if no time at fit
        had a zone. With None, such times are in UTC.
    has_two_digit_years : bool
        Whether most years had two digits.
    max_two_digit_year : int
        The last of the hundred years that a two-digit year can denote.
    category_hashes : list of int
        One-byte hashes of the frequent values of a categorical column, to detect that they have been recoded.
    """

    name: str
    kind: str
    missing: int = 0
    unparsed_count: int = 0
    unique_count: int = 0
    reason: str = ""
    decimal: str = "."
    unit: str = ""
    date_order: str | None = None
    yes_no: bool = False
    code_digits: int = 0
    numeric_stats: dict[str, NumericStats] = field(default_factory=dict)
    has_thousands_separator: bool = False
    is_decimal_assumed: bool = False
    has_multipliers: bool = False
    date_separator: str = ""
    time_zone: str | None = None
    has_two_digit_years: bool = False
    max_two_digit_year: int = DEFAULT_MAX_TWO_DIGIT_YEAR
    category_hashes: list[int] = field(default_factory=list)

    @property
    def notes(self) -> str:
        """A one-line description of the column's format, for display next to its kind."""
        notes = [
            (self.reason, self.reason),
            (self.unit, f"in {self.unit}"),
            (self.decimal == ",", "decimal comma"),
            (self.date_order, f"order {self.date_order}"),
            (self.has_two_digit_years, f"years {self.max_two_digit_year - 99} to {self.max_two_digit_year}"),
            (self.time_zone, f"time zone {self.time_zone}"),
            (self.yes_no, "yes or no"),
            (self.code_digits, "codes"),
            (self.unparsed_count, f"{self.unparsed_count:,} cells read as text"),
        ]
        return ", ".join(note for condition, note in notes if condition)

    def parse_values(self, cells: EncodedColumn) -> np.ndarray:
        """Return each unique value as a number or as Unix time in seconds, with NaN where parsing fails.

        Raise a ValueError if a value is ambiguous under the column's conventions.
        """
        return self._parse_numbers(cells) if self.kind == "number" else read_dates(self, cells)

    def find_unparsed(self, cells: EncodedColumn, values: np.ndarray) -> np.ndarray:
        """Return a mask of the unique values that `parse_values` gave NaN, excluding missing-value markers."""
        return np.isnan(values) & ~cells.missing_marker_mask

    def format_text(self, cells: EncodedColumn) -> pa.Array:
        """Return each unique value as a string, with booleans normalized and codes zero-padded."""
        strings = cells.canonical_strings
        if self.yes_no:
            other_strings = pc.if_else(fullmatch_strings(strings, NO_PATTERN), "no", strings)
            return pc.if_else(fullmatch_strings(strings, YES_PATTERN), "yes", other_strings)
        if self.code_digits:
            padded_strings = pc.utf8_lpad(strings, self.code_digits, "0")
            return pc.if_else(fullmatch_strings(strings, r"\d+"), padded_strings, strings)
        return strings

    def hash_categories(self, cells: EncodedColumn) -> np.ndarray:
        """Return a hash of each unique value. It ignores case, and is too short to identify a string."""
        return np.array([crc32(text.lower().encode()) % 256 for text in self.format_text(cells).to_pylist()], int)

    def _parse_numbers(self, cells: EncodedColumn) -> np.ndarray:
        values = convert_units(self, cells, cells.parsed_numbers.get_values(resolve_decimal_separator(self, cells)))
        check_scale(self, cells, values)
        # A fitted numeric column accepts booleans. During type inference they must not count as numbers.
        if self.numeric_stats and cells.is_string:
            is_true = cells.match_pattern("(?i)^(yes|true)$")
            is_false = cells.match_pattern("(?i)^(no|false)$")
            values = np.select([is_true, is_false], [1, 0], values)
        return values
