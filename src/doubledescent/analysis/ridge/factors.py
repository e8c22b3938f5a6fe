"""One factorisation Z = U·diag(s)·Vᵀ, on the smaller side, that serves every penalty and every target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doubledescent.analysis.ridge.design import Design, require_room
from doubledescent.analysis.spectrum import EPSILON
from doubledescent.errors import InputError

# A Gram matrix loses as many digits as its condition number has. Results are redone by an SVD beyond this one.
EXACT_CONDITION = 1e6
# Eigenvalues this far below the largest cannot be told from zero without looking at Z itself.
GRAM_RESOLUTION = 1e-11


@dataclass(frozen=True, eq=False)
class Factors:
    """The r non-zero directions of a design. A singular value is zero below max(n, d)·ε times the largest."""

    design: Design
    eigenvalues: np.ndarray  # (r,) the s², in any order
    left: np.ndarray  # (n, r) U
    right: np.ndarray | None  # (d, r) V; None where it is larger than U and was not needed
    from_gram: bool

    @cached_property
    def components(self) -> np.ndarray:
        """(r, K) Uᵀy."""
        return self.left.T @ self.design.targets

    @property
    def spare_rows(self) -> int:
        """The dimension that neither the features nor the intercept reach. At 0 the fit can interpolate."""
        return len(self.left) - len(self.eigenvalues) - self.design.intercept

    @cached_property
    def unreached(self) -> np.ndarray:
        """(n, K) the least-squares residuals."""
        if self.spare_rows == 0:
            return np.zeros_like(self.design.targets)
        return self.project_out(self.design.targets - self.left @ self.components)

    def project_out(self, vectors: np.ndarray) -> np.ndarray:
        """The part of (n, j) vectors that neither the features nor the intercept reach."""
        constant = self.design.constant
        return vectors - self.left @ (self.left.T @ vectors) - np.outer(constant, constant @ vectors)

    def resolves(self, penalty: float, condition: float = EXACT_CONDITION) -> bool:
        """Whether results at this penalty and above lose at most a factor `condition` in accuracy."""
        if not self.from_gram or not self.eigenvalues.size:
            return True
        return bool(self.eigenvalues.max() <= condition * (self.eigenvalues.min() + penalty))

    def residual_shares(self, penalties: np.ndarray) -> np.ndarray:
        """(L, r) the share λ/(s² + λ) of each component that ridge leaves unfitted."""
        return penalties[:, None] / (self.eigenvalues + penalties[:, None])

    def squared_residuals(self, penalties: np.ndarray) -> np.ndarray:
        """(L, K) summed over the training rows."""
        return self.residual_shares(penalties) ** 2 @ self.components**2 + np.square(self.unreached).sum(axis=0)

    def effective_parameters(self, penalties: np.ndarray) -> np.ndarray:
        """(L,) the trace of the hat matrix: Σ s²/(s² + λ), plus one for an intercept."""
        return (self.eigenvalues / (self.eigenvalues + penalties[:, None])).sum(axis=1) + self.design.intercept

    def solve(self, penalty: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ridge's (d, K) coefficients and (K,) intercepts, for one penalty or one per target."""
        return self.filtered(1 / (self.eigenvalues[:, None] + penalty))

    def filtered(self, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients V·(s·gains·Uᵀy) and their intercepts. `gains` is (..., r, 1) or (..., r, K)."""
        dual = gains * self.components
        if self.right is not None:
            coef = self.right @ (np.sqrt(self.eigenvalues)[:, None] * dual)
        else:
            stacked = np.moveaxis(self.left @ dual, -2, 0)
            product = self.design.transpose_times(stacked.reshape(len(stacked), -1))
            coef = np.moveaxis(product.reshape(-1, *stacked.shape[1:]), 0, -2)
        return coef, self.design.target_mean - self.design.mean @ coef


def factorize(design: Design, penalty: float = 0.0) -> Factors:
    """Factors that are accurate for every penalty from `penalty` up. It takes O(n·d·min(n, d)) time."""
    factors = quick_factors(design)
    return factors if factors.resolves(penalty) else svd_factors(design)


def quick_factors(design: Design) -> Factors:
    """Factors from the smaller Gram matrix wherever it shows every direction. Check them with `resolves`."""
    n, d = design.X.shape
    if n * d * min(n, d) < 1e6:
        return svd_factors(design)
    gram = _finite(design.gram())
    return (_tall_factors(design, gram) if n > d else _wide_factors(design, gram)) or svd_factors(design)


def svd_factors(design: Design) -> Factors:
    """Factors that resolve singular values down to rounding error."""
    n, d = design.X.shape
    require_room(n, d, 4 * n * d + 5 * min(n, d) ** 2)
    left, values, right = np.linalg.svd(design.block(), full_matrices=False)
    rank = min(int((values > rank_tolerance(design) * values[0]).sum()), n - design.intercept)
    with np.errstate(over="ignore"):
        eigenvalues = _finite(values[:rank] ** 2)
    return Factors(design, eigenvalues, left[:, :rank], right[:rank].T, from_gram=False)


def _tall_factors(design: Design, gram: np.ndarray) -> Factors | None:
    eigenvalues, vectors = np.linalg.eigh(gram)
    small = int((eigenvalues <= GRAM_RESOLUTION * eigenvalues[-1]).sum())
    if small and not _vanishes(design.times(vectors[:, :small]), design, eigenvalues[-1]):
        return None
    eigenvalues, right = eigenvalues[small:], vectors[:, small:]
    return Factors(design, eigenvalues, design.times(right / np.sqrt(eigenvalues)), right, from_gram=True)


def _wide_factors(design: Design, gram: np.ndarray) -> Factors | None:
    if design.intercept:
        # Centring gave the constant direction the eigenvalue 0. Moved below zero, it sorts first and is dropped.
        gram -= np.outer(design.constant * gram.diagonal().mean(), design.constant)
    eigenvalues, vectors = np.linalg.eigh(gram)
    small = int((eigenvalues <= GRAM_RESOLUTION * eigenvalues[-1]).sum())
    doubtful = vectors[:, int(design.intercept) : small]
    if doubtful.size and not _vanishes(design.transpose_times(doubtful), design, eigenvalues[-1]):
        return None
    return Factors(design, eigenvalues[small:], vectors[:, small:], None, from_gram=True)


def _vanishes(images: np.ndarray, design: Design, largest: float) -> bool:
    """Whether Z maps these directions to zero, as it does those of repeated rows or dependent columns."""
    return bool(np.square(images).sum(axis=0).max() <= rank_tolerance(design) ** 2 * largest)


def rank_tolerance(design: Design) -> float:
    return max(design.X.shape) * EPSILON


def _finite(squares: np.ndarray) -> np.ndarray:
    if not np.isfinite(squares.sum()):
        raise InputError("X holds values so large that their squares overflow. Rescale its columns.")
    return squares
