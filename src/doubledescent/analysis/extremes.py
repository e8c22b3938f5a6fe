"""Rank, λ_r and λ_max without the eigenvalues between them, at a quarter of the arithmetic.

Lanczos iteration gives λ_max, and so the tolerance τ. One LDLᵀ factorisation of G − τI counts the eigenvalues above
τ exactly, and the largest eigenvalue of its inverse is 1/(λ_r − τ).
"""

from contextlib import suppress

import numpy as np
from scipy.sparse.linalg import ArpackNoConvergence

from doubledescent.analysis import lapack
from doubledescent.analysis.lanczos import top_eigenvalue
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.spectra import gram_spectrum, resolution_of, smaller_gram, whitened
from doubledescent.analysis.spectrum import Extremes, gap_warnings
from doubledescent.losses import Loss

WORTHWHILE_SIZE = 500  # below this, all eigenvalues cost no more
# Eigenvalues below a shift σ become −1/σ in the inverse, and their rounding errors swamp a λ_r much further up than
# this. The factor grows with σ/τ, so from the second shift, a share of λ_max, the whole spectrum is in sight.
WIDEST_GAP, SECOND_SHIFT = 1e3, 1e-9


def gauss_newton_extremes(linearization: Linearization, loss: Loss, y: np.ndarray, project: bool = False) -> Extremes:
    """The rank, tolerance, λ_r and λ_max of `gauss_newton_spectrum`, by a faster route where there is one."""
    root = whitened(linearization, loss, y, project)
    with suppress(ArpackNoConvergence):
        if gram := _Gram.of(root):
            # Squared loss has no saturated rows, so past the threshold the sample side is as a rule definite.
            likely_definite = loss.constant_hessian is not None and root.outputs.size < len(root.columns)
            if found := gram.extremes(likely_definite):
                return found
    return gram_spectrum(root)


def gauss_newton_rank(linearization: Linearization, loss: Loss, y: np.ndarray, project: bool = False) -> int:
    """The rank alone."""
    root = whitened(linearization, loss, y, project)
    with suppress(ArpackNoConvergence):
        if gram := _Gram.of(root):
            return lapack.IndefiniteFactor(gram.shifted(gram.tolerance)).positive
    return gram_spectrum(root).rank


class _Gram:
    """The smaller Gram matrix of a Jacobian, not yet divided by the number of rows."""

    @classmethod
    def of(cls, root: Linearization) -> "_Gram | None":
        """None where all eigenvalues come as cheaply."""
        small = min(root.outputs.size, len(root.columns)) < WORTHWHILE_SIZE
        if small or not root.backend.in_main_memory or root.kronecker() is not None:
            return None
        lower = np.ascontiguousarray(root.backend.numpy(smaller_gram(root)))
        return cls(root, lower) if len(lower) else None

    def __init__(self, root: Linearization, lower: np.ndarray) -> None:
        self.root, self.lower = root, lower
        self.largest = top_eigenvalue(lambda v: lapack.symmetric_product(lower, v), len(lower), 1e-7, restarts=30)
        self.tolerance = resolution_of(root) * self.largest

    def shifted(self, shift: float) -> np.ndarray:
        lower = self.lower.copy()
        lower.flat[:: len(lower) + 1] -= shift
        return lower

    def extremes(self, likely_definite: bool) -> Extremes | None:
        factor: lapack.DefiniteFactor | lapack.IndefiniteFactor | None = None
        if likely_definite:
            with suppress(np.linalg.LinAlgError):
                factor = lapack.DefiniteFactor(self.shifted(self.tolerance))
        factor = factor or lapack.IndefiniteFactor(self.shifted(self.tolerance))
        rank, smallest = factor.positive, self._next_above(self.tolerance, factor)
        if smallest is None:
            del factor
            factor = lapack.IndefiniteFactor(self.shifted(shift := SECOND_SHIFT * self.largest))
            if factor.positive != rank or (smallest := self._next_above(shift, factor)) is None:
                return None
        tolerance, smallest, largest = (value / len(self.root) for value in (self.tolerance, smallest, self.largest))
        warnings = gap_warnings(smallest, tolerance)
        return Extremes("gauss-newton", self.root.size, rank, tolerance, smallest, largest, warnings=warnings)

    def _next_above(self, shift: float, factor: lapack.DefiniteFactor | lapack.IndefiniteFactor) -> float | None:
        """The lowest eigenvalue above the shift of this factor, or None if it is out of sight."""
        if factor.singular:
            return None
        definite = factor.positive == len(self.lower)
        try:
            inverse = top_eigenvalue(factor.solve, len(self.lower), 1e-5, restarts=30 if definite else 4)
        except ArpackNoConvergence:
            return None
        return shift + 1 / inverse if definite or inverse * WIDEST_GAP * shift**2 >= self.tolerance else None
