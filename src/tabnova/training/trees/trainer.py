"""Fitting of the trees. The linear model's outputs that they are trained on are computed out of fold."""

from dataclasses import dataclass
from importlib import import_module
from typing import override

import numpy as np

from tabnova.core.members.linear import LinearModel
from tabnova.core.members.trees import FeatureInputs, TreeModel, compute_feature_inputs, stack_tree_inputs
from tabnova.core.utils.deadline import NO_DEADLINE, Deadline
from tabnova.training import budget
from tabnova.training.linear.trainer import fit_linear_model
from tabnova.training.member_trainer import MemberTrainer, TrainedMember
from tabnova.training.sampling import LabeledBatch, encode_samples
from tabnova.training.trees.boosting import BoostingData, fit_forest


@dataclass(frozen=True)
class _Hyperparameters:
    """The choices of the first fit, which the refit reuses."""

    ridge_penalties: np.ndarray
    tree_count: int


class TreeTrainer(MemberTrainer):
    """Trains a `TreeModel`, and refits it with the validation rows added if there is time."""

    @staticmethod
    @override
    def import_libraries() -> None:
        import_module("catboost")

    @override
    def fit(self, deadline: Deadline) -> TrainedMember:
        fit_deadline = deadline.allocate(budget.MEMBER_FIT_FRACTION)
        refit_deadline = deadline.allocate(budget.MEMBER_REFIT_FRACTION)
        train, validation = encode_samples(self.context, deadline.allocate(budget.ENCODING_FRACTION))

        fit_deadline = fit_deadline.ensure(budget.MIN_MEMBER_FIT_SECONDS)
        start_time = deadline.clock()
        validation_batch = validation.build_batch() if len(validation.row_indices) else None
        model, hyperparameters = self._fit_model(train.build_batch(), validation_batch, None, fit_deadline)
        validation_outputs = validation.predict(model)

        refit_seconds = budget.REFIT_COST_FACTOR * (deadline.clock() - start_time)
        has_unused_rows = validation_batch is not None and not self.context.has_user_validation
        if has_unused_rows and refit_seconds < refit_deadline.remaining_seconds:
            all_rows = train.build_batch(np.concatenate([train.row_indices, validation.row_indices]))
            model, _ = self._fit_model(all_rows, None, hyperparameters, NO_DEADLINE)
        return TrainedMember(model, validation_outputs, len(train.row_indices))

    def _fit_model(
        self,
        train: LabeledBatch,
        validation: LabeledBatch | None,
        hyperparameters: _Hyperparameters | None,
        deadline: Deadline,
    ) -> tuple[TreeModel, _Hyperparameters]:
        rng = self.context.rng
        prior_outputs = self.context.train.prior_outputs
        linear = fit_linear_model(
            train,
            prior_outputs,
            rng,
            deadline,
            output_logits=len(prior_outputs) > 2,  # only multiclass boosting starts from the linear model's outputs
            penalties=hyperparameters.ridge_penalties if hyperparameters else None,
        )
        pairs = zip(linear.columns, linear.out_of_fold_contributions, strict=True)
        train_inputs = [FeatureInputs(column.tree_inputs, contribution) for column, contribution in pairs]
        validation_data = None
        if validation is not None:
            validation_inputs = compute_feature_inputs(linear.model, validation.batch)
            validation_data = _build_boosting_data(linear.model, validation_inputs, validation)
        forest = fit_forest(
            _build_boosting_data(linear.model, train_inputs, train),
            validation_data,
            hyperparameters.tree_count if hyperparameters else None,
            int(rng.integers(2**31)),
            deadline,
        )
        model = TreeModel(linear.model, forest, [_compute_baseline(inputs) for inputs in train_inputs])
        return model, _Hyperparameters(linear.penalties, len(forest.leaf_values))


def _build_boosting_data(linear_model: LinearModel, inputs: list[FeatureInputs], rows: LabeledBatch) -> BoostingData:
    return BoostingData(*stack_tree_inputs(linear_model, inputs), rows.y, rows.sample_weight)


def _compute_baseline(inputs: FeatureInputs) -> FeatureInputs:
    return FeatureInputs(
        np.median(inputs.tree_inputs, 0, keepdims=True), inputs.linear_contribution.mean(0, keepdims=True)
    )
