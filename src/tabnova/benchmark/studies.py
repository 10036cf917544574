"""The paper's ablation studies (section 6 and Appendix A.3), each of which varies one setting of pretraining."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from tabnova.benchmark.results import RunResult
from tabnova.benchmark.runner import BenchmarkConfig, run_benchmark
from tabnova.core.utils.messages import format_values
from tabnova.datasets.catalog import SUITES, DatasetSpec
from tabnova.datasets.user_catalog import CATALOG_FILENAME
from tabnova.inference.hardware import Hardware
from tabnova.pretraining.distributed import DistributedContext
from tabnova.pretraining.run import PretrainingRequest, run_pretraining
from tabnova.pretraining.sources import resolve_sources, select_training_datasets
from tabnova.training.progress import ProgressCallback


class Study(NamedTuple):
    """The pretraining setting that a study varies."""

    setting: str
    default_values: tuple[int | str, ...]


STUDIES = {
    "layers": Study("tuned_layers", (0, 1, 3, 6)),
    "tables": Study("tables", (0, 16, 64, 256)),
    "numbers": Study("number_words", ("name", "bin", "full")),
    "fusion": Study("fusion", ("gated", "attention", "concatenation", "multiplication")),
    "depth": Study("interaction_layers", (1, 3, 6, 9)),
}
_DEFAULT_TABLE_COUNT = 16  # the initial plateau of the loss lengthens with the number of tables


def load_corpus(source: str) -> list[DatasetSpec]:
    """Return the pretraining tables of a suite, or of a directory that has a catalog.json."""
    if source not in SUITES and not Path(source, CATALOG_FILENAME).is_file():
        raise ValueError(
            f"--corpus must be one of the suites {format_values(SUITES)}, or a directory with a {CATALOG_FILENAME}, "
            f"but is {source!r}."
        )
    return select_training_datasets(resolve_sources([source], []), [], None)


def build_study_variants(
    study_name: str, values: list[str] | None, template: PretrainingRequest, max_tables: int | None
) -> list[PretrainingRequest]:
    """Return one pretraining request for each value, with its output in a subdirectory of that of `template`.

    `max_tables` limits the corpus in every study but "tables", whose values are the corpus sizes.
    """
    if study_name not in STUDIES:
        raise ValueError(f"Unknown study {study_name!r}. Choose from {format_values(STUDIES)}.")
    study = STUDIES[study_name]
    parsed_values = [int(value) if value.isdigit() else value for value in values or []]
    variants = []
    for value in parsed_values or study.default_values:
        settings = dict(template.settings)
        if study_name == "tables":
            table_count = _check_table_count(value, len(template.datasets))
        else:
            table_count = max_tables or _DEFAULT_TABLE_COUNT
            settings[study.setting] = value
        output_directory = template.output_directory / f"{study.setting}-{value}"
        variants.append(
            replace(
                template, output_directory=output_directory, datasets=template.datasets[:table_count], settings=settings
            )
        )
    return variants


def run_study(
    variants: list[PretrainingRequest],
    config: BenchmarkConfig,
    open_progress: Callable[[], AbstractContextManager[ProgressCallback]],
) -> Iterator[RunResult]:
    """Pretrain each variant, benchmark `config.models` with its checkpoint as the base, and yield each new result.

    A variant without tables is benchmarked without pretraining. `open_progress` is entered for each pretraining run.
    """
    torch.set_num_threads(config.thread_count)
    for variant in variants:
        if variant.datasets:
            with open_progress() as callback:
                run_pretraining(variant, DistributedContext(Hardware.resolve()), callback)
            settings = {"base": str(variant.output_directory)}
        else:
            settings = {"base": variant.base}
            if variant.encoder:
                settings["encoder"] = variant.encoder
        yield from run_benchmark(replace(config, settings=settings))


def _check_table_count(value: int | str, corpus_size: int) -> int:
    if not isinstance(value, int) or value > corpus_size:
        raise ValueError(
            f"The corpus has {corpus_size} tables, not {value}. Pass integers from 0 to {corpus_size} to --values."
        )
    return value
