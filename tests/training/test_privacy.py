"""What a model file discloses of single training rows."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import make_orders
from hypothesis import given
from hypothesis import strategies as st

from tabnova.core.members.featurizers import FeatureValues, fit_featurizer
from tabnova.core.members.ngrams import HashedNgrams
from tabnova.core.table.frame import as_table
from tabnova.core.table.schema import Schema
from tabnova.core.table.verbalize import VERBALIZER_PRESETS, verbalize_table
from tabnova.training.privacy import find_exposed_cells, round_long_numbers

NAME = "zyxwuj"  # shares no n-gram with the other texts


def count_known_hashes(vocabulary, text):
    return np.isin(HashedNgrams.from_strings([text]).hashes, vocabulary).sum()


def fit_text_featurizer(cells, embeddings=None):
    codes, texts = pd.factorize(pd.Series(cells))
    embeddings = np.random.default_rng(0).normal(size=(len(texts), 24)) if embeddings is None else embeddings
    values = FeatureValues(np.full((len(cells), 2), np.nan), codes, list(texts), embeddings)
    return fit_featurizer(values, np.ones(len(cells), bool), 10_000)


@pytest.mark.parametrize(("row_count", "is_kept"), [(4, False), (5, True)])
@pytest.mark.parametrize("category_count", [3, 30])
def test_whole_value_needs_five_rows(category_count, row_count, is_kept):
    featurizer, _ = fit_text_featurizer([f"shop {index}" for index in range(category_count)] * 5 + [NAME] * row_count)
    assert count_known_hashes(featurizer.ngram_hashes, NAME) == is_kept


@pytest.mark.parametrize(("value_count", "is_kept"), [(4, False), (5, True)])
def test_word_needs_five_different_values(value_count, is_kept):
    notes = [f"{index} {NAME} called" for index in range(value_count)] * 3
    featurizer, _ = fit_text_featurizer([f"note {index}" for index in range(50)] + notes)
    assert (count_known_hashes(featurizer.ngram_hashes, NAME) > 0) == is_kept


def test_embedding_of_lone_rare_value_does_not_affect_fit():
    cells = [f"shop {index}" for index in range(20)] * 5 + [NAME]
    embeddings = np.random.default_rng(0).normal(size=(22, 24))
    first, first_column = fit_text_featurizer(cells, embeddings[:21])
    second, second_column = fit_text_featurizer(cells, np.delete(embeddings, 20, 0))
    assert first.is_high_cardinality
    np.testing.assert_equal(vars(first), vars(second))
    np.testing.assert_equal(first_column.design_blocks[1].matrix, second_column.design_blocks[1].matrix)


def test_baseline_excludes_rare_values_only_if_they_are_few():
    columns = {
        "free text": [f"note {letter}" for letter in "abcdefghijklmnopqrst"],
        "number": [7] + [1] * 19,
        "sparse text": ["Ada", "Bo"] + [None] * 18,
    }
    table = as_table(columns)
    schema = Schema.infer(table)
    verbalized = verbalize_table(
        schema.used_columns, schema.encode_columns(table), "y", None, VERBALIZER_PRESETS["short"]
    )
    assert np.argwhere(find_exposed_cells(verbalized, np.arange(20), np.arange(10))).tolist() == [[0, 2], [1, 2]]


@given(st.lists(st.floats(-1e300, 1e300) | st.integers(-(10**12), 10**12).map(float), min_size=2, unique=True))
def test_rounded_statistics_stay_ordered_and_cover_training_range(values):
    schema = round_long_numbers(Schema.infer(as_table({"x": values}), {"x": "number"}))
    stats = schema.columns[0].numeric_stats[""]
    assert stats.knots == sorted(set(stats.knots))
    assert stats.bin_edges == sorted(stats.bin_edges)
    assert len(stats.knots) == len(stats.knot_ranks)
    assert set(stats.assign_bins(np.array(values), stats.bin_edges)) <= set(range(1, 11))


def test_trees_learn_categories_whose_rows_are_equal_by_chance(make_classifier):
    X = pd.DataFrame({"shop": np.resize(["north", "south", "east"], 36), "size": np.resize(list("abcd"), 36)})
    assert make_classifier(max_epochs=0).fit(X, X["shop"] == "north").score(X, X["shop"] == "north") == 1


def test_model_file_discloses_neither_duplicated_name_nor_phone_numbers(make_classifier, tmp_path):
    orders = make_orders(60)
    phones = np.random.default_rng(0).integers(2 * 10**9, 10**10, 60)
    table = orders.X[["review", "price"]].assign(owner=None, phone=phones, mood=orders.mood)
    table.loc[0, ["review", "owner"]] = [f"{NAME} was late", NAME]
    table = pd.concat([table, table.iloc[[0] * 20]])
    make_classifier(max_epochs=0).fit(table.drop(columns="mood"), table["mood"]).save(tmp_path / "model.tabnova")

    with zipfile.ZipFile(tmp_path / "model.tabnova") as archive:
        document = archive.read("model.json").decode()
        arrays = safetensors.numpy.load(archive.read("fitted.safetensors"))
    vocabulary = np.concatenate([array for key, array in arrays.items() if key.endswith(".hashes")])
    assert count_known_hashes(vocabulary, NAME) == 0
    assert count_known_hashes(vocabulary, "parcel") > 10
    assert [secret for secret in [NAME, *map(str, phones)] if secret in document] == []
    columns = {column["name"]: column for column in json.loads(document)["schema"]["columns"]}
    assert columns["phone"]["scales"][""]["edges"][0] == pytest.approx(phones.min(), rel=0.01)
    assert columns["price"]["scales"][""]["edges"][0] == table["price"].min()


@pytest.mark.parametrize(("rare_count", "expected_component_count"), [(149, 2), (150, 8)])
def test_principal_components_use_rare_values_only_if_they_are_many(rare_count, expected_component_count):
    featurizer, _ = fit_text_featurizer(["missing", "none"] * 5 + [f"note {index}" for index in range(rare_count)])
    assert featurizer.pca_components.shape == (24, expected_component_count)
