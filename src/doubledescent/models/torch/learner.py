"""One attempt at training a module: the rate that it starts from, and its scores on the way."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch

from doubledescent.data.rows import Rows, Split
from doubledescent.losses import Loss
from doubledescent.models.descent import Attempt, default_rate, sharpest_batch, top_eigenvalue, untrained_loss
from doubledescent.models.family import Cell
from doubledescent.models.scoring import score
from doubledescent.models.torch import building, seeding
from doubledescent.models.torch.inspection import layer_numbers
from doubledescent.training import Batches, layer_rates


class Start:
    """A cell's untrained module, on its device, and the rows that it meets."""

    def __init__(self, cell: Cell, module: torch.nn.Module, split: Split, outputs: int) -> None:
        self.cell, self.module, self.split, self.outputs = cell, module, split, outputs
        self.device = building.trainable(module)[0].device
        self.inputs: Callable[[Rows], torch.Tensor] = cache(lambda rows: building.as_inputs(rows.X, module))

    def first_attempt(self, loss: Loss) -> Attempt:
        cell, rows, rate = self.cell, self.split.train, self.cell.training.learning_rate
        if rate is None:
            probe, weights = sharpest_batch(rows.X, cell.training)
            measure = partial(sharpness, self.module, rows.X[probe], weights, self.outputs)
            rate = default_rate(cell.training, loss.name, max(layer_numbers(self.module)) + 1, measure)
        with seeding.seeded(cell.seed, self.device):
            initial = building.evaluate(building.copy_module(self.module), self.inputs(rows), self.outputs)
        return Attempt(cell, rate, untrained_loss(initial, rows.y, loss))


class Learner:
    """A copy of the start's module, which the attempt trains. `rates` has one entry for each of its `parameters`."""

    def __init__(self, attempt: Attempt, start: Start, loss: Loss) -> None:
        self.attempt, self.start, self.loss = attempt, start, loss
        self.module = building.copy_module(start.module).train()
        self.parameters = building.trainable(self.module)
        self.batches = Batches(len(start.split.train), attempt.cell.seed, attempt.training)
        layers = layer_numbers(self.module)
        self.rates = layer_rates(attempt.training, max(layers) + 1)[layers]

    def record(self, epoch: int) -> None:
        start, attempt = self.start, self.attempt
        with seeding.seeded(attempt.cell.seed, start.device):
            metrics = score(
                lambda rows: building.evaluate(self.module, start.inputs(rows), start.outputs)[None],
                start.split,
                self.loss,
            )
        kept = attempt.cell.snapshots or epoch == attempt.checkpoints[-1]
        found = {name: values[0] for name, values in metrics.items()}
        attempt.record(
            epoch, found, building.module_state(self.module) if kept else {}, start.split.encoder.target_scale
        )
        self.module.train()


def sharpness(module: torch.nn.Module, X: np.ndarray, weights: np.ndarray, outputs: int, rates: np.ndarray) -> float:
    """The top eigenvalue of Σₗ ratesₗ·JₗJₗᵀ in training mode, roughly, with row i's part of J scaled by √weightsᵢ.

    J·v is a finite difference, since not every layer has a second derivative or a forward mode.
    """
    fixed, moved = building.copy_module(module).train(), building.copy_module(module).train()
    parameters, roots = building.trainable(fixed), np.sqrt(weights)[:, None]

    def forward(model: torch.nn.Module) -> torch.Tensor:
        with seeding.seeded(0, parameters[0].device):
            return building.call(model, building.as_inputs(X, model), outputs)

    def multiply(vector: np.ndarray) -> np.ndarray:
        cotangent = torch.tensor(roots * vector).to(start)
        pulled = torch.autograd.grad(start, parameters, cotangent, retain_graph=True, materialize_grads=True)
        direction = [
            rate * each.to_dense() for rate, each in zip(rates[layer_numbers(module)].tolist(), pulled, strict=True)
        ]
        step = 1e-2 / (float(torch.nn.utils.get_total_norm(direction)) or 1)
        with torch.no_grad():
            torch._foreach_copy_(building.trainable(moved), torch._foreach_add(parameters, direction, alpha=step))
            return roots * (forward(moved) - start).cpu().numpy() / step

    start = forward(fixed)
    return top_eigenvalue(multiply, tuple(start.shape))
