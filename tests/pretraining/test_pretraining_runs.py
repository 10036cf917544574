import json
import os
import subprocess
import sys
import time

import pytest
import torch
from helpers import interrupt_at_call, make_orders
from pretraining_helpers import assert_same_weights, make_table, read_checkpoint

from tabnova import TabSTARClassifier, TabSTARRegressor
from tabnova.pretraining import trainer
from tabnova.storage.checkpoint import load_checkpoint

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


@pytest.mark.slow
def test_pretrained_base_predicts_a_similar_table_without_fine_tuning(run_pretraining, tiny_encoder, corpus_directory):
    # The tiny encoder is random and can barely tell names apart, so the targets keep their wording. With bin edges in
    # the text, the base would memorize those of these tables.
    settings = {"augmentation": "false", "masked_fraction": 0, "text_batches": 0, "number_words": "name"}
    settings |= {"epochs": 15, "patience": 15, "batches": 2, "table_balance": 0}
    base = run_pretraining(learning_rate=5e-3, muon_rate=2e-2, **settings)
    file_names = sorted(path.name for path in base.directory.iterdir())
    assert file_names == ["log.jsonl", "tabnova.json", "tokenizer.json", "weights.safetensors"]
    assert not any(name.startswith("table.") for name in base.weights)
    assert str(corpus_directory) not in (base.directory / "tabnova.json").read_text()
    assert {table["name"] for table in base.records[0]["tables"]} == {"a.csv", "b.parquet", "c.csv"}
    assert base.records[0]["metric"] == max(entry.get("metric", 0) for entry in base.log)

    orders = make_orders(200, 9)
    for parameters, is_pretrained in [
        ({"base": base.directory}, True),
        ({"base": "scratch", "encoder": tiny_encoder}, False),
    ]:
        regressor = TabSTARRegressor(**parameters, max_epochs=0, trees=False).fit(orders.X, orders.tip)
        classifier = TabSTARClassifier(**parameters, max_epochs=0, trees=False).fit(orders.X, orders.mood)
        assert (regressor.score(orders.X, orders.tip) > 0.5) == is_pretrained
        assert (classifier.score(orders.X, orders.mood) > 0.75) == is_pretrained


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--set", "muon_rate=1e-3"], ["--recipe", "paper"]], ids=["compact", "paper"])
def test_interrupted_run_resumes_with_identical_weights(run_pretraining, run_cli, build_command, monkeypatch, options):
    expected = run_pretraining(*options, output="uninterrupted", epochs=2, epoch_rows=128)
    monkeypatch.setattr(trainer, "_STATE_INTERVAL_SECONDS", 0)
    for update_number in (1, 3, 4):
        with monkeypatch.context() as patch:
            interrupt_at_call(patch, trainer, "apply_gradients", update_number)
            assert run_cli(*build_command(*options, epochs=2, epoch_rows=128)).code == 130
    resumed = run_pretraining(*options, epochs=2, epoch_rows=128)
    assert_same_weights(resumed, expected)
    assert resumed.log[-1]["rows"] == expected.log[-1]["rows"]
    assert resumed.log[-1]["metric"] == expected.log[-1]["metric"]
    assert len(resumed.log) == len({entry["rows"] for entry in resumed.log}) > 5


