"""Whatever fits can be saved, and loads with the same predictions."""

import datetime as dt
import enum
import ipaddress
import json
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import make_orders
from hypothesis import given, settings
from hypothesis import strategies as st

from tabnova import TabSTARClassifier, load
from tabnova.core.formats.records import deserialize_target, serialize_target
from tabnova.core.formats.schema import ClassificationRecord, encode_record
from tabnova.core.formats.values import from_json, parameter_to_json
from tabnova.core.table.target import ClassificationTarget, as_vector

pytestmark = pytest.mark.filterwarnings("ignore::tabnova.TableWarning")

Color = enum.Enum("Color", ["RED", "BLUE"])
Level = enum.IntEnum("Level", ["LOW", "HIGH"])


def make_objects(*values):
    return np.fromiter(values, object)


LABELS = {
    "variable-width strings": np.array(["a", "é"], np.dtypes.StringDType()),
    "strings with a missing marker": np.array(["a", "b"], np.dtypes.StringDType(na_object=np.nan)),
    "fixed-width strings": np.array(["a", "long label"]),
    "bytes": np.array([b"a", b"\xff"]),
    "surrogates": make_objects("\ud800", "a"),
    "booleans": np.array([True, False]),
    "uint64": np.array([0, 2**64 - 1], np.uint64),
    "big integers": make_objects(10**30, 1),
    "float32": np.array([0.1, 0.2], np.float32),
    "float32 objects": make_objects(np.float32(0.1), np.float32(0.2)),
    "mixed": make_objects(1, "a", 2.5, dt.date(2020, 1, 1)),
    "days": np.array(["2020-01-01", "9999-12-31"], "M8[D]"),
    "datetime64 objects": make_objects(np.datetime64("2020-01-01", "ns"), np.datetime64("2021-01-01", "ns")),
    "zoned timestamps": pd.Series(pd.date_range("2020-01-01", periods=2, freq="180D", tz="Europe/Paris")),
    "times": make_objects(dt.time(9), dt.time(17, 30)),
    "timedeltas": make_objects(dt.timedelta(days=200_000), pd.Timedelta(-1)),
    "periods": pd.Series(pd.period_range("2020-01-01", periods=2, freq="W")),
    "intervals": pd.Series(pd.cut([1, 9], 2)),
    "decimals": make_objects(Decimal("1.10"), Decimal(2)),
    "fractions": make_objects(Fraction(1, 2), Fraction(1, 3)),
    "uuids": make_objects(UUID(int=1), UUID(int=2)),
    "tuples": make_objects(("a", 1), ("b", None)),
    "frozensets": make_objects(frozenset("ab"), frozenset("c")),
    "enums": make_objects(*Color),
    "integer enums": make_objects(*Level),
    "polars enum": pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])),
}
PARAMETERS = {
    "missing_values": [
        [pd.NA, pd.NaT, None, np.nan, "tbd"],
        {"tbd": 1}.keys(),
        deque([-999, Ellipsis]),
        np.array([[1, 2], [3, 4]]),
        pd.array(["tbd", None]),
        pl.Series(["tbd"]),
        range(-3, 0),
        [np.timedelta64(1, "Y"), dt.timedelta.max],
    ],
    "max_tokens": [np.int16(32), None],
    "lora_rank": [np.uint8(2), Level.HIGH],
    "dropout": [np.float32(0.1), 0],
    "time_limit": [float("inf"), Fraction(2001, 2), None],
    "random_state": [np.int64(1), 2**70, np.random.RandomState(0)],
    "trees": [np.True_, False],
    "kinds": [{"items": np.str_("text")}, None],
    "time_column": [np.str_("bought"), None],
    "verbose": [np.False_, None],
}


def round_trip_target(target):
    document = json.loads(encode_record(serialize_target(target)))
    return deserialize_target(ClassificationRecord(document["name"], document["classes"]))


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_keep_their_values_and_verbalization(labels):
    y = as_vector(labels, "y", len(labels))
    target = ClassificationTarget.fit("y", y)
    loaded = round_trip_target(target)
    assert list(loaded.classes) == list(target.classes)
    assert loaded.label_texts == target.label_texts
    np.testing.assert_array_equal(loaded.encode(y), target.encode(y))


def test_labels_of_an_unavailable_class_load_as_strings_that_still_match():
    y = make_objects(ipaddress.ip_address("10.0.0.1"), enum.Enum("Unreachable", ["A"]).A, range(3))
    target = ClassificationTarget.fit("y", y)
    loaded = round_trip_target(target)
    assert loaded.classes.tolist() == ["10.0.0.1", "Unreachable.A", "range(0, 3)"]
    assert loaded.label_texts == target.label_texts
    assert loaded.encode(y).tolist() == [0, 1, 2]


def test_label_that_its_codec_cannot_decode_loads_as_a_string():
    y = make_objects(pd.Timestamp("1850-01-01T00:00:00").tz_localize(dt.timezone(dt.timedelta(seconds=1050))), 1)
    target = ClassificationTarget.fit("y", y)
    assert round_trip_target(target).label_texts == target.label_texts


def test_missing_values_load_as_the_markers_that_the_fit_used():
    assert from_json(parameter_to_json(pd.array(["tbd", None]))) == ["tbd", "<NA>"]


def test_string_dtype_of_earlier_formats_is_read():
    assert from_json({"array": ["StringDType()", ["a"]]}).dtype == np.dtypes.StringDType()


@settings(max_examples=10)
@given(
    st.sampled_from(list(LABELS)),
    st.fixed_dictionaries({name: st.sampled_from(values) for name, values in PARAMETERS.items()}),
    st.sampled_from([0, ("a", 1), "\ud800", dt.date(2020, 1, 1), Color.RED]),
)
def test_whatever_fits_loads_with_the_same_predictions(make_classifier, tmp_path_factory, label_type, parameters, name):
    labels = np.asarray(LABELS[label_type])
    X = make_orders(12).X.rename(columns={"shop": name})
    y = labels[np.arange(12) % len(labels)]
    model = make_classifier(max_epochs=1, class_weight={labels[0]: np.float32(2)}, **parameters).fit(X, y)
    path = tmp_path_factory.mktemp("models") / ("m" * 255)
    model.save(path)
    loaded = load(path)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert list(loaded.predict(X)) == list(model.predict(X))
    assert loaded.columns_ == model.columns_


def test_model_of_a_subclass_with_other_parameters_loads(tiny_encoder, tmp_path):
    @dataclass(eq=False, repr=False)
    class CallbackClassifier(TabSTARClassifier):
        callback: object = print

    orders = make_orders(12)
    model = CallbackClassifier(encoder=tiny_encoder, max_epochs=1, trees=False).fit(orders.X, orders.mood)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(orders.X), model.predict_proba(orders.X))
