"""Train and score one cell with the compiled trainer."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from doubledescent.data.rows import Rows, Split
from doubledescent.losses import Loss
from doubledescent.models.descent import (
    Attempt,
    default_rate,
    epochs_and_steps,
    run_backing_off,
    scored_rows,
    sharpest_batch,
    untrained_loss,
)
from doubledescent.models.family import Cell, Outcome, Problem
from doubledescent.models.mlp.network import Network, parameter_count
from doubledescent.models.mlp.trainer import chunked_outputs, descend, sharpness
from doubledescent.models.scoring import score
from doubledescent.training import Batches

_SCORED_AT_ONCE = 2**17  # outputs or parameters, over all the checkpoints that are scored in one go


def train_cell(network: Network, cell: Cell, problem: Problem) -> Outcome:
    """Train from this network. The cell's epochs and batch size must be set."""
    rows, rate = problem.split(cell).train, cell.training.learning_rate
    if rate is None:
        probe, weights = sharpest_batch(rows.X, cell.training)
        rate = default_rate(
            cell.training, problem.loss.name, len(network.layers), partial(sharpness, network, rows.X[probe], weights)
        )
    first = Attempt(cell, rate, untrained_loss(chunked_outputs(network, rows.X), rows.y, problem.loss))
    (last,) = run_backing_off([first], lambda attempts: _run(attempts[0], network, problem))
    return last.outcome(len(network.parameters))


def cell_seconds(sizes: Sequence[int], cell: Cell, problem: Problem) -> float:
    """A rough time on one core, with constants from a processor with 256-bit vectors."""
    split, parameters = problem.split(cell), parameter_count(sizes)
    epochs, steps = epochs_and_steps(cell, len(split.train))
    per_row = 5.5e-11 * parameters + 4e-10 * sum(sizes)
    per_step = (4e-10 if cell.training.optimizer == "adam" else 1e-10) * parameters + 3e-7
    training = (epochs * len(split.train) * per_row + steps * per_step) * np.dtype(cell.training.dtype).itemsize / 4
    return 0.003 + training + scored_rows(split) * (len(cell.checkpoints) + 2) * (per_row + 1e-8 * sizes[-1])


def _run(attempt: Attempt, network: Network, problem: Problem) -> None:
    """Train, and score a few stops at a time: one by one costs Python's time, and all at once costs memory."""
    split = problem.split(attempt.cell)
    X, y, batches = split.train.X, split.train.y, Batches(len(split.train), attempt.cell.seed, attempt.training)
    path = descend(network, X, y, problem.loss, batches, attempt.stops, attempt.limit, problem.cancelled)
    together = max(1, _SCORED_AT_ONCE // max(len(network.parameters), scored_rows(split) * network.sizes[-1]))
    pending = deque(attempt.stops)
    while attempt.diverged_by is None and (reached := [(pending.popleft(), each) for each in islice(path, together)]):
        networks = [replace(network, parameters=parameters) for _, parameters in reached]
        metrics = _score(networks, reached[-1][0] == attempt.training.epochs, split, problem.loss)
        for place, (epoch, parameters) in enumerate(reached):
            found = {name: values[place] for name, values in metrics.items()}
            attempt.record(epoch, found, {"parameters": parameters}, split.encoder.target_scale)
    if pending and attempt.diverged_by is None:
        attempt.diverged_by = pending[0]


def _score(networks: list[Network], finished: bool, split: Split, loss: Loss) -> dict[str, np.ndarray]:
    """A finished model, which is the last, is scored in float64 as it predicts. The others keep their own precision."""
    from doubledescent.models.mlp.compiled.workspace import compiled_outputs

    def outputs(rows: Rows) -> np.ndarray:
        on_the_way = networks[: len(networks) - finished]
        parts = [compiled_outputs(on_the_way, rows.X)] if on_the_way else []
        return np.concatenate(parts + ([chunked_outputs(networks[-1], rows.X)[None]] if finished else []))

    with np.errstate(over="ignore", invalid="ignore"):
        return score(outputs, split, loss)
