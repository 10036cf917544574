"""Import of the `tabstar` package's two checkpoint formats, compared with a model built from torch's layers.

The reference model has the package's module names. scripts/compare_authors.py compares with the package itself.
"""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from transformers import AutoModel, PreTrainedTokenizerFast

from tabnova import load
from tabnova.core.table.frame import as_table
from tabnova.core.table.schema import Schema
from tabnova.core.table.verbalize import get_verbalizer_config, verbalize_table
from tabnova.datasets.catalog import find_dataset, was_pretrained_on
from tabnova.inference.hardware import Hardware
from tabnova.inference.runner import NetworkRunner
from tabnova.network.fusion import compute_numeric_channels
from tabnova.storage.checkpoint import load_checkpoint

HIDDEN_SIZE = 24  # that of the tiny encoder
HISTOGRAM_BIN_COUNT = 10


def group_modules(**modules):
    return nn.ModuleDict(modules)


def build_transformer_layer(head_count):
    return nn.TransformerEncoderLayer(HIDDEN_SIZE, head_count, 4 * HIDDEN_SIZE, batch_first=True, norm_first=True)


def build_tabular_encoder(layer_count):
    layer = build_transformer_layer(head_count=6)
    return group_modules(encoder=nn.TransformerEncoder(layer, layer_count, enable_nested_tensor=False))


def build_scalar_embedder(channel_count):
    # nn.Identity holds the index of the package's dropout layer, so that the state_dict keys match.
    return nn.Sequential(
        nn.Linear(channel_count, 2 * HIDDEN_SIZE), nn.ReLU(), nn.Identity(), nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE)
    )


def build_head(output_count=1):
    layers = nn.Sequential(nn.Linear(HIDDEN_SIZE, 4 * HIDDEN_SIZE), nn.ReLU(), nn.Linear(4 * HIDDEN_SIZE, output_count))
    return group_modules(layers=layers)


def build_original_model():
    """Return the tabular layers of the original format, and the entries of its config.json."""
    model = group_modules(
        numerical_fusion=group_modules(
            scalar_embedder=build_scalar_embedder(channel_count=1), fusion_block=build_transformer_layer(head_count=2)
        ),
        tabular_encoder=build_tabular_encoder(layer_count=6),
        cls_head=build_head(),
        reg_head=build_head(),
    )
    return model, {}


def build_v1_1_model():
    """Return the tabular layers of the v1.1 format, and the entries of its config.json."""
    model = group_modules(
        numerical_encoder=group_modules(scalar_embedder=build_scalar_embedder(channel_count=6)),
        fusion=group_modules(ln_text=nn.LayerNorm(HIDDEN_SIZE), ln_num=nn.LayerNorm(HIDDEN_SIZE)),
        tabular_encoder=build_tabular_encoder(layer_count=2),
        cls_head=build_head(),
        reg_head=group_modules(scalar_head=build_head(), dist_head=build_head(HISTOGRAM_BIN_COUNT)),
    )
    model.fusion.text_weight = nn.Parameter(torch.tensor(0.6))
    return model, {"interaction_layers": 2, "unfreeze_layers": 3, "reg_dist_bins": HISTOGRAM_BIN_COUNT}


@pytest.fixture(scope="module", params=["original", "v1.1"])
def reference(request, tiny_encoder, tmp_path_factory):
    """A random reference model, and the directory where it is saved as a `tabstar` checkpoint."""
    is_v1_1 = request.param == "v1.1"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, config = build_v1_1_model() if is_v1_1 else build_original_model()
        model["text_encoder"] = AutoModel.from_pretrained(tiny_encoder)
        for parameter in model.requires_grad_(False).eval().parameters():
            parameter += torch.randn_like(parameter) / 20  # so that no two layers or norms are equal
    directory = tmp_path_factory.mktemp("tabstar")
    save_file(model.state_dict(), directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps({"model_type": "tabstar", **config}))
    return SimpleNamespace(model=model, directory=directory, is_v1_1=is_v1_1)


@pytest.fixture
def checkpoint(reference, tiny_encoder):
    return load_checkpoint(reference.directory, tiny_encoder, None, torch.Generator())


def verbalize_rows(checkpoint, X_train, X, labels):
    """Verbalize `X` with the schema that is inferred from `X_train`."""
    schema = Schema.infer(as_table(X_train))
    config = get_verbalizer_config(checkpoint.network.config)
    return verbalize_table(schema.used_columns, schema.encode_columns(as_table(X)), "is_late", labels, config)


