"""Rows that belong together: the groups that a user names, and copies."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from doubledescent.errors import InputError


def group_codes(groups: Any, rows: int) -> np.ndarray:
    """A label for each row, as integer codes."""
    from doubledescent.data.dependence import ranks
    from doubledescent.data.parts import target_frame

    if np.shape(groups) != (rows,):
        raise InputError(f"groups has shape {np.shape(groups)}, but must hold one label for each of {rows:,} rows.")
    return ranks(target_frame(groups, "groups").iloc[:, 0], "groups")


def equal_groups(groups: np.ndarray | None, rows: int) -> Iterator[np.ndarray]:
    """For each size m of group, the (G, m) rows of the groups of that size. With no groups, each row is its own.

    >>> [batch.tolist() for batch in equal_groups(np.array([5, 7, 5]), 3)]
    [[[1]], [[0, 2]]]
    """
    codes = np.arange(rows) if groups is None else groups
    order = np.argsort(codes, kind="stable")
    _, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    return (order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes))


def distinct_rows(X: np.ndarray) -> int:
    """How many rows differ by more than rounding, each column judged on its own scale. A copy adds nothing to a rank.

    >>> distinct_rows(np.array([[1e9, 0.3], [1e9, 0.1 + 0.2], [1e9, 0.30001]]))
    2
    """
    flat = X.reshape(len(X), -1)
    sizes = np.maximum(np.abs(flat.max(axis=0), dtype=np.float64), np.abs(flat.min(axis=0), dtype=np.float64))
    direction = np.random.default_rng(0).standard_normal(len(sizes))
    positions = np.sort(np.einsum("ij,j->i", flat, direction / np.where(sizes > 1e-300, sizes, np.inf)))
    return 1 + int((np.diff(positions) > 1e-13 * np.linalg.norm(direction)).sum())
