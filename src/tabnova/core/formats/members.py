"""Conversions between the ensemble's members and their stored records and arrays."""

from tabnova.core.formats.migrations import UnsupportedFormatError
from tabnova.core.formats.records import serialize_metrics
from tabnova.core.formats.schema import MemberRecord
from tabnova.core.members import linear, trees  # noqa: F401 (importing a member's module registers its type)
from tabnova.core.members.base import MEMBER_TYPES, Arrays, Member
from tabnova.core.model.fitted_model import FittedModel


def serialize_members(model: FittedModel) -> tuple[list[MemberRecord], Arrays]:
    """Return a record for each member, and the arrays of all members."""
    records = []
    arrays: Arrays = {}
    for name, member in model.members.items():
        weight = model.ensemble_weights.member_weights[name]
        metrics = serialize_metrics(model.member_validation_metrics[name])
        records.append(MemberRecord(name=name, type=member.type_name, weight=weight, validation=metrics))
        arrays |= {_get_key_prefix(name) + key: array for key, array in member.to_arrays().items()}
    return records, arrays


def deserialize_member(record: MemberRecord, arrays: Arrays, feature_count: int) -> Member:
    """Build one member from the arrays of a model file."""
    if record.type not in MEMBER_TYPES:
        raise UnsupportedFormatError(
            f"its member {record.name!r} has the type {record.type!r}, which this tabnova does not know. "
            "Upgrade tabnova."
        )
    prefix = _get_key_prefix(record.name)
    member_arrays = {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
    try:
        return MEMBER_TYPES[record.type].from_arrays(member_arrays, feature_count)
    except KeyError as error:
        raise ValueError(f"the array {error} of the member {record.name!r} is missing") from error


def _get_key_prefix(member_name: str) -> str:
    return f"members.{member_name}."
