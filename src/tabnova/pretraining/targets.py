"""What a pretraining batch predicts: a task's own target, a rewording of it, or a masked column.

A network that always sees one wording of a task can memorize it. Varied wordings make it learn what the names of the
target and of the classes mean, which zero-shot prediction needs.
"""

from dataclasses import dataclass, replace

import numpy as np

from tabnova.pretraining.tasks import Task, TaskTable

_BOOLEAN_LABELS = (["no", "yes"], ["false", "true"], ["0", "1"])
_GENERIC_TARGET_NAMES = ("label", "class", "category", "target", "y", "type")
_ORDINAL_LABELS = (["low", "high"], ["0", "1"], ["low", "medium", "high"], ["1", "2", "3", "4", "5"])
# The probability of each rewording, for a batch that it applies to.
_ONE_VS_REST_PROBABILITY = 0.2
_GENERIC_NAME_PROBABILITY = 0.25
_ORDINAL_PROBABILITY = 0.2
_POSITIVE_FRACTION = 1 / 3  # of a one-vs-rest batch is redrawn from the positive class
_MASKED_TEXT_WEIGHT = 3  # a text feature is masked this many times as often as a number
_MAX_LABEL_CHARACTERS = 120


@dataclass(frozen=True)
class BatchTarget:
    name: str
    labels: list[str] | None  # None in regression
    row_indices: np.ndarray  # indices into the table's rows
    y: np.ndarray  # [rows]: class indices or standardized values
    log_prior: np.ndarray
    feature_indices: np.ndarray  # indices of the features to predict from


def get_task_target(task: Task, rows: np.ndarray) -> BatchTarget:
    return BatchTarget(task.target_name, task.labels, rows, task.y[rows], task.log_prior, task.feature_indices)


def reword_target(task: Task, rows: np.ndarray, rng: np.random.Generator) -> BatchTarget:
    """Return the task's target for `rows`, at random in another wording."""
    target = get_task_target(task, rows)
    if task.labels is None:
        return _bin_values(task, target, rng) if rng.random() < _ORDINAL_PROBABILITY else target
    labels = [label.lower() for label in task.labels]
    if sorted(labels) in _BOOLEAN_LABELS:
        spelling = dict(zip(sorted(labels), _choose(_BOOLEAN_LABELS, rng), strict=True))
        return replace(target, labels=[spelling[label] for label in labels])
    has_word_labels = all(sum(map(str.isalpha, label)) > 2 for label in labels)
    if has_word_labels and rng.random() < _ONE_VS_REST_PROBABILITY:
        return _binarize_classes(task, task.labels, rows, rng)
    if has_word_labels and rng.random() < _GENERIC_NAME_PROBABILITY:
        return replace(target, name=_choose(_GENERIC_TARGET_NAMES, rng))
    return target


def _choose[T](options: tuple[T, ...], rng: np.random.Generator) -> T:
    return options[rng.integers(len(options))]


def _bin_values(task: Task, target: BatchTarget, rng: np.random.Generator) -> BatchTarget:
    """Turn a regression into ordered classes of about equal frequency."""
    labels = _choose(_ORDINAL_LABELS, rng)
    values = task.y[task.train_indices]
    edges = np.quantile(values, np.arange(1, len(labels)) / len(labels))
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(labels))
    if not counts.all():  # tied values
        return target
    return replace(target, labels=labels, y=np.searchsorted(edges, target.y), log_prior=np.log(counts / len(values)))


def _binarize_classes(task: Task, labels: list[str], rows: np.ndarray, rng: np.random.Generator) -> BatchTarget:
    """Ask for one class against the rest, with the class named in the target."""
    positive_class = task.y[rng.choice(task.train_indices)]
    positive_rows = task.train_indices[task.y[task.train_indices] == positive_class]
    redrawn_count = int(len(rows) * _POSITIVE_FRACTION)
    rows = np.concatenate([rng.choice(positive_rows, redrawn_count), rows[redrawn_count:]])
    negative_rate = (1 - redrawn_count / len(rows)) * (1 - len(positive_rows) / len(task.train_indices))
    return BatchTarget(
        name=_choose(("", "is "), rng) + labels[positive_class],
        labels=_choose(_BOOLEAN_LABELS, rng),
        row_indices=rows,
        y=(task.y[rows] == positive_class).astype(np.int64),
        log_prior=np.log([negative_rate, 1 - negative_rate]),
        feature_indices=task.feature_indices,
    )


def limit_classes(target: BatchTarget, max_classes: int) -> BatchTarget:
    """Reduce a target with more than `max_classes` classes to those in the batch, whose counts are the exact prior."""
    if target.labels is None or len(target.labels) <= max_classes:
        return target
    classes, y, counts = np.unique(target.y, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        return target
    return replace(target, labels=[target.labels[index] for index in classes], y=y, log_prior=np.log(counts / len(y)))


def mask_feature(table: TaskTable, rows: np.ndarray, rng: np.random.Generator) -> BatchTarget | None:
    """Choose a feature as the target: a text among the batch's values, or a number's standardized rank.

    Returns None if the feature does not vary in `rows`.
    """
    weights = np.array([_MASKED_TEXT_WEIGHT if feature.is_text else 1 for feature in table.features])
    index = rng.choice(len(weights), p=weights / weights.sum())
    masked = table.features[index]
    features = np.flatnonzero([feature.column_index != masked.column_index for feature in table.features])
    string_ids, y, counts = np.unique(table.string_ids[rows, index], return_inverse=True, return_counts=True)
    if len(string_ids) < 2 or not len(features):
        return None
    ranks = table.numbers[rows, index, 1]
    if (is_number := np.isfinite(ranks)).any():
        values = (ranks[is_number] - 0.5) * 12**0.5  # unit variance
        return BatchTarget(masked.name, None, rows[is_number], values, np.zeros(1), features)
    strings = table.strings.take(string_ids).to_pylist()
    labels = [string[masked.value_offset :][:_MAX_LABEL_CHARACTERS] for string in strings]
    return BatchTarget(masked.name, labels, rows, y, np.log(counts / len(y)), features)
