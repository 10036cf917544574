"""The writers of result tables."""

import csv
import datetime as dt
import errno
import io
import tempfile
import zipfile
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from tabnova.core.io.write import write_table
from tabnova.core.io.write_delimited import write_delimited_stream
from tabnova.core.table.frame import as_table

FORMULAS = [
    "=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\n=1", "\ufeff=1", "＝1", "-1-1", "+44 20 7946 0958",
    "-5+cmd|' /C calc'!A0", '=HYPERLINK("https://example.org","a, b")', "- item", "-E1", "-5\n+A1",
]  # fmt: skip
LITERALS = ["-5", "+5", "-0.25", "-.5", "-1,5", "-1,234.50", "-1e-05", "-12%", "-$5.00", "-5 €", "-", "a=b", "'a", "é"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def make_untyped_table(cells):
    """Return a column "a" as the readers of workbooks and JSON do."""
    return as_table(pd.DataFrame({"a": pd.Series(cells, dtype=object)}))


def read_delimited(path, delimiter=","):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def read_xlsx_column(path):
    return [row[0] for row in openpyxl.load_workbook(path).active.values][1:]


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
@pytest.mark.parametrize(("raw_csv", "prefix"), [(False, "'"), (True, "")])
def test_delimited_output_escapes_formulas_but_not_numbers(tmp_path, suffix, delimiter, raw_csv, prefix):
    path = tmp_path / f"output.{suffix}"
    texts = pa.array(FORMULAS + LITERALS)
    table = pa.table({"=name": texts, "-1": texts.dictionary_encode(), "number": [-1.5e-7] * len(texts)})
    write_table(path, iter([as_table(table)]), raw_csv=raw_csv)
    header, *rows = read_delimited(path, delimiter)
    assert header == [f"{prefix}=name", "-1", "number"]
    assert rows == [[text, text, "-1.5e-07"] for text in [prefix + text for text in FORMULAS] + LITERALS]


def test_csv_quotes_formula_after_other_delimiter(tmp_path):
    write_table(tmp_path / "output.csv", iter([make_untyped_table(["a;=1+1", "a;b"])]))
    assert (tmp_path / "output.csv").read_text() == 'a\n"a;=1+1"\na;b\n'


@given(st.lists(st.text(), min_size=1, max_size=5))
def test_raw_csv_round_trips_any_text(texts):
    file = io.StringIO(newline="")
    write_delimited_stream(file, iter([as_table(pa.table({"a": texts}))]), ",", is_raw=True)
    file.seek(0)
    assert list(csv.reader(file))[1:] == [[text] for text in texts]


@pytest.mark.parametrize("is_raw", [False, True])
def test_csv_on_terminal_escapes_control_characters(is_raw):
    table = pa.table({"a\x1b[2J": ["\x1b]0;title\x07", "\x9b31m", "a\rb\nc\x08", "\u202eabc", "é\u00a0日本"]})
    file = Terminal()
    write_delimited_stream(file, iter([as_table(table)]), ",", is_raw)
    expected = [r"a\x1b[2J", r"\x1b]0;title\x07", r"\x9b31m", r"a\rb\nc\x08", r"\u202eabc", "é\u00a0日本"]
    assert file.getvalue().splitlines() == expected


def test_xlsx_stores_text_unchanged(tmp_path):
    texts = [*FORMULAS, *LITERALS, "{=A1}", "<r><t>a</t></r>", "<r>&</r>", "_x0041_", "\x1b[2J", "📦" * 16_383 + "a"]
    path = tmp_path / "output.xlsx"
    write_table(path, iter([as_table(pa.table({"=name": texts}))]))
    with CalamineWorkbook.from_path(path) as workbook:
        assert workbook.get_sheet_by_index(0, load_merged_cells=False).to_python() == [
            [text] for text in ["=name", *texts]
        ]
    assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}


