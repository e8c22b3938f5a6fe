"""The linearization of any torch module: dense layers factored, and autograd for every other parameter."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from doubledescent.analysis.blocks import Block
from doubledescent.analysis.dense_layers import DenseBlock
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.spectra import checked
from doubledescent.models.torch.autograd_block import AutogradBlock
from doubledescent.models.torch.derivatives import differentiating, flatten
from doubledescent.models.torch.forward import Evaluation, Forward
from doubledescent.models.torch.functional_hessian import ModuleDerivatives
from doubledescent.models.torch.inputs import Inputs
from doubledescent.models.torch.linear_layers import Names, factored_layers


def linearize_module(module: torch.nn.Module, X: Any, parameters: str | Sequence[str] | None = None) -> Linearization:
    """The module in evaluation mode on one batch of inputs. It works on a float64 copy, on the module's device."""
    return ModuleLinearization(evaluate_module(module, Inputs([X]), parameters))


def evaluate_module(module: torch.nn.Module, inputs: Inputs, parameters: str | Sequence[str] | None) -> Evaluation:
    """A copy of the module on the inputs, with all but the chosen parameters frozen."""
    evaluation = Evaluation.of(Forward(module), inputs)
    evaluation.forward.keep(evaluation.chosen(parameters))
    return evaluation


class ModuleLinearization(Linearization):
    """Passes over the rows only when a result needs it, so that a job that is too large is refused at once."""

    evaluation: Evaluation

    def __init__(self, evaluation: Evaluation) -> None:
        forward = evaluation.forward
        vars(self).update(evaluation=evaluation, names=forward.places, backend=forward.backend)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.evaluation.inputs), self.evaluation.count

    @property
    def size(self) -> int:
        return list(self.names.values())[-1].stop

    @cached_property
    def parameters(self) -> np.ndarray:  # type: ignore[override]
        return self.backend.numpy(flatten([tensor.detach() for tensor in self.evaluation.forward.tensors.values()]))

    @cached_property
    def outputs(self) -> np.ndarray:  # type: ignore[override]
        self.backend.require(2.0 * np.prod(self.shape), "Holding every output", "Use fewer rows.")
        outputs = np.empty(self.shape)
        with differentiating(), torch.no_grad():
            for span, batch in self.evaluation.batches(np.arange(len(self))):
                outputs[span] = self.backend.numpy(self.evaluation.outputs(batch))
        return checked(outputs)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:  # type: ignore[override]
        factored = {name for names in self._layers for name in names}
        others = [name for name in self.names if name not in factored]
        return (*self._layers.values(), *([AutogradBlock.of(self.evaluation, others)] if others else []))

    @property
    def second_order(self) -> ModuleDerivatives:  # type: ignore[override]
        return ModuleDerivatives(self.evaluation, lambda: self._layers)

    @cached_property
    def _layers(self) -> dict[Names, DenseBlock]:
        return factored_layers(self.evaluation)
