"""The `tabnova bench` commands."""

import os
import tempfile
import warnings
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from tabnova.cli.display import print_diagnostic, print_line
from tabnova.cli.options import StrictCommand, Task, parse_settings, require_extra
from tabnova.cli.pretrain import format_pretraining_log
from tabnova.core.utils.messages import TableWarning, format_values

if TYPE_CHECKING:
    from tabnova.benchmark.results import RunResult
    from tabnova.benchmark.runner import BenchmarkConfig
    from tabnova.datasets.catalog import DatasetSpec

app = Typer(
    help="Compare the accuracy of models on real tables, and measure tabnova's speed.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

OutputDirectoryOption = Annotated[
    Path, Option("--out", metavar="DIR", help="The directory of results.jsonl. Successful runs in it are skipped.")
]
TablesOption = Annotated[str | None, Option(help="Comma-separated names from the catalog, or paths of files.")]
SuiteOption = Annotated[str | None, Option(help="A set of tables: quick, benchmark, corpus, paper or paper-corpus.")]
TargetOption = Annotated[str | None, Option(metavar="COLUMN", help="The target column of the files in --tables.")]
ProtocolOption = Annotated[str, Option(help="The sizes of the splits: few, small, paper or unlimited.")]
SplitCountOption = Annotated[
    int | None, Option("--splits", min=1, help="The number of train/test splits. Default: 3 or 10, by protocol.")
]
ThreadCountOption = Annotated[
    int | None, Option("--threads", min=1, help="The number of threads of each run. Default: all cores.")
]


class SpeedBenchmark(StrEnum):
    """The parts of `tabnova bench speed`."""

    interfaces = "interfaces"
    peer = "peer"
    jobs = "jobs"


@app.command("run", cls=StrictCommand)
def benchmark_models(
    output_directory: OutputDirectoryOption,
    models: Annotated[
        str, Option(help="Comma-separated model names, or import paths as module:Class.")
    ] = "tabnova,catboost-e5",
    tables: TablesOption = None,
    suite: SuiteOption = None,
    fold: Annotated[
        int | None, Option(min=0, max=4, help="Use only the tables that `pretrain --fold` held out.")
    ] = None,
    target: TargetOption = None,
    task: Annotated[
        Task | None, Option(help="The task of the files in --tables. Default: inferred from the target's values.")
    ] = None,
    protocol: ProtocolOption = "small",
    split_count: SplitCountOption = None,
    budget_seconds: Annotated[
        float, Option("--budget", min=1, metavar="SECONDS", help="The search time of tuned baselines and AutoGluon.")
    ] = 180,
    thread_count: ThreadCountOption = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A parameter of tabnova or of an imported model. Repeatable."),
    ] = None,
    autogluon_python: Annotated[
        Path | None, Option(metavar="PYTHON", exists=True, help="For autogluon: a Python interpreter that has it.")
    ] = None,
) -> None:
    """Run models on tables, and append one line for each run to DIR/results.jsonl."""
    from tabnova.datasets.catalog import select_fold

    with require_extra("bench"):
        from tabnova.benchmark.runner import run_benchmark

    datasets = _select_datasets(suite, tables, target, task, default_suite="benchmark")
    if fold is not None:
        datasets = select_fold(datasets, fold)
    config = _build_config(datasets, models.split(","), protocol, split_count, output_directory, thread_count)
    config = replace(
        config, budget_seconds=budget_seconds, settings=parse_settings(settings), autogluon_python=autogluon_python
    )
    _print_results(run_benchmark(config))


@app.command("study", cls=StrictCommand)
def benchmark_pretraining_variants(
    name: Annotated[str, Argument(help="The study: layers, tables, numbers, fusion or depth.")],
    output_directory: OutputDirectoryOption,
    values: Annotated[
        str | None, Option(help="Comma-separated values of the varied setting. Default: those of the study.")
    ] = None,
    corpus: Annotated[
        str, Option(metavar="SOURCE", help="The pretraining tables: a suite, or a directory with a catalog.json.")
    ] = "corpus",
    max_tables: Annotated[
        int | None,
        Option("--most-tables", min=1, help="The number of corpus tables, unless the study varies it. Default: 16."),
    ] = None,
    row_count: Annotated[
        int | None,
        Option("--rows", min=1, help="The number of rows to pretrain each variant on. Default: the recipe's epochs."),
    ] = None,
    base: Annotated[str, Option(help="The network and the recipe to vary: scratch or paper.")] = "scratch",
    encoder: Annotated[str | None, Option(help="The text encoder's directory or hub id. Default: e5-small-v2.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A setting of all variants, as in `tabnova pretrain`. Repeatable."),
    ] = None,
    tables: TablesOption = None,
    suite: SuiteOption = None,
    target: TargetOption = None,
    protocol: ProtocolOption = "few",
    split_count: SplitCountOption = None,
    thread_count: ThreadCountOption = None,
) -> None:
    """Run one of the paper's ablation studies: pretrain each variant into DIR, and benchmark it without trees."""
    from tabnova.pretraining.run import PretrainingRequest
    from tabnova.pretraining.trainer import Budget
    from tabnova.training.progress import show_progress

    with require_extra("bench"):
        from tabnova.benchmark.studies import build_study_variants, load_corpus, run_study

    datasets = _select_datasets(suite, tables, target, None, default_suite="quick")
    config = _build_config(datasets, ["tabnova-network"], protocol, split_count, output_directory, thread_count)
    template = PretrainingRequest(
        datasets=load_corpus(corpus),
        held_out_datasets=datasets,
        output_directory=output_directory,
        base=base,
        encoder=encoder,
        settings=parse_settings(settings),
        budget=Budget(row_count),
    )
    variants = build_study_variants(name, values.split(",") if values else None, template, max_tables)
    _print_results(run_study(variants, config, partial(show_progress, True, format_pretraining_log)))
    print_report(output_directory)