@pytest.mark.slow
def test_two_processes_match_one_process(run_pretraining, build_command, tmp_path):
    settings = {"text_batches": 1, "batches": 3, "feature_dropout": 0.1}
    expected = run_pretraining(output="one", **settings)
    arguments = ["-m", "tabnova", *map(str, build_command(output="two", **settings))]
    result = subprocess.run(
        TORCHRUN + arguments, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"}
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("holds a base") == 1
    actual = read_checkpoint(tmp_path / "two")
    ignored_suffixes = ("key.bias", "class_head.down.bias")  # a softmax ignores them, so Adam steps by rounding errors
    for checkpoint in (actual, expected):
        checkpoint.weights = {
            name: weight for name, weight in checkpoint.weights.items() if not name.endswith(ignored_suffixes)
        }
    assert_same_weights(actual, expected, 1e-4)
    assert actual.log[-1] | {"seconds": 0} == pytest.approx(expected.log[-1] | {"seconds": 0}, abs=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it lists threads in /proc")
def test_process_group_leaves_no_threads_that_could_abort_the_exit(tmp_path):
    script = tmp_path / "process_group.py"
    script.write_text(
        """
import pathlib, torch
from tabnova.pretraining.distributed import Hardware, init_distributed
count_threads = lambda: sum("gloo" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm"))
with init_distributed(Hardware.resolve("cpu")) as context:
    torch.optim.AdamW(torch.nn.Linear(1, 1).parameters())  # imports more of torch.distributed
    context.barrier()
    thread_count = count_threads()
assert thread_count > count_threads() == 0
"""
    )
    result = subprocess.run([*TORCHRUN, script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("settings", "expected_layers"),
    [
        ({"text_batches": 0}, []),
        ({"text_batches": 1, "tuned_layers": 2}, ["2", "3"]),
        ({"trainable_layers": 12}, ["0", "1", "2", "3"]),
    ],
    ids=str,
)
def test_only_trainable_encoder_layers_change(run_pretraining, tiny_encoder, settings, expected_layers):
    initial_weights = load_checkpoint("scratch", tiny_encoder, None, torch.Generator()).network.state_dict()
    weights = load_checkpoint(
        run_pretraining(epoch_rows=64, **settings).directory, None, None, torch.Generator()
    ).network.state_dict()
    encoder_names = [name for name in initial_weights if name.startswith("encoder.")]
    changed_names = [name for name in encoder_names if not torch.equal(weights[name], initial_weights[name])]
    assert {name.split(".")[2] for name in changed_names} == set(expected_layers)


def test_row_budget_replaces_patience(run_pretraining):
    settings = {"epochs": 50, "epoch_rows": 32, "patience": 2, "learning_rate": 1e-30}
    assert 1000 <= run_pretraining("--rows", 1000, output="budget", **settings).log[-1]["rows"] < 1000 + 128
    stopped = run_pretraining(output="stopped", **settings)
    assert stopped.log[-1]["epoch"] == 3
    assert stopped.records[0]["epoch"] == 1


def test_learning_rate_schedule_ends_at_the_time_limit(run_pretraining, monkeypatch):
    learning_rates = []
    apply_gradients = trainer.apply_gradients

    def apply_and_record(optimizers, *arguments):
        apply_gradients(optimizers, *arguments)
        learning_rates.append(optimizers[0].param_groups[0]["lr"])

    monkeypatch.setattr(trainer, "apply_gradients", apply_and_record)
    monkeypatch.setattr(time, "monotonic", lambda: len(learning_rates))  # one second for each update
    assert run_pretraining("--time-limit", 20, batches=1).log[-1]["seconds"] == 20
    assert learning_rates[0] < max(learning_rates) / 10 > learning_rates[-1]


def test_output_directory_is_never_overwritten(run_pretraining, run_cli, build_command, tmp_path, monkeypatch):
    expected = run_pretraining()
    interrupt_at_call(monkeypatch, trainer, "apply_gradients", 1)
    assert_same_weights(run_pretraining(), expected)
    assert "other tables or settings" in run_cli(*build_command("--seed", 1)).err
    assert_same_weights(read_checkpoint(expected.directory), expected)
    (tmp_path / "occupied").mkdir()
    (tmp_path / "occupied" / "log.jsonl").write_text("user data")
    assert "not an empty directory" in run_cli(*build_command(output="occupied")).err


def test_second_stage_keeps_the_record_of_the_first(run_pretraining, run_cli, build_command, corpus_directory):
    first = run_pretraining(output="first")
    second = run_pretraining("--base", first.directory, "--exclude", "a.csv")
    assert [len(record["tables"]) for record in second.records] == [3, 2]
    options = ["--base", second.directory, "--exclude", "a.csv", "--hold-out", corpus_directory / "a.csv"]
    assert "was pretrained on a.csv" in run_cli(*build_command(*options, output="third")).err
    assert "'fusion' is fixed" in run_cli(*build_command("--base", first.directory, output="third", fusion="sum")).err


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"fusion": "concatenation", "number_words": "name"}, {"fusion": "multiplication", "number_words": "full"}],
    ids=str,
)
def test_network_variants_can_be_pretrained_and_fine_tuned(run_pretraining, orders, settings):
    base = run_pretraining(tuned_layers=0, interaction_layers=1, **settings)
    model = TabSTARRegressor(base.directory, trees=False, max_epochs=15, learning_rate=1e-2).fit(orders.X, orders.tip)
    assert model.score(orders.X, orders.tip) > 0.5
    assert settings.items() <= vars(model._fitted_model.network.config).items()


