"""A JSON encoding of class labels and estimator parameters that preserves their types without pickle.

A value that JSON has no type for becomes an object with one key, its tag: `{"date": "2024-01-31"}`. An instance of a
class without a tag becomes its `str`, which is also how a fit reads it.
"""

import datetime as dt
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
from pandas.api.typing import NAType


class _Codec(NamedTuple):
    value_type: Any  # a class, or a union of classes
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _encode_array(array: np.ndarray) -> list:
    kind = array.dtype.kind
    if kind in "mM":
        return [array.dtype.str, array.astype(np.int64).tolist()]
    # The `str` of a StringDType or of a structured dtype does not describe it.
    return [{"T": "T", "V": "|O"}.get(kind, array.dtype.str), array.tolist()]


def _decode_array(fields: list) -> np.ndarray:
    dtype, items = fields
    array = np.fromiter(items, object)
    if dtype == "StringDType()":  # formats 1 to 3 spell it this way
        dtype = "T"
    # The width of a string dtype follows from the items, so that a file cannot request a huge allocation.
    return array.astype(dtype[:2] if np.dtype(dtype).kind in "US" else dtype)


def _encode_enum(member: Enum) -> list:
    substitute = member.value if isinstance(member, str | int | float) else str(member)
    return [type(member).__module__, type(member).__qualname__, member.name, substitute]


def _decode_enum(fields: list) -> Any:
    """Return the member if its class is already imported, and otherwise its substitute. Nothing is imported."""
    module_name, class_name, member_name, substitute = fields
    owner: Any = sys.modules.get(module_name)
    for name in class_name.split("."):
        owner = getattr(owner, "__dict__", {}).get(name)
    is_enum = isinstance(owner, type) and issubclass(owner, Enum)
    return owner.__members__.get(member_name, substitute) if is_enum else substitute


def _encode_timedelta(value: dt.timedelta | np.timedelta64) -> int:
    """Return the nanoseconds as a Python integer, since more than 292 years overflow an int64."""
    timedelta = pd.Timedelta(value)
    return (
        (timedelta.days * 86_400 + timedelta.seconds) * 10**6 + timedelta.microseconds
    ) * 1000 + timedelta.nanoseconds


def _decode_timedelta(nanoseconds: int) -> pd.Timedelta:
    return pd.Timedelta(nanoseconds) if nanoseconds % 1000 else pd.Timedelta(np.timedelta64(nanoseconds // 1000, "us"))


# By tag. The first match is used, so a subclass must precede its base class.
_CODECS = {
    "enum": _Codec(Enum, _encode_enum, _decode_enum),
    "na": _Codec(NAType, lambda _: None, lambda _: pd.NA),
    "timestamp": _Codec(dt.datetime | np.datetime64, lambda value: pd.Timestamp(value).isoformat(), pd.Timestamp),
    "date": _Codec(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": _Codec(dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": _Codec(dt.timedelta | np.timedelta64, _encode_timedelta, _decode_timedelta),
    "period": _Codec(pd.Period, lambda value: [str(value.start_time), value.freqstr], lambda args: pd.Period(*args)),
    "interval": _Codec(
        pd.Interval, lambda value: [value.left, value.right, value.closed], lambda args: pd.Interval(*args)
    ),
    "decimal": _Codec(Decimal, str, Decimal),
    "fraction": _Codec(Fraction, str, Fraction),
    "complex": _Codec(complex, str, complex),
    "uuid": _Codec(UUID, str, UUID),
    "bytes": _Codec(bytes, bytes.hex, bytes.fromhex),
    "tuple": _Codec(tuple, list, tuple),
    "frozenset": _Codec(frozenset, list, frozenset),
    "dict": _Codec(Mapping, lambda value: [list(item) for item in value.items()], dict),
    "array": _Codec(np.ndarray, _encode_array, _decode_array),
}


def to_json(value: Any) -> Any:
    """Convert any value to JSON types."""
    if isinstance(value, np.ndarray) and value.ndim != 1:
        value = list(value) if value.ndim else value[()]
    if isinstance(value, np.floating):
        return float(str(value))  # the float32 0.1 is verbalized as 0.1, and not as 0.10000000149
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.NaT if np.isnat(value) else value
    elif isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | set):
        return [to_json(item) for item in value]
    for tag, codec in _CODECS.items():
        if isinstance(value, codec.value_type):
            # A value outside the range of its codec becomes a string too, so that every saved file loads.
            with suppress(ValueError, OverflowError):
                tagged_value = {tag: to_json(codec.encode(value))}
                from_json(tagged_value)
                return tagged_value
            break
    for base_type in (int, float):  # msgspec rejects their subclasses
        if isinstance(value, base_type):
            return base_type(value)
    return str.__str__(value if isinstance(value, str) else str(value))


def parameter_to_json(value: Any) -> Any:
    """Convert an estimator's parameter like `to_json`, except that a collection without a tag becomes a list."""
    has_own_encoding = isinstance(value, str) or any(isinstance(value, codec.value_type) for codec in _CODECS.values())
    if has_own_encoding or not isinstance(value, Collection):
        return to_json(value)
    # A fit reads pd.NA in missing_values as its string, and `in` raises a TypeError for a list that holds pd.NA.
    return [to_json(str(item) if item is pd.NA else item) for item in value]


def from_json(value: Any) -> Any:
    """Invert `to_json`. Raises a ValueError for an object that it could not have written."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, encoded),) = value.items()
    try:
        return _CODECS[tag].decode(from_json(encoded))
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{value!r:.80} is not a valid tagged value") from error
