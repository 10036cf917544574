"""Encoding of the target column for training, and decoding of model outputs into predictions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabnova.core.table.cells import EncodedColumn, encode_column, fill_masked_values
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.numeric_stats import NumericStats
from tabnova.core.table.quantile_offsets import get_quantile_offsets
from tabnova.core.table.target_transform import AsinhTransform
from tabnova.core.table.type_inference import fit_statistics, has_mixed_units, infer_numeric_spec
from tabnova.core.utils.messages import format_value, format_values, warn_about_table

MAX_CLASSES = 500
# The key in `Series.attrs` of the spec with which a regression target was parsed from a file.
COLUMN_SPEC_ATTRIBUTE = "tabnova_column_spec"
_MAX_FRACTIONAL_CLASSES = 20  # more fractional labels are continuous, if they also exceed half the row count
# Squares of a regression target outside this range of magnitudes overflow or underflow.
_MIN_TARGET_MAGNITUDE = 1e-130
_MAX_TARGET_MAGNITUDE = 1e150
_NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float")  # results of `pandas.api.types.infer_dtype`


def as_vector(values: Any, parameter_name: str, row_count: int) -> np.ndarray:
    """Convert an array-like with one value per row to a 1D array. A pandas index is ignored."""
    if isinstance(values, list | tuple):
        # Without the object dtype, NumPy would convert [1, "a"] to two strings.
        has_mixed_types = len(set(map(type, values))) > 1
        values = np.array(values, dtype=object if has_mixed_types else None)
        if values.dtype == object and pd.api.types.infer_dtype(values.ravel()) in _NUMERIC_TYPES:
            values = np.array(values.tolist())
    vector = np.asarray(fill_masked_values(values))
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.shape != (row_count,):
        raise ValueError(
            f"{parameter_name} must have one value for each of the {row_count:,} rows, but its shape is {vector.shape}."
        )
    return vector


def encode_array(values: np.ndarray) -> EncodedColumn:
    """Dictionary-encode a 1D NumPy array."""
    return encode_column(pd.Series(values, dtype=object if values.dtype.kind in "OUS" else None))


def labels_to_arrow(labels: np.ndarray) -> pa.Array:
    """Convert labels to an Arrow array. Labels of mixed types become strings."""
    has_mixed_types = len(set(map(type, labels))) > 1
    return pa.array([str(label) for label in labels] if has_mixed_types else labels)


@dataclass(frozen=True)
class ClassificationTarget:
    """The classes of a categorical target."""

    name: str
    classes: np.ndarray  # sorted, with the type and spelling of the user's labels
    task = "classification"
    column = None

    @classmethod
    def fit(cls, name: str, y: np.ndarray) -> ClassificationTarget:
        """Validate the labels `y` and collect their classes."""
        _check_no_missing(name, encode_array(y).codes < 0)
        classes = pd.unique(_convert_strings_to_objects(y)).astype(y.dtype)
        _check_classes(name, classes, len(y))
        target = cls(name, _sort_classes(classes))
        is_duplicate = pd.Series(target._get_label_keys()).duplicated(keep=False).to_numpy()
        if is_duplicate.any():
            warn_about_table(
                f"The labels {format_values(target.classes[is_duplicate])} of the target {format_value(name)} differ "
                "only in case, whitespace or type. They are treated as separate classes."
            )
        return target

    @cached_property
    def label_texts(self) -> list[str]:
        """The canonical string of each class, for verbalization."""
        cells = encode_array(self.classes)
        return list(cells.canonical_strings.take(cells.codes).to_pylist())

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Return the class index of each label, or -1 for an unknown one.

        A label that equals no class is matched by its canonical string: "1.0" matches 1, and "yes" matches True.
        """
        codes, labels = pd.factorize(_convert_strings_to_objects(y), use_na_sentinel=False)
        cells = encode_array(np.asarray(labels))
        _check_no_missing(self.name, cells.codes[codes] < 0)
        index_by_label = {label: index for index, label in enumerate(self.classes)}
        index_by_key = {key: index for index, key in enumerate(self._get_label_keys())}
        texts = cells.canonical_strings.take(cells.codes).to_pylist()
        class_indices = [
            index_by_label.get(label, index_by_key.get(_normalize_label(text), -1))
            for label, text in zip(labels, texts, strict=True)
        ]
        return np.array(class_indices, np.int64)[codes]

    def fit_scaler(self, y: np.ndarray) -> ClassificationTarget:
        """Return `self`: class indices are not scaled."""
        return self

    def standardize(self, y: np.ndarray) -> np.ndarray:
        """Return the training targets. A single class becomes floats, and is fitted as a constant regression."""
        return y if len(self.classes) > 1 else y.astype(np.float32)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Convert logits to class probabilities."""
        logits = outputs[:, : len(self.classes)].astype(float)
        exponentials = np.exp(logits - logits.max(1, keepdims=True))
        return exponentials / exponentials.sum(1, keepdims=True)

    def _get_label_keys(self) -> list[str]:
        return [_normalize_label(text) for text in self.label_texts]


@dataclass(frozen=True)
class RegressionTarget:
    """The scaling of a numeric target. It is standardized but never clipped, so that large values can be predicted.

    In model outputs, column 0 is the standardized prediction, and the network's quantile offsets follow it.
    """

    name: str
    is_non_negative: bool
    mean: float = 0.0  # mean and std are computed after the transform, if there is one
    std: float = 1.0  # 0 for a constant target, which makes every prediction equal the mean
    transform: AsinhTransform | None = None
    column: ColumnSpec | None = None  # the unit and format of the values at fit; None in earlier model files
    task = "regression"
    label_texts = None

    @classmethod
    def fit(cls, name: str, y: np.ndarray) -> RegressionTarget:
        """Validate `y`. The result does not scale values until `fit_scaler` has seen the training rows."""
        column, values = parse_regression_values(name, encode_array(y))
        magnitude = np.abs(values).max()
        if magnitude > _MAX_TARGET_MAGNITUDE or 0 < magnitude < _MIN_TARGET_MAGNITUDE:
            raise ValueError(
                f"The largest absolute value of the target {format_value(name)} is {magnitude:g}, but must be between "
                f"{_MIN_TARGET_MAGNITUDE:g} and {_MAX_TARGET_MAGNITUDE:g}. Rescale the target."
            )
        return cls(name, bool(values.min() >= 0), column=column)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Parse `y` into floats on the original scale."""
        return parse_regression_values(self.name, encode_array(y), self.column)[1]

    def fit_scaler(self, values: np.ndarray) -> RegressionTarget:
        """Return a copy with the transform, mean and standard deviation fitted to the training `values`."""
        if not np.ptp(values):
            return replace(self, mean=float(values[0]), std=0.0)
        transform = AsinhTransform.fit(values)
        transformed = transform.transform(values) if transform else values
        return replace(self, mean=float(transformed.mean()), std=float(transformed.std()), transform=transform)

    def fit_bias_correction(
        self,
        train_values: np.ndarray,
        sample_weight: np.ndarray,
        validation_outputs: np.ndarray,
        validation_y: np.ndarray,
    ) -> RegressionTarget:
        """Return a copy whose `decode` corrects the retransformation bias of the mean.

        `train_values` are on the original scale and weighted by `sample_weight`. `validation_y` is standardized.
        """
        if self.transform is None:
            return self
        errors = (validation_y - validation_outputs[:, 0]) * self.std
        # Without validation rows, assume that the model explains half of the variance.
        error_variance = np.mean(errors**2) if len(validation_y) else self.std**2 / 2
        transform = self.transform.fit_bias_coefficients(train_values, sample_weight, error_variance)
        predictions = self._unstandardize(validation_outputs[:, 0])
        transform = transform.fit_variance_scale(predictions, _compute_offset_variances(validation_outputs), errors)
        return replace(self, transform=transform)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Convert values on the original scale to training targets."""
        transformed = self.transform.transform(values) if self.transform else values
        return ((transformed - self.mean) / (self.std or 1.0)).astype(np.float32)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return the mean of each row's predictive distribution, on the original scale."""
        values = self._unstandardize(outputs[:, 0])
        if self.transform:
            values = self.transform.inverse_transform_mean(values, _compute_offset_variances(outputs))
        return self._clip_negative(values)

    def decode_quantiles(self, standardized: np.ndarray) -> np.ndarray:
        """Convert quantiles to the original scale. The transform is monotonic, so they need no bias correction."""
        values = self._unstandardize(standardized)
        if self.transform:
            values = self.transform.inverse_transform(values)
        return self._clip_negative(values)

    def _unstandardize(self, standardized: np.ndarray) -> np.ndarray:
        return standardized.astype(float) * self.std + self.mean

    def _clip_negative(self, values: np.ndarray) -> np.ndarray:
        return values.clip(0) if self.is_non_negative else values


