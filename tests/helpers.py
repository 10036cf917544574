"""Synthetic data and monkeypatches that several test files share."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd

POSITIVE_WORDS = ["great", "lovely", "perfect"]
NEGATIVE_WORDS = ["awful", "broken", "late"]
FILLER_WORDS = ["the", "parcel", "was", "really", "and", "box", "very", "today"]


def make_orders(row_count=120, seed=0):
    """Return features `X`, a binary target `mood` and a regression target `tip`.

    The last word of the review determines `mood`. `tip` is a noisy linear function of the price and the shop.
    """
    rng = np.random.default_rng(seed)
    is_happy = rng.random(row_count) < 0.5
    reviews = [
        " ".join([*rng.choice(FILLER_WORDS, 3), rng.choice(POSITIVE_WORDS if is_positive else NEGATIVE_WORDS)])
        for is_positive in is_happy
    ]
    X = pd.DataFrame(
        {
            "review": reviews,
            "price": rng.uniform(5, 3000, row_count).round(2),
            "items": rng.integers(1, 6, row_count),
            "shop": rng.choice(["north", "south", "café"], row_count),
            "gift": rng.random(row_count) < 0.3,
            "bought": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 700, row_count), "D"),
        }
    )
    mood = pd.Series(np.where(is_happy, "happy", "sad"), name="mood")
    tip = X["price"] / 100 + 10 * (X["shop"] == "north") + rng.normal(5, 1, row_count)
    return SimpleNamespace(X=X, mood=mood, tip=tip.rename("tip"))


def interrupt_at_call(monkeypatch, owner, name, call_number):
    """Raise KeyboardInterrupt instead of call `call_number`, counted from 1, of the function `name` of `owner`."""
    call_counter = itertools.count(1)
    original_function = getattr(owner, name)

    def call_or_interrupt(*arguments):
        if next(call_counter) == call_number:
            raise KeyboardInterrupt
        return original_function(*arguments)

    monkeypatch.setattr(owner, name, call_or_interrupt)
