"""Ensembles whose first k members are exactly the ensemble of size k, so that one fit serves every size."""

import copy
from typing import Any

from sklearn.pipeline import Pipeline

# By class, without "Classifier" or "Regressor": the parameter for its size, and what holds one entry per member.
_ENSEMBLES = {
    "RandomForest": ("n_estimators", ["estimators_"]),
    "ExtraTrees": ("n_estimators", ["estimators_"]),
    "Bagging": ("n_estimators", ["estimators_", "estimators_features_"]),
    "AdaBoost": ("n_estimators", ["estimators_", "estimator_weights_"]),
    "GradientBoosting": ("n_estimators", ["estimators_"]),
    "HistGradientBoosting": ("max_iter", ["_predictors"]),
}


def size_parameter(estimator: Any) -> str | None:
    """The name under which `set_params` takes the size, if it is such an ensemble or a Pipeline that ends in one.

    >>> from sklearn.ensemble import RandomForestRegressor
    >>> size_parameter(Pipeline([("forest", RandomForestRegressor())]))
    'forest__n_estimators'
    """
    if type(estimator) is Pipeline:
        step, last = estimator.steps[-1]
        name = size_parameter(last)
        return name and f"{step}__{name}"
    found = _entry(estimator)
    return found[0] if found else None


def first_members(fitted: Any, size: int) -> Any:
    """What fitting with this smaller size would have given, for prediction. It shares the members of `fitted`."""
    smaller = copy.copy(fitted)
    if type(fitted) is Pipeline:
        step, last = fitted.steps[-1]
        smaller.steps = [*fitted.steps[:-1], (step, first_members(last, size))]
    elif found := _entry(fitted):
        setattr(smaller, found[0], size)
        for name in found[1]:
            setattr(smaller, name, getattr(fitted, name)[:size])
    return smaller


def _entry(estimator: Any) -> tuple[str, list[str]] | None:
    """A subclass may fit in another way, so only scikit-learn's own classes count."""
    kind = type(estimator)
    name = kind.__name__.removesuffix("Classifier").removesuffix("Regressor")
    return _ENSEMBLES.get(name) if kind.__module__.startswith("sklearn.ensemble.") else None
