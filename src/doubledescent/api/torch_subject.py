"""A user's torch module under analysis."""

from typing import Any

import numpy as np
import torch

from doubledescent.analysis.backend import CHUNK
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.spectra import checked
from doubledescent.api.subjects import Subject, selected
from doubledescent.api.users_rows import RawRows
from doubledescent.data.arrays import as_array
from doubledescent.errors import InputError
from doubledescent.models.mlp.network import Network, parameter_count
from doubledescent.models.torch.forward import Evaluation
from doubledescent.models.torch.inputs import Inputs
from doubledescent.models.torch.linearization import ModuleLinearization, evaluate_module
from doubledescent.models.torch.recognition import as_network, sequential_layout


class TorchSubject(Subject):
    """A small, plain MLP on the CPU goes to our own derivatives: the checks that a module needs would take longer."""

    def __init__(self, module: torch.nn.Module, rows: RawRows, parameters: Any) -> None:
        inputs, self._parameters = _inputs(rows), parameters
        self._network = _small_network(module, inputs)
        if self._network:
            self.linearization = self._of_network(self._network, inputs)
        else:
            self._evaluation = evaluate_module(module, inputs, parameters)
            self.linearization = ModuleLinearization(self._evaluation)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return super().output_shape if self._network else self._evaluation.shape

    def linearize(self, rows: RawRows) -> Linearization:
        if self._network:
            return self._of_network(self._network, _inputs(rows))
        return ModuleLinearization(Evaluation.of(self._evaluation.forward, _inputs(rows)))

    def _of_network(self, network: Network, inputs: Inputs) -> Linearization:
        if not _are_vectors(inputs, network.sizes[0]):
            raise InputError(f"The model takes rows of {network.sizes[0]} real numbers. Pass inputs like its own.")
        found = network.linearize(inputs.batches[0].double().numpy())
        checked(found.outputs)
        return selected(found, self._parameters)


def _small_network(module: torch.nn.Module, inputs: Inputs) -> Network | None:
    layout = sequential_layout(module)
    if layout is None or not all(each.is_cpu and each.is_floating_point() for each in module.parameters()):
        return None
    sizes = layout[0]
    if not _are_vectors(inputs, sizes[0]) or parameter_count(sizes) + len(inputs) * sizes[-1] * sum(sizes[1:]) > CHUNK:
        return None
    network = as_network(module, *layout)
    return network if np.isfinite(network.parameters).all() else None


def _are_vectors(inputs: Inputs, size: int) -> bool:
    X, *others = inputs.batches
    return not others and torch.is_tensor(X) and X.is_floating_point() and X.shape[1:] == (size,)


def _inputs(rows: RawRows) -> Inputs:
    return Inputs([as_array(X, "X") if _is_nested_numbers(X) else X for X in rows.numeric().batches])


def _is_nested_numbers(X: Any) -> bool:
    return isinstance(X, list) and bool(X) and (isinstance(X[0], list) or np.isscalar(X[0]))
