"""The table and target types that the estimators accept in Python."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import make_orders

from tabnova import TableWarning, load
from tabnova.core.io.read import read_table
from tabnova.core.table.frame import as_table
from tabnova.core.table.schema import Schema
from tabnova.serving.records import parse_records


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


@pytest.fixture(scope="module")
def X_missing():
    X = make_orders().X
    for index, name in enumerate(["review", "price", "items", "shop", "bought"]):
        X[name] = X[name].mask(np.arange(120) % 11 == index)
    return X


@pytest.fixture(scope="module")
def pandas_fit_probabilities(make_classifier, X_missing):
    return make_classifier(max_epochs=1).fit(X_missing, make_orders().mood).predict_proba(X_missing)


def test_predictions_are_equal_for_every_table_type(fitted_classifier, X_missing, convert_table):
    assert_close(fitted_classifier.predict_proba(convert_table(X_missing)), fitted_classifier.predict_proba(X_missing))


def test_fits_are_equal_for_every_table_type(
    make_classifier, orders, X_missing, convert_table, pandas_fit_probabilities
):
    model = make_classifier(max_epochs=1).fit(convert_table(X_missing), orders.mood)
    assert_close(model.predict_proba(X_missing), pandas_fit_probabilities)


def test_predict_accepts_an_empty_table_of_every_type(fitted_classifier, orders, convert_table):
    assert fitted_classifier.predict_proba(convert_table(orders.X[:0])).shape == (0, 2)
    assert fitted_classifier.predict(convert_table(orders.X[:0])).shape == (0,)


def test_array_columns_are_matched_by_position(fitted_classifier, make_classifier, orders, X_missing):
    assert_close(fitted_classifier.predict_proba(X_missing.to_numpy()), fitted_classifier.predict_proba(X_missing))
    assert_close(
        fitted_classifier.predict_proba(X_missing.to_numpy().tolist()), fitted_classifier.predict_proba(X_missing)
    )
    array_model = make_classifier().fit(X_missing.to_numpy(), orders.mood)
    assert_close(array_model.predict_proba(X_missing), array_model.predict_proba(X_missing.to_numpy()))
    with pytest.raises(ValueError, match=r"X has 5 features, but .* 6"):
        fitted_classifier.predict(X_missing.to_numpy()[:, 1:])


def test_dict_is_accepted_as_a_record_or_as_columns(fitted_classifier, orders):
    assert_close(
        fitted_classifier.predict_proba(orders.X.iloc[0].to_dict()), fitted_classifier.predict_proba(orders.X[:1])
    )
    assert_close(fitted_classifier.predict_proba(orders.X.to_dict()), fitted_classifier.predict_proba(orders.X))


def test_record_keys_match_in_any_letter_case(fitted_classifier, orders):
    records = json.loads(orders.X[:2].to_json(orient="records", date_format="iso"))
    records[0] = {name.title(): value for name, value in records[0].items()}
    expected = fitted_classifier.predict_proba(orders.X[:2])
    assert_close(fitted_classifier.predict_proba(records), expected)
    request_table = parse_records(records, Schema.infer(as_table(orders.X)))
    assert_close(fitted_classifier.predict_proba(request_table), expected)


def test_json_keys_match_in_any_letter_case(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"unit_price": 1}\n{"Unit Price": 2}\n')
    assert read_table(tmp_path / "t.jsonl").get_column("unit_price").tolist() == [1, 2]


def test_keys_that_share_a_record_are_distinct_columns():
    table = as_table([{"a": 1, "A": 2}, {"A": 3}])
    assert [column.tolist() for column in table.columns] == [[1, None], [2, 3]]


def test_polars_int128_column_is_accepted(fitted_classifier, orders):
    X = pl.from_pandas(orders.X).with_columns(pl.col("items").cast(pl.Int128))
    assert_close(fitted_classifier.predict_proba(X), fitted_classifier.predict_proba(orders.X))


def test_ignored_column_does_not_match_a_similar_missing_column(make_classifier, orders):
    X = orders.X.assign(Price=1)
    with pytest.raises(ValueError, match="no column 'price'"):
        make_classifier(max_epochs=0).fit(X, orders.mood).predict(X.drop(columns="price"))


def test_single_class_is_always_predicted(make_classifier, orders):
    with pytest.warns(TableWarning, match="only one class"):
        model = make_classifier().fit(orders.X, ["calm"] * 120)
    assert set(model.predict(orders.X)) == {"calm"}
    assert model.predict_proba(orders.X[:1]).tolist() == [[1.0]]


def test_target_with_mixed_units_is_rejected(make_regressor, orders):
    with pytest.raises(ValueError, match=r"in one unit .* '903'"):
        make_regressor().fit(orders.X, ["10m", "20m", "903"] * 40)


def test_columns_are_matched_by_name(fitted_classifier, orders):
    X = orders.X
    X_reordered = X.iloc[:, ::-1].assign(extra=1j).rename(columns={"price": " Price "})
    assert_close(fitted_classifier.predict_proba(X_reordered), fitted_classifier.predict_proba(X))
    with pytest.raises(ValueError, match="no column 'gift', 'shop'"):
        fitted_classifier.predict(X.drop(columns=["shop", "gift"]))
    with pytest.raises(ValueError, match="Duplicate columns named 'shop'"):
        fitted_classifier.predict(pd.concat([X, X["shop"]], axis=1))


def test_fit_is_invariant_to_column_order_and_index(fitted_classifier, make_classifier, orders):
    X = orders.X.iloc[:, ::-1].set_axis(np.arange(120)[::-1])
    assert_close(make_classifier().fit(X, orders.mood).predict_proba(X), fitted_classifier.predict_proba(X))


@pytest.mark.parametrize("names", [[5, 2.5, ("a", 1), None, "x", True], [0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0]])
def test_non_string_column_names_are_accepted(make_classifier, orders, names):
    X = orders.X.set_axis(pd.Index(names, dtype=object, tupleize_cols=False), axis=1)
    model = make_classifier().fit(X, orders.mood)
    assert_close(model.predict_proba(X.iloc[:, ::-1]), model.predict_proba(X))
    assert_close(model.predict_proba(X.to_numpy()), model.predict_proba(X))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.02)])
def test_prediction_is_independent_of_the_other_rows(
    make_classifier, orders, X_missing, precision, tolerance, monkeypatch
):
    model = make_classifier(precision=precision).fit(X_missing, orders.mood)
    expected = model.predict_proba(X_missing)
    assert_close(
        np.concatenate([model.predict_proba(X_missing[row : row + 1]) for row in range(12)]), expected[:12], tolerance
    )
    monkeypatch.setattr("tabnova.core.table.frame._CHUNK_CELLS", 170)
    assert_close(model.predict_proba(X_missing[::-1])[::-1], expected, tolerance)


def test_all_missing_value_representations_give_the_same_prediction(fitted_classifier, orders):
    missing_values = [None, np.nan, pd.NA, pd.NaT, np.inf, -np.inf, "", "  "]
    row = orders.X.iloc[0].to_dict()
    for name in row:
        probabilities = fitted_classifier.predict_proba(
            [{**row, name: missing_value} for missing_value in missing_values]
        )
        assert_close(probabilities, probabilities[[0] * len(missing_values)])


def test_missing_values_parameter_masks_its_markers(make_classifier, orders, X_missing):
    X_with_markers = X_missing.fillna({"price": -999, "shop": "tbd"})
    model = make_classifier(missing_values=[-999, "tbd"]).fit(X_with_markers, orders.mood)
    assert_close(
        model.predict_proba(X_with_markers), make_classifier().fit(X_missing, orders.mood).predict_proba(X_missing)
    )


def test_constant_columns_and_unseen_values_give_valid_probabilities(make_classifier, orders):
    model = make_classifier().fit(orders.X.assign(constant=1, empty=None), orders.mood)
    assert [column.reason for column in model.columns_[-2:]] == ["constant", "empty"]
    probabilities = model.predict_proba(orders.X[:5].assign(shop="moon", price=1e308, review=None, items=-1e300))
    assert_close(probabilities.sum(1), 1)
    with pytest.raises(ValueError, match="constant, empty or ignored"):
        make_classifier().fit(pd.DataFrame({"a": [1] * 120}), orders.mood)


@pytest.mark.parametrize("row_count", [10, 120])
def test_class_with_one_row_gets_positive_probability(make_classifier, orders, row_count):
    model = make_classifier().fit(orders.X[:row_count], ["rare", *orders.mood[1:row_count]])
    assert model.classes_.tolist() == ["happy", "rare", "sad"]
    assert (model.predict_proba(orders.X) > 0).all()


@pytest.mark.parametrize(
    ("trees", "scales_and_shifts"),
    # A shift rounds the target, and any rounding changes the trees.
    [(True, [(1e12, 0), (1e-9, 0)]), (False, [(1, 1e12), (0, 7.1)])],
)
def test_regression_is_equivariant_to_target_scale_and_shift(make_regressor, orders, trees, scales_and_shifts):
    unscaled = make_regressor(trees=trees).fit(orders.X, orders.tip).predict(orders.X)
    for scale, shift in scales_and_shifts:
        scaled = make_regressor(trees=trees).fit(orders.X, orders.tip * scale + shift).predict(orders.X)
        assert_close(scaled - shift, unscaled * scale, 0.01 * scale)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([3, 123456789012345678]),
        pd.Series([0.5, 1.5], dtype="float32"),
        pd.Series([False, True]),
        pd.Series(["NA", "None"], dtype="category"),
        pd.Series([1, "one"]),
        pd.Series([1, 2], dtype="Int64"),
        pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01"])),
        pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01"], utc=True)),
        pd.Series([dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
        pd.Series([Decimal("0.1"), Decimal("0.2")]),
        pd.Series(pd.cut([1, 9], [0, 5, 10])),
        pd.Series([(1, "a"), (2, "b")]),
        np.array([b"a", b"bb"]),
        np.array(["a", "bb"]),
    ],
    ids=lambda labels: str(labels[1]),
)
def test_label_types_survive_save_and_load(make_classifier, orders, labels, tmp_path):
    y = labels.take(np.arange(20) % 2)
    make_classifier(max_epochs=0).fit(orders.X[:20], y).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.classes_.dtype == model.predict(orders.X).dtype == np.asarray(y).dtype
    assert [(type(label), label) for label in model.classes_] == [(type(label), label) for label in np.asarray(labels)]
    assert model.score(orders.X, model.predict(orders.X)) == 1


def test_polars_target_is_accepted(fitted_classifier, make_classifier, orders):
    model = make_classifier().fit(orders.X, pl.from_pandas(orders.mood))
    assert_close(model.predict_proba(orders.X), fitted_classifier.predict_proba(orders.X))


@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA, " "])
def test_missing_target_value_is_rejected(make_classifier, make_regressor, orders, missing_value):
    for make_estimator, y in [(make_classifier, orders.mood), (make_regressor, orders.tip)]:
        with pytest.raises(ValueError, match=r"missing .* in 1 rows, the first at position 3"):
            make_estimator().fit(orders.X, y.astype(object).mask(np.arange(120) == 3, missing_value))


def test_fit_warns_about_labels_that_differ_only_in_case(make_classifier, orders):
    with pytest.warns(TableWarning, match="'Happy ', 'happy'"):
        make_classifier(max_epochs=0).fit(orders.X, ["Happy ", *orders.mood[1:]])


def test_predict_reports_column_drift(fitted_classifier, orders, monkeypatch):
    monkeypatch.setattr("tabnova.core.table.frame._CHUNK_CELLS", 500)  # the counts accumulate over the chunks of a call
    with pytest.warns(TableWarning, match="'shop' was mostly filled"):
        fitted_classifier.predict(orders.X.assign(shop=None))
    with pytest.warns(TableWarning, match="'shop' was mostly filled"):
        fitted_classifier.predict(orders.X[:10].assign(shop=None))
    fitted_classifier.predict(orders.X[:9].assign(shop=None))
    fitted_classifier.predict(orders.X.assign(shop=["north", *[None] * 119]))
    with pytest.raises(ValueError, match="'price' contained numbers"):
        fitted_classifier.predict(orders.X.assign(price=orders.X["shop"]))
    with pytest.raises(ValueError, match="'bought' contained dates"):
        fitted_classifier.predict(orders.X.assign(bought=4_400_000))
    with pytest.warns(TableWarning, match="'cheap', cannot be parsed"):
        fitted_classifier.predict(orders.X[:1].assign(price="cheap"))


def test_predict_warns_about_recoded_categories(fitted_classifier, orders):
    fitted_classifier.predict(orders.X.assign(shop=orders.X["shop"].str.upper(), review="new text"))
    with pytest.warns(TableWarning, match="'shop', such as 'N', were rare or absent"):
        fitted_classifier.predict(orders.X.replace({"north": "N", "south": "S"}))


@pytest.mark.filterwarnings("ignore:.*are truncated:tabnova.TableWarning")
def test_wide_table_keeps_the_most_informative_columns(make_classifier):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 400))).add_prefix("x").assign(review=make_orders(200).X["review"])
    with pytest.warns(TableWarning, match="200 most informative of 401 columns: 'review', 'x377'"):
        model = make_classifier(max_epochs=0, max_tokens=8).fit(X, X["x377"] > 0)
    used_names = [column.name for column in model.columns_ if column.kind != "ignored"]
    assert len(used_names) == 200
    assert model.predict(X[used_names][:3]).shape == (3,)


def test_fit_supports_500_classes(make_classifier):
    orders = make_orders(520)
    model = make_classifier(max_epochs=1, batch_size=520).fit(orders.X[:520], np.arange(520) % 500, np.arange(520) < 20)
    assert model.predict_proba(orders.X[:2]).shape == (2, 500)


def test_size_limits_are_checked_before_loading_weights(make_classifier, tmp_path):
    model = make_classifier(encoder=tmp_path)
    with pytest.raises(ValueError, match="50,000 distinct labels, but the limit is 500"):
        model.fit(np.zeros((50_000, 1)), np.arange(50_000).astype(str))
    with pytest.raises(ValueError, match="2,001 columns in the table, but the limit is 2,000"):
        model.fit(np.eye(4, 2001), [0, 1, 0, 1])
