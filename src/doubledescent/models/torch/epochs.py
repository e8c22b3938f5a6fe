"""The training loop of one team of learners."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from doubledescent.losses import Loss, dense_targets
from doubledescent.models.torch import seeding
from doubledescent.models.torch.costs import SLOTS
from doubledescent.models.torch.learner import Learner
from doubledescent.models.torch.optimizer import Optimizer
from doubledescent.models.torch.side_effects import runs_cleanly
from doubledescent.models.torch.tape import Step, Taped
from doubledescent.models.torch.teams import Single, Stacked, Team

_TURN_STEPS = 256  # between looks at the loss, once the module's own code no longer runs
_FEWEST_REPLAYED = 40  # steps in all, below which recording one costs more than it saves


def descend(learners: Sequence[Learner], route: str, between_steps: Callable[[], None]) -> None:
    """Train and score the learners. On the CPU, the first epoch shows whether the others can be replayed."""
    loop, epoch = _Loop(learners, route, between_steps), 0
    for stop in learners[0].attempt.stops:
        while epoch < stop:
            found = loop.train(epoch, stop)
            count = found.shape[1]
            for learner, losses in zip(learners, found, strict=True):
                attempt = learner.attempt
                if attempt.diverged_by is None and len(above := np.flatnonzero(~(losses <= attempt.limit))):
                    attempt.diverged_by = epoch + int(above[0]) + 1
                if attempt.diverged_by is None and epoch + count == stop:
                    learner.record(stop)
            epoch += count
            if all(each.attempt.diverged_by is not None for each in learners):
                return


class _Loop:
    def __init__(self, learners: Sequence[Learner], route: str, between_steps: Callable[[], None]) -> None:
        first, stack, self._between_steps = learners[0], route == "stacked", between_steps
        self._learners, self._batches, self._loss, self.device = learners, first.batches, first.loss, first.start.device
        modules, outputs = [each.module for each in learners], first.start.outputs
        slots = [each.attempt.cell.replicate % SLOTS for each in learners]
        self.team = Stacked(modules, slots, outputs) if stack else Single(first.module, outputs)
        self._step: Step = partial(_outputs_and_gradients, self.team, self._loss)
        self._optimizers = _optimizers(learners)
        # The stream that drew the initial weights must not also draw the dropout masks.
        self._stream = torch.Generator(self.device).manual_seed(first.attempt.cell.seed + 2**31 - 1).get_state()

        inputs = [each.start.inputs(each.start.split.train) for each in learners]
        self._inputs = torch.cat(inputs) if stack else inputs[0]
        targets = np.concatenate([dense_targets(each.start.split.train.y, outputs) for each in learners])
        self._targets = torch.tensor(targets, dtype=first.parameters[0].dtype, device=self.device)

        edges, width = self._batches.edges, len(self.team.owners)
        places = np.arange(width * edges[-1]).reshape(width, -1)
        self._by_step = np.concatenate([places[:, start:stop] for start, stop in pairwise(edges)], axis=None)
        self._sizes = (width * np.diff(edges)).tolist()
        later_steps = ((first.attempt.training.epochs or 0) - 1) * len(self._sizes)
        self._may_replay = route != "alone" and self.device.type == "cpu" and later_steps >= _FEWEST_REPLAYED
        self._turn = 1  # epochs between looks at the loss

    def train(self, start: int, stop: int) -> np.ndarray:
        """Train for some of these epochs. Returns (learners, epochs): the mean loss over each one's batches."""
        orders, factors = self._orders(start, min(stop, start + self._turn)), self._batches.rate_factors
        losses: list[torch.Tensor] = []

        def work() -> None:
            for order, factor in zip(orders, factors(start, start + len(orders)).tolist(), strict=True):
                losses.append(self._epoch(order, factor))

        seeding.set_generator_state(self.device, self._stream)
        if start or not self._may_replay:
            work()
        elif runs_cleanly(work, self.team.module):
            self._step = Taped(self._step, [each for each in self.team.tensors if not each.requires_grad])
            self._turn = max(_TURN_STEPS // len(self._sizes), 1)
        self._stream = seeding.generator_state(self.device)
        return torch.stack(losses, dim=1).cpu().numpy()[list(self.team.slots)].astype(np.float64)

    def _orders(self, start: int, stop: int) -> torch.Tensor:
        """For the first few of these epochs, the rows of every slot, step after step."""
        orders = [each.batches.orders(start, stop) + n * each.batches.rows for n, each in enumerate(self._learners)]
        by_slot = np.hstack([orders[owner] for owner in self.team.owners])
        return torch.from_numpy(by_slot.take(self._by_step, axis=1)).to(self.device)

    def _epoch(self, order: torch.Tensor, factor: float) -> torch.Tensor:
        slots = len(self.team.owners)
        parts = self._targets.index_select(0, order).split_with_sizes(self._sizes)
        targets, seen = [part.view(slots, -1, part.shape[1]) for part in parts], []
        for rows, wanted in zip(order.split_with_sizes(self._sizes), targets, strict=True):
            self._between_steps()
            inputs = self._inputs.index_select(0, rows).view(slots, -1, *self._inputs.shape[1:])
            outputs, *gradients = self._step(inputs, wanted)
            seen.append(outputs.clone() if isinstance(self._step, Taped) else outputs)
            with torch.no_grad():
                for optimizer, places in self._optimizers:
                    optimizer.step([gradients[place] for place in places], factor)
        return _mean_losses(torch.cat(seen, dim=1), torch.cat(targets, dim=1), self._loss)


def _optimizers(learners: Sequence[Learner]) -> list[tuple[Optimizer, list[int]]]:
    """One for each rate, with the places of its parameters among those of all the learners."""
    parameters = [parameter for each in learners for parameter in each.parameters]
    rates, training = np.concatenate([each.rates for each in learners]), learners[0].attempt.training
    places = {rate: np.flatnonzero(rates == rate).tolist() for rate in rates.tolist()}
    return [(Optimizer([parameters[place] for place in own], rate, training), own) for rate, own in places.items()]


def _outputs_and_gradients(team: Team, loss: Loss, inputs: torch.Tensor, targets: torch.Tensor) -> list[torch.Tensor]:
    outputs = team.forward(inputs)
    return [outputs, *team.backward((_predictions(outputs, loss) - targets).div_(targets.shape[1]))]


def _predictions(outputs: torch.Tensor, loss: Loss) -> torch.Tensor:
    """What, less the targets, is the loss's gradient in the (seeds, n, K) outputs."""
    if loss.name == "bce":  # one seed at a time: torch rounds a sigmoid differently at the end of a tensor
        return torch.stack([each.sigmoid() for each in outputs])
    return outputs.softmax(dim=2) if loss.name == "ce" else outputs


def _mean_losses(outputs: torch.Tensor, targets: torch.Tensor, loss: Loss) -> torch.Tensor:
    """Per seed. As in the compiled trainer, the logistic losses go without their bounded logarithm."""
    if loss.name == "mse":
        return (outputs - targets).square_().sum(dim=(1, 2)) / (2 * outputs.shape[1])
    largest = outputs.amax(dim=2) if loss.name == "ce" else outputs.relu()
    return (largest.flatten(1).sum(dim=1) - (outputs * targets).sum(dim=(1, 2))) / outputs.shape[1]
