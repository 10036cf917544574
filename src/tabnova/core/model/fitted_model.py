"""The result of a fit, and the steps from a new table to predictions."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tabnova.core.members.base import EncodedBatch, Member
from tabnova.core.model.ensemble import EnsembleWeights
from tabnova.core.model.extrapolation import ExtrapolationUncertainty
from tabnova.core.model.quantiles import QuantileCalibrator
from tabnova.core.table.drift import DriftMonitor
from tabnova.core.table.frame import Table, compute_chunk_size
from tabnova.core.table.schema import Schema
from tabnova.core.table.target import ClassificationTarget, RegressionTarget, Target, labels_to_arrow
from tabnova.core.table.verbalize import VerbalizedTable, VerbalizerConfig, count_features, verbalize_table


@dataclass(frozen=True)
class FittedModel[HardwareT](ABC):
    """The parts of a fitted model that do not depend on the library that runs the text encoder.

    A subclass supplies the encoder. `HardwareT` is that library's description of the device and the precision.
    """

    schema: Schema
    target: Target
    members: dict[str, Member]
    ensemble_weights: EnsembleWeights
    quantile_calibrator: QuantileCalibrator | None  # None in classification, and in the earliest model files
    extrapolation: ExtrapolationUncertainty | None  # None in classification, and in files before format 4
    history: list[dict[str, float]]
    validation_metrics: dict[str, float]
    member_validation_metrics: dict[str, dict[str, float]]

    @property
    @abstractmethod
    def verbalizer_config(self) -> VerbalizerConfig:
        """The templates that convert cells to the encoder's input strings."""

    @abstractmethod
    def encode_batch(self, verbalized_table: VerbalizedTable, hardware: HardwareT) -> EncodedBatch:
        """Run the text encoder on all the rows of a table, of which there is at least one."""

    @property
    def member_metrics(self) -> dict[str, dict[str, float]]:
        """Each member's validation metrics, and its `weight` as a fraction of the sum of all weights."""
        weights = self.ensemble_weights.member_weights
        total = sum(weights.values()) or 1
        return {name: {"weight": weights[name] / total, **self.member_validation_metrics[name]} for name in weights}

    def iter_verbalized(
        self, tables: Iterable[Table], drift_monitor: DriftMonitor | None = None
    ) -> Iterator[tuple[Table, VerbalizedTable]]:
        """Yield the rows in chunks, each with its verbalization.

        Drift warnings are emitted after the last chunk, unless the caller passes its own `drift_monitor`.
        """
        columns = self.schema.used_columns
        chunk_size = compute_chunk_size(sum(map(count_features, columns)))
        monitor = drift_monitor or DriftMonitor(self.schema)
        for table in tables:
            for chunk in table.iter_chunks(chunk_size):
                encoded_columns = self.schema.encode_columns(chunk)
                monitor.update(encoded_columns)
                verbalized_table = verbalize_table(
                    columns, encoded_columns, self.target.name, self.target.label_texts, self.verbalizer_config
                )
                yield chunk, verbalized_table
        if drift_monitor is None:
            monitor.emit_warnings()

    def iter_outputs(
        self, tables: Iterable[Table], hardware: HardwareT, drift_monitor: DriftMonitor | None = None
    ) -> Iterator[tuple[Table, np.ndarray]]:
        """Yield the rows in chunks, each with the ensemble's outputs, which `target.decode` converts to predictions.

        With `extrapolation`, the outputs get a last column, the standard deviation by which the quantiles are widened.
        """
        for chunk, verbalized_table in self.iter_verbalized(tables, drift_monitor):
            outputs = np.empty((0, len(verbalized_table.target_string_ids)))
            if chunk.row_count:
                outputs = self.predict_batch(self.encode_batch(verbalized_table, hardware))
            if self.extrapolation is not None:
                outputs = np.c_[outputs, self.extrapolation.compute_std(verbalized_table.numeric_values[..., 0])]
            yield chunk, outputs

    def predict_outputs(
        self, table: Table, hardware: HardwareT, drift_monitor: DriftMonitor | None = None
    ) -> np.ndarray:
        """Return the ensemble's outputs for all the rows of a table."""
        return np.concatenate([outputs for _, outputs in self.iter_outputs([table], hardware, drift_monitor)])

    def predict_batch(self, batch: EncodedBatch) -> np.ndarray:
        """Return the ensemble's outputs for an encoded batch."""
        return self.ensemble_weights.apply_probability_floors(self.combine_members(batch))

    def combine_members(self, batch: EncodedBatch) -> np.ndarray:
        """Return the weighted sum of the members' outputs."""
        member_outputs = {name: member.predict(batch) for name, member in self.members.items()}
        outputs = self.ensemble_weights.combine_outputs(member_outputs)
        if not np.isfinite(outputs).all():
            raise ValueError("The model's outputs are not finite. Fit it again with a lower learning_rate.")
        return outputs

    def check_supports_quantiles(self) -> tuple[RegressionTarget, QuantileCalibrator]:
        """Return the target and the calibrator, or raise a ValueError if the model cannot predict quantiles."""
        if not isinstance(self.target, RegressionTarget):
            raise ValueError("Quantiles are for regression, and this model predicts classes. Use its probabilities.")
        if self.quantile_calibrator is None:
            raise ValueError("This model was first saved in format 1, which holds no quantiles. Fit it again.")
        return self.target, self.quantile_calibrator

    def compute_quantiles(self, outputs: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Convert the result of `iter_outputs` to quantiles in the target's units, [rows, levels]."""
        target, calibrator = self.check_supports_quantiles()
        extrapolation_std = 0.0 if self.extrapolation is None else outputs[:, -1:]
        return target.decode_quantiles(calibrator.compute_quantiles(outputs, levels, extrapolation_std))

    def build_output_columns(self, outputs: np.ndarray, levels: Sequence[float] = ()) -> dict[str, pa.Array]:
        """Return `prediction`, followed by `proba_<class>` for each class or `quantile_<level>` for each level."""
        predictions = self.target.decode(outputs)
        if isinstance(self.target, ClassificationTarget):
            names = [f"proba_{label}" for label in self.target.classes]
            if len(set(names)) < len(names):  # as with the labels 1 and "1"
                names = [f"proba_{label!r}" for label in self.target.classes]
            labels = labels_to_arrow(self.target.classes).take(predictions.argmax(1))
            return {"prediction": labels, **dict(zip(names, map(pa.array, predictions.T), strict=True))}
        columns = {"prediction": pa.array(predictions)}
        if len(levels):
            quantiles = self.compute_quantiles(outputs, np.array(levels))
            columns |= {f"quantile_{level}": pa.array(quantiles[:, index]) for index, level in enumerate(levels)}
        return columns
