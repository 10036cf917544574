"""The fit, predict, evaluate and inspect commands, and the format of command-line errors."""

import io
import json
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import make_orders
from sklearn.metrics import accuracy_score, log_loss, r2_score, roc_auc_score

from tabnova import load


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, orders, fitted_classifier):
    """Run each test in a temporary directory that contains orders.csv and fitted.tabnova."""
    monkeypatch.chdir(tmp_path)
    orders.X.join(orders.mood).to_csv("orders.csv", index=False)
    fitted_classifier.save("fitted.tabnova")


@pytest.fixture
def run_fit(run_cli, tiny_encoder):
    """Return a function that runs `tabnova fit` and writes the file "model". Trees are opt-in, since they are slow."""

    def run(table_path, target, *options, trees=False):
        model_options = ["--encoder", tiny_encoder, "--max-epochs", 2, "--trees" if trees else "--no-trees"]
        result = run_cli("fit", table_path, "--target", target, "-o", "model", *model_options, *options)
        assert result.code == 0, result.err
        return result

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("tabnova.core.table.frame._CHUNK_CELLS", 200)


def test_fit_predict_and_evaluate_match_python_api(run_cli, tiny_encoder, fitted_classifier, orders):
    options = ["--encoder", tiny_encoder, "--max-epochs", 2, "--precision", "fp32"]
    result = run_cli("fit", "orders.csv", "--target", "mood", "-o", "model", *options)
    assert result.code == 0, result.err
    assert "Task: classification, since 'mood' has 2 distinct labels" in result.out
    assert ["bought", "date", "0"] in [line.split() for line in result.out.splitlines()]
    assert f"AUROC {fitted_classifier.validation_scores_['auroc']:.4f}" in result.out
    assert "epoch  2" in result.err
    assert f"trees    weight {fitted_classifier.parts_['trees']['weight']:.2f}  AUROC" in result.out

    expected = fitted_classifier.predict_proba(orders.X)
    predictions = pd.read_csv(io.StringIO(run_cli("predict", "model", "orders.csv").out))
    assert list(predictions) == ["prediction", "proba_happy", "proba_sad"]
    np.testing.assert_allclose(predictions.iloc[:, 1:], expected, atol=1e-5)
    assert json.loads(run_cli("evaluate", "model", "orders.csv", "--json").out) == {
        "task": "classification",
        "rows": 120,
        "auroc": pytest.approx(roc_auc_score(orders.mood, expected[:, 1]), abs=1e-3),
        "accuracy": accuracy_score(orders.mood, predictions["prediction"]),
        "log_loss": pytest.approx(log_loss(orders.mood, expected), abs=1e-4),
    }


def test_fit_and_evaluate_do_not_print_auroc_for_three_rows(run_cli, run_fit, orders):
    orders.X.join(orders.mood)[:30].to_csv("small.csv", index=False)
    orders.X.join(orders.mood)[:3].to_csv("three.csv", index=False)
    for result in (run_fit("small.csv", "mood"), run_cli("evaluate", "fitted.tabnova", "three.csv")):
        assert "3 rows: AUROC n/a, accuracy" in result.out
        assert "Too few rows of each class for AUROC. 95% intervals: accuracy" in result.out


def test_regression_from_parquet_skips_rows_with_missing_target(run_cli, run_fit, orders):
    tips = orders.tip.round(2)
    orders.X.assign(tip=["n/a", "", *tips[2:].map("${:.2f}".format)]).to_parquet("tips.parquet")
    result = run_fit("tips.parquet", "TIP", "--drop", "gift,items", trees=True)
    assert "Task: regression" in result.out
    assert "Skipped 2 of the 120 rows" in result.err
    model = load("model")
    assert model.feature_names_in_.tolist() == ["review", "price", "shop", "bought"]
    metrics = json.loads(run_cli("evaluate", "model", "tips.parquet", "--json").out)
    assert metrics["r2"] == pytest.approx(r2_score(tips[2:], model.predict(orders.X[2:])), abs=1e-3)


def test_task_option_overrides_inferred_task(run_fit):
    assert "classification, since 'items' has only 5 distinct numbers" in run_fit("orders.csv", "items").out
    assert load("model").classes_.tolist() == [1, 2, 3, 4, 5]
    assert "regression, as asked" in run_fit("orders.csv", "items", "--task", "regression").out


@pytest.mark.parametrize(
    "labels", [["NA", "None"], ["007", "010"], ["No", "Yes"], ["1.1", "1.10"], ["=1+1", "a,b"], ["1", "2", "None"]]
)
def test_predict_preserves_label_strings(run_cli, run_fit, orders, labels):
    y_true = np.resize(labels, 120)
    orders.X[["shop"]].assign(label=y_true).to_csv("table.csv", index=False)
    run_fit("table.csv", "label", "--task", "classification")
    output = run_cli("predict", "model", "table.csv", "--raw-csv").out
    predictions = pd.read_csv(io.StringIO(output), dtype=str, keep_default_na=False)
    assert list(predictions)[1:] == [f"proba_{label}" for label in labels]
    metrics = json.loads(run_cli("evaluate", "model", "table.csv", "--json").out)
    assert metrics["accuracy"] == (predictions["prediction"] == y_true).mean()


