"""The scikit-learn estimators. They validate their parameters, and delegate to the pipeline and the fitted model."""

import math
import time
import warnings
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from tabnova.analysis.explanation import Explanation, explain_predictions
from tabnova.core.model.quantiles import as_quantile_levels
from tabnova.core.table.frame import Table, as_table
from tabnova.core.table.sample_weight import as_sample_weight
from tabnova.core.table.target import ClassificationTarget, RegressionTarget, Target, as_vector
from tabnova.inference.hardware import Hardware
from tabnova.inference.torch_model import TorchModel
from tabnova.storage.model_file import read_model, write_model

# The training package is imported inside the methods that fit, so that loading and predicting do not import it.
if TYPE_CHECKING:
    from tabnova.training.member_trainer import MemberTrainer
    from tabnova.training.pipeline import FitOptions

# The arguments of check_scalar for each numeric parameter. All of these parameters may also be None.
_NUMERIC_PARAMETERS: dict[str, dict[str, Any]] = {
    "max_epochs": {"target_type": Integral, "min_val": 0},
    "time_limit": {"target_type": Real, "min_val": 0, "include_boundaries": "neither"},
    "learning_rate": {"target_type": Real, "min_val": 0, "include_boundaries": "neither"},
    "lora_rank": {"target_type": Integral, "min_val": 1, "max_val": 4096},
    "dropout": {"target_type": Real, "min_val": 0, "max_val": 0.9},
    "batch_size": {"target_type": Integral, "min_val": 1},
    "patience": {"target_type": Integral, "min_val": 1},
    "max_tokens": {"target_type": Integral, "min_val": 4},
}


