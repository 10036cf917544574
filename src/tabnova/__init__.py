"""Classification and regression on tables with text columns.

`TabSTARClassifier` and `TabSTARRegressor` are scikit-learn estimators. `load` reads a model that either has saved.
Suspected problems in the data are reported as `TableWarning`.
"""

from typing import TYPE_CHECKING, Any

from tabnova.core.utils.messages import TableWarning
from tabnova.core.utils.version import __version__ as __version__

if TYPE_CHECKING:
    from tabnova.estimators import TabSTARClassifier, TabSTARRegressor, load

__all__ = ["TabSTARClassifier", "TabSTARRegressor", "TableWarning", "load"]


def __getattr__(name: str) -> Any:
    # Import the estimators lazily: torch takes seconds to import, and `tabnova --help` and `inspect` do not need it.
    if name not in __all__:
        raise AttributeError(f"module 'tabnova' has no attribute {name!r}")
    from tabnova import estimators

    return getattr(estimators, name)
