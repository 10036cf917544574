"""Values that Parquet files, NumPy arrays and dicts store in unusual ways."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabnova.core.io.read import read_table
from tabnova.core.table.frame import as_table
from tabnova.core.table.schema import Schema
from tabnova.core.table.target import as_vector, encode_array


def get_strings(cells):
    return cells.expand_to_rows(cells.canonical_strings.to_numpy(zero_copy_only=False), None).tolist()


def get_first_column(data):
    table = as_table(data)
    return get_strings(table.get_encoded_column(table.column_names[0]))


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps_keep_their_year(tmp_path, store_schema):
    times = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2024, 6, 1, 12, 30)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    pq.write_table(pa.table({"valid_to": times}), tmp_path / "t.parquet", **options)
    for path in (tmp_path, tmp_path / "t.parquet"):
        assert read_table(path).get_column("valid_to").to_pylist() == times


def test_nested_dates_after_year_9999_are_read():
    times = pa.array([10**18, 16 * 10**14], pa.timestamp("us"))
    far_time, near_time = "33658-09-27 01:46:40.000000", "2020-09-13 12:26:40"
    structs = pa.StructArray.from_arrays([times], ["at"])
    assert get_first_column(pa.table({"a": structs})) == [f"at: {far_time}", f"at: {near_time}"]
    assert get_first_column(pa.table({"a": pa.ListArray.from_arrays([0, 2], times)})) == [f"{far_time}, {near_time}"]


def test_named_range_index_is_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr("tabnova.core.io.parquet._MIN_FRAGMENT_ROWS", 4)
    monkeypatch.setattr("tabnova.core.table.frame._CHUNK_ROWS", 3)
    frame = pd.DataFrame({"x": range(10)}, pd.RangeIndex(1000, 1020, 2, name="order_id"))
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=2)
    for path in (tmp_path, tmp_path / "t.parquet"):
        assert read_table(path).get_column("order_id").to_pylist() == frame.index.tolist()
    pq.write_table(pa.Table.from_pandas(frame).slice(5), tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").column_names == ["x"]


@pytest.mark.parametrize(
    "values", [[1.5, -9999.0, 2.5], [1, -9999, 2], ["a", "x", "b"], np.array(["2024-01-01"] * 3, "datetime64[ns]")]
)
def test_masked_cells_are_missing(values):
    first, _, last = get_strings(encode_array(np.array(values)))
    column = np.ma.array(values, mask=[False, True, False])
    structured = np.ma.array(np.array(values).view([("a", column.dtype)]), mask=column.mask)
    for data in (column[:, None], {"a": column}, structured, [{"a": value} for value in column]):
        assert get_first_column(data) == [first, None, last]
    assert get_first_column(list(column[:, None]))[1] is None
    assert get_strings(encode_array(as_vector(column, "y", 3))) == [first, None, last]


def test_zero_dimensional_arrays_are_scalars():
    table = as_table([{"weight": np.array(value)} for value in (1.234, 2.5, 4)])
    (column,) = Schema.infer(table).columns
    assert column.parse_values(table.get_encoded_column("weight")).tolist() == [1.234, 2.5, 4]


def test_dict_of_dicts_is_aligned_by_row_key():
    table = as_table({"a": {"x": 1, "y": 2}, "b": {"y": 20, "x": 10, "z": 30}})
    assert [column.tolist() for column in table.columns] == [[1, 2, None], [10, 20, 30]]
