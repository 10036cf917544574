"""The modules that each entry point imports at run time. import-linter checks only the static imports."""

import json
import subprocess
import sys

import pytest
from released.generate import DIRECTORY

MODEL_PATH = DIRECTORY / "format-3-skewed-regressor.tabnova"
ROWS_PATH = DIRECTORY / "rows.csv"
TRAINING_MODULES = {"tabnova.training", "tabnova.pretraining", "catboost"}

PYTHON_PREDICTION = """
import pandas, tabnova
model = tabnova.load(model_path)
rows = pandas.read_csv(rows_path)
assert len(model.predict(rows)) == len(model.predict_quantiles(rows)) == len(model.explain(rows).baseline) == 12
"""
COMMAND_LINE_PREDICTION = """
from tabnova.cli import main
try:
    main(["predict", model_path, rows_path, "--quantiles", "0.1,0.9", "-o", "predictions.csv"])
except SystemExit as stop:
    assert not stop.code
assert len(open("predictions.csv").readlines()) == 13
"""
SERVER_PREDICTION = """
import json, os, signal, socket, threading, time, urllib.request
import pandas
from tabnova.cli import main

def request_prediction():
    body = pandas.read_csv(rows_path).to_json(orient="records").encode()
    while not responses:
        try:
            responses.append(json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/predict", body)))
        except urllib.error.HTTPError as error:
            responses.append([error])
        except OSError:
            time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGINT)

with socket.create_server(("127.0.0.1", 0)) as unused_socket:
    port = unused_socket.getsockname()[1]
responses = []
threading.Thread(target=request_prediction, daemon=True).start()
try:
    main(["serve", model_path, "--port", str(port)])
except SystemExit:
    assert len(responses[0]) == 12, responses
"""
CORE_READING = """
from tabnova.core.formats.archive import read_archive
from tabnova.core.formats.members import deserialize_member
from tabnova.core.formats.records import deserialize_schema
from tabnova.core.table.verbalize import count_features
archive = read_archive(model_path)
feature_count = sum(map(count_features, deserialize_schema(archive.record.schema).used_columns))
trees = deserialize_member(archive.record.members[1], archive.arrays, feature_count)
assert trees.predict_from_inputs(trees.baseline_inputs).shape == (1, 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        pytest.param(PYTHON_PREDICTION, TRAINING_MODULES, id="python"),
        pytest.param(COMMAND_LINE_PREDICTION, {*TRAINING_MODULES, "sklearn"}, id="command line"),
        pytest.param(SERVER_PREDICTION, {*TRAINING_MODULES, "sklearn"}, id="server"),
        pytest.param(CORE_READING, {*TRAINING_MODULES, "sklearn", "torch"}, id="core"),
    ],
)
def test_entry_point_imports_no_forbidden_module(tmp_path, code, forbidden_modules):
    script = f"import json, sys\n_, model_path, rows_path = sys.argv\n{code}\nprint(json.dumps(list(sys.modules)))"
    command = [sys.executable, "-c", script, MODEL_PATH, ROWS_PATH]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert not forbidden_modules & set(json.loads(result.stdout))
