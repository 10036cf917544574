"""Selection of a workbook's sheet, and extraction of its cells."""

import io
import posixpath
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tabnova.core.io.header import Header, NumberedRow, find_filled_indices, find_header
from tabnova.core.io.options import ReadOptions
from tabnova.core.utils.messages import format_value, format_values, warn_about_table

_HEADER_SEARCH_ROWS = 20
_FORMULA_PATTERN = re.compile(rb"<(\w+:)?f[ />]")
_ODS_MERGED_ROWS_PATTERN = re.compile(rb'number-rows-spanned="(?!1")')


def read_sheet(path: Path, source_name: str, options: ReadOptions) -> tuple[Header, list[NumberedRow]]:
    """Return the header and all rows of a sheet. A merged value fills its range, and an error value is None."""
    from python_calamine import CalamineError, CalamineWorkbook

    ods_content = _read_member(path, "content.xml")
    if _ODS_MERGED_ROWS_PATTERN.search(ods_content):
        raise ValueError(f"{source_name} has merged cells, which cannot be read from ods. Save it as xlsx.")
    try:
        # Unlike `from_path`, this identifies the format by the content.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = _list_candidate_sheets(workbook, source_name, options.sheet)
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=not ods_content) for name in names]
    except CalamineError as error:
        raise ValueError(f"Cannot read {source_name} as a workbook: {error}. Save it again as xlsx.") from error
    sheet = _select_sheet(sheets, source_name)
    _check_formula_results(path, sheet.name, source_name)

    # Leading empty rows are kept, so that line numbers match the sheet's row numbers.
    grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    first_column = sheet.start[1] if sheet.start else 0
    merged_ranges = [] if ods_content else _fill_merged_rows(grid, sheet.merged_cell_ranges)
    header = find_header(enumerate((row[first_column:] for row in grid), 1), source_name, options.skip_rows)
    # In a header of several rows, a name that is merged downward ends in the row that names the other columns.
    header_end = max((rows.stop for rows, _ in merged_ranges if header.line_number - 1 in rows), default=0)
    if header_end > header.line_number:
        last_header = find_header(enumerate((row[first_column:] for row in grid), 1), source_name, header_end - 1)
        header = replace(last_header, title=header.title)
    _fill_merged_columns(grid, [(rows, columns) for rows, columns in merged_ranges if rows.start >= header.line_number])
    _replace_error_cells(grid, header.line_number, source_name)
    for row in grid:
        del row[:first_column]
    return header, list(enumerate(grid, 1))


def _read_member(path: Path, member_name: str) -> bytes:
    """Return a member of a workbook in a zip-based format, or no bytes if there is none."""
    if not zipfile.is_zipfile(path):
        return b""
    with zipfile.ZipFile(path) as archive:
        return archive.read(member_name) if member_name in archive.namelist() else b""


def _list_candidate_sheets(workbook: Any, source_name: str, sheet_name: str | None) -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if sheet_name is None:
        names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
    else:
        names = [name for name in workbook.sheet_names if name == sheet_name]
    if not names:
        description = "visible sheet" if sheet_name is None else f"sheet {format_value(sheet_name)}"
        raise ValueError(
            f"{source_name} has no {description}. Set --sheet to one of {format_values(workbook.sheet_names)}."
        )
    return names


def _select_sheet(sheets: list[Any], source_name: str) -> Any:
    """Return the largest sheet. Raise a ValueError if another has similar columns, so that a wrong choice would run."""
    largest_sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    other_sheets = [sheet for sheet in sheets if sheet is not largest_sheet and sheet.height > 0]
    for sheet in other_sheets:
        names, other_names = _estimate_column_names(largest_sheet), _estimate_column_names(sheet)
        if len(names & other_names) > max(len(names), len(other_names)) / 2:
            raise ValueError(
                f"The sheets {format_value(largest_sheet.name)} and {format_value(sheet.name)} of {source_name} have "
                "similar columns. Select one with --sheet."
            )
    if other_sheets:
        warn_about_table(
            f"{source_name} has several sheets. The largest, {format_value(largest_sheet.name)}, is read. "
            "Select another with --sheet."
        )
    return largest_sheet


