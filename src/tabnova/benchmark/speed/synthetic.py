"""Synthetic tables of any length, each of which stresses a different stage. The target is the last column, `y`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

_POSITIVE_WORDS = "fine quick thanks great lovely perfect fresh cheap friendly clean"
_OTHER_WORDS = "late broken parcel box refund never again the was really and very today order we it but with for door"
_VOCABULARY = np.array(f"{_POSITIVE_WORDS} {_OTHER_WORDS}".split(), object)
_POSITIVE_WORD_COUNT = len(_POSITIVE_WORDS.split())
_CATEGORIES = np.array(list("abcdefgh"), object)
_MAX_UNIQUE_NOTES = 5_000
_CLASS_COUNT = 50


def make_short_text_table(row_count: int) -> pd.DataFrame:
    """Return a regression table with a short text that repeats in large tables, two numbers and a category."""
    rng = np.random.default_rng(0)
    notes, positive_fractions = _generate_texts(min(_MAX_UNIQUE_NOTES, row_count), min_words=3, max_words=9, rng=rng)
    note_indices = rng.permutation(row_count) % len(notes)
    price = rng.lognormal(3, 1, row_count).round(2)
    shop = rng.choice(["north", "south", "east"], row_count)
    weight = rng.normal(5, 1, row_count).round(1)
    y = 10 * positive_fractions[note_indices] + np.log(price) + rng.normal(0, 1, row_count)
    return pd.DataFrame({"note": notes[note_indices], "price": price, "weight": weight, "shop": shop, "y": y.round(3)})


def make_long_text_table(row_count: int) -> pd.DataFrame:
    """Return a regression table with a unique long text and a number."""
    rng = np.random.default_rng(0)
    reviews, positive_fractions = _generate_texts(row_count, min_words=50, max_words=300, rng=rng)
    y = 100 * positive_fractions + rng.normal(0, 2, row_count)
    return pd.DataFrame({"review": reviews, "stays": rng.integers(1, 9, row_count), "y": y.round(3)})


def make_no_text_table(row_count: int, feature_count: int = 20) -> pd.DataFrame:
    """Return a regression table in which half of the features are numeric and half are categorical."""
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.normal(size=row_count).round(3) for index in range(feature_count // 2)}
    for index in range(feature_count // 2):
        columns[f"kind{index}"] = _CATEGORIES[rng.integers(len(_CATEGORIES), size=row_count)]
    y = columns["x0"] * columns["x1"] + (columns["kind0"] == "a") + rng.normal(0, 0.5, row_count)
    return pd.DataFrame({**columns, "y": y.round(3)})


def make_many_class_table(row_count: int) -> pd.DataFrame:
    """Return the short-text table with its target binned into 50 classes of equal size."""
    table = make_short_text_table(row_count)
    class_indices = pd.qcut(table["y"].rank(method="first"), _CLASS_COUNT, labels=False)
    return table.assign(y=class_indices.map("grade {}".format))


def _generate_texts(
    text_count: int, min_words: int, max_words: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return random texts, and the fraction of positive words in each."""
    word_counts = rng.integers(min_words, max_words + 1, text_count)
    word_ids_by_text = [rng.integers(len(_VOCABULARY), size=word_count) for word_count in word_counts]
    texts = [" ".join(_VOCABULARY[word_ids]) for word_ids in word_ids_by_text]
    positive_fractions = [np.mean(word_ids < _POSITIVE_WORD_COUNT) for word_ids in word_ids_by_text]
    return np.array(texts, object), np.array(positive_fractions)


SYNTHETIC_TABLES: dict[str, Callable[[int], pd.DataFrame]] = {
    "short-text": make_short_text_table,
    "long-text": make_long_text_table,
    "no-text": make_no_text_table,
    "200-columns": partial(make_no_text_table, feature_count=200),
    "50-classes": make_many_class_table,
}
