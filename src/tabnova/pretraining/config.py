"""The settings of a pretraining run. The field names are the keys of `--set` and of a checkpoint's record."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta
from msgspec.structs import fields, replace

from tabnova.core.formats.schema import NetworkRecord
from tabnova.core.utils.messages import format_values

# The settings of the network's architecture that do not follow from its encoder.
NETWORK_SETTINGS = ("tuned_layers", "number_words", "numeric_channels", "fusion", "interaction_layers", "wording")

Count = Annotated[int, Meta(ge=0)]
PositiveCount = Annotated[int, Meta(ge=1)]
PositiveFloat = Annotated[float, Meta(gt=0)]
NonNegativeFloat = Annotated[float, Meta(ge=0)]
Probability = Annotated[float, Meta(ge=0, lt=1)]


class PretrainingConfig(msgspec.Struct, frozen=True):
    """The defaults follow Appendix B.1 of the paper."""

    # Limits on each table
    table_rows: PositiveCount = 300_000
    columns: PositiveCount = 200  # features of each task, chosen at random
    tokens: PositiveCount = 512  # of each string
    validation_rows: PositiveCount = 1_000  # and never more than 5% of the table

    # Sampling
    epoch_rows: PositiveCount = 2_048  # of each task
    textless_weight: Annotated[float, Meta(gt=0, le=1)] = 1.0  # multiplies that count in a table without free text
    table_balance: NonNegativeFloat = 0.0  # divides it by the table's number of tasks, raised to this power
    batch_size: PositiveCount = 32  # rows of one task
    batches: PositiveCount = 4  # in an update, over all processes
    epochs: PositiveCount = 50  # unless there is a budget of rows or time
    patience: PositiveCount = 3

    # Targets
    max_classes: Annotated[int, Meta(ge=2)] = 500  # with more, a batch chooses among the classes of its own rows
    masked_fraction: Probability = 0.0  # of the batches predict a random feature
    augmentation: bool = False  # reworded targets, subsets of features and irrelevant features
    similarity_head: bool = False  # add one to a network that lacks it

    # Optimization
    trainable_layers: Count | None = None  # the encoder's top layers; None is the network's tuned_layers
    text_batches: Count | None = None  # the batches of an update that train the encoder; None is all
    learning_rate: PositiveFloat = 5e-5
    encoder_pace: PositiveFloat = 1.0  # multiplies the learning rate of the encoder's top layer
    layer_decay: PositiveFloat = 1.0  # multiplies it again for each layer below
    muon_rate: NonNegativeFloat = 0.0  # if not 0, Muon replaces AdamW for the large matrices outside the encoder
    weight_decay: NonNegativeFloat = 1e-3
    dropout: Probability = 0.1
    feature_dropout: Probability = 0.0


_COMPACT_RECIPE = PretrainingConfig(
    columns=24,
    tokens=128,
    validation_rows=32,
    epoch_rows=1_024,
    textless_weight=0.3,
    table_balance=0.5,
    batch_size=12,
    batches=16,
    epochs=6,
    max_classes=16,
    masked_fraction=0.2,
    augmentation=True,
    similarity_head=True,
    learning_rate=3e-4,
    encoder_pace=0.5,
    weight_decay=0.05,
    dropout=0.0,
)
RECIPES = {
    "compact": _COMPACT_RECIPE,
    "large": replace(
        _COMPACT_RECIPE,
        epoch_rows=6_000,
        batch_size=16,
        batches=80,
        epochs=3,
        trainable_layers=12,
        learning_rate=5e-4,
        encoder_pace=0.3,
        layer_decay=0.9,
    ),
    "paper": PretrainingConfig(),
}


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Validate the values of `--set`, and return those of the recipe and those of the network."""
    types = {field.name: field.type for field in fields(PretrainingConfig)}
    types |= {field.name: field.type for field in fields(NetworkRecord) if field.name in NETWORK_SETTINGS}
    recipe_settings: dict[str, Any] = {}
    network_settings: dict[str, Any] = {}
    for name, value in settings.items():
        if name not in types:
            raise ValueError(f"Pretraining has no setting {name!r}. Choose from {format_values(types, len(types))}.")
        if get_origin(types[name]) is Literal and value not in get_args(types[name]):
            raise ValueError(
                f"The setting {name} must be one of {format_values(get_args(types[name]))}, but is {value!r}."
            )
        try:
            converted = msgspec.convert(value, types[name])
        except msgspec.ValidationError as error:
            raise ValueError(f"The setting {name} cannot be {value!r}: {error}. See docs/pretraining.md.") from error
        (network_settings if name in NETWORK_SETTINGS else recipe_settings)[name] = converted
    return recipe_settings, network_settings
