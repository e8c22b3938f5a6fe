"""One metric of a training log, as curves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from doubledescent.data.cells import as_numbers
from doubledescent.data.names import counted, find_column, listed, loose, matching_columns
from doubledescent.errors import InputError
from doubledescent.verdict.log_names import HELD_OUT, TRAINING, may_label, names_runs, training_twin, words
from doubledescent.verdict.log_runs import means_up_to, on_one_grid, split_runs


@dataclass(frozen=True)
class LogCurves:
    """positions is (points,); values and training are (runs, points). `notes` say how the log was read."""

    axis: str
    metric: str
    positions: np.ndarray
    values: np.ndarray
    training: np.ndarray | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def curves_of(
    frame: pd.DataFrame, x: Any, y: Any, train: Any = None, run: Any = None, where: Mapping[Any, Any] | None = None
) -> LogCurves:
    """Column `y` against column `x`, on the rows that match `where`. `train` and `run` are found by name if None."""
    x = find_column(frame, x)
    for name, value in (where or {}).items():
        frame = _matching_rows(frame, find_column(frame, name), value)
    frame, notes = _with_runs_stacked(frame, x, y)
    y = find_column(frame, y)
    if x == y:
        raise InputError(f"x and y are both {x!r}. Give the epoch or step as x, and the held-out metric as y.")
    train = training_twin(y, frame.columns) if train is None else find_column(frame, train)
    held_out, training_rows = _by_phase(frame, y, notes)
    if training_rows is not None and train is None:
        train = y
    run = _run_column(held_out, x, y) if run is None else find_column(frame, run)

    warnings: list[str] = []
    runs = _runs(held_out, x, y, run, notes, warnings)
    if not runs:
        raise InputError(f"No row has a number in both {x!r} and {y!r}. Choose columns that are logged together.")
    positions, values, left_out = on_one_grid(runs)
    warnings += left_out
    if len(values) > 1:
        notes.append(
            f"Judged {len(values)} runs together, as repeats of one setting. To judge one, select it with --where."
        )
    training = None
    if train is not None:
        training_runs = _runs(training_rows if train == y else frame, x, train, run, [], [])
        training = np.array([means_up_to(positions, each) for each in training_runs]) if training_runs else None
    if set(words(y)) & set(TRAINING):
        warnings.append(f"{y!r} is measured on training rows. Double descent shows in a held-out metric.")
    return LogCurves(str(x), str(y), positions, values, training, tuple(dict.fromkeys(notes)), tuple(warnings))


def _matching_rows(frame: pd.DataFrame, column: Any, value: Any) -> pd.DataFrame:
    cells = frame[column]
    same = (cells.map(loose) == loose(value)) | (pd.to_numeric(cells, errors="coerce") == _number(value))
    if not same.any():
        raise InputError(f"No row has {column} = {value!r}. Its values are {listed(cells.dropna().unique())}.")
    return frame[same]


def _number(value: Any) -> float:
    return float(pd.to_numeric(str(value), errors="coerce"))


def _with_runs_stacked(frame: pd.DataFrame, x: Any, y: Any) -> tuple[pd.DataFrame, list[str]]:
    """Weights & Biases exports a chart with one column "RUN - METRIC" per run. Put the runs below each other."""
    names = [str(column).rpartition(" - ") for column in frame.columns]
    runs = [run for run, _, metric in names if run and loose(metric) == loose(y)]
    if matching_columns(frame, y) or not runs:
        return frame, []
    parts = [
        pd.DataFrame(
            {x: frame[x], "run": run}
            | {metric: frame[column] for column, (owner, _, metric) in zip(frame, names, strict=True) if owner == run}
        )
        for run in runs
    ]
    stacked = pd.concat(parts)
    stacked.attrs = frame.attrs
    return stacked, [f"Read {y!r} of {counted(len(runs), 'run')}: {listed(runs)}."]


def _by_phase(frame: pd.DataFrame, y: Any, notes: list[str]) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The held-out rows and the training rows, where a column says which of them each value of y belongs to."""
    for column in frame.columns[[dtype.kind not in "biuf" for dtype in frame.dtypes]]:
        found = {cell: loose(cell) for cell in frame.loc[frame[y].notna(), column].dropna().astype(str).unique()[:9]}
        if len(set(found.values())) > 1 and set(found.values()) <= {*HELD_OUT, *TRAINING}:
            phases = frame[column].astype(str).map(found)
            chosen = next((name for name in HELD_OUT if name in found.values()), None)
            if chosen:
                notes.append(f"Judged the rows where {column} is {chosen!r}.")
                return frame[phases == chosen], frame[phases.isin(TRAINING)]
    return frame, None


