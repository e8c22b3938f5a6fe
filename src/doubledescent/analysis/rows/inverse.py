"""The inverse of M = Σᵢ JᵢᵀΛᵢJᵢ + nw·I, the Hessian of the summed objective, and what it says of a left-out row.

With Sᵢ = JᵢM⁻¹Jᵢᵀ and Λᵢ = FᵢᵀFᵢ, one Newton step without row i moves its outputs by

    Sᵢ(I − ΛᵢSᵢ)⁻¹gᵢ = Sᵢgᵢ + BᵢQᵢ⁻¹Bᵢᵀgᵢ,  where Bᵢ = SᵢFᵢᵀ and Qᵢ = I − FᵢSᵢFᵢᵀ.

The second form lets a subclass supply Q without the subtraction, which cancels near interpolation.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from doubledescent.analysis.backend import CHUNK, spans
from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.ties import equal_groups

_SINGULAR = 1e-13  # keeps Q invertible where a row alone determines a parameter


@dataclass(frozen=True, eq=False)
class System:
    """The parts of M. `ridge` is nw, which the parameters in the (p,) mask `free` are spared."""

    linearization: Linearization
    factors: np.ndarray  # (n, R, K), or (1, R, K) if all rows share them
    ridge: float
    free: np.ndarray

    @classmethod
    def of(cls, curvature: Curvature, damping: float = 0.0) -> Self:
        linearization, loss = curvature.linearization, curvature.loss
        if loss.constant_hessian is None:
            factors = loss.factors(curvature.outputs, curvature.y)
        else:
            factors = np.sqrt(loss.constant_hessian) * np.eye(curvature.outputs.shape[1])[None]
        free = np.zeros(linearization.size, dtype=bool) if curvature.unpenalised is None else curvature.unpenalised
        return cls(linearization, factors, len(linearization) * (curvature.weight_decay + damping), free)

    @cached_property
    def root(self) -> Linearization:
        """W, with the Jacobians FᵢJᵢ."""
        return self.linearization.mix(self.factors)

    @property
    def ridges(self) -> np.ndarray:
        """(p,): each parameter's penalty."""
        return np.where(self.free, 0.0, self.ridge)

    def take(self, rows: np.ndarray) -> Self:
        """The system of some rows, with the same penalty."""
        factors = self.factors if len(self.factors) == 1 else self.factors[rows]
        return replace(self, linearization=self.linearization.take(rows), factors=factors)

    def weigh(self, moves: np.ndarray) -> np.ndarray:
        """Λᵢ times each row of the (n, K) moves."""
        return (self.factors.mT @ (self.factors @ moves[:, :, None]))[:, :, 0]

    def group_factors(self, rows: np.ndarray) -> np.ndarray:
        """(G, mR, mK) block-diagonal factors of (G, m) rows."""
        (count, size), (_, inner, outputs) = rows.shape, self.factors.shape
        blocks = np.zeros((count, size, inner, size, outputs))
        own = np.arange(size)
        blocks[:, own, :, own] = self.factors if len(self.factors) == 1 else self.factors[rows.T]
        return blocks.reshape(count, size * inner, size * outputs)


class Inverse(ABC):
    """M⁻¹, or its pseudo-inverse where M is singular."""

    is_gauss_newton = True

    def __init__(self, system: System) -> None:
        self.system = system

    @abstractmethod
    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """M⁻¹ times (p, m) vectors."""

    def forms(self, rows: Linearization) -> np.ndarray:
        """(n′, K, K): S of any rows of the same model."""
        count = rows.outputs.shape[1]
        return np.concatenate([self._joint_forms(part, 1) for _, part in rows.chunks(count * rows.size)])

    def products(self, many: Linearization, few: Linearization) -> np.ndarray:
        """(n′, n″): zᵀM⁻¹z′ for the Jacobians of two sets of rows with one output each. It solves for the second."""
        products = np.empty((len(many), len(few)))
        for span, solved in self.solved_rows(few):
            products[:, span] = many.jvp(solved)[:, 0]
        return products

    def solved_rows(self, rows: Linearization) -> Iterator[tuple[slice, np.ndarray]]:
        """For rows with one output each: some at a time, and M⁻¹ times their Jacobians, as (p, m)."""
        for span in spans(len(rows), max(4 * CHUNK / rows.size, 16)):
            yield span, self.solve(rows.take(span).jacobian()[:, 0].T)

    @cached_property
    def own_forms(self) -> np.ndarray:
        return self.forms(self.system.linearization)

    def leverage(self) -> np.ndarray:
        """(n,): tr(ΛᵢSᵢ), between 0 and K."""
        factors = self.system.factors
        return ((factors @ self.own_forms) * factors).sum(axis=(1, 2))

    def left_out_moves(self, gradients: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """(n, K): how one Newton step without each row, or without its group, moves that row's outputs."""
        moves = np.empty_like(gradients)
        for rows in equal_groups(groups, len(gradients)):
            for span in spans(len(rows), CHUNK / self._numbers_per_group(rows.shape[1])):
                some = rows[span]
                moves[some.ravel()] = self._moves(some, gradients[some]).reshape(some.size, -1)
        return moves

    def _numbers_per_group(self, size: int) -> float:
        width = size * self.system.factors.shape[2]
        return width * (width if size == 1 else max(width, self.system.linearization.size))

    def _moves(self, rows: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The moves of (G, m) rows with (G, m, K) gradients, in any shape that keeps their order."""
        linearization = self.system.linearization
        if self.is_gauss_newton and rows.shape[1] > 1 and gradients[0].size > max(linearization.size, 100):
            return np.stack([self._refactored_moves(*pair) for pair in zip(rows, gradients, strict=True)])
        if rows.shape[1] == 1:
            forms = self.own_forms[rows[:, 0]]
        else:
            forms = self._joint_forms(linearization.take(rows.ravel()), rows.shape[1])
        factors, stacked = self.system.group_factors(rows), gradients.reshape(len(rows), -1, 1)
        crossed = forms @ factors.mT
        unexplained = (1 + _SINGULAR) * np.eye(factors.shape[1]) - factors @ crossed
        return forms @ stacked + second_order_moves(crossed, unexplained, stacked)

    def _joint_forms(self, rows: Linearization, size: int) -> np.ndarray:
        """(G, mK, mK) for consecutive groups of m = `size` rows."""
        jacobian = rows.jacobian().reshape(-1, rows.size)
        shape = (len(rows) // size, -1, rows.size)
        return jacobian.reshape(shape) @ self.solve(jacobian.T).T.reshape(shape).mT

    def _refactored_moves(self, rows: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """For a group with more outputs than the model has parameters, inverting the others' M is the smaller job."""
        from doubledescent.analysis.rows.inverses import invert

        linearization = self.system.linearization
        group, others = linearization.take(rows), np.delete(np.arange(len(linearization)), rows)
        return group.jvp(invert(self.system.take(others)).solve(group.vjp(gradients)[:, None])[:, 0])


def second_order_moves(crossed: np.ndarray, unexplained: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """B·Q⁻¹·Bᵀg, for stacks of each."""
    return crossed @ np.linalg.solve(unexplained, crossed.mT @ gradients)
