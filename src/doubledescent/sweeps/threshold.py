"""The interpolation threshold, forecast before training."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from doubledescent.analysis.extremes import gauss_newton_rank
from doubledescent.analysis.ties import distinct_rows
from doubledescent.models.family import Cell, Width
from doubledescent.sweeps.experiment import Experiment

# The rank is measured on models of at most about this many parameters, and extended from them.
_PROBE_PARAMETERS = 1200
_WIDEST = 2**22
_LONGEST_STRIDE = 64


class Sizes:
    """A family's parameter count by width, on the rows of one cell."""

    def __init__(self, experiment: Experiment, cell: Cell) -> None:
        family, shape = experiment.family, experiment.problem.shape(cell)
        self.max_width = family.max_width(shape)

        @cache
        def count(width: Width) -> int:
            return family.parameter_count(replace(cell, width=width), shape) or 0

        self._count = count
        # A function that builds nothing small is likely broken, and is not tried at many large widths.
        self._stride = _LONGEST_STRIDE if any(map(count, range(1, _LONGEST_STRIDE + 1))) else 1

    def buildable(self, width: int) -> int:
        """The next width at which the model can be built: attention heads, for one, must divide it."""
        return next(filter(self._count, range(width, width + self._stride)), width)

    def buildable_below(self, width: int) -> int:
        """The last such width up to this one, or 0."""
        return next(filter(self._count, range(width, max(width - self._stride, 0), -1)), 0)

    def parameters(self, width: Width) -> int:
        """The count, interpolated where the model cannot be built, and 0 where no width nearby can be."""
        if isinstance(width, tuple) or self._count(width):
            return self._count(width)
        below, above = self.buildable_below(width), self.buildable(width)
        return math.ceil(np.interp(width, (below, above), (below and self._count(below), self._count(above))))

    def width_with(self, parameters: float) -> float:
        """The width, between whole ones, at which the model has this many parameters."""
        limit, upper = max(self.max_width or _WIDEST, 2), 2
        if self.max_width == 1:
            return parameters / self.parameters(1)
        # Doubling first keeps every model that is built within twice the width sought.
        while upper < limit and self.parameters(upper) < parameters:
            upper = min(2 * upper, limit)
        upper = bisect_left(range(upper), parameters, lo=max(upper // 2, 2), key=self.parameters)
        below, above = self.parameters(upper - 1), self.parameters(upper)
        if parameters < below:
            return parameters / below
        return upper - 1 + (parameters - below) / max(above - below, 1)


@dataclass(frozen=True)
class Capacity:
    """A model with p parameters can fit about slope·p + intercept rows exactly."""

    slope: float = 1.0
    intercept: float = 0.0

    def rows(self, parameters: float) -> float:
        return self.slope * parameters + self.intercept

    def parameters(self, rows: float) -> float:
        return max((rows - self.intercept) / self.slope, rows / self.slope / 4)


def constraints_per_row(experiment: Experiment, cell: Cell) -> int:
    """How many numbers fitting one row pins down. One-hot targets sum to one, so they pin down K − 1."""
    if experiment.problem.loss.name != "mse":
        return 1
    one_hot = experiment.splitter.source.classes is not None
    return max(experiment.problem.shape(cell).outputs - one_hot, 1)


def forecast_capacity(experiment: Experiment, cell: Cell, sizes: Sizes) -> Capacity:
    """Under cross-entropy, a row per parameter. Under squared loss, from the Jacobian's rank at initialisation.

    Rank falls short of p through symmetries and dependent inputs. It is measured on two models that are too small
    to fit the cell's rows, and extended along the line through them.
    """
    if experiment.problem.loss.name != "mse":
        return Capacity()
    per_row = constraints_per_row(experiment, cell)
    distinct = distinct_rows(experiment.split(cell).train.X)
    reach = min(0.8 * distinct * per_row, _PROBE_PARAMETERS)
    widest = sizes.buildable_below(min(max(int(sizes.width_with(reach)), 1), sizes.max_width or _WIDEST))
    if not widest or sizes.parameters(widest) > 2 * reach:
        return Capacity(1 / per_row)
    widths = sorted({sizes.buildable(max(widest // 2, 1)), widest})
    counts = [sizes.parameters(width) for width in widths]
    probe = replace(cell, samples=min(cell.samples, (3 * max(counts) // per_row + 30) * cell.samples // distinct))
    try:
        rows = [_rank(experiment, replace(probe, width=width)) / per_row for width in widths]
    except Exception:
        if experiment.family.built_in:
            raise
        # Nobody asked for these widths. If the user's model fails at the sweep's too, settling it says why.
        return Capacity(1 / per_row)
    if rows[-1] > rows[0] and counts[-1] > counts[0]:
        slope = min((rows[-1] - rows[0]) / (counts[-1] - counts[0]), 1 / per_row)
        return Capacity(slope, rows[-1] - slope * counts[-1])
    return Capacity(max(rows[-1], 1 / per_row) / counts[-1])


def _rank(experiment: Experiment, cell: Cell) -> int:
    problem, rows = experiment.problem, experiment.split(cell).train
    linearization = experiment.family.initial(cell, problem.shape(cell)).linearize(rows.X)
    return gauss_newton_rank(linearization, problem.loss, rows.y, project=True)