def _run_column(frame: pd.DataFrame, x: Any, y: Any) -> Any:
    """The column that tells runs apart, or None. Curves of different things must never be averaged unasked."""
    rows = frame[frame[y].notna() & frame[x].notna()]
    others = [column for column in rows.columns if column not in (x, y) and rows[column].notna().all()]
    codes = {column: rows[column].astype(str).factorize()[0] for column in others if may_label(column)}
    few = {column: code for column, code in codes.items() if 0 < code.max(initial=0) < len(rows) / 3}
    if not few:
        return None
    labels = pd.DataFrame(few)
    positions = pd.Series(rows[x].factorize()[0])

    def repeats(*columns: Any) -> int:
        return int(pd.DataFrame(np.column_stack([positions, *(few[column] for column in columns)])).duplicated().sum())

    run = min((column for column in labels if names_runs(column, rows[column].unique())), key=repeats, default=None)
    keys = [] if run is None else [run]
    for column in labels.columns.drop(keys) if repeats(*keys) else ():
        # Its two longest curves each span much of the log, and it accounts for many of the repeated positions.
        spans = positions.groupby(labels[column]).nunique().nlargest(2)
        if min(spans.iloc[1], repeats(*keys) - repeats(*keys, column)) > 0.2 * positions.nunique():
            values = rows[column].unique()
            raise InputError(
                f"{y!r} has a separate curve for each {column} ({listed(values, 4)}). Pick one, as in "
                f"--where '{column}={values[0]}', or judge them as repeats of one setting with --run '{column}'."
            )
    # One run may be logged under a new name each time it is resumed.
    return run if keys and _overlap(as_numbers(rows[x]), labels[run]) else None


def _overlap(positions: np.ndarray, runs: pd.Series) -> bool:
    """Whether some run starts in the first half of an earlier one, and so is no continuation of it."""
    spans = pd.Series(positions).groupby(runs).agg(["min", "max"]).sort_values("min")
    return bool((spans["min"].shift(-1) < spans.mean(axis=1)).any())


def _runs(frame: pd.DataFrame, x: Any, y: Any, run: Any, notes: list[str], warnings: list[str]) -> list[pd.Series]:
    runs = []
    table = pd.DataFrame({"x": as_numbers(frame[x]), "y": as_numbers(frame[y])})
    owners = np.zeros(len(frame)) if run is None else frame[run].ffill().astype(str).to_numpy()
    for _, rows in table.groupby(owners, sort=False):
        if (rows["x"].isna() & rows["y"].notna()).any():
            notes.append(f"Rows with no {x} take that of the row before.")
        rows = rows.assign(x=rows["x"].ffill())
        rows = rows[np.isfinite(rows["x"])]
        logged = rows[np.isfinite(rows["y"])]
        if logged.empty:
            continue
        last, gap = logged["x"].max(), np.diff(np.unique(logged["x"])).max(initial=0)
        if np.isinf(rows["y"]).any() or rows["x"].max() > last + 2 * gap > last:
            warnings.append(f"{y!r} is not finite or is missing in part of a run, which may have diverged.")
        pieces, decided = split_runs(logged.set_index("x")["y"], str(x))
        runs += pieces
        notes += decided
    return runs
