"""The fit pipeline: additional ensemble members, and the held-out predictions."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import make_orders
from sklearn.metrics import log_loss

from tabnova import TabSTARClassifier, TabSTARRegressor, load
from tabnova.core.members.base import Member
from tabnova.training.inputs import FitArguments
from tabnova.training.linear.trainer import LinearTrainer
from tabnova.training.member_trainer import MemberTrainer, TrainedMember
from tabnova.training.pipeline import fit_model
from tabnova.training.sampling import encode_samples


def get_z_scores(batch):
    return np.nan_to_num(batch.verbalized_table.numeric_values[batch.row_indices, :, 0])


@dataclass(frozen=True)
class LeastSquares(Member, type_name="least-squares"):
    """A member that the library knows nothing about: a regression on the z-scores of the numeric features."""

    coefficients: np.ndarray

    def predict(self, batch):
        return get_z_scores(batch) @ self.coefficients

    def to_arrays(self):
        return {"coefficients": self.coefficients}

    @classmethod
    def from_arrays(cls, arrays, feature_count):
        return cls(arrays["coefficients"])


class LeastSquaresTrainer(MemberTrainer):
    def fit(self, deadline):
        train, validation = encode_samples(self.context, deadline.allocate(0.1))
        rows = train.build_batch()
        member = LeastSquares(np.linalg.lstsq(get_z_scores(rows.batch), rows.y[:, None])[0])
        return TrainedMember(member, validation.predict(member))


class InterruptedTrainer(MemberTrainer):
    def fit(self, deadline):
        raise KeyboardInterrupt


def add_members(estimator, **trainers):
    default_trainers = estimator._select_member_trainers()
    estimator._select_member_trainers = lambda: default_trainers | trainers
    return estimator


@pytest.mark.filterwarnings("ignore::tabnova.TableWarning")  # the target is a copy of a column
def test_additional_member_is_fitted_weighted_saved_and_loaded(make_regressor, tmp_path):
    orders = make_orders(300)
    test = make_orders(50, seed=1)
    model = add_members(make_regressor(), least_squares=LeastSquaresTrainer).fit(orders.X, orders.X["price"])
    assert list(model.parts_) == ["network", "trees", "least_squares"]
    assert model.parts_["least_squares"]["r2"] > 0.999
    assert max(model.parts_, key=lambda name: model.parts_[name]["weight"]) == "least_squares"
    assert model.score(test.X, test.X["price"]) > 0.999

    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.parts_ == model.parts_
    np.testing.assert_array_equal(loaded.predict_quantiles(test.X), model.predict_quantiles(test.X))
    with pytest.raises(ValueError, match="'least-squares' has no feature attribution method"):
        loaded.explain(test.X[:1])


@pytest.mark.parametrize("target", ["mood", "shop and mood", "tip"])
def test_linear_model_is_a_member_on_its_own(tiny_encoder, tmp_path, target):
    orders = make_orders(300)
    y = orders.X["shop"] + orders.mood if target == "shop and mood" else getattr(orders, target)
    estimator_type = TabSTARRegressor if target == "tip" else TabSTARClassifier
    model = estimator_type(encoder=tiny_encoder, max_epochs=0, trees=False, precision="fp32")
    add_members(model, linear=LinearTrainer).fit(orders.X[:200], y[:200]).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert list(loaded.parts_) == ["linear"]
    assert loaded.score(orders.X[200:], y[200:]) == model.score(orders.X[200:], y[200:]) > 0.85


def test_interrupt_in_a_later_member_keeps_the_earlier_members(make_classifier, orders, tmp_path):
    model = add_members(make_classifier(), interrupted=InterruptedTrainer)
    with pytest.raises(KeyboardInterrupt):
        model.fit(orders.X, orders.mood)
    model.save(tmp_path / "model")
    assert list(load(tmp_path / "model").parts_) == ["trees"]


def test_held_out_predictions_refer_to_the_users_rows(make_classifier):
    orders = make_orders(200)
    estimator = make_classifier(trees=False)
    arguments = FitArguments(orders.X, orders.mood, sample_weight=np.arange(200) % 2)
    result = fit_model(arguments, estimator._build_fit_options(), np.random.default_rng(0), start_time=0)
    estimator._set_fitted_model(result.model)
    positions = result.held_out.source_indices
    probabilities = result.model.target.decode(result.held_out.outputs)
    assert len(set(positions)) == 10
    assert (positions % 2 == 1).all()
    assert estimator.classes_[result.held_out.y_true].tolist() == orders.mood[positions].tolist()
    np.testing.assert_allclose(probabilities, estimator.predict_proba(orders.X.iloc[positions]), atol=1e-5)
    assert estimator.validation_scores_["log_loss"] == pytest.approx(log_loss(orders.mood[positions], probabilities))
