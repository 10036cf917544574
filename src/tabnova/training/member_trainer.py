"""The interface between the fit pipeline and the trainer of an ensemble member."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tabnova.core.members.base import Member
from tabnova.core.utils.deadline import Deadline
from tabnova.inference.runner import NetworkRunner
from tabnova.training.preprocessing import DataSubset


@dataclass(frozen=True)
class TrainingContext:
    """What the trainers of one fit share."""

    train: DataSubset
    # Its rows are shuffled, so that any prefix is a random sample. There may be none.
    validation: DataSubset
    # The runners cache the encoder's frozen hidden states. They are one object unless the user passed X_val.
    train_runner: NetworkRunner
    validation_runner: NetworkRunner
    rng: np.random.Generator

    @property
    def has_user_validation(self) -> bool:
        """Whether the validation rows are the user's `X_val`, on which no member may be trained."""
        return self.validation_runner is not self.train_runner


@dataclass(frozen=True)
class TrainedMember:
    """A member, with the outputs from which its ensemble weight is fitted."""

    member: Member
    # The outputs on a prefix of the context's validation rows, from a model that was not trained on them.
    # None marks a member whose training did not finish; it is used only if no other member's did.
    validation_outputs: np.ndarray | None
    train_row_count: int | None = None  # the number of training rows that it has seen; None means all


class MemberTrainer(ABC):
    """Trains one member of the ensemble."""

    def __init__(self, context: TrainingContext) -> None:
        self.context = context

    @staticmethod  # noqa: B027
    def import_libraries() -> None:
        """Import what `fit` would import lazily, so that a cold start does not take the member's share of the time."""

    @abstractmethod
    def fit(self, deadline: Deadline) -> TrainedMember:
        """Train the member. `deadline` is that of the whole fit; `tabnova.training.budget` has the fractions to use."""

    def get_partial_result(self) -> TrainedMember | None:
        """Return the best member so far after a KeyboardInterrupt in `fit`, if there is one."""
        return None
