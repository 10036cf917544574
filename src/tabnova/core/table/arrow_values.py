"""Conversion of Arrow arrays to Python values."""

from typing import Any

import numpy as np
import pyarrow as pa


def convert_to_python(array: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Return the values of `array`. A date or duration that the `datetime` module cannot represent becomes a string."""
    try:
        return array.to_pylist()
    except OverflowError:
        return list(map(_convert_scalar, array))


def _convert_scalar(scalar: pa.Scalar) -> Any:
    try:
        return scalar.as_py()
    except OverflowError:
        pass
    match scalar:
        case pa.StructScalar():
            return {name: _convert_scalar(field) for name, field in scalar.items()}
        case pa.ListScalar():  # also a map
            return convert_to_python(scalar.values)
        case pa.DictionaryScalar() | pa.ExtensionScalar():
            return _convert_scalar(scalar.value)
    text = str(np.asarray(pa.array([scalar], scalar.type))[0]).replace("T", " ")
    return f"{text}+00:00" if getattr(scalar.type, "tz", None) else text