# The estimators are dataclasses because scikit-learn requires a constructor that only stores its arguments.
@dataclass(eq=False, repr=False)
class _TabSTAR(BaseEstimator):
    _target_type: ClassVar[type[Target]]
    _clock = staticmethod(time.monotonic)  # measures time_limit

    base: str | Path = "default"
    _: KW_ONLY
    trees: bool = True
    max_epochs: int | None = None
    time_limit: float | None = None
    device: str = "auto"
    precision: str = "auto"
    random_state: int | np.random.RandomState | None = 0
    verbose: bool | str = "auto"
    kinds: Mapping[Any, str] | None = None
    missing_values: Collection[Any] | None = None
    time_column: Any = None
    encoder: str | Path | None = None
    max_tokens: int | None = None
    tuning: str | Mapping[str, str] | None = None
    learning_rate: float | None = None
    lora_rank: int | None = None
    dropout: float | None = None
    batch_size: int | None = None
    patience: int | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, X_val: Any = None, y_val: Any = None, groups: Any = None
    ) -> Self:
        """Fit the model to a table.

        A tenth of the rows is held out for early stopping, the ensemble weights and calibration: the latest rows if
        `time_column` is set, whole groups if `groups` is passed, and otherwise a random sample, stratified by class.
        After a KeyboardInterrupt during training, the estimator holds the best model so far.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A pandas, Polars or Arrow table, a 2-D array, a dict of columns or a list of records. Columns may hold
            text, numbers, dates and missing values.
        y : array-like of shape (n_samples,)
            The target, matched to `X` by position. The name of a Series becomes part of the network's input.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with a weight of 0 are dropped.
        X_val : table of shape (n_validation_samples, n_features), default=None
            Validation rows to use instead of a held-out sample. No member is trained on them.
        y_val : array-like of shape (n_validation_samples,), default=None
            The target of `X_val`.
        groups : array-like of shape (n_samples,), default=None
            Group labels. No group has both training and validation rows.

        Returns
        -------
        self : object
            The fitted estimator.

        Examples
        --------
        >>> from tabnova import TabSTARClassifier
        >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"], "price": [20, 35, 9, 14]}
        >>> model = TabSTARClassifier().fit(X, ["good", "bad", "good", "bad"])
        >>> model.classes_.tolist()
        ['bad', 'good']
        """
        _warn_if_column_vector(y)
        return self._fit(self._clock(), X=X, y=y, sample_weight=sample_weight, X_val=X_val, y_val=y_val, groups=groups)

    def _fit(self, start_time: float, **arguments: Any) -> Self:
        """Fit to the arguments of `fit`, with a `time_limit` that counts from `start_time`."""
        from tabnova.training.inputs import FitArguments
        from tabnova.training.pipeline import fit_model

        self._check_parameters()
        result = fit_model(FitArguments(**arguments), self._build_fit_options(), self._create_rng(), start_time)
        self._held_out = result.held_out
        self._set_fitted_model(result.model)
        if result.interrupt is not None:
            raise result.interrupt
        return self

    def embed(self, X: Any) -> np.ndarray:
        """Compute an embedding of each row. Rows are close if they are similar in what predicts the target.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that were passed to `fit`.

        Returns
        -------
        embeddings : ndarray of shape (n_samples, hidden_size)
            Vectors of unit length. `hidden_size` is 384 with the default encoder.

        Examples
        --------
        >>> from tabnova import TabSTARClassifier
        >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"]}
        >>> embeddings = TabSTARClassifier().fit(X, ["good", "bad", "good", "bad"]).embed(X)
        >>> cosine_similarities = embeddings @ embeddings.T
        >>> cosine_similarities.shape
        (4, 4)
        """
        table = self._validate_table(X)
        return self._fitted_model.compute_row_embeddings(table, self._resolve_hardware())

    @torch.inference_mode(False)
    def explain(self, X: Any, label: Any = None) -> Explanation:
        """Attribute each row's prediction to its columns, and to the words of its text columns.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that were passed to `fit`.
        label : object, default=None
            In classification, the class to explain in every row. None explains each row's predicted class.

        Returns
        -------
        explanation : Explanation
            Has the attributes `prediction`, `baseline`, `contributions`, `words` and `importance`. The values are in
            log-odds in classification, and in the target's units in regression.

        Examples
        --------
        >>> from tabnova import TabSTARClassifier
        >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"], "price": [20, 35, 9, 14]}
        >>> explanation = TabSTARClassifier().fit(X, ["good", "bad", "good", "bad"]).explain(X, label="bad")
        >>> explanation.contributions.columns.tolist()
        ['review', 'price']
        """
        table = self._validate_table(X)
        return explain_predictions(self._fitted_model, [table], self._resolve_hardware(), label)

    def save(self, path: str | Path) -> None:
        """Write the fitted model to one self-contained file, which `tabnova.load` reads.

        The write is atomic: if it fails, an existing file at `path` is left unchanged.

        Parameters
        ----------
        path : str or Path
            The file to write.

        Examples
        --------
        >>> from tabnova import TabSTARClassifier
        >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"]}
        >>> TabSTARClassifier().fit(X, ["good", "bad", "good", "bad"]).save("reviews.tabnova")
        """
        check_is_fitted(self)
        parameters = {field.name: getattr(self, field.name) for field in fields(self)}
        parameters["device"] = "auto"
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        write_model(path, self._fitted_model, parameters)

    def _build_fit_options(self) -> FitOptions:
        from tabnova.training.pipeline import FitOptions
        from tabnova.training.preprocessing import ColumnOptions

        missing_values = () if self.missing_values is None else self.missing_values
        return FitOptions(
            target_type=self._target_type,
            class_weight=getattr(self, "class_weight", None),
            column_options=ColumnOptions(self.kinds, missing_values, self.time_column),
            base=self.base,
            encoder=self.encoder,
            max_tokens=self.max_tokens,
            training_overrides={
                "tuning": self.tuning,
                "learning_rate": self.learning_rate,
                "lora_rank": self.lora_rank,
                "dropout": self.dropout,
                "batch_size": self.batch_size,
                "max_epochs": self.max_epochs,
                "patience": self.patience,
            },
            member_trainers=self._select_member_trainers(),
            hardware=self._resolve_hardware(),
            time_limit=self.time_limit,
            verbose=self.verbose,
            clock=self._clock,
        )

    def _select_member_trainers(self) -> dict[str, type[MemberTrainer]]:
        """Return the trainers of the members besides the network, by member name, in the order of training."""
        from tabnova.training.trees.trainer import TreeTrainer

        return {"trees": TreeTrainer} if self.trees else {}

    def _set_fitted_model(self, model: TorchModel) -> None:
        self._fitted_model = model
        self.history_ = model.history
        self.validation_scores_ = model.validation_metrics
        self.parts_ = model.member_metrics
        self.columns_ = model.schema.columns
        self.n_features_in_ = len(self.columns_)
        self.__dict__.pop("feature_names_in_", None)
        if model.schema.has_column_names:
            self.feature_names_in_ = np.array([column.name for column in self.columns_], object)
        if isinstance(model.target, ClassificationTarget):
            self.classes_ = model.target.classes

    def _predict_decoded(self, X: Any) -> np.ndarray:
        outputs = self._predict_outputs(X)
        return self._fitted_model.target.decode(outputs)

    def _predict_outputs(self, X: Any) -> np.ndarray:
        table = self._validate_table(X)
        return self._fitted_model.predict_outputs(table, self._resolve_hardware())

    def _encode_target(self, y: Any, row_count: int) -> np.ndarray:
        _warn_if_column_vector(y)
        return self._fitted_model.target.encode(as_vector(y, "y", row_count))

    def _resolve_hardware(self) -> Hardware:
        return Hardware.resolve(self.device, self.precision)

    def _validate_table(self, X: Any) -> Table:
        check_is_fitted(self)
        table = as_table(X)
        if not table.row_count and not table.column_names:  # an empty list of records
            table = as_table(pd.DataFrame(columns=[column.name for column in self.columns_]))
        if not table.has_column_names and len(table.column_names) != self.n_features_in_:
            raise ValueError(
                f"X has {len(table.column_names)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Without column names, X must have the columns that were "
                "passed to fit, in the same order."
            )
        return table

    def _check_parameters(self) -> None:
        if not isinstance(self.trees, bool | np.bool_):
            raise ValueError(f"trees must be True or False, but is {self.trees!r}.")
        for name, constraints in _NUMERIC_PARAMETERS.items():
            value = getattr(self, name)
            if value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, constraints["target_type"]) or math.isnan(value):
                expected = "an integer" if constraints["target_type"] is Integral else "a number"
                raise ValueError(f"{name} must be None or {expected}, but is {value!r}.")
            check_scalar(value, name, **constraints)
        if not isinstance(self.kinds, Mapping | None):
            raise TypeError(f"kinds must be a dict from column names to kinds, but is {self.kinds!r}.")
        if isinstance(self.missing_values, str) or not isinstance(self.missing_values, Collection | None):
            raise TypeError(
                f"missing_values must be a list, but is {self.missing_values!r}. Pass [{self.missing_values!r}]."
            )

    def _create_rng(self) -> np.random.Generator:
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            return np.random.default_rng(seed.randint(2**31))
        if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
            raise ValueError(f"random_state must be None, a RandomState or a non-negative integer, but is {seed!r}.")
        return np.random.default_rng(seed)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class TabSTARClassifier(ClassifierMixin, _TabSTAR):
    """Classifier for tables of text, numbers and dates, with up to 500 classes.

    It fine-tunes a TabSTAR network, combines it with gradient-boosted trees, and calibrates the probabilities.

    Parameters
    ----------
    base : {"default", "scratch", "paper"}, str or Path, default="default"
        The network to start from. "default" is the pretrained compact network, "scratch" is the same architecture
        with untrained tabular layers, and "paper" is the architecture of the paper, with untrained tabular layers.
        Any other value is the directory or Hugging Face hub id of a checkpoint.
    trees : bool, default=True
        Whether the ensemble includes gradient-boosted trees. If False, the network predicts alone.
    max_epochs : int, default=None
        The largest number of passes over the training rows. None chooses it from the size of the table. 0 skips
        fine-tuning, so that the trees predict alone.
    time_limit : float, default=None
        Seconds for the whole fit. The trees take up to about 60% of it, and the network's learning rate schedule is
        shortened so that it ends at the limit. After a slow start-up, training still gets half of it, with a warning.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" uses a GPU if one is available.
    precision : {"auto", "fp32", "bf16"}, default="auto"
        The precision of the activations. "auto" uses bf16 on hardware with native support for it.
    random_state : int, RandomState or None, default=0
        The seed. A fit is reproducible on the same CPU and thread count, unless `time_limit` cuts it short.
    verbose : bool or "auto", default="auto"
        Whether to write progress to stderr. "auto" does so in terminals and notebooks.
    kinds : dict, default=None
        Overrides of the inferred column types, from a column name to "number", "date", "date-dmy", "date-mdy",
        "date-ymd", "text" or "ignored".
    missing_values : list, default=None
        Additional cell values that mean missing, such as ``[-999, "tbd"]``.
    time_column : str or int, default=None
        A column of dates or numbers. If set, the validation rows are the latest rows by this column.
    encoder : str or Path, default=None
        The directory or hub id of a BERT text encoder. None is intfloat/e5-small-v2. With another encoder,
        ``base="default"`` is not pretrained.
    max_tokens : int, default=None
        The number of tokens at which a cell is truncated. None uses the value of `base`.
    tuning : {"frozen", "lora", "full"} or dict, default=None
        How the network is fine-tuned: one mode for all components, or a dict from "encoder", "numeric", "fusion",
        "interaction" or "heads" to a mode. None uses the defaults of `base`.
    learning_rate : float, default=None
        The peak learning rate of the LoRA adapters or, if there are none, of the fully tuned weights. The other
        learning rates are scaled in proportion. None uses the default of `base`.
    lora_rank : int, default=None
        The rank of the LoRA adapters. None is 32.
    dropout : float, default=None
        The dropout rate, from 0 to 0.9. None uses the default of `base`.
    batch_size : int, default=None
        The number of rows in a training step. None uses the default of `base`.
    patience : int, default=None
        The number of epochs without a lower validation loss after which training stops. None uses the default of
        `base`.
    class_weight : "balanced" or dict, default=None
        Weights by label, which multiply `sample_weight`. "balanced" gives every class the same total weight. The
        probabilities are calibrated to the weighted rows, so they overstate the classes with large weights.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    validation_scores_ : dict
        The number of validation `rows`, and their `auroc`, `accuracy` and `log_loss`. Empty if no rows were held
        out. The scores are optimistic, because the same rows chose the epoch and the ensemble weights.
    parts_ : dict
        For each ensemble member, "network" and "trees": its `weight`, and its own validation scores.
    history_ : list of dict
        For each epoch of the network: `epoch`, `train_loss`, `val_loss` and `seconds`.
    columns_ : list
        For each column: its `name`, its `kind`, its count of `missing` values, and the `reason` if it is ignored.
    n_features_in_ : int
        The number of columns in `X`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names. Defined only if `X` has them.

    See Also
    --------
    TabSTARRegressor : The same model for a numeric target.
    load : Read a saved model.

    Examples
    --------
    >>> from tabnova import TabSTARClassifier
    >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"], "price": [20, 35, 9, 14]}
    >>> model = TabSTARClassifier(time_limit=60).fit(X, ["good", "bad", "good", "bad"])
    >>> model.predict_proba([{"review": "Stopped working", "price": 25}]).shape
    (1, 2)
    """

    _target_type = ClassificationTarget
    class_weight: str | Mapping[Any, float] | None = None

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that were passed to `fit`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`. They are calibrated on the validation rows, if the fit had any.

        Examples
        --------
        >>> from tabnova import TabSTARClassifier
        >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"]}
        >>> model = TabSTARClassifier().fit(X, ["good", "bad", "good", "bad"])
        >>> model.predict_proba(X).sum(axis=1).round(6)
        array([1., 1., 1., 1.])
        """
        return self._predict_decoded(X)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that were passed to `fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Values from `classes_`.

        Examples
        --------
        >>> from tabnova import TabSTARClassifier
        >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"]}
        >>> model = TabSTARClassifier().fit(X, ["good", "bad", "good", "bad"])
        >>> model.predict(X).shape
        (4,)
        """
        class_indices = self._predict_decoded(X).argmax(1)
        return self.classes_[class_indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of the predictions for `X`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that were passed to `fit`.
        y : array-like of shape (n_samples,)
            The true labels. A label that is not in `classes_` counts as an error.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights.

        Returns
        -------
        accuracy : float
            The weighted fraction of rows that are predicted correctly.

        Examples
        --------
        >>> from tabnova import TabSTARClassifier
        >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"]}
        >>> model = TabSTARClassifier().fit(X, ["good", "bad", "good", "bad"])
        >>> model.score(X, model.predict(X))
        1.0
        """
        class_indices = self._predict_decoded(X).argmax(1)
        is_correct = class_indices == self._encode_target(y, len(class_indices))
        return float(np.average(is_correct, weights=as_sample_weight(sample_weight, len(is_correct))))


