import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tabnova.benchmark.protocol import PROTOCOLS, score_classification, score_regression


@pytest.mark.parametrize(
    ("protocol_name", "row_count", "expected_sizes"),
    [
        ("small", 800, (640, 160)),
        ("small", 2_800, (2_000, 800)),
        ("small", 20_000, (2_000, 1_000)),
        ("paper", 800, (720, 80)),
        ("paper", 20_000, (10_000, 2_000)),
        ("unlimited", 20_000, (18_000, 2_000)),
    ],
)
def test_splits_are_sized_disjoint_stratified_and_seeded(protocol_name, row_count, expected_sizes):
    protocol = PROTOCOLS[protocol_name]
    y = np.where(np.arange(row_count) % 4 == 0, "b", "a")
    y[0] = "c"
    train_indices, test_indices = protocol.split_train_test(y, "classification", seed=0)
    assert (len(train_indices), len(test_indices)) == expected_sizes
    assert not set(train_indices) & set(test_indices)
    assert "c" in y[train_indices]
    assert (y[test_indices] == "b").sum() == pytest.approx(len(test_indices) / 4, abs=2)
    assert test_indices.tolist() == protocol.split_train_test(y, "classification", seed=0)[1].tolist()
    assert test_indices.tolist() != protocol.split_train_test(y, "classification", seed=1)[1].tolist()


def test_classification_score_is_one_vs_rest_auroc():
    rng = np.random.default_rng(0)
    y_true = rng.choice(["a", "b", "c"], 50)
    probabilities = rng.dirichlet([1, 1, 1], 10).repeat(5, axis=0)
    score = score_classification(y_true, np.array(["a", "b", "c"]), probabilities)["score"]
    assert score == pytest.approx(roc_auc_score(y_true, probabilities, multi_class="ovr"))


def test_regression_score_clips_to_three_training_standard_deviations():
    # y_train has mean 0 and standard deviation 1, so both 9 and 5 are clipped to 3.
    metrics = score_regression(y_true=np.array([-3.0, 9]), y_pred=np.array([0.0, 5]), y_train=np.array([-1.0, 1]))
    assert metrics == pytest.approx({"score": 1 - 4.5 / 9, "unclipped_r2": 1 - 12.5 / 36})
