"""CatBoost and XGBoost baselines, with the paper's defaults (E.2.3, E.2.4) or search spaces (Tables 15 and 16)."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabnova.core.model.metrics import compute_classification_metrics, compute_regression_metrics
from tabnova.datasets.sampling import shuffle_stratified

type Hyperparameters = dict[str, Any]

MAX_TREE_COUNT = 2000
EARLY_STOPPING_ROUNDS = 50
# With a smaller time budget, a trial is scored on one fold instead of all of them.
MIN_CROSS_VALIDATION_SECONDS = 1800
_TUNING_FOLD_COUNT = 5
_EARLY_STOPPING_FOLD_COUNT = 10  # an untuned model uses one of these folds for early stopping


class Fold(NamedTuple):
    """The row indices of one fit. Without validation rows, there is no early stopping."""

    train_indices: np.ndarray
    validation_indices: np.ndarray


@dataclass(frozen=True)
class BaselineData:
    """Featurized training rows, with the seed and the thread count of their run."""

    X: pd.DataFrame
    y: np.ndarray  # class indices, or regression values
    is_classification: bool
    seed: int
    thread_count: int

    def take_rows(self, row_indices: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        """Return `X` and `y` at `row_indices`."""
        return self.X.iloc[row_indices], self.y[row_indices]

    def split_folds(self, fold_count: int) -> list[Fold]:
        """Return stratified folds. One row of each class is never validated on, so every fold trains on all classes."""
        labels = self.y if self.is_classification else np.zeros(len(self.y))
        order = shuffle_stratified(labels, self.seed)
        class_count = len(set(labels))
        return [
            Fold(np.setdiff1d(order, validation_indices), validation_indices)
            for validation_indices in np.array_split(order[class_count:], fold_count)
        ]


@dataclass(frozen=True)
class Booster:
    """The functions that adapt one gradient boosting library to the benchmark."""

    # The last argument is the value of time.monotonic at which boosting stops.
    fit: Callable[[BaselineData, Hyperparameters, Fold, float], Any]
    sample_hyperparameters: Callable[[Any], Hyperparameters]  # from an Optuna trial
    # The hyperparameters that reproduce a fitted model's tree count in a fit without early stopping.
    get_refit_hyperparameters: Callable[[Any], Hyperparameters]

    def fit_default(self, data: BaselineData) -> Any:
        """Fit a model with the default hyperparameters and early stopping."""
        return self.fit(data, {}, data.split_folds(_EARLY_STOPPING_FOLD_COUNT)[-1], math.inf)

    def fit_tuned(self, data: BaselineData, budget_seconds: float) -> tuple[Any, dict[str, Any]]:
        """Run a random search, and refit on all rows. Return the model and a summary of the search.

        The first trial uses the default hyperparameters, and finishes even if it exceeds `budget_seconds`.
        """
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(data.seed))
        folds = data.split_folds(_TUNING_FOLD_COUNT)
        if budget_seconds < MIN_CROSS_VALIDATION_SECONDS:
            folds = folds[-1:]
        deadline = time.monotonic() + budget_seconds

        def score_trial(trial: optuna.Trial) -> float:
            is_first_trial = trial.number == 0
            hyperparameters = {} if is_first_trial else self.sample_hyperparameters(trial)
            trial_deadline = math.inf if is_first_trial else deadline
            models = [self.fit(data, hyperparameters, fold, trial_deadline) for fold in folds]
            trial.set_user_attr("hyperparameters", hyperparameters | self.get_refit_hyperparameters(models[0]))
            scores = [_score_fold(model, data, fold) for model, fold in zip(models, folds, strict=True)]
            return float(np.nan_to_num(np.mean(scores)))

        study.optimize(score_trial, timeout=budget_seconds)
        best_hyperparameters = study.best_trial.user_attrs["hyperparameters"]
        all_rows = Fold(train_indices=np.arange(len(data.y)), validation_indices=np.arange(0))
        model = self.fit(data, best_hyperparameters, all_rows, math.inf)
        return model, {"trials": len(study.trials), "folds": len(folds), "best": best_hyperparameters}


def _score_fold(model: Any, data: BaselineData, fold: Fold) -> float:
    X, y = data.take_rows(fold.validation_indices)
    if data.is_classification:
        return compute_classification_metrics(y, model.predict_proba(X))["auroc"]
    return compute_regression_metrics(y, model.predict(X))["r2"]


def _fit_catboost(data: BaselineData, hyperparameters: Hyperparameters, fold: Fold, deadline: float) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    model_type = CatBoostClassifier if data.is_classification else CatBoostRegressor
    model = model_type(
        **{"iterations": MAX_TREE_COUNT, **hyperparameters},
        cat_features=list(data.X.select_dtypes(exclude="number")),
        random_seed=data.seed,
        thread_count=data.thread_count,
        allow_writing_files=False,
        verbose=False,
    )
    early_stopping = {}
    if len(fold.validation_indices):
        validation_set = data.take_rows(fold.validation_indices)
        early_stopping = {"eval_set": validation_set, "early_stopping_rounds": EARLY_STOPPING_ROUNDS}
    # CatBoost stops when a callback returns False.
    deadline_callback = SimpleNamespace(after_iteration=lambda _: time.monotonic() < deadline)
    return model.fit(*data.take_rows(fold.train_indices), callbacks=[deadline_callback], **early_stopping)


def _sample_catboost_hyperparameters(trial: Any) -> Hyperparameters:
    return {
        "learning_rate": trial.suggest_float("learning_rate", math.exp(-5), 1, log=True),
        "random_strength": trial.suggest_int("random_strength", 1, 20),
        "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 1, 10, log=True),
        "bootstrap_type": "Bayesian",  # bagging_temperature has no effect on the other types
        "bagging_temperature": trial.suggest_float("bagging_temperature", 0, 1),
        "leaf_estimation_iterations": trial.suggest_int("leaf_estimation_iterations", 1, 20),
        "iterations": trial.suggest_int("iterations", 100, 4000),
    }


def _get_catboost_refit_hyperparameters(model: Any) -> Hyperparameters:
    return {"iterations": model.tree_count_, "learning_rate": model.learning_rate_}


def _fit_xgboost(data: BaselineData, hyperparameters: Hyperparameters, fold: Fold, deadline: float) -> Any:
    import xgboost

    class DeadlineCallback(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            """Return True to stop."""
            return epoch > 0 and time.monotonic() >= deadline

    has_validation = len(fold.validation_indices) > 0
    model_type = xgboost.XGBClassifier if data.is_classification else xgboost.XGBRegressor
    model = model_type(
        **{"n_estimators": MAX_TREE_COUNT, **hyperparameters},
        early_stopping_rounds=EARLY_STOPPING_ROUNDS if has_validation else None,
        random_state=data.seed,
        n_jobs=data.thread_count,
        callbacks=[DeadlineCallback()],
    )
    validation_sets = [data.take_rows(fold.validation_indices)] if has_validation else None
    return model.fit(*data.take_rows(fold.train_indices), eval_set=validation_sets, verbose=False)


def _sample_xgboost_hyperparameters(trial: Any) -> Hyperparameters:
    return {
        "learning_rate": trial.suggest_float("learning_rate", np.exp(-7), 1, log=True),
        "min_child_weight": trial.suggest_float("min_child_weight", np.exp(-16), np.exp(5), log=True),
        "reg_alpha": trial.suggest_float("reg_alpha", np.exp(-16), np.exp(2), log=True),
        "reg_lambda": trial.suggest_float("reg_lambda", np.exp(-16), np.exp(2), log=True),
        "gamma": trial.suggest_float("gamma", np.exp(-16), np.exp(2), log=True),
        "subsample": trial.suggest_float("subsample", 0.2, 1),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.2, 1),
        "colsample_bylevel": trial.suggest_float("colsample_bylevel", 0.2, 1),
        "max_depth": trial.suggest_int("max_depth", 1, 10),
        "n_estimators": trial.suggest_int("n_estimators", 100, 4000),
    }


def _get_xgboost_refit_hyperparameters(model: Any) -> Hyperparameters:
    return {"n_estimators": model.best_iteration + 1}


CATBOOST = Booster(_fit_catboost, _sample_catboost_hyperparameters, _get_catboost_refit_hyperparameters)
XGBOOST = Booster(_fit_xgboost, _sample_xgboost_hyperparameters, _get_xgboost_refit_hyperparameters)