@pytest.mark.parametrize(
    ("similarity_head", "tuning", "expected_scale"),
    [("false", "full", 0.3), ("false", "frozen", 1), ("true", "full", 1)],
)
def test_fine_tuning_shrinks_only_trainable_weights_of_a_base_without_similarity_head(
    run_pretraining, orders, similarity_head, tuning, expected_scale
):
    base = run_pretraining(epoch_rows=32, similarity_head=similarity_head)
    name = "interaction.0.attention.query.weight"
    model = TabSTARRegressor(base.directory, trees=False, max_epochs=1, learning_rate=1e-9, tuning=tuning)
    weight = model.fit(orders.X, orders.tip)._fitted_model.network.state_dict()[name]
    torch.testing.assert_close(weight, base.weights[name] * expected_scale)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "batchs=2"], "no setting 'batchs'"),
        (["--set", "columns=0"], "columns cannot be 0: Expected `int` >= 1"),
        (["--set", "dropout=1"], "dropout cannot be 1: Expected `float` < 1"),
        (["--set", "fusion=other"], "fusion must be one of"),
        (["--set", "learning_rate=1e30"], "not finite"),
        (["--exclude", "d.csv"], "Cannot exclude 'd.csv'"),
        (["--recipe", "fast"], "no recipe 'fast'"),
        (["--target", "tipp"], "No table has the target 'tipp'"),
        (["--target", "review"], "too many to learn"),
        (["--fold", 1, "--hold-out", "none"], "--hold-out, which is none"),
        (["nowhere"], "'nowhere' is not a file"),
    ],
)
def test_invalid_request_gives_a_one_line_error(run_cli, build_command, options, message):
    result = run_cli(*build_command(*options))
    assert result.code == 1
    assert result.err.count("\n") == 1
    assert message in result.err


def test_leak_is_reported_and_the_output_may_be_inside_the_corpus(run_cli, tiny_encoder, tmp_path):
    make_table(100, 0).assign(total=lambda table: table["tip"] * 2).to_csv(tmp_path / "a.csv", index=False)
    arguments = [
        "pretrain",
        tmp_path,
        "--target",
        "tip",
        "-o",
        tmp_path / "base",
        "--encoder",
        tiny_encoder,
        "--rows",
        1,
    ]
    assert "In the table a.csv, for the target 'tip': The column 'total'" in run_cli(*arguments).err
    assert run_cli(*arguments).code == 0


@pytest.mark.slow
def test_benchmark_flags_a_table_that_the_base_was_pretrained_on(run_pretraining, run_cli, corpus_directory, tmp_path):
    base = run_pretraining()
    make_table(60, 8).to_csv(tmp_path / "a.csv", index=False)  # only its name is the same
    tables = f"{corpus_directory / 'a.csv'},{tmp_path / 'a.csv'}"
    options = ["--models", "tabnova-network", "--set", f"base={base.directory}", "--set", "max_epochs=1", "--splits", 1]
    result = run_cli("bench", "run", "--out", tmp_path / "out", "--tables", tables, "--target", "tip", *options)
    assert ["pretrained on this table" in line for line in result.err.splitlines()] == [True, False]
    assert "pretrained on these tables" in run_cli("bench", "report", tmp_path / "out").out


@pytest.mark.slow
def test_study_pretrains_and_scores_each_variant(run_cli, tiny_encoder, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for seed in (1, 2):
        make_table(60, seed).to_csv(corpus / f"{seed}.csv", index=False)
    (corpus / "catalog.json").write_text(json.dumps([{"file": f"{seed}.csv", "target": "tip"} for seed in (1, 2)]))
    make_table(40, 3).to_csv(tmp_path / "test.csv", index=False)
    options = ["--corpus", corpus, "--rows", 100, "--encoder", tiny_encoder, "--out", tmp_path / "out"]
    options += ["--tables", tmp_path / "test.csv", "--target", "tip", "--splits", 1, "--threads", 1]
    assert "has 2 tables" in run_cli("bench", "study", "tables", *options).err
    result = run_cli("bench", "study", "tables", "--values", "0,1", *options)
    assert result.code == 0, result.err
    assert 'base="scratch"' in result.out
    assert "tables-1" in result.out
    assert len(read_checkpoint(tmp_path / "out" / "tables-1").records[0]["tables"]) == 1
