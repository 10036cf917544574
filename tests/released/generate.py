"""Write the golden files of one file format, with the outputs that the release which wrote them computes.

    git archive COMMIT src | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release/src python tests/released/generate.py FORMAT

Existing files are never overwritten: a golden file that no longer matches is a bug in the reader.
"""

import contextlib
import importlib
import json
import string
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import tabnova

DIRECTORY = Path(__file__).resolve().parent
QUANTILE_LEVELS = [0.01, 0.1, 0.5, 0.9]
COLUMN_ATTRIBUTES = ["name", "kind", "missing", "reason", "decimal", "unit", "date_order", "yes_no", "code_digits"]
EXPLAINED_ROW_COUNT = 3
HIDDEN_SIZE = 12
POSITIVE_WORDS = ["great", "lovely", "perfect"]
NEGATIVE_WORDS = ["awful", "broken", "late"]
FILLER_WORDS = ["the", "parcel", "was", "really", "and", "box", "very", "today"]


def make_table(row_count, seed):
    """Return a table with text, units, decimal commas, codes, dates and missing values, and targets for it."""
    rng = np.random.default_rng(seed)
    is_happy = rng.random(row_count) < 0.5
    price = rng.uniform(5, 3000, row_count)
    shop = rng.choice(["north", "south", "café"], row_count)
    dates = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 700, row_count), "D")
    last_words = [rng.choice(POSITIVE_WORDS if happy else NEGATIVE_WORDS) for happy in is_happy]
    X = pd.DataFrame(
        {
            "review": [" ".join([*rng.choice(FILLER_WORDS, 3), word]) for word in last_words],
            "price": [f"${value:,.2f}" if index % 9 else None for index, value in enumerate(price)],
            "items": rng.integers(1, 6, row_count),
            "shop": shop,
            "gift": rng.random(row_count) < 0.3,
            "bought": dates.strftime("%d/%m/%Y"),
            "zip": [f"0{index % 7}134" for index in range(row_count)],
            "weight": [f"{value:.1f} kg".replace(".", ",") for value in rng.uniform(0.1, 40, row_count)],
            "country": "FR",
        }
    )
    tip = price / 100 + 10 * (shop == "north") + rng.normal(5, 1, row_count)
    targets = {
        "mood": np.where(is_happy, "happy", "sad"),
        "tip": tip,
        "claim": np.exp(tip / 6),
        "stars": 1 + 2 * is_happy + (price > 1500),
        "delivery": np.where(is_happy, pd.Timestamp("2024-01-01"), pd.Timestamp("2024-02-01")),
    }
    return X, pd.DataFrame(targets)


def read_rows():
    return pd.read_csv(DIRECTORY / "rows.csv")


def load_golden_model(path):
    """Load a model file, or build an estimator from a checkpoint without changing the checkpoint's weights."""
    if path.is_file():
        return tabnova.load(path)
    X, targets = make_table(60, seed=1)
    model = tabnova.TabSTARRegressor(str(path), max_epochs=0, trees=False, precision="fp32")
    return model.fit(X, targets["tip"])


def collect_outputs(model, is_checkpoint, methods):
    """Return the results of the estimator's public `methods` and its fitted attributes, as JSON values."""
    rows = read_rows()
    predictions = model.predict(rows)
    outputs = {
        "predict": [repr(label) for label in predictions] if hasattr(model, "classes_") else predictions.tolist(),
        "columns_": [{name: getattr(column, name) for name in COLUMN_ATTRIBUTES} for column in model.columns_],
    }
    if not is_checkpoint:
        outputs["get_params"] = {name: repr(value) for name, value in model.get_params().items()}
        outputs["history_"] = model.history_
        outputs["validation_scores_"] = model.validation_scores_
    if "parts_" in methods:
        outputs["parts_"] = model.parts_
    if "predict_proba" in methods:
        outputs["predict_proba"] = model.predict_proba(rows).tolist()
    if "predict_quantiles" in methods:
        outputs["predict_quantiles"] = model.predict_quantiles(rows, QUANTILE_LEVELS).tolist()
    if "embed" in methods:
        outputs["embed"] = model.embed(rows[:EXPLAINED_ROW_COUNT]).tolist()
    if "explain" in methods:
        explanation = model.explain(rows[:EXPLAINED_ROW_COUNT])
        outputs["explain"] = {
            "baseline": explanation.baseline.tolist(),
            "contributions": explanation.contributions.to_dict("list"),
        }
    return outputs


def write_encoder(directory):
    import tokenizers
    from transformers import BertConfig, BertModel

    characters = string.ascii_lowercase + string.digits + string.punctuation
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{letter}" for letter in characters)]
    tokens += [*POSITIVE_WORDS, *NEGATIVE_WORDS, *FILLER_WORDS, "feature", "value", "target", "predictive"]
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=HIDDEN_SIZE,
        num_hidden_layers=4,
        num_attention_heads=2,
        intermediate_size=2 * HIDDEN_SIZE,
        max_position_embeddings=64,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    BertModel(config).save_pretrained(directory)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizers.BertWordPieceTokenizer(vocabulary).save(f"{directory}/tokenizer.json")


