"""Fixtures that several test files share."""

import io
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import make_orders
from hypothesis import settings

from tabnova import TabSTARClassifier, TabSTARRegressor
from tabnova.cli import main
from tabnova.training.trees import boosting

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # a second thread only slows the tiny network down


@pytest.fixture(scope="session", autouse=True)
def original_tree_limits():
    """Limit forests to 100 trees in this process, since boosting otherwise takes most of a tiny fit's time."""
    limits = {name: getattr(boosting, name) for name in ("_MAX_TREES", "_TREES_WITHOUT_VALIDATION")}
    with pytest.MonkeyPatch.context() as patch:
        for name in limits:
            patch.setattr(boosting, name, 100)
        yield limits


@pytest.fixture
def full_size_forests(original_tree_limits, monkeypatch):
    """Restore the product's tree limits, for a test of the trees or one that also fits in another process."""
    for name, limit in original_tree_limits.items():
        monkeypatch.setattr(boosting, name, limit)


@pytest.fixture(scope="session")
def tiny_encoder():
    """The directory of a random BERT with four narrow layers, written by scripts/make_tiny_encoder.py."""
    return str(Path(__file__).parent / "tiny_encoder")


@pytest.fixture(scope="session")
def make_classifier(tiny_encoder):
    return partial(TabSTARClassifier, encoder=tiny_encoder, max_epochs=2, precision="fp32")


@pytest.fixture(scope="session")
def make_regressor(tiny_encoder):
    return partial(TabSTARRegressor, encoder=tiny_encoder, max_epochs=2, precision="fp32")


@pytest.fixture
def orders():
    return make_orders()


@pytest.fixture(scope="session")
def fitted_classifier(make_classifier):
    orders = make_orders()
    return make_classifier().fit(orders.X, orders.mood)


@pytest.fixture(scope="session")
def fitted_regressor(make_regressor):
    orders = make_orders(300)
    return make_regressor(max_epochs=4, learning_rate=5e-3).fit(orders.X, orders.tip)


def _convert_to_records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


TABLE_CONVERTERS = {
    "pandas": lambda frame: frame,
    "object": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda frame: frame.astype("category"),
    "strings": lambda frame: frame.astype(str),
    "polars": pl.from_pandas,
    "polars-lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "records": _convert_to_records,
    "dict": lambda frame: frame.to_dict("list"),
    "csv": lambda frame: pd.read_csv(io.StringIO(frame.to_csv(index=False))),
}


@pytest.fixture(params=TABLE_CONVERTERS)
def convert_table(request):
    """Return a function that converts a pandas DataFrame to one of the supported table types."""
    return TABLE_CONVERTERS[request.param]


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """Return a function that runs the command line in this process, and captures its exit code and output."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return SimpleNamespace(code=exit_info.value.code or 0, out=captured.out, err=captured.err)

    return run
