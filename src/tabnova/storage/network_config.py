"""Conversions between the network's config and its stored record."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tabnova.core.formats.schema import NetworkRecord
from tabnova.network.config import NetworkConfig


def serialize_config(config: NetworkConfig) -> NetworkRecord:
    """Return the record of a config."""
    return NetworkRecord(
        vocab_size=config.vocab_size,
        width=config.hidden_size,
        encoder_layers=config.encoder_layers,
        encoder_heads=config.encoder_heads,
        encoder_hidden=config.encoder_intermediate_size,
        positions=config.max_positions,
        encoder_norm_eps=config.encoder_norm_eps,
        tuned_layers=config.tuned_layers,
        max_tokens=config.max_tokens,
        wording=config.wording,
        numeric_channels=config.numeric_channels,
        fusion=config.fusion,
        interaction_layers=config.interaction_layers,
        interaction_heads=config.interaction_heads,
        centre_text=config.center_text,
        final_norm=config.use_final_norm,
        table_layers=config.use_table_layers,
        spread_head=config.use_quantile_head,
        number_words=config.number_words,
        contrast_classes=config.contrast_classes,
        value_bins=config.histogram_bins,
        similarity_head=config.use_similarity_head,
    )


def deserialize_config(record: NetworkRecord) -> NetworkConfig:
    """Invert `serialize_config`."""
    return NetworkConfig(
        vocab_size=record.vocab_size,
        hidden_size=record.width,
        encoder_layers=record.encoder_layers,
        encoder_heads=record.encoder_heads,
        encoder_intermediate_size=record.encoder_hidden,
        max_positions=record.positions,
        encoder_norm_eps=record.encoder_norm_eps,
        tuned_layers=record.tuned_layers,
        max_tokens=record.max_tokens,
        wording=record.wording,
        numeric_channels=record.numeric_channels,
        fusion=record.fusion,
        interaction_layers=record.interaction_layers,
        interaction_heads=record.interaction_heads,
        center_text=record.centre_text,
        use_final_norm=record.final_norm,
        use_table_layers=record.table_layers,
        use_quantile_head=record.spread_head,
        number_words=record.number_words,
        contrast_classes=record.contrast_classes,
        histogram_bins=record.value_bins,
        use_similarity_head=record.similarity_head,
    )


def override_config(config: NetworkConfig, overrides: Mapping[str, Any]) -> NetworkConfig:
    """Return `config` with `overrides`, which are named by their stored keys, as `--set` names them."""
    return deserialize_config(msgspec.structs.replace(serialize_config(config), **overrides))
