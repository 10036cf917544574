from collections import Counter
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from pretraining_helpers import make_table

from tabnova.core.table.verbalize import VERBALIZER_PRESETS, VerbalizedTable
from tabnova.inference.hardware import Hardware
from tabnova.inference.runner import NetworkRunner
from tabnova.network.layers import NO_DROPOUT
from tabnova.pretraining.collation import build_collator
from tabnova.pretraining.config import RECIPES, PretrainingConfig
from tabnova.pretraining.corpus import Corpus
from tabnova.pretraining.distributed import DistributedContext
from tabnova.pretraining.loading import map_in_workers
from tabnova.pretraining.losses import compute_loss, compute_outputs
from tabnova.pretraining.shards import write_shards
from tabnova.pretraining.sources import resolve_sources
from tabnova.pretraining.targets import get_task_target, limit_classes, mask_feature, reword_target
from tabnova.pretraining.tasks import build_task_table
from tabnova.storage.checkpoint import load_checkpoint

HARDWARE = Hardware.resolve("cpu", "fp32")
VERBALIZER = VERBALIZER_PRESETS["short"]


@pytest.fixture
def build_corpus(corpus_directory, tmp_path):
    def build(config):
        datasets = resolve_sources([str(corpus_directory)], ["mood", "tip"])
        paths = write_shards(datasets, tmp_path, config, VERBALIZER, 0, DistributedContext(HARDWARE), lambda done: None)
        return Corpus(paths, config, VERBALIZER, 0)

    return build


@pytest.fixture
def build_table(tmp_path):
    def build(frame, target):
        frame.to_csv(tmp_path / "a.csv", index=False)
        (dataset,) = resolve_sources([str(tmp_path / "a.csv")], [target])
        return build_task_table(dataset, PretrainingConfig(), VERBALIZER, np.random.default_rng(0))

    return build


def get_update(corpus, update_index):
    return [corpus.get_training_batch(update_index, index) for index in range(corpus.config.batches)]


def test_epoch_draws_each_task_up_to_its_cap_and_mixes_tasks(build_corpus):
    corpus = build_corpus(PretrainingConfig(columns=3, epoch_rows=128, batch_size=16, batches=2, table_rows=250))
    updates = [get_update(corpus, index) for index in range(corpus.updates_per_epoch)]
    batches = [batch for update in updates for batch in update]
    assert sum(len(batch.y) for batch in batches) == 4 * 128 + 95
    assert max(batch.cells.shape[1] for batch in batches) == 3
    assert any(len({batch.y.dtype for batch in update}) == 2 for update in updates)

    validation_batches = [corpus.get_validation_batch(index) for index in range(corpus.task_count)]
    assert [len(batch.y) for batch in validation_batches] == [12, 12, 10, 10, 5]
    training_values = {value for batch in batches if batch.y.dtype.kind == "f" for value in batch.y}
    validation_values = {value for batch in validation_batches if batch.y.dtype.kind == "f" for value in batch.y}
    assert len(training_values) == 2 * 128
    assert not training_values & validation_values


def test_target_column_is_never_among_the_features(build_corpus):
    corpus = build_corpus(PretrainingConfig(batch_size=8, batches=200, masked_fraction=0.5))
    target_names = set()
    for batch in get_update(corpus, 0):
        target_name = batch.target_strings[0].split()[1].rstrip(":")
        target_names.add(target_name)
        assert not any(cell.startswith(target_name) for cell in batch.cells.flat)
    assert target_names == {"review", "price", "items", "shop", "gift", "bought", "mood", "tip"}


def test_duplicate_rows_are_not_split_between_training_and_validation(build_table):
    (task,) = build_table(pd.concat([make_table(200, 0)] * 2), "tip").tasks
    assert len(task.validation_indices) == 20
    assert not set(task.y[task.validation_indices]) & set(task.y[task.train_indices])


@pytest.mark.parametrize("target_name", ["shop", "gift", "tip"])
def test_reworded_targets_stay_true_and_match_their_prior(build_table, target_name):
    frame = make_table(400, 0)
    (task,) = build_table(frame, target_name).tasks
    rng = np.random.default_rng(0)
    observed_counts = Counter()
    expected_counts = Counter()
    for _ in range(2000):
        target = reword_target(task, rng.choice(task.train_indices, 12), rng)
        values = frame[target_name].to_numpy()[target.row_indices]
        assert not np.isin(target.row_indices, task.validation_indices).any()
        if target.labels is None:
            continue
        labels = np.array(target.labels)[target.y]
        is_affirmative = np.isin(labels, ["yes", "true", "1"])
        if target_name == "tip":
            assert (np.diff(target.y[np.argsort(values)]) >= 0).all()
        elif target_name == "gift":
            np.testing.assert_array_equal(is_affirmative, values)
        elif len(target.labels) == 2:
            np.testing.assert_array_equal(is_affirmative, values == target.name.removeprefix("is "))
        else:
            np.testing.assert_array_equal(labels, values)
        observed_counts.update(labels)
        expected_counts.update(dict(zip(target.labels, np.exp(target.log_prior) * len(labels), strict=True)))
    assert len(observed_counts) >= 6
    assert observed_counts == pytest.approx(expected_counts, rel=0.2)


