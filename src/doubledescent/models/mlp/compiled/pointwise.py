"""tanh and the losses' gradients, a vector at a time.

Outputs and targets are stored with one row per output and one column per sample, `stride` apart. Each loss function
turns the outputs into `scale` times the loss's gradient, in `deltas`. It returns the summed loss of the samples whose
entry in `present` is 1, or for the two logistic losses the loss less its logarithm's term, which lies in [0, log K].
That is enough to see a divergence.
"""

import math
from typing import Any

from doubledescent.models.mlp.compiled.vectors import (
    REGISTER_BYTES,
    kernel,
    lanes,
    load,
    nearest_whole,
    power_of_two,
    store,
    total,
    zeros,
)

_LOG2_E = math.log2(math.e)
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4  # n times the first is exact
_TAYLOR = tuple(1 / math.factorial(power) for power in range(14))


@kernel
def _exp_parts(x: Any) -> Any:
    """(s, p) with eˣ = s·(1 + p), for x clamped to ±80. s is a power of two, and p is accurate also near 0."""
    x = min(max(x, -80.0), 80.0)
    n = nearest_whole(x * _LOG2_E)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    degree = 7 if 4 * lanes(x) == REGISTER_BYTES else 13
    p = r * _TAYLOR[degree]
    for power in range(1, degree):
        p = r * (p + _TAYLOR[degree - power])
    return power_of_two(n), p


@kernel
def apply_tanh(values: Any, count: int) -> None:
    for i in range(0, count, lanes(values)):
        s, p = _exp_parts(load(values, i) * 2.0)
        expm1 = s * p + (s - 1.0)
        store(values, i, expm1 / (expm1 + 2.0))


@kernel
def apply_tanh_slope(deltas: Any, values: Any, count: int) -> None:
    for i in range(0, count, lanes(values)):
        value = load(values, i)
        store(deltas, i, load(deltas, i) * (1.0 - value * value))


@kernel
def squared_loss(shape: Any, outputs: Any, targets: Any, present: Any, deltas: Any, scale: float) -> float:
    size, samples, stride = shape
    losses = zeros(outputs)
    for start in range(0, size * stride, stride):
        for j in range(0, samples, lanes(outputs)):
            residual = (load(outputs, start + j) - load(targets, start + j)) * load(present, j)
            store(deltas, start + j, residual * scale)
            losses = losses + residual * residual
    return 0.5 * total(losses)


@kernel
def logistic_loss(shape: Any, outputs: Any, targets: Any, present: Any, deltas: Any, scale: float) -> float:
    size, samples, stride = shape
    losses = zeros(outputs)
    for start in range(0, size * stride, stride):
        for j in range(0, samples, lanes(outputs)):
            logit, target = load(outputs, start + j), load(targets, start + j)
            s, p = _exp_parts(0.0 - logit)
            store(deltas, start + j, (1.0 / (s * p + s + 1.0) - target) * scale)
            losses = losses + (max(logit, 0.0) - logit * target) * load(present, j)
    return 1.0 * total(losses)


@kernel
def softmax_loss(shape: Any, outputs: Any, targets: Any, present: Any, deltas: Any, scale: float) -> float:
    size, samples, stride = shape
    losses = zeros(outputs)
    for j in range(0, samples, lanes(outputs)):
        end = j + size * stride
        largest, mass, margin = load(outputs, j), zeros(outputs), zeros(outputs)
        for i in range(j + stride, end, stride):
            largest = max(largest, load(outputs, i))
        for i in range(j, end, stride):
            shifted = load(outputs, i) - largest
            s, p = _exp_parts(shifted)
            weight = s * p + s
            store(deltas, i, weight)
            mass, margin = mass + weight, margin - shifted * load(targets, i)
        share = 1.0 / mass
        for i in range(j, end, stride):
            store(deltas, i, (load(deltas, i) * share - load(targets, i)) * scale)
        losses = losses + margin * load(present, j)
    return 1.0 * total(losses)
