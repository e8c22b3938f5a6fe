"""The centred, weighted design matrix, read in blocks so that the caller's array is never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from doubledescent.analysis.backend import spans
from doubledescent.resources import require_memory

BLOCK_ENTRIES = 2**20


def require_room(n: int, d: int, entries: int) -> None:
    """Refuse a factorisation of an (n, d) design that holds more float64 entries than fit."""
    if entries > 10 * BLOCK_ENTRIES:
        require_memory(8.0 * entries, f"Exact ridge on {n:,} rows of {d:,} features", "Use fewer rows or features.")


def slices(length: int, entries_each: int, least: int = 1) -> Iterator[slice]:
    """Cut range(length) into pieces of about BLOCK_ENTRIES entries, and of no fewer than `least` items."""
    return spans(length, max(least, BLOCK_ENTRIES // max(entries_each, 1)))


@dataclass(frozen=True, eq=False)
class Design:
    """Z = √W·(X − mean) and its targets √W·(y − mean), where the means are weighted, or zero with no intercept.

    X is (n, d), dense or sparse and of any real type. Weights are positive.
    """

    X: Any
    targets: np.ndarray  # (n, K)
    root_weights: np.ndarray | None
    # The mean is held as a row of X plus a remainder. Constant columns then centre to exactly zero,
    # and a large offset leaves no rounding error behind that could pass for a feature.
    anchor: np.ndarray | None
    remainder: np.ndarray
    target_mean: np.ndarray
    known_gram: np.ndarray | None = None

    @classmethod
    def of(cls, X: Any, y: np.ndarray, weights: np.ndarray | None = None, intercept: bool = True) -> "Design":
        """y is (n, K)."""
        n, d = X.shape
        require_room(n, d, min(n, d) * (n + 5 * min(n, d)))
        if hasattr(X, "tocsr"):
            X = X.tocsr() if n > d else X.tocsc()
        anchor, remainder, target_mean = None, np.zeros(d), np.zeros(y.shape[1])
        if intercept:
            shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
            first = int(shares.argmax())
            anchor = _dense(X[first : first + 1])[0].astype(np.float64)
            for rows, columns in _pieces(n, d):
                remainder[columns] += shares[rows] @ (_dense(X[rows, columns]) - anchor[columns])
            target_mean = y[first] + shares @ (y - y[first])
        root = None if weights is None else np.sqrt(weights)
        targets = y - target_mean
        return cls(X, targets if root is None else targets * root[:, None], root, anchor, remainder, target_mean)

    def centred_in_place(self) -> "Design":
        """The design of X less its mean, which is written over X. It must be dense float64, with an intercept."""
        assert self.anchor is not None
        np.subtract(self.X, self.anchor, out=self.X)
        np.subtract(self.X, self.remainder, out=self.X)
        return replace(self, anchor=np.zeros_like(self.anchor), remainder=np.zeros_like(self.remainder))

    def first_columns(self, count: int, gram: np.ndarray | None = None) -> "Design":
        """The design of the first columns, with its Gram matrix if the caller has it already."""
        anchor = None if self.anchor is None else self.anchor[:count]
        return replace(self, X=self.X[:, :count], anchor=anchor, remainder=self.remainder[:count], known_gram=gram)

    @property
    def intercept(self) -> bool:
        return self.anchor is not None

    @property
    def mean(self) -> np.ndarray:
        return self.remainder if self.anchor is None else self.anchor + self.remainder

    @property
    def total_weight(self) -> float:
        return float(self.X.shape[0] if self.root_weights is None else self.root_weights @ self.root_weights)

    @property
    def constant(self) -> np.ndarray:
        """The unit vector along which the intercept fits the weighted targets; zero with no intercept."""
        root = np.ones(self.X.shape[0]) if self.root_weights is None else self.root_weights
        return root * (self.intercept / np.sqrt(self.total_weight))

    def block(self, rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray:
        """Part of Z in float64. It may be a view of X, so it must not be written to."""
        block = _dense(self.X[rows, columns])
        if self.anchor is not None:
            block = block - self.anchor[columns]
            block -= self.remainder[columns]
        if self.root_weights is not None:
            block = block * self.root_weights[rows, None]
        return np.asarray(block, dtype=np.float64)

    def blocks(self) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Z cut along its longer side, as (rows, columns, block)."""
        return ((rows, columns, self.block(rows, columns)) for rows, columns in _pieces(*self.X.shape))

    def gram(self) -> np.ndarray:
        """ZᵀZ if there are more rows than columns, and ZZᵀ otherwise."""
        if self.known_gram is not None:
            return self.known_gram.copy()
        tall = self.X.shape[0] > self.X.shape[1]
        products = (block.T @ block if tall else block @ block.T for _, _, block in self.blocks())
        gram = next(products)
        for product in products:
            gram += product
        return gram

    def times(self, matrix: np.ndarray) -> np.ndarray:
        """Z·matrix, for a design with more rows than columns."""
        product = np.empty((self.X.shape[0], matrix.shape[1]))
        for rows, _, block in self.blocks():
            np.matmul(block, matrix, out=product[rows])
        return product

    def transpose_times(self, matrix: np.ndarray) -> np.ndarray:
        """Zᵀ·matrix."""
        product = np.zeros((self.X.shape[1], matrix.shape[1]))
        for rows, columns, block in self.blocks():
            product[columns] += block.T @ matrix[rows]
        return product


def _pieces(n: int, d: int) -> list[tuple[slice, slice]]:
    # Blocks at least twice as long as they are wide keep the matrix products efficient.
    if n > d:
        return [(rows, slice(None)) for rows in slices(n, d, least=2 * d)]
    return [(slice(None), columns) for columns in slices(d, n, least=2 * n)]


def _dense(block: Any) -> np.ndarray:
    return block.toarray() if hasattr(block, "toarray") else block
