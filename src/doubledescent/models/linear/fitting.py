"""One cell's coefficients, and what they predict for training rows that were left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from doubledescent.analysis.ridge.design import Design
from doubledescent.analysis.ridge.factors import Factors, factorize
from doubledescent.analysis.ridge.leave_out import leave_out
from doubledescent.models.family import Cell
from doubledescent.models.linear.nested import NestedRidge
from doubledescent.remedies.ridge.choice import tune
from doubledescent.remedies.ridge.copies import merge_copies
from doubledescent.remedies.ridge.nested_choice import tuned_residuals
from doubledescent.theory.descent import fitted_shares
from doubledescent.training import Batches

# Tuned ridge is scored on grouped rows by choosing and fitting again without each of this many sets of groups.
GROUP_FOLDS = 10
# The default step times the largest curvature. Descent is stable below 2; this also shows the fastest direction fall.
_STEP = 0.25


@dataclass(frozen=True, eq=False)
class Fit:
    """Arrays have a leading axis over the checkpoints."""

    coef: np.ndarray  # (C, m, K)
    intercept: np.ndarray  # (C, K)
    left_out: np.ndarray | None = None  # (C, n, K) each row's outputs from a fit that never saw it
    validation: np.ndarray | None = None  # the same, but at the penalty that all the rows chose
    penalty: float | None = None  # as chosen
    learning_rate: float | None = None  # as used

    def uncentred(self, mean: np.ndarray) -> "Fit":
        """The same function of features from which this mean has not been taken."""
        with np.errstate(over="ignore", invalid="ignore"):
            return replace(self, intercept=self.intercept - mean[: self.coef.shape[1]] @ self.coef)


@dataclass(frozen=True, eq=False)
class Fitter:
    """Fits cells on the first columns of one centred feature matrix. Give it cells in order of width."""

    nested: NestedRidge
    targets: np.ndarray
    groups: np.ndarray | None
    needs_test: bool
    check_cancelled: Callable[[], None]

    def fit(self, cell: Cell, width: int) -> Fit:
        self.check_cancelled()
        if cell.checkpoints:
            return self._descended(cell, self.nested.design(width))
        if cell.tuned:
            return self._tuned(self.nested.design(width))
        return self._exact(width, len(self.targets) * cell.training.weight_decay)

    def _exact(self, width: int, penalty: float) -> Fit:
        wanted = self.nested.leaves_out and len(self.targets) > 1
        solution = None if wanted and self.groups is not None else self.nested.solve(width, penalty)
        if solution is None:
            factors = factorize(self.nested.design(width), penalty)
            coef = factors.solve(penalty)[0]
            residuals = leave_out(factors, self.groups).residuals(penalty) if wanted else None
        else:
            coef, residuals = solution.coef, solution.residuals
        left_out = None if residuals is None else (self.targets - residuals)[None]
        return Fit(coef[None], self.nested.whole.target_mean[None], left_out, left_out)

    def _tuned(self, design: Design) -> Fit:
        factors, penalty = tuned_factors(design, self.targets, self.groups)
        coef, intercept = factors.solve(penalty)
        fit = Fit(coef[None], intercept[None], penalty=penalty)
        if not self.nested.leaves_out or len(self.targets) < 2:
            return fit
        validation = (self.targets - leave_out(factors, self.groups).residuals(penalty))[None]
        left_out = None
        if len(self.targets) == 2:
            left_out = validation  # one row is fitted by the intercept alone, whatever the penalty
        elif self.needs_test and self.groups is None:
            left_out = (self.targets - tuned_residuals(factors, penalty))[None]
        elif self.needs_test:
            left_out = self._refitted(design, _tuned_fit, GROUP_FOLDS)
        return replace(fit, left_out=left_out, validation=validation)

    def _descended(self, cell: Cell, design: Design) -> Fit:
        fit = descend(cell, design, self.targets, self.groups)
        if not self.needs_test:
            return fit
        # Descent has no leave-one-out shortcut. The sweep holds test rows out on its axis, so this is seldom needed.
        fixed = replace(cell, training=replace(cell.training, learning_rate=fit.learning_rate))
        return replace(fit, left_out=self._refitted(design, lambda *rows: descend(fixed, *rows), len(self.targets)))

    def _refitted(
        self, design: Design, fit: Callable[[Design, np.ndarray, np.ndarray | None], Fit], most_folds: int
    ) -> np.ndarray:
        """Each row's outputs from a real refit without its fold. Rows or groups are dealt to the folds in turn."""
        units = np.arange(len(self.targets)) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]
        folds, outputs = units % most_folds, []
        for fold in range(folds.max() + 1):
            self.check_cancelled()
            kept = folds != fold
            targets, groups = self.targets[kept], None if self.groups is None else several_groups(self.groups[kept])
            refit = fit(Design.of(design.X[kept], targets), targets, groups)
            outputs.append(design.X[~kept] @ refit.coef + refit.intercept[:, None])
        return np.concatenate(outputs, axis=1)[:, np.argsort(np.argsort(folds, kind="stable"))]