Target = ClassificationTarget | RegressionTarget


def restore_column_spec(target: Target, y: Any) -> Target:
    """Give `target` the unit and format that `y` had in its file, if it was parsed from one."""
    column = y.attrs.get(COLUMN_SPEC_ATTRIBUTE) if isinstance(y, pd.Series) else None
    return replace(target, column=column) if column and isinstance(target, RegressionTarget) else target


def parse_regression_values(
    name: str, cells: EncodedColumn, column: ColumnSpec | None = None
) -> tuple[ColumnSpec, np.ndarray]:
    """Return the target's spec, which is inferred unless `column` is given, and each row's value under it.

    Raise a ValueError for missing values, text, mixed units or ambiguous numbers.
    """
    _check_no_missing(name, cells.codes < 0)
    has_other_unit = np.zeros(len(cells.unique_values), bool)
    if column is None:
        column = fit_statistics(infer_numeric_spec(name, cells), cells, is_kind_requested=False)
        column = replace(column, numeric_stats={"": _round_quantiles(column.numeric_stats[""])})
        if has_mixed_units(column, cells):
            parsed = cells.parsed_numbers
            has_other_unit = parsed.unit_indices != np.bincount(parsed.unit_indices, cells.counts).argmax()
    values = np.where(has_other_unit | cells.match_pattern("(?i)^(yes|no)$"), np.nan, column.parse_values(cells))
    if np.isnan(values).any():
        example = format_value(cells.unique_values[int(np.isnan(values).argmax())])
        raise ValueError(
            f"The target {format_value(name)} must hold numbers in one unit for regression, but contains {example}. "
            "Correct or remove such rows, or use classification."
        )
    return column, values[cells.codes]


