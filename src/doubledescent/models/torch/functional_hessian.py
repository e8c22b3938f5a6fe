"""Second derivatives of a module's outputs: by double backward in general, and layer by layer for dense layers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from doubledescent.analysis.dense_layers import DenseBlock, add_input_moves, add_kronecker_sum, block_spans
from doubledescent.analysis.linearization import in_model_order
from doubledescent.analysis.second_order import SecondOrder
from doubledescent.errors import InputError
from doubledescent.models.torch.derivatives import agree, differentiating, flatten, gradients, noise, unflatten
from doubledescent.models.torch.forward import Evaluation
from doubledescent.models.torch.inputs import row_count
from doubledescent.models.torch.linear_layers import Call, Names, Recorder


@dataclass(frozen=True, eq=False)
class ModuleDerivatives(SecondOrder):
    evaluation: Evaluation
    layers: Callable[[], dict[Names, DenseBlock]]
    _kept: list[Any] = field(default_factory=list, repr=False)

    @differentiating()
    def product(self, weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        self._require_second_derivatives()
        backend, tensors = self.evaluation.forward.backend, list(self.evaluation.forward.tensors.values())
        directions, total = backend.array(vectors.T), backend.zeros(*vectors.shape[::-1])
        for slopes in self._slopes(weights, tensors):
            for number, direction in enumerate(directions):
                total[number] += flatten(gradients(slopes, tensors, unflatten(direction, tensors)))
        return backend.numpy(total).T

    def _slopes(self, weights: np.ndarray, tensors: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
        """Each batch's gradient, with its graph. An only batch is kept, since solvers ask for many products in turn."""
        if self._kept and np.array_equal(self._kept[0], weights):
            yield self._kept[1]
            return
        for span, batch in self.evaluation.batches(np.arange(len(weights))):
            cotangent = self.evaluation.forward.backend.array(weights[span].copy())
            slopes = gradients([self.evaluation.outputs(batch)], tensors, [cotangent], graph=True)
            self._kept[:] = (weights.copy(), slopes) if len(cotangent) == len(weights) else ()
            yield slopes

    @differentiating()
    def matrix(self, weights: np.ndarray, size: int) -> np.ndarray:
        """Dense layers alone need a backward pass for each unit, and not for each parameter."""
        self._require_second_derivatives()
        if sum(len(block.columns) for block in self.layers().values()) == size:
            # The layers were proven to first order. Behind a layer of zeros, a second use shows only now.
            matrix, vector = torch.from_numpy(self._by_layers(weights, size)), noise(torch.empty(size, 1, device="cpu"))
            if agree(matrix @ vector, torch.from_numpy(self.product(weights, vector.numpy()))):
                return matrix.numpy()
            del matrix
        return super().matrix(weights, size)

    def _by_layers(self, weights: np.ndarray, size: int) -> np.ndarray:
        layers, forward = self.layers(), self.evaluation.forward
        blocks = list(layers.values())
        total, places = forward.backend.zeros(size, size), block_spans(blocks)
        widest = max(max(block.units, block.inputs.shape[1]) for block in blocks)
        per_row = (widest * sum(block.units for block in blocks) + size) / 4
        for span, batch in self.evaluation.batches(np.arange(len(weights)), per_row):
            recorder = Recorder(forward.tensors, row_count(batch))
            outputs = self.evaluation.outputs(batch, recorder)
            calls, parts = [recorder.calls[names] for names in layers], [block.take(span) for block in blocks]
            errors = gradients([outputs], [call.probe for call in calls], [forward.backend.array(weights[span])], True)
            for last, (weight, _) in enumerate(layers):
                stripes = [total[places[last], place] for place in places[: last + 1]]
                _add_layer(stripes, parts[: last + 1], calls[: last + 1], errors[last], weight is not None)
        columns = np.concatenate([block.columns for block in blocks])
        return in_model_order(forward.backend.numpy(forward.backend.mirror(total)), columns, size)

    def _require_second_derivatives(self) -> None:
        if not self.evaluation.twice_differentiable:
            raise InputError(
                "torch has no correct second derivative for one of this model's operations, so it has no Hessian. "
                "Use the Gauss-Newton matrix, or write that operation with plain tensor functions."
            )


def _add_layer(
    stripes: list[torch.Tensor], blocks: list[DenseBlock], calls: list[Call], errors: torch.Tensor, has_weight: bool
) -> None:
    """Add the last layer's blocks against itself and each earlier layer.

    Its gradient is Σᵢ δᵢ ⊗ aᵢ, and an earlier layer with outputs z′ and inputs a′ moves both factors:
    the block is Σᵢ (∂δᵢ/∂z′ᵢ ⊗ aᵢ + δᵢ ⊗ ∂aᵢ/∂z′ᵢ) ⊗ a′ᵢ.
    """
    probes, own = [call.probe for call in calls], blocks[-1]
    for stripe, block, couplings in zip(stripes, blocks, _row_jacobians(errors, probes), strict=False):
        if couplings.any():  # ReLU networks have none
            add_kronecker_sum(stripe, couplings, own, block)
    if not has_weight or len(calls) == 1:
        return
    for stripe, block, moves in zip(stripes, blocks, _row_jacobians(calls[-1].inputs, probes[:-1]), strict=False):
        add_input_moves(stripe, errors.detach(), moves, block)


def _row_jacobians(values: torch.Tensor, probes: list[torch.Tensor]) -> list[torch.Tensor]:
    """∂valuesᵢ/∂probeᵢ for each probe, as (rows, values, units). Rows are independent, so one pass serves them all."""
    ones = torch.ones_like(values[:, 0])
    by_column = [gradients([values[:, column]], probes, [ones]) for column in range(values.shape[1])]
    return [torch.stack(columns, dim=1) for columns in zip(*by_column, strict=True)]
