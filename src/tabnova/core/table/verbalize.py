"""Conversion of typed columns to the network's input: a string and numeric values per cell (TabSTAR, Appendix A.1).

Pretrained weights and saved models depend on the exact strings that this module produces.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.dates import MONTH_NAMES, WEEKDAY_NAMES, extract_date_part
from tabnova.core.table.numeric_stats import BIN_COUNT, NumericStats

_CATEGORICAL_DATE_PARTS = {"month": MONTH_NAMES, "weekday": WEEKDAY_NAMES}
_PRIMARY_PARTS = ("", "time")  # the keys of `ColumnSpec.numeric_stats` that represent the whole value
_MAX_DISCRETE_VALUES = BIN_COUNT + 2  # a feature with no more unique values gets one bin per value
_MIN_EDGE_DIGITS = 3
_MAX_EDGE_DIGITS = 16
_MAX_POSITIONAL_EDGE = 1e12  # larger bin edges use scientific notation
_TABSTAR_EDGE_DECIMALS = 4


@dataclass(frozen=True)
class VerbalizerConfig:
    """The templates and options for verbalization. Each template takes the column name."""

    feature_template: str  # the prefix of a feature's value
    class_template: str  # the prefix of a class label
    regression_template: str
    missing_text: str
    number_words: str  # a number's text: a constant ("name"), its bin ("bin"), or its bin and quantile range ("full")
    use_paper_bins: bool  # always ten bins, and z-scores that are not robust
    use_tabstar_formatting: bool = False  # format names, and choose and format bin edges, as the `tabstar` package does
    # For TabSTAR v1.1: the entire string of a numeric feature, which then has four numeric values instead of two.
    numeric_template: str = ""

    @property
    def text_numeric_values(self) -> tuple[float, ...]:
        """The numeric values of a text feature."""
        return (0.0, np.nan, np.nan, np.nan) if self.numeric_template else (0.0, np.nan)

    def format_column_name(self, name: str) -> str:
        if self.use_tabstar_formatting:
            return re.sub(r"[-_.:]", " ", name) if re.search(r"\s", name) else name
        return re.sub(r"[\s_]+", " ", name).strip()


_PAPER_CONFIG = VerbalizerConfig(
    feature_template="Predictive Feature: {}\nFeature Value: ",
    class_template="Target Feature: {}\nFeature Value: ",
    regression_template="Numerical Target Feature: {}",
    missing_text="Unknown Value",
    number_words="full",
    use_paper_bins=True,
)
VERBALIZER_PRESETS = {
    "paper": _PAPER_CONFIG,
    "short": VerbalizerConfig(
        feature_template="{}: ",
        class_template="target {}: ",
        regression_template="target {}",
        missing_text="missing",
        number_words="bin",
        use_paper_bins=False,
    ),
    "original": replace(_PAPER_CONFIG, use_tabstar_formatting=True),
    "v1.1": replace(_PAPER_CONFIG, use_tabstar_formatting=True, numeric_template="Numerical Feature: {}"),
}


class VerbalizerSettings(Protocol):
    """The fields of a network's config that select its verbalizer."""

    @property
    def wording(self) -> str:
        """A key of `VERBALIZER_PRESETS`."""

    @property
    def number_words(self) -> str:
        """An override of the preset's `number_words`, or "usual" for none."""


def get_verbalizer_config(settings: VerbalizerSettings) -> VerbalizerConfig:
    """Return the preset that `settings` selects, with its override applied."""
    preset = VERBALIZER_PRESETS[settings.wording]
    return preset if settings.number_words == "usual" else replace(preset, number_words=settings.number_words)


@dataclass(frozen=True)
class VerbalizedTable:
    """The network's input for a table. Each unique string of a feature is stored once."""

    strings: pa.Array
    string_ids: np.ndarray  # [rows, features], indices into strings
    numeric_values: np.ndarray  # [rows, features, (z-score, rank)]; (0, NaN) for text, (NaN, NaN) for a missing number
    target_string_ids: np.ndarray  # the indices of the target tokens in strings
    value_offsets: list[int]  # for each feature, the character offset of the value in its strings
    # The indices of the strings that depend only on the schema, in a fixed order: the target tokens and the bins.
    static_string_ids: np.ndarray = field(default_factory=lambda: np.arange(0))


@dataclass(frozen=True)
class VerbalizedFeature:
    """One feature of all rows. A date column has several features, and any other column has one."""

    prefix: str
    value_texts: pa.Array  # the text of each unique value or bin
    value_ids: np.ndarray  # [rows], indices into value_texts
    numeric_values: np.ndarray | tuple[float, ...]  # per row, or one tuple for all rows
    static_value_count: int = 0  # the number of leading value_texts that depend only on the schema

    @property
    def strings(self) -> pa.Array:
        return _add_prefix(self.prefix, self.value_texts)


