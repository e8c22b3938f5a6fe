"""A multilayer perceptron at given weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from doubledescent.errors import import_extra

if TYPE_CHECKING:
    from doubledescent.analysis.linearization import Linearization


@dataclass(frozen=True, eq=False)
class Network:
    """`sizes` runs from the inputs to the outputs. `parameters` is flat, in torch's order: W₁ (out, in), b₁, W₂, …"""

    sizes: tuple[int, ...]
    activation: str  # "relu" or "tanh"
    parameters: np.ndarray

    @classmethod
    def initial(cls, sizes: Sequence[int], activation: str, seed: int) -> "Network":
        """Weights and biases uniform on ±1/√(inputs of the layer), as torch's `Linear` draws them."""
        generator = np.random.default_rng([seed, *sizes])
        parts = [generator.uniform(-1, 1, out * (inp + 1)) / np.sqrt(inp) for inp, out in pairwise(sizes)]
        return cls(tuple(sizes), activation, np.concatenate(parts))

    @property
    def layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's (out, in) weight and its bias, as views of `parameters`."""
        layers, start = [], 0
        for inp, out in pairwise(self.sizes):
            middle = start + out * inp
            layers.append((self.parameters[start:middle].reshape(out, inp), self.parameters[middle : middle + out]))
            start = middle + out
        return layers

    def activations(self, X: np.ndarray) -> list[np.ndarray]:
        """The input of every layer and then the outputs."""
        values = [np.asarray(X, dtype=np.float64).reshape(len(X), self.sizes[0])]
        for depth, (weight, bias) in enumerate(self.layers, start=2):
            value = values[-1] @ weight.T.astype(np.float64, copy=False)
            value += bias
            if depth < len(self.sizes):
                value = value.clip(0, np.inf, out=value) if self.activation == "relu" else np.tanh(value, out=value)
            values.append(value)
        return values

    def outputs(self, X: np.ndarray) -> np.ndarray:
        """(n, K) raw outputs."""
        return self.activations(X)[-1]

    def linearize(self, X: np.ndarray) -> "Linearization":
        """The network's linearization on these rows, with every layer factored."""
        from doubledescent.models.mlp.linearization import linearize_network

        return linearize_network(self, X)

    def to_torch(self) -> Any:
        """The same function as a float64 `torch.nn.Sequential`."""
        torch = import_extra("torch", "torch", "Converting to a torch module")
        modules = []
        for weight, bias in self.layers:
            linear = torch.nn.utils.skip_init(torch.nn.Linear, *weight.shape[::-1], dtype=torch.float64)
            linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
            modules += [linear, torch.nn.ReLU() if self.activation == "relu" else torch.nn.Tanh()]
        return torch.nn.Sequential(*modules[:-1])


def parameter_count(sizes: Sequence[int]) -> int:
    """
    >>> parameter_count((40, 37, 10))
    1897
    """
    return sum(out * (inp + 1) for inp, out in pairwise(sizes))