def test_fit_warns_about_labels_that_differ_in_whitespace_or_case(run_fit, orders):
    orders.X.assign(mood=["sad ", "Happy", *orders.mood[2:]]).to_csv("table.csv", index=False)
    result = run_fit("table.csv", "mood")
    assert "'sad ', 'sad'" in result.err
    assert "'Happy', 'happy'" in result.err
    assert load("model").classes_.tolist() == ["Happy", "happy", "sad"]


def test_validation_option_validates_on_given_file(run_fit):
    validation = make_orders(33, seed=1)
    validation.X.join(validation.mood).to_csv("validation.csv", index=False)
    assert "on 33 rows" in run_fit("orders.csv", "mood", "--validation", "validation.csv", trees=True).out


@pytest.mark.parametrize(("time_column", "kind_options"), [("items", []), ("month", ["--kind", "month=date-dmy"])])
def test_dropped_time_column_selects_latest_rows_for_validation(run_fit, orders, time_column, kind_options):
    table = orders.X.assign(mood=orders.mood)
    if time_column == "month":
        table["month"] = table["items"].map("01/0{}/2021".format)
    table.to_csv("table.csv", index=False)
    result = run_fit("table.csv", "mood", "--time", time_column, "--drop", time_column, *kind_options)
    latest_row_count = (orders.X["items"] == 5).sum()
    assert f"on {latest_row_count} rows" in result.out


def test_group_option_holds_out_one_group_and_drops_its_column(run_fit, orders):
    run_fit("orders.csv", "mood", "--group", "shop")
    model = load("model")
    assert model.validation_scores_["rows"] in orders.X["shop"].value_counts().tolist()
    assert "shop" not in model.feature_names_in_


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx"])
def test_predict_streams_rows_in_order_and_preserves_id_strings(run_cli, fitted_classifier, orders, suffix):
    ids = ["007", "123456789012345678", "=1+1", "{=A1}", "NA", "1.50", "https://example.org", "a\nb"] * 15
    stdin = orders.X.assign(id=ids).to_csv(index=False).encode()
    output_path = f"output.{suffix}"
    options = ["--keep", "id", "--raw-csv", "-o", output_path]
    assert run_cli("predict", "fitted.tabnova", "-", *options, stdin=stdin).code == 0
    if suffix == "xlsx":
        sheet = openpyxl.load_workbook(output_path).active
        assert {cell.data_type for cell in sheet["A"]} == {"s"}
        header, *rows = sheet.values
        predictions = pd.DataFrame(rows, columns=header)
    elif suffix == "parquet":
        predictions = pd.read_parquet(output_path)
    else:
        separator = "," if suffix == "csv" else "\t"
        predictions = pd.read_csv(output_path, sep=separator, dtype={"id": str}, keep_default_na=False)
    assert predictions["id"].tolist() == ids
    np.testing.assert_allclose(predictions["proba_sad"], fitted_classifier.predict_proba(orders.X)[:, 1], atol=1e-4)


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_csv_output_escapes_formulas_by_default(run_cli, orders, command):
    orders.X[:2].assign(note=["=1+1", "-5"]).to_csv("table.csv", index=False)
    assert run_cli(command, "fitted.tabnova", "table.csv", "--keep", "note", "-o", "output.csv").code == 0
    assert pd.read_csv("output.csv")["note"].tolist() == ["'=1+1", "-5"]


def test_kept_workbook_numbers_stay_numbers(run_cli, orders):
    orders.X[:3].to_excel("table.xlsx", index=False)
    for output_path in ["output.xlsx", "output.parquet"]:
        assert run_cli("predict", "fitted.tabnova", "table.xlsx", "--keep", "price", "-o", output_path).code == 0
    assert [cell.value for cell in openpyxl.load_workbook("output.xlsx").active["A"][1:]] == list(orders.X["price"][:3])
    assert pd.read_parquet("output.parquet")["price"].tolist() == list(orders.X["price"][:3])


def test_predict_writes_only_header_for_empty_table(run_cli, orders):
    orders.X[:0].to_csv("table.csv", index=False)
    assert run_cli("predict", "fitted.tabnova", "table.csv").out == "prediction,proba_happy,proba_sad\n"


@pytest.mark.usefixtures("small_chunks")
def test_failed_predict_preserves_existing_output_file(run_cli, tmp_path):
    (tmp_path / "output.csv").write_text("earlier")
    malformed_csv = (tmp_path / "orders.csv").read_bytes() + b"1,2\n"
    assert run_cli("predict", "fitted.tabnova", "-", "-o", "output.csv", stdin=malformed_csv).code == 1
    assert (tmp_path / "output.csv").read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))


