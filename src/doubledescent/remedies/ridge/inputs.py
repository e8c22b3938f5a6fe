"""Checks on the arrays that ridge takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from doubledescent.analysis.ties import group_codes
from doubledescent.errors import InputError


@dataclass(frozen=True, eq=False)
class RidgeRows:
    """Rows of positive weight. X is (n, d), y is (n, K) and groups are integer codes."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None


def ridge_rows(X: Any, y: Any, weights: Any = None, groups: Any = None) -> RidgeRows:
    """Check the input, and drop the rows of weight zero. y may be (n,)."""
    X, y = real_array("X", X), real_array("y", y.toarray() if hasattr(y, "toarray") else y).astype(np.float64)
    if X.ndim != 2 or 0 in X.shape:
        raise InputError(f"X has shape {X.shape}, but must be (rows, features) with at least one of each.")
    if y.ndim not in (1, 2) or len(y) != X.shape[0] or not y.size:
        raise InputError(f"y has shape {y.shape}, but must have a row for each of the {X.shape[0]} rows of X.")
    y = y.reshape(len(y), -1)
    weights = None if weights is None else checked_weights(weights, len(y))
    groups = None if groups is None else group_codes(groups, len(y))
    if weights is not None and not weights.all():
        kept = np.flatnonzero(weights)
        X, y, weights, groups = X[kept], y[kept], weights[kept], None if groups is None else groups[kept]
    if len(y) < 2:
        raise InputError("There is 1 sample, so none can be left out. Give at least 2 rows of positive weight.")
    if groups is not None and (groups == groups[0]).all():
        raise InputError("All rows are in one group, so none can be left out. Give at least 2 groups, or no groups.")
    return RidgeRows(X, y, weights, groups)


def real_array(name: str, values: Any) -> Any:
    """A finite array of a real type, or a CSR or CSC matrix, copied only where it must be converted."""
    if hasattr(values, "tocsr"):
        values = values if values.format in ("csr", "csc") else values.tocsr()
        if not np.isfinite(values.data).all():
            raise InputError(f"{name} holds NaN or infinity. Fill those entries in or drop their rows.")
        return values
    try:
        array = np.asarray(values)
        array = array if array.dtype.kind in "biufc" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers ({error}). Encode it first.") from error
    if array.dtype.kind == "c":
        raise InputError(f"{name} holds complex numbers, but must be real.")
    largest = np.abs([float(array.min(initial=0)), float(array.max(initial=0))]).max()
    if not np.isfinite(largest):
        position = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise InputError(f"{name} holds NaN or infinity at index {position}. Fill it in or drop its row.")
    if name in ("X", "y") and largest and not 1e-120 < largest < 1e120:
        raise InputError(f"{name} reaches {largest:.1g} in size, so its squares underflow or overflow. Rescale it.")
    return array


def checked_weights(weights: Any, rows: int) -> np.ndarray:
    """(rows,) sample weights, from as many or from one for all."""
    weights = real_array("sample_weight", weights).astype(np.float64)
    if weights.shape not in ((), (rows,)):
        raise InputError(f"sample_weight has shape {weights.shape}, but must be ({rows},): one weight for each row.")
    if (weights < 0).any():
        raise InputError(f"sample_weight holds {weights.min():g}, but negative weights have no meaning here.")
    if not weights.any():
        raise InputError("Every sample weight is zero. Give at least 2 rows a positive weight.")
    return np.broadcast_to(weights, rows)
