"""Conversion of a verbalized feature to the inputs of the linear model and the trees."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from tabnova.core.members.base import EncodedBatch
from tabnova.core.members.design_matrix import PENALTY_GROUP_COUNT, DesignBlock
from tabnova.core.members.ngrams import WHOLE_VALUE, HashedNgrams, compute_tf_idf, fit_vocabulary, get_ngram_kinds
from tabnova.core.members.privacy import MIN_RARE_VALUES_FOR_PCA, find_exposed_values
from tabnova.core.table.numeric_stats import RAMP_COUNT

# The trees get a one-hot input for this many values. A feature with no more values needs no n-grams or embeddings.
_MAX_ONE_HOT_VALUES = 12
_MIN_ONE_HOT_ROWS = 10
_PCA_COMPONENT_COUNT = 8
_MAX_Z_SCORE = 4
_MISSING_Z_SCORE = -1e5  # below every real z-score, so that one split separates the missing values
_EMBEDDING_PENALTY_GROUP = PENALTY_GROUP_COUNT - 1
_EPSILON = 1e-6


@dataclass(frozen=True)
class FeatureValues:
    """The values of one feature in a batch of rows."""

    numeric_values: np.ndarray  # [rows, (z-score, rank)]
    codes: np.ndarray  # [rows], indices into the unique values
    texts: list[str]  # the unique values, without the column name
    embeddings: np.ndarray  # [unique values, hidden_size]


def extract_feature_values(batch: EncodedBatch) -> list[FeatureValues]:
    """Split a batch into its features."""
    table = batch.verbalized_table
    features = []
    for feature_index, value_offset in enumerate(table.value_offsets):
        string_ids, codes = np.unique(table.string_ids[batch.row_indices, feature_index], return_inverse=True)
        values = FeatureValues(
            numeric_values=table.numeric_values[batch.row_indices, feature_index, :2],
            codes=codes,
            texts=pc.utf8_slice_codeunits(table.strings.take(string_ids), value_offset).to_pylist(),
            embeddings=batch.frozen_embeddings[np.searchsorted(batch.string_ids, string_ids)],
        )
        features.append(values)
    return features


@dataclass(frozen=True)
class FeaturizedColumn:
    """One feature's inputs to the linear model and to the trees."""

    design_blocks: list[DesignBlock]
    tree_inputs: np.ndarray  # [rows, inputs]


@dataclass(frozen=True)
class NumericFeaturizer:
    """Gives the linear model a piecewise-linear basis of the rank, and the trees the z-score."""

    is_high_cardinality = False

    def transform(self, values: FeatureValues) -> FeaturizedColumn:
        """Featurize the values."""
        z_scores = values.numeric_values[:, :1]
        ranks = values.numeric_values[:, 1:]
        ramps = (ranks * RAMP_COUNT - np.arange(RAMP_COUNT, dtype=np.float32)).clip(0, 1) - 0.5
        basis = np.nan_to_num(np.hstack([ramps, z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)])) / 2
        matrix = np.hstack([basis, np.isnan(z_scores)])
        block = DesignBlock(matrix, np.arange(len(matrix)), np.zeros(matrix.shape[1], int))
        return FeaturizedColumn([block], np.nan_to_num(z_scores, nan=_MISSING_Z_SCORE))


@dataclass(frozen=True)
class TextFeaturizer:
    """Gives the linear model TF-IDF vectors and embeddings, and the trees one-hot values, PCA scores and the length."""

    ngram_hashes: np.ndarray
    idf: np.ndarray
    frequent_value_indices: np.ndarray  # into ngram_hashes: the whole values that are one-hot encoded for the trees
    # The next three are empty for a low-cardinality feature.
    embedding_mean: np.ndarray
    embedding_std: np.ndarray
    pca_components: np.ndarray  # [hidden_size, components]

    @property
    def is_high_cardinality(self) -> bool:
        """Whether the feature has too many values for one-hot encoding alone."""
        return len(self.embedding_mean) > 0

    def transform(self, values: FeatureValues, ngrams: HashedNgrams | None = None) -> FeaturizedColumn:
        """Featurize the values. Pass their `ngrams` if they have been counted already."""
        tf_idf = compute_tf_idf(ngrams or HashedNgrams.from_strings(values.texts), self.ngram_hashes, self.idf)
        blocks = [DesignBlock(tf_idf, values.codes, get_ngram_kinds(self.ngram_hashes))]
        tree_inputs = [tf_idf[:, self.frequent_value_indices].toarray()]
        if self.is_high_cardinality:
            embeddings = _normalize_embeddings(values.embeddings, self.embedding_mean, self.embedding_std)
            blocks.append(DesignBlock(embeddings, values.codes, np.full(embeddings.shape[1], _EMBEDDING_PENALTY_GROUP)))
            tree_inputs += [embeddings @ self.pca_components, np.array([[len(text)] for text in values.texts])]
        return FeaturizedColumn(blocks, np.hstack(tree_inputs, dtype=np.float32)[values.codes])


type Featurizer = NumericFeaturizer | TextFeaturizer


def fit_featurizer(
    values: FeatureValues, is_distinct_row: np.ndarray, max_vocabulary_size: int
) -> tuple[Featurizer, FeaturizedColumn]:
    """Return the featurizer for a feature's training values, and those values featurized.

    Only the rows in the mask `is_distinct_row` count toward the frequency of a value or an n-gram.
    """
    is_numeric = np.isfinite(values.numeric_values[:, 1]).any()
    if is_numeric:
        return NumericFeaturizer(), NumericFeaturizer().transform(values)

    ngrams = HashedNgrams.from_strings(values.texts)
    row_counts = np.bincount(values.codes[is_distinct_row], minlength=len(values.texts))
    is_exposed = find_exposed_values(row_counts)
    is_low_cardinality = np.sum(~is_exposed) <= _MAX_ONE_HOT_VALUES
    vocabulary, idf = fit_vocabulary(ngrams, row_counts, max_vocabulary_size, whole_values_only=is_low_cardinality)

    top_values = np.argsort(-row_counts, kind="stable")[:_MAX_ONE_HOT_VALUES]
    frequent_values = top_values[(row_counts[top_values] >= _MIN_ONE_HOT_ROWS) | is_low_cardinality]
    whole_value_hashes = ngrams.hashes[get_ngram_kinds(ngrams.hashes) == WHOLE_VALUE]
    frequent_value_indices = np.flatnonzero(np.isin(vocabulary, whole_value_hashes[frequent_values]))

    embeddings = values.embeddings[:, :0] if is_low_cardinality else values.embeddings
    if is_exposed.any() and not is_low_cardinality:
        embeddings = np.where(is_exposed[:, None], embeddings[~is_exposed].mean(0), embeddings)
    mean = embeddings.mean(0)
    std = embeddings.std(0) + _EPSILON
    pca_inputs = _normalize_embeddings(embeddings[~find_exposed_values(row_counts, MIN_RARE_VALUES_FOR_PCA)], mean, std)
    eigenvectors = np.linalg.eigh(pca_inputs.T @ pca_inputs).eigenvectors
    pca_components = eigenvectors[:, max(len(eigenvectors) - min(len(pca_inputs), _PCA_COMPONENT_COUNT), 0) :]

    featurizer = TextFeaturizer(vocabulary, idf, frequent_value_indices, mean, std, pca_components)
    return featurizer, featurizer.transform(replace(values, embeddings=embeddings), ngrams)


def _normalize_embeddings(embeddings: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    standardized = (embeddings - mean) / std
    return standardized / (np.linalg.norm(standardized, axis=1, keepdims=True) + _EPSILON)
