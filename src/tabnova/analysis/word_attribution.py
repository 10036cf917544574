"""Word attribution by occlusion: the ensemble predicts a row again with one word removed from a text cell."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.regex import WORD_CHARACTER_PATTERN
from tabnova.core.table.verbalize import VerbalizedTable
from tabnova.inference.network_member import TorchBatch
from tabnova.inference.torch_model import TorchModel

WORD_PATTERN = re.compile(f"{WORD_CHARACTER_PATTERN}+(?:'{WORD_CHARACTER_PATTERN}+)?")
# Short values of a low-cardinality column are not occluded: removing any word only makes them an unknown category.
_MAX_CATEGORY_COUNT = 12
_MAX_CATEGORY_WORDS = 5
_MAX_CELLS_PER_ROW = 3
# Each occlusion encodes the whole text again, so a cell's occlusions are limited by the total of their word counts.
_MAX_ENCODED_WORDS_PER_CELL = 400
_MIN_OCCLUSIONS_PER_CELL = 4


@dataclass(frozen=True)
class TextCell:
    """The value of a text feature in one row."""

    row_index: int
    feature_index: int
    text: str
    words: list[str]  # distinct, in lower case

    @property
    def max_occlusions(self) -> int:
        """The number of words that the encoding budget allows to be occluded."""
        return max(_MAX_ENCODED_WORDS_PER_CELL // len(WORD_PATTERN.findall(self.text)), _MIN_OCCLUSIONS_PER_CELL)

    def remove_word(self, word: str) -> str:
        """Return the text without any occurrence of `word`, ignoring case."""
        text = WORD_PATTERN.sub(lambda match: "" if match[0].lower() == word else match[0], self.text)
        return " ".join(text.split())


@dataclass(frozen=True)
class WordOcclusion:
    """The words that were removed, one at a time, and the ensemble's outputs without each."""

    removed_words: list[tuple[TextCell, str]]
    outputs: np.ndarray  # [removed words, outputs]


class _TextEdit(NamedTuple):
    row_index: int
    feature_index: int
    replacement_text: str


def compute_word_occlusion(
    model: TorchModel,
    batch: TorchBatch,
    output_weights: np.ndarray,
    attributions: np.ndarray,
    text_columns: dict[int, ColumnSpec],
) -> WordOcclusion:
    """Occlude words in each row's most important text cells. The keys of `text_columns` are feature indices."""
    cells = _select_cells(batch.verbalized_table, attributions, text_columns, model.verbalizer_config.missing_text)
    removed_words = _select_words(model, batch, cells, output_weights)
    if not removed_words:
        return WordOcclusion([], np.empty((0, output_weights.shape[1])))
    edits = [_TextEdit(cell.row_index, cell.feature_index, cell.remove_word(word)) for cell, word in removed_words]
    return WordOcclusion(removed_words, _predict_edited_rows(model, batch, edits))


def _select_cells(
    table: VerbalizedTable, attributions: np.ndarray, text_columns: dict[int, ColumnSpec], missing_text: str
) -> list[TextCell]:
    """Return each row's multiword text cells with the largest absolute attributions."""
    cells = []
    for row_index, magnitudes in enumerate(np.abs(attributions)):
        row_cells = []
        for feature_index in sorted(text_columns, key=lambda index: -magnitudes[index]):
            _, text = _split_cell_string(table, row_index, feature_index)
            words = list(dict.fromkeys(word.lower() for word in WORD_PATTERN.findall(text)))
            is_low_cardinality = text_columns[feature_index].unique_count <= _MAX_CATEGORY_COUNT
            is_category = is_low_cardinality and len(words) <= _MAX_CATEGORY_WORDS
            if text != missing_text and len(words) > 1 and not is_category:
                row_cells.append(TextCell(row_index, feature_index, text, words))
        cells += row_cells[:_MAX_CELLS_PER_ROW]
    return cells


def _select_words(
    model: TorchModel, batch: TorchBatch, cells: list[TextCell], output_weights: np.ndarray
) -> list[tuple[TextCell, str]]:
    """Return every word of a short text. For a long text, return the words that score most extremely when alone."""
    long_cells = [cell for cell in cells if len(cell.words) > cell.max_occlusions]
    single_word_outputs = _predict_single_words(model, batch, long_cells) if long_cells else {}
    selected_words = []
    for cell in cells:
        words = cell.words
        if len(words) > cell.max_occlusions:
            outputs = np.array([single_word_outputs[cell.feature_index, word] for word in words])
            scores = outputs[:, : output_weights.shape[1]] @ output_weights[cell.row_index]
            order = np.argsort(-np.abs(scores - np.median(scores)))
            words = [words[index] for index in order[: cell.max_occlusions]]
        selected_words += [(cell, word) for word in words]
    return selected_words


def _predict_single_words(
    model: TorchModel, batch: TorchBatch, cells: list[TextCell]
) -> dict[tuple[int, str], np.ndarray]:
    """Return the outputs with a cell's text replaced by one of its words, by feature index and word.

    Texts have most of their words in common, so each word is predicted once per feature, in the first cell's row.
    """
    first_row_indices = {cell.feature_index: cell.row_index for cell in reversed(cells)}
    keys = list(dict.fromkeys((cell.feature_index, word) for cell in cells for word in cell.words))
    edits = [_TextEdit(first_row_indices[feature_index], feature_index, word) for feature_index, word in keys]
    return dict(zip(keys, _predict_edited_rows(model, batch, edits), strict=True))


def _predict_edited_rows(model: TorchModel, batch: TorchBatch, edits: list[_TextEdit]) -> np.ndarray:
    """Return the ensemble's outputs for each edited row. Only the edited strings are encoded."""
    table = batch.verbalized_table
    edited_strings = []
    for edit in edits:
        prefix, _ = _split_cell_string(table, edit.row_index, edit.feature_index)
        edited_strings.append(prefix + edit.replacement_text)
    new_strings = pa.array(edited_strings, pa.large_string()).dictionary_encode()
    first_new_id = len(table.strings)

    row_indices = np.array([edit.row_index for edit in edits])
    feature_indices = np.array([edit.feature_index for edit in edits])
    string_ids = table.string_ids[row_indices]
    string_ids[np.arange(len(edits)), feature_indices] = first_new_id + new_strings.indices.to_numpy()
    edited_table = replace(
        table,
        strings=pa.concat_arrays([table.strings, new_strings.dictionary]),
        string_ids=string_ids,
        numeric_values=table.numeric_values[row_indices],
    )

    runner = model.create_runner(edited_table, batch.runner.text_cache.hardware)
    new_embeddings = runner.encode_strings(np.arange(first_new_id, len(edited_table.strings)))
    return model.predict_batch(TorchBatch.from_embeddings(runner, batch.text_embeddings.merge(new_embeddings)))


def _split_cell_string(table: VerbalizedTable, row_index: int, feature_index: int) -> tuple[str, str]:
    """Split a verbalized cell into its prefix, which names the column, and its value."""
    string = table.strings[int(table.string_ids[row_index, feature_index])].as_py()
    offset = table.value_offsets[feature_index]
    return string[:offset], string[offset:]
