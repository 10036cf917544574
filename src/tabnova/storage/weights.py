"""Operations on a network's tensors, given by stored key, that checkpoints and model files share."""

import hashlib

import torch
from torch import Tensor

from tabnova.network.config import NetworkConfig
from tabnova.network.model import Network, TableLayers
from tabnova.storage.tensor_keys import assign_stored_tensors


def downcast_lossless(state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors on the CPU, in fp16 where that is exact, as it is for the original weights of e5."""
    downcast = {}
    for key, tensor in state_dict.items():
        original = tensor.detach().cpu().contiguous()
        half = original.half()
        downcast[key] = half if torch.equal(half.float(), original) else original
    return downcast


def hash_state_dict(state_dict: dict[str, Tensor]) -> str:
    """Return the SHA-256 of the values in fp32. They are hashed in the order of their keys, so pass stored keys."""
    digest = hashlib.sha256()
    for key in sorted(state_dict):
        digest.update(state_dict[key].detach().cpu().float().contiguous().numpy().data)
    return digest.hexdigest()


def build_network(
    config: NetworkConfig, state_dict: dict[str, Tensor], table_shape: tuple[int, int] | None = None
) -> Network:
    """Return a frozen network with the given tensors. `table_shape` is a fitted model's feature and output count."""
    # This check and the meta device keep a damaged config from allocating more than the file holds.
    if config.encoder_layers + config.interaction_layers > len(state_dict):
        raise ValueError("it describes more layers than it has weights")
    with torch.device("meta"):
        network = Network(config)
        if table_shape is not None and config.use_table_layers:
            network.table_layers = TableLayers(config, *table_shape)
    assign_stored_tensors(network, state_dict)
    return network.requires_grad_(False)
