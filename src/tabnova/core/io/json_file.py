"""Extraction of records from JSON Lines, and from the layouts in which JSON documents store a table."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import IO, Any

from tabnova.core.io.text_file import iter_lines
from tabnova.core.utils.messages import format_value

type Record = dict[str, Any]

_REMEDY = "Save it as a JSON array of objects, or as JSON Lines, with one object for each row."


def open_json_records(text: IO[str], source_name: str, is_json_lines: bool) -> Callable[[], Iterator[Record]]:
    """Return a function that iterates over the records. JSON Lines is streamed, and other JSON is loaded whole.

    `is_json_lines` is true if the file extension declares JSON Lines, where one object can be a single record.
    """
    first_lines = list(islice(filter(str.strip, iter_lines(text)), 2))
    if not first_lines or (len(first_lines) > 1 and _parse_record(first_lines[0]) is not None):
        return partial(_iter_json_lines, text, source_name)
    try:
        document = json.loads("".join(iter_lines(text)))
    except json.JSONDecodeError as error:
        raise ValueError(f"Line {error.lineno} of {source_name} is not valid JSON: {error.msg}. {_REMEDY}") from error
    records = _convert_object(document, source_name, is_json_lines) if isinstance(document, dict) else document
    if not _is_list_of(records, dict):
        raise ValueError(f"The JSON in {source_name} has no column names. {_REMEDY}")
    return partial(iter, records)


def _parse_record(line: str) -> Record | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _iter_json_lines(text: IO[str], source_name: str) -> Iterator[Record]:
    for line_number, line in enumerate(iter_lines(text), 1):
        if not line.strip():
            continue
        record = _parse_record(line)
        if record is None:
            raise ValueError(
                f"Line {line_number} of {source_name} is not a JSON object. JSON Lines has one object per line."
            )
        yield record


def _is_list_of(value: Any, item_type: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, item_type) for item in value)


def _convert_object(document: Record, source_name: str, is_json_lines: bool) -> list[Record]:
    """Return the records of a top-level object, which may have any `orient` of `DataFrame.to_json`."""
    values = list(document.values())
    if _is_list_of(values, dict) and values:
        return _convert_nested_objects(document, source_name)
    if is_json_lines:
        return [document]
    if _is_list_of(document.get("columns"), str) and _is_list_of(document.get("data"), list):
        return _zip_records(document["columns"], document["data"], source_name)

    record_list_keys = [key for key, value in document.items() if value and _is_list_of(value, dict)]
    if record_list_keys in (["data"], list(document)) and len(record_list_keys) == 1:
        return list(document[record_list_keys[0]])
    if record_list_keys:
        raise ValueError(
            f"The JSON object in {source_name} could be one row, or contain the rows in its key "
            f"{format_value(record_list_keys[0])}. {_REMEDY}"
        )
    if not _is_list_of(values, list):
        return [document]
    if len(set(map(len, values))) > 1:
        raise ValueError(f"The JSON arrays in {source_name} have different lengths, so are not columns. {_REMEDY}")
    return _zip_records(list(document), list(zip(*values, strict=True)), source_name)


def _zip_records(names: list[str], rows: list[Any], source_name: str) -> list[Record]:
    if any(len(row) != len(set(names)) for row in rows):
        raise ValueError(f"The JSON rows in {source_name} do not have one value for each column name. {_REMEDY}")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _convert_nested_objects(document: dict[str, Record], source_name: str) -> list[Record]:
    """Convert {column: {row: value}} or {row: {column: value}}. Row keys are integers, and a column has one type."""
    inner_keys = dict.fromkeys(key for values in document.values() for key in values)
    is_column_major = all(map(str.isdecimal, inner_keys))
    if not is_column_major and all(map(str.isdecimal, document)):
        return list(document.values())
    transposed: dict[str, Record] = {key: {} for key in inner_keys}
    for outer_key, values in document.items():
        for inner_key, value in values.items():
            transposed[inner_key][outer_key] = value
    if not is_column_major:
        is_column_major = _has_uniform_types(document)
        if is_column_major == _has_uniform_types(transposed):
            raise ValueError(f"The keys of the JSON object in {source_name} could be columns or rows. {_REMEDY}")
    return list((transposed if is_column_major else document).values())


def _has_uniform_types(columns: dict[str, Record]) -> bool:
    """Return whether no column mixes strings with other values."""
    return all(
        len({isinstance(value, str) for value in values.values() if value is not None}) <= 1
        for values in columns.values()
    )
