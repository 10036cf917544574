"""Detection of rows that are copies of each other, exactly or apart from details such as a ticket number.

Rows are compared by several keys. The strict key covers all their values. A loose key omits some, so it applies only
if the rows that it matches mostly have the same target: otherwise they are separate observations.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.hashing import combine_hashes, hash_rows, hash_values
from tabnova.core.table.row_ids import has_integers, is_counter, is_row_id

# Equal rows count as copies up to this many. Beyond it, they may be a case that recurs at prediction.
_MAX_COPY_COUNT = 5
_MAX_RECURRING_CASES = 50
_MIN_TARGETS_PER_RECURRING_CASE = 1.2  # distinct target values, on average
_MAX_CATEGORY_COUNT = 12  # a column with no more unique values does not identify a row
_MIN_FREE_TEXT_WORDS = 4  # on average
_MIN_LONG_TEXT_WORDS = 5  # for a text to match rows whose other columns differ
_AFFIX_WORD_COUNT = 6  # for the start or the end of a text to match rows
_MIN_LABEL_UNIQUE_FRACTION = 0.9  # of the rows, for a column of integers or codes that differs between copies
_MIN_MAIN_TEXT_FRACTION = 0.8  # of the unique values of the most varied free text
_MAX_DIFFERENT_COLUMNS = 4  # between rows that are matched by a text alone
_MIN_TARGET_AGREEMENT = 0.5  # for a loose key: 0 is the agreement of random rows, and 1 is complete agreement
_SAMPLE_SIZE = 200  # unique values

_UNSPACED_WORD_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}]{2}|\p{Thai}{4}"
# Reply prefixes, URLs, and tokens with digits, such as ticket numbers and timestamps.
_DETAIL_PATTERN = r"^((re|fwd?|aw|rt)\b:? ?)+|https?://\S+|[a-z0-9_-]*\d[a-z0-9_-]*"
_SEPARATOR_PATTERN = r"[\pP\pZ]+"


@dataclass(frozen=True)
class Duplicates:
    """Sets of duplicate rows. Both arrays have an entry for each row."""

    set_ids: np.ndarray  # consecutive integers from 0; a row without duplicates has a set of its own
    is_recurring: np.ndarray  # whether the row's set is treated as a case that new rows will belong to as well


@dataclass(frozen=True)
class _Column:
    """One column of one or more tables, whose rows are concatenated."""

    spec: ColumnSpec
    parts: list[EncodedColumn]  # the first is that of the training table

    @cached_property
    def is_free_text(self) -> bool:
        if self.spec.kind != "text" or self.spec.unique_count <= _MAX_CATEGORY_COUNT:
            return False
        strings = self.parts[0].canonical_strings
        sample = strings.take(np.linspace(0, len(strings) - 1, _SAMPLE_SIZE).astype(int))
        return bool(_count_words(sample).mean() >= _MIN_FREE_TEXT_WORDS)

    @cached_property
    def may_differ_between_copies(self) -> bool:
        """Whether the column is a date, or has a different integer or short code in almost every row."""
        cells = self.parts[0]
        if self.spec.kind == "date":
            return True
        if self.spec.unique_count < _MIN_LABEL_UNIQUE_FRACTION * len(cells.codes):
            return False
        return not self.is_free_text if self.spec.kind == "text" else has_integers(self.spec, cells)

    @cached_property
    def strict_hashes(self) -> np.ndarray:
        """Each row's hash, which ignores letter case and spaces."""
        if self.spec.kind != "text":
            return np.concatenate([hash_rows([self.spec], [cells]) for cells in self.parts])
        return self._hash_texts([pc.replace_substring(self._lowercase(cells), " ", "") for cells in self.parts])

    @cached_property
    def loose_hashes(self) -> np.ndarray:
        """Each row's hash, which in free text also ignores punctuation and `_DETAIL_PATTERN`."""
        if not self.is_free_text:
            return self.strict_hashes
        return self._hash_texts([pc.replace_substring(texts, " ", "") for texts in self._words])

    @cached_property
    def has_long_text(self) -> np.ndarray:
        """A mask of the rows with enough words that they are unlikely to be equal by chance."""
        pairs = zip(self.parts, self._words, strict=True)
        return np.concatenate(
            [cells.expand_to_rows(_count_words(texts) >= _MIN_LONG_TEXT_WORDS, False) for cells, texts in pairs]
        )

    def compute_affix_ids(self, word_slice: slice) -> np.ndarray:
        """Return set ids that join rows with the same words in `word_slice`. A frequent affix is a template."""
        ids_by_affix: dict[str, int] = {}
        row_ids = []
        for cells, texts in zip(self.parts, self._words, strict=True):
            affixes = (" ".join(text.split()[word_slice]) for text in texts.to_pylist())
            ids = np.array([ids_by_affix.setdefault(affix, len(ids_by_affix)) for affix in affixes], int)
            row_ids.append(cells.expand_to_rows(ids, -1))
        set_ids = separate_rows(np.concatenate(row_ids), ~self.has_long_text)
        return separate_rows(set_ids, np.bincount(set_ids)[set_ids] > _MAX_COPY_COUNT)

    @cached_property
    def _words(self) -> list[pa.Array]:
        without_details = [
            pc.replace_substring_regex(self._lowercase(part), _DETAIL_PATTERN, " ") for part in self.parts
        ]
        return [pc.replace_substring_regex(texts, _SEPARATOR_PATTERN, " ") for texts in without_details]

    def _lowercase(self, cells: EncodedColumn) -> pa.Array:
        return pc.utf8_lower(self.spec.format_text(cells))

    def _hash_texts(self, texts_by_part: list[pa.Array]) -> np.ndarray:
        pairs = zip(self.parts, texts_by_part, strict=True)
        return np.concatenate([hash_values(texts.to_numpy(zero_copy_only=False), cells) for cells, texts in pairs])


