"""The optimized layers, compared with reference implementations such as `nn.TransformerEncoderLayer`."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tabnova.inference.hardware import Hardware
from tabnova.inference.text_cache import FrozenStateCache
from tabnova.network import linear_kernels
from tabnova.network.config import PAPER_CONFIG
from tabnova.network.layers import Dropout, Linear
from tabnova.network.model import Batch, Network
from tabnova.network.packing import SequencePacking
from tabnova.network.trainable import freeze_network, set_trainable
from tabnova.storage.checkpoint import load_checkpoint
from tabnova.training.network.config import PAPER_LORA_TRAINING

FP32 = Hardware.resolve("cpu", "fp32")
STRINGS = ["price: 5", "", "review: the parcel was really late", "shop: café", "box " * 70, "very " * 600, "a", "b c"]


def create_generator():
    return torch.Generator().manual_seed(0)


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


@pytest.fixture
def checkpoint(tiny_encoder):
    return load_checkpoint("scratch", tiny_encoder, None, create_generator())


def create_cache(checkpoint, hardware=FP32, cache_bytes=0):
    return FrozenStateCache(pa.array(STRINGS), checkpoint.tokenizer, checkpoint.network.encoder, hardware, cache_bytes)


def encode_all_strings(checkpoint, hardware=FP32):
    return create_cache(checkpoint, hardware).encode(np.arange(len(STRINGS)))


def create_reference_layer(block):
    hidden_size = block.attention.out.weight.shape[0]
    layer = nn.TransformerEncoderLayer(
        hidden_size, block.attention.head_count, 4 * hidden_size, dropout=0.0, batch_first=True, norm_first=True
    )
    layer.load_state_dict(to_reference_state_dict(block, lambda parameter: parameter))
    return layer


def to_reference_state_dict(block, get_tensor):
    """Return `get_tensor` of each of a block's parameters, by its name in `nn.TransformerEncoderLayer`."""
    projections = (block.attention.query, block.attention.key, block.attention.value)
    modules = {
        "self_attn.out_proj": block.attention.out,
        "linear1": block.mlp.up,
        "linear2": block.mlp.down,
        "norm1": block.attention_norm,
        "norm2": block.mlp_norm,
    }
    state_dict = {}
    for parameter_name in ("weight", "bias"):
        projection_tensors = [get_tensor(projection.get_parameter(parameter_name)) for projection in projections]
        state_dict[f"self_attn.in_proj_{parameter_name}"] = torch.cat(projection_tensors)
        for module_name, module in modules.items():
            state_dict[f"{module_name}.{parameter_name}"] = get_tensor(module.get_parameter(parameter_name))
    return state_dict


@pytest.mark.parametrize("target_count", [1, 3])
def test_tabular_layers_match_torch_in_outputs_and_gradients(tiny_encoder, target_count):
    network = load_checkpoint("paper", tiny_encoder, None, create_generator()).network
    generator = create_generator()
    text_embeddings = torch.randn(9, 24, generator=generator, requires_grad=True)
    numeric_values = torch.randn(12, 2, generator=generator) * 3
    feature_cell_indices = torch.randint(12, (5, 4), generator=generator)
    text_indices = torch.randint(9, (12,), generator=generator)
    batch = Batch(text_indices, numeric_values, feature_cell_indices, torch.arange(target_count))
    actual = network(text_embeddings, batch)

    blocks = [network.fusion.block, *network.interaction]
    reference_layers = [create_reference_layer(block) for block in blocks]
    cell_indices = torch.cat([batch.target_cell_indices.expand(5, -1), feature_cell_indices], dim=1)
    numeric_embeddings = network.numeric(numeric_values[:, :1].clamp(-3, 3))
    pairs = torch.stack([text_embeddings[text_indices], numeric_embeddings], dim=1)[cell_indices]
    cells = reference_layers[0](pairs.flatten(0, 1)).mean(1).view(5, -1, 24)
    target_states = nn.Sequential(*reference_layers[1:])(cells)[:, :target_count]
    head = network.value_head if target_count == 1 else network.class_head
    expected = head(target_states.flatten(0, 1)).view(5, target_count)
    assert_close(actual, expected)

    expected.square().sum().backward()
    expected_text_gradient = text_embeddings.grad
    text_embeddings.grad = None
    actual.square().sum().backward()
    assert_close(text_embeddings.grad, expected_text_gradient)
    for block, layer in zip(blocks, reference_layers, strict=True):
        expected_gradients = {name: parameter.grad for name, parameter in layer.named_parameters()}
        assert_close(to_reference_state_dict(block, lambda parameter: parameter.grad), expected_gradients)


