"""Which rows count as duplicates, and that they stay together in the validation split and the folds."""

import numpy as np
import pandas as pd
import pytest

from tabnova.core.table.target import ClassificationTarget
from tabnova.core.table.verbalize import VERBALIZER_PRESETS
from tabnova.training.inputs import FitArguments, validate_fit_inputs
from tabnova.training.preprocessing import ColumnOptions, preprocess_data

pytestmark = pytest.mark.filterwarnings("ignore:.*(row id|sequence of integers):tabnova.TableWarning")


def make_texts(count, letters="abcdefghijklmnop", separator=" "):
    words = np.random.default_rng(0).choice(list(letters), (count, 6, 5))
    return np.array([separator.join(map("".join, text)) for text in words], object)


def make_labels(count):
    return np.random.default_rng(1).integers(2, size=count)


def preprocess(X, y, **arguments):
    target, *tables = validate_fit_inputs(FitArguments(X, y, **arguments), ClassificationTarget, None)
    return preprocess_data(*tables, target, ColumnOptions(), VERBALIZER_PRESETS["short"], np.random.default_rng(0))


def assert_copies_stay_together(data, originals):
    assert len(data.validation.row_indices) >= 0.05 * len(originals)
    assert not set(originals[data.train.row_indices]) & set(originals[data.validation.row_indices])
    is_in_one_fold = pd.Series(data.train.fold_ids).groupby(originals).nunique() == 1
    has_many_copies = np.bincount(originals) > 5  # about half of these count as recurring
    assert is_in_one_fold[~has_many_copies].all()
    assert is_in_one_fold[has_many_copies].sum() >= has_many_copies.sum() / 4
    assert len(set(data.train.duplicate_ids)) == len(set(originals))


def format_rows(template, texts):
    return [template.format(text=text, number=index * 7 + 3) for index, text in enumerate(texts)]


COPY_BUILDERS = {
    "ticket column": lambda texts: {"text": texts, "ref": format_rows("T-1{number:04}", texts)},
    "sparse integers": lambda texts: {"text": texts, "n": np.random.default_rng(0).choice(10**7, len(texts), False)},
    "timestamp": lambda texts: {"text": texts, "at": pd.date_range("2024-01-01", periods=len(texts), freq="min")},
    "letter case": lambda texts: {"text": [text.upper() if i % 7 < 3 else text for i, text in enumerate(texts)]},
    "spaces": lambda texts: {"text": [text.replace(" ", "", i % 7) for i, text in enumerate(texts)]},
    "punctuation": lambda texts: {"text": [text + "!" * (i % 7) for i, text in enumerate(texts)]},
    "reply prefix": lambda texts: {"text": ["Re: " * (i % 7) + text for i, text in enumerate(texts)]},
    "ticket in text": lambda texts: {"text": format_rows("[INC-{number}] {text}", texts)},
    "link in text": lambda texts: {"text": format_rows("{text} https://example.org/a{number}", texts)},
}


@pytest.mark.parametrize("copy_count", [3, 8])
@pytest.mark.parametrize("difference", COPY_BUILDERS)
def test_near_duplicates_stay_together(difference, copy_count):
    originals = np.tile(np.arange(60), copy_count)
    X = COPY_BUILDERS[difference](make_texts(60)[originals])
    assert_copies_stay_together(preprocess(X, make_labels(60)[originals]), originals)


@pytest.mark.parametrize("texts", [make_texts(60), make_texts(60, "的一是不了人我在有他这中大来上", "")])
def test_repeated_texts_stay_together_when_other_columns_differ(texts):
    originals = np.tile(np.arange(60), 3)
    X = {"text": texts[originals], "seconds": np.random.default_rng(0).random(180), "agent": np.arange(180) % 7}
    assert_copies_stay_together(preprocess(X, make_labels(60)[originals]), originals)


@pytest.mark.parametrize("X", [pd.DataFrame({"text": make_texts(45)}), pd.DataFrame(np.sin(range(90)).reshape(45, 2))])
def test_few_rows_with_many_copies_stay_together(X):
    originals = np.tile(np.arange(45), 6)
    assert_copies_stay_together(preprocess(X.iloc[originals], make_labels(45)[originals]), originals)


@pytest.mark.parametrize(
    "templates", [["{}", "{} Thanks", "{} Sent from my phone"], ["{}", "Hello, {}", "Dear support team, {}"]]
)
def test_copies_with_a_signature_or_greeting_stay_together(templates):
    originals = np.tile(np.arange(60), 3)
    X = {"text": [template.format(text) for template in templates for text in make_texts(60)]}
    assert_copies_stay_together(preprocess(X, make_labels(60)[originals]), originals)


def test_oversampled_class_is_validated_on_other_texts():
    originals = np.r_[np.arange(300), np.tile(np.arange(300, 315), 20)]
    data = preprocess({"text": make_texts(315)[originals]}, originals >= 300)
    assert_copies_stay_together(data, originals)
    assert (originals[data.validation.row_indices] >= 300).any()


@pytest.mark.parametrize(("text_count", "does_text_decide"), [(100, False), (20, True)])
def test_observations_that_share_a_description_are_not_duplicates(text_count, does_text_decide):
    products = np.arange(300) % text_count
    X = {"description": make_texts(text_count)[products], "amount": np.random.default_rng(0).random(300)}
    data = preprocess(X, products % 2 if does_text_decide else make_labels(300))
    assert len(set(data.train.duplicate_ids)) == 300


def test_rows_that_share_only_a_stock_phrase_are_not_duplicates():
    phrases = np.arange(180) % 60
    X = pd.DataFrame(np.random.default_rng(0).random((180, 6))).rename(columns=str).assign(text=make_texts(60)[phrases])
    assert len(set(preprocess(X, phrases % 2).train.duplicate_ids)) == 180


def test_texts_that_recur_are_predicted_with_their_labels(make_classifier):
    originals = np.tile(np.arange(45), 8)
    X = COPY_BUILDERS["ticket in text"](make_texts(45)[originals])
    y = np.random.default_rng(1).integers(3, size=45)[originals]
    assert make_classifier(max_epochs=0).fit(X, y).score(X, y) > 0.95


def test_texts_whose_numbers_decide_the_target_are_not_duplicates():
    amounts = np.random.default_rng(0).permutation(200)
    data = preprocess({"text": [f"the customer paid {amount} euros today" for amount in amounts]}, amounts > 100)
    assert len(set(data.train.duplicate_ids)) == 200


def test_near_duplicates_are_dropped_from_the_users_validation_rows():
    texts = format_rows("Ticket {number}: {text}", make_texts(100)[np.r_[:80, 70:100]])
    y = make_labels(100)[np.r_[:80, 70:100]]
    with pytest.warns(UserWarning, match="10 validation rows are duplicates"):
        data = preprocess({"text": texts[:80]}, y[:80], X_val={"text": texts[80:]}, y_val=y[80:])
    assert data.validation.row_indices.tolist() == list(range(10, 30))


def test_random_labels_of_duplicates_are_not_reported_as_learned(make_classifier):
    originals = np.tile(np.arange(100), 3)
    X = COPY_BUILDERS["ticket in text"](make_texts(100)[originals])
    model = make_classifier(max_epochs=0).fit(X, make_labels(100)[originals])
    assert model.validation_scores_["log_loss"] > 0.5
