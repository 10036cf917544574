"""The hyperparameters of the network's architecture, and their presets."""

from dataclasses import dataclass, fields
from typing import Literal, get_args


@dataclass(frozen=True)
class NetworkConfig:
    """The architecture of a network. The defaults are those of the paper's Appendix A, with e5-small-v2.

    A new field also needs one in `NetworkRecord`, with a default that leaves previously saved networks unchanged.
    """

    # The BERT encoder.
    vocab_size: int = 30522
    hidden_size: int = 384
    encoder_layers: int = 12
    encoder_heads: int = 12
    encoder_intermediate_size: int = 1536
    max_positions: int = 512
    encoder_norm_eps: float = 1e-12

    tuned_layers: int = 6  # the number of encoder layers, counted from the last, that can be trained
    max_tokens: int = 512  # per string
    # The verbalizer preset. "original" and "v1.1" are for the TabSTAR authors' checkpoints.
    wording: Literal["paper", "short", "original", "v1.1"] = "paper"
    # What a numeric cell's string contains (the paper's section 6): only the column name ("name"), also the value's
    # bin ("bin"), or also the bin's quantile range ("full"). "usual" is the default of the verbalizer preset.
    number_words: Literal["usual", "name", "bin", "full"] = "usual"
    # "z" is the clipped z-score. "rich" adds its arcsinh, the rank, a piecewise-linear encoding and a missing flag.
    numeric_channels: Literal["z", "rich", "v1.1"] = "z"
    fusion: Literal["attention", "gated", "concatenation", "multiplication", "sum"] = "attention"
    interaction_layers: int = 6
    interaction_heads: int = 6
    center_text: bool = False  # whether text embeddings are layer-normalized after `text_mean` is subtracted
    use_final_norm: bool = False  # whether the interaction layers end with a layer norm
    # Whether each class token's normalized difference from the mean class token is added to it.
    contrast_classes: bool = False
    # Whether fine-tuning adds table-specific parameters; see TableLayers.
    use_table_layers: bool = False
    # Whether regression also predicts quantiles; see quantile_head.py.
    use_quantile_head: bool = False
    # If not 0, the value head's output is averaged with the mean of a histogram of this many bins, as in v1.1.
    histogram_bins: int = 0
    # Whether class logits include a bilinear similarity between each class token and the row's pooled features.
    use_similarity_head: bool = False

    def __post_init__(self) -> None:
        """Validate the fields."""
        for field in fields(self):
            choices = get_args(field.type)
            value = getattr(self, field.name)
            if choices and value not in choices:
                raise ValueError(f"{field.name} must be one of {choices}, but is {value!r}")
        if not 0 <= self.tuned_layers <= self.encoder_layers:
            raise ValueError(f"tuned_layers must be from 0 to {self.encoder_layers}, but is {self.tuned_layers}")
        if self.interaction_layers < 1:
            raise ValueError(f"interaction_layers must be at least 1, but is {self.interaction_layers}")
        if (self.wording == "v1.1") != (self.numeric_channels == "v1.1"):
            raise ValueError(
                "wording and numeric_channels must both be 'v1.1' if either is, "
                f"but are {self.wording!r} and {self.numeric_channels!r}"
            )


PAPER_CONFIG = NetworkConfig()
COMPACT_CONFIG = NetworkConfig(
    tuned_layers=3,
    max_tokens=256,
    wording="short",
    numeric_channels="rich",
    fusion="gated",
    interaction_layers=3,
    center_text=True,
    use_final_norm=True,
    contrast_classes=True,
    use_table_layers=True,
    use_quantile_head=True,
)
