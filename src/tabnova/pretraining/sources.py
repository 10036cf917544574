"""Resolution of the command line's sources to the tables that a pretraining run trains on or holds out."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from tabnova.core.io.read import stream_table
from tabnova.core.table.record_keys import normalize_column_name
from tabnova.core.utils.messages import format_values, warn_about_table
from tabnova.datasets.catalog import SUITES, DatasetSpec, find_dataset, get_suite, load_catalog, parse_file_record
from tabnova.datasets.user_catalog import CATALOG_FILENAME, read_user_catalog

_IGNORED_SUFFIXES = (".md", ".rst", ".pdf", ".py", ".ipynb")
_IGNORED_PREFIXES = (".", "_", "~$")  # spreadsheet programs create a lock file ~$NAME next to an open workbook


def resolve_sources(sources: Sequence[str], targets: Sequence[str] | None) -> list[DatasetSpec]:
    """Return the distinct tables of `sources`, each of which is a suite, a name in the catalog, a file or a directory.

    A file that no catalog describes gets a task for each of `targets` that is one of its columns, and must have at
    least one. If `targets` is None, as for held-out tables, it needs no target.
    """
    datasets: dict[tuple[str, str | None], DatasetSpec] = {}
    for source in sources:
        for dataset in _resolve_source(source, targets):
            first_dataset = datasets.setdefault((dataset.name, dataset.sha256), dataset)
            if first_dataset.task_specs != dataset.task_specs:
                raise ValueError(
                    f"The table {dataset.name} is described twice, with different tasks. "
                    'Describe it once, and list its other targets in "extra_targets".'
                )
    found_targets = {normalize_column_name(task.target) for dataset in datasets.values() for task in dataset.task_specs}
    if unused_targets := [target for target in targets or () if normalize_column_name(target) not in found_targets]:
        raise ValueError(
            f"No table has the target {format_values(unused_targets)}. Correct or remove that --target. "
            f"It does not apply to a suite or a {CATALOG_FILENAME}, which specify their targets."
        )
    return list(datasets.values())


def select_training_datasets(
    datasets: list[DatasetSpec], excluded_names: Sequence[str], max_count: int | None
) -> list[DatasetSpec]:
    """Return up to `max_count` of the datasets that are not excluded, in a fixed pseudorandom order.

    The selection for a smaller `max_count` is a prefix of the selection for a larger one.
    """
    names = [dataset.name for dataset in datasets]
    if unknown_names := set(excluded_names) - set(names):
        raise ValueError(
            f"Cannot exclude {format_values(sorted(unknown_names))}: --exclude must be one of {format_values(names)}."
        )
    datasets = [dataset for dataset in datasets if dataset.name not in excluded_names]
    if unsupported_names := [dataset.name for dataset in datasets if not dataset.plain]:
        warn_about_table(
            f"Skipped {format_values(unsupported_names)}, to which the paper applied preprocessing that the catalog "
            "does not record."
        )
    datasets = [dataset for dataset in datasets if dataset.plain]
    if not datasets:
        raise ValueError("No table is left to pretrain on. Add a source, or exclude fewer tables.")
    return sorted(datasets, key=lambda dataset: zlib.crc32(dataset.name.encode()))[:max_count]


def _resolve_source(source: str, targets: Sequence[str] | None) -> list[DatasetSpec]:
    path = Path(source)
    if source in SUITES or source in load_catalog():
        if path.exists():
            warn_about_table(
                f"The source {source!r} is read as a name in the catalog. For the local path, pass ./{source}."
            )
        return get_suite(source) if source in SUITES else [find_dataset(source)]
    if not path.exists():
        raise ValueError(
            f"The source {source!r} is not a file, a directory, a cataloged table or a suite. "
            f"The suites are {format_values(SUITES)}."
        )
    catalog_path = path if path.name == CATALOG_FILENAME else path / CATALOG_FILENAME
    if catalog_path.is_file():
        return read_user_catalog(catalog_path)
    table_paths = sorted(filter(_is_table_path, path.iterdir())) if path.is_dir() else [path]
    if not table_paths:
        raise ValueError(f"The directory {path} contains no tables. Pass a directory of table files, or one file.")
    return [_create_spec_for_targets(table_path, targets) for table_path in table_paths]


def _is_table_path(path: Path) -> bool:
    if path.name.startswith(_IGNORED_PREFIXES):
        return False
    if path.is_dir():
        return any(path.rglob("*.parquet"))
    return path.suffix.lower() not in _IGNORED_SUFFIXES


def _create_spec_for_targets(path: Path, targets: Sequence[str] | None) -> DatasetSpec:
    column_names = next(stream_table(path)).column_names
    normalized_targets = {normalize_column_name(target) for target in targets or ()}
    target_columns = [name for name in column_names if normalize_column_name(name) in normalized_targets]
    if targets is not None and not target_columns:
        raise ValueError(
            f"No --target names a column of {path}, whose columns are {format_values(column_names)}. "
            f"Add a --target, remove the file from the sources, or describe the tables in a {CATALOG_FILENAME}."
        )
    record = {
        "name": path.name,
        "target": target_columns[0] if target_columns else "",
        "extra_targets": [{"target": name} for name in target_columns[1:]],
    }
    return parse_file_record(path, record)
