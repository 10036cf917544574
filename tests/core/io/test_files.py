"""Reading of table files in various formats, dialects and encodings."""

import csv
import gzip
import zipfile
from compression import zstd
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import make_orders

from tabnova import TableWarning
from tabnova.core.io.options import ReadOptions
from tabnova.core.io.read import read_table, stream_table
from tabnova.core.table.frame import as_table
from tabnova.core.table.schema import Schema
from tabnova.core.table.verbalize import VERBALIZER_PRESETS, verbalize_table

REFERENCE = make_orders(40).X.assign(weight=np.arange(40) * 0.125 + 1, note=['it’s £5, "cheap";\nor so', *[None] * 39])
CSV = REFERENCE.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


def compute_network_input(table, schema):
    verbalized = verbalize_table(
        schema.used_columns, schema.encode_columns(table), "y", None, VERBALIZER_PRESETS["short"]
    )
    strings = verbalized.strings.take(verbalized.string_ids.ravel()).to_pylist()
    return [string.lower() for string in strings], verbalized.numeric_values


@cache
def analyze_reference():
    reference = as_table(REFERENCE)
    schema = Schema.infer(reference)
    return reference, schema, compute_network_input(reference, schema)


def assert_matches_reference(path, **options):
    table = read_table(path, ReadOptions(**options))
    schema = Schema.infer(table)
    reference, reference_schema, (expected_strings, expected_values) = analyze_reference()
    for arguments in [(table, schema), (table, reference_schema), (reference, schema)]:
        strings, values = compute_network_input(*arguments)
        assert strings == expected_strings
        np.testing.assert_equal(values, expected_values)


