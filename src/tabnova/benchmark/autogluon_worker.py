"""Fits AutoGluon and predicts the test rows, for the benchmark.

Usage: python -P autogluon_worker.py WORK_DIRECTORY

AutoGluon requires an older pandas than tabnova, so the script runs in another environment and does not import tabnova.
It reads the tables and the job from the work directory, and writes the result there.
"""

import json
import platform
import sys
import time
from importlib.metadata import version
from pathlib import Path

import pandas as pd

TRAIN_FILENAME = "train.parquet"  # includes the target
TEST_FILENAME = "test.parquet"
JOB_FILENAME = "job.json"
RESULT_FILENAME = "result.json"

_METRICS = {"regression": "r2", "binary": "roc_auc", "multiclass": "log_loss"}
# The default preset stops after seconds. Stacking, and its test of whether stacking helps, need a budget of more than a
# few minutes.
_DEFAULT_SETTINGS = {"presets": "best_quality", "dynamic_stacking": False, "num_stack_levels": 0}


def run_job(directory: Path) -> None:
    """Write the predictions, the seconds that fitting and predicting took, and the package versions."""
    from autogluon.tabular import TabularPredictor, __version__

    job = json.loads((directory / JOB_FILENAME).read_bytes())
    train = pd.read_parquet(directory / TRAIN_FILENAME)
    test = pd.read_parquet(directory / TEST_FILENAME)
    classes = sorted(train[job["target"]].unique()) if job["is_classification"] else []
    problem_type = {0: "regression", 2: "binary"}.get(len(classes), "multiclass")

    start_time = time.perf_counter()
    model = TabularPredictor(job["target"], problem_type, _METRICS[problem_type], str(directory / "model"), verbosity=0)
    model.fit(train, **_DEFAULT_SETTINGS | job["settings"])
    values = model.predict_proba(test)[classes] if classes else model.predict(test)
    result = {
        "seconds": time.perf_counter() - start_time,
        "values": values.to_numpy(float).tolist(),
        "model_count": len(model.model_names()),
        "versions": {
            "python": platform.python_version(),
            "sklearn": version("scikit-learn"),
            "autogluon.tabular": __version__,
        },
    }
    (directory / RESULT_FILENAME).write_text(json.dumps(result))


if __name__ == "__main__":
    run_job(Path(sys.argv[1]))
