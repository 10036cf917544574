"""The checkpoint in the package. It stores only the tensors that differ from its encoder's, in fp16."""

import json
from pathlib import Path

import msgspec
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from tabnova.core.formats.schema import FORMAT_VERSION, BundledCheckpointRecord, encode_record
from tabnova.network.checkpoint import PretrainingRecord
from tabnova.network.config import NetworkConfig
from tabnova.network.model import Network
from tabnova.storage.encoders import PretrainedEncoder
from tabnova.storage.network_config import deserialize_config, serialize_config
from tabnova.storage.tensor_keys import get_stored_tensors
from tabnova.storage.weights import hash_state_dict

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "base"
_RECORD_FILE = "base.json"
_WEIGHTS_FILE = "weights.safetensors"


def load_bundled_checkpoint(
    encoder: PretrainedEncoder,
) -> tuple[NetworkConfig, dict[str, Tensor], list[PretrainingRecord]] | None:
    """Return the config, all tensors and the pretraining records, or None if `encoder` is not that of pretraining."""
    record = msgspec.convert(json.loads((BUNDLED_DIRECTORY / _RECORD_FILE).read_bytes()), BundledCheckpointRecord)
    if record.encoder != hash_state_dict(encoder.state_dict):
        return None
    tensors = _get_encoder_tensors(encoder) | load_file(BUNDLED_DIRECTORY / _WEIGHTS_FILE)
    return deserialize_config(record.network), tensors, record.pretraining


def save_bundled_checkpoint(
    network: Network, pretraining_records: list[PretrainingRecord], encoder: PretrainedEncoder
) -> None:
    """Replace the checkpoint in the package with `network`, which was pretrained from `encoder`."""
    encoder_tensors = _get_encoder_tensors(encoder)
    changed_tensors = {
        key: tensor.detach().half()
        for key, tensor in get_stored_tensors(network).items()
        if key not in encoder_tensors or not torch.equal(tensor, encoder_tensors[key])
    }
    record = BundledCheckpointRecord(
        format=FORMAT_VERSION,
        encoder=hash_state_dict(encoder.state_dict),
        network=serialize_config(network.config),
        pretraining=pretraining_records,
    )
    save_file(changed_tensors, BUNDLED_DIRECTORY / _WEIGHTS_FILE)
    (BUNDLED_DIRECTORY / _RECORD_FILE).write_text(encode_record(record) + "\n", "utf-8")


def _get_encoder_tensors(encoder: PretrainedEncoder) -> dict[str, Tensor]:
    return {f"encoder.{key}": tensor for key, tensor in encoder.state_dict.items()}
