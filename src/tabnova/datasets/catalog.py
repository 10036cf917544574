"""The dataset catalog: where each dataset is published, and how it is loaded as features and a target."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cache, partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabnova.core.io.read import read_table
from tabnova.core.io.target_column import split_target
from tabnova.core.table.frame import Table, as_table
from tabnova.core.table.schema import Schema
from tabnova.core.utils.messages import format_values

SUITES = ("quick", "benchmark", "corpus", "paper", "paper-corpus")
FOLD_COUNT = 5
_USER_SUITE = "own"  # the `suite` of a user's file


@dataclass(frozen=True)
class DatasetSpec:
    """A dataset's location, target and preprocessing. The field names are the keys of the catalog files."""

    name: str
    suite: str
    task: str  # "classification", "regression", or "" to infer it from the target
    target: str
    source: str = "url"  # or "openml", "kaggle", or "file" for a user's file
    url: str = ""  # the id for OpenML, owner/dataset/file for Kaggle, and the path for a user's file
    file: str = ""  # the path of the download, relative to the suite's data directory
    sha256: str | None = None
    read: dict[str, Any] = field(default_factory=dict)  # arguments of the pandas reader, and a zip file's `member`
    drop: list[str] = field(default_factory=list)
    min_class_rows: int = 0  # the rows of smaller classes are dropped
    target_transform: str | None = None  # "log10" or None
    quick: bool = False  # whether it is also in the suite "quick"
    plain: bool = True  # False if the paper applied preprocessing that the catalog does not record
    extra_targets: list[dict[str, Any]] = field(default_factory=list)  # each has a `target`, `task` and `drop`
    column_names: list[str] = field(default_factory=list)  # empty if they are unknown without reading the file
    twin: str = ""  # the name of the paper's dataset that has the same origin

    @property
    def task_specs(self) -> list[DatasetSpec]:
        """This spec, followed by one for each of its extra targets."""
        defaults: dict[str, Any] = {"task": "", "drop": [], "min_class_rows": 0, "extra_targets": []}
        extra_specs = [replace(self, **defaults | _select_spec_fields(record)) for record in self.extra_targets]
        return [self, *extra_specs]

    def is_same_dataset(self, name: str, sha256: str | None) -> bool:
        """Return whether another dataset has the same origin or hash or, if a hash is unknown, the same name."""
        other = load_catalog().get(name)
        if name == self.twin or (other is not None and other.twin == self.name):
            return True
        if sha256 and self.sha256:
            return sha256 == self.sha256
        return name == self.name


@cache
def load_catalog() -> dict[str, DatasetSpec]:
    """Return the datasets of all suites, by name."""
    datasets = [_parse_record(record, suite) for suite in ("benchmark", "corpus") for record in _read_records(suite)]
    datasets += [_parse_paper_record(record) for record in _read_records("paper")]
    return {dataset.name: dataset for dataset in datasets}


def find_dataset(name: str) -> DatasetSpec:
    """Return the dataset called `name`, or raise a ValueError that suggests similar names."""
    catalog = load_catalog()
    if name not in catalog:
        suggestions = get_close_matches(name, list(catalog))
        hint = f"Did you mean {format_values(suggestions)}?" if suggestions else "For a file, add --target COLUMN."
        raise ValueError(f"The catalog has no table {name!r}. {hint}")
    return catalog[name]


def get_suite(name: str) -> list[DatasetSpec]:
    """Return the datasets of one of `SUITES`."""
    if name not in SUITES:
        raise ValueError(f"--suite must be one of {format_values(SUITES)}, but is {name!r}.")
    if name == "quick":
        return [dataset for dataset in load_catalog().values() if dataset.quick]
    return [dataset for dataset in load_catalog().values() if dataset.suite == name]


def select_fold(datasets: list[DatasetSpec], fold_index: int) -> list[DatasetSpec]:
    """Return one of five folds of `datasets`, stratified by task. The paper holds out one fold for each checkpoint."""
    return sorted(datasets, key=lambda dataset: (dataset.task, dataset.name))[fold_index::FOLD_COUNT]


def was_pretrained_on(pretraining_records: Iterable[Mapping[str, Any]], dataset: DatasetSpec) -> bool:
    """Return whether a checkpoint with these records was pretrained on `dataset`."""
    is_in_paper = bool(dataset.twin) or dataset.suite.startswith("paper")
    for record in pretraining_records:
        # The authors' checkpoints do not list their tables, so they are assumed to include all those of the paper.
        if record.get("authors") and is_in_paper:
            return True
        if any(dataset.is_same_dataset(table["name"], table["sha256"]) for table in record["tables"]):
            return True
    return False


def create_file_spec(path: Path, target: str, task: str | None) -> DatasetSpec:
    """Read a user's file to resolve the name of `target` and the task, and return its spec."""
    labeled_table = split_target(read_table(path), target, (), task)
    return parse_file_record(path, {"name": str(path), "task": labeled_table.task, "target": labeled_table.y.name})


def parse_file_record(path: Path, record: dict[str, Any]) -> DatasetSpec:
    """Return the spec of a user's file or directory of Parquet files. `record` has its `name`, `target` and options."""
    location = {"source": "file", "url": str(path.resolve()), "sha256": _hash_files(path)}
    return _parse_record({"task": "", **record, **location}, _USER_SUITE)


