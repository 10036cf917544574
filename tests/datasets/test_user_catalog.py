import json
import re

import pytest

from tabnova.datasets.user_catalog import read_user_catalog

RECORD = {"file": "a.csv", "target": "price"}


@pytest.fixture
def read_records(tmp_path):
    def write_and_read(records):
        (tmp_path / "a.csv").write_text("id,price\n1,20\n")
        (tmp_path / "catalog.json").write_text(json.dumps(records))
        return read_user_catalog(tmp_path / "catalog.json")

    return write_and_read


def test_optional_keys_get_defaults_and_unrelated_keys_are_allowed(read_records, tmp_path):
    (dataset,) = read_records([RECORD | {"licence": "CC0-1.0"}])
    assert (dataset.name, dataset.target, dataset.task, dataset.drop) == ("a.csv", "price", "", [])
    assert dataset.url == str((tmp_path / "a.csv").resolve())


@pytest.mark.parametrize(
    ("records", "expected_message"),
    [
        (RECORD, "Expected `array`, got `object`"),
        ([{"target": "price"}], "missing required field `file`"),
        ([RECORD | {"drop": "id"}], "$[0].drop"),
        ([RECORD | {"task": "regresion"}], "'regresion'"),
        ([RECORD | {"extra_targets": [{"task": "regression"}]}], "$[0].extra_targets[0]"),
        ([{"file": "a.csv", "traget": "price"}], "'traget' looks like a misspelling of 'target'"),
        ([RECORD | {"extra_targets": [{"target": "id", "drops": []}]}], "'drops' looks like a misspelling of 'drop'"),
    ],
)
def test_error_identifies_the_invalid_key(read_records, records, expected_message):
    with pytest.raises(ValueError, match=re.escape(expected_message)):
        read_records(records)
