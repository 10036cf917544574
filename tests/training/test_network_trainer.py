"""Fine-tuning of the network, including interrupts, divergence and running out of memory."""

import copy
import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import interrupt_at_call, make_orders
from sklearn.metrics import log_loss, roc_auc_score

from tabnova import TableWarning, TabSTARClassifier, TabSTARRegressor, load
from tabnova.inference.text_cache import FrozenStateCache
from tabnova.network.model import Network
from tabnova.storage.checkpoint import load_checkpoint, save_checkpoint
from tabnova.storage.tensor_keys import get_stored_tensors
from tabnova.training.network import optimization
from tabnova.training.network.step import GradientUpdater
from tabnova.training.network.trainer import NetworkTrainer

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "bird_strikes.csv"


@pytest.fixture
def make_classifier(make_classifier):
    return partial(make_classifier, trees=False)


@pytest.fixture
def make_regressor(make_regressor):
    return partial(make_regressor, trees=False)


@pytest.fixture
def make_checkpoint(tmp_path, tiny_encoder):
    """Return a function that saves a preset, and returns it with the estimator parameters that start from it."""

    def save_preset(preset):
        checkpoint = load_checkpoint(preset, tiny_encoder, None, torch.Generator().manual_seed(0))
        save_checkpoint(checkpoint, tmp_path / preset)
        return checkpoint, {"base": tmp_path / preset, "encoder": None}

    return save_preset


def find_changed_keys(model, checkpoint):
    before = get_stored_tensors(checkpoint.network)
    after = get_stored_tensors(model._fitted_model.network)
    return [key for key in before if key != "text_mean" and not torch.equal(before[key], after[key])]


def get_module_names(keys):
    return {".".join(key.split(".")[: 3 if key.startswith("encoder") else 1]) for key in keys}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*are truncated:tabnova.TableWarning")
def test_default_model_classifies_real_text():
    reports = pd.read_csv(EXAMPLE_PATH).dropna(subset="remarks").sample(500, random_state=0)
    X = reports[["remarks"]]
    y = reports["effect"] == "Aborted Take-off"
    model = TabSTARClassifier(max_epochs=2, max_tokens=32).fit(X[:350], y[:350])
    assert min(metrics["auroc"] for metrics in model.parts_.values()) > 0.7
    batched = model.predict_proba(X[350:])
    assert roc_auc_score(y[350:], batched[:, 1]) > 0.75
    row_by_row = np.concatenate([model.predict_proba(X[index : index + 1]) for index in range(350, 370)])
    np.testing.assert_allclose(row_by_row, batched[:20], atol=0.02)


@pytest.mark.slow
def test_default_network_fits_regression():
    train = make_orders(200)
    test = make_orders(100, seed=1)
    model = TabSTARRegressor(max_epochs=6, trees=False).fit(train.X[["price", "shop"]], train.tip)
    assert model.score(test.X, test.tip) > 0.85


def test_tuning_sets_the_mode_of_each_component(make_classifier, orders, make_checkpoint):
    checkpoint, parameters = make_checkpoint("scratch")
    tuning = {"numeric": "frozen", "fusion": "frozen", "interaction": "lora"}
    keys = find_changed_keys(make_classifier(tuning=tuning, **parameters).fit(orders.X, orders.mood), checkpoint)
    expected_modules = {"encoder.layers.1", "encoder.layers.2", "encoder.layers.3", "interaction", "class_head"}
    assert get_module_names(keys) == expected_modules
    assert {key.split(".")[-2] for key in keys if key.startswith("encoder")} == {"query", "key", "value"}
    assert [key for key in keys if key.endswith("bias")] == ["class_head.up.bias", "class_head.down.bias"]


def test_pretrained_paper_network_is_tuned_with_lora_only(make_classifier, orders, make_checkpoint):
    checkpoint, parameters = make_checkpoint("paper")
    keys = find_changed_keys(make_classifier(**parameters).fit(orders.X, orders.mood), checkpoint)
    assert {"fusion", "interaction", "class_head"} <= get_module_names(keys)
    assert "numeric" not in get_module_names(keys)
    assert not any("bias" in key or "norm" in key for key in keys)


def test_zero_epochs_leave_the_weights_unchanged(make_classifier, orders, make_checkpoint):
    checkpoint, parameters = make_checkpoint("paper")
    model = make_classifier(max_epochs=0, **parameters).fit(orders.X, orders.mood)
    assert find_changed_keys(model, checkpoint) == model.history_ == []
    assert model.predict_proba(orders.X).shape == (120, 2)


