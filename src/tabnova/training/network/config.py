"""The hyperparameters of network training, and their defaults for each kind of network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

from tabnova.core.utils.messages import format_values
from tabnova.network.config import NetworkConfig
from tabnova.network.trainable import COMPONENTS, TuningMode

# The default epoch count is _EPOCH_SCALE / sqrt(rows), limited by the tokens of the whole fit and then to this range.
_EPOCH_SCALE = 270
_MAX_TOTAL_TOKENS = 1_200_000
_MIN_EPOCHS = 3
_MAX_EPOCHS = 20


@dataclass(frozen=True)
class TrainingConfig:
    """Hyperparameters of the optimizer and the training loop. All learning rates are peak values."""

    tuning_modes: Mapping[str, TuningMode]  # by component
    learning_rate: float  # of the fully tuned parameters
    lora_learning_rate: float = 1e-3
    table_learning_rate: float = 5e-3  # of the table-specific layers
    lora_rank: int = 32
    weight_decay: float = 1e-3
    dropout: float = 0.1
    feature_dropout: float = 0.0
    shrink_pretrained: bool = False  # see shrink_pretrained_weights
    batch_size: int = 128
    max_epochs: int | None = 50
    patience: int = 5
    min_early_stopping_rows: int = 0  # with fewer validation rows, all epochs run and the last is kept

    def compute_epoch_count(self, row_count: int, tokens_per_row: float) -> int:
        """Return `max_epochs`, or a default that is higher for small tables and lower for long or wide rows."""
        if self.max_epochs is not None:
            return self.max_epochs
        epochs = min(_EPOCH_SCALE / math.sqrt(row_count), _MAX_TOTAL_TOKENS / (row_count * tokens_per_row), _MAX_EPOCHS)
        return max(round(epochs), _MIN_EPOCHS)

    def apply_overrides(
        self, tuning: str | Mapping[str, str] | None, learning_rate: float | None, **overrides: Any
    ) -> Self:
        """Return the config with the estimator's parameters applied. A value of None keeps the default.

        `learning_rate` sets the rate of the adapters if there are any, and otherwise that of the fully tuned
        parameters. The other rates are scaled by the same factor.
        """
        requested_modes = dict.fromkeys(COMPONENTS, tuning) if isinstance(tuning, str) else dict(tuning or {})
        if not (set(requested_modes) <= set(COMPONENTS) and set(requested_modes.values()) <= set(_TUNING_MODES)):
            raise ValueError(
                f"tuning must be one of {format_values(_TUNING_MODES)}, or a dict from a component "
                f"({format_values(COMPONENTS)}) to one of those, but is {tuning!r}."
            )
        tuning_modes: dict[str, Any] = {**self.tuning_modes, **requested_modes}
        reference_rate = self.lora_learning_rate if "lora" in tuning_modes.values() else self.learning_rate
        factor = 1.0 if learning_rate is None else learning_rate / reference_rate
        overrides = {name: value for name, value in overrides.items() if value is not None}
        if overrides.keys() & {"max_epochs", "patience"}:
            overrides["min_early_stopping_rows"] = 0
        return replace(
            self,
            tuning_modes=tuning_modes,
            learning_rate=self.learning_rate * factor,
            lora_learning_rate=self.lora_learning_rate * factor,
            table_learning_rate=self.table_learning_rate * factor,
            **overrides,
        )


_TUNING_MODES = get_args(TuningMode)
_ALL_FULL: dict[str, TuningMode] = dict.fromkeys(COMPONENTS, "full")
_ALL_LORA: dict[str, TuningMode] = dict.fromkeys(COMPONENTS, "lora")

# These two follow Appendix B.2 of the paper.
PAPER_FULL_TRAINING = TrainingConfig(_ALL_FULL, learning_rate=2.5e-5)
PAPER_LORA_TRAINING = replace(PAPER_FULL_TRAINING, tuning_modes={**_ALL_LORA, "numeric": "frozen"})
COMPACT_TRAINING = TrainingConfig(
    {**_ALL_FULL, "encoder": "lora"},
    learning_rate=2e-4,
    dropout=0.0,
    feature_dropout=0.05,
    batch_size=32,
    max_epochs=None,
    patience=4,
    min_early_stopping_rows=50,
)
# At the rates above, pretrained tabular layers overfit a small table before the encoder's adapters have converged.
COMPACT_PRETRAINED_TRAINING = replace(
    COMPACT_TRAINING, learning_rate=1e-4, lora_learning_rate=2e-3, feature_dropout=0.1, shrink_pretrained=True
)
# A network with a similarity head already predicts from the class names, and shrinking its weights would undo that.
COMPACT_ZERO_SHOT_TRAINING = replace(COMPACT_PRETRAINED_TRAINING, shrink_pretrained=False)


def get_default_training_config(config: NetworkConfig, is_pretrained: bool) -> TrainingConfig:
    """Return the defaults for fine-tuning a network."""
    if config.use_table_layers and config.use_similarity_head:
        return COMPACT_ZERO_SHOT_TRAINING
    if config.use_table_layers:
        return COMPACT_PRETRAINED_TRAINING if is_pretrained else COMPACT_TRAINING
    return PAPER_LORA_TRAINING if is_pretrained else PAPER_FULL_TRAINING
