"""Detection of columns that identify a row without describing it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.frame import Table
from tabnova.core.table.schema import Schema
from tabnova.core.utils.messages import format_value, warn_about_table

_MIN_ROWS = 50  # with fewer rows, unique values can occur by chance
_MIN_UNIQUE_FRACTION = 0.95  # of the rows; an export may repeat a few ids or leave them blank
_MAX_COUNTER_RANGE_PER_VALUE = 1.1

# Names that mean an id, whatever the integers or codes in the column are.
_ID_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|rowid|rownames|unnamed)($|[\W_]))|[a-z]I[dD]$"
    r"|(?i:^(ticket|case|order|invoice|record|row|serial|ref|reference)[\W_]*(no\.?|nr\.?|num|number|#)$)"
)
# Names that mean an id if the column is a counter. Alone, a counter may be a year or a rank.
_COUNTER_NAME_PATTERN = re.compile(
    r"(?i)(|#|no\.?|nr\.?|s[./ ]?no?\.?|idx|index|_+index_level_\d+_+|level_0|key|row|record|serial|ticket|case)"
)
_KEY_NAME_PATTERN = re.compile(r"(?i)(^|[\W_])(key|index)($|[\W_])")
_PREFIXED_NUMBER_PATTERN = r"^[\pL#][\pL#_/-]*\d[\d_/-]{2,}$"
_HEXADECIMAL_ID_PATTERN = r"(?i)^\{?[0-9a-f]{8}[0-9a-f-]{8,}\}?$"


def ignore_row_ids(schema: Schema, table: Table, kinds: Mapping[Any, str] | None) -> Schema:
    """Return the schema with its row ids ignored, except those in `kinds`, and unless it has no other column."""
    requested_names = table.resolve_names(kinds or {})
    pairs = zip(schema.used_columns, schema.encode_columns(table), strict=True)
    names = [column.name for column, cells in pairs if column.name not in requested_names and is_row_id(column, cells)]
    if len(names) == len(schema.used_columns):
        return schema
    for name in names:
        warn_about_table(
            f"The column {format_value(name)} looks like a row id, and is ignored. To use it as a feature, set its "
            "kind with --kind, or with kinds= in Python."
        )
    return schema.ignore_columns(names, "row id")


def is_row_id(column: ColumnSpec, cells: EncodedColumn) -> bool:
    """Return whether almost every row has its own integer or code, and the name or the format is that of an id."""
    if not _has_unique_values(cells):
        return False
    has_id_name = bool(_ID_NAME_PATTERN.search(column.name))
    if column.kind != "text":
        has_counter_name = bool(_COUNTER_NAME_PATTERN.fullmatch(column.name))
        return (has_id_name and has_integers(column, cells)) or (has_counter_name and is_counter(column, cells))
    if cells.match_pattern(" ").any():
        return False
    if has_id_name or (_KEY_NAME_PATTERN.search(column.name) and cells.match_pattern(r"\d").all()):
        return True
    if cells.match_pattern(_PREFIXED_NUMBER_PATTERN).all():  # different prefixes may be informative
        return len(pc.unique(pc.replace_substring_regex(cells.canonical_strings, r"\d.*", ""))) == 1
    return bool(cells.match_pattern(_HEXADECIMAL_ID_PATTERN).all())


def is_counter(column: ColumnSpec, cells: EncodedColumn) -> bool:
    """Return whether almost every row has its own integer, and the integers are dense or increasing."""
    if not (_has_unique_values(cells) and has_integers(column, cells)):
        return False
    values = column.parse_values(cells)  # in the order of their first rows
    values = values[~np.isnan(values)]
    return bool(np.ptp(values) < _MAX_COUNTER_RANGE_PER_VALUE * len(values) or (np.diff(values) > 0).all())


def has_integers(column: ColumnSpec, cells: EncodedColumn) -> bool:
    """Return whether the column is numeric, and has no fractional value."""
    return column.kind == "number" and not (column.parse_values(cells) % 1 > 0).any()


def _has_unique_values(cells: EncodedColumn) -> bool:
    return len(cells.codes) >= _MIN_ROWS and len(cells.unique_values) >= _MIN_UNIQUE_FRACTION * len(cells.codes)