def verbalize_target(target_name: str, label_texts: list[str] | None, config: VerbalizerConfig) -> pa.Array:
    """Return one target token per class, or a single token for regression, where `label_texts` is None."""
    name = config.format_column_name(target_name)
    if label_texts is None:
        return _make_string_array([config.regression_template.format(name)])
    return _add_prefix(config.class_template.format(name), _make_string_array(label_texts))


def verbalize_table(
    columns: list[ColumnSpec],
    encoded_columns: list[EncodedColumn],
    target_name: str,
    label_texts: list[str] | None,
    config: VerbalizerConfig,
) -> VerbalizedTable:
    """Verbalize the target tokens and every feature of `columns`."""
    target_strings = verbalize_target(target_name, label_texts, config)
    target_string_ids = np.arange(len(target_strings))
    shape = (len(encoded_columns[0].codes), sum(map(count_features, columns)))
    string_ids = np.empty(shape, np.int32)
    numeric_values = np.empty((*shape, len(config.text_numeric_values)), np.float32)
    string_arrays = [target_strings]
    string_count = len(target_strings)
    static_string_ids = [target_string_ids]
    value_offsets = []

    features = (
        feature
        for column, cells in zip(columns, encoded_columns, strict=True)
        for feature in verbalize_column(column, cells, config)
    )
    for index, feature in enumerate(features):
        string_ids[:, index] = feature.value_ids + string_count
        numeric_values[:, index] = feature.numeric_values
        string_arrays.append(feature.strings)
        value_offsets.append(len(feature.prefix))
        static_string_ids.append(np.arange(feature.static_value_count) + string_count)
        string_count += len(feature.value_texts)
    return VerbalizedTable(
        strings=pa.concat_arrays(string_arrays),
        string_ids=string_ids,
        numeric_values=numeric_values,
        target_string_ids=target_string_ids,
        value_offsets=value_offsets,
        static_string_ids=np.concatenate(static_string_ids),
    )


def verbalize_example(column: ColumnSpec, cells: EncodedColumn) -> list[str]:
    """Return the string of each feature for the column's first non-missing cell, under the default preset."""
    row_index = int((cells.codes >= 0).argmax())
    features = verbalize_column(column, cells, VERBALIZER_PRESETS["short"])
    return [feature.prefix + feature.value_texts[int(feature.value_ids[row_index])].as_py() for feature in features]


def get_feature_names(column: ColumnSpec) -> list[str]:
    """Return the name of each feature of `column`, in the order of `verbalize_column`.

    A text or numeric column has one feature, with the column's name. A date column has one for each date part:
    "time" takes the column's name, and the other parts are named "<column name> <part>".
    """
    if not column.numeric_stats:
        return [column.name]
    return [column.name if part in _PRIMARY_PARTS else f"{column.name} {part}" for part in column.numeric_stats]


def count_features(column: ColumnSpec) -> int:
    return len(get_feature_names(column))


def verbalize_column(column: ColumnSpec, cells: EncodedColumn, config: VerbalizerConfig) -> Iterator[VerbalizedFeature]:
    """Yield the features of one column."""
    if column.kind == "text":
        yield _verbalize_text_column(column, cells, config)
        return
    values = column.parse_values(cells)
    unparsed_mask = column.find_unparsed(cells, values)
    for feature_name, (part, stats) in zip(get_feature_names(column), column.numeric_stats.items(), strict=True):
        name = config.format_column_name(feature_name)
        # The appended NaN is the entry for missing cells, whose code is -1.
        part_values = np.append(extract_date_part(values, part) if part else values, np.nan)
        numeric_values: np.ndarray | tuple[float, ...]
        if part in _CATEGORICAL_DATE_PARTS:
            bin_texts = _CATEGORICAL_DATE_PARTS[part]
            bin_indices = np.nan_to_num(part_values).astype(np.int64)
            numeric_values = config.text_numeric_values
        elif config.numeric_template:
            yield _verbalize_without_bins(config.numeric_template.format(name), stats, part_values, cells.codes)
            continue
        else:
            bin_texts, bin_indices = _bin_values(stats, part_values, config, is_date=part == "time")
            numeric_values = stats.compute_z_score_and_rank(part_values, robust=not config.use_paper_bins)[cells.codes]

        value_texts = _make_string_array([config.missing_text, *bin_texts])
        static_value_count = len(value_texts)
        value_ids = np.where(np.isnan(part_values), 0, bin_indices + 1)
        if part in _PRIMARY_PARTS and unparsed_mask.any():
            # A value that failed to parse keeps its text.
            value_ids[np.flatnonzero(unparsed_mask)] = static_value_count + np.arange(unparsed_mask.sum())
            value_texts = pa.concat_arrays([value_texts, cells.canonical_strings.filter(unparsed_mask)])
        prefix = config.feature_template.format(name)
        yield VerbalizedFeature(prefix, value_texts, value_ids[cells.codes], numeric_values, static_value_count)


