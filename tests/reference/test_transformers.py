"""The text encoder, compared with the BERT implementation of transformers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from transformers import AutoModel, PreTrainedTokenizerFast

from tabnova.benchmark import embeddings
from tabnova.inference.hardware import Hardware
from tabnova.inference.text_cache import FrozenStateCache
from tabnova.network.trainable import set_trainable
from tabnova.storage.checkpoint import load_checkpoint
from tabnova.storage.encoders import convert_bert_state_dict
from tabnova.storage.hub import DEFAULT_ENCODER, DEFAULT_ENCODER_REVISION
from tabnova.training.network.config import PAPER_FULL_TRAINING

MAX_TOKENS = 512
TOLERANCES = {"atol": 1e-4, "rtol": 1e-4}
PARAMETERS_PER_LAYER = 16  # a weight and a bias for each of six linear layers and two layer norms
# Includes an empty string, and one that exceeds MAX_TOKENS.
STRINGS = ["price: 5", "", "review: the parcel was really late", "shop: café", "box " * 70, "very " * 600, "a", "b c"]


def create_generator():
    return torch.Generator().manual_seed(0)


def load_reference(name, **options):
    return AutoModel.from_pretrained(name, **options), PreTrainedTokenizerFast.from_pretrained(name, **options)


@pytest.mark.parametrize("encoder_name", ["tiny", pytest.param("e5", marks=pytest.mark.slow)])
def test_encoder_outputs_and_gradients_match_transformers(tiny_encoder, encoder_name):
    if encoder_name == "tiny":
        checkpoint = load_checkpoint("scratch", tiny_encoder, MAX_TOKENS, create_generator())
        bert, tokenizer = load_reference(tiny_encoder)
    else:
        checkpoint = load_checkpoint("paper", None, MAX_TOKENS, create_generator())
        bert, tokenizer = load_reference(DEFAULT_ENCODER, revision=DEFAULT_ENCODER_REVISION)
    bert.double()  # so that the reference adds no rounding error to the comparison
    encodings = [tokenizer(string, truncation=True, max_length=MAX_TOKENS, return_tensors="pt") for string in STRINGS]
    expected = torch.cat([bert(encoding["input_ids"]).last_hidden_state[:, 0] for encoding in encodings])

    network = checkpoint.network
    set_trainable(network, PAPER_FULL_TRAINING.tuning_modes, 1, create_generator())
    hardware = Hardware.resolve("cpu", "fp32")
    state_cache = FrozenStateCache(pa.array(STRINGS), checkpoint.tokenizer, network.encoder, hardware, cache_bytes=0)
    actual = state_cache.encode(np.arange(len(STRINGS)))[: len(STRINGS)]
    torch.testing.assert_close(actual, expected.float(), **TOLERANCES)

    grad_output = torch.randn(expected.shape, generator=create_generator())
    (actual * grad_output).mean(0).sum().backward()
    (expected * grad_output).mean(0).sum().backward()
    expected_gradients = convert_bert_state_dict(
        {name: parameter.grad for name, parameter in bert.named_parameters() if parameter.grad is not None}
    )
    gradients = {
        name: parameter.grad for name, parameter in network.encoder.named_parameters() if parameter.requires_grad
    }
    assert len(gradients) == PARAMETERS_PER_LAYER * network.config.tuned_layers
    for name, gradient in gradients.items():
        torch.testing.assert_close(gradient, expected_gradients[name], **TOLERANCES)


def test_benchmark_embeddings_are_mean_pooled_and_cached(tiny_encoder, tmp_path, monkeypatch):
    strings = ["the parcel was late", "", "box"]
    embeddings.EmbeddingCache(tmp_path / "cache").add_strings(strings[:2], tiny_encoder)
    embedded_strings = []
    original_embed_strings = embeddings.embed_strings

    def record_and_embed(new_strings, encoder):
        embedded_strings.extend(new_strings)
        return original_embed_strings(new_strings, encoder)

    monkeypatch.setattr(embeddings, "embed_strings", record_and_embed)
    cache = embeddings.EmbeddingCache(tmp_path / "cache")
    cache.add_strings(strings, tiny_encoder)
    assert embedded_strings == ["box"]
    assert cache.seconds_used == 0

    bert, tokenizer = load_reference(tiny_encoder)
    means = [bert(tokenizer(string, return_tensors="pt")["input_ids"]).last_hidden_state.mean(1) for string in strings]
    expected = torch.nn.functional.normalize(torch.cat(means)).detach()
    np.testing.assert_allclose(cache.get_embeddings(pd.Series(strings)), expected, atol=0.02)
    assert cache.seconds_used > 0
