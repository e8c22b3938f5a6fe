"""Any torch model as a family. torch is imported only once a model is built."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from doubledescent.errors import InputError, import_extra, one_line
from doubledescent.models.descent import epochs_and_steps, scored_rows, settled
from doubledescent.models.family import Cell, Family, Outcome, Problem, Shape, State
from doubledescent.models.mlp.cells import cell_seconds
from doubledescent.models.torch.costs import SLOTS, Profile, evaluated_rows, probe_rows
from doubledescent.resources import require_memory
from doubledescent.training import Training, layer_rates

if TYPE_CHECKING:
    from doubledescent.models.torch.building import Builder, FittedModule

_PROCESS_BYTES = 400e6
_MOST_STEPS = 6000  # by default; a step costs ten to a hundred times the compiled trainer's


class _Load(NamedTuple):
    route: str
    seconds: float  # the cell's share of its team's
    bytes: float  # its team's, on the device


class TorchFamily(Family):
    """Models from `build(width)`, a function that returns a `torch.nn.Module`, trained on `device`.

    On the CPU, a module that only applies `Linear` layers with ReLU or tanh between them goes to the compiled trainer.
    """

    built_in = False
    forecast_tested = False
    stacks = True  # its seeds may go through one vectorised pass

    def __init__(self, build: Callable[[Any], Any], device: str | None = None) -> None:
        self.build = build
        self._place(device)

    def _place(self, device: str | None) -> None:
        self.device = None if device is None or str(device).partition(":")[0] == "cpu" else str(device)
        self.threaded = self.device is None  # an accelerator takes one batch at a time
        self._profiles: dict[tuple, Profile | InputError] = {}
        self._routes: dict[Cell, str] = {}  # for `batches`, which does not see the data

    def on(self, device: str | None) -> Family:
        """The same family on another device."""
        moved = copy.copy(self)
        moved._place(device)
        return moved

    @property
    def builder(self) -> "Builder":
        """A function of the cell and the data's shape, which can be sent to another process."""
        return partial(_from_width, self.build)

    def describe(self) -> dict[str, Any]:
        return {"name": "torch"}

    def identity(self, cell: Cell, problem: Problem) -> str:
        found = self._profile(cell, problem)
        if isinstance(found, InputError):
            return ""
        return f"{found.fingerprint}, {self._load(cell, problem).route}, on {(self.device or 'cpu').partition(':')[0]}"

    def settle(self, training: Training, cell: Cell, problem: Problem) -> Training:
        """A model that fails at one width costs only that width. One that fails at its neighbours too is refused."""
        free, cell = self._free_on_device(), replace(cell, training=training)
        found = self._profile(cell, problem)
        if isinstance(found, InputError):
            widths = (cell.width + 1, 2 * cell.width) if isinstance(cell.width, int) else ()
            if all(isinstance(self._profile(replace(cell, width=each), problem), InputError) for each in widths):
                raise found
        else:
            if isinstance(training.learning_rate, tuple):
                layer_rates(training, found.layers)
            if free is not None:
                what = f"Training at width {cell.width} on {self.device}"
                require_memory(self._load(cell, problem).bytes, what, "Use a smaller model or batch size.", free)
        return settled(training, len(problem.split(cell).train), _MOST_STEPS)

    def parameter_count(self, cell: Cell, shape: Shape) -> int | None:
        building = _torch("building")
        try:
            return sum(each.numel() for each in building.trainable(self._module(cell, shape)))
        except Exception:  # training the cell reports it
            return None

    def seconds(self, cell: Cell, problem: Problem) -> float:
        return 0.001 if isinstance(self._profile(cell, problem), InputError) else self._load(cell, problem).seconds

    def jacobian_seconds(self, cell: Cell, problem: Problem) -> float:
        """Every row's gradient for every output, and their Gram matrix from its smaller side."""
        found = self._profile(cell, problem)
        if isinstance(found, InputError) or not found.unfactored:
            return 0.0
        gradients = len(problem.split(cell).train) * problem.shape(cell).outputs
        gram = gradients * found.unfactored * min(gradients, found.parameters) / 2e10
        return gram + gradients * (4 * found.row_seconds + 5e-9 * found.unfactored)

    def memory(self, cell: Cell, problem: Problem) -> float:
        found = self._profile(cell, problem)
        if isinstance(found, InputError):
            return 0.0
        kept = 2 * len(cell.checkpoints) if cell.snapshots else 2
        load = self._load(cell, problem)
        weights = 8.0 * found.parameters * kept * (SLOTS if load.route == "stacked" else 1)
        return _PROCESS_BYTES + weights + (2 * load.bytes if self.device is None else 0)

    def batches(self, cells: Sequence[Cell]) -> list[list[Cell]]:
        """The seeds of a stack go together."""
        return _teams({cell: self._routes.get(cell, "stacked") for cell in cells})

    def train(self, cells: Sequence[Cell], problem: Problem) -> Iterator[Outcome]:
        resolved = [
            replace(cell, training=settled(cell.training, len(problem.split(cell).train), _MOST_STEPS))
            for cell in cells
        ]
        routes = {cell: self._load(cell, problem).route for cell in resolved}
        teams = _teams(routes, lambda cell: (len(problem.split(cell).train), problem.shape(cell)))
        outcomes: dict[Cell, Outcome] = {}
        for team in teams:
            profiles = {cell: self._profile(cell, problem) for cell in team}
            trained = _torch("cells").train_team(self.builder, self.device, routes[team[0]], profiles, problem)
            outcomes.update(zip(team, trained, strict=True))
        yield from (outcomes[cell] for cell in resolved)

    def initial(self, cell: Cell, shape: Shape) -> "FittedModule":
        module = self._module(cell, shape).to(_torch("devices").find_device(self.device))
        return _torch("building").FittedModule(module.eval(), shape.outputs)

    def restore(self, cell: Cell, shape: Shape, state: State) -> "FittedModule":
        fitted = self.initial(cell, shape)
        _torch("building").load_state(fitted.module, state)
        return fitted

    def _module(self, cell: Cell, shape: Shape) -> Any:
        return _torch("building").build_module(self.builder, cell, shape)

    def _free_on_device(self) -> int | None:
        devices = _torch("devices")
        return devices.free_on_device(devices.find_device(self.device))

    def _load(self, cell: Cell, problem: Problem) -> _Load:
        """Raises what building or running the cell's model raised."""
        found, split, on_cpu = self._profile(cell, problem), problem.split(cell), self.device is None
        if isinstance(found, InputError):
            raise found
        rows, row = len(split.train), split.train.X.shape[1:]
        batch_size = min(settled(cell.training, rows).batch_size or rows, rows)
        route = found.route(batch_size, on_cpu, self.stacks)
        if route == "compiled" and found.plain:
            seconds = cell_seconds(found.plain[0], cell, problem)
        else:
            scores = len(cell.checkpoints) + 1
            steps = epochs_and_steps(cell, rows)[1]
            seconds = found.seconds(route, on_cpu, batch_size, steps, scores, scored_rows(split))
        # Weights twice over, gradients and the optimiser's averages; a step or a chunk of scored rows; and the data.
        copies = 3 + (2 if cell.training.optimizer == "adam" else bool(cell.training.momentum))
        step = found.activations * max(batch_size, min(evaluated_rows(row, on_cpu), scored_rows(split)) / 4)
        numbers = copies * found.parameters + step + (rows + scored_rows(split)) * math.prod(row)
        size = np.dtype(cell.training.dtype).itemsize * numbers * (SLOTS if route == "stacked" else 1)
        self._routes[cell] = route
        return _Load(route, seconds, size)

    def _profile(self, cell: Cell, problem: Problem) -> Profile | InputError:
        """The cell's profile, or what building or running its model raised."""
        inspection, X = _torch("inspection"), problem.split(cell).train.X
        shape, rows = problem.shape(cell), X[probe_rows(len(X))]
        key = (cell.width, cell.seed, cell.training.dtype, shape, rows.tobytes())
        if key not in self._profiles:
            try:
                pair = [self._module(replace(cell, seed=seed), shape) for seed in (cell.seed, cell.seed + 1)]
                self._profiles[key] = inspection.profile(*pair, rows, shape.outputs)
            except Exception as error:
                self._profiles[key] = _explained(error, cell, shape)
        return self._profiles[key]


