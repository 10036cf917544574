"""Sheet selection, merged cells, error cells and formulas."""

import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from tabnova import TableWarning
from tabnova.core.io.options import ReadOptions
from tabnova.core.io.read import read_table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.xlsx"


def read_columns(path, **options):
    table = read_table(path, ReadOptions(**options))
    return {name: column.tolist() for name, column in zip(table.column_names, table.columns, strict=True)}


def write_sheets(path, hidden_name):
    with xlsxwriter.Workbook(path) as workbook:
        for name, row_count in {"new": 2, "archive": 20}.items():
            workbook.add_worksheet(name).write_column(0, 0, ["x", *range(row_count)])
        if hidden_name:
            workbook.get_worksheet_by_name(hidden_name).hide()


def test_hidden_sheet_is_read_only_on_request(path):
    write_sheets(path, hidden_name="archive")
    assert read_columns(path) == {"x": [0, 1]}
    assert read_columns(path, sheet="archive") == {"x": list(range(20))}


def test_visible_sheets_with_the_same_columns_are_ambiguous(path):
    write_sheets(path, hidden_name=None)
    with pytest.raises(ValueError, match=r"'archive' and 'new' .* --sheet"):
        read_table(path)


def test_merged_index_fills_its_rows(path):
    frame = pd.DataFrame({"region": list("aaabb"), "shop": list("xxyyy"), "id": range(5), "sales": range(5)})
    frame.set_index(["region", "shop", "id"]).to_excel(path, startrow=2, startcol=1)
    assert read_columns(path) == frame.to_dict("list")


def test_merged_title_and_group_names_are_not_the_header(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range("A1:D1", "Sales")
        sheet.merge_range("A2:A3", "shop")
        sheet.merge_range("B2:B3", "town")
        sheet.merge_range("C2:D2", "Price")
        sheet.write_row("C3", ["net", "gross"])
        sheet.write_row("A4", ["a", "x", 1, 2])
        sheet.write_row("A5", ["b", "y"])
        sheet.merge_range("C5:D5", "free")
    with pytest.warns(TableWarning, match="line 3"):
        assert read_columns(path) == {"shop": ["a", "b"], "town": ["x", "y"], "net": [1, "free"], "gross": [2, "free"]}


def test_error_cell_is_a_missing_value_in_a_record(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["ratio", 1])
        for row_index, result in enumerate([0, 2, "#DIV/0!"], 2):
            sheet.write_formula(row_index, 0, "=B1/C1", None, result)
    with pytest.warns(TableWarning, match="'#DIV/0!' in row 5"):
        assert read_columns(path) == {"ratio": [1, 0, 2, None]}


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_formula_without_a_result_is_rejected(path, engine):
    pd.DataFrame({"net": [1, 2], "gross": ["=A2*1.2", "=A3*1.2"]}).to_excel(path, index=False, engine=engine)
    with pytest.raises(ValueError, match=r"cell B2 .* no stored result"):
        read_table(path)


def test_formula_on_another_sheet_is_ignored(path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "=1+1"
    sheet = workbook.create_sheet("data")
    sheet["A1"], sheet["A2"] = "x", 5
    workbook.save(path)
    assert read_columns(path, sheet="data") == {"x": [5]}
