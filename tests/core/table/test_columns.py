"""Type inference, parsing and verbalization of single columns."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import QuantileTransformer

from tabnova import TableWarning
from tabnova.core.table.cells import encode_column
from tabnova.core.table.numeric_stats import NumericStats
from tabnova.core.table.type_inference import infer_column_spec
from tabnova.core.table.verbalize import VERBALIZER_PRESETS, get_feature_names, verbalize_column


def encode_values(values):
    return encode_column(values if isinstance(values, pd.Series | pa.Array) else pd.Series(values, dtype=object))


def infer_spec(values, kind=None):
    return infer_column_spec("x", encode_values(values), kind)


def parse_values(values, fit_values=None, kind=None):
    column = infer_spec(values if fit_values is None else fit_values, kind)
    cells = encode_values(values)
    parsed = cells.expand_to_rows(column.parse_values(cells), np.nan)
    return list(pd.to_datetime(parsed, unit="s").astype(str)) if column.kind == "date" else parsed


def verbalize_values(values, fit_values=None, preset="short"):
    column = infer_spec(values if fit_values is None else fit_values)
    features = verbalize_column(column, encode_values(values), VERBALIZER_PRESETS[preset])
    return [feature.strings.take(feature.value_ids).to_pylist() for feature in features]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,234.50", "12", "-0.5"], [1234.5, 12, -0.5]),
        (["1.234,50", "1.000", "3,5"], [1234.5, 1000, 3.5]),
        (["1,234", "12,000"], [1234, 12000]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1\xa0234,5", "1'000", "12,34,567"], [1234.5, 1000, 1234567]),
        (["$12", "-$3.50", "($1,000)", "$ -2"], [12, -3.5, -1000, -2]),
        (["12 €", "3,50 €"], [12, 3.5]),
        (["45%", "7.5 %"], [45, 7.5]),
        (["35 years", "1 year", "unknown", "N/A"], [35, 1, np.nan, np.nan]),
        (["1e3", "+2", "−4", "5-", "６"], [1000, 2, -4, -5, 6]),
        (["1", "2", "inf", "#DIV/0!", " ", "?"], [1, 2, np.nan, np.nan, np.nan, np.nan]),
        ([1, 2.5, "3", Decimal("4.10"), None, np.inf, pd.NA, pd.NaT], [1, 2.5, 3, 4.1, np.nan, np.nan, np.nan, np.nan]),
        (pd.Series([0.1, 0.7], dtype="float32"), [0.1, 0.7]),
        (pd.Series([0, 3, np.nan], dtype="Sparse[float]"), [0, 3, np.nan]),
        (pd.Series(pd.to_timedelta([36, -6, None], "h")), [1.5, -0.25, np.nan]),
        (["1 days 12:00:00", "-1 days +18:00:00", "5 days"], [1.5, -0.25, 5]),
        ([1.234, "1,5", "1.000"], [1.234, 1.5, 1000]),
        ([dt.timedelta(hours=6), dt.timedelta(days=1)], [0.25, 1]),
        (pa.array([Decimal("1.50"), Decimal("2.25")]), [1.5, 2.25]),
    ],
)
def test_formatted_numbers_are_parsed(values, expected):
    assert infer_spec(values).kind == "number"
    np.testing.assert_array_equal(parse_values(values), expected)


@pytest.mark.parametrize(
    "values",
    [
        ["3 min", "90 min", "3 Seasons"],
        ["90 min"] * 50 + [f"{n} min" for n in range(45)] + ["3 Seasons"] * 5,
        ["$5", "€6", "$7"],
        ["10m", "20m", "900"],
        ["02134", "10001", "94110"],
        ["123456789012345678", "123456789012345679"],
        ["17-Nov", "3-Dec"],
        ["17-Nov", "3-Nov"],
        ["1-star", "5-star"],
        ["02134", *map(str, range(10001, 10200))],
        ["3.11.12", "3.10.14"],
        ["1st", "2nd", "3rd"],
        ["NA", "ZA", "None"],
    ],
)
def test_codes_versions_and_mixed_units_remain_text(values):
    assert verbalize_values(values) == [[f"x: {value}" for value in values]]


def test_long_integer_ids_keep_every_digit():
    assert verbalize_values(pd.Series([123456789012345678, 123456789012345679]))[0][1] == "x: 123456789012345679"


def test_codes_are_zero_padded_to_their_length_at_fit():
    assert verbalize_values([2134, 10001.0], fit_values=["02134", "10001"]) == [["x: 02134", "x: 10001"]]


def test_unparsed_value_in_numeric_column_is_verbalized_as_text():
    ages = [*range(30), "over 90"]
    assert infer_spec(ages).unparsed_count == 1
    assert verbalize_values(ages)[0][-1] == "x: over 90"


def test_unit_unseen_at_fit_is_converted_or_left_unparsed():
    np.testing.assert_array_equal(
        parse_values(["3 months", "4", "5 years"], fit_values=["1 year", "9 years"]), [np.nan, 4, 5]
    )
    np.testing.assert_array_equal(parse_values(["45%", "$0.5", "2kg"], fit_values=[0.1, 0.9]), [0.45, 0.5, np.nan])


@pytest.mark.parametrize(
    "values",
    [
        ["2021-03-04", "2021-12-25"],
        ["2021/3/4", "2021/12/25"],
        ["04/03/2021", "25/12/2021"],
        ["3/4/21", "12/25/21"],
        ["4.3.2021", "25.12.2021"],
        ["4 March 2021", "25-Dec-21"],
        ["March 4th, 2021", "Sat, Dec 25 2021"],
        ["2021-03-04T01:30:00+01:30", "12/24/2021 7:00 PM -0500"],
        [dt.date(2021, 3, 4), pd.Timestamp("2021-12-25 09:00", tz="Asia/Tokyo")],
        pd.Series(pd.to_datetime(["2021-03-04", "2021-12-25"], utc=True)).dt.tz_convert("America/Lima"),
        pd.Series(pd.PeriodIndex(["2021-03-04", "2021-12-25"], freq="D")),
        pa.array(pd.Series(pd.PeriodIndex(["2021-03-04", "2021-12-25"], freq="D"))),
        pa.array([dt.date(2021, 3, 4), dt.date(2021, 12, 25)]),
    ],
)
def test_formatted_dates_are_parsed(values):
    assert parse_values(values) == ["2021-03-04", "2021-12-25"]


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h"])
def test_periods_and_their_strings_parse_to_the_same_dates(frequency):
    periods = pd.Series(pd.period_range("2001-01-01", periods=5, freq=frequency))
    assert parse_values(periods.astype(str), fit_values=periods) == parse_values(periods)


def test_digit_strings_are_dates_only_on_request():
    assert infer_spec([20210304, 20211225]).kind == "number"
    assert parse_values([20210304, 20211225], kind="date") == ["2021-03-04", "2021-12-25"]


def test_decimal_separator_is_fixed_at_fit():
    np.testing.assert_array_equal(parse_values(["1,250", 2.5], fit_values=["0,5", "7,25"]), [1.25, 2.5])
    with pytest.raises(ValueError, match="'1,250' is ambiguous"):
        parse_values(["1,250", "0,750"], fit_values=[0.5, 7.25])


def test_date_order_is_fixed_at_fit():
    day_first = ["04/03/2021", "25/12/2021"]
    assert parse_values(["01/02/2022"], fit_values=day_first) == ["2022-02-01"]
    with pytest.raises(ValueError, match=r"'12/25/2022'.*mdy, not dmy"):
        parse_values(["01/02/2022", "12/25/2022"], fit_values=day_first)
    with pytest.raises(ValueError, match="day first or month first"):
        parse_values(["01/02/2022"], fit_values=["2021-03-04", "2021-12-25"])


def test_ambiguous_date_order_requires_an_explicit_kind():
    monthly = ["01/02/2021", "01/03/2021"]
    with pytest.warns(TableWarning, match="--kind x=date-dmy"):
        assert infer_spec(monthly).kind == "text"
    assert parse_values(monthly, kind="date-dmy") == ["2021-02-01", "2021-03-01"]
    assert parse_values(monthly, kind="date-mdy") == ["2021-01-02", "2021-01-03"]


def test_date_features_exclude_constant_parts():
    parts = [strings[0] for strings in verbalize_values(["2021-03-04", "2021-12-25"])]
    assert parts == ["x: 2021-03-04", "x month: March", "x day: 4", "x weekday: Thursday"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [(["a", "b"], ["x"]), ([1, 2], ["x"]), (["2021-03-04", "2021-12-25"], ["x", "x month", "x day", "x weekday"])],
)
def test_feature_names_include_the_date_part(values, expected):
    assert get_feature_names(infer_spec(values)) == expected


@pytest.mark.parametrize(
    ("values", "kind"),
    [([1, None], "number"), (["x", ""], "text"), ([7, 7.0, "7"], "ignored"), ([None, " ", np.nan], "ignored")],
)
def test_single_value_column_is_used_only_if_it_has_missing_values(values, kind):
    assert infer_spec(values).kind == kind


def test_equivalent_spellings_are_verbalized_identically():
    assert verbalize_values([1, 1.0, "1", "1.0"], fit_values=["a", "1"]) == [["x: 1"] * 4]
    assert verbalize_values([True, "yes", "TRUE", 1, "Y", 0.0], fit_values=[True, False]) == [
        ["x: yes"] * 5 + ["x: no"]
    ]
    np.testing.assert_array_equal(parse_values([True, "no"], fit_values=[0, 1]), [1, 0])


def test_lists_and_dicts_are_verbalized_as_text():
    for values, expected in [([["a", "b"], ["c"]], "x: a, b"), ([{"n": 1, "k": "v"}, {"z": 2.5}], "x: k: v, n: 1")]:
        assert verbalize_values(values)[0][0] == expected
        assert verbalize_values(pa.array(values)) == verbalize_values(values)


def test_paper_preset_reproduces_table_5():
    ages = [18, 23, 27, 31, 35, 40, 45, 51, 58, 67, 87]
    values = ["Lower than 18 (Quantile 0%)", "18 to 23 (Quantile 0 - 10%)", "40 to 45 (Quantile 50 - 60%)"]
    values += ["67 to 87 (Quantile 90 - 100%)", "Higher than 87 (Quantile 100%)", "Unknown Value"]
    expected = [f"Predictive Feature: x\nFeature Value: {value}" for value in values]
    assert verbalize_values([17, 20, 42, 87, 93, None], fit_values=ages, preset="paper") == [expected]


@pytest.mark.parametrize("row_count", [1, 7, 11, 64, 1000, 1001, 4321])
def test_interpolated_edges_match_quantile_transformer(row_count):
    values = np.random.default_rng(0).lognormal(size=(row_count, 1)).round(2)
    transformer = QuantileTransformer(n_quantiles=min(row_count, 1000), subsample=None).fit(values)
    expected = transformer.inverse_transform(np.linspace(0, 1, 11)[:, None])[:, 0]
    assert NumericStats.fit(values[:, 0]).interpolated_edges == expected.tolist()


def test_original_preset_reproduces_the_bins_of_the_tabstar_package():
    (strings,) = verbalize_values([1, 37, 100], fit_values=[5, 20, 38, 46, 100], preset="original")
    assert [string.partition("Value: ")[2] for string in strings] == [
        "Lower than 100 (Quantile 0%)",
        "30.8 to 38 (Quantile 40 - 50%)",
        "Higher than 78.4 (Quantile 100%)",
    ]


@pytest.mark.parametrize("outliers", [[-999] * 30, [1e15], [1e300, -1e300]])
def test_robust_z_scores_ignore_sentinels_and_outliers(outliers):
    heights = np.random.default_rng(0).normal(1.7, 0.1, 100)
    z_scores = infer_spec([*heights, *outliers]).numeric_stats[""].compute_z_score_and_rank(heights, robust=True)[:, 0]
    np.testing.assert_allclose(z_scores, (heights - heights.mean()) / heights.std(), atol=1e-4)


def test_bins_are_invariant_to_float32_rounding():
    values = pd.Series(np.arange(101) / 10)
    assert verbalize_values(values.astype("float32").astype(float), fit_values=values) == verbalize_values(values)


def test_long_cell_is_truncated():
    assert len(verbalize_values(["word " * 2_000_000, "a"])[0][0]) < 8_200


def test_requested_kind_overrides_inference():
    assert infer_spec([1, 2], "text").kind == "text"
    np.testing.assert_array_equal(parse_values(["007", "010"], kind="number"), [7, 10])
    with pytest.raises(ValueError, match="such as 'a', is a number"):
        infer_spec(["a", "b"], "number")
    with pytest.raises(ValueError, match="must be one of"):
        infer_spec([1, 2], "integer")


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=2, unique=True),
    st.sampled_from(["{:.2f}", "{:,.2f}", "${:,.2f}", "{:.2f} kg"]),
    st.booleans(),
)
def test_formatted_amounts_round_trip(cents, template, use_decimal_comma):
    values = [template.format(amount / 100) for amount in cents]
    if use_decimal_comma:
        values = [string.translate(str.maketrans(",.", ".,")) for string in values]
    np.testing.assert_array_equal(parse_values(values), np.array(cents) / 100)


@given(
    st.lists(st.dates(dt.date(1700, 1, 1), dt.date(2200, 1, 1)), min_size=1),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%d.%m.%Y"]),
)
def test_formatted_dates_round_trip(dates, template):
    dates = [*dates, dt.date(1650, 12, 31)]  # its day makes the order unambiguous
    cells = encode_values([date.strftime(template) for date in dates])
    seconds = cells.expand_to_rows(infer_column_spec("x", cells).parse_values(cells), np.nan)
    assert seconds.tolist() == [(date - dt.date(1970, 1, 1)).days * 86400 for date in dates]


ANY_VALUE = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.dates(), st.lists(st.text()))


@pytest.mark.filterwarnings("ignore::tabnova.TableWarning")
@given(st.lists(ANY_VALUE, min_size=1) | st.lists(st.floats(), min_size=1), st.lists(ANY_VALUE))
def test_any_inferred_spec_verbalizes_any_column(fit_values, new_values):
    column = infer_spec(fit_values)
    if column.kind != "ignored":
        for feature in verbalize_column(column, encode_values(new_values), VERBALIZER_PRESETS["short"]):
            assert len(feature.value_texts.take(feature.value_ids).drop_null()) == len(new_values)
            assert not np.isinf(feature.numeric_values).any()
