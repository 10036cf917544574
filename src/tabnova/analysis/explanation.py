"""Explanations of predictions: the members' feature attributions, summed by column and converted to output units."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tabnova.analysis.member_attribution import compute_member_attributions
from tabnova.analysis.word_attribution import WordOcclusion, compute_word_occlusion
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.drift import DriftMonitor
from tabnova.core.table.frame import Table
from tabnova.core.table.target import ClassificationTarget, Target
from tabnova.core.table.verbalize import VerbalizedTable, count_features
from tabnova.core.utils.messages import format_value, format_values
from tabnova.inference.hardware import Hardware
from tabnova.inference.network_member import TorchBatch
from tabnova.inference.torch_model import TorchModel

_BATCH_SIZE = 200
_MIN_ATTRIBUTION_SUM = 1e-9  # avoids a division by zero for a row whose score equals the baseline's
_WORD_DTYPES = {"row": int, "column": object, "word": object}


@dataclass(frozen=True, repr=False)
class Explanation:
    """Attributions of predictions to columns and words, as returned by an estimator's `explain` method.

    The explained quantity is each row's score. In regression, that is the prediction, in the target's units. In
    classification, it is the log-odds of the explained class: its logit minus the mean logit of the other classes.
    Rows are identified by their position in `X`, from 0.

    Attributes
    ----------
    prediction : ndarray of shape (n_samples,)
        The predicted value in regression. In classification, the explained class: `label` if it was given, and
        otherwise the predicted class.
    baseline : ndarray of shape (n_samples,)
        The score of a typical training row. A row's baseline and contributions sum to its score.
    contributions : DataFrame of shape (n_samples, n_features)
        The contribution of each column to each row's score. It is 0 for a column that the model ignores.
    words : DataFrame
        One record for each tested word, with the columns `row`, `column`, `word` and `effect`. The effect is the
        row's score minus its score without the word. Sorted by row, then by descending absolute effect.
    importance : Series of shape (n_features,)
        The mean absolute contribution of each column, in descending order.

    Examples
    --------
    >>> import numpy as np
    >>> from tabnova import TabSTARRegressor
    >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"], "price": [20, 35, 9, 14]}
    >>> model = TabSTARRegressor().fit(X, [4.5, 1.5, 5.0, 1.0])
    >>> explanation = model.explain(X)
    >>> np.allclose(explanation.baseline + explanation.contributions.sum(axis=1), model.predict(X), atol=1e-4)
    True
    >>> explanation.words.columns.tolist()
    ['row', 'column', 'word', 'effect']
    """

    prediction: np.ndarray
    baseline: np.ndarray
    contributions: pd.DataFrame
    words: pd.DataFrame

    @property
    def importance(self) -> pd.Series:
        """The mean absolute contribution of each column, in descending order."""
        return self.contributions.abs().mean().sort_values(ascending=False, kind="stable").rename("importance")

    def __repr__(self) -> str:
        """Show the row count and the column importance."""
        return f"Explanation of {len(self.prediction):,} rows. Importance:\n{self.importance.to_string(max_rows=20)}"


def explain_predictions(
    model: TorchModel,
    tables: Iterable[Table],
    hardware: Hardware,
    label: Any = None,
    include_words: bool = True,
    drift_monitor: DriftMonitor | None = None,
) -> Explanation:
    """Explain every row of `tables`. In classification, explain the class `label`, or else the predicted class.

    For rows that have already been predicted, pass that call's `drift_monitor`: they are then parsed in the same way,
    and no warning is repeated.
    """
    if model.baseline_features is None:
        raise ValueError(
            "This model was first saved in format 1, which lacks the baseline features that explanations need. "
            "Fit it again."
        )
    class_index = None if label is None else _get_class_index(model.target, label)
    explanations = []
    row_offset = 0
    for chunk, verbalized_table in model.iter_verbalized(tables, drift_monitor):
        for start in range(0, chunk.row_count, _BATCH_SIZE):
            batch_table = replace(
                verbalized_table,
                string_ids=verbalized_table.string_ids[start : start + _BATCH_SIZE],
                numeric_values=verbalized_table.numeric_values[start : start + _BATCH_SIZE],
            )
            explanation = _explain_batch(
                model, model.baseline_features, batch_table, hardware, class_index, include_words
            )
            explanation.words["row"] += row_offset
            explanations.append(explanation)
            row_offset += len(batch_table.string_ids)
    if not explanations:
        raise ValueError("The table has 0 rows. Pass at least one row to explain.")
    return Explanation(
        prediction=np.concatenate([explanation.prediction for explanation in explanations]),
        baseline=np.concatenate([explanation.baseline for explanation in explanations]),
        contributions=pd.concat([explanation.contributions for explanation in explanations], ignore_index=True),
        words=pd.concat([explanation.words for explanation in explanations], ignore_index=True),
    )


def _get_class_index(target: Target, label: Any) -> int:
    if not isinstance(target, ClassificationTarget):
        raise ValueError(f"label={format_value(label)} was given, but this is a regression model. Omit label.")
    class_index = int(target.encode(np.fromiter([label], object))[0])
    if class_index < 0:
        raise ValueError(
            f"label={format_value(label)} is not a class of this model. Choose from {format_values(target.classes)}."
        )
    return class_index


def _explain_batch(
    model: TorchModel,
    baseline_features: np.ndarray,
    verbalized_table: VerbalizedTable,
    hardware: Hardware,
    class_index: int | None,
    include_words: bool,
) -> Explanation:
    target = model.target
    row_count = len(verbalized_table.string_ids)
    output_count = len(verbalized_table.target_string_ids)
    runner = model.create_runner(verbalized_table, hardware)
    batch = TorchBatch.from_embeddings(runner, model.encode_strings(runner, np.arange(row_count)))
    combined_outputs = model.combine_members(batch)
    outputs = model.ensemble_weights.apply_probability_floors(combined_outputs)
    class_indices = outputs[:, :output_count].argmax(1) if class_index is None else np.full(row_count, class_index)
    output_weights = _compute_output_weights(class_indices, output_count)
    scores = _compute_scores(target, outputs, output_weights)

    # The ensemble is linear in its members' outputs, so their attributions combine with the same weights.
    attributions = np.zeros(verbalized_table.string_ids.shape)
    for name, member in model.members.items():
        if member_weight := model.ensemble_weights.member_weights[name]:
            member_attributions = compute_member_attributions(member, batch, baseline_features, output_weights)
            attributions += member_weight * member_attributions

    feature_columns = [column for column in model.schema.used_columns for _ in range(count_features(column))]
    text_columns = {index: column for index, column in enumerate(feature_columns) if column.kind == "text"}
    occlusion = compute_word_occlusion(
        model, batch, output_weights, attributions, text_columns if include_words else {}
    )
    words = _compute_word_effects(target, occlusion, scores, output_weights, feature_columns)

    has_zero_sum = np.abs(attributions.sum(1)) < _MIN_ATTRIBUTION_SUM
    attribution_sums = np.where(has_zero_sum, _MIN_ATTRIBUTION_SUM, attributions.sum(1))
    if isinstance(target, ClassificationTarget):
        prediction = target.classes[class_indices]
        baseline_outputs = combined_outputs - attribution_sums[:, None] * (output_weights > 0)
        baseline_outputs = model.ensemble_weights.apply_probability_floors(baseline_outputs)
        baseline = _compute_scores(target, baseline_outputs, output_weights)
    else:
        prediction = scores
        baseline = target.decode(np.c_[outputs[:, 0] - attribution_sums, outputs[:, 1:]])

    # Scale each row's attributions by one factor, so that they sum to score - baseline in the target's units too.
    by_feature = pd.DataFrame(
        attributions.T * (scores - baseline) / attribution_sums, index=[column.name for column in feature_columns]
    )
    column_names = [column.name for column in model.schema.columns]
    contributions = by_feature.groupby(level=0).sum().T.reindex(columns=column_names, fill_value=0.0)
    return Explanation(prediction, baseline, contributions, words)


def _compute_output_weights(class_indices: np.ndarray, output_count: int) -> np.ndarray:
    """Return the weights, [rows, outputs], that give a class's logit minus the mean of the others. 1 in regression."""
    is_explained = class_indices[:, None] == np.arange(output_count)
    return np.where(is_explained, 1, -1 / max(output_count - 1, 1)).astype(np.float32)


def _compute_scores(target: Target, outputs: np.ndarray, output_weights: np.ndarray) -> np.ndarray:
    """Return the log-odds of each row's explained class, or its prediction in the target's units."""
    if isinstance(target, ClassificationTarget):
        return (outputs[:, : output_weights.shape[1]] * output_weights).sum(1)
    return target.decode(outputs)


def _compute_word_effects(
    target: Target,
    occlusion: WordOcclusion,
    scores: np.ndarray,
    output_weights: np.ndarray,
    feature_columns: list[ColumnSpec],
) -> pd.DataFrame:
    """Return the value of `Explanation.words`."""
    records = [
        (cell.row_index, feature_columns[cell.feature_index].name, word) for cell, word in occlusion.removed_words
    ]
    words = pd.DataFrame(records, columns=list(_WORD_DTYPES)).astype(_WORD_DTYPES)
    row_indices = words["row"].to_numpy()
    words["effect"] = scores[row_indices] - _compute_scores(target, occlusion.outputs, output_weights[row_indices])
    return words.iloc[np.lexsort((-words["effect"].abs(), row_indices))]
