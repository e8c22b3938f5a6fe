"""How each column of a table is used, and which ones are no features at all."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from doubledescent.data.arrays import LARGEST
from doubledescent.data.cells import as_days, as_numbers, cell_error, distinct_categories, is_day_first, kind_of
from doubledescent.data.names import counted, listed

MAX_CATEGORIES = 100  # one-hot columns per categorical column
_COMPARED_ROWS, _TELLING_ROWS, _MOST_BANDS = 5_000, 100, 20
_IDENTIFIER_WORDS = {"id", "uuid", "guid", "identifier"}
_QUANTITY_WORDS = {"year", "month", "week", "day", "date", "time", "timestamp", "age", "x", "t"}
_SUBJECT_NAMES = {"subject", "patient", "participant", "user", "customer"}


@dataclass(frozen=True)
class Column:
    """A feature column: a "number", a "date" or a "category"."""

    name: str
    kind: str
    day_first: bool | None = None

    def numbers(self, cells: pd.Series) -> np.ndarray:
        """A number or date column in float64, with NaN for empty cells."""
        values = as_days(cells, self.day_first) if self.kind == "date" else as_numbers(cells)
        if (infinite := np.abs(values) >= LARGEST).any():
            raise cell_error(cells, int(infinite.argmax()), "is infinite or too large", "Correct or empty the cell.")
        return values


@dataclass(frozen=True)
class Choice:
    """The feature columns, the copies of the target, and the sentences that say so."""

    columns: tuple[Column, ...]
    copies: list[str]
    notes: list[str]


def choose_columns(frame: pd.DataFrame, targets: np.ndarray, keep: Collection[str]) -> Choice:
    """Judge each column on these rows. `targets` is (n,) class codes or (n, K) floats. `keep` overrules the guesses."""
    columns, copies, empty_cells = [], [], {}
    left_out: dict[str, list[str]] = {}
    capped, telling = [], []
    for name in frame.columns:
        column, values, filled = _read(frame[name])
        known, their_targets = (values, targets) if filled.all() else (values[filled], targets[filled])
        reason = _useless(known, column.kind == "category" and not filled.all())
        if not reason and name not in keep:
            if _copies_target(known, their_targets, column.kind):
                copies.append(name)
                reason = "a copy of the target"
            else:
                reason = _identifies(column, frame[name], known)
        if reason:
            left_out.setdefault(reason, []).append(name)
            continue
        columns.append(column)
        empty_cells[name] = int((~filled).sum())
        if column.kind == "category" and values.max() >= MAX_CATEGORIES:
            capped.append(name)
        if name not in keep and _bands_target(known, their_targets, column.kind):
            telling.append(name)
    notes = _encoding_notes(columns, empty_cells, capped) + _left_out_notes(left_out)
    if telling:
        notes.append(
            f"Used, but perhaps derived from the target, or the target from it: {listed(telling, 20)}. One cuts the "
            "other into ranges that never overlap. To leave such a column out, name it in drop= (--drop)."
        )
    return Choice(tuple(columns), copies, notes)


def _read(cells: pd.Series) -> tuple[Column, np.ndarray, np.ndarray]:
    """The column, its numbers or category codes, and which cells are filled."""
    kind = kind_of(cells)
    name = str(cells.name)
    if cells.dtype.kind == "O" and (_has_identifier_name(name) or name.lower() in _SUBJECT_NAMES):
        kind = "category"  # codes such as 17 and 17b are no faulty numbers
    column = Column(name, kind, is_day_first(cells) if kind == "date" else None)
    if kind == "category":
        codes, labels = distinct_categories(cells)
        return column, codes, (labels != "")[codes]
    numbers = column.numbers(cells)
    return column, numbers, ~np.isnan(numbers)


def _useless(values: np.ndarray, emptiness_counts: bool) -> str | None:
    if not len(values):
        return "empty"
    return "constant" if values.min() == values.max() and not emptiness_counts else None


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _has_identifier_name(name: str) -> bool:
    words = _words(name)
    return bool(words and {words[0], words[-1]} & _IDENTIFIER_WORDS)


def _identifies(column: Column, cells: pd.Series, values: np.ndarray) -> str | None:
    """Why the column names rows or subjects, and does not describe them."""
    if column.kind == "date" or (values != np.round(values)).any():
        return None
    rows, distinct = len(values), len(pd.unique(values))
    if (_has_identifier_name(column.name) and distinct > 2) or (
        column.name.lower() in _SUBJECT_NAMES and distinct > 10
    ):
        return (
            "an identifier" if distinct > 0.9 * rows else "an identifier that repeats (groups= keeps its rows together)"
        )
    if column.kind == "category":
        words = np.mean([len(str(text).split()) for text in cells.dropna().iloc[:200]])
        if (distinct > rows / 2 and distinct >= min(10, len(cells))) or (distinct > MAX_CATEGORIES and words > 5):
            return "free text" if words > 3 else "an identifier"
        return None
    if rows < 10 or distinct < 0.98 * rows or _QUANTITY_WORDS.intersection(_words(column.name)):
        return None
    counts_rows = np.ptp(values) < 1.5 * rows or column.name.lower().startswith(("unnamed", "index"))
    serial = values.min() >= 1e6 and len(str(int(values.min()))) == len(str(int(values.max())))
    return "an identifier" if counts_rows or serial else None


def _copies_target(values: np.ndarray, targets: np.ndarray, kind: str) -> bool:
    """Whether the column is the classes under other names, or a real target in other units or rounded."""
    if len(values) < 8:
        return False
    if targets.ndim == 1 or kind == "category":
        return any(_renames(values, target) for target in targets.reshape(len(targets), -1).T)
    step = 1 + len(values) // _COMPARED_ROWS
    return any(_same_order(sign * values[::step], target) for target in targets[::step].T for sign in (1, -1))


def _bands_target(values: np.ndarray, targets: np.ndarray, kind: str) -> bool:
    """Whether the column is bands of a real target, or the classes are bands of it. A real cause can be, too."""
    if len(values) < _TELLING_ROWS:
        return False
    step = 1 + len(values) // _COMPARED_ROWS
    if targets.ndim == 1:
        return kind != "category" and _are_bands(targets[::step], values[::step])
    return any(_are_bands(values[::step], target) for target in targets[::step].T)


def _are_bands(labels: np.ndarray, numbers: np.ndarray) -> bool:
    order = np.argsort(numbers)
    edges = np.flatnonzero(np.diff(labels[order])) + 1
    if not 0 < len(edges) < _MOST_BANDS or len(edges) + 1 != len(np.unique(labels)):
        return False
    # A band of a row or two would lie at the end by chance.
    return bool(np.diff([0, *edges, len(labels)]).max() <= len(labels) - 5 and np.diff(numbers[order])[edges - 1].all())


def _renames(values: np.ndarray, target: np.ndarray) -> bool:
    (codes, names), (target_codes, classes) = pd.factorize(values), pd.factorize(target)
    # Both are numbered in order of first appearance, so a renaming has the very same codes.
    return 1 < len(names) == len(classes) <= len(values) / 2 and bool((codes == target_codes).all())


def _same_order(values: np.ndarray, target: np.ndarray) -> bool:
    if (np.diff(values) * np.sign(np.diff(target)) < 0).any():  # nearly always so, which spares the sorting
        return False
    steps = np.diff(values[np.lexsort((values, target))])
    levels = len(np.unique(target))
    if levels < 2 or (steps < 0).any() or np.count_nonzero(steps) + 1 < min(10, levels):
        return False
    # In a short table a real cause can rise in step with the target, as years do with a population.
    return len(values) >= _TELLING_ROWS or any(
        abs(np.corrcoef(first, second)[0, 1]) > 0.9999 for first in _scales(values) for second in _scales(target)
    )


def _scales(values: np.ndarray) -> list[np.ndarray]:
    return [values, np.log(np.abs(values))] if (values > 0).all() or (values < 0).all() else [values]


def _encoding_notes(columns: list[Column], empty_cells: dict[str, int], capped: list[str]) -> list[str]:
    names = {
        kind: [column.name for column in columns if column.kind == kind] for kind in ("number", "category", "date")
    }
    how = {"number": "Numbers", "category": "Categories, one-hot encoded", "date": "Dates, counted in days"}
    notes = [f"{how[kind]}: {listed(found)}." for kind, found in names.items() if found]
    if capped:
        notes.append(f"Only the {MAX_CATEGORIES} categories most frequent in training are encoded in {listed(capped)}.")
    if total := sum(empty_cells.values()):
        notes.append(
            f"{counted(total, 'empty cell')} in {listed(name for name, count in empty_cells.items() if count)}: "
            "a number takes the training rows' mean, and an empty category is one of its own."
        )
    return notes


def _left_out_notes(left_out: dict[str, list[str]]) -> list[str]:
    return [
        f"Left out as {reason}: {listed(names, 20)}."
        + ("" if reason in ("empty", "constant") else " To use such a column, name it in keep= (--keep).")
        for reason, names in left_out.items()
    ]
