"""The statistics of the report (Appendix F). Models are compared only on the splits that they all have results for."""

import json
import math

import pandas as pd

from tabnova.benchmark.results import RunResult

# A model is comparable with the others if it has at least this fraction of their splits, or of their tables.
MIN_COVERAGE_FRACTION = 0.9
_Z_SCORE_95 = 1.96


def format_model_label(result: RunResult) -> str:
    """Return the name of a result's model, followed by its settings."""
    settings = ", ".join(f"{name}={json.dumps(value)}" for name, value in sorted(result.get("settings", {}).items()))
    return f"{result['model']} ({settings})" if settings else str(result["model"])


def pivot_by_run(results: list[RunResult], metric: str = "score") -> pd.DataFrame:
    """Return the values of `metric`, with a row for each table and split, and a column for each model."""
    runs = pd.DataFrame([{**result, "model": format_model_label(result)} for result in results])
    return runs.pivot(index=["table", "split"], columns="model", values=metric).astype(float)


def normalize_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Scale each row to 0 for its worst model and 1 for its best, or to 1 if all are tied. Drop incomplete rows."""
    scores = scores.dropna()
    min_scores = scores.min(axis=1)
    score_ranges = scores.max(axis=1) - min_scores
    return scores.sub(min_scores, axis=0).div(score_ranges, axis=0).fillna(1.0)


def compute_confidence_interval(values: pd.Series) -> tuple[float, float]:
    """Return the mean, and the half-width of its 95% confidence interval by the normal approximation."""
    half_width = _Z_SCORE_95 * values.std() / math.sqrt(len(values)) if len(values) else math.nan
    return values.mean(), half_width


def compute_gains(scores: pd.DataFrame, model: str, reference: str) -> pd.Series:
    """Return each table's mean score difference, `model` minus `reference`, over the splits that both have."""
    return (scores[model] - scores[reference]).dropna().groupby("table").mean()


def compute_wins(differences: pd.Series) -> pd.Series:
    """Convert score differences to 1 for a win, 0.5 for a tie and 0 for a loss. Drop missing values."""
    differences = differences.dropna()
    return (differences > 0) + (differences == 0) / 2


def count_tables(scores: pd.DataFrame) -> int:
    """Return the number of tables that have a row in `scores`."""
    return len(scores.groupby("table"))


def select_comparable_models(scores: pd.DataFrame) -> list[pd.DataFrame]:
    """Return up to three subsets of the columns, so that a model with few results does not limit every comparison.

    They are the models that have nearly every split, the models that have nearly every table, and all models.
    Duplicates are omitted, and so are subsets that have no split in common.
    """
    split_counts = scores.count()
    table_counts = (scores.groupby("table").count() > 0).sum()
    model_sets = [
        tuple(counts.index[counts >= MIN_COVERAGE_FRACTION * counts.max()]) for counts in (split_counts, table_counts)
    ]
    model_sets.append(tuple(scores.columns))
    subsets = [scores[list(models)] for models in dict.fromkeys(model_sets)]
    return [subset for subset in subsets if len(subset.dropna())]
