"""Saving and loading of model files, including damaged files and failed writes."""

import errno
import json
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import make_orders
from hypothesis import given, settings
from hypothesis import strategies as st

from tabnova import load
from tabnova.core.members.trees import TreeModel


@pytest.fixture
def model_path(fitted_classifier, tmp_path):
    fitted_classifier.save(tmp_path / "m.tabnova")
    return tmp_path / "m.tabnova"


def rewrite_archive(path, modify):
    """Call `modify` with the parsed model.json and a dict of the other entries, and write the results back."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(entries["model.json"])
    modify(document, entries)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {**entries, "model.json": json.dumps(document)}.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("base", ["default", "paper"])
def test_model_file_is_self_contained(make_classifier, orders, tiny_encoder, tmp_path, base):
    encoder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    model = make_classifier(base=base, encoder=str(encoder), class_weight={"sad": 2}, kinds={"items": "text"})
    model.fit(orders.X, orders.mood).save(tmp_path / "model")
    shutil.rmtree(encoder)
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(orders.X), model.predict_proba(orders.X))
    pd.testing.assert_frame_equal(loaded.explain(orders.X[:2]).contributions, model.explain(orders.X[:2]).contributions)
    assert loaded.get_params() == model.get_params()
    assert loaded.history_ == model.history_
    assert loaded.columns_ == model.columns_
    assert loaded.parts_ == model.parts_
    expected_entries = ["model.json", "tokenizer.json", "weights.safetensors", "fitted.safetensors"]
    assert zipfile.ZipFile(tmp_path / "model").namelist() == expected_entries


@pytest.mark.filterwarnings("ignore::tabnova.TableWarning")
@settings(max_examples=10)
@given(
    st.lists(st.text() | st.floats() | st.none() | st.dates(), min_size=8, max_size=8), st.text(), st.floats(1e-9, 1e12)
)
def test_model_of_arbitrary_values_round_trips(make_regressor, tmp_path_factory, values, column_name, scale):
    X = pd.DataFrame({"n": range(8), f"{column_name}!": pd.Series(values, dtype=object)})
    path = tmp_path_factory.mktemp("models") / "model"
    model = make_regressor(max_epochs=1).fit(X, make_orders(8).tip * scale)
    model.save(path)
    loaded = load(path)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.predict_quantiles(X), model.predict_quantiles(X))
    assert loaded.columns_ == model.columns_


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-2000] + bytes([data[-2000] ^ 1]) + data[-1999:],
        lambda data: b"a,b\n1,2\n",
    ],
    ids=["empty", "truncated", "flipped bit", "csv"],
)
def test_corrupt_file_is_rejected(model_path, corrupt):
    model_path.write_bytes(corrupt(model_path.read_bytes()))
    with pytest.raises(ValueError, match=r"m\.tabnova is damaged, or is not a tabnova model"):
        load(model_path)


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda document, _: document.update(format=99), "newer format 99.*Upgrade"),
        (lambda document, _: document["members"][1].update(type="future"), "type 'future'.*Upgrade"),
        (lambda document, _: document["network"].update(encoder_layers=10**9), "more layers"),
        (lambda document, _: document["network"].update(vocab_size=10**12), "damaged"),
        (lambda document, _: document["network"].update(wording="other"), "damaged"),
        (lambda document, _: document["schema"]["columns"].pop(), "damaged"),
        (lambda document, _: document["schema"]["columns"].clear(), "damaged.*no features"),
        (lambda document, _: document.update(surprise=1), "damaged.*unknown field `surprise`"),
        (lambda document, _: document.update(format=3), "damaged.*does not match format 3"),
        (lambda document, _: document["target"].update(classes={"set": []}), "damaged.*tagged value"),
        (lambda _, entries: entries.pop("fitted.safetensors"), "damaged.*fitted.safetensors is missing"),
        (lambda _, entries: entries.pop("tokenizer.json"), "damaged.*tokenizer.json"),
        (lambda _, entries: entries.update({"tokenizer.json": "{}"}), "damaged"),
        (lambda _, entries: entries.update({"weights.safetensors": bytes(50_000_000)}), "past the limit"),
    ],
)
def test_invalid_contents_are_rejected(model_path, modify, message):
    rewrite_archive(model_path, modify)
    with pytest.raises(ValueError, match=message):
        load(model_path)


def test_bug_in_the_reader_is_not_reported_as_a_damaged_file(model_path, monkeypatch):
    monkeypatch.setattr(TreeModel, "from_arrays", lambda arrays, feature_count: arrays.renamed_attribute)
    with pytest.raises(AttributeError, match="renamed_attribute"):
        load(model_path)


def test_incompatible_tokenizers_release_is_not_reported_as_a_damaged_file(model_path, monkeypatch):
    monkeypatch.setattr("tokenizers.Tokenizer", object)
    with pytest.raises(AttributeError, match="from_str"):
        load(model_path)


def test_storage_failure_is_not_reported_as_a_damaged_file(model_path, monkeypatch):
    def fail_to_read(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(zipfile.ZipFile, "read", fail_to_read)
    with pytest.raises(OSError, match="Input/output error"):
        load(model_path)


def test_model_loads_from_a_pipe(fitted_classifier, model_path, orders):
    pipe_path = model_path.with_name("pipe")
    os.mkfifo(pipe_path)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(pipe_path.write_bytes, model_path.read_bytes())
        loaded = load(pipe_path)
    np.testing.assert_array_equal(loaded.predict_proba(orders.X), fitted_classifier.predict_proba(orders.X))


def test_full_disk_leaves_the_existing_file_unchanged(fitted_classifier, model_path):
    resource = pytest.importorskip("resource")
    original_bytes = model_path.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(original_bytes) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"m\.tabnova"):
            fitted_classifier.save(model_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert model_path.read_bytes() == original_bytes
    assert list(model_path.parent.iterdir()) == [model_path]


def test_process_exit_during_a_write_leaves_the_existing_file_unchanged(model_path):
    original_bytes = model_path.read_bytes()
    code = """
import os, sys
from tabnova.core.utils.atomic import write_atomically
with write_atomically(sys.argv[1]) as path:
    path.write_text("incomplete")
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", code, model_path]).returncode == 9
    assert model_path.read_bytes() == original_bytes


def test_offline_error_names_the_files_to_download(tmp_path, orders):
    orders.X.to_csv(tmp_path / "orders.csv", index=False)
    command = [sys.executable, "-m", "tabnova", "fit", "orders.csv", "--target", "shop", "-o", "model"]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "model.safetensors from https://huggingface.co/intfloat/e5-small-v2 into a directory" in result.stderr