def load_raw_table(dataset: DatasetSpec) -> Table:
    """Return all the rows and columns of a dataset, without its preprocessing."""
    if dataset.source == "file" and not dataset.read:
        return read_table(Path(dataset.url))
    return replace(as_table(_read_with_pandas(dataset)), source_name=dataset.name)


def load_dataset(dataset: DatasetSpec) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the features and the target, which has floats in regression and strings in classification."""
    if not dataset.plain:
        raise ValueError(
            f"Cannot load {dataset.name}: the paper applied preprocessing that the catalog does not record. "
            "Preprocess the file yourself, and pass it with --tables FILE --target COLUMN."
        )
    frame = _read_user_file(dataset) if dataset.source == "file" else _read_with_pandas(dataset)
    frame = frame.drop(columns=dataset.drop).dropna(subset=dataset.target)
    if dataset.min_class_rows:
        class_sizes = frame.groupby(dataset.target)[dataset.target].transform("size")
        frame = frame[class_sizes >= dataset.min_class_rows]
    X = frame.reset_index(drop=True)
    target_column = X.pop(dataset.target)
    if dataset.task == "classification":
        return X, target_column.astype(str).to_numpy(object)
    y = target_column.to_numpy(float)
    return X, np.log10(y) if dataset.target_transform == "log10" else y


def get_data_directory() -> Path:
    """Return the directory of downloads: TABNOVA_DATA if it is set, and otherwise the user's cache directory."""
    import pooch

    return Path(os.environ.get("TABNOVA_DATA") or pooch.os_cache("tabnova"))


def _read_records(catalog_name: str) -> list[dict[str, Any]]:
    text = (resources.files(__package__) / "catalogs" / f"{catalog_name}.jsonl").read_text("utf-8")
    return [json.loads(line) for line in text.splitlines()]


def _select_spec_fields(record: dict[str, Any]) -> dict[str, Any]:
    field_names = [spec_field.name for spec_field in fields(DatasetSpec)]
    return {name: record[name] for name in field_names if record.get(name) is not None}


def _parse_record(record: dict[str, Any], suite: str) -> DatasetSpec:
    return DatasetSpec(**_select_spec_fields(record | {"suite": suite}))


def _parse_paper_record(record: dict[str, Any]) -> DatasetSpec:
    url = str(record["id"])
    file_name = Path(url).name if record["source"] == "kaggle" else "table.csv"
    overrides = {
        "name": f"paper/{record['name']}",
        "url": url,
        "file": f"{record['name']}/{file_name}",
        "read": {"sep": None, "engine": "python"},  # the paper does not record the delimiters, so pandas detects them
    }
    return _parse_record(record | overrides, "paper" if record["role"] == "benchmark" else "paper-corpus")


def _hash_files(path: Path) -> str:
    """Return the SHA-256 of a file, or of the concatenated files under a directory."""
    file_paths = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    digest = hashlib.sha256()
    for file_path in file_paths:
        with file_path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _read_with_pandas(dataset: DatasetSpec) -> pd.DataFrame:
    if dataset.source == "openml":
        from sklearn.datasets import fetch_openml

        data_directory = get_data_directory()
        return fetch_openml(data_id=int(dataset.url), data_home=data_directory, as_frame=True, target_column=None).frame
    path = _fetch_file(dataset)
    options = dict(dataset.read)
    if member := options.pop("member", None):
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return pd.read_csv(file, **options)
    readers = {".xlsx": partial(pd.read_excel, engine="openpyxl"), ".parquet": pd.read_parquet}
    try:
        return readers.get(path.suffix, pd.read_csv)(path, **options)
    except TypeError as error:
        raise ValueError(
            f'"read" of the table {dataset.name} must be arguments of the pandas reader, but is {options}: {error}.'
        ) from error


def _read_user_file(dataset: DatasetSpec) -> pd.DataFrame:
    """Parse numbers and dates as tabnova does, so that their formats in the file do not penalize the baselines."""
    labeled_table = split_target(read_table(Path(dataset.url)), dataset.target, (), dataset.task)
    columns = {}
    for column in Schema.infer(labeled_table.X).used_columns:
        encoded_column = labeled_table.X.get_encoded_column(column.name)
        if column.kind == "text":
            texts = column.format_text(encoded_column).to_numpy(zero_copy_only=False)
            values = encoded_column.expand_to_rows(texts, None)
        else:
            values = encoded_column.expand_to_rows(column.parse_values(encoded_column), np.nan)
        columns[column.name] = pd.to_datetime(values, unit="s", errors="coerce") if column.kind == "date" else values
    return pd.DataFrame({**columns, dataset.target: labeled_table.y})


def _fetch_file(dataset: DatasetSpec) -> Path:
    """Return the local path of a dataset's file, after downloading it if it is not cached."""
    if dataset.source == "file":
        return Path(dataset.url)
    import pooch

    path = get_data_directory() / dataset.suite / dataset.file
    if dataset.source != "kaggle":
        return Path(pooch.retrieve(dataset.url, dataset.sha256, path.name, path.parent))
    if not path.is_file():
        kaggle_id = "/".join(dataset.url.split("/")[:2])
        raise ValueError(
            f"Cannot download {dataset.name}, because Kaggle requires a login. "
            f"Download it from https://www.kaggle.com/datasets/{kaggle_id}, and save the file as {path}."
        )
    return path