def test_early_stopping_restores_the_best_epoch(make_classifier, orders):
    validation = make_orders(60, seed=1)
    flipped_labels = validation.mood.map({"happy": "sad", "sad": "happy"})  # so that training raises their loss
    model = make_classifier(max_epochs=30, patience=2, learning_rate=1e-2)
    model.fit(orders.X, orders.mood, X_val=validation.X, y_val=flipped_labels)
    losses = [epoch["val_loss"] for epoch in model.history_]
    assert len(losses) == np.argmin(losses) + 3 < 30
    assert log_loss(flipped_labels, model.predict_proba(validation.X)) == pytest.approx(min(losses), abs=1e-4)
    assert model.validation_scores_["log_loss"] == pytest.approx(min(losses), abs=1e-4)
    assert list(model.history_[0]) == ["epoch", "train_loss", "val_loss", "seconds"]


@pytest.mark.parametrize(
    ("row_count", "parameters", "expected_epochs"), [(200, {}, 20), (200, {"patience": 2}, 3), (600, {}, 5)]
)
def test_small_validation_set_stops_early_only_on_request(
    make_regressor, monkeypatch, row_count, parameters, expected_epochs
):
    rising_losses = itertools.count()
    monkeypatch.setattr(NetworkTrainer, "_compute_calibrated_loss", lambda *_: next(rising_losses))
    orders = make_orders(row_count)
    model = make_regressor(max_epochs=None, learning_rate=5e-3, **parameters).fit(orders.X, orders.tip)
    assert len(model.history_) == expected_epochs
    assert (model.score(orders.X, orders.tip) > 0.8) == (expected_epochs == 20)


def test_class_and_sample_weights_shift_the_probabilities(make_classifier, orders):
    X = orders.X[["items"]].assign(noise=np.arange(120) * 0.37 % 1)
    y = np.arange(120) % 4 == 0

    def fit_mean_probability(sample_weight=None, **parameters):
        return make_classifier(max_epochs=6, **parameters).fit(X, y, sample_weight).predict_proba(X)[:, 1].mean()

    assert fit_mean_probability() == pytest.approx(0.25, abs=0.1)
    assert fit_mean_probability(class_weight="balanced") == pytest.approx(0.5, abs=0.1)
    with_class_weight = fit_mean_probability(class_weight={True: 9})
    assert with_class_weight == fit_mean_probability(np.where(y, 9, 1)) == pytest.approx(0.75, abs=0.1)


def test_fit_ignores_rows_with_zero_sample_weight(make_classifier, orders):
    weighted = make_classifier().fit(orders.X, orders.mood, np.arange(120) < 80)
    truncated = make_classifier().fit(orders.X[:80], orders.mood[:80])
    np.testing.assert_array_equal(weighted.predict_proba(orders.X), truncated.predict_proba(orders.X))


@pytest.mark.parametrize("enter_mode", [torch.inference_mode, torch.no_grad, partial(torch.autocast, "cpu")])
def test_results_do_not_depend_on_the_callers_torch_mode(make_classifier, orders, enter_mode):
    def compute_results():
        model = make_classifier(max_epochs=1).fit(orders.X[:40], orders.mood[:40])
        return np.c_[model.predict_proba(orders.X[:3]), model.explain(orders.X[:3]).contributions]

    with enter_mode():
        results_in_mode = compute_results()
    np.testing.assert_array_equal(results_in_mode, compute_results())


def test_prediction_is_independent_of_earlier_calls_and_encodes_bins_once(make_classifier, orders, monkeypatch):
    model = make_classifier(precision="bf16").fit(orders.X, orders.mood)
    unused_copy = copy.deepcopy(model)
    with pytest.warns(TableWarning, match="free"):
        model.predict(orders.X[50:].astype({"price": object}).replace(orders.X["price"][60], "free"))
    expected = unused_copy.predict_proba(orders.X[:1])
    encoded_strings = []
    get_frozen_states = FrozenStateCache.get_frozen_states

    def record_strings(self, string_ids):
        encoded_strings.extend(self.strings.take(string_ids).to_pylist())
        return get_frozen_states(self, string_ids)

    monkeypatch.setattr(FrozenStateCache, "get_frozen_states", record_strings)
    np.testing.assert_array_equal(model.predict_proba(orders.X[:1]), expected)
    assert sorted(string.split(":")[0] for string in encoded_strings) == ["gift", "review", "shop"]


