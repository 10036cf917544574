"""Reading and validation of a catalog.json, in which a user describes the tables of a directory."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import msgspec

from tabnova.datasets.catalog import DatasetSpec, parse_file_record

CATALOG_FILENAME = "catalog.json"
_MIN_MISSPELLING_SIMILARITY = 0.8
_EXAMPLE = (
    '[{"file": "a.csv", "target": "price", "task": "regression", "drop": ["id"], '
    '"extra_targets": [{"target": "brand"}]}]'
)


# These two classes only validate. The defaults of the optional keys are those of DatasetSpec.
class _TargetRecord(msgspec.Struct, kw_only=True):
    target: str
    name: str | msgspec.UnsetType = msgspec.UNSET
    task: Literal["classification", "regression"] | msgspec.UnsetType = msgspec.UNSET
    drop: list[Any] | msgspec.UnsetType = msgspec.UNSET
    extra_targets: list[_TargetRecord] | msgspec.UnsetType = msgspec.UNSET
    min_class_rows: int | msgspec.UnsetType = msgspec.UNSET
    read: dict[str, Any] | msgspec.UnsetType = msgspec.UNSET


class _TableRecord(_TargetRecord, kw_only=True):
    file: str


def read_user_catalog(path: Path) -> list[DatasetSpec]:
    """Return the datasets that the catalog.json at `path` describes. Its file paths are relative to its directory."""
    try:
        records = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from error
    try:
        # The spelling is checked first, so that a misspelled required key gets a suggestion.
        _check_key_spelling(records)
        msgspec.convert(records, list[_TableRecord])
    except msgspec.ValidationError as error:
        raise ValueError(
            f'{path} must be a list like {_EXAMPLE}, in which only "file" and "target" are required. {error}.'
        ) from error
    return [parse_file_record(path.parent / record["file"], {"name": record["file"], **record}) for record in records]


def _check_key_spelling(records: Any) -> None:
    """Reject unknown keys that resemble a known one. Other unknown keys, such as "licence", are allowed."""
    known_keys = _TableRecord.__struct_fields__
    for record in msgspec.convert(records, list[dict[str, Any]]):
        for key in record:
            if key in known_keys:
                continue
            if suggestions := get_close_matches(key, known_keys, cutoff=_MIN_MISSPELLING_SIMILARITY):
                raise msgspec.ValidationError(f"The key {key!r} looks like a misspelling of {suggestions[0]!r}")
        if isinstance(record.get("extra_targets"), list):
            _check_key_spelling(record["extra_targets"])
