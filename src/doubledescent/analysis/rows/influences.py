"""What removing or adding one row does to the parameters and to other rows' losses.

Every case is Δθ = M⁻¹Jᵀu, for the row's Jacobian J and a pull u:

                  order 1    order 2
    removal       g          (I − ΛS)⁻¹g
    addition      −g         −(I + ΛS)⁻¹g

Order 1 then changes a loss by ∇ℓᵀΔθ. Order 2 evaluates it at the outputs moved by JΔθ.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from doubledescent.analysis.backend import CHUNK, NUMPY, spans
from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.rows.assumptions import HeldOut, minimum_warnings
from doubledescent.analysis.rows.damping import Damping, default_damping
from doubledescent.analysis.rows.estimates import HIGH_LEVERAGE, formula_moves, inverse_of
from doubledescent.analysis.rows.inverse import Inverse
from doubledescent.analysis.rows.inverses import OnRange
from doubledescent.analysis.rows.least_squares import LeastSquares
from doubledescent.errors import InputError
from doubledescent.losses import Loss
from doubledescent.results import Result


@dataclass(frozen=True, eq=False)
class _Changes:
    """The rows that are removed or added, with their pulls."""

    inverse: Inverse
    loss: Loss
    rows: Linearization
    y: np.ndarray
    pulls: np.ndarray
    order: int

    @property
    def pulled(self) -> Linearization:
        """The rows with the one-output Jacobians uᵀJ."""
        return self.rows.mix(self.pulls[:, None, :])

    def scores(self, test: Linearization, y: np.ndarray) -> np.ndarray:
        if self.order == 1:
            slopes, products = test.mix(self.loss.gradients(test.outputs, y)[:, None, :]), self.inverse.products
            return products(self.pulled, slopes).T if len(test) < len(self.rows) else products(slopes, self.pulled)
        scores, before = np.empty((len(test), len(self.rows))), self.loss.row_losses(test.outputs, y)
        for span, changes in self.inverse.solved_rows(self.pulled):
            for some in spans(changes.shape[1], CHUNK / test.outputs.size):
                moved = test.outputs + np.moveaxis(test.jvp(changes[:, some]), 2, 0)
                scores[:, span][:, some] = (self.loss.row_losses(moved, y) - before).T
        return scores

    def own_scores(self) -> np.ndarray:
        outputs, moves = self.rows.outputs, (self.inverse.forms(self.rows) @ self.pulls[:, :, None])[:, :, 0]
        if self.order == 1:
            return (self.loss.gradients(outputs, self.y) * moves).sum(axis=1)
        before, after = self.loss.row_losses(np.stack([outputs, outputs + moves]), self.y)
        return after - before


@dataclass(frozen=True, eq=False, repr=False)
class Influence(Result):
    """`scores[t, i]` is the change in test row t's loss if row i is removed or added. The penalty nw stays as it is.

    After removal, a positive score means that the row was helping. The other arrays are computed when first read.
    """

    scores: np.ndarray
    change: str  # "removal" or "addition"
    order: int
    damping: float
    index: np.ndarray  # where each column's row stands in the data that it came from
    _damping: Damping
    _model: tuple[Curvature, _Changes] | None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy holds numbers alone, since a model may be large, or made of local functions."""
        return vars(self) | {"self_influence": self.self_influence, "_model": None}

    def _computing(self, name: str) -> tuple[Curvature, _Changes]:
        if self._model is None:
            raise InputError(f"This influence was pickled or copied without its model. Read .{name} before that.")
        return self._model

    @cached_property
    def self_influence(self) -> np.ndarray:
        """(n,): the change in each row's own loss."""
        return self._computing("self_influence")[1].own_scores()

    @cached_property
    def parameters(self) -> np.ndarray:
        """(n, p): the change in the parameters. For addition to first order, n times it is the influence function."""
        changes = self._computing("parameters")[1]
        rows = changes.rows
        NUMPY.require(
            1.0 * len(rows) * rows.size, f"The influence of {len(rows):,} rows on every parameter", "Use scores."
        )
        parameters = np.empty((len(rows), rows.size))
        for span, solved in changes.inverse.solved_rows(changes.pulled):
            parameters[span] = solved.T
        return parameters

    @cached_property
    def covariance(self) -> np.ndarray:
        """(p, p): the parameters' asymptotic covariance (H + wI)⁻¹·Cov(∇ℓ)·(H + wI)⁻¹/n, from the training rows."""
        curvature, changes = self._computing("covariance")
        curvature.linearization.require_square(5, "The covariance")
        mean = curvature.gradient() - curvature.penalties * curvature.linearization.parameters
        scatter = len(curvature.outputs) * (curvature.matrix("gradient-covariance") - np.outer(mean, mean))
        return changes.inverse.solve(changes.inverse.solve(scatter).T)

    def sentences(self) -> list[str]:
        (tests, rows), totals = self.scores.shape, self.scores.mean(axis=0)
        verb, order = "Removing" if self.change == "removal" else "Adding", ("first", "second")[self.order - 1]
        return [
            f"Influence of the {self.change} of each of {rows:,} rows on {tests:,} losses, to {order} order. "
            + self._damping.sentence(),
            f"{verb} row {self.index[totals.argmin()]} changes their mean by {totals.min():+.3g} at best, "
            f"and {verb.lower()} row {self.index[totals.argmax()]} by {totals.max():+.3g} at worst.",
        ]


