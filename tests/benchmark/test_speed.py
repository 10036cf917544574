"""The speed benchmark's tables, operation counts and output. No test asserts on a measured time."""

import io
import json
import re
from collections import Counter
from contextlib import redirect_stdout

import pytest
from torch.utils.flop_counter import FlopCounterMode

from tabnova.benchmark.speed import flops, interfaces, timing
from tabnova.benchmark.speed.synthetic import SYNTHETIC_TABLES, make_long_text_table
from tabnova.cli import main
from tabnova.core.io.target_column import split_target
from tabnova.core.table.frame import as_table
from tabnova.core.table.schema import Schema
from tabnova.inference.hardware import Hardware
from tabnova.network import linear_kernels
from tabnova.storage.model_file import read_model
from tabnova.training.network.config import COMPACT_TRAINING

DURATION_PATTERN = r"(?:\d+ ms|[\d.]+ s)"


@pytest.mark.parametrize(
    ("table_name", "expected_task", "expected_kind_counts"),
    [
        ("short-text", "regression", {"text": 2, "number": 2}),
        ("long-text", "regression", {"text": 1, "number": 1}),
        ("no-text", "regression", {"text": 10, "number": 10}),
        ("200-columns", "regression", {"text": 100, "number": 100}),
        ("50-classes", "classification", {"text": 2, "number": 2}),
    ],
)
def test_tabnova_infers_the_intended_workload_from_synthetic_table(table_name, expected_task, expected_kind_counts):
    """If a column were ignored or the task misread, the benchmark would time less work than it reports."""
    table = SYNTHETIC_TABLES[table_name](120)
    assert (len(table), table.columns[-1]) == (120, "y")
    assert table["y"].nunique() >= 50
    labeled_table = split_target(as_table(table), "y", (), None)
    assert labeled_table.task == expected_task
    assert Counter(column.kind for column in Schema.infer(labeled_table.X).columns) == expected_kind_counts


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0.25, "250 ms"), (0.9994, "999 ms"), (0.9996, "1.0 s"), (99.94, "99.9 s"), (99.96, "100 s")],
)
def test_format_duration_chooses_the_unit_after_rounding(seconds, expected):
    assert timing.format_duration(seconds) == expected


def count_torch_flops(function, *arguments):
    with FlopCounterMode(display=False) as counter:
        function(*arguments)
    return counter.get_total_flops()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*are truncated:tabnova.TableWarning")
def test_flop_counts_are_slightly_below_those_of_torch(make_regressor, monkeypatch, tmp_path):
    monkeypatch.setattr(linear_kernels, "has_onednn", lambda *_: False)  # torch does not count oneDNN's kernels
    table = make_long_text_table(150)
    X = table.iloc[:, :-1]
    y = table["y"]
    model = make_regressor(trees=False)
    one_epoch_flops = count_torch_flops(model.set_params(max_epochs=1).fit, X, y)
    two_epoch_flops = count_torch_flops(model.set_params(max_epochs=2).fit, X, y)
    torch_prediction_flops = count_torch_flops(model.predict, X)

    model.save(tmp_path / "model.tabnova")
    fitted_model, _ = read_model(tmp_path / "model.tabnova")
    hardware = Hardware.resolve(model.device, model.precision)
    epoch_flops = flops.count_epoch_flops(fitted_model, as_table(X), COMPACT_TRAINING, hardware)
    assert 0.75 < epoch_flops / (two_epoch_flops - one_epoch_flops) < 1
    assert 0.75 < flops.count_prediction_flops(fitted_model, as_table(X), hardware) / torch_prediction_flops < 1


@pytest.mark.slow
def test_speed_command_times_each_operation_at_each_row_count(run_cli, tiny_encoder, monkeypatch):
    command_outputs = []

    def run_cli_in_process(*arguments):
        """Run a timed command without the seconds that a new process takes to import torch."""
        with redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit) as system_exit:
            main(list(arguments))
        assert not system_exit.value.code, arguments
        command_outputs.append((arguments[0], output.getvalue()))

    monkeypatch.setattr(interfaces, "run_cli", run_cli_in_process)
    monkeypatch.setattr(interfaces, "ROW_COUNTS", (1, 60))
    monkeypatch.setattr(interfaces, "TRAINING_ROW_COUNT", 60)
    monkeypatch.setattr(timing, "MAX_REPEAT_COUNT", 1)
    result = run_cli("bench", "speed", "interfaces", "--tables", "short-text", "--encoder", tiny_encoder)
    assert result.code == 0, result.err

    table, summary = re.sub(rf"\b{DURATION_PATTERN}", "TIME", result.out).strip().split("\n\n")
    assert table.splitlines() == [
        "| short-text | 1 row | 60 rows |",
        "| --- | --- | --- |",
        "| `fit`, one epoch |  | TIME |",
        "| `predict` | TIME | TIME |",
        "| `predict_quantiles` | TIME | TIME |",
        "| `embed` | TIME | TIME |",
        "| `explain`, a tenth of the rows | TIME | TIME |",
        "| `tabnova fit`, one epoch |  | TIME |",
        "| `tabnova predict` | TIME | TIME |",
        "| `tabnova predict --quantiles` | TIME | TIME |",
        "| `tabnova explain`, a tenth | TIME | TIME |",
        "| `tabnova inspect` | TIME | TIME |",
        "| `tabnova evaluate --report` | TIME | TIME |",
        "| `tabnova serve`, once started | TIME | TIME |",
        "| `tabnova pretrain` |  | TIME |",
    ]
    assert re.fullmatch(r"Save TIME, load TIME\. .* GFLOP/s: \d+% in an epoch, \d+% in `predict`\.", summary)
    assert [json.loads(output)["rows"] for command, output in command_outputs if command == "inspect"] == [1, 60]


def test_speed_command_rejects_unknown_table(run_cli):
    result = run_cli("bench", "speed", "--tables", "wide")
    assert result.code == 1
    assert "200-columns" in result.err