def test_parameter_counts_match_table_7_of_the_paper():
    def count_parameters(*modules):
        return sum(parameter.numel() for module in modules for parameter in module.parameters())

    network = Network(PAPER_CONFIG)
    unused_pooler_size = 384 * 384 + 384
    assert count_parameters(network.encoder) + unused_pooler_size == 33_360_000
    assert count_parameters(network.numeric) == 296_832
    assert count_parameters(network.fusion) == 1_774_464
    assert count_parameters(network.interaction) == 10_646_784
    assert count_parameters(network.class_head, network.value_head) == 1_185_794
    assert count_parameters(network) + unused_pooler_size == 47_263_874
    set_trainable(network, PAPER_LORA_TRAINING.tuning_modes, PAPER_LORA_TRAINING.lora_rank, create_generator())
    assert sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad) == 1_597_440


@pytest.mark.parametrize(
    ("cache_bytes", "expected_call_count"), [(1 << 20, 3), (24 * 4 * 90, 4)], ids=["within budget", "over budget"]
)
def test_state_cache_preserves_embeddings_and_skips_frozen_layers(checkpoint, cache_bytes, expected_call_count):
    expected = encode_all_strings(checkpoint)
    cache = create_cache(checkpoint, cache_bytes=cache_bytes)
    calls = []
    checkpoint.network.encoder.layers[0].register_forward_hook(lambda *_: calls.append(1))
    for string_ids in ([0, 2], [2, 3, 4, 5], [1, 6, 7], [0, 5, 4], [0, 2]):
        assert_close(cache.encode(np.array(string_ids))[: len(string_ids)], expected[string_ids])
    assert len(calls) == expected_call_count


def test_bf16_encoder_matches_fp32(checkpoint):
    bf16_embeddings = encode_all_strings(checkpoint, Hardware.resolve("cpu", "bf16"))
    assert_close(bf16_embeddings.float(), encode_all_strings(checkpoint), tolerance=0.1)


@pytest.mark.parametrize("allow_onednn", [True, False], ids=["default kernel", "without oneDNN"])
@pytest.mark.parametrize("mode", ["frozen", "lora", "full"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
@pytest.mark.parametrize("use_residual", [False, True], ids=["gelu", "residual"])
def test_linear_outputs_and_gradients_match_matmul(monkeypatch, allow_onednn, mode, dtype, tolerance, use_residual):
    if not allow_onednn:
        monkeypatch.setattr(linear_kernels, "has_onednn", lambda *_: False)
    generator = create_generator()
    layer = Linear(20, 12)
    layer.initialize(generator)
    layer.requires_grad_(mode == "full")
    if mode == "lora":
        layer.add_lora(4, generator)
        layer.lora[1].data.normal_(0, 0.2, generator=generator)
    x = torch.randn(9, 20, generator=generator).to(dtype).requires_grad_()
    residual = torch.randn(9, 12, generator=generator).to(dtype).requires_grad_()
    post_op = residual if use_residual else "gelu"
    weight = layer.weight + (2 * layer.lora[1] @ layer.lora[0] if mode == "lora" else 0)
    expected = x.float() @ weight.T + layer.bias
    expected = expected + residual if use_residual else nn.functional.gelu(expected)
    with torch.no_grad():
        assert_close(layer(x, post_op=post_op).float(), expected, tolerance)

    inputs = [x, residual] if use_residual else [x]
    inputs += [parameter for parameter in layer.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(layer(x, post_op=post_op).float().square().sum(), inputs)
    assert_close(gradients, torch.autograd.grad(expected.square().sum(), inputs), tolerance)


def test_adding_and_merging_lora_adapters_preserves_outputs(checkpoint):
    network = checkpoint.network
    original_embeddings = encode_all_strings(checkpoint)
    set_trainable(network, PAPER_LORA_TRAINING.tuning_modes, 4, create_generator())
    assert_close(encode_all_strings(checkpoint), original_embeddings)
    for layer in network.modules():
        if isinstance(layer, Linear) and layer.lora is not None:
            layer.lora[1].data.normal_(0, 0.2, generator=create_generator())
    adapted_embeddings = encode_all_strings(checkpoint)
    assert (adapted_embeddings - original_embeddings).abs().max() > 0.1
    freeze_network(network)
    assert not any("lora" in name for name in network.state_dict())
    assert_close(encode_all_strings(checkpoint), adapted_embeddings)


def test_dropout_preserves_mean_and_samples_independent_masks():
    dropout = Dropout(0.1)
    first = dropout(torch.ones(500, 400))
    second = dropout(torch.ones(500, 400))
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=0.002)


@given(st.lists(st.integers(1, 512), min_size=1, max_size=60))
def test_packing_assigns_disjoint_slots_and_keeps_sequences_within_blocks(lengths):
    packing = SequencePacking(np.array(lengths), FP32.device, FP32.dtype)
    assert len(set(packing.slots)) == sum(lengths)
    block_sizes = [size for count, size in packing.block_shapes for _ in range(count)]
    block_by_slot = np.repeat(np.arange(len(block_sizes)), block_sizes)
    assert (block_by_slot[packing.start_slots] == block_by_slot[packing.start_slots + packing.lengths - 1]).all()
    layout = packing.build_first_token_layout()
    assert layout.query_indices[layout.output_indices][: len(lengths)].tolist() == packing.start_slots.tolist()
