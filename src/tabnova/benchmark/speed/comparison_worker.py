"""Times one implementation for the comparison with the authors' package, tabstar.

Usage: python -P comparison_worker.py IMPLEMENTATION WORK_DIRECTORY

The script runs in an environment that has either tabstar or tabnova, so it imports neither at the top level. It reads
table.csv from the work directory, and writes measurements.json there. The tabstar implementations start from
e5-small-v2 and randomly initialized tabular layers, which take the same time as pretrained ones.
"""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

TABLE_FILENAME = "table.csv"
MEASUREMENTS_FILENAME = "measurements.json"
# The table consists of these three groups of rows, in this order.
TRAINING_ROWS = 600  # a tenth of them is used for validation
BATCH_PREDICTION_ROWS = 140
SINGLE_PREDICTION_ROWS = 60

_PAPER_LORA = {"encoder": "lora", "numeric": "frozen", "fusion": "lora", "interaction": "lora", "heads": "lora"}
TABNOVA_IMPLEMENTATIONS: dict[str, dict[str, Any]] = {
    "paper's network": {"base": "paper", "trees": False, "tuning": _PAPER_LORA},
    "paper's network, fp32": {"base": "paper", "trees": False, "tuning": _PAPER_LORA, "precision": "fp32"},
    "default": {},
}
TABSTAR_IMPLEMENTATIONS = ("original", "v1.1")

# This is not a `type` statement, because tabstar's environment may have an older Python.
Measurements = dict[str, float]


def measure_implementation(implementation: str, work_directory: Path) -> Measurements:
    """Return the durations in seconds of fitting, predicting, saving and loading, and the peak memory."""
    table = pd.read_csv(work_directory / TABLE_FILENAME)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), object))
    X = table.iloc[:, :-1]
    y = table.iloc[:, -1]
    if implementation in TABNOVA_IMPLEMENTATIONS:
        return _measure_tabnova(implementation, X, y, work_directory)
    return _measure_tabstar(implementation, X, y, work_directory)


def _measure_tabnova(implementation: str, X: pd.DataFrame, y: pd.Series, work_directory: Path) -> Measurements:
    from tabnova import TabSTARClassifier, load
    from tabnova.benchmark.speed import flops
    from tabnova.core.table.frame import as_table
    from tabnova.inference.hardware import Hardware
    from tabnova.storage.model_file import read_model
    from tabnova.training.network.config import COMPACT_TRAINING, PAPER_LORA_TRAINING

    model = TabSTARClassifier(**TABNOVA_IMPLEMENTATIONS[implementation], max_epochs=4, verbose=False)
    fit_seconds = _time_call(model.fit, X[:TRAINING_ROWS], y[:TRAINING_ROWS])
    # The first epoch is excluded, because it also runs the frozen layers.
    epoch_seconds = statistics.median(epoch["seconds"] for epoch in model.history_[1:])
    model_path = work_directory / "model"
    measurements = _measure_fitted_model(model, load, X, model_path)

    fitted_model, _ = read_model(model_path)
    hardware = Hardware.resolve(model.device, model.precision)
    training_config = PAPER_LORA_TRAINING if model.base == "paper" else COMPACT_TRAINING
    epoch_flops = flops.count_epoch_flops(fitted_model, as_table(X[:TRAINING_ROWS]), training_config, hardware)
    return measurements | {
        "epoch": epoch_seconds,
        "fit_overhead": fit_seconds - epoch_seconds * len(model.history_),
        "flops_utilization": epoch_flops / epoch_seconds / flops.measure_peak_flops(hardware),
    }


def _measure_tabstar(implementation: str, X: pd.DataFrame, y: pd.Series, work_directory: Path) -> Measurements:
    if implementation == "original":
        from tabstar import tabstar_model as module
        from tabstar.arch.arch import TabStarModel as Network
        from tabstar.arch.config import TabStarConfig

        trainer_type = module.TabStarTrainer
        estimator_type = module.TabSTARClassifier
        parameters = {"is_paper_version": True}
    else:
        from tabstar import tabstarv1p1_model as module
        from tabstar.tabstarv1p1.arch.config import TabStarConfig
        from tabstar.tabstarv1p1.arch.model import TabSTARModel as Network

        trainer_type = module.TabSTARv1p1Trainer
        estimator_type = module.TabSTARv1p1Classifier
        parameters = {}
    checkpoint_directory = work_directory / "base"
    Network(TabStarConfig()).save_pretrained(checkpoint_directory)
    module.download_tabstar = lambda **_: None  # it contacts the hub even for a local directory

    # The epoch's time covers its training and validation passes, but not the checkpoints written between them.
    pass_durations: list[float] = []
    trainer_type._train_epoch = _record_durations(trainer_type._train_epoch, pass_durations)
    trainer_type._evaluate_epoch = _record_durations(trainer_type._evaluate_epoch, pass_durations)
    model = estimator_type(
        **parameters, max_epochs=1, pretrain_dataset_or_path=str(checkpoint_directory), output_dir=str(work_directory)
    )
    fit_seconds = _time_call(model.fit, X[:TRAINING_ROWS], y[:TRAINING_ROWS])
    epoch_seconds = sum(pass_durations[:2])
    measurements = _measure_fitted_model(model, estimator_type.load, X, work_directory / "model")
    return measurements | {"epoch": epoch_seconds, "fit_overhead": fit_seconds - epoch_seconds}


def _measure_fitted_model(model: Any, load: Callable[[str], Any], X: pd.DataFrame, model_path: Path) -> Measurements:
    single_rows = [X[index : index + 1] for index in range(len(X) - SINGLE_PREDICTION_ROWS, len(X))]
    row_durations = [_time_call(model.predict_proba, row) for row in single_rows]
    return {
        "first_row": row_durations[0],
        "median_row": statistics.median(row_durations),
        "batch": _time_call(model.predict_proba, X[TRAINING_ROWS:-SINGLE_PREDICTION_ROWS]),
        "peak_bytes": _get_peak_memory_bytes(),  # before a second copy of the model is loaded
        "save": _time_call(model.save, str(model_path)),
        "load": _time_call(load, str(model_path)),
    }


def _time_call(function: Callable[..., Any], *arguments: Any) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def _record_durations(function: Callable[..., Any], durations: list[float]) -> Callable[..., Any]:
    """Wrap `function` so that each call appends its seconds to `durations`."""

    def wrapper(*arguments: Any) -> Any:
        start_time = time.perf_counter()
        result = function(*arguments)
        durations.append(time.perf_counter() - start_time)
        return result

    return wrapper


def _get_peak_memory_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss is inherited from the parent process, whereas VmHWM is not.
    peak_kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(peak_kibibytes) * 1024


if __name__ == "__main__":
    directory = Path(sys.argv[2])
    (directory / MEASUREMENTS_FILENAME).write_text(json.dumps(measure_implementation(sys.argv[1], directory)))
