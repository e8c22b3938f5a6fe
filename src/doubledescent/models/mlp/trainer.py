"""Drive the compiled steps through the epochs of one training."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np

from doubledescent.errors import InputError
from doubledescent.losses import Loss, dense_targets, named_loss
from doubledescent.models.descent import explosion_limit, top_eigenvalue, untrained_loss
from doubledescent.models.mlp.network import Network
from doubledescent.training import Batches, Training

_WORK_PER_CALL = 2e9  # parameters times rows: a fraction of a second, after which Python looks for a cancellation


def train_network(
    network: Network, X: np.ndarray, y: np.ndarray, loss: Loss | str, training: Training, seed: int = 0
) -> Network:
    """Train a copy of the network on encoded rows, with the batch order of `seed`.

    y is (n,) class codes or (n, K) real targets. The epochs and the learning rate must be set.
    """
    loss = named_loss(loss) if isinstance(loss, str) else loss
    if training.epochs is None or training.learning_rate is None:
        raise InputError("Training a single network needs its epochs and learning_rate. Set both in Training.")
    limit = explosion_limit(untrained_loss(chunked_outputs(network, X), y, loss))
    for parameters in descend(network, X, y, loss, Batches(len(X), seed, training), [training.epochs], limit):
        return replace(network, parameters=parameters.astype(np.float64))
    raise InputError(f"The loss blew up at learning rate {training.learning_rate}. Try a lower one.")


def descend(
    network: Network,
    X: np.ndarray,
    y: np.ndarray,
    loss: Loss,
    batches: Batches,
    stops: Sequence[int],
    limit: float,
    cancelled: threading.Event | None = None,
) -> Iterator[np.ndarray]:
    """Yield the flat parameters after each of the epochs in `stops`. End early if an epoch's loss passes `limit`."""
    from doubledescent.models.mlp.compiled.workspace import training_workspace

    edges, epoch = batches.edges, 0
    largest, targets = int(np.diff(edges).max()), dense_targets(y, network.sizes[-1])
    workspace = training_workspace(network, X, targets, loss.name, batches.training, largest)
    steps_per_call = max(1, int(_WORK_PER_CALL / (largest * len(network.parameters))))
    for stop in stops:
        while epoch < stop:
            orders = batches.orders(epoch, stop)
            factors, losses = batches.rate_factors(epoch, epoch + len(orders)), np.zeros(len(orders))
            steps = range(len(orders) * (len(edges) - 1))
            for first in steps[::steps_per_call]:
                if cancelled is not None and cancelled.is_set():
                    raise CancelledError
                workspace.run(orders, edges, factors, steps[first : first + steps_per_call], losses)
                if not losses.max() <= limit * len(X):
                    return
            epoch += len(orders)
        parameters = workspace.parameters()
        if not np.isfinite(parameters).all():
            return
        yield parameters


def chunked_outputs(network: Network, X: np.ndarray) -> np.ndarray:
    """(n, K) outputs, from so few rows at a time that the layers stay in the cache."""
    rows = max(512, 2**16 // max(network.sizes))
    return np.concatenate([network.outputs(X[start : start + rows]) for start in range(0, len(X), rows)])


def sharpness(network: Network, X: np.ndarray, weights: np.ndarray, rates: np.ndarray) -> float:
    """The top eigenvalue of Σₗ ratesₗ·JₗJₗᵀ over the layers, roughly, with row i's part of J scaled by √weightsᵢ."""
    *inputs, outputs = network.activations(X)
    matrices = [weight for weight, _ in network.layers]
    slopes = [value > 0 if network.activation == "relu" else 1 - value**2 for value in inputs[1:]]
    grams = [rate * (value @ value.T + 1) for rate, value in zip(rates, inputs, strict=True)]
    roots = np.sqrt(weights)[:, None]

    def multiply(vector: np.ndarray) -> np.ndarray:
        """Back through the layers, then forward."""
        deltas = [roots * vector]
        for matrix, slope in zip(matrices[:0:-1], slopes[::-1], strict=True):
            deltas.insert(0, deltas[0] @ matrix * slope)
        change = grams[0] @ deltas[0]
        for matrix, slope, gram, delta in zip(matrices[1:], slopes, grams[1:], deltas[1:], strict=True):
            change = (change * slope) @ matrix.T + gram @ delta
        return roots * change

    return top_eigenvalue(multiply, outputs.shape)
