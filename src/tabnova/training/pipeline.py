"""The steps of a fit: validate the inputs, load the checkpoint, preprocess, train each member, and combine them."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tabnova.core.table.target import Target
from tabnova.core.table.verbalize import get_verbalizer_config
from tabnova.core.utils.deadline import Clock, Deadline
from tabnova.core.utils.messages import warn_about_table
from tabnova.core.utils.temporary import check_temporary_directory
from tabnova.inference.hardware import Hardware
from tabnova.inference.network_member import NetworkMember
from tabnova.inference.runner import NetworkRunner
from tabnova.inference.torch_model import TorchModel
from tabnova.network.checkpoint import Checkpoint
from tabnova.network.trainable import freeze_network
from tabnova.storage.checkpoint import load_checkpoint
from tabnova.training.budget import MIN_VALIDATION_ROWS, create_fit_deadline, estimate_max_rows, warn_about_overrun
from tabnova.training.ensembling import HeldOutPredictions, fit_ensemble, fit_extrapolation, fit_regression_calibration
from tabnova.training.inputs import FitArguments, subsample_for_time_limit, validate_fit_inputs
from tabnova.training.member_trainer import MemberTrainer, TrainedMember, TrainingContext
from tabnova.training.network.config import get_default_training_config
from tabnova.training.network.trainer import NetworkTrainer, format_epoch_log
from tabnova.training.preprocessing import ColumnOptions, PreprocessedData, preprocess_data
from tabnova.training.privacy import find_exposed_cells
from tabnova.training.progress import show_progress
from tabnova.training.text_checks import check_truncation, check_vocabulary_coverage

_TRAIN_CACHE_BYTES = 2 << 30
_VALIDATION_CACHE_BYTES = _TRAIN_CACHE_BYTES // 4
# The range of the number of rows that are averaged into the baseline features of explanations.
_MIN_BASELINE_ROWS = 8
_MAX_BASELINE_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """An estimator's parameters, in the form that the pipeline uses."""

    target_type: type[Target]
    class_weight: Any
    column_options: ColumnOptions
    base: str | Path
    encoder: str | Path | None
    max_tokens: int | None
    training_overrides: Mapping[str, Any]  # the arguments of TrainingConfig.apply_overrides
    member_trainers: Mapping[str, type[MemberTrainer]]  # by member name, for the members besides the network
    hardware: Hardware
    time_limit: float | None
    verbose: bool | str
    clock: Clock = time.monotonic


@dataclass(frozen=True)
class FitResult:
    """A fitted model, and the by-products of its fit."""

    model: TorchModel
    held_out: HeldOutPredictions
    interrupt: KeyboardInterrupt | None  # if training was interrupted; the caller raises it after keeping the model


@torch.inference_mode(False)
def fit_model(arguments: FitArguments, options: FitOptions, rng: np.random.Generator, start_time: float) -> FitResult:
    """Fit a model. A KeyboardInterrupt propagates only if no member is usable yet.

    `start_time` is the value of `options.clock` from which `options.time_limit` counts.
    """
    target, rows, user_validation = validate_fit_inputs(arguments, options.target_type, options.class_weight)
    if options.time_limit is not None:
        max_rows = estimate_max_rows(options.time_limit, options.hardware.device.type, len(rows.table.column_names))
        rows, user_validation = subsample_for_time_limit(rows, user_validation, max_rows, rng)

    check_temporary_directory()  # CatBoost and torch's optimizers need one
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    checkpoint = load_checkpoint(options.base, options.encoder, options.max_tokens, generator)
    network_config = checkpoint.network.config
    default_config = get_default_training_config(network_config, checkpoint.is_pretrained)
    training_config = default_config.apply_overrides(**options.training_overrides)
    for trainer_type in options.member_trainers.values():
        trainer_type.import_libraries()
    if training_config.max_epochs != 0:
        NetworkTrainer.import_libraries()
    deadline = create_fit_deadline(options.time_limit, start_time, options.clock)

    verbalizer_config = get_verbalizer_config(network_config)
    data = preprocess_data(rows, user_validation, target, options.column_options, verbalizer_config, rng)
    encoded_columns = data.schema.encode_columns(rows.table)
    check_vocabulary_coverage(data.schema.used_columns, encoded_columns, checkpoint.tokenizer)
    check_truncation(data.schema.used_columns, encoded_columns, checkpoint.tokenizer)
    context = _create_context(data, checkpoint, options.hardware, rng)

    with show_progress(options.verbose, format_epoch_log) as callback:
        network_trainer = NetworkTrainer(context, training_config, rng, callback)
        # The network is trained last, because it can use whatever time the other members leave.
        trainers = {name: trainer_type(context) for name, trainer_type in options.member_trainers.items()}
        trained_members, interrupt = _train_members(trainers | {NetworkMember.type_name: network_trainer}, deadline)
    freeze_network(checkpoint.network)  # an interrupt may have come before its trainer ran

    trained_members = dict(sorted(trained_members.items(), key=lambda item: item[0] != NetworkMember.type_name))
    ensemble_weights, held_out = fit_ensemble(trained_members, context)
    target, quantile_calibrator = fit_regression_calibration(data.target, held_out, context)
    member_names = list(ensemble_weights.member_weights)
    model = TorchModel(
        schema=data.schema,
        target=target,
        members={name: trained_members[name].member for name in member_names},
        ensemble_weights=ensemble_weights,
        quantile_calibrator=quantile_calibrator,
        extrapolation=fit_extrapolation(target, context),
        history=network_trainer.history,
        validation_metrics=held_out.compute_metrics(target),
        member_validation_metrics={name: held_out.compute_metrics(target, name) for name in member_names},
        network=checkpoint.network,
        tokenizer=checkpoint.tokenizer,
        baseline_features=_compute_baseline_features(context, network_trainer.step_count, deadline),
    )
    if options.time_limit is not None and interrupt is None:
        _warn_about_unused_rows(trained_members, held_out, context)
        warn_about_overrun(options.time_limit, deadline)
    return FitResult(model, held_out, interrupt)


