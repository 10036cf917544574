"""Arguments and options that several commands share, and the functions that parse and validate their values."""

import functools
import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, override

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from tabnova.core.io.options import ReadOptions
from tabnova.core.utils.atomic import check_writable

if TYPE_CHECKING:
    from tabnova.core.table.frame import Table
    from tabnova.inference.hardware import Hardware
    from tabnova.inference.torch_model import TorchModel


class Task(StrEnum):
    """The choices of `--task`."""

    classification = "classification"
    regression = "regression"


TableArgument = Annotated[
    Path,
    Argument(
        metavar="TABLE",
        help="CSV, TSV, JSON, xlsx or Parquet, which may be compressed; a directory of Parquet files; or - for stdin.",
    ),
]
ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="A model file written by `tabnova fit`.")]
TaskOption = Annotated[Task | None, Option(help="By default, inferred from the target's values.")]
DropOption = Annotated[
    list[str] | None, Option(metavar="COLUMNS", help="Columns to exclude, separated by commas. Repeatable.")
]
KindsOption = Annotated[
    list[str] | None,
    Option(
        "--kind",
        metavar="COLUMN=KIND",
        help="Read a column as number, date, date-dmy, date-mdy, date-ymd, text or ignored. Repeatable.",
    ),
]
MissingValuesOption = Annotated[
    list[str] | None, Option("--missing", metavar="VALUE", help="An additional value to treat as missing. Repeatable.")
]
DeviceOption = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
PrecisionOption = Annotated[str | None, Option(help="auto, fp32 or bf16. By default, the setting used for fitting.")]
KeepOption = Annotated[
    list[str] | None, Option(metavar="COLUMNS", help="Input columns to copy to the output, such as IDs.")
]
QuantilesOption = Annotated[
    list[str] | None, Option(metavar="LEVELS", help="Quantile levels to predict, such as 0.05,0.95. Regression only.")
]
RawCsvOption = Annotated[
    bool,
    Option("--raw-csv", help="In CSV and TSV, do not add an apostrophe to text that a spreadsheet would evaluate."),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]

# The option for each field of ReadOptions.
_READ_OPTIONS = {
    "encoding": Annotated[str | None, Option(help="The file's character encoding. By default, detected.")],
    "separator": Annotated[
        str | None, Option("--separator", "--sep", help="The field separator. By default, detected.")
    ],
    "decimal": Annotated[str | None, Option(help="The decimal separator: '.' or ','. By default, detected.")],
    "skip_rows": Annotated[int | None, Option(min=0, help="The number of lines above the header.")],
    "quotes": Annotated[
        bool | None,
        Option(help="Whether double quotes enclose fields, or are text. By default, detected for each row."),
    ],
    "sheet": Annotated[str | None, Option(help="The worksheet to read from a workbook.")],
}


class StrictCommand(TyperCommand):
    """A command that rejects a repeated single-value option, of which Typer would keep the last value."""

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))  # one entry for each occurrence
        for parameter in parameters:
            is_single_valued = isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag)
            if is_single_valued and (count := parameters.count(parameter)) > 1:
                ctx.fail(f"{parameter.opts[0]} takes one value, but is given {count} times. Pass it once.")
        return super().parse_args(ctx, args)


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command to expose its `read_options: ReadOptions` parameter as one option per field."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        read_options = ReadOptions(**{name: arguments.pop(name) for name in _READ_OPTIONS})
        command(read_options=read_options, **arguments)

    original_parameters = inspect.signature(command).parameters.values()
    parameters = [parameter for parameter in original_parameters if parameter.name != "read_options"]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=getattr(ReadOptions, name), annotation=option)
        for name, option in _READ_OPTIONS.items()
    ]
    # Typer builds the options from these two attributes.
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def enable_column_limit(read_options: ReadOptions, non_feature_options: Iterable[str | None]) -> ReadOptions:
    """Return options that reject a wide file by its header, not counting the columns in `non_feature_options`."""
    name_count = sum(len(value.split(",")) for value in non_feature_options if value is not None)
    return replace(read_options, non_feature_count=name_count)


def resolve_column_names(table: Table, option_values: list[str] | None) -> list[str]:
    """Return the columns of `table` that an option names. A value is split at commas unless it is a column name."""
    names = []
    for value in option_values or []:
        names += [value] if value in table.column_names else value.split(",")
    return [name if name in table.column_names else table.resolve_name(name) for name in dict.fromkeys(names)]


def parse_kinds(option_values: list[str] | None) -> dict[str, str]:
    """Parse the COLUMN=KIND values of `--kind`. A column name may itself contain "="."""
    kinds: dict[str, str] = {}
    for pair in option_values or []:
        name, separator, kind = pair.rpartition("=")
        if not separator:
            raise ValueError(f"--kind takes COLUMN=KIND, such as zip=text, but got {pair!r}.")
        if kinds.setdefault(name, kind) != kind:
            raise ValueError(f"--kind gives {name!r} two kinds, {kinds[name]!r} and {kind!r}. Pass one.")
    return kinds


def parse_settings(option_values: list[str] | None) -> dict[str, Any]:
    """Parse the NAME=VALUE values of `--set`. A value that is not valid JSON is kept as a string."""
    settings = {}
    for pair in option_values or []:
        name, separator, value = pair.partition("=")
        if not separator:
            raise ValueError(f"--set takes NAME=VALUE, such as learning_rate=1e-4, but got {pair!r}.")
        try:
            settings[name] = json.loads(value)
        except ValueError:
            settings[name] = value
    return settings


def parse_quantile_levels(option_values: list[str] | None, model: TorchModel) -> list[float]:
    """Return the unique levels of `--quantiles`, and check that `model` can predict quantiles."""
    from tabnova.core.model.quantiles import as_quantile_levels

    if not option_values:
        return []
    model.check_supports_quantiles()
    levels = as_quantile_levels(" ".join(option_values).replace(",", " ").split())
    return list(dict.fromkeys(levels.tolist()))


def load_model(path: Path, device: str, precision: str | None) -> tuple[TorchModel, Hardware]:
    """Read a model file and select its hardware. If `precision` is None, use the setting saved in the file."""
    from tabnova.inference.hardware import Hardware
    from tabnova.storage.model_file import read_model

    model, parameters = read_model(path)
    return model, Hardware.resolve(device, precision or parameters["precision"])


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import inside the block to an error that names the optional dependency group `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(
            f"This command requires {error.name}. Install tabnova with the {extra} extra: '.[{extra}]'."
        ) from error


def check_output_path(output_path: Path, input_paths: Iterable[Path | None]) -> None:
    """Check that `output_path` is writable, and that writing it would not modify any of `input_paths`."""
    for input_path in input_paths:
        if input_path is None:
            continue
        if str(input_path) == "-":
            input_path = Path("/dev/stdin")  # which may be redirected from the output file
        if output_path.exists() and input_path.exists() and output_path.samefile(input_path):
            raise ValueError(
                f"The output {output_path} is also an input, and would be overwritten. Choose another output path."
            )
        if input_path.is_dir() and output_path.resolve().is_relative_to(input_path.resolve()):
            raise ValueError(
                f"The output {output_path} is inside the input directory {input_path}, and would become part of its "
                "table. Choose an output path outside it."
            )
    check_writable(output_path)
