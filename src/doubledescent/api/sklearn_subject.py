"""A fitted scikit-learn linear or logistic model under analysis, with the objective that it was fitted to."""

import copy
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.pipeline import Pipeline
from sklearn.utils.class_weight import compute_class_weight

from doubledescent.analysis.factored import linear_linearization
from doubledescent.analysis.linearization import Linearization
from doubledescent.api.subjects import Objective, Subject, label_codes, selected
from doubledescent.api.users_rows import RawRows
from doubledescent.data.arrays import as_array, feature_array
from doubledescent.errors import InputError
from doubledescent.losses import ClassWeightedLoss, Loss, dense_targets, named_loss
from doubledescent.remedies.optimal_ridge import OptimalRidge, OptimalRidgeClassifier

LOGISTIC = (linear_model.LogisticRegression, linear_model.LogisticRegressionCV)
RIDGE = (linear_model.Ridge, linear_model.RidgeCV, OptimalRidge)
RIDGE_CLASSIFIERS = (linear_model.RidgeClassifier, linear_model.RidgeClassifierCV, OptimalRidgeClassifier)
SPARSE = (linear_model.ElasticNet, linear_model.ElasticNetCV, linear_model.LassoCV, linear_model.Lars)
SGD = (linear_model.SGDRegressor, linear_model.SGDClassifier)