class TabSTARRegressor(RegressorMixin, _TabSTAR):
    """Regressor for tables of text, numbers and dates, with calibrated prediction intervals.

    It fine-tunes a TabSTAR network and combines it with gradient-boosted trees. A skewed target is transformed
    internally, and a target that has no negative value in `fit` gets no negative prediction.

    Parameters
    ----------
    base : {"default", "scratch", "paper"}, str or Path, default="default"
        The network to start from. "default" is the pretrained compact network, "scratch" is the same architecture
        with untrained tabular layers, and "paper" is the architecture of the paper, with untrained tabular layers.
        Any other value is the directory or Hugging Face hub id of a checkpoint.
    trees : bool, default=True
        Whether the ensemble includes gradient-boosted trees. If False, the network predicts alone.
    max_epochs : int, default=None
        The largest number of passes over the training rows. None chooses it from the size of the table. 0 skips
        fine-tuning, so that the trees predict alone.
    time_limit : float, default=None
        Seconds for the whole fit. The trees take up to about 60% of it, and the network's learning rate schedule is
        shortened so that it ends at the limit. After a slow start-up, training still gets half of it, with a warning.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" uses a GPU if one is available.
    precision : {"auto", "fp32", "bf16"}, default="auto"
        The precision of the activations. "auto" uses bf16 on hardware with native support for it.
    random_state : int, RandomState or None, default=0
        The seed. A fit is reproducible on the same CPU and thread count, unless `time_limit` cuts it short.
    verbose : bool or "auto", default="auto"
        Whether to write progress to stderr. "auto" does so in terminals and notebooks.
    kinds : dict, default=None
        Overrides of the inferred column types, from a column name to "number", "date", "date-dmy", "date-mdy",
        "date-ymd", "text" or "ignored".
    missing_values : list, default=None
        Additional cell values that mean missing, such as ``[-999, "tbd"]``.
    time_column : str or int, default=None
        A column of dates or numbers. If set, the validation rows are the latest rows by this column.
    encoder : str or Path, default=None
        The directory or hub id of a BERT text encoder. None is intfloat/e5-small-v2. With another encoder,
        ``base="default"`` is not pretrained.
    max_tokens : int, default=None
        The number of tokens at which a cell is truncated. None uses the value of `base`.
    tuning : {"frozen", "lora", "full"} or dict, default=None
        How the network is fine-tuned: one mode for all components, or a dict from "encoder", "numeric", "fusion",
        "interaction" or "heads" to a mode. None uses the defaults of `base`.
    learning_rate : float, default=None
        The peak learning rate of the LoRA adapters or, if there are none, of the fully tuned weights. The other
        learning rates are scaled in proportion. None uses the default of `base`.
    lora_rank : int, default=None
        The rank of the LoRA adapters. None is 32.
    dropout : float, default=None
        The dropout rate, from 0 to 0.9. None uses the default of `base`.
    batch_size : int, default=None
        The number of rows in a training step. None uses the default of `base`.
    patience : int, default=None
        The number of epochs without a lower validation loss after which training stops. None uses the default of
        `base`.

    Attributes
    ----------
    validation_scores_ : dict
        The number of validation `rows`, and their `r2`, `rmse` and `mae`. Empty if no rows were held
        out. The scores are optimistic, because the same rows chose the epoch and the ensemble weights.
    parts_ : dict
        For each ensemble member, "network" and "trees": its `weight`, and its own validation scores.
    history_ : list of dict
        For each epoch of the network: `epoch`, `train_loss`, `val_loss` and `seconds`.
    columns_ : list
        For each column: its `name`, its `kind`, its count of `missing` values, and the `reason` if it is ignored.
    n_features_in_ : int
        The number of columns in `X`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names. Defined only if `X` has them.

    See Also
    --------
    TabSTARClassifier : The same model for class labels.
    load : Read a saved model.

    Examples
    --------
    >>> from tabnova import TabSTARRegressor
    >>> X = {"title": ["Oak desk", "Plastic stool", "Walnut table", "Pine shelf"], "age": [2, 5, 1, 8]}
    >>> model = TabSTARRegressor(time_limit=60).fit(X, [320, 12, 540, 45])
    >>> model.predict([{"title": "Oak chair", "age": 3}]).shape
    (1,)
    """

    _target_type = RegressionTarget

    def predict(self, X: Any) -> np.ndarray:
        """Predict the mean of the target.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that were passed to `fit`.

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
            The mean of each row's predictive distribution, in the target's units.

        Examples
        --------
        >>> from tabnova import TabSTARRegressor
        >>> X = {"title": ["Oak desk", "Plastic stool", "Walnut table", "Pine shelf"], "age": [2, 5, 1, 8]}
        >>> model = TabSTARRegressor().fit(X, [320, 12, 540, 45])
        >>> model.predict(X).shape
        (4,)
        """
        return self._predict_decoded(X)

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> np.ndarray:
        """Predict quantiles of the target, such as the bounds of a prediction interval.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that were passed to `fit`.
        quantiles : float or array-like of shape (n_quantiles,), default=(0.05, 0.5, 0.95)
            The levels, each strictly between 0 and 1.

        Returns
        -------
        predictions : ndarray of shape (n_samples, n_quantiles)
            In the order of `quantiles`. A higher level never has a lower value. They are calibrated on the validation
            rows, if the fit had any.

        Examples
        --------
        >>> from tabnova import TabSTARRegressor
        >>> X = {"title": ["Oak desk", "Plastic stool", "Walnut table", "Pine shelf"], "age": [2, 5, 1, 8]}
        >>> model = TabSTARRegressor().fit(X, [320, 12, 540, 45])
        >>> lower, upper = model.predict_quantiles(X, [0.05, 0.95]).T
        >>> bool((lower <= upper).all())
        True
        """
        levels = as_quantile_levels(quantiles)
        outputs = self._predict_outputs(X)
        return self._fitted_model.compute_quantiles(outputs, levels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination, R², of the predictions for `X`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that were passed to `fit`.
        y : array-like of shape (n_samples,)
            The true values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights.

        Returns
        -------
        r2 : float
            1 for perfect predictions, 0 for predicting the mean of `y`, and negative for worse predictions.

        Examples
        --------
        >>> from tabnova import TabSTARRegressor
        >>> X = {"title": ["Oak desk", "Plastic stool", "Walnut table", "Pine shelf"], "age": [2, 5, 1, 8]}
        >>> model = TabSTARRegressor().fit(X, [320, 12, 540, 45])
        >>> model.score(X, model.predict(X))
        1.0
        """
        predictions = self._predict_decoded(X)
        return float(r2_score(self._encode_target(y, len(predictions)), predictions, sample_weight=sample_weight))


def load(path: str | Path) -> TabSTARClassifier | TabSTARRegressor:
    """Read a model file that `save` or `tabnova fit` wrote, with this or any earlier release.

    Loading needs no internet access, and runs no code from the file.

    Parameters
    ----------
    path : str or Path
        The model file.

    Returns
    -------
    estimator : TabSTARClassifier or TabSTARRegressor
        The fitted estimator, with the parameters that it was saved with, except that `device` is "auto".

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, or needs a later release of tabnova.

    Examples
    --------
    >>> from tabnova import TabSTARClassifier, load
    >>> X = {"review": ["Works well", "Broke in a day", "Great value", "Never arrived"]}
    >>> TabSTARClassifier().fit(X, ["good", "bad", "good", "bad"]).save("reviews.tabnova")
    >>> load("reviews.tabnova").classes_.tolist()
    ['bad', 'good']
    """
    model, parameters = read_model(path)
    estimator = TabSTARClassifier() if isinstance(model.target, ClassificationTarget) else TabSTARRegressor()
    # A subclass may have saved parameters of its own.
    estimator.set_params(**{name: parameters[name] for name in estimator.get_params() if name in parameters})
    estimator._set_fitted_model(model)
    return estimator


def _warn_if_column_vector(y: Any) -> None:
    # scikit-learn's estimator checks require this category and wording.
    if np.asarray(y).shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. Pass y with the shape (n_samples,)."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
