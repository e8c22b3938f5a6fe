"""A network, its optimiser and its rows, laid out in memory as the plan of its steps says."""

from collections.abc import Sequence

import numpy as np

from doubledescent.models.mlp.compiled import finishes, planning, steps
from doubledescent.models.mlp.compiled.caching import compiled_steps
from doubledescent.models.mlp.network import Network
from doubledescent.training import Training, adam_betas, layer_rates

_LOSSES = {"mse": steps.SQUARED, "ce": steps.SOFTMAX, "bce": steps.LOGISTIC}
_LARGEST_CHUNK = 256  # samples that go through the layers together
_EVEN_CHUNK = 16  # fills whole vectors on any processor
_ROWS_AT_ONCE = 4096


class Workspace:
    """All that the compiled steps work on. A row of the table is a row of X, a 1, and room for its targets."""

    def __init__(self, step: planning.Step, X: np.ndarray, training: Training) -> None:
        plan, inputs = planning.cheapest_plan(step), step.sizes[0]
        memory, masks = _aligned_zeros(plan.floats, training.dtype), _aligned_zeros(plan.words, "uint64")
        table = _aligned_zeros(len(X) * plan.batch.step, training.dtype).reshape(len(X), -1)
        table[:, :inputs], table[:, inputs] = X.reshape(len(X), inputs), 1
        self.targets = table[:, inputs + 1 :][:, : step.sizes[-1]]
        self._matrices = [_weight_view(memory, plan, layer) for layer in range(plan.depth)]
        operations, rates = np.array(plan.operations, steps.OPERATION), layer_rates(training, plan.depth)
        self._arrays = memory, masks, table, _settings(plan, training), operations, rates
        self._run_steps = compiled_steps()

    def load(self, network: Network) -> None:
        for matrix, (weight, bias) in zip(self._matrices, network.layers, strict=True):
            matrix[:, :-1], matrix[:, -1] = weight, bias

    def run(self, orders: np.ndarray, edges: np.ndarray, factors: np.ndarray, span: range, losses: np.ndarray) -> None:
        """Take these steps, counted from the first of the epochs in `orders`. Each epoch's summed loss is added up."""
        self._run_steps(self._arrays, orders, edges, factors, (span.start, span.stop), losses)

    def parameters(self) -> np.ndarray:
        """A flat copy of the weights as they stand, in the network's order."""
        return np.concatenate(
            [part for matrix in self._matrices for part in (matrix[:, :-1], matrix[:, -1])], axis=None
        )


def training_workspace(
    network: Network, X: np.ndarray, targets: np.ndarray, loss: str, training: Training, largest: int
) -> Workspace:
    """`targets` is (n, K), one-hot for classes, and no batch has more than `largest` rows."""
    update = finishes.ADAM if training.optimizer == "adam" else finishes.MOMENTUM if training.momentum else finishes.SGD
    chunks = -(-largest // _LARGEST_CHUNK)
    samples = largest if chunks == 1 else -(-largest // (chunks * _EVEN_CHUNK)) * _EVEN_CHUNK
    step = _forward_step(network, samples, training)._replace(
        loss=_LOSSES[loss], update=update, chunked=chunks > 1, same_batch=samples == len(X)
    )
    workspace = Workspace(step, X, training)
    workspace.targets[:] = targets
    workspace.load(network)
    return workspace


def compiled_outputs(networks: Sequence[Network], X: np.ndarray) -> np.ndarray:
    """(networks, n, K) outputs of networks of one shape, in their parameters' own precision."""
    idle = Training(learning_rate=1, dtype=networks[0].parameters.dtype.name)
    step, outputs = _forward_step(networks[0], 192, idle), np.empty((len(networks), len(X), networks[0].sizes[-1]))
    for start in range(0, len(X), _ROWS_AT_ONCE):
        rows = X[start : start + _ROWS_AT_ONCE]
        workspace, order = Workspace(step, rows, idle), np.arange(len(rows), dtype=np.int32)[None]
        order.flags.writeable = False  # as in training, or numba would compile again
        for network, found in zip(networks, outputs, strict=True):
            workspace.load(network)
            workspace.run(order, np.array([0, len(rows)]), np.ones(1), range(1), np.zeros(1))
            found[start : start + len(rows)] = workspace.targets
    return outputs


def _forward_step(network: Network, samples: int, training: Training) -> planning.Step:
    return planning.Step(network.sizes, network.activation == "relu", samples, np.dtype(training.dtype).itemsize)


def _settings(plan: planning.Plan, training: Training) -> np.ndarray:
    betas = adam_betas(training) if training.optimizer == "adam" else (training.momentum, 0)
    places = plan.step.samples, plan.batch.step, plan.batch.offset, plan.partial, plan.coefficients, plan.carried
    return np.array([(*places, plan.reusable, False, training.weight_decay, *betas, 1, 1)], steps.SETTINGS)


def _weight_view(memory: np.ndarray, plan: planning.Plan, layer: int) -> np.ndarray:
    """The layer's (outputs, inputs + 1) weights."""
    weights, along = plan.weights[layer], plan.weight_axis(layer)
    (offset, step), rows = weights.places[along], weights.lengths[weights.other(along)]
    block = memory[offset:][: rows * step].reshape(rows, step)[:, : weights.lengths[along]]
    return block if along == layer else block.T


def _aligned_zeros(count: int, dtype: str) -> np.ndarray:
    spare = np.zeros(count + 64, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][:count]
