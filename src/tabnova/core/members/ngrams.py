"""TF-IDF vectors of hashed n-grams. Model files store the hashes, so the hash function must never change."""

import re
from dataclasses import dataclass
from typing import Self
from zlib import crc32

import numpy as np
from scipy import sparse

from tabnova.core.members.privacy import MIN_DISTINCT_ROWS
from tabnova.core.table.regex import WORD_CHARACTER_PATTERN

# The top two bits of a 32-bit hash hold the kind of n-gram.
NGRAM_KINDS = range(3)
WHOLE_VALUE, CHARACTER_NGRAM, WORD_NGRAM = NGRAM_KINDS
_HASH_BITS = 32
_KIND_SHIFT = 30
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Character n-grams help with names and codes. In a long text they add little to the words, at several times the cost.
_MAX_CHARACTERS = 400
# Whole values enter the vocabulary only if at least this fraction of a feature's unique values occurs in several rows.
_MIN_REPEATED_FRACTION = 0.1
_WORD_PATTERN = re.compile(f"{WORD_CHARACTER_PATTERN}+")


@dataclass(frozen=True)
class HashedNgrams:
    """N-gram counts in coordinate format: one entry for each pair of string and hash, sorted by string."""

    string_count: int
    string_indices: np.ndarray
    hashes: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_strings(cls, strings: list[str]) -> Self:
        """Count the whole value, the character 2- to 5-grams and the word 1- and 2-grams of each lowercased string."""
        strings = [string.lower() for string in strings]
        characters = [np.frombuffer(f" {string[:_MAX_CHARACTERS]} ".encode("utf-32-le"), "<u4") for string in strings]
        words = [[crc32(word.encode()) for word in _WORD_PATTERN.findall(string)] for string in strings]
        whole_values = [[crc32(string.encode())] for string in strings]
        keys = [
            *_hash_ngrams(whole_values, WHOLE_VALUE, min_length=1, max_length=1),
            *_hash_ngrams(characters, CHARACTER_NGRAM, min_length=2, max_length=5),
            *_hash_ngrams(words, WORD_NGRAM, min_length=1, max_length=2),
        ]
        unique_keys, counts = np.unique(np.concatenate(keys), return_counts=True)
        return cls(len(strings), (unique_keys >> _HASH_BITS).astype(np.int32), unique_keys.astype(np.uint32), counts)


def _hash_ngrams(sequences: list, kind: int, min_length: int, max_length: int) -> list[np.ndarray]:
    """Return a key for each n-gram: the index of its sequence in the upper 32 bits, and its hash in the lower."""
    sequence_indices = np.repeat(np.arange(len(sequences), dtype=np.uint64), [len(sequence) for sequence in sequences])
    symbols = np.concatenate(sequences, dtype=np.uint64, casting="unsafe") + np.uint64(1)
    hashes = np.zeros_like(symbols)
    keys = []
    for length in range(1, max_length + 1):
        last_symbols = symbols[length - 1 :]
        hashes = (hashes[: len(last_symbols)] + last_symbols) * _HASH_MULTIPLIER
        if length >= min_length:
            first_indices = sequence_indices[: len(last_symbols)]
            last_indices = sequence_indices[length - 1 :]
            key = last_indices << _HASH_BITS | kind << _KIND_SHIFT | hashes >> (64 - _KIND_SHIFT)
            keys.append(key[first_indices == last_indices])  # drops the n-grams that span two sequences
    return keys


def get_ngram_kinds(hashes: np.ndarray) -> np.ndarray:
    """Return the entry of `NGRAM_KINDS` that each hash belongs to."""
    return (hashes >> _KIND_SHIFT).astype(np.int64)


def fit_vocabulary(
    ngrams: HashedNgrams, row_counts: np.ndarray, max_size: int, whole_values_only: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted hashes of the most frequent n-grams, and their inverse document frequencies.

    `row_counts` holds the number of distinct rows in which each string occurs. No rare n-gram or value is selected.
    """
    hashes, hash_indices, document_counts = np.unique(ngrams.hashes, return_inverse=True, return_counts=True)
    do_values_repeat = np.mean(row_counts > 1) >= _MIN_REPEATED_FRACTION
    is_whole_value = get_ngram_kinds(hashes) == WHOLE_VALUE
    frequencies = np.bincount(hash_indices, row_counts[ngrams.string_indices])
    # An n-gram counts once for each value, because a text may be pasted into rows that differ in other columns.
    value_counts = np.bincount(hash_indices, row_counts[ngrams.string_indices] > 0)
    is_rare = np.where(is_whole_value, frequencies, value_counts) < MIN_DISTINCT_ROWS
    is_useful = np.where(is_whole_value, do_values_repeat, not whole_values_only) & ~is_rare
    by_frequency = np.argsort(-frequencies, kind="stable")
    selected = np.sort(by_frequency[is_useful[by_frequency]][:max_size])
    idf = np.log((1 + ngrams.string_count) / (1 + document_counts[selected])) + 1
    return hashes[selected], idf.astype(np.float32)


def compute_tf_idf(ngrams: HashedNgrams, vocabulary: np.ndarray, idf: np.ndarray) -> sparse.csr_array:
    """Return the matrix [strings, vocabulary]. In each row, the entries of each n-gram kind have unit L2 norm."""
    column_indices = np.searchsorted(vocabulary, ngrams.hashes)
    is_known = column_indices < len(vocabulary)
    is_known[is_known] = vocabulary[column_indices[is_known]] == ngrams.hashes[is_known]
    column_indices = column_indices[is_known]
    string_indices = ngrams.string_indices[is_known]
    values = (1 + np.log(ngrams.counts[is_known])) * idf[column_indices]
    norm_groups = string_indices * len(NGRAM_KINDS) + get_ngram_kinds(ngrams.hashes[is_known])
    values /= np.sqrt(np.bincount(norm_groups, values**2))[norm_groups]
    row_offsets = np.searchsorted(string_indices, np.arange(ngrams.string_count + 1))
    shape = (ngrams.string_count, len(vocabulary))
    return sparse.csr_array((values.astype(np.float32), column_indices, row_offsets), shape)
