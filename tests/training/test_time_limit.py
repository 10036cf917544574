"""The division of `time_limit` among the stages of a fit, measured with a simulated clock."""

import numpy as np
import pytest
from helpers import make_orders

from tabnova import TableWarning
from tabnova.storage.checkpoint import load_checkpoint
from tabnova.training.network.step import GradientUpdater
from tabnova.training.sampling import EncodedSample


class SimulatedClock:
    """A clock that advances by `step_seconds` at each training step, and records the steps."""

    def __init__(self, monkeypatch, step_seconds):
        self.time = 0.0
        self.step_start_times = []
        self.learning_rates = []
        step = GradientUpdater.step

        def run_timed_step(updater, *arguments):
            self.step_start_times.append(self.time)
            loss = step(updater, *arguments)
            self.time += step_seconds
            self.learning_rates.append(updater.optimizer.param_groups[0]["lr"])
            return loss

        monkeypatch.setattr(GradientUpdater, "step", run_timed_step)

    def __call__(self):
        return self.time


def test_learning_rate_schedule_ends_at_the_time_limit(make_classifier, orders, monkeypatch):
    model = make_classifier(max_epochs=1000, patience=1000, time_limit=30, trees=False)
    model._clock = clock = SimulatedClock(monkeypatch, step_seconds=1)
    model.fit(orders.X, orders.mood)
    assert 25 <= clock.time <= 30
    assert clock.learning_rates[0] < max(clock.learning_rates) / 10 > clock.learning_rates[-1]
    assert np.isfinite(model.validation_scores_["log_loss"])


@pytest.mark.usefixtures("full_size_forests")
def test_trees_leave_most_of_the_time_limit_to_the_network(make_classifier, monkeypatch):
    orders = make_orders(2000)
    model = make_classifier(time_limit=100)
    model._clock = clock = SimulatedClock(monkeypatch, step_seconds=5)
    extend = EncodedSample.extend

    def extend_slowly(sample, row_count):
        shared_string_seconds = 0 if len(sample.row_indices) else 8
        clock.time += (row_count - len(sample.row_indices)) / 20 + shared_string_seconds
        return extend(sample, row_count)

    monkeypatch.setattr(EncodedSample, "extend", extend_slowly)
    with pytest.warns(TableWarning, match="trained on .* of 1,800 rows"):
        model.fit(orders.X, orders.mood)
    assert 28 < clock.step_start_times[0] <= 32 < clock.time <= 100
    assert model.parts_["trees"]["auroc"] > 0.9


@pytest.mark.parametrize(("startup_seconds", "expected_end_time"), [(6, 20), (35, 45)])
def test_slow_start_leaves_half_of_the_time_limit(
    make_classifier, orders, monkeypatch, recwarn, startup_seconds, expected_end_time
):
    model = make_classifier(max_epochs=1000, patience=1000, time_limit=20, trees=False)
    model._clock = clock = SimulatedClock(monkeypatch, step_seconds=1)

    def load_slowly(*arguments):
        clock.time += startup_seconds
        return load_checkpoint(*arguments)

    monkeypatch.setattr("tabnova.training.pipeline.load_checkpoint", load_slowly)
    model.fit(orders.X, orders.mood)
    assert expected_end_time - 4 <= clock.time <= expected_end_time
    assert any("took 35 s" in str(warning.message) for warning in recwarn) == (startup_seconds == 35)


def test_too_short_time_limit_uses_the_minimum_rows_and_reports_the_overrun(make_classifier, monkeypatch):
    orders = make_orders(1000)
    model = make_classifier(time_limit=1e-6)
    model._clock = clock = SimulatedClock(monkeypatch, step_seconds=30)
    extend = EncodedSample.extend

    def extend_slowly(sample, row_count):
        clock.time += 3
        return extend(sample, row_count)

    monkeypatch.setattr(EncodedSample, "extend", extend_slowly)
    with pytest.warns(TableWarning) as warnings:
        model.fit(orders.X[["review"]], orders.mood)
    assert "trained on 200 of" in str(warnings[0].message)
    assert f"ended {clock.time:.0f} s late" in str(warnings[1].message)
    assert model.validation_scores_["rows"] >= 50
    assert model.validation_scores_["accuracy"] > 0.9


@pytest.mark.filterwarnings("ignore:.*time_limit:tabnova.TableWarning")
@pytest.mark.parametrize("trees", [False, True])
def test_expired_time_limit_still_gives_a_model(make_classifier, orders, trees):
    model = make_classifier(time_limit=1e-6, trees=trees).fit(orders.X, orders.mood)
    assert list(model.parts_) == ["trees" if trees else "network"]
    np.testing.assert_allclose(model.predict_proba(orders.X).sum(1), 1)


def test_rows_beyond_the_time_limit_are_not_preprocessed(make_classifier):
    X = np.random.default_rng(0).normal(size=(30_000, 1))
    y = np.r_[2, np.arange(29_999) % 2]
    with pytest.warns(TableWarning, match="sample of 2,000 of the 30,000 rows"):
        model = make_classifier(time_limit=0.5, max_epochs=0, trees=False).fit(X, y)
    assert 2_000 <= model._fitted_model.schema.row_count <= 2_003
    assert model.classes_.tolist() == [0, 1, 2]
