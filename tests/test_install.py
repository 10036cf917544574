"""The wheel, installed as the README says: without pins, in a clean environment outside the checkout."""

import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

ROOT = Path(__file__).parents[1]
UV = os.environ.get("UV", "uv")  # `make test` sets it, since uv may not be on the PATH


@pytest.mark.slow
def test_installed_wheel_fits_saves_loads_and_predicts(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}

    def run_command(*arguments):
        process = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr

    python_version = (ROOT / ".python-version").read_text().strip()
    run_command(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    run_command(UV, "tool", "install", "--python", python_version, wheel)

    reports = pd.read_csv(ROOT / "examples" / "bird_strikes.csv").dropna(subset="remarks").sample(300, random_state=0)
    table = reports[["remarks"]].assign(aborted=reports["effect"] == "Aborted Take-off")
    table[:200].to_csv(tmp_path / "train.csv", index=False)
    table[200:].to_csv(tmp_path / "test.csv", index=False)
    command = tmp_path / "bin" / "tabnova"
    run_command(command, "fit", "train.csv", "--target", "aborted", "--max-epochs", "1", "-o", "model.tabnova")
    run_command(command, "predict", "model.tabnova", "test.csv", "-o", "predictions.csv")

    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert list(predictions) == ["prediction", "proba_False", "proba_True"]
    assert roc_auc_score(table["aborted"][200:], predictions["proba_True"]) > 0.7
