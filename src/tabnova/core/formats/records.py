"""Conversions between the table's runtime classes and their stored records."""

import math

import numpy as np

from tabnova.core.formats.schema import (
    ClassificationRecord,
    ColumnRecord,
    ExtrapolationRecord,
    Metrics,
    NumericStatsRecord,
    RegressionRecord,
    TableRecord,
    TargetTransformRecord,
)
from tabnova.core.formats.values import from_json, to_json
from tabnova.core.model.extrapolation import ExtrapolationUncertainty
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.numeric_stats import NumericStats
from tabnova.core.table.schema import Schema
from tabnova.core.table.target import ClassificationTarget, RegressionTarget, Target
from tabnova.core.table.target_transform import AsinhTransform


def serialize_schema(schema: Schema) -> TableRecord:
    """Return the record of a table's columns."""
    return TableRecord(
        columns=[_serialize_column(column) for column in schema.columns],
        rows=schema.row_count,
        named=schema.has_column_names,
        missing_values=schema.missing_values,
    )


def deserialize_schema(record: TableRecord) -> Schema:
    """Invert `serialize_schema`."""
    return Schema(
        columns=[_deserialize_column(column) for column in record.columns],
        row_count=record.rows,
        has_column_names=record.named,
        missing_values=record.missing_values,
    )


def serialize_target(target: Target) -> ClassificationRecord | RegressionRecord:
    """Return the record of a target."""
    if isinstance(target, ClassificationTarget):
        return ClassificationRecord(name=target.name, classes=to_json(target.classes))
    return RegressionRecord(
        name=target.name,
        non_negative=target.is_non_negative,
        mean=target.mean,
        std=target.std,
        transform=None if target.transform is None else _serialize_transform(target.transform),
        column=None if target.column is None else _serialize_column(target.column),
    )


def deserialize_target(record: ClassificationRecord | RegressionRecord) -> Target:
    """Invert `serialize_target`."""
    if isinstance(record, ClassificationRecord):
        classes = from_json(record.classes)
        if not isinstance(classes, np.ndarray):
            raise ValueError(f"target.classes must be an array, but is {classes!r}")
        return ClassificationTarget(name=record.name, classes=classes)
    return RegressionTarget(
        name=record.name,
        is_non_negative=record.non_negative,
        mean=record.mean,
        std=record.std,
        transform=None if record.transform is None else _deserialize_transform(record.transform),
        column=None if record.column is None else _deserialize_column(record.column),
    )


def serialize_extrapolation(uncertainty: ExtrapolationUncertainty | None) -> ExtrapolationRecord | None:
    """Return the record of a regression's uncertainty outside the training range."""
    if uncertainty is None:
        return None
    return ExtrapolationRecord(minimums=uncertainty.minimums, maximums=uncertainty.maximums, slopes=uncertainty.slopes)


def deserialize_extrapolation(record: ExtrapolationRecord | None) -> ExtrapolationUncertainty | None:
    """Invert `serialize_extrapolation`."""
    return None if record is None else ExtrapolationUncertainty(record.minimums, record.maximums, record.slopes)


def serialize_metrics(metrics: dict[str, float]) -> Metrics:
    """Replace NaN, which JSON lacks, with None."""
    return {name: None if math.isnan(value) else to_json(value) for name, value in metrics.items()}


def deserialize_metrics(record: Metrics) -> dict[str, float]:
    """Invert `serialize_metrics`."""
    return {name: math.nan if value is None else value for name, value in record.items()}


def _serialize_column(column: ColumnSpec) -> ColumnRecord:
    return ColumnRecord(
        name=column.name,
        kind=column.kind,
        missing=column.missing,
        unreadable=column.unparsed_count,
        distinct=column.unique_count,
        reason=column.reason,
        decimal=column.decimal,
        unit=column.unit,
        date_order=column.date_order,
        yes_no=column.yes_no,
        code_digits=column.code_digits,
        scales={feature: _serialize_stats(stats) for feature, stats in column.numeric_stats.items()},
        thousands_separator=column.has_thousands_separator,
        decimal_assumed=column.is_decimal_assumed,
        multipliers=column.has_multipliers,
        date_separator=column.date_separator,
        time_zone=column.time_zone,
        two_digit_years=column.has_two_digit_years,
        max_two_digit_year=column.max_two_digit_year,
        category_hashes=column.category_hashes,
    )


def _deserialize_column(record: ColumnRecord) -> ColumnSpec:
    return ColumnSpec(
        name=record.name,
        kind=record.kind,
        missing=record.missing,
        unparsed_count=record.unreadable,
        unique_count=record.distinct,
        reason=record.reason,
        decimal=record.decimal,
        unit=record.unit,
        date_order=record.date_order,
        yes_no=record.yes_no,
        code_digits=record.code_digits,
        numeric_stats={feature: _deserialize_stats(stats) for feature, stats in record.scales.items()},
        has_thousands_separator=record.thousands_separator,
        is_decimal_assumed=record.decimal_assumed,
        has_multipliers=record.multipliers,
        date_separator=record.date_separator,
        time_zone=record.time_zone,
        has_two_digit_years=record.two_digit_years,
        max_two_digit_year=record.max_two_digit_year,
        category_hashes=record.category_hashes,
    )


def _serialize_stats(stats: NumericStats) -> NumericStatsRecord:
    return NumericStatsRecord(
        edges=stats.bin_edges,
        knots=stats.knots,
        ranks=stats.knot_ranks,
        plain=stats.mean_std,
        robust=stats.robust_mean_std,
        integer=stats.is_integer,
        interpolated_edges=stats.interpolated_edges,
    )


def _deserialize_stats(record: NumericStatsRecord) -> NumericStats:
    return NumericStats(
        bin_edges=record.edges,
        knots=record.knots,
        knot_ranks=record.ranks,
        mean_std=record.plain,
        robust_mean_std=record.robust,
        is_integer=record.integer,
        interpolated_edges=record.interpolated_edges,
    )


def _serialize_transform(transform: AsinhTransform) -> TargetTransformRecord:
    return TargetTransformRecord(
        origin=transform.origin,
        width=transform.scale,
        fitted_range=transform.fitted_range,
        knots=transform.knots,
        bias_coefficients=transform.bias_coefficients,
        variances=transform.variances,
        variance_scale=transform.variance_scale,
    )


def _deserialize_transform(record: TargetTransformRecord) -> AsinhTransform:
    return AsinhTransform(
        origin=record.origin,
        scale=record.width,
        fitted_range=record.fitted_range,
        knots=record.knots,
        bias_coefficients=record.bias_coefficients,
        variances=record.variances,
        variance_scale=record.variance_scale,
    )