class EstimatorSubject(Subject):
    """A Pipeline's earlier steps count as fixed features. Parameters are `coef_` row by row, then `intercept_`."""

    def __init__(self, model: Any, rows: RawRows, parameters: Any) -> None:
        self.estimator, self.steps, self.parameters = (
            copy.deepcopy(getattr(model, "best_estimator_", model)),
            [],
            parameters,
        )
        self.wanted = getattr(self.estimator, "feature_names_in_", None)
        while isinstance(self.estimator, Pipeline):
            self.steps += [self.estimator[:-1]] if len(self.estimator) > 1 else []
            self.estimator = self.estimator[-1]
        self.name = type(self.estimator).__name__
        self.loss_name = _loss_name(self.estimator)
        if not hasattr(self.estimator, "coef_"):
            raise InputError(f"The {self.name} has not been fitted. Call fit first.")
        self.linearization = self.linearize(rows)

    def linearize(self, rows: RawRows) -> Linearization:
        estimator, features = self.estimator, feature_array(self._transformed(rows), "X")
        coef = np.atleast_2d(as_array(estimator.coef_, "coef_"))
        if features.shape[1:] != coef.shape[1:]:
            raise InputError(f"The rows have shape {features.shape[1:]}, but the model has {coef.shape[1]} features.")
        intercept = estimator.intercept_ if estimator.fit_intercept else None
        if intercept is not None and _is_liblinear(estimator) and (scaling := estimator.intercept_scaling) != 1:
            features = np.column_stack([features, np.full(len(features), float(scaling))])
            coef, intercept = np.column_stack([coef, intercept / scaling]), None
        return selected(linear_linearization(features, coef, intercept), self.parameters)

    def objective(self, loss: Any, y: np.ndarray, weight_decay: float | None) -> Objective:
        """The class-weighted mean loss. scikit-learn penalises the sum, so the decay is its penalty over Σ weights."""
        self.classes = getattr(self.estimator, "classes_", None)
        if loss is not None and loss != self.loss_name and (loss, self.loss_name) != ("ce", "bce"):
            raise InputError(f'A {self.name} is fitted with the loss "{self.loss_name}". Leave loss out.')
        own, total = named_loss(self.loss_name), float(len(y))
        if self.classes is not None and (class_weight := getattr(self.estimator, "class_weight", None)) is not None:
            codes = label_codes(y, self.classes)
            try:
                weights = compute_class_weight(class_weight, classes=self.classes, y=self.classes[codes])
            except ValueError as error:
                raise InputError(f"The class weights cannot be found ({error}). Pass the training rows.") from error
            total = float(weights[codes].sum())
            own = ClassWeightedLoss(own, weights * len(y) / total, f"class-weighted {own.name}")
        decay = _penalty(self.estimator, len(y)) / total if weight_decay is None else weight_decay
        return Objective(own, self.targets(own, y), decay, () if _is_liblinear(self.estimator) else ("bias",))

    def targets(self, loss: Loss, y: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return super().targets(named_loss("mse"), y)
        codes = label_codes(y, self.classes)
        return 2 * dense_targets(codes, self.linearization.shape[1]) - 1 if self.loss_name == "mse" else codes

    def _transformed(self, rows: RawRows) -> Any:
        X, wanted = rows.X, self.wanted
        if wanted is not None and hasattr(X, "columns"):
            if missing := [name for name in wanted if name not in X.columns]:
                raise InputError(f"The model was fitted with the column {missing[0]!r}, which the data lacks.")
            X = X[list(wanted)]
        elif rows.columns is not None:
            X = rows.numeric().X
        try:
            for step in self.steps:
                X = step.transform(X)
        except (ValueError, TypeError, AttributeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"The Pipeline cannot transform these rows: {reason}") from error
        return X


def _is_liblinear(estimator: Any) -> bool:
    """That solver penalises the intercept, as the weight of one more feature."""
    return isinstance(estimator, LOGISTIC) and estimator.solver == "liblinear"


def _loss_name(estimator: Any) -> str:
    name, binary = type(estimator).__name__, len(getattr(estimator, "classes_", (0, 1))) == 2
    if isinstance(estimator, LOGISTIC):
        scheme = "ovr" if _is_liblinear(estimator) else getattr(estimator, "multi_class", None)
        if scheme == ("multinomial" if binary else "ovr"):  # before scikit-learn 1.8
            raise InputError(f"This {name} is fitted as {scheme}. Refit it with the default solver and multi_class.")
        return "bce" if binary else "ce"
    if isinstance(estimator, SGD) and estimator.loss in ("log_loss", "squared_error"):
        if getattr(estimator, "class_weight", None) is None:
            return "bce" if estimator.loss == "log_loss" else "mse"
    elif isinstance(estimator, (linear_model.LinearRegression, *RIDGE, *RIDGE_CLASSIFIERS, *SPARSE)):
        return "mse"
    raise InputError(
        f"The curvature of this {name} is not known. Pass a least-squares, ridge or logistic model, "
        "a Pipeline that ends in one, or a torch module."
    )


def _penalty(estimator: Any, rows: int) -> float:
    """λ in Σ weightᵢ·lossᵢ + ½λ‖coef‖²."""
    penalty = getattr(estimator, "penalty", "l2")
    if penalty is None or (isinstance(estimator, LOGISTIC) and np.isinf(getattr(estimator, "C", 1))):
        return 0.0
    # From scikit-learn 1.8, l1_ratio alone says which penalty a logistic model has.
    ratios = np.ravel(getattr(estimator, "l1_ratio_", getattr(estimator, "l1_ratio", 0)))
    mixed = penalty in ("deprecated", "elasticnet") and any(ratios)
    if mixed or penalty == "l1" or isinstance(estimator, SPARSE) or getattr(estimator, "positive", False):
        raise InputError(
            f"This {type(estimator).__name__} has an L1 penalty or a sign constraint, which has no curvature. "
            "Refit it with an L2 penalty, or pass weight_decay=0 for the spectra of its loss alone."
        )
    if isinstance(estimator, LOGISTIC):
        values = 1 / np.ravel(estimator.C_ if hasattr(estimator, "C_") else estimator.C)
    else:
        values = np.ravel(getattr(estimator, "alpha_", getattr(estimator, "alpha", 0.0)))
    if np.ptp(values):
        raise InputError("The model has a different penalty for each target. Fit and analyse one target at a time.")
    return float(values[0]) * (rows if isinstance(estimator, SGD) else 1)
