"""A network, its optimiser and its rows, laid out in memory as the plan of its steps says."""

import numpy as np

from doubledescent.models.mlp.compiled import finishes, planning, steps
from doubledescent.models.mlp.compiled.caching import compiled_steps
from doubledescent.models.mlp.network import Network
from doubledescent.training import Training, adam_betas, layer_rates

_LOSSES = {"mse": steps.SQUARED, "ce": steps.SOFTMAX, "bce": steps.LOGISTIC}
_LARGEST_CHUNK = 256  # samples that go through the layers together
_WHOLE_VECTORS = 16


class Workspace:
    """A network in training. `targets` is (n, K), one-hot for classes, and no batch has more than `largest` rows."""

    def __init__(
        self, network: Network, X: np.ndarray, targets: np.ndarray, loss: str, training: Training, largest: int
    ) -> None:
        plan = planning.cheapest_plan(_step(network, loss, training, len(X), largest))
        memory = _aligned_zeros(plan.floats, training.dtype)
        self._matrices = [_weight_view(memory, plan, layer) for layer in range(plan.depth)]
        for matrix, (weight, bias) in zip(self._matrices, network.layers, strict=True):
            matrix[:, :-1], matrix[:, -1] = weight, bias
        table, inputs = _aligned_zeros(len(X) * plan.batch.step, training.dtype).reshape(len(X), -1), network.sizes[0]
        table[:, :inputs], table[:, inputs] = X.reshape(len(X), inputs), 1
        table[:, inputs + 1 : inputs + 1 + network.sizes[-1]] = targets
        masks, operations = _aligned_zeros(plan.words, "uint64"), np.array(plan.operations, steps.OPERATION)
        self._arrays = memory, masks, table, _settings(plan, training), operations, layer_rates(training, plan.depth)
        self._run_steps = compiled_steps()

    def run(self, orders: np.ndarray, edges: np.ndarray, factors: np.ndarray, span: range, losses: np.ndarray) -> None:
        """Take these steps, counted from the first of the epochs in `orders`. Each epoch's summed loss is added up."""
        self._run_steps(self._arrays, orders, edges, factors, (span.start, span.stop), losses)

    def parameters(self) -> np.ndarray:
        """A flat copy of the weights as they stand, in the network's order."""
        return np.concatenate(
            [part for matrix in self._matrices for part in (matrix[:, :-1], matrix[:, -1])], axis=None
        )


def _step(network: Network, loss: str, training: Training, rows: int, largest: int) -> planning.Step:
    update = finishes.ADAM if training.optimizer == "adam" else finishes.MOMENTUM if training.momentum else finishes.SGD
    chunks = -(-largest // _LARGEST_CHUNK)
    return planning.Step(
        sizes=network.sizes,
        relu=network.activation == "relu",
        loss=_LOSSES[loss],
        update=update,
        samples=largest if chunks == 1 else -(-largest // (chunks * _WHOLE_VECTORS)) * _WHOLE_VECTORS,
        chunked=chunks > 1,
        same_batch=largest == rows and chunks == 1,
        itemsize=np.dtype(training.dtype).itemsize,
    )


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