def _torch(name: str) -> Any:
    """One of this package's modules that need torch."""
    import_extra("torch", "torch", "Training a torch model")
    return import_module(f"{__package__}.{name}")


def _teams(routes: dict[Cell, str], layout: Callable[[Cell], Any] = lambda cell: None) -> list[list[Cell]]:
    """Stacked cells share a team if they differ only in their seeds, and each has a slot of its own."""
    teams: dict[Any, list[Cell]] = {}
    taken: Counter[Any] = Counter()
    for cell, route in routes.items():
        kind = replace(cell, seed=0, replicate=0), layout(cell)
        taken[kind, cell.replicate % SLOTS] += 1
        teams.setdefault((kind, taken[kind, cell.replicate % SLOTS]) if route == "stacked" else cell, []).append(cell)
    return list(teams.values())


def _from_width(build: Callable[[Any], Any], cell: Cell, shape: Shape) -> Any:
    return build(cell.width)


def _explained(error: Exception, cell: Cell, shape: Shape) -> InputError:
    if isinstance(error, InputError):
        return InputError(str(error))
    hint = " Tokens stay whole numbers only with scale=False." if "indices" in str(error) else ""
    return InputError(
        f"The model of width {cell.width} failed: {type(error).__name__}: {one_line(error)}. "
        f"It must take rows of shape {shape.inputs} and give {shape.outputs} outputs for each.{hint}"
    )
