"""The readers return each record of a file exactly once and in order, or fail."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from tabnova import TableWarning
from tabnova.core.io.options import ReadOptions
from tabnova.core.io.read import read_table, stream_table
from tabnova.core.table.cells import format_cell

HEADER = "brand,litres,price"
ROWS = [f"Shell,{litres},{3 * litres}" for litres in range(20, 30)]  # the sums are 245 and 735
TEXTS = [
    "",
    "Total",
    "n/a",
    "text",
    "# 1",
    '24"',
    '"Best buy',
    "a, b",
    "one\ntwo",
    "C:\\dir\\",
    "a;b|c",
    "5 Main St,\nYork",
]


@pytest.fixture
def read_lines(tmp_path):
    """Return a function that writes lines to a file, and returns its header and records as lists."""

    def read(lines, **options):
        (tmp_path / "t.csv").write_text("".join(f"{line}\n" for line in lines), "utf-8")
        table = read_table(tmp_path / "t.csv", ReadOptions(**options))
        return [table.column_names, *map(list, zip(*(column.to_pylist() for column in table.columns), strict=True))]

    return read


def parse_lines(lines):
    return list(csv.reader(f"{line}\n" for line in lines))


@pytest.mark.parametrize("index", [0, 4, 9])
@pytest.mark.parametrize(
    "row", ["Total,4,8", "Total,,", ",n/a,n/a", ",tbd,free", ",(none),", ",m,na", "#1,2,3", "brand,1,2"]
)
def test_unusual_record_is_kept(read_lines, row, index):
    lines = [HEADER, *ROWS[:index], row, *ROWS[index + 1 :]]
    assert read_lines(lines) == parse_lines(lines)


@pytest.mark.parametrize("indices", [[0], [4], [9], [4, 8, 9]])
def test_row_of_empty_cells_is_a_record(read_lines, indices):
    lines = [HEADER, *(",," if index in indices else row for index, row in enumerate(ROWS))]
    with pytest.warns(TableWarning, match="every cell empty"):
        assert read_lines(lines) == parse_lines(lines)


def test_last_row_is_kept_if_total_is_a_regular_value(read_lines):
    lines = ["kind,w", "Partial,1", "Total,2", "Partial,3", "Total,6"]
    assert read_lines(lines) == parse_lines(lines)


@pytest.mark.parametrize("footer", [["Total,245,735"], [",,", 'Grand total:,,"735,00 €"', ",,"], ["", "Sum,245,"]])
def test_row_of_column_sums_is_skipped(read_lines, footer):
    with pytest.warns(TableWarning, match="totals"):
        assert read_lines([HEADER, *ROWS, *footer]) == parse_lines([HEADER, *ROWS])


def test_blank_lines_in_a_single_column_are_records(read_lines):
    rows = read_lines(["text", "", "good", "", "  ", "text"])
    assert [cell.strip() for (cell,) in rows] == ["text", "", "good", "", "", "text"]


@pytest.mark.parametrize("repeated_header", [HEADER, "\ufeff" + HEADER, '"Brand", "Litres", "Price"'])
def test_repeated_header_is_skipped(read_lines, repeated_header):
    with pytest.warns(TableWarning, match="repeated, first at line 12"):
        assert read_lines([HEADER, *ROWS, repeated_header, *ROWS]) == parse_lines([HEADER, *ROWS, *ROWS])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, *ROWS, "Total,,9999"], "Line 12 .* could be a record"),
        ([HEADER, *ROWS, "Total,245,70"], "Line 12 .* could be a record"),
        (["brand,n", "Shell,1", "Esso,2", "Total,3"], "Line 4 .* could be a record"),
        (["n", "1", "2", '"3', '4"', "5"], "from line 4 to line 5"),
        ([HEADER, *ROWS, "Shel"], "Line 12 .* has 1 fields"),
        ([HEADER, *ROWS, "price,litres,brand", *ROWS], "Line 12 .* another order"),
        ([HEADER, '"Big,1,2', 'screen 24",3,4', '"two\nlines",1,2', *ROWS], "from line 2 to line 3"),
        (["label,text", "bad,late", 'good,"Best buy', "bad,ok", 'good,screen 24"'], "from line 3 to line 5"),
        (["text", "late", '"Best buy', "ok", "fine", 'screen 24"'], "from line 3 to line 6"),
        (["text", "late", '"Best buy', 'screen 24"'], "from line 3 to line 4"),
        (["a,b,c", '"Best buy,y,', 'screen 24",y,', "x,y,z"], "from line 2 to line 3"),
        (["a;b;n", '"x;y;', 'z";y;7'], "from line 2 to line 3"),
        (["text", *(f"good value, arrived on day {day}" for day in range(9))], "Line 2 .* --skip-rows 0"),
        (["id,price", *(f"{index},12,{index}" for index in range(9))], "Line 2 .* has 3 fields"),
        (["id,text", *(f"{index},good, cheap" for index in range(9))], "Line 2 .* has 3 fields"),
    ],
)
def test_ambiguous_line_is_rejected(read_lines, lines, message):
    with pytest.raises(ValueError, match=message):
        read_lines(lines)


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["text", "good, cheap", "late, cold, and wet", "ok", "fine, thanks"], {}),
        (["price", "12,5", "13,75", "1.200,5"], {}),
        (["tags", "red,blue", "green,red"], {"skip_rows": 0}),
    ],
)
def test_single_column_keeps_unquoted_commas(read_lines, lines, options):
    assert read_lines(lines, **options) == [[line] for line in lines]


@pytest.mark.parametrize(
    "lines",
    [
        ["#,name", "1,a", "2,b"],
        ["# x,y", "1,2", "3,4"],
        ["#,name", "#1,a", "#2,b"],
        ["#tag", "#a", "b"],
        ["#id,name", "a,b"],
        ["город,имя", "Омск,Ия"],
    ],
)
def test_header_is_not_taken_for_a_comment_or_data(read_lines, lines):
    assert read_lines(lines) == parse_lines(lines)
    with pytest.warns(TableWarning, match="line 3"):
        assert read_lines(["# Report", "", *lines]) == parse_lines(lines)


def test_backslash_escapes_are_detected_after_the_sample(read_lines):
    rows = read_lines([HEADER, *ROWS * 400, r'"said \"no\", twice",1,2', r"C:\dir,\N,3", r'"a 5\"",4,5'])
    assert rows[-3:] == [['said "no", twice', "1", "2"], ["C:\\dir", "\\N", "3"], ['a 5"', "4", "5"]]


def test_escaped_quote_at_the_end_of_an_unquoted_field_is_detected(read_lines):
    assert read_lines(["size,n", '24\\",1']) == [["size", "n"], ['24"', "1"]]


def test_backslash_before_a_closing_quote_is_text(read_lines):
    lines = ["n,path", '1,"C:\\dir\\"', '2,"see below', '\\"', "3,ok"]
    assert read_lines(lines) == parse_lines(lines)


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
def test_row_names_without_a_header_field_are_an_unnamed_column(read_lines, delimiter):
    lines = ['"note"|"n"', r'"1"|"a \"b\", c"|5', '"2"|"d"|6']
    expected = [["Unnamed: 0", "note", "n"], ["1", 'a "b", c', "5"], ["2", "d", "6"]]
    assert read_lines([line.replace("|", delimiter) for line in lines]) == expected


def test_column_limit_is_checked_before_the_rows_are_read(run_cli, tmp_path):
    names = [f"c{index}" for index in range(2001)]
    (tmp_path / "t.csv").write_text(f"{','.join(names)}\n{','.join('1' * 2001)}\n1,2\n")
    assert "the limit is 2,000" in run_cli("inspect", tmp_path / "t.csv").err
    assert "Line 3" in run_cli("inspect", tmp_path / "t.csv", "--drop", "c0").err


def create_random_frame(random):
    row_count = random.integers(1, 25)
    frame = pd.DataFrame({"text": random.choice(TEXTS, row_count), "note": random.choice(TEXTS, row_count)})
    frame["count"] = random.choice(["", "7", "1200", "n/a"], row_count)
    frame = frame.iloc[:, : random.integers(1, 4)].copy()
    frame.loc[random.random(row_count) < 0.2] = ""
    frame.loc[row_count] = "end"  # a sheet cannot store empty rows at its end
    return frame


def write_frame(frame, path, random):
    if path.suffix == ".csv":
        dialect = {"sep": random.choice([",", ";", "\t"]), "lineterminator": random.choice(["\n", "\r\n"])}
        frame.to_csv(path, index=False, quoting=int(random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])), **dialect)
    elif path.suffix == ".xlsx":
        frame.to_excel(path, index=False, engine="xlsxwriter")
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        is_json_lines = path.suffix == ".jsonl"
        frame.to_json(path, orient="records" if is_json_lines else "columns", lines=is_json_lines)


@pytest.mark.filterwarnings("ignore:.*every cell empty")
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "json", "jsonl"])
def test_row_count_and_order_are_preserved(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("tabnova.core.table.frame._CHUNK_ROWS", 7)
    random = np.random.default_rng(0)
    path = tmp_path / f"t.{suffix}"
    for _ in range(60 if suffix == "csv" else 10):
        frame = create_random_frame(random)
        write_frame(frame, path, random)
        chunks = ([column.tolist() for column in chunk.columns] for chunk in stream_table(path))
        rows = [
            [(format_cell(cell) or "").strip() for cell in row] for chunk in chunks for row in zip(*chunk, strict=True)
        ]
        assert rows == frame.to_numpy().tolist()


def test_predict_writes_one_row_for_each_record(run_cli, fitted_regressor, orders, tmp_path):
    X = orders.X.head(6).astype(object)
    X.iloc[[0, 3]] = None
    X.iloc[5, 0] = "Total"
    X.to_csv(tmp_path / "t.csv", index=False)
    fitted_regressor.save(tmp_path / "model")
    predictions = pd.read_csv(io.StringIO(run_cli("predict", tmp_path / "model", tmp_path / "t.csv").out))
    np.testing.assert_allclose(predictions["prediction"], fitted_regressor.predict(X), atol=1e-3)


def test_first_line_that_could_be_a_comment_or_the_header_is_rejected(read_lines):
    lines = ["# of rooms,city,kind", "two,York,flat", "three,Leeds,house"]
    with pytest.raises(ValueError, match="could be a comment or the header"):
        read_lines(lines)
    assert read_lines(lines, skip_rows=0) == parse_lines(lines)


@pytest.mark.parametrize("ending", ["\x1a", "\n\x1a"])
def test_end_of_file_character_is_not_data(tmp_path, ending):
    (tmp_path / "t.csv").write_text("\n".join([HEADER, *ROWS]) + ending)
    prices = read_table(tmp_path / "t.csv").columns[2].to_pylist()
    assert prices == [row.split(",")[2] for row in ROWS]
