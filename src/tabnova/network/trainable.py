"""Selection of the trainable parameters: each component is frozen, gets LoRA adapters, or is fully tuned."""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import nn

from tabnova.network.fusion import GatedFusion
from tabnova.network.layers import MLP, Attention, Linear
from tabnova.network.model import Network

TuningMode = Literal["frozen", "lora", "full"]
COMPONENTS = ("encoder", "numeric", "fusion", "interaction", "heads")

_QUERY_SHRINK_FACTOR = 0.3
_HEAD_SHRINK_FACTOR = 0.2


def get_component_modules(network: Network, component: str) -> list[nn.Module]:
    """Return the modules of one of `COMPONENTS`. For the encoder, these are its last `tuned_layers` layers."""
    config = network.config
    modules_by_component: dict[str, list[nn.Module]] = {
        "encoder": list(network.encoder.layers)[config.encoder_layers - config.tuned_layers :],
        "numeric": [network.numeric],
        "fusion": [network.text_norm, network.fusion],
        "interaction": [network.interaction, network.final_norm],
        "heads": [
            network.class_head,
            network.value_head,
            network.quantile_head,
            network.histogram_head,
            network.similarity_head,
        ],
    }
    return modules_by_component[component]


def set_trainable(
    network: Network, modes: Mapping[str, TuningMode], lora_rank: int, generator: torch.Generator
) -> None:
    """Apply each component's tuning mode. The table-specific layers are always trainable."""
    network.requires_grad_(False)
    for component in COMPONENTS:
        for module in get_component_modules(network, component):
            module.requires_grad_(modes[component] == "full")
            if modes[component] == "lora":
                for submodule in list(module.modules()):
                    for layer in _select_lora_layers(submodule, component):
                        layer.add_lora(lora_rank, generator)
    if network.table_layers is not None:
        network.table_layers.requires_grad_(True)


def _select_lora_layers(module: nn.Module, component: str) -> list[Linear]:
    """Return the module's children that get an adapter. This choice gives the paper's 1,597,440 LoRA parameters."""
    if isinstance(module, Attention):
        return [module.query, module.key, module.value] if component == "encoder" else [module.out]
    if isinstance(module, MLP):
        layers_by_component = {"encoder": [], "numeric": [module.down], "heads": [module.up]}
        return layers_by_component.get(component, [module.up, module.down])
    return [module.gate] if isinstance(module, GatedFusion) else []


def shrink_pretrained_weights(network: Network, output_count: int) -> None:
    """Scale down the interaction layers' query projections and the head's output layer, unless they are frozen.

    This flattens the attention and the logits before fine-tuning. A pretrained network's sharp attention ignores
    unfamiliar columns, and its heads are overconfident on unfamiliar tables.
    """
    for module in network.interaction.modules():
        if isinstance(module, Attention):
            _scale_trainable_parameters(module.query, _QUERY_SHRINK_FACTOR)
    _scale_trainable_parameters(network.get_head(is_regression=output_count == 1).down, _HEAD_SHRINK_FACTOR)


def _scale_trainable_parameters(layer: Linear, factor: float) -> None:
    for parameter in layer.parameters():
        if parameter.requires_grad:
            parameter.data *= factor


def freeze_network(network: Network) -> None:
    """Merge the LoRA adapters into the weights, so that they add no inference cost, and disable gradients."""
    for layer in list(network.modules()):
        if isinstance(layer, Linear):
            layer.merge_lora()
    network.zero_grad()
    network.requires_grad_(False)
