"""Ridge's exact leave-one-out error along any penalties."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from doubledescent.analysis.ridge.design import Design
from doubledescent.analysis.ridge.factors import factorize
from doubledescent.analysis.ridge.leave_out import leave_out
from doubledescent.errors import InputError
from doubledescent.remedies.ridge.choice import penalty_grid
from doubledescent.remedies.ridge.inputs import real_array, ridge_rows
from doubledescent.results import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class RidgePath(Result):
    """Each array has one entry per penalty. Errors are mean squared errors, weighted where the rows are."""

    alphas: np.ndarray
    loo: np.ndarray  # over the rows and the targets
    loo_per_target: np.ndarray  # (penalties, targets)
    train_error: np.ndarray
    effective_parameters: np.ndarray  # the trace of the hat matrix, so an intercept counts as one

    @property
    def best_alpha(self) -> float:
        """The penalty of the lowest leave-one-out error."""
        return float(self.alphas[self.loo.argmin()])

    def sentences(self) -> list[str]:
        best = self.loo.argmin()
        return [
            f"Over {len(self.alphas)} penalties from {self.alphas.min():.3g} to {self.alphas.max():.3g}, "
            f"the leave-one-out error runs from {self.loo.min():.4g} to {self.loo.max():.4g}.",
            f"It is lowest at {self.best_alpha:.3g}, with {self.effective_parameters[best]:.1f} effective parameters.",
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Both errors against the effective parameters, an axis that also has a place for the penalty 0."""
        from doubledescent.plots import style

        ax, order = style.axes_or_new(ax), np.argsort(self.effective_parameters)
        for index, (name, errors) in enumerate({"leave-one-out": self.loo, "training": self.train_error}.items()):
            ax.plot(self.effective_parameters[order], errors[order], label=name, **style.series(index))
        ax.set_ylim(0, min(1.05 * self.loo.max(), 4 * self.loo[order[0]]) or 1)
        style.label(ax, "Effective parameters", "Mean squared error")
        style.legend(ax)
        return ax


def ridge_path(
    X: Any, y: Any, alphas: Any = None, fit_intercept: bool = True, *, sample_weight: Any = None, groups: Any = None
) -> RidgePath:
    """Minimise Σ wᵢ(xᵢᵀβ + b − yᵢ)² + α‖β‖² for each α, and score it as refits without each row or group would.

    X is (n, d), dense or sparse, and y is (n,) or (n, K). α = 0 is the minimum-norm fit, and `alphas=None` spans the
    spectrum of X. One factorisation takes O(n·d·min(n, d)) time, and each penalty O(n·min(n, d)·K) more.

    With no features to speak of, each row is predicted by the mean of the others:

    >>> ridge_path([[1], [1], [1]], [0, 0, 3], [0.0]).loo
    array([4.5])
    """
    penalties = None if alphas is None else _checked_penalties(alphas)
    rows = ridge_rows(X, y, sample_weight, groups)
    design = Design.of(rows.X, rows.y, rows.weights, bool(fit_intercept))
    factors = factorize(design, 0.0 if penalties is None else penalties.min())
    if penalties is None:
        penalties = np.append(0.0, penalty_grid(factors, below=1e-2, above=1e2))
    errors = leave_out(factors, rows.groups).errors(penalties)
    loo, effective = errors.mean(axis=1), factors.effective_parameters(penalties)
    warnings = []
    if len(loo) > 1 and effective[loo.argmin()] > 0.9 * len(rows.y) and min(rows.X.shape) > 0.8 * max(rows.X.shape):
        warnings.append(
            "The best penalty nearly interpolates a nearly square X, where leave-one-out errors are noisy. "
            "OptimalRidge guards against picking it by chance."
        )
    train_error = factors.squared_residuals(penalties).mean(axis=1) / design.total_weight
    return RidgePath(penalties, loo, errors, train_error, effective, warnings=tuple(warnings))


def _checked_penalties(alphas: Any) -> np.ndarray:
    penalties = np.atleast_1d(real_array("alphas", alphas)).astype(np.float64)
    if penalties.ndim != 1 or not penalties.size:
        raise InputError(f"alphas has shape {penalties.shape}, but must be a flat list of at least one penalty.")
    if penalties.min() < 0:
        raise InputError(f"alphas holds {penalties.min():g}, but a penalty must be at least 0.")
    return penalties
