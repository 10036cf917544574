"""A value means the same at prediction as at fit, in any notation, or raises an error that names it."""

import datetime as dt
import re

import numpy as np
import pandas as pd
import pytest

from tabnova import TableWarning
from tabnova.core.formats.records import deserialize_schema, serialize_schema
from tabnova.core.io.read import read_table
from tabnova.core.io.target_column import split_target
from tabnova.core.table.drift import DriftMonitor
from tabnova.core.table.frame import as_table
from tabnova.core.table.schema import Schema
from tabnova.core.table.target import RegressionTarget

KILOGRAMS = [f"{grams / 1000:.3f}".replace(".", ",") for grams in range(500, 9000, 125)]
PERCENTS = [f"{percent}%" for percent in range(1, 150)]
FINE_PERCENTS = [f"{permille / 10}%" for permille in range(0, 1001, 5)]
SALARIES = [f"{salary}k" for salary in range(20, 200)]
DATES = pd.date_range("2021-01-01", "2024-12-31", periods=120).normalize()
BIRTH_DATES = pd.date_range("1945-01-01", "2000-12-31", periods=150).normalize()
TIMES = pd.Series(pd.date_range("2024-01-01", periods=60, freq="125h"))


def make_table(values):
    return as_table({"x": values} if isinstance(values, list) else pd.DataFrame({"x": values}))


def infer_schema(table, kinds=None):
    """Return the schema as a saved model has it."""
    return deserialize_schema(serialize_schema(Schema.infer(table, kinds)))


def parse_chunks(schema, *tables):
    """Return the first column's values, as prediction parses consecutive chunks."""
    monitor = DriftMonitor(schema)
    values = []
    for table in tables:
        encoded_columns = schema.encode_columns(table)
        monitor.update(encoded_columns)
        values += (
            encoded_columns[0].expand_to_rows(schema.used_columns[0].parse_values(encoded_columns[0]), np.nan).tolist()
        )
    return values


def parse_after_fit(fit_values, *chunks):
    return parse_chunks(infer_schema(make_table(fit_values)), *map(make_table, chunks))


@pytest.fixture
def read_lines(tmp_path):
    def write_and_read(*lines):
        (tmp_path / "table.csv").write_text("\n".join(lines) + "\n", "utf-8")
        return read_table(tmp_path / "table.csv")

    return write_and_read


@pytest.mark.parametrize("fit_values", [KILOGRAMS, list(np.arange(0.5, 9, 0.125))], ids=["comma", "floats"])
@pytest.mark.parametrize(
    "lines",
    [
        ["id,x", '1,"1,250"'],
        ["id,x", "1,1.250"],
        ["id;x", "1;1,250"],
        ["version;x", "2.1;1,250"],
        ["fee;x", "2,1;1,250"],
        ["id;x", *(f"{kg};{kg}" for kg in range(1, 11)), "11;1,250"],
    ],
)
def test_ambiguous_separator_in_a_file_is_decimal_for_small_values(read_lines, fit_values, lines):
    if fit_values is not KILOGRAMS and lines[1] in ('1,"1,250"', "2.1;1,250"):  # the fit and the file both suggest 1250
        with pytest.raises(ValueError, match=r"'x'.*'1,250' is ambiguous"):
            parse_chunks(infer_schema(make_table(fit_values)), read_lines(*lines))
    else:
        assert parse_chunks(infer_schema(make_table(fit_values)), read_lines(*lines))[-1] == 1.25


def test_separator_is_an_error_if_the_file_contradicts_the_fit_and_both_values_are_in_range(read_lines):
    schema = infer_schema(make_table(["0,5", "1,25", "4.000,5"]))
    assert parse_chunks(schema, read_lines("id;x", "1;1,250")) == [1.25]
    with pytest.raises(ValueError, match=r"'x'.*'1,250' is ambiguous"):
        parse_chunks(schema, read_lines("version;x", "2.1;1,250"))


