"""The Linearization seam: a model at its parameters on some rows. All analysis is written against it.

n is the number of rows, K of outputs and p of parameters; Jᵢ is row i's K × p Jacobian. Arguments and results are
float64 NumPy arrays, with parameters in the model's own order. The work in between runs on the model's device.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from doubledescent.analysis.backend import CHUNK, NUMPY, Array, Backend, spans
from doubledescent.analysis.blocks import Block
from doubledescent.analysis.dense_layers import DenseBlock, add_moment, add_quadratic_forms, block_spans
from doubledescent.analysis.second_order import Reindexed, SecondOrder


@dataclass(frozen=True, eq=False, repr=False)
class Linearization:
    """Outputs and their derivatives in the parameters. A parameter that no block covers has no effect."""

    outputs: np.ndarray  # (n, K)
    parameters: np.ndarray  # (p,)
    names: dict[str, slice]  # where each parameter tensor stands
    blocks: tuple[Block, ...]
    second_order: SecondOrder | None = None  # None where the outputs are linear in the parameters
    backend: Backend = NUMPY

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def shape(self) -> tuple[int, int]:
        """(n, K)."""
        return len(self.outputs), self.outputs.shape[1]

    @property
    def size(self) -> int:
        """p."""
        return len(self.parameters)

    @property
    def columns(self) -> np.ndarray:
        """The parameters that the blocks cover, in the blocks' order."""
        return np.concatenate([np.zeros(0, dtype=int), *(block.columns for block in self.blocks)])

    @property
    def dense_layers(self) -> list[DenseBlock]:
        """The blocks if every one is a factored dense layer, and otherwise nothing."""
        dense = [block for block in self.blocks if isinstance(block, DenseBlock)]
        return dense if len(dense) == len(self.blocks) else []

    def kronecker(self) -> tuple[np.ndarray, np.ndarray] | None:
        """(A, B) if Jᵢ = B ⊗ aᵢᵀ with the same B on every row, as in a linear model. A is (n, d), B is (K, units).

        `columns.reshape(units, d)` says where each parameter stands.
        """
        dense = self.dense_layers
        if len(dense) != 1 or len(dense[0].sensitivities) != 1:
            return None
        return self.backend.numpy(dense[0].inputs), self.backend.numpy(dense[0].sensitivities[0])

    def take(self, rows: np.ndarray | slice) -> "Linearization":
        """The linearization on some rows, given as a slice, indices or a mask."""
        rows = rows if isinstance(rows, slice) else np.arange(len(self))[rows]

        def scatter(weights: np.ndarray) -> np.ndarray:
            full = np.zeros(self.outputs.shape)
            np.add.at(full, np.arange(len(full))[rows], weights)
            return full

        blocks = tuple(block.take(rows) for block in self.blocks)
        return self._with(outputs=self.outputs[rows], blocks=blocks, second_order=self._reindexed(scatter))

    def chunks(self, numbers_per_row: int) -> Iterator[tuple[slice, "Linearization"]]:
        """The rows in pieces, each small enough for a temporary array of that many numbers a row."""
        return ((span, self.take(span)) for span in spans(len(self), 2 * CHUNK / max(numbers_per_row, 1)))

    def mix(self, factors: np.ndarray) -> "Linearization":
        """The linearization of the R outputs Fᵢf(xᵢ). `factors` is (n, R, K), or (R, K) if all rows share it.

        Mixing by a loss's factors gives the Jacobian Λ^½J. Mixing by `gradients[:, None]` gives the rows' gradients.
        """
        stack = factors[None] if factors.ndim == 2 else factors
        on_device = self.backend.array(stack)
        return self._with(
            outputs=(stack @ self.outputs[:, :, None])[:, :, 0],
            blocks=tuple(block.mix(on_device) for block in self.blocks),
            second_order=self._reindexed(lambda weights: (weights[:, None, :] @ stack)[:, 0]),
        )

    def rescaled(self, scale: float, offset: np.ndarray | float = 0.0) -> "Linearization":
        """The linearization of scale·f + offset, which undoes the standardising of targets."""
        mixed = self if scale == 1 else self.mix(scale * np.eye(self.outputs.shape[1]))
        return mixed._with(outputs=mixed.outputs + offset)

    def select(self, names: list[str]) -> "Linearization":
        """The linearization in the named parameter tensors alone, which keep their order."""
        keep = np.zeros(self.size, dtype=bool)
        for name in names:
            keep[self.names[name]] = True
        ends = np.concatenate([[0], np.cumsum(keep)])
        masks = [(block, keep[block.columns]) for block in self.blocks]
        return self._with(
            parameters=self.parameters[keep],
            names={name: slice(ends[at.start], ends[at.stop]) for name, at in self.names.items() if name in names},
            blocks=tuple(block.restrict(mask, ends[block.columns[mask]]) for block, mask in masks if mask.any()),
            second_order=self._reindexed(lambda weights: weights, keep),
        )

    def jacobian(self) -> np.ndarray:
        """(n, K, p), held whole. For many rows, call it on `chunks`."""
        self.backend.require(2.0 * math.prod(self.shape) * self.size, "The whole Jacobian", "Use fewer rows.")
        jacobian = np.zeros((*self.outputs.shape, self.size))
        for block in self.blocks:
            jacobian[:, :, block.columns] = self.backend.numpy(block.jacobian())
        return jacobian

    def jvp(self, vectors: np.ndarray) -> np.ndarray:
        """Jv: (n, K) from (p,), or (n, K, m) from (p, m)."""
        matrix = vectors.reshape(self.size, -1)
        total = self.backend.zeros(*self.outputs.shape, matrix.shape[1])
        layers = self.dense_layers
        if layers and self.shape[1] == 1 and matrix.shape[1] * sum(layer.units for layer in layers) > self.size:
            # With one output and many vectors, the Jacobian is smaller than what its factors would make.
            ordered = self.backend.array(matrix[self.columns])
            for span, jacobian in self._jacobians():
                self.backend.xp.matmul(jacobian[:, 0], ordered, out=total[span, 0])
        else:
            for block in self.blocks:
                total += block.jvp(self.backend.array(matrix[block.columns]))
        return self.backend.numpy(total).reshape(self.outputs.shape + vectors.shape[1:])

    def vjp(self, cotangents: np.ndarray) -> np.ndarray:
        """Σᵢ Jᵢᵀuᵢ: (p,) from (n, K), or (p, m) from (n, K, m)."""
        stack = self.backend.array(cotangents.reshape(*self.outputs.shape, -1))
        total = np.zeros((self.size, stack.shape[2]))
        for block in self.blocks:
            total[block.columns] = self.backend.numpy(block.vjp(stack))
        return total.reshape(self.size, *cotangents.shape[2:])

    def kernel(self, other: "Linearization | None" = None) -> np.ndarray:
        """J·J_otherᵀ, (nK, n′K′) and sample-major. `other` is the same model on other rows, by default these."""
        shape = (math.prod(self.shape), math.prod((self if other is None else other).shape))
        self.backend.require(1.0 * shape[0] * shape[1], f"A {shape[0]:,} × {shape[1]:,} kernel", "Use fewer rows.")
        if other is None:
            return self.backend.numpy(self.backend.mirror(self.lower_kernel()))
        total = self.backend.zeros(*shape)
        if [_layout(block) for block in self.blocks] == [_layout(block) for block in other.blocks]:
            for block, partner in zip(self.blocks, other.blocks, strict=True):
                block.add_kernel(total, partner)
        else:  # a layer could be factored on one set of rows and not on the other
            for span, part in other.chunks(other.shape[1] * self.size):
                moved = self.jvp(part.jacobian().reshape(-1, self.size).T).reshape(shape[0], -1)
                total[:, span.start * other.shape[1] : span.stop * other.shape[1]] = self.backend.array(moved)
        return self.backend.numpy(total)

    def moment(self) -> np.ndarray:
        """Σᵢ JᵢᵀJᵢ, (p, p)."""
        self.require_square(2, "A matrix")
        return in_model_order(self.backend.numpy(self.backend.mirror(self.lower_moment())), self.columns, self.size)

    def quadratic_forms(self, matrix: np.ndarray | None = None) -> np.ndarray:
        """JᵢMJᵢᵀ, (n, K, K), for a symmetric (p, p) matrix M, by default the identity."""
        rows, count = self.outputs.shape
        total = self.backend.zeros(rows, count, count)
        if matrix is None:
            return self.backend.numpy(sum((block.row_kernels() for block in self.blocks), total))
        ordered = self.backend.array(matrix[np.ix_(self.columns, self.columns)])
        if self.dense_layers:
            add_quadratic_forms(total, self.dense_layers, ordered)
        else:
            for span, jacobian in self._jacobians():
                total[span] = jacobian @ ordered @ jacobian.mT
        return self.backend.numpy(total)

    def lower_kernel(self) -> Array:
        """The lower triangle of JJᵀ, left on the device for an eigensolver."""
        total = self.backend.zeros(self.outputs.size, self.outputs.size)
        for block in self.blocks:
            block.add_kernel(total, None)
        return total

    def lower_moment(self) -> Array:
        """The lower triangle of JᵀJ in the order of `columns`, left on the device for an eigensolver."""
        size = len(self.columns)
        total = self.backend.zeros(size, size)
        if self.dense_layers:
            add_moment(total, self.dense_layers)
            return total
        for _, jacobian in self._jacobians():
            flat = jacobian.reshape(-1, size)
            for span in spans(size, 256):
                total[span, : span.stop] += flat[:, span].T @ flat[:, : span.stop]
        return total

    def require_square(self, copies: float, what: str) -> None:
        """Refuse a job that holds that many p × p arrays, if they do not fit."""
        remedy = 'Use the Gauss-Newton spectrum, top eigenvalues from operator(), or parameters="last-layer".'
        self.backend.require(copies * float(self.size) ** 2, f"{what} of {self.size:,} parameters", remedy)

    def _jacobians(self) -> Iterator[tuple[slice, Array]]:
        places = block_spans(self.blocks)
        for span, part in self.chunks(self.outputs.shape[1] * self.size) if self.blocks else ():
            jacobian = self.backend.zeros(*part.outputs.shape, places[-1].stop)
            for place, block in zip(places, part.blocks, strict=True):
                jacobian[:, :, place] = block.jacobian()
            yield span, jacobian

    def _with(self, **changes: Any) -> "Linearization":
        """`dataclasses.replace` would rebuild a subclass."""
        return Linearization(**{each.name: getattr(self, each.name) for each in fields(self)} | changes)

    def _reindexed(self, pull: Callable[[np.ndarray], np.ndarray], keep: np.ndarray | None = None) -> Reindexed | None:
        return None if self.second_order is None else Reindexed(self.second_order, pull, keep)


def _layout(block: Block) -> tuple[type, bytes]:
    return type(block), block.columns.tobytes()


def in_model_order(matrix: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """A (size, size) matrix from one over the parameters at `columns`, with zeros for the others."""
    if np.array_equal(columns, np.arange(size)):
        return matrix
    full, sources = np.zeros((size, size)), np.zeros(size, dtype=int)
    sources[columns] = np.arange(len(columns))
    for span in spans(len(columns), 32):  # gathering within rows is several times faster than np.ix_
        full[columns[span]] = matrix[span].take(sources, axis=1)
    full[:, np.setdiff1d(np.arange(size), columns)] = 0
    return full
