"""Gathers a sweep's cells and measurements into its record."""

import platform
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from doubledescent.models.family import METRICS
from doubledescent.sweeps.cells import metric, status_at
from doubledescent.sweeps.measurements import EIGENVALUES, Selection
from doubledescent.sweeps.plan import Point
from doubledescent.sweeps.record import COLUMNS, UNFIXED, Record, SampleSpectrum, Setting, typed_table
from doubledescent.sweeps.runner import Runner
from doubledescent.sweeps.store import Item

_LIBRARIES = ("doubledescent", "numpy", "scipy", "numba", "pandas", "scikit-learn", "torch")


def make_record(runner: Runner, setting: Setting, points: Sequence[Point], selections: Sequence[Selection]) -> Record:
    """The record of a sweep whose points have all been trained."""
    measured = [_measured(runner, point, selections) for point in points]
    rows = [_row(runner, setting, point, found) for point, found in zip(points, measured, strict=True)]
    names = dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)])
    table = typed_table({name: [row.get(name) for row in rows] for name in names})
    warnings = [
        *_cell_warnings(runner, setting, points),
        *(sentence for selection in selections for sentence in selection.left_out),
        *_measurement_warnings(measured),
        *runner.store.warnings,
    ]
    spectra = _sample_spectra(runner, setting, selections)
    return Record(setting, table, _history(runner, points), spectra, tuple(warnings), _versions())


def _measured(runner: Runner, point: Point, selections: Sequence[Selection]) -> dict[str, Item]:
    """Also what an earlier run measured beyond this one's budget."""
    kinds = [selection.measurement for selection in selections if point.remedy == UNFIXED]
    found = {kind.name: runner.find(kind.key(runner.experiment, point)) for kind in kinds}
    return {name: item for name, item in found.items() if item is not None}


def _row(runner: Runner, setting: Setting, point: Point, measured: dict[str, Item]) -> dict[str, Any]:
    cell, item = point.cell, runner.result(point.cell)
    status, rate = status_at(item, point.checkpoint), item.fields.get("learning_rate")
    row = {
        "position": point.position,
        "remedy": point.remedy,
        "width": "x".join(map(str, cell.width)) if isinstance(cell.width, tuple) else cell.width,
        "samples": cell.samples,
        "epochs": point.epochs,
        "seed": cell.replicate,
        "status": status,
        "parameters": item.fields.get("parameters"),
        "weight_decay": dict(cell.parameters).get(setting.penalty or "", item.fields.get("weight_decay")),
        **{name: metric(item, name, point.checkpoint) if status == "ok" else np.nan for name in METRICS},
        "cell": runner.experiment.cell_key(cell),
        "checkpoint": point.checkpoint,
    }
    row["selection_loss"] = row["validation_loss"] if point.selection_loss is None else point.selection_loss
    if point.remedy != UNFIXED:
        row["validation_loss"] = row["selection_loss"]
    if isinstance(rate, list | tuple):
        row["layer_rates"] = ", ".join(f"{each:.3g}" for each in rate)
    else:
        row["learning_rate"] = rate
    for found in measured.values():
        row |= found.fields.get("columns", {})
    return row


def _history(runner: Runner, points: Sequence[Point]) -> pd.DataFrame:
    columns: dict[str, list[Any]] = {name: [] for name in ("position", "seed", "epoch", "train_loss", "test_loss")}
    for point in points:
        item = runner.result(point.cell)
        if point.remedy == UNFIXED and not point.cell.snapshots and item.fields["status"] == "ok":
            count = len(point.cell.checkpoints)
            columns["position"] += [point.position] * count
            columns["seed"] += [point.cell.replicate] * count
            columns["epoch"] += point.cell.checkpoints
            for name in ("train_loss", "test_loss"):
                columns[name] += item.arrays[name][:count].tolist()
    return typed_table(columns)


def _sample_spectra(runner: Runner, setting: Setting, selections: Sequence[Selection]) -> tuple[SampleSpectrum, ...]:
    points = [point for each in selections if each.measurement is EIGENVALUES for point in each.points]
    items = [runner.find(EIGENVALUES.key(runner.experiment, point)) for point in points]
    positions = [point.position for point in points]
    return tuple(
        SampleSpectrum(
            _side(position, setting.threshold, positions), position, values.tolist(), item.fields["tolerance"]
        )
        for position, item in zip(positions, items, strict=True)
        if item is not None and len(values := item.arrays.get("eigenvalues", np.empty(0)))
    )


def _side(position: float, threshold: float | None, positions: Sequence[float]) -> str:
    if not threshold:
        return ""
    distance = abs(np.log(np.divide(positions, threshold)))
    if position == positions[int(distance.argmin())] and distance.min() < np.log(1.5):
        return "at the threshold"
    return "below the threshold" if position < threshold else "above the threshold"


def _cell_warnings(runner: Runner, setting: Setting, points: Sequence[Point]) -> list[str]:
    cells = {runner.experiment.cell_key(point.cell): point for point in points}
    warnings = []
    for status in ("diverged", "failed"):
        bad = [point for point in cells.values() if runner.result(point.cell).fields["status"] == status]
        if bad:
            where = "" if setting.axis == "epochs" else f", the first at {setting.axis} {bad[0].position}"
            message = runner.result(bad[0].cell).fields["message"]
            warnings.append(f"{len(bad)} of {len(cells)} models {status} and are left out{where}. {message}".strip())
    return warnings


def _measurement_warnings(measured: Sequence[dict[str, Item]]) -> list[str]:
    items = [(name, item.fields) for found in measured for name, item in found.items()]
    failures = Counter((name, fields["message"]) for name, fields in items if fields.get("status") == "failed")
    warnings = [f"The {name} of {count} models failed. {message}" for (name, message), count in failures.most_common(3)]
    if blurred := sum(fields.get("clear_gap") is False for _, fields in items):
        warnings.append(
            f"In {blurred} of the spectra the eigenvalues run down to the tolerance with no gap, so there λ_r and the "
            "rank show the limit of float64, and the true λ_r may be smaller."
        )
    return warnings


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        for found in metadata.distributions(name=name):
            versions.setdefault(name, found.version)
    return versions
