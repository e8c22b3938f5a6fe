"""Plan a training step: the forward pass, the backward pass and the update, in their cheapest layout.

Vectors along the samples waste no lanes on a narrow layer. Vectors along the units let a product skip the zeros of a
ReLU. Every layout gives the same bits, so the choice is one of speed alone.
"""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

from doubledescent.models.mlp.compiled import steps
from doubledescent.models.mlp.compiled.finishes import ADAM, COEFFICIENTS, GATED, MOMENTUM, RELU, SGD, STORE
from doubledescent.models.mlp.compiled.masks import WORD
from doubledescent.models.mlp.compiled.products import PARTIAL_BYTES
from doubledescent.models.mlp.compiled.program import SAMPLES, Matrix, Place, Program

_AVERAGES = {SGD: 0, MOMENTUM: 1, ADAM: 2}


class Step(NamedTuple):
    """What a step computes, `samples` rows at a time. With no loss, it writes the outputs in the targets' place."""

    sizes: tuple[int, ...]
    relu: bool
    samples: int
    itemsize: int
    loss: int | None = None  # an operation
    update: int = SGD  # a finish
    chunked: bool = False  # a batch has more rows than `samples`
    same_batch: bool = False  # every step takes the same rows


class Layout(NamedTuple):
    """Which products run along the units, and which weights are stored along their layer's outputs.

    `inner` is both, for the layers between the first and the last, and covers every backward product.
    """

    first_forward: bool
    inner: bool
    first_weights: bool
    last_weights: bool


class Plan(Program):
    """The program of a step. Axis l is the units that enter layer l, and the last axis is the outputs."""

    def __init__(self, step: Step, layout: Layout) -> None:
        super().__init__(step.itemsize)
        self.step, self.layout, self.depth = step, layout, len(step.sizes) - 1
        self.weights = [self._weights(layer) for layer in range(self.depth)]
        self.reserve(80)  # keeps a weight and its averages off the same cache set
        # The optimiser's averages, and then the gradients of earlier chunks, follow the weights `gap` apart.
        self.gap, averages = self.reserve(0), _AVERAGES[step.update]
        self.carried = self.gap * (averages + 1)
        self.reserve(self.gap * (averages + step.chunked))
        self.coefficients = self.reserve(COEFFICIENTS)
        self.partial = self.reserve(PARTIAL_BYTES // step.itemsize)
        self.activations = [self._features()]
        targets = None if step.loss is None else self._targets()
        self.reusable = 0
        if step.same_batch:  # all that is done so far is done once
            self.reusable, self.cycles = len(self.operations), 0.0
        for layer in range(self.depth):
            self.activations.append(self._forward(layer))
        if step.loss is None or targets is None:
            self.entrywise(steps.ANSWER, self.activations[-1], SAMPLES, a=step.sizes[0] + 1)
        else:
            self._learn(self._loss(step.loss, targets))
        self.reserve(WORD)  # marking reads past the last row
        self.words += 1  # a sparse product reads one mask ahead

    def weight_axis(self, layer: int) -> int:
        """The axis along which the optimiser keeps this layer's weights."""
        _, inner, first, last = self.layout
        return layer + (first if layer == 0 else last if layer == self.depth - 1 else inner)

    def _weights(self, layer: int) -> Matrix:
        weights = Matrix({layer: self.step.sizes[layer] + 1, layer + 1: self.step.sizes[layer + 1]})
        self.allot(weights, self.weight_axis(layer))
        return weights

    def _features(self) -> Matrix:
        inputs, outputs = self.step.sizes[0], self.step.sizes[-1]
        features = Matrix({SAMPLES: self.step.samples, 0: inputs + 1}, ones=0)
        self.batch = self.allot(features, 0, self.spaced(inputs + 1 + outputs))
        if not self.layout.first_forward:
            self.stored(features, SAMPLES)
        return features

    def _targets(self) -> Place:
        """The targets follow the features' 1, which tells the loss which samples are present."""
        place = Place(self.batch.offset + self.step.sizes[0], self.batch.step)
        return self.stored(Matrix({SAMPLES: self.step.samples, 0: self.step.sizes[-1] + 1}, places={0: place}), SAMPLES)

    def _forward(self, layer: int) -> Matrix:
        units, hidden = layer + 1, layer < self.depth - 1
        along = units if hidden and (self.layout.inner if layer else self.layout.first_forward) else SAMPLES
        outputs = Matrix({SAMPLES: self.step.samples, units: self.step.sizes[units] + hidden}, ones=units)
        self.allot(outputs, along)
        relu = hidden and self.step.relu
        self.multiply(outputs, (self.activations[layer], self.weights[layer]), along, finish=RELU if relu else STORE)
        if relu:
            outputs.pattern = outputs
        elif hidden:
            self.entrywise(steps.TANH, outputs, along)
        if hidden:
            self.fill_ones(outputs, along)
        return outputs

    def _loss(self, loss: int, targets: Place) -> Matrix:
        outputs = self.activations[-1]
        deltas = Matrix(outputs.lengths)
        self.allot(deltas, SAMPLES)
        self.entrywise(loss, deltas, SAMPLES, a=outputs.places[SAMPLES].offset, b=targets.offset)
        return deltas

    def _learn(self, deltas: Matrix) -> None:
        for layer in reversed(range(self.depth)):
            below = self._backward(layer, deltas) if layer else deltas  # while the weights are as they were
            factors, beside = (self.activations[layer], deltas), self.gap * (self.step.update != SGD)
            along, finish = self.weight_axis(layer), self.step.update
            self.multiply(self.weights[layer], factors, along, finish=finish, beside=beside, layer=layer)
            deltas = below

    def _backward(self, layer: int, deltas: Matrix) -> Matrix:
        """Carry the loss's gradient from this layer's outputs to its inputs."""
        inputs, along = self.activations[layer], layer if self.layout.inner else SAMPLES
        gate = self.stored(inputs, along)
        below = Matrix({SAMPLES: self.step.samples, layer: self.step.sizes[layer]}, pattern=inputs.pattern)
        beside, finish = gate.offset - self.allot(below, along, gate.step).offset, GATED if self.step.relu else STORE
        self.multiply(below, (deltas, self.weights[layer]), along, finish=finish, beside=beside)
        if not self.step.relu:
            self.entrywise(steps.TANH_SLOPE, below, along, a=gate.offset)
        return below


def layouts(step: Step) -> list[Layout]:
    """All that are worth a look. With no weights to update, those are stored as the forward pass reads them."""
    either = (False, True)
    if step.loss is None:
        return [Layout(first, inner, first, False) for first, inner in product(either, repeat=2)]
    return [Layout(*choices) for choices in product(either, repeat=4)]


@lru_cache(maxsize=256)
def cheapest_plan(step: Step) -> Plan:
    return min((Plan(step, layout) for layout in layouts(step)), key=lambda plan: plan.cycles)
