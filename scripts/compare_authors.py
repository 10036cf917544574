"""Compare tabnova with the `tabstar` package, on randomly initialized checkpoints that the package saves.

    python -m venv /tmp/peer && /tmp/peer/bin/pip install tabstar==1.2.2
    python scripts/compare_authors.py --peer /tmp/peer/bin/python

For each checkpoint format and task, it prints the largest difference between the two networks' outputs on the
package's strings and numeric channels. It then prints how tabnova's verbalization and numeric channels of the same
table differ from the package's.

The script runs in both environments, and neither has the other's package, so those imports are inside functions.
"""

import argparse
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

CHECKPOINT_FORMATS = ("original", "v1.1")
TARGET_BY_TASK = {"classification": "kind", "regression": "price"}
TABLE_ROW_COUNT = 1234
NETWORK_ROW_COUNT = 24  # the leading rows that are passed through the networks
OUTPUT_TOLERANCE = 1e-4
REFERENCE_FILENAME = "reference.npz"


def make_dataset(task: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return the same features for both tasks, and the task's target."""
    rng = np.random.default_rng(0)
    row_count = TABLE_ROW_COUNT
    reviews = ["Arrived late, and the box was torn.", "Lovely! Would buy again", "ok", None]
    table = pd.DataFrame(
        {
            "Review Text": pd.Series(rng.choice(np.array(reviews, object), row_count), dtype=object),
            "shop_name": pd.Series(rng.choice(["north", "south-east", "Café"], row_count), dtype=object),
            "weight in k.g": rng.lognormal(size=row_count).round(3),
            "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(18, 80, row_count)),
            "kind": pd.Series(rng.choice(["book", "toy", "garden tool"], row_count), dtype=object),
            "price": rng.normal(50, 10, row_count),
        }
    )
    return table.drop(columns=list(TARGET_BY_TASK.values())), table[TARGET_BY_TASK[task]]


def perturb_and_save(model: Any, directory: Path) -> None:
    # Without noise, all layer norms would be equal and the encoder would be e5, which would hide mapping errors.
    for parameter in model.requires_grad_(False).eval().parameters():
        parameter += torch.randn_like(parameter) / 100
    model.save_pretrained(directory)


def run_tabstar_original(directory: Path, X: pd.DataFrame, y: pd.Series, is_classification: bool) -> tuple[Any, Any]:
    """Save a checkpoint in the original format. Return the package's verbalized data and network outputs."""
    from tabstar.arch.arch import TabStarModel
    from tabstar.arch.config import TabStarConfig
    from tabstar.tabstar_verbalizer import TabSTARVerbalizer

    model = TabStarModel(TabStarConfig())
    perturb_and_save(model, directory)
    verbalizer = TabSTARVerbalizer(is_classification)
    verbalizer.fit(X, y)
    data = verbalizer.transform(X, None)
    return data, model(data.x_txt[:NETWORK_ROW_COUNT], data.x_num[:NETWORK_ROW_COUNT], data.d_output)


def run_tabstar_v1_1(directory: Path, X: pd.DataFrame, y: pd.Series, is_classification: bool) -> tuple[Any, Any]:
    """Save a checkpoint in the v1.1 format. Return the package's verbalized data and network outputs."""
    from tabstar.tabstarv1p1.arch.config import TabStarConfig
    from tabstar.tabstarv1p1.arch.model import TabSTARModel
    from tabstar.tabstarv1p1.preprocessing.tabstar_verbalizer import TabSTARv1p1Verbalizer
    from tabstar.tabstarv1p1.training.loss import reg_predictions_to_scalar
    from transformers import AutoTokenizer

    model = TabSTARModel(TabStarConfig())
    perturb_and_save(model, directory)
    verbalizer = TabSTARv1p1Verbalizer(is_classification, model.config.d_num)
    verbalizer.fit(X, y)
    data = verbalizer.transform(X, None)
    strings, string_ids = np.unique(data.x_txt[:NETWORK_ROW_COUNT], return_inverse=True)
    tokenizer = AutoTokenizer.from_pretrained(model.config.text_model)
    batch = SimpleNamespace(
        x_txt=torch.tensor(string_ids).view(NETWORK_ROW_COUNT, -1),
        tokenized=tokenizer(list(strings), padding=True, return_tensors="pt"),
        x_num=torch.tensor(data.x_num[:NETWORK_ROW_COUNT]),
        feature_mask=None,
        d_outputs=torch.full((NETWORK_ROW_COUNT,), data.d_output),
        is_cls=is_classification,
    )
    outputs = model(batch)
    if not is_classification:
        outputs = reg_predictions_to_scalar(outputs, model.reg_head.bin_centers)[:, None]
    return data, outputs


def write_references(root_directory: Path) -> None:
    """Save a checkpoint, its inputs and its outputs for each format and task. Runs in the peer environment."""
    torch.manual_seed(0)
    for checkpoint_format, task in product(CHECKPOINT_FORMATS, TARGET_BY_TASK):
        directory = root_directory / f"{checkpoint_format}-{task}"
        run_tabstar = run_tabstar_original if checkpoint_format == "original" else run_tabstar_v1_1
        data, outputs = run_tabstar(directory, *make_dataset(task), is_classification=task == "classification")
        channels = data.x_num.reshape(*data.x_txt.shape, -1)
        np.savez(directory / REFERENCE_FILENAME, strings=data.x_txt.astype(str), channels=channels, outputs=outputs)


def compute_tabnova_outputs(
    checkpoint: Any, strings: np.ndarray, channels: np.ndarray, target_count: int
) -> np.ndarray:
    """Run tabnova's network on `strings` [rows, cells] and `channels` [rows, cells, channels].

    The first `target_count` cells of each row are the target tokens.
    """
    import pyarrow as pa

    from tabnova.inference.hardware import Hardware
    from tabnova.inference.text_cache import FrozenStateCache
    from tabnova.network.model import Batch

    network = checkpoint.network
    hardware = Hardware.resolve("cpu", "fp32")
    state_cache = FrozenStateCache(pa.array(strings.ravel()), checkpoint.tokenizer, network.encoder, hardware, 0)
    cell_indices = torch.arange(strings.size).view(strings.shape)
    batch = Batch(
        text_indices=cell_indices.flatten(),
        numeric_values=torch.tensor(channels).flatten(0, 1),
        feature_cell_indices=cell_indices[:, target_count:],
        target_cell_indices=cell_indices[0, :target_count],
    )
    # The batch already holds channels, so the network must not derive them from raw numeric values.
    with patch("tabnova.network.model.compute_numeric_channels", lambda numeric_values, _: numeric_values):
        return network(state_cache.encode(np.arange(strings.size)), batch).numpy()


def compute_tabnova_inputs(
    checkpoint: Any, X: pd.DataFrame, target_name: str, labels: list[str] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return tabnova's strings and numeric channels, in the layout that `compute_tabnova_outputs` takes."""
    from tabnova.core.table.frame import as_table
    from tabnova.core.table.schema import Schema
    from tabnova.core.table.verbalize import get_verbalizer_config, verbalize_table
    from tabnova.network.fusion import compute_numeric_channels

    config = checkpoint.network.config
    table = as_table(X)
    schema = Schema.infer(table)
    verbalized = verbalize_table(
        schema.used_columns, schema.encode_columns(table), target_name, labels, get_verbalizer_config(config)
    )
    string_ids = np.hstack([np.tile(verbalized.target_string_ids, (table.row_count, 1)), verbalized.string_ids])
    strings = np.array(verbalized.strings.to_pylist())[string_ids]
    channels = compute_numeric_channels(torch.tensor(verbalized.numeric_values).flatten(0, 1), config).numpy()
    channels = channels.reshape(*verbalized.string_ids.shape, -1)
    return strings, np.pad(channels, [(0, 0), (len(verbalized.target_string_ids), 0), (0, 0)])


def compare_with_reference(directory: Path, task: str) -> None:
    """Print the differences for one checkpoint, and exit with an error if the outputs or the strings differ."""
    from tabnova.storage.checkpoint import load_checkpoint

    checkpoint = load_checkpoint(directory, None, None, torch.Generator())
    reference = np.load(directory / REFERENCE_FILENAME)
    expected_strings = reference["strings"]
    expected_channels = reference["channels"]
    expected_outputs = reference["outputs"]

    outputs = compute_tabnova_outputs(
        checkpoint,
        expected_strings[:NETWORK_ROW_COUNT],
        expected_channels[:NETWORK_ROW_COUNT],
        target_count=expected_outputs.shape[1],
    )
    max_output_error = np.abs(outputs - expected_outputs).max()
    output_std = expected_outputs.std(0).mean()
    print(f"{directory.name}: outputs differ by at most {max_output_error:.1e} (standard deviation {output_std:.1e})")

    X, y = make_dataset(task)
    labels = sorted(set(y)) if task == "classification" else None
    strings, channels = compute_tabnova_inputs(checkpoint, X, y.name, labels)
    # Put tabnova's columns in the package's order, by matching the sort ranks of the first row's strings.
    column_order = np.argsort(strings[0])[np.argsort(np.argsort(expected_strings[0]))]
    strings = strings[:, column_order]
    channels = channels[:, column_order]
    print(f"  {(strings != expected_strings).sum():,} of the {strings.size:,} strings differ")
    max_channel_errors = np.abs(channels - expected_channels).max((0, 1))
    print("  the numeric channels differ by at most", ", ".join(f"{error:.1e}" for error in max_channel_errors))
    if max_output_error > OUTPUT_TOLERANCE:
        raise SystemExit(f"The outputs for {directory.name} differ by more than {OUTPUT_TOLERANCE:.0e}.")
    if (strings != expected_strings).any():
        raise SystemExit(f"The strings for {directory.name} differ.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", help="the Python executable of an environment with tabstar==1.2.2")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)  # passed to the peer's run of this script
    arguments = parser.parse_args()
    if arguments.write:
        write_references(arguments.write)
        return
    if not arguments.peer:
        parser.error("--peer is required")
    with tempfile.TemporaryDirectory() as root_directory:
        subprocess.run([arguments.peer, __file__, "--write", root_directory], check=True)
        for checkpoint_format, task in product(CHECKPOINT_FORMATS, TARGET_BY_TASK):
            compare_with_reference(Path(root_directory, f"{checkpoint_format}-{task}"), task)


if __name__ == "__main__":
    main()
