"""Counts of the floating-point operations that the network requires, and the machine's peak rate.

The counts exclude padding, masked attention scores, normalization and activations. A string that occurs several times
in one batch or chunk is counted once.
"""

import math
import timeit
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from tabnova.core.table.frame import Table
from tabnova.inference.hardware import Hardware
from tabnova.inference.runner import NetworkRunner
from tabnova.inference.torch_model import TorchModel
from tabnova.network.layers import Linear
from tabnova.network.linear_kernels import PackedWeights, fused_linear
from tabnova.network.trainable import TuningMode
from tabnova.training.network.config import TrainingConfig

_FLOPS_PER_MULTIPLY_ADD = 2
# The number of matrix products in a training step for each one in the forward pass. The gradient of the inputs adds
# one, and the gradient of the weights another.
_TRAINING_PRODUCT_COUNTS: dict[TuningMode, int] = {"frozen": 2, "lora": 2, "full": 3}
# The peak rate is measured on the largest matrix product of the default encoder.
_PEAK_INPUT_SIZE = 384
_PEAK_OUTPUT_SIZE = 1536
_PEAK_CPU_ROW_COUNTS = (512, 2048)
_PEAK_ACCELERATOR_ROW_COUNTS = (65536,)
_PEAK_CALLS_PER_TIMING = 3
_PEAK_TIMING_COUNT = 30


def measure_peak_flops(hardware: Hardware) -> float:
    """Return the FLOP/s of a large matrix product, at the fastest of several sizes and repetitions."""
    row_counts = _PEAK_CPU_ROW_COUNTS if hardware.device.type == "cpu" else _PEAK_ACCELERATOR_ROW_COUNTS
    return max(_measure_product_flops(row_count, hardware) for row_count in row_counts)


def count_prediction_flops(model: TorchModel, table: Table, hardware: Hardware) -> float:
    """Return the operation count of the network's predictions for `table`, once the static strings are cached."""
    flops = 0.0
    for chunk, verbalized_table in model.iter_verbalized([table]):
        runner = model.create_runner(verbalized_table, hardware)
        row_indices = np.arange(chunk.row_count)
        flops += _count_batch_flops(runner, row_indices, 0, cached_string_ids=verbalized_table.static_string_ids)
    return flops


def count_epoch_flops(model: TorchModel, table: Table, config: TrainingConfig, hardware: Hardware) -> float:
    """Return the operation count of an epoch and its validation, once the frozen layers' states are cached.

    The split and the batches are sampled here, so they have the sizes of those in the fit but other rows.
    """
    validation_fraction = model.validation_metrics.get("rows", 0) / table.row_count
    first_layer = model.network.encoder.frozen_layer_count
    flops = 0.0
    for chunk, verbalized_table in model.iter_verbalized([table]):
        runner = model.create_runner(verbalized_table, hardware)
        order = np.random.default_rng(0).permutation(chunk.row_count)
        validation_indices, train_indices = np.split(order, [round(validation_fraction * chunk.row_count)])
        for row_indices in np.array_split(train_indices, math.ceil(len(train_indices) / config.batch_size)):
            flops += _count_batch_flops(runner, row_indices, first_layer, config.tuning_modes)
        flops += _count_batch_flops(runner, validation_indices, first_layer)
    return flops


def _measure_product_flops(row_count: int, hardware: Hardware) -> float:
    weight = torch.ones(_PEAK_OUTPUT_SIZE, _PEAK_INPUT_SIZE, device=hardware.device)
    packed_weights = PackedWeights(weight, torch.ones(_PEAK_OUTPUT_SIZE), hardware.dtype, True)
    inputs = torch.ones(row_count, _PEAK_INPUT_SIZE, device=hardware.device, dtype=hardware.dtype)
    durations = timeit.repeat(
        lambda: fused_linear(inputs, packed_weights.weight)[0, 0].item(),  # item() waits for the device
        number=_PEAK_CALLS_PER_TIMING,
        repeat=_PEAK_TIMING_COUNT,
    )
    return _PEAK_CALLS_PER_TIMING * _FLOPS_PER_MULTIPLY_ADD * row_count * weight.numel() / min(durations)


def _count_batch_flops(
    runner: NetworkRunner,
    row_indices: np.ndarray,
    first_layer: int,
    tuning_modes: Mapping[str, TuningMode] | None = None,
    cached_string_ids: ArrayLike = (),
) -> float:
    """Count the forward pass from encoder layer `first_layer` on, and the backward pass if `tuning_modes` is set."""
    network = runner.network
    hidden_size = network.config.hidden_size
    string_ids = runner.get_string_ids(row_indices)

    def get_product_count(component: str) -> int:
        return _TRAINING_PRODUCT_COUNTS[tuning_modes[component]] if tuning_modes else 1

    token_counts = runner.text_cache.get_token_counts(np.setdiff1d(string_ids, cached_string_ids))
    encoder_layers = list(network.encoder.layers)[first_layer:]
    if tuning_modes and tuning_modes["encoder"] != "frozen":
        flops = _count_transformer_flops(encoder_layers, hidden_size, token_counts, 1, get_product_count("encoder"))
        # The first layer's input needs no gradient, which saves one product for its query, key and value projections.
        flops -= _FLOPS_PER_MULTIPLY_ADD * token_counts.sum() * 3 * hidden_size**2
    else:
        flops = _count_transformer_flops(encoder_layers, hidden_size, token_counts, 1, 1)

    sequence_lengths = np.full(len(row_indices), runner.sequence_length)
    target_count = len(runner.verbalized_table.target_string_ids)
    flops += _count_transformer_flops(
        list(network.interaction), hidden_size, sequence_lengths, target_count, get_product_count("interaction")
    )

    unique_cell_count = len(runner.build_batch(row_indices, string_ids).feature_cell_indices.unique())
    fusion_token_count = 2 if network.config.fusion == "attention" else 1  # attention sees the text and the number
    weight_count = _count_linear_weights(network.numeric) + fusion_token_count * _count_linear_weights(network.fusion)
    return flops + _FLOPS_PER_MULTIPLY_ADD * unique_cell_count * weight_count * get_product_count("fusion")


def _count_transformer_flops(
    layers: list[nn.Module], hidden_size: int, sequence_lengths: np.ndarray, output_count: int, product_count: int
) -> float:
    """Count a stack of layers, of which the last computes only `output_count` positions of each sequence."""
    key_counts = sequence_lengths.astype(float)
    key_value_weight_count = 2 * hidden_size**2
    # Both operands of the attention products are activations, so a backward pass always needs both gradients.
    attention_product_count = 3 if product_count > 1 else 1
    multiply_adds = 0.0
    for layer in layers:
        query_counts = np.full(len(key_counts), output_count) if layer is layers[-1] else key_counts
        other_weight_count = _count_linear_weights(layer) - key_value_weight_count
        linear_multiply_adds = key_value_weight_count * key_counts.sum() + other_weight_count * query_counts.sum()
        attention_multiply_adds = 2 * hidden_size * (query_counts @ key_counts)  # the scores, and the weighted sum
        multiply_adds += linear_multiply_adds * product_count + attention_multiply_adds * attention_product_count
    return _FLOPS_PER_MULTIPLY_ADD * multiply_adds


def _count_linear_weights(module: nn.Module) -> int:
    return sum(layer.weight.numel() for layer in module.modules() if isinstance(layer, Linear))
