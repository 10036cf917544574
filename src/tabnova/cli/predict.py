"""The `tabnova predict` command."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabnova.cli.options import (
    DeviceOption,
    KeepOption,
    ModelArgument,
    PrecisionOption,
    QuantilesOption,
    RawCsvOption,
    TableArgument,
    add_read_options,
    check_output_path,
    parse_quantile_levels,
    require_extra,
    resolve_column_names,
)
from tabnova.core.io.options import ReadOptions

if TYPE_CHECKING:
    from tabnova.core.io.parquet import ParquetFragment
    from tabnova.core.model.fitted_model import FittedModel
    from tabnova.core.table.drift import DriftMonitor
    from tabnova.core.table.frame import Table


@dataclass(frozen=True, kw_only=True)
class _PredictionJob:
    """The prediction settings, picklable for Dask. Each process resolves `device` and `precision` on its machine."""

    read_options: ReadOptions
    keep: list[str] | None
    quantile_levels: list[float]
    device: str
    precision: str

    def iter_predictions(
        self, model: FittedModel, source: Path | ParquetFragment, drift_monitor: DriftMonitor
    ) -> Iterator[Table]:
        """Yield the output table for each chunk of `source`, in order."""
        from tabnova.core.io.read import stream_table
        from tabnova.core.io.write import build_prediction_table
        from tabnova.inference.hardware import Hardware

        hardware = Hardware.resolve(self.device, self.precision)
        for chunk, outputs in model.iter_outputs(stream_table(source, self.read_options), hardware, drift_monitor):
            copied_columns = resolve_column_names(chunk, self.keep)
            output_columns = model.build_output_columns(outputs, self.quantile_levels)
            yield build_prediction_table(chunk, copied_columns, output_columns)

    def predict_fragment(
        self, model: FittedModel, fragment: ParquetFragment, drift_monitor: DriftMonitor
    ) -> list[Table]:
        """Return the output tables as a list, which a Dask worker can send back."""
        return list(self.iter_predictions(model, fragment, drift_monitor))


@add_read_options
def predict(
    model_path: ModelArgument,
    table_path: TableArgument,
    read_options: ReadOptions,
    output_path: Annotated[
        Path | None, Option("--output", "-o", help="A .csv, .tsv, .parquet or .xlsx file. By default, CSV on stdout.")
    ] = None,
    keep: KeepOption = None,
    raw_csv: RawCsvOption = False,
    quantiles: QuantilesOption = None,
    scheduler_address: Annotated[
        str | None,
        Option("--cluster", metavar="ADDRESS", help="Predict a directory of Parquet files on this Dask scheduler."),
    ] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = None,
) -> None:
    """Predict each row of a table, in input order."""
    from tabnova.core.io.write import get_table_writer, write_table

    if str(output_path) == "-":
        output_path = None
    if output_path is not None:
        get_table_writer(output_path)  # rejects an unsupported suffix before the model is loaded
        check_output_path(output_path, [model_path, table_path])
    if scheduler_address is not None and not table_path.is_dir():
        raise ValueError(
            f"--cluster requires a directory of Parquet files, but {table_path} is not a directory. "
            "Pass a directory, or omit --cluster."
        )

    from tabnova.core.table.drift import DriftMonitor
    from tabnova.storage.model_file import read_model

    model, parameters = read_model(model_path)
    job = _PredictionJob(
        read_options=read_options,
        keep=keep,
        quantile_levels=parse_quantile_levels(quantiles, model),
        device=device,
        precision=precision or parameters["precision"],
    )
    drift_monitor = DriftMonitor(model.schema)
    if scheduler_address is None:
        predictions = job.iter_predictions(model, table_path, drift_monitor)
    else:
        with require_extra("cluster"):
            from tabnova.serving.cluster import map_fragments_on_cluster

        predictions = chain.from_iterable(
            map_fragments_on_cluster(scheduler_address, model_path, table_path, job.predict_fragment, drift_monitor)
        )
    write_table(output_path, predictions, raw_csv=raw_csv)
    drift_monitor.emit_warnings()
