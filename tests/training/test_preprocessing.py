"""The validation split, the folds, and the warnings about the training data."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_orders
from hypothesis import given
from hypothesis import strategies as st

from tabnova import TableWarning
from tabnova.core.table.target import ClassificationTarget, RegressionTarget
from tabnova.core.table.verbalize import VERBALIZER_PRESETS
from tabnova.training.duplicates import Duplicates
from tabnova.training.inputs import FitArguments, validate_fit_inputs
from tabnova.training.preprocessing import ColumnOptions, preprocess_data
from tabnova.training.splits import assign_folds, split_train_validation


def split_rows(X, y, groups=None, **options):
    y = np.asarray(y)
    target_type = RegressionTarget if y.dtype.kind == "f" else ClassificationTarget
    target, rows, _ = validate_fit_inputs(FitArguments(X, y, groups=groups), target_type, None)
    rng = np.random.default_rng(0)
    data = preprocess_data(rows, None, target, ColumnOptions(**options), VERBALIZER_PRESETS["short"], rng)
    return data.train.row_indices, data.validation.row_indices


def test_split_is_stratified():
    y = np.repeat(["a", "b", "c", "d"], [300, 80, 19, 1])
    train, validation = split_rows(make_orders(400).X, y)
    assert pd.Series(y[validation]).value_counts().to_dict() == {"a": 30, "b": 8, "c": 2}
    assert sorted([*train, *validation]) == list(range(400))


def test_duplicates_with_different_ids_stay_on_one_side(orders):
    X = pd.concat([orders.X] * 3).assign(order_id=np.arange(360))
    with pytest.warns(TableWarning, match="'order_id' looks like a row id"):
        train, validation = split_rows(X, np.tile(orders.mood, 3))
    assert len(validation) == 36
    assert not set(train % 120) & set(validation % 120)


def test_recurring_cases_are_split_like_distinct_rows(orders):
    assert len(split_rows(orders.X[["shop"]], orders.mood)[1]) == 12


def test_many_duplicates_are_not_treated_as_recurring_cases(orders):
    train, validation = split_rows(pd.concat([orders.X] * 8), np.tile(orders.mood, 8))
    assert len(validation) == 96
    assert not set(train % 120) & set(validation % 120)


def test_time_column_holds_out_the_latest_rows(orders):
    X = orders.X.assign(bought=orders.X["bought"].dt.strftime("%d/%m/%Y"))
    train, validation = split_rows(X, orders.tip, time_column="bought")
    assert orders.X["bought"][train].max() < orders.X["bought"][validation].min()
    assert 12 <= len(validation) <= 14
    with pytest.raises(ValueError, match="time column 'shop' must hold dates or numbers"):
        split_rows(X, orders.tip, time_column="shop")


def test_class_only_in_the_latest_rows_gets_one_training_row(orders):
    X = orders.X.assign(day=np.arange(120) + 0.5)
    train, validation = split_rows(X, [*orders.mood[:112], *["new"] * 8], time_column="day")
    assert train[train > 107].tolist() == [112]
    assert len(validation) == 11


def test_large_group_is_not_held_out_if_there_are_small_ones():
    groups = np.r_[[0] * 48, np.arange(52) // 2 + 1]
    row_hashes = np.arange(100, dtype=np.uint64)
    for seed in range(20):
        _, validation = split_train_validation(row_hashes, None, groups, None, np.random.default_rng(seed))
        assert len(validation) == 10


def test_single_group_cannot_be_split(orders):
    with pytest.raises(ValueError, match="by group or by time"):
        split_rows(orders.X, orders.tip, np.zeros(120, int))


def test_fit_passes_groups_to_the_split(make_regressor, orders):
    model = make_regressor().fit(orders.X, orders.tip, groups=np.repeat(["a", "b", "c"], 40))
    assert model.validation_scores_["rows"] == 40


@pytest.mark.filterwarnings("ignore::tabnova.TableWarning")
@given(st.integers(0, 1000), st.integers(20, 900), st.integers(1, 400), st.booleans(), st.booleans())
def test_split_never_leaks_groups_duplicates_or_future_rows(seed, group_count, unique_count, has_groups, has_times):
    rng = np.random.default_rng(seed)
    row_hashes = rng.integers(unique_count, size=150, dtype=np.uint64)
    classes = rng.integers(3, size=150)
    classes[0] = 3
    groups = rng.integers(group_count, size=150) if has_groups else None
    times = np.r_[0, rng.integers(30, size=149)].astype(float) if has_times else None
    train, validation = split_train_validation(row_hashes, classes, groups, times, rng)
    if has_times:
        assert times[train].max() < times[validation].min(initial=np.inf)
    else:
        assert not set(row_hashes[validation]) & set(row_hashes[train])
    assert not has_groups or not set(groups[validation]) & set(groups[train])
    assert set(classes[train]) == set(classes)


def test_chance_duplicates_do_not_merge_groups():
    X = pd.DataFrame(np.random.default_rng(0).integers(15, size=(400, 2)))
    train, validation = split_rows(X, np.arange(400) % 2, np.arange(400) // 10)
    assert len(train) == 360
    assert len(validation) > 0


@given(st.lists(st.integers(0, 20), min_size=1, max_size=60))
def test_each_group_is_in_one_fold(groups):
    fold_ids = assign_folds(
        Duplicates(np.arange(len(groups)), np.zeros(len(groups), bool)), np.array(groups), np.random.default_rng(0)
    )
    assert pd.Series(fold_ids).groupby(groups).nunique().max() == 1


def test_target_is_scaled_on_the_training_rows_only(make_regressor, orders):
    y = orders.tip.mask(orders.X["items"] == 5, 1000)
    model = make_regressor(time_column="items", max_epochs=0).fit(orders.X, y)
    assert model._fitted_model.target.mean == pytest.approx(orders.tip[orders.X["items"] < 5].mean())
    with_outlier = make_regressor().fit(orders.X, orders.tip.mask(np.arange(120) == 0, 1e9), np.arange(120) > 0)
    without_outlier = make_regressor().fit(orders.X[1:], orders.tip[1:])
    np.testing.assert_array_equal(with_outlier.predict(orders.X), without_outlier.predict(orders.X))


def test_duplicates_and_unknown_labels_are_dropped_from_the_users_validation_rows(make_classifier, orders):
    other = make_orders(30, seed=1)
    X_val = pd.concat([orders.X[:7], other.X]).astype(str)
    y_val = [*orders.mood[:7], *other.mood[:29], "bored"]
    with pytest.warns(TableWarning) as warnings:
        model = make_classifier().fit(orders.X, orders.mood, X_val=X_val, y_val=y_val)
    assert ["'bored'" in str(warning.message) for warning in warnings] == [True, False]
    assert "7 validation rows are duplicates" in str(warnings[1].message)
    assert model.validation_scores_["rows"] == 29


def test_warns_about_a_dominant_target_outlier(orders):
    with pytest.warns(TableWarning, match="1e.09, accounts for almost all"):
        split_rows(orders.X, [1e9, *orders.tip[1:]])


def test_warns_about_a_column_that_is_filled_for_one_class(orders):
    with pytest.warns(TableWarning, match="'complaint' is present only where the target is 'sad'"):
        split_rows(orders.X.assign(complaint=orders.X["shop"].where(orders.mood == "sad")), orders.mood)


def test_warns_about_a_copy_of_the_label(orders):
    with pytest.warns(TableWarning, match="'stars' determines the target"):
        split_rows(orders.X.assign(stars=np.where(orders.mood == "sad", 1, 5)), orders.mood)


def test_warns_about_a_rank_of_the_target(orders):
    with pytest.warns(TableWarning, match="'rank' has a rank correlation"):
        split_rows(orders.X.assign(rank=orders.tip.rank(ascending=False)), orders.tip)


def test_warns_about_a_placeholder_price_but_not_about_zero_counts(orders):
    with pytest.warns(TableWarning, match="is 0 in 33% of the rows"):
        split_rows(orders.X, (orders.tip * 1000).mask(np.arange(120) % 3 == 0, 0))
    split_rows(orders.X, np.floor(np.random.default_rng(0).exponential(4, 120) ** 2))


def test_warns_about_text_outside_the_encoders_vocabulary(make_classifier, orders):
    X = orders.X.assign(note=[f"배송이 빠르고 상자가 튼튼해요 {index}" for index in range(120)])
    with pytest.warns(TableWarning, match="text in 'note' is unknown to the encoder.*multilingual"):
        make_classifier(max_epochs=0, trees=False).fit(X, orders.mood)


def test_warns_about_truncated_text(make_classifier, orders):
    X = orders.X[["review"]].assign(claim=orders.X["review"].mask(np.arange(120) < 30, "the parcel was late " * 20))
    with pytest.warns(TableWarning, match="25% of the cells of 'claim' are truncated.*max_tokens=32"):
        make_classifier(max_epochs=0, trees=False, max_tokens=32).fit(X, orders.mood)