def test_inspect_reports_task_kinds_and_examples_as_json(run_cli, orders):
    report = json.loads(run_cli("inspect", "orders.csv", "--target", "mood", "--kind", "gift=ignored", "--json").out)
    assert report["rows"] == 120
    assert report["target"]["task"] == "classification"
    assert {column["name"]: column["kind"] for column in report["columns"]} == {
        "review": "text",
        "price": "number",
        "items": "number",
        "shop": "text",
        "gift": "ignored",
        "bought": "date",
    }
    assert report["columns"][3]["example"] == [f"shop: {orders.X['shop'][0]}"]


def test_commands_escape_control_characters_in_names_labels_cells_and_paths(run_cli, tiny_encoder, monkeypatch):
    codes = "\x1b]0;t\x07\x9b2J\u202e[red]"
    table_path, model_path, target = f"{codes}.csv", f"{codes}.tabnova", f"y{codes}"
    columns = {f"sold{codes}": ["01/02/2020", "03/04/2020"], "note": [f"a{codes} b", "c d"], target: [codes, "b"]}
    pd.DataFrame(columns).to_csv(table_path, index=False)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    fit_options = ["--encoder", tiny_encoder, "--max-epochs", 1, "--no-trees", "--quiet"]
    commands = [
        ["inspect", table_path, "--target", target],
        ["inspect", table_path, "--json"],
        ["fit", table_path, "--target", target, "-o", model_path, *fit_options],
        ["predict", model_path, table_path, "--keep", "note"],
        ["explain", model_path, table_path],
        ["explain", model_path, table_path, "--json"],
        ["predict", f"missing{codes}", table_path],
        ["inspect", table_path, table_path],
    ]
    results = [run_cli(*command) for command in commands]
    assert [result.code for result in results] == [0, 0, 0, 0, 0, 0, 1, 2]
    for result in results:
        assert "[red]" in result.out + result.err
        assert not {"\x1b", "\x07", "\x9b"} & set(result.out + result.err)
    assert json.loads(results[1].out)["columns"][0]["name"] == f"sold{codes}"


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("fit orders.csv --target mood --target shop -o m", "--target"),
        ("fit orders.csv --target mood -o m --output=n", "--output"),
        ("predict fitted.tabnova orders.csv --sep , --separator ;", "--separator"),
        ("bench speed --tables a --tables b", "--tables"),
    ],
)
def test_repeated_single_value_option_is_rejected(run_cli, command, option):
    result = run_cli(*command.split())
    assert result.code == 2
    assert f"{option} takes one value, but is given 2 times" in result.err


def test_inspect_escapes_terminal_control_characters(run_cli):
    assert r"a: \x1b[2Jx" in run_cli("inspect", "-", stdin=b"a,b\n\x1b[2Jx,1\ny,2\n").out


@pytest.mark.parametrize(
    ("command", "forbidden_modules"),
    [
        ("--help", {"torch", "pandas", "numpy"}),
        ("fit --help", {"torch", "pandas", "numpy"}),
        ("inspect orders.csv", {"torch", "sklearn"}),
    ],
)
def test_help_and_inspect_do_not_import_heavy_libraries(command, forbidden_modules):
    arguments = [sys.executable, "-X", "importtime", "-m", "tabnova", *command.split()]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported_modules
    assert not imported_modules & forbidden_modules


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("fit nothing.csv --target mood -o m", "no file nothing.csv"),
        ("fit orders.csv --target moood -o m", "Did you mean 'mood'?"),
        ("fit orders.csv --target mood -o m --drop colour", "no column 'colour' in orders.csv"),
        ("fit orders.csv --target mood -o m --kind price", "COLUMN=KIND"),
        ("inspect orders.csv --kind price=text --kind price=number", "two kinds"),
        ("fit orders.csv --target mood -o m --task regression", "must hold numbers"),
        ("fit orders.csv --target mood -o orders.csv", "would be overwritten"),
        ("fit orders.csv --target mood -o nowhere/m --encoder .", "Cannot write"),
        ("predict fitted.tabnova orders.csv --quantiles 0.5", "Quantiles are for regression"),
        ("predict fitted.tabnova orders.csv --cluster tcp://127.0.0.1:1", "not a directory"),
        ("explain fitted.tabnova orders.csv --label glad", "label='glad' is not a class"),
        ("evaluate fitted.tabnova orders.csv --report orders.csv", "would be overwritten"),
        ("predict nothing.tabnova orders.csv", "nothing.tabnova: No such file"),
        ("predict orders.csv fitted.tabnova", "not a tabnova model"),
        ("predict fitted.tabnova orders.csv -o ./orders.csv", "would be overwritten"),
        ("predict fitted.tabnova orders.csv -o out.pdf", "output format"),
        ("predict fitted.tabnova orders.csv --keep id", "no column 'id'"),
        ("evaluate fitted.tabnova orders.csv --target feeling", "no column 'feeling'"),
        ("inspect orders.csv --encoding klingon", "no encoding 'klingon'"),
    ],
)
def test_invalid_input_exits_with_one_line_error(run_cli, command, expected_message):
    result = run_cli(*command.split())
    assert result.code == 1
    assert result.err.count("\n") == 1
    assert expected_message in result.err
