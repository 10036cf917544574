import numpy as np
import pandas as pd
import pytest
from pretraining_helpers import make_table

from tabnova.pretraining.overlap import check_no_shared_rows
from tabnova.pretraining.sources import resolve_sources


def lengthen_texts(frame):
    return frame.assign(review=frame["review"] + " and it cost " + frame["price"].astype(str) + " with the postage")


def reformat_values(frame):
    prices = frame["price"].map("{:.2f} €".format).str.replace(".", ",")
    return frame.assign(price=prices, bought=frame["bought"].dt.strftime("%d/%m/%Y"), mood=frame["mood"].str[0])


def make_codes(seed):
    """Return rows of which many are equal by chance."""
    return pd.DataFrame(np.random.default_rng(seed).integers(0, 6, (400, 3))).add_prefix("q").rename_axis("id")


HELD_OUT = lengthen_texts(make_table(400, 0))
WITHOUT_TEXT = HELD_OUT.drop(columns="review")
# The held-out table, the corpus table, and the overlap that the error reports.
CASES = {
    "shuffled": (HELD_OUT, HELD_OUT.sample(frac=1, random_state=0).rename(columns=str.upper), "400 long texts"),
    "texts only": (HELD_OUT, HELD_OUT[:100].assign(price=1.5, mood="other", extra=3), "100 long texts"),
    "some rows": (HELD_OUT, pd.concat([HELD_OUT[:40], make_table(900, 5)]).drop(columns="review"), "40 rows"),
    "renumbered": (WITHOUT_TEXT.reset_index(), HELD_OUT[99::-1].assign(index=range(100)), "100 rows"),
    "reformatted": (WITHOUT_TEXT, reformat_values(HELD_OUT), "400 rows"),
    "other rows": (HELD_OUT, lengthen_texts(make_table(400, 1)), None),
    "chance": (make_codes(0), make_codes(1), None),
    "row numbers": (make_codes(0)[["q0"]].reset_index(), make_codes(1)[["q0"]].reset_index(), None),
}


@pytest.mark.parametrize("case", CASES)
def test_shared_rows_are_detected_and_chance_matches_are_not(tmp_path, case):
    held_out_table, corpus_table, overlap = CASES[case]
    held_out_table.to_csv(tmp_path / "held.csv", index=False)
    corpus_table.to_parquet(tmp_path / "other.parquet", index=False)
    datasets = [resolve_sources([str(tmp_path / name)], None) for name in ("other.parquet", "held.csv")]
    if overlap is None:
        check_no_shared_rows(*datasets, lambda done: None)
        return
    with pytest.raises(ValueError, match=f"other.parquet shares {overlap} with the held-out (table )?held.csv"):
        check_no_shared_rows(*datasets, lambda done: None)


def test_overlap_stops_a_run_before_it_writes(run_cli, build_command, corpus_directory, tmp_path):
    make_table(300, 1)[:50].to_csv(tmp_path / "part.csv", index=False)
    assert "a.csv shares 50 rows" in run_cli(*build_command("--hold-out", tmp_path / "part.csv")).err
    assert "c.csv is the held-out table" in run_cli(*build_command("--hold-out", corpus_directory / "c.csv")).err
    assert not (tmp_path / "base").exists()