def test_large_targets_are_not_clipped(make_regressor):
    X = pd.DataFrame({"shop": ["north"] * 8 + ["south"] * 192, "noise": np.arange(200) * 0.37 % 1})
    y = np.where(X["shop"] == "north", 1000.0, 0.0)
    model = make_regressor(max_epochs=25, learning_rate=1e-2, patience=25)
    predictions = model.fit(X, y, X_val=X.assign(noise=X["noise"] + 0.001), y_val=y).predict(X)
    assert predictions[:8].mean() > y.mean() + 3.5 * y.std()
    assert predictions.min() >= 0


@pytest.mark.parametrize("trees_flag", ["--trees", "--no-trees"])
@pytest.mark.parametrize("step", [1, 3, 7])
def test_interrupt_saves_the_best_model_so_far(run_cli, tmp_path, tiny_encoder, orders, monkeypatch, step, trees_flag):
    table_path = tmp_path / "orders.csv"
    model_path = tmp_path / "model"
    orders.X.join(orders.mood).to_csv(table_path, index=False)
    interrupt_at_call(monkeypatch, GradientUpdater, "step", step)
    result = run_cli("fit", table_path, "--target", "mood", "-o", model_path, "--encoder", tiny_encoder, trees_flag)
    assert result.code == 130
    assert ("Saved the best model so far" in result.err) == model_path.exists() == (step > 1 or trees_flag == "--trees")
    if model_path.exists():
        assert len(load(model_path).history_) == step // 4
        assert len(load(model_path).predict(orders.X)) == 120


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")], ids=["cuda", "mps"]
)
def test_out_of_memory_shrinks_microbatches_without_changing_results(make_classifier, orders, monkeypatch, error):
    parameters = {"base": "paper", "dropout": 0.0, "learning_rate": 1e-3}
    expected = make_classifier(**parameters).fit(orders.X, orders.mood).predict_proba(orders.X)
    fuse_cells = Network.fuse_cells
    max_rows = 20

    def fuse_with_limited_memory(self, text, batch, *arguments):
        if len(batch.feature_cell_indices) > max_rows:
            raise error
        return fuse_cells(self, text, batch, *arguments)

    monkeypatch.setattr(Network, "fuse_cells", fuse_with_limited_memory)
    model = make_classifier(**parameters).fit(orders.X, orders.mood)
    np.testing.assert_allclose(model.predict_proba(orders.X), expected, atol=1e-3)
    max_rows = 0
    with pytest.raises(MemoryError, match="max_tokens"):
        model.predict(orders.X)


@pytest.mark.parametrize("row_count", [20, 120])
def test_divergence_in_the_first_epoch_leaves_no_model(make_regressor, orders, row_count):
    model = make_regressor(learning_rate=1e30, max_epochs=3)
    with pytest.raises(ValueError, match="not finite"):
        model.fit(orders.X[:row_count], orders.tip[:row_count])
    assert not hasattr(model, "history_")


@pytest.mark.parametrize(
    "layer", ["numeric.up", "interaction.0.mlp.up", "interaction.2.attention.out", "value_head.up"]
)
def test_predict_raises_if_a_weight_is_nan(make_regressor, orders, layer):
    model = copy.deepcopy(make_regressor(max_epochs=1).fit(orders.X, orders.tip))
    get_stored_tensors(model._fitted_model.network)[f"{layer}.weight"][0, 0] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        model.predict(orders.X)


def test_interrupt_after_divergence_leaves_no_model(make_regressor, orders, monkeypatch):
    interrupt_at_call(monkeypatch, GradientUpdater, "step", 4)
    model = make_regressor(learning_rate=1e30)
    with pytest.raises(KeyboardInterrupt):
        model.fit(orders.X, orders.tip)
    assert not hasattr(model, "history_")


def test_late_divergence_restores_the_best_earlier_epoch(make_regressor, orders, monkeypatch):
    monkeypatch.setattr(optimization, "compute_one_cycle_scale", lambda progress: 1.0 if progress < 0.5 else 1e35)
    with pytest.warns(TableWarning, match="not finite in epoch 3"):
        model = make_regressor(max_epochs=4).fit(orders.X, orders.tip)
    assert len(model.history_) == 2
    assert np.isfinite(model.predict(orders.X)).all()
