"""The OpenAPI description of `POST /predict`, derived from a model's columns and target."""

from collections.abc import Sequence
from typing import Any

from tabnova.core.table.schema import Schema
from tabnova.core.table.target import ClassificationTarget, Target, labels_to_arrow
from tabnova.serving.records import MAX_RECORDS, describe_expected_value

_JSON_TYPES_BY_KIND = {
    "number": ["number", "string", "boolean", "null"],
    "date": ["string", "null"],
    "text": ["string", "number", "boolean", "null"],
}


def build_request_body(schema: Schema) -> dict[str, Any]:
    """Return the OpenAPI Request Body Object: a list of records, with a field for each column that is not ignored."""
    fields = {
        column.name: {
            "type": _JSON_TYPES_BY_KIND[column.kind],
            "description": f"Accepts {describe_expected_value(column)}.",
        }
        for column in schema.columns
        if column.kind != "ignored"
    }
    return {"required": True, "content": _build_record_list_content(fields, maxItems=MAX_RECORDS)}


def build_responses(target: Target, field_names: Sequence[str]) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI Response Object for each status code. `field_names` are the keys of one prediction."""
    fields: dict[str, Any] = {name: {"type": "number"} for name in field_names}
    if isinstance(target, ClassificationTarget):
        fields["prediction"] = {"enum": labels_to_arrow(target.classes).to_pylist()}
    return {
        200: {"content": _build_record_list_content(fields)},
        400: {"description": "The request body is not JSON."},
        413: {"description": "The request has too many bytes or records."},
        422: {"description": "A record is invalid. `loc` gives its index and the field name."},
        503: {"description": "The queue is full. Retry after the seconds in the Retry-After header."},
    }


def _build_record_list_content(fields: dict[str, Any], **array_constraints: int) -> dict[str, Any]:
    record_schema = {"type": "object", "properties": fields, "required": list(fields)}
    return {"application/json": {"schema": {"type": "array", **array_constraints, "items": record_schema}}}