def find_duplicates(columns: list[ColumnSpec], tables: list[list[EncodedColumn]], y: np.ndarray) -> Duplicates:
    """Find the duplicates among the concatenated rows of `tables`, whose targets are `y`.

    Each table is a list with the cells of each of `columns`. The first table is the one that `columns` describe.
    """
    all_columns = [_Column(spec, parts) for spec, *parts in zip(columns, *tables, strict=True)]
    compared_columns = [
        column
        for column in all_columns
        if not (is_counter(column.spec, column.parts[0]) or is_row_id(column.spec, column.parts[0]))
    ] or all_columns
    target_ids = pd.factorize(y)[0]
    is_identifying = _can_identify_rows(compared_columns)

    keys = list(_iter_loose_keys(compared_columns, target_ids))
    strict_ids = pd.factorize(combine_hashes([column.strict_hashes for column in compared_columns]))[0]
    if not _has_recurring_cases(strict_ids, target_ids, is_identifying):
        keys.append(strict_ids)
    set_ids = _merge_sets(keys, len(y))
    sizes = np.bincount(set_ids)
    is_ambiguous = is_identifying & (_count_targets(set_ids, target_ids) == 1)
    # Many equal rows with one target may be oversampled, or may recur, like a form letter. A pseudorandom half of such
    # sets counts as recurring, so that out-of-fold predictions show how reliable a model is on both new and seen rows.
    is_in_half = pd.util.hash_array(np.arange(len(sizes))) % 2 == 1
    is_recurring = np.where(
        is_ambiguous, is_in_half & (sizes > _MAX_COPY_COUNT), sizes > compute_max_copy_count(len(y))
    )
    return Duplicates(set_ids, is_recurring[set_ids])


def compute_max_copy_count(row_count: int) -> float:
    """Return the size above which a set of duplicates is too large a part of the table to be held out."""
    return max(row_count / _MAX_RECURRING_CASES, _MAX_COPY_COUNT)