@app.command("speed", cls=StrictCommand)
def benchmark_speed(
    parts: Annotated[
        list[SpeedBenchmark] | None, Argument(metavar="PART...", help="interfaces, peer or jobs. Default: all.")
    ] = None,
    tabstar_python: Annotated[
        Path | None,
        Option("--peer", metavar="PYTHON", exists=True, help="For peer: a Python interpreter with tabstar==1.2.2."),
    ] = None,
    tables: Annotated[
        str | None, Option(help="For interfaces: comma-separated names of synthetic tables. Default: all.")
    ] = None,
    full: Annotated[
        bool, Option("--full", help="For interfaces: also time every table at 100,000 rows, which takes hours.")
    ] = False,
    encoder: Annotated[str | None, Option(help="For interfaces: the text encoder's directory or hub id.")] = None,
) -> None:
    """Time tabnova on this machine, which should be idle, and print the timings as Markdown."""
    with require_extra("bench"):
        from tabnova.benchmark.speed.interfaces import benchmark_interfaces
        from tabnova.benchmark.speed.real_datasets import benchmark_against_tabstar, benchmark_jobs
        from tabnova.benchmark.speed.synthetic import SYNTHETIC_TABLES

    table_names = tables.split(",") if tables else list(SYNTHETIC_TABLES)
    if unknown_names := [name for name in table_names if name not in SYNTHETIC_TABLES]:
        raise ValueError(
            f"Unknown table {format_values(unknown_names)} in --tables. Choose from {format_values(SYNTHETIC_TABLES)}."
        )
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore", category=TableWarning):
        # These are generators, so only the selected parts run.
        lines_by_part = {
            SpeedBenchmark.peer: benchmark_against_tabstar(tabstar_python, Path(directory)),
            SpeedBenchmark.jobs: benchmark_jobs(Path(directory)),
            SpeedBenchmark.interfaces: benchmark_interfaces(table_names, full, Path(directory), encoder),
        }
        for part in parts or lines_by_part:
            for text in lines_by_part[part]:
                for line in text.split("\n"):  # print_line would escape a newline
                    print_line(line)


@app.command("report", cls=StrictCommand)
def print_report(
    directory: Annotated[Path, Argument(metavar="DIR", help="The directory of results.jsonl.")],
    models: Annotated[str | None, Option(help="Comma-separated names of the models to include. Default: all.")] = None,
    reference: Annotated[str, Option(help="The model that gains are relative to.")] = "catboost-e5",
) -> None:
    """Print the results as Markdown, and write DIR/report.md and a plot of score against time."""
    with require_extra("bench"):
        from tabnova.benchmark.report import write_report

    for line in write_report(directory, reference, models.split(",") if models else None).splitlines():
        print_line(line)


def _select_datasets(
    suite: str | None, tables: str | None, target: str | None, task: Task | None, default_suite: str
) -> list[DatasetSpec]:
    from tabnova.datasets import catalog

    if not suite and not tables:
        suite = default_suite
    datasets = catalog.get_suite(suite) if suite else []
    for name in tables.split(",") if tables else []:
        if target is None or name in catalog.load_catalog():
            datasets.append(catalog.find_dataset(name))
        else:
            datasets.append(catalog.create_file_spec(Path(name), target, task and task.value))
    return datasets


def _build_config(
    datasets: list[DatasetSpec],
    models: list[str],
    protocol_name: str,
    split_count: int | None,
    output_directory: Path,
    thread_count: int | None,
) -> BenchmarkConfig:
    from tabnova.benchmark.protocol import find_protocol
    from tabnova.benchmark.runner import BenchmarkConfig

    protocol = find_protocol(protocol_name)
    return BenchmarkConfig(
        datasets=datasets,
        models=models,
        protocol=protocol,
        split_count=split_count or protocol.split_count,
        output_directory=output_directory,
        thread_count=thread_count or os.cpu_count() or 1,
    )


def _print_results(results: Iterable[RunResult]) -> None:
    """Print each result as it arrives. After the last one, exit with the status 1 if any run failed."""
    failure_count = 0
    for result in results:
        if "error" in result:
            failure_count += 1
            outcome = result["error"]
        else:
            outcome = f"{100 * result['score']:.1f} in {result['seconds']:.0f} s"
        if "seen_in_pretraining" in result:
            outcome += ", from a base that was pretrained on this table"
        print_diagnostic(f"{result['table']}, {result['model']}, split {result['split']}: {outcome}")
    if failure_count:
        print_diagnostic(
            f"Failed runs: {failure_count}. Their errors are in results.jsonl. Repeat the command to retry them."
        )
        raise Exit(1)
