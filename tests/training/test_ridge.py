import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from tabnova.core.members.design_matrix import DesignBlock
from tabnova.core.utils.deadline import NO_DEADLINE
from tabnova.training.linear.ridge import GroupedRidge


def test_each_fold_matches_scikit_learn():
    rng = np.random.default_rng(0)
    codes = rng.integers(10, size=200)
    dense = rng.normal(size=(200, 4)).astype(np.float32)
    blocks = [
        DesignBlock(sparse.eye_array(10, dtype=np.float32).tocsr(), codes, np.zeros(10, int)),
        DesignBlock(dense, np.arange(200), np.ones(4, int)),
    ]
    X = np.c_[np.eye(10)[codes], dense]
    y = rng.normal(size=(200, 2))
    sample_weight = rng.uniform(0.2, 2, 200)
    masks = [np.arange(200) % 3 == fold for fold in range(3)]
    solutions = GroupedRidge([blocks], y, sample_weight).fit_excluding_folds(masks, np.full(4, 2.0), NO_DEADLINE)
    for mask, solution in zip(masks, solutions, strict=True):
        expected = Ridge(2.0, fit_intercept=False).fit(X[~mask], y[~mask], sample_weight[~mask]).coef_.T
        np.testing.assert_allclose(solution, expected, atol=1e-3)


def test_noise_block_gets_a_larger_penalty():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 400, 20)).astype(np.float32)
    y = signal.sum(1, keepdims=True) + rng.normal(size=(400, 1))
    blocks_by_feature = [[DesignBlock(matrix, np.arange(400), np.zeros(20, int))] for matrix in (signal, noise)]
    penalties = GroupedRidge(blocks_by_feature, y / y.std(), np.ones(400)).fit_penalties(rng, NO_DEADLINE)
    assert 0.5 < penalties[0] < 2 < penalties[4] / 2