def test_other_columns_decide_the_separator_at_fit(read_lines):
    assert infer_schema(read_lines("fee,x", '"3,5","1,125"', '"4,5","2,375"')).columns[1].decimal == ","
    assert infer_schema(as_table({"fee": ["3,5", "4,5"], "x": ["1.125", "2.375"]})).columns[1].decimal == ","


@pytest.mark.parametrize(
    ("fit_values", "values", "expected"),
    [
        (["510", "620", "950", "8.000", "1.416"], ["8.000", 5000], [8000, 5000]),
        (["510", "620", "950", "8.125", "1.416"], ["8.125"], [8.125]),
        (PERCENTS, [0.12, 0.6, 1.3], [12, 60, 130]),
        (PERCENTS, [0.07], [7]),
        (PERCENTS, [12.5], [12.5]),
        (PERCENTS, ["45", "45%", 0], [45, 45, 0]),
        (FINE_PERCENTS, [0.125, 0.6], [12.5, 60]),
        (FINE_PERCENTS, [2], [2]),
        (["-3.5%", "0.25%", "1.5%", "4.75%"], [-0.035, 0.015, 0.04], [-3.5, 1.5, 4]),
        ([percent / 100 for percent in range(1, 150)], ["12%", "130%"], [0.12, 1.3]),
        ([percent + 0.5 for percent in range(100)], ["45%"], [45]),
        ([*PERCENTS, "0.2", "0.45", "0.9"], ["0.45", "45%"], [45, 45]),
        (["0.1", "0.2", "0.9", "45%"], ["0.45", "45%"], [0.45, 0.45]),
        ([0.01, 0.2, 0.9], ["0.5%", "40%"], [0.005, 0.4]),
        ([0.1, 0.2, 0.9], ["0.1%", "0.2%", "0.3%", "0.5%", "0.8%"], [0.1, 0.2, 0.3, 0.5, 0.8]),
        (SALARIES, ["45k", "45000", "0.1M"], [45, 45, 100]),
        (["5 percent", "90 percent"], ["12%", 0.6], [12, 60]),
        (pd.to_timedelta([5, 90], "h"), ["P1DT6H0M0S", "P-1DT18H0M0S", "PT90M", 2], [1.25, -0.25, 0.0625, 2]),
        (pd.to_timedelta([5, 90], "h"), ["PT"], [np.nan]),
        (SALARIES, [45], [45]),
        (SALARIES, ["45,000"], [45]),
        ([1000, 9000], ["1.250k"], [1250]),
        (["900", "10k", "1.2M"], ["900", "45K", "2m", "1.5 million"], [900, 45e3, 2e6, 1.5e6]),
        (["120", "10k", "900k"], ["45"], [45]),
        (["$950K", "$1.2M"], ["$950K", "$3B", "USD 5", 950_000], [950e3, 3e9, 5, 950e3]),
        (["45 k€", "1,2 Mio. €"], ["EUR 45000", "2,5 Mio. €"], [45e3, 2.5e6]),
        (["₹5 lakh", "₹1.2 Cr"], ["Rs. 7 lakhs", "₹2 crore"], [7e5, 2e7]),
        (["45k miles", "900 miles"], ["12k miles", "12,000 miles"], [12e3, 12e3]),
        (["1.2M", "3M", "950000"], ["2M"], [2e6]),
        (["1.2M", "3M"], [2_500_000], [2.5]),
        ([950_000, 3_000_000], ["1.2M", "45k"], [1.2e6, 45e3]),
        (["0.5 m", "9000 m"], [20_000], [20_000]),
        (["2700K", "6500K"], ["3000K", 4000], [3000, 4000]),
    ],
)
def test_numbers_are_converted_to_the_unit_at_fit(fit_values, values, expected):
    np.testing.assert_allclose(parse_after_fit(fit_values, values), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("fit_values", "values", "expected"),
    [
        (DATES.strftime("%y/%m/%d"), ["23/03/15", "2021-03-15"], ["2023-03-15", "2021-03-15"]),
        (DATES.strftime("%d/%m/%y"), ["23/03/15"], ["2015-03-23"]),
        (pd.date_range("2003", "2026", periods=99).strftime("%d.%m.%y"), ["23.03.15"], ["2015-03-23"]),
        (pd.date_range("2021", periods=40, freq="ME").strftime("%d/%m/%y"), ["31/03/22"], ["2022-03-31"]),
        (["14.03.23", "15.03.23", "16.03.23"], ["17.03.23"], ["2023-03-17"]),
        (DATES, ["23/03/15"], ["2023-03-15"]),
        (BIRTH_DATES.strftime("%m/%d/%y"), ["03/15/55", "1955-03-15", "03/15/02"], ["1955-03-15"] * 2 + ["2002-03-15"]),
        (BIRTH_DATES, ["15-Mar-55"], ["1955-03-15"]),
        (DATES, [44256, "45566.5"], ["2021-03-01", "2024-10-01 12:00"]),
        (["2021-03-04", "2021-05-06", "44300"], ["44300"], ["2021-04-14"]),
        (DATES.strftime("%d/%m/%Y"), ["01.02.2022"], ["2022-02-01"]),
        (DATES, ["2024-03-01T00:00+09:00"], ["2024-03-01"]),
        (TIMES, ["2024-03-01T10:00Z"], ["2024-03-01 10:00"]),
        (TIMES.dt.tz_localize("Asia/Tokyo"), ["2024-03-01 10:00", "2024-03-01T01:00Z"], ["2024-03-01 01:00"] * 2),
        (TIMES.dt.strftime("%F %R-03:30"), pd.to_datetime(["2024-03-01 10:00"]), ["2024-03-01 13:30"]),
        (
            TIMES.dt.tz_localize("Europe/Paris"),
            ["2024-01-01 10:00", "2024-07-01 11:00"],
            ["2024-01-01 09:00", "2024-07-01 09:00"],
        ),
    ],
)
def test_dates_follow_the_conventions_at_fit(fit_values, values, expected):
    assert parse_after_fit(fit_values, values) == [pd.Timestamp(date).timestamp() for date in expected]


