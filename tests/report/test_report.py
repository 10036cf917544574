"""The report's statistics, and its page in a real browser."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import NEGATIVE_WORDS, POSITIVE_WORDS, make_orders
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from released.generate import DIRECTORY, read_rows
from sklearn.metrics import confusion_matrix, mean_absolute_error, precision_score

from tabnova.report.charts import Axis

MARKUP = "</td></svg><script>document.title='run'</script><img src=x.png>{{ 7*7 }}\"'&amp;"
PHONE_WIDTH = 380


@pytest.fixture(scope="module")
def browser():
    """Chromium from the PATH, else Playwright's own build. `make browser` installs one."""
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def write_report(run_cli, tmp_path):
    """A function that runs `tabnova evaluate --report`, and returns the report's path."""

    def run_evaluate(model, table, *options):
        model_path = tmp_path / "model.tabnova"
        table_path = tmp_path / "table.csv"
        report_path = tmp_path / "report.html"
        model.save(model_path)
        table.to_csv(table_path, index=False)
        result = run_cli("evaluate", model_path, table_path, "--report", report_path, *options)
        assert result.code == 0, result.err
        return report_path

    return run_evaluate


@pytest.fixture
def open_report(browser, write_report):
    """A function that opens a report, and checks that it makes no requests, logs nothing and fits a phone's width."""

    def open_page(model, table, *options):
        url = write_report(model, table, *options).as_uri()
        page = browser.new_page(viewport={"width": PHONE_WIDTH, "height": 700}, offline=True)
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(url)
        assert events == [url]
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
        return page

    return open_page


def read_table_rows(page, selector):
    return [row.locator("th, td").all_inner_texts() for row in page.locator(f"{selector} tbody tr").all()]


@pytest.mark.slow
def test_classification_report_matches_predictions(open_report, fitted_classifier):
    test = make_orders(200, seed=1)
    y_true = test.mood.where(np.arange(200) >= 12, test.mood.map({"happy": "sad", "sad": "happy"}))
    y_pred = fitted_classifier.predict(test.X)
    confidences = fitted_classifier.predict_proba(test.X).max(1)
    is_correct = y_pred == y_true
    page = open_report(fitted_classifier, test.X.join(y_true), "--show-cells")

    assert f"{is_correct.mean():.1%}" in page.locator(".tile", has_text="accuracy").inner_text()
    matrix = [list(map(int, row[1:])) for row in read_table_rows(page, "#confusion")]
    assert matrix == confusion_matrix(y_true, y_pred).tolist()
    precisions = {row[0]: row[2] for row in read_table_rows(page, "#classes")}
    assert precisions["sad"] == f"{precision_score(y_true, y_pred, pos_label='sad'):.1%}"
    threshold_rows = read_table_rows(page, "#coverage")
    assert threshold_rows
    for threshold, row_count, _, accuracy in threshold_rows:
        is_accepted = confidences >= float(threshold)
        assert (row_count, accuracy) == (str(is_accepted.sum()), f"{is_correct[is_accepted].mean():.1%}")

    assert read_table_rows(page, "#importance")[0][0] == "review"
    expected_weights = [[name, f"{member['weight']:.1%}"] for name, member in fitted_classifier.parts_.items()]
    assert [row[:2] for row in read_table_rows(page, "#learning-curve")] == expected_weights
    assert page.locator("#errors article").count() == 10
    top_words = set(page.locator("article mark.orange[style$=' 1.0']").all_inner_texts())
    assert top_words
    assert top_words <= {*POSITIVE_WORDS, *NEGATIVE_WORDS}
    assert page.locator("article mark").count() >= 10
    assert ["bought", "date", "0.0%"] in read_table_rows(page, "#columns")
    for section_id in ("learning-curve", "calibration", "coverage"):
        assert page.locator(f"#{section_id} polyline").last.is_visible()


@pytest.mark.slow
def test_regression_report_matches_predictions(open_report, fitted_regressor):
    test = make_orders(150, seed=1)
    y_pred = fitted_regressor.predict(test.X)
    low, high = fitted_regressor.predict_quantiles(test.X, [0.05, 0.95]).T
    page = open_report(fitted_regressor, test.X.join(test.tip))

    assert f"{mean_absolute_error(test.tip, y_pred):.2f}"[:-1] in page.locator(".tile", has_text="MAE").inner_text()
    assert read_table_rows(page, "#intervals")[2][:3] == ["90%", "", f"{test.tip.between(low, high).mean():.1%}"]
    assert page.locator("#residuals circle").count() == 300
    assert f"row {np.abs(test.tip - y_pred).argmax() + 1}\n" in page.locator("article h3").first.inner_text()


