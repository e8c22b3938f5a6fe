"""The data, the family and the loss: with a cell, all that decides a training's outcome."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from doubledescent.data.rows import Split
from doubledescent.data.splits import Splitter
from doubledescent.losses import named_loss
from doubledescent.models.family import Cell, Family, Problem

# Raise this with any change to splits or trainers that alters an outcome, so that old cells are not mixed with new.
_CELL_REVISION = 2
_SPLIT_CACHE_BYTES = 500e6


def digest(value: Any) -> str:
    """A short hash of a JSON-like value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


class Experiment:
    """Hands cells their rows and their keys. It is what a cluster's workers receive."""

    def __init__(self, splitter: Splitter, family: Family, loss: str) -> None:
        self.splitter, self.family = splitter, family
        self.problem = Problem(named_loss(loss), self.split)
        # For time and memory. Closed forms and estimators need only sizes, and may fit in less time than a split takes.
        by_size = family.closed_form or (not family.differentiable and splitter.sampling.encode)
        self.outline = Problem(self.problem.loss, self._outline) if by_size else self.problem
        self.key = digest(
            [_CELL_REVISION, splitter.source.fingerprint, asdict(splitter.sampling), family.describe(), loss]
        )
        self.cells: dict[str, Cell] = {}  # by key
        self._keys: dict[str, str] = {}
        self._splits: dict[tuple[int, int, bool], Split] = {}
        self._outlines: dict[tuple[int, int, bool], Split] = {}
        self._lock, self._making = threading.Lock(), defaultdict[Any, Any](threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Experiment, (self.splitter, self.family, self.problem.loss.name)

    def cell_key(self, cell: Cell) -> str:
        """The name that the cell is stored under."""
        # By repr, since parameters need not be hashable, and an estimator may tell 1 from 1.0.
        settings = repr(cell)
        if settings not in self._keys:
            # An estimator's parameters may be any objects, so the family's identity covers them.
            plain = asdict(replace(cell, parameters=()))
            self._keys[settings] = digest([self.key, plain, self.family.identity(cell, self.problem)])
            self.cells[self._keys[settings]] = cell
        return self._keys[settings]

    def seconds(self, cells: Iterable[Cell]) -> float:
        """A rough time on one core to train these cells, each counted once."""
        distinct = {repr(cell): cell for cell in cells}
        return sum(self.family.seconds(cell, self.outline) for cell in distinct.values())

    def split(self, cell: Cell) -> Split:
        """The cell's rows. The most recent splits are kept, since many cells share one."""
        key = (cell.replicate, cell.samples, cell.carved)
        with self._lock:
            making = self._making[key]
        with making:  # other threads make other splits meanwhile
            with self._lock:
                split = self._splits.pop(key, None)
                while split is None and sum(map(_bytes, self._splits.values())) > _SPLIT_CACHE_BYTES:
                    del self._splits[next(iter(self._splits))]
            split = split or self.splitter.split(*key)
            with self._lock:
                self._splits[key] = split
            return split

    def _outline(self, cell: Cell) -> Split:
        key = (cell.replicate, cell.samples, cell.carved)
        if key not in self._outlines:
            like = next(iter((self._outlines or self._splits).values()), None) or self.split(cell)
            self._outlines[key] = self.splitter.outline(like, *key)
        return self._outlines[key]


def _bytes(split: Split) -> int:
    return sum(8 * rows.X.size for rows in (split.train, split.validation, split.test) if rows is not None)
