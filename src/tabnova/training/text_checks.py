"""Warnings for text columns that the encoder cannot read: in an unknown script, or too long."""

import re

import numpy as np

from tabnova.core.table.cells import MAX_CELL_CHARACTERS, EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.regex import WORD_CHARACTER_PATTERN
from tabnova.core.utils.messages import format_value, format_values, warn_about_table
from tabnova.network.tokenizer import Tokenizer

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MAX_UNKNOWN_FRACTION = 0.5
_MIN_TRUNCATED_FRACTION = 0.05  # of a column's cells
_SAMPLE_SIZE = 200  # unique values, or rows
_MAX_CHARACTERS_PER_VALUE = 300
_MIN_LETTER_COUNT = 100  # the smallest denominator, so that a few short values cannot trigger the warning
_WORD_PATTERN = re.compile(rf"(?:(?![\d_]){WORD_CHARACTER_PATTERN})+")


def check_vocabulary_coverage(
    columns: list[ColumnSpec], encoded_columns: list[EncodedColumn], tokenizer: Tokenizer
) -> None:
    """Warn about the text columns in which most letters belong to words that the tokenizer does not know."""
    names = [
        column.name
        for column, encoded in zip(columns, encoded_columns, strict=True)
        if column.kind == "text" and _compute_unknown_fraction(encoded, tokenizer) > _MAX_UNKNOWN_FRACTION
    ]
    if names:
        warn_about_table(
            f"Most of the text in {format_values(names)} is unknown to the encoder's vocabulary. Use an encoder for "
            f"its language, such as encoder={MULTILINGUAL_ENCODER!r} (--encoder on the command line)."
        )


def check_truncation(columns: list[ColumnSpec], encoded_columns: list[EncodedColumn], tokenizer: Tokenizer) -> None:
    """Warn about each text column in which more than a few cells are truncated."""
    for column, encoded in zip(columns, encoded_columns, strict=True):
        if column.kind != "text":
            continue
        fraction = _compute_truncated_fraction(column.name, encoded, tokenizer)
        if fraction >= _MIN_TRUNCATED_FRACTION:
            warn_about_table(
                f"About {fraction:.0%} of the cells of {format_value(column.name)} are truncated: the encoder reads "
                f"their first max_tokens={tokenizer.max_tokens} tokens, and no part of the model reads beyond "
                f"{MAX_CELL_CHARACTERS:,} characters. If their ends matter, raise max_tokens (--max-tokens) or split "
                "the text into several columns."
            )


def _compute_truncated_fraction(name: str, encoded: EncodedColumn, tokenizer: Tokenizer) -> float:
    codes = encoded.codes[encoded.codes >= 0]
    sample = np.random.default_rng(0).choice(codes, min(_SAMPLE_SIZE, len(codes)), replace=False)
    unique_codes, counts = np.unique(sample, return_counts=True)
    texts = encoded.canonical_strings.take(unique_codes).to_pylist()
    token_ids = tokenizer([f"{name}: {text}" for text in texts])  # the shortest verbalization
    return float(np.average([len(ids) == tokenizer.max_tokens for ids in token_ids], weights=counts))


def _compute_unknown_fraction(encoded: EncodedColumn, tokenizer: Tokenizer) -> float:
    """Return the fraction of letters in words that the tokenizer maps to [UNK] or splits into single characters."""
    sample_indices = np.unique(np.linspace(0, len(encoded.unique_values) - 1, _SAMPLE_SIZE).astype(int))
    sample = encoded.canonical_strings.take(sample_indices).to_pylist()
    words = _WORD_PATTERN.findall(" ".join(value[:_MAX_CHARACTERS_PER_VALUE] for value in sample))
    # ASCII codes are split into characters too, but no other encoder would do better on them.
    non_ascii_words = [word for word in words if not word.isascii()]
    pairs = zip(non_ascii_words, tokenizer.find_known_words(non_ascii_words), strict=True)
    unknown_letter_count = sum(len(word) for word, is_known in pairs if not is_known)
    return unknown_letter_count / max(sum(map(len, words)), _MIN_LETTER_COUNT)
