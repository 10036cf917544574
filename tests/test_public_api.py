"""The names that released documentation gives to users. Later releases may add to them, but must keep them all.

The names are strings so that a rename by a refactoring tool fails here instead of being followed.
"""

import inspect
import json

import pytest
import typer

import tabnova
from tabnova.cli import app

PARAMETERS = (
    "base trees max_epochs time_limit device precision random_state verbose kinds missing_values time_column encoder "
    "max_tokens tuning learning_rate lora_rank dropout batch_size patience"
)
METHODS = {
    "fit": "X y sample_weight X_val y_val groups",
    "predict": "X",
    "score": "X y sample_weight",
    "embed": "X",
    "explain": "X label",
    "save": "path",
}
READ_FLAGS = "--encoding --separator --sep --decimal --skip-rows --quotes --no-quotes --sheet"
FLAGS = {
    "fit": "--target --output -o --task --drop --kind --missing --time --group --validation --time-limit --max-epochs "
    f"--trees --no-trees --base --encoder --max-tokens --device --precision --seed --quiet -q {READ_FLAGS}",
    "predict": f"--output -o --keep --quantiles --cluster --device --precision {READ_FLAGS}",
    "evaluate": f"--target --report --json --device --precision {READ_FLAGS}",
    "explain": f"--output -o --rows --label --keep --json --device --precision {READ_FLAGS}",
    "inspect": f"--target --task --drop --kind --missing --json {READ_FLAGS}",
    "serve": "--port --host --quantiles --device --precision",
    "pretrain": "--output -o --target --base --encoder --recipe --set --rows --time-limit --exclude --most-tables "
    "--hold-out --fold --cache --device --precision --seed --quiet -q",
    "bench run": "--out --models --tables --suite --fold --target --task --protocol --splits --budget --threads --set",
    "bench study": "--out --values --corpus --most-tables --rows --base --encoder --set --tables --suite --target "
    "--protocol --splits --threads",
    "bench speed": "--peer --tables --full --encoder",
    "bench report": "--models --reference",
}
PRETRAINING_SETTINGS = {
    "table_rows": 90,
    "columns": 5,
    "tokens": 16,
    "validation_rows": 8,
    "epoch_rows": 16,
    "batch_size": 8,
    "batches": 1,
    "text_batches": 0,
    "epochs": 1,
    "patience": 2,
    "learning_rate": 0.002,
    "encoder_pace": 0.5,
    "muon_rate": 0.003,
    "weight_decay": 0.02,
    "dropout": 0.01,
    "feature_dropout": 0.03,
}
NETWORK_SETTINGS = {
    "tuned_layers": 1,
    "number_words": "name",
    "numeric_channels": "z",
    "fusion": "sum",
    "interaction_layers": 1,
    "wording": "paper",
}


def find_missing_attributes(instance, names):
    return [name for name in names.split() if not hasattr(instance, name)]


def test_package_exports():
    assert not find_missing_attributes(tabnova, "TabSTARClassifier TabSTARRegressor load TableWarning __version__")
    assert list(inspect.signature(tabnova.load).parameters)[:1] == ["path"]


@pytest.mark.parametrize(
    ("class_name", "extra_parameters", "extra_methods"),
    [
        ("TabSTARClassifier", "class_weight", {"predict_proba": "X"}),
        ("TabSTARRegressor", "", {"predict_quantiles": "X quantiles"}),
    ],
)
def test_estimator_parameters_and_methods(class_name, extra_parameters, extra_methods):
    estimator = getattr(tabnova, class_name)("scratch")
    assert estimator.get_params()["base"] == "scratch"
    assert set(f"{PARAMETERS} {extra_parameters}".split()) <= estimator.get_params().keys()
    for method, parameters in (METHODS | extra_methods).items():
        expected = parameters.split()
        assert list(inspect.signature(getattr(estimator, method)).parameters)[: len(expected)] == expected


def test_fitted_attributes(fitted_classifier, fitted_regressor, orders):
    assert not find_missing_attributes(fitted_classifier, "classes_ n_features_in_ feature_names_in_")
    assert not find_missing_attributes(fitted_classifier.columns_[0], "name kind missing reason")
    assert fitted_classifier.history_[0].keys() >= {"epoch", "train_loss", "val_loss", "seconds"}
    for model, metrics in [
        (fitted_classifier, {"auroc", "accuracy", "log_loss"}),
        (fitted_regressor, {"r2", "rmse", "mae"}),
    ]:
        assert model.validation_scores_.keys() >= {"rows", *metrics}
        for member in ("network", "trees"):
            assert model.parts_[member].keys() >= {"weight", "rows", *metrics}
    explanation = fitted_classifier.explain(orders.X[:1])
    assert not find_missing_attributes(explanation, "prediction baseline contributions words importance")
    assert list(explanation.words.columns) == ["row", "column", "word", "effect"]


def test_tuning_keys(make_classifier, orders):
    tuning = {"encoder": "frozen", "numeric": "lora", "fusion": "full", "interaction": "lora", "heads": "full"}
    assert len(make_classifier(tuning=tuning, trees=False, max_epochs=1).fit(orders.X, orders.mood).history_) == 1


@pytest.mark.parametrize("command_name", FLAGS)
def test_command_flags(command_name):
    command = typer.main.get_command(app)
    for word in command_name.split():
        command = command.commands[word]
    flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert set(FLAGS[command_name].split()) <= flags


def test_pretraining_settings_keep_their_keys_in_the_checkpoint(run_cli, tiny_encoder, orders, tmp_path):
    orders.X.assign(tip=orders.tip).to_csv(tmp_path / "orders.csv", index=False)
    settings = [f"--set={key}={value}" for key, value in (PRETRAINING_SETTINGS | NETWORK_SETTINGS).items()]
    options = ["--target", "tip", "--base", "scratch", "--encoder", tiny_encoder, "--hold-out", "none"]
    result = run_cli("pretrain", tmp_path / "orders.csv", "-o", tmp_path / "checkpoint", *options, *settings)
    assert result.code == 0, result.err
    checkpoint = json.loads((tmp_path / "checkpoint" / "tabnova.json").read_text())
    assert checkpoint["network"].items() >= NETWORK_SETTINGS.items()
    assert checkpoint["pretraining"][-1]["settings"].items() >= PRETRAINING_SETTINGS.items()
