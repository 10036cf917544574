"""Validation of the records in a prediction request, and their conversion to a table."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import numpy as np

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.frame import Table, table_from_records
from tabnova.core.table.record_keys import Record, rename_record_keys
from tabnova.core.table.schema import Schema
from tabnova.core.utils.messages import format_value

MAX_RECORDS = 10_000
# If more than this fraction of a number or date column could not be parsed during fitting, the model was trained on
# such strings, and requests may contain them too.
_UNPARSED_FRACTION_THRESHOLD = 0.01
_JSON_SCALAR_TYPES = (str, int, float, bool, type(None))
_DESCRIPTIONS_BY_KIND = {"number": "a number", "date": "a date such as 2024-12-31", "text": "a string"}


class RequestError(ValueError):
    """An invalid request. `location` is the path to the invalid value: the record index, then the field name."""

    def __init__(
        self,
        message: str,
        location: tuple[int | str, ...] = (),
        status_code: HTTPStatus = HTTPStatus.UNPROCESSABLE_CONTENT,
    ) -> None:
        super().__init__(message)
        self.location = location
        self.status_code = status_code


def describe_expected_value(column: ColumnSpec) -> str:
    """Return a phrase such as "a number in kg, or null"."""
    unit_suffix = f" in {column.unit}" if column.unit else ""
    return f"{_DESCRIPTIONS_BY_KIND[column.kind]}{unit_suffix}, or null"


def parse_records(records: Any, schema: Schema) -> Table:
    """Convert a decoded JSON body to a table, or raise a `RequestError` for the first invalid value.

    This is stricter than reading a file. One invalid cell should not abort a million rows, but a client can correct
    its request and send it again.
    """
    if not isinstance(records, list):
        raise RequestError("The request body must be a JSON list of records. Wrap a single record in a list.")
    if len(records) > MAX_RECORDS:
        raise RequestError(
            f"The request has {len(records):,} records, but the limit is {MAX_RECORDS:,}. Send several requests.",
            status_code=HTTPStatus.CONTENT_TOO_LARGE,
        )
    column_names = [column.name for column in schema.used_columns]
    for record_index, record in enumerate(records):
        if not isinstance(record, dict):
            raise RequestError(
                f"Record {record_index} must be a JSON object, but got {format_value(record)}.", (record_index,)
            )
    records = rename_record_keys(records, column_names, reserved_names=[column.name for column in schema.columns])
    for record_index, record in enumerate(records):
        _check_fields(record, record_index, column_names)
    table = table_from_records(records, column_names)
    for column, encoded_column in zip(schema.used_columns, schema.encode_columns(table), strict=True):
        if column.kind != "text":
            _check_parsable(column, encoded_column, records, schema.row_count)
    return table


def _check_fields(record: Record, record_index: int, column_names: list[str]) -> None:
    for name in column_names:
        if name not in record:
            raise RequestError(
                f"Record {record_index} lacks the field {format_value(name)}. Send null for a missing value.",
                (record_index, name),
            )
        if not isinstance(record[name], _JSON_SCALAR_TYPES):
            raise _build_field_error(record_index, name, record[name], "a string, a number, a boolean or null")


def _check_parsable(
    column: ColumnSpec, encoded_column: EncodedColumn, records: Sequence[Record], training_row_count: int
) -> None:
    try:
        is_unparsed_value = column.find_unparsed(encoded_column, column.parse_values(encoded_column))
    except ValueError as error:  # the message quotes the ambiguous value
        raise RequestError(str(error), (column.name,)) from error
    accepts_strings = column.unparsed_count > _UNPARSED_FRACTION_THRESHOLD * training_row_count
    for record_index in np.flatnonzero(encoded_column.expand_to_rows(is_unparsed_value, False)).tolist():
        value = records[record_index][column.name]
        if not (accepts_strings and isinstance(value, str)):
            raise _build_field_error(record_index, column.name, value, describe_expected_value(column))


def _build_field_error(record_index: int, name: str, value: Any, expected: str) -> RequestError:
    return RequestError(
        f"The field {format_value(name)} of record {record_index} must be {expected}, but got {format_value(value)}.",
        (record_index, name),
    )