def _verbalize_text_column(column: ColumnSpec, cells: EncodedColumn, config: VerbalizerConfig) -> VerbalizedFeature:
    texts = pa.concat_arrays([_make_string_array([config.missing_text]), column.format_text(cells)]).dictionary_encode()
    return VerbalizedFeature(
        prefix=config.feature_template.format(config.format_column_name(column.name)),
        value_texts=texts.dictionary,
        value_ids=texts.indices.to_numpy()[cells.codes + 1],
        numeric_values=config.text_numeric_values,
    )


def _verbalize_without_bins(text: str, stats: NumericStats, values: np.ndarray, codes: np.ndarray) -> VerbalizedFeature:
    """Return a numeric feature in the format of TabSTAR v1.1: the same `text` for all rows, and four numeric values."""
    encodings = [stats.compute_z_score_and_rank(values, robust=False), stats.compute_min_max_and_rank(values)]
    return VerbalizedFeature(
        prefix=text,
        value_texts=_make_string_array([""]),
        value_ids=np.zeros_like(codes),
        numeric_values=np.hstack(encodings)[codes],
        static_value_count=1,
    )


def _bin_values(
    stats: NumericStats, values: np.ndarray, config: VerbalizerConfig, is_date: bool
) -> tuple[list[str], np.ndarray]:
    """Return the text of each bin, from below the training range to above it, and each value's bin index."""
    if config.number_words == "name":
        return ["Numeric"], np.zeros(len(values), np.int64)
    use_tabstar_bins = config.use_tabstar_formatting and bool(stats.interpolated_edges) and not is_date
    use_deciles = config.use_paper_bins or config.number_words == "full"
    if not use_deciles and len(stats.knots) <= _MAX_DISCRETE_VALUES:
        edge_texts = _format_edges(stats.knots, config, is_date)
        inner_texts = edge_texts
        edges = [*stats.knots, stats.knots[-1]]  # the repeated edge gives the maximum a bin
    else:
        edges = stats.bin_edges if use_deciles else sorted(set(stats.bin_edges))
        edge_texts = _format_tabstar_edges(stats) if use_tabstar_bins else _format_edges(edges, config, is_date)
        inner_texts = [f"{lower} to {upper}" for lower, upper in pairwise(edge_texts)]

    if use_tabstar_bins:
        # The checkpoints were pretrained with edges that are compared as strings, so that "9" is higher than "10".
        bin_texts = [f"Lower than {min(edge_texts)}", *inner_texts, f"Higher than {max(edge_texts)}"]
    elif config.use_paper_bins:
        bin_texts = [f"Lower than {edge_texts[0]}", *inner_texts, f"Higher than {edge_texts[-1]}"]
    else:
        bin_texts = [f"below {edge_texts[0]}", *inner_texts, f"above {edge_texts[-1]}"]
    if config.number_words == "full":
        percentiles = range(0, 101, 100 // BIN_COUNT)
        ranges = ["0", *(f"{lower} - {upper}" for lower, upper in pairwise(percentiles)), "100"]
        bin_texts = [f"{text} (Quantile {percent}%)" for text, percent in zip(bin_texts, ranges, strict=True)]
    if use_tabstar_bins:
        return bin_texts, np.searchsorted(stats.interpolated_edges, values, "right")
    return bin_texts, stats.assign_bins(values, edges)


def _format_edges(edges: list[float], config: VerbalizerConfig, is_date: bool) -> list[str]:
    if is_date:
        return [str(np.datetime64(int(edge), "s").astype("datetime64[D]")) for edge in edges]
    if config.use_tabstar_formatting:
        return [np.format_float_positional(edge, _TABSTAR_EDGE_DECIMALS, trim="-") for edge in edges]
    # Use the fewest digits that distinguish the edges: tokens cost time, and the exact value is a numeric input.
    for digit_count in range(_MIN_EDGE_DIGITS, _MAX_EDGE_DIGITS + 1):
        texts = [_format_edge(edge, digit_count) for edge in edges]
        if len(set(texts)) == len(set(edges)):
            break
    return texts


def _format_tabstar_edges(stats: NumericStats) -> list[str]:
    # NumPy's rounding differs from that of formatting in ties. It is skipped where it would overflow.
    edges = [np.round(edge, _TABSTAR_EDGE_DECIMALS) if abs(edge) < 1e300 else edge for edge in stats.interpolated_edges]
    return [f"{edge:z.{_TABSTAR_EDGE_DECIMALS}f}".rstrip("0").removesuffix(".") for edge in edges]


def _format_edge(edge: float, digit_count: int) -> str:
    if digit_count == _MIN_EDGE_DIGITS and 100 <= abs(edge) < _MAX_POSITIONAL_EDGE:
        return f"{edge:.0f}"  # "1234", not "1.23e+03"
    return f"{edge:.{digit_count}g}"


def _make_string_array(strings: Sequence[str]) -> pa.Array:
    return pa.array(strings, pa.large_string())


def _add_prefix(prefix: str, strings: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(pa.scalar(prefix, strings.type), strings, pa.scalar("", strings.type))