@pytest.mark.parametrize(
    ("columns", "expected_message"),
    [
        ({"note": ["a", "📦" * 16_384]}, "row 2 of the column 'note' exceeds the xlsx limit of 32,767"),
        ({"note": ["a" * 32_768]}, "limit of 32,767"),
        ({str(index): pa.nulls(1) for index in range(16_385)}, "limit of 16,384 columns"),
    ],
)
def test_xlsx_rejects_table_past_its_limits(tmp_path, columns, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        write_table(tmp_path / "output.xlsx", iter([as_table(pa.table(columns))]))
    assert not list(tmp_path.iterdir())


def test_xlsx_keeps_numbers_and_dates_that_it_can_store_exactly(tmp_path):
    stored = [63.7, -5, True, dt.datetime(2024, 3, 1, 12, 30), dt.time(9, 15), "007", None, "1.5"]
    converted = [2**60, dt.date(1899, 1, 1), dt.datetime(2024, 3, 1, tzinfo=dt.UTC), dt.time(0, 0, 1, 5)]
    write_table(tmp_path / "output.xlsx", iter([make_untyped_table(stored + converted)]))
    assert read_xlsx_column(tmp_path / "output.xlsx") == stored + [str(cell) for cell in converted]

    decimals = pa.array([Decimal("-63.70"), Decimal("12345678901234.56")])
    write_table(tmp_path / "output.xlsx", iter([as_table(pa.table({"a": decimals}))]))
    assert read_xlsx_column(tmp_path / "output.xlsx") == [-63.7, "12345678901234.56"]


def test_xlsx_past_zip_size_limit_uses_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    write_table(tmp_path / "output.xlsx", iter([make_untyped_table(range(100))]))
    assert read_xlsx_column(tmp_path / "output.xlsx") == list(range(100))


def test_full_disk_while_closing_xlsx_raises_os_error_and_leaves_no_files(tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "write", raise_disk_full)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(OSError, match=r"No space left on device.*output\.xlsx"):
        write_table(tmp_path / "output.xlsx", iter([make_untyped_table([1])]))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cells", "expected_type", "expected"),
    [
        ([None, 1.0, 2**60], pa.int64(), [None, 1, 2**60]),
        ([1, None, 63.7], pa.float64(), [1.0, None, 63.7]),
        ([True, None], pa.bool_(), [True, None]),
        ([dt.date(2024, 3, 1), None], pa.date32(), [dt.date(2024, 3, 1), None]),
        (
            [dt.date(9999, 12, 31), dt.datetime(2024, 3, 1, 9), None],
            pa.timestamp("us"),
            [dt.datetime(9999, 12, 31), dt.datetime(2024, 3, 1, 9), None],
        ),
        ([1, 2.5, "007"], pa.large_string(), ["1", "2.5", "007"]),
        ([0.5, 2**60 + 1], pa.large_string(), ["0.5", str(2**60 + 1)]),
        ([None], pa.large_string(), [None]),
    ],
)
def test_parquet_column_gets_type_that_stores_cells_of_all_chunks(tmp_path, cells, expected_type, expected):
    write_table(tmp_path / "output.parquet", make_untyped_table(cells).iter_chunks(1))
    column = pq.read_table(tmp_path / "output.parquet")["a"]
    assert (column.type, column.to_pylist()) == (expected_type, expected)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([2**31 - 1, 19_000], pa.date32()), ["5881580-07-11", "2022-01-08"]),
        (pa.array([-800_000], pa.date32()).dictionary_encode(), ["'-221-09-04"]),
        (pa.array([253_402_300_800, None], pa.timestamp("s")), ["10000-01-01 00:00:00", ""]),
        (pa.array([253_402_300_800], pa.timestamp("s", "Asia/Tokyo")), ["10000-01-01 00:00:00+00:00"]),
        (pa.array([{"end": [2_932_897]}], pa.struct({"end": pa.list_(pa.date32())})), ["{'end': ['10000-01-01']}"]),
        (pa.array([2**62], pa.duration("s")), [f"{2**62} seconds"]),
    ],
)
def test_dates_outside_python_range_are_written(tmp_path, array, expected):
    table = as_table(pa.table({"a": array}))
    write_table(tmp_path / "output.csv", iter([table]))
    assert read_delimited(tmp_path / "output.csv")[1:] == [[text] for text in expected]
    write_table(tmp_path / "output.xlsx", iter([table]))
    assert read_xlsx_column(tmp_path / "output.xlsx")[0] == expected[0].removeprefix("'")
