"""A user's data, checked and described, before any split or scaling."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from doubledescent.data.cells import distinct_labels
from doubledescent.data.columns import Column
from doubledescent.data.dependence import key_cells, leak_notes, ranks
from doubledescent.data.joining import join_arrays, join_tables
from doubledescent.data.labelling import label_rows
from doubledescent.data.named import TRAIN_SIZES
from doubledescent.data.parts import read_part
from doubledescent.data.targets import TASKS
from doubledescent.errors import InputError, check_choice


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """All the rows: first the `own_rows` that we may split, then those fixed as validation, then as test."""

    name: str
    features: Any  # an (n, ...) array or a DataFrame
    targets: np.ndarray  # (n,) class labels, or (n, K) floats
    classes: np.ndarray | None
    codes: np.ndarray | None  # (n,) positions in `classes`
    own_rows: int
    fixed_validation: np.ndarray | None  # row positions
    fixed_test: np.ndarray | None
    groups: np.ndarray | None  # (own_rows,) integer codes
    group_column: str | None  # the column that gave them, if one did
    times: np.ndarray | None  # (own_rows,) ranks
    columns: tuple[Column, ...] | None  # the columns of a DataFrame that are features
    target_names: tuple[str, ...]
    shared_scale: bool  # images or signals
    downscale: int | None
    default_train_size: int | None  # of a named set
    test_given: bool  # by the user, who then expects all the other rows to be trained on
    notes: tuple[str, ...]
    origin: dict[str, Any] | None  # the arguments of `load_source`, if JSON can hold them all

    def __len__(self) -> int:
        return len(self.targets)

    def __repr__(self) -> str:
        return "\n".join(self.notes)

    def raw_rows(self, index: np.ndarray) -> tuple[Any, np.ndarray]:
        """(X, y) at these positions, unencoded and without label noise."""
        return self.features.take(index, axis=0), self.targets[index]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of everything that a split depends on. The file's name and format play no part."""
        digest = hashlib.sha256(repr((self.own_rows, self.columns, self.shared_scale, self.test_given)).encode())
        arrays = [self.classes, self.targets if self.codes is None else self.codes]
        arrays += [self.fixed_validation, self.fixed_test, self.groups, self.times]
        if self.columns is None:
            arrays.append(self.features)
        else:
            for name, cells in self.features.items():
                numeric = cells.dtype.kind in "biuf"
                arrays += [np.array(name)]
                arrays += [cells.to_numpy(np.float64, na_value=np.nan)] if numeric else distinct_labels(cells)
        for array in arrays:
            if array is None or array.dtype.kind in "OU":
                digest.update(repr(None if array is None else array.tolist()).encode())
            else:
                digest.update(f"{array.dtype}{array.shape}".encode())
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def load_source(
    data: Any,
    *,
    test: Any = None,
    validation: Any = None,
    target: Any = None,
    drop: Any = (),
    keep: Any = (),
    groups: Any = None,
    time: Any = None,
    task: str | None = None,
    downscale: int | None = None,
) -> Source:
    """Read and check a name, a file, a DataFrame, (X, y) or a torch Dataset.

    `keep` names columns to use although they look like identifiers or like the target. `downscale` is the images' new
    side in pixels. The task, the classes and the choice of columns depend on `data` alone.

    >>> load_source((np.eye(4), ["a", "b", "a", "b"]))
    Read 4 rows of 4 features from the data.
    The task is classification, with 2 classes: 'a', 'b'.
    """
    origin = _origin(locals())
    if task is not None:
        check_choice("task", task, TASKS)
    own = read_part(data, _names(target), "data")
    if _names(target) and not own.table:
        raise InputError(f"target is {target!r}, but {own.name} already has its targets. Leave target out.")
    given = {"validation": validation, "test": test}
    names = list(own.targets.columns)
    held = {role: read_part(rows, names, role) for role, rows in given.items() if rows is not None}
    if "test" in held:
        held["test"] = held["test"].test or held["test"]
    elif own.test is not None:
        held["test"] = own.test

    keys = {
        option: key_cells(key, option, own) for option, key in (("groups", groups), ("time", time)) if key is not None
    }
    labelled = label_rows([own, *held.values()], task)
    own, *others = labelled.parts
    ties, tie_notes = {}, []
    for option, (cells, column) in keys.items():
        ties[option] = ranks(cells[labelled.kept], option)
        tie_notes += leak_notes(cells[labelled.kept], option, column, others)

    if isinstance(own.features, pd.DataFrame):
        if downscale is not None:
            raise InputError(f"downscale is {downscale}, but {own.name} is a table and not images. Leave it out.")
        tied = {column: option for option, (_, column) in keys.items() if column is not None}
        features, columns, notes = join_tables(labelled, _names(drop), _names(keep), tied)
    else:
        if _names(drop) or _names(keep):
            raise InputError(f"drop and keep take column names, but {own.name} has none. Pass a DataFrame.")
        columns = None
        features, notes = join_arrays(labelled, downscale)

    ends = np.cumsum([len(part) for part in labelled.parts])
    fixed = {role: np.arange(start, end) for role, start, end in zip(held, ends, ends[1:], strict=False)}
    return Source(
        name=own.name.removeprefix("the "),
        features=features,
        targets=labelled.targets,
        classes=labelled.classes,
        codes=labelled.codes,
        own_rows=len(own),
        fixed_validation=fixed.get("validation"),
        fixed_test=fixed.get("test"),
        groups=ties.get("groups"),
        group_column=keys["groups"][1] if "groups" in keys else None,
        times=ties.get("time"),
        columns=columns,
        target_names=tuple(names),
        shared_scale=own.named or features.ndim > 2,
        downscale=None if downscale is None else int(downscale),
        default_train_size=TRAIN_SIZES[own.name] if own.named and test is None else None,
        test_given="test" in held and (test is not None or not own.named),
        notes=(*notes, *(note for part in labelled.parts for note in part.notes), *labelled.notes, *tie_notes),
        origin=origin,
    )


def _origin(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """Without those that are not set, and with files named so that they are found from any folder."""
    origin = {}
    for name, value in arguments.items():
        if name in ("data", "test", "validation") and isinstance(value, str | os.PathLike):
            path = os.path.expanduser(value)  # noqa: PTH111 (Path raises on a name that is too long)
            value = os.path.abspath(path) if os.path.isfile(path) else path  # noqa: PTH100, PTH113
        parts = value if name in ("target", "drop", "keep") and isinstance(value, list | tuple) else [value]
        if not all(isinstance(part, str | int | None) for part in parts):
            return None
        if value is not None and parts:
            origin[name] = value
    return origin


def _names(names: Any) -> list[Any]:
    return [] if names is None else [names] if isinstance(names, str | int | np.integer) else list(names)
