"""The starting point of fine-tuning."""

from dataclasses import dataclass, field
from typing import Any

from tabnova.network.model import Network
from tabnova.network.tokenizer import Tokenizer

# One pretraining run: its `tables`, its `settings` and its progress.
type PretrainingRecord = dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    """A network without table-specific parameters, its tokenizer, and the runs that pretrained it."""

    network: Network
    tokenizer: Tokenizer
    is_pretrained: bool
    pretraining_records: list[PretrainingRecord] = field(default_factory=list)
