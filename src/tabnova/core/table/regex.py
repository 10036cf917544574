"""Vectorized regular expressions on Arrow string arrays, with NumPy results."""

import unicodedata
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# For Python's `re`, whose \w excludes the vowel signs of Hindi, Tamil, Thai and other scripts.
_COMBINING_MARKS = "".join(char for char in map(chr, range(0x300, 0x1E00)) if unicodedata.category(char)[0] == "M")
WORD_CHARACTER_PATTERN = rf"[\w{_COMBINING_MARKS}]"


def fullmatch_strings(strings: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the strings that match `pattern` in full."""
    if not len(strings):  # avoids compiling the pattern
        return np.zeros(0, bool)
    return pc.match_substring_regex(strings, f"^(?:{pattern})$").fill_null(False).to_numpy(zero_copy_only=False)


def find_equal(strings: pa.Array, text: str) -> np.ndarray:
    """Return a mask of the strings that equal `text`. Unlike `fullmatch_strings`, it compiles no pattern."""
    return pc.equal(strings, pa.scalar(text, strings.type)).fill_null(False).to_numpy(zero_copy_only=False)


def extract_groups(strings: pa.Array, pattern: str) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """Return the indices of the strings that match `pattern` in full, and the named groups of those strings."""
    # Matching is much faster than capturing, and most columns have few matches or none.
    indices = np.flatnonzero(fullmatch_strings(strings, pattern))
    if not len(indices):
        return indices, defaultdict(lambda: strings[:0])
    groups = pc.extract_regex(strings.take(indices), f"^(?:{pattern})$")
    return indices, {group.name: groups.field(group.name) for group in groups.type}


def cast_to_floats(strings: pa.Array, valid_mask: np.ndarray) -> np.ndarray:
    """Return the strings as floats where `valid_mask` is true, and NaN elsewhere."""
    return pc.if_else(valid_mask, strings, None).cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
