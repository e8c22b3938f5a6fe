"""Lays out a sweep's cells along its axis, around the forecast threshold."""

import math
from dataclasses import dataclass, replace
from typing import Any

from doubledescent.analysis.threads import one_blas_thread
from doubledescent.analysis.ties import distinct_rows
from doubledescent.errors import InputError
from doubledescent.models.family import Cell, Width
from doubledescent.resources import require_memory
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.grids import sample_grid, width_grid
from doubledescent.sweeps.record import UNFIXED
from doubledescent.sweeps.request import Request
from doubledescent.sweeps.threshold import Sizes, constraints_per_row, forecast_capacity
from doubledescent.training import log_checkpoints

# A large table is cut to this many rows, and this many fitted numbers, so that affordable models pass the threshold.
_REACHABLE_ROWS, _REACHABLE_CONSTRAINTS = 2000, 4500
_HISTORY_CHECKPOINTS, _EPOCH_CHECKPOINTS = 24, 48
# On the epochs axis the default model is this many times past the threshold, where training longer can help again.
_OVERSIZE = 4


@dataclass(frozen=True)
class Point:
    """One row of the table: a checkpoint of a cell, at a position on the axis."""

    position: Any
    cell: Cell
    checkpoint: int = -1
    remedy: str = UNFIXED
    selection_loss: float | None = None  # the validation loss it was chosen on, if not its cell's own

    @property
    def epochs(self) -> int | None:
        return self.cell.checkpoints[self.checkpoint] if self.cell.checkpoints else None


@dataclass(frozen=True)
class Plan:
    """The unfixed points. The fields on the threshold are those of `Setting`."""

    axis: str
    points: list[Point]
    notes: list[str]
    threshold: float | None = None
    full_threshold: float | None = None
    capacity: float | None = None


def make_plan(experiment: Experiment, request: Request) -> Plan:
    """Choose the grid and settle the training. Whatever would fail for every cell fails here."""
    layout = {"width": _over_width, "samples": _over_samples, "epochs": _over_epochs}
    sized = experiment.family.differentiable
    plan = (layout[request.over] if sized else _over_estimator)(_Planner(experiment, request))
    for point in plan.points:
        if point.cell.replicate == 0 and point.checkpoint <= 0:
            size = experiment.family.memory(point.cell, experiment.outline)
            require_memory(size, f"Training at {plan.axis} {point.position}", "Use a smaller model or fewer rows.")
    return plan