def several_groups(groups: np.ndarray | None) -> np.ndarray | None:
    """A small draw of rows may fall in one group. Only single rows can then be left out."""
    return groups if groups is not None and np.ptp(groups) else None


def tuned_factors(design: Design, targets: np.ndarray, groups: np.ndarray | None) -> tuple[Factors, float]:
    """The design's factors, and the penalty that `OptimalRidge` would choose."""
    if len(targets) == 1:
        return factorize(design), 1.0
    merged = merge_copies(design.X, targets, None) if groups is None else None
    if merged is not None and len(merged[1]) < len(targets):
        penalty = float(tune(Design.of(*merged))[1].penalties[0])
        return factorize(design, penalty), penalty
    factors, choice = tune(design, groups=groups)
    return factors, float(choice.penalties[0])


def _tuned_fit(design: Design, targets: np.ndarray, groups: np.ndarray | None) -> Fit:
    factors, penalty = tuned_factors(design, targets, groups)
    coef, intercept = factors.solve(penalty)
    return Fit(coef[None], intercept[None])


def descend(cell: Cell, design: Design, targets: np.ndarray, groups: np.ndarray | None) -> Fit:
    """Full-batch gradient descent from zero coefficients, with the intercept kept at its optimum.

    A principal direction of curvature h has closed the share 1 − Π(1 − ηh) of its distance to the minimum. A tuned cell
    gives each direction its own η, such that all reach the share that tuned ridge fits at the last epoch together.
    """
    training, rows, epochs = cell.training, len(targets), np.array(cell.checkpoints)
    factors, penalty = tuned_factors(design, targets, groups) if cell.tuned else (factorize(design), 0.0)
    curvatures = factors.eigenvalues / rows + training.weight_decay
    rate = None
    if cell.tuned:
        shares = -np.expm1(-np.outer(epochs / (training.epochs or epochs[-1]), np.log1p(factors.eigenvalues / penalty)))
    else:
        rate = float(np.ravel(training.learning_rate or _STEP / (curvatures.max(initial=0.0) or 1.0))[0])
        shares = _scheduled_shares(cell, rate * curvatures)
    with np.errstate(over="ignore", invalid="ignore"):
        return Fit(*factors.filtered((shares / (rows * curvatures))[:, :, None]), learning_rate=rate)


def _scheduled_shares(cell: Cell, contractions: np.ndarray) -> np.ndarray:
    """(C, r) shares after each checkpoint. Every schedule is constant within a quarter of the epochs."""
    total = cell.training.epochs or cell.checkpoints[-1]
    schedule = Batches(1, cell.seed, replace(cell.training, epochs=total))
    starts = [-(-quarter * total // 4) for quarter in range(5)]
    shares = np.zeros((len(cell.checkpoints), len(contractions)))
    for start, stop in pairwise(starts):
        if stop > start:
            steps = np.clip(cell.checkpoints, start, stop) - start
            with np.errstate(over="ignore", invalid="ignore"):
                shares += (1 - shares) * fitted_shares(steps, schedule.rate_factors(start, start + 1) * contractions)
    return shares
