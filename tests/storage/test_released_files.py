"""Files written by every release must load and give the outputs that their own release computed."""

import json

import msgspec
import pytest
from released.generate import DIRECTORY, collect_outputs, load_golden_model, read_rows

from tabnova import load
from tabnova.core.formats.schema import FORMAT_VERSION, CheckpointRecord, ModelRecord

GOLDEN_PATHS = sorted(DIRECTORY.glob("format-*"))
MODEL_PATHS = [path for path in GOLDEN_PATHS if path.is_file()]


def get_case_name(path):
    return path.name.removesuffix(".tabnova")


def read_expected_outputs(path):
    return json.loads((DIRECTORY / "outputs" / f"{get_case_name(path)}.json").read_text())


def assert_matches(actual, expected, location):
    if isinstance(expected, dict):
        # Later releases may add estimator parameters.
        assert actual.keys() == expected.keys() or location.endswith("get_params"), location
        for key in expected:
            assert_matches(actual[key], expected[key], f"{location}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_matches(*pair, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4, nan_ok=True), location
    else:
        assert actual == expected, location


def test_every_format_has_a_model_and_a_checkpoint():
    expected = set(range(1, FORMAT_VERSION + 1))
    assert {int(path.name.split("-")[1]) for path in MODEL_PATHS} == expected
    assert {int(path.name.split("-")[1]) for path in GOLDEN_PATHS if path.is_dir()} == expected


@pytest.mark.parametrize("path", GOLDEN_PATHS, ids=get_case_name)
def test_golden_file_matches_its_outputs_before_and_after_saving(path, tmp_path):
    expected = read_expected_outputs(path)
    model = load_golden_model(path)
    assert_matches(collect_outputs(model, path.is_dir(), expected), expected, "loaded")
    model.save(tmp_path / "model")
    assert_matches(collect_outputs(load(tmp_path / "model"), path.is_dir(), expected), expected, "saved")


def test_format_1_reports_that_it_has_no_quantiles_or_explanations():
    model = load(DIRECTORY / "format-1-paper-regressor.tabnova")
    assert model.parts_ == {"network": {"weight": 1.0, **model.validation_scores_}}
    for method in (model.predict_quantiles, model.explain):
        with pytest.raises(ValueError, match=r"format 1.*Fit it again"):
            method(read_rows())


def test_stored_keys_change_only_with_the_format_version():
    _, definitions = msgspec.json.schema_components([ModelRecord, CheckpointRecord])
    keys = {name: sorted(definition["properties"]) for name, definition in definitions.items()}
    assert keys == json.loads((DIRECTORY / f"keys-{FORMAT_VERSION}.json").read_text())
