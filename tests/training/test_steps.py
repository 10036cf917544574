"""A training step: its microbatches, and its synchronization with the device."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tabnova.core.table.target import ClassificationTarget, RegressionTarget
from tabnova.core.table.verbalize import get_verbalizer_config
from tabnova.core.utils.deadline import NO_DEADLINE
from tabnova.inference.hardware import Hardware
from tabnova.inference.runner import NetworkRunner
from tabnova.network.packing import TOKEN_BUDGETS
from tabnova.storage.checkpoint import load_checkpoint
from tabnova.training.inputs import FitArguments, validate_fit_inputs
from tabnova.training.member_trainer import TrainingContext
from tabnova.training.network.config import get_default_training_config
from tabnova.training.network.step import GradientUpdater, TrainingBatch
from tabnova.training.network.trainer import NetworkTrainer
from tabnova.training.preprocessing import ColumnOptions, preprocess_data


@pytest.fixture
def run_step(tiny_encoder, orders):
    """Return a function that gives the gradients of one batch, and the string ids of each encoder call."""

    def compute_gradients(token_budget, preset="scratch", y=orders.mood, device="cpu", **overrides):
        rng = np.random.default_rng(0)
        checkpoint = load_checkpoint(preset, tiny_encoder, None, torch.Generator().manual_seed(0))
        network = checkpoint.network
        network.text_mean += 0.1
        target_type = RegressionTarget if y.dtype == float else ClassificationTarget
        target, rows, _ = validate_fit_inputs(FitArguments(orders.X, y), target_type, None)
        data = preprocess_data(rows, None, target, ColumnOptions(), get_verbalizer_config(network.config), rng)
        config = replace(get_default_training_config(network.config, False), **overrides)

        def create_runner(device_type):
            hardware = Hardware(torch.device(device_type), torch.float32)
            return NetworkRunner(network, checkpoint.tokenizer, data.train.verbalized_table, hardware, 1 << 20)

        runner = create_runner("cpu")
        context = TrainingContext(data.train, data.validation, runner, runner, rng)
        NetworkTrainer(context, config, rng, lambda *_: None)  # adds the adapters and the table-specific layers
        updater = GradientUpdater(network, config)
        network.to(device)
        runner = create_runner(device)
        encode = runner.text_cache.encode
        encoder_calls = []
        runner.text_cache.encode = lambda ids, dropout: encoder_calls.append(ids) or encode(ids, dropout)
        batch = TrainingBatch(runner, data.train.row_indices[:64], data.train.y, data.train.sample_weight, rng)
        runner.token_budget = token_budget
        updater._compute_gradients(batch, NO_DEADLINE)
        gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
        return {name: gradient for name, gradient in gradients.items() if gradient is not None}, encoder_calls

    return compute_gradients


@pytest.mark.parametrize("preset", ["scratch", "paper"])
@pytest.mark.parametrize("token_budget", [1, 30, 400])
def test_microbatches_give_the_gradients_of_the_whole_batch(run_step, preset, token_budget):
    expected, (_,) = run_step(10**6, preset, dropout=0.0, feature_dropout=0.0)
    gradients, encoder_calls = run_step(token_budget, preset, dropout=0.0, feature_dropout=0.0)
    assert len(encoder_calls) > 1
    assert any(name.startswith("encoder") and gradient.any() for name, gradient in expected.items())
    torch.testing.assert_close(gradients, expected, atol=1e-5, rtol=1e-3)


def test_strings_that_microbatches_share_are_encoded_once(run_step):
    _, (all_string_ids,) = run_step(10**6)
    _, encoder_calls = run_step(300)
    assert len(encoder_calls) > 2
    np.testing.assert_array_equal(np.sort(np.concatenate(encoder_calls)), all_string_ids)


@pytest.mark.parametrize("preset", ["scratch", "paper"])
@pytest.mark.parametrize("target", ["mood", "tip"])
def test_forward_and_backward_passes_do_not_synchronize_with_the_device(run_step, orders, monkeypatch, preset, target):
    """Meta tensors hold no values, so any operation that would make the host wait for a GPU fails on them."""
    monkeypatch.setitem(TOKEN_BUDGETS, "meta", 1)
    gradients, _ = run_step(400, preset, getattr(orders, target), "meta")
    assert {gradient.device.type for gradient in gradients.values()} == {"meta"}
