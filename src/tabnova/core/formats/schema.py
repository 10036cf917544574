"""The JSON records of model files and checkpoints, in the current format.

The field names are the stored keys, so they must not follow renames of the runtime classes. Any change that an
earlier release would misread needs a new `FORMAT_VERSION` and a step in `migrations`.
"""

import json
from typing import Annotated, Any, Literal

import msgspec

FORMAT_VERSION = 4

# The upper bound keeps the product of any two sizes within the range of a tensor's element count.
type Size = Annotated[int, msgspec.Meta(ge=1, le=2**26)]
type Count = Annotated[int, msgspec.Meta(ge=0)]
type Pair = Annotated[list[float], msgspec.Meta(min_length=2, max_length=2)]
type Metrics = dict[str, int | float | None]  # NaN is stored as null


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """The base class of stored records."""


class NetworkRecord(Record):
    """The network's architecture. The default of a field describes the networks saved before it was added."""

    vocab_size: Size
    width: Size
    encoder_layers: Count
    encoder_heads: Size
    encoder_hidden: Size
    positions: Size
    encoder_norm_eps: float
    tuned_layers: int
    max_tokens: Size
    wording: Literal["paper", "short", "original", "v1.1"]
    numeric_channels: Literal["z", "rich", "v1.1"]
    fusion: Literal["attention", "gated", "concatenation", "multiplication", "sum"]
    interaction_layers: int
    interaction_heads: Size
    centre_text: bool
    final_norm: bool
    table_layers: bool
    spread_head: bool = False
    number_words: Literal["usual", "name", "bin", "full"] = "usual"
    contrast_classes: bool = False
    value_bins: Count = 0
    similarity_head: bool = False


class NumericStatsRecord(Record):
    """The distribution of one numeric feature."""

    edges: list[float]
    knots: list[float]
    ranks: list[float]
    plain: Pair
    robust: Pair
    integer: bool = False
    interpolated_edges: list[float] = []


class ColumnRecord(Record):
    """The type, format and statistics of one column. The default of a field describes the files that lack it."""

    name: str
    kind: str
    missing: Count
    unreadable: Count
    distinct: Count
    reason: str
    decimal: str
    unit: str
    date_order: str | None
    yes_no: bool
    code_digits: Count
    scales: dict[str, NumericStatsRecord]
    thousands_separator: bool = True
    decimal_assumed: bool = False
    multipliers: bool = False
    date_separator: str = ""
    time_zone: str | None = None
    two_digit_years: bool = False
    max_two_digit_year: Annotated[int, msgspec.Meta(ge=-(10**12), le=10**12)] = 2068
    category_hashes: list[int] = []


class TableRecord(Record):
    """The columns of the training table."""

    columns: list[ColumnRecord]
    rows: Count
    named: bool
    missing_values: list[str]


class TargetTransformRecord(Record):
    """The arcsinh transform of a heavy-tailed regression target."""

    origin: float
    width: float
    fitted_range: Pair
    knots: list[float]
    bias_coefficients: list[float]
    variances: list[float]
    variance_scale: float


class ClassificationRecord(Record, tag_field="task", tag="classification"):
    """A classification target."""

    name: str
    classes: dict[str, Any]  # an array, as `values` encodes it


class RegressionRecord(Record, tag_field="task", tag="regression"):
    """A regression target."""

    name: str
    non_negative: bool
    mean: float
    std: float
    transform: TargetTransformRecord | None
    column: ColumnRecord | None = None


class ExtrapolationRecord(Record):
    """The range of each feature's z-scores at fit, and the slope of a regression target over it."""

    minimums: list[float]
    maximums: list[float]
    slopes: list[float]


class MemberRecord(Record):
    """One ensemble member. The keys of its arrays start with `members.<name>.`."""

    name: str
    type: str
    weight: float
    validation: Metrics


class ModelRecord(Record):
    """The `model.json` of a model file."""

    format: int
    written_by: str
    parameters: dict[str, Any]  # as `values` encodes them
    target: ClassificationRecord | RegressionRecord
    schema: TableRecord
    network: NetworkRecord
    members: Annotated[list[MemberRecord], msgspec.Meta(min_length=1)]
    prior: list[float]
    quantile_calibration: list[float] | None
    history: list[Metrics]
    validation: Metrics
    probability_floors: list[float] = []
    extrapolation: ExtrapolationRecord | None = None


class CheckpointRecord(Record):
    """The `tabnova.json` of a checkpoint."""

    format: int
    network: NetworkRecord
    pretraining: list[dict[str, Any]] = []


class BundledCheckpointRecord(Record):
    """The `base.json` of the checkpoint in the package."""

    format: int
    encoder: str  # the hash of the text encoder's weights
    network: NetworkRecord
    pretraining: list[dict[str, Any]]


def encode_record(record: Record, indent: int | None = None) -> str:
    """Return the record as JSON.

    The standard library's encoder is used because parameters and labels may hold infinities, NaN and lone surrogates.
    """
    return json.dumps(msgspec.to_builtins(record), indent=indent)