def write_file(tmp_path, content, name="t.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


CSV_VARIANTS = {
    "plain": CSV,
    "tabs": REFERENCE.to_csv(index=False, sep="\t"),
    "pipes": REFERENCE.to_csv(index=False, sep="|"),
    "semicolons and decimal commas": REFERENCE.to_csv(index=False, sep=";", decimal=","),
    "all fields quoted": REFERENCE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "day first": REFERENCE.to_csv(index=False, date_format="%d.%m.%Y"),
    "thousands": REFERENCE.assign(price=REFERENCE["price"].map("${:,.2f}".format)).to_csv(index=False),
    "windows line endings": CSV.replace("\n", "\r\n"),
    "old mac line endings": CSV.replace("\n", "\r"),
    "blank rows": f"\n{HEADER}\n\n   \n{BODY}\n\n",
    "doubled carriage returns": CSV.replace("\n", "\r\r\n"),
    "backslash escapes": REFERENCE.to_csv(index=False, doublequote=False, escapechar="\\"),
    "padded uppercase names": f"{HEADER.upper().replace(',', ' , ')}\n{BODY}",
    "trailing separator": REFERENCE.assign(**{"": None}).to_csv(index=False),
    **{encoding: CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32")},
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_are_read_identically(tmp_path, variant):
    assert_matches_reference(write_file(tmp_path, CSV_VARIANTS[variant]))


@pytest.mark.parametrize(
    "title",
    [
        "Orders\n",
        "Orders, by day\n\n",
        "Orders,,,,,,,\n,,,,,,,\n",
        "By,shop\nOn,2021-03-04\n",
        "sep=,\n",
        "# rows: 40\n# columns: a, b, c, d, e, f, g, h\n",
        '# source: survey, "wave 2, a, b, c, d, e, f, g, h, i\n' + "#\n" * 30,
    ],
)
@pytest.mark.parametrize("variant", ["plain", "semicolons and decimal commas"])
def test_title_rows_are_skipped(tmp_path, title, variant):
    title = title if variant == "plain" else title.replace(",", ";")
    with pytest.warns(TableWarning, match="--skip-rows"):
        assert_matches_reference(write_file(tmp_path, title + CSV_VARIANTS[variant]))
    assert_matches_reference(tmp_path / "t.csv", skip_rows=title.count("\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + f"Total,{REFERENCE['price'].sum():.0f},,,,,,\n", "totals"),
        (CSV + "\nSource: the shop\n", "ends in a note"),
        (f"{HEADER}\n,EUR,-,,,,kg,\n{BODY}", "units"),
        (CSV + ",,,,,,,\n" * 2, "empty rows at the end"),
        (CSV.encode("cp1252"), "Windows-1252"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_skipped_rows_and_assumed_encoding_cause_a_warning(tmp_path, content, message):
    with pytest.warns(TableWarning, match=message):
        assert_matches_reference(write_file(tmp_path, content))


def test_other_formats_are_read_whole_and_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("tabnova.core.table.frame._CHUNK_CELLS", 100)
    REFERENCE.set_axis(np.arange(40) ** 2).to_parquet(tmp_path / "t.parquet")
    REFERENCE.to_excel(tmp_path / "t.XLSX", index=False, startcol=2, engine="xlsxwriter")
    REFERENCE.to_json(tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    write_file(tmp_path, gzip.compress(CSV.encode("utf-16")), "t.csv.gz")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for name in ("data/t.csv", "__MACOSX/data/._t.csv", "README"):
            archive.writestr(name, CSV)
    for suffix in ("bz2", "xz", "tar", "tar.gz"):
        REFERENCE.to_csv(tmp_path / f"t.csv.{suffix}", index=False)
    write_file(tmp_path, zstd.compress(CSV.encode()), "t.csv.zst")
    REFERENCE.to_parquet(tmp_path / "t.parquet.gzip", compression="gzip")
    for name in ("t.jsonl", "t.parquet", "t.XLSX"):
        write_file(tmp_path, (tmp_path / name).read_bytes(), f"{name}.download")
        with zipfile.ZipFile(tmp_path / f"{name}-export.zip", "w") as archive:
            archive.write(tmp_path / name, name)
    for orient in ("records", "columns", "index", "split", "table"):
        index = orient in ("columns", "index")
        REFERENCE.to_json(tmp_path / f"{orient}.json", orient=orient, index=index, date_format="iso", indent=index)
    for path in tmp_path.iterdir():
        assert_matches_reference(path)
        assert [chunk.row_count for chunk in stream_table(path)] == [12, 12, 12, 4]


def test_largest_sheet_is_read_by_default(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"about": ["orders"]}).to_excel(workbook, sheet_name="cover", index=False)
        REFERENCE.to_excel(workbook, sheet_name="data", index=False)
    with pytest.warns(TableWarning, match="'data', is read"):
        assert_matches_reference(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ReadOptions(sheet="cover")).column_names == ["about"]


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("word", ["café", "£12", "€5", "ÄÖÜ"])
def test_encoding_is_detected_from_a_late_non_ascii_line(tmp_path, word, encoding):
    text = "n;name\n" + "1;Smith\n" * 20_000 + f"2;{word}\n"
    assert read_table(write_file(tmp_path, text.encode(encoding))).get_column("name")[-1].as_py() == word


def test_single_column_file_keeps_commas_and_quoted_empty_values(tmp_path):
    table = read_table(write_file(tmp_path, 'note\nfine\nlate, and broken\n""\nok\nfair\n'))
    assert table.get_column("note").to_pylist() == ["fine", "late, and broken", "", "ok", "fair"]


@pytest.mark.parametrize("value", ["it's ok", "~5 kg", "C:\\tmp\\"])
def test_delimiter_is_detected_despite_other_quote_and_escape_characters(tmp_path, value):
    frame = pd.DataFrame({"a": [value, 'say "hi"', 'say "hi"'], "b": ["a; b", value, 'a 5" nail']})
    for columns in (["a"], ["a", "b"]):
        table = read_table(write_file(tmp_path, frame[columns].to_csv(index=False, sep=";")))
        assert [column.to_pylist() for column in table.columns] == frame[columns].T.to_numpy().tolist()


def test_control_character_can_be_the_delimiter(tmp_path):
    assert_matches_reference(write_file(tmp_path, REFERENCE.to_csv(index=False, sep="\x01")), separator="\x01")


def test_header_is_detected_with_an_unnamed_index_column(tmp_path):
    assert read_table(write_file(tmp_path, ",a\n0,x\n1,y\n")).column_names == ["Unnamed: 0", "a"]


def read_numbers(path, **options):
    table = read_table(path, ReadOptions(**options))
    return Schema.infer(table).columns[0].parse_values(table.get_encoded_column("a")).tolist()


def test_ambiguous_decimal_separator_is_resolved_by_the_file_or_the_option(tmp_path):
    assert read_numbers(write_file(tmp_path, "a;b\n1,234;0,5\n2,500;1\n")) == [1.234, 2.5]
    assert read_numbers(write_file(tmp_path, "a;b\n1.234;0,5\n2.500;1\n")) == [1234, 2500]
    assert read_numbers(write_file(tmp_path, 'a,b\n"1,234",x\n"2,500",y\n')) == [1234, 2500]
    integer_rows = "".join(f"{n};x\n" for n in range(10))
    assert read_numbers(write_file(tmp_path, f"a;b\n1,416;x\n{integer_rows}"))[0] == 1416
    assert read_numbers(write_file(tmp_path, f"a;b\n1.416;x\n{integer_rows}"))[0] == 1416
    with pytest.raises(ValueError, match=r"'1,234' in the column 'a' .* --decimal"):
        read_numbers(write_file(tmp_path, "a;b\n1,234;x\n2,500;y\n"))
    assert read_numbers(tmp_path / "t.csv", decimal=",") == [1.234, 2.5]
    pd.DataFrame({"a": [1.234, "2,500", "n/a"]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert read_numbers(tmp_path / "t.xlsx", decimal=",")[:2] == [1.234, 2.5]


ROWS = "".join(f"{n},north,fine\n" for n in range(30))


@pytest.mark.parametrize("malformed_line", ['1,"north,fine\n', '1,north,"fine\n', '1,north,"Hi" there\n'])
@pytest.mark.parametrize("last_line", ["", '2,south,a 5" nail\n'])
def test_stray_quote_does_not_merge_rows(tmp_path, malformed_line, last_line):
    with pytest.warns(TableWarning, match="stray quotes in 1 rows, first at line 32"):
        table = read_table(write_file(tmp_path, f"n,shop,note\n{ROWS}{malformed_line}{ROWS}{last_line}"))
    assert table.row_count == 61 + bool(last_line)
    expected = malformed_line.replace('"', "").strip().split(",")
    assert [column[30].as_py().replace('"', "") for column in table.columns] == expected


def test_stray_quote_preserves_the_other_fields_of_its_line(tmp_path):
    with pytest.warns(TableWarning, match="stray quotes"):
        table = read_table(write_file(tmp_path, f'n,shop,note\n{ROWS}"5","a 5" nail","fine"\n'))
    assert (table.get_column("n")[30].as_py(), table.get_column("note")[30].as_py()) == ("5", "fine")


def test_tsv_with_stray_quotes_keeps_all_rows(tmp_path):
    text = "note\tn\n" + "it's ~ok~\t1\n" * 20 + '"so\t2\nit goes\t3\non"\t4\n'
    with pytest.warns(TableWarning, match="stray quotes"):
        assert read_table(write_file(tmp_path, text)).get_column("n").to_pylist()[-4:] == ["1", "2", "3", "4"]


def test_undefined_windows_1252_byte_becomes_a_replacement_character(tmp_path):
    with pytest.warns(TableWarning, match="Windows-1252"):
        table = read_table(write_file(tmp_path, b"n,note\n" + b"1,the caf\xe9 was fine\n" * 300 + b"2,a\x9db\n"))
    assert table.get_column("note").to_pylist()[-2:] == ["the café was fine", "a\ufffdb"]


def test_rows_merged_by_two_stray_quotes_are_rejected(tmp_path):
    with pytest.raises(ValueError, match="from line 32 to line 64"):
        read_table(write_file(tmp_path, f'n,shop,note\n{ROWS}1,north,"fine\n{ROWS}\n2,south,size 5"\n'))
    assert read_table(tmp_path / "t.csv", ReadOptions(quotes=False)).row_count == 62
    assert read_table(tmp_path / "t.csv", ReadOptions(quotes=True)).row_count == 31


def test_json_lines_with_a_byte_order_mark_accepts_explicit_utf8(tmp_path):
    path = write_file(tmp_path, '\ufeff{"a": 1}\n{"a": 2}\n', "t.jsonl")
    assert read_table(path, ReadOptions(encoding="utf-8")).get_column("a").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"a": [1, 2], "b": ["x", "y"]}', [[1, 2], ["x", "y"]]),
        ('{"count": 2, "data": [{"a": 1}, {"a": 2}]}', [[1, 2]]),
        ('{"a": {"r": 1, "s": 2}, "b": {"s": "y", "r": "x"}}', [[1, 2], ["x", "y"]]),
        ('{"r": {"a": 1, "b": "x"}, "s": {"a": 2, "b": "y"}}', [[1, 2], ["x", "y"]]),
        ('{\n"a": 1,\n"b": ["x", "y"]\n}', [[1], [["x", "y"]]]),
    ],
)
def test_json_objects_are_read_by_their_layout(tmp_path, content, expected):
    assert [column.tolist() for column in read_table(write_file(tmp_path, content, "t.json")).columns] == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", f"n,shop,note\n{ROWS}1,2,3,4\n", "Line 32 of .* has 4 fields, but the header has 3"),
        ("t.csv", f"n,shop,note\n1,2\n{ROWS}", "Line 2 of .* has 2 fields"),
        ("t.csv", bytes(range(256)) * 9, "is not text"),
        ("t.csv.gz", gzip.compress(CSV.encode())[:-40], "Cannot read"),
        ("t.zip", b"PK\x03\x04" + CSV.encode(), "Cannot read"),
        ("t.csv", b"a,b\n" + "café,1\n".encode() * 50 + b"caf\xe9,3\n", "Line 52 of .* is not text"),
        ("t.csv", "a,b\nМосква,1\n".encode("cp1251"), "Line 2 of .* --encoding"),
        ("t.xls", "<html><table></table></html>", "is an HTML or XML document"),
        ("t.db", b"SQLite format 3\0", "is an SQLite database"),
        ("t.json", "[[1, 2], [3, 4]]", "has no column names"),
        ("t.json", '[{"a": 1},\n{"a": ', "Line 2 of .* is not valid JSON"),
        ("t.json", '{"id": 1, "items": [{"a": 1}]}', "could be one row"),
        ("t.json", '{"a": {"r": 1}, "b": {"r": 2}}', "could be columns or rows"),
        ("t.parquet", CSV, "Cannot read"),
        ("t.xlsx", CSV, "Cannot read"),
        ("t.jsonl", '{"a": 1}\n{"a": \n', "Line 2 of .* is not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_error_for_a_malformed_file_includes_its_name(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message) as error_info:
        read_table(write_file(tmp_path, content, name))
    assert name in str(error_info.value)
