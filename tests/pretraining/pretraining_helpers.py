import json
from types import SimpleNamespace

import torch
from helpers import make_orders
from safetensors.torch import load_file


def make_table(row_count, seed):
    """Return orders with both of their targets as columns."""
    orders = make_orders(row_count, seed)
    return orders.X.assign(mood=orders.mood, tip=orders.tip)


def read_checkpoint(directory):
    return SimpleNamespace(
        directory=directory,
        records=json.loads((directory / "tabnova.json").read_text())["pretraining"],
        log=[json.loads(line) for line in (directory / "log.jsonl").read_text().splitlines()],
        weights=load_file(directory / "weights.safetensors"),
    )


def assert_same_weights(actual, expected, tolerance=0.0):
    torch.testing.assert_close(actual.weights, expected.weights, atol=tolerance, rtol=0, check_dtype=False)
