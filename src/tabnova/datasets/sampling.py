"""Stratified shuffling of a dataset's rows."""

import numpy as np


def shuffle_stratified(labels: np.ndarray, seed: int) -> np.ndarray:
    """Return a permutation of the row indices in which every contiguous slice is approximately stratified.

    The permutation starts with one row of each class.
    """
    # numpy guarantees a stable stream only for the legacy generator.
    rng = np.random.RandomState(seed)
    shuffled_indices = rng.permutation(len(labels))
    _, class_indices, class_sizes = np.unique(labels[shuffled_indices], return_inverse=True, return_counts=True)
    # The first row of each class gets the key 0. Its other rows are evenly spaced in (0, 1), with a random offset.
    sort_keys = np.empty(len(labels))
    for class_index, class_size in enumerate(class_sizes):
        offset = rng.random_sample()
        sort_keys[class_indices == class_index] = np.r_[0, np.arange(1, class_size) + offset] / class_size
    return shuffled_indices[np.argsort(sort_keys, kind="stable")]