def compute_reference_outputs(reference, text_embeddings, channels, labels):
    """Run the reference's tabular layers on inputs of shape [rows, target tokens + features, ...]."""
    model = reference.model
    if reference.is_v1_1:
        numeric_embeddings = model.fusion.ln_num(model.numerical_encoder.scalar_embedder(channels))
        cell_embeddings = model.fusion.ln_text(text_embeddings) * model.fusion.text_weight + numeric_embeddings
    else:
        pairs = torch.stack([text_embeddings, model.numerical_fusion.scalar_embedder(channels)], 2)
        cell_embeddings = model.numerical_fusion.fusion_block(pairs.flatten(0, 1)).mean(1).view_as(text_embeddings)
    target_states = model.tabular_encoder.encoder(cell_embeddings)[:, : len(labels) if labels else 1]
    if labels:
        return model.cls_head.layers(target_states)[..., 0]
    if not reference.is_v1_1:
        return model.reg_head.layers(target_states)[..., 0]
    bin_centers = torch.linspace(-9, 9, HISTOGRAM_BIN_COUNT)
    histogram_mean = model.reg_head.dist_head.layers(target_states).softmax(2) @ bin_centers
    return (model.reg_head.scalar_head.layers(target_states)[..., 0] + histogram_mean) / 2


@pytest.mark.parametrize("labels", [None, ["a", "b", "c"]], ids=["regression", "classification"])
def test_imported_network_matches_reference_outputs(reference, checkpoint, tiny_encoder, orders, labels):
    row_count = 6
    X = orders.X[:row_count]
    table = verbalize_rows(checkpoint, X, X, labels)
    runner = NetworkRunner(checkpoint.network, checkpoint.tokenizer, table, Hardware.resolve("cpu", "fp32"))
    actual = runner.predict(np.arange(row_count))

    tokenizer = PreTrainedTokenizerFast.from_pretrained(tiny_encoder)
    token_ids = [tokenizer(string, return_tensors="pt")["input_ids"] for string in table.strings.to_pylist()]
    string_embeddings = torch.cat([reference.model.text_encoder(ids).last_hidden_state[:, 0] for ids in token_ids])
    string_ids = np.hstack([np.tile(table.target_string_ids, (row_count, 1)), table.string_ids])
    numeric_values = torch.tensor(table.numeric_values).flatten(0, 1)
    channels = compute_numeric_channels(numeric_values, checkpoint.network.config).unflatten(0, (row_count, -1))
    target_channels = channels.new_zeros(row_count, len(table.target_string_ids), channels.shape[2])
    channels = torch.cat([target_channels, channels], 1)
    expected = compute_reference_outputs(reference, string_embeddings[string_ids], channels, labels)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_verbalization_and_numeric_channels_follow_checkpoint_format(reference, checkpoint):
    X = pd.DataFrame({"age_years": np.arange(11.0) * 1.5, "home town-name": ["Lyon", "Bonn"] * 5 + [None]})
    table = verbalize_rows(checkpoint, X, X[10:].assign(age_years=3.75), ["no", "yes"])
    z_score = -3.75 / X["age_years"].std(ddof=0)
    if reference.is_v1_1:
        expected_age_string = "Numerical Feature: age_years"
        expected_age_channels = [z_score, 0.25, 0.25, 0, 0, 1]
    else:
        expected_age_string = "Predictive Feature: age_years\nFeature Value: 3 to 4.5 (Quantile 20 - 30%)"
        expected_age_channels = [z_score]

    assert table.strings.take([table.target_string_ids[1], *table.string_ids[0]]).to_pylist() == [
        "Target Feature: is_late\nFeature Value: yes",
        expected_age_string,
        "Predictive Feature: home town name\nFeature Value: Unknown Value",
    ]
    channels = compute_numeric_channels(torch.tensor(table.numeric_values[0]), checkpoint.network.config)
    np.testing.assert_allclose(channels[0], expected_age_channels, atol=0.03)
    assert not channels[1].any()


@pytest.mark.slow
def test_imported_checkpoint_can_be_fine_tuned_and_saved(reference, make_regressor, orders, tmp_path):
    model = make_regressor(
        base=reference.directory, trees=False, max_epochs=20, patience=20, batch_size=16, learning_rate=5e-3
    )
    model.fit(orders.X[["price", "shop"]], orders.tip).save(tmp_path / "model")
    assert model.score(orders.X, orders.tip) > 0.5
    np.testing.assert_array_equal(load(tmp_path / "model").predict(orders.X), model.predict(orders.X))


def test_imported_checkpoint_is_marked_as_pretrained_on_paper_datasets(checkpoint):
    assert was_pretrained_on(checkpoint.pretraining_records, find_dataset("employee_salaries"))
    assert not was_pretrained_on(checkpoint.pretraining_records, find_dataset("open_payments"))


def test_text_encoder_is_rejected_as_base(tiny_encoder):
    with pytest.raises(ValueError, match="To use a text encoder, pass it as encoder="):
        load_checkpoint(tiny_encoder, tiny_encoder, None, torch.Generator())