@pytest.mark.parametrize(
    ("fit_values", "values"),
    [
        (KILOGRAMS, ["1.250"]),
        ([500, 9000], ["1.250"]),
        (["1.250", "8.416"], ["2500"]),
        (["1,250", "8,416"], ["2.5"]),
        (["$20k", "$200k"], ["45"]),
        (DATES.strftime("%y/%m/%d"), ["01/03/23", "17/03/23"]),
        (DATES.strftime("%y-%b-%d"), ["21-Jan-01"]),
        (FINE_PERCENTS, ["0.6"]),
        (PERCENTS, ["1"]),
        (PERCENTS, ["45", "0.6"]),
        ([0, 0.5, 2.5, 5], ["2.5%"]),
        ([0.01, 0.2, 0.9], ["0.5%"]),
        (["10 m", "900 m"], ["200000"]),
        (pd.to_timedelta([5, 90], "min"), ["446000"]),
        (
            DATES.strftime("%d/%m/%Y"),
            [f"{month:02}/{day:02}/2023" for month in (1, 2) for day in range(1, 13)] + ["03/25/2023"],
        ),
        (DATES.strftime("%d/%m/%Y"), ["23/03/15"]),
        (DATES.strftime("%m/%d/%Y"), ["01.02.2022"]),
        (pd.date_range("1900", "2020", periods=99).normalize(), ["15-Mar-10"]),
        (pd.date_range("1925", "1955", periods=99).strftime("%d-%b-%y"), ["1940-03-15"]),
        (TIMES, ["2024-03-01T10:00+09:00"]),
        (TIMES.dt.tz_localize("Europe/Paris").astype(str), ["2024-03-01 10:00"]),
        (DATES, ["1639699200000"]),
        (DATES, ["12345"]),
        ([44256, 45566], ["2021-03-01"]),
    ],
)
def test_ambiguous_value_raises_an_error_that_names_it(fit_values, values):
    with pytest.raises(ValueError, match="column 'x'") as error_info:
        parse_after_fit(fit_values, values)
    assert any(repr(value) in str(error_info.value) for value in values)