def _warn_about_unused_rows(
    trained_members: Mapping[str, TrainedMember], held_out: HeldOutPredictions, context: TrainingContext
) -> None:
    """Warn if a fit with a time limit was not trained on all its rows, or was validated on too few."""
    train_size = len(context.train.row_indices)
    validation_size = len(context.validation.row_indices)
    row_counts = [trained.train_row_count for trained in trained_members.values()]
    trained_count = max(train_size if count is None else count for count in row_counts)
    if trained_count and (trained_count < train_size or len(held_out.y) < min(MIN_VALIDATION_ROWS, validation_size)):
        warn_about_table(
            f"Within time_limit, the model was trained on {trained_count:,} of {train_size:,} rows, and validated on "
            f"{len(held_out.y):,} of {validation_size:,}. Raise time_limit to use more."
        )


def _create_context(
    data: PreprocessedData, checkpoint: Checkpoint, hardware: Hardware, rng: np.random.Generator
) -> TrainingContext:
    network = checkpoint.network
    tokenizer = checkpoint.tokenizer
    train_table = data.train.verbalized_table
    validation_table = data.validation.verbalized_table
    train_runner = NetworkRunner(network, tokenizer, train_table, hardware, _TRAIN_CACHE_BYTES)
    validation_runner = train_runner
    if validation_table is not train_table:
        validation_runner = NetworkRunner(network, tokenizer, validation_table, hardware, _VALIDATION_CACHE_BYTES)
    return TrainingContext(
        train=data.train,
        validation=replace(data.validation, row_indices=rng.permutation(data.validation.row_indices)),
        train_runner=train_runner,
        validation_runner=validation_runner,
        rng=rng.spawn(1)[0],  # a separate stream, so that the other members do not change the network's draws
    )


def _train_members(
    trainers: Mapping[str, MemberTrainer], deadline: Deadline
) -> tuple[dict[str, TrainedMember], KeyboardInterrupt | None]:
    trained_members: dict[str, TrainedMember] = {}
    for name, trainer in trainers.items():
        if trained_members and deadline.is_expired():
            break  # a member with no time would only add to the overrun
        try:
            trained_members[name] = trainer.fit(deadline)
        except KeyboardInterrupt as interrupt:
            if partial_result := trainer.get_partial_result():
                trained_members[name] = partial_result
            if not trained_members:
                raise
            return trained_members, interrupt
    return trained_members, None


def _compute_baseline_features(context: TrainingContext, step_count: int, deadline: Deadline) -> np.ndarray:
    # These rows are encoded after the deadline, so a short fit with a time limit uses few.
    row_count = (
        np.clip(step_count, _MIN_BASELINE_ROWS, _MAX_BASELINE_ROWS) if deadline.is_finite else _MAX_BASELINE_ROWS
    )
    row_indices = context.rng.permutation(context.train.row_indices)[:row_count]
    is_exposed = find_exposed_cells(context.train.verbalized_table, context.train.distinct_row_ids, row_indices)
    return context.train_runner.compute_baseline_features(row_indices, ~is_exposed)
