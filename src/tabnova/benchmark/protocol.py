"""The train/test splits of the benchmark, and the scoring of predictions."""

from dataclasses import dataclass

import numpy as np

from tabnova.core.model.metrics import compute_classification_metrics, compute_regression_metrics
from tabnova.core.utils.messages import format_values
from tabnova.datasets.sampling import shuffle_stratified

_CLIP_STANDARD_DEVIATIONS = 3


@dataclass(frozen=True)
class EvaluationProtocol:
    """The number and the sizes of a dataset's train/test splits."""

    name: str
    split_count: int
    test_fraction: float
    max_training_rows: int | None = None
    # If this is set, the rows beyond max_training_rows are also test rows, which reduces the variance of the scores.
    max_test_rows: int | None = None

    def split_train_test(self, y: np.ndarray, task: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted indices of the training rows and of the test rows, stratified in classification."""
        row_count = len(y)
        test_count = round(row_count * self.test_fraction)
        train_count = min(row_count - test_count, self.max_training_rows or row_count)
        if self.max_test_rows:
            test_count = min(row_count - train_count, self.max_test_rows)
        order = shuffle_stratified(y if task == "classification" else np.zeros(row_count), seed)
        return np.sort(order[:train_count]), np.sort(order[row_count - test_count :])


PROTOCOLS = {
    protocol.name: protocol
    for protocol in [
        EvaluationProtocol("small", split_count=3, test_fraction=0.2, max_training_rows=2_000, max_test_rows=1_000),
        EvaluationProtocol("few", split_count=3, test_fraction=0.2, max_training_rows=200, max_test_rows=1_000),
        EvaluationProtocol("paper", split_count=10, test_fraction=0.1, max_training_rows=10_000),
        EvaluationProtocol("unlimited", split_count=10, test_fraction=0.1),
    ]
}


def find_protocol(name: str) -> EvaluationProtocol:
    """Return the protocol called `name`, or raise a ValueError that lists the choices."""
    if name not in PROTOCOLS:
        raise ValueError(f"--protocol must be one of {format_values(PROTOCOLS)}, but is {name!r}.")
    return PROTOCOLS[name]


def score_classification(y_true: np.ndarray, classes: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Return AUROC as `score`, and `log_loss`. The columns of `probabilities` are in the order of `classes`."""
    index_by_label = {label: index for index, label in enumerate(classes)}
    class_indices = np.array([index_by_label.get(label, -1) for label in y_true])
    metrics = compute_classification_metrics(class_indices, probabilities)
    return {"score": metrics["auroc"], "log_loss": metrics["log_loss"]}


def score_regression(y_true: np.ndarray, y_pred: np.ndarray, y_train: np.ndarray) -> dict[str, float]:
    """Return R² as `score` after clipping `y_true` and `y_pred`, and as `unclipped_r2` before."""
    clipped_true = clip_to_training_range(y_true, y_train)
    clipped_pred = clip_to_training_range(y_pred, y_train)
    return {
        "score": compute_regression_metrics(clipped_true, clipped_pred)["r2"],
        "unclipped_r2": compute_regression_metrics(y_true, y_pred)["r2"],
    }


def clip_to_training_range(values: np.ndarray, y_train: np.ndarray) -> np.ndarray:
    """Clip `values` to within three standard deviations of the mean of `y_train`."""
    radius = _CLIP_STANDARD_DEVIATIONS * y_train.std()
    return values.clip(y_train.mean() - radius, y_train.mean() + radius)
