"""The features of the baselines (Appendix E.2): numbers, date parts, categories, and e5 embeddings of texts."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import OneHotEncoder
from skrub import DatetimeEncoder, TableVectorizer

from tabnova.benchmark.embeddings import EmbeddingCache

PCA_COMPONENT_COUNT = 30


class E5Featurizer:
    """Converts a table to the inputs of a tree model.

    skrub infers the column types: a column of strings is text if it has at least 40 unique values, and otherwise
    categorical. Text becomes the principal components of its embeddings.
    """

    def __init__(self, embedding_cache: EmbeddingCache, one_hot: bool) -> None:
        self.embedding_cache = embedding_cache
        self.one_hot = one_hot

    def fit(self, X: pd.DataFrame) -> Self:
        """Infer the column types, and fit a PCA to the embeddings of each text column."""
        one_hot_encoder = OneHotEncoder(drop="if_binary", dtype="float32", handle_unknown="ignore", sparse_output=False)
        self.vectorizer = _create_vectorizer(one_hot_encoder if self.one_hot else "passthrough")
        table = self.vectorizer.fit_transform(X)
        self.categorical_columns = [] if self.one_hot else self.vectorizer.kind_to_columns_["low_cardinality"]
        self.pca_by_column = {}
        for name in self.vectorizer.kind_to_columns_["high_cardinality"]:
            embeddings = self.embedding_cache.get_embeddings(_convert_to_strings(table[name]))
            component_count = min(PCA_COMPONENT_COUNT, *embeddings.shape)
            self.pca_by_column[name] = PCA(component_count, random_state=0).fit(embeddings)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return numeric features as floats, and categorical features as strings unless they are one-hot encoded."""
        table = self.vectorizer.transform(X)
        features: list[np.ndarray] = []
        for name in table:
            if name in self.pca_by_column:
                embeddings = self.embedding_cache.get_embeddings(_convert_to_strings(table[name]))
                features.extend(self.pca_by_column[name].transform(embeddings).T)
            elif name in self.categorical_columns:
                features.append(_convert_to_strings(table[name]).to_numpy(object))
            else:
                values = table[name].to_numpy(np.float32, na_value=np.nan)
                features.append(np.where(np.isfinite(values), values, np.nan))
        # The features are numbered, because XGBoost rejects some characters in names.
        return pd.DataFrame({f"x{index}": feature for index, feature in enumerate(features)})


def collect_texts_to_embed(X_train: pd.DataFrame, X_test: pd.DataFrame) -> set[str]:
    """Return the strings that an `E5Featurizer` fitted to `X_train` looks up for the two tables."""
    vectorizer = _create_vectorizer("passthrough").fit(X_train)
    text_columns = vectorizer.kind_to_columns_["high_cardinality"]
    tables = [vectorizer.transform(X_train), vectorizer.transform(X_test)]
    return {text for table in tables for name in text_columns for text in _convert_to_strings(table[name])}


def _create_vectorizer(category_encoder: Any) -> TableVectorizer:
    date_encoder = DatetimeEncoder(add_weekday=True)
    return TableVectorizer(low_cardinality=category_encoder, high_cardinality="passthrough", datetime=date_encoder)


def _convert_to_strings(column: pd.Series) -> pd.Series:
    """Convert values to strings, and missing values to the empty string."""
    return column.astype(object).where(column.notna(), "").map(str).astype(object)
