"""Loading and saving of the network that a fit starts from, which the `base` parameter names."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from tabnova.core.formats.migrations import migrate_checkpoint
from tabnova.core.formats.schema import FORMAT_VERSION, CheckpointRecord, encode_record
from tabnova.core.utils.atomic import write_atomically
from tabnova.core.utils.messages import format_values
from tabnova.network.checkpoint import Checkpoint, PretrainingRecord
from tabnova.network.config import COMPACT_CONFIG, PAPER_CONFIG, NetworkConfig
from tabnova.network.model import Network
from tabnova.network.tokenizer import Tokenizer
from tabnova.storage.bundled import load_bundled_checkpoint
from tabnova.storage.encoders import PretrainedEncoder, load_encoder, load_encoder_config, report_invalid_encoder
from tabnova.storage.hub import resolve_files
from tabnova.storage.network_config import deserialize_config, override_config, serialize_config
from tabnova.storage.tabstar_import import TABSTAR_FILES, convert_tabstar_checkpoint
from tabnova.storage.tensor_keys import assign_stored_tensors, get_stored_tensors
from tabnova.storage.weights import build_network, downcast_lossless

NETWORK_PRESETS = {"default": COMPACT_CONFIG, "scratch": COMPACT_CONFIG, "paper": PAPER_CONFIG}
CHECKPOINT_FILES = ("tabnova.json", "tokenizer.json", "weights.safetensors")
_MAX_CAUSE_LENGTH = 200


class _CheckpointContents(NamedTuple):
    config: NetworkConfig
    state_dict: dict[str, torch.Tensor]
    pretraining_records: list[PretrainingRecord]
    tokenizer_json: str


def load_checkpoint(
    name: str | Path,
    encoder: str | Path | None,
    max_tokens: int | None,
    generator: torch.Generator,
    config_overrides: Mapping[str, Any] | None = None,
) -> Checkpoint:
    """Load a pretrained checkpoint, or initialize a preset's tabular layers from `generator`.

    `name` is a key of `NETWORK_PRESETS`, a directory or a hub id. `config_overrides` are named by their stored keys,
    and are allowed only for a network that is not pretrained.
    """
    if name in NETWORK_PRESETS:
        pretrained_encoder = load_encoder(encoder, NETWORK_PRESETS[str(name)])
        bundled = load_bundled_checkpoint(pretrained_encoder) if name == "default" else None
        if bundled is None:
            config = _apply_max_tokens(override_config(pretrained_encoder.config, config_overrides or {}), max_tokens)
            return _initialize_checkpoint(config, pretrained_encoder, generator)
        contents = _CheckpointContents(*bundled, pretrained_encoder.tokenizer_json)
    elif Path(name).is_dir() or "/" in str(name):
        contents = _read_checkpoint(str(name), encoder)
    else:
        raise ValueError(
            f"base must be one of {format_values(NETWORK_PRESETS)}, a checkpoint directory or a hub id, "
            f"but is {name!r}."
        )
    if config_overrides:
        raise ValueError(
            f"The base {str(name)!r} is pretrained, so {format_values(config_overrides)} is fixed. Add --base scratch."
        )
    config = _apply_max_tokens(contents.config, max_tokens)
    with _report_invalid_checkpoint(name):
        network = build_network(config, contents.state_dict)
        tokenizer = Tokenizer(contents.tokenizer_json, config.max_tokens)
    return Checkpoint(network, tokenizer, is_pretrained=True, pretraining_records=contents.pretraining_records)


def save_checkpoint(checkpoint: Checkpoint, directory: Path) -> None:
    """Write a checkpoint, without any table-specific layers. Each file is replaced atomically."""
    directory.mkdir(parents=True, exist_ok=True)
    record_path, tokenizer_path, weights_path = (directory / file_name for file_name in CHECKPOINT_FILES)
    record = CheckpointRecord(
        format=FORMAT_VERSION,
        network=serialize_config(checkpoint.network.config),
        pretraining=checkpoint.pretraining_records,
    )
    with write_atomically(record_path) as temporary_path:
        temporary_path.write_text(encode_record(record, indent=1), "utf-8")
    with write_atomically(tokenizer_path) as temporary_path:
        temporary_path.write_text(checkpoint.tokenizer.tokenizer_json, "utf-8")
    # The weights are written last, so that the record always lists every table that they were trained on.
    tensors = get_stored_tensors(checkpoint.network)
    tensors = {key: tensor for key, tensor in tensors.items() if not key.startswith("table.")}
    with write_atomically(weights_path) as temporary_path:
        save_file(downcast_lossless(tensors), temporary_path)


def _initialize_checkpoint(config: NetworkConfig, encoder: PretrainedEncoder, generator: torch.Generator) -> Checkpoint:
    network = Network(config)
    try:
        assign_stored_tensors(network.encoder, encoder.state_dict)
    except ValueError as error:
        raise ValueError(
            f"The weights of the encoder {encoder.name!r} do not match its config.json: {error}. Download it again."
        ) from error
    network.initialize_tabular_layers(generator)
    return Checkpoint(network, _create_encoder_tokenizer(encoder, config), is_pretrained=False)


def _create_encoder_tokenizer(encoder: PretrainedEncoder, config: NetworkConfig) -> Tokenizer:
    with report_invalid_encoder(encoder.name):
        tokenizer = Tokenizer(encoder.tokenizer_json, config.max_tokens)
        if (max_id := tokenizer.find_max_token_id()) >= config.vocab_size:
            raise ValueError(f"its tokenizer.json has the token id {max_id}, but its vocab_size is {config.vocab_size}")
    return tokenizer


def _read_checkpoint(name: str, encoder: str | Path | None) -> _CheckpointContents:
    paths = resolve_files(name, "base", CHECKPOINT_FILES, TABSTAR_FILES)
    if len(paths) == len(TABSTAR_FILES):
        # These checkpoints hold the encoder's weights, but neither its sizes nor its tokenizer.
        paper_config, tokenizer_json = load_encoder_config(encoder, PAPER_CONFIG)
        with _report_invalid_checkpoint(name):
            config, state_dict = convert_tabstar_checkpoint(paths[0], paths[1], paper_config)
        return _CheckpointContents(config, state_dict, [{"tables": [], "authors": True}], tokenizer_json)
    if encoder is not None:
        raise ValueError(f"The base {name!r} has its own text encoder. With encoder=, use base='scratch'.")
    record_path, tokenizer_path, weights_path = paths
    with _report_invalid_checkpoint(name):
        record = migrate_checkpoint(json.loads(record_path.read_bytes()))
        config = deserialize_config(record.network)
        return _CheckpointContents(
            config, load_file(weights_path), record.pretraining, tokenizer_path.read_text("utf-8")
        )


@contextmanager
def _report_invalid_checkpoint(name: str | Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
        raise ValueError(f"Cannot use the checkpoint {str(name)!r}: {cause}") from error


def _apply_max_tokens(config: NetworkConfig, max_tokens: int | None) -> NetworkConfig:
    if max_tokens is not None and max_tokens > config.max_positions:
        raise ValueError(f"max_tokens is {max_tokens}, past this encoder's limit of {config.max_positions}. Lower it.")
    return replace(config, max_tokens=int(max_tokens or config.max_tokens))
