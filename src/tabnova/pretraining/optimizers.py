"""Which weights pretraining updates, and with which optimizer and peak learning rate."""

from typing import Any

from torch import nn
from torch.optim import AdamW, Muon, Optimizer

from tabnova.network.model import Network
from tabnova.pretraining.config import PretrainingConfig

_ADAM_BETAS = (0.9, 0.98)
_MUON_MOMENTUM = 0.9


def count_trainable_layers(network: Network, config: PretrainingConfig) -> int:
    """Return how many of the encoder's layers are trained, counted from the top."""
    if config.text_batches == 0:
        return 0
    requested = network.config.tuned_layers if config.trainable_layers is None else config.trainable_layers
    return min(requested, network.config.encoder_layers)


def build_optimizers(network: Network, config: PretrainingConfig) -> list[Optimizer]:
    """Unfreeze the weights that `config` trains, and return their optimizers."""
    layer_count = count_trainable_layers(network, config)
    encoder = network.encoder
    encoder.frozen_layer_count = len(encoder.layers) - max(layer_count, 1)
    network.requires_grad_(True)
    encoder.requires_grad_(False)
    tabular_weights = [weight for weight in network.parameters() if weight.requires_grad]

    def uses_muon(weight: nn.Parameter) -> bool:
        return config.muon_rate > 0 and weight.ndim == 2 and min(weight.shape) >= network.config.hidden_size

    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in tabular_weights if not uses_muon(weight)], "peak_lr": config.learning_rate}
    ]
    for depth, layer in enumerate(list(reversed(encoder.layers))[:layer_count]):
        layer.requires_grad_(True)
        peak_lr = config.learning_rate * config.encoder_pace * config.layer_decay**depth
        # Weight decay would pull the encoder toward zero, and not toward its pretrained weights.
        groups.append({"params": list(layer.parameters()), "peak_lr": peak_lr, "weight_decay": 0.0})
    optimizers: list[Optimizer] = [AdamW(groups, betas=_ADAM_BETAS, weight_decay=config.weight_decay, fused=True)]
    if matrices := list(filter(uses_muon, tabular_weights)):
        group: Any = {"params": matrices, "peak_lr": config.muon_rate}
        optimizers.append(Muon([group], 0, config.weight_decay, _MUON_MOMENTUM, adjust_lr_fn="match_rms_adamw"))
    return optimizers
