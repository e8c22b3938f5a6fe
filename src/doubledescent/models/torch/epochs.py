"""The training loop of one team of learners."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from doubledescent.losses import Loss, dense_targets
from doubledescent.models.torch import seeding
from doubledescent.models.torch.costs import SLOTS
from doubledescent.models.torch.graphs import captured
from doubledescent.models.torch.learner import Learner
from doubledescent.models.torch.optimizer import FusedOptimizer, Optimizer
from doubledescent.models.torch.side_effects import runs_cleanly
from doubledescent.models.torch.tape import Step, Taped
from doubledescent.models.torch.teams import Single, Stacked, Team

_TURN_STEPS = 256  # between looks at the loss, once the module's own code no longer runs
_FEWEST_REPLAYED = 40  # steps in all, below which recording one costs more than it saves
_MOST_CAPTURED = 2000  # steps of an epoch; a graph holds some kilobytes for each kernel


def descend(learners: Sequence[Learner], route: str, between_steps: Callable[[], None]) -> Iterator[None]:
    """Train and score the learners. It yields when it has queued work on the device, and then waits for that work.

    Unless the route is "alone", the first epoch shows whether the others can do without the module's Python code.
    """
    loop, first = _Loop(learners, route == "stacked"), learners[0]
    epoch, turn, graph = 0, 1, None
    for stop in first.attempt.stops:
        while epoch < stop:
            count = loop.load(epoch, min(stop, epoch + turn))
            if graph:
                between_steps()
                for _ in range(count):
                    graph()
            elif epoch or route == "alone" or not loop.worth_replaying:
                with loop.drawing():
                    for _ in range(count):
                        loop.epoch(between_steps)
            else:
                clean, graph = loop.first_epoch(between_steps)
                turn = loop.most_epochs if clean else 1
            yield
            for learner, losses in zip(learners, loop.losses(count), strict=True):
                attempt = learner.attempt
                if attempt.diverged_by is None and len(above := np.flatnonzero(~(losses <= attempt.limit))):
                    attempt.diverged_by = epoch + int(above[0]) + 1
                if attempt.diverged_by is None and epoch + count == stop:
                    learner.record(stop)
            epoch += count
            if all(each.attempt.diverged_by is not None for each in learners):
                return


class _Loop:
    """An epoch reads and writes only tensors that stay where they are, so a CUDA graph can stand in for it."""

    def __init__(self, learners: Sequence[Learner], stack: bool) -> None:
        first = learners[0]
        self._learners, self._batches, self._loss, self.device = learners, first.batches, first.loss, first.start.device
        modules, outputs = [each.module for each in learners], first.start.outputs
        slots = [each.attempt.cell.replicate % SLOTS for each in learners]
        self.team = Stacked(modules, slots, outputs) if stack else Single(first.module, outputs)
        self._step: Step = partial(_outputs_and_gradients, self.team, self._loss)
        self._optimizers = _optimizers(learners)
        # The stream that drew the initial weights must not also draw the dropout masks.
        self._generator = torch.Generator(self.device).manual_seed(first.attempt.cell.seed + 2**31 - 1)

        inputs = [each.start.inputs(each.start.split.train) for each in learners]
        self._inputs = torch.cat(inputs) if stack else inputs[0]
        targets = np.concatenate([dense_targets(each.start.split.train.y, outputs) for each in learners])
        self._targets = torch.tensor(targets, dtype=first.parameters[0].dtype, device=self.device)

        edges, width = self._batches.edges, len(self.team.owners)
        places = np.arange(width * edges[-1]).reshape(width, -1)
        self._by_step = np.concatenate([places[:, start:stop] for start, stop in pairwise(edges)], axis=None)
        self._sizes = (width * np.diff(edges)).tolist()
        self.most_epochs = max(_TURN_STEPS // len(self._sizes), 1)
        self._orders = torch.zeros(self.most_epochs, places.size, dtype=torch.int32, device=self.device)
        self._losses = self._targets.new_zeros(self.most_epochs, width)
        self._place = torch.zeros(1, dtype=torch.long, device=self.device)  # of the next epoch, in those two

    @property
    def worth_replaying(self) -> bool:
        epochs, steps = self._batches.training.epochs or 0, len(self._sizes)
        fits = self.device.type == "cpu" or (self.device.type == "cuda" and steps <= _MOST_CAPTURED)
        return fits and (epochs - 1) * steps >= _FEWEST_REPLAYED

    def first_epoch(self, between_steps: Callable[[], None]) -> tuple[bool, Callable[[], None] | None]:
        """Train for one epoch. Returns whether it ran cleanly, and on CUDA a graph that can take the place of `epoch`.

        On the CPU, `epoch` itself then takes its steps from a tape.
        """
        before = self._saved() if self.device.type == "cuda" else None
        with self.drawing():
            clean = runs_cleanly(partial(self.epoch, between_steps), self.team.module, self.device)
        if clean and before is None:
            self._step = Taped(self._step, [each for each in self.team.tensors if not each.requires_grad])
        return clean, self._checked_graph(before) if clean and before else None

    def _checked_graph(self, before: list[torch.Tensor]) -> Callable[[], None] | None:
        """The graph must repeat the epoch that led from `before` to now, as nearly as atomic sums allow."""
        after, graph = self._saved(), captured(partial(self.epoch, lambda: None), self._generator)
        if graph:
            self._restore(before)
            graph()
            found, expected = (torch.cat([t.flatten().double() for t in each[:-1]]) for each in (self._saved(), after))
            graph = graph if torch.allclose(found, expected, rtol=1e-4, atol=1e-7) else None
        self._restore(after)
        return graph

    def _changing(self) -> list[torch.Tensor]:
        kept = [tensor for optimizer, _ in self._optimizers for tensor in optimizer.state]
        return [each.detach() for each in (*self.team.tensors, *kept, self._losses, self._place)]

    def _saved(self) -> list[torch.Tensor]:
        return [*(each.clone() for each in self._changing()), self._generator.get_state()]

    def _restore(self, saved: list[torch.Tensor]) -> None:
        for tensor, values in zip(self._changing(), saved, strict=False):
            tensor.copy_(values)
        self._generator.set_state(saved[-1])

    def load(self, start: int, stop: int) -> int:
        """Get ready for some of these epochs, all at one rate, and say for how many."""
        orders = [each.batches.orders(start, stop) + n * each.batches.rows for n, each in enumerate(self._learners)]
        factors = self._batches.rate_factors(start, start + len(orders[0]))
        count = int((factors == factors[0]).sum())
        by_slot = np.hstack([orders[owner][:count] for owner in self.team.owners])
        self._orders[:count].copy_(torch.from_numpy(by_slot.take(self._by_step, axis=1)))
        self._place.zero_()
        for optimizer, _ in self._optimizers:
            optimizer.scale_rate(float(factors[0]))
        return count

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Inside, random layers draw from the team's own stream."""
        seeding.set_generator_state(self.device, self._generator.get_state())
        yield
        self._generator.set_state(seeding.generator_state(self.device))

    def epoch(self, between_steps: Callable[[], None]) -> None:
        order, slots = self._orders.index_select(0, self._place)[0], len(self.team.owners)
        parts = self._targets.index_select(0, order).split_with_sizes(self._sizes)
        targets, seen = [part.view(slots, -1, part.shape[1]) for part in parts], []
        for rows, wanted in zip(order.split_with_sizes(self._sizes), targets, strict=True):
            between_steps()
            inputs = self._inputs.index_select(0, rows).view(slots, -1, *self._inputs.shape[1:])
            outputs, *gradients = self._step(inputs, wanted)
            seen.append(outputs.clone() if isinstance(self._step, Taped) else outputs)
            with torch.no_grad():
                for optimizer, places in self._optimizers:
                    optimizer.step([gradients[place] for place in places])
        losses = _mean_losses(torch.cat(seen, dim=1), torch.cat(targets, dim=1), self._loss)
        self._losses.index_copy_(0, self._place, losses[None])
        self._place += 1

    def losses(self, count: int) -> np.ndarray:
        """(learners, count): the mean loss over its batches, for each epoch since `load`."""
        return self._losses[:count].cpu().numpy().T[list(self.team.slots)].astype(np.float64)


def _optimizers(learners: Sequence[Learner]) -> list[tuple[Optimizer, list[int]]]:
    """One for each rate, with the places of its parameters among those of all the learners."""
    parameters = [parameter for each in learners for parameter in each.parameters]
    rates, training = np.concatenate([each.rates for each in learners]), learners[0].attempt.training
    places = {rate: np.flatnonzero(rates == rate).tolist() for rate in rates.tolist()}
    kind = FusedOptimizer if learners[0].start.device.type == "cuda" else Optimizer
    return [(kind([parameters[place] for place in own], rate, training), own) for rate, own in places.items()]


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
