"""Upgrades of the files of earlier formats. No other module depends on a format version."""

from collections.abc import Callable
from typing import Any

import msgspec

from tabnova.core.formats.schema import FORMAT_VERSION, CheckpointRecord, ModelRecord
from tabnova.core.members.base import Arrays

type Document = dict[str, Any]


class UnsupportedFormatError(ValueError):
    """The file is intact, but only a later release can read it."""


class _Header(msgspec.Struct):
    format: int


def check_format_version(document: Any) -> int:
    """Return the format version of a parsed JSON document, if this release can read it."""
    version = msgspec.convert(document, _Header).format
    if version > FORMAT_VERSION:
        raise UnsupportedFormatError(
            f"it is in the newer format {version}, and this tabnova reads up to {FORMAT_VERSION}. Upgrade tabnova."
        )
    if version < 1:
        raise ValueError(f"format must be at least 1, but is {version}")
    return version


def has_member_arrays(document: Any) -> bool:
    """Return whether the model file with this parsed `model.json` must have a `fitted.safetensors`."""
    return check_format_version(document) >= 2


def migrate_checkpoint(document: Any) -> CheckpointRecord:
    """Validate a parsed `tabnova.json`. Its formats differ only in fields that have defaults."""
    check_format_version(document)
    return msgspec.convert(document, CheckpointRecord)


def migrate_model(document: Any, arrays: Arrays) -> tuple[ModelRecord, Arrays]:
    """Upgrade a parsed `model.json` and the arrays of `fitted.safetensors` to the current format, and validate them."""
    for version in range(check_format_version(document), FORMAT_VERSION):
        try:
            document, arrays = _MODEL_MIGRATIONS[version](document, arrays)
        except (KeyError, TypeError, AttributeError) as error:  # the steps index JSON that is not yet validated
            raise ValueError(f"model.json does not match format {version}: {error!r}") from error
    return msgspec.convert(document | {"format": FORMAT_VERSION}, ModelRecord), arrays


def _migrate_1_to_2(document: Document, arrays: Arrays) -> tuple[Document, Arrays]:
    """Format 2 added the trees, the ensemble weights, the quantile calibration and the target transform."""
    columns = [{"distinct": 0} | column for column in document["schema"]["columns"]]
    added = {
        "schema": document["schema"] | {"columns": columns},
        "blend": {"weights": {"network": 1.0}, "prior": [0.0]},
        "parts": {"network": {"weight": 1.0} | document["validation"]},
        "heights": None,
    }
    if document["task"] == "regression":
        added["target"] = document["target"] | {"warp": None}
    return document | added, arrays


def _migrate_2_to_3(document: Document, arrays: Arrays) -> tuple[Document, Arrays]:
    """Format 3 only added network fields, which have defaults."""
    return document, arrays


def _migrate_3_to_4(document: Document, arrays: Arrays) -> tuple[Document, Arrays]:
    """Format 4 lists the ensemble members, and stores each member's arrays under its own prefix."""
    document = dict(document)
    ensemble = document.pop("blend")
    parts = document.pop("parts")
    heights = document.pop("heights")
    document["prior"] = ensemble["prior"]
    document["quantile_calibration"] = None if heights is None else heights["heights"]
    document["members"] = [
        {
            "name": name,
            "type": name,
            "weight": weight,
            "validation": {metric: value for metric, value in parts[name].items() if metric != "weight"},
        }
        for name, weight in ensemble["weights"].items()
    ]

    target = document["target"] = {"task": document.pop("task")} | document["target"]
    if "warp" in target:
        renamed = {"reach": "fitted_range", "bends": "bias_coefficients", "spread_share": "variance_scale"}
        warp = target.pop("warp")
        target["transform"] = warp and {renamed.get(key, key): value for key, value in warp["dict"]}

    keys = {key: "baseline_features" if key == "typical" else f"members.trees.{key}" for key in arrays}
    return document, {keys[key]: array for key, array in arrays.items()}


# Keyed by the version that each step reads.
_MODEL_MIGRATIONS: dict[int, Callable[[Document, Arrays], tuple[Document, Arrays]]] = {
    1: _migrate_1_to_2,
    2: _migrate_2_to_3,
    3: _migrate_3_to_4,
}
