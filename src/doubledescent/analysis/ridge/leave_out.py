"""Exact residuals of rows, or of whole groups, under the fit that never saw them.

With hat matrix H, the residuals of a left-out set g are (I − H)_gg⁻¹·((I − H)y)_g. Here I − H = P + λ·U·G·Uᵀ, where
G = diag(1/(s² + λ)) and P projects on what the features cannot reach. Where P vanishes (a row that the fit
interpolates) λ cancels from both factors, which gives the minimum-norm limit at λ = 0 with no 0/0.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from doubledescent.analysis.ridge.design import slices
from doubledescent.analysis.ridge.factors import Factors, rank_tolerance
from doubledescent.analysis.spectrum import EPSILON
from doubledescent.analysis.ties import equal_groups


class LeaveOut(ABC):
    """Residuals are those of the weighted problem: √wᵢ times the ones in the targets' units."""

    def __init__(self, factors: Factors) -> None:
        self.factors = factors

    @abstractmethod
    def _blocks(self, penalties: np.ndarray) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """Some rows, and their (rows, L, K) residuals."""

    def residuals(self, penalty: float) -> np.ndarray:
        """(n, K) residuals at one penalty."""
        residuals = np.empty_like(self.factors.design.targets)
        for rows, block in self._blocks(np.array([penalty])):
            residuals[rows] = block[:, 0]
        return residuals

    def errors(self, penalties: np.ndarray) -> np.ndarray:
        """(L, K) weighted mean squared residuals. Leaving out rows takes O(n·r·K) time for each penalty."""
        errors = np.zeros((len(penalties), self.factors.components.shape[1]))
        for some in slices(len(penalties), self.factors.components.size):
            for _, block in self._blocks(penalties[some]):
                errors[some] += np.einsum("ilk,ilk->lk", block, block)
        return errors / self.factors.design.total_weight


def leave_out(factors: Factors, groups: np.ndarray | None = None) -> LeaveOut:
    """`groups` holds an integer code for each row. There must be two rows, or two groups, or more."""
    return LeaveRowOut(factors) if groups is None else LeaveGroupOut(factors, groups)


class LeaveRowOut(LeaveOut):
    def __init__(self, factors: Factors) -> None:
        super().__init__(factors)
        left = factors.left
        shares = 1 - np.einsum("ij,ij->i", left, left) - factors.design.constant**2
        self.shares = _exact_shares(factors, shares, np.arange(len(left))[:, None], np.ones((len(left), 1)))  # Pᵢᵢ
        self.unreached = factors.unreached * (self.shares > 0)[:, None]

    def _blocks(self, penalties: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        left, components = self.factors.left, self.factors.components
        (rank, targets), count = components.shape, len(penalties)
        gains = 1 / (self.factors.eigenvalues[:, None] + penalties)
        duals = (gains[:, :, None] * components[:, None, :]).reshape(rank, count * targets)
        for rows in slices(len(left), 4 * (rank + count * targets), least=256):
            shares = self.shares[rows, None]
            scale = np.where(shares > 0, penalties, 1.0)
            inverse = 1 / (shares + scale * (np.square(left[rows]) @ gains))
            block = (left[rows] @ duals).reshape(-1, count, targets)
            block *= scale[:, :, None]
            block += self.unreached[rows, None, :]
            block *= inverse[:, :, None]
            yield rows, block


@dataclass(frozen=True, eq=False)
class _EqualGroups:
    """G groups of m rows each, in the k = min(m, r + 1) directions E that make P_gg diagonal. Elsewhere P_gg = I."""

    rows: np.ndarray  # (G, m)
    directions: np.ndarray  # (G, m, k) E
    shares: np.ndarray  # (G, k) the diagonal of P_gg
    left: np.ndarray  # (G, k, r) EᵀU
    unreached: np.ndarray  # (G, k, K) EᵀPy
    elsewhere: np.ndarray  # (G, m, K) the part of Py outside E, which no refit changes

    @classmethod
    def of(cls, factors: Factors, rows: np.ndarray) -> "_EqualGroups":
        left, unreached = factors.left[rows], factors.unreached[rows]
        reach = np.concatenate([left, factors.design.constant[rows, None]], axis=2)
        directions, values, _ = np.linalg.svd(reach, full_matrices=False)
        entries = directions.mT.reshape(values.size, -1)
        shares = _exact_shares(factors, 1 - values.ravel() ** 2, rows.repeat(values.shape[1], axis=0), entries)
        shares, inside = shares.reshape(values.shape), directions.mT @ unreached
        elsewhere = unreached - directions @ inside
        return cls(rows, directions, shares, directions.mT @ left, inside * (shares > 0)[:, :, None], elsewhere)

    def residuals(self, factors: Factors, penalty: float) -> np.ndarray:
        scaled = self.left / (factors.eigenvalues + penalty) * np.where(self.shares > 0, penalty, 1.0)[:, :, None]
        system = scaled @ self.left.mT + self.shares[:, :, None] * np.eye(self.shares.shape[1])
        inside = np.linalg.solve(system, self.unreached + scaled @ factors.components)
        return (self.elsewhere + self.directions @ inside).reshape(self.rows.size, -1)


class LeaveGroupOut(LeaveOut):
    def __init__(self, factors: Factors, groups: np.ndarray) -> None:
        super().__init__(factors)
        self.batches = [
            _EqualGroups.of(factors, rows[some])
            for rows in equal_groups(groups, len(groups))
            for some in slices(len(rows), rows.shape[1] * len(factors.eigenvalues))
        ]

    def _blocks(self, penalties: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in self.batches:
            yield batch.rows.ravel(), np.stack([batch.residuals(self.factors, each) for each in penalties], axis=1)


def _exact_shares(factors: Factors, shares: np.ndarray, rows: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """vᵀPv for unit vectors v, each given by its rows and entries. `shares` has them as 1 − vᵀ(I − P)v.

    That difference cancels near zero, so small ones are measured again as ‖Pv‖². One is zero if a refit without v
    would lose a direction, which is when the singular value √(vᵀPv / vᵀ(ZZᵀ)⁺v) falls under the rank tolerance.
    """
    if factors.spare_rows == 0:
        return np.zeros_like(shares)
    shares, doubtful = shares.copy(), np.flatnonzero(shares < 1e-4)
    eigenvalues = factors.eigenvalues
    largest, tolerance = eigenvalues.max(initial=0.0), rank_tolerance(factors.design)
    if factors.from_gram and eigenvalues.size:
        tolerance = max(tolerance, 10 * EPSILON * np.sqrt(largest / eigenvalues.min()))
    for some in slices(len(doubtful), len(factors.left), least=64):
        chosen = doubtful[some]
        vectors = np.zeros((len(factors.left), len(chosen)))
        vectors[rows[chosen], np.arange(len(chosen))[:, None]] = entries[chosen]
        measured = np.square(factors.project_out(vectors)).sum(axis=0)
        noise = tolerance**2 * (1 + (largest / eigenvalues) @ np.square(factors.left.T @ vectors))
        shares[chosen] = np.where(measured > noise, measured, 0.0)
    return shares
