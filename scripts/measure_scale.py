"""Measure the run time and peak memory of the command line on tables with many rows, columns or classes.

    python scripts/measure_scale.py

It takes about five minutes on 2 cores. Run it on an idle machine, under Linux or macOS.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

WORDS = np.array(["late", "fine", "broken", "quick", "parcel", "box", "refund", "thanks", "never", "again"], object)
LABEL_NOISE_FRACTION = 0.05
BYTES_PER_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def make_orders(row_count: int, max_unique_notes: int) -> pd.DataFrame:
    """Return a table whose binary target `y` depends on the price and on the first word of the note."""
    rng = np.random.default_rng(0)
    note_ids = rng.integers(max_unique_notes, size=row_count)
    first_word_ids = note_ids % len(WORDS)
    second_word_ids = note_ids // len(WORDS) % len(WORDS)
    notes = WORDS[first_word_ids] + " " + WORDS[second_word_ids] + " no. " + note_ids.astype(str).astype(object)
    table = pd.DataFrame(
        {
            "note": notes,
            "price": rng.lognormal(3, 1, row_count).round(2),
            "weight": rng.normal(5, 1, row_count).round(1),
            "shop": rng.choice(["north", "south", "east"], row_count),
        }
    )
    is_flipped = rng.random(row_count) < LABEL_NOISE_FRACTION
    return table.assign(y=(first_word_ids < 3) ^ (table["price"] > 40) ^ is_flipped)


def make_wide_table(row_count: int, column_count: int) -> pd.DataFrame:
    """Return a numeric table whose binary target `y` depends on one column."""
    values = np.random.default_rng(0).normal(size=(row_count, column_count)).round(2)
    table = pd.DataFrame(values).add_prefix("x")
    return table.assign(y=table["x7"] > 0)


def measure_command(directory: Path, description: str, table: pd.DataFrame, *arguments: str) -> None:
    """Write `table` to table.csv, run `tabnova` with `arguments` in `directory`, and print a Markdown table row."""
    table.to_csv(directory / "table.csv", index=False)
    log_path = directory / "log"
    command = [sys.executable, "-m", "tabnova", *arguments]
    start_time = time.perf_counter()
    with log_path.open("w") as log_file:
        process = subprocess.Popen(command, cwd=directory, stdout=log_file, stderr=log_file)
        _, wait_status, resource_usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    peak_gigabytes = resource_usage.ru_maxrss * BYTES_PER_MAXRSS_UNIT / 1e9
    log_lines = log_path.read_text().splitlines()
    if wait_status:
        sys.exit("\n".join(log_lines))
    # The first metric of a line such as "Validation, on 500 rows: AUROC 0.9312, accuracy 0.8750".
    metrics = [line.split(": ")[1].split(",")[0] for line in log_lines if line.startswith("Validation,")]
    print(f"| {description} | {seconds:.1f} | {peak_gigabytes:.2f} | {', '.join(metrics)} |", flush=True)


def measure_all_commands(directory: Path) -> None:
    fit_arguments = ["fit", "table.csv", "--target", "y", "-o", "model"]
    predict_arguments = ["predict", "model", "table.csv", "-o", "out.parquet"]
    print("| command | seconds | peak GB | validation |\n| --- | --- | --- | --- |")
    for time_limit in ("10", "60"):
        table = make_orders(10**6, max_unique_notes=10**9)
        description = f"fit 1,000,000 rows, limit {time_limit} s"
        measure_command(directory, description, table, *fit_arguments, "--time-limit", time_limit)
    for row_count in (10**4, 10**6):
        table = make_orders(row_count, max_unique_notes=500)
        measure_command(directory, f"predict {row_count:,} rows", table, *predict_arguments)
    table = make_wide_table(2_000, 2_000)
    measure_command(directory, "fit 2,000 columns, limit 30 s", table, *fit_arguments, "--time-limit", "30")
    table = make_orders(5_000, max_unique_notes=500).assign(y=lambda orders: orders["note"])
    measure_command(directory, "fit 500 classes, limit 30 s", table, *fit_arguments, "--time-limit", "30")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_all_commands(Path(temporary_directory))
