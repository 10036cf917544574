"""The column specs of the table at fit, and the matching of a later table's columns to them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.decimal_separators import compute_decimal_hints
from tabnova.core.table.frame import Table
from tabnova.core.table.record_keys import normalize_column_name
from tabnova.core.table.type_inference import has_numeric_strings, infer_column_spec

MAX_COLUMNS = 2_000


def check_column_count(column_count: int, source_name: str) -> None:
    """Raise a ValueError if `column_count` exceeds the limit."""
    if column_count > MAX_COLUMNS:
        raise ValueError(
            f"There are {column_count:,} columns in {source_name}, but the limit is {MAX_COLUMNS:,}. Drop some columns."
        )


def check_columns(table: Table) -> None:
    """Raise a ValueError if `table` has too many columns or duplicate column names."""
    check_column_count(len(table.column_names), table.source_name)
    table.resolve_names(table.column_names)  # raises on duplicates


def _add_decimal_hints(table: Table) -> Table:
    """Let the columns of a table that was not read from a file decide each other's decimal separator too."""
    columns = {name: table.get_encoded_column(name) for name in table.column_names}
    columns = {name: cells for name, cells in columns.items() if cells.is_string}
    if table.decimal_hints or not any(cells.parsed_numbers.ambiguous_mask.any() for cells in columns.values()):
        return table
    columns = {name: cells for name, cells in columns.items() if has_numeric_strings(cells)}
    separators = {name: each for name, cells in columns.items() if (each := cells.parsed_numbers.decimal_separator)}
    return replace(table, decimal_hints=compute_decimal_hints(columns, separators, "."))


@dataclass(frozen=True)
class Schema:
    """The columns of the table at fit."""

    columns: list[ColumnSpec]  # in the table's order, including ignored columns
    row_count: int
    has_column_names: bool
    missing_values: list[str]  # the user's missing-value markers

    @classmethod
    def infer(
        cls, table: Table, kinds: Mapping[Any, str] | None = None, missing_values: Collection[Any] = ()
    ) -> Schema:
        """Infer the spec of each column. `kinds` maps column names to kinds that override the inference."""
        check_columns(table)
        kinds = kinds or {}
        requested_kinds = dict(zip(table.resolve_names(kinds), kinds.values(), strict=True))
        table = _add_decimal_hints(table)
        markers = [str(value) for value in missing_values]
        columns = [
            infer_column_spec(name, table.get_encoded_column(name, markers), requested_kinds.get(name))
            for name in table.column_names
        ]
        return cls(columns, table.row_count, table.has_column_names, markers)

    @cached_property
    def used_columns(self) -> list[ColumnSpec]:
        """The columns that are not ignored, sorted by name so that a fit does not depend on the column order."""
        columns = [column for column in self.columns if column.kind != "ignored"]
        return sorted(columns, key=lambda column: (normalize_column_name(column.name), column.name))

    def ignore_columns(self, names: Collection[str], reason: str) -> Schema:
        """Return a schema in which the columns `names` are ignored."""
        columns = [
            ColumnSpec(column.name, "ignored", column.missing, reason=reason) if column.name in names else column
            for column in self.columns
        ]
        return replace(self, columns=columns)

    def encode_columns(self, table: Table) -> list[EncodedColumn]:
        """Return the encoded column of `table` for each of `used_columns`.

        Columns are matched by name, or by position if `table` or the table at fit has no column names.
        """
        fit_names = [column.name for column in self.columns]
        names = [column.name for column in self.used_columns]
        match_by_name = table.has_column_names and (self.has_column_names or set(names) <= set(table.column_names))
        if not match_by_name and len(table.column_names) == len(fit_names):
            positional_names = dict(zip(fit_names, table.column_names, strict=True))
            names = [positional_names[name] for name in names]
        names = table.resolve_names(names, reserved_names=set(fit_names))
        return [table.get_encoded_column(name, self.missing_values) for name in names]
