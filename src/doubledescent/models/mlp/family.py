"""Multilayer perceptrons as a family, trained by the compiled trainer."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from doubledescent.errors import InputError, check_choice, check_count, check_number
from doubledescent.models.descent import scored_rows, settled
from doubledescent.models.family import Cell, Family, Outcome, Problem, Shape, State, Width
from doubledescent.models.mlp.cells import cell_seconds, train_cell
from doubledescent.models.mlp.network import Network, parameter_count
from doubledescent.training import Training, layer_rates


@dataclass(frozen=True)
class MLP(Family):
    """Fully connected networks with biases, initialised as torch's `Linear` is.

    depth: the number of hidden layers. It is 1 unless `ratios` says otherwise.
    activation: "relu" or "tanh".
    ratios: each hidden layer's width as a multiple of the swept width.
    init_scales: a factor on each layer's initial weights and biases, the output layer included.

    >>> MLP(ratios=(1, 2)).sizes(8, Shape(inputs=(40,), outputs=10))
    (40, 8, 16, 10)
    """

    depth: int | None = None
    activation: str = "relu"
    ratios: Sequence[float] | None = None
    init_scales: Sequence[float] | None = None

    def __post_init__(self) -> None:
        implied = 1 if self.ratios is None else np.size(self.ratios)
        depth = check_count("depth", implied if self.depth is None else self.depth)
        check_choice("activation", self.activation, ("relu", "tanh"))
        object.__setattr__(self, "depth", depth)
        object.__setattr__(self, "ratios", _factors("ratios", self.ratios, depth, "hidden layer"))
        object.__setattr__(self, "init_scales", _factors("init_scales", self.init_scales, depth + 1, "layer"))

    def describe(self) -> dict[str, Any]:
        keywords = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        return {"name": "mlp", **keywords}

    def on(self, device: str) -> Family:
        if device.partition(":")[0] == "cpu":
            return self
        from doubledescent.models.torch.mlp import DeviceMLP

        return DeviceMLP(self, device)

    def sizes(self, width: Width | None, shape: Shape) -> tuple[int, ...]:
        """The number of units in every layer, from the inputs to the outputs. A tuple gives the hidden ones itself."""
        if isinstance(width, tuple):
            hidden = [check_count("width", each) for each in width]
        else:
            units = check_count("width", width)
            hidden = [max(1, round(units * ratio)) for ratio in self.ratios or (1,) * (self.depth or 1)]
        return (int(np.prod(shape.inputs)), *hidden, shape.outputs)

    def settle(self, training: Training, cell: Cell, problem: Problem) -> Training:
        if problem.loss.name not in ("mse", "ce", "bce"):
            raise InputError(
                'The built-in MLP trains with the loss "mse", "ce" or "bce". '
                "For another loss, pass a function from width to a torch module as the model."
            )
        if isinstance(training.learning_rate, tuple):
            layer_rates(training, len(cell.width) + 1 if isinstance(cell.width, tuple) else (self.depth or 1) + 1)
        return settled(training, len(problem.split(cell).train))

    def parameter_count(self, cell: Cell, shape: Shape) -> int:
        return parameter_count(self.sizes(cell.width, shape))

    def seconds(self, cell: Cell, problem: Problem) -> float:
        return cell_seconds(self.sizes(cell.width, problem.shape(cell)), cell, problem)

    def memory(self, cell: Cell, problem: Problem) -> float:
        split, sizes = problem.split(cell), self.sizes(cell.width, problem.shape(cell))
        kept = 2 * len(cell.checkpoints) if cell.snapshots else 2
        floats = parameter_count(sizes) * (10 + kept) + len(split.train) * (sizes[0] + sizes[-1]) + 2000 * sum(sizes)
        return float(np.dtype(cell.training.dtype).itemsize * floats + 48 * scored_rows(split) * sizes[-1])

    def initial(self, cell: Cell, shape: Shape) -> Network:
        network = Network.initial(self.sizes(cell.width, shape), self.activation, cell.seed)
        if self.init_scales is not None:
            scales = _factors("init_scales", self.init_scales, len(network.layers), "layer") or ()
            for (weight, bias), scale in zip(network.layers, scales, strict=True):
                weight *= scale
                bias *= scale
        return network

    def restore(self, cell: Cell, shape: Shape, state: State) -> Network:
        return Network(self.sizes(cell.width, shape), self.activation, state["parameters"].astype(np.float64))

    def train(self, cells: Sequence[Cell], problem: Problem) -> Iterator[Outcome]:
        for cell in cells:
            resolved = replace(cell, training=self.settle(cell.training, cell, problem))
            yield train_cell(self.initial(cell, problem.shape(cell)), resolved, problem)


def _factors(name: str, values: Sequence[float] | None, count: int, each: str) -> tuple[float, ...] | None:
    if values is None:
        return None
    factors = tuple(check_number(name, value, positive=True) for value in np.ravel(values).tolist())
    if len(factors) != count:
        raise InputError(f"{name} has {len(factors)} entries, but needs {count}: one for each {each}.")
    return factors
