"""Ensemble weights, calibration and validation metrics, from the members' outputs on the held-out rows."""

from dataclasses import dataclass

import numpy as np

from tabnova.core.model.ensemble import EnsembleWeights
from tabnova.core.model.extrapolation import ExtrapolationUncertainty
from tabnova.core.model.metrics import compute_metrics
from tabnova.core.model.quantiles import QuantileCalibrator
from tabnova.core.table.target import RegressionTarget, Target
from tabnova.training.member_trainer import TrainedMember, TrainingContext


@dataclass(frozen=True)
class HeldOutPredictions:
    """Outputs on validation rows that no member had been trained on. They are not saved in the model file."""

    source_indices: np.ndarray  # positions in the user's X, or in X_val if that was passed
    y_true: np.ndarray  # class indices, or values in the target's units
    y: np.ndarray  # class indices, or standardized values
    sample_weight: np.ndarray
    metric_weight: np.ndarray  # without class_weight
    distinct_row_count: int  # counting each set of duplicates once
    member_outputs: dict[str, np.ndarray]
    outputs: np.ndarray  # of the ensemble

    def compute_metrics(self, target: Target, member_name: str | None = None) -> dict[str, float]:
        """Return the metrics of the ensemble or of one member. The result is empty if there are no rows."""
        if not len(self.y):
            return {}
        outputs = self.outputs if member_name is None else self.member_outputs[member_name]
        return compute_metrics(target, self.y_true, target.decode(outputs), self.metric_weight)


def fit_ensemble(
    trained_members: dict[str, TrainedMember], context: TrainingContext
) -> tuple[EnsembleWeights, HeldOutPredictions]:
    """Fit the weights of the members that have validation outputs. If none has, all members get equal weights."""
    prior_outputs = context.train.prior_outputs
    member_outputs = {
        name: trained.validation_outputs
        for name, trained in trained_members.items()
        if trained.validation_outputs is not None
    }
    if not member_outputs:
        prior_outputs = np.zeros_like(prior_outputs)
        member_outputs = dict.fromkeys(trained_members, np.empty((0, len(prior_outputs))))
    # Under a time limit, members may have predicted different numbers of rows.
    row_count = min(map(len, member_outputs.values()))
    member_outputs = {name: outputs[:row_count] for name, outputs in member_outputs.items()}
    validation = context.validation
    rows = validation.row_indices[:row_count]
    distinct_row_count = validation.count_distinct_rows(rows)
    weights = EnsembleWeights.fit(
        member_outputs,
        prior_outputs,
        validation.y[rows],
        validation.sample_weight[rows],
        distinct_row_count,
    )
    outputs = weights.combine_outputs(member_outputs)
    if len(prior_outputs) > 1:
        class_counts = np.bincount(context.train.y[context.train.row_indices], minlength=len(prior_outputs))
        weights = weights.fit_probability_floors(outputs, validation.sample_weight[rows], class_counts)
    held_out = HeldOutPredictions(
        source_indices=validation.source_indices[rows],
        y_true=validation.y_true[rows],
        y=validation.y[rows],
        sample_weight=validation.sample_weight[rows],
        metric_weight=validation.metric_weight[rows],
        distinct_row_count=distinct_row_count,
        member_outputs=member_outputs,
        outputs=weights.apply_probability_floors(outputs),
    )
    return weights, held_out


def fit_extrapolation(target: Target, context: TrainingContext) -> ExtrapolationUncertainty | None:
    """In regression, fit the uncertainty outside the range of all the rows of `X`."""
    if not isinstance(target, RegressionTarget):
        return None
    return ExtrapolationUncertainty.fit(context.train.verbalized_table.numeric_values[..., 0], context.train.y)


def fit_regression_calibration(
    target: Target, held_out: HeldOutPredictions, context: TrainingContext
) -> tuple[Target, QuantileCalibrator | None]:
    """In regression, fit the bias correction of the target transform, and the quantile calibrator."""
    if not isinstance(target, RegressionTarget):
        return target, None
    train = context.train
    rows = train.row_indices
    target = target.fit_bias_correction(train.y_true[rows], train.sample_weight[rows], held_out.outputs, held_out.y)
    return target, QuantileCalibrator.fit(held_out.outputs, held_out.y, held_out.sample_weight)
