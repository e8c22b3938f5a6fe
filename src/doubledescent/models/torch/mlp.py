"""The built-in MLP on a torch device. Only training happens there: its models are the same as on the CPU."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from doubledescent.models.family import Cell, Family, Outcome, Problem, Shape, State
from doubledescent.models.torch.costs import Profile
from doubledescent.models.torch.family import TorchFamily
from doubledescent.training import Training

if TYPE_CHECKING:
    from doubledescent.models.mlp.family import MLP
    from doubledescent.models.torch.building import Builder


class DeviceMLP(TorchFamily):
    """`mlp` through the torch trainer, with its own initial weights, batch order and default settings."""

    built_in = True
    forecast_tested = True

    def __init__(self, mlp: "MLP", device: str) -> None:
        self.mlp = mlp
        self._place(device)

    def on(self, device: str | None) -> Family:
        return self.mlp.on(device or "cpu")

    @property
    def builder(self) -> "Builder":
        return partial(_build, self.mlp)

    def describe(self) -> dict[str, Any]:
        return self.mlp.describe()

    def settle(self, training: Training, cell: Cell, problem: Problem) -> Training:
        return super().settle(self.mlp.settle(training, cell, problem), cell, problem)

    def parameter_count(self, cell: Cell, shape: Shape) -> int:
        return self.mlp.parameter_count(cell, shape)

    def train(self, cells: Sequence[Cell], problem: Problem) -> Iterator[Outcome]:
        resolved = [replace(cell, training=self.mlp.settle(cell.training, cell, problem)) for cell in cells]
        for outcome in super().train(resolved, problem):
            parts = [values.reshape(len(values), -1) for values in outcome.state.values()]
            yield replace(outcome, state={"parameters": np.hstack(parts)} if parts else {})

    def initial(self, cell: Cell, shape: Shape) -> Any:
        return self.mlp.initial(cell, shape)

    def restore(self, cell: Cell, shape: Shape, state: State) -> Any:
        return self.mlp.restore(cell, shape, state)

    def _profile(self, cell: Cell, problem: Problem) -> Profile:
        """Known without building the model."""
        shape = problem.shape(cell)
        units, parameters = self.mlp.sizes(cell.width, shape)[1:], self.parameter_count(cell, shape)
        return Profile("mlp", parameters, 0, len(units), 2 * len(units), parameters, 2 * sum(units), stackable=True)


def _build(mlp: "MLP", cell: Cell, shape: Shape) -> Any:
    from torch import nn

    return nn.Sequential(nn.Flatten(), *mlp.initial(cell, shape).to_torch())
