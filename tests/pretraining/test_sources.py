import json
from itertools import permutations

import pytest
from pretraining_helpers import make_table

from tabnova.datasets import catalog
from tabnova.pretraining.sources import resolve_sources, select_training_datasets

CATALOG_ENTRY = {"file": "a.csv", "target": "items", "task": "regression", "extra_targets": [{"target": "shop"}]}


@pytest.fixture
def read_catalog(tmp_path):
    make_table(50, 0).to_csv(tmp_path / "a.csv", index=False)

    def read(content):
        (tmp_path / "catalog.json").write_text(json.dumps(content))
        return resolve_sources([str(tmp_path)], [])

    return read


def test_catalog_describes_the_tasks_of_a_directory(read_catalog):
    (dataset,) = read_catalog([CATALOG_ENTRY | {"drop": ["tip"]}])
    tasks = [(spec.target, spec.task, spec.drop) for spec in dataset.task_specs]
    assert tasks == [("items", "regression", ["tip"]), ("shop", "", [])]


@pytest.mark.parametrize(
    "content",
    [
        "[",
        {"a.csv": "tip"},
        [CATALOG_ENTRY | {"drop": "tip"}],
        [CATALOG_ENTRY | {"drops": []}],
        [CATALOG_ENTRY | {"task": "regresion"}],
    ],
)
def test_malformed_catalog_is_rejected(read_catalog, content):
    with pytest.raises(ValueError, match=r"catalog\.json.* must be a list"):
        read_catalog(content)


def test_table_that_is_described_twice_is_rejected(read_catalog):
    with pytest.raises(ValueError, match="described twice"):
        read_catalog([CATALOG_ENTRY, {"file": "a.csv", "target": "tip"}])


def test_file_without_a_target_column_is_rejected(corpus_directory):
    with pytest.raises(ValueError, match=r"No --target names a column of .*a\.csv"):
        resolve_sources([str(corpus_directory / "a.csv")], ["price_usd"])


def test_benchmark_table_and_its_twin_in_the_paper_count_as_one():
    for dataset in catalog.get_suite("benchmark"):
        if dataset.twin:
            for pretrained, scored in permutations([dataset, catalog.find_dataset(dataset.twin)]):
                records = [{"tables": [{"name": pretrained.name, "sha256": pretrained.sha256}]}]
                assert catalog.was_pretrained_on(records, scored)
                assert not catalog.was_pretrained_on(records, catalog.find_dataset("abalone"))


def test_folds_partition_a_suite_and_balance_the_tasks():
    suite = catalog.get_suite("paper")
    folds = [catalog.select_fold(suite, number) for number in range(5)]
    assert sorted(dataset.name for fold in folds for dataset in fold) == sorted(dataset.name for dataset in suite)
    assert {sum(dataset.task == "classification" for dataset in fold) for fold in folds} == {2, 3}


def test_smaller_table_sample_is_a_prefix_of_a_larger_one():
    suite = catalog.get_suite("corpus")
    assert select_training_datasets(suite, [], 16) == select_training_datasets(suite, [], 64)[:16] != suite[:16]


def test_benchmark_is_held_out_unless_a_fold_is_selected(run_cli, tiny_encoder, tmp_path, monkeypatch):
    arguments = ["pretrain", "benchmark", "-o", tmp_path / "base", "--encoder", tiny_encoder]
    assert "is the held-out table" in run_cli(*arguments).err
    requests = []

    def record_request(request, *_):
        requests.append(request)
        raise KeyboardInterrupt

    monkeypatch.setattr("tabnova.pretraining.run.run_pretraining", record_request)
    run_cli(*arguments, "--fold", 2)
    training_names = {dataset.name for dataset in requests[0].datasets}
    held_out_names = {dataset.name for dataset in requests[0].held_out_datasets}
    assert (len(training_names), len(held_out_names), len(training_names | held_out_names)) == (22, 6, 28)
