import json

from hypothesis import given
from hypothesis import strategies as st

from tabnova.core.formats.values import from_json, to_json

SCALARS = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.dates() | st.floats(allow_nan=False)


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(SCALARS, inner)))
def test_values_round_trip_through_json(value):
    assert from_json(json.loads(json.dumps(to_json(value)))) == value
