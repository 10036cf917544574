"""Token ids, which must not depend on the version of tokenizers. `make test` runs this file on 1.x and on 0.23."""

import json
import pickle
from pathlib import Path

import pytest

from tabnova.network.config import PAPER_CONFIG
from tabnova.network.tokenizer import Tokenizer
from tabnova.storage.encoders import load_encoder_config


@pytest.fixture(scope="module")
def tokenizer_spec(tiny_encoder):
    return json.loads((Path(tiny_encoder) / "tokenizer.json").read_text("utf-8"))


def tokenize_strings(tokenizer_spec, strings, max_tokens=16):
    """Return the tokens of each string, joined by spaces."""
    tokens = {index: token for token, index in tokenizer_spec["model"]["vocab"].items()}
    return [" ".join(map(tokens.get, ids)) for ids in Tokenizer(json.dumps(tokenizer_spec), max_tokens)(strings)]


def test_truncation_keeps_the_first_tokens_and_the_separator(tokenizer_spec):
    assert tokenize_strings(tokenizer_spec, ["the parcel was really late"], max_tokens=4) == ["[CLS] the parcel [SEP]"]


def test_padding_and_truncation_in_tokenizer_json_are_ignored(tokenizer_spec):
    padding = {"strategy": {"Fixed": 12}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    truncation = {"max_length": 3, "direction": "Left", "strategy": "LongestFirst", "stride": 0}
    configured = tokenizer_spec | {"padding": padding, "truncation": truncation}
    assert tokenize_strings(configured, ["", "the parcel was late"], max_tokens=5) == [
        "[CLS] [SEP]",
        "[CLS] the parcel was [SEP]",
    ]


def test_special_token_in_input_is_encoded_as_plain_text(tokenizer_spec):
    assert tokenize_strings(tokenizer_spec, ["box [SEP]"]) == ["[CLS] box [ s ##e ##p ] [SEP]"]


def test_order_is_preserved_across_batches(tokenizer_spec):
    words = ["box", "late", "great"] * 700
    assert tokenize_strings(tokenizer_spec, words) == [f"[CLS] {word} [SEP]" for word in words]
    assert tokenize_strings(tokenizer_spec, []) == []


def test_known_words_have_no_unknown_or_single_letter_tokens(tokenizer_spec):
    assert Tokenizer(json.dumps(tokenizer_spec), 16).find_known_words(["parcel", "zebra", "привет"]) == [
        True,
        False,
        False,
    ]


def test_e5_token_ids_are_preserved_by_pickling():
    tokenizer = pickle.loads(pickle.dumps(Tokenizer(load_encoder_config(None, PAPER_CONFIG)[1], max_tokens=6)))
    assert [ids.tolist() for ids in tokenizer(["Hello, WORLD!", "Café", "hello " * 9])] == [
        [101, 7592, 1010, 2088, 999, 102],
        [101, 7668, 102],
        [101, 7592, 7592, 7592, 7592, 102],
    ]
