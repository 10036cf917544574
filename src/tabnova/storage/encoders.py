"""Loading of a BERT text encoder in the format of the `transformers` library."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from tabnova.core.formats.schema import Size
from tabnova.network.config import NetworkConfig
from tabnova.network.encoder import TOKEN_TYPE_COUNT
from tabnova.storage.hub import DEFAULT_ENCODER, resolve_files

_CONFIG_FILES = ("config.json", "tokenizer.json")
ENCODER_FILES = (*_CONFIG_FILES, "model.safetensors")
_REQUIRED_BERT_SETTINGS = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
}

# Patterns of the tensor names of a BertModel, and their stored keys. Other tensors, such as the pooler's, are unused.
_BERT_KEY_PATTERNS = {
    r"embeddings\.word_embeddings\.weight": "words",
    r"embeddings\.position_embeddings\.weight": "positions",
    r"embeddings\.token_type_embeddings\.weight": "segments",
    r"embeddings\.LayerNorm\.(\w+)": r"norm.\1",
    r"encoder\.layer\.(\d+)\.attention\.self\.(.+)": r"layers.\1.attention.\2",
    r"encoder\.layer\.(\d+)\.attention\.output\.dense\.(\w+)": r"layers.\1.attention.out.\2",
    r"encoder\.layer\.(\d+)\.attention\.output\.LayerNorm\.(\w+)": r"layers.\1.attention_norm.\2",
    r"encoder\.layer\.(\d+)\.intermediate\.dense\.(\w+)": r"layers.\1.mlp.up.\2",
    r"encoder\.layer\.(\d+)\.output\.dense\.(\w+)": r"layers.\1.mlp.down.\2",
    r"encoder\.layer\.(\d+)\.output\.LayerNorm\.(\w+)": r"layers.\1.mlp_norm.\2",
}


class _BertConfig(msgspec.Struct):
    """The keys of `config.json` that give the architecture, with the defaults of `transformers.BertConfig`."""

    vocab_size: Size = 30522
    hidden_size: Size = 768
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 12
    intermediate_size: Size = 3072
    max_position_embeddings: Size = 512
    layer_norm_eps: float = 1e-12


@dataclass(frozen=True)
class PretrainedEncoder:
    """The contents of an encoder's files."""

    name: str
    config: NetworkConfig
    tokenizer_json: str
    state_dict: dict[str, Tensor]  # by stored key


def load_encoder(name: str | Path | None, preset: NetworkConfig) -> PretrainedEncoder:
    """Load an encoder from a directory or the hub. Its config is `preset` with the encoder's sizes.

    None is the default encoder.
    """
    name = str(name or DEFAULT_ENCODER)
    config_path, tokenizer_path, weights_path = resolve_files(name, "encoder", ENCODER_FILES)
    with report_invalid_encoder(name):
        config = _read_bert_config(config_path, preset)
        tokenizer_json = tokenizer_path.read_text("utf-8")
        return PretrainedEncoder(name, config, tokenizer_json, convert_bert_state_dict(load_file(weights_path)))


def load_encoder_config(name: str | Path | None, preset: NetworkConfig) -> tuple[NetworkConfig, str]:
    """Return `preset` with the encoder's sizes, and the tokenizer's JSON, without downloading the weights."""
    name = str(name or DEFAULT_ENCODER)
    config_path, tokenizer_path = resolve_files(name, "encoder", _CONFIG_FILES)
    with report_invalid_encoder(name):
        return _read_bert_config(config_path, preset), tokenizer_path.read_text("utf-8")


def convert_bert_state_dict(state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors of a BertModel in fp32, by the stored keys of `TextEncoder`."""
    tensors = {
        match.expand(key_template): tensor.float()
        for name, tensor in state_dict.items()
        for pattern, key_template in _BERT_KEY_PATTERNS.items()
        if (match := re.fullmatch(pattern, _normalize_tensor_name(name)))
    }
    if "segments" in tensors and len(tensors["segments"]) != TOKEN_TYPE_COUNT:
        tensors["segments"] = tensors["segments"][:1].repeat(TOKEN_TYPE_COUNT, 1)  # only the first type is used
    return tensors


def _normalize_tensor_name(name: str) -> str:
    """Remove the prefix of a model with a task head, and replace TensorFlow's names of the LayerNorm parameters."""
    return name.removeprefix("bert.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


@contextmanager
def report_invalid_encoder(name: str) -> Iterator[None]:
    """Add the encoder's name to validation errors."""
    try:
        yield
    except (ValueError, SafetensorError) as error:
        raise ValueError(f"Cannot use the text encoder {name!r}: {error}. It must be an intact BERT model.") from error


def _read_bert_config(path: Path, preset: NetworkConfig) -> NetworkConfig:
    document = json.loads(path.read_bytes())
    for setting, expected in _REQUIRED_BERT_SETTINGS.items():
        if isinstance(document, dict) and document.get(setting, expected) != expected:
            raise ValueError(f"its {setting} is {document[setting]!r}, not {expected!r}")
    bert_config = msgspec.convert(document, _BertConfig)
    hidden_size = bert_config.hidden_size
    return replace(
        preset,
        vocab_size=bert_config.vocab_size,
        hidden_size=hidden_size,
        encoder_layers=bert_config.num_hidden_layers,
        encoder_heads=bert_config.num_attention_heads,
        encoder_intermediate_size=bert_config.intermediate_size,
        max_positions=bert_config.max_position_embeddings,
        encoder_norm_eps=bert_config.layer_norm_eps,
        tuned_layers=min(preset.tuned_layers, bert_config.num_hidden_layers),
        max_tokens=min(preset.max_tokens, bert_config.max_position_embeddings),
        interaction_heads=max(count for count in range(1, preset.interaction_heads + 1) if hidden_size % count == 0),
    )
