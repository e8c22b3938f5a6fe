"""What a sweep measures on its trained models: the Gauss-Newton spectrum, and the row analysis on request."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from doubledescent.analysis.extremes import gauss_newton_extremes
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.spectra import Cost, gauss_newton_spectrum, spectrum_cost
from doubledescent.losses import Loss
from doubledescent.resources import format_bytes, free_memory
from doubledescent.sweeps.cells import failure, status_at
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.plan import Point
from doubledescent.sweeps.runner import Runner
from doubledescent.sweeps.store import Item
from doubledescent.sweeps.stored_model import StoredModel
from doubledescent.sweeps.workers import Task

# Unasked, spectra may take this multiple of the training time, or this many seconds of one core if that is more.
_TIMES_TRAINING, _FREE_SECONDS = 3.0, 60.0


@dataclass(frozen=True)
class Measurement:
    """`compute` gives an item whose field "columns", if it has one, goes into the table."""

    name: str
    stage: str
    compute: Callable[[Experiment, StoredModel], Item]
    weight: float  # its cost over a full spectrum's

    def key(self, experiment: Experiment, point: Point) -> str:
        return f"{experiment.cell_key(point.cell)}-{self.name}-{point.epochs or 0}"

    def cost(self, experiment: Experiment, point: Point) -> Cost:
        family, problem = experiment.family, experiment.outline
        shape = problem.shape(point.cell)
        outputs = max(shape.outputs - (experiment.splitter.source.classes is not None), 1)
        parameters = family.parameter_count(point.cell, shape) or 1
        cost = spectrum_cost(parameters, point.cell.samples, outputs, linear=family.closed_form)
        seconds = self.weight * cost.seconds + family.jacobian_seconds(point.cell, problem)
        return Cost(max(self.weight, 1) * cost.bytes, seconds)


def _on_training_rows(experiment: Experiment, model: StoredModel) -> tuple[Linearization, Loss, np.ndarray]:
    rows = experiment.split(model.cell).train
    return model.linearize(rows.X), model.loss, model.unscaled(rows.y)


def _extremes(experiment: Experiment, model: StoredModel) -> Item:
    found = gauss_newton_extremes(*_on_training_rows(experiment, model), project=True)
    columns = {"rank": found.rank, "lambda_r": found.smallest_nonzero, "lambda_max": found.largest}
    return Item({"columns": columns | {"tolerance": found.tolerance}, "clear_gap": not found.warnings})


def _eigenvalues(experiment: Experiment, model: StoredModel) -> Item:
    spectrum = gauss_newton_spectrum(*_on_training_rows(experiment, model), project=True)
    return Item({"tolerance": spectrum.tolerance}, {"eigenvalues": spectrum.nonzero})


def _analysis(experiment: Experiment, model: StoredModel) -> Item:
    from doubledescent.analysis.summary import summarize

    split = experiment.split(model.cell)
    held_out = None if split.test is None else (model.linearize(split.test.X), model.unscaled(split.test.y))
    return Item({"columns": summarize(model.curvature(split.train), held_out)})


EXTREMES = Measurement("spectrum", "Spectra", _extremes, weight=0.3)
EIGENVALUES = Measurement("eigenvalues", "Spectra", _eigenvalues, weight=1)
ANALYSIS = Measurement("analysis", "Analysis", _analysis, weight=8)


@dataclass(frozen=True)
class Selection:
    """The points to measure, and a sentence on each kind of point that is left out."""

    measurement: Measurement
    points: list[Point]
    left_out: list[str]


def select(
    measurement: Measurement, experiment: Experiment, points: Sequence[Point], *, all_that_fit: bool
) -> Selection:
    """Choose before training. Within a time budget, one seed of every position comes before the other seeds."""
    costs = [(point, measurement.cost(experiment, point)) for point in points]
    free, what = free_memory(), measurement.stage.lower()
    left_out = []
    if large := [cost.bytes for _, cost in costs if cost.bytes > free]:
        left_out.append(
            f"The {what} of {len(large)} of {len(points)} models are left out: they need up to "
            f"{format_bytes(max(large))} and {format_bytes(free)} are free. Train on fewer rows to get them."
        )
    fitting = sorted(
        ((p, cost.seconds) for p, cost in costs if cost.bytes <= free), key=lambda x: (x[0].cell.replicate, x[1])
    )
    training = experiment.seconds(point.cell for point in points)
    budget = np.inf if all_that_fit else max(_TIMES_TRAINING * training, _FREE_SECONDS)
    chosen, slow = [], []
    for point, seconds in fitting:
        if seconds <= budget:
            chosen.append(point)
            budget -= seconds
        else:
            slow.append(seconds)
    if slow:
        left_out.append(
            f"The {what} of {len(slow)} of {len(points)} models are left out: they would take {sum(slow):,.0f} s of "
            f"one core, against {training:,.0f} s for all training. Ask for them with curvature=True (--curvature)."
        )
    return Selection(measurement, chosen, left_out)


def examples(points: Sequence[Point], threshold: float | None) -> list[Point]:
    """Three of the first seed: the nearest to the threshold and one well to either side, or the ends and the middle."""
    first = sorted((point for point in points if point.cell.replicate == 0), key=lambda point: point.position)
    if not first:
        return []
    positions = np.array([point.position for point in first], dtype=float)
    wanted = np.multiply(threshold, (1 / 3, 1, 3)) if threshold else np.geomspace(positions[0], positions[-1], 3)
    return [first[index] for index in np.unique(np.abs(np.log(positions / wanted[:, None])).argmin(axis=1))]


def unmeasured(runner: Runner, selection: Selection) -> list[Point]:
    """The selected points whose measurement is not in the store."""
    return [p for p in selection.points if runner.find(selection.measurement.key(runner.experiment, p)) is None]


def measure(runner: Runner, selections: Sequence[Selection]) -> None:
    """Measure the selected models that trained soundly. Selections of one stage run together, so that no core waits."""
    experiment = runner.experiment
    for stage, alike in groupby(selections, key=lambda selection: selection.measurement.stage):
        tasks, seconds = [], {}
        for measurement, point in [(each.measurement, point) for each in alike for point in unmeasured(runner, each)]:
            item = runner.store.read(experiment.cell_key(point.cell))
            if item is not None and status_at(item, point.checkpoint) == "ok":
                key, cost = measurement.key(experiment, point), measurement.cost(experiment, point)
                work = partial(_measure, measurement=measurement, key=key, item=item, checkpoint=point.checkpoint)
                tasks.append(Task(work, cost.seconds, cost.bytes))
                seconds[key] = cost.seconds
        runner.run(tasks, seconds, stage)


def _measure(
    experiment: Experiment, measurement: Measurement, key: str, item: Item, checkpoint: int
) -> Iterator[tuple[str, Item]]:
    try:
        model = StoredModel.of(experiment.family, experiment.problem.loss, item, checkpoint)
        found = measurement.compute(experiment, model)
    except Exception as error:
        found = failure(error)
    yield key, found
