"""Find the dense layers of any module whose Jacobian can stay factored, and prove that it can.

A layer qualifies if its factors give the same product with a random vector as plain autograd does. That one test
rules out tied weights, second calls and layers that see the rows in another order, however the module spells them.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from doubledescent.analysis.dense_layers import DenseBlock
from doubledescent.analysis.factored import dense_block
from doubledescent.models.torch.derivatives import agree, differentiating, gradients, noise
from doubledescent.models.torch.forward import Evaluation
from doubledescent.models.torch.inputs import row_count
from doubledescent.models.torch.precision import Float64

Names = tuple[str | None, str | None]  # of a layer's weight and bias; None for one that is not under study


@dataclass(frozen=True, eq=False)
class Call:
    """A layer's (rows, d) inputs, and zeros that were added to its outputs so as to differentiate there."""

    inputs: torch.Tensor
    probe: torch.Tensor


class Recorder(Float64):
    """Notes each call of `functional.linear` on one vector a row, in order."""

    def __init__(self, tensors: dict[str, torch.Tensor], rows: int) -> None:
        super().__init__()
        self.names, self.rows = {id(tensor): name for name, tensor in tensors.items()}, rows
        self.calls: dict[Names, Call] = {}

    def apply(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if func is not functional.linear:
            return result
        given = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
        names, inputs = (self.names.get(id(given["weight"])), self.names.get(id(given.get("bias")))), given["input"]
        if not any(names) or given["weight"].ndim != 2 or inputs.numel() != self.rows * inputs.shape[-1]:
            return result
        probe = result.new_zeros(self.rows, result.shape[-1], requires_grad=True)
        self.calls[names] = Call(inputs.reshape(self.rows, -1).clone(), probe)
        return result + probe.reshape(result.shape)


@differentiating()
def factored_layers(evaluation: Evaluation) -> dict[Names, DenseBlock]:
    """The layers that qualify on every row, in the order in which they run."""
    forward, rows = evaluation.forward, len(evaluation.inputs)
    backend, stored = forward.backend, dict[Names, tuple[torch.Tensor, ...]]()
    for span, batch in evaluation.batches(np.arange(rows)):
        recorder = Recorder(forward.tensors, row_count(batch))
        outputs = evaluation.outputs(batch, recorder)
        calls = _affordable(recorder.calls, evaluation) if not span.start else recorder.calls
        calls = {names: call for names, call in calls.items() if not span.start or names in stored}
        found = _proven(outputs, calls, forward.tensors) if calls else {}
        if not span.start:
            stored = {names: tuple(backend.zeros(rows, *each.shape[1:]) for each in found[names]) for names in found}
        stored = {names: arrays for names, arrays in stored.items() if names in found}
        if not stored:
            break
        for names, (inputs, sensitivities) in stored.items():
            inputs[span], sensitivities[span] = found[names]
    blocks = {}
    for names in list(stored):
        inputs, sensitivities = stored.pop(names)
        if torch.equal(sensitivities, sensitivities[:1].expand_as(sensitivities)):
            sensitivities = sensitivities[:1].clone()
        weight, bias = (None if name is None else forward.places[name] for name in names)
        blocks[names] = dense_block(inputs, sensitivities, weight, bias, backend)
    return blocks


def _affordable(calls: dict[Names, Call], evaluation: Evaluation) -> dict[Names, Call]:
    """The calls that share no parameter, if their factors fit in memory with room to work on them."""
    uses = Counter(name for names in calls for name in names if name)
    calls = {names: call for names, call in calls.items() if all(uses[name] == 1 for name in names if name)}
    per_row = sum(call.inputs.shape[1] + evaluation.count * call.probe.shape[1] for call in calls.values())
    return calls if 32 * per_row * len(evaluation.inputs) < evaluation.forward.backend.free_memory() else {}


def _proven(
    outputs: torch.Tensor, calls: dict[Names, Call], tensors: dict[str, torch.Tensor]
) -> dict[Names, tuple[torch.Tensor, torch.Tensor]]:
    """The inputs and the (rows, K, units) sensitivities of the calls that pass the test."""
    probes, ones = [call.probe for call in calls.values()], torch.ones_like(outputs[:, 0])
    by_output = [gradients([column], probes, [ones]) for column in outputs.unbind(dim=1)]
    weights, names = noise(outputs), [name for pair in calls for name in pair if name]
    expected = dict(zip(names, gradients([outputs], [tensors[name] for name in names], [weights]), strict=True))
    proven = {}
    for ((weight, bias), call), columns in zip(calls.items(), zip(*by_output, strict=True), strict=True):
        inputs, sensitivities = call.inputs.detach(), torch.stack(columns, dim=1)
        errors = (weights[:, None, :] @ sensitivities)[:, 0]
        if (not weight or agree(errors.T @ inputs, expected[weight])) and (
            not bias or agree(errors.sum(dim=0), expected[bias])
        ):
            proven[weight, bias] = inputs, sensitivities
    return proven
