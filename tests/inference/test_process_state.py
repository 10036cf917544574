"""Independence from the state of the host process: forks, and torch's global settings."""

import copy
import multiprocessing
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_orders

from tabnova import load
from tabnova.inference.hardware import Hardware

TIMEOUT_SECONDS = 60


@pytest.mark.skipif(sys.platform != "linux", reason="requires the fork start method")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_forked_child_predicts_with_the_parents_thread_count(fitted_classifier, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    X = make_orders(8).X
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send((fitted_classifier.predict_proba(X), torch.get_num_threads())))
    torch.set_num_threads(2)
    try:
        expected = fitted_classifier.predict_proba(X)
        child.start()
        assert receiver.poll(TIMEOUT_SECONDS)
        probabilities, thread_count = receiver.recv()
    finally:
        torch.set_num_threads(1)
        child.kill()
        child.join()
    np.testing.assert_array_equal(probabilities, expected)
    assert thread_count == 2


@pytest.mark.parametrize(("base", "dtype"), [("default", torch.float64), ("paper", torch.bfloat16)])
def test_results_do_not_depend_on_the_default_dtype(make_regressor, base, dtype):
    orders = make_orders(40)

    def compute_quantiles():
        model = make_regressor(base=base, trees=False, max_epochs=1).fit(orders.X, orders.tip)
        return model.predict_quantiles(orders.X)

    expected = compute_quantiles()
    torch.set_default_dtype(dtype)
    try:
        np.testing.assert_array_equal(compute_quantiles(), expected)
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


def test_model_restored_in_inference_mode_explains(fitted_classifier, orders, tmp_path):
    expected = fitted_classifier.explain(orders.X[:1]).contributions
    fitted_classifier.save(tmp_path / "model")
    with torch.inference_mode():
        models = [
            load(tmp_path / "model"),
            pickle.loads(pickle.dumps(fitted_classifier)),
            copy.deepcopy(fitted_classifier),
        ]
        models[0].predict(orders.X[:1])
    for model in models:
        pd.testing.assert_frame_equal(model.explain(orders.X[:1]).contributions, expected)


def test_disabled_onednn_is_not_called_even_with_cached_weights(fitted_classifier, orders, monkeypatch):
    expected = fitted_classifier.predict_proba(orders.X)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    np.testing.assert_allclose(fitted_classifier.predict_proba(orders.X), expected, atol=1e-4)
    assert Hardware.resolve("cpu").dtype == torch.float32
