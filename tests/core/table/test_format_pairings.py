"""One table gives the same network inputs in every file format and locale, whichever of them was used for the fit."""

import io
import json
from itertools import product

import numpy as np
import pandas as pd
import pytest

from tabnova.core.io.read import read_table
from tabnova.core.table.schema import Schema
from tabnova.core.table.verbalize import VERBALIZER_PRESETS, verbalize_table
from tabnova.serving.records import parse_records

# The decimal and thousands separators, the CSV delimiter, the date format, the amount's template and the booleans.
LOCALES = {
    "en_GB": (".", ",", ",", "%d/%m/%Y", "£{}", ["FALSE", "TRUE"]),
    "en_US": (".", ",", "\t", "%b %d, %Y", "{}", ["No", "Yes"]),
    "de_DE": (",", ".", ";", "%d.%m.%y", "{} £", ["FALSCH", "WAHR"]),
    "fr_FR": (",", "\u202f", ",", "%d/%m/%Y", "{} GBP", ["FAUX", "VRAI"]),
    "de_CH": (".", "’", ";", "%Y-%m-%d", "GBP {}", ["false", "true"]),
}
TYPED_FILES = ["typed.csv", "typed.xlsx", "typed.parquet", "typed.jsonl"]
FILE_NAMES = [*TYPED_FILES, *(f"{locale}.csv" for locale in LOCALES), "de_DE.xlsx", "fr_FR.parquet", "de_DE.jsonl"]


def make_frame(rng, row_count):
    return pd.DataFrame(
        {
            "amount": rng.lognormal(7, 1, row_count).round(2),
            "born": pd.Timestamp("1945-01-01") + pd.to_timedelta(rng.integers(0, 20_000, row_count), "D"),
            "distance": rng.integers(100, 5000, row_count),
            "growth": rng.integers(1, 150, row_count) / 100,
            "member": rng.random(row_count) < 0.5,
            "weight": rng.integers(1000, 9000, row_count) / 1000,
        }
    )


def format_frame(frame, locale):
    """Return the strings that a spreadsheet would display."""
    decimal, thousands, _, date_format, amount_template, booleans = LOCALES[locale]

    def format_numbers(values, template):
        return values.map(template.format).str.translate(str.maketrans({".": decimal, ",": thousands}))

    return frame.assign(
        amount=format_numbers(frame["amount"], "{:,.2f}").map(amount_template.format),
        born=frame["born"].dt.strftime(date_format),
        distance=format_numbers(frame["distance"], "{:,}"),
        growth=format_numbers(frame["growth"], "{:.0%}"),
        member=frame["member"].map(booleans.__getitem__),
        weight=format_numbers(frame["weight"], "{:.3f}"),
    )


def write_frame(frame, path):
    path.parent.mkdir(exist_ok=True)
    if path.stem in LOCALES:
        frame = format_frame(frame, path.stem)
    match path.suffix:
        case ".csv":
            frame.to_csv(path, index=False, sep=LOCALES[path.stem][2] if path.stem in LOCALES else ",")
        case ".xlsx":
            frame.to_excel(path, index=False, engine="xlsxwriter")
        case ".parquet":
            frame.to_parquet(path)
        case ".jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
    return path


def compute_network_input(schema, table):
    columns = schema.encode_columns(table)
    verbalized = verbalize_table(schema.used_columns, columns, "y", None, VERBALIZER_PRESETS["short"])
    return verbalized.strings.take(verbalized.string_ids.ravel()).to_pylist(), verbalized.numeric_values


def test_network_input_is_equal_in_every_pairing(tmp_path):
    rng = np.random.default_rng(0)
    train, test = make_frame(rng, 80), make_frame(rng, 8)
    schemas = {name: Schema.infer(read_table(write_frame(train, tmp_path / "train" / name))) for name in FILE_NAMES}
    tables = {name: read_table(write_frame(test, tmp_path / "test" / name)) for name in FILE_NAMES}
    records = json.loads(test.to_json(orient="records", date_format="iso"))
    tables["request"] = parse_records(records, schemas["typed.parquet"])

    expected_numeric_values = compute_network_input(schemas["typed.parquet"], tables["typed.parquet"])[1]
    expected_strings = {name: compute_network_input(schemas[name], tables[name])[0] for name in FILE_NAMES}
    for fit_name, predict_name in product(schemas, tables):
        strings, numeric_values = compute_network_input(schemas[fit_name], tables[predict_name])
        assert strings == expected_strings[fit_name], (fit_name, predict_name)
        np.testing.assert_allclose(
            numeric_values, expected_numeric_values, atol=1e-5, err_msg=f"{fit_name}, {predict_name}"
        )


def test_predictions_and_scores_are_equal_in_every_format(run_cli, tiny_encoder, tmp_path):
    frame = make_frame(np.random.default_rng(0), 80)
    frame["weight"] = (1 + 5 * frame["growth"]).round(3)
    paths = [write_frame(frame, tmp_path / name) for name in ("de_DE.csv", "en_GB.csv", *TYPED_FILES[1:])]
    model_path = tmp_path / "model"
    options = ["--encoder", tiny_encoder, "--max-epochs", 0, "--precision", "fp32", "--quiet"]
    assert run_cli("fit", paths[0], "--target", "growth", "-o", model_path, *options).code == 0

    for path in paths:
        predictions = pd.read_csv(io.StringIO(run_cli("predict", model_path, path).out))["prediction"]
        if path == paths[0]:
            expected = predictions
        np.testing.assert_allclose(predictions, expected, atol=1e-3)
    mean_error = np.abs(expected - 100 * frame["growth"]).mean()
    assert mean_error < 10
    assert json.loads(run_cli("evaluate", model_path, paths[2], "--json").out)["mae"] == pytest.approx(mean_error)
