"""Collection of what a file indicates about its decimal separator, which decides whether "1,234" is 1234 or 1.234."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa

from tabnova.core.table.decimal_separators import compute_decimal_hints
from tabnova.core.table.frame import Table
from tabnova.core.table.numbers import DecimalHint
from tabnova.core.table.type_inference import has_numeric_strings


class DecimalSeparatorResolver:
    """Adds a decimal hint for each column, over the consecutive chunks of one file."""

    def __init__(self, requested_separator: str | None) -> None:
        if requested_separator not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', but is {requested_separator!r}.")
        self.requested_separator = requested_separator
        self.proven_separators: dict[str, str] = {}  # by column name

    def resolve(self, table: Table, delimiter: str | None) -> Table:
        """Return `table` with its `decimal_hints` set.

        `delimiter` is the file's field delimiter, "" for a spreadsheet, or None for a format with typed numbers.
        """
        if self.requested_separator:
            hint = DecimalHint(self.requested_separator, is_certain=True)
            return replace(table, decimal_hints=dict.fromkeys(table.column_names, hint))

        numeric_columns = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            may_have_strings = isinstance(column, pd.Series) or column.type in (pa.string(), pa.large_string())
            if may_have_strings and has_numeric_strings(cells := table.get_encoded_column(name)):
                numeric_columns[name] = cells
                if separator := cells.parsed_numbers.decimal_separator:
                    self.proven_separators.setdefault(name, separator)
        default = "." if delimiter in (",", None) else None
        return replace(table, decimal_hints=compute_decimal_hints(numeric_columns, self.proven_separators, default))