def _round_quantiles(stats: NumericStats) -> NumericStats:
    """Keep two digits, which suffice to recognize a scale, so that the model file holds no exact target value."""

    def round_values(values: list[float]) -> list[float]:
        return [float(f"{value:.2g}") for value in np.clip(values, -_MAX_TARGET_MAGNITUDE, _MAX_TARGET_MAGNITUDE)]

    return replace(
        stats, knots=round_values(stats.knots), bin_edges=round_values(stats.bin_edges), interpolated_edges=[]
    )


def _check_no_missing(name: str, missing_mask: np.ndarray) -> None:
    if missing_mask.any():
        raise ValueError(
            f"The target {format_value(name)} is missing (blank, NaN or infinity) in {missing_mask.sum():,} rows, "
            f"the first at position {missing_mask.argmax()}. Remove those rows, or fill them in."
        )


def _check_classes(name: str, classes: np.ndarray, row_count: int) -> None:
    is_fractional = classes.dtype.kind == "f" and (classes % 1).any()
    if is_fractional and len(classes) > max(_MAX_FRACTIONAL_CLASSES, row_count / 2):
        raise ValueError(f"Unknown label type: the target {format_value(name)} is continuous. Use regression for it.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target {format_value(name)} has {len(classes):,} distinct labels, but the limit is {MAX_CLASSES}. "
            "Merge the rare classes, or use regression if the labels are numeric."
        )
    if len(classes) == 1:
        warn_about_table(
            f"The target {format_value(name)} has only one class, {format_values(classes)}. "
            "The model will predict it for every row."
        )


def _sort_classes(classes: np.ndarray) -> np.ndarray:
    try:
        return np.sort(classes)
    except TypeError:  # labels of types that cannot be compared
        return classes[np.argsort([str(label) for label in classes], kind="stable")]


def _convert_strings_to_objects(labels: np.ndarray) -> np.ndarray:
    """Convert fixed-width strings to objects, for pandas' hash tables."""
    return labels.astype(object) if labels.dtype.kind in "US" else labels


def _normalize_label(canonical_string: str) -> str:
    """Return a key for comparing labels that ignores case and equates booleans with 1 and 0."""
    return {"yes": "1", "no": "0"}.get(canonical_string, canonical_string.casefold())


def _compute_offset_variances(outputs: np.ndarray) -> np.ndarray:
    """Return the variance of each row's quantile offsets, or zeros if `outputs` has none."""
    offsets = get_quantile_offsets(outputs)
    return np.zeros(len(outputs)) if offsets is None else offsets.var(1)
