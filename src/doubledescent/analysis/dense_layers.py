"""A dense layer's Jacobian, kept factored: row i's is Bᵢ ⊗ aᵢᵀ, for its input a and B = ∂f/∂(its output)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from doubledescent.analysis.backend import CHUNK, Array, Backend, spans
from doubledescent.analysis.blocks import Block

STRIPE = 192  # kernel rows made at once, so that they are still in cache when they are scaled


@dataclass(frozen=True, eq=False)
class DenseBlock(Block):
    """Parameters are ordered as a (units, d) matrix. A bias is a column of ones among the inputs."""

    backend: Backend
    columns: np.ndarray
    inputs: Array  # (n, d)
    sensitivities: Array  # (n, K, units), or (1, K, units) if all rows share them

    @property
    def units(self) -> int:
        return self.sensitivities.shape[2]

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, inputs=self.inputs[rows], sensitivities=rows_of(self.sensitivities, rows))

    def mix(self, factors: Array) -> Self:
        return replace(self, sensitivities=factors @ self.sensitivities)

    def restrict(self, keep: np.ndarray, columns: np.ndarray) -> Self:
        return replace(self, columns=columns, inputs=self.inputs[:, np.flatnonzero(keep[: self.inputs.shape[1]])])

    def jacobian(self) -> Array:
        products = self.sensitivities[:, :, :, None] * self.inputs[:, None, None, :]
        return products.reshape(*products.shape[:2], len(self.columns))

    def jvp(self, vectors: Array) -> Array:
        (rows, inputs), count = self.inputs.shape, vectors.shape[1]
        weights = vectors.reshape(self.units, inputs, count).swapaxes(0, 1).reshape(inputs, -1)
        moved = self.backend.zeros(rows, self.sensitivities.shape[1], count)
        for span in spans(rows, max(CHUNK / weights.shape[1], 64)):
            changes = (self.inputs[span] @ weights).reshape(-1, self.units, count)
            moved[span] = rows_of(self.sensitivities, span) @ changes
        return moved

    def vjp(self, cotangents: Array) -> Array:
        (rows, inputs), count = self.inputs.shape, cotangents.shape[2]
        total = self.backend.zeros(self.units, inputs, count)
        for some in spans(count, max(CHUNK / (rows * self.units), 64)):
            for span in spans(rows, max(CHUNK / (self.units * (some.stop - some.start)), inputs)):
                pulled = rows_of(self.sensitivities, span).mT @ cotangents[span, :, some]
                summed = self.inputs[span].T @ pulled.reshape(len(pulled), -1)
                total[:, :, some] += summed.reshape(inputs, self.units, -1).swapaxes(0, 1)
        return total.reshape(-1, count)

    def row_kernels(self) -> Array:
        lengths = self.backend.xp.einsum("id,id->i", self.inputs, self.inputs)
        return lengths[:, None, None] * (self.sensitivities @ self.sensitivities.mT)

    def add_kernel(self, total: Array, other: Self | None) -> None:
        """Block (i, j) is (aᵢ·aⱼ)·BᵢBⱼᵀ."""
        right = self if other is None else other
        count, right_count = self.sensitivities.shape[1], right.sensitivities.shape[1]
        flat, right_flat = self._stacked(), right._stacked()
        owners = np.arange(len(right_flat)) // right_count
        for span in spans(len(self.inputs), STRIPE / count):
            stop = span.stop if other is None else len(right.inputs)
            stripe, width = slice(span.start * count, span.stop * count), stop * right_count
            tile = (flat[stripe] @ right_flat[:width].T).reshape(-1, count, width)
            tile *= (self.inputs[span] @ right.inputs[:stop].T)[:, None, owners[:width]]
            total[stripe, :width] += tile.reshape(-1, width)

    def _stacked(self) -> Array:
        shape = (len(self.inputs), *self.sensitivities.shape[1:])
        return self.backend.xp.broadcast_to(self.sensitivities, shape).reshape(-1, self.units)


def rows_of(matrices: Array, rows: np.ndarray | slice) -> Array:
    """Some rows' matrices, from one per row or from the single one that all rows share."""
    return matrices if len(matrices) == 1 else matrices[rows]


