"""Ridge on the first m columns of one feature matrix, for rising m, sharing the work between them.

While m is below the number of rows, one triangular factor serves every m: its leading block is the factor of the
first m columns. From there on the n × n kernel grows by the new columns, and each m takes one Cholesky factor.
Where columns or rows are dependent, a triangular factor does not exist, and the spectral route takes over.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from doubledescent.analysis import lapack
from doubledescent.analysis.backend import NUMPY
from doubledescent.analysis.ridge.design import Design

# Limits on tr(G)·tr(G⁻¹), which is above G's condition number. Cholesky loses all of its digits, and QR half.
_CHOLESKY_CONDITION, _QR_CONDITION = 1e9, 1e16
# 1 − leverage is a difference, which keeps too few digits below this.
_LEAST_SLACK = 1e-5
_ROUNDING = 1e-9  # in the entries of the hat matrix


@dataclass(frozen=True, eq=False)
class Solution:
    coef: np.ndarray  # (m, K)
    residuals: np.ndarray | None  # (n, K) of leaving each row out


class NestedRidge:
    """Ask for widths in rising order. The intercept is fitted and is not penalised.

    The features are centred in place, so every intercept is one for centred rows.
    Symmetric and triangular matrices are held as their lower triangles, with zeros above.
    """

    def __init__(self, features: np.ndarray, targets: np.ndarray, widths: Collection[int], leaves_out: bool) -> None:
        design, self.rows, self.leaves_out = Design.of(features, targets), len(features), leaves_out
        self.mean, self.whole, self.centred = design.mean, design.centred_in_place(), features
        # A unit that no training row switches on has the coefficient 0, and would leave the factor singular.
        self.live = np.flatnonzero(self.centred.any(axis=0))
        narrow = self.centred[:, : max((width for width in widths if not self._interpolates(width)), default=0)]
        self.covariance = narrow.T @ narrow
        self._kernel, self._kernel_width = np.zeros((0, 0)), 0
        self._narrow_factors: dict[float, tuple[np.ndarray, np.ndarray | None]] = {}

    def design(self, width: int) -> Design:
        """The design of the first columns, for the spectral route."""
        if width >= self.rows:
            return self.whole.first_columns(width, NUMPY.mirror(self._lower_kernel(width).copy()))
        return self.whole.first_columns(width, None if self._interpolates(width) else self.covariance[:width, :width])

    def _lower_kernel(self, width: int) -> np.ndarray:
        if not self._kernel_width:
            self._kernel = np.zeros((self.rows, self.rows))
        if width > self._kernel_width:
            lapack.add_gram(self._kernel, self.centred[:, self._kernel_width : width])
            self._kernel_width = width
        return self._kernel

    def solve(self, width: int, penalty: float) -> Solution | None:
        """None where the spectral route is needed."""
        return (self._solve_wide if self._interpolates(width) else self._solve_narrow)(width, penalty)

    def _live_count(self, width: int) -> int:
        return int(np.searchsorted(self.live, width))

    def _interpolates(self, width: int) -> bool:
        return self._live_count(width) >= self.rows - 1

    def _solve_narrow(self, width: int, penalty: float) -> Solution | None:
        if penalty not in self._narrow_factors:
            self._narrow_factors = {penalty: self._factor_narrow(penalty)}
        count, (inverse, basis) = self._live_count(width), self._narrow_factors[penalty]
        if not 0 < count <= len(inverse):
            return None
        inverse, targets = inverse[:count, :count].T, self.whole.targets
        coef, live = np.zeros((width, targets.shape[1])), self.live[:count]
        if basis is None:
            for _ in range(2):  # the second pass wins back the digits that the normal equations lose
                slopes = self.centred[:, :width].T @ (targets - self.centred[:, :width] @ coef) - penalty * coef
                coef[live] += inverse @ (inverse.T @ slopes[live])
            return Solution(coef, None)
        basis = basis[:, :count]
        components = basis.T @ targets
        coef[live] = live_coef = inverse @ components
        slack = 1 - 1 / self.rows - np.einsum("ij,ij->i", basis, basis)
        residuals = (targets - basis @ components) / np.maximum(slack, _LEAST_SLACK)[:, None]
        if (pinned := np.flatnonzero(slack < _LEAST_SLACK)).size:
            outside = basis @ basis[pinned].T + 1 / self.rows
            outside[pinned, np.arange(len(pinned))] -= 1
            if penalty or np.abs(outside).max() > _ROUNDING:
                return None
            # Each of these rows alone determines a direction, which the minimum-norm fit without it leaves at zero.
            directions = inverse @ basis[pinned].T
            residuals[pinned] = directions.T @ live_coef / np.square(directions).sum(axis=0)[:, None]
        return Solution(coef, residuals)

    def _factor_narrow(self, penalty: float) -> tuple[np.ndarray, np.ndarray | None]:
        """L⁻¹ for the live columns Z of the narrow widths, or for none if they are dependent, and Z·L⁻ᵀ if needed."""
        live = self.live[: self._live_count(len(self.covariance))]
        gram = np.tril(_columns(self.covariance[live], live))
        inverse = _inverse_root(gram, penalty, lambda: _columns(self.centred, live)) if live.size else None
        if inverse is None:
            return np.zeros((0, 0)), None
        return inverse, lapack.triangular_product(_columns(self.centred, live), inverse) if self.leaves_out else None

    def _solve_wide(self, width: int, penalty: float) -> Solution | None:
        kernel, columns = self._lower_kernel(width), self.centred[:, :width]
        # Centring leaves the kernel singular along the constant. It is lifted there, and projected out afterwards.
        lift, lifted = np.full((self.rows, 1), np.sqrt(kernel.diagonal().mean() / self.rows)), kernel.copy()
        lapack.add_gram(lifted, lift)
        inverse = _inverse_root(lifted, penalty, lambda: np.hstack([columns, lift]).T)
        if inverse is None:
            return None
        inverse -= inverse.mean(axis=1, keepdims=True)
        dual = inverse.T @ (inverse @ self.whole.targets)
        return Solution((dual.T @ columns).T, dual / np.einsum("ij,ij->j", inverse, inverse)[:, None])


def _columns(matrix: np.ndarray, rising: np.ndarray) -> np.ndarray:
    """A C-ordered copy. Most often no column is skipped, and a slice is then several times as fast."""
    gapless = not rising.size or rising[-1] == len(rising) - 1
    return matrix[:, : len(rising)].copy() if gapless else matrix.take(rising, axis=1)


def _inverse_root(lower: np.ndarray, penalty: float, source: Callable[[], np.ndarray]) -> np.ndarray | None:
    """L⁻¹, where LLᵀ = AᵀA + penalty·I. `lower` holds AᵀA and is overwritten, and `source()` gives A."""
    lower.flat[:: len(lower) + 1] += penalty
    trace = lower.trace()
    with suppress(np.linalg.LinAlgError), np.errstate(over="ignore"):
        inverse = lapack.triangular_inverse(lapack.cholesky(lower))
        if trace * np.vdot(inverse, inverse) <= _CHOLESKY_CONDITION:
            return inverse
        stacked = np.vstack([source(), np.sqrt(penalty) * np.eye(len(lower))]) if penalty else source()
        inverse = lapack.triangular_inverse(np.ascontiguousarray(np.transpose(np.linalg.qr(stacked, mode="r"))))
        if trace * np.vdot(inverse, inverse) <= _QR_CONDITION:
            return inverse
    return None
