"""Conversion of the checkpoints of the authors' package, `tabstar` 1.2.2, to a config and tensors of `Network`."""

import json
import re
from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from tabnova.network.config import NetworkConfig
from tabnova.storage.encoders import convert_bert_state_dict

TABSTAR_FILES = ("config.json", "model.safetensors")
_ENCODER_PREFIX = "text_encoder."

# Substitutions from their tensor names to stored keys, applied in order.
# The first two are specific to the original format, and the next three to v1.1.
_KEY_SUBSTITUTIONS = [
    (r"^numerical_fusion\.scalar_embedder", "numeric"),
    (r"^numerical_fusion\.fusion_block", "fusion.block"),
    (r"^numerical_encoder\.scalar_embedder", "numeric"),
    (r"^fusion\.ln_text", "fusion.text_norm"),
    (r"^fusion\.ln_num", "fusion.number_norm"),
    (r"^reg_head\.dist_head\.layers", "histogram_head"),
    (r"^reg_head(\.scalar_head)?\.layers", "value_head"),
    (r"^cls_head\.layers", "class_head"),
    (r"^tabular_encoder\.encoder\.layers", "interaction"),
    (r"^(numeric|\w+_head)\.0\.", r"\1.up."),
    (r"^(numeric|\w+_head)\.[23]\.", r"\1.down."),
    (r"self_attn\.out_proj", "attention.out"),
    (r"\.linear1", ".mlp.up"),
    (r"\.linear2", ".mlp.down"),
    (r"\.norm1", ".attention_norm"),
    (r"\.norm2", ".mlp_norm"),
]


def convert_tabstar_checkpoint(
    config_path: Path, weights_path: Path, paper_config: NetworkConfig
) -> tuple[NetworkConfig, dict[str, Tensor]]:
    """Return the checkpoint's config and its tensors by stored key. `paper_config` has the text encoder's sizes."""
    document = json.loads(config_path.read_bytes())
    source_tensors = load_file(weights_path)
    if not isinstance(document, dict) or document.get("model_type") != "tabstar":
        raise ValueError("it is no checkpoint of tabnova or TabSTAR. To use a text encoder, pass it as encoder=.")
    bert_tensors = {}
    tensors: dict[str, Tensor] = {}
    for name, tensor in source_tensors.items():
        if _ENCODER_PREFIX in name:
            bert_tensors[name.removeprefix(_ENCODER_PREFIX)] = tensor
        else:
            tensors |= _convert_tabular_tensor(name, tensor)
    tensors |= {f"encoder.{key}": tensor for key, tensor in convert_bert_state_dict(bert_tensors).items()}
    tensors["text_mean"] = tensors["encoder.norm.bias"].new_zeros(paper_config.hidden_size)
    if "fusion.text_weight" not in tensors:
        return replace(paper_config, wording="original"), tensors

    # v1.1 multiplies the normalized text by a scalar, which is folded into the layer norm.
    text_weight = tensors.pop("fusion.text_weight")
    for key in ("fusion.text_norm.weight", "fusion.text_norm.bias"):
        tensors[key] = tensors[key] * text_weight
    config = replace(
        paper_config,
        wording="v1.1",
        numeric_channels="v1.1",
        fusion="sum",
        tuned_layers=document["unfreeze_layers"],
        interaction_layers=document["interaction_layers"],
        histogram_bins=document["reg_dist_bins"],
    )
    return config, tensors


def _convert_tabular_tensor(name: str, tensor: Tensor) -> dict[str, Tensor]:
    """Rename a tensor. torch's packed attention projection is split into the query, key and value projections."""
    for pattern, replacement in _KEY_SUBSTITUTIONS:
        name = re.sub(pattern, replacement, name)
    prefix, is_packed, suffix = name.partition("self_attn.in_proj_")
    if not is_packed:
        return {name: tensor.float()}
    chunks = zip(("query", "key", "value"), tensor.float().chunk(3), strict=True)
    return {f"{prefix}attention.{projection}.{suffix}": chunk.clone() for projection, chunk in chunks}
