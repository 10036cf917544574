"""Gradient boosting with CatBoost, and conversion of its trees to arrays."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tabnova.core.members.forest import ObliviousForest
from tabnova.core.utils.deadline import Deadline
from tabnova.core.utils.temporary import create_temporary_directory
from tabnova.training.inputs import normalize_weights

if TYPE_CHECKING:
    from catboost import CatBoost, Pool

_MAX_TREES = 1000
_TREES_WITHOUT_VALIDATION = 200
_EARLY_STOPPING_ROUNDS = 100
# The cost of a tree grows with the square of the class count. Above this count, the tree count shrinks to match.
_MAX_CLASSES_FOR_ALL_TREES = 20
# Above this row count, the learning rate grows with the fourth root of the rows.
_REFERENCE_ROW_COUNT = 2000
# Each split considers a random subset of the inputs, of at least this size and this fraction.
_MIN_SPLIT_INPUTS = 8
_MIN_SPLIT_INPUT_FRACTION = 0.3


@dataclass(frozen=True)
class BoostingData:
    """The rows that the forest is trained or validated on."""

    inputs: np.ndarray  # [rows, inputs]
    initial_outputs: np.ndarray  # [rows, outputs]; boosting starts from them only if there are more than two classes
    y: np.ndarray
    sample_weight: np.ndarray


def fit_forest(
    train: BoostingData, validation: BoostingData | None, tree_count: int | None, seed: int, deadline: Deadline
) -> ObliviousForest:
    """Fit boosted trees. If `tree_count` is None, early stopping on the validation rows chooses it."""
    from catboost import CatBoost  # a slow import, which a fit without trees avoids

    output_count = train.initial_outputs.shape[1]
    if not (np.ptp(train.inputs, axis=0).any() and np.ptp(train.y)):  # CatBoost rejects constant inputs or targets
        leaf_values = np.zeros((1, 1, output_count), np.float32)
        return ObliviousForest(np.zeros((1, 0), np.int32), np.zeros((1, 0), np.float32), leaf_values)
    # In binary classification, CatBoost's one output is the logit of the second class.
    output_indices = np.unique(train.y) if output_count > 2 else np.array([output_count - 1])
    validation_pool = None if validation is None else _create_pool(validation, output_indices)
    if tree_count is None:
        max_trees = _TREES_WITHOUT_VALIDATION if validation_pool is None else _MAX_TREES
        tree_count = max(round(max_trees * min(_MAX_CLASSES_FOR_ALL_TREES / output_count, 1) ** 2), 1)
    model = CatBoost(_build_parameters(train, tree_count, seed)).fit(
        _create_pool(train, output_indices),
        eval_set=validation_pool,
        early_stopping_rounds=_EARLY_STOPPING_ROUNDS,
        callbacks=[SimpleNamespace(after_iteration=lambda _: not deadline.is_expired())],
    )
    return convert_catboost_model(model, output_indices, output_count)


def convert_catboost_model(model: CatBoost, output_indices: np.ndarray, output_count: int) -> ObliviousForest:
    """Return the model's trees as arrays. Its outputs become the columns `output_indices` of `output_count`."""
    with create_temporary_directory() as directory:
        path = Path(directory) / "trees.json"
        model.save_model(str(path), format="json")
        document = json.loads(path.read_bytes())
    trees = document["oblivious_trees"]
    depth = max(len(tree["splits"] or []) for tree in trees)
    feature_indices = np.zeros((len(trees), depth), np.int32)
    thresholds = np.full((len(trees), depth), np.inf, np.float32)  # the unused levels of a shallow tree are never true
    leaf_values = np.zeros((len(trees), 1 << depth, output_count), np.float32)
    for tree_index, tree in enumerate(trees):
        for level, split in enumerate(tree["splits"] or []):
            feature_indices[tree_index, level] = split["float_feature_index"]
            thresholds[tree_index, level] = split["border"]
        values = np.reshape(tree["leaf_values"], (-1, len(output_indices)))
        leaf_values[tree_index][: len(values), output_indices] = values
    leaf_values[0][:, output_indices] += np.float32(document["scale_and_bias"][1] or 0)
    return ObliviousForest(feature_indices, thresholds, leaf_values)


def _create_pool(data: BoostingData, output_indices: np.ndarray) -> Pool | None:
    """Return the rows in CatBoost's format, without those whose class has no training row. None if no row is left."""
    from catboost import Pool

    thread_count = torch.get_num_threads()  # a Pool has its own, which defaults to all cores
    if data.initial_outputs.shape[1] <= 2:
        return Pool(data.inputs, data.y, weight=data.sample_weight, thread_count=thread_count)
    is_known = np.isin(data.y, output_indices)
    if not is_known.any():
        return None
    return Pool(
        data.inputs[is_known],
        np.searchsorted(output_indices, data.y[is_known]),
        weight=normalize_weights(data.sample_weight[is_known]),
        baseline=data.initial_outputs[is_known][:, output_indices],
        thread_count=thread_count,
    )


def _build_parameters(train: BoostingData, tree_count: int, seed: int) -> dict[str, Any]:
    output_count = train.initial_outputs.shape[1]
    is_multiclass = output_count > 2
    return {
        "loss_function": {1: "RMSE", 2: "Logloss"}.get(output_count, "MultiClass"),
        "boost_from_average": not is_multiclass,
        "iterations": tree_count,
        "learning_rate": (0.08 if is_multiclass else 0.04) * max(len(train.y) / _REFERENCE_ROW_COUNT, 1) ** 0.25,
        "depth": 4 if is_multiclass else 6,
        "border_count": 64,
        "rsm": min(max(_MIN_SPLIT_INPUTS / train.inputs.shape[1], _MIN_SPLIT_INPUT_FRACTION), 1),
        "best_model_min_trees": 30 if is_multiclass else 100,  # a small validation set often stops too early
        "random_seed": seed,
        "thread_count": torch.get_num_threads(),
        "allow_writing_files": False,
        "logging_level": "Silent",
    }