def _iter_loose_keys(columns: list[_Column], target_ids: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the set ids of each loose key that applies."""
    candidates = []
    content_columns = [column for column in columns if not column.may_differ_between_copies]
    if _can_identify_rows(content_columns):
        candidates.append(pd.factorize(combine_hashes([column.loose_hashes for column in content_columns]))[0])
    text_columns = [column for column in columns if column.is_free_text and column.has_long_text.any()]
    ids_by_column = [pd.factorize(column.loose_hashes)[0] for column in text_columns]
    max_text_count = max((set_ids.max() + 1 for set_ids in ids_by_column), default=0)
    for column, set_ids in zip(text_columns, ids_by_column, strict=True):
        long_text_ids = set_ids[column.has_long_text]
        # A text that many rows share, or that varies less than another, is a category, such as a product's description.
        is_main_text = set_ids.max() + 1 >= _MIN_MAIN_TEXT_FRACTION * max_text_count
        if is_main_text and len(long_text_ids) <= _MAX_COPY_COUNT * len(pd.unique(long_text_ids)):
            # A copy can have an additional signature or greeting.
            affix_ids = map(column.compute_affix_ids, [slice(_AFFIX_WORD_COUNT), slice(-_AFFIX_WORD_COUNT, None)])
            for ids in (set_ids, *affix_ids):
                candidates.append(separate_rows(ids, ~column.has_long_text | _find_dissimilar_rows(ids, columns)))
    for set_ids in candidates:
        if _do_targets_agree(set_ids, target_ids):
            is_recurring = (np.bincount(set_ids) > _MAX_COPY_COUNT) & (_count_targets(set_ids, target_ids) > 1)
            yield separate_rows(set_ids, is_recurring[set_ids])


def _find_dissimilar_rows(set_ids: np.ndarray, columns: list[_Column]) -> np.ndarray:
    """Return a mask of the rows that differ from the first of their set in too many columns to be copies of it."""
    first_rows = _find_first_rows(set_ids)
    difference_counts = np.zeros(len(set_ids), np.int64)
    for column in columns:
        difference_counts += column.loose_hashes != column.loose_hashes[first_rows]
    return difference_counts > _MAX_DIFFERENT_COLUMNS


def _find_first_rows(set_ids: np.ndarray) -> np.ndarray:
    """Return the index of the first row of each row's set."""
    return np.unique(set_ids, return_index=True)[1][set_ids]


def _can_identify_rows(columns: list[_Column]) -> bool:
    """Return whether rows are unlikely to be equal by chance: they have free text, or two many-valued quantities."""
    quantity_count = sum(
        column.spec.kind != "text" and column.spec.unique_count > _MAX_CATEGORY_COUNT for column in columns
    )
    return quantity_count >= 2 or any(column.is_free_text for column in columns)


def _has_recurring_cases(set_ids: np.ndarray, target_ids: np.ndarray, is_identifying: bool) -> bool:
    """Return whether equal rows are separate observations of cases that will recur at prediction, and not copies."""
    target_counts = _count_targets(set_ids, target_ids)
    has_few_cases = len(target_counts) <= _MAX_RECURRING_CASES and not is_identifying
    do_targets_vary = target_counts.mean() > _MIN_TARGETS_PER_RECURRING_CASE
    return len(set_ids) > _MAX_COPY_COUNT * len(target_counts) and bool(has_few_cases or do_targets_vary)


def _do_targets_agree(set_ids: np.ndarray, target_ids: np.ndarray) -> bool:
    """Return whether the rows of a set have the same target much more often than random rows. Each set counts once."""
    order = np.random.default_rng(0).permutation(len(set_ids))  # the table may be sorted by its target
    order = order[np.argsort(set_ids[order], kind="stable")]
    is_pair = np.diff(set_ids[order]) == 0
    if not is_pair.any():
        return False
    pair_weights = 1 / (np.bincount(set_ids)[set_ids[order][1:][is_pair]] - 1)
    agreement = np.average(np.diff(target_ids[order])[is_pair] == 0, weights=pair_weights)
    chance_agreement = ((np.bincount(target_ids) / len(target_ids)) ** 2).sum()
    return bool(agreement - chance_agreement > _MIN_TARGET_AGREEMENT * (1 - chance_agreement))


def _count_targets(set_ids: np.ndarray, target_ids: np.ndarray) -> np.ndarray:
    """Return the number of distinct targets in each set."""
    target_count = target_ids.max() + 1
    return np.bincount(pd.unique(set_ids * target_count + target_ids) // target_count)


def separate_rows(set_ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return consecutive set ids in which each row of `mask` has a set of its own."""
    return pd.factorize(np.where(mask, -1 - np.arange(len(set_ids)), set_ids))[0]


def _merge_sets(keys: list[np.ndarray], row_count: int) -> np.ndarray:
    """Return set ids that join the rows which share a set in any of `keys`, numbered by their first rows."""
    rows = np.arange(row_count)
    first_rows = [_find_first_rows(set_ids) for set_ids in [rows, *keys]]
    edges = (np.tile(rows, len(first_rows)), np.concatenate(first_rows))
    graph = sparse.coo_array((np.ones(len(edges[0]), bool), edges), (row_count, row_count))
    return pd.factorize(connected_components(graph, directed=False)[1])[0]


def _count_words(strings: pa.Array) -> np.ndarray:
    spaced_counts = pc.count_substring(pc.utf8_trim_whitespace(strings), " ").to_numpy() + 1
    return spaced_counts + pc.count_substring_regex(strings, _UNSPACED_WORD_PATTERN).to_numpy()
