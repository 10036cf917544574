"""xlsx output. A value that the format cannot store exactly as a number or date is written as text."""

import datetime as dt
import io
import math
import traceback
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from tabnova.core.io.output_rows import iter_header_and_rows
from tabnova.core.table.cells import format_cell
from tabnova.core.table.frame import Table
from tabnova.core.utils.messages import format_value
from tabnova.core.utils.temporary import create_temporary_directory

# The limits of the xlsx format.
_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CELL_LENGTH = 32_767  # in UTF-16 code units
_MAX_DIGITS = 15
_MIN_DATE = dt.date(1900, 3, 1)  # applications disagree on earlier dates, because Excel has a 29 February 1900
_TRUNCATED_STATUS = -2  # of XlsxWriter's write_string
_DATE_FORMATS = {dt.datetime: "yyyy-mm-dd hh:mm:ss", dt.date: "yyyy-mm-dd", dt.time: "hh:mm:ss"}  # subclass first
_REMEDY = "Write CSV or Parquet instead."


def write_xlsx(path: Path, chunks: Iterator[Table]) -> None:
    """Write the chunks to one sheet. Raise a ValueError if they exceed a limit of the format."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    # If XlsxWriter fails, it neither deletes its temporary files nor closes its ZipFile, whose finalizer writes again.
    # The archive is therefore in memory, where that cannot fail.
    archive = io.BytesIO()
    with create_temporary_directory() as directory:
        try:
            with Workbook(archive, {"constant_memory": True, "use_zip64": True, "tmpdir": directory}) as workbook:
                _write_sheet(workbook, iter_header_and_rows(chunks, _convert_untyped_cell))
        except FileCreateError as error:
            os_error = error.args[0]  # such as a full disk
            traceback.clear_frames(os_error.__traceback__)  # finalizes the ZipFile before `archive`
            raise os_error from None
    path.write_bytes(archive.getbuffer())


def _write_sheet(workbook: Any, rows: Iterator[Sequence[Any]]) -> None:
    sheet = workbook.add_worksheet("predictions")
    date_formats = {cell_type: workbook.add_format({"num_format": code}) for cell_type, code in _DATE_FORMATS.items()}
    column_names: Sequence[str] = ()
    for row_index, row in enumerate(rows):
        column_names = column_names or row
        if row_index == _MAX_ROWS:
            raise ValueError(f"The output exceeds the xlsx limit of {_MAX_ROWS - 1:,} rows. {_REMEDY}")
        if len(row) > _MAX_COLUMNS:
            raise ValueError(f"The output exceeds the xlsx limit of {_MAX_COLUMNS:,} columns. {_REMEDY}")
        for column_index, cell in enumerate(row):
            if cell is None or cell != cell:  # null or NaN
                continue
            if _is_storable_number(cell):
                sheet.write(row_index, column_index, cell)
            elif _is_storable_date(cell):
                cell_format = next(value for cell_type, value in date_formats.items() if isinstance(cell, cell_type))
                sheet.write_datetime(row_index, column_index, cell, cell_format)
            # Unlike `write`, `write_string` never creates a formula or a link.
            elif sheet.write_string(row_index, column_index, str(cell)) == _TRUNCATED_STATUS:
                raise ValueError(
                    f"The cell in row {row_index:,} of the column {format_value(column_names[column_index])} exceeds "
                    f"the xlsx limit of {_MAX_CELL_LENGTH:,} characters, in which an emoji counts as two. {_REMEDY}"
                )


def _convert_untyped_cell(cell: Any) -> Any:
    return cell if _is_storable_number(cell) or _is_storable_date(cell) else format_cell(cell)


def _is_storable_number(cell: Any) -> bool:
    if isinstance(cell, int):
        return abs(cell) < 10**_MAX_DIGITS
    if isinstance(cell, Decimal):
        return abs(cell) < 10**_MAX_DIGITS and Decimal(f"{cell:.{_MAX_DIGITS}g}") == cell
    return isinstance(cell, float) and math.isfinite(cell)


def _is_storable_date(cell: Any) -> bool:
    """Return whether `cell` is a date or time in the format's range and resolution, and has no time zone."""
    if isinstance(cell, dt.date) and cell.toordinal() < _MIN_DATE.toordinal():
        return False
    if isinstance(cell, dt.datetime | dt.time):
        return cell.tzinfo is None and cell.microsecond % 1000 == 0 and getattr(cell, "nanosecond", 0) == 0
    return isinstance(cell, dt.date)