@pytest.mark.slow
def test_report_escapes_markup_in_names_labels_and_cells(open_report, make_classifier, orders):
    X = orders.X[["price"]].assign(**{f"a{MARKUP}": orders.X["review"] + f" b{MARKUP}"})
    y = (orders.mood + MARKUP).rename(f"c{MARKUP}")
    page = open_report(make_classifier().fit(X, y), X.join(y[::-1].reset_index(drop=True)), "--show-cells")
    assert page.title() == f"Predicting c{MARKUP}"
    assert page.locator("script, img").count() == 0
    assert all(f"{prefix}{MARKUP}" in page.inner_text("body") for prefix in ("a", "b", "c", "happy"))


def test_report_handles_many_classes_and_unknown_labels(write_report, make_classifier, orders):
    X = orders.X[["price"]]
    y = pd.Series(np.arange(120) % 20, name="y")
    model = make_classifier(max_epochs=0).fit(X, y)
    table = X.join(y + 1)[19:]  # the first row has the unknown class 20
    for row_count in (1, 40):
        html = write_report(model, table[:row_count], "--show-cells").read_text("utf-8")
        assert "other classes" in html
        assert ("too few rows of each class for this metric" in html) == (row_count == 1)
        assert "a class that the model was not trained on" in html
        assert "the true class is <bdi>20</bdi>" in html or row_count > 1
        assert "nan" not in html.lower().split("</style>")[1]


def test_report_quotes_cells_only_on_request(write_report, fitted_classifier):
    test = make_orders(3, seed=1)
    table = test.X.assign(review=test.X["review"] + " for Quillfeather", mood="call Marchbanks")
    html = write_report(fitted_classifier, table).read_text("utf-8")
    assert re.findall("Quillfeather|Marchbanks|parcel|missing</small>", html) == []
    assert html.count("the true class is one that the model was not trained on") == 3
    assert html.count('<th>review</th><td class="text" dir="auto"></td>') == 3
    html = write_report(fitted_classifier, table, "--show-cells").read_text("utf-8")
    assert (html.count("Quillfeather"), html.count("Marchbanks")) == (3, 3)


def test_report_lists_no_errors_for_constant_target(write_report, make_regressor, orders):
    table = orders.X[["price"]].assign(y=0)
    model = make_regressor().fit(table[["price"]][:10], table["y"][:10])
    for row_count in (1, 40):
        assert "There are no errors." in write_report(model, table[:row_count]).read_text("utf-8")


def test_report_omits_explanations_and_intervals_for_format_1(run_cli, tmp_path):
    model_path = DIRECTORY / "format-1-paper-regressor.tabnova"
    rows = read_rows()
    rows.assign(y_true=np.arange(len(rows))).to_csv(tmp_path / "table.csv", index=False)
    report_path = tmp_path / "report.html"
    result = run_cli("evaluate", model_path, tmp_path / "table.csv", "--target", "y_true", "--report", report_path)
    assert result.code == 0, result.err
    html = report_path.read_text("utf-8")
    assert "format 1" in html
    assert re.findall(r'<section id="(.+)">', html) == ["metrics", "residuals", "learning-curve", "columns"]


def test_worst_errors_are_independent_of_chunk_size(write_report, fitted_regressor, monkeypatch):
    test = make_orders(100, seed=1)
    table = test.X.join(test.tip)
    table.loc[:9, "tip"] = np.nan
    table.loc[50, "tip"] = 1e6
    html = write_report(fitted_regressor, table).read_text("utf-8")
    monkeypatch.setattr("tabnova.core.table.frame._CHUNK_ROWS", 7)
    chunked_html = write_report(fitted_regressor, table).read_text("utf-8")
    row_numbers = re.findall(r"<small>row (\d+)<", html)
    assert re.findall(r"<small>row (\d+)<", chunked_html) == row_numbers
    assert row_numbers[0] == "51"
    assert "Another 10 rows have no target value" in html


@given(st.lists(st.floats(-1e150, 1e150), min_size=1, max_size=3))
def test_axis_spans_values_with_two_to_eight_ticks(values):
    axis = Axis.from_values("", np.array(values))
    positions = axis.normalize(np.array(values))
    assert 2 <= len(axis.compute_ticks()) <= 8
    assert ((positions >= 0) & (positions <= 1)).all()
