"""The rows that a user hands over with their model, in whatever form, read without scaling or encoding."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from doubledescent.analysis.ties import group_codes
from doubledescent.data.arrays import as_array, feature_array, is_dataset, require_finite
from doubledescent.errors import InputError, import_extra


@dataclass(frozen=True, eq=False)
class RawRows:
    """Rows as the user's model takes them. Nothing is scaled or encoded."""

    batches: list[Any]
    y: np.ndarray
    index: np.ndarray | None = None
    groups: np.ndarray | None = None
    columns: list[str] | None = None  # those of a table that are features

    @property
    def X(self) -> Any:
        """The inputs in one piece."""
        return self.batches[0] if len(self.batches) == 1 else np.concatenate([as_array(X, "X") for X in self.batches])

    def numeric(self) -> "RawRows":
        """The same, with a table as an array of its feature columns."""
        return self if self.columns is None else replace(self, batches=[feature_array(self.X[self.columns], "X")])


def read_rows(data: Any, target: Any = None, groups: Any = None) -> RawRows:
    """(X, y), a DataLoader, a Dataset, a dict with labels, or anything that a sweep reads."""
    if data is None:
        raise InputError("Pass the rows that the model was trained on, as (X, y), a DataLoader or a file.")
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and not all(isinstance(part, tuple) for part in data)
    if is_pair:
        rows = RawRows([data[0]], np.array(as_array(data[1], "y")))
    elif isinstance(data, tuple | Mapping) or is_dataset(data) or hasattr(data, "batch_sampler"):
        import_extra("torch", "torch", f"Reading a {type(data).__name__} of rows")
        from doubledescent.models.torch.loaders import read_batches, split_batch

        if isinstance(data, tuple | Mapping):
            X, y = split_batch(data)
            rows = RawRows([X], np.array(as_array(y, "y")))
        else:
            rows = RawRows(*read_batches(data))
    else:
        return _read_source(data, target, groups)
    if target is not None:
        raise InputError(f"target is {target!r}, but the data already has its targets. Leave target out.")
    if not rows.y.ndim or not rows.y.size:
        raise InputError("There are no rows in the data. y must hold one target for each row.")
    require_finite(rows.y, "y", "Remove the rows with no target.")
    return rows if groups is None else replace(rows, groups=group_codes(groups, len(rows.y)))


def _read_source(data: Any, target: Any, groups: Any) -> RawRows:
    from doubledescent.data.source import load_source

    source = load_source(data, target=target, groups=groups)
    X, y = source.raw_rows(np.arange(source.own_rows))
    if source.columns is None:
        return RawRows(
            [X.astype(np.float64) if isinstance(data, str) and "." not in data else X], y, None, source.groups
        )
    return RawRows([X], y, None, source.groups, [column.name for column in source.columns])