def test_class_limit_keeps_each_rows_label(build_table):
    frame = make_table(400, 0).assign(code=[f"class {index % 40}" for index in range(400)])
    (task,) = build_table(frame, "code").tasks
    rows = np.array([0, 1, 41, 7])
    target = limit_classes(get_task_target(task, rows), 16)
    assert [target.labels[index] for index in target.y] == list(frame["code"][rows])
    assert dict(zip(target.labels, np.exp(target.log_prior), strict=True)) == pytest.approx(
        {"class 0": 0.25, "class 1": 0.5, "class 7": 0.25}
    )


def test_masked_feature_gives_its_own_values_as_the_target(build_table):
    frame = make_table(200, 0)[["shop", "price", "mood"]]
    table = build_table(frame, "mood")
    rng = np.random.default_rng(0)
    targets = {target.name: target for target in (mask_feature(table, np.arange(30), rng) for _ in range(30))}
    assert [targets["shop"].labels[index] for index in targets["shop"].y] == list(frame["shop"][:30])
    np.testing.assert_array_equal(np.argsort(targets["price"].y), np.argsort(frame["price"][:30]))


@pytest.mark.parametrize("preset", ["scratch", "paper"])
def test_multitask_forward_matches_the_single_table_forward(build_corpus, tiny_encoder, preset):
    checkpoint = load_checkpoint(preset, tiny_encoder, None, torch.Generator().manual_seed(0))
    checkpoint.network.add_similarity_head()
    config = msgspec.structs.replace(RECIPES["compact"], batch_size=4, masked_fraction=0.5)
    batches = get_update(build_corpus(config), 0)
    assert len({len(batch.target_strings) for batch in batches}) >= 3
    collator = replace(build_collator(checkpoint, config, HARDWARE), adds_log_prior=False, max_tokens=10**6)
    (microbatch,) = collator.collate(batches)
    with torch.no_grad():
        logits, values = compute_outputs(checkpoint.network, microbatch)

    for index, batch in enumerate(batches):
        target_count = len(batch.target_strings)
        string_ids = target_count + np.arange(batch.cells.size).reshape(batch.cells.shape)
        strings = pa.array([*batch.target_strings, *batch.cells.flat])
        table = VerbalizedTable(strings, string_ids, batch.numbers, np.arange(target_count), [])
        expected = NetworkRunner(checkpoint.network, collator.tokenizer, table, HARDWARE).predict(
            np.arange(len(batch.y))
        )
        actual = logits[:, :target_count] if target_count > 1 else values
        np.testing.assert_allclose(actual[microbatch.inputs.row_task_indices == index], expected, atol=1e-4)


def test_microbatches_give_the_gradients_of_the_whole_update(build_corpus, tiny_encoder):
    checkpoint = load_checkpoint("scratch", tiny_encoder, None, torch.Generator().manual_seed(0))
    network = checkpoint.network
    network.add_similarity_head()
    config = msgspec.structs.replace(RECIPES["compact"], batches=6, feature_dropout=0.2)
    batches = get_update(build_corpus(config), 0)

    def compute_gradients(max_tokens):
        network.zero_grad()
        microbatches = replace(build_collator(checkpoint, config, HARDWARE), max_tokens=max_tokens).collate(batches)
        for microbatch in microbatches:
            compute_loss(network, microbatch, NO_DROPOUT).backward()
        return {name: weight.grad for name, weight in network.named_parameters()}, len(microbatches)

    expected, _ = compute_gradients(10**6)
    actual, microbatch_count = compute_gradients(300)
    assert microbatch_count > len(batches)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_worker_process_builds_the_same_batches(build_corpus):
    get_batch = partial(build_corpus(RECIPES["compact"]).get_training_batch, 3)
    expected = [batch.cells.tolist() for batch in map(get_batch, range(5))]
    assert [batch.cells.tolist() for batch in map_in_workers(get_batch, range(5), 1)] == expected