def block_spans(blocks: Sequence[Block]) -> list[slice]:
    """Where each block's parameters stand when the blocks are laid end to end."""
    return [slice(*ends) for ends in pairwise(accumulate((len(block.columns) for block in blocks), initial=0))]


def add_moment(total: Array, blocks: Sequence[DenseBlock]) -> None:
    """Add the lower triangle of Σ JᵢᵀJᵢ, in the blocks' own order, at 1/K of the cost of forming J."""
    for _, left, right, place in _pairs(blocks):
        add_kronecker_sum(total[place], left.sensitivities.mT @ right.sensitivities, left, right)


def add_kronecker_sum(total: Array, couplings: Array, left: DenseBlock, right: DenseBlock) -> None:
    """Add Σᵢ Cᵢ ⊗ aᵢa′ᵢᵀ, for (n, units, units′) couplings. A block paired with itself gets its lower triangle."""
    rows, inputs = left.inputs.shape
    shared = left.inputs.T @ right.inputs if len(couplings) == 1 else None
    for unit in range(left.units):
        weights = couplings[:, unit, : unit + 1 if left is right else None, None]
        if shared is None:
            stripe = left.inputs.T @ (weights * right.inputs[:, None, :]).reshape(rows, -1)
        else:
            stripe = (weights * shared[:, None, :]).reshape(inputs, -1)
        total[unit * inputs : (unit + 1) * inputs, : stripe.shape[1]] += stripe


def add_input_moves(total: Array, errors: Array, moves: Array, earlier: DenseBlock) -> None:
    """Add Σᵢ δᵢ ⊗ ∂aᵢ/∂z′ᵢ ⊗ a′ᵢᵀ: how a layer's gradient Σᵢ δᵢ ⊗ aᵢ changes as an earlier layer moves its inputs.

    `errors` is (n, units) and `moves` is (n, d, units′). A bias has no input to move, and its rows are left alone.
    """
    stride = len(total) // errors.shape[1]
    for column in range(moves.shape[1]):
        total[column::stride] += errors.T @ (moves[:, column, :, None] * earlier.inputs[:, None, :]).reshape(
            len(moves), -1
        )


def add_quadratic_forms(total: Array, blocks: Sequence[DenseBlock], matrix: Array) -> None:
    """Add JᵢMJᵢᵀ to (n, K, K), for a symmetric M in the blocks' own order, at 1/2K of the cost of forming JM."""
    for span, left, right, place in _pairs(blocks):
        rows, inputs = left.inputs.shape
        forms = left.backend.zeros(rows, left.units, right.units)
        for unit in range(left.units):
            others = unit + 1 if left is right else right.units
            stripe = matrix[place][unit * inputs : (unit + 1) * inputs, : others * right.inputs.shape[1]]
            halves = (left.inputs @ stripe).reshape(rows, others, -1)
            forms[:, unit, :others] = (halves @ right.inputs[:, :, None])[:, :, 0]
            if left is right:
                forms[:, unit, unit] /= 2  # the transpose below counts the diagonal again
        half = left.sensitivities @ forms @ right.sensitivities.mT
        total[span] += half + half.mT


def _pairs(blocks: Sequence[DenseBlock]) -> Iterator[tuple[slice, DenseBlock, DenseBlock, tuple[slice, slice]]]:
    """For each chunk of rows, each pair of blocks on or below the diagonal, and its place in a p × p matrix."""
    places = block_spans(blocks)
    widest = max(max(len(block.columns), block.units**2 / 4) for block in blocks)
    for span in spans(len(blocks[0].inputs), max(CHUNK / widest, 32)):
        parts = [block.take(span) for block in blocks]
        for i, left in enumerate(parts):
            for j, right in enumerate(parts[: i + 1]):
                yield span, left, right, (places[i], places[j])
