"""`tabnova pretrain`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tabnova.cli.display import print_diagnostic, print_line
from tabnova.cli.options import DeviceOption, parse_settings, require_extra
from tabnova.core.utils.messages import METRIC_NAMES

_METRIC_LABELS = {"train_loss": "train loss", "val_loss": "validation loss", **METRIC_NAMES}
_INTERRUPTED_EXIT_CODE = 130


def format_pretraining_log(entry: dict[str, float]) -> str:
    metrics = "".join(f"  {label} {entry[name]:.4f}" for name, label in _METRIC_LABELS.items() if name in entry)
    return f"epoch {entry['epoch']:.2f}  {entry['rows']:,} rows  {entry['seconds']:.0f} s{metrics}"


def pretrain(
    sources: Annotated[
        list[str], Argument(help="Your own files or directories, suites such as corpus, or cataloged tables.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The checkpoint directory. A run in it is resumed.")
    ],
    target: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A target for each table that has this column. Repeatable.")
    ] = None,
    base: Annotated[str, Option(help="default, scratch, paper, or a checkpoint's directory or hub id.")] = "default",
    encoder: Annotated[str | None, Option(help="The encoder's directory or hub id. Default: e5-small-v2.")] = None,
    recipe: Annotated[str | None, Option(help="compact, large or paper. Default: that of the base.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of the recipe or the network.")
    ] = None,
    rows: Annotated[int | None, Option(min=1, help="Train on this many rows. Default: the recipe's epochs.")] = None,
    time_limit: Annotated[
        float | None, Option(min=0.001, metavar="SECONDS", help="Train for this long, not counting table preparation.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(metavar="TABLE", help="A table to leave out. Repeatable.")] = None,
    most_tables: Annotated[int | None, Option(min=1, help="Use at most this many tables.")] = None,
    hold_out: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="Tables that the corpus must not overlap, or none. Default: benchmark."),
    ] = None,
    fold: Annotated[
        int | None, Option(min=0, max=4, help="Hold out only this fifth of --hold-out, and exclude it.")
    ] = None,
    cache: Annotated[Path | None, Option(metavar="DIR", help="Keep the prepared tables here for later runs.")] = None,
    device: DeviceOption = "auto",
    precision: Annotated[str, Option(help="auto, fp32 or bf16.")] = "auto",
    seed: Annotated[int, Option(min=0, help="The random seed.")] = 0,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False,
) -> None:
    """Pretrain a base on many tables. Under torchrun, the processes share the work."""
    from tabnova.datasets import catalog
    from tabnova.inference.hardware import Hardware
    from tabnova.pretraining.distributed import init_distributed
    from tabnova.pretraining.run import PretrainingRequest, run_pretraining
    from tabnova.pretraining.sources import resolve_sources, select_training_datasets
    from tabnova.pretraining.trainer import Budget
    from tabnova.training.progress import show_progress

    datasets = resolve_sources(sources, target or [])
    held_out_datasets = [] if hold_out == ["none"] else resolve_sources(hold_out or ["benchmark"], None)
    if fold is not None:
        if not held_out_datasets:
            raise ValueError(f"--fold {fold} selects a fifth of --hold-out, which is none. Remove one of the options.")
        held_out_datasets = catalog.select_fold(held_out_datasets, fold)
        datasets = [
            dataset
            for dataset in datasets
            if not any(dataset.is_same_dataset(held_out.name, held_out.sha256) for held_out in held_out_datasets)
        ]
    request = PretrainingRequest(
        datasets=select_training_datasets(datasets, exclude or [], most_tables),
        held_out_datasets=held_out_datasets,
        output_directory=output,
        base=base,
        encoder=encoder,
        recipe=recipe,
        settings=parse_settings(settings),
        budget=Budget(rows, time_limit),
        seed=seed,
        cache_directory=cache,
    )
    with require_extra("bench"), init_distributed(Hardware.resolve(device, precision)) as context:
        try:
            with show_progress(context.is_main_process and not quiet, format_pretraining_log) as callback:
                record = run_pretraining(request, context, callback)
        except KeyboardInterrupt:
            print_diagnostic("Interrupted. Repeat the command to resume from the last saved state.")
            raise Exit(_INTERRUPTED_EXIT_CODE) from None
        if context.is_main_process:
            table_count = len(record["tables"])
            print_line(f"{output} holds a base pretrained on {table_count:,} tables: {format_pretraining_log(record)}")
