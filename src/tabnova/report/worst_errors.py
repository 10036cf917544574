"""The worst prediction errors, each with the cells and the words that contributed most to the prediction."""

from dataclasses import dataclass

import pandas as pd

from tabnova.analysis.evaluation import Evaluation
from tabnova.analysis.explanation import Explanation, explain_predictions
from tabnova.analysis.word_attribution import WORD_PATTERN
from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.target import ClassificationTarget
from tabnova.inference.hardware import Hardware

_MAX_CELLS_PER_ROW = 4
_MAX_TEXT_LENGTH = 900
_MAX_HIGHLIGHTED_WORDS = 5  # per row
_MIN_HIGHLIGHT_INTENSITY = 0.15

# A substring and its highlight intensity: the word's effect divided by the row's largest absolute effect, or 0.
type TextSpan = tuple[str, float]


@dataclass(frozen=True)
class CellAttribution:
    """A cell's contribution to a prediction, and its text with the influential words highlighted."""

    column_name: str
    contribution: float
    spans: list[TextSpan] | None  # empty for a missing value, and None if cells are not shown


@dataclass(frozen=True)
class MispredictedRow:
    """A misclassified row, or a row with a large residual."""

    row_number: int  # in the input, from 1
    y_true: str | float | None  # None for a class that the model was not trained on, if cells are not shown
    y_pred: str | float
    confidence: float | None  # None in regression
    cells: list[CellAttribution]


def explain_worst_errors(evaluation: Evaluation, hardware: Hardware, show_cells: bool) -> list[MispredictedRow]:
    """Explain the rows of `evaluation.worst_errors`, worst first. Only with `show_cells` is their text included."""
    model = evaluation.model
    table = evaluation.worst_errors.table
    if table is None:
        return []
    explanation = explain_predictions(
        model, [table], hardware, include_words=show_cells, drift_monitor=evaluation.drift_monitor
    )
    column_names = [column.name for column in model.schema.used_columns]
    columns = dict(zip(column_names, model.schema.encode_columns(table), strict=True))
    errors = []
    for row_index, evaluation_index in enumerate(evaluation.worst_errors.row_indices.tolist()):
        cells = _select_top_cells(explanation, columns, row_index, show_cells)
        errors.append(_build_prediction_error(evaluation, evaluation_index, cells, show_cells))
    return errors


def _build_prediction_error(
    evaluation: Evaluation, index: int, cells: list[CellAttribution], show_cells: bool
) -> MispredictedRow:
    target = evaluation.model.target
    row_number = evaluation.row_indices[index] + 1
    y_true = evaluation.y_true[index]
    prediction = evaluation.predictions[index]
    if not isinstance(target, ClassificationTarget):
        return MispredictedRow(row_number, float(y_true), float(prediction), None, cells)
    unknown_label = evaluation.unknown_labels.get(index) if show_cells else None
    true_label = unknown_label if y_true < 0 else str(target.classes[y_true])
    predicted_label = str(target.classes[prediction.argmax()])
    return MispredictedRow(row_number, true_label, predicted_label, prediction.max(), cells)


def _select_top_cells(
    explanation: Explanation, columns: dict[str, EncodedColumn], row_index: int, show_cells: bool
) -> list[CellAttribution]:
    """Return a row's cells with the largest absolute contributions."""
    words = explanation.words[explanation.words["row"] == row_index].head(_MAX_HIGHLIGHTED_WORDS)
    words = words.assign(intensity=words["effect"] / (words["effect"].abs().max() or 1))
    contributions = explanation.contributions.loc[row_index, list(columns)]
    cells = []
    for name in contributions.abs().nlargest(_MAX_CELLS_PER_ROW).index:
        spans = None
        if show_cells:
            spans = _split_into_spans(_get_cell_text(columns[name], row_index), words[words["column"] == name])
        cells.append(CellAttribution(name, contributions[name], spans))
    return cells


def _get_cell_text(column: EncodedColumn, row_index: int) -> str:
    code = int(column.codes[row_index])
    text = "" if code < 0 else column.canonical_strings[code].as_py()
    return text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "…"


def _split_into_spans(text: str, words: pd.DataFrame) -> list[TextSpan]:
    if not text:
        return []
    intensities = dict(zip(words["word"], words["intensity"], strict=True))
    spans = []
    offset = 0
    for match in WORD_PATTERN.finditer(text):
        intensity = intensities.get(match[0].lower(), 0.0)
        if abs(intensity) >= _MIN_HIGHLIGHT_INTENSITY:
            spans += [(text[offset : match.start()], 0.0), (match[0], intensity)]
            offset = match.end()
    return [*spans, (text[offset:], 0.0)]
