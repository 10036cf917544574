"""The interface that every member of the ensemble implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tabnova.core.table.verbalize import VerbalizedTable

type Arrays = dict[str, np.ndarray]

# Every imported subclass of Member, by the type name that model files store.
MEMBER_TYPES: dict[str, type[Member]] = {}


@dataclass(frozen=True)
class EncodedBatch:
    """Rows of a verbalized table, with the text encoder's frozen embedding of each of their strings."""

    verbalized_table: VerbalizedTable
    row_indices: np.ndarray
    string_ids: np.ndarray  # sorted
    frozen_embeddings: np.ndarray  # [strings, hidden_size]


class Member(ABC):
    """A fitted predictor whose outputs the ensemble combines.

    A subclass declares its type name in the class statement, `class Kernel(Member, type_name="kernel")`, which
    registers it for loading. The type name and the keys of `to_arrays` are part of the file format.
    """

    type_name: ClassVar[str]

    def __init_subclass__(cls, type_name: str) -> None:
        """Register the subclass in `MEMBER_TYPES`."""
        super().__init_subclass__()
        cls.type_name = type_name
        MEMBER_TYPES[type_name] = cls

    @abstractmethod
    def predict(self, batch: EncodedBatch) -> np.ndarray:
        """Return logits [rows, classes], or standardized values [rows, 1].

        In regression, further columns may hold quantile offsets; see `tabnova.core.model.quantiles`.
        """

    @abstractmethod
    def to_arrays(self) -> Arrays:
        """Return the fitted state, for the model file."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays, feature_count: int) -> Self:
        """Invert `to_arrays`, for a table with `feature_count` features."""