def row_influence(
    curvature: Curvature, test: HeldOut, added: HeldOut | None, order: int, damping: Damping | None, kind: str
) -> Influence:
    """The influence of removing each training row, or of adding each of the `added` rows."""
    loss, (rows, y) = curvature.loss, added or (curvature.linearization, curvature.y)
    what = f"The influence of {len(rows):,} rows on {len(test[0]):,} losses"
    NUMPY.require(1.0 * len(rows) * len(test[0]), what, "Pass fewer test rows.")
    damping = damping or default_damping(curvature, kind)
    inverse, pulls = inverse_of(curvature, damping.value, kind), loss.gradients(rows.outputs, y) * (-1 if added else 1)
    if order == 2 and added:
        system = np.eye(pulls.shape[1]) + loss.hessians(rows.outputs, y) @ inverse.forms(rows)
        pulls = np.linalg.solve(system, pulls[:, :, None])[:, :, 0]
    elif order == 2:
        pulls = pulls + inverse.system.weigh(formula_moves(curvature, inverse, None))
    changes = _Changes(inverse, loss, rows, y, pulls, order)
    is_new = rows is not curvature.linearization
    return Influence(
        changes.scores(*test),
        "addition" if added else "removal",
        order,
        damping.value,
        np.arange(len(rows)) if is_new or curvature.index is None else curvature.index,
        damping,
        (curvature, changes),
        warnings=(*minimum_warnings(curvature), *_inverse_warnings(changes, is_new)),
    )


def _inverse_warnings(changes: _Changes, new_rows: bool) -> list[str]:
    inverse = changes.inverse
    if not isinstance(inverse, LeastSquares | OnRange):
        return []
    warnings = []
    if isinstance(inverse, OnRange) and (inverse.values < 0).any():
        warnings.append("The damped Hessian has negative eigenvalues, so signs may be wrong. Raise damping=.")
    is_square = isinstance(inverse, LeastSquares) or inverse.is_gauss_newton
    if is_square and np.median(inverse.leverage()) > HIGH_LEVERAGE * changes.pulls.shape[1]:
        if new_rows and not inverse.system.ridge:
            warnings.append("With no penalty, the part of a new row that the training rows do not span is left out.")
        elif changes.order == 1:
            warnings.append("The fit nearly interpolates, so first-order scores are far too small. Use order=2.")
    return warnings