def test_dates_that_could_start_with_the_year_require_an_explicit_kind():
    table = make_table(["21/03/22", "23/05/24"])
    with pytest.warns(TableWarning, match="dmy or ymd"):
        schema = infer_schema(table)
    assert schema.columns[0].kind == "text"
    with pytest.raises(ValueError, match="'2021-03-22' cannot be compared"):
        DriftMonitor(schema).update(schema.encode_columns(make_table(["2021-03-22"])))
    expected = dt.datetime(2021, 3, 22, tzinfo=dt.UTC).timestamp()
    assert parse_chunks(infer_schema(table, {"x": "date-ymd"}), table)[0] == expected


def test_missing_value_marker_matches_with_a_decimal_comma():
    assert Schema.infer(make_table(["-999,0", "-999", "1,5"]), missing_values=[-999]).columns[0].missing == 2


def test_few_unparsed_rows_are_an_error_only_if_the_fit_had_none():
    assert np.isnan(parse_after_fit([*range(30), "over 90"], ["over 90"] * 5)).all()
    with pytest.raises(ValueError, match="'500 g', cannot be parsed"):
        parse_after_fit(["1 kg", "9 kg"], ["500 g"] * 5)


def test_conventions_of_one_chunk_apply_to_the_next():
    assert parse_after_fit(FINE_PERCENTS, [0.125, 0.6], [0.5])[-1] == 50
    assert parse_after_fit(DATES, ["25/12/2021"], ["01/02/2022"])[-1] == pd.Timestamp("2022-02-01").timestamp()
    with pytest.raises(ValueError, match="'45' is ambiguous"):
        parse_after_fit(FINE_PERCENTS, [0.125, 0.6], [45])
    with pytest.raises(ValueError, match="'12/25/2021'"):
        parse_after_fit(DATES, ["25/12/2021"], ["12/25/2021"])


def test_target_keeps_its_unit_but_no_exact_value():
    target = RegressionTarget.fit("y", np.array(["12.34%", "56.78%"]))
    assert target.encode(np.array([0.25])).tolist() == [25]
    assert target.column.numeric_stats[""].knots == [12, 57]


def test_target_with_multiplier_suffixes_is_numeric():
    prices = [f"${10 * price}K" if price < 100 else f"${price / 100:.2f}M" for price in range(20, 200)]
    labeled = split_target(as_table({"y": prices}), "y", (), None)
    assert (labeled.task, labeled.y.tolist()) == ("regression", list(range(200_000, 2_000_000, 10_000)))


@pytest.mark.parametrize(("template", "other_value"), [("{}00", "POA"), ("${}", "€5"), ("${}/mo", "$20/mo")])
def test_target_of_amounts_and_other_values_requires_an_explicit_task(template, other_value):
    table = as_table({"y": [template.format(price) if price % 8 else other_value for price in range(16, 120)]})
    with pytest.raises(ValueError, match=f"'y' .* '{re.escape(other_value)}' is not a number"):
        split_target(table, "y", (), None)
    assert split_target(table, "y", (), "classification").task == "classification"


@pytest.mark.parametrize(
    ("fit_values", "value"),
    [
        ([f"{weight} kg" for weight in range(50, 100)], "154 lbs"),
        ([f"${price}" for price in range(5, 55)], "€12"),
        ([f"{minutes} min" for minutes in range(60, 180)], "02:00:00"),
        (["1 kg", "9 kg"], "5k"),
        ([1.5, 1.9], "1.7 m"),
        (DATES, "2022-07-01 12:00 EST"),
    ],
)
def test_single_value_in_another_unit_or_format_is_rejected(fit_values, value):
    with pytest.raises(ValueError, match=f"'x'.*{re.escape(value)}"):
        parse_chunks(infer_schema(make_table(fit_values)), make_table([value]))