def _estimate_column_names(sheet: Any) -> set[str]:
    """Return the cells of the first row that has the most strings."""
    rows = [
        [cell for cell in row if isinstance(cell, str) and cell] for row in sheet.to_python(nrows=_HEADER_SEARCH_ROWS)
    ]
    return {cell.strip().casefold() for cell in max(rows, key=len)}


def _fill_merged_rows(grid: list[list[Any]], corner_pairs: list[Any]) -> list[tuple[range, range]]:
    """Copy each merged value down its first column. Return the row and column indices of the ranges with a value."""
    merged_ranges = []
    for (top, left), (bottom, right) in corner_pairs:
        if top < len(grid) and left < len(grid[top]) and grid[top][left] != "":
            rows = range(top, min(bottom + 1, len(grid)))
            merged_ranges.append((rows, range(left, min(right + 1, len(grid[top])))))
            for row_index in rows:
                grid[row_index][left] = grid[top][left]
    return merged_ranges


def _fill_merged_columns(grid: list[list[Any]], merged_ranges: list[tuple[range, range]]) -> None:
    """Copy each merged value across its columns, unless it is alone in its row, as a note or a section title is."""
    for rows, columns in merged_ranges:
        for row in grid[rows.start : rows.stop]:
            if len(columns) > 1 and len(find_filled_indices(row)) > 1:
                row[columns.start : columns.stop] = [row[columns.start]] * len(columns)


def _replace_error_cells(grid: list[list[Any]], header_line_number: int, source_name: str) -> None:
    from python_calamine import CellError

    errors = []
    for line_number, row in enumerate(grid[header_line_number:], header_line_number + 1):
        if CellError in map(type, row):
            errors += [(line_number, cell.value) for cell in row if isinstance(cell, CellError)]
            row[:] = [None if isinstance(cell, CellError) else cell for cell in row]
    if errors:
        line_number, value = errors[0]
        warn_about_table(
            f"{source_name} has errors in {len(errors):,} cells, first {format_value(value)} in row {line_number}. "
            "They are read as missing values."
        )


def _check_formula_results(path: Path, sheet_name: str, source_name: str) -> None:
    """Raise a ValueError for an xlsx formula that was never calculated, which calamine reads as empty or as 0."""
    workbook_xml = _read_member(path, "xl/workbook.xml")
    if not workbook_xml:
        return
    workbook = ElementTree.fromstring(workbook_xml)
    sheet = next(sheet for sheet in workbook.iterfind(".//{*}sheet") if sheet.get("name") == sheet_name)
    relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(_read_member(path, "xl/_rels/workbook.xml.rels"))
    target = next(element.attrib["Target"] for element in relationships if element.get("Id") == relationship_id)
    sheet_xml = _read_member(path, posixpath.join("/xl", target).removeprefix("/"))
    if not _FORMULA_PATTERN.search(sheet_xml):
        return

    results = {}  # by cell reference
    for _, element in ElementTree.iterparse(io.BytesIO(sheet_xml)):
        if element.tag.endswith("}row"):
            for cell in element.iterfind("{*}c[{*}f]"):
                is_string = cell.get("t") in ("str", "inlineStr")  # whose result can be empty
                results[cell.get("r")] = cell.findtext("{*}v") or ("" if is_string else None)
            element.clear()
    # XlsxWriter stores 0 as the result of each formula, and requests a recalculation.
    has_placeholders = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None and set(results.values()) == {"0"}
    for reference, result in results.items():
        if result is None or has_placeholders:
            raise ValueError(
                f"The formula in cell {reference} of {source_name} has no stored result. Open the file in a "
                "spreadsheet application, recalculate it and save it, or replace its formulas with values."
            )
