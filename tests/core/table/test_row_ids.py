"""Which columns are ignored as row ids."""

import uuid

import numpy as np
import pytest

from tabnova import TableWarning
from tabnova.core.table.frame import as_table
from tabnova.core.table.row_ids import ignore_row_ids
from tabnova.core.table.schema import Schema

NUMBERS = np.random.default_rng(0).choice(10**6, 100, replace=False) + 1000


def get_used_names(columns, kinds=None):
    table = as_table(columns)
    return [column.name for column in ignore_row_ids(Schema.infer(table, kinds), table, kinds).used_columns]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", np.arange(100)),
        ("Unnamed: 0", np.arange(100)),
        ("No.", np.arange(1, 101)),
        ("customerId", NUMBERS),
        ("Ticket number", NUMBERS),
        ("order_id", [None, NUMBERS[2], *NUMBERS[2:]]),
        ("ticket", [f"T-{number}" for number in NUMBERS]),
        ("token", [str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))) for number in NUMBERS]),
    ],
)
def test_row_id_is_ignored_unless_its_kind_is_set(name, values):
    columns = {name: values, "zone": np.arange(100) % 3}
    with pytest.warns(TableWarning, match="row id, and is ignored"):
        assert get_used_names(columns) == ["zone"]
    assert get_used_names(columns, {name: "text"}) == [name, "zone"]
    assert get_used_names({name: values}) == [name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", np.arange(1920, 2020)),
        ("price_index", NUMBERS),
        ("store_id", np.arange(100) % 10),
        ("sku", [f"{'HAT' if number % 2 else 'BAG'}-{number}" for number in NUMBERS]),
    ],
)
def test_informative_column_is_used(name, values):
    assert get_used_names({name: values, "zone": np.arange(100) % 3}) == [name, "zone"]


def test_row_id_of_a_sorted_table_does_not_change_predictions(make_classifier, orders):
    order = np.argsort(orders.mood)
    X = orders.X[["price"]].iloc[order].assign(id=np.arange(120))
    with pytest.warns(TableWarning, match="'id' looks like a row id"):
        model = make_classifier(max_epochs=0).fit(X, orders.mood[order])
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X.assign(id=1000)))