def write_tabstar_checkpoint(directory, version):
    """Write random weights under the tensor names of the `tabstar` package."""
    from safetensors.torch import save_file
    from torch import nn
    from transformers import AutoModel

    def make_layer(head_count):
        return nn.TransformerEncoderLayer(HIDDEN_SIZE, head_count, 4 * HIDDEN_SIZE)

    def make_embedder(channel_count):
        up = nn.Linear(channel_count, 2 * HIDDEN_SIZE)
        return nn.Sequential(up, nn.ReLU(), nn.Identity(), nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE))

    def make_head(output_count):
        up = nn.Linear(HIDDEN_SIZE, 4 * HIDDEN_SIZE)
        return nn.Sequential(up, nn.ReLU(), nn.Linear(4 * HIDDEN_SIZE, output_count))

    torch.manual_seed(0)
    modules = {"text_encoder": AutoModel.from_pretrained("encoder"), "cls_head.layers": make_head(1)}
    if version == "original":
        settings = {}
        tensors = {}
        modules["numerical_fusion.scalar_embedder"] = make_embedder(1)
        modules["numerical_fusion.fusion_block"] = make_layer(2)
        modules["reg_head.layers"] = make_head(1)
    else:
        settings = {"interaction_layers": 2, "unfreeze_layers": 3, "reg_dist_bins": 10}
        tensors = {"fusion.text_weight": torch.tensor(0.6)}
        modules["numerical_encoder.scalar_embedder"] = make_embedder(6)
        modules["fusion.ln_text"] = nn.LayerNorm(HIDDEN_SIZE)
        modules["fusion.ln_num"] = nn.LayerNorm(HIDDEN_SIZE)
        modules["reg_head.scalar_head.layers"] = make_head(1)
        modules["reg_head.dist_head.layers"] = make_head(10)
    for index in range(settings.get("interaction_layers", 6)):
        modules[f"tabular_encoder.encoder.layers.{index}"] = make_layer(6)
    for prefix, module in modules.items():
        tensors |= module.state_dict(prefix=f"{prefix}.")
    Path(directory).mkdir()
    save_file(tensors, f"{directory}/model.safetensors")
    Path(directory, "config.json").write_text(json.dumps({"model_type": "tabstar", **settings}))


def write_checkpoint(path, format_version):
    if format_version < 3:
        # These releases read checkpoints but had no command that wrote one, so their private writer is called.
        module = vars(importlib.import_module("tabnova.storage.base"))
        module["save_base"](module["load_base"]("scratch", "encoder", None, torch.Generator().manual_seed(0)), path)
        return
    X, targets = make_table(200, seed=2)
    X.assign(tip=targets["tip"]).to_csv("orders.csv", index=False)
    arguments = ["orders.csv", "-o", path, "--base", "scratch", "--encoder", "encoder", "--rows", "600"]
    arguments += ["--target", "tip", "--hold-out", "none"]
    subprocess.run([sys.executable, "-m", "tabnova", "pretrain", *arguments], check=True)


def list_cases(format_version):
    """Return the target column and the estimator parameters of each model, by file name."""
    if format_version < 3:
        return {"multiclass": ("stars", {})}
    cases = {
        "multiclass": ("stars", {"class_weight": {1: 2.0}, "missing_values": [-999], "kinds": {"items": "text"}}),
        "skewed-regressor": ("claim", {}),
        "trees-only": ("mood", {"max_epochs": 0}),
        "network-only": ("delivery", {"trees": False}),
    }
    if format_version == 3:
        cases["paper-classifier"] = ("mood", {"base": "paper"})
        cases["tabstar-original"] = ("stars", {"base": "original", "trees": False})
        cases["tabstar-v1.1"] = ("tip", {"base": "v1.1", "trees": False})
    return cases


def write_models(format_version):
    X, targets = make_table(150, seed=0)
    for name, (target, parameters) in list_cases(format_version).items():
        path = DIRECTORY / f"format-{format_version}-{name}.tabnova"
        if path.exists():
            continue
        if name.startswith("tabstar"):
            write_tabstar_checkpoint(parameters["base"], version=parameters["base"])
        estimator_type = tabnova.TabSTARRegressor if target in ("tip", "claim") else tabnova.TabSTARClassifier
        defaults = {"encoder": "encoder", "max_epochs": 3, "learning_rate": 5e-3, "precision": "fp32"}
        estimator_type(**defaults | parameters).fit(X, targets[target]).save(path)


def write_outputs(format_version):
    for path in sorted(DIRECTORY.glob(f"format-{format_version}-*")):
        output_path = DIRECTORY / "outputs" / f"{path.name.removesuffix('.tabnova')}.json"
        if output_path.exists():
            continue
        model = load_golden_model(path)
        candidates = ["parts_", "predict_proba", "predict_quantiles", "embed", "explain"]
        outputs = collect_outputs(model, path.is_dir(), [name for name in candidates if hasattr(model, name)])
        output_path.parent.mkdir(exist_ok=True)
        output_path.write_text(json.dumps(outputs) + "\n")


if __name__ == "__main__":
    version = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        write_encoder("encoder")
        write_models(version)
        if not (checkpoint := DIRECTORY / f"format-{version}-checkpoint").exists():
            write_checkpoint(checkpoint, version)
        write_outputs(version)