class _Planner:
    """What the axes share: the training size, the forecast and the settled cells."""

    def __init__(self, experiment: Experiment, request: Request) -> None:
        self.experiment, self.request, self.notes = experiment, request, list[str]()
        splitter, family = experiment.splitter, experiment.family
        seed = splitter.sampling.seed
        self.cell = Cell(request.width, splitter.train_size, _model_seed(seed, 0), 0, request.training)
        if not family.differentiable:
            return
        probe = replace(self.cell, width=request.width or 1, samples=min(splitter.train_size, _REACHABLE_ROWS))
        self.sizes = Sizes(experiment, probe)
        per_row = 1 if family.closed_form else constraints_per_row(experiment, probe)
        self.reachable_rows = min(_REACHABLE_ROWS, _REACHABLE_CONSTRAINTS // per_row)
        source = splitter.source
        size_is_given = source.test_given or source.default_train_size or splitter.sampling.train_size
        if request.over != "samples" and not size_is_given:
            self._subsample()
        with one_blas_thread():  # its matrices are small, and NumPy's and SciPy's pools would wait for each other
            self.capacity = forecast_capacity(experiment, probe, self.sizes)

    def _subsample(self) -> None:
        rows, available, widest = self.reachable_rows, self.cell.samples, self.sizes.max_width
        if widest is not None:
            # Too few features can never fit the rows of a sample that is worth looking at.
            rows = min(rows, widest // 2) if widest >= 40 and available > _REACHABLE_ROWS else available
        rows = max(rows, self.fewest_rows())
        if rows < available:
            self.cell = replace(self.cell, samples=rows)
            self.notes.append(
                f"Each model trains on {rows:,} of the {available:,} available rows, so that the threshold is within "
                "reach. Set train_size (--train-size) to use more."
            )

    def fewest_rows(self) -> int:
        classes = self.experiment.splitter.source.classes
        return max(5, 0 if classes is None else len(classes))

    def rows_to_fit(self) -> int:
        split = self.experiment.split(self.cell)
        rows = distinct_rows(split.train.X) if self.experiment.problem.loss.name == "mse" else len(split.train)
        return rows - (split.test is None)

    def width_for(self, rows: float) -> int:
        """The width asked for; otherwise all the features, or the width that can fit this many rows."""
        sizes = self.sizes
        return sizes.max_width or sizes.buildable(max(round(sizes.width_with(self.capacity.parameters(rows))), 2))

    def rows_fitted_by(self, width: Width) -> float:
        return max(self.capacity.rows(self.sizes.parameters(width)), 1.0)

    def settled(self, cell: Cell) -> Cell:
        """The cell with its epochs, batch size and checkpoints. They never depend on the grid."""
        family, on_epochs = self.experiment.family, self.request.over == "epochs"
        probe = replace(cell, checkpoints=(1,) if on_epochs else ())
        problem = self.experiment.problem if family.differentiable else self.experiment.outline
        training = family.settle(cell.training, probe, problem)
        if not (on_epochs or family.iterative):
            return replace(cell, training=training)
        assert training.epochs is not None
        count = _EPOCH_CHECKPOINTS if on_epochs else _HISTORY_CHECKPOINTS
        return replace(
            cell, training=training, checkpoints=log_checkpoints(training.epochs, count), snapshots=on_epochs
        )

    def replicated(self, points: list[Point]) -> list[Point]:
        seed = self.experiment.splitter.sampling.seed
        return [
            replace(point, cell=replace(point.cell, replicate=replicate, seed=_model_seed(seed, replicate)))
            for point in points
            for replicate in range(self.request.seeds)
        ]

    def sample_sizes(self, around: float, *, use_all: bool = False) -> list[int]:
        splitter = self.experiment.splitter
        most = splitter.sampling.train_size or splitter.available
        values = list(self.request.values or sample_grid(around, self.fewest_rows(), most, use_all=use_all))
        if values[-1] > splitter.available:
            raise InputError(
                f"{values[-1]:,} samples were asked for, but only {splitter.available:,} rows can be trained on."
            )
        return values

    def forecast_note(self, axis: str, threshold: float) -> str:
        squared = self.experiment.problem.loss.name == "mse"
        rule = "the Jacobian's rank meets the number of targets" if squared else "parameters equal training rows"
        untested = "" if self.experiment.family.forecast_tested else " This rule is untested beyond MLPs."
        value = f"{threshold:,.{int(threshold < 100)}f}"
        place = f"width {value}" if axis == "width" else f"{value} {axis}"
        return f"The threshold is forecast near {place}, where {rule}.{untested}"


def _over_width(planner: _Planner) -> Plan:
    sizes, rows = planner.sizes, planner.rows_to_fit()
    parameters = planner.capacity.parameters(rows)
    full_parameters = planner.capacity.parameters(rows * planner.experiment.splitter.total / planner.cell.samples)
    widths = planner.request.values or width_grid(sizes, parameters)
    cells = [planner.settled(replace(planner.cell, width=width)) for width in widths]
    if isinstance(widths[0], tuple):
        axis, threshold, full_threshold = "parameters", parameters, full_parameters
        points = [Point(sizes.parameters(width), cell) for width, cell in zip(widths, cells, strict=True)]
        points.sort(key=lambda point: point.position)
        if len({point.position for point in points}) < len(points):
            raise InputError("Two of the values have the same number of parameters, and so the same place on the axis.")
    else:
        axis, threshold = "width", sizes.width_with(parameters)
        full_threshold = _extended_width(sizes, threshold, full_parameters)
        points = [Point(cell.width, cell) for cell in cells]
    notes = [*planner.notes, planner.forecast_note(axis, threshold)]
    return Plan(axis, planner.replicated(points), notes, threshold, full_threshold)


def _extended_width(sizes: Sizes, threshold: float, parameters: float) -> float:
    """The width with this many parameters, without building a user's model at a size that nobody asked for."""
    wide = math.ceil(4 * threshold) + 8
    if sizes.max_width or parameters <= sizes.parameters(wide) or not sizes.parameters(wide // 2):
        return sizes.width_with(parameters)
    power = math.log(sizes.parameters(wide) / sizes.parameters(wide // 2)) / math.log(wide / (wide // 2))
    return wide * (parameters / sizes.parameters(wide)) ** (1 / max(power, 1.0))


def _over_samples(planner: _Planner) -> Plan:
    splitter = planner.experiment.splitter
    most = splitter.sampling.train_size or splitter.available
    # Under cross-entropy the peak comes at fewer rows than forecast, so the model is made larger.
    share = 1 / 4 if planner.experiment.problem.loss.name == "mse" else 1 / 2
    width = planner.request.width or planner.width_for(share * min(most, planner.reachable_rows))
    threshold = planner.rows_fitted_by(width)
    near = replace(planner.cell, samples=min(most, max(round(threshold), planner.fewest_rows())))
    threshold += planner.experiment.split(near).test is None  # leaving one out, a model sees a row less
    # One training length for all sizes, the one that suits the threshold.
    cell = planner.settled(replace(near, width=width))
    points = [Point(samples, replace(cell, samples=samples)) for samples in planner.sample_sizes(threshold)]
    notes = [f"The width is {width}.", planner.forecast_note("samples", threshold)]
    return Plan("samples", planner.replicated(points), notes, threshold, capacity=threshold)


def _over_epochs(planner: _Planner) -> Plan:
    request, cell = planner.request, planner.cell
    width = request.width or planner.width_for(_OVERSIZE * planner.rows_to_fit())
    if request.values:
        epochs = cell.training.epochs or request.values[-1]
        if request.values[-1] > epochs:
            raise InputError(f"values reaches epoch {request.values[-1]:,}, but training ends after {epochs:,}.")
        cell = replace(cell, training=replace(cell.training, epochs=epochs))
    cell = planner.settled(replace(cell, width=width))
    cell = replace(cell, checkpoints=request.values or cell.checkpoints)
    points = [Point(epoch, cell, index) for index, epoch in enumerate(cell.checkpoints)]
    notes = [*planner.notes, f"The width is {width}."]
    return Plan("epochs", planner.replicated(points), notes, capacity=planner.rows_fitted_by(width))


def _over_estimator(planner: _Planner) -> Plan:
    request, cell = planner.request, planner.cell
    if request.over == "samples":
        # Nothing is known of its capacity, but a linear estimator would peak at the number of features.
        small = replace(cell, samples=min(cell.samples, _REACHABLE_ROWS))
        features = math.prod(planner.experiment.outline.shape(small).inputs)
        cells = {size: replace(cell, samples=size) for size in planner.sample_sizes(features, use_all=True)}
        points = [Point(size, planner.settled(each)) for size, each in cells.items()]
    elif request.values is None:
        raise InputError(f"A sweep over {request.over} needs values= (--values): the settings of it to try.")
    else:
        points = [
            Point(position_of(value), planner.settled(replace(cell, parameters=((request.over, value),))))
            for value in request.values
        ]
    return Plan(request.over, planner.replicated(points), [])


def position_of(value: Any) -> Any:
    """A value as the table shows it, and as JSON can hold it."""
    plain = value is None or isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value))
    return value if plain else repr(value)


def _model_seed(seed: int, replicate: int) -> int:
    return (seed * 1_000_003 + replicate) % 2**32
