"""Saving and loading of a fitted model with its torch network."""

from pathlib import Path
from typing import Any

import safetensors.torch

from tabnova.core.formats import records
from tabnova.core.formats.archive import ModelArchive, read_archive, report_invalid_file, write_archive
from tabnova.core.formats.members import deserialize_member, serialize_members
from tabnova.core.formats.schema import FORMAT_VERSION, ModelRecord
from tabnova.core.formats.values import from_json, parameter_to_json
from tabnova.core.model.ensemble import EnsembleWeights
from tabnova.core.model.quantiles import QuantileCalibrator
from tabnova.core.table.verbalize import count_features
from tabnova.core.utils.version import __version__
from tabnova.inference.torch_model import TorchModel
from tabnova.network.tokenizer import Tokenizer
from tabnova.storage.network_config import deserialize_config, serialize_config
from tabnova.storage.tensor_keys import get_stored_tensors
from tabnova.storage.weights import build_network, downcast_lossless


def write_model(path: str | Path, model: TorchModel, parameters: dict[str, Any]) -> None:
    """Write a model and the parameters of its estimator to one file, atomically."""
    member_records, arrays = serialize_members(model)
    if model.baseline_features is not None:
        arrays["baseline_features"] = model.baseline_features
    record = ModelRecord(
        format=FORMAT_VERSION,
        written_by=__version__,
        parameters={name: parameter_to_json(value) for name, value in parameters.items()},
        target=records.serialize_target(model.target),
        schema=records.serialize_schema(model.schema),
        network=serialize_config(model.network.config),
        members=member_records,
        prior=model.ensemble_weights.prior_outputs,
        probability_floors=model.ensemble_weights.probability_floors,
        quantile_calibration=None if model.quantile_calibrator is None else model.quantile_calibrator.z_scores,
        extrapolation=records.serialize_extrapolation(model.extrapolation),
        history=[records.serialize_metrics(epoch) for epoch in model.history],
        validation=records.serialize_metrics(model.validation_metrics),
    )
    network_weights = safetensors.torch.save(downcast_lossless(get_stored_tensors(model.network)))
    write_archive(path, ModelArchive(record, model.tokenizer.tokenizer_json, network_weights, arrays))


def read_model(path: str | Path) -> tuple[TorchModel, dict[str, Any]]:
    """Return the model in a file, and the parameters of its estimator."""
    with report_invalid_file(path):
        archive = read_archive(path)
        return _build_model(archive), {name: from_json(value) for name, value in archive.record.parameters.items()}


def _build_model(archive: ModelArchive) -> TorchModel:
    record = archive.record
    schema = records.deserialize_schema(record.schema)
    target = records.deserialize_target(record.target)
    config = deserialize_config(record.network)
    feature_count = sum(map(count_features, schema.used_columns))
    if not feature_count:
        raise ValueError("its schema has no features")
    output_count = len(target.label_texts) if target.label_texts else 1
    z_scores = record.quantile_calibration
    return TorchModel(
        schema=schema,
        target=target,
        members={member.name: deserialize_member(member, archive.arrays, feature_count) for member in record.members},
        ensemble_weights=EnsembleWeights(
            {member.name: member.weight for member in record.members}, record.prior, record.probability_floors
        ),
        quantile_calibrator=None if z_scores is None else QuantileCalibrator(z_scores),
        extrapolation=records.deserialize_extrapolation(record.extrapolation),
        history=[records.deserialize_metrics(epoch) for epoch in record.history],
        validation_metrics=records.deserialize_metrics(record.validation),
        member_validation_metrics={
            member.name: records.deserialize_metrics(member.validation) for member in record.members
        },
        network=build_network(config, safetensors.torch.load(archive.network_weights), (feature_count, output_count)),
        tokenizer=Tokenizer(archive.tokenizer_json, config.max_tokens),
        baseline_features=archive.arrays.get("baseline_features"),
    )
